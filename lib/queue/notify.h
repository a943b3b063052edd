/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Completion events. The program arms a CQ, then polls it; the engine publishes completions, then
 * looks at the arming. Both sides change the `armed` word atomically between their two steps, so
 * one of them comes second and sees what the other did: no completion is slept through.
 */

#ifndef UROCE_QUEUE_NOTIFY_H
#define UROCE_QUEUE_NOTIFY_H

#include "queue/ring.h"

enum uroce_arming {
	UROCE_ARMED_SOLICITED = 1,
	UROCE_ARMED_ANY = 2,
};

static inline void
uroce_notify_arm(struct uroce_ring *cq, enum uroce_arming arming)
{
	atomic_fetch_or_explicit(&cq->shared->armed, arming, memory_order_acquire);
}

/* Engine, after publishing: whether an event is due. If so, the CQ is disarmed. */
static inline bool
uroce_notify_take(struct uroce_ring *cq, bool solicited)
{
	uint32_t wanted = UROCE_ARMED_ANY | (solicited ? UROCE_ARMED_SOLICITED : 0);

	/* Or-ing nothing in is a read that also publishes. */
	if (!(atomic_fetch_or_explicit(&cq->shared->armed, 0, memory_order_release) & wanted))
		return false;
	/* An arming that this wipes out came before the event that is about to be sent. */
	atomic_store_explicit(&cq->shared->armed, 0, memory_order_relaxed);
	return true;
}

#endif
