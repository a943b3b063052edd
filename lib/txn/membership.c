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
static int
create_loopback(struct uroce_txn_node *node)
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
		error = create_loopback(node);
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

void
uroce_txn_continue_membership_check(struct uroce_txn_node *node)
{
	if (node->members_found < node->catalog.node_count) {
		identify_next(node);
		return;
	}
	/* A node has no other use for a session with itself. */
	uroce_rpc_client_destroy(node->peers[node->self]);
	node->peers[node->self] = NULL;
	uroce_rpc_finish(node->membership_check, 0);
	node->membership_check = NULL;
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
