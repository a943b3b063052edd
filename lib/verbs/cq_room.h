/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Keeps signalled sends from overrunning their CQ.
 *
 * On an RNIC a send queue's entry is freed when its completion is polled, so a program that posts
 * until ENOMEM cannot overrun a CQ that is as deep as its queues. Here the entry is freed sooner.
 * So the program's side counts the signalled requests whose completions have not been polled, and
 * refuses one more unless they are within the depths of the send queues, as on an RNIC, or fit in
 * what the receive queues leave of the CQ. A queue's depth counts from its first use.
 */

#ifndef UROCE_VERBS_CQ_ROOM_H
#define UROCE_VERBS_CQ_ROOM_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct uroce_cq_room {
	/* Signalled requests, in all. */
	_Atomic uint32_t posted, polled, discarded;
	_Atomic uint32_t capacity;
	_Atomic uint32_t send_depth, recv_depth;
	_Atomic uint32_t srq_depth; /* of the deepest SRQ that completes here */
};

static inline void
uroce_cq_room_add_srq(struct uroce_cq_room *room, uint32_t depth)
{
	if (depth > room->srq_depth)
		room->srq_depth = depth;
}

/* For the CQ's one consumer, after it has released the entries. */
static inline void
uroce_cq_room_polled(struct uroce_cq_room *room, uint32_t signaled)
{
	atomic_store_explicit(&room->polled,
			      atomic_load_explicit(&room->polled, memory_order_relaxed) + signaled,
			      memory_order_release);
}

/* Counts one more signalled request, if there is room. With `threaded`, several threads may. */
static inline bool
uroce_cq_room_reserve(struct uroce_cq_room *room, bool threaded)
{
	uint32_t posted = atomic_load_explicit(&room->posted, memory_order_relaxed);

	for (;;) {
		/* Pairs with uroce_cq_room_polled(): the engine will see those entries as free. */
		int64_t unpolled = (int32_t)(posted - room->polled - room->discarded);

		if (unpolled >= room->send_depth &&
		    unpolled + room->recv_depth + room->srq_depth >= room->capacity)
			return false;
		if (!threaded) {
			atomic_store_explicit(&room->posted, posted + 1, memory_order_relaxed);
			return true;
		}
		if (atomic_compare_exchange_weak(&room->posted, &posted, posted + 1))
			return true;
	}
}

#endif
