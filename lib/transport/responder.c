/* SPDX-License-Identifier: BSD-3-Clause */

/* Which requests each service executes, by their PSNs, and what it does about the others. */
#include "transport/roles.h"

void
uroce_responder_fail(struct uroce_qp *qp, const struct uroce_packet *pkt, uint32_t psn,
		     enum uroce_verdict verdict)
{
	const struct uroce_verdict_report *report = &uroce_verdict_reports[verdict];
	struct uroce_qp_failure why = uroce_responder_failure(qp, pkt, psn, verdict);
	struct uroce_responder *resp = &qp->resp;
	bool first_error = qp->core.state != IBV_QPS_ERR;
	enum ibv_wc_status status = report->status;

	/* A WRITE with immediate has a receive through which to report a bad key. */
	if (pkt != NULL && (pkt->info->flags & UROCE_F_IMMDT) && uroce_verdict_is_bad_rkey(verdict))
		status = IBV_WC_LOC_ACCESS_ERR;
	UROCE_COUNT(qp, refused_requests);
	/* A deferred copy can fail after a later request has. The NAK names the earliest. */
	if (uroce_qp_is_reliable(qp) &&
	    (resp->fatal_nak == 0 || uroce_psn_before(psn, resp->fatal_nak_psn))) {
		uroce_resp_res_cancel_from(resp, psn);
		resp->fatal_nak = report->syndrome;
		resp->fatal_nak_psn = psn;
		resp->due = UROCE_DUE_NOTHING;
		uroce_responder_wake(qp);
	}
	uroce_qp_enter_error(qp, &why);
	if (qp->core.recv.rq != NULL && status != IBV_WC_WR_FLUSH_ERR)
		uroce_receive_finish(qp, status);
	else if (first_error)
		uroce_qp_raise(&qp->core, report->event);
}

void
uroce_responder_on_fault(struct uroce_qp *qp)
{
	struct uroce_responder *resp = &qp->resp;
	uint32_t psn = resp->stream.failed_seq;
	bool is_in_taken_receive =
		resp->message == UROCE_OP_SEND && !uroce_psn_before(psn, resp->first_psn);

	resp->stream.failed = false;
	UROCE_COUNT(qp, memory_faults);
	uroce_responder_fail(qp, NULL, psn, UROCE_RESP_MEMORY_FAULT);
	uroce_receive_flush(qp, is_in_taken_receive ? IBV_WC_LOC_PROT_ERR : IBV_WC_WR_FLUSH_ERR);
}

/* A duplicate SEND or WRITE is only acknowledged. A duplicate READ or atomic is answered again. */
static void
duplicate_request(struct uroce_qp *qp, const struct uroce_packet *pkt, uint32_t psn)
{
	UROCE_COUNT(qp, duplicate_request);
	if (pkt->info->op == UROCE_OP_SEND || pkt->info->op == UROCE_OP_WRITE)
		uroce_responder_make_due(qp, UROCE_DUE_ACK);
	else
		uroce_resp_res_replay(qp, pkt, psn);
}

/* A request after a gap is buffered, and the gap gets one NAK. */
static void
out_of_sequence(struct uroce_qp *qp, const struct uroce_packet *pkt, uint32_t psn)
{
	struct uroce_responder *resp = &qp->resp;

	UROCE_COUNT(qp, out_of_sequence);
	if (!resp->sent_rnr_nak)
		uroce_qp_ooo_insert(qp, &resp->ooo, pkt, resp->expected_psn, psn);
	if (!resp->sent_psn_nak)
		uroce_responder_make_due(qp, UROCE_DUE_SEQUENCE_NAK);
}

/* Returns whether the request was executed. */
static uroce_always_inline bool
in_sequence(struct uroce_qp *qp, const struct uroce_packet *pkt)
{
	struct uroce_responder *resp = &qp->resp;
	uint32_t psn = resp->expected_psn;
	enum uroce_verdict verdict = uroce_execute(qp, pkt);

	resp->sent_rnr_nak = verdict == UROCE_RESP_RNR;
	if (uroce_likely(verdict == UROCE_RESP_OK)) {
		resp->sent_psn_nak = false;
		/*
		 * A retry came before our RNR NAK had left. The packets between the two are lost.
		 */
		if (uroce_unlikely(resp->due == UROCE_DUE_RNR_NAK))
			resp->due = UROCE_DUE_SEQUENCE_NAK;
		if (pkt->hdr.ack_req && resp->ack_psn == psn)
			uroce_responder_make_due(qp, UROCE_DUE_ACK);
	} else if (verdict == UROCE_RESP_RNR) {
		uroce_responder_make_due(qp, UROCE_DUE_RNR_NAK);
	} else if (verdict != UROCE_RESP_MEMORY_FAULT) { /* which the commit reports */
		uroce_responder_fail(qp, pkt, psn, verdict);
	}
	return verdict == UROCE_RESP_OK;
}

