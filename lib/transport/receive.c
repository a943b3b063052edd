/* SPDX-License-Identifier: BSD-3-Clause */

/* Receive completions. */
#include "transport/roles.h"

static struct uroce_cq *
cq_for(const struct uroce_qp *qp, const struct uroce_rq *rq)
{
	return rq->cq != NULL ? rq->cq : qp->core.recv_cq;
}

struct uroce_pending_wc *
uroce_receive_finish(struct uroce_qp *qp, enum ibv_wc_status status)
{
	struct uroce_transport *transport = uroce_qp_transport(qp);
	struct uroce_pending_wc *pending = &transport->pending_wcs[transport->pending_wc_count++];
	struct uroce_recv *recv = &qp->core.recv;

	*pending = (struct uroce_pending_wc){
		.qp = qp,
		.cq = cq_for(qp, recv->rq),
		.first_psn = qp->resp.first_psn,
		.last_psn = qp->resp.expected_psn,
		.unacked_psn = qp->req.unacked_psn,
		.wc = uroce_receive_wc(qp, recv->wr_id, status),
	};
	recv->rq = NULL;
	return pending;
}

void
uroce_receive_retire_requests(struct uroce_qp *qp, const struct uroce_cq *cq, uint32_t unacked_psn)
{
	const struct uroce_cq *send_cq = qp->core.send_cq;
	bool was_unpublished;

	if (qp->core.sq.index == qp->req.admitted || qp->req.stream.failed)
		return;
	was_unpublished = send_cq->unpublished;
	uroce_retire_acked(qp, unacked_psn);
	/*
	 * An earlier receive has queued `cq` ahead of the send CQ, so the reply would show first.
	 */
	if (uroce_unlikely(cq->unpublished && cq != send_cq && !was_unpublished &&
			   send_cq->unpublished))
		uroce_cq_publish_all(qp->core.lane);
}

void
uroce_pending_wc_deliver(struct uroce_pending_wc *pending)
{
	struct uroce_qp *qp = pending->qp;
	const struct uroce_stream *stream = &qp->resp.stream;

	uroce_receive_retire_requests(qp, pending->cq, pending->unacked_psn);
	if (uroce_unlikely(stream->failed) &&
	    !uroce_psn_before(pending->last_psn, stream->failed_seq))
		pending->wc.status = uroce_psn_before(stream->failed_seq, pending->first_psn)
					     ? IBV_WC_WR_FLUSH_ERR
					     : IBV_WC_LOC_PROT_ERR;
	/* The sender must not get an ACK for a message that the program will never hear of. */
	if (uroce_unlikely(!uroce_cq_add(pending->cq, &pending->wc, pending->solicited,
					 uroce_qp_receive_counts(&qp->core))))
		uroce_responder_fail(qp, NULL, pending->last_psn, UROCE_RESP_CQ_FULL);
}

static void
complete_unused(struct uroce_qp *qp, const struct uroce_rq *rq, uint64_t wr_id,
		enum ibv_wc_status status)
{
	struct ibv_wc wc = uroce_receive_wc(qp, wr_id, status);

	wc.src_qp = 0;
	uroce_qp_complete(qp, cq_for(qp, rq), &wc, uroce_qp_receive_counts(&qp->core));
}

void
uroce_receive_flush(struct uroce_qp *qp, enum ibv_wc_status status)
{
	struct uroce_recv *recv = &qp->core.recv;
	struct uroce_rq *rq = &qp->core.own_rq;

	if (recv->rq != NULL)
		complete_unused(qp, recv->rq, recv->wr_id, status);
	recv->rq = NULL;
	if (!uroce_qp_has_own_rq(&qp->core))
		return;

	/*
	 * Only those that are posted by now, so that a program which keeps posting cannot hold us.
	 */
	for (uint32_t left = uroce_ring_count(&rq->ring); left > 0; left--, rq->ring.index++) {
		uroce_rq_peek(rq, recv, 1);
		complete_unused(qp, rq, recv->wr_id, IBV_WC_WR_FLUSH_ERR);
	}
	uroce_ring_release(&rq->ring);
}
