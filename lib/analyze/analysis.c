/* SPDX-License-Identifier: BSD-3-Clause */

/* Sorts frames into flows, and counts the events that do not depend on PSNs. */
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
/* How far apart in time two copies of a frame may be: from two capture points, and from one. */
#define COPY_NS UROCE_SECOND
#define IMMEDIATE_COPY_NS (50 * UROCE_US)

struct uroce_hash_tables {
	struct uroce_hash_entry *buckets[BUCKETS];
	struct recent {
		uint64_t fingerprint, capture_point, time_ns;
	} recent[RECENT_FRAMES];
};

/* The seed differs from run to run, so that no capture can be made to fill one bucket. */
static struct uroce_hash_entry **
bucket_of(const struct uroce_analysis *analysis, const struct uroce_hash_key *key)
{
	return &analysis->tables->buckets[XXH3_64bits_withSeed(key, sizeof(*key),
							       (uintptr_t)analysis->tables) %
					  BUCKETS];
}

void *
uroce_hash_find(const struct uroce_analysis *analysis, const struct uroce_hash_key *key)
{
	struct uroce_hash_entry *entry = *bucket_of(analysis, key);

	while (entry != NULL && memcmp(&entry->key, key, sizeof(*key)) != 0)
		entry = entry->next;
	return entry;
}

