/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Finding a key's record. A key of a hashed table takes the first free index word from its hash on,
 * and keeps it for good. Taking a word therefore needs no transaction, and a slot that has been
 * found can be cached.
 */
#include <inttypes.h>

#include "txn/txn.h"

/* Index words are read into the entry's image, which has at least one cache line. */
#define WORDS_PER_READ (UROCE_CACHE_LINE / TXN_WORD)
#define MAX_PROBES 1024

void
uroce_txn_map_key(struct uroce_txn *txn, struct txn_entry *entry)
{
	const struct txn_catalog *catalog = &txn->worker->catalog;
	const struct txn_catalog_table *table = &catalog->tables[entry->table];
	const struct txn_hint *hint = txn_hint_for(txn, entry);
	bool is_known = hint->table == entry->table + 1U && hint->key == entry->key;
	uint64_t block = entry->key / table->block;

	entry->word = is_known ? hint->word : 0;
	entry->is_located = is_known || !table->is_hashed;
	if (!table->is_hashed) {
		entry->node = block % catalog->node_count;
		entry->slot =
			block / catalog->node_count * table->block + entry->key % table->block;
		return;
	}
	entry->node =
		XXH3_64bits_withSeed(&entry->key, sizeof(entry->key), 1) % catalog->node_count;
	entry->slot = is_known ? hint->slot
			       : XXH3_64bits(&entry->key, sizeof(entry->key)) %
					 txn_array_of(txn, entry)->slots;
}

/*
 * Looks at the index word of the entry's slot. Returns true if the search goes on, at the next
 * slot.
 */
static bool
probe(struct uroce_txn *txn, struct txn_entry *entry, uint64_t word)
{
	uint64_t slots = txn_array_of(txn, entry)->slots;

	entry->is_located = word == entry->key + 1;
	entry->has_no_slot = word == 0;
	if (entry->is_located || entry->has_no_slot)
		return false;
	entry->slot = (entry->slot + 1) % slots;
	return ++entry->probes < UROCE_MIN(slots, MAX_PROBES);
}

static void
on_index_words(struct uroce_txn *txn, const struct txn_op *op)
{
	const uint64_t *words = op->local;

	for (uint32_t i = 0; i < op->wire.len / TXN_WORD && probe(txn, op->entry, words[i]);)
		i++;
}

/*
 * Handles the CAS that claims a free index word for an insert. If this transaction has read another
 * key as absent at that same word, that key must probe on, or it would fail validation.
 */
static void
on_claim(struct uroce_txn *txn, const struct txn_op *op)
{
	uint64_t word = op->word != 0 ? op->word : op->swap;

	FOR_EACH_ENTRY(other, txn)
		if (other->has_no_slot && other->intent != UROCE_TXN_TO_INSERT &&
		    other->slot == op->entry->slot && other->table == op->entry->table &&
		    other->node == op->node)
			probe(txn, other, word);
	probe(txn, op->entry, word);
}

static void
add_probe(struct uroce_txn *txn, struct txn_entry *entry)
{
	const struct txn_array *array = txn_array_of(txn, entry);
	bool is_full = entry->probes >= UROCE_MIN(array->slots, MAX_PROBES);
	struct txn_op *op;

	if (entry->intent != UROCE_TXN_TO_INSERT && (entry->has_no_slot || is_full)) {
		/*
		 * The key is absent. If the index is full it can never appear, and needs no
		 * validation.
		 */
		entry->is_fetched = true;
		entry->word = 0;
	} else if (is_full) {
		txn_set_aborted(
			txn,
			uroce_fail(ENOSPC, "table %u is full: it was made for %" PRIu64 " keys",
				   entry->table, txn->worker->catalog.tables[entry->table].rows));
	} else {
		op = txn_add_op(txn, entry->node, entry->has_no_slot ? TXN_CAS : TXN_READ,
				TXN_INDEX, array->index + entry->slot * TXN_WORD,
				entry->has_no_slot
					? TXN_WORD
					: UROCE_MIN(WORDS_PER_READ, array->slots - entry->slot) *
						  TXN_WORD);
		op->local = entry->has_no_slot ? NULL : entry->image;
		op->swap = entry->key + 1;
		op->on_result = entry->has_no_slot ? on_claim : on_index_words;
		op->entry = entry;
	}
}

bool
uroce_txn_locate(struct uroce_txn *txn)
{
	bool has_asked;

	do {
		FOR_EACH_ENTRY(entry, txn)
			if (!entry->is_located)
				add_probe(txn, entry);
		has_asked = txn->op_count != 0;
	} while (uroce_txn_round_trip(txn) && has_asked);
	return txn_is_active(txn);
}
