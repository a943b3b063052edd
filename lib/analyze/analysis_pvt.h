/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * What the files of the analysis share.
 *
 *   dissect.c         finds the RoCE packet in a frame
 *   analysis.c        sorts packets into flows
 *   pairing.c         pairs the two flows of a connection
 *   cm_connection.c   follows the connection manager's messages
 *   requests.c        follows a requester's PSNs, and the responses to them
 *   sequence.c        tracks the holes in a sequence of PSNs
 *   conformance.h     tells protocol errors from loss
 *   findings.c        turns the counters into advice
 */

#ifndef UROCE_ANALYZE_ANALYSIS_PVT_H
#define UROCE_ANALYZE_ANALYSIS_PVT_H

#include "analyze/analysis.h"
#include "analyze/dissect.h"
#include "base/compiler.h"
#include "base/limits.h"
#include "wire/aeth.h"
#include "wire/psn.h"

/* A packet that fills a hole after this long was retransmitted, and not merely reordered. */
#define UROCE_MAX_REORDER_NS UROCE_MS
/* A larger jump in PSN means that the QP has been connected again. */
#define UROCE_MAX_PSN_JUMP (1 << 20)
/* A QP that returns to its first PSN after this much silence has also been connected again. */
#define UROCE_RECONNECTION_NS UROCE_SECOND
#define UROCE_MIN_MTU 256
/* The length of a READ whose RETH was not captured. */
#define UROCE_UNKNOWN_LENGTH UINT32_MAX

enum uroce_hash_key_kind {
	UROCE_KEY_FLOW,
	UROCE_KEY_HOST_PAIR,
	UROCE_KEY_CM_CONNECTION,
};

void *uroce_hash_find(const struct uroce_analysis *analysis, const struct uroce_hash_key *key);
/*
 * Allocates `size` zeroed bytes and enters them under `key`, in place of any earlier entry. The
 * earlier one is not freed. Returns NULL if there is no memory.
 */
void *uroce_hash_create(struct uroce_analysis *analysis, const struct uroce_hash_key *key,
			size_t size);

static inline struct uroce_hash_key
uroce_hash_key_reversed(const struct uroce_hash_key *key, enum uroce_hash_key_kind kind,
			uint32_t number)
{
	return (struct uroce_hash_key){key->dest, key->source, kind, number};
}

void uroce_evidence_add(struct uroce_evidence *evidence, uint64_t count, uint64_t frame);

/* Adds to a counter of the capture, and to that of `flow` unless it is NULL. */
static inline void
uroce_count_at(struct uroce_analysis *analysis, struct uroce_flow *flow,
	       enum uroce_capture_counter counter, uint64_t count, uint64_t frame)
{
	if (flow != NULL)
		flow->counters[counter] += count;
	uroce_evidence_add(&analysis->counters[counter], count, frame);
}

/* Counts one event, in the current frame. */
static inline void
uroce_count(struct uroce_analysis *analysis, struct uroce_flow *flow,
	    enum uroce_capture_counter counter)
{
	uroce_count_at(analysis, flow, counter, 1, analysis->frames);
}

/* Counts all the events in `evidence`, with their frames. */
void uroce_count_evidence(struct uroce_analysis *analysis, struct uroce_flow *flow,
			  enum uroce_capture_counter counter,
			  const struct uroce_evidence *evidence);
/* Removes one event from a counter, when later packets show that it was misjudged. */
void uroce_uncount(struct uroce_analysis *analysis, struct uroce_flow *flow,
		   enum uroce_capture_counter counter);

/* How many PSNs a READ of `length` bytes takes. */
static inline uint32_t
uroce_read_psns(uint32_t length, uint32_t mtu)
{
	return length > UROCE_MAX_MESSAGE ? 1 : uroce_psn_count(length, __builtin_ctz(mtu));
}

/* The connection's path MTU, or 0 while neither of its flows has shown it. */
static inline uint32_t
uroce_known_mtu(const struct uroce_flow *flow)
{
	return flow->mtu != 0 || flow->partner == NULL ? flow->mtu : flow->partner->mtu;
}

/* Whether the packet shows the path MTU. Every packet but a message's last carries one MTU. */
static inline bool
uroce_shows_mtu(const struct uroce_packet *pkt)
{
	uint32_t len = pkt->hdr.payload_len;

	return !(pkt->info->flags & UROCE_F_LAST) && len >= UROCE_MIN_MTU && len <= UROCE_MAX_MTU &&
	       (len & (len - 1)) == 0;
}

/* The time since `then_ns`, or 0 if the capture's timestamps have run backwards. */
static inline uint64_t
uroce_elapsed_ns(const struct uroce_analysis *analysis, uint64_t then_ns)
{
	return analysis->now_ns > then_ns ? analysis->now_ns - then_ns : 0;
}

