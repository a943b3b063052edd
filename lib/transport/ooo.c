/* SPDX-License-Identifier: BSD-3-Clause */

#include "transport/ooo.h"

#include <errno.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/limits.h"
#include "wire/psn.h"

/* A packet that has waited so long gives way to a new one: its sender may have gone. */
#define STALE_NS (20 * UROCE_MS)

int
uroce_ooo_pool_init(struct uroce_ooo_pool *pool, uint32_t capacity)
{
	*pool = (struct uroce_ooo_pool){.capacity = capacity};
	TAILQ_INIT(&pool->by_age);
	TAILQ_INIT(&pool->released);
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
uroce_ooo_pool_fini(struct uroce_ooo_pool *pool)
{
	free(pool->packets);
	free(pool->payloads);
}

void
uroce_ooo_release(struct uroce_ooo_pool *pool, struct uroce_ooo_packet *packet)
{
	TAILQ_REMOVE(packet->buffer, packet, link);
	TAILQ_REMOVE(&pool->by_age, packet, by_age);
	TAILQ_INSERT_HEAD(&pool->released, packet, link);
	packet->buffer = NULL;
}

void
uroce_ooo_clear(struct uroce_ooo_pool *pool, struct uroce_ooo_buffer *buffer)
{
	while (!TAILQ_EMPTY(buffer))
		uroce_ooo_release(pool, TAILQ_FIRST(buffer));
}

struct uroce_ooo_packet *
uroce_ooo_first(struct uroce_ooo_pool *pool, struct uroce_ooo_buffer *buffer, uint64_t now_ns)
{
	const struct uroce_ooo_packet *first = TAILQ_FIRST(buffer);

	if (first != NULL && now_ns - first->since_ns > UROCE_OOO_LIFETIME_NS)
		uroce_ooo_clear(pool, buffer);
	return TAILQ_FIRST(buffer);
}

static struct uroce_ooo_packet *
take(struct uroce_ooo_pool *pool, uint64_t now_ns)
{
	struct uroce_ooo_packet *packet = TAILQ_FIRST(&pool->free),
				*oldest = TAILQ_FIRST(&pool->by_age);

	if (packet != NULL)
		TAILQ_REMOVE(&pool->free, packet, link);
	else if (pool->high_water < pool->capacity)
		packet = &pool->packets[pool->high_water++];
	else if (oldest != NULL && now_ns - oldest->since_ns > STALE_NS)
		uroce_ooo_clear(pool, oldest->buffer);
	return packet;
}

/* The last packet whose PSN is not after `psn`; or NULL. */
static struct uroce_ooo_packet *
find_place(const struct uroce_ooo_pool *pool, struct uroce_ooo_buffer *buffer, uint32_t psn)
{
	struct uroce_ooo_packet *place = TAILQ_LAST(buffer, uroce_ooo_buffer), *next;

	if (place != NULL && uroce_psn_before(psn, place->psn) && pool->latest->buffer == buffer)
		place = pool->latest;
	while (place != NULL && uroce_psn_before(psn, place->psn))
		place = TAILQ_PREV(place, uroce_ooo_buffer, link);
	while (place != NULL && (next = TAILQ_NEXT(place, link)) != NULL &&
	       !uroce_psn_before(psn, next->psn))
		place = next;
	return place;
}

bool
uroce_ooo_insert(struct uroce_ooo_pool *pool, struct uroce_ooo_buffer *buffer,
		 const struct uroce_packet *pkt, uint32_t missing_psn, uint32_t psn,
		 uint32_t end_psn, uint64_t now_ns)
{
	struct uroce_ooo_packet *place = find_place(pool, buffer, psn), *packet = place;
	uint8_t *payload;

	if (pkt->hdr.payload_len > UROCE_MAX_MTU)
		return false;
	if (place != NULL && place->psn == psn) {
		TAILQ_REMOVE(&pool->by_age, packet, by_age);
	} else {
		if (place != NULL)
			missing_psn = place->end_psn;
		if (uroce_psn_before(missing_psn + UROCE_OOO_MAX_GAP, psn) ||
		    (packet = take(pool, now_ns)) == NULL)
			return false;
		if (place != NULL)
			TAILQ_INSERT_AFTER(buffer, place, packet, link);
		else
			TAILQ_INSERT_HEAD(buffer, packet, link);
	}
	payload = pool->payloads + (size_t)(packet - pool->packets) * UROCE_MAX_MTU;
	packet->psn = psn;
	packet->end_psn = end_psn;
	packet->buffer = buffer;
	packet->since_ns = now_ns;
	packet->pkt = *pkt;
	packet->pkt.network = NULL;
	packet->pkt.payload = memcpy(payload, pkt->payload, pkt->hdr.payload_len);
	TAILQ_INSERT_TAIL(&pool->by_age, packet, by_age);
	pool->latest = packet;
	return true;
}
