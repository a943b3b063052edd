/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Modelled on CREST. Each cell of a row is a record, with its own lock and version, so the round
 * trips are ford's. What this file adds is local execution among one worker's transactions.
 *
 * Those that want the same record queue for it here. When one starts to commit, it hands the lock
 * and its new value to the next, which goes on at once. That one commits after its givers, or
 * aborts with them. The record stays locked on its node until the last of them has written it.
 * Where validations have lately failed, readers queue too.
 */
#include "txn/txn.h"

/* After so many, the lock is freed for a round trip, so that other workers can have it. */
#define MAX_HANDOVERS 32
/* A program's fibers could wait for one another in ways that the queues do not show. */
#define MAX_WAIT_NS (50 * UROCE_MS)

#define FOR_EACH_TXN(other, txn, mask) \
	for (uint32_t left_ = (mask); \
	     left_ != 0 && ((other) = txn_at((txn)->worker, __builtin_ctz(left_)), true); \
	     left_ &= left_ - 1)

static struct txn_entry **
queue_of(const struct uroce_txn *txn, const struct txn_entry *entry)
{
	return &txn->worker->local_locks[txn_hash(txn_id_of(entry)) % TXN_LOCAL_LOCKS];
}

static void
hand_over(struct uroce_txn *txn, struct txn_entry *entry)
{
	struct txn_entry *next = entry->after;
	struct uroce_txn *taker;

	if (next == NULL || !txn->now.is_committing || !txn_is_active(txn) || !entry->is_locked ||
	    entry->handovers == MAX_HANDOVERS)
		return;
	taker = txn_at(txn->worker, next->txn_index);
	if (next->is_fetched && next->word != txn_next_word(entry))
		txn_conflict(taker,
			     "a conflict: a record to be written has changed since it was read");
	if (!txn_is_active(taker))
		return;
	memcpy(next->value, entry->value, txn_array_of(txn, entry)->value_size);
	next->key = entry->key;
	next->word = txn_next_word(entry);
	next->is_present = entry->is_present;
	next->handovers = entry->handovers + 1;
	next->is_fetched = next->is_locked = entry->is_passed_on = true;
	next->is_queued = false;
	taker->more.queued--;
	taker->more.givers |= 1U << txn->index;
	txn->worker->stats.handovers++;
}

static bool
follows(const struct uroce_txn *txn, const struct uroce_txn *earlier)
{
	const struct uroce_txn *other;
	uint32_t reached = txn->more.follows, seen = 0;

	while (reached != seen) {
		uint32_t fresh = reached & ~seen;

		seen = reached;
		FOR_EACH_TXN(other, txn, fresh)
		reached |= other->more.follows;
	}
	return reached >> earlier->index & 1;
}

/* Of two transactions that would wait for each other, the one that has done less aborts. */
static void
avoid_deadlock(struct uroce_txn *txn, const struct txn_entry *last)
{
	for (; last != NULL && txn_is_active(txn); last = last->before) {
		struct uroce_txn *other = txn_at(txn->worker, last->txn_index);

		if (follows(other, txn))
			txn_conflict(other->now.entries < txn->now.entries &&
						     !other->now.is_committing
					     ? other
					     : txn,
				     "a conflict: two transactions would wait for each other");
	}
}

/* A record whose place in the table is taken goes without a queue, and meets conflicts on its node.
 */
static void
enqueue(struct uroce_txn *txn, struct txn_entry *entry)
{
	struct txn_entry **queue = queue_of(txn, entry), *last = *queue;
	struct uroce_txn *holder;

	entry->txn_index = txn->index;
	if (txn->worker->stats.commits < txn->worker->unstable_until[entry->array])
		entry->intent = UROCE_MAX(entry->intent, UROCE_TXN_TO_UPDATE);
	if (last == NULL && entry->intent != UROCE_TXN_TO_READ)
		*queue = entry;
	if (last == NULL || txn_id_of(last) != txn_id_of(entry))
		return;
	holder = txn_at(txn->worker, last->txn_index);
	avoid_deadlock(txn, last);
	if (txn_is_cut_off(holder) || !txn_is_active(txn))
		return;
	*queue = last->after = entry;
	entry->before = last;
	entry->intent = UROCE_MAX(entry->intent, UROCE_TXN_TO_UPDATE);
	entry->is_queued = true;
	txn->more.queued++;
	txn->more.follows |= 1U << holder->index;
	hand_over(holder, last);
}

