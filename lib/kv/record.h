/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The store's memory, as the server writes it and one-sided readers see it: a table of lines, and
 * behind it a heap. A key takes the first free line from its home on, and never moves.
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
#define KV_KEY_START 24 /* of a large record's key, what its line has room for */
#define KV_UNIT 64	/* of a heap */
#define KV_OVERFLOW_SATURATED UINT8_MAX

enum kv_flags {
	KV_USED = 1,
	KV_LARGE = 2,
	KV_TAG = 0xfc, /* bits of the key's hash */
};

/* Bytes in a heap. For a large record: the rest of its key, and then the `len` of its value. */
struct kv_extent {
	uint32_t unit;
	uint32_t len;
	uint64_t checksum;
};

struct kv_line {
	uint64_t seq;	   /* odd while the line is being written */
	uint32_t checksum; /* of all from `flags` on */
	/*
	 * How many keys, whose home is this line or an earlier one, are in later ones. A search
	 * ends at 0. It is one byte so that it cannot be torn, and once at KV_OVERFLOW_SATURATED it
	 * stays.
	 */
	uint8_t overflow_count;
	uint8_t flags;
	uint8_t key_len;
	uint8_t value_len; /* of a small record */
	uint64_t version;
	union {
		uint8_t data[KV_INLINE_SIZE]; /* the key, and then the value */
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

/* This looks only at what no update of the key's value changes, so it holds for a torn line too. */
static inline bool
kv_line_may_match(const struct kv_line *line, const struct kv_key *key)
{
	return (line->flags & ~KV_LARGE) == (KV_USED | (key->hash & KV_TAG)) &&
	       line->key_len == key->len &&
	       (key->len == 0 ||
		memcmp(line->data, key->bytes, UROCE_MIN(key->len, KV_KEY_START)) == 0);
}

/* For a whole line that may hold the key. `extent` has the bytes of a large record. */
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
