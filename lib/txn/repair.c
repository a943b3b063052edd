/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Giving shards their copies again. The leader recruits a machine for a node that is down. That
 * machine joins as a backup, copies what was written before, and then asks to be live.
 */
#include "txn/node.h"

#define RECRUIT_TIMEOUT_MS 250
#define RECRUIT_PAUSE_NS (200 * UROCE_MS)
#define COPY_SIZE (64 * 1024)

static bool
is_in_use(const struct uroce_txn_node *node, const struct txn_address *at)
{
	for (uint32_t i = 0; i < node->catalog.node_count; i++)
		if (node->config.members[i].state != TXN_DOWN &&
		    memcmp(&node->config.members[i].at, at, sizeof(*at)) == 0)
			return true;
	return false;
}

static bool
recruit_at(struct uroce_txn_node *node, uint32_t index, const struct txn_address *at)
{
	struct txn_recruitment asked = {node->catalog, node->config, index, uroce_random64()};
	struct node_failover *failover = &node->failover;
	int error;

	if (is_in_use(node, at) || (failover->candidate = uroce_txn_client_of(node, at)) == NULL)
		return false;
	error = uroce_txn_call_from(node, &failover->repair, failover->candidate,
				    (struct uroce_rpc_call){TXN_RECRUIT, &asked,
							    .len = sizeof(asked),
							    .timeout_ms = RECRUIT_TIMEOUT_MS},
				    NULL, 0);
	uroce_rpc_client_destroy(failover->candidate);
	failover->candidate = NULL;
	if (error != 0 || node->config.number != asked.config.number)
		return false;
	uroce_txn_propose(node, index, (struct txn_member){*at, asked.incarnation, TXN_FILLING});
	return true;
}

/* The spares come first. Any address of the definition may have a restarted node. */
static void
recruit(void *arg)
{
	struct uroce_txn_node *node = arg;
	const struct txn_catalog *catalog = &node->catalog;
	uint32_t index = 0;

	while (index < catalog->node_count && node->config.members[index].state != TXN_DOWN)
		index++;
	for (uint32_t i = 0;
	     index < catalog->node_count && i < catalog->spare_count + catalog->node_count; i++)
		if (node->config.members[index].state != TXN_DOWN ||
		    recruit_at(node, index,
			       i < catalog->spare_count
				       ? &catalog->spares[i]
				       : &catalog->nodes[i - catalog->spare_count]))
			return;
	uroce_txn_pause(node, &node->failover.repair, RECRUIT_PAUSE_NS);
}

int
uroce_txn_serve_recruit(struct uroce_txn_node *node, struct uroce_rpc_request *request)
{
	struct txn_recruitment asked = *(const struct txn_recruitment *)request->data;
	int error;

	if (node->store == NULL || asked.config.number == 0)
		return uroce_fail(EOPNOTSUPP, "the node has no store");
	if (node->catalog.generation == asked.catalog.generation)
		uroce_txn_hear_of(node, &asked.config);
	if (node->catalog.generation != 0 &&
	    (node->catalog.generation != asked.catalog.generation || uroce_txn_is_member(node) ||
	     node->failover.is_removed || asked.config.number < node->config.number))
		return uroce_fail(EBUSY, "the node has tables");
	if ((error = uroce_txn_check_room(node, &asked.catalog, asked.self)) != 0 ||
	    (error = uroce_txn_make_tables(node, &asked.catalog, asked.self)) != 0)
		return error;
	node->config = node->failover.newest = asked.config;
	node->incarnation = asked.incarnation;
	node->members_found = node->catalog.node_count;
	uroce_rpc_finish(request, 0);
	return 0;
}

int
uroce_txn_serve_copy(struct uroce_txn_node *node, struct uroce_rpc_request *request)
{
	const struct txn_copy_request asked = *(const struct txn_copy_request *)request->data;

	if (asked.generation != node->catalog.generation || asked.number != node->config.number ||
	    !node->is_active || asked.len > COPY_SIZE ||
	    !node_has_range(node, TXN_DATA, asked.offset, asked.len))
		return uroce_fail(EAGAIN, "the configuration has changed");
	uroce_rpc_reply(request, node_word(node, TXN_DATA, asked.offset), asked.len);
	return 0;
}

