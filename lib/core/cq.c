/* SPDX-License-Identifier: BSD-3-Clause */

#include "core/cq.h"

#include "queue/notify.h"

void
uroce_cq_overrun(struct uroce_cq *cq)
{
	cq->context->lane->counters.lost_completions++;
	if (cq->overrun)
		return;
	cq->overrun = true;
	/* What did fit is published first: the flag tells a program that no more will come. */
	uroce_ring_publish(&cq->ring);
	atomic_store_explicit(&cq->ring.shared->overrun, 1, memory_order_release);
	uroce_raise_event(cq->context, cq->context->async, IBV_EVENT_CQ_ERR, cq->cookie);
}

void
uroce_cq_publish_all(struct uroce_core_lane *lane)
{
	struct uroce_cq *cq;

	while ((cq = STAILQ_FIRST(&lane->unpublished)) != NULL) {
		STAILQ_REMOVE_HEAD(&lane->unpublished, unpublished_link);
		uroce_ring_publish(&cq->ring);
		if (cq->channel != NULL && uroce_notify_take(&cq->ring, cq->solicited))
			uroce_raise_event(cq->context, cq->channel, 0, cq->cookie);
		cq->unpublished = false;
		cq->solicited = false;
	}
}

bool
uroce_cq_move(struct uroce_cq *cq, struct uroce_ring ring)
{
	struct uroce_ring_shared *old = cq->ring.shared;
	uint32_t head = atomic_load_explicit(&old->head, memory_order_acquire);

	/* The program writes `head`, so it must not decide how much is copied. */
	if (cq->ring.index - head > UROCE_MIN(ring.capacity, cq->ring.capacity) ||
	    (int32_t)(head + cq->ring.capacity - cq->ring.limit) < 0)
		return false;
	for (; head != cq->ring.index; head++)
		memcpy(uroce_ring_entry(&ring, ring.index++), uroce_ring_entry(&cq->ring, head),
		       ring.stride);
	ring.limit = ring.capacity;
	uroce_ring_publish(&ring);
	atomic_store_explicit(&ring.shared->overrun, cq->overrun, memory_order_relaxed);
	atomic_store_explicit(&ring.shared->armed,
			      atomic_load_explicit(&old->armed, memory_order_relaxed),
			      memory_order_relaxed);
	cq->ring = ring;
	return true;
}
