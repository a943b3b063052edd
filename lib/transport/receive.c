/* SPDX-License-Identifier: BSD-3-Clause */

/* Taking receives from their queue, and completing them. */
#include "transport/roles.h"

static struct uroce_cq *
cq_for(const struct uroce_qp *qp, const struct uroce_rq *rq)
{
	return rq->cq != NULL ? rq->cq : qp->recv_cq;
}

enum uroce_verdict
uroce_receive_take(struct uroce_qp *qp, struct uroce_rq *rq)
{
	struct uroce_responder *resp = &qp->resp;
	const struct uroce_recv_wqe *entry;
	struct uroce_recv_wqe wqe;

	if (resp->recv_from != NULL)
		return UROCE_EXECUTED;
	if (uroce_unlikely(!uroce_ring_has_entry(&rq->ring))) {
		UROCE_COUNT(qp, out_of_buffer);
		return UROCE_NO_RECEIVE;
	}
	entry = uroce_ring_entry(&rq->ring, rq->ring.index++);
	uroce_ring_copy_out(&wqe, entry, sizeof(wqe));
	resp->recv_from = rq;
	resp->recv_wr_id = wqe.wr_id;
	resp->recv_count = UROCE_MIN(wqe.count, rq->max_sge);
	for (uint32_t i = 0; i < resp->recv_count; i++)
		uroce_ring_copy_out(&resp->recv_sges[i], (const struct ibv_sge *)(entry + 1) + i,
				    sizeof(struct ibv_sge));
	uroce_ring_release(&rq->ring);

	if (uroce_unlikely(rq->limit != 0) && uroce_ring_count(&rq->ring) < rq->limit) {
		rq->limit = 0;
		uroce_raise_event(qp->context, qp->context->async, IBV_EVENT_SRQ_LIMIT_REACHED,
				  rq->cookie);
	}
	return wqe.count <= rq->max_sge ? UROCE_EXECUTED : UROCE_RECEIVE_BAD_BUFFER;
}

struct uroce_pending_wc *
uroce_receive_finish(struct uroce_qp *qp, enum ibv_wc_status status)
{
	struct uroce_transport *transport = qp->transport;
	struct uroce_pending_wc *pending = &transport->pending_wcs[transport->pending_wc_count++];
	struct uroce_responder *resp = &qp->resp;

	*pending = (struct uroce_pending_wc){
		.qp = qp,
		.cq = cq_for(qp, resp->recv_from),
		.first_psn = resp->first_psn,
		.last_psn = resp->expected_psn,
		.unacked_psn = qp->req.unacked_psn,
		.wc = {.wr_id = resp->recv_wr_id,
		       .status = status,
		       .opcode = IBV_WC_RECV,
		       .qp_num = qp->qpn,
		       .src_qp = qp->dest_qpn},
	};
	resp->recv_from = NULL;
	return pending;
}

void
uroce_receive_retire_requests(struct uroce_qp *qp, const struct uroce_cq *cq, uint32_t unacked_psn)
{
	bool was_filled;

	if (qp->req.sq.index == qp->req.admitted || qp->req.stream.failed)
		return;
	was_filled = qp->send_cq->filled;
	uroce_completer_retire(qp, unacked_psn);
	/* An earlier receive has put `cq` ahead of the send CQ, where it would show the reply
	 * first. */
	if (uroce_unlikely(cq->filled && cq != qp->send_cq && !was_filled && qp->send_cq->filled))
		uroce_cq_publish_all(qp->transport);
}

void
uroce_pending_wc_deliver(struct uroce_pending_wc *pending)
{
	const struct uroce_stream *stream = &pending->qp->resp.stream;

	uroce_receive_retire_requests(pending->qp, pending->cq, pending->unacked_psn);
	if (uroce_unlikely(stream->failed) &&
	    !uroce_psn_before(pending->last_psn, stream->failed_psn))
		pending->wc.status = uroce_psn_before(stream->failed_psn, pending->first_psn)
					     ? IBV_WC_WR_FLUSH_ERR
					     : IBV_WC_LOC_PROT_ERR;
	/* The sender must not be told of a delivery that the program will never hear of. */
	if (uroce_unlikely(!uroce_cq_add(pending->cq, &pending->wc, pending->solicited,
					 uroce_receive_counts(pending->qp))))
		uroce_responder_fail(pending->qp, NULL, pending->last_psn, UROCE_CQ_FULL);
}

static void
complete_empty(struct uroce_qp *qp, const struct uroce_rq *rq, uint64_t wr_id,
	       enum ibv_wc_status status)
{
	struct ibv_wc wc = {
		.wr_id = wr_id, .status = status, .opcode = IBV_WC_RECV, .qp_num = qp->qpn};

	uroce_qp_complete(qp, cq_for(qp, rq), &wc, uroce_receive_counts(qp));
}

void
uroce_receive_flush(struct uroce_qp *qp, enum ibv_wc_status status)
{
	struct uroce_ring *ring = &qp->own_rq.ring;

	if (qp->resp.recv_from != NULL)
		complete_empty(qp, qp->resp.recv_from, qp->resp.recv_wr_id, status);
	qp->resp.recv_from = NULL;
	if (qp->rq != &qp->own_rq)
		return;

	for (uroce_ring_count(ring); ring->index != ring->limit; ring->index++) {
		struct uroce_recv_wqe wqe;

		uroce_ring_copy_out(&wqe, uroce_ring_entry(ring, ring->index), sizeof(wqe));
		complete_empty(qp, qp->rq, wqe.wr_id, IBV_WC_WR_FLUSH_ERR);
	}
	uroce_ring_release(ring);
}
