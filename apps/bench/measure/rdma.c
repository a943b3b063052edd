/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Sets up one side's engine, buffer and QPs, for both the bandwidth and the latency measurements.
 */
#include "bench/measure/rdma.h"

#include "base/limits.h"
#include "common/autostart.h"
#include "common/network_option.h"
#include <signal.h>

#define MAX_DEPTH 512
#define DEFAULT_CHAIN 16
#define CHAIN_BYTES (64 * 1024)
#define ENGINE_BURST 32
#define LATENCY_DEPTH 32
#define PEER_TIMEOUT_SECONDS 10
/* Below the kernel's ephemeral ones. */
#define FIRST_TCP_PORT 18516
#define TCP_PORTS 1000
#define ACCESS_FLAGS \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | \
	 IBV_ACCESS_REMOTE_ATOMIC)

static void
size_queues(struct rdma *rdma)
{
	const struct workload *load = rdma->load;
	uint32_t size = UROCE_MAX(load->size, 1);
	uint32_t working_set_slots;

	rdma->qps = UROCE_MAX(load->qps, 1);
	rdma->grh_len = load->transport == TRANSPORT_UD ? RDMA_GRH_LEN : 0;
	rdma->stride = uroce_align_up(rdma->grh_len + size, sizeof(uint64_t));
	if (load->latency) {
		rdma->depth = LATENCY_DEPTH;
		rdma->slots = 2;
		return;
	}
	working_set_slots = WORKING_SET_BYTES / rdma->stride / rdma->qps;
	rdma->chain = load->chain != 0 ? load->chain
				       : UROCE_MAX(UROCE_MIN(CHAIN_BYTES / size, DEFAULT_CHAIN), 1);
	rdma->depth = UROCE_MAX(UROCE_MIN(working_set_slots, MAX_DEPTH / rdma->qps), 1);
	/* A single flow keeps a second chain queued, unless that would take too much memory. */
	if (rdma->qps == 1 && size <= 64 * WORKING_SET_BYTES)
		rdma->depth = UROCE_MAX(rdma->depth, 2 * rdma->chain);
	/*
	 * UC and UD have no flow control, so every message of a burst needs a receive that is
	 * posted.
	 */
	if (load->transport != TRANSPORT_RC)
		rdma->depth =
			UROCE_MAX(rdma->depth, ENGINE_BURST / ((size - 1) / load->mtu + 1) + 2);
	rdma->depth = (rdma->depth + rdma->chain - 1) / rdma->chain * rdma->chain;
	rdma->slots = UROCE_MAX(working_set_slots, rdma->depth);
}

static bool
link_is_up(void *context)
{
	struct ibv_port_attr port;

	side_require(uroce_query_port(context, 1, &port) == 0, "query the port");
	return port.state == IBV_PORT_ACTIVE;
}

void
rdma_open_engine(struct rdma *rdma, struct uroce_engine_conf conf)
{
	const struct workload *load = rdma->load;

	conf.yield_when_idle = rdma->side->shares_cpu;
	conf.tuning = load->tuning;
	conf.loss = load->faults.loss;
	conf.reorder = load->faults.reorder;
	conf.duplicate = load->faults.duplicate;
	conf.corrupt = load->faults.corrupt;
	conf.fault_seed = 2 * load->seed + (rdma->side->role == ROLE_CLIENT);
	side_require((rdma->engine = uroce_engine_create(&conf)) != NULL, "start the engine");
	side_require((rdma->context = uroce_engine_open(rdma->engine, 0)) != NULL,
		     "open a context");
}

void
rdma_open_iwarp(struct rdma *rdma)
{
	network_choose(UROCE_NETWORK_IWARP);
	side_require(autostart_attach(0, -1) >= 0 && (rdma->context = uroce_open_device()) != NULL,
		     "open a context");
}

