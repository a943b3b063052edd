/* SPDX-License-Identifier: BSD-3-Clause */

/* A memory node: its tables, its workers' slots, and its poll. */
#include "txn/node.h"

#include <unistd.h>

#define ACCESS \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | \
	 IBV_ACCESS_REMOTE_ATOMIC)
#define DEFAULT_WORKERS 64
#define POOL_SIZE (8 << 20)

struct uroce_rpc_client *
uroce_txn_peer(struct uroce_txn_node *node, uint32_t index)
{
	if (node->peers[index] == NULL)
		node->peers[index] = uroce_rpc_client_create(
			node->fabric,
			&(struct uroce_rpc_client_conf){node->catalog.nodes[index].address,
							node->catalog.nodes[index].port,
							.credits = 1, .transfers = 1});
	return node->peers[index];
}

struct worker_slot *
uroce_txn_find_worker_slot(struct uroce_txn_node *node, const struct txn_worker_id *id)
{
	return id->generation == node->catalog.generation && id->generation != 0 &&
			       id->slot < node->conf.workers
		       ? &node->worker_slots[id->slot]
		       : NULL;
}

static void
drop_tables(struct uroce_txn_node *node)
{
	for (int i = 0; i < UROCE_TXN_MAX_NODES; i++) {
		if (node->peers[i] != NULL)
			uroce_rpc_client_destroy(node->peers[i]);
		node->peers[i] = NULL;
	}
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

static int
define(struct uroce_txn_node *node, struct uroce_rpc_request *request)
{
	struct txn_definition definition;
	struct txn_layout layout;
	int error = 0;

	memcpy(&definition, request->data, sizeof(definition));
	if (uroce_txn_compute_layout(&definition.catalog, &layout) != 0)
		return EINVAL;
	if (definition.self >= definition.catalog.node_count)
		return uroce_fail(EINVAL, "there is no node %u", definition.self);
	if (live_workers(node) != 0 || (node->membership_check != NULL && definition.is_dry_run))
		return uroce_fail(EBUSY, "node %u still has %u workers, or is being defined",
				  definition.self, live_workers(node));
	if (layout.data_size + layout.index_size > node->conf.memory)
		return uroce_fail(ENOSPC,
				  "the tables need %zu MiB on each node, and node %u has %zu",
				  (size_t)((layout.data_size + layout.index_size - 1) >> 20) + 1,
				  definition.self, node->conf.memory >> 20);
	if (!definition.is_dry_run) {
		const size_t sizes[] = {layout.data_size, layout.index_size,
					TXN_LOG_START + TXN_LOG_SLOT * UROCE_TXN_MAX_INFLIGHT *
								node->conf.workers};

		drop_tables(node);
		error = uroce_fiber_start(&node->recovery, NULL, node);
		for (int i = 0; error == 0 && i < TXN_REGIONS; i++)
			error = uroce_pages_map(node->fabric, &node->regions[i], sizes[i], ACCESS,
						true);
		if (error != 0)
			return error;
		node->catalog = definition.catalog;
		for (int i = 0; i < UROCE_TXN_MAX_NODES; i++)
			node->catalog.nodes[i].address[sizeof(node->catalog.nodes->address) - 1] =
				'\0';
		node->layout = layout;
		node->self = definition.self;
	}
	uroce_rpc_finish(request, 0);
	return 0;
}

/*
 * Slots are used in rotation, so the other nodes have had time to finish with a slot's last worker.
 */
static int
choose_worker_slot(struct uroce_txn_node *node, struct txn_worker_id *wanted)
{
	for (uint32_t i = 0; i < node->conf.workers; i++) {
		uint32_t number = node->next_worker_slot++ % node->conf.workers;

		if (node->worker_slots[number].state == WORKER_FREE) {
			*wanted = (struct txn_worker_id){node->catalog.generation,
							 node->worker_slots[number].epoch + 1,
							 number};
			return 0;
		}
	}
	return uroce_fail(EUSERS, "the node has its limit of %u workers", node->conf.workers);
}

static int
join(struct uroce_txn_node *node, struct uroce_rpc_request *request)
{
	struct txn_join_reply reply = {*(const struct txn_worker_id *)request->data, node->self,
				       .catalog = node->catalog};
	struct worker_slot *slot;

	if (node->catalog.generation == 0 || node->members_found != node->catalog.node_count)
		return uroce_fail(ENODATA, "the node has no tables yet");
	if (reply.id.epoch == 0 && node->self != 0)
		return uroce_fail(EINVAL, "the first node given was defined as node %u",
				  node->self);
	if (!uroce_rpc_has_client(node->rpc, request->client))
		return uroce_fail(ECONNRESET, "the worker has gone");
	if (reply.id.epoch == 0 && choose_worker_slot(node, &reply.id) != 0)
		return EUSERS;
	if ((slot = uroce_txn_find_worker_slot(node, &reply.id)) == NULL)
		return uroce_fail(EINVAL,
				  "the nodes were not defined together, or differ in workers");
	if (slot->epoch >= reply.id.epoch)
		return uroce_fail(ECONNRESET,
				  "the worker has been shut out, or names a node twice");
	if (slot->state == WORKER_LIVE)
		uroce_rpc_dismiss(node->rpc, slot->client);
	if (slot->state != WORKER_FREE)
		return uroce_fail(EBUSY, "node %u is still recovering an earlier worker",
				  node->self);
	*slot = (struct worker_slot){WORKER_LIVE, reply.id.epoch, request->client};
	for (uint32_t i = 0; i < UROCE_TXN_MAX_INFLIGHT; i++)
		*node_log_tail(node, reply.id.slot, i) = (struct txn_log_tail){0};
	for (int i = 0; i < TXN_REGIONS; i++)
		reply.regions[i] = (struct txn_remote_region){(uintptr_t)node->regions[i].bytes,
							      node->regions[i].mr->rkey};
	node->stats.workers++;
	uroce_rpc_reply(request, &reply, sizeof(reply));
	return 0;
}

static int
leave(struct uroce_txn_node *node, struct uroce_rpc_request *request)
{
	struct worker_slot *slot = uroce_txn_find_worker_slot(node, request->data);

	if (slot != NULL && slot->state == WORKER_LIVE && slot->client == request->client &&
	    slot->jobs == 0) {
		slot->state = WORKER_FREE;
		node->stats.workers--;
	}
	uroce_rpc_finish(request, 0);
	return 0;
}

static void
handle(struct uroce_txn_node *node, struct uroce_rpc_request **requests, unsigned int count,
       size_t len, int (*serve)(struct uroce_txn_node *node, struct uroce_rpc_request *request))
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
HANDLER(handle_join, txn_worker_id, join)
HANDLER(handle_leave, txn_worker_id, leave)
HANDLER(handle_fence, txn_worker_id, uroce_txn_serve_fence)
HANDLER(handle_replay, txn_replay_request, uroce_txn_serve_replay)

/* The session's RC QP has been stopped by now, so its worker is fenced. */
static void
on_closed(void *arg, uint64_t client)
{
	struct uroce_txn_node *node = arg;

	for (struct worker_slot *slot = node->worker_slots;
	     slot < node->worker_slots + node->conf.workers; slot++) {
		if (slot->state == WORKER_LIVE && slot->client == client) {
			slot->state = WORKER_FENCED;
			node->recovery.body = uroce_txn_recover;
		}
	}
}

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
	uroce_fiber_resume(&node->recovery);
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
	    node->membership_check != NULL)
		node->fabric->progress(node->fabric);
	else
		uroce_rpc_server_wait(node->rpc, timeout_ms);
}

