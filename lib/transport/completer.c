/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * What a requester does with the packets that come back: ACKs, NAKs, and READ and atomic responses.
 */
#include "transport/roles.h"

/*
 * How far a response can acknowledge the packets before it. It cannot acknowledge a READ or an
 * atomic, because that completes only by its own response.
 */
static uint32_t
first_unanswered_psn(const struct uroce_qp *qp)
{
	const struct uroce_requester *req = &qp->req;
	uint32_t psn;

	if (req->rd_atomic_pending == 0)
		return req->high_psn;
	psn = uroce_request_at(qp, req->oldest_rd_atomic)->first_psn;
	return uroce_psn_before(psn, req->unacked_psn) ? req->unacked_psn : psn;
}

/* Everything before `unacked_psn` has been acknowledged, and has had its responses. */
static void
advance_unacked(struct uroce_qp *qp, uint32_t unacked_psn)
{
	struct uroce_requester *req = &qp->req;
	uint32_t packets = unacked_psn - req->unacked_psn;

	if (packets == 0)
		return;
	req->unacked_psn = unacked_psn;
	/* After going back N, responses to the first attempt can still overtake the second. */
	if (uroce_unlikely(uroce_psn_before(req->next_psn, unacked_psn)))
		uroce_requester_seek(qp, unacked_psn);
	uroce_recovery_on_ack(qp, packets);
	uroce_requester_wake(qp);
}

/*
 * The peer has executed everything before `psn`. Returns false if that includes a READ or atomic
 * whose response has not come, which is an implied NAK.
 */
static bool
acknowledge(struct uroce_qp *qp, uint32_t psn)
{
	uint32_t unanswered_psn = first_unanswered_psn(qp);

	if (uroce_likely(!uroce_psn_before(unanswered_psn, psn))) {
		advance_unacked(qp, psn);
		return true;
	}
	advance_unacked(qp, unanswered_psn);
	UROCE_COUNT(qp, implied_nak_seq_err);
	uroce_recovery_on_gap(qp);
	return false;
}

/*
 * End-to-end flow control: an ACK says how many receives the peer has for messages after `msn`. A
 * ConnectX says "none" in every ACK and does not mean it, so a peer is believed only after it has
 * offered some.
 */
static void
read_credits(struct uroce_qp *qp, uint8_t code, uint32_t msn)
{
	struct uroce_requester *req = &qp->req;
	uint32_t later = (req->messages - msn) & UROCE_24_BITS;

	req->credit_limited =
		code != UROCE_AETH_NO_CREDIT_INFO && (code != 0 || req->credit_limited);
	if (uroce_likely(!req->credit_limited))
		return;
	req->credits = (int32_t)uroce_aeth_scale(code);
	for (uint32_t index = req->admitted; later != 0 && index != qp->core.sq.index;) {
		const struct uroce_request *request = uroce_request_at(qp, --index);

		if (request->first_psn != request->end_psn) {
			req->credits -= (uroce_request_traits(request) & UROCE_WR_RECEIVED) != 0;
			later -= UROCE_MIN(later,
					   uroce_request_parts(qp, request, request->end_psn - 1));
		}
	}
}

static enum ibv_wc_status
status_of_fatal_nak(uint8_t syndrome)
{
	switch (syndrome) {
	case UROCE_NAK_INVALID:
		return IBV_WC_REM_INV_REQ_ERR;
	case UROCE_NAK_ACCESS:
		return IBV_WC_REM_ACCESS_ERR;
	case UROCE_NAK_OPERATION:
		return IBV_WC_REM_OP_ERR;
	default:
		return IBV_WC_BAD_RESP_ERR;
	}
}

