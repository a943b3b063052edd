/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * What a node does for a worker whose lease has ended. Every node takes these steps for itself, and
 * each can be taken twice:
 *
 *   1. Every node stops the worker's QP, and tells its marks.
 *   2. Every node is told the highest marks, and replays its log onto its backups.
 *   3. This node replays its log onto its primaries, and frees the locks that are left.
 *
 * A node that has finished has forgotten its marks, but all others were told them in its step 2.
 */
#include "txn/node.h"

#define RETRY_NS (10 * UROCE_MS)
/* The session with a silent node then ends, whatever its lease, and a new one shows if it has
 * ended. */
#define ANSWER_MS 5000
#define RECORDS_IN_A_POLL 4096

static void
merge(struct txn_marks *into, const struct txn_marks *from)
{
	for (int i = 0; i < UROCE_TXN_MAX_INFLIGHT; i++)
		into->ids[i] = UROCE_MAX(into->ids[i], from->ids[i]);
}

/* Step 1, on this node. `marks` starts as zeros. Returns 0 or EAGAIN. */
static int
fence(struct uroce_txn_node *node, struct txn_seat named, struct txn_marks *marks)
{
	struct seat *seat = uroce_txn_find_seat(node, &named);

	if (seat != NULL && seat->state == SEAT_LIVE && seat->epoch <= named.epoch)
		uroce_rpc_dismiss(node->rpc, seat->client);
	/* It may not have come here yet, and now must not. */
	if (seat != NULL && seat->state == SEAT_FREE)
		seat->epoch = UROCE_MAX(seat->epoch, named.epoch);
	if (seat != NULL && seat->state == SEAT_FENCED && seat->epoch == named.epoch) {
		if (seat->jobs != 0)
			return uroce_fail(EAGAIN,
					  "the worker's last requests are still being done");
		for (int i = 0; i < UROCE_TXN_MAX_INFLIGHT; i++)
			marks->ids[i] = node_log_tail(node, named.number, i)->mark;
	}
	return 0;
}

int
uroce_txn_answer_fence(struct uroce_txn_node *node, struct uroce_rpc_request *request)
{
	struct txn_marks marks = {0};
	int error = fence(node, *(const struct txn_seat *)request->data, &marks);

	if (error == 0)
		uroce_rpc_reply(request, &marks, sizeof(marks));
	return error;
}

static void
pause_before_retry(struct uroce_txn_node *node)
{
	for (uint64_t until_ns = node->fabric->now_ns(node->fabric) + RETRY_NS;
	     node->fabric->now_ns(node->fabric) < until_ns;)
		uroce_fiber_pause(&node->recovery, NULL);
}

struct wait {
	unsigned int count;
	int error;
	struct txn_marks *reply;
};

static void
on_done(void *arg, int error, const void *reply, uint32_t len)
{
	struct wait *wait = arg;

	if (error == 0 && wait->reply != NULL)
		memcpy(wait->reply, reply, UROCE_MIN(len, sizeof(*wait->reply)));
	wait->error = error;
	wait->count = 0;
}

/*
 * A node that cannot be reached may have the only mark, so it is asked until it answers. One that
 * is known to have ended has taken its records with it, and has no more say.
 */
static void
ask(struct uroce_txn_node *node, uint32_t peer, enum txn_handler handler,
    const struct txn_verdict *verdict, struct txn_marks *marks)
{
	struct wait wait = {.reply = marks};
	struct uroce_rpc_call call = {handler,
				      verdict,
				      .len = handler == TXN_FENCE ? sizeof(verdict->seat)
								  : sizeof(*verdict),
				      .timeout_ms = ANSWER_MS,
				      .done = on_done,
				      .arg = &wait};

	do {
		struct uroce_rpc_client *client = uroce_txn_peer(node, peer);

		wait.error = client != NULL ? uroce_rpc_start(client, &call) : ENOMEM;
		if (wait.error == 0) {
			wait.count = 1;
			uroce_fiber_pause(&node->recovery, &wait.count);
		}
		if (wait.error != 0)
			pause_before_retry(node);
	} while (wait.error != 0 && wait.error != ECONNREFUSED);
}

/* A compare-and-swap, or with `record` in the log a write. Only the recovery's fiber can wait. */
static void
change_primary(struct uroce_txn_node *node, struct txn_wire_op op, const uint8_t *record,
	       uint64_t word)
{
	uint64_t offset = op.offset + op.len - TXN_WORD, operands[2] = {word, word & ~TXN_HOLDER};
	uint8_t *result = node->recovery_result.bytes;
	struct ibv_sge local = conn_pool_sge(&node->pool, result, TXN_WORD);

	if (!node->conf.loopback) {
		uroce_txn_execute(node, &op, record != NULL ? record : (const uint8_t *)operands,
				  result);
		return;
	}
	if (record != NULL)
		local = (struct ibv_sge){(uintptr_t)record, op.len,
					 node->regions[TXN_LOG].mr->lkey};
	/* A transfer that has failed may have been done all the same, and the record used since. */
	while (node_peek(node, TXN_DATA, offset) == word) {
		struct conn_batch batch = {0};

		if (uroce_txn_loop_back(node, &op, operands, local, &batch) == 0) {
			uroce_fiber_pause(&node->recovery, &batch.outstanding);
			if (batch.error == 0)
				return;
		}
		pause_before_retry(node);
	}
}

