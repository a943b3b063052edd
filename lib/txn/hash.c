/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A hashed table: buckets of keys, and a slot for each key's value. A key has its slot in the
 * bucket that it hashes to, or in one of the next. A deleted key keeps its slot until an insert
 * needs it.
 */
#include "txn/table.h"

/* An insert looks in so many buckets for a slot that has never been used, before it reuses one. */
#define FRESH_BUCKETS 8
#define MAX_REACH 256

struct search {
	struct uroce_txn *txn;
	uint32_t slots, buckets; /* the two arrays */
	uint64_t bucket_count, home;
};

static struct search
search_for(struct uroce_txn *txn, const struct txn_key *key)
{
	uint32_t slots = txn_first_array(txn, key->table);
	uint64_t count = txn->worker->layout.arrays[slots + 1].rows;

	return (struct search){txn, slots, slots + 1, count,
			       XXH3_64bits(&key->key, sizeof(key->key)) % count};
}

static struct txn_entry *
visit_bucket(const struct search *search, uint64_t distance, enum uroce_txn_intent intent)
{
	return txn_visit(search->txn, search->buckets,
			 (search->home + distance) % search->bucket_count, intent);
}

static const struct txn_bucket *
contents_of(const struct txn_entry *bucket)
{
	static const struct txn_bucket empty;

	return bucket->is_present ? (const void *)bucket->value : &empty;
}

/* Wants the buckets up to that distance, and returns whether all are ready. */
static bool
visit_buckets(const struct search *search, uint64_t reach)
{
	bool are_ready = true;

	for (uint64_t distance = 1; distance <= reach; distance++)
		are_ready &= visit_bucket(search, distance, UROCE_TXN_TO_READ) != NULL;
	return are_ready;
}

/* Returns the slot's row, or -1. `stored` is a key plus 1, or 0 for a slot that has never been
 * used. */
static int64_t
row_in(const struct txn_entry *bucket, uint64_t stored)
{
	for (int i = 0; i < TXN_BUCKET_SLOTS; i++)
		if (contents_of(bucket)->keys[i] == stored)
			return (int64_t)bucket->row * TXN_BUCKET_SLOTS + i;
	return -1;
}

static struct txn_slot_hint *
hint_for(const struct uroce_txn *txn, const struct txn_key *key)
{
	return &txn->worker->slot_hints[txn_hash(txn_record_id(key->table, key->key)) % TXN_HINTS];
}

static bool
settle_on(struct uroce_txn *txn, struct txn_key *key, struct txn_entry *slot,
	  struct txn_place *place)
{
	slot->is_signpost = key->has_no_slot = false;
	*place = (struct txn_place){slot, slot->is_present ? slot->value : NULL};
	*hint_for(txn, key) = (struct txn_slot_hint){key->key, slot->row, key->table + 1};
	return true;
}

/* Returns a slot that an insert can take; or -1, if it must fetch more or has aborted. */
static int64_t
choose_row(const struct search *search, const struct txn_key *key)
{
	uint64_t reach = UROCE_MIN(MAX_REACH, search->bucket_count - 1);
	struct txn_entry *bucket, *slot;
	int64_t row;

	for (uint64_t distance = 0; distance < FRESH_BUCKETS; distance++) {
		if (distance == 1 && !visit_buckets(search, FRESH_BUCKETS - 1))
			return -1;
		if ((bucket = visit_bucket(search, distance, UROCE_TXN_TO_READ)) != NULL &&
		    (row = row_in(bucket, 0)) >= 0)
			return row;
	}
	for (uint64_t distance = 0; distance <= reach; distance++) {
		bool are_ready = true;

		if ((bucket = visit_bucket(search, distance, UROCE_TXN_TO_READ)) == NULL)
			return -1;
		for (int i = 0; i < TXN_BUCKET_SLOTS; i++) {
			slot = txn_visit(search->txn, search->slots,
					 bucket->row * TXN_BUCKET_SLOTS + i, UROCE_TXN_TO_READ);
			if (slot != NULL && !slot->is_present && are_ready)
				return (int64_t)slot->row;
			are_ready &= slot != NULL;
		}
		if (!are_ready)
			return -1;
	}
	uroce_txn_abort_as_full(search->txn, key->table);
	return -1;
}

