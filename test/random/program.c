/* SPDX-License-Identifier: BSD-3-Clause */

/* What the random programs do. */
#include <errno.h>

#include "verbs/data_path.h"
#include "world.h"

#define MAX_CHAIN 8
#define GAP 3

/* Some programs mostly repeat one plain request, as the fast paths expect. */
static bool
is_in_a_rut(void)
{
	return world.usual_len != 0 && !one_in(8);
}

static void
make_buffer(struct node *node, struct buffer *buffer, uint32_t len)
{
	size_t room = len + GAP * MAX_SGES;
	uint8_t *at = memset(node_alloc(node, room), BLANK, room);

	buffer->count = is_in_a_rut() || one_in(2) ? 1 : 1 + (int)below(MAX_SGES);
	for (int i = 0; i < buffer->count; i++) {
		uint32_t part = i + 1 == buffer->count ? len : below(len + 1);

		buffer->at[i] = at;
		buffer->sges[i] =
			(struct ibv_sge){NODE_IOVA + (at - node->memory), part, node->mr->lkey};
		at += part + GAP;
		len -= part;
	}
}

static void
post_receive(struct inbox *inbox)
{
	struct receive *receive = &world.receives[world.receive_count];
	struct ibv_recv_wr wr = {.wr_id = world.receive_count++, .sg_list = receive->buffer.sges},
			   *bad;

	receive->inbox = inbox;
	receive->number = inbox->posted++;
	inbox->owed--;
	make_buffer(inbox->node, &receive->buffer, MAX_LEN);
	wr.num_sge = receive->buffer.count;
	must((inbox->srq != NULL ? ibv_post_srq_recv(inbox->srq, &wr, &bad)
				 : ibv_post_recv(inbox->qp, &wr, &bad)) == 0);
}

void
program_feed(struct inbox *inbox)
{
	while (inbox->owed != 0 && !one_in(4))
		post_receive(inbox);
}

static uint32_t
random_length(const struct flow *flow)
{
	uint32_t limit = flow->qp->qp_type == IBV_QPT_UD ? flow->mtu : MAX_LEN;
	uint32_t len = below(64);

	if (is_in_a_rut())
		len = world.usual_len;
	else if (one_in(3))
		len = (1 + below(3)) * flow->mtu - 1 + below(3);
	else if (one_in(3))
		len = below(limit + 1);
	return UROCE_MIN(len, limit);
}

static enum ibv_wr_opcode
random_opcode(const struct flow *flow, enum doom doom)
{
	/* Each service has a prefix of these, and a failure suits a stretch of them. */
	static const enum ibv_wr_opcode opcodes[] = {
		IBV_WR_SEND,
		IBV_WR_SEND_WITH_IMM,
		IBV_WR_RDMA_WRITE_WITH_IMM,
		IBV_WR_RDMA_WRITE,
		IBV_WR_RDMA_READ,
		IBV_WR_RDMA_READ,
		IBV_WR_ATOMIC_FETCH_AND_ADD,
		IBV_WR_ATOMIC_CMP_AND_SWP,
		IBV_WR_ATOMIC_WRITE,
	};

	if (flow->qp->qp_type == IBV_QPT_UD || doom == DOOM_TOO_LONG || doom == DOOM_NO_RECEIVE)
		return opcodes[below(2)];
	if (doom == DOOM_REMOTE_FAULT && one_in(2))
		return IBV_WR_RDMA_READ;
	if (doom == DOOM_BAD_RKEY || doom == DOOM_BAD_RANGE || doom == DOOM_REMOTE_FAULT)
		return opcodes[2 + below(UROCE_DIM(opcodes) - 2)];
	return opcodes[below(flow->reliable ? UROCE_DIM(opcodes) : 4)];
}

