/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The phases of which all protocols are made. Each only adds operations to the transaction's list.
 */
#include "txn/txn.h"

#define IDS_PER_BLOCK 4096
#define UNSTABLE_COMMITS 500

/* `rank` 0 is the primary, and the backups follow. */
#define FOR_EACH_COPY(rank, txn, entry) \
	for (uint32_t(rank) = 0; (rank) < (txn)->worker->shards[(entry)->shard].count; (rank)++)

static uint32_t
node_of(const struct uroce_txn *txn, const struct txn_entry *entry, uint32_t rank)
{
	return txn->worker->shards[entry->shard].nodes[rank];
}

static uint64_t
offset_of(const struct uroce_txn *txn, const struct txn_entry *entry, uint32_t rank)
{
	return txn_offset_of(txn_array_of(txn, entry),
			     txn->worker->shards[entry->shard].copies[rank], entry->slot);
}

struct txn_op *
uroce_txn_add_word_op(struct uroce_txn *txn, struct txn_entry *entry, enum txn_op_kind kind)
{
	uint64_t offset = offset_of(txn, entry, 0) + txn_array_of(txn, entry)->size - TXN_WORD;
	struct txn_op *op =
		txn_add_op(txn, node_of(txn, entry, 0), kind, TXN_DATA, offset, TXN_WORD);

	op->entry = entry;
	return op;
}

static void
update_hint(struct uroce_txn *txn, const struct txn_entry *entry, uint64_t word)
{
	txn->worker->word_hints[txn_hash(txn_id_of(entry)) % TXN_HINTS] =
		(struct txn_word_hint){txn_id_of(entry), word & ~TXN_OWNER};
}

static void
on_read(struct uroce_txn *txn, const struct txn_op *op)
{
	uint32_t size = txn_array_of(txn, op->entry)->size;

	for (uint32_t i = 0; i < op->wire.len / size; i++) {
		struct txn_entry *entry = op->entry + i;
		uint64_t word = *txn_word_of(entry->image, size);

		update_hint(txn, entry, word);
		/*
		 * The plain CAS before this READ guessed the wrong version. Both will be repeated.
		 */
		if (op > txn->ops && op[-1].entry == entry && !entry->is_locked)
			continue;
		if (!entry->is_locked)
			entry->word = word;
		if (entry->word & TXN_LOCKED)
			txn_conflict(txn, "a conflict: a record to be read is locked");
		else if (!txn_is_whole(entry->image, size, entry->word))
			txn_conflict(txn, "a conflict: a record changed as it was read");
		entry->is_present = entry->word & TXN_PRESENT;
		entry->key = entry->is_present ? entry->image->key : entry->key;
		entry->is_fetched = true;
	}
}

/*
 * Whether the last READ can be extended to this entry: they are adjacent both locally and remotely.
 */
static bool
continues(const struct uroce_txn *txn, const struct txn_entry *entry, txn_result_fn *on_result)
{
	const struct txn_op *last = &txn->ops[txn->op_count - 1];

	return last->on_result == on_result && last->node == node_of(txn, entry, 0) &&
	       last->entry->array == entry->array &&
	       !(last > txn->ops && last[-1].entry == last->entry) &&
	       last->wire.offset + last->wire.len == offset_of(txn, entry, 0) &&
	       (uint8_t *)last->local + last->wire.len == (uint8_t *)entry->image;
}

void
uroce_txn_add_read_with(struct uroce_txn *txn, struct txn_entry *entry, txn_result_fn *on_result)
{
	uint32_t size = txn_array_of(txn, entry)->size;
	bool follows_lock = txn->op_count != 0 && txn->ops[txn->op_count - 1].entry == entry;
	struct txn_op *op;

	if (txn->op_count != 0 && continues(txn, entry, on_result)) {
		txn->ops[txn->op_count - 1].wire.len += size;
		return;
	}
	op = txn_add_op(txn, node_of(txn, entry, 0), TXN_READ, TXN_DATA, offset_of(txn, entry, 0),
			size);
	op->wire.needs_unlocked = !follows_lock;
	op->local = entry->image;
	op->on_result = on_result;
	op->entry = entry;
}

void
uroce_txn_add_read(struct uroce_txn *txn, struct txn_entry *entry)
{
	uroce_txn_add_read_with(txn, entry, on_read);
}

/*
 * A masked CAS, or a node's CPU, locks any unlocked word. A plain CAS locks only the word it
 * guessed.
 */
static void
on_lock(struct uroce_txn *txn, const struct txn_op *op)
{
	struct txn_entry *entry = op->entry;
	bool took_any = op->wire.kind == TXN_LOCK &&
			(txn->used_rpc || txn->worker->clients[op->node].has_masks);

	entry->is_locked = took_any ? !(op->word & TXN_LOCKED) : op->word == op->compare;
	txn->now.holds_locks |= entry->is_locked;
	if (op->word & TXN_LOCKED)
		txn_conflict(txn, "a conflict: a record to be written is locked");
	else if (entry->is_fetched && op->word != entry->word)
		txn_conflict(txn,
			     "a conflict: a record to be written has changed since it was read");
	else
		entry->word = op->word;
	/* An absent record needs no READ, unless it has older versions to keep. */
	entry->is_fetched |=
		entry->is_locked &&
		!(op->word & (txn_array_of(txn, entry)->versions > 1 ? TXN_VERSION : TXN_PRESENT));
}

void
uroce_txn_add_lock(struct uroce_txn *txn, struct txn_entry *entry)
{
	struct txn_op *op =
		uroce_txn_add_word_op(txn, entry, entry->is_fetched ? TXN_CAS : TXN_LOCK);

	op->wire.needs_unlocked = true;
	op->compare = entry->word;
	op->swap = entry->word | txn->worker->owner;
	op->on_result = on_lock;
}

