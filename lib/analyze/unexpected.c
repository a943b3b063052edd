/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Finds ACKs, NAKs and responses for requests that were never sent. A response that is ahead of all
 * requests may belong to some that the capture missed. One that is behind them may belong to a
 * request from before the capture began. Only a response with a good ICRC is reported, because one
 * corrupt bit in a PSN would look the same.
 */
#include "analyze/conformance.h"

/* Within this distance of the requests, a response is not reported without other evidence. */
#define NEAR_PSNS 8
/* Even a capture that misses packets is assumed never to miss this many in a row. */
#define FAR_PSNS 1024
/* After this much silence, no more responses to requests from before the capture are expected. */
#define DRAINED_NS (10 * UROCE_MS)

static bool
has_msn(const struct uroce_dissection *dissection)
{
	return (dissection->pkt.info->flags & UROCE_F_AETH) &&
	       uroce_dissection_has_extensions(dissection);
}

/* How far a response's MSN is beyond the highest. MSNs wrap as PSNs do. */
static int32_t
msn_advance(const struct uroce_conformance *conformance, const struct uroce_packet *pkt)
{
	return (int32_t)(uroce_psn_near(conformance->msn, pkt->hdr.msn) - conformance->msn);
}

static bool
is_nak(const struct uroce_packet *pkt)
{
	return pkt->info->op == UROCE_OP_ACK &&
	       (pkt->hdr.syndrome & UROCE_AETH_KIND) != UROCE_AETH_ACK;
}

static bool
can_respond_to(enum uroce_op response, enum uroce_op request)
{
	if (response == UROCE_OP_ACK || request == UROCE_OP_UNSUPPORTED)
		return true;
	if (response == UROCE_OP_READ_RESPONSE)
		return request == UROCE_OP_READ || request == UROCE_OP_FLUSH ||
		       request == UROCE_OP_ATOMIC_WRITE;
	return request == UROCE_OP_CMP_SWAP || request == UROCE_OP_FETCH_ADD;
}

/* One past the last PSN that the requests so far can have taken. */
static uint32_t
end_of_requests(const struct uroce_flow *flow)
{
	const struct uroce_conformance *conformance = flow->conformance;
	uint32_t mtu = conformance->mtu != 0 ? conformance->mtu
					     : UROCE_MAX(conformance->min_mtu, UROCE_MIN_MTU);

	if (!flow->has_open_read)
		return flow->requests.high;
	return flow->open_read.psn + (flow->open_read.length == UROCE_UNKNOWN_LENGTH
					      ? UROCE_PSN_HALF
					      : uroce_read_psns(flow->open_read.length, mtu));
}

static void
report_ahead(struct uroce_flow *flow)
{
	struct uroce_conformance *conformance = flow->conformance;

	if (conformance->ahead.is_verified)
		uroce_evidence_add(conformance->ahead.distance > FAR_PSNS
					   ? &conformance->unexpected
					   : &conformance->unexpected_if_complete,
				   1, conformance->ahead.frame);
	conformance->ahead.frame = 0;
	if (uroce_psn_before(flow->requests.high, flow->acked_psn))
		flow->acked_psn = flow->requests.high;
}

static bool
is_ahead_unexplained(const struct uroce_conformance *conformance)
{
	return conformance->ahead.is_verified && conformance->ahead.distance > NEAR_PSNS &&
	       !conformance->ahead.is_explained && !conformance->ahead.is_followed;
}

/*
 * If the capture begins during a retransmission, it lacks the original requests, whose PSNs may
 * reach a send window further. That is ruled out if the MSN counts no more messages than were
 * captured.
 */
static bool
may_have_begun_in_recovery(const struct uroce_conformance *conformance,
			   const struct uroce_dissection *dissection, uint32_t psn, uint32_t end)
{
	uint32_t messages = uroce_request_log_messages(conformance, conformance->lowest_psn, end);
	uint32_t msn = conformance->has_msn  ? conformance->msn
		       : has_msn(dissection) ? dissection->pkt.hdr.msn
					     : UINT32_MAX;
	bool is_from_start = messages != 0 && msn <= messages &&
			     (uroce_opcodes[conformance->requests->opcode].flags & UROCE_F_FIRST);

	return !is_from_start && psn - conformance->lowest_psn <= 2 * FAR_PSNS;
}

