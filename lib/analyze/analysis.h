/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * What a capture shows of its RoCE traffic. Frames are given one at a time and only a summary of
 * the latest is kept, so memory follows the flows. doc/analyze.md tells how each figure is decided.
 */

#ifndef UROCE_ANALYZE_ANALYSIS_H
#define UROCE_ANALYZE_ANALYSIS_H

#include <infiniband/verbs.h>
#include <sys/queue.h>

#include "analyze/reader.h"

#define UROCE_MAX_FLOWS 131072
#define UROCE_MAX_CM_CONNECTIONS 65536
#define UROCE_EVIDENCE_FRAMES 8

/* A packet counts for the flow that carries it: a NAK, for the one that runs against the data. */
#define UROCE_FLOW_COUNTERS(X) \
	X(BAD_ICRC, bad_icrc) \
	X(GAP, psn_gaps) \
	X(LOST, lost_packets) \
	X(MISSED, missed_by_capture) \
	X(UNDECIDED, undecided_packets) \
	X(REORDERED, reordered) \
	X(RETRANSMIT, retransmits) \
	X(TIMEOUT, timeouts) \
	X(REUSED, reused_psns) \
	X(UNEXPECTED, unexpected_responses) \
	X(NAK, naks) \
	X(NAK_SEQUENCE, naks_sequence) \
	X(NAK_INVALID, naks_invalid) \
	X(NAK_ACCESS, naks_access) \
	X(NAK_OPERATION, naks_operation) \
	X(RNR, rnr_naks) \
	X(MARK, ecn_marks) \
	X(CNP, cnps)

#define UROCE_CAPTURE_COUNTERS(X) \
	X(ROCE, roce_packets) \
	X(UNCHECKED, unchecked_icrc) \
	X(COPY, capture_copies) \
	X(UNFOLLOWED, unfollowed_packets) \
	X(MALFORMED, malformed_packets) \
	X(FRAGMENT, fragments) \
	X(PAUSE, pfc_pauses) \
	X(LINK_PAUSE, link_pauses) \
	X(CM, cm_packets)

#define UROCE_COUNT_NAME(name, key) UROCE_COUNT_##name,
/* clang-format off */
enum uroce_capture_counter {
	UROCE_FLOW_COUNTERS(UROCE_COUNT_NAME)
	UROCE_CAPTURE_COUNTERS(UROCE_COUNT_NAME)
	UROCE_COUNT_KINDS,
	UROCE_FLOW_COUNT_KINDS = UROCE_COUNT_ROCE,
};
/* clang-format on */

/* How often something happened, and the numbers of the first frames that show it. */
struct uroce_evidence {
	uint64_t count;
	unsigned int frame_count;
	uint64_t frames[UROCE_EVIDENCE_FRAMES];
};

/* The first member of whatever the analysis looks up. */
struct uroce_hash_entry {
	struct uroce_hash_entry *next;
	struct uroce_hash_key {
		union ibv_gid source, dest;
		uint32_t kind;
		uint32_t number; /* the QP at `dest`, or the client's communication ID */
	} key;
};

/* PSNs that a flow has passed over. */
struct uroce_hole {
	uint32_t psn, count;
	uint64_t frame, time_ns; /* of the packet that showed it */
	bool resend_requested;
};

/* A flow's requests, or its responses. PSNs have 32 bits here: see wire/psn.h. */
struct uroce_sequence {
	bool started;
	bool resending; /* the latest packet was a retransmission */
	uint16_t hole_count, hole_capacity;
	uint32_t first;
	uint32_t high;	       /* one past the newest */
	uint32_t next;	       /* one past the latest */
	uint64_t resent_frame; /* the latest retransmission's */
	/* The latest packet that filled a hole, until what follows shows how it came to. */
	struct {
		uint32_t psn;
		uint64_t time_ns;
		enum uroce_capture_counter
			counted_as; /* LOST or REORDERED; anything else for none */
	} filled;
	struct uroce_hole *holes; /* in order */
};

/* A READ or atomic whose response has not been seen to its end. */
struct uroce_pending_read {
	uint32_t psn, length;
};

/* All that one address sends to one QP at another. */
struct uroce_flow {
	struct uroce_hash_entry entry;
	STAILQ_ENTRY(uroce_flow) link;
	TAILQ_ENTRY(uroce_flow) unpaired_link;
	struct uroce_host_pair *hosts;
	struct uroce_flow *partner; /* the connection's other direction; or NULL */
	uint32_t index;
	uint32_t source_qpn; /* 0 while it is not known */
	uint16_t source_port, vlan;
	uint16_t mtu;	  /* 0 while it is not known */
	uint16_t min_mtu; /* that its payloads prove */
	uint8_t service;  /* enum uroce_service; UROCE_CNP while it has had nothing else */
	uint8_t framing, dscp;
	uint8_t priorities;	 /* a bit for each that a switch may give its data */
	uint64_t packets, bytes; /* the second counts each payload once */
	uint64_t first_frame, first_ns, last_ns;
	uint64_t waited_ns; /* in silence, for timeouts and after RNR NAKs */
	uint64_t counters[UROCE_FLOW_COUNT_KINDS];

