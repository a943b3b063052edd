/* SPDX-License-Identifier: BSD-3-Clause */

/* A worker: joining and leaving the nodes, and running its fibers. Also uroce_txn_define(). */
#include <stdio.h>

#include "rpc/client_conn.h"
#include "txn/txn.h"

#define DEFAULT_INFLIGHT 8
/*
 * The defaults of `few_ops`. A one-sided operation costs a software node a packet's worth of CPU,
 * and costs a node with an RNIC nothing.
 */
#define FEW_OPS_IN_SOFTWARE 1
#define FEW_OPS_IN_HARDWARE 8
/* How long to retry a join while the node is still recovering the slot's previous worker. */
#define JOIN_NS (10 * UROCE_SECOND)
/* If a node misses the TXN_LEAVE, the only cost is a needless recovery. */
#define LEAVE_MS 5000

static int
check_nodes(const struct uroce_txn_address *nodes, uint32_t count)
{
	if (count < 1 || count > UROCE_TXN_MAX_NODES)
		return uroce_fail(EINVAL, "there are 1 to %d nodes, not %u", UROCE_TXN_MAX_NODES,
				  count);
	for (uint32_t i = 0; i < count; i++)
		if (nodes[i].address == NULL ||
		    strlen(nodes[i].address) >=
			    sizeof(((struct txn_catalog *)NULL)->nodes->address))
			return uroce_fail(EINVAL, "node %u has no address, or too long a one", i);
	for (uint32_t i = 0; i < count; i++)
		for (uint32_t j = 0; j < i; j++)
			if (strcmp(nodes[i].address, nodes[j].address) == 0 &&
			    nodes[i].port == nodes[j].port)
				return uroce_fail(EINVAL, "%s is given twice, as nodes %u and %u",
						  nodes[i].address, j, i);
	return 0;
}

static struct uroce_rpc_client_conf
conf_for(const struct uroce_txn_address *node)
{
	return (struct uroce_rpc_client_conf){node->address,
					      node->port != 0 ? node->port : UROCE_TXN_PORT};
}

static int
build_catalog(const struct uroce_txn_address *nodes, uint32_t node_count,
	      const struct uroce_txn_schema *schema, struct txn_catalog *catalog)
{
	struct txn_layout layout;

	if (check_nodes(nodes, node_count) != 0)
		return EINVAL;
	*catalog = (struct txn_catalog){uroce_random64() | 1, node_count,
					UROCE_MAX(schema->replicas, 1), schema->table_count};
	for (uint32_t i = 0; i < UROCE_MIN(schema->table_count, UROCE_TXN_MAX_TABLES); i++) {
		const struct uroce_txn_table *table = &schema->tables[i];

		catalog->tables[i] =
			(struct txn_catalog_table){table->rows, table->value_size,
						   UROCE_MAX(table->block, 1), table->is_hashed};
	}
	for (uint32_t i = 0; i < node_count; i++) {
		snprintf(catalog->nodes[i].address, sizeof(catalog->nodes[i].address), "%s",
			 nodes[i].address);
		catalog->nodes[i].port = conf_for(&nodes[i]).port;
	}
	return uroce_txn_compute_layout(catalog, &layout);
}

static int
call_node(struct uroce_rpc_client *client, enum txn_handler handler, const void *bytes,
	  uint32_t len)
{
	return client == NULL ? errno
			      : uroce_rpc_call(client,
					       &(struct uroce_rpc_call){handler, bytes, .len = len},
					       NULL, &(uint32_t){0});
}

int
uroce_txn_define(struct uroce_fabric *fabric, const struct uroce_txn_address *nodes,
		 uint32_t node_count, const struct uroce_txn_schema *schema)
{
	struct uroce_rpc_client *clients[UROCE_TXN_MAX_NODES] = {0};
	struct txn_definition definition = {.is_dry_run = true};
	struct uroce_failure failure;
	int error = build_catalog(nodes, node_count, schema, &definition.catalog);

	/* A dry run comes first, so that no node is emptied unless all accept the definition. */
	for (; error == 0 && definition.self < node_count; definition.self++) {
		struct uroce_rpc_client_conf conf = conf_for(&nodes[definition.self]);

		conf.credits = 1;
		clients[definition.self] = uroce_rpc_client_create(fabric, &conf);
		error = call_node(clients[definition.self], TXN_DEFINE, &definition,
				  sizeof(definition));
	}
	definition.is_dry_run = false;
	for (definition.self = 0; error == 0 && definition.self < node_count; definition.self++)
		error = call_node(clients[definition.self], TXN_DEFINE, &definition,
				  sizeof(definition));
	for (struct txn_identity node = {definition.catalog.generation};
	     error == 0 && node.index < node_count; node.index++)
		error = call_node(clients[node.index], TXN_CHECK_MEMBERS, &node, sizeof(node));
	uroce_failure_keep(&failure, error);
	for (uint32_t i = 0; i < UROCE_TXN_MAX_NODES; i++)
		if (clients[i] != NULL)
			uroce_rpc_client_destroy(clients[i]);
	return uroce_failure_raise(&failure);
}