/* Executes the buffered requests up to the next gap, and NAKs that. False if one is refused. */
static bool
drain_ooo(struct uroce_qp *qp)
{
	struct uroce_transport *transport = uroce_qp_transport(qp);
	struct uroce_responder *resp = &qp->resp;
	struct uroce_ooo_packet *ooo;

	/* A NAK that has not left yet was for the gap that has just been filled. */
	resp->due = UROCE_DUE_NOTHING;
	uroce_responder_make_due(qp, UROCE_DUE_ACK);
	while ((ooo = uroce_qp_ooo_first(qp, &resp->ooo)) != NULL) {
		if (uroce_psn_before(resp->expected_psn, ooo->psn)) {
			uroce_responder_make_due(qp, UROCE_DUE_SEQUENCE_NAK);
			break;
		}
		if (transport->pending_wc_count == UROCE_BURST) {
			uroce_transport_commit(transport);
			uroce_qp_mark_dirty(&qp->core);
			continue;
		}
		uroce_ooo_release(&transport->ooo, ooo);
		if (ooo->psn == resp->expected_psn && !in_sequence(qp, &ooo->pkt))
			return false;
	}
	return true;
}

/* RC and XRC: a request is a duplicate, out of sequence, or the expected one. */
static void
check_psn(struct uroce_qp *qp, const struct uroce_packet *pkt)
{
	struct uroce_responder *resp = &qp->resp;
	uint32_t psn = uroce_psn_near(resp->expected_psn, pkt->hdr.psn);

	if (uroce_unlikely(psn != resp->expected_psn)) {
		if (uroce_psn_before(psn, resp->expected_psn))
			duplicate_request(qp, pkt, psn);
		else
			out_of_sequence(qp, pkt, psn);
	} else if (uroce_unlikely(!in_sequence(qp, pkt) ||
				  (!TAILQ_EMPTY(&resp->ooo) && !drain_ooo(qp)))) {
		uroce_ooo_clear(&uroce_qp_transport(qp)->ooo, &resp->ooo);
	}
}

/* UC drops a message that lacks a packet or a right, and starts afresh at the next message. */
static void
uc_input(struct uroce_qp *qp, const struct uroce_packet *pkt)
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
	if (uroce_likely(verdict == UROCE_RESP_OK))
		return;
	resp->message = UROCE_OP_NONE;
	if (verdict == UROCE_RESP_RECV_TOO_SMALL || verdict == UROCE_RESP_RECV_BAD_BUFFER)
		uroce_responder_fail(qp, pkt, psn, verdict);
	else if (verdict != UROCE_RESP_RNR)
		UROCE_COUNT(qp, refused_requests);
}

static void
ud_input(struct uroce_qp *qp, const struct uroce_packet *pkt)
{
	enum uroce_verdict verdict;

	if (uroce_unlikely(pkt->hdr.qkey != qp->qkey)) {
		UROCE_COUNT(qp, drop_bad_qkey);
		return;
	}
	verdict = uroce_execute_datagram(qp, pkt);
	if (uroce_likely(verdict == UROCE_RESP_OK) || verdict == UROCE_RESP_RNR)
		return;
	if (verdict == UROCE_RESP_RECV_BAD_BUFFER) {
		uroce_responder_fail(qp, pkt, qp->resp.expected_psn, verdict);
		return;
	}
	/* Anyone can send a datagram that is too long, so one must not fail the QP. */
	UROCE_COUNT(qp, refused_requests);
	if (verdict == UROCE_RESP_RECV_TOO_SMALL)
		uroce_receive_finish(qp, IBV_WC_LOC_LEN_ERR);
}

void
uroce_responder_input(struct uroce_qp *qp, const struct uroce_packet *pkt)
{
	if (uroce_unlikely(qp->core.state == IBV_QPS_RTR) && !qp->established &&
	    qp->service != UROCE_UD) {
		qp->established = true;
		uroce_qp_raise(&qp->core, IBV_EVENT_COMM_EST);
	}
	if (uroce_likely(uroce_qp_is_reliable(qp)))
		check_psn(qp, pkt);
	else if (qp->service == UROCE_UC)
		uc_input(qp, pkt);
	else
		ud_input(qp, pkt);
}
