/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The membership check. Before a node accepts workers, it checks that every node, itself included,
 * is at the address in the catalog. Recovery relies on that. The wrong node at an address would
 * hide a commit record, and an address where nothing listens would look like a node that has ended.
 */
#include "txn/node.h"

#define CALL_TIMEOUT_MS 8000 /* less than the caller's own timeout */

static bool
is_self(const struct uroce_txn_node *node, const struct txn_identity *wanted)
{
	return wanted->generation == node->catalog.generation && wanted->index == node->self;
}

int
uroce_txn_serve_identify(struct uroce_txn_node *node, struct uroce_rpc_request *request)
{
	if (!is_self(node, request->data))
		return uroce_fail(ENXIO, "another node answers there");
	uroce_rpc_finish(request, 0);
	return 0;
}

/* The node's own address has proved to lead here, so the route to it suits a loopback QP. */
int
uroce_txn_create_loopback(struct uroce_txn_node *node)
{
	const struct uroce_rpc_client *self = node->peers[node->self];
	uint64_t lease_ms = uroce_rpc_client_stats(self)->lease_ms;

	node->loopback = uroce_conn_loopback_create(
		node->fabric, &uroce_rpc_client_route(self)->path, NODE_LOOPBACK_OPS,
		lease_ms != UROCE_RPC_FOR_EVER ? lease_ms : 0);
	return node->loopback != NULL ? 0 : errno;
}

static void
on_identified(void *arg, int error, const void *reply, uint32_t len)
{
	struct uroce_txn_node *node = arg;
	uint32_t peer = node->members_found;

	if (error == 0 && peer == node->self && node->conf.loopback)
		error = uroce_txn_create_loopback(node);
	if (error != 0) {
		uroce_rpc_refuse(node->membership_check, error,
				 "node %u cannot reach node %u at %s: %s", node->self, peer,
				 node->catalog.nodes[peer].address, uroce_last_error());
		node->membership_check = NULL;
	} else {
		node->members_found++;
	}
	node->is_identifying = false;
}

static void
identify_next(struct uroce_txn_node *node)
{
	struct uroce_rpc_client *peer = uroce_txn_peer(node, node->members_found);
	const struct txn_identity wanted = {node->catalog.generation, node->members_found};
	struct uroce_rpc_call call = {TXN_IDENTIFY,	     &wanted,
				      .len = sizeof(wanted), .timeout_ms = CALL_TIMEOUT_MS,
				      .done = on_identified, .arg = node};
	int error;

	node->is_identifying = true;
	if ((error = peer != NULL ? uroce_rpc_start(peer, &call) : errno) != 0)
		on_identified(node, error, NULL, 0);
}

/* Each node offers a first configuration of its own. Those that share a store get the same back. */
static int
meet_store(struct uroce_txn_node *node, uint64_t *origin)
{
	struct txn_config *first = &node->failover.proposal;
	int error;

	if (node->store == NULL || node->catalog.replicas == 1)
		return 0;
	if (first->number == 0) {
		*first = node->config;
		first->number = 1;
		first->origin = uroce_random64() | 1;
	}
	error = node->store->swap(node->store, node->catalog.generation, first);
	if (error == 0)
		*origin = first->origin;
	if (error == 0 || error == EINPROGRESS)
		return error;
	first->number = 0;
	return node->store->is_optional
		       ? 0
		       : uroce_fail(ENOLINK, "node %u: %s", node->self, uroce_last_error());
}

void
uroce_txn_continue_membership_check(struct uroce_txn_node *node)
{
	uint64_t origin = 0;
	int error;

	if (node->members_found < node->catalog.node_count) {
		identify_next(node);
		return;
	}
	/* A node has no other use for a session with itself. */
	uroce_txn_forget_peer(node, node->self);
	if ((error = meet_store(node, &origin)) == EINPROGRESS)
		return;
	if (error == 0) {
		uroce_txn_activate(node);
		uroce_rpc_reply(node->membership_check, &origin, sizeof(origin));
	} else {
		node->members_found = 0;
		uroce_rpc_refuse(node->membership_check, error, "%s", uroce_last_error());
	}
	node->membership_check = NULL;
}

int
uroce_txn_serve_enable(struct uroce_txn_node *node, struct uroce_rpc_request *request)
{
	if (!is_self(node, request->data) || node->failover.proposal.number == 0)
		return uroce_fail(ENXIO, "the node has been defined by another program");
	uroce_txn_hear_of(node, &node->failover.proposal);
	/* A worker that has joined already renews no lease. */
	for (uint32_t slot = 0; node->config.number == 0 && slot < node->conf.workers; slot++)
		if (node->worker_slots[slot].state == WORKER_LIVE)
			uroce_rpc_dismiss(node->rpc, node->worker_slots[slot].client);
	if (node->config.number == 0)
		node->config = node->failover.proposal;
	node->stats.configuration = node->config.number;
	node->failover.has_settled = true;
	uroce_rpc_finish(request, 0);
	return 0;
}

int
uroce_txn_start_membership_check(struct uroce_txn_node *node, struct uroce_rpc_request *request)
{
	const struct txn_identity *wanted = request->data;

	if (!is_self(node, wanted))
		return uroce_fail(ENXIO,
				  "node %u was given twice, or has been defined by another program",
				  (unsigned int)wanted->index);
	if (node->membership_check != NULL || node->members_found == node->catalog.node_count)
		return uroce_fail(EALREADY, "the node has checked its peers already");
	node->membership_check = request;
	return 0;
}
