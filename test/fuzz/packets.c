/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The packet path, with state: a peer's packets, a program's requests and the time, in any order,
 * on QPs of every type. No memory may change but that which was offered, and no secret may leave.
 */
#include <uroce.h>

#include "sim/memory.h"
#include "transport/qp_pvt.h"
#include "wire.h"
#include "wire/aeth.h"

#define SIZE 4096
#define QKEY 0x1234
#define SECRET 0x5e
#define ALL_RIGHTS \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | \
	 IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND)

enum region {
	OPEN,
	READ_ONLY,
	LOCAL_ONLY,
	OTHER_DOMAIN,
	REGIONS
};

static const enum ibv_qp_type types[] = {IBV_QPT_RC, IBV_QPT_RC,       IBV_QPT_UC,
					 IBV_QPT_UD, IBV_QPT_XRC_RECV, IBV_QPT_XRC_SEND};

static struct world {
	struct uroce_sim *sim;
	struct uroce_sim_host *host;
	struct uroce_sim_mem mem;
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_srq *srqs[2];
	struct ibv_qp *qps[UROCE_DIM(types)];
	struct ibv_ah *ah;
	struct ibv_mw *window;
	struct ibv_mr *mrs[REGIONS];
	uint8_t *memory[REGIONS]; /* each on its own, so that the sanitizer guards its ends */
	uint32_t keys[REGIONS + 1];
	uint32_t mtu;
	struct uroce_path peer;
	struct uroce_endpoint remote;
} world;

/* A byte at a time, so that the fuzzer cannot learn the secret from the comparison. */
__attribute__((no_sanitize("coverage"))) static bool
shows_secret(const uint8_t *bytes, uint32_t len)
{
	uint32_t run = 0;

	for (uint32_t i = 1; i < len && run < 40; i++)
		run = (uint8_t)(bytes[i] - bytes[i - 1]) == SECRET ? run + 1 : 0;
	return run == 40;
}

__attribute__((no_sanitize("coverage"))) static bool
paint(uint8_t *memory, uint8_t step, bool only_check)
{
	for (uint32_t i = 0; i < SIZE; i++) {
		if (only_check && memory[i] != (uint8_t)(i * step))
			return false;
		memory[i] = i * step;
	}
	return true;
}

static void
inspect(void *arg, const struct uroce_sim_host *from, const struct uroce_frame *frame)
{
	struct uroce_packet pkt = sound_packet(frame);

	REQUIRE(!shows_secret(pkt.payload, pkt.hdr.payload_len));
}

static void
connect_qp(struct input *in, struct ibv_qp *qp)
{
	struct uroce_endpoint local;

	REQUIRE(uroce_query_endpoint(qp, 0, &local) == 0);
	local.psn = world.remote.psn;
	world.remote.rd_atomic = 1 + take_below(in, 4);
	REQUIRE(uroce_connect_qp(qp, &local, &world.remote) == 0);
}

static void
make_qps(struct input *in)
{
	struct ibv_xrcd *xrcd = uroce_open_xrcd(world.context, &(struct ibv_xrcd_init_attr){0});

	for (int i = 0; i < 2; i++)
		world.srqs[i] = uroce_create_srq_ex(
			world.context,
			&(struct ibv_srq_init_attr_ex){
				.attr = {8, 2, 2},
				.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
					     IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
				.srq_type = i == 0 ? IBV_SRQT_BASIC : IBV_SRQT_XRC,
				.pd = world.pd,
				.xrcd = xrcd,
				.cq = world.cq});
	for (size_t i = 0; i < UROCE_DIM(types); i++) {
		world.qps[i] = uroce_create_qp_ex(
			world.context,
			&(struct ibv_qp_init_attr_ex){
				.send_cq = world.cq,
				.recv_cq = world.cq,
				.srq = i == 1 ? world.srqs[0] : NULL,
				.cap = {16, 8, 2, 2, 64},
				.qp_type = types[i],
				.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD |
					     IBV_QP_INIT_ATTR_CREATE_FLAGS,
				.pd = world.pd,
				.xrcd = xrcd,
				.create_flags = i == 0 ? UROCE_QP_CREATE_MASKED_ATOMICS : 0});
		REQUIRE(world.qps[i] != NULL);
		connect_qp(in, world.qps[i]);
	}
}

static void
register_memory(void)
{
	static const int rights[] = {ALL_RIGHTS, IBV_ACCESS_REMOTE_READ, IBV_ACCESS_LOCAL_WRITE,
				     ALL_RIGHTS};

	for (enum region i = 0; i < REGIONS; i++) {
		REQUIRE((world.memory[i] = malloc(SIZE)) != NULL);
		paint(world.memory[i], i >= LOCAL_ONLY ? SECRET : 1, false);
		world.mrs[i] = uroce_reg_mr_iova(i == OTHER_DOMAIN ? uroce_alloc_pd(world.context)
								   : world.pd,
						 world.memory[i], SIZE, 0, rights[i]);
		REQUIRE(world.mrs[i] != NULL);
		world.keys[i] = world.mrs[i]->rkey;
	}
	world.window = uroce_alloc_mw(world.pd, IBV_MW_TYPE_2);
	world.keys[REGIONS] = world.window->rkey;
}

