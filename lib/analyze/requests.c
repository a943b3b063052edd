/* SPDX-License-Identifier: BSD-3-Clause */

/* Follows a requester's PSNs. Its requests are in one flow, and the responses in the partner. */
#include <stdlib.h>

#include "analyze/conformance.h"

#define MAX_PENDING 256
/*
 * The least delay that is taken for a timeout. No stack has a timer below the first figure. The
 * second is for a flow whose responses were not captured, where only a long silence is proof.
 */
#define MIN_TIMEOUT_NS (10 * UROCE_US)
#define UNPAIRED_TIMEOUT_NS UROCE_MS

/* How many PSNs a READ takes; while the MTU is unknown, the fewest that it can take. */
static uint32_t
read_psns(const struct uroce_flow *flow, uint32_t length)
{
	return uroce_read_psns(length,
			       uroce_known_mtu(flow) != 0 ? uroce_known_mtu(flow) : UROCE_MAX_MTU);
}

static void
learn_mtu(struct uroce_flow *flow, const struct uroce_packet *pkt)
{
	uint32_t len = pkt->hdr.payload_len;

	if (len > flow->min_mtu && len <= UROCE_MAX_MTU)
		flow->min_mtu = uroce_round_up_pow2(len);
	if (uroce_shows_mtu(pkt)) {
		flow->mtu = len;
		flow->has_full_packets = true;
	}
}

/* Where the open READ ends, given that the next new request has `psn`. */
static uint32_t
end_of_open_read(const struct uroce_flow *flow, uint32_t psn)
{
	const struct uroce_pending_read *read = &flow->open_read;
	uint32_t min = UROCE_MAX(flow->min_mtu, UROCE_MIN_MTU);

	if (flow->partner != NULL)
		min = UROCE_MAX(min, flow->partner->min_mtu);
	if (read->length == UROCE_UNKNOWN_LENGTH)
		return psn;
	for (uint32_t mtu = min; uroce_known_mtu(flow) == 0 && mtu <= UROCE_MAX_MTU; mtu *= 2)
		if (uroce_read_psns(read->length, mtu) <= psn - read->psn)
			return read->psn + uroce_read_psns(read->length, mtu);
	return read->psn + UROCE_MIN(read_psns(flow, read->length), psn - read->psn);
}

static void
drop_pending(struct uroce_flow *flow, unsigned int count)
{
	flow->pending_count -= count;
	if (count != 0)
		memmove(flow->pending, flow->pending + count,
			flow->pending_count * sizeof(*flow->pending));
}

static void
add_pending(struct uroce_analysis *analysis, struct uroce_flow *flow,
	    struct uroce_pending_read pending)
{
	unsigned int at;

	if (!uroce_array_reserve(analysis, &flow->pending, sizeof(pending), flow->pending_count,
				 &flow->pending_capacity, MAX_PENDING)) {
		if (flow->pending_count == 0)
			return;
		drop_pending(flow, (flow->pending_count + 1) / 2);
	}
	for (at = flow->pending_count++;
	     at != 0 && uroce_psn_before(pending.psn, flow->pending[at - 1].psn); at--)
		flow->pending[at] = flow->pending[at - 1];
	flow->pending[at] = pending;
}

static void
note_stuck(const struct uroce_analysis *analysis, struct uroce_flow *flow,
	   const struct uroce_packet *pkt, uint32_t psn)
{
	if (flow->stuck.tries == 0 || flow->stuck.psn != psn) {
		flow->stuck.tries = 0;
		flow->stuck.psn = psn;
		flow->stuck.frames[0] = analysis->frames;
		flow->stuck.response_count =
			flow->partner != NULL ? flow->partner->response_count : 0;
		flow->stuck.is_read = pkt->info->op == UROCE_OP_READ;
		flow->stuck.size = pkt->covered_len + UROCE_ICRC_LEN;
		/* For a READ it is the response that may be too large for the path. */
		if (flow->stuck.is_read)
			flow->stuck.size +=
				UROCE_MIN(pkt->hdr.dma_len, uroce_known_mtu(flow) != 0
								    ? uroce_known_mtu(flow)
								    : UROCE_MAX_MTU) -
				UROCE_RETH_LEN + UROCE_AETH_LEN;
	}
	flow->stuck.tries++;
	flow->stuck.frames[1] = analysis->frames;
	flow->stuck.moved_on = false;
}

