/* SPDX-License-Identifier: BSD-3-Clause */

/* A QP's life, its errors, and the checks that every packet for it meets. */
#include <errno.h>
#include <stdlib.h>

#include "base/error.h"
#include "queue/doorbell.h"
#include "transport/roles.h"

static bool
has_own_rq(const struct uroce_qp *qp)
{
	return qp->rq == &qp->own_rq;
}

static enum uroce_service
service_of(enum ibv_qp_type type)
{
	switch (type) {
	case IBV_QPT_RC:
		return UROCE_RC;
	case IBV_QPT_UC:
		return UROCE_UC;
	case IBV_QPT_UD:
		return UROCE_UD;
	default:
		return UROCE_XRC;
	}
}

int
uroce_qp_init(struct uroce_qp *qp)
{
	uint32_t max_recv_sge = qp->rq != NULL ? qp->rq->max_sge : UROCE_MAX_SGE;

	qp->service = service_of(qp->type);
	qp->req.requests = calloc(UROCE_MAX(qp->req.sq.capacity, 1), sizeof(*qp->req.requests));
	qp->resp.recv_sges = calloc(UROCE_MAX(max_recv_sge, 1), sizeof(*qp->resp.recv_sges));
	qp->stats = calloc(1, sizeof(*qp->stats));
	if (qp->req.requests == NULL || qp->resp.recv_sges == NULL || qp->stats == NULL)
		return uroce_fail(ENOMEM, "no memory for a QP of %u requests", qp->req.sq.capacity);
	uroce_qp_reset(qp);
	return 0;
}

static void
clear_ooo(struct uroce_qp *qp)
{
	uroce_ooo_clear(&qp->transport->ooo, &qp->req.ooo);
	uroce_ooo_clear(&qp->transport->ooo, &qp->resp.ooo);
}

static void
detach(struct uroce_qp *qp)
{
	uroce_sched_remove(qp, &qp->req.sched_entry);

	uroce_wheel_remove(&qp->transport->wheel, &qp->req.timer);
	uroce_wheel_remove(&qp->transport->pace_wheel, &qp->pace_timer);
	uroce_responder_leave(qp);
	clear_ooo(qp);
}

void
uroce_qp_fini(struct uroce_qp *qp)
{
	detach(qp);
	free(qp->req.requests);
	free(qp->resp.recv_sges);
	free(qp->stats);
}

struct uroce_wr_counts
uroce_qp_outstanding(const struct uroce_qp *qp)
{
	struct uroce_ring sq = qp->req.sq, rq = qp->own_rq.ring;
	struct uroce_wr_counts counts = {0};

	for (uint32_t left = sq.capacity != 0 ? uroce_ring_count(&sq) : 0; left-- > 0;) {
		const struct uroce_send_wqe *wqe = uroce_ring_entry(&sq, sq.index++);

		counts.sends += qp->signal_all || (wqe->flags & IBV_SEND_SIGNALED);
	}
	if (rq.capacity != 0)
		counts.receives = uroce_ring_count(&rq) + (qp->resp.recv_from != NULL);
	return counts;
}

static void
discard_posted(struct uroce_ring *queue)
{
	queue->index += uroce_ring_count(queue);
	uroce_ring_release(queue);
}

void
uroce_qp_reset(struct uroce_qp *qp)
{
	detach(qp);
	if (qp->req.sq.capacity != 0)
		discard_posted(&qp->req.sq);
	if (has_own_rq(qp)) {
		discard_posted(&qp->own_rq.ring);
		uroce_work_ignore(&qp->own_rq.ring);
	}
	qp->req = (struct uroce_requester){
		.sq = qp->req.sq,
		.requests = qp->req.requests,
		.sending = qp->req.sq.index,
		.admitted = qp->req.sq.index,
		.stream.mem = qp->context->mem,
	};
	qp->resp = (struct uroce_responder){
		.recv_sges = qp->resp.recv_sges,
		.stream.mem = qp->context->mem,
		.sched_entry.responder = true,
	};
	TAILQ_INIT(&qp->req.ooo);
	TAILQ_INIT(&qp->resp.ooo);
	qp->flow = (struct uroce_flow){0};
	qp->stats->failure = (struct uroce_qp_failure){0};
	qp->marked = qp->cnp_due = false;
	qp->dest_qpn = qp->access = qp->qkey = 0;
	qp->timeout = qp->retry_cnt = qp->rnr_retry = qp->min_rnr_timer = 0;
	qp->max_rd_atomic = qp->max_dest_rd_atomic = 0;
	qp->ah_attr = (struct ibv_ah_attr){0};
	qp->state = IBV_QPS_RESET;
	qp->established = false;
	qp->mtu_shift = __builtin_ctz(qp->transport->port_mtu);
}

