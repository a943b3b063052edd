/* SPDX-License-Identifier: BSD-3-Clause */

/* The QP under test, and what it is given. */
#include "talk.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>

#include "sim/network.h"
#include "talk_script.h"
#include "wire/build.h"
#include "wire/icrc.h"

struct talk talk;
bool talk_selective;

uint8_t
talk_byte(size_t at)
{
	return (uint8_t)(at % 127 + at / 127);
}

static struct ibv_srq *
create_srq(void)
{
	struct ibv_srq_init_attr_ex attr = {
		.attr = {.max_wr = 16, .max_sge = 4},
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
			     IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
		.srq_type = talk.xrcd != NULL ? IBV_SRQT_XRC : IBV_SRQT_BASIC,
		.pd = talk.pd,
		.xrcd = talk.xrcd,
		.cq = talk.cq,
	};

	return uroce_create_srq_ex(talk.context, &attr);
}

static uint32_t wanted_key;

/* Stands in for chance: a key's number is drawn first, and then its last byte. */
static uint32_t
draw_key(void *arg)
{
	static unsigned int draws;

	return draws++ % 2 == 0 ? (wanted_key >> 8) - 1 : wanted_key;
}

static struct ibv_mr *
register_memory(const struct talk_conf *conf)
{
	struct uroce_device_conf *device = &talk.host->device->conf, usual = *device;
	struct ibv_mr *mr;

	wanted_key = conf->rkey;
	if (wanted_key != 0)
		device->random = draw_key;
	mr = uroce_reg_mr_iova(talk.pd, talk.memory, TALK_MEMORY,
			       conf->iova != 0 ? conf->iova : TALK_IOVA, TALK_RIGHTS);
	*device = usual;
	return mr;
}

static void
create_objects(const struct talk_conf *conf)
{
	struct ibv_qp_init_attr_ex attr = {
		.qp_type = conf->type != 0 ? conf->type : IBV_QPT_RC,
		.cap = {16, 16, 4, 4, 64},
		.comp_mask =
			IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD | IBV_QP_INIT_ATTR_CREATE_FLAGS,
		.create_flags = conf->masked ? UROCE_QP_CREATE_MASKED_ATOMICS : 0,
	};

	attr.pd = talk.pd = uroce_alloc_pd(talk.context);
	talk.channel = uroce_create_comp_channel(talk.context);
	talk.cq = uroce_create_cq(talk.context, conf->cqe != 0 ? conf->cqe : 256, &talk,
				  talk.channel, 0);
	attr.send_cq = attr.recv_cq = talk.cq;
	if (attr.qp_type == IBV_QPT_XRC_RECV)
		attr.xrcd = talk.xrcd =
			uroce_open_xrcd(talk.context, &(struct ibv_xrcd_init_attr){0});
	if (conf->srq || talk.xrcd != NULL)
		talk.srq = create_srq();
	attr.srq = conf->srq ? talk.srq : NULL;
	if (conf->qpn != 0)
		talk.host->device->lanes[0].qps.last_id = conf->qpn - 1;
	talk.qp = uroce_create_qp_ex(talk.context, &attr);
	talk.mr = register_memory(conf);
	talk.ah = uroce_create_ah(talk.pd, &talk.attr.ah_attr);
	cr_assert(talk.qp != NULL && talk.mr != NULL && talk.ah != NULL, "%s", uroce_last_error());
	fcntl(talk.context->async_fd, F_SETFL, O_NONBLOCK);
	fcntl(talk.channel->fd, F_SETFL, O_NONBLOCK);
}

