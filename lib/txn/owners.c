/* SPDX-License-Identifier: BSD-3-Clause */

/* A worker as an owner of locks, in aura: it follows the leader's plan, and serves the others. */
#include "txn/owners.h"

#include "rpc/server_peers.h"

#define PERIOD_NS (2 * UROCE_MS)
#define DRAINING_PERIOD_NS (50 * UROCE_US)
#define SERVER_MEMORY (16 << 20)

static void
handle_locks(struct uroce_txn_worker *worker, struct uroce_rpc_request *request, bool is_release)
{
	const struct txn_owner_header *header = request->data;
	const uint64_t *locks = (const void *)(header + 1);
	struct txn_lock_table *table = &worker->owners->locks;
	bool is_granted = request->len >= sizeof(*header) && txn_has_plan(worker, header->plan);
	uint32_t holder = is_granted ? header->holder % TXN_HOLDERS : 0;

	if (is_granted && is_release)
		uroce_txn_revoke(table, holder);
	for (size_t i = 0; is_granted && i < (request->len - sizeof(*header)) / sizeof(*locks); i++)
		is_granted = uroce_txn_grant(table, holder, locks[i] >> 1,
					     locks[i] & 1 ? TXN_EXCLUSIVE : TXN_SHARED);
	uroce_rpc_reply(request, &is_granted, sizeof(is_granted));
}

static void
handle_acquires(void *worker, struct uroce_rpc_request **requests, unsigned int count)
{
	for (unsigned int i = 0; i < count; i++)
		handle_locks(worker, requests[i], false);
}

static void
handle_releases(void *worker, struct uroce_rpc_request **requests, unsigned int count)
{
	for (unsigned int i = 0; i < count; i++)
		handle_locks(worker, requests[i], true);
}

struct txn_peer *
uroce_txn_peer_of(struct uroce_txn_worker *worker, uint32_t owner)
{
	struct txn_owners *owners = worker->owners;
	struct txn_peer *peer = owners->peer_of[owner];
	struct uroce_service_route route;

	if (peer != NULL)
		return peer;
	if ((peer = calloc(1, sizeof(*peer))) == NULL)
		return uroce_fail_null(ENOMEM, "no memory for a client");
	route = txn_route_to(&owners->plan.owners[owner], worker->clients[worker->leader].route);
	*peer = (struct txn_peer){.at = owners->plan.owners[owner], .is_in_plan = true};
	peer->rpc = uroce_rpc_client_create(
		worker->fabric,
		&(struct uroce_rpc_client_conf){.route = &route,
						.transport = UROCE_RPC_RC,
						.credits = 2 * UROCE_TXN_MAX_INFLIGHT,
						.timeout_ms = worker->stats.lease_ms,
						.transfers = 1});
	if (peer->rpc == NULL) {
		free(peer);
		return NULL;
	}
	LIST_INSERT_HEAD(&owners->peers, peer, link);
	return owners->peer_of[owner] = peer;
}

static void
close_peer(struct txn_peer *peer)
{
	LIST_REMOVE(peer, link);
	uroce_rpc_client_destroy(peer->rpc);
	free(peer);
}

static void
adopt(struct uroce_txn_worker *worker, const struct txn_plan *plan)
{
	struct txn_owners *owners = worker->owners;
	struct txn_peer *peer;

	memset(owners->peer_of, 0, sizeof(owners->peer_of));
	LIST_FOREACH(peer, &owners->peers, link) {
		int index = peer->is_in_plan ? txn_find_owner(plan, &peer->at) : -1;

		peer->is_in_plan = index >= 0;
		if (index >= 0)
			owners->peer_of[index] = peer;
	}
	owners->plan = *plan;
	owners->self = -1;
	for (uint32_t i = 0; i < plan->owner_count; i++)
		if (plan->owners[i].worker_slot == worker->id.slot &&
		    plan->owners[i].qp_num == uroce_rpc_server_qp_num(owners->server))
			owners->self = (int)i;
	owners->has_lost_locks = false;
	uroce_txn_empty_lock_table(&owners->locks);
	worker->stats.plans += owners->self >= 0;
}

static void
on_plan(void *arg, int error, const void *reply, uint32_t len)
{
	struct txn_wait *wait = arg;

	wait->len = len == offsetof(struct txn_plan, owners) ? len : sizeof(struct txn_plan);
	uroce_txn_end_wait(wait, error, reply, len);
}

static uint32_t
called_owners(const struct txn_owners *owners)
{
	uint32_t called = 0;

	for (uint32_t i = 0; i < owners->plan.owner_count; i++)
		if (owners->peer_of[i] != NULL && owners->peer_of[i]->routed_calls != 0)
			called |= UINT32_C(1) << i;
	return called;
}

