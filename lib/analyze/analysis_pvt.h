/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * What the parts of the analysis ask of one another.
 *
 *   analysis.c   frames to flows          requests.c   a requester's PSNs, and what answers them
 *   pairing.c    flows to connections     sequence.c   holes among PSNs
 *   exchange.c   the connection manager   conformance.h  protocol errors
 */

#ifndef UROCE_ANALYZE_ANALYSIS_PVT_H
#define UROCE_ANALYZE_ANALYSIS_PVT_H

#include "analyze/analysis.h"
#include "analyze/dissect.h"
#include "base/compiler.h"
#include "base/limits.h"
#include "wire/aeth.h"
#include "wire/psn.h"

/* A packet that is later than this was resent, and not merely overtaken. */
#define UROCE_MAX_REORDER_NS UROCE_MS
/* A jump further than this is a QP that has been connected anew. */
#define UROCE_MAX_PSN_JUMP (1 << 20)
/* So is one that starts from its first PSN again, after this silence. */
#define UROCE_RECONNECTION_NS UROCE_SECOND
#define UROCE_MIN_MTU 256
/* Of a READ whose RETH was cut off. */
#define UROCE_UNKNOWN_LENGTH UINT32_MAX

enum uroce_hash_key_kind {
	UROCE_KEY_FLOW,
	UROCE_KEY_HOST_PAIR,
	UROCE_KEY_CM_CONNECTION,
};

void *uroce_hash_find(const struct uroce_analysis *analysis, const struct uroce_hash_key *key);
/* Zeroed but for its key. It hides any other of that key. NULL if there is no memory. */
void *uroce_hash_create(struct uroce_analysis *analysis, const struct uroce_hash_key *key,
			size_t size);

static inline struct uroce_hash_key
uroce_hash_key_reversed(const struct uroce_hash_key *key, enum uroce_hash_key_kind kind,
			uint32_t number)
{
	return (struct uroce_hash_key){key->dest, key->source, kind, number};
}

void uroce_evidence_add(struct uroce_evidence *evidence, uint64_t count, uint64_t frame);

/* `flow` may be NULL. */
static inline void
uroce_count_at(struct uroce_analysis *analysis, struct uroce_flow *flow,
	       enum uroce_capture_counter counter, uint64_t count, uint64_t frame)
{
	if (flow != NULL)
		flow->counters[counter] += count;
	uroce_evidence_add(&analysis->counters[counter], count, frame);
}

/* Once, for the frame at hand. */
static inline void
uroce_count(struct uroce_analysis *analysis, struct uroce_flow *flow,
	    enum uroce_capture_counter counter)
{
	uroce_count_at(analysis, flow, counter, 1, analysis->frames);
}

/* For each frame of `evidence`. */
void uroce_count_evidence(struct uroce_analysis *analysis, struct uroce_flow *flow,
			  enum uroce_capture_counter counter,
			  const struct uroce_evidence *evidence);
/* Takes one back, that later packets have shown to be misjudged. */
void uroce_uncount(struct uroce_analysis *analysis, struct uroce_flow *flow,
		   enum uroce_capture_counter counter);

/* The PSNs of a READ. */
static inline uint32_t
uroce_read_psns(uint32_t length, uint32_t mtu)
{
	return length > UROCE_MAX_MESSAGE ? 1 : uroce_psn_count(length, __builtin_ctz(mtu));
}

/* 0 while neither direction has shown it. */
static inline uint32_t
uroce_known_mtu(const struct uroce_flow *flow)
{
	return flow->mtu != 0 || flow->partner == NULL ? flow->mtu : flow->partner->mtu;
}

/* Whether its payload is one MTU, as that of every packet but a message's last is. */
static inline bool
uroce_shows_mtu(const struct uroce_packet *pkt)
{
	uint32_t len = pkt->hdr.payload_len;

	return !(pkt->info->flags & UROCE_F_LAST) && len >= UROCE_MIN_MTU && len <= UROCE_MAX_MTU &&
	       (len & (len - 1)) == 0;
}

/* Times in a capture can run backwards. */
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

/* Makes room for one more in an array, within `max` and the budget of all. */
bool uroce_array_reserve(struct uroce_analysis *analysis, void *array, size_t size, uint16_t count,
			 uint16_t *capacity, uint16_t max);
/* The whole PSN of a packet. If it starts the sequence, or starts it anew, that is `high`. */
uint32_t uroce_sequence_locate(struct uroce_analysis *analysis, struct uroce_flow *flow,
			       struct uroce_sequence *sequence, uint32_t wire_psn);
/* Notes a hole, which is after all the others. */
void uroce_sequence_skip(struct uroce_analysis *analysis, struct uroce_flow *flow,
			 struct uroce_sequence *sequence, uint32_t from, uint32_t to);
/* Counts a packet of `psns` PSNs. `has_older_ip_id` if its IP header proves that it left in its
 * turn. */
enum uroce_arrival uroce_sequence_take(struct uroce_analysis *analysis, struct uroce_flow *flow,
				       struct uroce_sequence *sequence, uint32_t psn, uint32_t psns,
				       bool has_older_ip_id);
/* The receiver has asked for these again. Returns whether any is in a hole. */
bool uroce_sequence_request_resend(struct uroce_sequence *sequence, uint32_t from, uint32_t to);
/* The receiver has had all before `psn`. */
void uroce_sequence_confirm(struct uroce_analysis *analysis, struct uroce_flow *flow,
			    struct uroce_sequence *sequence, uint32_t psn);
/* Nothing more will be heard of its holes. */
void uroce_sequence_end(struct uroce_analysis *analysis, struct uroce_flow *flow,
			struct uroce_sequence *sequence);
/* After both of its sequences have ended. */
void uroce_flow_reclassify_reordered(struct uroce_analysis *analysis, struct uroce_flow *flow);

/* requests.c */

/* Its QP has been connected anew, so its next request starts its PSNs again. */
void uroce_flow_restart(struct uroce_flow *flow);
void uroce_flow_request(struct uroce_analysis *analysis, struct uroce_flow *flow,
			const struct uroce_dissection *dissection, bool has_older_ip_id);
void uroce_flow_response(struct uroce_analysis *analysis, struct uroce_flow *flow,
			 const struct uroce_dissection *dissection, bool has_older_ip_id);

/* pairing.c */

/* Those of the key's two addresses, made if need be. NULL past the limit. */
struct uroce_host_pair *uroce_host_pair_of(struct uroce_analysis *analysis,
					   const struct uroce_hash_key *key);
/* A new flow, which takes the place of any of that key. NULL past the limit. */
struct uroce_flow *uroce_flow_create(struct uroce_analysis *analysis,
				     const struct uroce_hash_key *key);
void uroce_flow_pair(struct uroce_flow *one, struct uroce_flow *other);
/* Looks for the flow whose request has had this response. */
void uroce_flow_find_partner(struct uroce_flow *flow, uint32_t wire_psn);
/* For a flow that has had no response: looks for one whose source port says that they belong. */
void uroce_flow_guess_partner(struct uroce_flow *flow);
/* After the last frame: whether its partner's responses cannot be another flow's. */
bool uroce_flow_partner_is_certain(struct uroce_analysis *analysis, const struct uroce_flow *flow);

/* exchange.c */

void uroce_cm_connection_input(struct uroce_analysis *analysis, const struct uroce_hash_key *key,
			       const struct uroce_dissection *dissection);

#endif