void
talk_open_with(const struct talk_conf *conf)
{
	const char *usual_tuning = talk_selective ? "" : TALK_GO_BACK_N;
	struct uroce_sim_host_conf host = {
		.addresses = conf->addresses != NULL ? conf->addresses : "192.0.2.1",
		.tuning = conf->tuning != NULL ? conf->tuning : usual_tuning,
		.mtu = conf->port_mtu,
		.restart_resumed_reads = conf->restart_resumed_reads,
	};

	talk.sim = uroce_sim_create(1);
	talk.host = uroce_sim_add_host(talk.sim, &host);
	cr_assert_not_null(talk.host, "%s", uroce_last_error());
	talk.context =
		uroce_sim_open(talk.host, 0, conf->deferred ? uroce_sim_mem_init(&talk.mem) : NULL);
	uroce_sim_set_tap(talk.sim, talk_record, NULL);
	for (size_t at = 0; at < TALK_MEMORY; at++)
		talk.memory[at] = talk_byte(at);

	talk.peer.hop_limit = 64;
	cr_assert_eq(uroce_address_parse(conf->peer != NULL ? conf->peer : "192.0.2.2",
					 &talk.peer.source),
		     0);
	cr_assert_eq(uroce_query_gid(talk.context, 1, 0, &talk.peer.dest), 0);
	talk.attr = (struct ibv_qp_attr){
		.port_num = 1,
		.qp_access_flags = TALK_RIGHTS,
		.qkey = TALK_QKEY,
		.path_mtu = IBV_MTU_256,
		.dest_qp_num = TALK_PEER_QPN,
		.ah_attr = {.grh.dgid = talk.peer.source.gid, .is_global = 1, .port_num = 1},
		.max_rd_atomic = 4,
		.max_dest_rd_atomic = 4,
		.min_rnr_timer = 12,
		.timeout = 10,
		.retry_cnt = 3,
		.rnr_retry = 2,
	};
	create_objects(conf);
}

int
talk_mask(enum ibv_qp_state state)
{
	bool datagram = talk.qp->qp_type == IBV_QPT_UD;
	bool reliable = !datagram && talk.qp->qp_type != IBV_QPT_UC;

	if (state == IBV_QPS_INIT)
		return IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
		       (datagram ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
	if (state == IBV_QPS_RTR)
		return IBV_QP_STATE |
		       (datagram ? 0
				 : IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN) |
		       (reliable ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0);
	return IBV_QP_STATE | IBV_QP_SQ_PSN |
	       (reliable ? IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				   IBV_QP_MAX_QP_RD_ATOMIC
			 : 0);
}

void
talk_advance(enum ibv_qp_state state)
{
	while (talk.qp->state < state) {
		talk.attr.qp_state = talk.qp->state + 1;
		cr_assert_eq(uroce_modify_qp(talk.qp, &talk.attr, talk_mask(talk.attr.qp_state)), 0,
			     "%s", uroce_last_error());
	}
}

int
talk_move(enum ibv_qp_state state)
{
	talk.attr.qp_state = state;
	return uroce_modify_qp(talk.qp, &talk.attr, IBV_QP_STATE);
}

enum ibv_qp_state
talk_state(void)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	cr_assert_eq(uroce_query_qp(talk.qp, &attr, IBV_QP_STATE, &init), 0);
	return attr.qp_state;
}

void
talk_add_qp(struct ibv_cq *send_cq)
{
	talk.qp = uroce_create_qp(talk.pd, &(struct ibv_qp_init_attr){.send_cq = send_cq,
								      .recv_cq = talk.cq,
								      .cap = {16, 16, 4, 4, 64},
								      .qp_type = IBV_QPT_RC});
	cr_assert_not_null(talk.qp, "%s", uroce_last_error());
	talk_advance(IBV_QPS_RTS);
}

struct uroce_transport *
talk_transport(void)
{
	/* This brings its clock up to now. */
	wait_us(0);
	return &talk.host->device->lanes[0].transport;
}

void
talk_close(void)
{
	expect(NOTHING);
	completes(NOTHING);
	raises(NOTHING);
	cr_assert_eq(uroce_close_device(talk.context), 0);
	uroce_sim_destroy(talk.sim);
	memset(&talk, 0, sizeof(talk));
}

bool
talk_untouched(size_t from, size_t to)
{
	while (from < to && talk.memory[from] == talk_byte(from))
		from++;
	return from == to;
}

bool
talk_filled(size_t from, size_t to, uint8_t fill)
{
	while (from < to && talk.memory[from] == fill)
		from++;
	return from == to;
}

uint64_t *
talk_word(size_t at)
{
	return (uint64_t *)(void *)(talk.memory + at);
}

uint64_t
talk_counter(const char *name)
{
	uint64_t value = 0;

	cr_assert_eq(uroce_query_counter(talk.context, name, &value), 0, "%s", uroce_last_error());
	return value;
}

void
talk_unmap(size_t from, size_t to)
{
	talk.mem.bad_from = (uintptr_t)talk.memory + from;
	talk.mem.bad_to = (uintptr_t)talk.memory + to;
}

void
wait_us(uint64_t us)
{
	uroce_sim_run(talk.sim, us * UROCE_US);
}

