/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A node executes batches of operations for workers that use RPC.
 *
 * A batch is normally executed by the CPU, at once. It becomes a job if it may wait for locks, or
 * if it must go through the loopback QP. A batch that changes memory must, unless the device has
 * IBV_ATOMIC_GLOB: a NIC's atomic reads a word and writes it back, and would overwrite whatever the
 * CPU had stored in between.
 */
#include "txn/node.h"

struct node_job {
	TAILQ_ENTRY(node_job) client;
	struct uroce_txn_node *node;
	struct uroce_rpc_request *request;
	struct worker_slot *worker_slot;
	uint64_t deadline_ns;
	uint32_t ops, reply_len;
	bool changes, has_waited, has_started;
	/* For the loopback QP: room for the reply, and then the request. */
	struct conn_buffer buffer;
	struct conn_batch batch;
	uint64_t bytes[]; /* a copy of the request, which its worker cannot change */
};

/* Walks the operations of a batch. */
struct cursor {
	const uint8_t *at, *end;
	struct txn_wire_op op;
	const uint8_t *payload;
};

static struct cursor
first_of(const void *batch, uint32_t len)
{
	return (struct cursor){(const uint8_t *)batch + sizeof(struct txn_batch_header),
			       (const uint8_t *)batch + len};
}

/*
 * Moves to the next operation. Returns false at the end of the batch, or at a malformed operation;
 * in that case `at` is short of `end`.
 */
static bool
next(const struct uroce_txn_node *node, struct cursor *cursor)
{
	struct txn_wire_op *op = &cursor->op;
	size_t left = cursor->end - cursor->at;

	if (left < sizeof(*op))
		return false;
	memcpy(op, cursor->at, sizeof(*op));
	atomic_signal_fence(memory_order_seq_cst);
	if (op->kind > TXN_LOCK || !node_has_range(node, op->region, op->offset, op->len) ||
	    (op->kind > TXN_WRITE && op->len != TXN_WORD) ||
	    txn_op_payload(op->kind, op->len) > left - sizeof(*op))
		return false;
	cursor->payload = cursor->at + sizeof(*op);
	cursor->at = cursor->payload + txn_op_payload(op->kind, op->len);
	return true;
}

/* Gets the words to compare and to swap. A TXN_LOCK becomes a plain CAS on the current version. */
static void
get_operands(const struct uroce_txn_node *node, const struct txn_wire_op *op,
	     const uint8_t *payload, uint64_t operands[2])
{
	memcpy(operands, payload, 2 * TXN_WORD);
	if (op->kind == TXN_LOCK) {
		operands[0] = node_load_word(node, op->region, op->offset) & ~TXN_OWNER;
		operands[1] = operands[0] | (operands[1] & TXN_OWNER);
	}
}

uint8_t *
uroce_txn_execute(struct uroce_txn_node *node, const struct txn_wire_op *op, const uint8_t *payload,
		  uint8_t *result)
{
	uint64_t *word = node_word(node, op->region, op->offset), operands[2];

	if (op->kind == TXN_READ)
		return mempcpy(result, word, op->len);
	if (op->kind == TXN_WRITE) {
		/* Store the last word last, as a NIC would: it may unlock the rest. */
		memcpy(operands, payload + op->len - TXN_WORD, TXN_WORD);
		__atomic_store_n((uint64_t *)mempcpy(word, payload, op->len - TXN_WORD),
				 operands[0], __ATOMIC_RELEASE);
		return result;
	}
	get_operands(node, op, payload, operands);
	if (op->kind == TXN_FETCH_ADD)
		operands[0] = __atomic_fetch_add(word, operands[0], __ATOMIC_ACQ_REL);
	else if (!__atomic_compare_exchange_n(word, &operands[0], operands[1], false,
					      __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE) &&
		 op->kind == TXN_LOCK)
		operands[0] |= TXN_LOCKED;
	return mempcpy(result, operands, TXN_WORD);
}

int
uroce_txn_add_loopback_op(struct uroce_txn_node *node, const struct txn_wire_op *op,
			  const uint64_t operands[2], struct ibv_sge local,
			  struct conn_batch *batch)
{
	const struct uroce_pages *region = &node->regions[op->region];

	node->stats.loopback_ops++;
	return uroce_conn_batch_add(batch, &node->loopback->conn,
				    &(struct conn_op){txn_op_opcode(op->kind), local,
						      (uintptr_t)region->bytes + op->offset,
						      region->mr->rkey, operands[0], operands[1]});
}

/*
 * `reply_len` is checked again, because the worker may be able to change `batch` since it was
 * validated.
 */
static void
run_directly(struct uroce_txn_node *node, struct uroce_rpc_request *request, const void *batch,
	     uint32_t reply_len, uint64_t has_waited)
{
	struct cursor cursor = first_of(batch, request->len);
	uint8_t *reply = uroce_rpc_reserve(request, reply_len), *at;

	if (reply == NULL)
		return;
	at = mempcpy(reply, &has_waited, TXN_WORD);
	while (next(node, &cursor) &&
	       (cursor.op.kind == TXN_WRITE || cursor.op.len <= reply + reply_len - at))
		at = uroce_txn_execute(node, &cursor.op, cursor.payload, at);
	uroce_rpc_finish(request, at - reply);
}

