/* SPDX-License-Identifier: BSD-3-Clause */

#include "core/rq.h"

bool
uroce_rq_take(struct uroce_core_context *context, struct uroce_rq *rq, struct uroce_recv *recv)
{
	if (!uroce_rq_peek(rq, recv, rq->max_sge))
		return false;
	recv->rq = rq;
	rq->ring.index++;
	uroce_ring_release(&rq->ring);

	if (uroce_unlikely(rq->limit != 0) && uroce_ring_count(&rq->ring) < rq->limit) {
		rq->limit = 0;
		uroce_raise_event(context, context->async, IBV_EVENT_SRQ_LIMIT_REACHED, rq->cookie);
	}
	return true;
}
