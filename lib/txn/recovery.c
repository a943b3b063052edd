/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Recovery of a worker whose session has ended. Every node takes these steps for itself, and each
 * step is idempotent:
 *
 *   1. Fence: have every node stop the worker's QP, and report the worker's commit records.
 *   2. Send every node the highest commit records. It replays its log onto its backups.
 *   3. Replay this node's log onto its primaries, and free the locks that are left.
 *
 * The first two steps are taken within one configuration, and start again in the next. Otherwise a
 * node that has been removed could give its commit record to only some of the survivors. A node
 * that has finished goes on reporting the commit records that it has gathered.
 */
#include "txn/node.h"

#define RETRY_NS (10 * UROCE_MS)
#define RECORDS_PER_POLL 4096

static void
merge(struct txn_commit_records *into, const struct txn_commit_records *from)
{
	for (int i = 0; i < UROCE_TXN_MAX_INFLIGHT; i++)
		into->ids[i] = UROCE_MAX(into->ids[i], from->ids[i]);
}

static int
check_configuration(const struct uroce_txn_node *node, const struct txn_worker_id *named)
{
	return named->generation == node->catalog.generation && named->number != node->config.number
		       ? uroce_fail(EAGAIN, "the configuration is changing")
		       : 0;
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
	if (worker_slot != NULL && worker_slot->state == WORKER_FREE &&
	    worker_slot->epoch < named.epoch) {
		worker_slot->epoch = named.epoch;
		worker_slot->commit_records = (struct txn_commit_records){0};
	}
	if (worker_slot != NULL && worker_slot->state == WORKER_FENCED &&
	    worker_slot->epoch == named.epoch) {
		if (worker_slot->jobs != 0)
			return uroce_fail(EAGAIN,
					  "the worker's last requests are still being done");
		for (int i = 0; i < UROCE_TXN_MAX_INFLIGHT; i++)
			commit_records->ids[i] = node_log_tail(node, named.slot, i)->commit_record;
	}
	if (worker_slot != NULL && worker_slot->epoch == named.epoch)
		merge(commit_records, &worker_slot->commit_records);
	return 0;
}

int
uroce_txn_serve_fence(struct uroce_txn_node *node, struct uroce_rpc_request *request)
{
	struct txn_commit_records commit_records = {0};
	int error = check_configuration(node, request->data);

	if (error == 0)
		error = fence(node, *(const struct txn_worker_id *)request->data, &commit_records);
	if (error == 0)
		uroce_rpc_reply(request, &commit_records, sizeof(commit_records));
	return error;
}

/*
 * A node that cannot be reached may have the only commit record, so it is called until it replies
 * or the configuration changes. Without failover, a node that is known to have ended is skipped.
 */
static void
call_peer(struct uroce_txn_node *node, uint32_t peer, enum txn_handler handler,
	  const struct txn_replay_request *replay_request,
	  struct txn_commit_records *commit_records)
{
	const struct uroce_rpc_call call = {
		handler, replay_request,
		.len = handler == TXN_REPLAY ? sizeof(*replay_request) : sizeof(replay_request->id),
		.timeout_ms = NODE_CALL_TIMEOUT_MS};

	while (node->config.members[peer].state != TXN_DOWN &&
	       node->config.number == replay_request->id.number) {
		int error = uroce_txn_call_from(
			node, &node->recovery, uroce_txn_peer(node, peer), call, commit_records,
			commit_records != NULL ? sizeof(*commit_records) : 0);

		if (error == 0 || (error == ECONNREFUSED && node->config.number == 0))
			return;
		if (error != ECANCELED)
			uroce_txn_pause(node, &node->recovery, RETRY_NS);
	}
}

int
uroce_txn_serve_await_recovery(struct uroce_txn_node *node, struct uroce_rpc_request *request)
{
	const struct txn_worker_id *named = request->data;
	const struct worker_slot *slot = uroce_txn_find_worker_slot(node, named);

	if (slot != NULL && slot->state != WORKER_FREE && slot->epoch == named->epoch)
		return uroce_fail(EAGAIN, "the worker is still being recovered");
	uroce_rpc_finish(request, 0);
	return 0;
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
		uroce_txn_pause(node, &node->recovery, RETRY_NS);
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
		    tail->len > TXN_LOG_SLOT - sizeof(*tail) ||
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

	if (check_configuration(node, &replay_request.id) != 0)
		return EAGAIN;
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
free_locks(struct uroce_txn_node *node, const struct txn_array *array, uint32_t copy,
	   uint64_t owner)
{
	for (uint64_t slot = 1; slot <= array->slots; slot++) {
		uint64_t offset = txn_offset_of(array, copy, slot) - TXN_WORD;
		uint64_t word = node_load_word(node, TXN_DATA, offset);

		if ((word & TXN_OWNER) == owner) {
			change_primary(node,
				       (struct txn_wire_op){offset, TXN_WORD, TXN_CAS, TXN_DATA},
				       NULL, word);
			node->stats.freed_locks++;
		}
		if (slot % RECORDS_PER_POLL == 0)
			uroce_fiber_yield(&node->recovery, NULL);
	}
}

/* Steps 1 and 2. Returns false if the configuration has changed meanwhile. */
static bool
decide(struct uroce_txn_node *node, struct txn_worker_id id)
{
	struct worker_slot *worker_slot = &node->worker_slots[id.slot];
	struct txn_replay_request replay_request = {id};

	for (uint32_t peer = 0; peer < node->catalog.node_count; peer++) {
		struct txn_commit_records commit_records = {0};

		if (peer != node->self)
			call_peer(node, peer, TXN_FENCE, &replay_request, &commit_records);
		while (peer == node->self && fence(node, replay_request.id, &commit_records) != 0)
			uroce_fiber_yield(&node->recovery, NULL);
		if (node->config.number != id.number)
			return false;
		merge(&worker_slot->commit_records, &commit_records);
	}
	replay_request.commit_records = worker_slot->commit_records;
	for (uint32_t peer = 0; peer < node->catalog.node_count; peer++) {
		if (peer != node->self)
			call_peer(node, peer, TXN_REPLAY, &replay_request, NULL);
		else
			replay(node, id.slot, true);
	}
	return node->config.number == id.number;
}

static void
recover(struct uroce_txn_node *node, uint32_t number)
{
	struct worker_slot *worker_slot = &node->worker_slots[number];
	struct txn_replay_request replay_request = {
		{node->catalog.generation, worker_slot->epoch, number}};

	do
		replay_request.id.number = node->config.number;
	while (!decide(node, replay_request.id));
	replay(node, number, false);
	for (uint32_t i = 0; i < node->layout.array_count; i++)
		for (uint32_t copy = 0; copy < node->catalog.replicas; copy++)
			if (node->lockable_copies >> copy & 1)
				free_locks(node, &node->layout.arrays[i], copy,
					   txn_lock_owner(number, worker_slot->epoch));
	/* The locks of aura are in no record, so they must last until every node has replayed. */
	for (uint32_t peer = 0;
	     peer < node->catalog.node_count && uroce_txn_planner_has(node, number); peer++)
		if (peer != node->self)
			call_peer(node, peer, TXN_AWAIT_RECOVERY, &replay_request, NULL);
	uroce_txn_planner_remove(node, number);
	worker_slot->recovered_epoch = worker_slot->epoch;
	worker_slot->recovered = worker_slot->commit_records;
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
