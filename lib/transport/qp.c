/* SPDX-License-Identifier: BSD-3-Clause */

/* Creating, resetting and failing a QP, and committing its part of a batch. */
#include <errno.h>
#include <stdlib.h>

#include "base/error.h"
#include "queue/doorbell.h"
#include "transport/roles.h"

const size_t uroce_qp_size = sizeof(struct uroce_qp);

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
uroce_qp_init(struct uroce_core_qp *core)
{
	uint32_t max_recv_sge = core->rq != NULL ? core->rq->max_sge : UROCE_MAX_SGE;
	struct uroce_qp *qp = uroce_qp_of(core);

	qp->service = service_of(core->type);
	qp->req.requests = calloc(UROCE_MAX(core->sq.capacity, 1), sizeof(*qp->req.requests));
	core->recv.sges = calloc(max_recv_sge, sizeof(*core->recv.sges));
	qp->stats = calloc(1, sizeof(*qp->stats));
	if (qp->req.requests == NULL || core->recv.sges == NULL || qp->stats == NULL)
		return uroce_fail(ENOMEM, "no memory for a QP of %u requests", core->sq.capacity);
	uroce_qp_reset(qp);
	return 0;
}

void
uroce_qp_ooo_insert(struct uroce_qp *qp, struct uroce_ooo_buffer *buffer,
		    const struct uroce_packet *pkt, uint32_t missing_psn, uint32_t psn)
{
	uint32_t psns = pkt->info->op == UROCE_OP_READ
				? uroce_psn_count(pkt->hdr.dma_len, qp->mtu_shift)
				: 1;

	/* A buffered request would be executed in whichever context the QP had got to by then. */
	if (!qp->core.is_shared && uroce_ooo_insert(&uroce_qp_transport(qp)->ooo, buffer, pkt,
						    missing_psn, psn, psn + psns, uroce_qp_now(qp)))
		UROCE_COUNT(qp, held_packets);
}

static void
clear_ooo(struct uroce_qp *qp)
{
	uroce_ooo_clear(&uroce_qp_transport(qp)->ooo, &qp->req.ooo);
	uroce_ooo_clear(&uroce_qp_transport(qp)->ooo, &qp->resp.ooo);
}

/* Takes the QP out of the lane's scheduler, timer wheels and out-of-order pool. */
static void
detach(struct uroce_qp *qp)
{
	uroce_qp_unschedule(&qp->core, &qp->req.sched_entry);
	uroce_wheel_remove(&qp->core.lane->wheel, &qp->req.ack_timer.timer);
	uroce_wheel_remove(&uroce_qp_transport(qp)->pace_wheel, &qp->pace_timer);
	uroce_responder_detach(qp);
	clear_ooo(qp);
}

bool
uroce_qp_classify(struct uroce_qp *qp, const struct uroce_path *path, uint8_t service_level)
{
	struct uroce_core_qp *core = &qp->core;
	unsigned int tc =
		uroce_qos_class_of(&core->lane->qos, uroce_path_class(path), service_level);
	bool requests = qp->req.sched_entry.class != UROCE_SCHED_NONE;
	bool responds = qp->resp.sched_entry.class != UROCE_SCHED_NONE;

	if (tc == core->tc)
		return false;
	uroce_qp_unschedule(core, &qp->req.sched_entry);
	uroce_qp_unschedule(core, &qp->resp.sched_entry);
	core->tc = tc;
	if (requests)
		uroce_qp_schedule(core, &qp->req.sched_entry, UROCE_SCHED_REQUEST);
	if (responds)
		uroce_responder_wake(qp);
	return true;
}

void
uroce_qp_fini(struct uroce_core_qp *core)
{
	struct uroce_qp *qp = uroce_qp_of(core);

	detach(qp);
	free(qp->req.requests);
	free(core->recv.sges);
	free(qp->stats);
}

void
uroce_qp_reset(struct uroce_qp *qp)
{
	struct uroce_core_context *context = qp->core.context;

	detach(qp);
	uroce_qp_discard_posted(&qp->core);
	qp->req = (struct uroce_requester){
		.requests = qp->req.requests,
		.sending = qp->core.sq.index,
		.admitted = qp->core.sq.index,
		.stream.mem = context->mem,
	};
	qp->resp = (struct uroce_responder){
		.stream.mem = context->mem,
		.sched_entry.is_responder = true,
	};
	TAILQ_INIT(&qp->req.ooo);
	TAILQ_INIT(&qp->resp.ooo);
	qp->flow = (struct uroce_cc_flow){0};
	qp->stats->failure = (struct uroce_qp_failure){0};
	qp->marked = qp->cnp_due = false;
	qp->dest_qpn = qp->access = qp->qkey = 0;
	qp->timeout = qp->retry_cnt = qp->rnr_retry = qp->min_rnr_timer = 0;
	qp->max_rd_atomic = qp->max_dest_rd_atomic = 0;
	qp->stats->ah_attr = (struct ibv_ah_attr){0};
	qp->core.state = IBV_QPS_RESET;
	qp->established = qp->draining = false;
	qp->mtu_shift = __builtin_ctz(qp->core.lane->port_mtu);
}

