/* SPDX-License-Identifier: BSD-3-Clause */

#include "kv/store.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <unistd.h>

/*
 * At most five lines in eight are in use. A key is then 1.8 lines from its home line, on average.
 */
#define LINES_FOR(keys) ((keys)*8 / 5 + 8)
/* Versions start at random, so that a restarted server's are not mistaken for its predecessor's. */
#define FIRST_VERSION_BITS 51

/* For a line that is in use, under its key's lock. */
static struct kv_line *
begin_write(struct kv_line *line)
{
	__atomic_store_n(&line->seq, line->seq + 1, __ATOMIC_RELAXED);
	return line;
}

/* As begin_write(), if the line is free. An unchanged `seq` shows that it still is. */
static bool
try_to_claim(struct kv_line *line)
{
	uint64_t seq = __atomic_load_n(&line->seq, __ATOMIC_ACQUIRE);

	return seq % 2 == 0 && !(__atomic_load_n(&line->flags, __ATOMIC_ACQUIRE) & KV_USED) &&
	       __atomic_compare_exchange_n(&line->seq, &seq, seq + 1, false, __ATOMIC_ACQUIRE,
					   __ATOMIC_RELAXED);
}

static void
finish_write(struct kv_line *line, const struct kv_line *with)
{
	const size_t start = offsetof(struct kv_line, flags);

	/*
	 * This fence and the store below pair with kv_snapshot_take(). An extent is written before
	 * its line points to it, and is freed after its line has stopped doing so.
	 */
	atomic_thread_fence(memory_order_release);
	memcpy((uint8_t *)line + start, (const uint8_t *)with + start, sizeof(*line) - start);
	line->checksum = kv_line_checksum(with);
	__atomic_store_n(&line->seq, line->seq + 1, __ATOMIC_RELEASE);
}

static void
add_overflow(struct kv_line *line, int change)
{
	uint8_t count = __atomic_load_n(&line->overflow_count, __ATOMIC_RELAXED);

	while (count != KV_OVERFLOW_SATURATED &&
	       !__atomic_compare_exchange_n(&line->overflow_count, &count, count + change, true,
					    __ATOMIC_RELAXED, __ATOMIC_RELAXED))
		;
}

/*
 * For an insert, `target` is NULL: raises the counts from the key's home line to the first free
 * line, and claims that. For a delete, lowers the counts up to `target`, the key's line.
 */
static struct kv_line *
update_overflow_counts(struct uroce_kv_store *store, const struct kv_key *key,
		       const struct kv_line *target)
{
	struct kv_line *line = &store->lines[kv_home_line(key, store->line_count)];

	while (target != NULL ? line != target : !try_to_claim(line)) {
		add_overflow(line, target != NULL ? -1 : 1);
		if (++line == store->lines + store->line_count)
			line = store->lines;
	}
	return line;
}

static bool
allocate(struct uroce_kv_store *store, struct uroce_buddy *heap, uint32_t len, uint32_t *unit)
{
	bool taken;

	pthread_spin_lock(&store->heap_lock);
	taken = uroce_buddy_alloc(heap, len, unit);
	pthread_spin_unlock(&store->heap_lock);
	return taken;
}

static void
deallocate(struct uroce_kv_store *store, struct uroce_buddy *heap, uint32_t len, uint32_t unit)
{
	pthread_spin_lock(&store->heap_lock);
	uroce_buddy_free(heap, len, unit);
	pthread_spin_unlock(&store->heap_lock);
}

static int
build_line(struct uroce_kv_store *store, const struct kv_change *change, struct kv_line *line)
{
	const struct kv_key *key = &change->key;
	uint32_t rest = kv_key_rest(key->len);
	uint8_t *bytes;

	line->flags = KV_USED | (key->hash & KV_TAG);
	line->key_len = key->len;
	if (key->len + change->len <= KV_INLINE_SIZE) {
		line->value_len = change->len;
		memcpy(line->data, key->bytes, key->len);
		memcpy(line->data + key->len, change->value, change->len);
		return 0;
	}
	if (!allocate(store, &store->heap, rest + change->len, &line->extent.unit))
		return uroce_fail(
			ENOSPC,
			"the store is full: its %zu KiB for large records have no room for "
			"%u bytes",
			(size_t)store->heap.unit_count * KV_UNIT >> 10, change->len);
	bytes = store->heap_bytes + (size_t)line->extent.unit * KV_UNIT;
	memcpy(line->key_start, key->bytes, key->len - rest);
	memcpy(bytes, key->bytes + key->len - rest, rest);
	memcpy(bytes + rest, change->value, change->len);
	line->flags |= KV_LARGE;
	line->extent.len = change->len;
	line->extent.checksum = kv_checksum(bytes, rest + change->len);
	return 0;
}

static void
free_value(struct uroce_kv_store *store, const struct kv_snapshot *old)
{
	struct kv_extent extent;

	if (store->host != NULL) {
		memcpy(&extent, kv_value_in(&old->copy, kv_snapshot_extent(store, old)),
		       sizeof(extent));
		uroce_kv_store_free_on_host(store, &extent);
	}
	if (old->copy.flags & KV_LARGE)
		deallocate(store, &store->heap,
			   kv_key_rest(old->copy.key_len) + old->copy.extent.len,
			   old->copy.extent.unit);
}

static bool
count_new_key(struct uroce_kv_store *store)
{
	uint64_t count = store->count;

	do
		if (count == store->max_keys)
			return false;
	while (!atomic_compare_exchange_weak(&store->count, &count, count + 1));
	return true;
}

