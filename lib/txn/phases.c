/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The phases of which all protocols are made. Each only adds operations to the transaction's list.
 */
#include "txn/txn.h"

#define IDS_PER_BLOCK 4096

static uint32_t
node_of(const struct uroce_txn *txn, const struct txn_entry *entry, uint32_t copy)
{
	uint32_t node = entry->node + copy;

	return node < txn->worker->catalog.node_count ? node
						      : node - txn->worker->catalog.node_count;
}

static uint64_t
offset_of(const struct uroce_txn *txn, const struct txn_entry *entry, uint32_t copy)
{
	const struct txn_array *array = txn_array_of(txn, entry);

	return array->data + (copy * array->slots + entry->slot) * array->size;
}

static struct txn_op *
add_word_op(struct uroce_txn *txn, struct txn_entry *entry, enum txn_op_kind kind)
{
	uint64_t offset = offset_of(txn, entry, 0) + txn_array_of(txn, entry)->size - TXN_WORD;
	struct txn_op *op = txn_add_op(txn, entry->node, kind, TXN_DATA, offset, TXN_WORD);

	op->entry = entry;
	return op;
}

static void
update_hint(struct uroce_txn *txn, const struct txn_entry *entry, uint64_t word)
{
	*txn_hint_for(txn, entry) =
		(struct txn_hint){entry->key, entry->slot, word & ~TXN_OWNER, entry->table + 1};
}

/* Conflicts are common, so their reasons are copied and not formatted. */
static void
conflict(struct uroce_txn *txn, const char *reason)
{
	if (txn_is_active(txn)) {
		txn->failure.error = EAGAIN;
		memcpy(txn->failure.reason, reason, strlen(reason) + 1);
	}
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
			conflict(txn, "a conflict: a record to be read is locked");
		else if ((entry->word & TXN_PRESENT) &&
			 entry->image->checksum != txn_checksum(entry->image, size, entry->word))
			conflict(txn, "a conflict: a record changed as it was read");
		entry->is_present = entry->word & TXN_PRESENT;
		entry->is_fetched = true;
	}
}

/*
 * Whether the last READ can be extended to this entry: they are adjacent both locally and remotely.
 */
static bool
continues(const struct uroce_txn *txn, const struct txn_entry *entry)
{
	const struct txn_op *last = &txn->ops[txn->op_count - 1];

	return last->on_result == on_read && last->node == entry->node &&
	       last->entry->table == entry->table &&
	       !(last > txn->ops && last[-1].entry == last->entry) &&
	       last->wire.offset + last->wire.len == offset_of(txn, entry, 0) &&
	       (uint8_t *)last->local + last->wire.len == (uint8_t *)entry->image;
}

void
uroce_txn_add_read(struct uroce_txn *txn, struct txn_entry *entry)
{
	uint32_t size = txn_array_of(txn, entry)->size;
	bool follows_lock = txn->op_count != 0 && txn->ops[txn->op_count - 1].entry == entry;
	struct txn_op *op;

	if (txn->op_count != 0 && continues(txn, entry)) {
		txn->ops[txn->op_count - 1].wire.len += size;
		return;
	}
	op = txn_add_op(txn, entry->node, TXN_READ, TXN_DATA, offset_of(txn, entry, 0), size);
	op->wire.needs_unlocked = !follows_lock;
	op->local = entry->image;
	op->on_result = on_read;
	op->entry = entry;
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
	txn->holds_locks |= entry->is_locked;
	if (op->word & TXN_LOCKED)
		conflict(txn, "a conflict: a record to be written is locked");
	else if (entry->is_fetched && op->word != entry->word)
		conflict(txn, "a conflict: a record to be written has changed since it was read");
	else
		entry->word = op->word;
	entry->is_fetched |= entry->is_locked && !(op->word & TXN_PRESENT);
}

void
uroce_txn_add_lock(struct uroce_txn *txn, struct txn_entry *entry)
{
	struct txn_op *op = add_word_op(txn, entry, entry->is_fetched ? TXN_CAS : TXN_LOCK);

	op->wire.needs_unlocked = true;
	op->compare = entry->word;
	op->swap = entry->word | txn->worker->owner;
	op->on_result = on_lock;
}

