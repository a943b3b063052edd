/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Completion events. The program arms a CQ, then polls it; the engine publishes completions, then
 * checks whether the CQ is armed. Both sides change the `armed` word atomically between their two
 * steps, so the side that comes second sees what the other did. So a program never sleeps while a
 * completion waits.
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

	/* A plain load would not release the completions. An OR with 0 reads and releases. */
	if (!(atomic_fetch_or_explicit(&cq->shared->armed, 0, memory_order_release) & wanted))
		return false;
	/*
	 * This may erase a new arming. That came before the event about to be sent, which serves
	 * it.
	 */
	atomic_store_explicit(&cq->shared->armed, 0, memory_order_relaxed);
	return true;
}

#endif
