/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The analysis of a packet capture. The caller adds frames one at a time, and the analysis sorts
 * them into flows and counts what went wrong in each. It keeps only a summary of recent packets, so
 * its memory grows with the number of flows and not of packets. doc/analyze.md tells how each
 * figure is decided.
 */

#ifndef UROCE_ANALYZE_ANALYSIS_H
#define UROCE_ANALYZE_ANALYSIS_H

#include <infiniband/verbs.h>
#include <sys/queue.h>

#include "analyze/reader.h"

#define UROCE_MAX_FLOWS 131072
#define UROCE_MAX_CM_CONNECTIONS 65536
#define UROCE_EVIDENCE_FRAMES 8

/*
 * The counters that each flow has, as X(name, JSON key). A packet is counted in the flow that
 * carries it, so a NAK is counted in the flow opposite to the data.
 */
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

/* The counters that only the whole capture has. */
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

/* An entry of the analysis's hash table. It is the first member of each structure kept there. */
struct uroce_hash_entry {
	struct uroce_hash_entry *next;
	struct uroce_hash_key {
		union ibv_gid source, dest;
		uint32_t kind;
		uint32_t number; /* the QP at `dest`, or the client's communication ID */
	} key;
};

/* A range of PSNs that a flow has skipped, and that the capture has not shown since. */
struct uroce_hole {
	uint32_t psn, count;
	uint64_t frame, time_ns; /* of the packet that revealed the hole */
	bool resend_requested;
};

/* The PSNs of a flow's requests, or of its responses. They have 32 bits: see wire/psn.h. */
struct uroce_sequence {
	bool started;
	bool resending; /* the latest packet was a retransmission */
	uint16_t hole_count, hole_capacity;
	uint32_t first;
	uint32_t high;	       /* one past the highest PSN seen */
	uint32_t next;	       /* one past the PSN of the latest packet */
	uint64_t resent_frame; /* frame number of the latest retransmission */
	/*
	 * The latest packet that filled a hole. It is remembered because the next packets may show
	 * that it was wrongly counted as lost, or as reordered.
	 */
	struct {
		uint32_t psn;
		uint64_t time_ns;
		/* LOST or REORDERED; any other value means that there is no such packet. */
		enum uroce_capture_counter counted_as;
	} filled;
	struct uroce_hole *holes; /* sorted by PSN */
};

/* A READ or atomic request whose response has not yet been seen in full. */
struct uroce_pending_read {
	uint32_t psn, length;
};

/* A flow: all the packets that one address sends to one QP at another address. */
struct uroce_flow {
	struct uroce_hash_entry entry;
	STAILQ_ENTRY(uroce_flow) link;
	TAILQ_ENTRY(uroce_flow) unpaired_link;
	struct uroce_host_pair *hosts;
	/* The flow of the connection's other direction, or NULL. */
	struct uroce_flow *partner;
	uint32_t index;
	uint32_t source_qpn; /* 0 while it is not known */
	uint16_t source_port, vlan;
	uint16_t mtu;	  /* 0 while it is not known */
	uint16_t min_mtu; /* the smallest MTU that its payloads would fit */
	/* An enum uroce_service, or UROCE_CNP while the flow has carried only CNPs. */
	uint8_t service;
	uint8_t framing, dscp;
	bool is_infiniband;
	uint8_t priorities; /* a bit for each priority that a switch may give its data */
	/* `bytes` leaves out retransmitted payloads. */
	uint64_t packets, bytes;
	uint64_t first_frame, first_ns, last_ns;
	uint64_t waited_ns; /* time spent waiting for timeouts and after RNR NAKs */
	uint64_t counters[UROCE_FLOW_COUNT_KINDS];

