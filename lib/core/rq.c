/* SPDX-License-Identifier: BSD-3-Clause */

#include "core/rq.h"

#define LINES_PREFETCHED 4

/*
 * A server cycles through many buffers, so the next one has left the cache. Its address has not
 * been checked, but a prefetch never faults.
 */
static void
prefetch_next_buffer(const struct uroce_rq *rq)
{
	const struct uroce_recv_wqe *next = uroce_ring_entry(&rq->ring, rq->ring.index);
	const char *buffer = (const char *)(uintptr_t)((const struct ibv_sge *)(next + 1))->addr;

	for (unsigned int line = 0; line < LINES_PREFETCHED; line++)
		uroce_prefetch_to_write(buffer + line * UROCE_CACHE_LINE);
}

bool
uroce_rq_take(struct uroce_core_context *context, struct uroce_rq *rq, struct uroce_recv *recv)
{
	if (!uroce_rq_peek(rq, recv, rq->max_sge))
		return false;
	recv->rq = rq;
	rq->ring.index++;
	uroce_ring_release(&rq->ring);
	if (rq->ring.index != rq->ring.limit && uroce_mem_is_direct(context->mem))
		prefetch_next_buffer(rq);

	if (uroce_unlikely(rq->limit != 0) && uroce_ring_count(&rq->ring) < rq->limit) {
		rq->limit = 0;
		uroce_raise_event(context, context->async, IBV_EVENT_SRQ_LIMIT_REACHED, rq->cookie);
	}
	return true;
}
