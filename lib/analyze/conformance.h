/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Tells a peer's protocol errors from loss, for one requester on RC or XRC.
 *
 *   request_log.c  keeps its recent requests, and compares a packet with the one that had its PSN
 *   reuse.c        decides whether a different request at a used PSN is an error or a reconnection
 *   unexpected.c   finds responses to requests that were never sent
 *
 * A capture can start late, miss packets or cut them short, and each of those can look like an
 * error. So a packet that does not fit is at first only a suspect, and the packets after it decide.
 */

#ifndef UROCE_ANALYZE_CONFORMANCE_H
#define UROCE_ANALYZE_CONFORMANCE_H

#include "analyze/analysis_pvt.h"

/* The parts of a request that a retransmission must repeat. AckReq and the IP header may change. */
struct uroce_seen_request {
	uint64_t frame;
	uint64_t va; /* this and `dma_len` are set only for a READ */
	uint32_t psn;
	uint32_t dma_len;     /* UROCE_UNKNOWN_LENGTH if the RETH was cut off */
	uint32_t header_hash; /* of the extension headers; for a READ, its rkey */
	uint32_t payload_hash;
	uint16_t payload_len;
	/* How many bytes of those headers and the payload were captured. */
	uint16_t captured;
	uint8_t opcode;
	bool is_verified; /* by its ICRC */
};

struct uroce_conformance {
	/*
	 * request_log.c. The log is sorted by PSN, and no request in it lies within the range of a
	 * READ. These MTUs are the current connection's. Those in the flow itself may date from an
	 * earlier connection of its QP.
	 */
	struct uroce_seen_request *requests;
	uint16_t count, capacity;
	uint16_t mtu, min_mtu;
	uint32_t lowest_psn; /* of any request, including those dropped from the log */

	/* reuse.c */
	struct {
		uint32_t first_psn, last_psn;
		uint32_t count;	     /* 0 while the latest request was a new one */
		uint64_t silence_ns; /* before the run began */
	} rewind;		     /* the latest run of requests with used PSNs */
	/* The requests of that run that differ from the log. */
	struct uroce_evidence suspects;
	uint64_t suspect_bytes;
	/* The suspects may be retransmissions from a buffer that the program has since refilled. */
	bool may_be_buffer;
	uint32_t buffer_hash; /* of the latest suspect's payload */
	/* The latest frame that shows a request in the other direction. */
	uint64_t peer_frame;
	/*
	 * No true retransmission has come since the latest suspect. A repeated response is
	 * therefore the responder's reply to the suspect, and is not counted as a retransmission.
	 */
	bool explains_replays;
	bool has_failed; /* a fatal NAK has ended the connection */

	/* unexpected.c. A suspect's `frame` is 0 while there is none. */
	bool has_response; /* a captured request has had a response */
	/* There were responses to requests from before the capture. */
	bool has_earlier_responses;
	bool has_msn;
	/* The highest MSN in a response to a captured request, and that response's PSN. */
	uint32_t msn, msn_psn;
	/*
	 * The time of the first response to a captured request, or of the latest response to an
	 * older PSN.
	 */
	uint64_t behind_ns;
	struct {
		uint64_t frame, time_ns;
		uint32_t psn;
		/* From the end of the requests; 0 for the very next PSN. */
		uint32_t distance;
		uint8_t op;
		bool is_explained; /* by its MSN, or by where the capture begins */
		/* Responses further ahead have followed it, with no request in between. */
		bool is_followed;
		bool has_request; /* a new request has come since */
		bool is_nak;
		bool is_verified; /* by its ICRC */
	} ahead;		  /* a suspect response, beyond the newest request */
	/* A suspect response before the oldest request, noted while no request has had one. */
	struct {
		uint64_t frame;
		bool is_sequence_nak;
	} behind;
	/*
	 * Responses found to be unexpected. Those in `unexpected_if_complete` count only if the
	 * capture turns out to have missed nothing of the flow.
	 */
	struct uroce_evidence unexpected, unexpected_if_complete;
};

enum uroce_request_match {
	UROCE_UNKNOWN_PSN,
	UROCE_SAME_REQUEST,
	/* It differs only in a way that a faulty retransmission, or unseen damage, can explain. */
	UROCE_ALTERED_REQUEST,
	UROCE_OTHER_REQUEST,
};

/* request_log.c. In all the calls below, `flow` carries the requests. */

/*
 * Creates or resets the flow's `conformance`. It stays NULL if there is no memory. The other calls
 * require one.
 */
void uroce_request_log_start(struct uroce_flow *flow, uint32_t psn);
void uroce_request_log_learn_mtu(struct uroce_analysis *analysis, struct uroce_flow *flow,
				 const struct uroce_packet *pkt);
struct uroce_seen_request uroce_request_log_summarize(const struct uroce_analysis *analysis,
						      const struct uroce_dissection *dissection,
						      uint32_t psn);
/* Compares a request with the logged one that has its PSN. If there is none, logs this one. */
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

/* Returns true if the request is a suspect. It then counts neither as new nor as resent. */
bool uroce_reuse_on_request(struct uroce_analysis *analysis, struct uroce_flow *flow,
			    const struct uroce_dissection *dissection, uint32_t psn,
			    bool is_recovering);
/*
 * Decides whether the suspects are errors. `response` is one with an AETH, whose MSN helps to
 * decide; or NULL if no response will come.
 */
void uroce_reuse_resolve(struct uroce_analysis *analysis, struct uroce_flow *flow,
			 const struct uroce_headers *response);

/* unexpected.c */

/* Returns whether the response is trusted enough to count as an acknowledgement or a NAK. */
bool uroce_unexpected_on_response(struct uroce_analysis *analysis, struct uroce_flow *flow,
				  const struct uroce_dissection *dissection, uint32_t psn);
/* Call it for each request that has a new PSN. */
void uroce_unexpected_on_request(const struct uroce_analysis *analysis, struct uroce_flow *flow,
				 const struct uroce_packet *pkt, uint32_t psn);
/* Counts the unexpected responses. Call it after both of the connection's flows have ended. */
void uroce_unexpected_finish(struct uroce_analysis *analysis, struct uroce_flow *flow);

/* Whether a packet may be corrupt: its ICRC was not captured, and other packets had bad ones. */
static inline bool
uroce_may_be_damaged(const struct uroce_analysis *analysis, bool is_verified)
{
	return !is_verified && analysis->counters[UROCE_COUNT_BAD_ICRC].count != 0;
}

#endif