static inline void
uroce_plot_point(const struct uroce_analysis *analysis, const struct uroce_flow *flow,
		 const struct uroce_sequence *sequence, enum uroce_point kind, uint32_t psn)
{
	if (analysis->on_point != NULL)
		analysis->on_point(analysis->arg, flow, kind,
				   uroce_elapsed_ns(analysis, analysis->first_ns),
				   (int32_t)(psn - sequence->first));
}

/* sequence.c */

enum uroce_arrival {
	UROCE_ARRIVED_NEW,
	UROCE_ARRIVED_REORDERED,
	UROCE_ARRIVED_RESENT, /* resent, and seen for the first time */
	UROCE_ARRIVED_DUPLICATE,
};

/*
 * Makes sure that the array at `*array` has room for one more element. Returns false if it has
 * `max` elements already, or if the budget that all flows share is used up.
 */
bool uroce_array_reserve(struct uroce_analysis *analysis, void *array, size_t size, uint16_t count,
			 uint16_t *capacity, uint16_t max);
/*
 * Extends a packet's 24-bit PSN to 32 bits. If the packet starts or restarts the sequence, `high`
 * is set to the result.
 */
uint32_t uroce_sequence_locate(struct uroce_analysis *analysis, struct uroce_flow *flow,
			       struct uroce_sequence *sequence, uint32_t wire_psn);
/* Records the hole [from, to), which must come after all the others. */
void uroce_sequence_skip(struct uroce_analysis *analysis, struct uroce_flow *flow,
			 struct uroce_sequence *sequence, uint32_t from, uint32_t to);
/*
 * Accounts for a packet that takes `psns` PSNs. `has_older_ip_id` says that its IP ID is older than
 * the previous packet's, which proves that it was sent in order and overtaken.
 */
enum uroce_arrival uroce_sequence_take(struct uroce_analysis *analysis, struct uroce_flow *flow,
				       struct uroce_sequence *sequence, uint32_t psn, uint32_t psns,
				       bool has_older_ip_id);
/* The receiver has asked for [from, to) again. Returns whether any of those is in a hole. */
bool uroce_sequence_request_resend(struct uroce_sequence *sequence, uint32_t from, uint32_t to);
/* The receiver has acknowledged everything before `psn`. */
void uroce_sequence_confirm(struct uroce_analysis *analysis, struct uroce_flow *flow,
			    struct uroce_sequence *sequence, uint32_t psn);
/* The sequence has ended, so its remaining holes are counted now. */
void uroce_sequence_end(struct uroce_analysis *analysis, struct uroce_flow *flow,
			struct uroce_sequence *sequence);
/* Call it after both of the flow's sequences have ended. */
void uroce_flow_reclassify_reordered(struct uroce_analysis *analysis, struct uroce_flow *flow);

/* requests.c */

/* The flow's QP has been connected again, so its next request starts a new sequence. */
void uroce_flow_restart(struct uroce_flow *flow);
void uroce_flow_request(struct uroce_analysis *analysis, struct uroce_flow *flow,
			const struct uroce_dissection *dissection, bool has_older_ip_id);
void uroce_flow_response(struct uroce_analysis *analysis, struct uroce_flow *flow,
			 const struct uroce_dissection *dissection, bool has_older_ip_id);

/* pairing.c */

/* Finds or creates the host pair of the key's two addresses. Returns NULL at the limit. */
struct uroce_host_pair *uroce_host_pair_of(struct uroce_analysis *analysis,
					   const struct uroce_hash_key *key);
/* Creates a flow, which takes the place of any with that key. Returns NULL at the limit. */
struct uroce_flow *uroce_flow_create(struct uroce_analysis *analysis,
				     const struct uroce_hash_key *key);
void uroce_flow_pair(struct uroce_flow *one, struct uroce_flow *other);
/* `flow` has carried a response. Looks for the flow that carried the request, and pairs them. */
void uroce_flow_find_partner(struct uroce_flow *flow, uint32_t wire_psn);
/* UC has no responses, so this pairs a UC flow by its UDP source port alone. */
void uroce_flow_guess_partner(struct uroce_flow *flow);
/*
 * Whether the responses in the flow's partner cannot belong to another flow. Call it after the last
 * frame.
 */
bool uroce_flow_partner_is_certain(struct uroce_analysis *analysis, const struct uroce_flow *flow);

/* cm_connection.c */

void uroce_cm_connection_input(struct uroce_analysis *analysis, const struct uroce_hash_key *key,
			       const struct uroce_dissection *dissection);

#endif
