/* SPDX-License-Identifier: BSD-3-Clause */

/* A transaction's read and write set. */
#include "txn/txn.h"

static void
abort_as_too_big(struct uroce_txn *txn, const char *what, int kibibytes)
{
	txn_set_aborted(txn, uroce_fail(E2BIG,
					"with its indexes and old versions, a transaction %s at "
					"most %d KiB, in %d records",
					what, kibibytes, TXN_MAX_ENTRIES));
}

static struct txn_entry *
add_record(struct uroce_txn *txn, uint32_t number, uint64_t row)
{
	const struct uroce_txn_worker *worker = txn->worker;
	const struct txn_array *array = &worker->layout.arrays[number];
	uint64_t id = txn_record_id(number, row);
	struct txn_entry *entry = &txn->entries[txn->now.entries];
	const struct txn_word_hint *hint = &worker->word_hints[txn_hash(id) % TXN_HINTS];
	struct txn_entry **bucket = &txn->buckets[txn_hash(id) % TXN_BUCKETS];
	struct txn_record *image = (void *)(txn->images + txn->now.image_bytes);

	if (txn->now.entries == TXN_MAX_ENTRIES ||
	    txn->now.image_bytes + array->size > TXN_MAX_IMAGE_BYTES) {
		abort_as_too_big(txn, "reads", TXN_MAX_IMAGE_BYTES / 1024);
		return NULL;
	}
	txn->now.image_bytes += array->size;
	/* An initializer of this size compiles to a string instruction, which is slow to start. */
	memset(&entry->intent, 0, sizeof(*entry) - offsetof(struct txn_entry, intent));
	entry->row = entry->key = entry->slot = row;
	entry->word = hint->record == id ? hint->word : 0;
	entry->image = image;
	entry->value = image->value + (array->versions > 1 ? sizeof(struct txn_version) : 0);
	entry->next = *bucket;
	entry->array = number;
	entry->shard = 0;
	if (worker->catalog.node_count > 1) {
		uint64_t block = row / array->block;

		entry->slot =
			block / worker->catalog.node_count * array->block + row % array->block;
		entry->shard = block % worker->catalog.node_count;
	}
	txn->now.entries++;
	return *bucket = entry;
}

static bool
is_ready(const struct uroce_txn *txn, const struct txn_entry *entry)
{
	return entry->is_fetched &&
	       (entry->intent == UROCE_TXN_TO_READ || entry->is_locked ||
		entry->granted == TXN_EXCLUSIVE || !txn->protocol->locks_early);
}

struct txn_entry *
uroce_txn_want_record(struct uroce_txn *txn, uint32_t array, uint64_t row,
		      enum uroce_txn_intent intent)
{
	struct txn_entry *entry = txn_find_record(txn, array, row);

	if (!txn_is_active(txn) || (entry == NULL && (entry = add_record(txn, array, row)) == NULL))
		return NULL;
	entry->intent = UROCE_MAX(entry->intent, intent);
	if (!entry->is_wanted && !is_ready(txn, entry)) {
		entry->is_wanted = true;
		txn->wanted[txn->now.wanted++] = entry;
	}
	return entry;
}

bool
uroce_txn_change_record(struct uroce_txn *txn, struct txn_entry *entry, bool is_present)
{
	const struct txn_array *array = txn_array_of(txn, entry);
	uint8_t *newest = entry->image->value;

	entry->is_present = is_present;
	if (entry->is_written)
		return txn_is_active(txn);
	txn->now.log_bytes += array->size + sizeof(struct txn_log_entry);
	if (txn->now.log_bytes > UROCE_TXN_MAX_WRITE_BYTES + TXN_MAX_INDEX_BYTES)
		abort_as_too_big(txn, "writes",
				 (UROCE_TXN_MAX_WRITE_BYTES + TXN_MAX_INDEX_BYTES) / 1024);
	entry->is_written = true;
	entry->is_signpost = false;
	/* The image of an absent record may not have been read, unless it has older versions. */
	if ((entry->word & (array->versions > 1 ? TXN_VERSION : TXN_PRESENT)) == 0)
		memset(entry->image, 0, array->size);
	else if (array->versions > 1)
		memmove(newest + txn_version_size(array), newest,
			(size_t)(array->versions - 1) * txn_version_size(array));
	return txn_is_active(txn);
}