/* "sges=N" cuts the buffer into N pieces, with "gap=" bytes between them. */
static int
make_sges(const char *item, uint64_t default_len, struct ibv_sge sges[UROCE_MAX_SGE + 1])
{
	uint64_t base = script_has(item, "inline") ? (uintptr_t)talk.memory : TALK_IOVA;
	uint64_t addr = base + script_value(item, "at", 0),
		 len = script_value(item, "len", default_len);
	int count = (int)script_value(item, "sges", 1);

	for (int i = 0; i < count; i++) {
		sges[i] = (struct ibv_sge){addr, len / (count - i),
					   script_value(item, "lkey", talk.mr->lkey)};
		addr += sges[i].length + script_value(item, "gap", 0);
		len -= sges[i].length;
	}
	return count;
}

static void
make_request(const char *item, struct ibv_send_wr *wr, struct ibv_sge *sges)
{
	static const char *const names[] = {
		[IBV_WR_RDMA_WRITE] = "WRITE",
		[IBV_WR_RDMA_WRITE_WITH_IMM] = "WRITE_IMM",
		[IBV_WR_SEND] = "SEND",
		[IBV_WR_SEND_WITH_IMM] = "SEND_IMM",
		[IBV_WR_RDMA_READ] = "READ",
		[IBV_WR_ATOMIC_CMP_AND_SWP] = "CAS",
		[IBV_WR_ATOMIC_FETCH_AND_ADD] = "FAA",
		[IBV_WR_LOCAL_INV] = "LOCAL_INV",
		[IBV_WR_SEND_WITH_INV] = "SEND_INV",
		[IBV_WR_TSO] = "TSO",
		[IBV_WR_ATOMIC_WRITE] = "ATOMIC_WRITE",
	};
	enum ibv_wr_opcode opcode = script_name(item, names, UROCE_DIM(names));
	bool atomic = opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;

	*wr = (struct ibv_send_wr){
		.wr_id = ++talk.last_wr_id,
		.sg_list = sges,
		.num_sge = make_sges(item, 8, sges),
		.opcode = opcode,
		.send_flags = (script_has(item, "quiet") ? 0 : IBV_SEND_SIGNALED) |
			      (script_has(item, "fence") ? IBV_SEND_FENCE : 0) |
			      (script_has(item, "inline") ? IBV_SEND_INLINE : 0) |
			      (script_has(item, "se") ? IBV_SEND_SOLICITED : 0),
		.imm_data = script_value(item, "key", htobe32(script_value(item, "imm", 0))),
		.wr.rdma = {script_value(item, "va", 0x8000), 0x77},
		.qp_type.xrc.remote_srqn = script_value(item, "srq", 0),
	};
	if (talk.qp->qp_type == IBV_QPT_UD) {
		wr->wr.ud.ah = talk.ah;
		wr->wr.ud.remote_qpn = script_value(item, "qpn", TALK_PEER_QPN);
		wr->wr.ud.remote_qkey = script_value(item, "qkey", TALK_QKEY);
	} else if (atomic) {
		wr->wr.atomic.compare_add = script_value(item, "cmp", script_value(item, "add", 0));
		wr->wr.atomic.swap = script_value(item, "swap", 0);
		wr->wr.atomic.rkey = 0x77;
	}
}

static int
post_receive(const char *item)
{
	struct ibv_sge sges[UROCE_MAX_SGE + 1];
	struct ibv_recv_wr wr = {.wr_id = ++talk.last_wr_id,
				 .sg_list = sges,
				 .num_sge = make_sges(item, 1024, sges)},
			   *bad;

	return talk.srq != NULL ? ibv_post_srq_recv(talk.srq, &wr, &bad)
				: ibv_post_recv(talk.qp, &wr, &bad);
}

int
try_post(const char *format, ...)
{
	static struct ibv_sge sges[SCRIPT_ITEMS][UROCE_MAX_SGE + 1];
	struct ibv_send_wr wrs[SCRIPT_ITEMS], *bad;
	struct script script;
	int error = 0, count = 0;

	SCRIPT_READ(&script, format);
	for (unsigned int i = 0; i < script.count && error == 0; i++) {
		const char *item = script.items[i];

		if (script_has(item, "RECV")) {
			error = post_receive(item);
			continue;
		}
		make_request(item, &wrs[count], sges[count]);
		if (script_has(item, "masked"))
			return uroce_post_masked_atomic(talk.qp, wrs, script_value(item, "mask", 0),
							script_value(item, "smask", 0));
		if (count++ != 0)
			wrs[count - 2].next = &wrs[count - 1];
	}
	return error != 0 || count == 0 ? error : ibv_post_send(talk.qp, wrs, &bad);
}

