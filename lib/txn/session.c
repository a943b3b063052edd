/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A worker's session with the members of one configuration. Losing any node ends it, and the worker
 * then disconnects from the rest, so that they recover the commits that it had half done. With
 * failover, it joins again under a new id.
 */
#include "rpc/client_conn.h"
#include "txn/txn.h"

/* How long to retry a join while the node is still recovering the slot's previous worker. */
#define JOIN_NS (10 * UROCE_SECOND)
#define JOIN_TIMEOUT_MS 2000
/* Far more often than the lease needs, because this is also how a worker hears of a failover. */
#define RENEWAL_NS (20 * UROCE_MS)
#define OWN_CALLS 2 /* a renewal, and aura's request for the plan */

void
uroce_txn_lose_session(struct uroce_txn_worker *worker)
{
	if (worker->lost.error == 0)
		uroce_failure_keep(
			&worker->lost,
			uroce_fail(EHOSTDOWN,
				   "a memory node is lost, or has shut this worker out: %s",
				   uroce_last_error()));
	worker->is_in_session = false;
}

static void
on_renewed(void *arg, int error, const void *reply, uint32_t len)
{
	struct txn_node_client *client = arg;

	client->is_renewing = false;
	if (error != 0)
		uroce_txn_lose_session(client->worker);
	else
		client->lease_end_ns =
			client->asked_ns + uroce_rpc_client_stats(client->rpc)->lease_ms * UROCE_MS;
}

void
uroce_txn_renew_leases(struct uroce_txn_worker *worker)
{
	uint64_t now_ns = worker_now_ns(worker);

	for (struct txn_node_client *client = worker->clients;
	     client < worker->clients + worker->conf.node_count; client++) {
		if (client->rpc == NULL || client->is_renewing ||
		    now_ns - client->asked_ns < RENEWAL_NS)
			continue;
		client->asked_ns = now_ns;
		client->is_renewing =
			uroce_rpc_start(client->rpc,
					&(struct uroce_rpc_call){
						TXN_RENEW, &worker->id, .len = sizeof(worker->id),
						.done = on_renewed, .arg = client}) == 0;
	}
}

bool
uroce_txn_has_leases(const struct uroce_txn_worker *worker)
{
	uint64_t now_ns = worker_now_ns(worker);

	for (uint32_t node = 0; node < worker->conf.node_count; node++)
		if (worker->clients[node].rpc != NULL &&
		    now_ns >= worker->clients[node].lease_end_ns)
			return false;
	return true;
}

void
uroce_txn_count_traffic(const struct txn_node_client *client, struct uroce_txn_worker_stats *stats)
{
	if (client->rpc == NULL)
		return;
	stats->doorbells += uroce_rpc_client_stats(client->rpc)->doorbells;
	stats->requests += uroce_rpc_client_stats(client->rpc)->calls;
	stats->transfers += client->conn->started_total;
}

void
uroce_txn_close_clients(struct uroce_txn_worker *worker)
{
	for (struct txn_node_client *client = worker->clients;
	     client < worker->clients + worker->conf.node_count; client++) {
		uroce_txn_count_traffic(client, &worker->of_closed_clients);
		if (client->rpc != NULL)
			uroce_rpc_client_destroy(client->rpc);
		*client = (struct txn_node_client){worker, .route = client->route};
	}
}

static int
call_join(struct uroce_txn_worker *worker, struct txn_node_client *client, struct txn_worker_id id,
	  struct txn_join_reply *reply)
{
	uint64_t deadline_ns = worker_now_ns(worker) + JOIN_NS;
	struct txn_wait wait = {.reply = reply, sizeof(*reply)};

	do {
		client->asked_ns = worker_now_ns(worker);
		uroce_txn_start_call(
			client->rpc,
			(struct uroce_rpc_call){TXN_JOIN, &id, .len = sizeof(id),
						.timeout_ms = id.number != 0 ? JOIN_TIMEOUT_MS : 0},
			&wait);
		uroce_txn_await(worker, &wait.count);
	} while (wait.failure.error == EBUSY && worker_now_ns(worker) < deadline_ns);
	return uroce_failure_raise(&wait.failure);
}

