/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * ACKs, NAKs and responses for what was never sent. One that is ahead of all requests may answer
 * some that the capture missed, and one that is behind them, some from before its start. Only
 * a response with a good ICRC is blamed, since one damaged bit of a PSN would look just the same.
 */
#include "analyze/conformance.h"

/* A response this near to the requests is too easily the capture's fault to be blamed by itself. */
#define NEAR_PSNS 8
/* A capture that has missed some packets is not taken to have missed this many at once. */
#define FAR_PSNS 1024
/* The responses to requests from before the capture have all come after a silence of this length.
 */
#define DRAINED_NS (10 * UROCE_MS)

static bool
has_msn(const struct uroce_sighting *sighting)
{
	return (sighting->pkt.info->flags & UROCE_F_AETH) &&
	       uroce_sighting_has_extensions(sighting);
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
can_answer(enum uroce_op response, enum uroce_op request)
{
	if (response == UROCE_OP_ACK || request == UROCE_OP_UNSUPPORTED)
		return true;
	if (response == UROCE_OP_READ_RESPONSE)
		return request == UROCE_OP_READ || request == UROCE_OP_ATOMIC_WRITE;
	return request == UROCE_OP_CMP_SWAP || request == UROCE_OP_FETCH_ADD;
}

/* One past the last PSN that the requests so far can have taken. */
static uint32_t
end_of_requests(const struct uroce_trace *trace)
{
	const struct uroce_conformance *conformance = trace->conformance;
	uint32_t mtu = conformance->mtu != 0 ? conformance->mtu
					     : UROCE_MAX(conformance->least_mtu, UROCE_LEAST_MTU);

	if (!trace->has_open_read)
		return trace->requests.high;
	return trace->open_read.psn + (trace->open_read.length == UROCE_UNKNOWN_LENGTH
					       ? UROCE_PSN_HALF
					       : uroce_span_at(trace->open_read.length, mtu));
}

static void
blame_ahead(struct uroce_trace *trace)
{
	struct uroce_conformance *conformance = trace->conformance;

	if (conformance->ahead.is_verified)
		uroce_evidence_add(conformance->ahead.distance > FAR_PSNS
					   ? &conformance->unexpected
					   : &conformance->unexpected_if_complete,
				   1, conformance->ahead.frame);
	conformance->ahead.frame = 0;
	if (uroce_psn_before(trace->requests.high, trace->acked_psn))
		trace->acked_psn = trace->requests.high;
}

static bool
is_ahead_for_no_reason(const struct uroce_conformance *conformance)
{
	return conformance->ahead.is_verified && conformance->ahead.distance > NEAR_PSNS &&
	       !conformance->ahead.is_explained && !conformance->ahead.is_followed;
}

/*
 * A capture that begins amid retransmissions has not seen the originals, which may reach a window
 * further. An MSN that counts no more messages than the capture shows rules that out.
 */
static bool
may_have_begun_in_recovery(const struct uroce_conformance *conformance,
			   const struct uroce_sighting *sighting, uint32_t psn, uint32_t end)
{
	uint32_t messages = uroce_history_messages(conformance, conformance->lowest_psn, end);
	uint32_t msn = conformance->has_msn ? conformance->msn
		       : has_msn(sighting)  ? sighting->pkt.hdr.msn
					    : UINT32_MAX;
	bool is_from_start = messages != 0 && msn <= messages &&
			     (uroce_opcodes[conformance->requests->opcode].flags & UROCE_F_FIRST);

	return !is_from_start && psn - conformance->lowest_psn <= 2 * FAR_PSNS;
}

static bool
take_ahead(const struct uroce_analysis *analysis, struct uroce_conformance *conformance,
	   const struct uroce_sighting *sighting, uint32_t psn, uint32_t end)
{
	bool is_pending = conformance->ahead.frame != 0;
	int64_t unseen_messages = 0;

	if (is_pending && psn == conformance->ahead.psn)
		return !is_ahead_for_no_reason(conformance);
	if (conformance->has_msn && has_msn(sighting))
		unseen_messages =
			(int64_t)msn_advance(conformance, &sighting->pkt) -
			uroce_history_messages(conformance, conformance->msn_psn + 1, end);
	conformance->ahead.is_followed =
		is_pending &&
		(conformance->ahead.is_followed || (!conformance->ahead.has_request &&
						    uroce_psn_before(conformance->ahead.psn, psn)));
	conformance->ahead.frame = analysis->frames;
	conformance->ahead.time_ns = analysis->now_ns;
	conformance->ahead.psn = psn;
	conformance->ahead.distance = psn - end;
	conformance->ahead.op = sighting->pkt.info->op;
	conformance->ahead.is_nak = is_nak(&sighting->pkt);
	conformance->has_earlier_responses |= !conformance->has_response;
	conformance->ahead.is_explained =
		(unseen_messages > 0 && unseen_messages <= psn - end + 1) ||
		may_have_begun_in_recovery(conformance, sighting, psn, end);
	conformance->ahead.has_request = false;
	conformance->ahead.is_verified = uroce_sighting_is_whole(sighting);
	return !is_ahead_for_no_reason(conformance);
}

/* Whether a response that is behind cannot be a late one, to a request from before the capture. */
static bool
is_too_late(const struct uroce_analysis *analysis, const struct uroce_conformance *conformance,
	    const struct uroce_packet *pkt, uint32_t psn)
{
	/* One that is merely late has the MSN of its own time. */
	bool is_current = conformance->has_msn && msn_advance(conformance, pkt) >= 0;

	if (uroce_since(analysis, conformance->behind_ns) >= DRAINED_NS)
		return is_current || pkt->hdr.msn == 0;
	return is_current && pkt->info->op == UROCE_OP_ACK &&
	       conformance->lowest_psn - psn > NEAR_PSNS &&
	       uroce_history_messages(conformance, conformance->lowest_psn,
				      conformance->msn_psn + 1) != 0;
}

static bool
take_behind(const struct uroce_analysis *analysis, struct uroce_conformance *conformance,
	    const struct uroce_sighting *sighting, uint32_t psn)
{
	const struct uroce_packet *pkt = &sighting->pkt;
	bool can_be_blamed = uroce_sighting_is_whole(sighting) && has_msn(sighting);

	if (can_be_blamed && conformance->has_response &&
	    is_too_late(analysis, conformance, pkt, psn)) {
		uroce_evidence_add(&conformance->unexpected, 1, analysis->frames);
		return false;
	}
	if (can_be_blamed && !conformance->has_response) {
		conformance->behind.frame = analysis->frames;
		conformance->behind.is_sequence_nak =
			is_nak(pkt) && pkt->hdr.syndrome == UROCE_NAK_SEQUENCE;
	}
	conformance->has_earlier_responses = true;
	conformance->behind_ns = analysis->now_ns;
	return true;
}

static bool
take_within(const struct uroce_analysis *analysis, struct uroce_trace *trace,
	    const struct uroce_sighting *sighting, uint32_t psn)
{
	struct uroce_conformance *conformance = trace->conformance;
	const struct uroce_packet *pkt = &sighting->pkt;
	const struct uroce_seen_request *request =
		pkt->info->op != UROCE_OP_ACK && uroce_sighting_is_whole(sighting)
			? uroce_history_find(conformance, psn)
			: NULL;

	/* After a reused PSN, this may answer the second request. */
	if (request != NULL && !can_answer(pkt->info->op, uroce_opcodes[request->opcode].op) &&
	    !uroce_may_be_damaged(analysis, request->is_verified) &&
	    trace->tallies[UROCE_TALLY_REUSED] == 0) {
		uroce_evidence_add(&conformance->unexpected, 1, analysis->frames);
		return false;
	}
	/* A responder that had really got so far would not acknowledge less, or the same anew. */
	if (conformance->ahead.frame != 0 && !conformance->ahead.is_followed &&
	    pkt->info->op == UROCE_OP_ACK &&
	    (uroce_psn_before(psn + conformance->ahead.is_nak, conformance->ahead.psn) ||
	     (psn == conformance->ahead.psn && !conformance->ahead.is_explained &&
	      !conformance->ahead.is_nak && !is_nak(pkt))))
		blame_ahead(trace);
	if (!conformance->has_response)
		conformance->behind_ns = analysis->now_ns;
	conformance->has_response = true;
	conformance->has_failed |= is_nak(pkt) && pkt->hdr.syndrome > UROCE_NAK_SEQUENCE;
	if (has_msn(sighting) && (!conformance->has_msn || msn_advance(conformance, pkt) >= 0)) {
		conformance->has_msn = true;
		conformance->msn = pkt->hdr.msn;
		conformance->msn_psn = psn - is_nak(pkt);
	}
	return true;
}

bool
uroce_unexpected_on_response(struct uroce_analysis *analysis, struct uroce_trace *trace,
			     const struct uroce_sighting *sighting, uint32_t psn)
{
	const struct uroce_packet *pkt = &sighting->pkt;
	uint32_t end = end_of_requests(trace);

	if (!uroce_psn_before(psn, end))
		return take_ahead(analysis, trace->conformance, sighting, psn, end);
	if (!uroce_psn_before(psn, trace->conformance->lowest_psn))
		return take_within(analysis, trace, sighting, psn);
	/* A responder that has had nothing yet may acknowledge the PSN before the first. */
	if (psn + 1 == trace->conformance->lowest_psn && pkt->info->op == UROCE_OP_ACK &&
	    !is_nak(pkt))
		return true;
	return take_behind(analysis, trace->conformance, sighting, psn);
}

void
uroce_unexpected_on_request(const struct uroce_analysis *analysis, struct uroce_trace *trace,
			    const struct uroce_packet *pkt, uint32_t psn)
{
	struct uroce_conformance *conformance = trace->conformance;

	if (conformance->ahead.frame == 0)
		return;
	conformance->ahead.has_request = true;
	/* What a NAK asks for may have been sent once already, unseen. */
	if (uroce_psn_before(conformance->ahead.psn, psn + conformance->ahead.is_nak)) {
		conformance->ahead.frame = 0;
		return;
	}
	/* A mirror port can put a response before its request, but not by much. */
	if (!conformance->ahead.is_followed &&
	    (uroce_since(analysis, conformance->ahead.time_ns) >= UROCE_LONGEST_REORDER_NS ||
	     (psn == conformance->ahead.psn && !can_answer(conformance->ahead.op, pkt->info->op))))
		blame_ahead(trace);
}

void
uroce_unexpected_settle(struct uroce_analysis *analysis, struct uroce_trace *trace)
{
	struct uroce_conformance *conformance = trace->conformance;
	/* Had the requester sent the earlier PSN, it would have gone back to that, or past it. */
	bool is_ignored = conformance->behind.frame != 0 && !conformance->has_response &&
			  trace->stuck.tries != 0 && trace->stuck.psn == conformance->lowest_psn &&
			  trace->tallies[UROCE_TALLY_TIMEOUT] != 0 &&
			  trace->tallies[UROCE_TALLY_GAP] == 0 &&
			  trace->stuck.frames[1] > conformance->behind.frame;

	if (is_ignored)
		uroce_evidence_add(&conformance->unexpected, 1, conformance->behind.frame);
	if (conformance->ahead.frame != 0 && is_ahead_for_no_reason(conformance) &&
	    !uroce_psn_before(conformance->ahead.psn, end_of_requests(trace)))
		uroce_evidence_add(&conformance->unexpected_if_complete, 1,
				   conformance->ahead.frame);
	if (conformance->unexpected.count + conformance->unexpected_if_complete.count == 0 ||
	    !uroce_trace_has_sure_partner(analysis, trace))
		return;
	if (is_ignored && conformance->behind.is_sequence_nak &&
	    trace->tallies[UROCE_TALLY_LOST] != 0)
		uroce_tally_retract(analysis, trace, UROCE_TALLY_LOST);
	uroce_tally_evidence(analysis, trace->partner, UROCE_TALLY_UNEXPECTED,
			     &conformance->unexpected);
	if (trace->tallies[UROCE_TALLY_MISSED] + trace->tallies[UROCE_TALLY_UNDECIDED] == 0)
		uroce_tally_evidence(analysis, trace->partner, UROCE_TALLY_UNEXPECTED,
				     &conformance->unexpected_if_complete);
}
