/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Modelled on DrTM+H: each round trip is one-sided or an RPC, by its size and by recent contention.
 */
#include "txn/txn.h"

#define HOT 0.1 /* the share of recent transactions that met a lock */
#define FEW_RECORDS 4

static bool
is_hot(const struct uroce_txn *txn)
{
	return txn->worker->contention > HOT;
}

/* Only a transaction that holds no lock yet waits for one, so there is no deadlock. */
static enum txn_send_mode
choose_mode(const struct uroce_txn *txn)
{
	if (!is_hot(txn))
		return txn->op_count <= txn->worker->conf.few_ops ? TXN_ONE_SIDED : TXN_RPC;
	for (uint32_t i = 0; !txn->now.holds_locks && i < txn->op_count; i++)
		if (txn->ops[i].wire.needs_unlocked)
			return TXN_RPC_WAITING;
	return TXN_RPC;
}

/*
 * A hot record would seldom stay unchanged until its validation. So a small transaction that writes
 * also locks what it reads, except for records that it has never seen updated.
 */
static void
lock_reads(struct uroce_txn *txn)
{
	bool writes = false;

	FOR_EACH_WANTED(entry, txn)
	writes |= entry->intent != UROCE_TXN_TO_READ;
	FOR_EACH_WANTED(entry, txn)
	if (writes && (entry->word & TXN_VERSION) > 1 && !entry->is_signpost)
		entry->intent = UROCE_MAX(entry->intent, UROCE_TXN_TO_UPDATE);
}

static void
fetch(struct uroce_txn *txn)
{
	if (is_hot(txn) && txn->now.entries <= FEW_RECORDS)
		lock_reads(txn);
	uroce_txn_fetch_and_lock(txn);
}

const struct txn_protocol uroce_txn_hybrid = {.choose_mode = choose_mode,
					      .locks_early = true,
					      .fetch = fetch,
					      .commit = uroce_txn_commit_locked};