static int
call_join(struct uroce_txn_worker *worker, uint32_t node, struct txn_join_reply *reply)
{
	struct uroce_fabric *fabric = worker->fabric;
	uint64_t deadline_ns = fabric->now_ns(fabric) + JOIN_NS;
	uint32_t len;
	int error;

	do {
		for (uint32_t i = 0; i < node; i++)
			uroce_rpc_client_poll(worker->clients[i].rpc);
		len = sizeof(*reply);
		error = uroce_rpc_call(
			worker->clients[node].rpc,
			&(struct uroce_rpc_call){TXN_JOIN, &worker->id, .len = sizeof(worker->id)},
			reply, &len);
	} while (error == EBUSY && fabric->now_ns(fabric) < deadline_ns);
	if (error == 0 && len != sizeof(*reply))
		return uroce_fail(EPROTO, "node %u is not a memory node", node);
	return error;
}

static int
join(struct uroce_txn_worker *worker, uint32_t node)
{
	struct uroce_rpc_client_conf conf = conf_for(&worker->conf.nodes[node]);
	struct txn_node_client *client = &worker->clients[node];
	struct txn_join_reply reply;
	int error;

	conf.route =
		worker->conf.sibling != NULL ? &worker->conf.sibling->clients[node].route : NULL;
	conf.transport = UROCE_RPC_RC;
	conf.credits = worker->conf.inflight;
	conf.transfers = UROCE_TXN_MAX_RECORDS * 2;
	/* Only the lease decides that a node, or this worker, has been silent for too long. */
	conf.timeout_ms = UROCE_RPC_FOR_EVER;
	conf.one_session = true;
	if ((client->rpc = uroce_rpc_client_create(worker->fabric, &conf)) == NULL)
		return errno;
	client->conn = uroce_rpc_client_conn(client->rpc);
	if ((error = call_join(worker, node, &reply)) != 0)
		return error;
	client->has_joined = true;
	worker->id = reply.id;
	worker->stats.lease_ms =
		UROCE_MAX(worker->stats.lease_ms, uroce_rpc_client_stats(client->rpc)->lease_ms);
	if (reply.self != node || reply.catalog.node_count != worker->conf.node_count)
		return uroce_fail(EINVAL,
				  "%s was given as node %u of %u, but was defined as node %u of %u",
				  conf.address, node, worker->conf.node_count,
				  (unsigned int)reply.self, reply.catalog.node_count);
	worker->catalog = reply.catalog;
	memcpy(client->regions, reply.regions, sizeof(client->regions));
	client->route = *uroce_rpc_client_route(client->rpc);
	client->has_masks =
		!worker->conf.plain_atomics && uroce_rpc_has_masked_atomics(client->rpc);
	return 0;
}

static int
open_worker(struct uroce_txn_worker *worker)
{
	struct uroce_txn_worker_conf *conf = &worker->conf;
	int error = uroce_pages_map(worker->fabric, &worker->memory,
				    conf->inflight * sizeof(struct uroce_txn),
				    IBV_ACCESS_LOCAL_WRITE, true);

	for (uint32_t i = 0; error == 0 && i < conf->node_count; i++)
		error = join(worker, i);
	if (error != 0 ||
	    (error = uroce_txn_compute_layout(&worker->catalog, &worker->layout)) != 0)
		return error;
	worker->owner = txn_lock_owner(worker->id.slot, worker->id.epoch);
	if (conf->few_ops == 0)
		conf->few_ops = uroce_rpc_has_masked_atomics(worker->clients[0].rpc)
					? FEW_OPS_IN_SOFTWARE
					: FEW_OPS_IN_HARDWARE;
	for (uint32_t i = 0; i < conf->inflight; i++) {
		struct uroce_txn *txn = (struct uroce_txn *)(void *)worker->memory.bytes + i;

		txn->worker = worker;
		txn->index = i;
		for (uint32_t node = 0; node < conf->node_count; node++)
			txn->calls[node] = (struct txn_call){txn, node};
	}
	for (uint32_t i = 0; i < worker->catalog.table_count; i++) {
		const struct txn_catalog_table *table = &worker->catalog.tables[i];

		worker->tables[i] = (struct uroce_txn_table){table->rows, table->value_size,
							     table->block, table->is_hashed};
	}
	worker->schema = (struct uroce_txn_schema){worker->tables, worker->catalog.table_count,
						   worker->catalog.replicas};
	return 0;
}

