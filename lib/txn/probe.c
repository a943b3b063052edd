/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Before a worker joins, it asks the nodes for their configuration, until all the members of one
 * are ready. After a session has ended, their answers also say which of its commits have taken
 * effect.
 */
#include "txn/txn.h"

#define PERIOD_NS UROCE_MS
/* Beyond three leases: one to suspect a node, one if it is alone, and one for a dead worker's. */
#define PATIENCE_NS (10 * UROCE_SECOND)
#define NEWCOMER_PATIENCE_NS (100 * UROCE_MS)

#define FOR_EACH_MEMBER(node, worker) \
	for (uint32_t(node) = 0; (node) < (worker)->conf.node_count; (node)++) \
		if ((worker)->config.members[node].state != TXN_DOWN)

struct uroce_rpc_client *
uroce_txn_connect(struct uroce_txn_worker *worker, uint32_t node, struct uroce_rpc_client_conf conf)
{
	struct txn_address *at = &worker->config.members[node].at;

	at->address[sizeof(at->address) - 1] = '\0';
	conf.address = at->address;
	conf.port = at->port;
	conf.route = worker->clients[node].route.qp_num != 0 ? &worker->clients[node].route : NULL;
	return uroce_rpc_client_create(worker->fabric, &conf);
}

static void
close_probe(struct txn_probe *probe)
{
	if (probe->rpc != NULL)
		uroce_rpc_client_destroy(probe->rpc);
	probe->rpc = NULL;
	probe->wait = (struct txn_wait){
		.failure.error = EINPROGRESS, .reply = &probe->status, sizeof(probe->status)};
}

void
uroce_txn_close_probes(struct uroce_txn_worker *worker)
{
	for (uint32_t node = 0; node < worker->conf.node_count; node++)
		close_probe(&worker->probes[node]);
}

static void
ask(struct uroce_txn_worker *worker, uint32_t node)
{
	struct txn_probe *probe = &worker->probes[node];

	if (probe->wait.count != 0 ||
	    (worker->needs_routes && worker->clients[node].route.qp_num == 0))
		return;
	if (probe->rpc == NULL)
		probe->rpc = uroce_txn_connect(
			worker, node,
			(struct uroce_rpc_client_conf){
				.transport = UROCE_RPC_RC, .credits = 1, .transfers = 1});
	uroce_txn_start_call(
		probe->rpc,
		(struct uroce_rpc_call){TXN_STATUS, &worker->id, .len = sizeof(worker->id)},
		&probe->wait);
}

/* NULL unless that node has answered, and has the tables. */
static const struct txn_status *
status_of(const struct uroce_txn_worker *worker, uint32_t node)
{
	const struct txn_probe *probe = &worker->probes[node];

	return probe->wait.failure.error == 0 && probe->status.generation != 0 &&
			       (worker->catalog.generation == 0 ||
				probe->status.generation == worker->catalog.generation)
		       ? &probe->status
		       : NULL;
}

static void
take_verdict(struct uroce_txn_worker *worker, const struct txn_status *status)
{
	for (struct uroce_txn *txn = txn_at(worker, 0); txn < txn_at(worker, worker->txn_count);
	     txn++) {
		if (txn->protocol == NULL || !txn->now.is_in_doubt)
			continue;
		txn->now.is_in_doubt = false;
		txn->now.was_recovered_as_committed =
			status->commit_records.ids[txn->index] == txn->id;
	}
}

static bool
has_doubts(const struct uroce_txn_worker *worker)
{
	for (uint32_t i = 0; i < worker->txn_count; i++)
		if (txn_at(worker, i)->protocol != NULL && txn_at(worker, i)->now.is_in_doubt)
			return true;
	return false;
}

/* A worker that cannot look up an address gets the routes from the nodes. */
static void
learn(struct uroce_txn_worker *worker, uint32_t from)
{
	const struct txn_status status = worker->probes[from].status;
	const struct uroce_service_route model = *uroce_rpc_client_route(worker->probes[from].rpc);

	worker->catalog.generation = status.generation;
	worker->stats.lease_ms = UROCE_MAX(
		worker->stats.lease_ms, uroce_rpc_client_stats(worker->probes[from].rpc)->lease_ms);
	if (status.has_recovered)
		take_verdict(worker, &status);
	if (status.config.number < worker->config.number)
		return;
	for (uint32_t node = 0; node < worker->conf.node_count; node++) {
		const struct txn_member *old = &worker->config.members[node],
					*new = &status.config.members[node];
		struct uroce_service_route *route = &worker->clients[node].route;
		bool has_moved =
			new->state == TXN_DOWN || memcmp(&old->at, &new->at, sizeof(old->at)) != 0;
		bool has_route = worker->needs_routes &&
				 new->state != TXN_DOWN &&status.servers[node].qp_num != 0;

		if (!has_moved &&
		    !(has_route && (route->qp_num != status.servers[node].qp_num ||
				    memcmp(&route->path.grh.dgid, &status.servers[node].gid,
					   sizeof(union ibv_gid)) != 0)))
			continue;
		close_probe(&worker->probes[node]);
		*route = has_route ? txn_route_to(&status.servers[node], model)
				   : (struct uroce_service_route){0};
	}
	worker->config = status.config;
}