static void
on_nak(struct uroce_qp *qp, uint32_t psn, uint8_t syndrome)
{
	bool rnr = (syndrome & UROCE_AETH_KIND) == UROCE_AETH_RNR;

	if (rnr)
		UROCE_COUNT(qp, rnr_nak_retry_err);
	else
		UROCE_COUNT(qp, rx_naks);
	if (syndrome == UROCE_NAK_SEQUENCE)
		UROCE_COUNT(qp, packet_seq_err);

	if (!acknowledge(qp, psn))
		uroce_recovery_on_nak_after_gap(qp);
	else if (psn == qp->req.high_psn)
		return; /* it names no packet that was sent, so it only acknowledges */
	else if (rnr)
		uroce_recovery_on_rnr_nak(qp, syndrome & UROCE_AETH_CODE);
	else if (syndrome == UROCE_NAK_SEQUENCE)
		uroce_recovery_on_gap(qp);
	else
		uroce_requester_fail(qp, psn, status_of_fatal_nak(syndrome));
}

/* Whether the packet has the opcode and length of the request's response at `psn`. */
static uroce_always_inline bool
matches_request(const struct uroce_qp *qp, const struct uroce_request *request,
		const struct uroce_packet *pkt, uint32_t psn, enum uroce_op op, uint16_t flags)
{
	uint32_t left = request->length - ((psn - request->first_psn) << qp->mtu_shift);
	bool last = flags & UROCE_F_LAST;

	if (request->opcode != IBV_WR_RDMA_READ) {
		if (uroce_likely(!(uroce_request_traits(request) & UROCE_WR_EMPTY_RESPONSE)))
			return op == UROCE_OP_ATOMIC_ACK;
		left = 0;
	}
	if (op != UROCE_OP_READ_RESPONSE)
		return false;
	/* A resumed READ may start with First or Middle, so only its end is checked. */
	if (psn + 1 == request->end_psn)
		return last && pkt->hdr.payload_len == left;
	/* A part of a READ, or its replay, ends in a Last of its own. */
	return pkt->hdr.payload_len == uroce_qp_mtu(qp) &&
	       (!last || uroce_qp_transport(qp)->tuning.selective_recovery ||
		qp->req.read_part != 0);
}

/*
 * Checks a READ or atomic response, whose `psn` is the oldest that is not acknowledged, and gives
 * the buffers of its request. With the constant `one_sge`, a request with several is refused.
 */
static uroce_always_inline enum ibv_wc_status
check_response(const struct uroce_qp *qp, const struct uroce_packet *pkt, uint32_t psn,
	       enum uroce_op op, uint16_t flags, struct uroce_accessor *who,
	       struct uroce_spans *spans, const bool one_sge)
{
	const struct uroce_request *request = uroce_request_at(qp, qp->req.oldest_rd_atomic);

	if (uroce_unlikely(qp->req.rd_atomic_pending == 0 ||
			   uroce_psn_before(psn, request->first_psn) ||
			   !matches_request(qp, request, pkt, psn, op, flags)))
		return IBV_WC_BAD_RESP_ERR;
	if (uroce_unlikely(request->status != IBV_WC_SUCCESS))
		return request->status;
	/* The response to an atomic write or a FLUSH carries nothing. */
	if (op == UROCE_OP_READ_RESPONSE && uroce_unlikely(request->opcode != IBV_WR_RDMA_READ)) {
		uroce_spans_init_one(spans, 0, 0);
		return IBV_WC_SUCCESS;
	}
	if (uroce_unlikely((one_sge && request->count != 1) ||
			   !uroce_sges_translate(who,
						 uroce_request_sges(qp, qp->req.oldest_rd_atomic),
						 one_sge ? 1 : request->count, spans) ||
			   spans->total != request->length))
		return IBV_WC_LOC_PROT_ERR;
	return IBV_WC_SUCCESS;
}

/* The oldest READ or atomic has had all of its response. */
static uroce_always_inline void
finish_rd_atomic(struct uroce_qp *qp)
{
	struct uroce_requester *req = &qp->req;

	if (--req->rd_atomic_pending == 0)
		return;
	do
		req->oldest_rd_atomic++;
	while (!(uroce_request_traits(uroce_request_at(qp, req->oldest_rd_atomic)) &
		 UROCE_WR_RD_ATOMIC));
}

