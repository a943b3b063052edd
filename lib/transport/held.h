/* SPDX-License-Identifier: BSD-3-Clause */

/* Packets that came after a gap, kept until it is filled. An lcore has one pool for all its QPs. */

#ifndef UROCE_TRANSPORT_HELD_H
#define UROCE_TRANSPORT_HELD_H

#include <sys/queue.h>

#include "wire/packet.h"

/* In the order of their PSNs. */
TAILQ_HEAD(uroce_holding, uroce_held);

struct uroce_held {
	uint32_t psn;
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

/* Copies the packet in, unless it is there already. False if there is no room. */
bool uroce_hold(struct uroce_held_pool *pool, struct uroce_holding *holding,
		const struct uroce_packet *pkt, uint32_t psn, uint64_t now_ns);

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
