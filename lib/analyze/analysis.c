/* SPDX-License-Identifier: BSD-3-Clause */

/* Sorts frames into flows, and counts what needs no PSNs. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "analyze/conformance.h"
#include "base/error.h"
#include "cm/message.h"
#include "wire/gid.h"
#include "wire/icrc.h"
#include "wire/parse.h"

#define BUCKETS (1 << 16)
#define RECENT_FRAMES (1 << 14)
/* How far apart the copies of a frame may be: from two places, and from one. */
#define COPY_NS UROCE_SECOND
#define ECHO_NS (50 * UROCE_US)

struct uroce_lookups {
	struct uroce_keyed *buckets[BUCKETS];
	struct recent {
		uint64_t fingerprint, vantage, time_ns;
	} recent[RECENT_FRAMES];
};

/* The seed differs from run to run, so that no capture can be made to fill one bucket. */
static struct uroce_keyed **
bucket_of(const struct uroce_analysis *analysis, const struct uroce_key *key)
{
	return &analysis->lookups->buckets[XXH3_64bits_withSeed(key, sizeof(*key),
								(uintptr_t)analysis->lookups) %
					   BUCKETS];
}

void *
uroce_keyed_find(const struct uroce_analysis *analysis, const struct uroce_key *key)
{
	struct uroce_keyed *keyed = *bucket_of(analysis, key);

	while (keyed != NULL && memcmp(&keyed->key, key, sizeof(*key)) != 0)
		keyed = keyed->next;
	return keyed;
}

void *
uroce_keyed_create(struct uroce_analysis *analysis, const struct uroce_key *key, size_t size)
{
	struct uroce_keyed *keyed = calloc(1, size), **place = bucket_of(analysis, key);

	if (keyed == NULL)
		return NULL;
	while (*place != NULL && memcmp(&(*place)->key, key, sizeof(*key)) != 0)
		place = &(*place)->next;
	*keyed = (struct uroce_keyed){*place != NULL ? (*place)->next : NULL, *key};
	return *place = keyed;
}

void
uroce_evidence_add(struct uroce_evidence *evidence, uint64_t count, uint64_t frame)
{
	unsigned int at = evidence->frame_count;

	evidence->count += count;
	while (at != 0 && evidence->frames[at - 1] > frame)
		at--;
	if (at == UROCE_EVIDENCE_FRAMES || (at != 0 && evidence->frames[at - 1] == frame))
		return;
	evidence->frame_count += evidence->frame_count < UROCE_EVIDENCE_FRAMES;
	memmove(&evidence->frames[at + 1], &evidence->frames[at],
		(evidence->frame_count - 1 - at) * sizeof(*evidence->frames));
	evidence->frames[at] = frame;
}

void
uroce_tally_evidence(struct uroce_analysis *analysis, struct uroce_trace *trace,
		     enum uroce_tally tally, const struct uroce_evidence *evidence)
{
	for (unsigned int i = 0; i < evidence->frame_count; i++)
		uroce_tally_at(analysis, trace, tally, i == 0 ? evidence->count : 0,
			       evidence->frames[i]);
}

void
uroce_tally_retract(struct uroce_analysis *analysis, struct uroce_trace *trace,
		    enum uroce_tally tally)
{
	struct uroce_evidence *evidence = &analysis->tallies[tally];

	trace->tallies[tally]--;
	evidence->count--;
	evidence->frame_count = UROCE_MIN(evidence->frame_count, evidence->count);
}

struct uroce_analysis *
uroce_analysis_create(void)
{
	struct uroce_analysis *analysis = calloc(1, sizeof(*analysis));

	if (analysis == NULL ||
	    (analysis->lookups = calloc(1, sizeof(*analysis->lookups))) == NULL) {
		free(analysis);
		return uroce_fail_null(ENOMEM, "no memory for an analysis");
	}
	STAILQ_INIT(&analysis->traces);
	STAILQ_INIT(&analysis->pairings);
	STAILQ_INIT(&analysis->exchanges);
	return analysis;
}

