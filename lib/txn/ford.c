/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Modelled on FORD: one-sided. A lock is sent together with its READ, and a commit takes at most
 * three round trips.
 */
#include "txn/txn.h"

/*
 * Without masked atomics a CAS must guess the version. Each miss returns the version to try next.
 */
#define MAX_GUESSES 4

void
uroce_txn_fetch_and_lock(struct uroce_txn *txn)
{
	for (int guesses = 0;; guesses++) {
		for (uint32_t i = 0; i < txn->wanted_count; i++) {
			struct txn_entry *entry = txn->wanted[i];

			bool locks = entry->intent != UROCE_TXN_TO_READ && entry->is_located &&
				     !entry->is_locked;

			if (locks)
				uroce_txn_add_lock(txn, entry);
			/*
			 * An insert needs no READ of an absent record: the lock returns its word.
			 */
			if (!entry->is_fetched && !(locks && entry->intent == UROCE_TXN_TO_INSERT &&
						    !(entry->word & TXN_PRESENT)))
				uroce_txn_add_read(txn, entry);
		}
		if (txn->op_count == 0)
			return;
		if (guesses == MAX_GUESSES) {
			txn->op_count = txn->op_nodes = 0;
			txn_set_aborted(txn,
					uroce_fail(EAGAIN, "a conflict: a record keeps changing"));
		}
		if (!uroce_txn_round_trip(txn))
			return;
	}
}

void
uroce_txn_commit_locked(struct uroce_txn *txn)
{
	bool must_validate;

	/*
	 * The log has no effect without its commit record, so it need not wait for the validation.
	 */
	uroce_txn_add_validation(txn);
	must_validate = txn->op_count != 0;
	uroce_txn_add_log(txn);

	if ((must_validate || __builtin_popcount(txn->logged_nodes) > 1) &&
	    !uroce_txn_round_trip(txn))
		return;

	/* Backups come first. Once a primary is unlocked, the next writer could overtake them. */
	uroce_txn_add_commit_records(txn);
	uroce_txn_add_backups(txn);
	if (txn->worker->catalog.replicas > 1 && !uroce_txn_round_trip(txn))
		return;

	uroce_txn_add_primaries(txn, true);
	uroce_txn_add_unlocks(txn, true);
	uroce_txn_round_trip(txn);
}

const struct txn_protocol uroce_txn_ford = {TXN_ONE_SIDED, .locks_early = true,
					    .fetch = uroce_txn_fetch_and_lock,
					    .commit = uroce_txn_commit_locked};
