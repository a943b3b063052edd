/* SPDX-License-Identifier: BSD-3-Clause */

#include "transport/held.h"

#include <errno.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/limits.h"
#include "wire/psn.h"

/* A packet that has waited so long gives way to a new one: its sender may have gone. */
#define STALE_NS (20 * UROCE_MS)

int
uroce_held_pool_init(struct uroce_held_pool *pool, uint32_t capacity)
{
	*pool = (struct uroce_held_pool){.capacity = capacity};
	TAILQ_INIT(&pool->by_age);
	TAILQ_INIT(&pool->spent);
	TAILQ_INIT(&pool->free);
	if (capacity == 0)
		return 0;
	pool->packets = malloc(capacity * sizeof(*pool->packets));
	pool->payloads = aligned_alloc(UROCE_CACHE_LINE, (size_t)capacity * UROCE_MAX_MTU);
	if (pool->packets == NULL || pool->payloads == NULL)
		return uroce_fail(ENOMEM, "no memory to hold %u packets", capacity);
	return 0;
}

void
uroce_held_pool_fini(struct uroce_held_pool *pool)
{
	free(pool->packets);
	free(pool->payloads);
}

void
uroce_held_spend(struct uroce_held_pool *pool, struct uroce_held *held)
{
	TAILQ_REMOVE(held->holding, held, link);
	TAILQ_REMOVE(&pool->by_age, held, by_age);
	TAILQ_INSERT_HEAD(&pool->spent, held, link);
	held->holding = NULL;
}

void
uroce_holding_clear(struct uroce_held_pool *pool, struct uroce_holding *holding)
{
	while (!TAILQ_EMPTY(holding))
		uroce_held_spend(pool, TAILQ_FIRST(holding));
}

struct uroce_held *
uroce_holding_first(struct uroce_held_pool *pool, struct uroce_holding *holding, uint64_t now_ns)
{
	const struct uroce_held *first = TAILQ_FIRST(holding);

	if (first != NULL && now_ns - first->since_ns > UROCE_HELD_LIFETIME_NS)
		uroce_holding_clear(pool, holding);
	return TAILQ_FIRST(holding);
}

static struct uroce_held *
take(struct uroce_held_pool *pool, uint64_t now_ns)
{
	struct uroce_held *held = TAILQ_FIRST(&pool->free), *oldest = TAILQ_FIRST(&pool->by_age);

	if (held != NULL)
		TAILQ_REMOVE(&pool->free, held, link);
	else if (pool->carved < pool->capacity)
		held = &pool->packets[pool->carved++];
	else if (oldest != NULL && now_ns - oldest->since_ns > STALE_NS)
		uroce_holding_clear(pool, oldest->holding);
	return held;
}

/* The last packet whose PSN is not after `psn`; or NULL. */
static struct uroce_held *
find_place(const struct uroce_held_pool *pool, struct uroce_holding *holding, uint32_t psn)
{
	struct uroce_held *place = TAILQ_LAST(holding, uroce_holding), *next;

	if (place != NULL && uroce_psn_before(psn, place->psn) && pool->latest->holding == holding)
		place = pool->latest;
	while (place != NULL && uroce_psn_before(psn, place->psn))
		place = TAILQ_PREV(place, uroce_holding, link);
	while (place != NULL && (next = TAILQ_NEXT(place, link)) != NULL &&
	       !uroce_psn_before(psn, next->psn))
		place = next;
	return place;
}

bool
uroce_hold(struct uroce_held_pool *pool, struct uroce_holding *holding,
	   const struct uroce_packet *pkt, uint32_t missing_psn, uint32_t psn, uint32_t end_psn,
	   uint64_t now_ns)
{
	struct uroce_held *place = find_place(pool, holding, psn), *held = place;
	uint8_t *payload;

	if (pkt->hdr.payload_len > UROCE_MAX_MTU)
		return false;
	if (place != NULL && place->psn == psn) {
		TAILQ_REMOVE(&pool->by_age, held, by_age);
	} else {
		if (place != NULL)
			missing_psn = place->end_psn;
		if (uroce_psn_before(missing_psn + UROCE_HELD_REACH, psn) ||
		    (held = take(pool, now_ns)) == NULL)
			return false;
		if (place != NULL)
			TAILQ_INSERT_AFTER(holding, place, held, link);
		else
			TAILQ_INSERT_HEAD(holding, held, link);
	}
	payload = pool->payloads + (size_t)(held - pool->packets) * UROCE_MAX_MTU;
	held->psn = psn;
	held->end_psn = end_psn;
	held->holding = holding;
	held->since_ns = now_ns;
	held->pkt = *pkt;
	held->pkt.network = NULL;
	held->pkt.payload = memcpy(payload, pkt->payload, pkt->hdr.payload_len);
	TAILQ_INSERT_TAIL(&pool->by_age, held, by_age);
	pool->latest = held;
	return true;
}
