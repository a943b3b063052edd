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

static inline void
notify(struct uroce_cq *cq)
{
	if (cq->channel != NULL && uroce_notify_take(&cq->ring, cq->solicited))
		uroce_raise_event(cq->context, cq->channel, 0, cq->cookie);
	cq->solicited = false;
}

static void
end_period(struct uroce_cq *cq)
{
	if (cq->moderation.due_ns != 0)
		LIST_REMOVE(cq, moderation.link);
	cq->moderation.due_ns = 0;
	cq->moderation.first = cq->ring.index;
	notify(cq);
}

static uroce_cold void
moderate(struct uroce_core_lane *lane, struct uroce_cq *cq)
{
	if (cq->ring.index - cq->moderation.first >= cq->moderation.count) {
		end_period(cq);
	} else if (cq->moderation.due_ns == 0) {
		cq->moderation.due_ns = lane->now_ns + cq->moderation.period_ns;
		LIST_INSERT_HEAD(&lane->moderated, cq, moderation.link);
	}
}

void
uroce_cq_set_moderation(struct uroce_cq *cq, uint32_t count, uint64_t period_ns)
{
	if (cq->moderation.due_ns != 0)
		end_period(cq);
	cq->moderation.count = period_ns != 0 && cq->channel != NULL ? count : 0;
	cq->moderation.first = cq->ring.index;
	cq->moderation.period_ns = period_ns;
}

unsigned int
uroce_cq_expire_moderation(struct uroce_core_lane *lane)
{
	struct uroce_cq *cq, *next;
	unsigned int ended = 0;

	for (cq = LIST_FIRST(&lane->moderated); cq != NULL; cq = next) {
		next = LIST_NEXT(cq, moderation.link);
		if (cq->moderation.due_ns <= lane->now_ns) {
			end_period(cq);
			ended++;
		}
	}
	return ended;
}

uint64_t
uroce_cq_moderation_deadline(const struct uroce_core_lane *lane)
{
	uint64_t due_ns = UROCE_NEVER;
	const struct uroce_cq *cq;

	LIST_FOREACH(cq, &lane->moderated, moderation.link)
		due_ns = UROCE_MIN(due_ns, cq->moderation.due_ns);
	return due_ns;
}

void
uroce_cq_publish_all(struct uroce_core_lane *lane)
{
	struct uroce_cq *cq;

	while ((cq = STAILQ_FIRST(&lane->unpublished)) != NULL) {
		STAILQ_REMOVE_HEAD(&lane->unpublished, unpublished_link);
		uroce_ring_publish(&cq->ring);
		cq->unpublished = false;
		if (uroce_unlikely(cq->moderation.count != 0))
			moderate(lane, cq);
		else
			notify(cq);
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
	cq->moderation.first += ring.index - cq->ring.index;
	cq->ring = ring;
	return true;
}
