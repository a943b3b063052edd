/* SPDX-License-Identifier: BSD-3-Clause */

/* The table and the heap, with no network. */
#include "cluster.h"
#include "kv/store.h"

Test(buddy, runs_never_overlap_and_all_comes_back)
{
	enum {
		SIZE = (6 << 20) + 5 * KV_UNIT,
		RUNS = 200
	};
	static uint8_t owners[SIZE / KV_UNIT];
	struct kv_extent runs[RUNS] = {0};
	struct uroce_rng rng = {1};
	unsigned int refusals = 0;
	struct uroce_buddy heap;
	uint32_t unit;

	MUST(uroce_buddy_init(&heap, SIZE) == 0);
	for (int i = 0; i < 20000 + RUNS; i++) {
		struct kv_extent *run = &runs[i < 20000 ? uroce_rng_below(&rng, RUNS) : i - 20000U];

		memset(owners + run->unit, 0, (run->len + KV_UNIT - 1) / KV_UNIT);
		uroce_buddy_free(&heap, run->len, run->unit);
		run->len = i < 20000 ? uroce_rng_below(&rng, 2 << uroce_rng_below(&rng, 21)) : 0;
		if (!uroce_buddy_alloc(&heap, run->len, &run->unit)) {
			run->len = 0;
			refusals++;
		}
		for (uint32_t at = run->unit; (at - run->unit) * KV_UNIT < run->len; at++)
			MUST(at < sizeof(owners) && owners[at]++ == 0);
	}
	cr_assert_gt(refusals, 0);
	for (int i = 0; i < 3; i++)
		cr_assert(uroce_buddy_alloc(&heap, 2 << 20, &unit));
	for (int i = 0; i < 5; i++)
		cr_assert(uroce_buddy_alloc(&heap, 1, &unit));
	cr_assert_not(uroce_buddy_alloc(&heap, 1, &unit));
	uroce_buddy_fini(&heap);
}

static struct kv_write_reply
change(struct uroce_kv_store *store, uint64_t key, const void *value, uint32_t len)
{
	struct kv_write_reply outcome;

	MUST(uroce_kv_store_change(store,
				   &(struct kv_change){kv_key_of(&key, 8, store->seed), value, len},
				   &outcome) == 0);
	return outcome;
}

Test(store, churn_at_the_limit_loses_nothing_and_leaves_no_overflow_counts)
{
	enum {
		KEYS = 1000
	};
	struct uroce_kv_store *store = uroce_kv_store_create(&(struct uroce_kv_store_conf){KEYS});
	static uint64_t keys[KEYS];
	struct uroce_rng rng = {1};
	struct kv_snapshot snapshot;

	for (int i = 0; i < 200 * KEYS; i++) {
		uint64_t *key = &keys[i < KEYS ? (uint64_t)i : uroce_rng_below(&rng, KEYS)];

		if (i >= KEYS)
			MUST(change(store, *key, NULL, 0).error == 0);
		*key = i;
		change(store, *key, key, sizeof(*key));
	}
	for (int i = 0; i < KEYS; i++) {
		struct kv_key key = kv_key_of(&keys[i], 8, store->seed);

		MUST(kv_store_find(store, &key, &snapshot) &&
		     memcmp(kv_value_in(&snapshot.copy, NULL), &keys[i], 8) == 0);
		change(store, keys[i], NULL, 0);
		MUST(!kv_store_find(store, &key, &snapshot));
	}
	for (uint32_t i = 0; i < store->line_count; i++)
		MUST(store->lines[i].overflow_count == 0 ||
		     store->lines[i].overflow_count == KV_OVERFLOW_SATURATED);
	uroce_kv_store_destroy(store);
}

enum {
	KEYS_FOR_A_WRITER = 8
};

/* Keeps a few keys of its own, and replaces them with others. Half of the records are large. */
static void *
churn_own_keys(void *store)
{
	static _Atomic uint64_t writers;
	uint64_t first = writers++ << 32, value[8] = {0};

	for (uint64_t id = first; id < first + 200000 + KEYS_FOR_A_WRITER; id++) {
		uint64_t oldest = id - KEYS_FOR_A_WRITER;
		struct kv_key key = kv_key_of(&oldest, 8, ((struct uroce_kv_store *)store)->seed);
		struct kv_snapshot found;

		if (id >= first + KEYS_FOR_A_WRITER)
			MUST(kv_store_find(store, &key, &found) &&
			     memcmp(kv_value_in(&found.copy, kv_snapshot_extent(store, &found)),
				    &oldest, 8) == 0 &&
			     change(store, oldest, NULL, 0).error == 0);
		value[0] = id;
		if (id < first + 200000)
			change(store, id, value, id % 2 == 0 ? 8 : sizeof(value));
	}
	return NULL;
}

Test(store, writers_that_race_for_the_same_lines_lose_no_key)
{
	pthread_t writers[3];
	struct uroce_kv_store *store = uroce_kv_store_create(
		&(struct uroce_kv_store_conf){UROCE_DIM(writers) * KEYS_FOR_A_WRITER});

	for (size_t i = 0; i < UROCE_DIM(writers); i++)
		pthread_create(&writers[i], NULL, churn_own_keys, store);
	for (size_t i = 0; i < UROCE_DIM(writers); i++)
		pthread_join(writers[i], NULL);
	cr_assert_eq(store->count, 0);
	for (uint32_t i = 0; i < store->line_count; i++)
		MUST(store->lines[i].flags == 0 && store->lines[i].overflow_count == 0);
	uroce_kv_store_destroy(store);
}

static _Atomic int writing;

/* Every byte of a value is its length. */
static void *
write_values(void *store)
{
	uint8_t value[256];

	for (unsigned int i = 0; i < 300000; i++)
		change(store, i % 3, i % 11 != 0 ? memset(value, i % 251, i % 251) : NULL,
		       i % 11 != 0 ? i % 251 : 0);
	writing--;
	return NULL;
}

Test(store, a_reader_sees_only_whole_values_beside_two_writers)
{
	struct uroce_kv_store *store = uroce_kv_store_create(&(struct uroce_kv_store_conf){3});
	uint64_t last_versions[3] = {0};
	pthread_t writers[2];

	writing = 2;
	for (int i = 0; i < 2; i++)
		pthread_create(&writers[i], NULL, write_values, store);
	for (uint64_t id = 0; writing != 0; id = (id + 1) % 3) {
		struct kv_key key = kv_key_of(&id, 8, store->seed);
		uint8_t value[256];
		struct kv_snapshot snapshot;
		uint32_t len;

		if (!kv_store_find(store, &key, &snapshot))
			continue;
		len = kv_value_len(&snapshot.copy);
		memcpy(value, kv_value_in(&snapshot.copy, kv_snapshot_extent(store, &snapshot)),
		       len);
		if (!kv_snapshot_is_valid(&snapshot))
			continue;
		for (uint32_t at = 0; at < len; at++)
			MUST(value[at] == len);
		MUST(snapshot.copy.version >= last_versions[id]);
		last_versions[id] = snapshot.copy.version;
	}
	for (int i = 0; i < 2; i++)
		pthread_join(writers[i], NULL);
	uroce_kv_store_destroy(store);
}
