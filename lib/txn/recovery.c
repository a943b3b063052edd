/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Recovery of a worker whose session has ended. Every node takes these steps for itself, and each
 * step is idempotent:
 *
 *   1. Fence: have every node stop the worker's QP, and report the worker's commit records.
 *   2. Send every node the highest commit records. It replays its log onto its backups.
 *   3. Replay this node's log onto its primaries, and free the locks that are left.
 *
 * A node that has finished no longer reports its commit records. By then it has sent them to all
 * the others, in its step 2.
 */
#include "txn/node.h"

#define RETRY_NS (10 * UROCE_MS)
/*
 * After this long, the session with a silent node ends, whatever its lease. Opening a new session
 * shows whether the node itself has ended.
 */
#define CALL_TIMEOUT_MS 5000
#define RECORDS_PER_POLL 4096

static void
merge(struct txn_commit_records *into, const struct txn_commit_records *from)
{
	for (int i = 0; i < UROCE_TXN_MAX_INFLIGHT; i++)
		into->ids[i] = UROCE_MAX(into->ids[i], from->ids[i]);
}

/* Step 1, on this node. `commit_records` starts as zeros. Returns 0 or EAGAIN. */
static int
fence(struct uroce_txn_node *node, struct txn_worker_id named,
      struct txn_commit_records *commit_records)
{
	struct worker_slot *worker_slot = uroce_txn_find_worker_slot(node, &named);

	if (worker_slot != NULL && worker_slot->state == WORKER_LIVE &&
	    worker_slot->epoch <= named.epoch)
		uroce_rpc_dismiss(node->rpc, worker_slot->client);
	/* The worker may not have joined this node yet, and now it must not. */
	if (worker_slot != NULL && worker_slot->state == WORKER_FREE)
		worker_slot->epoch = UROCE_MAX(worker_slot->epoch, named.epoch);
	if (worker_slot != NULL && worker_slot->state == WORKER_FENCED &&
	    worker_slot->epoch == named.epoch) {
		if (worker_slot->jobs != 0)
			return uroce_fail(EAGAIN,
					  "the worker's last requests are still being done");
		for (int i = 0; i < UROCE_TXN_MAX_INFLIGHT; i++)
			commit_records->ids[i] = node_log_tail(node, named.slot, i)->commit_record;
	}
	return 0;
}

int
uroce_txn_serve_fence(struct uroce_txn_node *node, struct uroce_rpc_request *request)
{
	struct txn_commit_records commit_records = {0};
	int error = fence(node, *(const struct txn_worker_id *)request->data, &commit_records);

	if (error == 0)
		uroce_rpc_reply(request, &commit_records, sizeof(commit_records));
	return error;
}

static void
pause_before_retry(struct uroce_txn_node *node)
{
	for (uint64_t until_ns = node->fabric->now_ns(node->fabric) + RETRY_NS;
	     node->fabric->now_ns(node->fabric) < until_ns;)
		uroce_fiber_yield(&node->recovery, NULL);
}

struct wait {
	unsigned int count;
	int error;
	struct txn_commit_records *reply;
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
 * A node that cannot be reached may have the only commit record, so it is called until it replies.
 * A node that is known to have ended has lost its memory, and is skipped.
 */
static void
call_peer(struct uroce_txn_node *node, uint32_t peer, enum txn_handler handler,
	  const struct txn_replay_request *replay_request,
	  struct txn_commit_records *commit_records)
{
	struct wait wait = {.reply = commit_records};
	struct uroce_rpc_call call = {handler,
				      replay_request,
				      .len = handler == TXN_FENCE ? sizeof(replay_request->id)
								  : sizeof(*replay_request),
				      .timeout_ms = CALL_TIMEOUT_MS,
				      .done = on_done,
				      .arg = &wait};

