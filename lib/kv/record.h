/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The store's memory, as the server writes it and as one-sided readers see it. It is a hash table
 * with linear probing, followed by a heap.
 *
 * Each entry of the table is a line: one cache line, with one record. A key's hash picks its home
 * line. The key takes the first free line from there on, and never moves. A small record fits in
 * its line. A large one also has an extent in the heap.
 */

#ifndef UROCE_KV_RECORD_H
#define UROCE_KV_RECORD_H

#define XXH_INLINE_ALL
#include <assert.h>
#include <stdatomic.h>
#include <xxhash.h>

#include "base/buddy.h"
#include "fabric/fabric.h"
#include "uroce_kv.h"

#define KV_INLINE_SIZE 40
#define KV_KEY_START 24 /* the bytes of a large record's key that are in its line */
#define KV_UNIT 64	/* an extent's offset is in units of this many bytes */
#define KV_OVERFLOW_SATURATED UINT8_MAX

enum kv_flags {
	KV_USED = 1,
	KV_LARGE = 2,
	KV_TAG = 0xfc, /* bits of the key's hash */
};

/*
 * A range of a heap. A large record's extent has the rest of its key, and then `len` bytes of
 * value.
 */
struct kv_extent {
	uint32_t unit;
	uint32_t len;
	uint64_t checksum;
};

struct kv_line {
	uint64_t seq;	   /* a sequence lock: odd while the line is being written */
	uint32_t checksum; /* of everything from `flags` on */
	/*
	 * How many keys have probed past this line to a later one. A search ends where it is 0. It
	 * is one byte, so that a READ cannot tear it. Once it reaches KV_OVERFLOW_SATURATED it
	 * stays there.
	 */
	uint8_t overflow_count;
	uint8_t flags;
	uint8_t key_len;
	uint8_t value_len; /* of a small record */
	uint64_t version;
	union {
		uint8_t data[KV_INLINE_SIZE]; /* a small record's key, then its value */
		struct {
			uint8_t key_start[KV_KEY_START];
			struct kv_extent extent;
		};
	};
};

static_assert(sizeof(struct kv_line) == UROCE_CACHE_LINE, "a record is one line");
static_assert(KV_UNIT == UROCE_BUDDY_UNIT, "an extent holds the allocator's own offset");

struct kv_key {
	const uint8_t *bytes;
	uint64_t hash;
	uint8_t len;
};

static inline struct kv_key
kv_key_of(const void *bytes, uint8_t len, uint64_t seed)
{
	return (struct kv_key){bytes, XXH3_64bits_withSeed(bytes, len, seed), len};
}

static inline uint32_t
kv_home_line(const struct kv_key *key, uint32_t line_count)
{
	return (key->hash >> 32) * line_count >> 32;
}

static inline uint32_t
kv_key_rest(uint8_t key_len)
{
	return key_len > KV_KEY_START ? key_len - KV_KEY_START : 0;
}

static inline uint64_t
kv_checksum(const void *bytes, size_t len)
{
	return XXH3_64bits(bytes, len);
}

static inline uint32_t
kv_line_checksum(const struct kv_line *line)
{
	return kv_checksum(&line->flags, sizeof(*line) - offsetof(struct kv_line, flags));
}

/*
 * This compares only fields that an update of the value leaves alone, so it is right even for a
 * line that was read during such an update.
 */
static inline bool
kv_line_may_match(const struct kv_line *line, const struct kv_key *key)
{
	return (line->flags & ~KV_LARGE) == (KV_USED | (key->hash & KV_TAG)) &&
	       line->key_len == key->len &&
	       (key->len == 0 ||
		memcmp(line->data, key->bytes, UROCE_MIN(key->len, KV_KEY_START)) == 0);
}

/* Compares the rest of the key, for an untorn line that may match. `extent` is a large record's. */
static inline bool
kv_rest_matches(const struct kv_line *line, const uint8_t *extent, const struct kv_key *key)
{
	return key->len <= KV_KEY_START ||
	       memcmp(line->flags & KV_LARGE ? extent : line->data + KV_KEY_START,
		      key->bytes + KV_KEY_START, kv_key_rest(key->len)) == 0;
}

static inline uint32_t
kv_value_len(const struct kv_line *line)
{
	return line->flags & KV_LARGE ? line->extent.len : line->value_len;
}

static inline const uint8_t *
kv_value_in(const struct kv_line *line, const uint8_t *extent)
{
	return line->flags & KV_LARGE ? extent + kv_key_rest(line->key_len)
				      : line->data + line->key_len;
}

#endif