/* Of all that no hop changes, but for the payload. */
static uint64_t
fingerprint_of(const struct uroce_key *key, const struct uroce_packet *pkt, uint16_t ip_id)
{
	const uint32_t fields[] = {pkt->hdr.psn,     pkt->hdr.opcode << 8 | pkt->hdr.syndrome,
				   pkt->covered_len, pkt->hdr.msn,
				   pkt->hdr.src_qpn, ip_id};

	return XXH3_64bits_withSeed(fields, sizeof(fields), XXH3_64bits(key, sizeof(*key)));
}

/* Two frames from one place are cut alike, so what they carry can tell them apart. */
static uint64_t
with_contents(uint64_t fingerprint, const struct uroce_sighting *sighting)
{
	const struct uroce_packet *pkt = &sighting->pkt;
	uint32_t start = uroce_network_len(pkt->framing) + UROCE_BTH_LEN;

	/* The ICRC stands for all of it. */
	if (uroce_sighting_is_whole(sighting))
		start = pkt->covered_len;
	return XXH3_64bits_withSeed(pkt->network + start, sighting->captured - start, fingerprint);
}

/* 'tcpdump -i any' sees a frame on each interface that it crosses, and so do several mirrors. */
static bool
was_seen_elsewhere(struct uroce_analysis *analysis, uint64_t fingerprint, uint64_t vantage)
{
	struct recent *recent = &analysis->lookups->recent[fingerprint % RECENT_FRAMES];

	if (recent->fingerprint == fingerprint && recent->vantage != vantage &&
	    uroce_since(analysis, recent->time_ns) < COPY_NS)
		return true;
	*recent = (struct recent){fingerprint, vantage, analysis->now_ns};
	return false;
}

/* Copies that nothing tells apart are known by coming at once, for most of a flow's packets. */
static bool
is_echo(const struct uroce_analysis *analysis, struct uroce_trace *trace, uint64_t fingerprint)
{
	bool echo = fingerprint == trace->last_fingerprint && trace->service != UROCE_CNP &&
		    trace->service != UROCE_UD && uroce_since(analysis, trace->last_ns) < ECHO_NS &&
		    2 * (trace->echoes + 1) > trace->packets && !trace->prompted;

	trace->echoes += echo;
	trace->last_fingerprint = fingerprint;
	return echo;
}

/* A switch goes by the tag or by the DSCP, and the one that is 0 was probably left unset. */
static uint8_t
priorities_of(const struct uroce_packet *pkt, uint8_t dscp)
{
	uint8_t both = 1 << pkt->priority | 1 << dscp / 8;

	return both != 1 ? both & ~1 : both;
}

static void
describe(const struct uroce_analysis *analysis, struct uroce_trace *trace,
	 const struct uroce_packet *pkt)
{
	if (trace->packets++ == 0) {
		trace->first_frame = analysis->frames;
		trace->first_ns = analysis->now_ns;
		trace->framing = pkt->framing;
		trace->vlan = pkt->vlan;
	}
	trace->last_ns = analysis->now_ns;
	if (pkt->info->op == UROCE_OP_CNP)
		return;
	trace->service = pkt->info->service;
	if (pkt->framing != UROCE_FRAMING_GRH)
		trace->source_port =
			uroce_get16(pkt->network + uroce_network_len(pkt->framing) - UROCE_UDP_LEN);
	if (pkt->info->op != UROCE_OP_ACK || trace->priorities == 0)
		trace->dscp =
			uroce_traffic_class(pkt->network, pkt->framing == UROCE_FRAMING_IPV4) >> 2;
	if (pkt->info->op != UROCE_OP_ACK)
		trace->priorities |= priorities_of(pkt, trace->dscp);
}

static void
count_congestion(struct uroce_analysis *analysis, struct uroce_trace *trace,
		 const struct uroce_packet *pkt)
{
	struct uroce_pairing *hosts = trace->hosts;

	if (pkt->info->op == UROCE_OP_CNP) {
		uroce_tally(analysis, trace, UROCE_TALLY_CNP);
		hosts->has_cnps = true;
		if (hosts->back != NULL)
			hosts->back->marks.count = 0;
	} else if (pkt->congested && pkt->framing != UROCE_FRAMING_GRH) {
		uroce_tally(analysis, trace, UROCE_TALLY_MARK);
		/* No CNP is owed for an ACK. */
		if (pkt->info->op == UROCE_OP_ACK)
			return;
		hosts->marks.last_ns = analysis->now_ns;
		if (hosts->marks.count++ == 0) {
			hosts->marks.first_frame = analysis->frames;
			hosts->marks.first_ns = analysis->now_ns;
		}
	}
}

