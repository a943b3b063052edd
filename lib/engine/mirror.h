/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Copies of one worker's frames, in a ring that another process reads. The worker never waits: a
 * frame that finds the ring full is counted and left out.
 */

#ifndef UROCE_ENGINE_MIRROR_H
#define UROCE_ENGINE_MIRROR_H

#include <rte_mbuf.h>

#include "queue/ring.h"

#define UROCE_MIRROR_QPS 16
#define UROCE_MIRROR_BYTES (UINT64_C(32) << 20) /* of the shared memory, for each worker */

struct uroce_lane;
struct uroce_mirror;

struct uroce_mirror_filter {
	uint32_t snap;	   /* bytes kept of each frame; at most UROCE_MAX_FRAME */
	uint32_t qp_count; /* 0 for all frames */
	uint32_t qpns[UROCE_MIRROR_QPS];
};

/* A worker's part of the memory is this, and then the ring. */
struct uroce_mirror_head {
	alignas(UROCE_CACHE_LINE) _Atomic uint64_t missed;
};

struct uroce_mirror_entry {
	uint64_t time_ns; /* CLOCK_REALTIME, of its burst */
	uint32_t len;
	uint16_t captured;
	uint16_t outbound;
	uint8_t data[];
};

/* Either side's view of a worker's ring. */
static inline struct uroce_ring
uroce_mirror_ring(struct uroce_mirror_head *head, uint32_t snap)
{
	struct uroce_ring_place place = {.offset = sizeof(*head), .capacity = 1};

	place.stride = uroce_align_up(sizeof(struct uroce_mirror_entry) + snap, UROCE_CACHE_LINE);
	while (place.offset + uroce_ring_bytes(2 * place.capacity, place.stride) <=
	       UROCE_MIRROR_BYTES)
		place.capacity *= 2;
	return uroce_ring_view(head, &place);
}

/* Maps part number `lane->index` of the memfd. NULL, with a reason. */
struct uroce_mirror *uroce_mirror_open(int fd, const struct uroce_lane *lane,
				       const struct uroce_mirror_filter *filter);
/* `mirror` may be NULL. */
void uroce_mirror_close(struct uroce_mirror *mirror);
void uroce_mirror_write(struct uroce_mirror *mirror, struct rte_mbuf *const *mbufs,
			unsigned int count, bool outbound);

#endif
