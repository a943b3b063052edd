/* SPDX-License-Identifier: BSD-3-Clause */

/* The stores that can hold the memory nodes' configuration: etcd, or an SQLite database. */

#ifndef UROCE_BENCH_TXN_STORE_H
#define UROCE_BENCH_TXN_STORE_H

#include "common/options.h"
#include "txn/store.h"

/* A database in memory, which the nodes of one process share. */
#define TXN_STORE_IN_PROCESS "file:/uroce-txn?vfs=memdb"
/* A store that takes longer counts as unreachable. */
#define TXN_STORE_TIMEOUT_MS 1000

/*
 * Gives a node the store at `where`: etcd's URLs, a database's path, or "none". NULL is a database
 * in the user's runtime directory, which the node can do without. Exits on a failure.
 */
struct txn_store *txn_store_open(struct uroce_txn_node *node, const char *where);
/* Takes the value of --store, into a const char *. */
cli_take_fn txn_take_store;
/* After the node has been destroyed. `store` may be NULL. */
void txn_store_close(struct txn_store *store);

/* As a store's `swap`, but these block. `*state` is theirs, and starts as NULL. */
int txn_etcd_swap(const char *urls, void **state, uint64_t generation, struct txn_config *config);
int txn_sqlite_swap(const char *path, void **state, uint64_t generation, struct txn_config *config);
void txn_etcd_close(void *state);
void txn_sqlite_close(void *state);

#endif
