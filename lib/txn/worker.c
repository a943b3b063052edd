/* SPDX-License-Identifier: BSD-3-Clause */

/* A worker: its life, its poll and its fibers. */
#include "txn/owners.h"

#define DEFAULT_INFLIGHT 8
/*
 * The defaults of `few_ops`. A one-sided operation costs a software node a packet's worth of CPU,
 * and costs a node with an RNIC nothing.
 */
#define FEW_OPS_IN_SOFTWARE 1
#define FEW_OPS_IN_HARDWARE 8
/* If a node misses the TXN_LEAVE, the only cost is a needless recovery. */
#define LEAVE_MS 5000

static int
describe_tables(struct uroce_txn_worker *worker)
{
	for (uint32_t i = 0; i < UROCE_MIN(worker->catalog.table_count, UROCE_TXN_MAX_TABLES);
	     i++) {
		const struct txn_catalog_table *table = &worker->catalog.tables[i];

		worker->tables[i] = (struct uroce_txn_table){table->rows, table->value_size,
							     table->block, table->is_hashed};
		worker->table_options[i] = (struct uroce_txn_table_options){
			table->format, table->is_ordered, table->versions};
		memcpy(worker->table_options[i].cell_sizes, table->cell_sizes,
		       sizeof(table->cell_sizes));
	}
	worker->schema = (struct uroce_txn_schema){worker->tables, worker->catalog.table_count,
						   worker->catalog.replicas};
	return uroce_txn_compute_layout(&worker->catalog, &worker->layout);
}

static int
make_transactions(struct uroce_txn_worker *worker)
{
	uint32_t count = worker->conf.inflight;
	int error;

	for (uint32_t i = 0; i < worker->catalog.table_count; i++)
		if (worker->catalog.tables[i].format == UROCE_TXN_OWNED)
			count = UROCE_MIN(2 * worker->conf.inflight, UROCE_TXN_MAX_INFLIGHT);
	error = uroce_pages_map(worker->fabric, &worker->memory, count * sizeof(struct uroce_txn),
				IBV_ACCESS_LOCAL_WRITE, true);
	for (; error == 0 && worker->txn_count < count; worker->txn_count++) {
		struct uroce_txn *txn = txn_at(worker, worker->txn_count);

		txn->worker = worker;
		txn->index = worker->txn_count;
		for (uint32_t node = 0; node < worker->conf.node_count; node++)
			txn->calls[node] = (struct txn_call){txn, node};
	}
	return error;
}

static int
open_worker(struct uroce_txn_worker *worker, const struct txn_address *nodes)
{
	struct uroce_txn_worker_conf *conf = &worker->conf;
	int error = uroce_fiber_start(&worker->keeper, uroce_txn_keep_session, worker);

	worker->needs_routes = conf->sibling != NULL;
	for (uint32_t i = 0; i < conf->node_count; i++) {
		worker->config.members[i] = (struct txn_member){nodes[i], .state = TXN_LIVE};
		if (conf->sibling != NULL)
			worker->clients[i].route = conf->sibling->first_routes[i];
	}
	worker->lost.error = ENOTCONN;
	while (error == 0 && worker->session == 0 && !worker->has_given_up)
		uroce_txn_await(worker, NULL);
	if (error == 0 && worker->session == 0)
		return uroce_failure_raise(&worker->lost);
	for (uint32_t i = 0; i < conf->node_count; i++)
		worker->first_routes[i] = worker->clients[i].route;
	if (error != 0 || (error = describe_tables(worker)) != 0)
		return error;
	return make_transactions(worker);
}

struct uroce_txn_worker *
uroce_txn_worker_create(struct uroce_fabric *fabric, const struct uroce_txn_worker_conf *conf)
{
	struct txn_address nodes[UROCE_TXN_MAX_NODES];
	struct uroce_txn_worker *worker;
	struct uroce_failure failure;

	if (uroce_txn_take_addresses(conf->nodes, conf->node_count, nodes) != 0)
		return NULL;
	if (conf->inflight > UROCE_TXN_MAX_INFLIGHT)
		return uroce_fail_null(EINVAL,
				       "a worker has at most %d transactions in flight, not %u",
				       UROCE_TXN_MAX_INFLIGHT, conf->inflight);
	if (fabric->atomics == IBV_ATOMIC_NONE)
		return uroce_fail_null(EOPNOTSUPP, "the device has no atomics");
	worker = calloc(1, sizeof(*worker));
	if (worker == NULL)
		return uroce_fail_null(ENOMEM, "no memory for a worker");
	worker->fabric = fabric;
	worker->conf = *conf;
	worker->conf.inflight = conf->inflight != 0 ? conf->inflight : DEFAULT_INFLIGHT;
	uroce_failure_keep(&failure, open_worker(worker, nodes));
	if (conf->few_ops == 0)
		worker->conf.few_ops =
			worker->is_in_session && uroce_rpc_has_masked_atomics(
							 worker->clients[worker->leader].rpc)
				? FEW_OPS_IN_SOFTWARE
				: FEW_OPS_IN_HARDWARE;
	if (failure.error == 0)
		return worker;
	uroce_txn_worker_destroy(worker);
	uroce_failure_raise(&failure);
	return NULL;
}