/* Binds or invalidates a window, if one is in a state for that. */
static bool
choose_window_op(struct flow *flow, struct op *op, struct ibv_send_wr *wr)
{
	struct flow *inbound = flow->reverse;

	if (flow->window_state == WINDOW_BOUND && one_in(2)) {
		op->opcode = IBV_WR_SEND_WITH_INV;
		wr->invalidate_rkey = op->imm = flow->window_key;
		wr->send_flags |= IBV_SEND_FENCE;
		flow->window_state = WINDOW_CHANGING;
		return true;
	}
	if (inbound == NULL || inbound->window == NULL)
		return false;
	if (inbound->window_state == WINDOW_FREE) {
		op->opcode = IBV_WR_BIND_MW;
		inbound->window_key = ibv_inc_rkey(
			inbound->window_key != 0 ? inbound->window_key : inbound->window->rkey);
		wr->bind_mw.mw = inbound->window;
		wr->bind_mw.rkey = inbound->window_key;
		wr->bind_mw.bind_info = (struct ibv_mw_bind_info){
			inbound->target_mr, inbound->target_iova, TARGET_ROOM,
			IBV_ACCESS_ZERO_BASED | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
				IBV_ACCESS_REMOTE_ATOMIC};
	} else if (inbound->window_state == WINDOW_BOUND && inbound->succeeded == inbound->posted) {
		op->opcode = IBV_WR_LOCAL_INV;
		wr->invalidate_rkey = inbound->window_key;
	} else {
		return false;
	}
	inbound->window_state = WINDOW_CHANGING;
	op->signaled = true;
	return true;
}

static void
choose_range(const struct flow *flow, struct op *op)
{
	bool word = op_is_atomic(op) || op->opcode == IBV_WR_ATOMIC_WRITE;

	op->len = word ? sizeof(uint64_t) : random_length(flow);
	if (op->doom == DOOM_TOO_LONG)
		op->len = MAX_LEN + 1 + below(600);
	else if (op->doom == DOOM_REMOTE_FAULT && op->opcode == IBV_WR_RDMA_READ && !one_in(4))
		op->len = 1 + below(MAX_LEN);
	else if (op->doom != DOOM_NONE && op->len == 0)
		op->len = 1;
	/* Atomics crowd into a few words, so that their order matters. */
	op->offset = word ? 8 * below(4) : one_in(3) ? below(32) : below(TARGET_LEN - op->len + 1);
	if (op->doom == DOOM_BAD_RANGE)
		op->offset = TARGET_ROOM - op->len + (word ? 8 : 1);
	else if (op->doom == DOOM_REMOTE_FAULT)
		op->offset = TARGET_LEN - op->len + (word ? 8 : 1);
	/* A READ may fault anywhere, so that a replay of a part of it can too. */
	if (op->doom == DOOM_REMOTE_FAULT && op->opcode == IBV_WR_RDMA_READ)
		op->offset += below(UROCE_MIN(op->len, TARGET_ROOM - TARGET_LEN));
}

static void
choose_operands(const struct flow *flow, struct op *op)
{
	bool adding = op->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;

	op->masked = flow->qp->qp_type == IBV_QPT_RC && !is_in_a_rut() && one_in(3);
	op->compare_add = uroce_rng_next(&world.rng);
	op->swap = uroce_rng_next(&world.rng);
	op->compare_add_mask = op->masked ? uroce_rng_next(&world.rng) & op->swap
			       : adding	  ? 0
					  : UINT64_MAX;
	op->swap_mask = op->masked ? uroce_rng_next(&world.rng) : UINT64_MAX;
	if (!adding && one_in(2) && op->doom == DOOM_NONE) {
		memcpy(&op->compare_add, flow->model + op->offset, sizeof(op->compare_add));
		op->compare_add ^= ~op->compare_add_mask;
	}
}

