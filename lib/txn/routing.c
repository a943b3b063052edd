/* SPDX-License-Identifier: BSD-3-Clause */

/* In aura, running a call on the worker that owns its locks. */
#include <stdio.h>

#include "txn/owners.h"

static bool
has_output(uint64_t error)
{
	return error == 0 || error == ECANCELED;
}

static uint32_t
reply_len(uint64_t error, uint32_t len)
{
	return offsetof(struct txn_call_reply, bytes) +
	       (has_output(error) ? len : UROCE_REASON_SIZE);
}

static void
on_reply(void *arg, int error, const void *reply, uint32_t len)
{
	struct txn_wait *wait = arg;

	wait->len = reply_len(error == 0 && len >= sizeof(uint64_t) ? *(const uint64_t *)reply : 0,
			      wait->len);
	uroce_txn_end_wait(wait, error, reply, len);
}

int
uroce_txn_route_call(struct uroce_txn_worker *worker, uint32_t owner, void *data, uint32_t len)
{
	struct txn_owners *owners = worker->owners;
	const struct txn_owner_header header = {owners->plan.number};
	struct txn_peer *peer = uroce_txn_peer_of(worker, owner);
	struct txn_call_reply reply;
	struct txn_wait wait = {1, .reply = &reply, len};

	if (peer == NULL ||
	    uroce_rpc_start(peer->rpc,
			    &(struct uroce_rpc_call){TXN_RUN, &header, data, sizeof(header), len,
						     .timeout_ms = UROCE_RPC_FOR_EVER,
						     .done = on_reply, .arg = &wait}) != 0)
		return EREMOTE;
	peer->routed_calls++;
	worker->stats.round_trips++;
	uroce_txn_await(worker, &wait.count);
	peer->routed_calls--;
	if (wait.failure.error != 0)
		return uroce_fail(ECONNRESET, "the worker that had the call is lost: %s",
				  wait.failure.reason);
	worker->stats.routed += reply.error != EREMOTE;
	if (!has_output(reply.error))
		return uroce_fail((int)reply.error, "%.*s", UROCE_REASON_SIZE - 1, reply.bytes);
	if (len != 0)
		memcpy(data, reply.bytes, len);
	return reply.error == 0 ? 0 : uroce_fail(ECANCELED, "the procedure has rolled back");
}

static void
answer(struct uroce_rpc_request *request, struct txn_call_reply *reply, int error)
{
	reply->error = error;
	if (!has_output(error))
		strncpy(reply->bytes, error != EREMOTE ? uroce_last_error() : "",
			UROCE_REASON_SIZE);
	uroce_rpc_reply(request, reply,
			reply_len(error, request->len - sizeof(struct txn_owner_header)));
}

static void
run_guest(struct uroce_txn_worker *worker, struct uroce_rpc_request *request)
{
	const struct txn_owner_header *header = request->data;
	uint32_t len = request->len - sizeof(*header);
	struct txn_call_reply reply;
	int error = EREMOTE;

	if (txn_has_plan(worker, header->plan) && txn_can_start_under_plan(worker))
		error = uroce_txn_run_procedure(uroce_txn_begin_among(worker, UROCE_TXN_AURA,
								      worker->conf.inflight,
								      worker->txn_count),
						memcpy(reply.bytes, header + 1, len), len);
	/* These say that a worker is of no more use, which the caller's is not. */
	if (error == EHOSTDOWN || error == ENOTRECOVERABLE || error == ENOLINK)
		error = ECONNRESET;
	answer(request, &reply, error);
}

/* The body of a guest's fiber. There are as many of those as transactions for them. */
static void
serve_guests(void *arg)
{
	struct uroce_txn_worker *worker = arg;
	struct txn_owners *owners = worker->owners;

	while (owners->started != owners->arrived)
		run_guest(worker, owners->waiting[owners->started++ % TXN_WAITING_GUESTS]);
}

void
uroce_txn_run_guests(struct uroce_txn_worker *worker)
{
	struct txn_owners *owners = worker->owners;

	/* The guests that have started may now wait for a failover. Those behind them need not. */
	while (!worker->is_in_session && owners->started != owners->arrived)
		run_guest(worker, owners->waiting[owners->started++ % TXN_WAITING_GUESTS]);
	for (struct fiber *guest = owners->guests;
	     guest < owners->guests + worker->txn_count - worker->conf.inflight; guest++) {
		if (guest->body == NULL && owners->started != owners->arrived)
			uroce_fiber_start(guest, serve_guests, worker);
		txn_resume(worker, guest);
	}
}

void
uroce_txn_handle_guests(void *arg, struct uroce_rpc_request **requests, unsigned int count)
{
	struct uroce_txn_worker *worker = arg;
	struct txn_owners *owners = worker->owners;
	struct txn_call_reply reply;

	for (unsigned int i = 0; i < count; i++) {
		if (requests[i]->len - sizeof(struct txn_owner_header) > UROCE_TXN_MAX_DATA)
			uroce_rpc_refuse(requests[i], EPROTO, "the request is not a call");
		else if (worker->procedure == NULL || worker->txn_count == worker->conf.inflight ||
			 owners->arrived - owners->started == TXN_WAITING_GUESTS)
			answer(requests[i], &reply, EREMOTE);
		else
			owners->waiting[owners->arrived++ % TXN_WAITING_GUESTS] = requests[i];
	}
}
