/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Tracks the holes in a sequence of PSNs, and classifies each by what happens next.
 *
 *   lost        the receiver asks for it again
 *   missed      the receiver acknowledges it, or never asks: only the capture lacks it
 *   reordered   it fills soon, without having been asked for
 *   undecided   the capture ends too soon to tell, or the service is UC
 */
#include <stdlib.h>

#include "analyze/analysis_pvt.h"

#define MAX_HOLES 1024
#define MAX_TOTAL_CAPACITY (1 << 20)
#define LOSSES_PER_REORDERED 10

bool
uroce_array_reserve(struct uroce_analysis *analysis, void *array, size_t size, uint16_t count,
		    uint16_t *capacity, uint16_t max)
{
	uint16_t more = UROCE_MAX(*capacity, 4);
	void *entries;

	if (count < *capacity)
		return true;
	if (*capacity >= max || analysis->total_capacity + more > MAX_TOTAL_CAPACITY)
		return false;
	memcpy(&entries, array, sizeof(entries));
	if ((entries = reallocarray(entries, *capacity + more, size)) == NULL)
		return false;
	memcpy(array, &entries, sizeof(entries));
	analysis->total_capacity += more;
	*capacity += more;
	return true;
}

static void
remove_holes(struct uroce_sequence *sequence, unsigned int at, unsigned int count)
{
	sequence->hole_count -= count;
	if (count != 0)
		memmove(&sequence->holes[at], &sequence->holes[at + count],
			(sequence->hole_count - at) * sizeof(*sequence->holes));
}

/*
 * Counts a hole that was never filled. `in_doubt` says that a NAK or a resend might still have
 * come.
 */
static void
count_unfilled(struct uroce_analysis *analysis, struct uroce_flow *flow,
	       const struct uroce_hole *hole, bool in_doubt)
{
	enum uroce_capture_counter fate =
		in_doubt || flow->service == UROCE_UC ? UROCE_COUNT_UNDECIDED : UROCE_COUNT_MISSED;

	uroce_count_at(analysis, flow, hole->resend_requested ? UROCE_COUNT_LOST : fate,
		       hole->count, hole->frame);
}

void
uroce_sequence_end(struct uroce_analysis *analysis, struct uroce_flow *flow,
		   struct uroce_sequence *sequence)
{
	bool has_loss =
		flow->counters[UROCE_COUNT_LOST] + flow->counters[UROCE_COUNT_RETRANSMIT] != 0;

	for (unsigned int i = 0; i < sequence->hole_count; i++) {
		const struct uroce_hole *hole = &sequence->holes[i];
		/* A request that arrived would have been acknowledged. A response never is. */
		bool is_request = sequence == &flow->requests;
		bool is_recent = uroce_elapsed_ns(analysis, hole->time_ns) < UROCE_MAX_REORDER_NS;

		count_unfilled(analysis, flow, hole,
			       is_request ? is_recent || flow->partner != NULL
					  : is_recent && has_loss);
	}
	sequence->hole_count = 0;
}

uint32_t
uroce_sequence_locate(struct uroce_analysis *analysis, struct uroce_flow *flow,
		      struct uroce_sequence *sequence, uint32_t wire_psn)
{
	uint32_t psn = uroce_psn_near(sequence->high, wire_psn);

	if (sequence->started && abs((int32_t)(psn - sequence->high)) <= UROCE_MAX_PSN_JUMP)
		return psn;
	uroce_sequence_end(analysis, flow, sequence);
	/* Shift `first` too, so that a plot continues from where it was. */
	sequence->first = wire_psn - (sequence->high - sequence->first);
	sequence->high = sequence->next = wire_psn;
	sequence->started = true;
	sequence->resending = false;
	return wire_psn;
}

static void
insert_hole(struct uroce_analysis *analysis, struct uroce_flow *flow,
	    struct uroce_sequence *sequence, unsigned int at, const struct uroce_hole *hole)
{
	if (!uroce_array_reserve(analysis, &sequence->holes, sizeof(*hole), sequence->hole_count,
				 &sequence->hole_capacity, MAX_HOLES)) {
		/* Drop the oldest hole, which has had the longest time to be asked for. */
		count_unfilled(analysis, flow, at != 0 ? sequence->holes : hole, at == 0);
		if (at-- == 0)
			return;
		remove_holes(sequence, 0, 1);
	}
	memmove(&sequence->holes[at + 1], &sequence->holes[at],
		(sequence->hole_count++ - at) * sizeof(*hole));
	sequence->holes[at] = *hole;
}