static void
replay_write(struct uroce_txn_node *node, const struct txn_log_write *write, uint8_t *record)
{
	struct txn_wire_op op = {write->offset, write->size, TXN_WRITE, TXN_DATA};
	uint64_t word = node_peek(node, TXN_DATA, write->offset + write->size - TXN_WORD);

	if ((word & TXN_VERSION) >= (*txn_word_of(record, write->size) & TXN_VERSION))
		return;
	node->stats.replayed_records++;
	/* No atomic ever touches a backup. */
	if (write->is_backup)
		uroce_txn_execute(node, &op, record, NULL);
	else
		change_primary(node, op, record, word);
}

static void
replay(struct uroce_txn_node *node, uint32_t number, bool backups)
{
	for (int i = 0; i < UROCE_TXN_MAX_INFLIGHT; i++) {
		struct txn_log_tail *tail = node_log_tail(node, number, i);
		uint8_t *end = (uint8_t *)tail;

		if (tail->id != node->seats[number].marks.ids[i] ||
		    tail->len > UROCE_TXN_MAX_WRITE_BYTES ||
		    tail->checksum != XXH3_64bits(end - tail->len, tail->len))
			continue;
		for (uint8_t *at = end - tail->len;
		     end - at > (ptrdiff_t)sizeof(struct txn_log_write);) {
			const struct txn_log_write *write = (const void *)at;

			at += sizeof(*write);
			if (write->size > end - at ||
			    !node_has_range(node, TXN_DATA, write->offset, write->size))
				break;
			if ((write->is_backup != 0) == backups)
				replay_write(node, write, at);
			at += write->size;
		}
	}
}

int
uroce_txn_answer_replay(struct uroce_txn_node *node, struct uroce_rpc_request *request)
{
	const struct txn_verdict verdict = *(const struct txn_verdict *)request->data;
	struct seat *seat = uroce_txn_find_seat(node, &verdict.seat);

	if (seat != NULL && seat->state == SEAT_FENCED && seat->epoch == verdict.seat.epoch) {
		merge(&seat->marks, &verdict.marks);
		replay(node, verdict.seat.number, true);
	}
	uroce_rpc_finish(request, 0);
	return 0;
}

/* A lock is taken before anything is logged, so only a look at every record finds them all. */
static void
free_locks(struct uroce_txn_node *node, uint64_t holder)
{
	for (uint32_t table = 0; table < node->plan.table_count; table++) {
		const struct txn_array *array = &node->layout.arrays[table];

		for (uint64_t slot = 1; slot <= array->slots; slot++) {
			uint64_t offset = array->data + slot * array->size - TXN_WORD;
			uint64_t word = node_peek(node, TXN_DATA, offset);

			if ((word & TXN_HOLDER) == holder) {
				change_primary(
					node,
					(struct txn_wire_op){offset, TXN_WORD, TXN_SWAP, TXN_DATA},
					NULL, word);
				node->stats.freed_locks++;
			}
			if (slot % RECORDS_IN_A_POLL == 0)
				uroce_fiber_pause(&node->recovery, NULL);
		}
	}
}

static void
recover(struct uroce_txn_node *node, uint32_t number)
{
	struct seat *seat = &node->seats[number];
	struct txn_verdict verdict = {{node->plan.generation, seat->epoch, number}};

	for (uint32_t peer = 0; peer < node->plan.node_count; peer++) {
		struct txn_marks marks = {0};

		if (peer != node->self)
			ask(node, peer, TXN_FENCE, &verdict, &marks);
		while (peer == node->self && fence(node, verdict.seat, &marks) != 0)
			uroce_fiber_pause(&node->recovery, NULL);
		merge(&seat->marks, &marks);
	}
	verdict.marks = seat->marks;
	for (uint32_t peer = 0; peer < node->plan.node_count; peer++) {
		if (peer != node->self)
			ask(node, peer, TXN_REPLAY, &verdict, NULL);
		else
			replay(node, number, true);
	}
	replay(node, number, false);
	free_locks(node, txn_holder(number, seat->epoch));
	seat->state = SEAT_FREE;
	node->stats.workers--;
	node->stats.recoveries++;
}

void
uroce_txn_recover(void *arg)
{
	struct uroce_txn_node *node = arg;

	for (uint32_t number = 0; number < node->conf.workers;) {
		if (node->seats[number].state != SEAT_FENCED) {
			number++;
			continue;
		}
		recover(node, number);
		number = 0;
	}
}