static void
end_job(struct node_job *job)
{
	uroce_conn_pool_put(&job->node->pool, &job->buffer);
	TAILQ_REMOVE(&job->node->jobs, job, client);
	job->worker_slot->jobs--;
	free(job);
}

/*
 * Sends the reply. A worker judges a lock by the returned word, so a CAS that missed must look
 * locked.
 */
static void
finish_on_loopback(struct conn_batch *batch)
{
	struct node_job *job = UROCE_CONTAINER_OF(batch, struct node_job, batch);
	uint8_t *reply = job->buffer.bytes;
	struct cursor cursor = first_of(reply + job->reply_len, job->buffer.len - job->reply_len);
	uint64_t *result = (uint64_t *)(void *)reply;

	*result++ = job->has_waited;
	for (; next(job->node, &cursor);
	     result += cursor.op.kind != TXN_WRITE ? cursor.op.len / TXN_WORD : 0)
		if (cursor.op.kind == TXN_LOCK && memcmp(result, cursor.payload, TXN_WORD) != 0)
			*result |= TXN_LOCKED;
	if (batch->error != 0)
		uroce_rpc_refuse(job->request, EIO, "the loopback QP has failed: %s",
				 strerror(batch->error));
	else
		uroce_rpc_reply(job->request, reply, job->reply_len);
	end_job(job);
}

/* Returns false if the job must wait for room. */
static bool
start_on_loopback(struct node_job *job)
{
	struct uroce_txn_node *node = job->node;
	uint32_t len = job->reply_len + job->request->len;
	struct cursor cursor;
	uint8_t *result;

	/* Room for one operation is left to the recovery. */
	if (!conn_has_room(&node->loopback->conn, job->ops + 1) ||
	    !uroce_conn_pool_get(&node->pool, len, &job->buffer))
		return false;
	job->has_started = true;
	job->batch.on_done = finish_on_loopback;
	result = job->buffer.bytes;
	cursor = first_of(memcpy(result + job->reply_len, job->bytes, job->request->len),
			  job->request->len);
	for (result += TXN_WORD; job->batch.error == 0 && next(node, &cursor);) {
		bool writes = cursor.op.kind == TXN_WRITE;
		uint64_t operands[2] = {0};

		if (cursor.op.kind > TXN_WRITE) {
			get_operands(node, &cursor.op, cursor.payload, operands);
			memcpy((uint8_t *)cursor.payload, operands, sizeof(operands));
		}
		job->batch.error = uroce_txn_add_loopback_op(
			node, &cursor.op, operands,
			conn_pool_sge(&node->pool, writes ? cursor.payload : result, cursor.op.len),
			&job->batch);
		result += writes ? 0 : cursor.op.len;
	}
	if (job->batch.outstanding == 0)
		finish_on_loopback(&job->batch);
	return true;
}

static uint64_t *
reservation_for(struct uroce_txn_node *node, const struct txn_wire_op *op)
{
	return &node->reservations[((op->offset + op->len) * UINT64_C(0x9e3779b97f4a7c15) >> 32) %
				   NODE_RESERVATIONS];
}

static bool
is_locked_or_reserved(struct uroce_txn_node *node, const struct txn_wire_op *op)
{
	return op->needs_unlocked &&
	       (*reservation_for(node, op) == node->scan ||
		(node_load_word(node, op->region, op->offset + op->len - TXN_WORD) & TXN_LOCKED));
}

/*
 * A batch takes all its locks at once. While it waits, it reserves those that are taken, so that
 * later jobs queue behind it. It does not reserve the free ones: everybody who wanted those would
 * then wait for the hottest lock too.
 */
static bool
must_wait(struct uroce_txn_node *node, struct cursor cursor)
{
	bool waits = false;

	while (next(node, &cursor)) {
		if (!is_locked_or_reserved(node, &cursor.op))
			continue;
		waits = true;
		if (cursor.op.kind != TXN_READ)
			*reservation_for(node, &cursor.op) = node->scan;
	}
	return waits;
}

/* Reserves the locks that a job is taking through the loopback QP, and that may not show yet. */
static void
reserve_locks(struct uroce_txn_node *node, struct cursor cursor)
{
	while (next(node, &cursor))
		if (cursor.op.needs_unlocked && cursor.op.kind != TXN_READ)
			*reservation_for(node, &cursor.op) = node->scan;
}

