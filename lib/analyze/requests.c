/* SPDX-License-Identifier: BSD-3-Clause */

/* Follows a requester's PSNs: its requests in one flow, and their responses in the partner. */
#include <stdlib.h>

#include "analyze/conformance.h"

#define MOST_OWED 256
/* No stack's timer is shorter. Without the responses, only a long silence shows one. */
#define LEAST_TIMEOUT_NS (10 * UROCE_US)
#define PLAIN_TIMEOUT_NS UROCE_MS

/* The PSNs of a READ; while the MTU is not known, the fewest that it can take. */
static uint32_t
span_of(const struct uroce_trace *trace, uint32_t length)
{
	return uroce_span_at(length,
			     uroce_known_mtu(trace) != 0 ? uroce_known_mtu(trace) : UROCE_MAX_MTU);
}

static void
learn_mtu(struct uroce_trace *trace, const struct uroce_packet *pkt)
{
	uint32_t len = pkt->hdr.payload_len;

	if (len > trace->least_mtu && len <= UROCE_MAX_MTU)
		trace->least_mtu = uroce_round_up_pow2(len);
	if (uroce_shows_mtu(pkt)) {
		trace->mtu = len;
		trace->has_full_packets = true;
	}
}

/* Where the open READ ends, given that the next new request has `psn`. */
static uint32_t
end_of_open_read(const struct uroce_trace *trace, uint32_t psn)
{
	const struct uroce_owed *read = &trace->open_read;
	uint32_t least = UROCE_MAX(trace->least_mtu, UROCE_LEAST_MTU);

	if (trace->partner != NULL)
		least = UROCE_MAX(least, trace->partner->least_mtu);
	if (read->length == UROCE_UNKNOWN_LENGTH)
		return psn;
	for (uint32_t mtu = least; uroce_known_mtu(trace) == 0 && mtu <= UROCE_MAX_MTU; mtu *= 2)
		if (uroce_span_at(read->length, mtu) <= psn - read->psn)
			return read->psn + uroce_span_at(read->length, mtu);
	return read->psn + UROCE_MIN(span_of(trace, read->length), psn - read->psn);
}

static void
forget_owed(struct uroce_trace *trace, unsigned int count)
{
	trace->owed_count -= count;
	if (count != 0)
		memmove(trace->owed, trace->owed + count, trace->owed_count * sizeof(*trace->owed));
}

static void
add_owed(struct uroce_analysis *analysis, struct uroce_trace *trace, struct uroce_owed owed)
{
	unsigned int at;

	if (!uroce_make_room(analysis, &trace->owed, sizeof(owed), trace->owed_count,
			     &trace->owed_room, MOST_OWED)) {
		if (trace->owed_count == 0)
			return;
		forget_owed(trace, (trace->owed_count + 1) / 2);
	}
	for (at = trace->owed_count++;
	     at != 0 && uroce_psn_before(owed.psn, trace->owed[at - 1].psn); at--)
		trace->owed[at] = trace->owed[at - 1];
	trace->owed[at] = owed;
}

static void
note_stuck(const struct uroce_analysis *analysis, struct uroce_trace *trace,
	   const struct uroce_packet *pkt, uint32_t psn)
{
	if (trace->stuck.tries == 0 || trace->stuck.psn != psn) {
		trace->stuck.tries = 0;
		trace->stuck.psn = psn;
		trace->stuck.frames[0] = analysis->frames;
		trace->stuck.responses = trace->partner != NULL ? trace->partner->responses : 0;
		trace->stuck.is_read = pkt->info->op == UROCE_OP_READ;
		trace->stuck.size = pkt->covered_len + UROCE_ICRC_LEN;
		/* What must get through is the response, whose headers are about as long. */
		if (trace->stuck.is_read)
			trace->stuck.size +=
				UROCE_MIN(pkt->hdr.dma_len, uroce_known_mtu(trace) != 0
								    ? uroce_known_mtu(trace)
								    : UROCE_MAX_MTU) -
				UROCE_RETH_LEN + UROCE_AETH_LEN;
	}
	trace->stuck.tries++;
	trace->stuck.frames[1] = analysis->frames;
	trace->stuck.moved_on = false;
}

/* The sender has gone back to `psn`: on the peer's word, for a missing response, or by its timer.
 */