static void
on_validation(struct uroce_txn *txn, const struct txn_op *op)
{
	if (op->word != op->entry->word)
		conflict(txn,
			 "a conflict: a record has changed, or been locked, since it was read");
}

void
uroce_txn_add_validation(struct uroce_txn *txn)
{
	FOR_EACH_ENTRY(entry, txn) {
		struct txn_op *op;

		if (!entry->is_fetched || entry->is_locked ||
		    !(entry->is_located || entry->has_no_slot))
			continue;
		op = add_word_op(txn, entry, TXN_READ);
		op->on_result = on_validation;
		if (entry->has_no_slot) {
			op->wire.region = TXN_INDEX;
			op->wire.offset = txn_array_of(txn, entry)->index + entry->slot * TXN_WORD;
		}
	}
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
		struct txn_op *op = txn_add_op(txn, 0, TXN_FETCH_ADD, TXN_LOG, 0, TXN_WORD);

		op->compare = IDS_PER_BLOCK;
		op->on_result = on_ids;
		if (!uroce_txn_round_trip(txn))
			return false;
	}
	txn->ids_left--;
	txn->id = txn->next_id++;
	return true;
}

static uint64_t
new_word(const struct txn_entry *entry)
{
	return ((entry->word + 1) & TXN_VERSION) | (entry->is_present ? TXN_PRESENT : 0);
}

static void
finish_image(const struct uroce_txn *txn, struct txn_entry *entry)
{
	uint32_t size = txn_array_of(txn, entry)->size;

	entry->image->key = entry->key;
	*txn_word_of(entry->image, size) = new_word(entry);
	entry->image->checksum = txn_checksum(entry->image, size, new_word(entry));
}

static uint8_t *
log_writes(struct uroce_txn *txn, uint32_t node, uint8_t *at)
{
	FOR_EACH_ENTRY(entry, txn) {
		uint32_t size = txn_array_of(txn, entry)->size;

		for (uint32_t copy = 0; entry->is_written && copy < txn->worker->catalog.replicas;
		     copy++) {
			struct txn_log_entry write = {offset_of(txn, entry, copy), size, copy != 0};

			if (node_of(txn, entry, copy) == node)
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
		if (entry->is_written)
			finish_image(txn, entry);
		for (uint32_t copy = 0; entry->is_written && copy < txn->worker->catalog.replicas;
		     copy++)
			txn->logged_nodes |= 1 << node_of(txn, entry, copy);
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
add_write(struct uroce_txn *txn, struct txn_entry *entry, uint32_t copy, bool with_word)
{
	txn_add_op(txn, node_of(txn, entry, copy), TXN_WRITE, TXN_DATA, offset_of(txn, entry, copy),
		   txn_array_of(txn, entry)->size - (with_word ? 0 : TXN_WORD))
		->local = entry->image;
}

void
uroce_txn_add_backups(struct uroce_txn *txn)
{
	for (uint32_t copy = 1; copy < txn->worker->catalog.replicas; copy++)
		FOR_EACH_ENTRY(entry, txn)
			if (entry->is_written)
				add_write(txn, entry, copy, true);
}

void
uroce_txn_add_primaries(struct uroce_txn *txn, bool unlocking)
{
	FOR_EACH_ENTRY(entry, txn) {
		if (!entry->is_written)
			continue;
		add_write(txn, entry, 0, unlocking);
		update_hint(txn, entry, new_word(entry));
		entry->is_locked = !unlocking;
	}
}

void
uroce_txn_add_unlocks(struct uroce_txn *txn, bool has_committed)
{
	FOR_EACH_ENTRY(entry, txn) {
		if (entry->is_locked)
			add_word_op(txn, entry, TXN_WRITE)->word =
				has_committed && entry->is_written ? new_word(entry) : entry->word;
		entry->is_locked = false;
	}
}