/*
 * The sender has gone back to `psn`. Counts the cause, which is a request from the peer, a missing
 * response, or a timeout.
 */
static void
explain_rewind(struct uroce_analysis *analysis, struct uroce_flow *flow, uint32_t psn,
	       bool expects_response)
{
	struct uroce_flow *partner = flow->partner;
	uint64_t silence_ns = uroce_elapsed_ns(analysis, flow->last_request_ns);
	bool timed_out = partner != NULL
				 ? uroce_elapsed_ns(analysis, flow->timer_from_ns) >= MIN_TIMEOUT_NS
				 : silence_ns >= UNPAIRED_TIMEOUT_NS;

	if (flow->resend_requested) {
		flow->waited_ns += flow->in_rnr ? silence_ns : 0;
	} else if (expects_response && partner != NULL && partner->responses.started &&
		   !uroce_sequence_request_resend(&partner->responses, psn, psn + 1) &&
		   uroce_psn_before(uroce_psn_near(partner->responses.high, psn) + 1,
				    partner->responses.high)) {
		/*
		 * The response was captured, and so were later ones. It must have been lost after
		 * the capture point.
		 */
		uroce_count(analysis, partner, UROCE_COUNT_LOST);
	} else if (timed_out) {
		uroce_count(analysis, flow, UROCE_COUNT_TIMEOUT);
		flow->waited_ns += silence_ns;
	}
	flow->resend_requested = false;
	flow->recovered_psn = flow->requests.high;
	flow->timer_from_ns = analysis->now_ns;
}

static void
note_new_request(const struct uroce_analysis *analysis, struct uroce_flow *flow,
		 const struct uroce_packet *pkt, uint32_t psn)
{
	uint32_t size = pkt->covered_len + UROCE_ICRC_LEN;

	if (!uroce_psn_before(flow->acked_psn, psn))
		flow->timer_from_ns = analysis->now_ns;
	if (size > flow->largest_in_flight.size && size > flow->hosts->largest_delivered) {
		flow->largest_in_flight.psn = psn;
		flow->largest_in_flight.size = size;
	}
	flow->stuck.moved_on = true;
	if (pkt->hdr.ack_req) {
		flow->ack_request.psn = psn;
		flow->ack_request.frame = analysis->frames;
	}
	/*
	 * A captured response may still be lost further on. But if the requester goes on after this
	 * many responses, it has received them, so packets of their size get through.
	 */
	if (flow->partner != NULL && flow->partner->response_count > MAX_PENDING) {
		uint32_t *largest = &flow->partner->hosts->largest_delivered;

		*largest = UROCE_MAX(*largest, flow->partner->max_response_size);
	}
}

void
uroce_flow_restart(struct uroce_flow *flow)
{
	flow->requests.started = false;
	if (flow->partner != NULL)
		flow->partner->responses.started = false;
}

/* Detects a reconnection: all requests were acknowledged, and after a silence the PSNs restart. */
static void
notice_reconnection(const struct uroce_analysis *analysis, struct uroce_flow *flow,
		    uint32_t wire_psn)
{
	struct uroce_sequence *requests = &flow->requests;

	if (uroce_elapsed_ns(analysis, flow->last_request_ns) < UROCE_RECONNECTION_NS ||
	    flow->partner == NULL || flow->acked_psn != requests->high ||
	    requests->high - requests->first < 2 ||
	    uroce_psn_before(requests->first, uroce_psn_near(requests->high, wire_psn)))
		return;
	uroce_flow_restart(flow);
}

