/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A configuration says which machine is each of the catalog's nodes now, and so which copies of
 * each shard exist. Configurations are numbered, and a store decides which one follows another.
 */

#ifndef UROCE_TXN_CONFIG_H
#define UROCE_TXN_CONFIG_H

#include "txn/layout.h"

enum txn_member_state {
	TXN_DOWN,
	TXN_FILLING, /* it is sent each new write, as a backup, while it copies the old ones */
	TXN_LIVE,
};

struct txn_config {
	uint64_t number; /* from 1; or 0 in a cluster without failover */
	uint64_t origin; /* random: nodes that get the same one from their stores share a store */
	struct txn_member {
		struct txn_address at;
		/* Tells apart the memories that have been this node. One that has left never
		 * returns. */
		uint64_t incarnation;
		uint64_t state;
	} members[UROCE_TXN_MAX_NODES];
};

/* The copies of one shard. The first is the primary, unless there is none. */
struct txn_shard {
	uint8_t count;
	uint8_t nodes[UROCE_TXN_MAX_REPLICAS], copies[UROCE_TXN_MAX_REPLICAS];
};

static inline struct txn_shard
txn_shard_of(const struct txn_catalog *catalog, const struct txn_config *config, uint32_t shard)
{
	struct txn_shard found = {0};

	for (uint64_t state = TXN_LIVE; state > TXN_DOWN; state--) {
		for (uint32_t copy = 0; copy < catalog->replicas; copy++) {
			uint32_t node = (shard + copy) % catalog->node_count;

			if (config->members[node].state != state)
				continue;
			found.nodes[found.count] = node;
			found.copies[found.count++] = copy;
		}
		if (found.count == 0)
			break;
	}
	return found;
}

/* The first live node. It hands out worker slots, has the counter, and recruits spares. */
static inline uint32_t
txn_leader_of(const struct txn_config *config)
{
	uint32_t node = 0;

	while (node < UROCE_TXN_MAX_NODES - 1 && config->members[node].state != TXN_LIVE)
		node++;
	return node;
}

static inline struct txn_config
txn_first_config(const struct txn_catalog *catalog)
{
	struct txn_config config = {0};

	for (uint32_t i = 0; i < catalog->node_count; i++)
		config.members[i] =
			(struct txn_member){catalog->nodes[i], catalog->generation, TXN_LIVE};
	return config;
}

#endif
