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
		FOR_EACH_WANTED(entry, txn)
		{
			bool locks = entry->intent != UROCE_TXN_TO_READ && !entry->is_locked;

			if (entry->is_queued)
				continue;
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
uroce_txn_log_and_install(struct uroce_txn *txn)
{
	bool must_validate = txn->op_count != 0;

	/*
	 * The log has no effect without its commit record, so it need not wait for the validation.
	 */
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

void
uroce_txn_commit_locked(struct uroce_txn *txn)
{
	uroce_txn_add_validation(txn);
	uroce_txn_log_and_install(txn);
}

/*
 * The transaction is serialized at the start of this round trip, so the validations and the unlocks
 * may run in any order.
 */
void
uroce_txn_confirm_reads(struct uroce_txn *txn)
{
	if (txn->now.entries > 1)
		uroce_txn_add_validation(txn);
	uroce_txn_add_unlocks(txn, false);
	uroce_txn_round_trip(txn);
}

/* The outcome stands even if this fails, because the nodes then free the locks. */
void
uroce_txn_unlock(struct uroce_txn *txn)
{
	int error = txn->failure.error;

	if (txn_is_cut_off(txn))
		return;
	uroce_txn_add_unlocks(txn, false);
	uroce_txn_round_trip(txn);
	txn->failure.error = error == 0 ? 0 : txn->failure.error;
}

const struct txn_protocol uroce_txn_ford = {TXN_ONE_SIDED, .locks_early = true,
					    .fetch = uroce_txn_fetch_and_lock,
					    .commit = uroce_txn_commit_locked};