/* Returns the request's 32-bit PSN, and records any gap before it. */
static uint32_t
reach_request(struct uroce_analysis *analysis, struct uroce_flow *flow, uint32_t wire_psn)
{
	struct uroce_sequence *requests = &flow->requests;
	uint32_t high = requests->high;
	bool started = requests->started;
	uint32_t psn = uroce_sequence_locate(analysis, flow, requests, wire_psn);

	if (!started || requests->high != high) {
		flow->acked_psn = flow->recovered_psn = psn;
		flow->ack_request.frame = flow->pending_count = flow->stuck.tries =
			flow->largest_in_flight.size = 0;
		flow->has_open_read = flow->in_rnr = false;
		if (flow->service != UROCE_UC)
			uroce_request_log_start(flow, psn);
	}
	if (uroce_psn_before(psn, requests->high))
		return psn;
	if (flow->has_open_read)
		requests->high = end_of_open_read(flow, psn);
	flow->has_open_read = false;
	if (psn != requests->high)
		uroce_sequence_skip(analysis, flow, requests, requests->high, psn);
	return psn;
}

/*
 * Ends the open READ as soon as the MTU is known. A resumed READ has a PSN from the middle of the
 * original's range, and would otherwise be taken for a new request.
 */
static void
close_open_read(struct uroce_flow *flow)
{
	if (flow->has_open_read && uroce_known_mtu(flow) != 0 &&
	    flow->open_read.length != UROCE_UNKNOWN_LENGTH) {
		flow->requests.high = flow->open_read.psn + read_psns(flow, flow->open_read.length);
		flow->has_open_read = false;
	}
}

/* Resolves the suspects before the PSNs move on, if no response can come to decide them. */
static void
resolve_stale_suspects(struct uroce_analysis *analysis, struct uroce_flow *flow, uint32_t wire_psn)
{
	int32_t step =
		(int32_t)(uroce_psn_near(flow->requests.high, wire_psn) - flow->requests.high);

	if (flow->conformance != NULL &&
	    (!flow->requests.started || abs(step) > UROCE_MAX_PSN_JUMP ||
	     (flow->partner == NULL && step >= 0 && !flow->conformance->may_be_buffer)))
		uroce_reuse_resolve(analysis, flow, NULL);
}

/* Returns true if the request differs from an earlier one at its PSN, so is no retransmission. */
static bool
check_request(struct uroce_analysis *analysis, struct uroce_flow *flow,
	      const struct uroce_dissection *dissection, uint32_t psn, bool in_a_run)
{
	bool is_recovering = flow->resend_requested || in_a_run ||
			     (dissection->pkt.info->op == UROCE_OP_READ && flow->partner != NULL &&
			      flow->partner->responses.hole_count != 0);

	if (flow->conformance == NULL || dissection->has_bad_icrc)
		return false;
	if (flow->partner != NULL && flow->partner->conformance != NULL)
		flow->partner->conformance->peer_frame = analysis->frames;
	if (uroce_reuse_on_request(analysis, flow, dissection, psn, is_recovering)) {
		uroce_plot_point(analysis, flow, &flow->requests, UROCE_POINT_SENT, psn);
		flow->last_request_ns = analysis->now_ns;
		return true;
	}
	if (!uroce_psn_before(psn, flow->requests.high))
		uroce_unexpected_on_request(analysis, flow, &dissection->pkt, psn);
	return false;
}

