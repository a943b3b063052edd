/* SPDX-License-Identifier: BSD-3-Clause */

/* The calls that read and write a table's keys, and the limits on them. */
#include "txn/table.h"

#include <inttypes.h>

enum action {
	READ,
	WRITE,
	INSERT,
	DELETE
};

static const enum uroce_txn_intent intents[] = {[READ] = UROCE_TXN_TO_READ,
						[WRITE] = UROCE_TXN_TO_UPDATE,
						[INSERT] = UROCE_TXN_TO_INSERT,
						[DELETE] = UROCE_TXN_TO_UPDATE};

/* NULL for an array, whose keys are its rows. */
static const struct txn_index *
index_of(const struct uroce_txn *txn, uint32_t table)
{
	const struct txn_catalog_table *defined = &txn->worker->catalog.tables[table];

	return defined->is_hashed    ? &uroce_txn_hash_index
	       : defined->is_ordered ? &uroce_txn_tree_index
				     : NULL;
}

static void
refuse_table(struct uroce_txn *txn, uint32_t table)
{
	static const char *const users[] = {"hybrid, farm, ford and fasst", "motor and snapshot",
					    "crest", "aura"};
	const struct txn_catalog *catalog = &txn->worker->catalog;

	if (table >= catalog->table_count)
		txn_set_aborted(txn, uroce_fail(EINVAL, "there are %u tables, and so no table %u",
						catalog->table_count, table));
	else
		txn_set_aborted(txn, uroce_fail(EMEDIUMTYPE, "table %u is in the format for %s",
						table, users[catalog->tables[table].format]));
}

static inline bool
check_table(struct uroce_txn *txn, uint32_t table)
{
	const struct txn_catalog *catalog = &txn->worker->catalog;

	if (uroce_unlikely(table >= catalog->table_count ||
			   catalog->tables[table].format != txn->protocol->format))
		refuse_table(txn, table);
	return txn_is_active(txn);
}

static uint32_t
counted_size(uint32_t value_size)
{
	return uroce_align_up(sizeof(struct txn_record) + value_size + TXN_WORD, UROCE_CACHE_LINE);
}

static void
count_record(struct uroce_txn *txn, uint32_t value_size)
{
	txn->now.read_bytes += counted_size(value_size);
	if (++txn->now.records > UROCE_TXN_MAX_RECORDS ||
	    txn->now.read_bytes > UROCE_TXN_MAX_READ_BYTES)
		txn_set_aborted(
			txn,
			uroce_fail(E2BIG, "a transaction uses at most %d records, of %d KiB in all",
				   UROCE_TXN_MAX_RECORDS, UROCE_TXN_MAX_READ_BYTES / 1024));
}

static bool
count_write(struct uroce_txn *txn, bool *is_counted, uint32_t value_size)
{
	txn->now.write_bytes +=
		*is_counted ? 0 : counted_size(value_size) + sizeof(struct txn_log_entry);
	*is_counted = true;
	if (txn->now.write_bytes > UROCE_TXN_MAX_WRITE_BYTES)
		txn_set_aborted(txn, uroce_fail(E2BIG, "a transaction writes at most %d KiB",
						UROCE_TXN_MAX_WRITE_BYTES / 1024));
	return txn_is_active(txn);
}

void
uroce_txn_abort_as_full(struct uroce_txn *txn, uint32_t table)
{
	txn_set_aborted(txn,
			uroce_fail(ENOSPC, "table %u is full: it was made for %" PRIu64 " keys",
				   table, txn->worker->catalog.tables[table].rows));
}

/* Returns false if the table cannot have that key. That aborts an insert. */
static inline bool
can_have(struct uroce_txn *txn, uint32_t table, uint64_t key, enum uroce_txn_intent intent)
{
	if (key <
	    (index_of(txn, table) != NULL ? UINT64_MAX : txn->worker->catalog.tables[table].rows))
		return true;
	if (intent == UROCE_TXN_TO_INSERT)
		txn_set_aborted(txn, uroce_fail(ENOSPC,
						"table %u has no room for key %" PRIu64
						", which is outside its range",
						table, key));
	return false;
}

/* Wants the cells of an array's row. Returns their number, which is 0 after an abort. */
static inline uint32_t
want_cells(struct uroce_txn *txn, uint32_t table, uint64_t row, enum uroce_txn_intent intent,
	   bool needs_all, struct txn_entry **cells)
{
	uint32_t skipped = needs_all ? 0 : txn->more.skipped_cells[table], count = 0;

	for (uint32_t array = txn_first_array(txn, table); array < txn_first_array(txn, table + 1);
	     array++, skipped >>= 1) {
		uint32_t before = txn->now.entries;

		if (skipped & 1)
			continue;
		cells[count++] = uroce_txn_want_record(txn, array, row, intent);
		if (txn->now.entries != before)
			count_record(txn, txn->worker->layout.arrays[array].value_size);
	}
	return txn_is_active(txn) ? count : 0;
}

