/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The out-of-order buffer: packets that came after a gap, kept until the gap is filled. Each
 * requester and responder has a buffer, and a lane has one pool of memory for them all.
 *
 * A buffered packet is executed when its PSN comes up, in place of any that arrives later. A stray
 * packet from an earlier connection must not get that chance. So a packet is buffered only if its
 * PSN follows closely on another's, and only for a short time. The sender repeats whatever is
 * dropped.
 */

#ifndef UROCE_TRANSPORT_OOO_H
#define UROCE_TRANSPORT_OOO_H

#include <sys/queue.h>

#include "base/compiler.h"
#include "wire/packet.h"

/* The most PSNs that may be missing just before a packet that is buffered. */
#define UROCE_OOO_MAX_GAP 32
/* Longer than the round trip in which a gap is filled. */
#define UROCE_OOO_LIFETIME_NS (100 * UROCE_MS)

/* In the order of their PSNs. */
TAILQ_HEAD(uroce_ooo_buffer, uroce_ooo_packet);

struct uroce_ooo_packet {
	uint32_t psn;
	uint32_t end_psn; /* one past its last; a READ request takes the PSNs of its responses */
	/* In its buffer, or in the pool's `released` or `free`. */
	TAILQ_ENTRY(uroce_ooo_packet) link;
	TAILQ_ENTRY(uroce_ooo_packet) by_age;
	struct uroce_ooo_buffer *buffer; /* NULL once it is released */
	uint64_t since_ns;
	struct uroce_packet pkt; /* without its network header */
};

struct uroce_ooo_pool {
	uint32_t capacity;
	uint32_t high_water; /* packets from this index on have never been used */
	struct uroce_ooo_packet *packets;
	uint8_t *payloads;
	/* The last one inserted. A search starts there, because packets mostly come in order. */
	struct uroce_ooo_packet *latest;
	struct uroce_ooo_buffer by_age, released, free;
};

/* Returns 0 or ENOMEM. uroce_ooo_pool_fini() is due either way, and also takes a zeroed pool. */
int uroce_ooo_pool_init(struct uroce_ooo_pool *pool, uint32_t capacity);
void uroce_ooo_pool_fini(struct uroce_ooo_pool *pool);

/*
 * Copies the packet in, replacing any that has its PSN. It takes the PSNs from `psn` to `end_psn`.
 * The first gap starts at `missing_psn`. False if its own gap is too wide, or there is no room.
 */
bool uroce_ooo_insert(struct uroce_ooo_pool *pool, struct uroce_ooo_buffer *buffer,
		      const struct uroce_packet *pkt, uint32_t missing_psn, uint32_t psn,
		      uint32_t end_psn, uint64_t now_ns);

/* The packet with the lowest PSN; or NULL. If that one is too old, all are dropped. */
struct uroce_ooo_packet *uroce_ooo_first(struct uroce_ooo_pool *pool,
					 struct uroce_ooo_buffer *buffer, uint64_t now_ns);

/* A deferred copy may still read the packet, so it is not reused until uroce_ooo_pool_reclaim(). */
void uroce_ooo_release(struct uroce_ooo_pool *pool, struct uroce_ooo_packet *packet);
void uroce_ooo_clear(struct uroce_ooo_pool *pool, struct uroce_ooo_buffer *buffer);

static inline void
uroce_ooo_pool_reclaim(struct uroce_ooo_pool *pool)
{
	/* They go in front of the other free packets, because they are still in the cache. */
	if (!TAILQ_EMPTY(&pool->released)) {
		TAILQ_CONCAT(&pool->released, &pool->free, link);
		TAILQ_CONCAT(&pool->free, &pool->released, link);
	}
}

#endif
