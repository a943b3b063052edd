/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The operations of a hashed or an ordered table. An index is made of records like any others, so
 * it is locked, logged, replicated and recovered with the data, under every protocol.
 */

#ifndef UROCE_TXN_TABLE_H
#define UROCE_TXN_TABLE_H

#include "txn/txn.h"

/* Where a key is, or would be. It is valid until the transaction's next change. */
struct txn_place {
	struct txn_entry *entry;
	uint8_t *value; /* NULL if the key is absent */
};

struct txn_index {
	/*
	 * Follows the index as far as the records fetched so far allow, and wants the next ones. It
	 * never waits. Returns true once `place` is set, and ready for the key's intent.
	 */
	bool (*locate)(struct uroce_txn *txn, struct txn_key *key, struct txn_place *place);
	/* These may wait, and abort. The first returns room for the value, or NULL. */
	uint8_t *(*insert)(struct uroce_txn *txn, const struct txn_key *key,
			   struct txn_place place);
	void (*remove)(struct uroce_txn *txn, const struct txn_key *key, struct txn_place place);
};

extern const struct txn_index uroce_txn_hash_index, uroce_txn_tree_index;

static inline uint32_t
txn_first_array(const struct uroce_txn *txn, uint32_t table)
{
	return txn->worker->layout.first_arrays[table];
}

/* Wants a record on an index's behalf. Returns it only if it is ready. */
static inline struct txn_entry *
txn_visit(struct uroce_txn *txn, uint32_t array, uint64_t row, enum uroce_txn_intent intent)
{
	uint32_t before = txn->now.entries;
	struct txn_entry *entry = uroce_txn_want_record(txn, array, row, intent);

	if (txn->now.entries != before)
		entry->is_signpost = true;
	return entry != NULL && !entry->is_wanted ? entry : NULL;
}

static inline void
txn_index_conflict(struct uroce_txn *txn)
{
	txn_conflict(txn, "a conflict: an index has changed as it was read");
}

/* table.c. Fetches all that is wanted, and all that the wanted keys lead to. */
bool uroce_txn_fetch_all(struct uroce_txn *txn);
void uroce_txn_abort_as_full(struct uroce_txn *txn, uint32_t table);

/* tree.c. Returns the number found. */
uint32_t uroce_txn_scan_tree(struct uroce_txn *txn, uint32_t table, uint64_t first, uint64_t last,
			     uint32_t limit, uint64_t *keys, uint8_t *values);

#endif