static bool
take_ahead(const struct uroce_analysis *analysis, struct uroce_conformance *conformance,
	   const struct uroce_dissection *dissection, uint32_t psn, uint32_t end)
{
	bool is_pending = conformance->ahead.frame != 0;
	int64_t unseen_messages = 0;

	if (is_pending && psn == conformance->ahead.psn)
		return !is_ahead_unexplained(conformance);
	if (conformance->has_msn && has_msn(dissection))
		unseen_messages =
			(int64_t)msn_advance(conformance, &dissection->pkt) -
			uroce_request_log_messages(conformance, conformance->msn_psn + 1, end);
	conformance->ahead.is_followed =
		is_pending &&
		(conformance->ahead.is_followed || (!conformance->ahead.has_request &&
						    uroce_psn_before(conformance->ahead.psn, psn)));
	conformance->ahead.frame = analysis->frames;
	conformance->ahead.time_ns = analysis->now_ns;
	conformance->ahead.psn = psn;
	conformance->ahead.distance = psn - end;
	conformance->ahead.op = dissection->pkt.info->op;
	conformance->ahead.is_nak = is_nak(&dissection->pkt);
	conformance->has_earlier_responses |= !conformance->has_response;
	conformance->ahead.is_explained =
		(unseen_messages > 0 && unseen_messages <= psn - end + 1) ||
		may_have_begun_in_recovery(conformance, dissection, psn, end);
	conformance->ahead.has_request = false;
	conformance->ahead.is_verified = uroce_dissection_is_whole(dissection);
	return !is_ahead_unexplained(conformance);
}

/* Whether a response with an old PSN is too late to belong to a request from before the capture. */
static bool
is_too_late(const struct uroce_analysis *analysis, const struct uroce_conformance *conformance,
	    const struct uroce_packet *pkt, uint32_t psn)
{
	/* A response that is merely delayed has an old MSN too. */
	bool is_current = conformance->has_msn && msn_advance(conformance, pkt) >= 0;

	if (uroce_elapsed_ns(analysis, conformance->behind_ns) >= DRAINED_NS)
		return is_current || pkt->hdr.msn == 0;
	return is_current && pkt->info->op == UROCE_OP_ACK &&
	       conformance->lowest_psn - psn > NEAR_PSNS &&
	       uroce_request_log_messages(conformance, conformance->lowest_psn,
					  conformance->msn_psn + 1) != 0;
}

static bool
take_behind(const struct uroce_analysis *analysis, struct uroce_conformance *conformance,
	    const struct uroce_dissection *dissection, uint32_t psn)
{
	const struct uroce_packet *pkt = &dissection->pkt;
	bool can_be_reported = uroce_dissection_is_whole(dissection) && has_msn(dissection);

	if (can_be_reported && conformance->has_response &&
	    is_too_late(analysis, conformance, pkt, psn)) {
		uroce_evidence_add(&conformance->unexpected, 1, analysis->frames);
		return false;
	}
	if (can_be_reported && !conformance->has_response) {
		conformance->behind.frame = analysis->frames;
		conformance->behind.is_sequence_nak =
			is_nak(pkt) && pkt->hdr.syndrome == UROCE_NAK_SEQUENCE;
	}
	conformance->has_earlier_responses = true;
	conformance->behind_ns = analysis->now_ns;
	return true;
}

static bool
take_within(const struct uroce_analysis *analysis, struct uroce_flow *flow,
	    const struct uroce_dissection *dissection, uint32_t psn)
{
	struct uroce_conformance *conformance = flow->conformance;
	const struct uroce_packet *pkt = &dissection->pkt;
	const struct uroce_seen_request *request =
		pkt->info->op != UROCE_OP_ACK && uroce_dissection_is_whole(dissection)
			? uroce_request_log_find(conformance, psn)
			: NULL;

	/* After a reused PSN, this may answer the second request. */
	if (request != NULL && !can_respond_to(pkt->info->op, uroce_opcodes[request->opcode].op) &&
	    !uroce_may_be_damaged(analysis, request->is_verified) &&
	    flow->counters[UROCE_COUNT_REUSED] == 0) {
		uroce_evidence_add(&conformance->unexpected, 1, analysis->frames);
		return false;
	}
	/*
	 * If the responder had really got so far, it would not now acknowledge less, or the same
	 * again.
	 */
	if (conformance->ahead.frame != 0 && !conformance->ahead.is_followed &&
	    pkt->info->op == UROCE_OP_ACK &&
	    (uroce_psn_before(psn + conformance->ahead.is_nak, conformance->ahead.psn) ||
	     (psn == conformance->ahead.psn && !conformance->ahead.is_explained &&
	      !conformance->ahead.is_nak && !is_nak(pkt))))
		report_ahead(flow);
	if (!conformance->has_response)
		conformance->behind_ns = analysis->now_ns;
	conformance->has_response = true;
	conformance->has_failed |= is_nak(pkt) && pkt->hdr.syndrome > UROCE_NAK_SEQUENCE;
	if (has_msn(dissection) && (!conformance->has_msn || msn_advance(conformance, pkt) >= 0)) {
		conformance->has_msn = true;
		conformance->msn = pkt->hdr.msn;
		conformance->msn_psn = psn - is_nak(pkt);
	}
	return true;
}