static void
aim(const struct flow *flow, const struct op *op, struct ibv_send_wr *wr)
{
	bool by_window = flow->window_state == WINDOW_BOUND && one_in(2);
	uint64_t addr = op->offset + (by_window ? 0 : flow->target_iova);
	uint32_t rkey = by_window ? flow->window_key : flow->target_mr->rkey;

	/* The key of a window that has been invalidated, if there is one. */
	if (op->doom == DOOM_BAD_RKEY && flow->window_state == WINDOW_FREE &&
	    flow->window_key != 0) {
		rkey = flow->window_key;
		addr = op->offset;
	} else if (op->doom == DOOM_BAD_RKEY) {
		rkey = flow->target_mr->rkey ^ (1 + below(255));
	}
	wr->qp_type.xrc.remote_srqn = flow->to->xrc.srq->handle;
	if (flow->qp->qp_type == IBV_QPT_UD) {
		wr->wr.ud.ah = flow->ah;
		wr->wr.ud.remote_qpn = flow->peer->qp_num;
		wr->wr.ud.remote_qkey = UROCE_DEFAULT_QKEY;
	} else if (op_is_atomic(op)) {
		wr->wr.atomic.remote_addr = addr;
		wr->wr.atomic.compare_add = op->compare_add;
		wr->wr.atomic.swap = op->swap;
		wr->wr.atomic.rkey = rkey;
	} else {
		wr->wr.rdma.remote_addr = addr;
		wr->wr.rdma.rkey = rkey;
	}
}

/* Without a fence, a READ may see what a later operation does. */
static bool
could_overtake_a_read(const struct flow *flow, const struct op *op)
{
	for (const struct op *read = flow->ops + flow->done; read < op; read++)
		if (read->opcode == IBV_WR_RDMA_READ && read->offset < op->offset + op->len &&
		    op->offset < read->offset + read->len)
			return op_writes(op) || op_is_atomic(op);
	return false;
}

static void
prepare_data(struct flow *flow, struct op *op, struct ibv_send_wr *wr)
{
	bool inlined = !op_fetches(op) && op->len <= 200 && op->doom == DOOM_NONE &&
		       !is_in_a_rut() && one_in(3);
	struct buffer *local = &op->local;
	const uint8_t *data = op->data = node_alloc(flow->from, op->len);

	do
		make_buffer(flow->from, local, op->len);
	while (op->masked && local->count != 1);
	if (!op_fetches(op))
		fill_random(op->data, op->len);
	else if (op->doom != DOOM_BAD_RANGE)
		memcpy(op->data, flow->model + op->offset, op->len);
	for (int i = 0; i < local->count; data += local->sges[i++].length) {
		if (!op_fetches(op))
			memcpy(local->at[i], data, local->sges[i].length);
		if (inlined)
			local->sges[i].addr = (uintptr_t)local->at[i];
		if (op->doom == DOOM_BAD_LKEY && data + local->sges[i].length == op->data + op->len)
			local->sges[i].lkey ^= 1;
		if (op->doom == DOOM_LOCAL_FAULT && local->sges[i].length != 0) {
			flow->from->mem.bad_from =
				(uintptr_t)local->at[i] + below(local->sges[i].length);
			flow->from->mem.bad_to = flow->from->mem.bad_from + 1;
		}
	}
	wr->sg_list = local->sges;
	wr->num_sge = local->count;
	wr->send_flags |= inlined ? IBV_SEND_INLINE : 0;
}

/* Unreliable messages, and those that may meet few RNR retries, get their receives beforehand. */
static void
provide_receive(struct flow *flow)
{
	if (flow->doom == DOOM_NO_RECEIVE && flow->posted >= flow->doom_at)
		return;
	flow->inbox->owed++;
	if (!flow->reliable || flow->doom == DOOM_NO_RECEIVE)
		post_receive(flow->inbox);
}