static int
join(struct uroce_txn_worker *worker, uint32_t node, struct txn_worker_id id)
{
	struct txn_node_client *client = &worker->clients[node];
	struct txn_join_reply reply;
	int error;

	/* Only the lease decides that a node, or this worker, has been silent for too long. */
	client->rpc = uroce_txn_connect(
		worker, node,
		(struct uroce_rpc_client_conf){.transport = UROCE_RPC_RC,
					       .credits = worker->conf.inflight + OWN_CALLS,
					       .timeout_ms = UROCE_RPC_FOR_EVER,
					       .transfers = UROCE_TXN_MAX_RECORDS * 2,
					       .one_session = true});
	if (client->rpc == NULL)
		return errno;
	client->conn = uroce_rpc_client_conn(client->rpc);
	if ((error = call_join(worker, client, id, &reply)) != 0)
		return error;
	client->has_joined = true;
	worker->id = reply.id;
	if (reply.self != node || reply.catalog.node_count != worker->conf.node_count)
		return uroce_fail(
			EINVAL, "%s was given as node %u of %u, but was defined as node %u of %u",
			worker->config.members[node].at.address, node, worker->conf.node_count,
			(unsigned int)reply.self, reply.catalog.node_count);
	if (worker->session == 0)
		worker->catalog = reply.catalog;
	else if (reply.catalog.generation != worker->catalog.generation)
		return uroce_fail(ENODATA, "the tables have been defined again");
	worker->stats.lease_ms =
		UROCE_MAX(worker->stats.lease_ms, uroce_rpc_client_stats(client->rpc)->lease_ms);
	on_renewed(client, 0, NULL, 0);
	memcpy(client->regions, reply.regions, sizeof(client->regions));
	client->route = *uroce_rpc_client_route(client->rpc);
	client->has_masks =
		!worker->conf.plain_atomics && uroce_rpc_has_masked_atomics(client->rpc);
	return 0;
}

static int
join_all(struct uroce_txn_worker *worker)
{
	uint32_t leader = worker->leader = txn_leader_of(&worker->config);
	int error = join(worker, leader, (struct txn_worker_id){.number = worker->config.number});

	for (uint32_t node = 0; error == 0 && node < worker->conf.node_count; node++)
		if (node != leader && worker->config.members[node].state != TXN_DOWN)
			error = join(worker, node, worker->id);
	return error;
}

static int
open_session(struct uroce_txn_worker *worker)
{
	uint64_t deadline_ns = 0;

	for (;;) {
		int error = uroce_txn_find_configuration(worker);

		if (error != 0)
			return error;
		if (deadline_ns == 0)
			deadline_ns = worker_now_ns(worker) + JOIN_NS;
		error = join_all(worker);
		if (error == 0 || worker->config.number == 0 ||
		    worker_now_ns(worker) > deadline_ns ||
		    (worker->session == 0 && (error == EUSERS || error == EINVAL)))
			return error;
		uroce_txn_close_clients(worker);
	}
}

static void
start_session(struct uroce_txn_worker *worker)
{
	worker->owner = txn_lock_owner(worker->id.slot, worker->id.epoch);
	worker->stats.configuration = worker->config.number;
	worker->stats.replicas = worker->catalog.replicas;
	worker->has_filling_node = false;
	for (uint32_t shard = 0; shard < worker->conf.node_count; shard++) {
		struct txn_shard *copies = &worker->shards[shard];
		uint32_t whole = 0;

		*copies = txn_shard_of(&worker->catalog, &worker->config, shard);
		for (uint32_t rank = 0; rank < copies->count; rank++)
			whole += worker->config.members[copies->nodes[rank]].state == TXN_LIVE;
		worker->has_filling_node |= whole != copies->count;
		worker->stats.replicas = UROCE_MIN(worker->stats.replicas, whole);
	}
	worker->session++;
	worker->lost.error = 0;
	worker->is_in_session = true;
}

void
uroce_txn_keep_session(void *arg)
{
	struct uroce_txn_worker *worker = arg;
	int error;

	uroce_txn_close_clients(worker);
	while ((error = open_session(worker)) == 0) {
		start_session(worker);
		uroce_txn_await(worker, &worker->is_in_session);
		uroce_txn_close_clients(worker);
		if (worker->config.number == 0)
			break;
	}
	if (worker->session == 0 || error == ENOTRECOVERABLE || error == ENOLINK ||
	    error == EHOSTDOWN)
		uroce_failure_keep(&worker->lost, error);
	if (worker->session != 0)
		uroce_txn_close_clients(worker);
	worker->has_given_up = true;
}