void
uroce_flow_request(struct uroce_analysis *analysis, struct uroce_flow *flow,
		   const struct uroce_dissection *dissection, bool has_older_ip_id)
{
	const struct uroce_packet *pkt = &dissection->pkt;
	struct uroce_sequence *requests = &flow->requests;
	bool expects_response =
		pkt->info->op >= UROCE_OP_READ && pkt->info->op <= UROCE_OP_ATOMIC_WRITE;
	struct uroce_pending_read pending = {0};
	enum uroce_arrival arrival;
	uint32_t psn, psns;
	bool in_a_run;

	learn_mtu(flow, pkt);
	notice_reconnection(analysis, flow, pkt->hdr.psn);
	resolve_stale_suspects(analysis, flow, pkt->hdr.psn);
	close_open_read(flow);
	pending.psn = psn = reach_request(analysis, flow, pkt->hdr.psn);
	if (pkt->info->op == UROCE_OP_READ)
		pending.length = uroce_dissection_has_extensions(dissection) ? pkt->hdr.dma_len
									     : UROCE_UNKNOWN_LENGTH;
	psns = read_psns(flow, pending.length);
	/* While the MTU is unknown, so is a READ's range, and any step forward continues a run. */
	in_a_run = requests->resending &&
		   (psn == requests->next ||
		    (uroce_known_mtu(flow) == 0 && uroce_psn_before(requests->next, psn)));
	if (check_request(analysis, flow, dissection, psn, in_a_run))
		return;
	if (!(pkt->info->flags & UROCE_F_FIRST) && !flow->has_full_packets &&
	    flow->lone_last_packets++ == 0)
		flow->lone_last_frame = analysis->frames;

	arrival = uroce_sequence_take(analysis, flow, requests, psn, psns, has_older_ip_id);
	if (arrival != UROCE_ARRIVED_DUPLICATE)
		flow->bytes += pkt->hdr.payload_len;
	if (arrival != UROCE_ARRIVED_DUPLICATE && expects_response)
		add_pending(analysis, flow, pending);
	if (arrival == UROCE_ARRIVED_NEW) {
		note_new_request(analysis, flow, pkt, psn);
		flow->has_open_read =
			pending.length > UROCE_MIN_MTU &&
			(uroce_known_mtu(flow) == 0 || pending.length == UROCE_UNKNOWN_LENGTH);
		flow->open_read = pending;
	} else if (arrival != UROCE_ARRIVED_REORDERED && flow->service != UROCE_UC) {
		if (!in_a_run || (flow->has_nak_psn && psn == flow->nak_psn)) {
			explain_rewind(analysis, flow, psn, expects_response);
			note_stuck(analysis, flow, pkt, psn);
		}
		if (expects_response && flow->partner != NULL) {
			uint32_t from = uroce_psn_near(flow->partner->responses.high, psn);

			uroce_sequence_request_resend(&flow->partner->responses, from, from + psns);
		}
	}
	if (flow->conformance != NULL && !dissection->has_bad_icrc)
		uroce_request_log_learn_mtu(analysis, flow, pkt);
	flow->has_nak_psn &= psn != flow->nak_psn;
	flow->last_request_ns = analysis->now_ns;
}

/* The responder has executed all of `flow`'s requests before `psn`. */
static void
acknowledge(struct uroce_analysis *analysis, struct uroce_flow *flow, uint32_t psn)
{
	uroce_sequence_confirm(analysis, flow, &flow->requests, psn);
	if (!uroce_psn_before(flow->acked_psn, psn))
		return;
	/*
	 * The sender resent one packet, and this ACK covers no more than that. So the peer has
	 * dropped what followed, and the ACK amounts to a request to go back N.
	 */
	if (flow->requests.resending && psn == flow->acked_psn + 1 && psn == flow->requests.next &&
	    uroce_psn_before(psn, flow->recovered_psn))
		flow->resend_requested = true;
	flow->acked_psn = psn;
	flow->timer_from_ns = analysis->now_ns;
	if (!uroce_psn_before(psn, flow->recovered_psn))
		flow->in_rnr = flow->resend_requested = false;
	if (!flow->stuck.is_read && uroce_psn_before(flow->stuck.psn, psn))
		flow->stuck.tries = 0;
	if (flow->largest_in_flight.size != 0 &&
	    uroce_psn_before(flow->largest_in_flight.psn, psn)) {
		flow->hosts->largest_delivered =
			UROCE_MAX(flow->hosts->largest_delivered, flow->largest_in_flight.size);
		flow->largest_in_flight.size = 0;
	}
}

