/* SPDX-License-Identifier: BSD-3-Clause */

/* The read and write locks that one worker owns, in aura. Nobody waits for one. */

#ifndef UROCE_TXN_LOCK_TABLE_H
#define UROCE_TXN_LOCK_TABLE_H

#include <sys/queue.h>

#include "txn/txn.h"

#define TXN_LOCK_BUCKETS 8192
/* A holder is a transaction: its worker's index in the plan, and its own in that worker. */
#define TXN_HOLDERS (UROCE_TXN_MAX_OWNERS * UROCE_TXN_MAX_INFLIGHT)

/* All zeros is an empty table. */
struct txn_lock_table {
	LIST_HEAD(, txn_grant) buckets[TXN_LOCK_BUCKETS];
	struct txn_grant *held[TXN_HOLDERS], *unused;
};

/* Returns false if another holder is in the way, or there is no memory. */
bool uroce_txn_grant(struct txn_lock_table *table, uint32_t holder, uint64_t record,
		     enum txn_lock_mode mode);
void uroce_txn_revoke(struct txn_lock_table *table, uint32_t holder);
/* Revokes everything, and frees the table's memory. */
void uroce_txn_empty_lock_table(struct txn_lock_table *table);

#endif