void
uroce_sequence_skip(struct uroce_analysis *analysis, struct uroce_flow *flow,
		    struct uroce_sequence *sequence, uint32_t from, uint32_t to)
{
	/* One gap can span the responses to several requests, and counts once. */
	if (sequence->hole_count != 0) {
		struct uroce_hole *last = &sequence->holes[sequence->hole_count - 1];

		if (last->frame == analysis->frames && last->psn + last->count == from) {
			last->count += to - from;
			return;
		}
	}
	uroce_count(analysis, flow, UROCE_COUNT_GAP);
	uroce_plot_point(analysis, flow, sequence, UROCE_POINT_GAP, from);
	insert_hole(analysis, flow, sequence, sequence->hole_count,
		    &(struct uroce_hole){from, to - from, analysis->frames, analysis->now_ns});
}

/* The index of the first hole that ends after `psn`. */
static unsigned int
find(const struct uroce_sequence *sequence, uint32_t psn)
{
	unsigned int low = 0, high = sequence->hole_count;

	while (low < high) {
		unsigned int middle = (low + high) / 2;

		if (uroce_psn_before(psn,
				     sequence->holes[middle].psn + sequence->holes[middle].count))
			high = middle;
		else
			low = middle + 1;
	}
	return low;
}

/* Removes the packet's PSNs from their hole, and copies that to `*was`. False if there is none. */
static bool
fill(struct uroce_analysis *analysis, struct uroce_flow *flow, struct uroce_sequence *sequence,
     uint32_t psn, uint32_t psns, struct uroce_hole *was)
{
	unsigned int at = find(sequence, psn);
	struct uroce_hole after;

	if (at == sequence->hole_count || uroce_psn_before(psn, sequence->holes[at].psn))
		return false;
	after = *was = sequence->holes[at];
	after.psn = psn + UROCE_MIN(psns, was->psn + was->count - psn);
	after.count = was->psn + was->count - after.psn;
	sequence->holes[at].count = psn - was->psn;
	if (psn == was->psn)
		remove_holes(sequence, at, 1);
	if (after.count != 0)
		insert_hole(analysis, flow, sequence, at + (psn != was->psn), &after);
	return true;
}

/*
 * In a flow with heavy loss, the few packets that seem reordered are really retransmissions by a
 * timer or a tail-loss probe. Recounts them so, unless IP IDs prove that the flow is reordered.
 */
void
uroce_flow_reclassify_reordered(struct uroce_analysis *analysis, struct uroce_flow *flow)
{
	uint64_t late = flow->counters[UROCE_COUNT_REORDERED];

	if (flow->proven_reordered != 0 ||
	    late * LOSSES_PER_REORDERED > flow->counters[UROCE_COUNT_LOST])
		return;
	while (late-- != 0) {
		uroce_uncount(analysis, flow, UROCE_COUNT_REORDERED);
		uroce_count(analysis, flow, UROCE_COUNT_LOST);
		uroce_count(analysis, flow, UROCE_COUNT_RETRANSMIT);
	}
}

/* A duplicate may show that the latest packet to fill a hole was misjudged. Recounts it if so. */
static void
reconsider(struct uroce_analysis *analysis, struct uroce_flow *flow,
	   struct uroce_sequence *sequence, uint32_t psn)
{
	enum uroce_capture_counter counted_as = sequence->filled.counted_as;

	if (uroce_elapsed_ns(analysis, sequence->filled.time_ns) >= UROCE_MAX_REORDER_NS)
		return;
	if (counted_as == UROCE_COUNT_REORDERED && psn == sequence->filled.psn + 1 &&
	    psn == sequence->next) {
		/* The sender is going back N, on a NAK that is not in the capture. */
		uroce_uncount(analysis, flow, UROCE_COUNT_REORDERED);
		uroce_count(analysis, flow, UROCE_COUNT_LOST);
		uroce_count(analysis, flow, UROCE_COUNT_RETRANSMIT);
		sequence->resending = true;
	} else if (counted_as == UROCE_COUNT_LOST && psn == sequence->filled.psn) {
		/*
		 * This is the retransmission, so the packet that filled the hole was the original.
		 */
		uroce_uncount(analysis, flow, UROCE_COUNT_LOST);
		uroce_uncount(analysis, flow, UROCE_COUNT_RETRANSMIT);
		uroce_count(analysis, flow, UROCE_COUNT_REORDERED);
	} else {
		return;
	}
	sequence->filled.counted_as = UROCE_COUNT_KINDS;
}