static void
fetch(struct uroce_txn *txn)
{
	uint64_t give_up_ns;

	/* Outside a fiber, nothing else would run while it waited. */
	FOR_EACH_WANTED(entry, txn)
	if (txn->worker->running != NULL && txn_is_active(txn))
		enqueue(txn, entry);
	if (txn_is_active(txn))
		uroce_txn_fetch_and_lock(txn);
	give_up_ns = txn->more.queued != 0 ? worker_now_ns(txn->worker) + MAX_WAIT_NS : 0;
	while (txn->more.queued != 0 && uroce_txn_check_session(txn)) {
		uroce_txn_await(txn->worker, NULL);
		if (worker_now_ns(txn->worker) > give_up_ns)
			txn_conflict(txn, "a conflict: a record stays locked by this worker");
	}
	/* Some of those before it may have ended without handing over. */
	if (txn_is_active(txn) && txn->now.has_waited)
		uroce_txn_fetch_and_lock(txn);
}

static void
start_commit(struct uroce_txn *txn)
{
	txn->now.is_committing = true;
	FOR_EACH_ENTRY(entry, txn)
		hand_over(txn, entry);
}

/* A giver's bit is cleared when it ends, and by then it has aborted its takers if it had to. */
static bool
await_givers(struct uroce_txn *txn, bool only_to_commit)
{
	const struct uroce_txn *giver;

	FOR_EACH_TXN(giver, txn, txn->more.givers)
	while ((txn->more.givers >> giver->index & 1) &&
	       !(only_to_commit && giver->now.has_committed))
		uroce_txn_await(txn->worker, NULL);
	return txn->now.session == 0 || uroce_txn_check_session(txn);
}

static void
commit(struct uroce_txn *txn)
{
	start_commit(txn);
	if (txn->more.givers == 0 && txn->worker->catalog.replicas == 1) {
		uroce_txn_commit_locked(txn);
		return;
	}
	uroce_txn_add_validation(txn);
	uroce_txn_add_log(txn);
	if (!uroce_txn_round_trip(txn) || !await_givers(txn, true))
		return;

	uroce_txn_add_commit_records(txn);
	uroce_txn_add_backups(txn);
	if (txn->worker->catalog.replicas > 1) {
		txn->now.has_committed = uroce_txn_round_trip(txn);
		if (!await_givers(txn, false))
			return;
	}

	uroce_txn_add_primaries(txn, true);
	uroce_txn_add_unlocks(txn, true);
	uroce_txn_round_trip(txn);
}

static void
commit_reads(struct uroce_txn *txn)
{
	if (txn->more.givers == 0) {
		uroce_txn_confirm_reads(txn);
		return;
	}
	start_commit(txn);
	uroce_txn_add_validation(txn);
	if (uroce_txn_round_trip(txn))
		await_givers(txn, false);
}

static void
leave_queue(struct uroce_txn *txn, struct txn_entry *entry)
{
	struct txn_entry *next = entry->after;
	struct uroce_txn *taker = next != NULL ? txn_at(txn->worker, next->txn_index) : NULL;

	if (*queue_of(txn, entry) == entry)
		*queue_of(txn, entry) = entry->before;
	if (entry->before != NULL)
		entry->before->after = next;
	if (next == NULL)
		return;
	next->before = entry->before;
	if (entry->before != NULL) {
		taker->more.follows |= 1U << entry->before->txn_index;
		hand_over(txn_at(txn->worker, entry->before->txn_index), entry->before);
	} else if (next->is_queued) {
		next->is_queued = false;
		taker->more.queued--;
		taker->now.has_waited = true;
	} else if (!txn_is_active(txn) && next->word != entry->word) {
		next->word = entry->word;
		txn_conflict(taker, "a conflict: it has read from a transaction that has aborted");
	}
}

static void
release(struct uroce_txn *txn)
{
	/* A transaction that has aborted is handed nothing more. */
	if (!txn->now.is_committing)
		txn_conflict(txn, "it has been aborted");
	FOR_EACH_ENTRY(entry, txn) {
		if (entry->is_queued) {
			leave_queue(txn, entry);
			entry->before = entry->after = NULL;
		}
	}
	await_givers(txn, false);
	uroce_txn_unlock(txn);
	FOR_EACH_ENTRY(entry, txn)
		leave_queue(txn, entry);
	for (uint32_t i = 0; i < txn->worker->conf.inflight; i++) {
		txn_at(txn->worker, i)->more.follows &= ~(1U << txn->index);
		txn_at(txn->worker, i)->more.givers &= ~(1U << txn->index);
	}
}

const struct txn_protocol uroce_txn_crest = {
	TXN_ONE_SIDED, UROCE_TXN_CELLS, .locks_early = true, fetch, commit, commit_reads, release};