/* Checks a READ or atomic response, and copies it to the program. An error changes nothing. */
static uroce_always_inline enum ibv_wc_status
place_response(struct uroce_qp *qp, const struct uroce_packet *pkt, uint32_t psn, enum uroce_op op,
	       uint16_t flags, struct uroce_accessor *who, const bool one_sge)
{
	struct uroce_request *request = uroce_request_at(qp, qp->req.oldest_rd_atomic);
	bool ends_request = op == UROCE_OP_ATOMIC_ACK || psn + 1 == request->end_psn;
	struct uroce_spans spans;
	enum ibv_wc_status status = check_response(qp, pkt, psn, op, flags, who, &spans, one_sge);

	if (uroce_unlikely(status != IBV_WC_SUCCESS))
		return status;
	if (op == UROCE_OP_ATOMIC_ACK) {
		/* The copy may be deferred, so its source must last until the flush. */
		request->original = pkt->hdr.original;
		uroce_mem_scatter(&qp->req.stream, psn, &spans, 0, &request->original,
				  sizeof(request->original), true);
	} else {
		uroce_mem_scatter(&qp->req.stream, psn, &spans,
				  (psn - request->first_psn) << qp->mtu_shift, pkt->payload,
				  pkt->hdr.payload_len, ends_request);
	}
	if (ends_request)
		finish_rd_atomic(qp);
	return IBV_WC_SUCCESS;
}

static struct uroce_accessor
response_accessor(const struct uroce_qp *qp)
{
	return uroce_qp_accessor(&qp->core, qp->core.pd, UROCE_ACCESS_LOCAL_WRITE);
}

static void
on_rd_atomic_response(struct uroce_qp *qp, const struct uroce_packet *pkt, uint32_t psn)
{
	struct uroce_accessor who = response_accessor(qp);
	enum ibv_wc_status status;

	if (!acknowledge(qp, psn))
		return;
	status = place_response(qp, pkt, psn, pkt->info->op, pkt->info->flags, &who, false);
	if (uroce_likely(status == IBV_WC_SUCCESS))
		advance_unacked(qp, psn + 1);
	else
		uroce_requester_fail(qp, psn, status);
}

/* An ACK acknowledges its own PSN too. Any other response acknowledges only those before it. */
static uint32_t
acked_end_psn(const struct uroce_packet *pkt, uint32_t psn)
{
	return psn + (pkt->info->op == UROCE_OP_ACK);
}

static bool
follows_gap(const struct uroce_qp *qp, const struct uroce_packet *pkt, uint32_t psn)
{
	return uroce_psn_before(first_unanswered_psn(qp), acked_end_psn(pkt, psn));
}

static void
on_response(struct uroce_qp *qp, const struct uroce_packet *pkt, uint32_t psn)
{
	if (pkt->info->op == UROCE_OP_ACK)
		acknowledge(qp, psn + 1);
	else
		on_rd_atomic_response(qp, pkt, psn);
}

/* Takes the buffered responses up to the next gap, and starts to recover from that one at once. */
static void
drain_ooo(struct uroce_qp *qp)
{
	struct uroce_requester *req = &qp->req;
	struct uroce_ooo_packet *ooo;

	while ((ooo = uroce_qp_ooo_first(qp, &req->ooo)) != NULL) {
		bool stale = uroce_psn_before(ooo->psn, req->unacked_psn);

		if (!stale && follows_gap(qp, &ooo->pkt, ooo->psn)) {
			acknowledge(qp, acked_end_psn(&ooo->pkt, ooo->psn));
			return;
		}
		uroce_ooo_release(&uroce_qp_transport(qp)->ooo, ooo);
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
			read_credits(qp, pkt->hdr.syndrome & UROCE_AETH_CODE, pkt->hdr.msn);
		if (uroce_unlikely(req->rd_atomic_pending != 0 && follows_gap(qp, pkt, psn)))
			uroce_qp_ooo_insert(qp, &req->ooo, pkt, first_unanswered_psn(qp), psn);
		on_response(qp, pkt, psn);
		if (uroce_unlikely(!TAILQ_EMPTY(&req->ooo)) && req->unacked_psn != unacked_psn)
			drain_ooo(qp);
	}
	if (uroce_unlikely(req->unacked_psn == unacked_psn) &&
	    pkt->info->op == UROCE_OP_READ_RESPONSE)
		uroce_recovery_on_busy_peer(qp);
}