/* Returns NULL after an abort. The key is pending unless it has been located at `place`. */
static struct txn_key *
want_key(struct uroce_txn *txn, uint32_t table, uint64_t number, enum uroce_txn_intent intent,
	 struct txn_place *place)
{
	struct txn_key *
		*bucket = &txn->key_buckets[txn_hash(txn_record_id(table, number)) % TXN_BUCKETS],
	       *key = *bucket;

	while (key != NULL && (key->key != number || key->table != table))
		key = key->next;
	if (key == NULL) {
		count_record(txn, txn->worker->catalog.tables[table].value_size);
		if (!txn_is_active(txn))
			return NULL;
		key = &txn->keys[txn->now.keys++];
		*key = (struct txn_key){number, .next = *bucket, table};
		*bucket = key;
	}
	key->intent = UROCE_MAX(key->intent, intent);
	if (!key->is_pending && !index_of(txn, table)->locate(txn, key, place)) {
		key->is_pending = true;
		txn->pending_keys[txn->now.pending_keys++] = key;
	}
	return txn_is_active(txn) ? key : NULL;
}

/* Makes the wanted records ready. Returns whether the transaction is still active. */
static bool
fetch_wanted(struct uroce_txn *txn)
{
	if (txn->now.wanted != 0 && uroce_txn_enter_session(txn))
		txn->protocol->fetch(txn);
	while (txn->now.wanted != 0)
		txn->wanted[--txn->now.wanted]->is_wanted = false;
	return txn_is_active(txn);
}

bool
uroce_txn_fetch_all(struct uroce_txn *txn)
{
	while (fetch_wanted(txn) && txn->now.pending_keys != 0) {
		uint32_t count = txn->now.pending_keys;

		txn->now.pending_keys = 0;
		for (uint32_t i = 0; i < count; i++) {
			struct txn_key *key = txn->pending_keys[i];

			key->is_pending = !index_of(txn, key->table)
						   ->locate(txn, key, &(struct txn_place){0});
			if (key->is_pending)
				txn->pending_keys[txn->now.pending_keys++] = key;
		}
	}
	return txn_is_active(txn);
}

int
uroce_txn_want(struct uroce_txn *txn, uint32_t table, uint64_t first, uint32_t count,
	       enum uroce_txn_intent intent)
{
	struct txn_entry *cells[UROCE_TXN_MAX_CELLS];

	if (intent > UROCE_TXN_TO_INSERT)
		txn_set_aborted(txn, uroce_fail(EINVAL, "intent %d is unknown", intent));
	for (uint32_t i = 0;
	     i < count && check_table(txn, table) && can_have(txn, table, first + i, intent); i++) {
		if (index_of(txn, table) != NULL)
			want_key(txn, table, first + i, intent, &(struct txn_place){0});
		else
			want_cells(txn, table, first + i, intent, intent == UROCE_TXN_TO_INSERT,
				   cells);
	}
	return txn_is_active(txn) ? 0 : uroce_failure_raise(&txn->failure);
}

/* `value` may be NULL, for zeros. */
static void
store(uint8_t *to, const uint8_t *value, uint32_t at, uint32_t size)
{
	if (value != NULL)
		memcpy(to, value + at, size);
	else
		memset(to, 0, size);
}

/* These two return whether the key was present. They act only if that suits the action. */
static uroce_always_inline bool
act_on_row(struct uroce_txn *txn, uint32_t table, uint64_t row, enum action action, uint8_t *value)
{
	struct txn_entry *cells[UROCE_TXN_MAX_CELLS];
	uint32_t count = want_cells(txn, table, row, intents[action], action >= INSERT, cells);
	bool is_wanted = false, is_present;

	for (uint32_t i = 0; i < count; i++)
		is_wanted |= cells[i]->is_wanted;
	if (count == 0 || (is_wanted && !uroce_txn_fetch_all(txn)))
		return false;
	is_present = cells[0]->is_present;
	if (is_present == (action == INSERT))
		return is_present;
	if (action == READ && value != NULL && txn->more.skipped_cells[table] != 0)
		memset(value, 0, txn->worker->catalog.tables[table].value_size);
	for (uint32_t i = 0; i < count; i++) {
		const struct txn_array *array = txn_array_of(txn, cells[i]);

		if (cells[i]->is_present != is_present)
			txn_conflict(txn, "a conflict: a row has come or gone as it was read");
		else if (action == READ && value != NULL)
			memcpy(value + array->value_at, cells[i]->value, array->value_size);
		else if (action != READ &&
			 count_write(txn, &cells[i]->is_counted_as_written, array->value_size) &&
			 uroce_txn_change_record(txn, cells[i], action != DELETE))
			store(cells[i]->value, value, array->value_at, array->value_size);
	}
	return is_present;
}

