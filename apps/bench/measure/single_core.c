/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Measures the engine alone. Both sides run on one core, joined by a port that passes pointers.
 * Each side's passes are timed, with its posting and polling. The baseline is memcpy() followed by
 * ISA-L's CRC-32.
 */
#include <isa-l/crc.h>
#include <rte_cycles.h>

#include "bench/measure/rdma.h"

#define BURST 32
#define FRAME_BYTES 4352
#define HEADER_LEN 54
#define DEPTH 128
#define CHAIN 16
#define ACCESS_FLAGS \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | \
	 IBV_ACCESS_REMOTE_ATOMIC)

struct single_core {
	struct rdma sides[2];
	struct flow flows[2];
	struct ibv_send_wr wrs[CHAIN];
	struct ibv_sge sges[CHAIN];
	uint64_t goal;	/* the messages to post; unlimited until the time is up */
	uint32_t chain; /* CHAIN; or 1, and then each message is alone on the wire */
};

static void
open_side(struct single_core *single_core, struct side *side, enum role role,
	  struct uroce_endpoint *endpoint)
{
	struct rdma *rdma = &single_core->sides[role];
	struct ibv_qp_init_attr attr = {.cap = {DEPTH, DEPTH, 1, 1}, .qp_type = IBV_QPT_RC};
	struct ibv_mr *mr = NULL;

	*rdma = (struct rdma){side,
			      side->load,
			      .flows = &single_core->flows[role],
			      .stride = side->load->size,
			      .slots = WORKING_SET_BYTES / side->load->size,
			      .buffer = side_alloc(WORKING_SET_BYTES)};
	rdma_open_engine(rdma, (struct uroce_engine_conf){
				       .port = "ring:bench",
				       .addresses = role == ROLE_CLIENT ? LAUNCHER_CLIENT_ADDRESS
									: LAUNCHER_SERVER_ADDRESS});
	side_require((rdma->pd = uroce_alloc_pd(rdma->context)) != NULL &&
			     (mr = uroce_reg_mr(rdma->pd, rdma->buffer, WORKING_SET_BYTES,
						ACCESS_FLAGS)) != NULL &&
			     (attr.send_cq = attr.recv_cq = rdma->cq = uroce_create_cq(
				      rdma->context, DEPTH, NULL, NULL, 0)) != NULL &&
			     (rdma->flows->qp = uroce_create_qp(rdma->pd, &attr)) != NULL &&
			     uroce_query_endpoint(rdma->flows->qp, 0, endpoint) == 0,
		     "make a QP");
	rdma->lkey = mr->lkey;
	endpoint->mtu = IBV_MTU_256 + __builtin_ctz(side->load->mtu / 256);
	endpoint->rd_atomic = DEPTH;
}

static size_t
next_offset(struct rdma *rdma)
{
	struct flow *flow = rdma->flows;
	size_t offset = rdma_offset(rdma, 0, flow->slot);

	flow->slot = flow->slot + 1 == rdma->slots ? 0 : flow->slot + 1;
	flow->posted++;
	return offset;
}

/* These two are not inlined, so that callgrind can count each by its name. */
static __rte_noinline void
timed_requester_pass(struct single_core *single_core)
{
	struct rdma *rdma = &single_core->sides[ROLE_CLIENT];
	struct flow *flow = rdma->flows;
	struct ibv_wc wcs[RDMA_POLL_BATCH];

	for (int chains = single_core->chain == 1 ? 1 : BURST / CHAIN;
	     chains != 0 && flow->posted < single_core->goal &&
	     flow->posted - flow->completed < DEPTH;
	     chains--) {
		for (uint32_t i = 0; i < single_core->chain; i++) {
			size_t offset = next_offset(rdma);

			rdma_set_addresses(rdma, &single_core->wrs[i], 0, 0, offset, offset);
		}
		rdma_post(rdma, 0, single_core->wrs);
	}
	flow->completed += (uint64_t)rdma_poll(rdma, wcs) * single_core->chain;
}

static __rte_noinline void
timed_responder_pass(struct single_core *single_core)
{
	struct rdma *rdma = &single_core->sides[ROLE_SERVER];
	struct ibv_wc wcs[RDMA_POLL_BATCH];

	int count = rdma_poll(rdma, wcs);
	size_t offsets[RDMA_POLL_BATCH];

	for (int i = 0; i < count; i++)
		offsets[i] = next_offset(rdma);
	if (count > 0)
		rdma_post_receives(rdma, 0, offsets, count);
}

/* A message that is alone is timed from its post to the peer's completion, and its ACK is not. */
static void
pass_the_ack(struct single_core *single_core)
{
	struct ibv_wc wcs[RDMA_POLL_BATCH];

	rdma_poll(&single_core->sides[ROLE_SERVER], wcs);
	single_core->flows[ROLE_CLIENT].completed +=
		rdma_poll(&single_core->sides[ROLE_CLIENT], wcs);
}

