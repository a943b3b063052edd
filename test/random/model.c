/* SPDX-License-Identifier: BSD-3-Clause */

/* What memory and completions must be. */
#include "queue/entry.h"
#include "world.h"

/* What each planned failure shows at the sender, and at a receive that it had taken. */
static const struct {
	enum ibv_wc_status sent, received;
} doom_statuses[DOOMS] = {
	[DOOM_BAD_RKEY] = {IBV_WC_REM_ACCESS_ERR, IBV_WC_LOC_ACCESS_ERR},
	[DOOM_BAD_RANGE] = {IBV_WC_REM_ACCESS_ERR, IBV_WC_LOC_ACCESS_ERR},
	[DOOM_BAD_LKEY] = {IBV_WC_LOC_PROT_ERR, IBV_WC_WR_FLUSH_ERR},
	[DOOM_TOO_LONG] = {IBV_WC_REM_INV_REQ_ERR, IBV_WC_LOC_LEN_ERR},
	[DOOM_NO_RECEIVE] = {IBV_WC_RNR_RETRY_EXC_ERR, IBV_WC_WR_FLUSH_ERR},
	[DOOM_LOCAL_FAULT] = {IBV_WC_LOC_PROT_ERR, IBV_WC_WR_FLUSH_ERR},
	[DOOM_REMOTE_FAULT] = {IBV_WC_REM_OP_ERR, IBV_WC_LOC_PROT_ERR},
};