static uint8_t
service_of_qp(void)
{
	if (talk.qp->qp_type == IBV_QPT_XRC_SEND || talk.qp->qp_type == IBV_QPT_XRC_RECV)
		return UROCE_XRC;
	return talk.qp->qp_type == IBV_QPT_UD	? UROCE_UD
	       : talk.qp->qp_type == IBV_QPT_UC ? UROCE_UC
						: UROCE_RC;
}

static void
read_opcode(const char *item, struct uroce_headers *hdr)
{
	hdr->syndrome = script_value(item, "code", UROCE_AETH_NO_CREDIT_INFO);
	hdr->opcode = service_of_qp() | UROCE_ACK;
	for (unsigned int i = 0; i < UROCE_DIM(script_naks); i++) {
		if (script_has(item, script_naks[i].name)) {
			hdr->syndrome = script_naks[i].syndrome | script_value(item, "code", 0);
			return;
		}
	}
	for (unsigned int opcode = 0; opcode < 256; opcode++) {
		const struct uroce_opcode_info *info = &uroce_opcodes[opcode];

		if (info->name != NULL && script_has(item, info->name) &&
		    info->service == service_of_qp()) {
			hdr->opcode = opcode;
			return;
		}
	}
	cr_assert(strstr(item, "opcode=") != NULL, "no such packet: %s", item);
	hdr->opcode = script_value(item, "opcode", 0);
}

struct uroce_frame *
talk_build(const char *format, ...)
{
	static uint8_t bytes[2 * UROCE_MAX_FRAME];
	static struct uroce_frame frame = {.data = bytes};
	struct uroce_headers hdr;
	struct uroce_path path;
	struct script script;
	const char *item;
	uint16_t flags;

	SCRIPT_READ(&script, format);
	item = script.items[0];
	hdr = (struct uroce_headers){
		.solicited = script_has(item, "se"),
		.ack_req = script_has(item, "ack"),
		.dest_qpn = script_value(item, "qpn", talk.qp->qp_num),
		.psn = script_value(item, "psn", 0),
		.qkey = script_value(item, "qkey", TALK_QKEY),
		.src_qpn = script_value(item, "src", TALK_PEER_QPN),
		.srqn = script_value(item, "srq", talk.srq != NULL ? talk.srq->handle : 0),
		.rkey = script_value(item, "rkey", talk.mr != NULL ? talk.mr->rkey : 0),
		.va = script_value(item, "va", TALK_IOVA + script_value(item, "at", 0)),
		.imm = script_value(item, "imm", 0),
		.msn = script_value(item, "msn", 0),
		.original = script_value(item, "orig", 0),
		.swap_add = script_value(item, "swap", script_value(item, "add", 0)),
		.compare = script_value(item, "cmp", 0),
		.swap_mask = script_value(item, "smask", 0),
		.compare_mask = script_value(item, "cmask", 0),
	};
	read_opcode(item, &hdr);
	flags = uroce_opcodes[hdr.opcode].flags;
	hdr.payload_len = script_value(item, "len",
				       !(flags & UROCE_F_PAYLOAD) ? 0
				       : flags & UROCE_F_LAST	  ? 8
								  : TALK_MTU);
	hdr.dma_len = script_value(item, "dma", flags & UROCE_F_PAYLOAD ? hdr.payload_len : 8);
	uroce_path_init(&path, &talk.peer);
	memset(uroce_build(&frame, &path, &hdr), (int)script_value(item, "fill", TALK_FILL),
	       hdr.payload_len);
	talk_reseal(&frame);
	return &frame;
}

void
talk_reseal(struct uroce_frame *frame)
{
	uint8_t *network =
		frame->data + UROCE_ETH_LEN + (talk.peer.source.vlan != 0 ? UROCE_VLAN_LEN : 0);

	if (talk.peer.source.framing == UROCE_FRAMING_IPV4) {
		uroce_put16(network + UROCE_IPV4_CHECKSUM, 0);
		uroce_put16(network + UROCE_IPV4_CHECKSUM, ~uroce_ipv4_sum(network));
	}
	uroce_icrc_generate(frame, network - frame->data, talk.peer.source.framing);
}

void
inject_frame(const struct uroce_frame *frame)
{
	wait_us(0);
	uroce_sim_inject(talk.host, frame);
	wait_us(0);
}

void
inject(const char *format, ...)
{
	struct script script;

	SCRIPT_READ(&script, format);
	wait_us(0);
	for (unsigned int i = 0; i < script.count; i++)
		uroce_sim_inject(talk.host, talk_build("%s", script.items[i]));
	wait_us(0);
}
