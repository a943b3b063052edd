/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A round trip: sending a transaction's list of operations, one-sided or by RPC, and waiting for
 * it.
 */
#include "txn/txn.h"

/* A lock is held for a few round trips, unless its owner has stalled or died. */
#define LOCK_WAIT_US 2000

bool
uroce_txn_enter_session(struct uroce_txn *txn)
{
	struct uroce_txn_worker *worker = txn->worker;

	while (txn->now.session == 0 && worker->lost.error != 0 && !worker->has_given_up)
		uroce_txn_await(worker, NULL);
	if (txn->now.session == 0)
		txn->now.session = worker->session;
	return uroce_txn_check_session(txn);
}

bool
uroce_txn_check_session(struct uroce_txn *txn)
{
	struct uroce_txn_worker *worker = txn->worker;

	if (uroce_likely(!txn_is_cut_off(txn)))
		return txn_is_active(txn);
	while (txn->now.session == worker->session && !worker->has_given_up)
		uroce_txn_await(worker, NULL);
	if (worker->has_given_up)
		txn->failure = worker->lost;
	else
		txn_conflict(txn, "a failover has interrupted the transaction");
	return false;
}

static void *
local_of(struct txn_op *op)
{
	return op->local != NULL ? op->local : &op->word;
}

static void
on_transfer_error(struct conn_batch *batch, int error)
{
	uroce_txn_lose_session(UROCE_CONTAINER_OF(batch, struct uroce_txn, batch)->worker);
}

static int
transfer(struct uroce_txn *txn, struct txn_op *op)
{
	const struct txn_node_client *client = &txn->worker->clients[op->node];
	const struct txn_remote_region *region = &client->regions[op->wire.region];
	uint64_t mask = op->wire.kind == TXN_LOCK && client->has_masks ? TXN_OWNER : 0;
	const struct conn_op one_sided = {
		.opcode = txn_op_opcode(op->wire.kind),
		.local = {(uintptr_t)local_of(op), op->wire.len, txn->worker->memory.mr->lkey},
		.remote_addr = region->addr + op->wire.offset,
		.rkey = region->rkey,
		.compare_add = op->compare,
		.swap = op->swap,
		.compare_add_mask = mask,
		.swap_mask = mask,
	};

	txn->worker->stats.atomics += op->wire.kind > TXN_WRITE;
	return uroce_conn_batch_add(&txn->batch, client->conn, &one_sided);
}

static void
on_executed(void *arg, int error, const void *reply, uint32_t len)
{
	const struct txn_call *call = arg;
	struct uroce_txn *txn = call->txn;
	uint32_t at = TXN_WORD;

	txn->awaited--;
	for (uint32_t i = 0; error == 0 && i < txn->op_count; i++) {
		struct txn_op *op = &txn->ops[i];

		if (op->node != call->node || op->wire.kind == TXN_WRITE)
			continue;
		if (at + op->wire.len <= len)
			memcpy(local_of(op), (const uint8_t *)reply + at, op->wire.len);
		at += op->wire.len;
	}
	if (error == 0 && at != len)
		error = uroce_fail(EPROTO, "its reply has the wrong length");
	if (uroce_unlikely(error != 0))
		uroce_txn_lose_session(txn->worker);
	else
		txn->now.has_waited |= *(const uint64_t *)reply != 0;
}

static int
request(struct uroce_txn *txn, uint32_t node, enum txn_send_mode mode)
{
	struct uroce_txn_worker *worker = txn->worker;
	struct txn_batch_header batch = {worker->id.slot,
					 mode == TXN_RPC_WAITING ? LOCK_WAIT_US : 0};
	uint8_t *at = mempcpy(worker->request, &batch, sizeof(batch));
	int error;

	for (uint32_t i = 0; i < txn->op_count; i++) {
		struct txn_op *op = &txn->ops[i];

		if (op->node != node)
			continue;
		at = mempcpy(at, &op->wire, sizeof(op->wire));
		if (op->wire.kind == TXN_WRITE)
			at = mempcpy(at, local_of(op), op->wire.len);
		else if (op->wire.kind != TXN_READ)
			at = mempcpy(at, (uint64_t[]){op->compare, op->swap}, 2 * TXN_WORD);
	}
	error = uroce_rpc_start(worker->clients[node].rpc,
				&(struct uroce_rpc_call){TXN_EXECUTE, worker->request,
							 .len = at - (uint8_t *)worker->request,
							 .done = on_executed,
							 .arg = &txn->calls[node]});
	txn->awaited += error == 0;
	return error;
}

/*
 * Takes the result of starting an operation or a call. If there was no room, waits and returns
 * true.
 */
static bool
must_retry(struct uroce_txn *txn, int error)
{
	if (uroce_likely(error == 0))
		return false;
	if (error == EAGAIN)
		uroce_txn_await(txn->worker, NULL);
	else
		uroce_txn_lose_session(txn->worker);
	return error == EAGAIN && !txn_is_cut_off(txn);
}

static void
await_all(struct uroce_txn *txn, const unsigned int *outstanding)
{
	if (*outstanding == 0)
		return;
	txn->worker->stats.round_trips++;
	uroce_txn_await(txn->worker, outstanding);
}

static void
send_one_sided(struct uroce_txn *txn, enum txn_send_mode mode)
{
	struct uroce_txn_worker *worker = txn->worker;

	txn->batch = (struct conn_batch){.on_error = on_transfer_error};
	for (uint32_t i = 0; i < txn->op_count && !txn_is_cut_off(txn); i++) {
		while (must_retry(txn, transfer(txn, &txn->ops[i])))
			continue;
		if (mode == TXN_UNBATCHED && !txn_is_cut_off(txn))
			uroce_rpc_flush(worker->clients[txn->ops[i].node].rpc);
	}
	await_all(txn, &txn->batch.outstanding);
}

/*
 * Batches that wait for locks visit the nodes one by one, in the same order, so they cannot
 * deadlock.
 */
static void
send_requests(struct uroce_txn *txn, enum txn_send_mode mode)
{
	for (uint32_t left = txn->op_nodes; left != 0 && !txn_is_cut_off(txn); left &= left - 1) {
		while (must_retry(txn, request(txn, __builtin_ctz(left), mode)))
			continue;
		if (mode == TXN_RPC_WAITING)
			await_all(txn, &txn->awaited);
	}
	await_all(txn, &txn->awaited);
}

bool
uroce_txn_round_trip(struct uroce_txn *txn)
{
	const struct txn_protocol *protocol = txn->protocol;
	enum txn_send_mode mode;

	if (txn->op_count == 0)
		return txn_is_active(txn);
	mode = protocol->choose_mode != NULL ? protocol->choose_mode(txn) : protocol->mode;
	txn->used_rpc = mode >= TXN_RPC;
	if (txn->used_rpc)
		send_requests(txn, mode);
	else
		send_one_sided(txn, mode);
	if (uroce_unlikely(txn_is_cut_off(txn)))
		uroce_txn_check_session(txn);
	else
		for (uint32_t i = 0; i < txn->op_count; i++)
			if (txn->ops[i].on_result != NULL)
				txn->ops[i].on_result(txn, &txn->ops[i]);
	txn->op_count = txn->op_nodes = 0;
	return txn_is_active(txn);
}
