/* SPDX-License-Identifier: BSD-3-Clause */

/* From responses to send completions. */
#include "transport/roles.h"

/* How far responses to later packets can vouch for earlier ones: not for a READ or atomic. */
static uint32_t
first_unanswered_psn(const struct uroce_requester *req)
{
	uint32_t psn;

	if (req->rd_atomic_pending == 0)
		return req->high_psn;
	psn = uroce_request_at(req, req->oldest_rd_atomic)->first_psn;
	return uroce_psn_before(psn, req->unacked_psn) ? req->unacked_psn : psn;
}

void
uroce_completer_progress(struct uroce_qp *qp, uint32_t unacked_psn)
{
	struct uroce_requester *req = &qp->req;

	uint32_t advance = unacked_psn - req->unacked_psn;

	if (advance == 0)
		return;
	req->unacked_psn = unacked_psn;
	/* After a rewind, the answers to the first attempt can still overtake the second. */
	if (uroce_unlikely(uroce_psn_before(req->next_psn, unacked_psn)))
		uroce_requester_seek(req, unacked_psn);
	uroce_retry_on_progress(qp, advance);
	uroce_requester_wake(qp);
}

/* The peer has executed everything before `psn`. False if that shows a response to be lost. */
static bool
acknowledge(struct uroce_qp *qp, uint32_t psn)
{
	uint32_t owed_psn = first_unanswered_psn(&qp->req);

	if (uroce_likely(!uroce_psn_before(owed_psn, psn))) {
		uroce_completer_progress(qp, psn);
		return true;
	}
	uroce_completer_progress(qp, owed_psn);
	UROCE_COUNT(qp, implied_nak_seq_err);
	uroce_retry_on_gap(qp);
	return false;
}

/*
 * Credits are the peer's receives beyond message `msn`. A ConnectX says "none" in every ACK and
 * does not mean it, so a peer is believed only once it has offered some.
 */
static void
read_credits(struct uroce_requester *req, uint8_t code, uint32_t msn)
{
	uint32_t later = (req->messages - msn) & UROCE_24_BITS;

	req->credit_limited =
		code != UROCE_AETH_NO_CREDIT_INFO && (code != 0 || req->credit_limited);
	if (uroce_likely(!req->credit_limited))
		return;
	req->credits = (int32_t)uroce_aeth_scale(code);
	for (uint32_t index = req->admitted; later != 0 && index != req->sq.index;) {
		const struct uroce_request *request = uroce_request_at(req, --index);

		if (request->first_psn != request->end_psn) {
			req->credits -= (uroce_request_traits(request) & UROCE_WR_RECEIVED) != 0;
			later--;
		}
	}
}

static void
on_nak(struct uroce_qp *qp, uint32_t psn, uint8_t syndrome)
{
	bool rnr = (syndrome & UROCE_AETH_KIND) == UROCE_AETH_RNR;
	enum ibv_wc_status status = IBV_WC_BAD_RESP_ERR;

	if (rnr)
		UROCE_COUNT(qp, rnr_nak_retry_err);
	else
		UROCE_COUNT(qp, rx_naks);
	if (syndrome == UROCE_NAK_SEQUENCE)
		UROCE_COUNT(qp, packet_seq_err);
	if (!acknowledge(qp, psn)) {
		uroce_retry_on_second_gap(qp);
		return;
	}
	if (psn == qp->req.high_psn)
		return;
	if (rnr) {
		uroce_retry_on_rnr(qp, syndrome & UROCE_AETH_CODE);
		return;
	}
	if (syndrome == UROCE_NAK_SEQUENCE) {
		uroce_retry_on_gap(qp);
		return;
	}
	if (syndrome == UROCE_NAK_INVALID)
		status = IBV_WC_REM_INV_REQ_ERR;
	else if (syndrome == UROCE_NAK_ACCESS)
		status = IBV_WC_REM_ACCESS_ERR;
	else if (syndrome == UROCE_NAK_OPERATION)
		status = IBV_WC_REM_OP_ERR;
	uroce_requester_fail(qp, psn, status);
}

/* A resumed READ may be answered from First or from Middle, and a repair ends in a Last of its own.
 */
static bool
matches_request(const struct uroce_qp *qp, const struct uroce_request *request,
		const struct uroce_packet *pkt, uint32_t psn)
{
	uint32_t left = request->length - ((psn - request->first_psn) << qp->mtu_shift);

	bool last = pkt->info->flags & UROCE_F_LAST;

	if (request->opcode != IBV_WR_RDMA_READ && request->opcode != IBV_WR_ATOMIC_WRITE)
		return pkt->info->op == UROCE_OP_ATOMIC_ACK;
	if (request->opcode == IBV_WR_ATOMIC_WRITE)
		left = 0;
	return pkt->info->op == UROCE_OP_READ_RESPONSE &&
	       pkt->hdr.payload_len == UROCE_MIN(left, uroce_qp_mtu(qp)) &&
	       (psn + 1 == request->end_psn ? last
					    : !last || qp->transport->tuning.selective_recovery);
}

