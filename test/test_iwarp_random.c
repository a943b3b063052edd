/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Random programs on an iWARP connection, checked against a model. Each direction has a target area
 * that only it touches, so the model is that area with the requests applied as they are posted.
 */
#include <criterion/criterion.h>

#include "iwarp_pair.h"
#include "loop/faults.h"

#define OPS 40
#define MAX_LEN 40000
#define GAP 8
#define SLOT (MAX_LEN + IWARP_SGES * GAP)
#define BLANK 0xee

/* Criterion's own assertions are too slow for so many. */
#define CHECK(condition) \
	((condition) ? (void)0 : (cr_log_error("seed %u: %s", world.seed, #condition), abort()))

struct op {
	enum ibv_wr_opcode opcode;
	bool is_signaled;
	uint32_t len, imm;
	uint8_t local[SLOT], wanted_local[SLOT];
	uint8_t received[SLOT], wanted_received[SLOT];
	struct ibv_sge receive_sges[IWARP_SGES];
};

struct flow {
	unsigned int posted, completed;
	unsigned int offered, arrived; /* no op before these still needs or awaits a receive */
	bool has_fetched;	       /* since the latest fence */
	alignas(sizeof(uint64_t)) uint8_t target[2 * MAX_LEN];
	uint8_t model[2 * MAX_LEN];
	struct op ops[OPS];
};

static struct {
	unsigned int seed;
	uint32_t max_len;
	struct uroce_rng rng;
	struct iwarp_pair pair;
	struct ibv_mr *mr;
	struct flow flows[2];
} world;

static uint64_t
below(uint64_t bound)
{
	return uroce_rng_below(&world.rng, bound);
}

static void
fill_random(uint8_t *bytes, size_t len)
{
	for (size_t i = 0; i < len; i++)
		bytes[i] = below(256);
}

/* Cuts `len` bytes of `slot` into pieces with gaps. `wanted` gets what the slot is to end as. */
static void
lay_out(uint8_t *slot, uint8_t *wanted, const uint8_t *data, uint32_t len, int count,
	struct ibv_sge *sges)
{
	memset(slot, BLANK, world.max_len + IWARP_SGES * GAP);
	memset(wanted, BLANK, world.max_len + IWARP_SGES * GAP);
	for (uint32_t i = 0, at = 0; i < (uint32_t)count; i++) {
		uint32_t part = i + 1 == (uint32_t)count ? len : below(len + 1);

		sges[i] = (struct ibv_sge){(uintptr_t)slot + at, part, world.mr->lkey};
		memcpy(wanted + at, data, part);
		data += part;
		len -= part;
		at += part + GAP;
	}
}

static bool
is_received(const struct op *op)
{
	return op->opcode == IBV_WR_SEND || op->opcode == IBV_WR_SEND_WITH_INV ||
	       op->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

/* Applies the atomic to the model, a bit at a time. `data` gets the word that it finds. */
static void
plan_atomic(struct uroce_masked_wr *masked, uint8_t *word, uint8_t *data)
{
	struct ibv_send_wr *wr = &masked->wr;
	bool adds = wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD, is_masked = below(2);
	uint64_t found, operand = below(UINT64_MAX), result = 0, carry = 0;

	memcpy(&found, memcpy(data, word, sizeof(found)), sizeof(found));
	masked->compare_add_mask = is_masked ? below(UINT64_MAX) : adds ? 0 : UINT64_MAX;
	masked->swap_mask = is_masked ? below(UINT64_MAX) : UINT64_MAX;
	wr->send_flags |= is_masked ? UROCE_SEND_MASKED : 0;
	wr->wr.atomic.rkey = world.mr->rkey;
	wr->wr.atomic.compare_add = adds || below(2) ? operand : found;
	wr->wr.atomic.swap = operand;
	for (int bit = 0; bit < 64; bit++) {
		uint64_t sum = (found >> bit & 1) + (operand >> bit & 1) + carry;
		bool swaps = (masked->swap_mask >> bit & 1) &&
			     ((found ^ wr->wr.atomic.compare_add) & masked->compare_add_mask) == 0;

		carry = sum >> 1 & ~(masked->compare_add_mask >> bit) & 1;
		result |= ((adds ? sum : (swaps ? operand : found) >> bit) & 1) << bit;
	}
	memcpy(word, &result, sizeof(result));
}

static void
post(int from)
{
	static const enum ibv_wr_opcode opcodes[] = {
		IBV_WR_SEND,	  IBV_WR_SEND_WITH_INV,	      IBV_WR_RDMA_WRITE,
		IBV_WR_RDMA_READ, IBV_WR_ATOMIC_CMP_AND_SWP,  IBV_WR_RDMA_WRITE_WITH_IMM,
		IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD};
	static uint8_t data[MAX_LEN];
	struct flow *flow = &world.flows[from];
	struct op *op = &flow->ops[flow->posted];
	enum ibv_wr_opcode opcode = op->opcode = opcodes[below(UROCE_DIM(opcodes))];
	bool is_atomic = uroce_wr_kinds[opcode].traits & UROCE_WR_WORD;
	bool gathers = uroce_wr_kinds[opcode].traits & UROCE_WR_GATHERS;
	uint32_t offset = below(world.max_len) & (is_atomic ? -sizeof(uint64_t) : UINT32_MAX);
	struct ibv_sge sges[IWARP_SGES];
	struct uroce_masked_wr masked = {
		{flow->posted, NULL, sges, is_atomic ? 1 : 1 + (int)below(IWARP_SGES), opcode,
		 below(2) ? IBV_SEND_SOLICITED : 0,
		 .wr.rdma = {(uintptr_t)flow->target + offset, world.mr->rkey}}};
	struct ibv_send_wr *wr = &masked.wr, *bad;

	op->len = is_atomic ? sizeof(uint64_t) : below(below(3) ? world.max_len : 70);
	op->is_signaled = ++flow->posted == OPS || below(3);
	wr->imm_data = op->imm = below(UINT32_MAX);
	if (opcode == IBV_WR_SEND_WITH_INV)
		wr->invalidate_rkey = op->imm = uroce_alloc_mw(world.pair.pd, IBV_MW_TYPE_2)->rkey;
	/* Without a fence, a READ may see what a later request writes. */
	if (opcode != IBV_WR_RDMA_READ && flow->has_fetched)
		wr->send_flags |= IBV_SEND_FENCE;
	flow->has_fetched = opcode == IBV_WR_RDMA_READ;
	wr->send_flags |= (op->is_signaled ? IBV_SEND_SIGNALED : 0) |
			  (gathers && op->len <= 64 && below(2) ? IBV_SEND_INLINE : 0);

	if (is_atomic)
		plan_atomic(&masked, flow->model + offset, data);
	else if (gathers)
		fill_random(data, op->len);
	else
		memcpy(data, flow->model + offset, op->len);
	if (uroce_wr_kinds[opcode].wc_opcode == IBV_WC_RDMA_WRITE)
		memcpy(flow->model + offset, data, op->len);
	lay_out(op->local, op->wanted_local, data, op->len, wr->num_sge, sges);
	if (gathers)
		memcpy(op->local, op->wanted_local, world.max_len + IWARP_SGES * GAP);
	lay_out(op->received, op->wanted_received, data,
		uroce_wr_kinds[opcode].wc_opcode == IBV_WC_SEND ? op->len : 0, IWARP_SGES,
		op->receive_sges);
	op->receive_sges[IWARP_SGES - 1].length += below(GAP);
	CHECK(ibv_post_send(world.pair.ends[from].qp, wr, &bad) == 0);
}

static void
offer_receive(int from)
{
	struct flow *flow = &world.flows[from];
	struct op *op = &flow->ops[flow->offered];
	struct ibv_recv_wr wr = {flow->offered++, NULL, op->receive_sges, IWARP_SGES}, *bad;

	CHECK(!is_received(op) || ibv_post_recv(world.pair.ends[!from].qp, &wr, &bad) == 0);
}

static void
check_arrival(struct flow *flow, const struct ibv_wc *wc)
{
	const struct op *op;

	while (!is_received(op = &flow->ops[flow->arrived]))
		flow->arrived++;
	CHECK(wc->status == IBV_WC_SUCCESS && wc->wr_id == flow->arrived++ &&
	      wc->byte_len == op->len);
	CHECK(wc->opcode ==
	      (op->opcode == IBV_WR_RDMA_WRITE_WITH_IMM ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV));
	CHECK(wc->wc_flags == (op->opcode == IBV_WR_SEND	    ? 0
			       : op->opcode == IBV_WR_SEND_WITH_INV ? IBV_WC_WITH_INV
								    : IBV_WC_WITH_IMM));
	CHECK(wc->wc_flags == 0 || wc->imm_data == op->imm);
	CHECK(memcmp(op->received, op->wanted_received, world.max_len + IWARP_SGES * GAP) == 0);
}

static void
poll_flow(int from)
{
	struct flow *flow = &world.flows[from];
	struct ibv_wc wc;

	while (ibv_poll_cq(world.pair.ends[from].send_cq, 1, &wc) == 1) {
		CHECK(wc.status == IBV_WC_SUCCESS && wc.wr_id >= flow->completed);
		for (; flow->completed <= wc.wr_id; flow->completed++) {
			const struct op *op = &flow->ops[flow->completed];

			CHECK(op->is_signaled == (flow->completed == wc.wr_id));
			CHECK(memcmp(op->local, op->wanted_local,
				     world.max_len + IWARP_SGES * GAP) == 0);
		}
		CHECK(wc.opcode == uroce_wr_kinds[flow->ops[wc.wr_id].opcode].wc_opcode);
	}
	while (ibv_poll_cq(world.pair.ends[!from].recv_cq, 1, &wc) == 1)
		check_arrival(flow, &wc);
}

static void
step(int from, size_t cut)
{
	const struct flow *flow = &world.flows[from];
	uint64_t action = below(8);

	if (action < 2 && flow->posted < OPS)
		post(from);
	else if (action < 4 && flow->offered < flow->posted)
		offer_receive(from);
	else if (action < 5)
		iwarp_pair_send(&world.pair, from, UROCE_MPA_MAX_FPDU + below(3) * below(MAX_LEN));
	else
		for (uint64_t left = below(world.max_len); left > 0; left -= UROCE_MIN(left, cut))
			iwarp_pair_deliver(&world.pair, from, UROCE_MIN(left, cut));
	poll_flow(from);
}

static struct uroce_mpa_setup
random_setup(void)
{
	static const uint8_t rtrs[] = {0, UROCE_MPA_RTR_WRITE, UROCE_MPA_RTR_READ};

	return (struct uroce_mpa_setup){.wants_markers = below(2),
					.rtr = rtrs[below(3)],
					.ird = 1 + below(4),
					.ord = 1 + below(4)};
}

/* The stream arrives `cut` bytes at a time. */
static void
run(unsigned int seed, uint32_t max_len, size_t cut)
{
	struct uroce_mpa_setup request;

	world.seed = seed;
	world.max_len = max_len;
	world.rng = (struct uroce_rng){seed};
	request = random_setup();
	iwarp_pair_open(&world.pair, request, random_setup(), 536 + below(2000));
	world.mr = uroce_reg_mr(world.pair.pd, world.flows, sizeof(world.flows),
				IBV_ACCESS_LOCAL_WRITE | UROCE_ACCESS_REMOTE);
	for (struct flow *flow = world.flows; flow < world.flows + 2; flow++) {
		memset(flow, 0, offsetof(struct flow, target));
		fill_random(flow->target, 2 * max_len);
		memcpy(flow->model, flow->target, 2 * max_len);
	}
	while (world.flows[0].offered < OPS || world.flows[1].offered < OPS)
		step((int)below(2), cut);
	for (size_t moved = 1; moved != 0;) {
		moved = 0;
		for (int from = 0; from < 2; from++) {
			moved += iwarp_pair_deliver(&world.pair, from, cut);
			moved += iwarp_pair_send(&world.pair, from, UROCE_MPA_MAX_FPDU);
		}
	}
	iwarp_pair_settle(&world.pair);
	for (int from = 0; from < 2; from++) {
		struct flow *flow = &world.flows[from];

		poll_flow(from);
		while (flow->arrived < OPS && !is_received(&flow->ops[flow->arrived]))
			flow->arrived++;
		CHECK(flow->completed == OPS && flow->arrived == OPS &&
		      !world.pair.ends[from].has_ended);
		CHECK(memcmp(flow->target, flow->model, 2 * max_len) == 0);
	}
	iwarp_pair_close(&world.pair);
}

Test(iwarp_random, with_the_stream_cut_at_every_byte)
{
	for (unsigned int seed = 1; seed <= 100; seed++)
		run(seed, 1500, 1);
}

Test(iwarp_random, with_messages_of_many_segments)
{
	for (unsigned int seed = 101; seed <= 140; seed++)
		run(seed, MAX_LEN, seed * seed * 7 % 50000 + 1);
}