static bool
are_ended(const struct uroce_txn_worker *worker, uint32_t count)
{
	for (uint32_t i = 0; i < UROCE_MIN(count, worker->txn_count); i++)
		if (txn_at(worker, i)->protocol != NULL)
			return false;
	return true;
}

void
uroce_txn_worker_destroy(struct uroce_txn_worker *worker)
{
	const struct uroce_rpc_call leave = {TXN_LEAVE, &worker->id, .len = sizeof(worker->id),
					     .timeout_ms = LEAVE_MS};
	bool is_clean;

	for (uint32_t i = 0; i < worker->conf.inflight; i++)
		worker->fibers[i].body = NULL;
	if (worker->owners != NULL && are_ended(worker, worker->conf.inflight))
		uroce_txn_leave_plan(worker);
	/* Leaving spares the nodes a recovery, with its scan for this worker's locks. */
	is_clean = (worker->is_in_session || worker->session == 0) &&
		   are_ended(worker, worker->txn_count);
	for (uint32_t i = 0; is_clean && i < worker->conf.node_count; i++)
		is_clean =
			!worker->clients[i].has_joined ||
			uroce_rpc_call(worker->clients[i].rpc, &leave, NULL, &(uint32_t){0}) == 0;
	uroce_txn_close_clients(worker);
	uroce_txn_close_probes(worker);
	if (worker->owners != NULL)
		uroce_txn_close_owners(worker);
	for (uint32_t i = 0; i < worker->conf.inflight; i++)
		uroce_fiber_free(&worker->fibers[i]);
	uroce_fiber_free(&worker->keeper);
	uroce_pages_unmap(worker->fabric, &worker->memory);
	free(worker);
}

int
uroce_txn_spawn(struct uroce_txn_worker *worker, void (*body)(void *arg), void *arg)
{
	for (uint32_t i = 0; i < worker->conf.inflight; i++)
		if (worker->fibers[i].body == NULL)
			return uroce_fiber_start(&worker->fibers[i], body, arg);
	return uroce_fail(EBUSY, "the worker has its %u fibers", worker->conf.inflight);
}

void
uroce_txn_await(struct uroce_txn_worker *worker, const unsigned int *awaited)
{
	if (worker->running != NULL) {
		uroce_fiber_yield(worker->running, awaited);
		return;
	}
	uroce_txn_worker_poll(worker);
	do {
		worker->fabric->progress(worker->fabric);
		uroce_txn_worker_poll(worker);
	} while (awaited != NULL && *awaited != 0);
}

void
uroce_txn_yield(struct uroce_txn_worker *worker)
{
	uroce_txn_await(worker, NULL);
}

void
uroce_txn_start_call(struct uroce_rpc_client *client, struct uroce_rpc_call call,
		     struct txn_wait *wait)
{
	int error;

	call.done = uroce_txn_end_wait;
	call.arg = wait;
	wait->count = 1;
	if ((error = client != NULL ? uroce_rpc_start(client, &call) : errno) != 0)
		uroce_txn_end_wait(wait, error, NULL, 0);
}

static void
poll_clients(struct uroce_txn_worker *worker)
{
	for (uint32_t i = 0; i < worker->conf.node_count; i++) {
		if (worker->clients[i].rpc != NULL)
			uroce_rpc_client_poll(worker->clients[i].rpc);
		if (uroce_unlikely(worker->is_probing) && worker->probes[i].rpc != NULL)
			uroce_rpc_client_poll(worker->probes[i].rpc);
	}
}

unsigned int
uroce_txn_worker_poll(struct uroce_txn_worker *worker)
{
	uint64_t round_trips = worker->stats.round_trips;
	bool is_inside = worker->running != NULL;
	unsigned int alive = 0;

	if (!is_inside) {
		if (worker->config.number != 0 && worker->is_in_session)
			uroce_txn_renew_leases(worker);
		poll_clients(worker);
		txn_resume(worker, &worker->keeper);
		if (worker->owners != NULL)
			uroce_txn_poll_owners(worker);
	}
	for (uint32_t i = 0; i < worker->conf.inflight; i++) {
		if (!is_inside)
			txn_resume(worker, &worker->fibers[i]);
		alive += worker->fibers[i].body != NULL;
	}
	/* Send what the fibers have just started, all together. */
	if (!is_inside && (worker->stats.round_trips != round_trips || !worker->is_in_session))
		poll_clients(worker);
	return alive;
}

const struct uroce_txn_schema *
uroce_txn_worker_schema(const struct uroce_txn_worker *worker)
{
	return &worker->schema;
}

const struct uroce_txn_table_options *
uroce_txn_worker_table_options(const struct uroce_txn_worker *worker, uint32_t table)
{
	return table < worker->schema.table_count ? &worker->table_options[table] : NULL;
}

const struct uroce_txn_worker_stats *
uroce_txn_worker_stats(struct uroce_txn_worker *worker)
{
	worker->stats.doorbells = worker->of_closed_clients.doorbells;
	worker->stats.requests = worker->of_closed_clients.requests;
	worker->stats.transfers = worker->of_closed_clients.transfers;
	for (uint32_t i = 0; i < worker->conf.node_count; i++)
		uroce_txn_count_traffic(&worker->clients[i], &worker->stats);
	return &worker->stats;
}
