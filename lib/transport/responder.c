/* SPDX-License-Identifier: BSD-3-Clause */

/* Which requests each service executes, and what it does about those that it cannot. */
#include "transport/roles.h"

/* A request that has a receive reports through its completion; any other, by an event. */
static const struct {
	uint8_t syndrome;
	enum ibv_wc_status status;
	enum ibv_event_type event;
} error_reports[] = {
	[UROCE_INVALID_REQUEST] = {UROCE_NAK_INVALID, IBV_WC_REM_INV_REQ_ERR, IBV_EVENT_QP_REQ_ERR},
	[UROCE_RECEIVE_TOO_SMALL] = {UROCE_NAK_INVALID, IBV_WC_LOC_LEN_ERR, IBV_EVENT_QP_REQ_ERR},
	[UROCE_RECEIVE_BAD_BUFFER] = {UROCE_NAK_OPERATION, IBV_WC_LOC_PROT_ERR, IBV_EVENT_QP_FATAL},
	[UROCE_ACCESS_DENIED] = {UROCE_NAK_ACCESS, IBV_WC_WR_FLUSH_ERR, IBV_EVENT_QP_ACCESS_ERR},
	[UROCE_ACCESS_DENIED_IMM] = {UROCE_NAK_ACCESS, IBV_WC_LOC_ACCESS_ERR,
				     IBV_EVENT_QP_ACCESS_ERR},
	[UROCE_CANNOT_INVALIDATE] = {UROCE_NAK_ACCESS, IBV_WC_MW_BIND_ERR, IBV_EVENT_QP_ACCESS_ERR},
	[UROCE_MEMORY_FAULT] = {UROCE_NAK_OPERATION, IBV_WC_WR_FLUSH_ERR, IBV_EVENT_QP_FATAL},
	[UROCE_CQ_FULL] = {UROCE_NAK_OPERATION, IBV_WC_WR_FLUSH_ERR, IBV_EVENT_QP_FATAL},
};

void
uroce_responder_fail(struct uroce_qp *qp, const struct uroce_packet *pkt, uint32_t psn,
		     enum uroce_verdict verdict)
{
	struct uroce_qp_failure why = uroce_qp_refusal(qp, pkt, psn, verdict);
	struct uroce_responder *resp = &qp->resp;
	bool first_error = qp->state != IBV_QPS_ERR;

	UROCE_COUNT(qp, refused_requests);
	if (uroce_qp_is_reliable(qp) &&
	    (resp->fatal_nak == 0 || uroce_psn_before(psn, resp->fatal_nak_psn))) {
		uroce_resp_res_cancel_from(resp, psn);
		resp->fatal_nak = error_reports[verdict].syndrome;
		resp->fatal_nak_psn = psn;
		resp->due = UROCE_DUE_NOTHING;
		uroce_responder_wake(qp);
	}
	uroce_qp_enter_error(qp, &why);
	if (resp->recv_from != NULL && error_reports[verdict].status != IBV_WC_WR_FLUSH_ERR)
		uroce_receive_finish(qp, error_reports[verdict].status);
	else if (first_error)
		uroce_qp_raise(qp, error_reports[verdict].event);
}

/* A deferred copy has failed, perhaps several packets ago. */
void
uroce_responder_commit(struct uroce_qp *qp)
{
	struct uroce_responder *resp = &qp->resp;
	uint32_t psn = resp->stream.failed_psn;
	bool in_held = resp->message == UROCE_OP_SEND && !uroce_psn_before(psn, resp->first_psn);

	resp->stream.failed = false;
	UROCE_COUNT(qp, memory_faults);
	uroce_responder_fail(qp, NULL, psn, UROCE_MEMORY_FAULT);
	uroce_receive_flush(qp, in_held ? IBV_WC_LOC_PROT_ERR : IBV_WC_WR_FLUSH_ERR);
}

static void
make_due(struct uroce_qp *qp, enum uroce_reply_due due)
{
	/* A NAK acknowledges as much as an ACK would. */
	if (qp->resp.due < due)
		qp->resp.due = due;
	uroce_responder_wake(qp);
}

static void
out_of_sequence(struct uroce_qp *qp, const struct uroce_packet *pkt, uint32_t psn)
{
	struct uroce_responder *resp = &qp->resp;

	if (uroce_psn_before(psn, resp->expected_psn)) {
		UROCE_COUNT(qp, duplicate_request);
		if (pkt->info->op == UROCE_OP_SEND || pkt->info->op == UROCE_OP_WRITE)
			make_due(qp, UROCE_DUE_ACK);
		else
			uroce_resp_res_replay(qp, pkt, psn);
		return;
	}
	UROCE_COUNT(qp, out_of_sequence);
	if (!resp->sent_rnr_nak)
		uroce_qp_ooo_insert(qp, &resp->ooo, pkt, resp->expected_psn, psn);
	if (!resp->sent_psn_nak)
		make_due(qp, UROCE_DUE_SEQUENCE_NAK);
}