	/* The remaining members are private to lib/analyze. */
	uint64_t last_fingerprint, immediate_copies, response_count;
	uint64_t proven_reordered; /* reordered packets whose IP ID proves the reordering */
	uint16_t last_ip_id;
	struct uroce_sequence requests, responses;
	/* NULL until the flow has carried a request of RC or XRC. */
	struct uroce_conformance *conformance;
	bool is_paired_by_cm;
	struct uroce_pending_read *pending; /* sorted by PSN */
	uint16_t pending_count, pending_capacity;
	/* The latest READ, while its range of PSNs is unknown because its length or the MTU is. */
	struct uroce_pending_read open_read;
	bool has_open_read;
	bool resend_requested; /* the peer has asked for a retransmission */
	/* An RNR NAK has come, and the peer has not yet acknowledged up to `recovered_psn`. */
	bool in_rnr;
	/* A NAK has named `nak_psn`, which has not been sent again since. */
	bool has_nak_psn;
	bool has_full_packets;
	bool in_response;	    /* the newest response was not the last of its message */
	uint32_t max_response_size; /* the largest, as an IP packet */
	uint32_t acked_psn, recovered_psn, nak_psn;
	struct {
		uint32_t psn;
		uint64_t frame; /* 0 for none */
	} ack_request;		/* the latest request that had AckReq set */
	uint64_t timer_from_ns, last_request_ns;
	struct {
		uint32_t psn, size; /* 0 for none */
	} largest_in_flight;	    /* the largest packet not yet acknowledged */
	struct {
		uint32_t psn, tries, size;
		bool is_read, moved_on;
		uint64_t frames[2];	 /* of the first retry, and of the latest */
		uint64_t response_count; /* the partner's count at the first retry */
	} stuck;			 /* the packet that the sender keeps resending */
	/* Last packets of messages whose earlier packets never came. */
	uint32_t lone_last_packets;
	uint64_t lone_last_frame;
};

/* All the traffic from one address to another, over any number of flows. */
struct uroce_host_pair {
	struct uroce_hash_entry entry;
	STAILQ_ENTRY(uroce_host_pair) link;
	/* NULL until a packet has gone the other way. */
	struct uroce_host_pair *reverse;
	TAILQ_HEAD(, uroce_flow) unpaired;
	/* Size of the largest IP packet known to have arrived. */
	uint32_t largest_delivered;
	bool has_cnps;
	struct {
		uint64_t count, first_frame, first_ns, last_ns;
	} marks; /* the ECN marks seen since the latest CNP came back */
};

enum uroce_outcome {
	UROCE_UNANSWERED,
	UROCE_ACCEPTED,
	UROCE_ESTABLISHED,
	UROCE_REJECTED,
	UROCE_DISCONNECTED,
};

/* What the CM's messages show of one connection. The source in its key is the client. */
struct uroce_cm_connection {
	struct uroce_hash_entry entry;
	STAILQ_ENTRY(uroce_cm_connection) link;
	uint32_t client_qpn, server_qpn, port, mtu;
	uint32_t requests, reason;
	uint64_t transaction;
	enum uroce_outcome outcome;
	uint64_t first_frame, last_frame;
};

/* The kinds of event that a plot of PSN against time shows. */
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
	bool is_infiniband; /* the latest packet was of native InfiniBand */
	/* The shortest length to which a frame was cut; 0 if none was. */
	uint32_t min_snap_len;
	struct uroce_evidence counters[UROCE_COUNT_KINDS];
	uint64_t pauses[8]; /* by priority */
	uint64_t longest_rnr_wait_ns;
	uint32_t flow_count, host_pair_count, connection_count;
	STAILQ_HEAD(, uroce_flow) flows;
	STAILQ_HEAD(, uroce_host_pair) host_pairs;
	STAILQ_HEAD(, uroce_cm_connection) connections;

	/*
	 * Called for each point of a plot, unless it is NULL. `psn` is relative to the flow's
	 * first.
	 */
	void (*on_point)(void *arg, const struct uroce_flow *flow, enum uroce_point kind,
			 uint64_t time_ns, int32_t psn);
	void *arg;

	struct uroce_hash_tables *tables;
	/* Entries allocated for holes and pending READs, over all flows. */
	uint32_t total_capacity;
	uint32_t log_capacity; /* entries allocated for request logs, over all flows */
	uint32_t partner_checks;
};

/* Returns NULL, with a reason, if there is no memory. */
struct uroce_analysis *uroce_analysis_create(void);
void uroce_analysis_add(struct uroce_analysis *analysis, const struct uroce_captured *frame);
/* Call it after the last frame. It classifies the gaps that are still open. */
void uroce_analysis_finish(struct uroce_analysis *analysis);
void uroce_analysis_destroy(struct uroce_analysis *analysis);

/* The counter's JSON key. */
const char *uroce_capture_counter_name(enum uroce_capture_counter counter);
/* Explains the reason code of a REJ message. */
const char *uroce_rejection_text(uint32_t reason);

struct uroce_flow_text {
	char text[128];
};

/* Names a flow, as in "192.0.2.1 -> 192.0.2.2 QP 0x11". */
struct uroce_flow_text uroce_flow_text(const struct uroce_flow *flow);

#endif
