/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Keeps signalled sends, and receives, from overrunning their CQ.
 *
 * An RNIC frees a work queue's entry when the program polls its completion. So a program that posts
 * until ENOMEM cannot overrun a CQ that is as deep as its queues, and programs count on that. uroce
 * frees the entry sooner, as soon as the request has finished.
 *
 * To keep the guarantee, the program's side of a CQ counts the sends and the receives whose
 * completions have not been polled. It accepts one more if those of its kind are within the depths
 * of their queues, as on an RNIC. It also accepts one if they fit in the part of the CQ that the
 * other kind cannot need. A queue's depth counts from the queue's first use.
 *
 * The CQ of an SRQ's receive is not known when it is posted, so those are never refused.
 */

#ifndef UROCE_VERBS_CQ_SPACE_H
#define UROCE_VERBS_CQ_SPACE_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/compiler.h"
#include "queue/entry.h"

/* Running totals for either the sends or the receives of one CQ. */
struct uroce_cq_use {
	_Atomic uint32_t posted, polled, discarded;
	_Atomic uint32_t depth; /* the sum of their work queues' depths */
};

struct uroce_cq_space {
	struct uroce_cq_use sends, receives;
	_Atomic uint32_t capacity;
	_Atomic uint32_t srq_depth; /* of the deepest SRQ that completes here */
};

static inline void
uroce_cq_space_add_srq(struct uroce_cq_space *space, uint32_t depth)
{
	if (depth > space->srq_depth)
		space->srq_depth = depth;
}

static inline void
uroce_wr_counts_add(struct uroce_wr_counts *counts, const struct uroce_cqe *cqe)
{
	counts->sends += cqe->counts.sends;
	counts->receives += cqe->counts.receives;
}

/* Adds to a counter that only one thread at a time changes, and so needs no locked instruction. */
static inline void
uroce_cq_space_count(_Atomic uint32_t *counter, uint32_t more)
{
	atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + more,
			      memory_order_release);
}

/* For the CQ's one consumer, after it has released the entries. */
static inline void
uroce_cq_space_polled(struct uroce_cq_space *space, struct uroce_wr_counts counts)
{
	uroce_cq_space_count(&space->sends.polled, counts.sends);
	uroce_cq_space_count(&space->receives.polled, counts.receives);
}

/*
 * The load pairs with uroce_cq_space_polled(), so the device too sees the polled entries as free.
 */
static inline int64_t
uroce_cq_unpolled(const struct uroce_cq_use *use, uint32_t posted)
{
	return (int32_t)(posted - use->polled - use->discarded);
}

/*
 * Counts up to `wanted` more requests of the kind `use`, and returns how many of them fit. With
 * `thread_safe`, several threads may call it at once.
 */
static inline uint32_t
uroce_cq_space_reserve(struct uroce_cq_space *space, struct uroce_cq_use *use, uint32_t wanted,
		       bool thread_safe)
{
	const struct uroce_cq_use *other = use == &space->sends ? &space->receives : &space->sends;
	uint32_t posted = atomic_load_explicit(&use->posted, memory_order_relaxed);

	for (;;) {
		int64_t unpolled = uroce_cq_unpolled(use, posted), granted = wanted;
		int64_t limit = use->depth;

		if (uroce_unlikely(unpolled + wanted > limit)) {
			int64_t others = uroce_cq_unpolled(other, other->posted);
			int64_t left = (int64_t)space->capacity -
				       UROCE_MAX(others, (int64_t)other->depth) - space->srq_depth;

			granted = UROCE_MIN(granted, UROCE_MAX(limit, left) - unpolled);
			if (granted <= 0)
				return 0;
		}
		if (!thread_safe) {
			atomic_store_explicit(&use->posted, posted + granted, memory_order_relaxed);
			return granted;
		}
		if (atomic_compare_exchange_weak(&use->posted, &posted, posted + granted))
			return granted;
	}
}

#endif