static bool
is_ready(const struct uroce_txn_worker *worker, uint32_t node)
{
	const struct txn_status *status = status_of(worker, node);

	return status != NULL && status->is_active && status->self == node &&
	       status->config.number == worker->config.number;
}

/* All have answered, and none has the tables. */
static int
explain_absence(const struct uroce_txn_worker *worker)
{
	FOR_EACH_MEMBER(node, worker)
	{
		int error = worker->probes[node].wait.failure.error;

		if (error != 0 && worker->session == 0)
			return uroce_failure_raise(&worker->probes[node].wait.failure);
		if (error != 0 && error != ECONNREFUSED)
			return EINPROGRESS;
	}
	return worker->session == 0
		       ? uroce_fail(ENODATA, "the node has no tables yet")
		       : uroce_fail(ENOTRECOVERABLE, "no shard has a copy left: every node has "
						     "ended, or has other tables");
}

/* Returns 0 if the worker can join, EINPROGRESS, or an errno with a reason. */
static int
judge(struct uroce_txn_worker *worker, const struct uroce_failure **obstacle)
{
	bool all_are_ready = true, is_absent = true;

	FOR_EACH_MEMBER(node, worker)
	{
		const struct txn_status *status = status_of(worker, node);

		if (status != NULL && status->config.number == 0 && worker->config.number == 0)
			return 0;
		if (status != NULL && status->node_count != worker->conf.node_count)
			return uroce_fail(EINVAL, "%u nodes were given, but %u were defined",
					  worker->conf.node_count,
					  (unsigned int)status->node_count);
		if (status != NULL)
			learn(worker, node);
	}
	FOR_EACH_MEMBER(node, worker)
	{
		const struct txn_status *status = status_of(worker, node);

		all_are_ready &= is_ready(worker, node);
		is_absent &=
			status == NULL && worker->probes[node].wait.failure.error != EINPROGRESS;
		if (status != NULL && status->obstacle.error != 0)
			*obstacle = &status->obstacle;
	}
	return is_absent						   ? explain_absence(worker)
	       : all_are_ready && *obstacle == NULL && !has_doubts(worker) ? 0
									   : EINPROGRESS;
}

static int
give_up(const struct uroce_txn_worker *worker)
{
	FOR_EACH_MEMBER(node, worker)
	if (status_of(worker, node) == NULL)
		return uroce_fail(EHOSTDOWN,
				  "a memory node is lost to this worker, and has not been "
				  "replaced: node %u at %s does not answer",
				  node, worker->config.members[node].at.address);
	return uroce_fail(EHOSTDOWN, "the memory nodes have not finished their failover");
}

static int
probe(struct uroce_txn_worker *worker)
{
	uint64_t start_ns = worker_now_ns(worker), asked_ns = 0, unobstructed_ns = start_ns;

	for (;; uroce_txn_await(worker, NULL)) {
		uint64_t now_ns = worker_now_ns(worker),
			 lease_ns = worker->stats.lease_ms * UROCE_MS;
		const struct uroce_failure *obstacle = NULL;
		int error = judge(worker, &obstacle);

		if (error != EINPROGRESS)
			return error;
		if (obstacle == NULL)
			unobstructed_ns = now_ns;
		else if (now_ns - unobstructed_ns >
			 (worker->session != 0 ? lease_ns : NEWCOMER_PATIENCE_NS))
			return uroce_fail(obstacle->error, "%.*s", UROCE_REASON_SIZE - 1,
					  obstacle->reason);
		if (now_ns - start_ns >
		    3 * lease_ns + PATIENCE_NS + (worker->session == 0 ? UROCE_SECOND : 0))
			return give_up(worker);
		if (asked_ns != 0 && now_ns - asked_ns < PERIOD_NS)
			continue;
		asked_ns = now_ns;
		FOR_EACH_MEMBER(node, worker)
		ask(worker, node);
	}
}

int
uroce_txn_find_configuration(struct uroce_txn_worker *worker)
{
	struct uroce_failure failure;

	uroce_txn_close_probes(worker);
	for (uint32_t node = 0; !worker->needs_routes && node < worker->conf.node_count; node++)
		worker->clients[node].route.qp_num = 0;
	worker->is_probing = true;
	uroce_failure_keep(&failure, probe(worker));
	worker->is_probing = false;
	FOR_EACH_MEMBER(node, worker)
	if (status_of(worker, node) != NULL)
		worker->clients[node].route = *uroce_rpc_client_route(worker->probes[node].rpc);
	uroce_txn_close_probes(worker);
	return uroce_failure_raise(&failure);
}