/* The key has no slot. For an insert, `place` gets the slot that it is going to take. */
static bool
locate_absent(const struct search *search, struct txn_key *key, uint64_t reach,
	      struct txn_place *place)
{
	struct txn_entry *bucket;
	int64_t row;

	for (uint64_t distance = 0; distance <= reach; distance++)
		if ((bucket = visit_bucket(search, distance, UROCE_TXN_TO_READ)) != NULL)
			bucket->is_signpost = false;
	key->has_no_slot = true;
	*place = (struct txn_place){0};
	if (key->intent != UROCE_TXN_TO_INSERT)
		return true;
	if ((row = choose_row(search, key)) < 0)
		return false;
	bucket = txn_visit(search->txn, search->buckets, row / TXN_BUCKET_SLOTS,
			   UROCE_TXN_TO_UPDATE);
	place->entry = txn_visit(search->txn, search->slots, row, UROCE_TXN_TO_INSERT);
	if (place->entry != NULL && place->entry->is_present)
		txn_index_conflict(search->txn);
	return visit_bucket(search, 0, UROCE_TXN_TO_UPDATE) != NULL && bucket != NULL &&
	       place->entry != NULL;
}

static bool
locate(struct uroce_txn *txn, struct txn_key *key, struct txn_place *place)
{
	const struct search search = search_for(txn, key);
	const struct txn_slot_hint *hint = hint_for(txn, key);
	struct txn_entry *bucket, *slot;
	uint64_t reach;

	/* A record names only its newest key, so a hint cannot be checked against an old version.
	 */
	if (key->hinted_row == 0 && hint->table == key->table + 1U && hint->key == key->key &&
	    txn->protocol->format != UROCE_TXN_VERSIONED)
		key->hinted_row = hint->row + 1;
	if (key->hinted_row != 0) {
		if ((slot = txn_visit(txn, search.slots, key->hinted_row - 1, key->intent)) == NULL)
			return false;
		if (slot->is_present && slot->key == key->key)
			return settle_on(txn, key, slot, place);
	}
	if ((bucket = visit_bucket(&search, 0, UROCE_TXN_TO_READ)) == NULL)
		return false;
	reach = contents_of(bucket)->reach;
	for (uint64_t distance = 0; distance <= reach; distance++) {
		int64_t row;

		if ((distance == 1 && !visit_buckets(&search, reach)) ||
		    (bucket = visit_bucket(&search, distance, UROCE_TXN_TO_READ)) == NULL)
			return false;
		if ((row = row_in(bucket, key->key + 1)) < 0)
			continue;
		if ((slot = txn_visit(txn, search.slots, row, key->intent)) == NULL)
			return false;
		/* Only the bucket says whose slot it is, if the record itself cannot. */
		if (!slot->is_present || slot->key != key->key)
			bucket->is_signpost = false;
		slot->key = key->key;
		return settle_on(txn, key, slot, place);
	}
	return locate_absent(&search, key, reach, place);
}

/* The home bucket is always written, so that two inserts of one key conflict even on snapshots. */
static uint8_t *
insert(struct uroce_txn *txn, const struct txn_key *key, struct txn_place place)
{
	const struct search search = search_for(txn, key);
	uint64_t row = place.entry->row / TXN_BUCKET_SLOTS;

	if (key->has_no_slot) {
		struct txn_entry *home = txn_find_record(txn, search.buckets, search.home);
		struct txn_entry *bucket = txn_find_record(txn, search.buckets, row);
		struct txn_bucket *contents = (void *)home->value;

		uroce_txn_change_record(txn, home, true);
		uroce_txn_change_record(txn, bucket, true);
		contents->reach =
			UROCE_MAX(contents->reach,
				  (row + search.bucket_count - search.home) % search.bucket_count);
		((struct txn_bucket *)(void *)bucket->value)
			->keys[place.entry->row % TXN_BUCKET_SLOTS] = key->key + 1;
	}
	place.entry->key = key->key;
	*hint_for(txn, key) = (struct txn_slot_hint){key->key, place.entry->row, key->table + 1};
	return uroce_txn_change_record(txn, place.entry, true) ? place.entry->value : NULL;
}

static void
remove_key(struct uroce_txn *txn, const struct txn_key *key, struct txn_place place)
{
	uroce_txn_change_record(txn, place.entry, false);
}

const struct txn_index uroce_txn_hash_index = {locate, insert, remove_key};