void
uroce_qp_raise(struct uroce_qp *qp, enum ibv_event_type type)
{
	uroce_raise_event(qp->context, qp->context->async, type, qp->cookie);
}

void
uroce_qp_enter_error(struct uroce_qp *qp, const struct uroce_qp_failure *why)
{
	uroce_qp_note_failure(qp, why);
	if (qp->state != IBV_QPS_ERR && has_own_rq(qp))
		uroce_work_listen(&qp->own_rq.ring);
	else if (qp->state != IBV_QPS_ERR)
		qp->last_wqe_due = qp->rq != NULL;
	qp->state = IBV_QPS_ERR;
	uroce_requester_halt(qp);
	clear_ooo(qp);
	uroce_qp_mark_dirty(qp);
}

void
uroce_qp_abort(struct uroce_qp *qp, const struct uroce_qp_failure *why)
{
	qp->resp.res_head = qp->resp.res_tail;
	qp->resp.partial_replay = false;
	uroce_qp_enter_error(qp, why);
}

void
uroce_qp_fatal(struct uroce_qp *qp, enum uroce_failure_cause cause)
{
	if (qp->state == IBV_QPS_ERR)
		return;
	uroce_qp_abort(qp, &(struct uroce_qp_failure){cause});
	uroce_qp_raise(qp, IBV_EVENT_QP_FATAL);
}

void
uroce_qp_commit(struct uroce_qp *qp)
{
	if (uroce_unlikely(qp->resp.stream.failed))
		uroce_responder_commit(qp);
	if (qp->req.sq.index != qp->req.sq.limit || qp->req.draining || qp->req.stream.failed)
		uroce_completer_commit(qp);
	if (uroce_likely(qp->state != IBV_QPS_ERR))
		return;

	uroce_receive_flush(qp, IBV_WC_WR_FLUSH_ERR);
	if (qp->last_wqe_due) {
		/* The event promises that the QP's last receive can be polled. */
		uroce_cq_publish_all(qp->transport);
		uroce_qp_raise(qp, IBV_EVENT_QP_LAST_WQE_REACHED);
		qp->last_wqe_due = false;
	}
}

void
uroce_qp_doorbell(struct uroce_qp *qp, bool receive_queue)
{
	if (uroce_likely(!receive_queue && qp->req.sq.capacity != 0))
		uroce_work_listen(&qp->req.sq);
	else if (receive_queue && has_own_rq(qp) && qp->state == IBV_QPS_ERR)
		uroce_work_listen(&qp->own_rq.ring);
	if (uroce_likely(qp->state == IBV_QPS_RTS))
		uroce_requester_wake(qp);
	else
		uroce_qp_mark_dirty(qp);
}

/* Which of a QP's two roles its type has. */
static bool
has_role_for(const struct uroce_qp *qp, const struct uroce_opcode_info *info)
{
	return info->service == qp->service &&
	       qp->type != (info->flags & UROCE_F_RESPONSE ? IBV_QPT_XRC_RECV : IBV_QPT_XRC_SEND);
}

bool
uroce_qp_input(struct uroce_qp *qp, const struct uroce_packet *pkt)
{
	qp->stats->rx_packets++;
	qp->stats->rx_bytes += uroce_packet_frame_len(pkt);
	/* A multicast packet can need more receipts than a burst has packets. */
	if (uroce_unlikely(qp->transport->pending_wc_count == UROCE_BURST))
		uroce_transport_commit(qp->transport);

	if (uroce_unlikely(qp->state < IBV_QPS_RTR || qp->state == IBV_QPS_ERR)) {
		UROCE_COUNT(qp, drop_qp_state);
	} else if (qp->service != UROCE_UD && uroce_unlikely(!uroce_path_matches(&qp->path, pkt))) {
		UROCE_COUNT(qp, drop_wrong_address);
	} else if (uroce_unlikely(pkt->info->op == UROCE_OP_CNP)) {
		uroce_congestion_on_cnp(qp);
	} else if (uroce_unlikely(!has_role_for(qp, pkt->info))) {
		UROCE_COUNT(qp, drop_wrong_service);
	} else {
		if (uroce_unlikely(pkt->congested | qp->marked | qp->transport->marking))
			uroce_congestion_on_packet(qp, pkt);
		uroce_qp_mark_dirty(qp);
		if (pkt->info->flags & UROCE_F_RESPONSE)
			uroce_completer_input(qp, pkt);
		else
			uroce_responder_input(qp, pkt);
		return true;
	}
	return false;
}