static uroce_always_inline bool
in_sequence(struct uroce_qp *qp, const struct uroce_packet *pkt)
{
	struct uroce_responder *resp = &qp->resp;
	uint32_t psn = resp->expected_psn;
	enum uroce_verdict verdict = uroce_execute(qp, pkt);

	resp->sent_rnr_nak = verdict == UROCE_NO_RECEIVE;
	if (uroce_likely(verdict == UROCE_EXECUTED)) {
		resp->sent_psn_nak = false;
		/* The packets that came between the two attempts were dropped. */
		if (uroce_unlikely(resp->due == UROCE_DUE_RNR_NAK))
			resp->due = UROCE_DUE_SEQUENCE_NAK;
		if (pkt->hdr.ack_req && resp->ack_psn == psn)
			make_due(qp, UROCE_DUE_ACK);
	} else if (verdict == UROCE_NO_RECEIVE) {
		make_due(qp, UROCE_DUE_RNR_NAK);
	} else if (verdict != UROCE_MEMORY_FAULT) {
		uroce_responder_fail(qp, pkt, psn, verdict);
	}
	return verdict == UROCE_EXECUTED;
}

/* Executes the held requests up to the next gap, and reports that one at once. */
static bool
drain_ooo(struct uroce_qp *qp)
{
	struct uroce_transport *transport = qp->transport;
	struct uroce_responder *resp = &qp->resp;
	struct uroce_ooo_packet *ooo;

	/* A NAK that has not left yet was for the gap that has just been filled. */
	resp->due = UROCE_DUE_NOTHING;
	make_due(qp, UROCE_DUE_ACK);
	while ((ooo = uroce_qp_ooo_first(qp, &resp->ooo)) != NULL) {
		if (uroce_psn_before(resp->expected_psn, ooo->psn)) {
			make_due(qp, UROCE_DUE_SEQUENCE_NAK);
			break;
		}
		if (transport->pending_wc_count == UROCE_BURST) {
			uroce_transport_commit(transport);
			uroce_qp_mark_dirty(qp);
			continue;
		}
		uroce_ooo_release(&transport->ooo, ooo);
		if (ooo->psn == resp->expected_psn && !in_sequence(qp, &ooo->pkt))
			return false;
	}
	return true;
}

static void
reliable_input(struct uroce_qp *qp, const struct uroce_packet *pkt)
{
	struct uroce_responder *resp = &qp->resp;
	uint32_t psn = uroce_psn_near(resp->expected_psn, pkt->hdr.psn);

	if (uroce_unlikely(psn != resp->expected_psn))
		out_of_sequence(qp, pkt, psn);
	else if (uroce_unlikely(!in_sequence(qp, pkt) ||
				(!TAILQ_EMPTY(&resp->ooo) && !drain_ooo(qp))))
		uroce_ooo_clear(&qp->transport->ooo, &resp->ooo);
}

/* UC drops a message that lacks a packet or a right, and starts afresh at the next one. */
static void
unreliable_input(struct uroce_qp *qp, const struct uroce_packet *pkt)
{
	struct uroce_responder *resp = &qp->resp;
	uint32_t psn = uroce_psn_from(resp->expected_psn, pkt->hdr.psn);
	enum uroce_verdict verdict;

	if (psn != resp->expected_psn)
		UROCE_COUNT(qp, out_of_sequence);
	if (pkt->info->flags & UROCE_F_FIRST) {
		resp->message = UROCE_OP_NONE;
		resp->expected_psn = psn;
	} else if (psn != resp->expected_psn || resp->message == UROCE_OP_NONE) {
		resp->message = UROCE_OP_NONE;
		UROCE_COUNT(qp, drop_broken_message);
		return;
	}

	verdict = uroce_execute(qp, pkt);
	if (uroce_likely(verdict == UROCE_EXECUTED))
		return;
	resp->message = UROCE_OP_NONE;
	if (verdict == UROCE_RECEIVE_TOO_SMALL || verdict == UROCE_RECEIVE_BAD_BUFFER)
		uroce_responder_fail(qp, pkt, psn, verdict);
	else if (verdict != UROCE_NO_RECEIVE)
		UROCE_COUNT(qp, refused_requests);
}

static void
datagram_input(struct uroce_qp *qp, const struct uroce_packet *pkt)
{
	enum uroce_verdict verdict;

	if (uroce_unlikely(pkt->hdr.qkey != qp->qkey)) {
		UROCE_COUNT(qp, drop_bad_qkey);
		return;
	}
	verdict = uroce_execute_datagram(qp, pkt);
	if (uroce_likely(verdict == UROCE_EXECUTED) || verdict == UROCE_NO_RECEIVE)
		return;
	if (verdict == UROCE_RECEIVE_BAD_BUFFER) {
		uroce_responder_fail(qp, pkt, qp->resp.expected_psn, verdict);
		return;
	}
	/* Anyone can send a long datagram, so one must not end the QP. */
	UROCE_COUNT(qp, refused_requests);
	if (verdict == UROCE_RECEIVE_TOO_SMALL)
		uroce_receive_finish(qp, IBV_WC_LOC_LEN_ERR);
}

void
uroce_responder_input(struct uroce_qp *qp, const struct uroce_packet *pkt)
{
	if (uroce_unlikely(qp->state == IBV_QPS_RTR) && !qp->established &&
	    qp->service != UROCE_UD) {
		qp->established = true;
		uroce_qp_raise(qp, IBV_EVENT_COMM_EST);
	}
	if (uroce_likely(uroce_qp_is_reliable(qp)))
		reliable_input(qp, pkt);
	else if (qp->service == UROCE_UC)
		unreliable_input(qp, pkt);
	else
		datagram_input(qp, pkt);
}
