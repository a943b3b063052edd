/* SPDX-License-Identifier: BSD-3-Clause */

#include "core/qp.h"

#include "queue/doorbell.h"

struct uroce_wr_counts
uroce_qp_outstanding(const struct uroce_core_qp *qp)
{
	struct uroce_ring sq = qp->sq, rq = qp->own_rq.ring;
	struct uroce_wr_counts counts = {0};

	for (uint32_t left = sq.capacity != 0 ? uroce_ring_count(&sq) : 0; left-- > 0;) {
		const struct uroce_send_wqe *wqe = uroce_ring_entry(&sq, sq.index++);

		counts.sends += qp->signal_all || (wqe->flags & IBV_SEND_SIGNALED);
	}
	if (rq.capacity != 0)
		counts.receives = uroce_ring_count(&rq) + (qp->recv.rq != NULL);
	return counts;
}

static void
discard(struct uroce_ring *queue)
{
	queue->index += uroce_ring_count(queue);
	uroce_ring_release(queue);
}

void
uroce_qp_discard_posted(struct uroce_core_qp *qp)
{
	if (qp->sq.capacity != 0)
		discard(&qp->sq);
	if (uroce_qp_has_own_rq(qp)) {
		discard(&qp->own_rq.ring);
		uroce_work_ignore(&qp->own_rq.ring);
	}
	qp->recv.rq = NULL;
}

void
uroce_qp_raise(struct uroce_core_qp *qp, enum ibv_event_type type)
{
	if (qp->has_holders)
		qp->lane->tell_holders(qp, type);
	else
		uroce_raise_event(qp->context, qp->context->async, type, qp->cookie);
}
