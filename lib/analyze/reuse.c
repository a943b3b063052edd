/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Finds reused PSNs. A different request at a used PSN is the requester's error, unless its QP has
 * been reset and connected again. The responder shows which it is, because a new connection counts
 * its MSN from 0.
 */
#include "analyze/conformance.h"

/* No program resets and connects a QP in less time. */
#define MIN_RECONNECTION_NS UROCE_MS
/* After this many unanswered retries, a requester may have given up and reconnected. */
#define FAILING_TRIES 2

static void
note_rewind(const struct uroce_analysis *analysis, struct uroce_flow *flow, uint32_t psn)
{
	struct uroce_conformance *conformance = flow->conformance;

	if (conformance->suspects.count == 0 &&
	    (conformance->rewind.count == 0 ||
	     !uroce_psn_before(conformance->rewind.last_psn, psn))) {
		conformance->rewind.first_psn = psn;
		conformance->rewind.count = 0;
		conformance->rewind.silence_ns = uroce_elapsed_ns(analysis, flow->last_request_ns);
	}
	conformance->rewind.last_psn = psn;
	conformance->rewind.count++;
}

static void
clear_suspects(struct uroce_conformance *conformance)
{
	conformance->suspects = (struct uroce_evidence){0};
	conformance->suspect_bytes = 0;
	conformance->may_be_buffer = false;
	conformance->rewind.count = 0;
}

/*
 * A program that has received its peer's reply often refills its send buffer without waiting for
 * the completion. If the ACK was lost, the retransmission then carries the payload of a later
 * request. That later request may be missing from the capture.
 */
static bool
may_be_from_reused_buffer(const struct uroce_conformance *conformance,
			  const struct uroce_seen_request *request)
{
	return request->payload_len != 0 &&
	       conformance->peer_frame > uroce_request_log_find(conformance, request->psn)->frame;
}

static void
take_new(struct uroce_analysis *analysis, struct uroce_flow *flow,
	 const struct uroce_seen_request *request)
{
	struct uroce_conformance *conformance = flow->conformance;

	if (conformance->may_be_buffer && (request->payload_hash == conformance->buffer_hash ||
					   flow->counters[UROCE_COUNT_GAP] != 0)) {
		uroce_count_evidence(analysis, flow, UROCE_COUNT_RETRANSMIT,
				     &conformance->suspects);
		uroce_count_evidence(analysis, flow, UROCE_COUNT_TIMEOUT, &conformance->suspects);
		clear_suspects(conformance);
	}
	conformance->may_be_buffer = false;
	conformance->rewind.count =
		conformance->suspects.count != 0 ? conformance->rewind.count + 1 : 0;
}

bool
uroce_reuse_on_request(struct uroce_analysis *analysis, struct uroce_flow *flow,
		       const struct uroce_dissection *dissection, uint32_t psn, bool is_recovering)
{
	struct uroce_conformance *conformance = flow->conformance;
	struct uroce_seen_request request = uroce_request_log_summarize(analysis, dissection, psn);
	enum uroce_request_match match = uroce_request_log_compare(analysis, flow, &request);
	bool is_first = conformance->suspects.count == 0, may_be_buffer;

	if (!uroce_psn_before(psn, flow->requests.high)) {
		take_new(analysis, flow, &request);
		return false;
	}
	may_be_buffer =
		match == UROCE_ALTERED_REQUEST && may_be_from_reused_buffer(conformance, &request);
	if (match == UROCE_ALTERED_REQUEST &&
	    (is_recovering ||
	     (may_be_buffer && (flow->counters[UROCE_COUNT_GAP] != 0 ||
				uroce_request_log_has_payload(conformance, &request)))))
		match = UROCE_SAME_REQUEST;
	/* A packet that follows a suspect is one too, since two messages can have equal packets. */
	conformance->explains_replays =
		match > UROCE_SAME_REQUEST || (match == UROCE_SAME_REQUEST && !is_first &&
					       psn == conformance->rewind.last_psn + 1);
	note_rewind(analysis, flow, psn);
	if (!conformance->explains_replays)
		return false;
	if (match != UROCE_SAME_REQUEST) {
		conformance->may_be_buffer =
			may_be_buffer && (is_first || conformance->may_be_buffer);
		conformance->buffer_hash = request.payload_hash;
	}
	uroce_evidence_add(&conformance->suspects, 1, analysis->frames);
	conformance->suspect_bytes += request.payload_len;
	return true;
}

static bool
is_reconnection(const struct uroce_flow *flow, const struct uroce_headers *response)
{
	const struct uroce_conformance *conformance = flow->conformance;
	bool is_from_start = conformance->rewind.first_psn == conformance->lowest_psn;

	if (conformance->has_failed)
		return true;
	if (response != NULL && response->msn > conformance->rewind.count)
		return false;
	if (response != NULL && conformance->has_msn && response->msn < conformance->msn)
		return true;
	/* The MSN is inconclusive. Most programs start each connection at the same PSN. */
	if (!is_from_start || conformance->rewind.silence_ns < MIN_RECONNECTION_NS)
		return false;
	if (conformance->rewind.silence_ns >= UROCE_RECONNECTION_NS ||
	    flow->stuck.tries >= FAILING_TRIES)
		return true;
	/* If only one message is repeated, an error is more likely than a reconnection. */
	return response == NULL && conformance->rewind.last_psn != conformance->rewind.first_psn &&
	       uroce_request_log_messages(conformance, conformance->lowest_psn,
					  flow->requests.high) > 1;
}

void
uroce_reuse_resolve(struct uroce_analysis *analysis, struct uroce_flow *flow,
		    const struct uroce_headers *response)
{
	struct uroce_conformance *conformance = flow->conformance;

	if (conformance->suspects.count == 0)
		return;
	if (is_reconnection(flow, response)) {
		flow->bytes += conformance->suspect_bytes;
		uroce_flow_restart(flow);
	} else if (response != NULL && conformance->may_be_buffer) {
		/* The payload of the next new request will show whether the buffer was refilled. */
		return;
	} else {
		uroce_count_evidence(analysis, flow, UROCE_COUNT_REUSED, &conformance->suspects);
	}
	clear_suspects(conformance);
}