static void
explain_rewind(struct uroce_analysis *analysis, struct uroce_trace *trace, uint32_t psn,
	       bool is_answered)
{
	struct uroce_trace *partner = trace->partner;
	uint64_t silence_ns = uroce_since(analysis, trace->last_request_ns);
	bool timed_out = partner != NULL
				 ? uroce_since(analysis, trace->timer_from_ns) >= LEAST_TIMEOUT_NS
				 : silence_ns >= PLAIN_TIMEOUT_NS;

	if (trace->prompted) {
		trace->waited_ns += trace->not_ready ? silence_ns : 0;
	} else if (is_answered && partner != NULL && partner->answers.started &&
		   !uroce_sequence_ask(&partner->answers, psn, psn + 1) &&
		   uroce_psn_before(uroce_psn_near(partner->answers.high, psn) + 1,
				    partner->answers.high)) {
		/* The response passed here, and so did later ones, which showed it to be missing.
		 */
		uroce_tally(analysis, partner, UROCE_TALLY_LOST);
	} else if (timed_out) {
		uroce_tally(analysis, trace, UROCE_TALLY_TIMEOUT);
		trace->waited_ns += silence_ns;
	}
	trace->prompted = false;
	trace->recovered_psn = trace->requests.high;
	trace->timer_from_ns = analysis->now_ns;
}

static void
note_new_request(const struct uroce_analysis *analysis, struct uroce_trace *trace,
		 const struct uroce_packet *pkt, uint32_t psn)
{
	uint32_t size = pkt->covered_len + UROCE_ICRC_LEN;

	if (!uroce_psn_before(trace->acked_psn, psn))
		trace->timer_from_ns = analysis->now_ns;
	if (size > trace->probe.size && size > trace->hosts->largest_delivered) {
		trace->probe.psn = psn;
		trace->probe.size = size;
	}
	trace->stuck.moved_on = true;
	if (pkt->hdr.ack_req) {
		trace->asking.psn = psn;
		trace->asking.frame = analysis->frames;
	}
	/* That responses passed here proves little; that the requester has moved far on does. */
	if (trace->partner != NULL && trace->partner->responses > MOST_OWED) {
		uint32_t *largest = &trace->partner->hosts->largest_delivered;

		*largest = UROCE_MAX(*largest, trace->partner->answer_size);
	}
}

void
uroce_trace_restart(struct uroce_trace *trace)
{
	trace->requests.started = false;
	if (trace->partner != NULL)
		trace->partner->answers.started = false;
}

/* A QP that had finished, and after a silence starts from the beginning, has been connected anew.
 */
static void
notice_reconnection(const struct uroce_analysis *analysis, struct uroce_trace *trace,
		    uint32_t wire_psn)
{
	struct uroce_sequence *requests = &trace->requests;

	if (uroce_since(analysis, trace->last_request_ns) < UROCE_RECONNECTION_NS ||
	    trace->partner == NULL || trace->acked_psn != requests->high ||
	    requests->high - requests->first < 2 ||
	    uroce_psn_before(requests->first, uroce_psn_near(requests->high, wire_psn)))
		return;
	uroce_trace_restart(trace);
}

/* Returns the request's whole PSN, having noted any gap before it. */
static uint32_t
reach_request(struct uroce_analysis *analysis, struct uroce_trace *trace, uint32_t wire_psn)
{
	struct uroce_sequence *requests = &trace->requests;
	uint32_t high = requests->high;
	bool started = requests->started;
	uint32_t psn = uroce_sequence_locate(analysis, trace, requests, wire_psn);

	if (!started || requests->high != high) {
		trace->acked_psn = trace->recovered_psn = psn;
		trace->asking.frame = trace->owed_count = trace->stuck.tries = trace->probe.size =
			0;
		trace->has_open_read = trace->not_ready = false;
		if (trace->service != UROCE_UC)
			uroce_history_start(trace, psn);
	}
	if (uroce_psn_before(psn, requests->high))
		return psn;
	if (trace->has_open_read)
		requests->high = end_of_open_read(trace, psn);
	trace->has_open_read = false;
	if (psn != requests->high)
		uroce_sequence_skip(analysis, trace, requests, requests->high, psn);
	return psn;
}

/* A READ that is resumed has a PSN from the middle of the one that it repeats. */
static void
close_open_read(struct uroce_trace *trace)
{
	if (trace->has_open_read && uroce_known_mtu(trace) != 0 &&
	    trace->open_read.length != UROCE_UNKNOWN_LENGTH) {
		trace->requests.high =
			trace->open_read.psn + span_of(trace, trace->open_read.length);
		trace->has_open_read = false;
	}
}