static void
share_memory(struct rdma *rdma)
{
	size_t size = rdma_offset(rdma, rdma->qps, 0) + rdma->load->background;
	struct ibv_mr *mr;

	rdma->buffer = side_alloc(size);
	side_require((rdma->pd = uroce_alloc_pd(rdma->context)) != NULL, "make a PD");
	side_require((mr = uroce_reg_mr(rdma->pd, rdma->buffer, size, ACCESS_FLAGS)) != NULL,
		     "register the buffer");
	rdma->lkey = rdma->remote.rkey = mr->rkey;
	rdma->remote.buffer = (uintptr_t)rdma->buffer;
	side_exchange(rdma->side, (__typeof__(rdma->remote)[]){rdma->remote}, &rdma->remote,
		      sizeof(rdma->remote));
}

static void
create_flow(struct rdma *rdma, uint32_t index, struct uroce_endpoint *local)
{
	static const enum ibv_qp_type types[] = {IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD};
	const struct workload *load = rdma->load;
	bool sends = load->latency || rdma->side->role == ROLE_CLIENT;
	bool receives =
		rdma_uses_receives(load) && (load->latency || rdma->side->role == ROLE_SERVER);
	uint32_t depth = index < rdma->qps ? rdma->depth : 1;
	struct ibv_qp_init_attr attr = {
		.send_cq = rdma->cq,
		.recv_cq = rdma->cq,
		.qp_type = types[load->transport],
		.cap = {.max_send_wr = sends ? depth : 0,
			.max_recv_wr = receives ? depth : 0,
			.max_send_sge = 1,
			.max_recv_sge = 1},
	};
	struct ibv_device_attr device;

	side_require((rdma->flows[index].qp = uroce_create_qp(rdma->pd, &attr)) != NULL,
		     "make a QP");
	side_require(uroce_query_endpoint(rdma->flows[index].qp, 0, local) == 0 &&
			     uroce_query_device(rdma->context, &device) == 0,
		     "describe a QP");
	local->mtu = IBV_MTU_256 + __builtin_ctz(load->mtu / 256);
	local->rd_atomic =
		load->op >= OP_READ ? UROCE_MIN(depth, (uint32_t)device.max_qp_rd_atom) : 1;
}