static void
connect_sides(struct single_core *single_core, struct side *side)
{
	struct rdma *client = &single_core->sides[ROLE_CLIENT],
		    *server = &single_core->sides[ROLE_SERVER];
	struct uroce_endpoint endpoints[2];

	side_require(uroce_eal_init(NULL) == 0, "start DPDK");
	open_side(single_core, side, ROLE_CLIENT, &endpoints[ROLE_CLIENT]);
	open_side(single_core, side, ROLE_SERVER, &endpoints[ROLE_SERVER]);
	for (int i = 0; i < 2; i++)
		side_require(uroce_connect_qp(single_core->flows[i].qp, &endpoints[i],
					      &endpoints[!i]) == 0,
			     "connect a QP");
	client->remote.buffer = (uintptr_t)server->buffer;
	client->remote.rkey = server->lkey;
	for (uint32_t i = 0; i < single_core->chain; i++) {
		rdma_prepare(client, &single_core->wrs[i], &single_core->sges[i]);
		single_core->wrs[i].next =
			i + 1 < single_core->chain ? &single_core->wrs[i + 1] : NULL;
	}
	single_core->wrs[single_core->chain - 1].send_flags = IBV_SEND_SIGNALED;
	while (side->load->op == OP_SEND && server->flows->posted < DEPTH)
		rdma_post_receive(server, 0, next_offset(server));
	if (!workload_is_atomic(side->load))
		pattern_fill((side->load->op == OP_READ ? server : client)->buffer,
			     WORKING_SET_BYTES, 0);
}

static bool
has_arrived(const struct single_core *single_core, const struct workload *load, uint64_t messages)
{
	const struct rdma *target =
		&single_core->sides[load->op == OP_READ ? ROLE_CLIENT : ROLE_SERVER];

	if (workload_is_atomic(load))
		return stamp_matches(target->buffer, sizeof(uint64_t), messages);
	return pattern_matches(target->buffer, UROCE_MIN(messages, target->slots) * load->size, 0);
}

void
single_core_side(struct side *side)
{
	struct result *result = side->result;
	struct single_core single_core = {.goal = UINT64_MAX,
					  .chain = side->load->chain == 1 ? 1 : CHAIN};
	const struct flow *flow = single_core.flows;
	uint64_t cycles[2] = {0};
	struct run run;

	if (side->role == ROLE_SERVER)
		return;
	connect_sides(&single_core, side);
	for (run = run_start(side->load); flow->completed < single_core.goal;) {
		uint64_t start = rte_rdtsc_precise(), middle;

		timed_requester_pass(&single_core);
		middle = rte_rdtsc_precise();
		timed_responder_pass(&single_core);
		cycles[ROLE_CLIENT] += middle - start;
		cycles[ROLE_SERVER] += rte_rdtsc_precise() - middle;
		if (single_core.chain == 1)
			pass_the_ack(&single_core);
		if (!run_continues(&run, flow->posted, clock_ns()))
			single_core.goal = flow->posted;
	}
	result->messages = flow->completed;
	result->seconds = run_seconds(&run);
	result_expect(result, has_arrived(&single_core, side->load, flow->completed));
	result->metrics[METRIC_TSC_HZ] = (double)rte_get_tsc_hz();
	for (int role = 0; role < ROLES; role++) {
		double per_message = (double)cycles[role] / (double)flow->completed;

		result->metrics[METRIC_REQUESTER_CYCLES + role] = per_message;
		result->metrics[METRIC_REQUESTER_GBPS + role] =
			side->load->size * 8e-9 * result->metrics[METRIC_TSC_HZ] / per_message;
	}
}

void
copy_side(struct side *side)
{
	uint32_t len = UROCE_MIN(side->load->size, side->load->mtu);
	uint8_t *source, *frames;
	uint64_t bytes = 0;
	struct run run;

	if (side->role == ROLE_SERVER)
		return;
	pattern_fill(source = side_alloc(WORKING_SET_BYTES), WORKING_SET_BYTES, 0);
	frames = side_alloc(BURST * FRAME_BYTES);
	for (run = run_start(side->load); run_continues(&run, bytes, clock_ns());) {
		for (uint8_t *frame = frames; frame < frames + BURST * FRAME_BYTES;
		     frame += FRAME_BYTES, bytes += len) {
			uint32_t crc;

			memcpy(frame + HEADER_LEN, source + bytes % WORKING_SET_BYTES, len);
			crc = crc32_gzip_refl(0, frame, HEADER_LEN + len);
			memcpy(frame + HEADER_LEN + len, &crc, sizeof(crc));
		}
	}
	side->result->seconds = run_seconds(&run);
	side->result->messages = bytes / side->load->size;
}
