/* SPDX-License-Identifier: BSD-3-Clause */

/* The API of a transaction: its read and write set, its commit and its abort. */
#include "txn/txn.h"

#include <inttypes.h>

#define CONTENTION_EWMA_WEIGHT 64 /* in transactions */

static const struct txn_protocol *const protocols[] = {
	[UROCE_TXN_HYBRID] = &uroce_txn_hybrid,
	[UROCE_TXN_FARM] = &uroce_txn_farm,
	[UROCE_TXN_FORD] = &uroce_txn_ford,
	[UROCE_TXN_FASST] = &uroce_txn_fasst,
};

struct uroce_txn *
uroce_txn_begin(struct uroce_txn_worker *worker, enum uroce_txn_protocol protocol)
{
	struct uroce_txn *txn = (struct uroce_txn *)(void *)worker->memory.bytes;

	if (protocol >= UROCE_DIM(protocols))
		return uroce_fail_null(EINVAL, "protocol %d is unknown", protocol);
	for (uint32_t i = 0; i < worker->conf.inflight; i++, txn++) {
		if (txn->protocol != NULL)
			continue;
		txn->protocol = protocols[protocol];
		txn->failure.error = 0;
		txn->has_waited = txn->holds_locks = false;
		txn->entry_count = txn->wanted_count = txn->image_bytes = txn->write_bytes = 0;
		if (worker->lost.error != 0)
			txn->failure = worker->lost;
		return txn;
	}
	return uroce_fail_null(EBUSY, "the worker has its %u transactions in flight",
			       worker->conf.inflight);
}

/* Returns NULL if the transaction has aborted, or if the key is outside the table's range. */
static struct txn_entry *
find_or_add(struct uroce_txn *txn, uint32_t table, uint64_t key)
{
	struct txn_entry **bucket = &txn->buckets[txn_hash(table, key) % TXN_BUCKETS], *entry;
	const struct txn_catalog *catalog = &txn->worker->catalog;
	uint32_t size;

	if (table >= catalog->table_count)
		txn_set_aborted(txn, uroce_fail(EINVAL, "there are %u tables, and so no table %u",
						catalog->table_count, table));
	if (!txn_is_active(txn) ||
	    key >= (catalog->tables[table].is_hashed ? UINT64_MAX : catalog->tables[table].rows))
		return NULL;
	for (entry = *bucket; entry != NULL; entry = entry->next)
		if (entry->key == key && entry->table == table)
			return entry;
	size = txn->worker->layout.arrays[table].size;
	if (txn->entry_count == UROCE_TXN_MAX_RECORDS ||
	    txn->image_bytes + size > UROCE_TXN_MAX_READ_BYTES) {
		txn_set_aborted(
			txn,
			uroce_fail(E2BIG, "a transaction uses at most %d records, of %d KiB in all",
				   UROCE_TXN_MAX_RECORDS, UROCE_TXN_MAX_READ_BYTES / 1024));
		return NULL;
	}
	entry = &txn->entries[txn->entry_count++];
	*entry = (struct txn_entry){key, .image = (void *)(txn->images + txn->image_bytes),
				    .next = *bucket, .table = table};
	*bucket = entry;
	txn->image_bytes += size;
	uroce_txn_map_key(txn, entry);
	return entry;
}

static bool
is_ready(const struct uroce_txn *txn, const struct txn_entry *entry)
{
	if (!entry->is_located)
		return entry->is_fetched && entry->intent != UROCE_TXN_TO_INSERT;
	return entry->is_fetched && (entry->is_locked || entry->intent == UROCE_TXN_TO_READ ||
				     !txn->protocol->locks_early);
}

static struct txn_entry *
want(struct uroce_txn *txn, uint32_t table, uint64_t key, enum uroce_txn_intent intent)
{
	struct txn_entry *entry = find_or_add(txn, table, key);

	if (entry == NULL) {
		if (intent == UROCE_TXN_TO_INSERT && txn_is_active(txn))
			txn_set_aborted(
				txn, uroce_fail(ENOSPC,
						"table %u is full: it has no room for key %" PRIu64,
						table, key));
		return NULL;
	}
	entry->intent = UROCE_MAX(entry->intent, intent);
	if (!entry->is_wanted && !is_ready(txn, entry)) {
		entry->is_wanted = true;
		txn->wanted[txn->wanted_count++] = entry;
	}
	return entry;
}