	/* The rest is the analysis's own. */
	uint64_t last_fingerprint, immediate_copies, response_count;
	uint64_t proven_reordered; /* reordered packets whose IP ID proves it */
	uint16_t last_ip_id;
	struct uroce_sequence requests, responses;
	struct uroce_conformance *conformance; /* NULL until it has had a reliable request */
	bool is_paired_by_cm;
	struct uroce_pending_read *pending,
		open_read; /* that one's PSNs depend on an MTU that is not known */
	uint16_t pending_count, pending_capacity;
	bool has_open_read;
	bool resend_requested; /* to go back, by the peer */
	bool in_rnr;	  /* the peer has sent an RNR NAK, and has not yet had `recovered_psn` */
	bool has_nak_psn; /* and it has not been sent since */
	bool has_full_packets;
	bool in_response;	    /* the newest response was not its message's last */
	uint32_t max_response_size; /* of the largest */
	uint32_t acked_psn, recovered_psn, nak_psn;
	struct {
		uint32_t psn;
		uint64_t frame; /* 0 for none */
	} ack_request;		/* the latest request that asked for an ACK */
	uint64_t timer_from_ns, last_request_ns;
	struct {
		uint32_t psn, size; /* 0 for none */
	} largest_in_flight;	    /* the largest packet in flight */
	struct {
		uint32_t psn, tries, size;
		bool is_read, moved_on;
		uint64_t frames[2];	 /* the first and the latest */
		uint64_t response_count; /* the partner's, at the first */
	} stuck;			 /* the packet that the sender keeps going back to */
	uint32_t lone_last_packets;	 /* last packets of messages whose others never came */
	uint64_t lone_last_frame;
};

/* All that one address sends to another. */
struct uroce_host_pair {
	struct uroce_hash_entry entry;
	STAILQ_ENTRY(uroce_host_pair) link;
	struct uroce_host_pair *reverse; /* the other way; NULL while nothing has gone that way */
	TAILQ_HEAD(, uroce_flow) unpaired;
	uint32_t largest_delivered; /* IP packet */
	bool has_cnps;
	struct {
		uint64_t count, first_frame, first_ns, last_ns;
	} marks; /* since the latest CNP came back */
};

enum uroce_outcome {
	UROCE_UNANSWERED,
	UROCE_ACCEPTED,
	UROCE_ESTABLISHED,
	UROCE_REJECTED,
	UROCE_DISCONNECTED,
};

/* One connection's messages of the connection manager. The key's source is the client. */
struct uroce_cm_connection {
	struct uroce_hash_entry entry;
	STAILQ_ENTRY(uroce_cm_connection) link;
	uint32_t client_qpn, server_qpn, port, mtu;
	uint32_t requests, reason;
	uint64_t transaction;
	enum uroce_outcome outcome;
	uint64_t first_frame, last_frame;
};

enum uroce_point {
	UROCE_POINT_SENT,
	UROCE_POINT_RESENT,
	UROCE_POINT_GAP,
	UROCE_POINT_NAK,
	UROCE_POINT_RNR,
	UROCE_POINTS
};

struct uroce_analysis {
	uint64_t frames, first_ns, last_ns;
	uint64_t now_ns; /* of the latest frame */
	uint64_t unknown_link_frames;
	uint32_t unknown_link_type;
	uint32_t min_snap_len; /* the shortest that a frame was cut to; 0 if none was */
	struct uroce_evidence counters[UROCE_COUNT_KINDS];
	uint64_t pauses[8]; /* by priority */
	uint64_t longest_rnr_wait_ns;
	uint32_t flow_count, host_pair_count, connection_count;
	STAILQ_HEAD(, uroce_flow) flows;
	STAILQ_HEAD(, uroce_host_pair) host_pairs;
	STAILQ_HEAD(, uroce_cm_connection) connections;

	/* For a plot; or NULL. `psn` counts from the flow's first. */
	void (*on_point)(void *arg, const struct uroce_flow *flow, enum uroce_point kind,
			 uint64_t time_ns, int32_t psn);
	void *arg;

	struct uroce_hash_tables *tables;
	uint32_t total_capacity; /* for holes and owed responses, of all flows */
	uint32_t log_capacity;	 /* for the requests that flows remember */
	uint32_t partner_checks;
};

/* NULL, with a reason. */
struct uroce_analysis *uroce_analysis_create(void);
void uroce_analysis_add(struct uroce_analysis *analysis, const struct uroce_captured *frame);
/* After the last frame: decides about the gaps that are still open. */
void uroce_analysis_finish(struct uroce_analysis *analysis);
void uroce_analysis_destroy(struct uroce_analysis *analysis);

/* Its JSON key. */
const char *uroce_capture_counter_name(enum uroce_capture_counter counter);
const char *uroce_rejection_text(uint32_t reason);

struct uroce_flow_text {
	char text[128];
};

/* "192.0.2.1 -> 192.0.2.2 QP 0x11". */
struct uroce_flow_text uroce_flow_text(const struct uroce_flow *flow);

#endif