void *
uroce_hash_create(struct uroce_analysis *analysis, const struct uroce_hash_key *key, size_t size)
{
	struct uroce_hash_entry *entry = calloc(1, size), **place = bucket_of(analysis, key);

	if (entry == NULL)
		return NULL;
	while (*place != NULL && memcmp(&(*place)->key, key, sizeof(*key)) != 0)
		place = &(*place)->next;
	*entry = (struct uroce_hash_entry){*place != NULL ? (*place)->next : NULL, *key};
	return *place = entry;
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
uroce_count_evidence(struct uroce_analysis *analysis, struct uroce_flow *flow,
		     enum uroce_capture_counter counter, const struct uroce_evidence *evidence)
{
	for (unsigned int i = 0; i < evidence->frame_count; i++)
		uroce_count_at(analysis, flow, counter, i == 0 ? evidence->count : 0,
			       evidence->frames[i]);
}

void
uroce_uncount(struct uroce_analysis *analysis, struct uroce_flow *flow,
	      enum uroce_capture_counter counter)
{
	struct uroce_evidence *evidence = &analysis->counters[counter];

	flow->counters[counter]--;
	evidence->count--;
	evidence->frame_count = UROCE_MIN(evidence->frame_count, evidence->count);
}

struct uroce_analysis *
uroce_analysis_create(void)
{
	struct uroce_analysis *analysis = calloc(1, sizeof(*analysis));

	if (analysis == NULL || (analysis->tables = calloc(1, sizeof(*analysis->tables))) == NULL) {
		free(analysis);
		return uroce_fail_null(ENOMEM, "no memory for an analysis");
	}
	STAILQ_INIT(&analysis->flows);
	STAILQ_INIT(&analysis->host_pairs);
	STAILQ_INIT(&analysis->connections);
	return analysis;
}

/* A hash of the header fields that no router changes. */
static uint64_t
fingerprint_of(const struct uroce_hash_key *key, const struct uroce_packet *pkt, uint16_t ip_id)
{
	const uint32_t fields[] = {pkt->hdr.psn,     pkt->hdr.opcode << 8 | pkt->hdr.syndrome,
				   pkt->covered_len, pkt->hdr.msn,
				   pkt->hdr.src_qpn, ip_id};

	return XXH3_64bits_withSeed(fields, sizeof(fields), XXH3_64bits(key, sizeof(*key)));
}

/*
 * Adds the captured contents to a fingerprint. That is valid only between frames from one capture
 * point, because only those are truncated alike.
 */
static uint64_t
with_contents(uint64_t fingerprint, const struct uroce_dissection *dissection)
{
	const struct uroce_packet *pkt = &dissection->pkt;
	uint32_t start = uroce_network_len(pkt->framing) + UROCE_BTH_LEN;

	/* The ICRC depends on all the contents, so it is enough to hash that. */
	if (uroce_dissection_is_whole(dissection))
		start = pkt->covered_len;
	return XXH3_64bits_withSeed(pkt->network + start, dissection->captured - start,
				    fingerprint);
}

/* 'tcpdump -i any' sees a frame on each interface that it crosses, and so do several mirrors. */
static bool
was_seen_elsewhere(struct uroce_analysis *analysis, uint64_t fingerprint, uint64_t capture_point)
{
	struct recent *recent = &analysis->tables->recent[fingerprint % RECENT_FRAMES];

	if (recent->fingerprint == fingerprint && recent->capture_point != capture_point &&
	    uroce_elapsed_ns(analysis, recent->time_ns) < COPY_NS)
		return true;
	*recent = (struct recent){fingerprint, capture_point, analysis->now_ns};
	return false;
}

/*
 * Some mirror ports deliver each frame twice, with nothing to tell the copies apart. They are
 * recognized because the copy follows at once, and does so for most of the flow's packets.
 */
static bool
is_immediate_copy(const struct uroce_analysis *analysis, struct uroce_flow *flow,
		  uint64_t fingerprint)
{
	bool is_copy = fingerprint == flow->last_fingerprint && flow->service != UROCE_CNP &&
		       flow->service != UROCE_UD &&
		       uroce_elapsed_ns(analysis, flow->last_ns) < IMMEDIATE_COPY_NS &&
		       2 * (flow->immediate_copies + 1) > flow->packets && !flow->resend_requested;

	flow->immediate_copies += is_copy;
	flow->last_fingerprint = fingerprint;
	return is_copy;
}

/*
 * The priorities that a switch may give a packet. A switch uses either the VLAN tag or the DSCP. If
 * just one of them gives priority 0, that one was probably left unset, and is ignored.
 */
static uint8_t
priorities_of(const struct uroce_packet *pkt, uint8_t dscp)
{
	uint8_t both = 1 << pkt->priority | 1 << dscp / 8;

	return both != 1 ? both & ~1 : both;
}

static void
describe(const struct uroce_analysis *analysis, struct uroce_flow *flow,
	 const struct uroce_packet *pkt)
{
	if (flow->packets++ == 0) {
		flow->first_frame = analysis->frames;
		flow->first_ns = analysis->now_ns;
		flow->framing = pkt->framing;
		flow->is_infiniband = analysis->is_infiniband;
		flow->vlan = pkt->vlan;
	}
	flow->last_ns = analysis->now_ns;
	if (pkt->info->op == UROCE_OP_CNP)
		return;
	flow->service = pkt->info->service;
	if (uroce_framing_is_ip(pkt->framing))
		flow->source_port =
			uroce_get16(pkt->network + uroce_network_len(pkt->framing) - UROCE_UDP_LEN);
	if (pkt->framing == UROCE_FRAMING_LRH)
		return;
	if (pkt->info->op != UROCE_OP_ACK || flow->priorities == 0)
		flow->dscp =
			uroce_traffic_class(pkt->network, pkt->framing == UROCE_FRAMING_IPV4) >> 2;
	if (pkt->info->op != UROCE_OP_ACK)
		flow->priorities |= priorities_of(pkt, flow->dscp);
}

static void
count_congestion(struct uroce_analysis *analysis, struct uroce_flow *flow,
		 const struct uroce_packet *pkt)
{
	struct uroce_host_pair *hosts = flow->hosts;

	if (pkt->info->op == UROCE_OP_CNP) {
		uroce_count(analysis, flow, UROCE_COUNT_CNP);
		hosts->has_cnps = true;
		if (hosts->reverse != NULL)
			hosts->reverse->marks.count = 0;
	} else if (pkt->congested && pkt->framing != UROCE_FRAMING_GRH) {
		uroce_count(analysis, flow, UROCE_COUNT_MARK);
		/* A marked ACK does not call for a CNP. */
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
 * Whether to follow a packet that has a bad ICRC. Its headers may be the corrupt part, so they are
 * trusted only if they are the ones expected next. They are also trusted if most packets have a bad
 * ICRC, as happens behind address translation.
 */
static bool
is_trusted(const struct uroce_analysis *analysis, const struct uroce_flow *flow,
	   const struct uroce_packet *pkt)
{
	const struct uroce_sequence *sequence;

	if (2 * analysis->counters[UROCE_COUNT_BAD_ICRC].count >
	    analysis->counters[UROCE_COUNT_ROCE].count)
		return true;
	if (flow == NULL || pkt->info->service != flow->service || pkt->info->op == UROCE_OP_ACK)
		return false;
	sequence = pkt->info->flags & UROCE_F_RESPONSE ? &flow->responses : &flow->requests;
	return pkt->hdr.psn == (sequence->next & UROCE_PSN_MASK);
}

static void
follow(struct uroce_analysis *analysis, struct uroce_flow *flow,
       const struct uroce_dissection *dissection, uint16_t ip_id)
{
	const struct uroce_packet *pkt = &dissection->pkt;
	/* ConnectX and Linux increment the IP ID with each frame. */
	bool has_older_ip_id =
		ip_id != 0 && flow->last_ip_id != 0 && (int16_t)(ip_id - flow->last_ip_id) < 0;

	describe(analysis, flow, pkt);
	count_congestion(analysis, flow, pkt);
	if (pkt->info->op == UROCE_OP_CNP)
		return;
	flow->last_ip_id = ip_id;
	if (pkt->info->service == UROCE_UD) {
		/* A UD QP has one sequence of PSNs for all destinations, so gaps mean nothing. */
		flow->source_qpn = pkt->hdr.src_qpn;
		flow->bytes += pkt->hdr.payload_len;
	} else if (pkt->info->flags & UROCE_F_RESPONSE) {
		uroce_flow_response(analysis, flow, dissection, has_older_ip_id);
	} else {
		uroce_flow_request(analysis, flow, dissection, has_older_ip_id);
	}
}

static void
add_roce(struct uroce_analysis *analysis, struct uroce_dissection *dissection)
{
	const struct uroce_packet *pkt = &dissection->pkt;
	uint16_t ip_id =
		pkt->framing == UROCE_FRAMING_IPV4 ? uroce_get16(pkt->network + UROCE_IPV4_ID) : 0;
	struct uroce_hash_key key = {.kind = UROCE_KEY_FLOW, .number = pkt->hdr.dest_qpn};
	struct uroce_flow *flow;
	uint64_t fingerprint, contents;

	uroce_packet_gids(pkt, &key.source, &key.dest);
	flow = uroce_hash_find(analysis, &key);
	analysis->is_infiniband = dissection->is_infiniband;
	dissection->has_bad_icrc = uroce_dissection_is_whole(dissection) &&
				   (!uroce_icrc_ok(pkt) || dissection->has_bad_vcrc);
	if (!uroce_dissection_is_whole(dissection)) {
		uroce_count(analysis, NULL, UROCE_COUNT_UNCHECKED);
	} else if (dissection->has_bad_icrc) {
		uroce_count(analysis, flow, UROCE_COUNT_BAD_ICRC);
		if (!is_trusted(analysis, flow, pkt))
			return;
	}
	fingerprint = fingerprint_of(&key, pkt, ip_id);
	contents = with_contents(fingerprint, dissection);
	if (was_seen_elsewhere(analysis, fingerprint, dissection->capture_point) ||
	    (flow != NULL && is_immediate_copy(analysis, flow, contents))) {
		uroce_count(analysis, NULL, UROCE_COUNT_COPY);
	} else if (key.number == UROCE_GSI_QPN && pkt->info->service == UROCE_UD) {
		uroce_cm_connection_input(analysis, &key, dissection);
	} else if (flow != NULL || (flow = uroce_flow_create(analysis, &key)) != NULL) {
		flow->last_fingerprint = contents;
		follow(analysis, flow, dissection, ip_id);
	} else {
		uroce_count(analysis, NULL, UROCE_COUNT_UNFOLLOWED);
	}
}

static void
add_pause(struct uroce_analysis *analysis, uint16_t paused)
{
	uroce_count(analysis, NULL,
		    paused & UROCE_PAUSED_LINK ? UROCE_COUNT_LINK_PAUSE : UROCE_COUNT_PAUSE);
	for (size_t priority = 0; priority < UROCE_DIM(analysis->pauses); priority++)
		analysis->pauses[priority] += paused >> priority & 1;
}

void
uroce_analysis_add(struct uroce_analysis *analysis, const struct uroce_captured *frame)
{
	struct uroce_dissection dissection;
	enum uroce_dissection_kind kind = uroce_dissect(frame, &dissection);

	if (analysis->frames++ == 0)
		analysis->first_ns = frame->time_ns;
	analysis->now_ns = frame->time_ns;
	analysis->last_ns = UROCE_MAX(analysis->last_ns, frame->time_ns);
	if (frame->captured < frame->len &&
	    (analysis->min_snap_len == 0 || frame->captured < analysis->min_snap_len))
		analysis->min_snap_len = frame->captured;
	if (kind == UROCE_DISSECTED_ROCE || kind == UROCE_DISSECTED_TRUNCATED)
		uroce_count(analysis, NULL, UROCE_COUNT_ROCE);

	switch (kind) {
	case UROCE_DISSECTED_ROCE:
		add_roce(analysis, &dissection);
		break;
	case UROCE_DISSECTED_TRUNCATED:
		uroce_count(analysis, NULL, UROCE_COUNT_UNCHECKED);
		uroce_count(analysis, NULL, UROCE_COUNT_UNFOLLOWED);
		break;
	case UROCE_DISSECTED_PAUSE:
		add_pause(analysis, dissection.paused);
		break;
	case UROCE_DISSECTED_FRAGMENT:
		uroce_count(analysis, NULL, UROCE_COUNT_FRAGMENT);
		break;
	case UROCE_DISSECTED_MALFORMED:
		uroce_count(analysis, NULL, UROCE_COUNT_MALFORMED);
		break;
	case UROCE_DISSECTED_UNKNOWN_LINK:
		analysis->unknown_link_frames++;
		analysis->unknown_link_type = frame->link_type;
		break;
	case UROCE_DISSECTED_OTHER:
		break;
	}
}

void
uroce_analysis_finish(struct uroce_analysis *analysis)
{
	struct uroce_flow *flow;

	STAILQ_FOREACH(flow, &analysis->flows, link) {
		uroce_sequence_end(analysis, flow, &flow->requests);
		uroce_sequence_end(analysis, flow, &flow->responses);
		uroce_flow_reclassify_reordered(analysis, flow);
		uroce_flow_guess_partner(flow);
	}
	STAILQ_FOREACH(flow, &analysis->flows, link) {
		if (flow->conformance == NULL)
			continue;
		uroce_unexpected_finish(analysis, flow);
		uroce_reuse_resolve(analysis, flow, NULL);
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
free_flow(struct uroce_flow *flow)
{
	free(flow->requests.holes);
	free(flow->responses.holes);
	free(flow->pending);
	if (flow->conformance != NULL)
		free(flow->conformance->requests);
	free(flow->conformance);
	free(flow);
}

void
uroce_analysis_destroy(struct uroce_analysis *analysis)
{
	FREE_ALL(&analysis->flows, free_flow)
	FREE_ALL(&analysis->host_pairs, free)
	FREE_ALL(&analysis->connections, free)
	free(analysis->tables);
	free(analysis);
}

const char *
uroce_capture_counter_name(enum uroce_capture_counter counter)
{
#define KEY(name, key) #key,
	static const char *const keys[] = {UROCE_FLOW_COUNTERS(KEY) UROCE_CAPTURE_COUNTERS(KEY)};
#undef KEY

	return keys[counter];
}

struct uroce_flow_text
uroce_flow_text(const struct uroce_flow *flow)
{
	const struct uroce_hash_key *key = &flow->entry.key;
	struct uroce_flow_text out;

	snprintf(out.text, sizeof(out.text), "%s -> %s QP %#x", uroce_gid_text(&key->source).text,
		 uroce_gid_text(&key->dest).text, key->number);
	return out;
}