int
uroce_txn_want(struct uroce_txn *txn, uint32_t table, uint64_t first, uint32_t count,
	       enum uroce_txn_intent intent)
{
	if (intent > UROCE_TXN_TO_INSERT)
		txn_set_aborted(txn, uroce_fail(EINVAL, "intent %d is unknown", intent));
	for (uint32_t i = 0; i < count && want(txn, table, first + i, intent) != NULL;)
		i++;
	return uroce_failure_raise(&txn->failure);
}

/*
 * Returns 0 with the entry fetched, ENOENT for a key outside the table's range, or the abort's
 * error.
 */
static int
fetch(struct uroce_txn *txn, uint32_t table, uint64_t key, enum uroce_txn_intent intent,
      struct txn_entry **entry)
{
	*entry = want(txn, table, key, intent);
	if (*entry != NULL && (*entry)->is_wanted) {
		if (uroce_txn_locate(txn))
			txn->protocol->fetch(txn);
		while (txn->wanted_count != 0)
			txn->wanted[--txn->wanted_count]->is_wanted = false;
	}
	if (!txn_is_active(txn))
		return uroce_failure_raise(&txn->failure);
	return *entry != NULL ? 0 : ENOENT;
}

static int
fetch_present(struct uroce_txn *txn, uint32_t table, uint64_t key, enum uroce_txn_intent intent,
	      struct txn_entry **entry)
{
	int error = fetch(txn, table, key, intent, entry);

	if (error == ENOENT || (error == 0 && !(*entry)->is_present))
		return uroce_fail(ENOENT, "table %u has no key %" PRIu64, table, key);
	return error;
}

int
uroce_txn_read(struct uroce_txn *txn, uint32_t table, uint64_t key, void *value)
{
	struct txn_entry *entry;
	int error = fetch_present(txn, table, key, UROCE_TXN_TO_READ, &entry);

	if (error == 0 && value != NULL)
		memcpy(value, entry->image->value, txn->worker->catalog.tables[table].value_size);
	return error;
}

/* Every key of the range joins the read set, absent or not, so no phantom can appear in it. */
int
uroce_txn_range(struct uroce_txn *txn, uint32_t table, uint64_t first, uint32_t count,
		uint64_t *keys, void *values, uint32_t *found)
{
	int error = uroce_txn_want(txn, table, first, count, UROCE_TXN_TO_READ);
	struct txn_entry *entry;

	*found = 0;
	for (uint32_t i = 0; error == 0 && i < count; i++) {
		size_t size = txn->worker->catalog.tables[table].value_size;

		error = fetch(txn, table, first + i, UROCE_TXN_TO_READ, &entry);
		if (error != 0 || !entry->is_present)
			continue;
		if (keys != NULL)
			keys[*found] = first + i;
		if (values != NULL)
			memcpy((uint8_t *)values + *found * size, entry->image->value, size);
		++*found;
	}
	return error != ENOENT ? error : 0;
}

static int
change(struct uroce_txn *txn, struct txn_entry *entry, bool is_present, const void *value)
{
	uint32_t size = txn_array_of(txn, entry)->size;
	uint32_t len = value != NULL ? txn->worker->catalog.tables[entry->table].value_size : 0;

	txn->write_bytes += entry->is_written ? 0 : size + sizeof(struct txn_log_entry);
	if (txn->write_bytes > UROCE_TXN_MAX_WRITE_BYTES) {
		txn_set_aborted(txn, uroce_fail(E2BIG, "a transaction writes at most %d KiB",
						UROCE_TXN_MAX_WRITE_BYTES / 1024));
		return E2BIG;
	}
	if (value != NULL)
		memcpy(entry->image->value, value, len);
	memset(entry->image->value + len, 0, size - sizeof(*entry->image) - len);
	entry->is_written = true;
	entry->is_present = is_present;
	return 0;
}

int
uroce_txn_write(struct uroce_txn *txn, uint32_t table, uint64_t key, const void *value)
{
	struct txn_entry *entry;
	int error = fetch_present(txn, table, key, UROCE_TXN_TO_UPDATE, &entry);

	return error != 0 ? error : change(txn, entry, true, value);
}

int
uroce_txn_insert(struct uroce_txn *txn, uint32_t table, uint64_t key, const void *value)
{
	struct txn_entry *entry;
	int error = fetch(txn, table, key, UROCE_TXN_TO_INSERT, &entry);

	if (error == 0 && entry->is_present)
		return uroce_fail(EEXIST, "table %u has key %" PRIu64 " already", table, key);
	return error != 0 ? error : change(txn, entry, true, value);
}

