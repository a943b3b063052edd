/* SPDX-License-Identifier: BSD-3-Clause */

/* A memory node: its tables, and its poll. */
#include "txn/node.h"

#include <unistd.h>

#define ACCESS \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | \
	 IBV_ACCESS_REMOTE_ATOMIC)
#define DEFAULT_WORKERS 64
#define POOL_SIZE (8 << 20)

void
uroce_txn_drop_tables(struct uroce_txn_node *node)
{
	for (uint32_t i = 0; i < UROCE_TXN_MAX_NODES; i++)
		uroce_txn_forget_peer(node, i);
	if (node->failover.candidate != NULL)
		uroce_rpc_client_destroy(node->failover.candidate);
	if (node->loopback != NULL)
		uroce_conn_loopback_destroy(node->loopback);
	node->loopback = NULL;
	for (int i = 0; i < TXN_REGIONS; i++)
		uroce_pages_unmap(node->fabric, &node->regions[i]);
	memset(node->worker_slots, 0, node->conf.workers * sizeof(*node->worker_slots));
	node->catalog.generation = node->members_found = node->stats.workers = 0;
	/* Drop any recovery: it may be waiting for a node that will never reply. */
	uroce_fiber_free(&node->recovery);
	node->recovery = (struct fiber){0};
	uroce_fiber_free(&node->failover.repair);
	node->failover = (struct node_failover){0};
	node->config = (struct txn_config){0};
	node->is_active = false;
	node->leases_end_ns = node->stats.configuration = 0;
	free(node->planner);
	node->planner = NULL;
}

static unsigned int
live_workers(const struct uroce_txn_node *node)
{
	unsigned int count = 0;

	for (const struct worker_slot *slot = node->worker_slots;
	     slot < node->worker_slots + node->conf.workers; slot++)
		count += slot->state == WORKER_LIVE || slot->jobs != 0;
	return count;
}

int
uroce_txn_check_room(const struct uroce_txn_node *node, const struct txn_catalog *catalog,
		     uint64_t self)
{
	struct txn_layout layout;

	if (uroce_txn_compute_layout(catalog, &layout) != 0)
		return EINVAL;
	if (self >= catalog->node_count)
		return uroce_fail(EINVAL, "there is no node %u", (unsigned int)self);
	if (layout.data_size > node->conf.memory)
		return uroce_fail(ENOSPC,
				  "the tables need %zu MiB on each node, and node %u has %zu",
				  (size_t)((layout.data_size - 1) >> 20) + 1, (unsigned int)self,
				  node->conf.memory >> 20);
	return 0;
}

int
uroce_txn_make_tables(struct uroce_txn_node *node, const struct txn_catalog *catalog, uint32_t self)
{
	int error;

	uroce_txn_drop_tables(node);
	uroce_txn_compute_layout(catalog, &node->layout);
	if ((error = uroce_fiber_start(&node->recovery, NULL, node)) != 0 ||
	    (error = uroce_pages_map(node->fabric, &node->regions[TXN_DATA], node->layout.data_size,
				     ACCESS, true)) != 0 ||
	    (error = uroce_pages_map(node->fabric, &node->regions[TXN_LOG],
				     TXN_LOG_START + TXN_LOG_SLOT * UROCE_TXN_MAX_INFLIGHT *
							     node->conf.workers,
				     ACCESS, true)) != 0)
		return error;
	node->catalog = *catalog;
	for (int i = 0; i < UROCE_TXN_MAX_NODES; i++)
		node->catalog.nodes[i].address[sizeof(node->catalog.nodes->address) - 1] = '\0';
	node->config = txn_first_config(&node->catalog);
	node->incarnation = catalog->generation;
	node->self = self;
	return 0;
}