/* Responses come in order, so those still pending before `psn` are missing, and become holes. */
static void
skip_pending(struct uroce_analysis *analysis, struct uroce_flow *flow, uint32_t psn)
{
	struct uroce_flow *requester = flow->partner;
	struct uroce_sequence *responses = &flow->responses;
	unsigned int done = 0;

	for (;
	     done < requester->pending_count && uroce_psn_before(requester->pending[done].psn, psn);
	     done++) {
		const struct uroce_pending_read *pending = &requester->pending[done];
		uint32_t from = uroce_sequence_locate(analysis, flow, responses,
						      pending->psn & UROCE_PSN_MASK);
		uint32_t psns = read_psns(requester, pending->length);
		uint32_t to = from + UROCE_MIN(psns, psn - pending->psn);
		bool is_passed = psns <= psn - pending->psn;

		if (uroce_psn_before(responses->high, to)) {
			uroce_sequence_skip(
				analysis, flow, responses,
				uroce_psn_before(from, responses->high) ? responses->high : from,
				to);
			responses->high = to;
			requester->resend_requested = true;
		}
		if (!is_passed)
			break;
	}
	drop_pending(requester, done);
}

static void
take_response(struct uroce_analysis *analysis, struct uroce_flow *flow,
	      const struct uroce_packet *pkt, bool has_older_ip_id)
{
	struct uroce_sequence *responses = &flow->responses;
	uint32_t psn = uroce_sequence_locate(analysis, flow, responses, pkt->hdr.psn);
	struct uroce_flow *requester = flow->partner;
	enum uroce_arrival arrival;

	if (requester != NULL && requester->conformance != NULL &&
	    requester->conformance->explains_replays && uroce_psn_before(psn, responses->high))
		return;
	/*
	 * Even if the request was not captured, a response that is not the first of its message
	 * shows that the one before it is missing.
	 */
	if (uroce_psn_before(responses->high, psn) && !(pkt->info->flags & UROCE_F_FIRST))
		uroce_sequence_skip(analysis, flow, responses,
				    flow->in_response ? responses->high : psn - 1, psn);
	arrival = uroce_sequence_take(analysis, flow, responses, psn, 1, has_older_ip_id);
	if (arrival == UROCE_ARRIVED_NEW)
		flow->in_response = !(pkt->info->flags & UROCE_F_LAST);
	if (arrival == UROCE_ARRIVED_DUPLICATE)
		return;
	flow->bytes += pkt->hdr.payload_len;
	flow->max_response_size =
		UROCE_MAX(flow->max_response_size, pkt->covered_len + UROCE_ICRC_LEN);
	if (requester == NULL)
		return;
	requester->timer_from_ns = analysis->now_ns;
	if (((requester->stuck.psn ^ psn) & UROCE_PSN_MASK) == 0)
		requester->stuck.tries = 0;
}

static void
take_nak(struct uroce_analysis *analysis, struct uroce_flow *requester, uint32_t psn,
	 uint8_t syndrome)
{
	bool is_rnr = (syndrome & UROCE_AETH_KIND) == UROCE_AETH_RNR;
	struct uroce_sequence *requests = &requester->requests;

	uroce_plot_point(analysis, requester, requests, is_rnr ? UROCE_POINT_RNR : UROCE_POINT_NAK,
			 psn);
	if (syndrome != UROCE_NAK_SEQUENCE) {
		/* The packet has reached the responder, so it is not too large for the path. */
		requester->stuck.tries = 0;
		requester->in_rnr |= is_rnr;
		requester->recovered_psn = requests->high;
	} else if (!uroce_sequence_request_resend(requests, psn, psn + 1) && !requester->in_rnr &&
		   uroce_psn_before(psn, requests->high) &&
		   !(requester->has_nak_psn && requester->nak_psn == psn)) {
		/* The packet was captured, so it was lost after the capture point. */
		uroce_count(analysis, requester, UROCE_COUNT_LOST);
	}
	requester->resend_requested = requester->has_nak_psn = true;
	requester->nak_psn = psn;
}