/*
 * The headers of a damaged packet may be what is damaged, so they are believed only if they are
 * those expected; or if most packets are so, as behind address translation.
 */
static bool
is_believed(const struct uroce_analysis *analysis, const struct uroce_trace *trace,
	    const struct uroce_packet *pkt)
{
	const struct uroce_sequence *sequence;

	if (2 * analysis->tallies[UROCE_TALLY_BAD_ICRC].count >
	    analysis->tallies[UROCE_TALLY_ROCE].count)
		return true;
	if (trace == NULL || pkt->info->service != trace->service || pkt->info->op == UROCE_OP_ACK)
		return false;
	sequence = pkt->info->flags & UROCE_F_RESPONSE ? &trace->answers : &trace->requests;
	return pkt->hdr.psn == (sequence->next & UROCE_PSN_MASK);
}

static void
follow(struct uroce_analysis *analysis, struct uroce_trace *trace,
       const struct uroce_sighting *sighting, uint16_t ip_id)
{
	const struct uroce_packet *pkt = &sighting->pkt;
	/* ConnectX and Linux count the ID up from frame to frame. */
	bool overtaken =
		ip_id != 0 && trace->last_ip_id != 0 && (int16_t)(ip_id - trace->last_ip_id) < 0;

	describe(analysis, trace, pkt);
	count_congestion(analysis, trace, pkt);
	if (pkt->info->op == UROCE_OP_CNP)
		return;
	trace->last_ip_id = ip_id;
	if (pkt->info->service == UROCE_UD) {
		/* Its PSNs are shared among all of the sender's destinations, and show nothing. */
		trace->source_qpn = pkt->hdr.src_qpn;
		trace->bytes += pkt->hdr.payload_len;
	} else if (pkt->info->flags & UROCE_F_RESPONSE) {
		uroce_trace_response(analysis, trace, sighting, overtaken);
	} else {
		uroce_trace_request(analysis, trace, sighting, overtaken);
	}
}

static void
add_roce(struct uroce_analysis *analysis, struct uroce_sighting *sighting)
{
	const struct uroce_packet *pkt = &sighting->pkt;
	uint16_t ip_id =
		pkt->framing == UROCE_FRAMING_IPV4 ? uroce_get16(pkt->network + UROCE_IPV4_ID) : 0;
	struct uroce_key key = {.kind = UROCE_KEY_TRACE, .number = pkt->hdr.dest_qpn};
	struct uroce_trace *trace;
	uint64_t fingerprint, contents;

	uroce_packet_gids(pkt, &key.source, &key.dest);
	trace = uroce_keyed_find(analysis, &key);
	sighting->has_bad_icrc = uroce_sighting_is_whole(sighting) && !uroce_icrc_ok(pkt);
	if (!uroce_sighting_is_whole(sighting)) {
		uroce_tally(analysis, NULL, UROCE_TALLY_UNCHECKED);
	} else if (sighting->has_bad_icrc) {
		uroce_tally(analysis, trace, UROCE_TALLY_BAD_ICRC);
		if (!is_believed(analysis, trace, pkt))
			return;
	}
	fingerprint = fingerprint_of(&key, pkt, ip_id);
	contents = with_contents(fingerprint, sighting);
	if (was_seen_elsewhere(analysis, fingerprint, sighting->vantage) ||
	    (trace != NULL && is_echo(analysis, trace, contents))) {
		uroce_tally(analysis, NULL, UROCE_TALLY_COPY);
	} else if (key.number == UROCE_GSI_QPN && pkt->info->service == UROCE_UD) {
		uroce_exchange_input(analysis, &key, sighting);
	} else if (trace != NULL || (trace = uroce_trace_create(analysis, &key)) != NULL) {
		trace->last_fingerprint = contents;
		follow(analysis, trace, sighting, ip_id);
	} else {
		uroce_tally(analysis, NULL, UROCE_TALLY_UNFOLLOWED);
	}
}