static void
connect_by_tcp(struct rdma *rdma, uint32_t count)
{
	sigset_t io, before;

	/* The other side's next message raises it, which would end our wait for a connection. */
	sigemptyset(&io);
	sigaddset(&io, SIGIO);
	pthread_sigmask(SIG_BLOCK, &io, &before);
	for (uint32_t i = 0; i < count; i++) {
		struct ibv_qp *qp = rdma->flows[i].qp;

		side_require(
			(rdma->listener != NULL
				 ? uroce_accept(rdma->listener, qp, SIDE_TIMEOUT_SECONDS * 1000)
				 : uroce_connect(qp, rdma->peer, rdma->port)) == 0,
			"connect a QP");
	}
	pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void
connect_flows(struct rdma *rdma)
{
	uint32_t count = rdma->qps + rdma->load->idle_qps + (rdma->load->background != 0);
	struct uroce_endpoint *local = side_alloc(count * sizeof(*local));
	struct uroce_endpoint *remote = side_alloc(count * sizeof(*remote));
	/* When a lost packet is retransmitted, all the receives behind it can complete at once. */
	bool receives = rdma_uses_receives(rdma->load) && rdma->side->role == ROLE_SERVER;
	uint32_t each = rdma->load->latency ? 0
			: receives	    ? rdma->depth
					    : rdma->depth / rdma->chain;
	uint32_t completions = UROCE_MIN(rdma->qps * each, UROCE_MAX_CQE - RDMA_POLL_BATCH);

	rdma->flows = side_alloc(count * sizeof(*rdma->flows));
	side_require((rdma->cq = uroce_create_cq(rdma->context, (int)completions + RDMA_POLL_BATCH,
						 NULL, NULL, 0)) != NULL,
		     "make a CQ");
	for (uint32_t i = 0; i < count; i++)
		create_flow(rdma, i, &local[i]);
	if (rdma->engine == NULL) {
		connect_by_tcp(rdma, count);
		return;
	}
	side_exchange(rdma->side, local, remote, count * sizeof(*local));
	for (uint32_t i = 0; i < count; i++) {
		side_require(uroce_connect_qp(rdma->flows[i].qp, &local[i], &remote[i]) == 0,
			     "connect a QP");
		rdma->flows[i].remote_qpn = remote[i].qp_num;
	}
	rdma->ah = uroce_create_ah(
		rdma->pd,
		&(struct ibv_ah_attr){.grh.dgid = remote->gid, .is_global = 1, .port_num = 1});
	side_require(rdma->ah != NULL, "make an address handle");
}

/*
 * The transport times out only a side that waits for an ACK. This times out one that waits for a
 * message. TCP times out both.
 */
static void
check_peer_timeout(struct rdma *rdma)
{
	uint64_t now_ns = clock_ns();

	if (rdma->idle_since_ns == 0)
		rdma->idle_since_ns = now_ns;
	else if (now_ns - rdma->idle_since_ns > PEER_TIMEOUT_SECONDS * UROCE_SECOND &&
		 (rdma->side->role == ROLE_CLIENT || rdma->side->control != NULL))
		launcher_fail("the other end has been silent for %d seconds", PEER_TIMEOUT_SECONDS);
}

int
rdma_poll(struct rdma *rdma, struct ibv_wc wcs[RDMA_POLL_BATCH])
{
	int count;

	if (rdma_run_engine(rdma))
		rdma->idle_since_ns = 0;
	else if (uroce_unlikely((uint16_t)++rdma->idle_passes == 0) && rdma->engine != NULL)
		check_peer_timeout(rdma);
	count = ibv_poll_cq(rdma->cq, RDMA_POLL_BATCH, wcs);
	side_require(count >= 0, "poll the CQ");
	for (int i = 0; i < count; i++)
		if (uroce_unlikely(wcs[i].status != IBV_WC_SUCCESS))
			launcher_fail("a request failed: %s", uroce_wc_status_str(wcs[i].status));
	return count;
}

void
rdma_prepare(const struct rdma *rdma, struct ibv_send_wr *wr, struct ibv_sge *sge)
{
	static const enum ibv_wr_opcode opcodes[] = {IBV_WR_SEND, IBV_WR_RDMA_WRITE,
						     IBV_WR_RDMA_READ, IBV_WR_ATOMIC_CMP_AND_SWP,
						     IBV_WR_ATOMIC_FETCH_AND_ADD};
	const struct workload *load = rdma->load;

	*sge = (struct ibv_sge){.length = load->size, .lkey = rdma->lkey};
	*wr = (struct ibv_send_wr){.sg_list = sge, .num_sge = 1, .opcode = opcodes[load->op]};
	if (load->op == OP_WRITE && rdma_uses_receives(load))
		wr->opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
	if (load->transport == TRANSPORT_UD) {
		wr->wr.ud.ah = rdma->ah;
		wr->wr.ud.remote_qkey = UROCE_DEFAULT_QKEY;
	} else if (workload_is_atomic(load)) {
		wr->wr.atomic.rkey = rdma->remote.rkey;
	} else {
		wr->wr.rdma.rkey = rdma->remote.rkey;
	}
}

void
rdma_post_receives(struct rdma *rdma, uint32_t flow, const size_t *offsets, int count)
{
	struct ibv_recv_wr wrs[RDMA_POLL_BATCH], *bad;
	struct ibv_sge sges[RDMA_POLL_BATCH];

	for (int i = 0; i < count; i++) {
		sges[i] = (struct ibv_sge){(uintptr_t)rdma->buffer + offsets[i] - rdma->grh_len,
					   rdma->grh_len + rdma->load->size, rdma->lkey};
		wrs[i] =
			(struct ibv_recv_wr){flow, i + 1 < count ? &wrs[i + 1] : NULL, &sges[i], 1};
	}
	side_require(count == 0 || ibv_post_recv(rdma->flows[flow].qp, wrs, &bad) == 0,
		     "post a receive");
}

void
rdma_post_receive(struct rdma *rdma, uint32_t flow, size_t offset)
{
	rdma_post_receives(rdma, flow, &offset, 1);
}

void
rdma_await_delivery(struct rdma *rdma)
{
	struct ibv_send_wr wr = {.opcode = IBV_WR_RDMA_READ, .send_flags = IBV_SEND_SIGNALED};
	struct ibv_wc wcs[RDMA_POLL_BATCH];
	uint32_t left = rdma->engine == NULL ? rdma->qps : 0;

	for (uint32_t i = 0; i < left; i++)
		rdma_post(rdma, i, &wr);
	while (left != 0)
		left -= rdma_poll(rdma, wcs);
}

void
rdma_receive_message(struct rdma *rdma, void *bytes, size_t len)
{
	struct ibv_wc wcs[RDMA_POLL_BATCH];

	while (!side_has_message(rdma->side))
		rdma_poll(rdma, wcs);
	side_receive(rdma->side, bytes, len);
}

void
rdma_run(struct rdma *rdma)
{
	struct result *result = rdma->side->result;
	bool client = rdma->side->role == ROLE_CLIENT;

	size_queues(rdma);
	share_memory(rdma);
	connect_flows(rdma);
	if (rdma->load->latency)
		(client ? rdma_latency_client : rdma_latency_server)(rdma);
	else
		(client ? rdma_bandwidth_client : rdma_bandwidth_server)(rdma);

	side_require(uroce_query_counter(rdma->context, "retransmits", &result->retransmits) == 0 &&
			     uroce_query_counter(rdma->context, "tx_naks", &result->naks) == 0,
		     "read the counters");
}

void
rdma_close_engine(struct rdma *rdma)
{
	if (rdma->listener != NULL)
		uroce_close_listener(rdma->listener);
	side_require(uroce_close_device(rdma->context) == 0 &&
			     (rdma->engine == NULL || uroce_engine_destroy(rdma->engine) == 0),
		     "finish");
}

void
rdma_open_link(struct rdma *rdma)
{
	struct side *side = rdma->side;
	bool client = side->role == ROLE_CLIENT;

	side_require(uroce_eal_init(NULL) == 0, "start DPDK");
	rdma_open_engine(rdma,
			 (struct uroce_engine_conf){.port = side->port,
						    .addresses = client ? LAUNCHER_CLIENT_ADDRESS
									: LAUNCHER_SERVER_ADDRESS,
						    .pcap = client ? side->load->pcap : NULL});
	side_await_link(side, link_is_up, rdma->context);
}

static void
open_loopback(struct rdma *rdma)
{
	rdma_open_iwarp(rdma);
	rdma->peer = "127.0.0.1";
	if (rdma->side->role == ROLE_CLIENT) {
		side_receive(rdma->side, &rdma->port, sizeof(rdma->port));
		return;
	}
	for (rdma->port = FIRST_TCP_PORT;
	     (rdma->listener = uroce_listen(rdma->context, rdma->port)) == NULL; rdma->port++)
		side_require(errno == EADDRINUSE && rdma->port < FIRST_TCP_PORT + TCP_PORTS,
			     "listen");
	side_send(rdma->side, &rdma->port, sizeof(rdma->port));
}

void
rdma_side(struct side *side)
{
	struct rdma rdma = {.side = side, .load = side->load};

	(side->load->wire == WIRE_TCP ? open_loopback : rdma_open_link)(&rdma);
	rdma_run(&rdma);
	rdma_close_engine(&rdma);
}