#define check(flow, index, condition) \
	((condition) ? (void)0 \
		     : fail("flow %td, operation %u: %s", (flow)-world.flows, \
			    (unsigned int)(index), #condition))

/* One bit at a time, unlike the transport's. */
static uint64_t
atomic_result(const struct op *op, uint64_t word)
{
	bool equal = true, carry = false;
	uint64_t swapped = 0, sum = 0;

	for (uint64_t bit = 1; bit != 0; bit <<= 1) {
		int total = !!(word & bit) + !!(op->compare_add & bit) + carry;

		sum |= total & 1 ? bit : 0;
		carry = total > 1 && !(op->compare_add_mask & bit);
		equal = equal &&
			(!(op->compare_add_mask & bit) || (word & bit) == (op->compare_add & bit));
		swapped |= (op->swap_mask & bit ? op->swap : word) & bit;
	}
	return op->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? sum : equal ? swapped : word;
}

/* These faults show only as the data moves, when later operations may have been executed too. */
static bool
is_executed(const struct op *op)
{
	return op->doom == DOOM_NONE || (op->doom == DOOM_LOCAL_FAULT && op_fetches(op)) ||
	       (op->doom == DOOM_REMOTE_FAULT && op->opcode == IBV_WR_RDMA_READ);
}

void
model_apply(const struct op *op, uint8_t *memory)
{
	uint64_t word;

	if (is_executed(op) && op_writes(op))
		memcpy(memory + op->offset, op->data, op->len);
	if (is_executed(op) && op_is_atomic(op)) {
		memcpy(&word, memory + op->offset, sizeof(word));
		word = atomic_result(op, word);
		memcpy(memory + op->offset, &word, sizeof(word));
	}
}

static bool
is_blank(const uint8_t *bytes, size_t len)
{
	return len == 0 || (bytes[0] == BLANK && memcmp(bytes, bytes + 1, len - 1) == 0);
}

/*
 * Whether the buffer has `data` after `skip` bytes, its gaps are blank, and if asked so is the
 * rest.
 */
static bool
holds(const struct buffer *buffer, uint32_t skip, const uint8_t *data, uint32_t len,
      bool rest_blank)
{
	for (int i = 0; i < buffer->count; i++) {
		uint32_t room = buffer->sges[i].length, skipped = UROCE_MIN(skip, room);
		uint32_t part = UROCE_MIN(len, room - skipped),
			 blank_at = rest_blank ? skipped + part : room;

		if (memcmp(buffer->at[i] + skipped, data, part) != 0 ||
		    !is_blank(buffer->at[i] + blank_at, room + 1 - blank_at))
			return false;
		skip -= skipped;
		data += part;
		len -= part;
	}
	return len == 0;
}

static bool
is_severed(const struct flow *flow)
{
	return flow->from != flow->to && (flow->from == world.severed || flow->to == world.severed);
}

static bool
is_calm(const struct flow *flow)
{
	return !world.stormy && !is_severed(flow);
}

static bool
is_reverse_doomed(const struct flow *flow)
{
	return flow->reverse != NULL && flow->reverse->doom != DOOM_NONE &&
	       flow->reverse->posted > flow->reverse->doom_at;
}

static bool
is_in_error(struct ibv_qp *qp)
{
	return attributes_of(qp).qp_state == IBV_QPS_ERR;
}

/* A replay of the doomed READ goes first, and takes the responses behind it in its burst along. */
static bool
may_be_behind_a_failed_replay(const struct flow *flow, const struct op *op)
{
	return world.stormy && flow->doom == DOOM_REMOTE_FAULT && flow->posted > flow->doom_at &&
	       flow->ops[flow->doom_at].opcode == IBV_WR_RDMA_READ &&
	       op->opcode == IBV_WR_RDMA_READ && is_in_error(flow->peer);
}

/* Whether a flow's first error has a cause. */
static bool
is_explained(const struct flow *flow, const struct op *op, enum ibv_wc_status status)
{
	if (op->doom != DOOM_NONE && status == doom_statuses[op->doom].sent)
		return true;
	if (status == IBV_WC_WR_FLUSH_ERR)
		return is_reverse_doomed(flow) || flow->ending;
	if (status == IBV_WC_REM_OP_ERR)
		return may_be_behind_a_failed_replay(flow, op);
	/* A peer in the error state is silent, and in a storm its one NAK may have been lost. */
	return status == IBV_WC_RETRY_EXC_ERR && flow->reliable &&
	       (is_severed(flow) ||
		(is_in_error(flow->peer) &&
		 (is_reverse_doomed(flow) || (world.stormy && flow->doom != DOOM_NONE))));
}

static void
succeed(struct flow *flow)
{
	const struct op *op = &flow->ops[flow->done];

	check(flow, flow->done, !flow->failed && op->doom == DOOM_NONE);
	check(flow, flow->done,
	      op->local.count == 0 || holds(&op->local, 0, op->data, op->len, true));
	/* The buffers are the program's again, so a late resend or response would show. */
	for (int i = 0; i < op->local.count; i++)
		memset(op->local.at[i], BLANK, op->local.sges[i].length);
	if (op->opcode == IBV_WR_BIND_MW || op->opcode == IBV_WR_LOCAL_INV)
		flow->reverse->window_state =
			op->opcode == IBV_WR_BIND_MW ? WINDOW_BOUND : WINDOW_FREE;
	tally.opcodes[op->opcode +
		      (op->masked ? UROCE_WR_MASKED_CMP_SWAP - IBV_WR_ATOMIC_CMP_AND_SWP : 0)]++;
	flow->succeeded = ++flow->done;
}

static void
on_send_completion(struct flow *flow, const struct ibv_wc *wc)
{
	static const enum ibv_wc_opcode opcodes[] = {
		IBV_WC_RDMA_WRITE,
		IBV_WC_RDMA_WRITE,
		IBV_WC_SEND,
		IBV_WC_SEND,
		IBV_WC_RDMA_READ,
		IBV_WC_COMP_SWAP,
		IBV_WC_FETCH_ADD,
		IBV_WC_LOCAL_INV,
		IBV_WC_BIND_MW,
		IBV_WC_SEND,
		[UROCE_WR_FLUSH] = UROCE_WC_FLUSH,
		[IBV_WR_ATOMIC_WRITE] = IBV_WC_ATOMIC_WRITE,
	};
	const struct op *op;

	check(flow, wc->wr_id, wc->wr_id >= flow->done && wc->wr_id < flow->posted);
	op = &flow->ops[wc->wr_id];
	while (flow->done < wc->wr_id) {
		check(flow, flow->done, !flow->ops[flow->done].signaled);
		succeed(flow);
	}
	if (wc->status == IBV_WC_SUCCESS) {
		check(flow, wc->wr_id,
		      op->signaled && wc->opcode == opcodes[op->opcode] && wc->byte_len == op->len);
		succeed(flow);
		return;
	}
	if (flow->failed ? wc->status != IBV_WC_WR_FLUSH_ERR : !is_explained(flow, op, wc->status))
		fail("flow %td, operation %u: %s", flow - world.flows, flow->done,
		     uroce_wc_status_str(wc->status));
	flow->failed = true;
	flow->done++;
}

static bool
is_arrival_of(const struct flow *flow, const struct op *op, const struct ibv_wc *wc)
{
	uint32_t lead = flow->qp->qp_type == IBV_QPT_UD ? GRH_LEN : 0;
	unsigned int flags = op->opcode == IBV_WR_SEND		  ? 0
			     : op->opcode == IBV_WR_SEND_WITH_INV ? IBV_WC_WITH_INV
								  : IBV_WC_WITH_IMM;

	return op_is_received(op) && op->doom == DOOM_NONE && wc->byte_len == lead + op->len &&
	       wc->opcode == (op_sends(op) ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM) &&
	       wc->wc_flags == (flags | (lead != 0 ? IBV_WC_GRH : 0)) &&
	       (flags == 0 || wc->imm_data == op->imm) &&
	       (lead == 0 || wc->src_qp == flow->qp->qp_num) &&
	       /* UC reuses a receive that a broken message has half filled. */
	       holds(&world.receives[wc->wr_id].buffer, lead, op->data, op_sends(op) ? op->len : 0,
		     flow->reliable || is_calm(flow));
}

/* The first operation that will never be executed. */
static unsigned int
barrier(const struct flow *flow)
{
	return flow->doom != DOOM_NONE && flow->doom_at < flow->posted &&
			       !is_executed(&flow->ops[flow->doom_at])
		       ? flow->doom_at
		       : flow->posted;
}

static void
on_arrival(struct flow *flow, const struct ibv_wc *wc)
{
	unsigned int index = flow->reliable || is_calm(flow) ? flow->arrived : 0;

	/* On a bad network an unreliable message may be any that was sent, but must be whole. */
	while (index < flow->posted &&
	       (flow->reliable || is_calm(flow) ? !op_is_received(&flow->ops[index])
						: !is_arrival_of(flow, &flow->ops[index], wc)))
		index++;
	check(flow, index, index < barrier(flow) && is_arrival_of(flow, &flow->ops[index], wc));
	if (flow->ops[index].opcode == IBV_WR_SEND_WITH_INV)
		flow->window_state = WINDOW_FREE;
	flow->arrived = index + 1;
}

static void
on_receive_completion(struct flow *flow, const struct ibv_wc *wc)
{
	struct receive *receive;

	check(flow, flow->arrived, wc->wr_id < world.receive_count);
	receive = &world.receives[wc->wr_id];
	check(flow, flow->arrived, receive->inbox == flow->inbox && !receive->completed);
	check(flow, flow->arrived,
	      flow->inbox->srq != NULL || receive->number == flow->inbox->completed);
	receive->completed = true;
	flow->inbox->completed++;
	if (wc->status == IBV_WC_SUCCESS) {
		on_arrival(flow, wc);
		return;
	}
	check(flow, flow->arrived, is_in_error(flow->peer));
	check(flow, flow->arrived,
	      wc->status == IBV_WC_WR_FLUSH_ERR ||
		      wc->status == doom_statuses[flow->doom].received);
}

void
model_check_sent(const struct uroce_packet *pkt)
{
	uint64_t poison;

	memset(&poison, UROCE_SIM_POISON, sizeof(poison));
	if (pkt->hdr.payload_len >= sizeof(poison) &&
	    memcmp(pkt->payload, &poison, sizeof(poison)) == 0)
		fail("%s with PSN %u was sent unfilled", pkt->info->name, pkt->hdr.psn);
}

void
model_poll(struct node *node)
{
	struct ibv_wc wc;
	int count;

	while ((count = ibv_poll_cq(node->cq, 1, &wc)) == 1) {
		bool received = wc.opcode & IBV_WC_RECV;
		struct flow *flow = world.flows;

		while (flow < world.flows + world.flow_count &&
		       ((received ? flow->to : flow->from) != node ||
			(received ? flow->peer : flow->qp)->qp_num != wc.qp_num))
			flow++;
		must(flow < world.flows + world.flow_count);
		tally.statuses[wc.status]++;
		if (received)
			on_receive_completion(flow, &wc);
		else
			on_send_completion(flow, &wc);
	}
	must(count == 0);
}

/* Whether the target is `memory` with some whole packets of `op` added, perhaps none. */
static bool
matches_in_part(const struct flow *flow, const struct op *op, uint8_t *memory)
{
	bool may_start = op != NULL && op_writes(op) &&
			 (op->doom == DOOM_NONE || op->doom >= DOOM_LOCAL_FAULT);

	for (uint32_t done = 0; memcmp(flow->target, memory, TARGET_ROOM) != 0; done += flow->mtu) {
		if (!may_start || done + flow->mtu >= op->len)
			return false;
		memcpy(memory + op->offset + done, op->data + done, flow->mtu);
	}
	return true;
}

/*
 * After a failure, the target shows the operations up to some point: at least all that succeeded.
 */
static bool
matches_a_prefix(const struct flow *flow)
{
	uint8_t memory[TARGET_ROOM];

	memcpy(memory, flow->initial, TARGET_ROOM);
	for (unsigned int index = 0; index <= barrier(flow); index++) {
		const struct op *next = index < flow->posted ? &flow->ops[index] : NULL;

		if (index >= flow->succeeded && matches_in_part(flow, next, memory))
			return true;
		if (next != NULL)
			model_apply(next, memory);
	}
	return false;
}

static bool
could_have_been_written(const struct flow *flow, uint32_t at)
{
	for (const struct op *op = flow->ops; op < flow->ops + flow->posted; op++)
		if (op_writes(op) && at - op->offset < op->len &&
		    op->data[at - op->offset] == flow->target[at])
			return true;
	return false;
}

void
model_check_flow(const struct flow *flow)
{
	bool lossless = flow->reliable || is_calm(flow);

	for (unsigned int index = 0; index < flow->succeeded; index++) {
		const struct op *op = &flow->ops[index];

		check(flow, index, !lossless || !op_is_received(op) || index < flow->arrived);
		check(flow, index, holds(&op->local, 0, (const uint8_t *)"", 0, true));
	}
	if (flow->failed)
		check(flow, flow->succeeded, matches_a_prefix(flow));
	else if (lossless)
		check(flow, flow->posted, memcmp(flow->target, flow->model, TARGET_ROOM) == 0);
	else
		for (uint32_t at = 0; at < TARGET_ROOM; at++)
			check(flow, flow->posted,
			      flow->target[at] == flow->initial[at] ||
				      could_have_been_written(flow, at));
}