/* Returns whether the syndrome is that of any kind of NAK. */
static bool
count_syndrome(struct uroce_analysis *analysis, struct uroce_flow *flow, uint8_t syndrome)
{
	if ((syndrome & UROCE_AETH_KIND) == UROCE_AETH_RNR) {
		uroce_count(analysis, flow, UROCE_COUNT_RNR);
		analysis->longest_rnr_wait_ns =
			UROCE_MAX(analysis->longest_rnr_wait_ns,
				  uroce_rnr_wait_ns(syndrome & UROCE_AETH_CODE));
		return true;
	}
	if ((syndrome & UROCE_AETH_KIND) != UROCE_AETH_NAK)
		return false;
	uroce_count(analysis, flow, UROCE_COUNT_NAK);
	if (syndrome <= UROCE_NAK_OPERATION)
		uroce_count(analysis, flow,
			    UROCE_COUNT_NAK_SEQUENCE + syndrome - UROCE_NAK_SEQUENCE);
	return true;
}

/* Returns whether the response is trusted. Its MSN may also show that `requester` reconnected. */
static bool
check_response(struct uroce_analysis *analysis, struct uroce_flow *requester,
	       const struct uroce_dissection *dissection)
{
	const struct uroce_packet *pkt = &dissection->pkt;

	if (requester->conformance == NULL || dissection->has_bad_icrc)
		return true;
	if ((pkt->info->flags & UROCE_F_AETH) && uroce_dissection_has_extensions(dissection))
		uroce_reuse_resolve(analysis, requester, &pkt->hdr);
	if (!requester->requests.started || requester->conformance->suspects.count != 0)
		return true;
	/* Responses that came before the flows were paired have not been checked. */
	if (!requester->conformance->has_response && requester->partner->response_count > 1)
		requester->conformance->has_earlier_responses = true;
	uroce_request_log_learn_mtu(analysis, requester, pkt);
	return uroce_unexpected_on_response(analysis, requester, dissection,
					    uroce_psn_near(requester->requests.high, pkt->hdr.psn));
}

void
uroce_flow_response(struct uroce_analysis *analysis, struct uroce_flow *flow,
		    const struct uroce_dissection *dissection, bool has_older_ip_id)
{
	const struct uroce_packet *pkt = &dissection->pkt;
	bool is_ack = pkt->info->op == UROCE_OP_ACK;
	bool is_nak = is_ack && count_syndrome(analysis, flow, pkt->hdr.syndrome);
	struct uroce_flow *requester;
	uint32_t psn;

	learn_mtu(flow, pkt);
	/* An ACK whose syndrome was not captured could be a NAK. */
	if (is_ack && dissection->captured <= uroce_network_len(pkt->framing) + UROCE_BTH_LEN) {
		uroce_count(analysis, NULL, UROCE_COUNT_UNFOLLOWED);
		return;
	}
	if (flow->conformance != NULL)
		flow->conformance->peer_frame = analysis->frames;
	uroce_flow_find_partner(flow, pkt->hdr.psn);
	requester = flow->partner;
	if (requester != NULL && !check_response(analysis, requester, dissection))
		return;
	if (requester != NULL && requester->requests.started) {
		psn = uroce_psn_near(requester->requests.high, pkt->hdr.psn);
		skip_pending(analysis, flow, psn + (is_ack && !is_nak));
		acknowledge(analysis, requester, psn + !is_nak);
		if (is_nak)
			take_nak(analysis, requester, psn, pkt->hdr.syndrome);
	} else if (is_nak && pkt->hdr.syndrome == UROCE_NAK_SEQUENCE) {
		uroce_count(analysis, requester, UROCE_COUNT_LOST);
	}
	if (!is_ack)
		take_response(analysis, flow, pkt, has_older_ip_id);
}