static void
open_world(struct input *in)
{
	static const char *const ends[][2] = {{"192.0.2.1", "192.0.2.2"},
					      {"2001:db8::1,vlan=5", "2001:db8::2,vlan=5"},
					      {"fe80::1,v1", "fe80::2,v1"}};
	static const char *const tunings[] = {"held_packets=8", "held_packets=40 cc=connectx",
					      "selective_recovery=0 early_retry=0 cc=none"};
	const char *const *addresses = ends[take_below(in, UROCE_DIM(ends))];
	struct uroce_path_conf peer = {.hop_limit = 64};

	memset(&world, 0, sizeof(world));
	world.sim = uroce_sim_create(1);
	world.host = uroce_sim_add_host(
		world.sim, &(struct uroce_sim_host_conf){
				   addresses[0], tunings[take_below(in, UROCE_DIM(tunings))],
				   .restart_resumed_reads = take_below(in, 2)});
	world.context = uroce_sim_open(world.host, 0,
				       take_below(in, 2) ? uroce_sim_mem_init(&world.mem) : NULL);
	uroce_sim_set_tap(world.sim, inspect, NULL);
	REQUIRE(uroce_address_parse(addresses[1], &peer.source) == 0 &&
		uroce_query_gid(world.context, 1, 0, &peer.dest) == 0);
	uroce_path_init(&world.peer, &peer);
	world.remote = (struct uroce_endpoint){peer.source.gid, 0xc4,
					       take_near(in, 0xfffffd) & UROCE_24_BITS,
					       .mtu = IBV_MTU_256 + take_below(in, 3)};
	world.mtu = 128 << world.remote.mtu;
	world.pd = uroce_alloc_pd(world.context);
	world.cq = uroce_create_cq(world.context, take_below(in, 8) == 7 ? 4 : 256, NULL, NULL, 0);
	world.ah = uroce_create_ah(
		world.pd,
		&(struct ibv_ah_attr){.grh.dgid = peer.source.gid, .is_global = 1, .port_num = 1});
	register_memory();
	make_qps(in);
}

static uint32_t
take_length(struct input *in)
{
	uint32_t kind = take_below(in, 4);

	return kind == 0   ? world.mtu
	       : kind == 1 ? 8
	       : kind == 2 ? world.mtu * take_below(in, 6)
			   : take_below(in, SIZE + 8);
}

static void
send_packet(struct input *in, const struct ibv_qp *target)
{
	static uint8_t bytes[UROCE_MAX_FRAME];
	const struct uroce_qp *qp =
		uroce_table_find(&world.host->device->lanes[0].qps, target->qp_num);
	struct uroce_frame frame = {bytes};
	struct uroce_headers hdr = {.dest_qpn = target->qp_num,
				    .qkey = UROCE_DEFAULT_QKEY,
				    .srqn = world.srqs[1]->handle};
	struct uroce_path path = world.peer;
	uint8_t choice = take(in, 1), flags = take(in, 1);
	const struct uroce_opcode_info *info;
	uint32_t len;

	hdr.opcode = choice < 0x80 ? qp->service | (choice & 0x1f) : choice;
	info = &uroce_opcodes[hdr.opcode];
	if (info->op == UROCE_OP_NONE)
		return;
	hdr.ack_req = flags & 1;
	hdr.solicited = flags & 2;
	if (flags & 4)
		uroce_path_set_class(&path, UROCE_ECN_BITS);
	hdr.psn = take_near(
		in, (info->flags & UROCE_F_RESPONSE ? qp->req.unacked_psn : qp->resp.expected_psn) +
			    (flags >> 3 & 7) - (flags >> 6));
	len = info->flags & UROCE_F_PAYLOAD ? take_length(in) : 0;
	hdr.payload_len = UROCE_MIN(len, UROCE_MAX_MTU);
	if (info->flags & (UROCE_F_RETH | UROCE_F_ATOMICETH | UROCE_F_IETH)) {
		hdr.imm = hdr.rkey = world.keys[take_below(in, REGIONS + 1)];
		hdr.va = take_near(in, UINT64_C(16) * take(in, 1));
		hdr.dma_len = take_near(
			in, (info->flags & UROCE_F_LAST) && len != 0 ? len : take_length(in));
		hdr.swap_add = hdr.swap_mask = take(in, 1);
	}
	if (info->flags & UROCE_F_AETH) {
		hdr.syndrome = take(in, 1);
		hdr.msn = take_near(in, qp->req.messages);
	}
	memset(uroce_build(&frame, &path, &hdr), flags, hdr.payload_len);
	deliver(in, world.host, &path, &frame, path.bth_at + info->header_len);
}

