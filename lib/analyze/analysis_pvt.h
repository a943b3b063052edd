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
#include "analyze/unwrap.h"
#include "base/compiler.h"
#include "base/limits.h"
#include "wire/aeth.h"
#include "wire/psn.h"

/* A packet that is later than this was resent, and not merely overtaken. */
#define UROCE_LONGEST_REORDER_NS UROCE_MS
/* A jump further than this is a QP that has been connected anew. */
#define UROCE_LONGEST_JUMP (1 << 20)
/* So is one that starts from its first PSN again, after this silence. */
#define UROCE_RECONNECTION_NS UROCE_SECOND
#define UROCE_LEAST_MTU 256
/* Of a READ whose RETH was cut off. */
#define UROCE_UNKNOWN_LENGTH UINT32_MAX

enum uroce_key_kind {
	UROCE_KEY_TRACE,
	UROCE_KEY_PAIRING,
	UROCE_KEY_EXCHANGE,
};

void *uroce_keyed_find(const struct uroce_analysis *analysis, const struct uroce_key *key);
/* Zeroed but for its key. It hides any other of that key. NULL if there is no memory. */
void *uroce_keyed_create(struct uroce_analysis *analysis, const struct uroce_key *key, size_t size);

static inline struct uroce_key
uroce_key_reversed(const struct uroce_key *key, enum uroce_key_kind kind, uint32_t number)
{
	return (struct uroce_key){key->dest, key->source, kind, number};
}

void uroce_evidence_add(struct uroce_evidence *evidence, uint64_t count, uint64_t frame);

/* `trace` may be NULL. */
static inline void
uroce_tally_at(struct uroce_analysis *analysis, struct uroce_trace *trace, enum uroce_tally tally,
	       uint64_t count, uint64_t frame)
{
	if (trace != NULL)
		trace->tallies[tally] += count;
	uroce_evidence_add(&analysis->tallies[tally], count, frame);
}

/* Once, for the frame at hand. */
static inline void
uroce_tally(struct uroce_analysis *analysis, struct uroce_trace *trace, enum uroce_tally tally)
{
	uroce_tally_at(analysis, trace, tally, 1, analysis->frames);
}

/* For each frame of `evidence`. */
void uroce_tally_evidence(struct uroce_analysis *analysis, struct uroce_trace *trace,
			  enum uroce_tally tally, const struct uroce_evidence *evidence);
/* Takes one back, that later packets have shown to be misjudged. */
void uroce_tally_retract(struct uroce_analysis *analysis, struct uroce_trace *trace,
			 enum uroce_tally tally);

/* The PSNs of a READ. */
static inline uint32_t
uroce_span_at(uint32_t length, uint32_t mtu)
{
	return length > UROCE_MAX_MESSAGE ? 1 : uroce_psn_count(length, __builtin_ctz(mtu));
}

/* 0 while neither direction has shown it. */
static inline uint32_t
uroce_known_mtu(const struct uroce_trace *trace)
{
	return trace->mtu != 0 || trace->partner == NULL ? trace->mtu : trace->partner->mtu;
}

/* Whether its payload is one MTU, as that of every packet but a message's last is. */
static inline bool
uroce_shows_mtu(const struct uroce_packet *pkt)
{
	uint32_t len = pkt->hdr.payload_len;

	return !(pkt->info->flags & UROCE_F_LAST) && len >= UROCE_LEAST_MTU &&
	       len <= UROCE_MAX_MTU && (len & (len - 1)) == 0;
}

/* Times in a capture can run backwards. */
static inline uint64_t
uroce_since(const struct uroce_analysis *analysis, uint64_t then_ns)
{
	return analysis->now_ns > then_ns ? analysis->now_ns - then_ns : 0;
}

static inline void
uroce_plot_point(const struct uroce_analysis *analysis, const struct uroce_trace *trace,
		 const struct uroce_sequence *sequence, enum uroce_point kind, uint32_t psn)
{
	if (analysis->on_point != NULL)
		analysis->on_point(analysis->arg, trace, kind,
				   uroce_since(analysis, analysis->first_ns),
				   (int32_t)(psn - sequence->first));
}

/* sequence.c */

enum uroce_arrival {
	UROCE_ARRIVED_NEW,
	UROCE_ARRIVED_LATE,
	UROCE_ARRIVED_MENDING, /* resent, and seen for the first time */
	UROCE_ARRIVED_AGAIN,
};

/* Makes room for one more in an array, within `most` and the budget of all. */
bool uroce_make_room(struct uroce_analysis *analysis, void *array, size_t size, uint16_t count,
		     uint16_t *room, uint16_t most);
/* The whole PSN of a packet. If it starts the sequence, or starts it anew, that is `high`. */
uint32_t uroce_sequence_locate(struct uroce_analysis *analysis, struct uroce_trace *trace,
			       struct uroce_sequence *sequence, uint32_t wire_psn);
/* Notes a hole, which is after all the others. */
void uroce_sequence_skip(struct uroce_analysis *analysis, struct uroce_trace *trace,
			 struct uroce_sequence *sequence, uint32_t from, uint32_t to);
/* Counts a packet of `span` PSNs. `overtaken` if its IP header proves that it left in its turn. */
enum uroce_arrival uroce_sequence_take(struct uroce_analysis *analysis, struct uroce_trace *trace,
				       struct uroce_sequence *sequence, uint32_t psn, uint32_t span,
				       bool overtaken);
/* The receiver has asked for these again. Returns whether any is in a hole. */
bool uroce_sequence_ask(struct uroce_sequence *sequence, uint32_t from, uint32_t to);
/* The receiver has had all before `psn`. */
void uroce_sequence_confirm(struct uroce_analysis *analysis, struct uroce_trace *trace,
			    struct uroce_sequence *sequence, uint32_t psn);
/* Nothing more will be heard of its holes. */
void uroce_sequence_end(struct uroce_analysis *analysis, struct uroce_trace *trace,
			struct uroce_sequence *sequence);
/* After both of its sequences have ended. */
void uroce_trace_settle(struct uroce_analysis *analysis, struct uroce_trace *trace);

/* requests.c */

/* Its QP has been connected anew, so its next request starts its PSNs again. */
void uroce_trace_restart(struct uroce_trace *trace);
void uroce_trace_request(struct uroce_analysis *analysis, struct uroce_trace *trace,
			 const struct uroce_sighting *sighting, bool overtaken);
void uroce_trace_response(struct uroce_analysis *analysis, struct uroce_trace *trace,
			  const struct uroce_sighting *sighting, bool overtaken);

/* pairing.c */

/* Those of the key's two addresses, made if need be. NULL past the limit. */
struct uroce_pairing *uroce_pairing_of(struct uroce_analysis *analysis,
				       const struct uroce_key *key);
/* A new flow, which takes the place of any of that key. NULL past the limit. */
struct uroce_trace *uroce_trace_create(struct uroce_analysis *analysis,
				       const struct uroce_key *key);
void uroce_traces_pair(struct uroce_trace *one, struct uroce_trace *other);
/* Looks for the flow whose request has had this response. */
void uroce_trace_find_partner(struct uroce_trace *trace, uint32_t wire_psn);
/* For a flow that has had no response: looks for one whose source port says that they belong. */
void uroce_trace_guess_partner(struct uroce_trace *trace);
/* After the last frame: whether its partner's responses cannot be another flow's. */
bool uroce_trace_has_sure_partner(struct uroce_analysis *analysis, const struct uroce_trace *trace);

/* exchange.c */

void uroce_exchange_input(struct uroce_analysis *analysis, const struct uroce_key *key,
			  const struct uroce_sighting *sighting);

#endif
