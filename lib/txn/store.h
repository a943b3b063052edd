/* SPDX-License-Identifier: BSD-3-Clause */

/* Where a node keeps its cluster's configuration. A node that is given no store has no failover. */

#ifndef UROCE_TXN_STORE_H
#define UROCE_TXN_STORE_H

#include "txn/config.h"

struct txn_store {
	/*
	 * Replaces that generation's configuration by `config`, if its number is one less; number 1
	 * replaces none. Either way `config` then becomes what the store has.
	 *
	 * It never blocks. While it returns EINPROGRESS, it is called again with the same
	 * arguments, or abandoned for others. Any other errno has a reason, and the swap may have
	 * happened.
	 */
	int (*swap)(struct txn_store *store, uint64_t generation, struct txn_config *config);
	/* If it fails at the definition, the cluster goes without failover, and is not refused. */
	bool is_optional;
};

/* Before the tables are defined. The store must outlast the node, and is for it alone. */
void uroce_txn_node_use_store(struct uroce_txn_node *node, struct txn_store *store);

#endif
