/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Modelled on Motor: a record keeps its latest versions side by side, each with its commit time,
 * and one READ gets them all. Times come from the leader's counter, so all processes agree on them.
 *
 * A writer takes its time once it has all its locks. So whoever reads the counter, and then a
 * record, finds either the versions up to that time or the lock of a writer that may still add one.
 */
#include "txn/txn.h"

/* A lock is held for a few round trips, unless its owner has stalled or died. */
#define MAX_READS 64

static struct txn_version *
version_at(const struct uroce_txn *txn, const struct txn_entry *entry, uint32_t age)
{
	return (void *)(entry->image->value +
			(size_t)age * txn_version_size(txn_array_of(txn, entry)));
}

static uint64_t
newest_time(const struct uroce_txn *txn, const struct txn_entry *entry)
{
	return (entry->word & TXN_VERSION) != 0 ? version_at(txn, entry, 0)->stamp >> 1 : 0;
}

static void
on_time(struct uroce_txn *txn, const struct txn_op *op)
{
	txn->more.time = op->word + op->compare;
}

/* Even to read the counter it takes an atomic: a READ that is sent again would give a later time.
 */
static void
add_clock(struct uroce_txn *txn, uint64_t ticks)
{
	struct txn_op *op =
		txn_add_op(txn, txn->worker->leader, TXN_FETCH_ADD, TXN_LOG, 0, TXN_WORD);

	op->compare = ticks;
	op->on_result = on_time;
}

/* `word` becomes the one that the record had in that version, so that a lock or a validation fails.
 */
static void
select_version(struct uroce_txn *txn, struct txn_entry *entry)
{
	uint64_t number = entry->word & TXN_VERSION;
	uint32_t age = 0;

	while (age < number && version_at(txn, entry, age)->stamp >> 1 > txn->more.time) {
		if (++age == txn_array_of(txn, entry)->versions) {
			txn_set_aborted(txn, uroce_fail(ESTALE,
							"the snapshot is too old: a record of "
							"table %u has changed %u times since",
							txn_array_of(txn, entry)->table, age));
			return;
		}
	}
	entry->is_present = age < number && (version_at(txn, entry, age)->stamp & 1);
	entry->word = (number - age) | (entry->is_present ? TXN_PRESENT : 0);
	entry->value = version_at(txn, entry, age)->value;
	entry->key = entry->image->key;
	entry->is_fetched = true;
}

/*
 * A locked record is read again, unless its writer's time must be after the snapshot: there is a
 * later version already, or the lock has been taken since an earlier reading.
 */
static void
take_versions(struct uroce_txn *txn, struct txn_entry *entry)
{
	uint32_t size = txn_array_of(txn, entry)->size;
	uint64_t word = *txn_word_of(entry->image, size);
	bool is_new_lock = (entry->word & TXN_LOCKED) && entry->word != word;

	if (!txn_is_whole(entry->image, size, word))
		return;
	entry->word = word;
	if (!(word & TXN_LOCKED) || is_new_lock || newest_time(txn, entry) > txn->more.time)
		select_version(txn, entry);
}

static void
on_versions(struct uroce_txn *txn, const struct txn_op *op)
{
	for (uint32_t i = 0; i < op->wire.len / txn_array_of(txn, op->entry)->size; i++)
		take_versions(txn, op->entry + i);
}

static bool
take_snapshot(struct uroce_txn *txn)
{
	bool is_all_on_leader = true;

	if (txn->now.has_snapshot)
		return true;
	txn->now.has_snapshot = true;
	add_clock(txn, 0);
	FOR_EACH_WANTED(entry, txn)
	is_all_on_leader &= txn->worker->shards[entry->shard].nodes[0] == txn->worker->leader;
	/* One QP keeps the order, so the READs can then follow in the same round trip. */
	return is_all_on_leader || uroce_txn_round_trip(txn);
}

static void
read_snapshot(struct uroce_txn *txn)
{
	for (int reads = 0; reads < MAX_READS; reads++) {
		FOR_EACH_WANTED(entry, txn)
		if (!entry->is_fetched && entry->intent == UROCE_TXN_TO_READ)
			uroce_txn_add_read_with(txn, entry, on_versions);
		if (txn->op_count == 0 || !uroce_txn_round_trip(txn))
			return;
	}
	txn_conflict(txn, "a conflict: a record to be read stays locked");
}

/* A transaction that is going to write is validated anyway, so it reads the newest versions. */
static void
fetch_serializable(struct uroce_txn *txn)
{
	FOR_EACH_WANTED(entry, txn)
	txn->now.has_left_snapshot |= entry->intent != UROCE_TXN_TO_READ;
	if (txn->now.has_left_snapshot)
		uroce_txn_fetch_and_lock(txn);
	else if (take_snapshot(txn))
		read_snapshot(txn);
}

/* Of two transactions that write one record, the later commit aborts. */
static void
fetch_isolated(struct uroce_txn *txn)
{
	if (!take_snapshot(txn))
		return;
	read_snapshot(txn);
	if (txn_is_active(txn))
		uroce_txn_fetch_and_lock(txn);
	FOR_EACH_WANTED(entry, txn)
	if (txn_is_active(txn) && entry->is_locked && newest_time(txn, entry) > txn->more.time)
		txn_conflict(txn,
			     "a conflict: a record to be written has changed since the snapshot");
}

static bool
stamp(struct uroce_txn *txn)
{
	add_clock(txn, 1);
	if (!uroce_txn_round_trip(txn))
		return false;
	FOR_EACH_ENTRY(entry, txn)
		if (entry->is_written)
			version_at(txn, entry, 0)->stamp = txn->more.time << 1 | entry->is_present;
	return true;
}

/* The validation follows the time, so that it meets every writer with an earlier one. */
static void
commit_serializable(struct uroce_txn *txn)
{
	if (stamp(txn))
		uroce_txn_commit_locked(txn);
}

static void
commit_isolated(struct uroce_txn *txn)
{
	if (stamp(txn))
		uroce_txn_log_and_install(txn);
}

static void
commit_reads(struct uroce_txn *txn)
{
	if (txn->now.has_left_snapshot)
		uroce_txn_confirm_reads(txn);
}

const struct txn_protocol uroce_txn_motor = {TXN_ONE_SIDED,	  UROCE_TXN_VERSIONED,
					     .locks_early = true, fetch_serializable,
					     commit_serializable, commit_reads};
const struct txn_protocol uroce_txn_snapshot = {TXN_ONE_SIDED,	     UROCE_TXN_VERSIONED,
						.locks_early = true, fetch_isolated,
						commit_isolated,     commit_reads};