static int
define(struct uroce_txn_node *node, struct uroce_rpc_request *request)
{
	const struct txn_definition definition = *(const struct txn_definition *)request->data;
	int error = uroce_txn_check_room(node, &definition.catalog, definition.self);

	if (error == EINVAL)
		return error;
	if (live_workers(node) != 0 || (node->membership_check != NULL && definition.is_dry_run))
		return uroce_fail(EBUSY, "node %u still has %u workers, or is being defined",
				  definition.self, live_workers(node));
	if (error == 0 && !definition.is_dry_run && definition.is_spare)
		uroce_txn_drop_tables(node);
	else if (error == 0 && !definition.is_dry_run)
		error = uroce_txn_make_tables(node, &definition.catalog, definition.self);
	if (error == 0)
		uroce_rpc_finish(request, 0);
	return error;
}

static void
handle(struct uroce_txn_node *node, struct uroce_rpc_request **requests, unsigned int count,
       size_t len, txn_serve_fn *serve)
{
	for (unsigned int i = 0; i < count; i++) {
		int error =
			requests[i]->len == len
				? serve(node, requests[i])
				: uroce_fail(EPROTO, "the request is not one of a memory node's");

		if (error != 0)
			uroce_rpc_refuse(requests[i], error, "%s", uroce_last_error());
	}
}

#define HANDLER(name, type, serve) \
	static void name(void *node, struct uroce_rpc_request **requests, unsigned int count) \
	{ \
		handle(node, requests, count, sizeof(struct type), serve); \
	}

HANDLER(handle_define, txn_definition, define)
HANDLER(handle_check_members, txn_identity, uroce_txn_start_membership_check)
HANDLER(handle_identify, txn_identity, uroce_txn_serve_identify)
HANDLER(handle_join, txn_worker_id, uroce_txn_serve_join)
HANDLER(handle_leave, txn_worker_id, uroce_txn_serve_leave)
HANDLER(handle_fence, txn_worker_id, uroce_txn_serve_fence)
HANDLER(handle_replay, txn_replay_request, uroce_txn_serve_replay)
HANDLER(handle_await_recovery, txn_worker_id, uroce_txn_serve_await_recovery)
HANDLER(handle_enable, txn_identity, uroce_txn_serve_enable)
HANDLER(handle_heartbeat, txn_heartbeat, uroce_txn_serve_heartbeat)
HANDLER(handle_recruit, txn_recruitment, uroce_txn_serve_recruit)
HANDLER(handle_copy, txn_copy_request, uroce_txn_serve_copy)
HANDLER(handle_status, txn_worker_id, uroce_txn_serve_status)
HANDLER(handle_renew, txn_worker_id, uroce_txn_serve_renew)
HANDLER(handle_plan, txn_plan_request, uroce_txn_serve_plan)

int
uroce_txn_node_poll(struct uroce_txn_node *node)
{
	int work;

	/* Closing a connection calls the fabric's `progress`, which may poll this node again. */
	if (node->is_polling)
		return 0;
	node->is_polling = true;
	work = uroce_rpc_server_poll(node->rpc);
	if (work >= 0 && !TAILQ_EMPTY(&node->jobs))
		work += (int)uroce_txn_run_jobs(node);
	if (node->membership_check != NULL && !node->is_identifying)
		uroce_txn_continue_membership_check(node);
	if (node->config.number != 0)
		uroce_txn_poll_failover(node);
	uroce_fiber_resume(&node->recovery);
	if (node->failover.candidate != NULL)
		uroce_rpc_client_poll(node->failover.candidate);
	for (uint32_t i = 0; work >= 0 && i < node->catalog.node_count; i++)
		if (node->peers[i] != NULL)
			work += (int)uroce_rpc_client_poll(node->peers[i]);
	if (work >= 0 && node->loopback != NULL)
		work += (int)uroce_conn_loopback_poll(node->loopback);
	node->is_polling = false;
	return work;
}

void
uroce_txn_node_wait(struct uroce_txn_node *node, int timeout_ms)
{
	if (!TAILQ_EMPTY(&node->jobs) || node->recovery.body != NULL ||
	    node->membership_check != NULL || node->failover.is_proposing ||
	    (node->config.number != 0 && uroce_txn_is_member(node) &&
	     (!node->is_active || node->config.members[node->self].state == TXN_FILLING)))
		node->fabric->progress(node->fabric);
	else if (node->config.number != 0)
		uroce_rpc_server_wait(node->rpc, (int)UROCE_MIN((uint64_t)timeout_ms,
								NODE_HEARTBEAT_NS / 2 / UROCE_MS));
	else
		uroce_rpc_server_wait(node->rpc, timeout_ms);
}