static enum ibv_wc_status
place_response(struct uroce_qp *qp, const struct uroce_packet *pkt, uint32_t psn)
{
	struct uroce_requester *req = &qp->req;
	struct uroce_accessor who = uroce_qp_accessor(qp, qp->pd);
	struct uroce_request *request = uroce_request_at(req, req->oldest_rd_atomic);
	const void *bytes = pkt->payload;
	uint32_t len = pkt->hdr.payload_len;
	struct uroce_spans spans;

	if (uroce_unlikely(psn != first_unanswered_psn(req) ||
			   !matches_request(qp, request, pkt, psn)))
		return IBV_WC_BAD_RESP_ERR;
	if (request->status != IBV_WC_SUCCESS || request->opcode == IBV_WR_ATOMIC_WRITE)
		return request->status;
	if (uroce_unlikely(!uroce_sges_translate(&who,
						 uroce_request_sges(req, req->oldest_rd_atomic),
						 request->count, IBV_ACCESS_LOCAL_WRITE, &spans) ||
			   spans.total != request->length))
		return IBV_WC_LOC_PROT_ERR;
	if (pkt->info->op == UROCE_OP_ATOMIC_ACK) {
		request->original = pkt->hdr.original;
		bytes = &request->original;
		len = sizeof(request->original);
	}
	uroce_mem_scatter(&req->stream, psn, &spans, (psn - request->first_psn) << qp->mtu_shift,
			  bytes, len, psn + 1 == request->end_psn);
	return IBV_WC_SUCCESS;
}

static void
on_rd_atomic_response(struct uroce_qp *qp, const struct uroce_packet *pkt, uint32_t psn)
{
	struct uroce_requester *req = &qp->req;
	enum ibv_wc_status status;

	if (!acknowledge(qp, psn))
		return;
	status = place_response(qp, pkt, psn);
	if (uroce_unlikely(status != IBV_WC_SUCCESS)) {
		uroce_requester_fail(qp, psn, status);
		return;
	}
	if (psn + 1 == uroce_request_at(req, req->oldest_rd_atomic)->end_psn)
		uroce_requester_rd_atomic_done(req);
	uroce_completer_progress(qp, psn + 1);
}

/* An ACK vouches for its own PSN too, and any other response only for those before it. */
static bool
follows_gap(const struct uroce_requester *req, const struct uroce_packet *pkt, uint32_t psn)
{
	return uroce_psn_before(first_unanswered_psn(req), psn + (pkt->info->op == UROCE_OP_ACK));
}

static void
on_response(struct uroce_qp *qp, const struct uroce_packet *pkt, uint32_t psn)
{
	if (pkt->info->op == UROCE_OP_ACK)
		acknowledge(qp, psn + 1);
	else
		on_rd_atomic_response(qp, pkt, psn);
}

/* Takes the held responses up to the next gap, and has that one repaired at once. */
static void
drain_ooo(struct uroce_qp *qp)
{
	struct uroce_requester *req = &qp->req;
	struct uroce_ooo_packet *ooo;

	while ((ooo = uroce_qp_ooo_first(qp, &req->ooo)) != NULL) {
		bool stale = uroce_psn_before(ooo->psn, req->unacked_psn);

		if (!stale && follows_gap(req, &ooo->pkt, ooo->psn)) {
			acknowledge(qp, ooo->psn + (ooo->pkt.info->op == UROCE_OP_ACK));
			return;
		}
		uroce_ooo_release(&qp->transport->ooo, ooo);
		if (!stale)
			on_response(qp, &ooo->pkt, ooo->psn);
	}
}

void
uroce_completer_input(struct uroce_qp *qp, const struct uroce_packet *pkt)
{
	struct uroce_requester *req = &qp->req;
	uint32_t psn = uroce_psn_from(req->unacked_psn, pkt->hdr.psn);
	uint32_t unacked_psn = req->unacked_psn;
	bool has_aeth = pkt->info->flags & UROCE_F_AETH;
	bool nak = has_aeth && (pkt->hdr.syndrome & UROCE_AETH_KIND) != UROCE_AETH_ACK;

	/* A sequence NAK names the next packet expected, which may be one that is not sent yet. */
	if (uroce_unlikely(!uroce_psn_before(
		    psn, req->high_psn + (nak && pkt->hdr.syndrome == UROCE_NAK_SEQUENCE)))) {
		UROCE_COUNT(qp, drop_stale_response);
	} else if (uroce_unlikely(nak)) {
		on_nak(qp, psn, pkt->hdr.syndrome);
	} else {
		if (has_aeth)
			read_credits(req, pkt->hdr.syndrome & UROCE_AETH_CODE, pkt->hdr.msn);
		if (uroce_unlikely(req->rd_atomic_pending != 0 && follows_gap(req, pkt, psn)))
			uroce_qp_ooo_insert(qp, &req->ooo, pkt, first_unanswered_psn(req), psn);
		on_response(qp, pkt, psn);
		if (uroce_unlikely(!TAILQ_EMPTY(&req->ooo)) && req->unacked_psn != unacked_psn)
			drain_ooo(qp);
	}
	if (uroce_unlikely(req->unacked_psn == unacked_psn) &&
	    pkt->info->op == UROCE_OP_READ_RESPONSE)
		uroce_retry_on_busy_peer(qp);
}

