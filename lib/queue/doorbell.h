/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * How the engine hears of new work without looking at idle queues.
 *
 * A work queue's tail carries a QUIET bit, which means that no doorbell is needed. The program sets
 * it with every tail that it publishes. If the bit was clear, the program also puts the QP's number
 * in the context's doorbell ring. The engine clears the bit when it has taken that doorbell.
 *
 * Both sides change the one word atomically, so either the engine sees the new tail, or the program
 * sees the clear bit. A queue is in the doorbell ring at most once, so a ring with a slot for every
 * queue never fills. Both changes acquire and release: the work requests pass to the engine, and
 * the doorbell's freed slot passes to the program.
 *
 * The engine always wants doorbells for a send queue, and for a receive queue only while flushing
 * it.
 */

#ifndef UROCE_QUEUE_DOORBELL_H
#define UROCE_QUEUE_DOORBELL_H

#include "base/limits.h"
#include "queue/ring.h"

#define UROCE_TAIL_QUIET (UINT64_C(1) << 32)
#define UROCE_DOORBELL_CAPACITY (2 * UROCE_MAX_QP)

/* A doorbell is a QP's number, and this bit if it is for the receive queue. */
#define UROCE_DOORBELL_RECEIVE (UINT32_C(1) << 31)

/* Program: publishes a chain of work requests. Returns whether to ring. */
static inline bool
uroce_work_publish(struct uroce_ring *queue)
{
	return !(atomic_exchange_explicit(&queue->shared->tail, queue->index | UROCE_TAIL_QUIET,
					  memory_order_acq_rel) &
		 UROCE_TAIL_QUIET);
}

static inline void
uroce_doorbell_ring(struct uroce_ring *doorbells, uint32_t doorbell)
{
	/*
	 * There is always room. The check orders this write after the engine's last read of the
	 * slot.
	 */
	if (uroce_likely(uroce_ring_has_room(doorbells))) {
		*(uint32_t *)uroce_ring_entry(doorbells, doorbells->index++) = doorbell;
		uroce_ring_publish(doorbells);
	}
}

/* Engine: learns the tail, and asks for a doorbell at the next post. */
static inline void
uroce_work_listen(struct uroce_ring *queue)
{
	uroce_ring_learn_tail(queue,
			      atomic_fetch_and_explicit(&queue->shared->tail, ~UROCE_TAIL_QUIET,
							memory_order_acq_rel));
}

/* Engine: asks for no doorbells. */
static inline void
uroce_work_ignore(struct uroce_ring *queue)
{
	atomic_fetch_or_explicit(&queue->shared->tail, UROCE_TAIL_QUIET, memory_order_relaxed);
}

#endif
