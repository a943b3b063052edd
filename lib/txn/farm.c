/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Modelled on FaRM: optimistic and one-sided. Each phase is a round trip, and each operation rings
 * a doorbell.
 */
#include "txn/txn.h"

static void
fetch(struct uroce_txn *txn)
{
	FOR_EACH_WANTED(entry, txn)
	if (!entry->is_fetched)
		uroce_txn_add_read(txn, entry);
	uroce_txn_round_trip(txn);
}

static void
commit(struct uroce_txn *txn)
{
	FOR_EACH_ENTRY(entry, txn)
		if (entry->is_written)
			uroce_txn_add_lock(txn, entry);
	if (!uroce_txn_round_trip(txn))
		return;

	uroce_txn_add_validation(txn);
	if (!uroce_txn_round_trip(txn))
		return;

	uroce_txn_add_log(txn);
	if (!uroce_txn_round_trip(txn))
		return;

	uroce_txn_add_commit_records(txn);
	uroce_txn_add_backups(txn);
	uroce_txn_add_primaries(txn, false);
	if (!uroce_txn_round_trip(txn))
		return;

	uroce_txn_add_unlocks(txn, true);
	uroce_txn_round_trip(txn);
}

const struct txn_protocol uroce_txn_farm = {TXN_UNBATCHED, .fetch = fetch, .commit = commit};
