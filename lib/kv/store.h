/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The table and its heap, on the server. Readers take no lock: they copy a line and its extent, and
 * then check that the line's `seq` has not changed.
 *
 * A writer locks its key's stripe, so a line in use has only one writer at a time. Writers of other
 * stripes may want the same free line, so that is claimed by a compare-and-swap of its `seq`.
 */

#ifndef UROCE_KV_STORE_H
#define UROCE_KV_STORE_H

#include <pthread.h>

#include "kv/wire.h"

#define KV_STRIPES 256

/* The keys whose hashes have some bits in common. */
struct kv_stripe {
	_Alignas(UROCE_CACHE_LINE) pthread_spinlock_t lock;
	/* None of its absent keys has ever had a higher version, so a new one starts above this. */
	uint64_t max_deleted_version;
};

struct uroce_kv_store {
	struct kv_line *lines;
	uint8_t *heap_bytes; /* it follows the lines */
	uint32_t line_count;
	uint64_t seed;
	uint64_t max_keys;
	size_t size;
	_Atomic uint32_t rotations; /* how many have been requested */

	/* For a passive host. These are constant once the first server has been created. */
	char *host;
	uint16_t host_port;
	struct uroce_service_route host_route;
	uint64_t identity, generation;

	_Alignas(UROCE_CACHE_LINE) _Atomic uint64_t count;
	/* Held only to allocate or free, and not while a value is copied. */
	_Alignas(UROCE_CACHE_LINE) pthread_spinlock_t heap_lock;
	struct uroce_buddy heap, host_heap;
	struct kv_stripe stripes[KV_STRIPES];
};

/* A copy of a line, and the line that it was taken from. */
struct kv_snapshot {
	struct kv_line copy;
	struct kv_line *line;
};

/* A put; or a delete, if `value` is NULL. */
struct kv_change {
	struct kv_key key;
	const void *value;
	uint32_t len;
	bool is_conditional;
	uint64_t version;
};

static inline void
kv_store_prefetch(const struct uroce_kv_store *store, const struct kv_key *key)
{
	const struct kv_line *home = &store->lines[kv_home_line(key, store->line_count)];

	__builtin_prefetch(home);
	__builtin_prefetch(home + 1);
}

/*
 * Called when the first two lines have arrived. One key in five is in neither, and then more are
 * prefetched. This is only a hint, so a torn line does no harm.
 */
static inline void
kv_store_prefetch_further(const struct uroce_kv_store *store, const struct kv_key *key)
{
	const struct kv_line *home = &store->lines[kv_home_line(key, store->line_count)];
	uint8_t flags = KV_USED | (key->hash & KV_TAG);

	if ((home[0].flags & ~KV_LARGE) != flags && (home[1].flags & ~KV_LARGE) != flags)
		for (int i = 2; i < 6; i++)
			__builtin_prefetch(home + i);
}

static inline const uint8_t *
kv_snapshot_extent(const struct uroce_kv_store *store, const struct kv_snapshot *snapshot)
{
	return snapshot->copy.flags & KV_LARGE
		       ? store->heap_bytes + (size_t)snapshot->copy.extent.unit * KV_UNIT
		       : NULL;
}

/*
 * Whether the line is unchanged. If so, what has been read of its extent is valid too, because an
 * extent is freed only after its line has changed.
 */
static inline bool
kv_snapshot_is_valid(const struct kv_snapshot *snapshot)
{
	atomic_thread_fence(memory_order_acquire);
	return __atomic_load_n(&snapshot->line->seq, __ATOMIC_RELAXED) == snapshot->copy.seq;
}

static inline void
kv_snapshot_take(struct kv_snapshot *snapshot, struct kv_line *line)
{
	snapshot->line = line;
	do {
		uint64_t seq = __atomic_load_n(&line->seq, __ATOMIC_ACQUIRE);

		snapshot->copy = *line;
		snapshot->copy.seq = seq & ~UINT64_C(1);
	} while (uroce_unlikely(!kv_snapshot_is_valid(snapshot)));
}

static inline bool
kv_store_find(const struct uroce_kv_store *store, const struct kv_key *key,
	      struct kv_snapshot *snapshot)
{
	uint32_t index = kv_home_line(key, store->line_count);

	for (uint32_t seen = 0; seen < store->line_count; seen++) {
		struct kv_line *line = &store->lines[index];

		/*
		 * Wait for a line that is being written: a one-sided reader may already have seen
		 * its new contents.
		 */
		do {
			kv_snapshot_take(snapshot, line);
			if (!kv_line_may_match(&snapshot->copy, key))
				break;
			if (kv_rest_matches(&snapshot->copy, kv_snapshot_extent(store, snapshot),
					    key))
				return true;
		} while (!kv_snapshot_is_valid(snapshot));
		if (snapshot->copy.overflow_count == 0)
			break;
		index = index + 1 < store->line_count ? index + 1 : 0;
	}
	return false;
}

/*
 * Returns 0 and fills `outcome`; or returns ENOSPC, with a reason, and changes nothing. With a
 * host, each value is a struct kv_extent in the host's memory, and a replaced one is freed.
 */
int uroce_kv_store_change(struct uroce_kv_store *store, const struct kv_change *change,
			  struct kv_write_reply *outcome);

/* These allocate and free `extent->len` bytes of the host's memory. */
bool uroce_kv_store_alloc_on_host(struct uroce_kv_store *store, struct kv_extent *extent);
void uroce_kv_store_free_on_host(struct uroce_kv_store *store, const struct kv_extent *extent);

#endif
