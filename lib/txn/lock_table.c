/* SPDX-License-Identifier: BSD-3-Clause */

#include "txn/lock_table.h"

/* One holder's lock on one record. */
struct txn_grant {
	LIST_ENTRY(txn_grant) in_bucket;
	struct txn_grant *next; /* of that holder, or unused */
	uint64_t record;
	uint32_t holder, mode;
};

bool
uroce_txn_grant(struct txn_lock_table *table, uint32_t holder, uint64_t record,
		enum txn_lock_mode mode)
{
	uint32_t bucket = txn_hash(record) % TXN_LOCK_BUCKETS;
	struct txn_grant *grant;

	LIST_FOREACH(grant, &table->buckets[bucket], in_bucket)
		if (grant->record == record && grant->holder != holder &&
		    UROCE_MAX(grant->mode, mode) == TXN_EXCLUSIVE)
			return false;
	if ((grant = table->unused) != NULL)
		table->unused = grant->next;
	else if ((grant = malloc(sizeof(*grant))) == NULL)
		return false;
	*grant = (struct txn_grant){.next = table->held[holder], record, holder, mode};
	table->held[holder] = grant;
	LIST_INSERT_HEAD(&table->buckets[bucket], grant, in_bucket);
	return true;
}

void
uroce_txn_revoke(struct txn_lock_table *table, uint32_t holder)
{
	for (struct txn_grant *grant; (grant = table->held[holder]) != NULL;
	     table->unused = grant) {
		LIST_REMOVE(grant, in_bucket);
		table->held[holder] = grant->next;
		grant->next = table->unused;
	}
}

void
uroce_txn_empty_lock_table(struct txn_lock_table *table)
{
	for (uint32_t holder = 0; holder < TXN_HOLDERS; holder++)
		uroce_txn_revoke(table, holder);
	for (struct txn_grant *grant; (grant = table->unused) != NULL; free(grant))
		table->unused = grant->next;
}