static int
apply(struct uroce_kv_store *store, struct kv_stripe *stripe, const struct kv_change *change,
      struct kv_write_reply *outcome)
{
	struct kv_line line = {0};
	struct kv_snapshot old;
	bool found;

	/* Another key's extent may have been used again meanwhile, and have seemed to match. */
	do
		found = kv_store_find(store, &change->key, &old);
	while (found && !kv_snapshot_is_valid(&old));
	*outcome = (struct kv_write_reply){.version = found ? old.copy.version : 0};
	if (change->is_conditional && change->version != outcome->version)
		outcome->error = EEXIST;
	else if (change->value == NULL && !found)
		outcome->error = ENOENT;
	if (outcome->error != 0)
		return 0;
	if (change->value == NULL) {
		finish_write(begin_write(old.line), &line);
		update_overflow_counts(store, &change->key, old.line);
		stripe->max_deleted_version =
			UROCE_MAX(stripe->max_deleted_version, old.copy.version);
		store->count--;
	} else {
		if (!found && !count_new_key(store))
			return uroce_fail(ENOSPC, "the store is full: it has its %" PRIu64 " keys",
					  store->max_keys);
		if (build_line(store, change, &line) != 0) {
			store->count -= !found;
			return ENOSPC;
		}
		line.version = (found ? old.copy.version : stripe->max_deleted_version) + 1;
		finish_write(found ? begin_write(old.line)
				   : update_overflow_counts(store, &change->key, NULL),
			     &line);
	}
	if (found)
		free_value(store, &old);
	outcome->version = line.version;
	return 0;
}

int
uroce_kv_store_change(struct uroce_kv_store *store, const struct kv_change *change,
		      struct kv_write_reply *outcome)
{
	struct kv_stripe *stripe = &store->stripes[change->key.hash % KV_STRIPES];
	int error;

	pthread_spin_lock(&stripe->lock);
	error = apply(store, stripe, change, outcome);
	pthread_spin_unlock(&stripe->lock);
	return error;
}

bool
uroce_kv_store_alloc_on_host(struct uroce_kv_store *store, struct kv_extent *extent)
{
	return allocate(store, &store->host_heap, extent->len, &extent->unit);
}

void
uroce_kv_store_free_on_host(struct uroce_kv_store *store, const struct kv_extent *extent)
{
	deallocate(store, &store->host_heap, extent->len, extent->unit);
}

void
uroce_kv_rotate_keys(struct uroce_kv_store *store)
{
	store->rotations++;
}

static int
open_store(struct uroce_kv_store *store, const struct uroce_kv_store_conf *conf)
{
	size_t memory = conf->memory != 0 ? conf->memory / KV_UNIT * KV_UNIT : (size_t)256 << 20;
	size_t physical = (size_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
	uint64_t first_version = uroce_random64() >> (64 - FIRST_VERSION_BITS);

	pthread_spin_init(&store->heap_lock, PTHREAD_PROCESS_PRIVATE);
	for (unsigned int i = 0; i < KV_STRIPES; i++) {
		pthread_spin_init(&store->stripes[i].lock, PTHREAD_PROCESS_PRIVATE);
		store->stripes[i].max_deleted_version = first_version;
	}
	if (conf->keys > UROCE_KV_MAX_KEYS || conf->memory > UROCE_KV_MAX_MEMORY)
		return uroce_fail(EINVAL,
				  "a store has at most %d keys, and %d GiB for large records",
				  UROCE_KV_MAX_KEYS, (int)(UROCE_KV_MAX_MEMORY >> 30));
	store->max_keys = conf->keys != 0 ? conf->keys : 1 << 20;
	store->line_count = LINES_FOR(store->max_keys);
	/* One line more, because prefetching from the last line may touch the next. */
	store->size = (store->line_count + 1) * sizeof(struct kv_line) + memory;
	if (store->size > physical)
		return uroce_fail(ENOMEM, "the store would take %zu MiB of this machine's %zu",
				  store->size >> 20, physical >> 20);
	if ((store->lines = uroce_map_anonymous(store->size)) == NULL)
		return ENOMEM;
	store->heap_bytes = (uint8_t *)(store->lines + store->line_count);
	store->seed = uroce_random64();
	store->identity = uroce_random64();
	store->host_port = conf->host_port != 0 ? conf->host_port : UROCE_KV_HOST_PORT;
	if (conf->host != NULL && (store->host = strdup(conf->host)) == NULL)
		return uroce_fail(ENOMEM, "no memory for a store");
	return uroce_buddy_init(&store->heap, memory);
}

struct uroce_kv_store *
uroce_kv_store_create(const struct uroce_kv_store_conf *conf)
{
	struct uroce_kv_store *store = aligned_alloc(UROCE_CACHE_LINE, sizeof(*store));
	int error;

	if (store == NULL)
		return uroce_fail_null(ENOMEM, "no memory for a store");
	memset(store, 0, sizeof(*store));
	error = open_store(store, conf);
	if (error == 0)
		return store;
	uroce_kv_store_destroy(store);
	errno = error;
	return NULL;
}

void
uroce_kv_store_destroy(struct uroce_kv_store *store)
{
	if (store->lines != NULL)
		munmap(store->lines, store->size);
	uroce_buddy_fini(&store->heap);
	uroce_buddy_fini(&store->host_heap);
	pthread_spin_destroy(&store->heap_lock);
	for (unsigned int i = 0; i < KV_STRIPES; i++)
		pthread_spin_destroy(&store->stripes[i].lock);
	free(store->host);
	free(store);
}