int
uroce_txn_delete(struct uroce_txn *txn, uint32_t table, uint64_t key)
{
	struct txn_entry *entry;
	int error = fetch_present(txn, table, key, UROCE_TXN_TO_UPDATE, &entry);

	return error != 0 ? error : change(txn, entry, false, NULL);
}

static void
report(struct uroce_txn *txn)
{
	struct uroce_txn_worker *worker = txn->worker;
	uint32_t count = 0;

	FOR_EACH_ENTRY(entry, txn)
		if (entry->is_fetched)
			worker->accesses[count++] =
				(struct uroce_txn_access){entry->key, entry->word & TXN_VERSION,
							  entry->table, entry->is_written};
	worker->conf.on_commit(worker->conf.arg, worker->accesses, count);
}

/* Releases the locks that are still held, and frees the transaction. */
static int
end(struct uroce_txn *txn)
{
	struct uroce_txn_worker *worker = txn->worker;
	bool has_conflicted = txn->failure.error == EAGAIN;

	if (worker->lost.error == 0) {
		uroce_txn_add_unlocks(txn, false);
		uroce_txn_round_trip(txn);
	}
	FOR_EACH_ENTRY(entry, txn)
		txn->buckets[txn_hash(entry->table, entry->key) % TXN_BUCKETS] = NULL;
	worker->stats.conflicts += has_conflicted;
	worker->contention +=
		((has_conflicted || txn->has_waited) - worker->contention) / CONTENTION_EWMA_WEIGHT;
	txn->protocol = NULL;
	return uroce_failure_raise(&txn->failure);
}

int
uroce_txn_commit(struct uroce_txn *txn)
{
	if (txn_is_active(txn) && txn->write_bytes != 0) {
		if (uroce_txn_take_id(txn))
			txn->protocol->commit(txn);
	} else if (txn_is_active(txn)) {
		/*
		 * The transaction is read-only. It is serialized at the start of this round trip,
		 * so the validations and the unlocks may run in any order.
		 */
		if (txn->entry_count > 1)
			uroce_txn_add_validation(txn);
		uroce_txn_add_unlocks(txn, false);
		uroce_txn_round_trip(txn);
	}
	txn->worker->stats.commits += txn_is_active(txn);
	if (txn_is_active(txn) && txn->worker->conf.on_commit != NULL)
		report(txn);
	return end(txn);
}

int
uroce_txn_abort(struct uroce_txn *txn)
{
	return end(txn) == EHOSTDOWN ? EHOSTDOWN : 0;
}

/* Each copy is read into `images` in pieces of this size. */
#define COMPARE_SIZE (UROCE_TXN_MAX_READ_BYTES / 4)

static void
compare_piece(struct uroce_txn *txn, uint32_t table, uint32_t node, uint64_t at, uint32_t len)
{
	const struct txn_catalog *catalog = &txn->worker->catalog;
	const struct txn_array *array = &txn->worker->layout.arrays[table];

	for (uint32_t copy = 0; copy < catalog->replicas; copy++)
		txn_add_op(txn, (node + copy) % catalog->node_count, TXN_READ, TXN_DATA,
			   array->data + copy * array->slots * array->size + at, len)
			->local = txn->images + (size_t)copy * COMPARE_SIZE;
	for (uint32_t copy = 1; uroce_txn_round_trip(txn) && copy < catalog->replicas; copy++)
		if (memcmp(txn->images, txn->images + (size_t)copy * COMPARE_SIZE, len) != 0)
			txn_set_aborted(
				txn,
				uroce_fail(EIO, "backup %u of table %u on node %u differs from it",
					   copy, table, node));
}

int
uroce_txn_check_replicas(struct uroce_txn_worker *worker)
{
	struct uroce_txn *txn = uroce_txn_begin(worker, UROCE_TXN_FORD);

	if (txn == NULL)
		return errno;
	for (uint32_t table = 0;
	     worker->catalog.replicas > 1 && table < worker->catalog.table_count; table++) {
		uint64_t size =
			worker->layout.arrays[table].slots * worker->layout.arrays[table].size;

		for (uint32_t node = 0; node < worker->catalog.node_count; node++)
			for (uint64_t at = 0; at < size && txn_is_active(txn); at += COMPARE_SIZE)
				compare_piece(txn, table, node, at,
					      UROCE_MIN(size - at, COMPARE_SIZE));
	}
	return end(txn);
}