static const struct op *
make_op(struct flow *flow, struct ibv_send_wr *wr)
{
	struct op *op = &flow->ops[flow->posted];

	*wr = (struct ibv_send_wr){.wr_id = flow->posted};
	op->doom = flow->posted == flow->doom_at ? flow->doom : DOOM_NONE;
	/* The program learns of room only by completions. */
	op->signaled = one_in(2) || flow->posted + 1 == flow->planned ||
		       flow->posted + 1 - flow->done == flow->depth;
	if (op->doom != DOOM_NONE || !one_in(6) || !choose_window_op(flow, op, wr)) {
		/* Each draw suits the doom, so a failure can come in the middle of a run. */
		int draws = flow->posted != 0 && is_in_a_rut() ? 30 : 1;

		do
			op->opcode = random_opcode(flow, op->doom);
		while (--draws != 0 && op->opcode != op[-1].opcode);
		wr->imm_data = op->imm = uroce_rng_next(&world.rng);
	}
	if (op->opcode == IBV_WR_RDMA_READ && flow->qp->qp_type == IBV_QPT_RC &&
	    op->doom == DOOM_NONE && !is_in_a_rut() && one_in(8)) {
		op->opcode = UROCE_WR_FLUSH;
		wr->wr.rdma.remote_addr = flow->target_iova;
		wr->wr.rdma.rkey = flow->target_mr->rkey;
	} else if (op->opcode != IBV_WR_BIND_MW && op->opcode != IBV_WR_LOCAL_INV) {
		choose_range(flow, op);
		if (op_is_atomic(op))
			choose_operands(flow, op);
		aim(flow, op, wr);
		prepare_data(flow, op, wr);
	}
	wr->opcode = op->opcode;
	wr->send_flags |= (op->signaled ? IBV_SEND_SIGNALED : 0) |
			  (could_overtake_a_read(flow, op) || one_in(20) ? IBV_SEND_FENCE : 0);
	if (op_is_received(op))
		provide_receive(flow);
	model_apply(op, flow->model);
	flow->posted++;
	return op;
}

void
program_post(struct flow *flow)
{
	struct ibv_send_wr wrs[MAX_CHAIN], *bad;
	unsigned int count = 0, limit = is_quiet(flow) ? 0 : below(MAX_CHAIN + 1);
	const struct op *apart = NULL; /* ibv_post_send() cannot post it */

	while (count < limit && apart == NULL && flow->posted < flow->planned &&
	       flow->posted - flow->done < flow->depth) {
		const struct op *op = make_op(flow, &wrs[count]);

		if (op->masked || op->opcode == UROCE_WR_FLUSH)
			apart = op;
		else if (count++ != 0)
			wrs[count - 2].next = &wrs[count - 1];
	}
	if (count != 0)
		must(ibv_post_send(flow->qp, wrs, &bad) == 0);
	if (apart != NULL && apart->masked) {
		must(uroce_post_masked_atomic(flow->qp, &wrs[count], apart->compare_add_mask,
					      apart->swap_mask) == 0);
	} else if (apart != NULL) {
		must(uroce_stage_flush(flow->qp, &wrs[count], TARGET_LEN, UROCE_FETH_GLOBAL) == 0);
		uroce_publish_sends(flow->qp);
	}
}

/* Pauses and resumes the send queue, resizes the CQ and reconnects, under traffic. */
void
program_meddle(struct flow *flow)
{
	struct ibv_qp_attr attr = {.qp_state = flow->draining ? IBV_QPS_RTS : IBV_QPS_SQD};
	int error;

	if (flow->may_reconnect && flow->posted != 0 && one_in(4)) {
		world_reconnect(flow);
		return;
	}
	if (one_in(200))
		must(uroce_resize_cq(flow->from->cq,
				     2 * MAX_FLOWS * MAX_OPS * (1 + (int)below(4))) == 0);
	if (!one_in(flow->draining ? 3 : 60))
		return;
	error = uroce_modify_qp(flow->qp, &attr, IBV_QP_STATE);
	if (error == 0)
		flow->draining = !flow->draining;
	else if (error != EBUSY)
		must(attributes_of(flow->qp).qp_state == IBV_QPS_ERR);
}