static void
add_pause(struct uroce_analysis *analysis, uint16_t paused)
{
	uroce_tally(analysis, NULL,
		    paused & UROCE_PAUSED_LINK ? UROCE_TALLY_LINK_PAUSE : UROCE_TALLY_PAUSE);
	for (size_t priority = 0; priority < UROCE_DIM(analysis->pauses); priority++)
		analysis->pauses[priority] += paused >> priority & 1;
}

void
uroce_analysis_add(struct uroce_analysis *analysis, const struct uroce_captured *frame)
{
	struct uroce_sighting sighting;
	enum uroce_sighting_kind kind = uroce_unwrap(frame, &sighting);

	if (analysis->frames++ == 0)
		analysis->first_ns = frame->time_ns;
	analysis->now_ns = frame->time_ns;
	analysis->last_ns = UROCE_MAX(analysis->last_ns, frame->time_ns);
	if (frame->captured < frame->len &&
	    (analysis->least_snap == 0 || frame->captured < analysis->least_snap))
		analysis->least_snap = frame->captured;
	if (kind == UROCE_SAW_ROCE || kind == UROCE_SAW_STUB)
		uroce_tally(analysis, NULL, UROCE_TALLY_ROCE);

	switch (kind) {
	case UROCE_SAW_ROCE:
		add_roce(analysis, &sighting);
		break;
	case UROCE_SAW_STUB:
		uroce_tally(analysis, NULL, UROCE_TALLY_UNCHECKED);
		uroce_tally(analysis, NULL, UROCE_TALLY_UNFOLLOWED);
		break;
	case UROCE_SAW_PAUSE:
		add_pause(analysis, sighting.paused);
		break;
	case UROCE_SAW_FRAGMENT:
		uroce_tally(analysis, NULL, UROCE_TALLY_FRAGMENT);
		break;
	case UROCE_SAW_MALFORMED:
		uroce_tally(analysis, NULL, UROCE_TALLY_MALFORMED);
		break;
	case UROCE_SAW_UNKNOWN_LINK:
		analysis->unknown_link_frames++;
		analysis->unknown_link_type = frame->link_type;
		break;
	case UROCE_SAW_OTHER:
		break;
	}
}

void
uroce_analysis_finish(struct uroce_analysis *analysis)
{
	struct uroce_trace *trace;

	STAILQ_FOREACH(trace, &analysis->traces, link) {
		uroce_sequence_end(analysis, trace, &trace->requests);
		uroce_sequence_end(analysis, trace, &trace->answers);
		uroce_trace_settle(analysis, trace);
		uroce_trace_guess_partner(trace);
	}
	STAILQ_FOREACH(trace, &analysis->traces, link) {
		if (trace->conformance == NULL)
			continue;
		uroce_unexpected_settle(analysis, trace);
		uroce_reuse_settle(analysis, trace, NULL);
	}
}

#define FREE_ALL(list, release) \
	while (!STAILQ_EMPTY(list)) { \
		void *first = STAILQ_FIRST(list); \
\
		STAILQ_REMOVE_HEAD(list, link); \
		release(first); \
	}

static void
free_trace(struct uroce_trace *trace)
{
	free(trace->requests.holes);
	free(trace->answers.holes);
	free(trace->owed);
	if (trace->conformance != NULL)
		free(trace->conformance->requests);
	free(trace->conformance);
	free(trace);
}

void
uroce_analysis_destroy(struct uroce_analysis *analysis)
{
	FREE_ALL(&analysis->traces, free_trace)
	FREE_ALL(&analysis->pairings, free)
	FREE_ALL(&analysis->exchanges, free)
	free(analysis->lookups);
	free(analysis);
}

const char *
uroce_tally_name(enum uroce_tally tally)
{
#define KEY(name, key) #key,
	static const char *const keys[] = {UROCE_FLOW_TALLIES(KEY) UROCE_CAPTURE_TALLIES(KEY)};
#undef KEY

	return keys[tally];
}

struct uroce_trace_text
uroce_trace_text(const struct uroce_trace *trace)
{
	const struct uroce_key *key = &trace->keyed.key;
	struct uroce_trace_text out;

	snprintf(out.text, sizeof(out.text), "%s -> %s QP %#x", uroce_gid_text(&key->source).text,
		 uroce_gid_text(&key->dest).text, key->number);
	return out;
}