static int
open_node(struct uroce_txn_node *node)
{
	static uroce_rpc_handler *const handlers[] = {[TXN_DEFINE] = handle_define,
						      [TXN_CHECK_MEMBERS] = handle_check_members,
						      [TXN_IDENTIFY] = handle_identify,
						      [TXN_JOIN] = handle_join,
						      [TXN_LEAVE] = handle_leave,
						      [TXN_EXECUTE] = uroce_txn_handle_batches,
						      [TXN_FENCE] = handle_fence,
						      [TXN_REPLAY] = handle_replay,
						      [TXN_AWAIT_RECOVERY] = handle_await_recovery,
						      [TXN_ENABLE] = handle_enable,
						      [TXN_HEARTBEAT] = handle_heartbeat,
						      [TXN_RECRUIT] = handle_recruit,
						      [TXN_COPY] = handle_copy,
						      [TXN_STATUS] = handle_status,
						      [TXN_RENEW] = handle_renew,
						      [TXN_PLAN] = handle_plan};
	int error;

	TAILQ_INIT(&node->jobs);
	if ((error = uroce_conn_pool_open(&node->pool, node->fabric, POOL_SIZE)) != 0)
		return error;
	uroce_conn_pool_get(&node->pool, TXN_WORD, &node->recovery_result);
	node->rpc = uroce_rpc_server_create(
		node->fabric,
		&(struct uroce_rpc_server_conf){node->conf.port, .lease_ms = node->conf.lease_ms,
						.on_closed = uroce_txn_on_closed, .arg = node});
	if (node->rpc == NULL)
		return errno;
	for (size_t i = 0; i < UROCE_DIM(handlers); i++)
		uroce_rpc_register(node->rpc, i, handlers[i], node);
	return 0;
}

struct uroce_txn_node *
uroce_txn_node_create(struct uroce_fabric *fabric, const struct uroce_txn_node_conf *conf)
{
	uint32_t workers = conf->workers != 0 ? conf->workers : DEFAULT_WORKERS;
	struct uroce_txn_node *node;
	struct uroce_failure failure;

	if (workers > UROCE_TXN_MAX_WORKERS)
		return uroce_fail_null(EINVAL, "a node has at most %d workers, not %u",
				       UROCE_TXN_MAX_WORKERS, workers);
	if (fabric->atomics == IBV_ATOMIC_NONE)
		return uroce_fail_null(EOPNOTSUPP, "the device has no atomics");
	node = calloc(1, sizeof(*node) + workers * sizeof(*node->worker_slots));
	if (node == NULL)
		return uroce_fail_null(ENOMEM, "no memory for a node");
	node->fabric = fabric;
	node->conf = (struct uroce_txn_node_conf){
		conf->port != 0 ? conf->port : UROCE_TXN_PORT, workers,
		conf->lease_ms != 0 ? conf->lease_ms : NODE_DEFAULT_LEASE_MS,
		conf->memory != 0 ? conf->memory
				  : (size_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / 2,
		conf->loopback || fabric->atomics != IBV_ATOMIC_GLOB};
	uroce_failure_keep(&failure, open_node(node));
	if (failure.error == 0)
		return node;
	uroce_txn_node_destroy(node);
	uroce_failure_raise(&failure);
	return NULL;
}

void
uroce_txn_node_destroy(struct uroce_txn_node *node)
{
	node->is_polling = true;
	uroce_txn_drop_tables(node);
	uroce_txn_drop_jobs(node);
	if (node->rpc != NULL)
		uroce_rpc_server_destroy(node->rpc);
	uroce_conn_pool_close(&node->pool);
	free(node);
}

void
uroce_txn_node_use_store(struct uroce_txn_node *node, struct txn_store *store)
{
	node->store = store;
}

const struct uroce_txn_node_stats *
uroce_txn_node_stats(const struct uroce_txn_node *node)
{
	return &node->stats;
}