/* The program is honest about its secrets, and may be wrong about anything else. */
static struct ibv_sge
take_buffer(struct input *in)
{
	uint64_t addr = UINT64_C(16) * take(in, 1);
	uint32_t length = take_length(in);

	return (struct ibv_sge){addr, length,
				world.keys[take_below(in, 16) == 15 ? READ_ONLY : OPEN]};
}

static void
post_send(struct input *in, struct ibv_qp *qp)
{
	struct ibv_sge sges[2];
	struct ibv_send_wr wr = {.sg_list = sges, .num_sge = 1}, *bad;
	uint8_t flags = take(in, 1);

	wr.opcode = take_below(in, IBV_WR_ATOMIC_WRITE + 1);
	wr.send_flags = flags & (IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED);
	wr.num_sge += flags >> 7;
	for (int i = 0; i < wr.num_sge; i++)
		sges[i] = take_buffer(in);
	wr.invalidate_rkey = world.keys[REGIONS];
	if (qp->qp_type == IBV_QPT_UD)
		wr.wr.ud.ah = world.ah;
	if (wr.opcode == IBV_WR_BIND_MW && world.mrs[OPEN] != NULL) {
		wr.bind_mw.mw = world.window;
		wr.bind_mw.rkey = world.keys[REGIONS] = ibv_inc_rkey(world.keys[REGIONS]);
		wr.bind_mw.bind_info = (struct ibv_mw_bind_info){world.mrs[OPEN], sges[0].addr,
								 sges[0].length, flags >> 3 & 0xe};
	}
	if (wr.opcode != IBV_WR_BIND_MW || world.mrs[OPEN] != NULL)
		ibv_post_send(qp, &wr, &bad);
}

static void
post_receive(struct input *in, struct ibv_qp *qp)
{
	struct ibv_sge sges[2];
	struct ibv_recv_wr wr = {.sg_list = sges, .num_sge = 1 + (int)take_below(in, 2)}, *bad;

	for (int i = 0; i < wr.num_sge; i++)
		sges[i] = take_buffer(in);
	if (qp->srq != NULL || qp->qp_type == IBV_QPT_XRC_RECV)
		ibv_post_srq_recv(world.srqs[qp->srq == NULL], &wr, &bad);
	else
		ibv_post_recv(qp, &wr, &bad);
}

static void
upset(struct input *in, struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = {.qp_state = take_below(in, IBV_QPS_ERR + 3)};

	if (attr.qp_state <= IBV_QPS_ERR) {
		if (uroce_modify_qp(qp, &attr, IBV_QP_STATE) == 0 && attr.qp_state == IBV_QPS_RESET)
			connect_qp(in, qp);
	} else if (attr.qp_state == IBV_QPS_ERR + 1) {
		world.mem.bad_from = (uintptr_t)world.memory[OPEN] + take_below(in, SIZE);
		world.mem.bad_to = world.mem.bad_from + 64;
	} else if (world.mrs[OPEN] != NULL && uroce_dereg_mr(world.mrs[OPEN]) == 0) {
		free(world.memory[OPEN]);
		world.memory[OPEN] = NULL;
		world.mrs[OPEN] = NULL;
	}
}

static void
act(struct input *in)
{
	uint8_t choice = take(in, 1);
	struct ibv_qp *qp = world.qps[(choice >> 5) % UROCE_DIM(types)];
	struct ibv_wc wcs[16];

	if ((choice & 15) < 8)
		send_packet(in, qp);
	else if ((choice & 15) < 11)
		post_send(in, qp);
	else if ((choice & 15) < 13)
		post_receive(in, qp);
	else if ((choice & 15) == 13)
		uroce_sim_run(world.sim, UINT64_C(1) << take_below(in, 30));
	else if ((choice & 15) == 14)
		ibv_poll_cq(world.cq, UROCE_DIM(wcs), wcs);
	else
		upset(in, qp);
	/* Otherwise packets gather into a burst. */
	if (!(choice & 16))
		uroce_sim_run(world.sim, 0);
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input in = {data, size};
	char text[UROCE_FAILURE_TEXT];
	const struct uroce_core_qp *qp;

	open_world(&in);
	while (in.left != 0)
		act(&in);
	uroce_sim_run(world.sim, UROCE_MS);
	UROCE_TABLE_FOREACH(qp, &world.host->device->lanes[0].qps) {
		uroce_qp_explain(qp, text);
		REQUIRE((qp->state == IBV_QPS_ERR) == (*text != '\0'));
	}
	for (enum region i = READ_ONLY; i < REGIONS; i++)
		REQUIRE(paint(world.memory[i], i >= LOCAL_ONLY ? SECRET : 1, true));
	REQUIRE(uroce_close_device(world.context) == 0);
	uroce_sim_destroy(world.sim);
	for (enum region i = 0; i < REGIONS; i++)
		free(world.memory[i]);
	return 0;
}