void
uroce_qp_enter_error(struct uroce_qp *qp, const struct uroce_qp_failure *why)
{
	struct uroce_core_qp *core = &qp->core;

	if (core->state != IBV_QPS_ERR) {
		uroce_qp_note_failure(qp, why);
		/* Receives that are posted from now on must be flushed, so they need doorbells. */
		if (uroce_qp_has_own_rq(core))
			uroce_work_listen(&core->own_rq.ring);
		else
			qp->last_wqe_due = core->rq != NULL;
	}
	core->state = IBV_QPS_ERR;
	uroce_requester_halt(qp);
	clear_ooo(qp);
	uroce_qp_mark_dirty(core);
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
	if (qp->core.state == IBV_QPS_ERR)
		return;
	uroce_qp_abort(qp, &(struct uroce_qp_failure){cause});
	uroce_qp_raise(&qp->core, IBV_EVENT_QP_FATAL);
}

void
uroce_qp_on_srq_destroyed(struct uroce_core_qp *core)
{
	uroce_qp_fatal(uroce_qp_of(core), UROCE_FAILED_SRQ_GONE);
}

static bool
is_responding(const struct uroce_qp *qp)
{
	return qp->core.recv.rq != NULL || uroce_resp_res_pending(&qp->resp) ||
	       (qp->resp.message != UROCE_OP_NONE && qp->core.state != IBV_QPS_ERR);
}

static void
set_context(struct uroce_qp *qp, struct uroce_core_context *context)
{
	/* Both contexts are of one tenant, so the QP stays in its scheduler. */
	qp->core.context = context;
	qp->req.stream.mem = qp->resp.stream.mem = context->mem;
}

bool
uroce_qp_try_to_move(struct uroce_core_qp *core, struct uroce_core_context *context)
{
	struct uroce_qp *qp = uroce_qp_of(core);

	if (!is_responding(qp) && !context->suspended) {
		set_context(qp, context);
		return true;
	}
	/* The NAK follows the responses, so the request comes again once they have been sent. */
	UROCE_COUNT(qp, drop_qp_state);
	if (!qp->resp.sent_psn_nak && core->state != IBV_QPS_ERR)
		uroce_responder_make_due(qp, UROCE_DUE_SEQUENCE_NAK);
	return false;
}

void
uroce_qp_move(struct uroce_core_qp *core, struct uroce_core_context *context)
{
	struct uroce_qp *qp = uroce_qp_of(core);

	if (core->context != context && is_responding(qp)) {
		uroce_qp_fatal(qp, UROCE_FAILED_SRQ_GONE);
		uroce_qp_abort(qp, &qp->stats->failure);
		uroce_transport_commit(uroce_qp_transport(qp));
	}
	set_context(qp, context);
}

void
uroce_qp_commit(struct uroce_qp *qp)
{
	struct uroce_core_qp *core = &qp->core;

	if (uroce_unlikely(qp->resp.stream.failed))
		uroce_responder_on_fault(qp);
	if (core->sq.index != core->sq.limit || qp->draining || qp->req.stream.failed)
		uroce_retire_commit(qp);
	if (uroce_likely(core->state != IBV_QPS_ERR))
		return;

	uroce_receive_flush(qp, IBV_WC_WR_FLUSH_ERR);
	if (qp->last_wqe_due) {
		/* The event promises that the QP's last receive can be polled. */
		uroce_cq_publish_all(core->lane);
		uroce_qp_raise(core, IBV_EVENT_QP_LAST_WQE_REACHED);
		qp->last_wqe_due = false;
	}
}

void
uroce_qp_doorbell(struct uroce_core_qp *core, bool receive_queue)
{
	if (uroce_likely(!receive_queue && core->sq.capacity != 0))
		uroce_work_listen(&core->sq);
	else if (receive_queue && uroce_qp_has_own_rq(core) && core->state == IBV_QPS_ERR)
		uroce_work_listen(&core->own_rq.ring);
	if (uroce_likely(core->state == IBV_QPS_RTS))
		uroce_requester_wake(uroce_qp_of(core));
	else
		uroce_qp_mark_dirty(core);
}

void
uroce_qp_describe(const struct uroce_core_qp *core, struct uroce_qp_report *report)
{
	const struct uroce_qp *qp = uroce_qp_of(core);

	report->dest_qpn = uroce_qp_dest_qpn(core);
	report->dest = qp->stats->ah_attr.grh.dgid;
	report->mtu = uroce_qp_mtu(qp);
	report->unacked_psn = qp->req.unacked_psn & UROCE_PSN_MASK;
	report->next_psn = qp->req.next_psn & UROCE_PSN_MASK;
	report->expected_psn = qp->resp.expected_psn & UROCE_PSN_MASK;
	report->srtt_ns = qp->flow.srtt_ns;
	report->limit_gbps = qp->flow.rate * 8;
#define COPY(name, help) report->counters.name = qp->stats->name;
	UROCE_QP_COUNTERS(COPY)
#undef COPY
	uroce_qp_explain(core, report->failure);
}

bool
uroce_qp_has_had_traffic(const struct uroce_core_qp *core)
{
	const struct uroce_qp_stats *stats = uroce_qp_of(core)->stats;

	return stats != NULL && (stats->tx_packets != 0 || stats->rx_packets != 0);
}

uint32_t
uroce_qp_dest_qpn(const struct uroce_core_qp *core)
{
	return core->type != IBV_QPT_UD ? uroce_qp_of(core)->dest_qpn : 0;
}

bool
uroce_qp_is_connected_to(const struct uroce_core_qp *core, const union ibv_gid *gid, uint32_t qpn)
{
	const struct uroce_qp *qp = uroce_qp_of(core);
	const union ibv_gid of_lid = uroce_gid_from_lid(qp->stats->ah_attr.dlid);

	return qp->dest_qpn == qpn && (uroce_gid_equal(&qp->stats->ah_attr.grh.dgid, gid) ||
				       uroce_gid_equal(&of_lid, gid));
}