/* Suspects that no response can decide must not outlast the PSNs that they are about. */
static void
settle_before(struct uroce_analysis *analysis, struct uroce_trace *trace, uint32_t wire_psn)
{
	int32_t step =
		(int32_t)(uroce_psn_near(trace->requests.high, wire_psn) - trace->requests.high);

	if (trace->conformance != NULL &&
	    (!trace->requests.started || abs(step) > UROCE_LONGEST_JUMP ||
	     (trace->partner == NULL && step >= 0 && !trace->conformance->may_be_buffer)))
		uroce_reuse_settle(analysis, trace, NULL);
}

/* Returns whether the request differs from an earlier one with its PSN, and is no retransmission.
 */
static bool
check_request(struct uroce_analysis *analysis, struct uroce_trace *trace,
	      const struct uroce_sighting *sighting, uint32_t psn, bool in_a_run)
{
	bool is_recovering = trace->prompted || in_a_run ||
			     (sighting->pkt.info->op == UROCE_OP_READ && trace->partner != NULL &&
			      trace->partner->answers.hole_count != 0);

	if (trace->conformance == NULL || sighting->has_bad_icrc)
		return false;
	if (trace->partner != NULL && trace->partner->conformance != NULL)
		trace->partner->conformance->peer_frame = analysis->frames;
	if (uroce_reuse_on_request(analysis, trace, sighting, psn, is_recovering)) {
		uroce_plot_point(analysis, trace, &trace->requests, UROCE_POINT_SENT, psn);
		trace->last_request_ns = analysis->now_ns;
		return true;
	}
	if (!uroce_psn_before(psn, trace->requests.high))
		uroce_unexpected_on_request(analysis, trace, &sighting->pkt, psn);
	return false;
}

void
uroce_trace_request(struct uroce_analysis *analysis, struct uroce_trace *trace,
		    const struct uroce_sighting *sighting, bool overtaken)
{
	const struct uroce_packet *pkt = &sighting->pkt;
	struct uroce_sequence *requests = &trace->requests;
	bool is_answered = pkt->info->op >= UROCE_OP_READ && pkt->info->op <= UROCE_OP_ATOMIC_WRITE;
	struct uroce_owed owed = {0};
	enum uroce_arrival arrival;
	uint32_t psn, span;
	bool in_a_run;

	learn_mtu(trace, pkt);
	notice_reconnection(analysis, trace, pkt->hdr.psn);
	settle_before(analysis, trace, pkt->hdr.psn);
	close_open_read(trace);
	owed.psn = psn = reach_request(analysis, trace, pkt->hdr.psn);
	if (pkt->info->op == UROCE_OP_READ)
		owed.length = uroce_sighting_has_extensions(sighting) ? pkt->hdr.dma_len
								      : UROCE_UNKNOWN_LENGTH;
	span = span_of(trace, owed.length);
	/* While a READ's span is open, any step forward continues a run. */
	in_a_run = requests->resending &&
		   (psn == requests->next ||
		    (uroce_known_mtu(trace) == 0 && uroce_psn_before(requests->next, psn)));
	if (check_request(analysis, trace, sighting, psn, in_a_run))
		return;
	if (!(pkt->info->flags & UROCE_F_FIRST) && !trace->has_full_packets &&
	    trace->orphans++ == 0)
		trace->orphan_frame = analysis->frames;

	arrival = uroce_sequence_take(analysis, trace, requests, psn, span, overtaken);
	if (arrival != UROCE_ARRIVED_AGAIN)
		trace->bytes += pkt->hdr.payload_len;
	if (arrival != UROCE_ARRIVED_AGAIN && is_answered)
		add_owed(analysis, trace, owed);
	if (arrival == UROCE_ARRIVED_NEW) {
		note_new_request(analysis, trace, pkt, psn);
		trace->has_open_read =
			owed.length > UROCE_LEAST_MTU &&
			(uroce_known_mtu(trace) == 0 || owed.length == UROCE_UNKNOWN_LENGTH);
		trace->open_read = owed;
	} else if (arrival != UROCE_ARRIVED_LATE && trace->service != UROCE_UC) {
		if (!in_a_run || (trace->has_naked_psn && psn == trace->naked_psn)) {
			explain_rewind(analysis, trace, psn, is_answered);
			note_stuck(analysis, trace, pkt, psn);
		}
		if (is_answered && trace->partner != NULL) {
			uint32_t from = uroce_psn_near(trace->partner->answers.high, psn);

			uroce_sequence_ask(&trace->partner->answers, from, from + span);
		}
	}
	if (trace->conformance != NULL && !sighting->has_bad_icrc)
		uroce_history_learn_mtu(analysis, trace, pkt);
	trace->has_naked_psn &= psn != trace->naked_psn;
	trace->last_request_ns = analysis->now_ns;
}

