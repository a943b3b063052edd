/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Failover, after FaRM. Nodes exchange heartbeats. One that has heard nothing from another for the
 * lease asks the store for a configuration without it. A node that learns of a new configuration:
 *
 *   1. fences all its workers, and recovers them as if they had died, among the new members alone.
 *      That decides the transactions in flight, and brings the backups up to date;
 *   2. waits until each has said that it has stopped, or its lease has run out. Until then it could
 *      read from a node that has only been paused, and take the old data for current;
 *   3. says in its heartbeats that it has settled. When all members have, workers may join again.
 *
 * A node that is not in the new configuration empties itself, and is a spare from then on.
 */
#include "txn/node.h"

#define SETTLING_HEARTBEAT_NS UROCE_MS
#define RETRY_NS (100 * UROCE_MS)
/* A longer gap between two polls is our own pause, and not the others' silence. */
#define LONGEST_STEP_NS (2 * NODE_HEARTBEAT_NS)

static bool
is_other_member(const struct uroce_txn_node *node, uint32_t index)
{
	return index != node->self && node->config.members[index].state != TXN_DOWN;
}

bool
uroce_txn_is_member(const struct uroce_txn_node *node)
{
	const struct txn_member *own = &node->config.members[node->self];

	return own->state != TXN_DOWN && own->incarnation == node->incarnation;
}

/* The next poll adopts it, since a callback cannot end sessions. */
void
uroce_txn_hear_of(struct uroce_txn_node *node, const struct txn_config *config)
{
	if (config->number > node->failover.newest.number)
		node->failover.newest = *config;
}

static struct txn_heartbeat
own_heartbeat(const struct uroce_txn_node *node)
{
	return (struct txn_heartbeat){node->catalog.generation, node->self, node->incarnation,
				      node->failover.has_settled, node->config};
}

static void
take_heartbeat(struct uroce_txn_node *node, const struct txn_heartbeat *heartbeat)
{
	uint32_t sender = heartbeat->sender % UROCE_TXN_MAX_NODES;
	struct node_watch *watch = &node->failover.watches[sender];

	uroce_txn_hear_of(node, &heartbeat->config);
	if (node->config.members[sender].incarnation != heartbeat->incarnation)
		return;
	watch->silence_ns = node->failover.solitude_ns = 0;
	if (heartbeat->has_settled)
		watch->settled = UROCE_MAX(watch->settled, heartbeat->config.number);
}

int
uroce_txn_serve_heartbeat(struct uroce_txn_node *node, struct uroce_rpc_request *request)
{
	const struct txn_heartbeat heartbeat = *(const struct txn_heartbeat *)request->data;
	struct txn_heartbeat own = own_heartbeat(node);

	if (heartbeat.generation != node->catalog.generation)
		return uroce_fail(ENODATA, "the node does not have those tables");
	take_heartbeat(node, &heartbeat);
	uroce_rpc_reply(request, &own, sizeof(own));
	return 0;
}

static void
on_heartbeat(void *arg, int error, const void *reply, uint32_t len)
{
	struct node_watch *watch = arg;

	watch->is_calling = false;
	if (error == 0 && len == sizeof(struct txn_heartbeat))
		take_heartbeat(watch->node, reply);
	/* Its memory has gone, so there is no need to wait for it. */
	watch->has_ended |= error == ENODATA || error == ESTALE;
}

static void
send_heartbeats(struct uroce_txn_node *node)
{
	const struct txn_heartbeat own = own_heartbeat(node);

	for (uint32_t i = 0; i < node->catalog.node_count; i++) {
		struct node_watch *watch = &node->failover.watches[i];
		struct uroce_rpc_client *peer;

		if (!is_other_member(node, i) || watch->is_calling ||
		    (peer = uroce_txn_peer(node, i)) == NULL)
			continue;
		watch->node = node;
		watch->is_calling =
			uroce_rpc_start(peer, &(struct uroce_rpc_call){
						      TXN_HEARTBEAT, &own, .len = sizeof(own),
						      .timeout_ms = NODE_CALL_TIMEOUT_MS,
						      .done = on_heartbeat, .arg = watch}) == 0;
	}
}

static void
note_primaries(struct uroce_txn_node *node)
{
	for (uint32_t shard = 0; shard < node->catalog.node_count; shard++) {
		struct txn_shard copies = txn_shard_of(&node->catalog, &node->config, shard);

		if (copies.count != 0 && copies.nodes[0] == node->self)
			node->lockable_copies |= 1 << copies.copies[0];
	}
}

void
uroce_txn_activate(struct uroce_txn_node *node)
{
	uint64_t *counter = node_word(node, TXN_LOG, 0);

	*counter = UROCE_MAX(*counter, node->config.number << TXN_COUNTER_SHIFT);
	node->lockable_copies = 0;
	note_primaries(node);
	node->is_active = true;
}

static void
adopt(struct uroce_txn_node *node)
{
	struct node_failover *failover = &node->failover;
	const struct txn_config *next = &failover->newest;

	for (uint32_t i = 0; i < node->catalog.node_count; i++) {
		if (next->members[i].state != TXN_DOWN &&
		    next->members[i].incarnation == node->config.members[i].incarnation)
			continue;
		uroce_txn_forget_peer(node, i);
		failover->watches[i] = (struct node_watch){0};
	}
	node->config = *next;
	node->is_active = failover->has_settled = failover->is_proposing = false;
	failover->obstacle.error = 0;
	failover->heartbeat_ns = 0;
	node->stats.configuration = next->number;
	for (uint32_t slot = 0; slot < node->conf.workers; slot++)
		if (node->worker_slots[slot].state == WORKER_LIVE)
			uroce_rpc_dismiss(node->rpc, node->worker_slots[slot].client);
	free(node->planner);
	node->planner = NULL;
	failover->is_removed = !uroce_txn_is_member(node);
}