/* Returns whether the job has started in this call. If so, it may have been freed. */
static bool
run_job(struct node_job *job, uint64_t now_ns)
{
	struct uroce_txn_node *node = job->node;
	struct cursor cursor = first_of(job->bytes, job->request->len);

	if (!job->has_started && job->worker_slot->state != WORKER_LIVE) {
		uroce_rpc_refuse(job->request, ECONNRESET, "the worker has been shut out");
		end_job(job);
		return true;
	}
	if (job->has_started) {
		reserve_locks(node, cursor);
		return false;
	}
	if (now_ns < job->deadline_ns && must_wait(node, cursor)) {
		node->stats.waits += !job->has_waited;
		job->has_waited = true;
		return false;
	}
	if (job->changes && node->conf.loopback) {
		reserve_locks(node, cursor);
		return start_on_loopback(job);
	}
	run_directly(node, job->request, job->bytes, job->reply_len, job->has_waited);
	end_job(job);
	return true;
}

/* A one-sided worker unlocks without telling the node, so every poll scans the waiting jobs. */
unsigned int
uroce_txn_run_jobs(struct uroce_txn_node *node)
{
	uint64_t now_ns = node->fabric->now_ns(node->fabric);
	unsigned int started = 0;

	node->scan++;
	for (struct node_job *job = TAILQ_FIRST(&node->jobs), *later; job != NULL; job = later) {
		later = TAILQ_NEXT(job, client);
		started += run_job(job, now_ns);
	}
	return started;
}

void
uroce_txn_drop_jobs(struct uroce_txn_node *node)
{
	for (struct node_job *job = TAILQ_FIRST(&node->jobs), *later; job != NULL; job = later) {
		later = TAILQ_NEXT(job, client);
		free(job);
	}
}

/* Checks a batch, fills in what its job needs to know, and prefetches the memory that it uses. */
static int
validate_batch(struct uroce_txn_node *node, const void *bytes, struct node_job *job)
{
	const struct txn_batch_header *batch = bytes;
	struct cursor cursor = first_of(bytes, job->request->len);
	uint32_t worker_slot =
		job->request->len >= sizeof(*batch) ? batch->worker_slot : UINT32_MAX;
	uint64_t reply_len = TXN_WORD;

	job->worker_slot =
		worker_slot < node->conf.workers ? &node->worker_slots[worker_slot] : NULL;
	if (job->worker_slot == NULL || job->worker_slot->state != WORKER_LIVE ||
	    job->worker_slot->client != job->request->client)
		return uroce_fail(ECONNRESET, "the worker has been shut out, or has not joined");
	for (job->ops = 0; next(node, &cursor); job->ops++) {
		reply_len += cursor.op.kind != TXN_WRITE ? cursor.op.len : 0;
		job->changes |= cursor.op.kind != TXN_READ;
		__builtin_prefetch(node_word(node, cursor.op.region, cursor.op.offset));
	}
	if (cursor.at != cursor.end)
		return uroce_fail(EPROTO, "operation %u is malformed, or outside its region",
				  job->ops);
	if (reply_len + job->request->len > UROCE_RPC_MAX_MESSAGE || job->ops >= NODE_LOOPBACK_OPS)
		return uroce_fail(EMSGSIZE, "the batch is too large");
	job->reply_len = reply_len;
	return 0;
}

static int
add_job(struct uroce_txn_node *node, struct uroce_rpc_request *request)
{
	struct node_job *job = malloc(sizeof(*job) + request->len);
	struct txn_batch_header batch;
	int error;

	if (job == NULL)
		return uroce_fail(ENOBUFS, "the node has no memory");
	*job = (struct node_job){.node = node, .request = request};
	error = validate_batch(node, memcpy(job->bytes, request->data, request->len), job);
	if (error != 0 || job->worker_slot == NULL) {
		free(job);
		return error;
	}
	memcpy(&batch, job->bytes, sizeof(batch));
	if (batch.wait_us != 0)
		job->deadline_ns = node->fabric->now_ns(node->fabric) + batch.wait_us * UROCE_US;
	job->worker_slot->jobs++;
	TAILQ_INSERT_TAIL(&node->jobs, job, client);
	return 0;
}

void
uroce_txn_handle_batches(void *arg, struct uroce_rpc_request **requests, unsigned int count)
{
	struct uroce_txn_node *node = arg;
	uint32_t reply_lens[UROCE_RPC_MAX_BATCH];

	node->stats.requests += count;
	for (unsigned int i = 0; i < count; i++) {
		struct node_job job = {.request = requests[i]};
		int error = validate_batch(node, requests[i]->data, &job);
		bool is_job = error == 0 &&
			      ((job.changes && node->conf.loopback) ||
			       ((const struct txn_batch_header *)requests[i]->data)->wait_us != 0);

		reply_lens[i] = error == 0 && !is_job ? job.reply_len : 0;
		if (error != 0 || (is_job && (error = add_job(node, requests[i])) != 0))
			uroce_rpc_refuse(requests[i], error, "%s", uroce_last_error());
	}
	for (unsigned int i = 0; i < count; i++)
		if (reply_lens[i] != 0)
			run_directly(node, requests[i], requests[i]->data, reply_lens[i], false);
	/* These batches may have freed locks. Jobs that waited for them then reply in this poll. */
	if (!TAILQ_EMPTY(&node->jobs))
		uroce_txn_run_jobs(node);
}