/* The responder has executed all of `trace`'s requests before `psn`. */
static void
acknowledge(struct uroce_analysis *analysis, struct uroce_trace *trace, uint32_t psn)
{
	uroce_sequence_confirm(analysis, trace, &trace->requests, psn);
	if (!uroce_psn_before(trace->acked_psn, psn))
		return;
	/* A sender that resent one packet goes back N, if that is all that the peer then has. */
	if (trace->requests.resending && psn == trace->acked_psn + 1 &&
	    psn == trace->requests.next && uroce_psn_before(psn, trace->recovered_psn))
		trace->prompted = true;
	trace->acked_psn = psn;
	trace->timer_from_ns = analysis->now_ns;
	if (!uroce_psn_before(psn, trace->recovered_psn))
		trace->not_ready = trace->prompted = false;
	if (!trace->stuck.is_read && uroce_psn_before(trace->stuck.psn, psn))
		trace->stuck.tries = 0;
	if (trace->probe.size != 0 && uroce_psn_before(trace->probe.psn, psn)) {
		trace->hosts->largest_delivered =
			UROCE_MAX(trace->hosts->largest_delivered, trace->probe.size);
		trace->probe.size = 0;
	}
}

/* Responses come in order, so any that `requester` is still owed before `psn` are missing. */
static void
pass_owed(struct uroce_analysis *analysis, struct uroce_trace *trace, uint32_t psn)
{
	struct uroce_trace *requester = trace->partner;
	struct uroce_sequence *answers = &trace->answers;
	unsigned int done = 0;

	for (; done < requester->owed_count && uroce_psn_before(requester->owed[done].psn, psn);
	     done++) {
		const struct uroce_owed *owed = &requester->owed[done];
		uint32_t from =
			uroce_sequence_locate(analysis, trace, answers, owed->psn & UROCE_PSN_MASK);
		uint32_t span = span_of(requester, owed->length);
		uint32_t to = from + UROCE_MIN(span, psn - owed->psn);
		bool is_passed = span <= psn - owed->psn;

		if (uroce_psn_before(answers->high, to)) {
			uroce_sequence_skip(
				analysis, trace, answers,
				uroce_psn_before(from, answers->high) ? answers->high : from, to);
			answers->high = to;
			requester->prompted = true;
		}
		if (!is_passed)
			break;
	}
	forget_owed(requester, done);
}

static void
take_answer(struct uroce_analysis *analysis, struct uroce_trace *trace,
	    const struct uroce_packet *pkt, bool overtaken)
{
	struct uroce_sequence *answers = &trace->answers;
	uint32_t psn = uroce_sequence_locate(analysis, trace, answers, pkt->hdr.psn);
	struct uroce_trace *requester = trace->partner;
	enum uroce_arrival arrival;

	if (requester != NULL && requester->conformance != NULL &&
	    requester->conformance->explains_replays && uroce_psn_before(psn, answers->high))
		return;
	/* Without its request, a response still shows that the one before it in its message is
	 * missing. */
	if (uroce_psn_before(answers->high, psn) && !(pkt->info->flags & UROCE_F_FIRST))
		uroce_sequence_skip(analysis, trace, answers,
				    trace->in_answer ? answers->high : psn - 1, psn);
	arrival = uroce_sequence_take(analysis, trace, answers, psn, 1, overtaken);
	if (arrival == UROCE_ARRIVED_NEW)
		trace->in_answer = !(pkt->info->flags & UROCE_F_LAST);
	if (arrival == UROCE_ARRIVED_AGAIN)
		return;
	trace->bytes += pkt->hdr.payload_len;
	trace->answer_size = UROCE_MAX(trace->answer_size, pkt->covered_len + UROCE_ICRC_LEN);
	if (requester == NULL)
		return;
	requester->timer_from_ns = analysis->now_ns;
	if (((requester->stuck.psn ^ psn) & UROCE_PSN_MASK) == 0)
		requester->stuck.tries = 0;
}

