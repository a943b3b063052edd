/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Tells a peer's protocol errors from loss, for one requester on RC or XRC.
 *
 *   history.c      its recent requests, and how a later packet with one's PSN compares
 *   reuse.c        a different request at a used PSN: an error, or a QP that was connected anew
 *   unexpected.c   responses to what it never sent
 *
 * A capture can start late, miss packets or cut them short, and each of those can look like an
 * error. So a packet that does not fit is only a suspect, until the packets after it decide.
 */

#ifndef UROCE_ANALYZE_CONFORMANCE_H
#define UROCE_ANALYZE_CONFORMANCE_H

#include "analyze/analysis_pvt.h"

/* All that a retransmission repeats. The AckReq bit and the IP header may change. */
struct uroce_seen_request {
	uint64_t frame;
	uint64_t va; /* with `dma_len`, of a READ */
	uint32_t psn;
	uint32_t dma_len;     /* UROCE_UNKNOWN_LENGTH if the RETH was cut off */
	uint32_t header_hash; /* of the extension headers; for a READ, its rkey */
	uint32_t payload_hash;
	uint16_t payload_len;
	uint16_t captured; /* bytes of those headers and the payload */
	uint8_t opcode;
	bool is_verified; /* by its ICRC */
};

struct uroce_conformance {
	/* history.c. The MTUs are this connection's; a flow's may be an earlier one's. */
	struct uroce_seen_request *requests; /* in order of PSN, and none within a READ's range */
	uint16_t count, capacity;
	uint16_t mtu, min_mtu;
	uint32_t lowest_psn; /* of any request, also of those that have been forgotten */

	/* reuse.c */
	struct {
		uint32_t first_psn, last_psn;
		uint32_t count;	     /* 0 while the latest request was a new one */
		uint64_t silence_ns; /* before it */
	} rewind;		     /* the latest run of requests with PSNs that had been passed */
	struct uroce_evidence suspects; /* those of them that differ */
	uint64_t suspect_bytes;
	/* While this holds, the suspects may be retransmissions from a buffer that has been reused.
	 */
	bool may_be_buffer;
	uint32_t buffer_hash; /* of the latest one's payload */
	uint64_t peer_frame;  /* the latest that shows a request in the other direction */
	/* No true retransmission has come since a suspect, so a repeated response is for that. */
	bool explains_replays;
	bool has_failed; /* by a NAK that ends the connection */

	/* unexpected.c. A suspect's `frame` is 0 while there is none. */
	bool has_response;	    /* to a request that the capture shows */
	bool has_earlier_responses; /* to requests from before the capture */
	bool has_msn;
	uint32_t msn, msn_psn; /* the highest in such a response, and that one's PSN */
	uint64_t behind_ns; /* of the first such response, or of the latest one for an older PSN */
	struct {
		uint64_t frame, time_ns;
		uint32_t psn;
		uint32_t distance; /* 0 for the very next PSN */
		uint8_t op;
		bool is_explained; /* by its MSN, or by where the capture begins */
		bool is_followed;  /* by others, further ahead, with no request in between */
		bool has_request;  /* a new one has come since */
		bool is_nak;
		bool is_verified; /* by its ICRC */
	} ahead;		  /* a response beyond the newest request */
	struct {
		uint64_t frame;
		bool is_sequence_nak;
	} behind; /* a response before the oldest, while there has been no other */
	/* The second holds only if the capture turns out to have missed nothing of the flow. */
	struct uroce_evidence unexpected, unexpected_if_complete;
};

enum uroce_request_match {
	UROCE_UNKNOWN_PSN,
	UROCE_SAME_REQUEST,
	/* It differs only in a way that a faulty retransmission, or unseen damage, can explain. */
	UROCE_ALTERED_REQUEST,
	UROCE_OTHER_REQUEST,
};

/* history.c. Here and below, `flow` carries the requests and has a `conformance`. */

/* Starts a flow's `conformance`, or starts it anew. Without memory the flow has none. */
void uroce_request_log_start(struct uroce_flow *flow, uint32_t psn);
void uroce_request_log_learn_mtu(struct uroce_analysis *analysis, struct uroce_flow *flow,
				 const struct uroce_packet *pkt);
struct uroce_seen_request uroce_request_log_summarize(const struct uroce_analysis *analysis,
						      const struct uroce_dissection *dissection,
						      uint32_t psn);
/* Compares a request with the one that had its PSN. If there was none, this one is kept. */
enum uroce_request_match uroce_request_log_compare(struct uroce_analysis *analysis,
						   struct uroce_flow *flow,
						   const struct uroce_seen_request *again);
/* Whether a request with a later PSN has had the same payload. */
bool uroce_request_log_has_payload(const struct uroce_conformance *conformance,
				   const struct uroce_seen_request *request);
/* The request that has this PSN, or the READ in whose range it is; or NULL. */
const struct uroce_seen_request *uroce_request_log_find(const struct uroce_conformance *conformance,
							uint32_t psn);
/* How many of the requests from `from` on, and before `to`, end a message. */
uint32_t uroce_request_log_messages(const struct uroce_conformance *conformance, uint32_t from,
				    uint32_t to);

/* reuse.c */

/* Returns whether the request is a suspect, and so neither new nor a retransmission. */
bool uroce_reuse_on_request(struct uroce_analysis *analysis, struct uroce_flow *flow,
			    const struct uroce_dissection *dissection, uint32_t psn,
			    bool is_recovering);
/* Decides about the suspects: by a response that has an AETH, or with NULL, without one. */
void uroce_reuse_resolve(struct uroce_analysis *analysis, struct uroce_flow *flow,
			 const struct uroce_headers *response);

/* unexpected.c */

/* Returns whether the response is believed enough to acknowledge, or ask for, anything. */
bool uroce_unexpected_on_response(struct uroce_analysis *analysis, struct uroce_flow *flow,
				  const struct uroce_dissection *dissection, uint32_t psn);
/* For a request with a new PSN. */
void uroce_unexpected_on_request(const struct uroce_analysis *analysis, struct uroce_flow *flow,
				 const struct uroce_packet *pkt, uint32_t psn);
/* After both of the connection's flows have ended. */
void uroce_unexpected_finish(struct uroce_analysis *analysis, struct uroce_flow *flow);

/* Whether the link is known to damage packets, so that one whose ICRC was cut off proves nothing.
 */
static inline bool
uroce_may_be_damaged(const struct uroce_analysis *analysis, bool is_verified)
{
	return !is_verified && analysis->counters[UROCE_COUNT_BAD_ICRC].count != 0;
}

#endif