static void
settle(struct uroce_txn_node *node, uint64_t now_ns)
{
	struct node_failover *failover = &node->failover;
	bool all_have_settled = true;

	if (!failover->has_settled) {
		if (node->stats.workers != 0 || now_ns < node->leases_end_ns ||
		    node_lacks_loopback(node))
			return;
		for (uint32_t slot = 0; slot < node->conf.workers; slot++)
			if (now_ns < node->worker_slots[slot].lease_end_ns)
				return;
		failover->has_settled = true;
		failover->heartbeat_ns = 0;
	}
	for (uint32_t i = 0; i < node->catalog.node_count; i++)
		all_have_settled &= !is_other_member(node, i) ||
				    failover->watches[i].settled == node->config.number;
	if (all_have_settled)
		uroce_txn_activate(node);
}

void
uroce_txn_propose(struct uroce_txn_node *node, uint32_t index, struct txn_member member)
{
	struct node_failover *failover = &node->failover;

	if (!failover->is_proposing) {
		failover->proposal = node->config;
		failover->proposal.number++;
		failover->proposal.members[index] = member;
	}
	failover->is_proposing = true;
}

/*
 * A node that hears nobody is more likely the one that is cut off. It waits for a second lease, so
 * that the others come first.
 */
static void
suspect(struct uroce_txn_node *node)
{
	struct node_failover *failover = &node->failover;
	uint64_t lease_ns = node_lease_ns(node) + NODE_HEARTBEAT_NS;
	struct txn_config next = node->config;
	bool has_suspect = false;

	if (failover->solitude_ns > lease_ns / 2)
		lease_ns *= 2;
	for (uint32_t i = 0; i < node->catalog.node_count; i++) {
		if (is_other_member(node, i) && (failover->watches[i].has_ended ||
						 failover->watches[i].silence_ns > lease_ns)) {
			next.members[i].state = TXN_DOWN;
			has_suspect = true;
		}
	}
	if (!has_suspect || failover->obstacle.error == ENOTRECOVERABLE)
		failover->obstacle.error = 0;
	for (uint32_t shard = 0; has_suspect && shard < node->catalog.node_count; shard++) {
		if (txn_shard_of(&node->catalog, &next, shard).count == 0) {
			uroce_failure_keep(&failover->obstacle,
					   uroce_fail(ENOTRECOVERABLE,
						      "shard %u has no copy left within reach: its "
						      "nodes have ended, or are cut off",
						      shard));
			return;
		}
	}
	next.number++;
	failover->proposal = next;
	failover->is_proposing = has_suspect;
}

static void
ask_store(struct uroce_txn_node *node, uint64_t now_ns)
{
	struct node_failover *failover = &node->failover;
	struct txn_config config = failover->proposal;
	int error = node->store->swap(node->store, node->catalog.generation, &config);

	if (error == EINPROGRESS)
		return;
	failover->is_proposing = false;
	if (error == 0 && config.origin == node->config.origin &&
	    config.number > node->config.number) {
		uroce_txn_hear_of(node, &config);
		return;
	}
	if (error == 0)
		uroce_set_error(ESTALE, "the store has lost the configuration");
	uroce_failure_keep(&failover->obstacle,
			   uroce_fail(ENOLINK, "a node is lost, and cannot be replaced: %s",
				      uroce_last_error()));
	failover->retry_ns = now_ns + RETRY_NS;
}

void
uroce_txn_poll_failover(struct uroce_txn_node *node)
{
	struct node_failover *failover = &node->failover;
	uint64_t now_ns = node->fabric->now_ns(node->fabric);

	if (failover->newest.number > node->config.number && !failover->is_removed)
		adopt(node);
	if (failover->is_removed && TAILQ_EMPTY(&node->jobs))
		uroce_txn_drop_tables(node);
	if (node->config.number == 0 || !uroce_txn_is_member(node))
		return;
	if (!node->is_active)
		settle(node, now_ns);
	if (now_ns >= failover->heartbeat_ns) {
		uint64_t step_ns = UROCE_MIN(now_ns - failover->stepped_ns, LONGEST_STEP_NS);

		failover->stepped_ns = now_ns;
		failover->heartbeat_ns =
			now_ns + (node->is_active ? NODE_HEARTBEAT_NS : SETTLING_HEARTBEAT_NS);
		failover->solitude_ns += step_ns;
		for (uint32_t i = 0; i < node->catalog.node_count; i++)
			failover->watches[i].silence_ns += is_other_member(node, i) ? step_ns : 0;
		send_heartbeats(node);
		if (!failover->is_proposing && now_ns >= failover->retry_ns)
			suspect(node);
		if (!failover->is_proposing && now_ns >= failover->retry_ns)
			uroce_txn_start_repair(node);
	}
	if (failover->is_proposing)
		ask_store(node, now_ns);
	uroce_fiber_resume(&failover->repair);
}
