/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Packets that came after a gap, kept until it is filled. An lcore has one pool for all its QPs.
 *
 * A held packet is executed when its PSN comes up, in place of any that arrives later. A stray from
 * an earlier connection must not get that chance, so a packet is held only if it follows closely on
 * another, and only for a short time. Its sender repeats whatever is not held.
 */

#ifndef UROCE_TRANSPORT_HELD_H
#define UROCE_TRANSPORT_HELD_H

#include <sys/queue.h>

#include "base/compiler.h"
#include "wire/packet.h"

/* The most PSNs that may be missing just before a packet that is held. */
#define UROCE_HELD_REACH 32
/* Longer than the round trip in which a gap is filled. */
#define UROCE_HELD_LIFETIME_NS (100 * UROCE_MS)

/* In the order of their PSNs. */
TAILQ_HEAD(uroce_holding, uroce_held);

struct uroce_held {
	uint32_t psn;
	uint32_t end_psn; /* one past its last: a READ request takes those of its responses */
	TAILQ_ENTRY(uroce_held) link; /* in its holding; or among the spent or the free */
	TAILQ_ENTRY(uroce_held) by_age;
	struct uroce_holding *holding; /* NULL once it has left */
	uint64_t since_ns;
	struct uroce_packet pkt; /* without its network header */
};

struct uroce_held_pool {
	uint32_t capacity;
	uint32_t carved; /* the rest have never been touched */
	struct uroce_held *packets;
	uint8_t *payloads;
	struct uroce_held *latest; /* where a search starts, since packets mostly come in order */
	struct uroce_holding by_age, spent, free;
};

/* Returns 0 or ENOMEM. A zeroed pool can be finished too. */
int uroce_held_pool_init(struct uroce_held_pool *pool, uint32_t capacity);
void uroce_held_pool_fini(struct uroce_held_pool *pool);

/*
 * Copies the packet in, over any that has its PSN. It takes the PSNs from `psn` to `end_psn`, and
 * the first gap starts at `missing_psn`. False if it is out of reach, or there is no room.
 */
bool uroce_hold(struct uroce_held_pool *pool, struct uroce_holding *holding,
		const struct uroce_packet *pkt, uint32_t missing_psn, uint32_t psn,
		uint32_t end_psn, uint64_t now_ns);

/* The packet with the lowest PSN; or NULL. If that one is too old, all are dropped. */
struct uroce_held *uroce_holding_first(struct uroce_held_pool *pool, struct uroce_holding *holding,
				       uint64_t now_ns);

/* A copy from it may be waiting for the flush, so it stays whole until uroce_held_pool_sweep(). */
void uroce_held_spend(struct uroce_held_pool *pool, struct uroce_held *held);
void uroce_holding_clear(struct uroce_held_pool *pool, struct uroce_holding *holding);

static inline void
uroce_held_pool_sweep(struct uroce_held_pool *pool)
{
	/* In front of the free ones, as they are still in the cache. */
	if (!TAILQ_EMPTY(&pool->spent)) {
		TAILQ_CONCAT(&pool->spent, &pool->free, link);
		TAILQ_CONCAT(&pool->free, &pool->spent, link);
	}
}

#endif
