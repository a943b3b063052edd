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
#define UROCE_MAX_EXCHANGES 65536
#define UROCE_EVIDENCE_FRAMES 8

/* A packet counts for the flow that carries it: a NAK, for the one that runs against the data. */
#define UROCE_FLOW_TALLIES(X) \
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

#define UROCE_CAPTURE_TALLIES(X) \
	X(ROCE, roce_packets) \
	X(UNCHECKED, unchecked_icrc) \
	X(COPY, capture_copies) \
	X(UNFOLLOWED, unfollowed_packets) \
	X(MALFORMED, malformed_packets) \
	X(FRAGMENT, fragments) \
	X(PAUSE, pfc_pauses) \
	X(LINK_PAUSE, link_pauses) \
	X(CM, cm_packets)

#define UROCE_TALLY_NAME(name, key) UROCE_TALLY_##name,
/* clang-format off */
enum uroce_tally {
	UROCE_FLOW_TALLIES(UROCE_TALLY_NAME)
	UROCE_CAPTURE_TALLIES(UROCE_TALLY_NAME)
	UROCE_TALLIES,
	UROCE_TALLIES_OF_FLOW = UROCE_TALLY_ROCE,
};
/* clang-format on */

/* How often something happened, and the numbers of the first frames that show it. */
struct uroce_evidence {
	uint64_t count;
	unsigned int frame_count;
	uint64_t frames[UROCE_EVIDENCE_FRAMES];
};

/* The first member of whatever the analysis looks up. */
struct uroce_keyed {
	struct uroce_keyed *next;
	struct uroce_key {
		union ibv_gid source, dest;
		uint32_t kind;
		uint32_t number; /* the QP at `dest`, or the client's communication ID */
	} key;
};

/* PSNs that a flow has passed over. */
struct uroce_hole {
	uint32_t psn, count;
	uint64_t frame, time_ns; /* of the packet that showed it */
	bool asked_for;
};

/* A flow's requests, or its responses. PSNs have 32 bits here: see wire/psn.h. */
struct uroce_sequence {
	bool started;
	bool resending; /* the latest packet was a retransmission */
	uint16_t hole_count, hole_room;
	uint32_t first;
	uint32_t high;	       /* one past the newest */
	uint32_t next;	       /* one past the latest */
	uint64_t resent_frame; /* the latest retransmission's */
	/* The latest packet that filled a hole, until what follows shows how it came to. */
	struct {
		uint32_t psn;
		uint64_t time_ns;
		enum uroce_tally taken_as; /* LOST or REORDERED; anything else for none */
	} filled;
	struct uroce_hole *holes; /* in order */
};

/* A READ or atomic whose response has not been seen to its end. */
struct uroce_owed {
	uint32_t psn, length;
};

/* All that one address sends to one QP at another. */
struct uroce_trace {
	struct uroce_keyed keyed;
	STAILQ_ENTRY(uroce_trace) link;
	TAILQ_ENTRY(uroce_trace) unpaired_link;
	struct uroce_pairing *hosts;
	struct uroce_trace *partner; /* the connection's other direction; or NULL */
	uint32_t index;
	uint32_t source_qpn; /* 0 while it is not known */
	uint16_t source_port, vlan;
	uint16_t mtu;	    /* 0 while it is not known */
	uint16_t least_mtu; /* that its payloads prove */
	uint8_t service;    /* enum uroce_service; UROCE_CNP while it has had nothing else */
	uint8_t framing, dscp;
	uint8_t priorities;	 /* a bit for each that a switch may give its data */
	uint64_t packets, bytes; /* the second counts each payload once */
	uint64_t first_frame, first_ns, last_ns;
	uint64_t waited_ns; /* in silence, for timeouts and after RNR NAKs */
	uint64_t tallies[UROCE_TALLIES_OF_FLOW];

	/* The rest is the analysis's own. */
	uint64_t last_fingerprint, echoes, responses;
	uint64_t overtaken; /* reordered packets whose IP ID proves it */
	uint16_t last_ip_id;
	struct uroce_sequence requests, answers;
	struct uroce_conformance *conformance; /* NULL until it has had a reliable request */
	bool is_paired_by_cm;
	struct uroce_owed *owed, open_read; /* that one's PSNs depend on an MTU that is not known */
	uint16_t owed_count, owed_room;
	bool has_open_read;
	bool prompted;	    /* to go back, by the peer */
	bool not_ready;	    /* the peer has sent an RNR NAK, and has not yet had `recovered_psn` */
	bool has_naked_psn; /* and it has not been sent since */
	bool has_full_packets;
	bool in_answer;	      /* the newest response was not its message's last */
	uint32_t answer_size; /* of the largest */
	uint32_t acked_psn, recovered_psn, naked_psn;
	struct {
		uint32_t psn;
		uint64_t frame; /* 0 for none */
	} asking;		/* the latest request that asked for an ACK */
	uint64_t timer_from_ns, last_request_ns;
	struct {
		uint32_t psn, size; /* 0 for none */
	} probe;		    /* the largest packet in flight */
	struct {
		uint32_t psn, tries, size;
		bool is_read, moved_on;
		uint64_t frames[2]; /* the first and the latest */
		uint64_t responses; /* the partner's, at the first */
	} stuck;		    /* the packet that the sender keeps going back to */
	uint32_t orphans;	    /* last packets of messages whose others never came */
	uint64_t orphan_frame;
};

/* All that one address sends to another. */
struct uroce_pairing {
	struct uroce_keyed keyed;
	STAILQ_ENTRY(uroce_pairing) link;
	struct uroce_pairing *back; /* the other way; NULL while nothing has gone that way */
	TAILQ_HEAD(, uroce_trace) unpaired;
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
struct uroce_exchange {
	struct uroce_keyed keyed;
	STAILQ_ENTRY(uroce_exchange) link;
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
	uint32_t least_snap; /* the shortest that a frame was cut to; 0 if none was */
	struct uroce_evidence tallies[UROCE_TALLIES];
	uint64_t pauses[8]; /* by priority */
	uint64_t longest_rnr_wait_ns;
	uint32_t trace_count, pairing_count, exchange_count;
	STAILQ_HEAD(, uroce_trace) traces;
	STAILQ_HEAD(, uroce_pairing) pairings;
	STAILQ_HEAD(, uroce_exchange) exchanges;

	/* For a plot; or NULL. `psn` counts from the flow's first. */
	void (*on_point)(void *arg, const struct uroce_trace *trace, enum uroce_point kind,
			 uint64_t time_ns, int32_t psn);
	void *arg;

	struct uroce_lookups *lookups;
	uint32_t room_given;   /* for holes and owed responses, of all flows */
	uint32_t history_room; /* for the requests that flows remember */
	uint32_t partner_checks;
};

/* NULL, with a reason. */
struct uroce_analysis *uroce_analysis_create(void);
void uroce_analysis_add(struct uroce_analysis *analysis, const struct uroce_captured *frame);
/* After the last frame: decides about the gaps that are still open. */
void uroce_analysis_finish(struct uroce_analysis *analysis);
void uroce_analysis_destroy(struct uroce_analysis *analysis);

/* Its JSON key. */
const char *uroce_tally_name(enum uroce_tally tally);
const char *uroce_rejection_text(uint32_t reason);

struct uroce_trace_text {
	char text[128];
};

/* "192.0.2.1 -> 192.0.2.2 QP 0x11". */
struct uroce_trace_text uroce_trace_text(const struct uroce_trace *trace);

#endif