bool
uroce_unexpected_on_response(struct uroce_analysis *analysis, struct uroce_flow *flow,
			     const struct uroce_dissection *dissection, uint32_t psn)
{
	const struct uroce_packet *pkt = &dissection->pkt;
	uint32_t end = end_of_requests(flow);

	if (!uroce_psn_before(psn, end))
		return take_ahead(analysis, flow->conformance, dissection, psn, end);
	if (!uroce_psn_before(psn, flow->conformance->lowest_psn))
		return take_within(analysis, flow, dissection, psn);
	/* A responder that has received nothing yet may acknowledge the PSN before the first. */
	if (psn + 1 == flow->conformance->lowest_psn && pkt->info->op == UROCE_OP_ACK &&
	    !is_nak(pkt))
		return true;
	return take_behind(analysis, flow->conformance, dissection, psn);
}

void
uroce_unexpected_on_request(const struct uroce_analysis *analysis, struct uroce_flow *flow,
			    const struct uroce_packet *pkt, uint32_t psn)
{
	struct uroce_conformance *conformance = flow->conformance;

	if (conformance->ahead.frame == 0)
		return;
	conformance->ahead.has_request = true;
	/* The PSN that a NAK asks for may have been sent already, and missed by the capture. */
	if (uroce_psn_before(conformance->ahead.psn, psn + conformance->ahead.is_nak)) {
		conformance->ahead.frame = 0;
		return;
	}
	/* A mirror port can put a response before its request, but not by much. */
	if (!conformance->ahead.is_followed &&
	    (uroce_elapsed_ns(analysis, conformance->ahead.time_ns) >= UROCE_MAX_REORDER_NS ||
	     (psn == conformance->ahead.psn &&
	      !can_respond_to(conformance->ahead.op, pkt->info->op))))
		report_ahead(flow);
}

void
uroce_unexpected_finish(struct uroce_analysis *analysis, struct uroce_flow *flow)
{
	struct uroce_conformance *conformance = flow->conformance;
	/*
	 * Had the requester really sent that earlier PSN, it would have resent it, or have moved
	 * on.
	 */
	bool is_ignored = conformance->behind.frame != 0 && !conformance->has_response &&
			  flow->stuck.tries != 0 && flow->stuck.psn == conformance->lowest_psn &&
			  flow->counters[UROCE_COUNT_TIMEOUT] != 0 &&
			  flow->counters[UROCE_COUNT_GAP] == 0 &&
			  flow->stuck.frames[1] > conformance->behind.frame;

	if (is_ignored)
		uroce_evidence_add(&conformance->unexpected, 1, conformance->behind.frame);
	if (conformance->ahead.frame != 0 && is_ahead_unexplained(conformance) &&
	    !uroce_psn_before(conformance->ahead.psn, end_of_requests(flow)))
		uroce_evidence_add(&conformance->unexpected_if_complete, 1,
				   conformance->ahead.frame);
	if (conformance->unexpected.count + conformance->unexpected_if_complete.count == 0 ||
	    !uroce_flow_partner_is_certain(analysis, flow))
		return;
	if (is_ignored && conformance->behind.is_sequence_nak &&
	    flow->counters[UROCE_COUNT_LOST] != 0)
		uroce_uncount(analysis, flow, UROCE_COUNT_LOST);
	uroce_count_evidence(analysis, flow->partner, UROCE_COUNT_UNEXPECTED,
			     &conformance->unexpected);
	if (flow->counters[UROCE_COUNT_MISSED] + flow->counters[UROCE_COUNT_UNDECIDED] == 0)
		uroce_count_evidence(analysis, flow->partner, UROCE_COUNT_UNEXPECTED,
				     &conformance->unexpected_if_complete);
}
