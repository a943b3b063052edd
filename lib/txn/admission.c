/* SPDX-License-Identifier: BSD-3-Clause */

/* A node's workers: joining, renewing their leases, and leaving. */
#include "txn/node.h"

/* Each configuration starts its epochs here, since a new leader knows none of the old. */
#define EPOCH_SHIFT 20

struct worker_slot *
uroce_txn_find_worker_slot(struct uroce_txn_node *node, const struct txn_worker_id *id)
{
	return id->generation == node->catalog.generation && id->generation != 0 &&
			       id->slot < node->conf.workers
		       ? &node->worker_slots[id->slot]
		       : NULL;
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
			*wanted = (struct txn_worker_id){
				node->catalog.generation,
				UROCE_MAX(node->worker_slots[number].epoch,
					  node->config.number << EPOCH_SHIFT) +
					1,
				number, wanted->number};
			return 0;
		}
	}
	return uroce_fail(EUSERS, "the node has its limit of %u workers", node->conf.workers);
}

/* The worker counts its lease from before it asked, and its clock may be a little slower. */
static void
renew(struct uroce_txn_node *node, struct worker_slot *slot)
{
	slot->lease_end_ns = node->fabric->now_ns(node->fabric) + node_lease_ns(node) / 64 * 65;
	node->failover.solitude_ns = 0;
}

static int
check_join(struct uroce_txn_node *node, const struct txn_worker_id *id, uint64_t client)
{
	if (node->catalog.generation == 0 || node->members_found != node->catalog.node_count)
		return uroce_fail(ENODATA, "the node has no tables yet");
	if (!node->is_active || id->number != node->config.number)
		return uroce_fail(ESTALE, "the configuration is changing");
	if (id->epoch == 0 && node->self != txn_leader_of(&node->config))
		return uroce_fail(EINVAL, "the first node given was defined as node %u",
				  node->self);
	return uroce_rpc_has_client(node->rpc, client)
		       ? 0
		       : uroce_fail(ECONNRESET, "the worker has gone");
}

int
uroce_txn_serve_join(struct uroce_txn_node *node, struct uroce_rpc_request *request)
{
	struct txn_join_reply reply = {*(const struct txn_worker_id *)request->data, node->self,
				       .catalog = node->catalog};
	int error = check_join(node, &reply.id, request->client);
	struct worker_slot *slot;

	if (error != 0 ||
	    (reply.id.epoch == 0 && (error = choose_worker_slot(node, &reply.id)) != 0))
		return error;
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
	node->leases_end_ns = UROCE_MAX(node->leases_end_ns, slot->lease_end_ns);
	*slot = (struct worker_slot){WORKER_LIVE, reply.id.epoch, request->client,
				     .recovered_epoch = slot->recovered_epoch, slot->recovered};
	renew(node, slot);
	for (uint32_t i = 0; i < UROCE_TXN_MAX_INFLIGHT; i++)
		*node_log_tail(node, reply.id.slot, i) = (struct txn_log_tail){0};
	for (int i = 0; i < TXN_REGIONS; i++)
		reply.regions[i] = (struct txn_remote_region){(uintptr_t)node->regions[i].bytes,
							      node->regions[i].mr->rkey};
	node->stats.workers++;
	uroce_rpc_reply(request, &reply, sizeof(reply));
	return 0;
}

static struct worker_slot *
slot_of_caller(struct uroce_txn_node *node, const struct uroce_rpc_request *request)
{
	struct worker_slot *slot = uroce_txn_find_worker_slot(node, request->data);

	return slot != NULL && slot->state == WORKER_LIVE && slot->client == request->client ? slot
											     : NULL;
}

int
uroce_txn_serve_renew(struct uroce_txn_node *node, struct uroce_rpc_request *request)
{
	struct worker_slot *slot = slot_of_caller(node, request);
	const struct uroce_failure *obstacle = &node->failover.obstacle;

	if (slot == NULL)
		return uroce_fail(ECONNRESET, "the worker has been shut out");
	if (obstacle->error != 0)
		return uroce_failure_raise(obstacle);
	renew(node, slot);
	uroce_rpc_finish(request, 0);
	return 0;
}

int
uroce_txn_serve_leave(struct uroce_txn_node *node, struct uroce_rpc_request *request)
{
	struct worker_slot *slot = slot_of_caller(node, request);

	if (slot != NULL && slot->jobs == 0) {
		slot->state = WORKER_FREE;
		slot->lease_end_ns = 0;
		node->stats.workers--;
		uroce_txn_planner_remove(node, slot - node->worker_slots);
	}
	uroce_rpc_finish(request, 0);
	return 0;
}

/* A worker that names its old id has stopped using that, so its lease need not be waited for. */
int
uroce_txn_serve_status(struct uroce_txn_node *node, struct uroce_rpc_request *request)
{
	const struct txn_worker_id old = *(const struct txn_worker_id *)request->data;
	struct worker_slot *slot = uroce_txn_find_worker_slot(node, &old);
	struct txn_status status = {node->catalog.generation,
				    node->catalog.node_count,
				    node->self,
				    node->incarnation,
				    node->is_active,
				    .config = node->config,
				    .obstacle = node->failover.obstacle};

	node->failover.solitude_ns = 0;
	if (slot != NULL && slot->epoch == old.epoch) {
		if (slot->state == WORKER_LIVE)
			uroce_rpc_dismiss(node->rpc, slot->client);
		slot->lease_end_ns = 0;
	}
	if (slot != NULL && slot->recovered_epoch == old.epoch) {
		status.has_recovered = true;
		status.commit_records = slot->recovered;
	}
	for (uint32_t i = 0; i < node->catalog.node_count; i++) {
		const struct uroce_service_route *route;

		if (node->peers[i] == NULL || uroce_rpc_client_stats(node->peers[i])->sessions == 0)
			continue;
		route = uroce_rpc_client_route(node->peers[i]);
		status.servers[i] =
			(struct txn_server_address){route->path.grh.dgid, route->qp_num};
	}
	uroce_rpc_reply(request, &status, sizeof(status));
	return 0;
}

/* The session's RC QP has been stopped by now, so its worker is fenced. */
void
uroce_txn_on_closed(void *arg, uint64_t client)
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