static void
ask_leader(struct uroce_txn_worker *worker)
{
	struct txn_owners *owners = worker->owners;
	struct txn_plan_request *request = &owners->next_request;
	uint64_t session = worker->session;
	struct txn_plan plan;
	struct txn_wait wait = {1, .reply = &plan};

	request->id = worker->id;
	request->number = owners->session == session ? owners->plan.number : 0;
	request->qp_num = uroce_rpc_server_qp_num(owners->server);
	request->called = called_owners(owners);
	request->is_drained = owners->plan.is_draining && owners->users == 0;
	request->is_leaving = owners->is_leaving;
	request->has_lost_locks = owners->has_lost_locks;
	if (uroce_rpc_start(worker->clients[worker->leader].rpc,
			    &(struct uroce_rpc_call){TXN_PLAN, request, .len = sizeof(*request),
						     .done = on_plan, .arg = &wait}) != 0)
		return;
	request->sample_count = 0;
	uroce_txn_await(worker, &wait.count);
	if (session != worker->session || !worker->is_in_session)
		return;
	owners->refusal = wait.failure;
	if (wait.failure.error != 0 && wait.failure.error != EUSERS)
		uroce_txn_lose_session(worker);
	if (wait.failure.error == 0 && wait.len == sizeof(plan) &&
	    plan.owner_count <= UROCE_TXN_MAX_OWNERS) {
		adopt(worker, &plan);
		owners->session = session;
	} else if (wait.failure.error == 0) {
		owners->plan.is_draining = plan.is_draining;
	}
}

/* The body of the `follower` fiber. */
static void
follow(void *arg)
{
	struct uroce_txn_worker *worker = arg;
	const struct txn_owners *owners = worker->owners;

	while (!worker->has_given_up) {
		uint64_t asked_ns = worker_now_ns(worker);

		if (worker->is_in_session)
			ask_leader(worker);
		do
			uroce_txn_await(worker, NULL);
		while (worker_now_ns(worker) - asked_ns <
		       ((txn_can_start_under_plan(worker) && !owners->is_leaving) ||
					owners->refusal.error != 0
				? PERIOD_NS
				: DRAINING_PERIOD_NS));
	}
}

int
uroce_txn_open_owners(struct uroce_txn_worker *worker)
{
	struct txn_owners *owners = calloc(1, sizeof(*owners));
	struct uroce_failure failure;

	if (owners == NULL)
		return uroce_fail(ENOMEM, "no memory for a table of locks");
	worker->owners = owners;
	owners->self = -1;
	owners->server = uroce_rpc_server_create_unlisted(
		worker->fabric,
		&(struct uroce_rpc_server_conf){.max_clients = 4 * UROCE_TXN_MAX_OWNERS,
						.lease_ms = worker->stats.lease_ms,
						.memory = SERVER_MEMORY});
	uroce_failure_keep(&failure, owners->server != NULL
					     ? uroce_fiber_start(&owners->follower, follow, worker)
					     : errno);
	if (failure.error != 0) {
		uroce_txn_close_owners(worker);
		return uroce_failure_raise(&failure);
	}
	uroce_rpc_register(owners->server, TXN_ACQUIRE, handle_acquires, worker);
	uroce_rpc_register(owners->server, TXN_RELEASE, handle_releases, worker);
	uroce_rpc_register(owners->server, TXN_RUN, uroce_txn_handle_guests, worker);
	return 0;
}

void
uroce_txn_poll_owners(struct uroce_txn_worker *worker)
{
	struct txn_owners *owners = worker->owners;

	txn_resume(worker, &owners->follower);
	uroce_rpc_server_poll(owners->server);
	for (struct txn_peer *peer = LIST_FIRST(&owners->peers), *next; peer != NULL; peer = next) {
		next = LIST_NEXT(peer, link);
		if (peer->is_in_plan || peer->routed_calls != 0)
			uroce_rpc_client_poll(peer->rpc);
		else
			close_peer(peer);
	}
	uroce_txn_run_guests(worker);
}

/*
 * To go sooner would leave the others waiting a whole lease for a lock or a reply. The limit is
 * less than a lease, because this thread may have other workers, which it is not polling meanwhile.
 */
void
uroce_txn_leave_plan(struct uroce_txn_worker *worker)
{
	struct txn_owners *owners = worker->owners;
	uint64_t give_up_ns = worker_now_ns(worker) + worker->stats.lease_ms * UROCE_MS / 2;

	owners->is_leaving = true;
	while (txn_has_plan(worker, owners->plan.number) && worker_now_ns(worker) < give_up_ns)
		uroce_txn_await(worker, NULL);
}

void
uroce_txn_close_owners(struct uroce_txn_worker *worker)
{
	struct txn_owners *owners = worker->owners;

	for (struct txn_peer *peer = LIST_FIRST(&owners->peers), *next; peer != NULL; peer = next) {
		next = LIST_NEXT(peer, link);
		close_peer(peer);
	}
	if (owners->server != NULL)
		uroce_rpc_server_destroy(owners->server);
	for (uint32_t i = 0; i < UROCE_TXN_MAX_INFLIGHT; i++)
		uroce_fiber_free(&owners->guests[i]);
	uroce_fiber_free(&owners->follower);
	uroce_txn_empty_lock_table(&owners->locks);
	free(owners);
	worker->owners = NULL;
}
