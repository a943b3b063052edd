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

static void
write_line(struct kv_line *line, struct kv_line *with)
{
	const size_t start = offsetof(struct kv_line, flags);

	with->checksum = kv_line_checksum(with);
	__atomic_store_n(&line->seq, line->seq + 1, __ATOMIC_RELAXED);
	/*
	 * This fence and the store below pair with kv_snapshot_take(). An extent is written before
	 * its line points to it, and is freed after its line has stopped doing so.
	 */
	atomic_thread_fence(memory_order_release);
	memcpy((uint8_t *)line + start, (const uint8_t *)with + start, sizeof(*line) - start);
	line->checksum = with->checksum;
	__atomic_store_n(&line->seq, line->seq + 1, __ATOMIC_RELEASE);
}

/*
 * For an insert, `target` is NULL: raises the counts from the key's home line to the first free
 * line, and returns that. For a delete, lowers the counts up to `target`, the key's line.
 */
static struct kv_line *
update_overflow_counts(struct uroce_kv_store *store, const struct kv_key *key,
		       const struct kv_line *target)
{
	struct kv_line *line = &store->lines[kv_home_line(key, store->line_count)];

	while (target != NULL ? line != target : (line->flags & KV_USED) != 0) {
		if (line->overflow_count != KV_OVERFLOW_SATURATED)
			__atomic_store_n(&line->overflow_count,
					 line->overflow_count + (target != NULL ? -1 : 1),
					 __ATOMIC_RELAXED);
		if (++line == store->lines + store->line_count)
			line = store->lines;
	}
	return line;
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
	if (!uroce_buddy_alloc(&store->heap, rest + change->len, &line->extent.unit))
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
		uroce_buddy_free(&store->host_heap, extent.len, extent.unit);
	}
	if (old->copy.flags & KV_LARGE)
		uroce_buddy_free(&store->heap,
				 kv_key_rest(old->copy.key_len) + old->copy.extent.len,
				 old->copy.extent.unit);
}

static int
apply(struct uroce_kv_store *store, const struct kv_change *change, struct kv_write_reply *outcome)
{
	struct kv_line line = {0};
	struct kv_snapshot old;
	bool found = kv_store_find(store, &change->key, &old);

	*outcome = (struct kv_write_reply){.version = found ? old.copy.version : 0};
	if (change->is_conditional && change->version != outcome->version)
		outcome->error = EEXIST;
	else if (change->value == NULL && !found)
		outcome->error = ENOENT;
	if (outcome->error != 0)
		return 0;
	if (change->value == NULL) {
		write_line(old.line, &line);
		update_overflow_counts(store, &change->key, old.line);
		store->max_deleted_version =
			UROCE_MAX(store->max_deleted_version, old.copy.version);
		store->count--;
	} else {
		if (!found && store->count == store->max_keys)
			return uroce_fail(ENOSPC, "the store is full: it has its %" PRIu64 " keys",
					  store->max_keys);
		if (build_line(store, change, &line) != 0)
			return ENOSPC;
		line.version = (found ? old.copy.version : store->max_deleted_version) + 1;
		write_line(found ? old.line : update_overflow_counts(store, &change->key, NULL),
			   &line);
		store->count += !found;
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
	int error;

	pthread_spin_lock(&store->write_lock);
	error = apply(store, change, outcome);
	pthread_spin_unlock(&store->write_lock);
	return error;
}

bool
uroce_kv_store_alloc_on_host(struct uroce_kv_store *store, struct kv_extent *extent)
{
	bool taken;

	pthread_spin_lock(&store->write_lock);
	taken = uroce_buddy_alloc(&store->host_heap, extent->len, &extent->unit);
	pthread_spin_unlock(&store->write_lock);
	return taken;
}

void
uroce_kv_store_free_on_host(struct uroce_kv_store *store, const struct kv_extent *extent)
{
	pthread_spin_lock(&store->write_lock);
	uroce_buddy_free(&store->host_heap, extent->len, extent->unit);
	pthread_spin_unlock(&store->write_lock);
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

	pthread_spin_init(&store->write_lock, PTHREAD_PROCESS_PRIVATE);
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
	store->max_deleted_version = uroce_random64() >> (64 - FIRST_VERSION_BITS);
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
	pthread_spin_destroy(&store->write_lock);
	free(store->host);
	free(store);
}