	do {
		struct uroce_rpc_client *client = uroce_txn_peer(node, peer);

		wait.error = client != NULL ? uroce_rpc_start(client, &call) : ENOMEM;
		if (wait.error == 0) {
			wait.count = 1;
			uroce_fiber_yield(&node->recovery, &wait.count);
		}
		if (wait.error != 0)
			pause_before_retry(node);
	} while (wait.error != 0 && wait.error != ECONNREFUSED);
}

/*
 * Changes a primary whose lock word is `word`: writes `record`, which is in the log, or with NULL
 * unlocks it by a CAS. This may yield, so only the recovery's fiber can call it.
 */
static void
change_primary(struct uroce_txn_node *node, struct txn_wire_op op, const uint8_t *record,
	       uint64_t word)
{
	uint64_t offset = op.offset + op.len - TXN_WORD, operands[2] = {word, word & ~TXN_OWNER};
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
	/*
	 * An operation that failed may have been executed, and the record used since. So check the
	 * word.
	 */
	while (node_load_word(node, TXN_DATA, offset) == word) {
		struct conn_batch batch = {0};

		if (uroce_txn_add_loopback_op(node, &op, operands, local, &batch) == 0) {
			uroce_fiber_yield(&node->recovery, &batch.outstanding);
			if (batch.error == 0)
				return;
		}
		pause_before_retry(node);
	}
}

static void
replay_write(struct uroce_txn_node *node, const struct txn_log_entry *write, uint8_t *record)
{
	struct txn_wire_op op = {write->offset, write->size, TXN_WRITE, TXN_DATA};
	uint64_t word = node_load_word(node, TXN_DATA, write->offset + write->size - TXN_WORD);

	if ((word & TXN_VERSION) >= (*txn_word_of(record, write->size) & TXN_VERSION))
		return;
	node->stats.replayed_records++;
	/* No atomic ever touches a backup, so the CPU can write it. */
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

		if (tail->id != node->worker_slots[number].commit_records.ids[i] ||
		    tail->len > UROCE_TXN_MAX_WRITE_BYTES ||
		    tail->checksum != XXH3_64bits(end - tail->len, tail->len))
			continue;
		for (uint8_t *at = end - tail->len;
		     end - at > (ptrdiff_t)sizeof(struct txn_log_entry);) {
			const struct txn_log_entry *write = (const void *)at;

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
uroce_txn_serve_replay(struct uroce_txn_node *node, struct uroce_rpc_request *request)
{
	const struct txn_replay_request replay_request =
		*(const struct txn_replay_request *)request->data;
	struct worker_slot *worker_slot = uroce_txn_find_worker_slot(node, &replay_request.id);

	if (worker_slot != NULL && worker_slot->state == WORKER_FENCED &&
	    worker_slot->epoch == replay_request.id.epoch) {
		merge(&worker_slot->commit_records, &replay_request.commit_records);
		replay(node, replay_request.id.slot, true);
	}
	uroce_rpc_finish(request, 0);
	return 0;
}

/*
 * A worker locks records before it logs anything, so only a scan of every record finds its locks.
 */
static void
free_locks(struct uroce_txn_node *node, uint64_t owner)
{
	for (uint32_t table = 0; table < node->catalog.table_count; table++) {
		const struct txn_array *array = &node->layout.arrays[table];

		for (uint64_t slot = 1; slot <= array->slots; slot++) {
			uint64_t offset = array->data + slot * array->size - TXN_WORD;
			uint64_t word = node_load_word(node, TXN_DATA, offset);

			if ((word & TXN_OWNER) == owner) {
				change_primary(
					node,
					(struct txn_wire_op){offset, TXN_WORD, TXN_CAS, TXN_DATA},
					NULL, word);
				node->stats.freed_locks++;
			}
			if (slot % RECORDS_PER_POLL == 0)
				uroce_fiber_yield(&node->recovery, NULL);
		}
	}
}

static void
recover(struct uroce_txn_node *node, uint32_t number)
{
	struct worker_slot *worker_slot = &node->worker_slots[number];
	struct txn_replay_request replay_request = {
		{node->catalog.generation, worker_slot->epoch, number}};

	for (uint32_t peer = 0; peer < node->catalog.node_count; peer++) {
		struct txn_commit_records commit_records = {0};

		if (peer != node->self)
			call_peer(node, peer, TXN_FENCE, &replay_request, &commit_records);
		while (peer == node->self && fence(node, replay_request.id, &commit_records) != 0)
			uroce_fiber_yield(&node->recovery, NULL);
		merge(&worker_slot->commit_records, &commit_records);
	}
	replay_request.commit_records = worker_slot->commit_records;
	for (uint32_t peer = 0; peer < node->catalog.node_count; peer++) {
		if (peer != node->self)
			call_peer(node, peer, TXN_REPLAY, &replay_request, NULL);
		else
			replay(node, number, true);
	}
	replay(node, number, false);
	free_locks(node, txn_lock_owner(number, worker_slot->epoch));
	worker_slot->state = WORKER_FREE;
	node->stats.workers--;
	node->stats.recoveries++;
}

void
uroce_txn_recover(void *arg)
{
	struct uroce_txn_node *node = arg;

	for (uint32_t number = 0; number < node->conf.workers;) {
		if (node->worker_slots[number].state != WORKER_FENCED) {
			number++;
			continue;
		}
		recover(node, number);
		number = 0;
	}
}