static void
on_validation(struct uroce_txn *txn, const struct txn_op *op)
{
	if (op->word != op->entry->word) {
		txn->worker->unstable_until[op->entry->array] =
			txn->worker->stats.commits + UNSTABLE_COMMITS;
		txn_conflict(txn,
			     "a conflict: a record has changed, or been locked, since it was read");
	}
}

void
uroce_txn_add_validation(struct uroce_txn *txn)
{
	FOR_EACH_ENTRY(entry, txn)
		if (entry->is_fetched && !entry->is_locked && !entry->is_signpost)
			uroce_txn_add_word_op(txn, entry, TXN_READ)->on_result = on_validation;
}

static void
on_ids(struct uroce_txn *txn, const struct txn_op *op)
{
	txn->next_id = op->word + 1;
	txn->ids_left = IDS_PER_BLOCK;
}

bool
uroce_txn_take_id(struct uroce_txn *txn)
{
	if (txn->ids_left == 0) {
		struct txn_op *op =
			txn_add_op(txn, txn->worker->leader, TXN_FETCH_ADD, TXN_LOG, 0, TXN_WORD);

		op->compare = IDS_PER_BLOCK;
		op->on_result = on_ids;
		if (!uroce_txn_round_trip(txn))
			return false;
	}
	txn->ids_left--;
	txn->id = txn->next_id++;
	return true;
}

static void
finish_image(const struct uroce_txn *txn, struct txn_entry *entry)
{
	uint32_t size = txn_array_of(txn, entry)->size;

	entry->image->key = entry->key;
	*txn_word_of(entry->image, size) = txn_next_word(entry);
	entry->image->checksum = txn_checksum(entry->image, size, txn_next_word(entry));
}

static uint8_t *
log_writes(struct uroce_txn *txn, uint32_t node, uint8_t *at)
{
	FOR_EACH_ENTRY(entry, txn) {
		uint32_t size = txn_array_of(txn, entry)->size;

		if (!entry->is_written)
			continue;
		FOR_EACH_COPY(rank, txn, entry)
		{
			struct txn_log_entry write = {offset_of(txn, entry, rank), size, rank != 0};

			if (node_of(txn, entry, rank) == node)
				at = mempcpy(mempcpy(at, &write, sizeof(write)), entry->image,
					     size);
		}
	}
	return at;
}

void
uroce_txn_add_log(struct uroce_txn *txn)
{
	uint64_t tail_at = txn_log_tail_at(txn->worker->id.slot, txn->index);
	uint8_t *writes = txn->log;

	txn->logged_nodes = 0;
	FOR_EACH_ENTRY(entry, txn) {
		if (!entry->is_written)
			continue;
		finish_image(txn, entry);
		FOR_EACH_COPY(rank, txn, entry)
		txn->logged_nodes |= 1 << node_of(txn, entry, rank);
	}
	for (uint32_t left = txn->logged_nodes; left != 0; left &= left - 1) {
		size_t len = log_writes(txn, __builtin_ctz(left), writes) - writes;
		struct txn_log_tail tail = {len, XXH3_64bits(writes, len), txn->id, txn->id};

		txn_add_op(txn, __builtin_ctz(left), TXN_WRITE, TXN_LOG, tail_at - len,
			   len + offsetof(struct txn_log_tail, commit_record))
			->local = writes;
		writes = mempcpy(writes + len, &tail, sizeof(tail));
	}
}

void
uroce_txn_add_commit_records(struct uroce_txn *txn)
{
	uint64_t offset = txn_log_tail_at(txn->worker->id.slot, txn->index) +
			  offsetof(struct txn_log_tail, commit_record);

	txn->now.is_in_doubt = true;
	/*
	 * If the log's WRITE is still in the list, there is only one node: extend it to the commit
	 * record.
	 */
	if (txn->op_count != 0) {
		txn->ops[0].wire.len += TXN_WORD;
		return;
	}
	for (uint32_t left = txn->logged_nodes; left != 0; left &= left - 1)
		txn_add_op(txn, __builtin_ctz(left), TXN_WRITE, TXN_LOG, offset, TXN_WORD)->word =
			txn->id;
}

static void
add_write(struct uroce_txn *txn, struct txn_entry *entry, uint32_t rank, bool with_word)
{
	txn_add_op(txn, node_of(txn, entry, rank), TXN_WRITE, TXN_DATA, offset_of(txn, entry, rank),
		   txn_array_of(txn, entry)->size - (with_word ? 0 : TXN_WORD))
		->local = entry->image;
}

void
uroce_txn_add_backups(struct uroce_txn *txn)
{
	for (uint32_t rank = 1; rank < txn->worker->catalog.replicas; rank++)
		FOR_EACH_ENTRY(entry, txn)
			if (entry->is_written && rank < txn->worker->shards[entry->shard].count)
				add_write(txn, entry, rank, true);
}

void
uroce_txn_add_primaries(struct uroce_txn *txn, bool unlocking)
{
	FOR_EACH_ENTRY(entry, txn) {
		if (!entry->is_written)
			continue;
		if (entry->is_passed_on)
			*txn_word_of(entry->image, txn_array_of(txn, entry)->size) |=
				txn->worker->owner;
		add_write(txn, entry, 0, unlocking);
		update_hint(txn, entry, txn_next_word(entry));
		entry->is_locked = !unlocking;
	}
}

void
uroce_txn_add_unlocks(struct uroce_txn *txn, bool has_committed)
{
	FOR_EACH_ENTRY(entry, txn) {
		if (entry->is_locked && !entry->is_passed_on)
			uroce_txn_add_word_op(txn, entry, TXN_WRITE)->word =
				has_committed ? txn_next_word(entry) : entry->word;
		entry->is_locked = false;
	}
}