static enum uroce_arrival
take_old(struct uroce_analysis *analysis, struct uroce_flow *flow, struct uroce_sequence *sequence,
	 uint32_t psn, uint32_t psns, bool has_older_ip_id)
{
	bool in_a_run = sequence->resending && psn == sequence->next, is_recent, is_late;
	struct uroce_hole hole;

	if (!fill(analysis, flow, sequence, psn, psns, &hole)) {
		if (flow->service == UROCE_UC)
			return UROCE_ARRIVED_DUPLICATE;
		reconsider(analysis, flow, sequence, psn);
		uroce_count(analysis, flow, UROCE_COUNT_RETRANSMIT);
		return UROCE_ARRIVED_DUPLICATE;
	}
	is_recent = uroce_elapsed_ns(analysis, hole.time_ns) < UROCE_MAX_REORDER_NS;
	/* A NAK asks for every later PSN too, and the first packets resent can be lost again. */
	hole.resend_requested |= sequence == &flow->requests && flow->has_nak_psn &&
				 uroce_psn_before(flow->nak_psn, psn);
	is_late = flow->service == UROCE_UC ||
		  (is_recent && (has_older_ip_id || (!hole.resend_requested && !in_a_run &&
						     sequence->resent_frame < hole.frame)));
	flow->proven_reordered += is_recent && has_older_ip_id;
	sequence->filled.psn = psn;
	sequence->filled.time_ns = analysis->now_ns;
	sequence->filled.counted_as = is_late ? UROCE_COUNT_REORDERED : UROCE_COUNT_LOST;
	uroce_count_at(analysis, flow, sequence->filled.counted_as, 1, hole.frame);
	if (!is_recent || in_a_run || has_older_ip_id)
		sequence->filled.counted_as = UROCE_COUNT_KINDS;
	if (is_late)
		return UROCE_ARRIVED_REORDERED;
	uroce_count(analysis, flow, UROCE_COUNT_RETRANSMIT);
	return UROCE_ARRIVED_RESENT;
}

enum uroce_arrival
uroce_sequence_take(struct uroce_analysis *analysis, struct uroce_flow *flow,
		    struct uroce_sequence *sequence, uint32_t psn, uint32_t psns,
		    bool has_older_ip_id)
{
	enum uroce_arrival arrival = UROCE_ARRIVED_NEW;

	if (uroce_psn_before(psn, sequence->high))
		arrival = take_old(analysis, flow, sequence, psn, psns, has_older_ip_id);
	else
		sequence->high = psn + psns;
	sequence->next = psn + psns;
	sequence->resending = arrival >= UROCE_ARRIVED_RESENT;
	if (sequence->resending)
		sequence->resent_frame = analysis->frames;
	uroce_plot_point(analysis, flow, sequence,
			 sequence->resending ? UROCE_POINT_RESENT : UROCE_POINT_SENT, psn);
	return arrival;
}

bool
uroce_sequence_request_resend(struct uroce_sequence *sequence, uint32_t from, uint32_t to)
{
	unsigned int first = find(sequence, from), at = first;

	for (; at < sequence->hole_count && uroce_psn_before(sequence->holes[at].psn, to); at++)
		sequence->holes[at].resend_requested = true;
	/* The packet is asked for again, so its next copy says nothing about the last one. */
	if (sequence->filled.psn == from)
		sequence->filled.counted_as = UROCE_COUNT_KINDS;
	return at != first;
}

void
uroce_sequence_confirm(struct uroce_analysis *analysis, struct uroce_flow *flow,
		       struct uroce_sequence *sequence, uint32_t psn)
{
	unsigned int whole = find(sequence, psn);
	struct uroce_hole part;

	for (unsigned int i = 0; i < whole; i++)
		count_unfilled(analysis, flow, &sequence->holes[i], false);
	remove_holes(sequence, 0, whole);
	if (sequence->hole_count == 0 || !uroce_psn_before(sequence->holes[0].psn, psn))
		return;
	part = sequence->holes[0];
	part.count = psn - part.psn;
	count_unfilled(analysis, flow, &part, false);
	sequence->holes[0].psn = psn;
	sequence->holes[0].count -= part.count;
}
