/* SPDX-License-Identifier: BSD-3-Clause */

/* A node's calls to other nodes. */
#include "txn/node.h"

/* A heartbeat, a recovery's call and a repair's can be in flight together. */
#define CREDITS 4

struct uroce_rpc_client *
uroce_txn_client_of(struct uroce_txn_node *node, const struct txn_address *at)
{
	char address[sizeof(at->address) + 1] = "";

	memcpy(address, at->address, sizeof(at->address));
	return uroce_rpc_client_create(
		node->fabric, &(struct uroce_rpc_client_conf){address, at->port, .credits = CREDITS,
							      .transfers = 1});
}

struct uroce_rpc_client *
uroce_txn_peer(struct uroce_txn_node *node, uint32_t index)
{
	if (node->peers[index] == NULL)
		node->peers[index] = uroce_txn_client_of(node, &node->config.members[index].at);
	return node->peers[index];
}

void
uroce_txn_forget_peer(struct uroce_txn_node *node, uint32_t index)
{
	if (node->peers[index] != NULL)
		uroce_rpc_client_destroy(node->peers[index]);
	node->peers[index] = NULL;
}

void
uroce_txn_pause(struct uroce_txn_node *node, struct fiber *fiber, uint64_t ns)
{
	for (uint64_t until_ns = node->fabric->now_ns(node->fabric) + ns;
	     node->fabric->now_ns(node->fabric) < until_ns;)
		uroce_fiber_yield(fiber, NULL);
}

int
uroce_txn_call_from(struct uroce_txn_node *node, struct fiber *fiber,
		    struct uroce_rpc_client *client, struct uroce_rpc_call call, void *reply,
		    uint32_t len)
{
	struct txn_wait wait = {1, .reply = reply, len};
	int error;

	call.done = uroce_txn_end_wait;
	call.arg = &wait;
	if ((error = client != NULL ? uroce_rpc_start(client, &call) : ENOMEM) != 0)
		return error;
	uroce_fiber_yield(fiber, &wait.count);
	return wait.failure.error;
}