/* The fast path. */

/* Takes responses of one packet, up to the first that is refused, and returns how many. */
static uroce_always_inline uint32_t
input_run(struct uroce_qp *qp, const struct uroce_packet *first, const struct uroce_frame *frames,
	  uint32_t count, const enum uroce_op op, const uint16_t flags)
{
	uint32_t psn = qp->req.unacked_psn;
	struct uroce_rx_run run = {*first, frames,
				   frames + UROCE_MIN(count, qp->req.next_psn - psn)};
	struct uroce_accessor who = response_accessor(qp);

	for (; uroce_rx_run_next_is(&run, psn, flags) && run.pkt.hdr.syndrome == UROCE_PLAIN_ACK &&
	       place_response(qp, &run.pkt, psn, op, flags, &who, true) == IBV_WC_SUCCESS;
	     run.next++)
		psn++;
	advance_unacked(qp, psn);
	return run.next - frames;
}

static uint32_t
input_messages(struct uroce_qp *qp, const struct uroce_packet *pkt,
	       const struct uroce_frame *frames, uint32_t count)
{
	const uint16_t only = UROCE_F_FIRST | UROCE_F_LAST | UROCE_F_AETH;

	if (pkt->hdr.opcode == (UROCE_RC | UROCE_READ_ONLY))
		return input_run(qp, pkt, frames, count, UROCE_OP_READ_RESPONSE, only);
	if (pkt->hdr.opcode == (UROCE_RC | UROCE_ATOMIC_ACK))
		return input_run(qp, pkt, frames, count, UROCE_OP_ATOMIC_ACK,
				 only | UROCE_F_ATOMICACK);
	return 0;
}

/* An algorithm that hears of every ACK hears of each response, as on the general path. */
uint32_t
uroce_completer_input_messages(struct uroce_qp *qp, const struct uroce_packet *pkt,
			       const struct uroce_frame *frames, uint32_t count)
{
	uint32_t taken = 0;

	if (uroce_likely(!qp->req.reports_all_acks))
		return input_messages(qp, pkt, frames, count);
	while (taken < count && input_messages(qp, pkt, frames + taken, 1) != 0)
		taken++;
	return taken;
}

/* The checks of the first Middle packet hold for all those before the READ's last. */
uint32_t
uroce_completer_input_middles(struct uroce_qp *qp, const struct uroce_packet *pkt,
			      const struct uroce_frame *frames, uint32_t count)
{
	const struct uroce_request *request = uroce_request_at(qp, qp->req.oldest_rd_atomic);
	struct uroce_accessor who = response_accessor(qp);
	uint32_t psn = qp->req.unacked_psn;
	struct uroce_spans spans;

	if (check_response(qp, pkt, psn, UROCE_OP_READ_RESPONSE, 0, &who, &spans, true) !=
		    IBV_WC_SUCCESS ||
	    !uroce_psn_before(psn, qp->req.next_psn))
		return 0;
	count = UROCE_MIN(count, qp->req.next_psn - psn - 1);
	count = uroce_rx_copy_middles(
		pkt, frames, UROCE_MIN(count, request->end_psn - psn - 1), psn, &qp->req.stream,
		spans.span[0].addr + ((uint64_t)(psn - request->first_psn) << qp->mtu_shift));
	for (uint32_t i = 1; uroce_unlikely(qp->req.reports_all_acks) && i < count; i++)
		advance_unacked(qp, psn + i);
	advance_unacked(qp, psn + count);
	return count;
}