struct uroce_txn_worker *
uroce_txn_worker_create(struct uroce_fabric *fabric, const struct uroce_txn_worker_conf *conf)
{
	struct uroce_txn_worker *worker;
	struct uroce_failure failure;

	if (check_nodes(conf->nodes, conf->node_count) != 0)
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
	uroce_failure_keep(&failure, open_worker(worker));
	if (failure.error == 0)
		return worker;
	uroce_txn_worker_destroy(worker);
	uroce_failure_raise(&failure);
	return NULL;
}

void
uroce_txn_worker_destroy(struct uroce_txn_worker *worker)
{
	const struct uroce_txn *txns = (const void *)worker->memory.bytes;
	const struct uroce_rpc_call leave = {TXN_LEAVE, &worker->id, .len = sizeof(worker->id),
					     .timeout_ms = LEAVE_MS};
	bool is_clean = worker->lost.error == 0;

	for (uint32_t i = 0; txns != NULL && i < worker->conf.inflight; i++)
		is_clean = is_clean && txns[i].protocol == NULL;
	/* Leaving spares the nodes a recovery, with its scan for this worker's locks. */
	for (uint32_t i = 0;
	     is_clean && i < worker->conf.node_count && worker->clients[i].has_joined; i++)
		is_clean =
			uroce_rpc_call(worker->clients[i].rpc, &leave, NULL, &(uint32_t){0}) == 0;
	for (uint32_t i = 0; i < worker->conf.node_count; i++)
		if (worker->clients[i].rpc != NULL)
			uroce_rpc_client_destroy(worker->clients[i].rpc);
	for (uint32_t i = 0; i < worker->conf.inflight; i++)
		uroce_fiber_free(&worker->fibers[i]);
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
uroce_txn_yield(struct uroce_txn_worker *worker)
{
	uroce_txn_await(worker, NULL);
}

static void
poll_nodes(struct uroce_txn_worker *worker)
{
	for (uint32_t i = 0; i < worker->conf.node_count; i++)
		uroce_rpc_client_poll(worker->clients[i].rpc);
	if (uroce_likely(worker->lost.error == 0 || worker->has_disconnected))
		return;
	/* A commit may be half done. Disconnecting makes the remaining nodes recover it. */
	worker->has_disconnected = true;
	for (uint32_t i = 0; i < worker->conf.node_count; i++)
		uroce_rpc_disconnect(worker->clients[i].rpc);
}

unsigned int
uroce_txn_worker_poll(struct uroce_txn_worker *worker)
{
	uint64_t round_trips = worker->stats.round_trips;
	bool is_inside = worker->running != NULL;
	unsigned int alive = 0;

	if (!is_inside)
		poll_nodes(worker);
	for (uint32_t i = 0; i < worker->conf.inflight; i++) {
		if (!is_inside) {
			uroce_fiber_resume(worker->running = &worker->fibers[i]);
			worker->running = NULL;
		}
		alive += worker->fibers[i].body != NULL;
	}
	/* Send what the fibers have just started, all together. */
	if (worker->stats.round_trips != round_trips)
		poll_nodes(worker);
	return alive;
}

const struct uroce_txn_schema *
uroce_txn_worker_schema(const struct uroce_txn_worker *worker)
{
	return &worker->schema;
}

const struct uroce_txn_worker_stats *
uroce_txn_worker_stats(struct uroce_txn_worker *worker)
{
	worker->stats.doorbells = worker->stats.requests = worker->stats.transfers = 0;
	for (uint32_t i = 0; i < worker->conf.node_count; i++) {
		const struct uroce_rpc_client_stats *stats =
			uroce_rpc_client_stats(worker->clients[i].rpc);

		worker->stats.doorbells += stats->doorbells;
		worker->stats.requests += stats->calls;
		worker->stats.transfers += worker->clients[i].conn->started_total;
	}
	return &worker->stats;
}