static int
open_node(struct uroce_txn_node *node)
{
	static uroce_rpc_handler *const handlers[] = {
		[TXN_DEFINE] = handle_define,	  [TXN_CHECK_MEMBERS] = handle_check_members,
		[TXN_IDENTIFY] = handle_identify, [TXN_JOIN] = handle_join,
		[TXN_LEAVE] = handle_leave,	  [TXN_EXECUTE] = uroce_txn_handle_batches,
		[TXN_FENCE] = handle_fence,	  [TXN_REPLAY] = handle_replay};
	int error;

	TAILQ_INIT(&node->jobs);
	if ((error = uroce_conn_pool_open(&node->pool, node->fabric, POOL_SIZE)) != 0)
		return error;
	uroce_conn_pool_get(&node->pool, TXN_WORD, &node->recovery_result);
	node->rpc = uroce_rpc_server_create(
		node->fabric,
		&(struct uroce_rpc_server_conf){node->conf.port, .lease_ms = node->conf.lease_ms,
						.on_closed = on_closed, .arg = node});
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
		conf->port != 0 ? conf->port : UROCE_TXN_PORT, workers, conf->lease_ms,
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
	drop_tables(node);
	uroce_txn_drop_jobs(node);
	if (node->rpc != NULL)
		uroce_rpc_server_destroy(node->rpc);
	uroce_conn_pool_close(&node->pool);
	free(node);
}

const struct uroce_txn_node_stats *
uroce_txn_node_stats(const struct uroce_txn_node *node)
{
	return &node->stats;
}