/* Gives the oldest request's ring entry back. The program sees that before the completion. */
static void
retire(struct uroce_qp *qp, const struct uroce_request *request, enum ibv_wc_status status)
{
	qp->req.sq.index++;
	uroce_qp_complete(qp, qp->send_cq,
			  &(struct ibv_wc){
				  .wr_id = request->wr_id,
				  .status = status,
				  .opcode = uroce_wr_kinds[request->opcode].wc_opcode,
				  .byte_len = request->length,
				  .qp_num = qp->qpn,
			  },
			  (struct uroce_wr_counts){.sends = request->signaled});
}

static uroce_cold void
flush(struct uroce_qp *qp)
{
	struct uroce_requester *req = &qp->req;

	while (req->sq.index != req->admitted)
		retire(qp, uroce_request_at(req, req->sq.index), IBV_WC_WR_FLUSH_ERR);
	while ((int32_t)(req->sq.limit - req->sq.index) > 0) {
		struct uroce_send_wqe wqe;

		uroce_ring_copy_out(&wqe, uroce_ring_entry(&req->sq, req->sq.index), sizeof(wqe));
		retire(qp,
		       &(struct uroce_request){.wr_id = wqe.wr_id,
					       .opcode = wqe.opcode % UROCE_WR_OPCODES,
					       .signaled = qp->signal_all ||
							   (wqe.flags & IBV_SEND_SIGNALED)},
		       IBV_WC_WR_FLUSH_ERR);
	}
	req->sending = req->admitted = req->sq.limit = req->sq.index;
	req->unacked_psn = req->next_psn = req->end_psn = req->high_psn;
	req->rd_atomic_pending = 0;
	uroce_ring_release(&req->sq);
}

/* A send error ends a reliable QP. An unreliable one goes on receiving. */
static uroce_cold void
stop_sending(struct uroce_qp *qp, const struct uroce_request *failed)
{
	struct uroce_counters *counters = &qp->transport->counters;

	counters->req_cqe_error++;
	counters->req_transport_retries_exceeded += failed->status == IBV_WC_RETRY_EXC_ERR;
	counters->req_rnr_retries_exceeded += failed->status == IBV_WC_RNR_RETRY_EXC_ERR;
	counters->req_remote_access_errors += failed->status == IBV_WC_REM_ACCESS_ERR;
	counters->req_remote_invalid_request += failed->status == IBV_WC_REM_INV_REQ_ERR;
	if (uroce_qp_is_reliable(qp) || qp->state == IBV_QPS_ERR) {
		uroce_qp_abort(qp, &(struct uroce_qp_failure){UROCE_FAILED_TO_SEND, failed->status,
							      failed->opcode, failed->first_psn,
							      failed->length});
	} else {
		qp->state = IBV_QPS_SQE;
		uroce_requester_halt(qp);
	}
}

void
uroce_completer_retire(struct uroce_qp *qp, uint32_t unacked_psn)
{
	struct uroce_requester *req = &qp->req;
	uint32_t oldest = req->sq.index, index = oldest;

	for (; index != req->admitted; index++) {
		const struct uroce_request *request = uroce_request_at(req, index);

		if (uroce_unlikely(request->status != IBV_WC_SUCCESS) ||
		    uroce_psn_before(unacked_psn, request->end_psn))
			break;
		if (request->signaled) {
			req->sq.index = index;
			retire(qp, request, IBV_WC_SUCCESS);
		}
	}
	req->sq.index = index;
	if (index != oldest)
		uroce_ring_release(&req->sq);
}

void
uroce_completer_commit(struct uroce_qp *qp)
{
	struct uroce_requester *req = &qp->req;
	const struct uroce_request *oldest;

	if (uroce_unlikely(req->stream.failed)) {
		req->stream.failed = false;
		UROCE_COUNT(qp, memory_faults);
		uroce_requester_fail(qp, req->stream.failed_psn, IBV_WC_LOC_PROT_ERR);
	}
	uroce_completer_retire(qp, req->unacked_psn);
	oldest = uroce_request_at(req, req->sq.index);
	if (req->sq.index != req->admitted && uroce_unlikely(oldest->status != IBV_WC_SUCCESS)) {
		retire(qp, oldest, oldest->status);
		stop_sending(qp, oldest);
	}
	if (uroce_unlikely(qp->state >= IBV_QPS_SQE))
		flush(qp);

	if (uroce_unlikely(req->draining) && req->sq.index == req->admitted) {
		req->draining = false;
		if (qp->drain_event) {
			uroce_cq_publish_all(qp->transport);
			uroce_qp_raise(qp, IBV_EVENT_SQ_DRAINED);
		}
	}
}