static void
take_nak(struct uroce_analysis *analysis, struct uroce_trace *requester, uint32_t psn,
	 uint8_t syndrome)
{
	bool is_rnr = (syndrome & UROCE_AETH_KIND) == UROCE_AETH_RNR;
	struct uroce_sequence *requests = &requester->requests;

	uroce_plot_point(analysis, requester, requests, is_rnr ? UROCE_POINT_RNR : UROCE_POINT_NAK,
			 psn);
	if (syndrome != UROCE_NAK_SEQUENCE) {
		/* It has arrived, so its size is not what holds it up. */
		requester->stuck.tries = 0;
		requester->not_ready |= is_rnr;
		requester->recovered_psn = requests->high;
	} else if (!uroce_sequence_ask(requests, psn, psn + 1) && !requester->not_ready &&
		   uroce_psn_before(psn, requests->high) &&
		   !(requester->has_naked_psn && requester->naked_psn == psn)) {
		/* It passed here, and was lost further on. */
		uroce_tally(analysis, requester, UROCE_TALLY_LOST);
	}
	requester->prompted = requester->has_naked_psn = true;
	requester->naked_psn = psn;
}

/* Returns whether the syndrome is that of any kind of NAK. */
static bool
count_syndrome(struct uroce_analysis *analysis, struct uroce_trace *trace, uint8_t syndrome)
{
	if ((syndrome & UROCE_AETH_KIND) == UROCE_AETH_RNR) {
		uroce_tally(analysis, trace, UROCE_TALLY_RNR);
		analysis->longest_rnr_wait_ns =
			UROCE_MAX(analysis->longest_rnr_wait_ns,
				  uroce_rnr_wait_ns(syndrome & UROCE_AETH_CODE));
		return true;
	}
	if ((syndrome & UROCE_AETH_KIND) != UROCE_AETH_NAK)
		return false;
	uroce_tally(analysis, trace, UROCE_TALLY_NAK);
	if (syndrome <= UROCE_NAK_OPERATION)
		uroce_tally(analysis, trace,
			    UROCE_TALLY_NAK_SEQUENCE + syndrome - UROCE_NAK_SEQUENCE);
	return true;
}

/* Returns whether the response is believed. It may show that `requester` has started anew. */
static bool
check_response(struct uroce_analysis *analysis, struct uroce_trace *requester,
	       const struct uroce_sighting *sighting)
{
	const struct uroce_packet *pkt = &sighting->pkt;

	if (requester->conformance == NULL || sighting->has_bad_icrc)
		return true;
	if ((pkt->info->flags & UROCE_F_AETH) && uroce_sighting_has_extensions(sighting))
		uroce_reuse_settle(analysis, requester, &pkt->hdr);
	if (!requester->requests.started || requester->conformance->suspects.count != 0)
		return true;
	/* Those that came before the flows were paired have not been looked at. */
	if (!requester->conformance->has_response && requester->partner->responses > 1)
		requester->conformance->has_earlier_responses = true;
	uroce_history_learn_mtu(analysis, requester, pkt);
	return uroce_unexpected_on_response(analysis, requester, sighting,
					    uroce_psn_near(requester->requests.high, pkt->hdr.psn));
}

void
uroce_trace_response(struct uroce_analysis *analysis, struct uroce_trace *trace,
		     const struct uroce_sighting *sighting, bool overtaken)
{
	const struct uroce_packet *pkt = &sighting->pkt;
	bool is_ack = pkt->info->op == UROCE_OP_ACK;
	bool is_nak = is_ack && count_syndrome(analysis, trace, pkt->hdr.syndrome);
	struct uroce_trace *requester;
	uint32_t psn;

	learn_mtu(trace, pkt);
	/* An ACK whose syndrome was not captured could be a NAK. */
	if (is_ack && sighting->captured <= uroce_network_len(pkt->framing) + UROCE_BTH_LEN) {
		uroce_tally(analysis, NULL, UROCE_TALLY_UNFOLLOWED);
		return;
	}
	if (trace->conformance != NULL)
		trace->conformance->peer_frame = analysis->frames;
	uroce_trace_find_partner(trace, pkt->hdr.psn);
	requester = trace->partner;
	if (requester != NULL && !check_response(analysis, requester, sighting))
		return;
	if (requester != NULL && requester->requests.started) {
		psn = uroce_psn_near(requester->requests.high, pkt->hdr.psn);
		pass_owed(analysis, trace, psn + (is_ack && !is_nak));
		acknowledge(analysis, requester, psn + !is_nak);
		if (is_nak)
			take_nak(analysis, requester, psn, pkt->hdr.syndrome);
	} else if (is_nak && pkt->hdr.syndrome == UROCE_NAK_SEQUENCE) {
		uroce_tally(analysis, requester, UROCE_TALLY_LOST);
	}
	if (!is_ack)
		take_answer(analysis, trace, pkt, overtaken);
}