/*
 * Workers write this backup too, always while the primary is locked, and a store of ours could mix
 * with such a write. So a record is done only when a later reading of the primary, unlocked, shows
 * that ours is the same or newer. Returns whether it is.
 */
static bool
take_record(uint8_t *own, uint8_t *primary, uint32_t size)
{
	uint64_t word = *txn_word_of(primary, size);

	if ((word & TXN_LOCKED) || !txn_is_whole((void *)primary, size, word))
		return false;
	if (word == 0 ||
	    (__atomic_load_n(txn_word_of(own, size), __ATOMIC_ACQUIRE) & TXN_VERSION) >
		    (word & TXN_VERSION) ||
	    memcmp(own, primary, size) == 0)
		return true;
	memcpy(own, primary, size);
	return false;
}

/* Returns false if the configuration has changed. */
static bool
fill_records(struct uroce_txn_node *node, const struct txn_array *array, uint32_t copy,
	     uint64_t first, uint64_t number)
{
	uint32_t shard = (node->self + node->catalog.node_count - copy) % node->catalog.node_count;
	struct txn_shard source = txn_shard_of(&node->catalog, &node->config, shard);
	uint32_t count = UROCE_MIN(COPY_SIZE / array->size, array->slots - first), left = count;
	struct txn_copy_request asked = {node->catalog.generation, number,
					 txn_offset_of(array, source.copies[0], first),
					 (uint64_t)count * array->size};
	uint8_t *own = (uint8_t *)node_word(node, TXN_DATA, txn_offset_of(array, copy, first));
	_Alignas(uint64_t) uint8_t records[COPY_SIZE];
	bool is_done[COPY_SIZE / UROCE_CACHE_LINE] = {false};

	while (left != 0 && node->config.number == number) {
		if (uroce_txn_call_from(
			    node, &node->failover.repair, uroce_txn_peer(node, source.nodes[0]),
			    (struct uroce_rpc_call){TXN_COPY, &asked, .len = sizeof(asked),
						    .timeout_ms = NODE_CALL_TIMEOUT_MS},
			    records, asked.len) != 0) {
			uroce_txn_pause(node, &node->failover.repair, UROCE_MS);
			continue;
		}
		for (size_t i = 0; i < count && node->config.number == number; i++) {
			if (!is_done[i] && take_record(own + i * array->size,
						       records + i * array->size, array->size)) {
				is_done[i] = true;
				left--;
			}
		}
	}
	return node->config.number == number;
}

static void
fill(void *arg)
{
	struct uroce_txn_node *node = arg;
	struct txn_member own = node->config.members[node->self];
	uint64_t number = node->config.number;

	for (uint32_t i = 0; i < node->layout.array_count; i++) {
		const struct txn_array *array = &node->layout.arrays[i];

		for (uint32_t copy = 0; copy < node->catalog.replicas; copy++)
			for (uint64_t slot = 0; slot < array->slots;
			     slot += COPY_SIZE / array->size)
				if (!fill_records(node, array, copy, slot, number))
					return;
	}
	own.state = TXN_LIVE;
	uroce_txn_propose(node, node->self, own);
}

/* A recruit has missed the membership check, which is where the others get their loopback QPs. */
static void
call_self(void *arg)
{
	struct uroce_txn_node *node = arg;
	const struct txn_identity self = {node->catalog.generation, node->self};

	if (uroce_txn_call_from(node, &node->failover.repair, uroce_txn_peer(node, node->self),
				(struct uroce_rpc_call){TXN_IDENTIFY, &self, .len = sizeof(self)},
				NULL, 0) == 0)
		uroce_txn_create_loopback(node);
	uroce_txn_forget_peer(node, node->self);
}

void
uroce_txn_start_repair(struct uroce_txn_node *node)
{
	const struct txn_config *config = &node->config;
	bool has_vacancy = false;

	if (node->failover.repair.body == NULL && node_lacks_loopback(node))
		uroce_fiber_start(&node->failover.repair, call_self, node);
	if (node->failover.repair.body != NULL || !node->is_active)
		return;
	for (uint32_t i = 0; i < node->catalog.node_count; i++)
		has_vacancy |= config->members[i].state == TXN_DOWN;
	if (config->members[node->self].state == TXN_FILLING)
		uroce_fiber_start(&node->failover.repair, fill, node);
	else if (has_vacancy && txn_leader_of(config) == node->self)
		uroce_fiber_start(&node->failover.repair, recruit, node);
}
