/* SPDX-License-Identifier: BSD-3-Clause */

/* After DrTM+H: each round goes the way that suits it, by its size and by recent conflicts. */
#include "txn/txn.h"

#define HOT 0.1 /* of transactions have met a lock */
#define FEW_RECORDS 4

static bool
is_hot(const struct uroce_txn *txn)
{
	return txn->worker->contention > HOT;
}

static enum txn_how
choose(const struct uroce_txn *txn)
{
	if (!is_hot(txn))
		return txn->op_count <= txn->worker->conf.few_ops ? TXN_CHAINED : TXN_REQUESTED;
	for (uint32_t i = 0; i < txn->op_count; i++)
		if (txn->ops[i].wire.is_gated)
			return TXN_QUEUED;
	return TXN_REQUESTED;
}

/* A hot record would seldom last until its validation, so a small transaction locks what it reads.
 */
static void
fetch(struct uroce_txn *txn)
{
	for (uint32_t i = 0;
	     is_hot(txn) && txn->entry_count <= FEW_RECORDS && i < txn->wanted_count; i++)
		if (txn->wanted[i]->intent == UROCE_TXN_TO_READ)
			txn->wanted[i]->intent = UROCE_TXN_TO_UPDATE;
	uroce_txn_fetch_and_lock(txn);
}

const struct txn_protocol uroce_txn_hybrid = {
	.choose = choose, .locks_early = true, .fetch = fetch, .commit = uroce_txn_commit_locked};
