/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The engine alone: both ends on one core, joined by a port that passes pointers. Each end's passes
 * are timed, with its posting and polling. The yardstick is memcpy() and then ISA-L's CRC-32.
 */
#include <isa-l/crc.h>
#include <rte_cycles.h>

#include "bench/measure/rdma.h"

#define BURST 32
#define FRAME_BYTES 4352
#define HEADER_LEN 54
#define DEPTH 128
#define CHAIN 16
#define RIGHTS \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | \
	 IBV_ACCESS_REMOTE_ATOMIC)

struct solo {
	struct rdma ends[2];
	struct flow flows[2];
	struct ibv_send_wr wrs[CHAIN];
	struct ibv_sge sges[CHAIN];
	uint64_t goal; /* messages to post, for now */
};

static void
open_end(struct solo *solo, struct end *end, enum role role, struct uroce_endpoint *endpoint)
{
	struct rdma *rdma = &solo->ends[role];
	struct ibv_qp_init_attr attr = {.cap = {DEPTH, DEPTH, 1, 1}, .qp_type = IBV_QPT_RC};
	struct ibv_mr *mr = NULL;

	*rdma = (struct rdma){end,
			      end->load,
			      .flows = &solo->flows[role],
			      .stride = end->load->size,
			      .slots = WALK_BYTES / end->load->size,
			      .buffer = end_alloc(WALK_BYTES)};
	rdma_open_engine(rdma, (struct uroce_engine_conf){
				       .port = "ring:solo",
				       .addresses = role == END_CLIENT ? RDMA_CLIENT_ADDRESS
								       : RDMA_SERVER_ADDRESS});
	end_require(
		(rdma->pd = uroce_alloc_pd(rdma->context)) != NULL &&
			(mr = uroce_reg_mr(rdma->pd, rdma->buffer, WALK_BYTES, RIGHTS)) != NULL &&
			(attr.send_cq = attr.recv_cq = rdma->cq =
				 uroce_create_cq(rdma->context, DEPTH, NULL, NULL, 0)) != NULL &&
			(rdma->flows->qp = uroce_create_qp(rdma->pd, &attr)) != NULL &&
			uroce_query_endpoint(rdma->flows->qp, 0, endpoint) == 0,
		"make a QP");
	rdma->lkey = mr->lkey;
	endpoint->mtu = IBV_MTU_256 + __builtin_ctz(end->load->mtu / 256);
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
solo_requester_pass(struct solo *solo)
{
	struct rdma *rdma = &solo->ends[END_CLIENT];
	struct flow *flow = rdma->flows;
	struct ibv_wc wcs[RDMA_POLL_BATCH];

	for (int chains = BURST / CHAIN;
	     chains != 0 && flow->posted < solo->goal && flow->posted - flow->completed < DEPTH;
	     chains--) {
		for (int i = 0; i < CHAIN; i++) {
			size_t offset = next_offset(rdma);

			rdma_aim(rdma, &solo->wrs[i], 0, 0, offset, offset);
		}
		rdma_post(rdma, 0, solo->wrs);
	}
	flow->completed += (uint64_t)rdma_poll(rdma, wcs) * CHAIN;
}

static __rte_noinline void
solo_responder_pass(struct solo *solo)
{
	struct rdma *rdma = &solo->ends[END_SERVER];
	struct ibv_wc wcs[RDMA_POLL_BATCH];

	int count = rdma_poll(rdma, wcs);
	size_t offsets[RDMA_POLL_BATCH];

	for (int i = 0; i < count; i++)
		offsets[i] = next_offset(rdma);
	if (count > 0)
		rdma_post_receives(rdma, 0, offsets, count);
}

static void
connect_ends(struct solo *solo, struct end *end)
{
	struct rdma *client = &solo->ends[END_CLIENT], *server = &solo->ends[END_SERVER];
	struct uroce_endpoint endpoints[2];

	end_require(uroce_eal_init(NULL) == 0, "start DPDK");
	open_end(solo, end, END_CLIENT, &endpoints[END_CLIENT]);
	open_end(solo, end, END_SERVER, &endpoints[END_SERVER]);
	for (int i = 0; i < 2; i++)
		end_require(uroce_connect_qp(solo->flows[i].qp, &endpoints[i], &endpoints[!i]) == 0,
			    "connect a QP");
	client->remote.buffer = (uintptr_t)server->buffer;
	client->remote.rkey = server->lkey;
	for (int i = 0; i < CHAIN; i++) {
		rdma_prepare(client, &solo->wrs[i], &solo->sges[i]);
		solo->wrs[i].next = i + 1 < CHAIN ? &solo->wrs[i + 1] : NULL;
	}
	solo->wrs[CHAIN - 1].send_flags = IBV_SEND_SIGNALED;
	while (end->load->op == OP_SEND && server->flows->posted < DEPTH)
		rdma_post_receive(server, 0, next_offset(server));
	if (!workload_is_atomic(end->load))
		pattern_fill((end->load->op == OP_READ ? server : client)->buffer, WALK_BYTES, 0);
}

static bool
has_arrived(const struct solo *solo, const struct workload *load, uint64_t messages)
{
	const struct rdma *target = &solo->ends[load->op == OP_READ ? END_CLIENT : END_SERVER];

	if (workload_is_atomic(load))
		return stamp_matches(target->buffer, sizeof(uint64_t), messages);
	return pattern_matches(target->buffer, UROCE_MIN(messages, target->slots) * load->size, 0);
}

void
solo_end(struct end *end)
{
	struct outcome *outcome = end->outcome;
	struct solo solo = {.goal = UINT64_MAX};
	const struct flow *flow = solo.flows;
	uint64_t cycles[2] = {0};
	struct run run;

	if (end->role == END_SERVER)
		return;
	connect_ends(&solo, end);
	for (run = run_start(end->load); flow->completed < solo.goal;) {
		uint64_t start = rte_rdtsc_precise(), middle;

		solo_requester_pass(&solo);
		middle = rte_rdtsc_precise();
		solo_responder_pass(&solo);
		cycles[END_CLIENT] += middle - start;
		cycles[END_SERVER] += rte_rdtsc_precise() - middle;
		if (!run_goes_on(&run, flow->posted, clock_ns()))
			solo.goal = flow->posted;
	}
	outcome->messages = flow->completed;
	outcome->seconds = run_seconds(&run);
	outcome->verified = has_arrived(&solo, end->load, flow->completed);
	outcome->cycles_per_second = (double)rte_get_tsc_hz();
	for (int i = 0; i < 2; i++)
		outcome->cycles_per_message[i] = (double)cycles[i] / (double)flow->completed;
}

void
copy_end(struct end *end)
{
	uint32_t len = UROCE_MIN(end->load->size, end->load->mtu);
	uint8_t *source, *frames;
	uint64_t bytes = 0;
	struct run run;

	if (end->role == END_SERVER)
		return;
	pattern_fill(source = end_alloc(WALK_BYTES), WALK_BYTES, 0);
	frames = end_alloc(BURST * FRAME_BYTES);
	for (run = run_start(end->load); run_goes_on(&run, bytes, clock_ns());) {
		for (uint8_t *frame = frames; frame < frames + BURST * FRAME_BYTES;
		     frame += FRAME_BYTES, bytes += len) {
			uint32_t crc;

			memcpy(frame + HEADER_LEN, source + bytes % WALK_BYTES, len);
			crc = crc32_gzip_refl(0, frame, HEADER_LEN + len);
			memcpy(frame + HEADER_LEN + len, &crc, sizeof(crc));
		}
	}
	end->outcome->seconds = run_seconds(&run);
	end->outcome->messages = bytes / end->load->size;
}
