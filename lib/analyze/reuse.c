/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A different request at a PSN that has been used is the requester's error, unless its QP has been
 * reset and connected again. The responder shows which: a new connection counts its MSN from 0.
 */
#include "analyze/conformance.h"

/* No program resets and connects a QP in less time. */
#define LEAST_RECONNECTION_NS UROCE_MS
/* A requester that has tried this often in vain may have run out of retries. */
#define FAILING_TRIES 2

static void
note_rewind(const struct uroce_analysis *analysis, struct uroce_trace *trace, uint32_t psn)
{
	struct uroce_conformance *conformance = trace->conformance;

	if (conformance->suspects.count == 0 &&
	    (conformance->rewind.count == 0 ||
	     !uroce_psn_before(conformance->rewind.last_psn, psn))) {
		conformance->rewind.first_psn = psn;
		conformance->rewind.count = 0;
		conformance->rewind.silence_ns = uroce_since(analysis, trace->last_request_ns);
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
 * A program that has had its peer's reply often fills its buffer anew, before the completion. If
 * the ACK was lost, the retransmission then has the payload of a later request, which a gap may
 * hide.
 */
static bool
may_be_from_reused_buffer(const struct uroce_conformance *conformance,
			  const struct uroce_seen_request *request)
{
	return request->payload_len != 0 &&
	       conformance->peer_frame > uroce_history_find(conformance, request->psn)->frame;
}

static void
take_new(struct uroce_analysis *analysis, struct uroce_trace *trace,
	 const struct uroce_seen_request *request)
{
	struct uroce_conformance *conformance = trace->conformance;

	if (conformance->may_be_buffer && (request->payload_hash == conformance->buffer_hash ||
					   trace->tallies[UROCE_TALLY_GAP] != 0)) {
		uroce_tally_evidence(analysis, trace, UROCE_TALLY_RETRANSMIT,
				     &conformance->suspects);
		uroce_tally_evidence(analysis, trace, UROCE_TALLY_TIMEOUT, &conformance->suspects);
		clear_suspects(conformance);
	}
	conformance->may_be_buffer = false;
	conformance->rewind.count =
		conformance->suspects.count != 0 ? conformance->rewind.count + 1 : 0;
}

bool
uroce_reuse_on_request(struct uroce_analysis *analysis, struct uroce_trace *trace,
		       const struct uroce_sighting *sighting, uint32_t psn, bool is_recovering)
{
	struct uroce_conformance *conformance = trace->conformance;
	struct uroce_seen_request request = uroce_history_summarize(analysis, sighting, psn);
	enum uroce_likeness likeness = uroce_history_compare(analysis, trace, &request);
	bool is_first = conformance->suspects.count == 0, may_be_buffer;

	if (!uroce_psn_before(psn, trace->requests.high)) {
		take_new(analysis, trace, &request);
		return false;
	}
	may_be_buffer = likeness == UROCE_ALTERED_REQUEST &&
			may_be_from_reused_buffer(conformance, &request);
	if (likeness == UROCE_ALTERED_REQUEST &&
	    (is_recovering ||
	     (may_be_buffer && (trace->tallies[UROCE_TALLY_GAP] != 0 ||
				uroce_history_has_payload(conformance, &request)))))
		likeness = UROCE_SAME_REQUEST;
	/* The later packets of a different message can be just like those of the first. */
	conformance->explains_replays =
		likeness > UROCE_SAME_REQUEST || (likeness == UROCE_SAME_REQUEST && !is_first &&
						  psn == conformance->rewind.last_psn + 1);
	note_rewind(analysis, trace, psn);
	if (!conformance->explains_replays)
		return false;
	if (likeness != UROCE_SAME_REQUEST) {
		conformance->may_be_buffer =
			may_be_buffer && (is_first || conformance->may_be_buffer);
		conformance->buffer_hash = request.payload_hash;
	}
	uroce_evidence_add(&conformance->suspects, 1, analysis->frames);
	conformance->suspect_bytes += request.payload_len;
	return true;
}

static bool
is_reconnection(const struct uroce_trace *trace, const struct uroce_headers *response)
{
	const struct uroce_conformance *conformance = trace->conformance;
	bool is_from_start = conformance->rewind.first_psn == conformance->lowest_psn;

	if (conformance->has_failed)
		return true;
	if (response != NULL && response->msn > conformance->rewind.count)
		return false;
	if (response != NULL && conformance->has_msn && response->msn < conformance->msn)
		return true;
	/* The MSN has not told. A program mostly starts each connection at the same PSN. */
	if (!is_from_start || conformance->rewind.silence_ns < LEAST_RECONNECTION_NS)
		return false;
	if (conformance->rewind.silence_ns >= UROCE_RECONNECTION_NS ||
	    trace->stuck.tries >= FAILING_TRIES)
		return true;
	/* One message that comes twice is more likely an error than the whole of a connection. */
	return response == NULL && conformance->rewind.last_psn != conformance->rewind.first_psn &&
	       uroce_history_messages(conformance, conformance->lowest_psn, trace->requests.high) >
		       1;
}

void
uroce_reuse_settle(struct uroce_analysis *analysis, struct uroce_trace *trace,
		   const struct uroce_headers *response)
{
	struct uroce_conformance *conformance = trace->conformance;

	if (conformance->suspects.count == 0)
		return;
	if (is_reconnection(trace, response)) {
		trace->bytes += conformance->suspect_bytes;
		uroce_trace_restart(trace);
	} else if (response != NULL && conformance->may_be_buffer) {
		/* Only the next new request can tell. */
		return;
	} else {
		uroce_tally_evidence(analysis, trace, UROCE_TALLY_REUSED, &conformance->suspects);
	}
	clear_suspects(conformance);
}
