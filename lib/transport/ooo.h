/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Packets that came after a gap, kept until it is filled. An lcore has one pool for all its QPs.
 *
 * A held packet is executed when its PSN comes up, in place of any that arrives later. A stray from
 * an earlier connection must not get that chance, so a packet is held only if it follows closely on
 * another, and only for a short time. Its sender repeats whatever is not held.
 */

#ifndef UROCE_TRANSPORT_OOO_H
#define UROCE_TRANSPORT_OOO_H

#include <sys/queue.h>

#include "base/compiler.h"
#include "wire/packet.h"

/* The most PSNs that may be missing just before a packet that is held. */
#define UROCE_OOO_MAX_GAP 32
/* Longer than the round trip in which a gap is filled. */
#define UROCE_OOO_LIFETIME_NS (100 * UROCE_MS)

/* In the order of their PSNs. */
TAILQ_HEAD(uroce_ooo_buffer, uroce_ooo_packet);

struct uroce_ooo_packet {
	uint32_t psn;
	uint32_t end_psn; /* one past its last: a READ request takes those of its responses */
	TAILQ_ENTRY(uroce_ooo_packet) link; /* in its holding; or among the spent or the free */
	TAILQ_ENTRY(uroce_ooo_packet) by_age;
	struct uroce_ooo_buffer *buffer; /* NULL once it has left */
	uint64_t since_ns;
	struct uroce_packet pkt; /* without its network header */
};

struct uroce_ooo_pool {
	uint32_t capacity;
	uint32_t high_water; /* the rest have never been touched */
	struct uroce_ooo_packet *packets;
	uint8_t *payloads;
	struct uroce_ooo_packet
		*latest; /* where a search starts, since packets mostly come in order */
	struct uroce_ooo_buffer by_age, released, free;
};

/* Returns 0 or ENOMEM. A zeroed pool can be finished too. */
int uroce_ooo_pool_init(struct uroce_ooo_pool *pool, uint32_t capacity);
void uroce_ooo_pool_fini(struct uroce_ooo_pool *pool);

/*
 * Copies the packet in, over any that has its PSN. It takes the PSNs from `psn` to `end_psn`, and
 * the first gap starts at `missing_psn`. False if it is out of reach, or there is no room.
 */
bool uroce_ooo_insert(struct uroce_ooo_pool *pool, struct uroce_ooo_buffer *buffer,
		      const struct uroce_packet *pkt, uint32_t missing_psn, uint32_t psn,
		      uint32_t end_psn, uint64_t now_ns);

/* The packet with the lowest PSN; or NULL. If that one is too old, all are dropped. */
struct uroce_ooo_packet *uroce_ooo_first(struct uroce_ooo_pool *pool,
					 struct uroce_ooo_buffer *buffer, uint64_t now_ns);

/* A copy from it may be waiting for the flush, so it stays whole until uroce_ooo_pool_reclaim(). */
void uroce_ooo_release(struct uroce_ooo_pool *pool, struct uroce_ooo_packet *packet);
void uroce_ooo_clear(struct uroce_ooo_pool *pool, struct uroce_ooo_buffer *buffer);

static inline void
uroce_ooo_pool_reclaim(struct uroce_ooo_pool *pool)
{
	/* In front of the free ones, as they are still in the cache. */
	if (!TAILQ_EMPTY(&pool->released)) {
		TAILQ_CONCAT(&pool->released, &pool->free, link);
		TAILQ_CONCAT(&pool->free, &pool->released, link);
	}
}

#endif