static bool
act_on_key(struct uroce_txn *txn, uint32_t table, uint64_t number, enum action action,
	   uint8_t *value)
{
	uint32_t size = txn->worker->catalog.tables[table].value_size;
	const struct txn_index *index = index_of(txn, table);
	struct txn_place place;
	struct txn_key *key;

	while ((key = want_key(txn, table, number, intents[action], &place)) != NULL &&
	       key->is_pending)
		uroce_txn_fetch_all(txn);
	if (key == NULL || (place.value != NULL) == (action == INSERT))
		return action == INSERT;
	if (action == READ && value != NULL)
		memcpy(value, place.value, size);
	if (action == READ || !count_write(txn, &key->is_counted_as_written, size))
		return true;
	if (action == DELETE)
		index->remove(txn, key, place);
	else if (action == INSERT ? (place.value = index->insert(txn, key, place)) != NULL
				  : uroce_txn_change_record(txn, place.entry, true))
		store(place.value, value, 0, size);
	return action != INSERT;
}

static uroce_always_inline bool
act(struct uroce_txn *txn, uint32_t table, uint64_t key, enum action action, const void *value)
{
	return check_table(txn, table) && can_have(txn, table, key, intents[action]) &&
	       (index_of(txn, table) != NULL
			? act_on_key(txn, table, key, action, (uint8_t *)value)
			: act_on_row(txn, table, key, action, (uint8_t *)value));
}

static uroce_always_inline int
act_and_explain(struct uroce_txn *txn, uint32_t table, uint64_t key, enum action action,
		const void *value)
{
	bool was_present = act(txn, table, key, action, value);

	if (!txn_is_active(txn))
		return uroce_failure_raise(&txn->failure);
	if (action == INSERT)
		return was_present ? uroce_fail(EEXIST, "table %u has key %" PRIu64 " already",
						table, key)
				   : 0;
	return was_present ? 0 : uroce_fail(ENOENT, "table %u has no key %" PRIu64, table, key);
}

int
uroce_txn_read(struct uroce_txn *txn, uint32_t table, uint64_t key, void *value)
{
	return act_and_explain(txn, table, key, READ, value);
}

int
uroce_txn_write(struct uroce_txn *txn, uint32_t table, uint64_t key, const void *value)
{
	return act_and_explain(txn, table, key, WRITE, value);
}

int
uroce_txn_insert(struct uroce_txn *txn, uint32_t table, uint64_t key, const void *value)
{
	return act_and_explain(txn, table, key, INSERT, value);
}

int
uroce_txn_delete(struct uroce_txn *txn, uint32_t table, uint64_t key)
{
	return act_and_explain(txn, table, key, DELETE, NULL);
}

int
uroce_txn_scan(struct uroce_txn *txn, uint32_t table, uint64_t first, uint64_t last, uint32_t limit,
	       uint64_t *keys, void *values, uint32_t *found)
{
	if (check_table(txn, table) && !txn->worker->catalog.tables[table].is_ordered)
		txn_set_aborted(txn, uroce_fail(EMEDIUMTYPE,
						"table %u is not ordered, and so cannot be scanned",
						table));
	*found = txn_is_active(txn)
			 ? uroce_txn_scan_tree(txn, table, first, last, limit, keys, values)
			 : 0;
	return uroce_failure_raise(&txn->failure);
}

/* Without a tree, every key of the range joins the read set, so that no phantom can appear in it.
 */
int
uroce_txn_range(struct uroce_txn *txn, uint32_t table, uint64_t first, uint32_t count,
		uint64_t *keys, void *values, uint32_t *found)
{
	*found = 0;
	if (count == 0 || !check_table(txn, table))
		return uroce_failure_raise(&txn->failure);
	if (txn->worker->catalog.tables[table].is_ordered)
		return uroce_txn_scan(txn, table, first, first + UROCE_MIN(count - 1, ~first),
				      count, keys, values, found);
	uroce_txn_want(txn, table, first, count, UROCE_TXN_TO_READ);
	for (uint32_t i = 0;
	     i < count && txn_is_active(txn) && can_have(txn, table, first + i, UROCE_TXN_TO_READ);
	     i++) {
		size_t at = (size_t)*found * txn->worker->catalog.tables[table].value_size;

		if (!act(txn, table, first + i, READ,
			 values != NULL ? (uint8_t *)values + at : NULL))
			continue;
		if (keys != NULL)
			keys[*found] = first + i;
		++*found;
	}
	return uroce_failure_raise(&txn->failure);
}

int
uroce_txn_use_cells(struct uroce_txn *txn, uint32_t table, uint32_t cells)
{
	uint32_t all;

	if (!check_table(txn, table) || txn->worker->catalog.tables[table].cell_sizes[1] == 0)
		return uroce_failure_raise(&txn->failure);
	all = (1U << (txn_first_array(txn, table + 1) - txn_first_array(txn, table))) - 1;
	if ((cells & all) == 0)
		txn_set_aborted(txn, uroce_fail(EINVAL, "table %u has none of the cells %#x", table,
						cells));
	txn->more.skipped_cells[table] = all & ~cells;
	return uroce_failure_raise(&txn->failure);
}
