/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The holes in a run of PSNs, and what became of each. One that is asked for again was lost. One
 * that the receiver confirms, or never asks for, was missed only by the capture. One that fills by
 * itself was reordered.
 */
#include <stdlib.h>

#include "analyze/analysis_pvt.h"

#define MOST_HOLES 1024
#define ROOM_FOR_ALL (1 << 20)
#define LOSSES_PER_DOUBT 10

bool
uroce_make_room(struct uroce_analysis *analysis, void *array, size_t size, uint16_t count,
		uint16_t *room, uint16_t most)
{
	uint16_t more = UROCE_MAX(*room, 4);
	void *entries;

	if (count < *room)
		return true;
	if (*room >= most || analysis->room_given + more > ROOM_FOR_ALL)
		return false;
	memcpy(&entries, array, sizeof(entries));
	if ((entries = reallocarray(entries, *room + more, size)) == NULL)
		return false;
	memcpy(array, &entries, sizeof(entries));
	analysis->room_given += more;
	*room += more;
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

/* For a hole that no packet has filled. `in_doubt` if its fate may still have been on its way. */
static void
give_up(struct uroce_analysis *analysis, struct uroce_trace *trace, const struct uroce_hole *hole,
	bool in_doubt)
{
	enum uroce_tally fate =
		in_doubt || trace->service == UROCE_UC ? UROCE_TALLY_UNDECIDED : UROCE_TALLY_MISSED;

	uroce_tally_at(analysis, trace, hole->asked_for ? UROCE_TALLY_LOST : fate, hole->count,
		       hole->frame);
}

void
uroce_sequence_end(struct uroce_analysis *analysis, struct uroce_trace *trace,
		   struct uroce_sequence *sequence)
{
	bool is_troubled =
		trace->tallies[UROCE_TALLY_LOST] + trace->tallies[UROCE_TALLY_RETRANSMIT] != 0;

	for (unsigned int i = 0; i < sequence->hole_count; i++) {
		const struct uroce_hole *hole = &sequence->holes[i];
		/* A request would have been confirmed, had it arrived; a response never is. */
		bool is_request = sequence == &trace->requests;
		bool is_recent = uroce_since(analysis, hole->time_ns) < UROCE_LONGEST_REORDER_NS;

		give_up(analysis, trace, hole,
			is_request ? is_recent || trace->partner != NULL
				   : is_recent && is_troubled);
	}
	sequence->hole_count = 0;
}

uint32_t
uroce_sequence_locate(struct uroce_analysis *analysis, struct uroce_trace *trace,
		      struct uroce_sequence *sequence, uint32_t wire_psn)
{
	uint32_t psn = uroce_psn_near(sequence->high, wire_psn);

	if (sequence->started && abs((int32_t)(psn - sequence->high)) <= UROCE_LONGEST_JUMP)
		return psn;
	uroce_sequence_end(analysis, trace, sequence);
	/* A plot goes on from where it was. */
	sequence->first = wire_psn - (sequence->high - sequence->first);
	sequence->high = sequence->next = wire_psn;
	sequence->started = true;
	sequence->resending = false;
	return wire_psn;
}

static void
insert_hole(struct uroce_analysis *analysis, struct uroce_trace *trace,
	    struct uroce_sequence *sequence, unsigned int at, const struct uroce_hole *hole)
{
	if (!uroce_make_room(analysis, &sequence->holes, sizeof(*hole), sequence->hole_count,
			     &sequence->hole_room, MOST_HOLES)) {
		/* The oldest has had the longest to be asked for. */
		give_up(analysis, trace, at != 0 ? sequence->holes : hole, at == 0);
		if (at-- == 0)
			return;
		remove_holes(sequence, 0, 1);
	}
	memmove(&sequence->holes[at + 1], &sequence->holes[at],
		(sequence->hole_count++ - at) * sizeof(*hole));
	sequence->holes[at] = *hole;
}

void
uroce_sequence_skip(struct uroce_analysis *analysis, struct uroce_trace *trace,
		    struct uroce_sequence *sequence, uint32_t from, uint32_t to)
{
	/* One gap can take in the responses to several requests. */
	if (sequence->hole_count != 0) {
		struct uroce_hole *last = &sequence->holes[sequence->hole_count - 1];

		if (last->frame == analysis->frames && last->psn + last->count == from) {
			last->count += to - from;
			return;
		}
	}
	uroce_tally(analysis, trace, UROCE_TALLY_GAP);
	uroce_plot_point(analysis, trace, sequence, UROCE_POINT_GAP, from);
	insert_hole(analysis, trace, sequence, sequence->hole_count,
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

/* Takes the packet's PSNs out of their hole, which `*was` describes. False if there is none. */
static bool
fill(struct uroce_analysis *analysis, struct uroce_trace *trace, struct uroce_sequence *sequence,
     uint32_t psn, uint32_t span, struct uroce_hole *was)
{
	unsigned int at = find(sequence, psn);
	struct uroce_hole after;

	if (at == sequence->hole_count || uroce_psn_before(psn, sequence->holes[at].psn))
		return false;
	after = *was = sequence->holes[at];
	after.psn = psn + UROCE_MIN(span, was->psn + was->count - psn);
	after.count = was->psn + was->count - after.psn;
	sequence->holes[at].count = psn - was->psn;
	if (psn == was->psn)
		remove_holes(sequence, at, 1);
	if (after.count != 0)
		insert_hole(analysis, trace, sequence, at + (psn != was->psn), &after);
	return true;
}

/* Amid heavy loss, the odd packet that seems late is a resend by a timer, or on a guess. */
void
uroce_trace_settle(struct uroce_analysis *analysis, struct uroce_trace *trace)
{
	uint64_t late = trace->tallies[UROCE_TALLY_REORDERED];

	if (trace->overtaken != 0 || late * LOSSES_PER_DOUBT > trace->tallies[UROCE_TALLY_LOST])
		return;
	while (late-- != 0) {
		uroce_tally_retract(analysis, trace, UROCE_TALLY_REORDERED);
		uroce_tally(analysis, trace, UROCE_TALLY_LOST);
		uroce_tally(analysis, trace, UROCE_TALLY_RETRANSMIT);
	}
}

/* A packet that has been seen before may show that the one which filled a hole was misjudged. */
static void
reconsider(struct uroce_analysis *analysis, struct uroce_trace *trace,
	   struct uroce_sequence *sequence, uint32_t psn)
{
	enum uroce_tally taken_as = sequence->filled.taken_as;

	if (uroce_since(analysis, sequence->filled.time_ns) >= UROCE_LONGEST_REORDER_NS)
		return;
	if (taken_as == UROCE_TALLY_REORDERED && psn == sequence->filled.psn + 1 &&
	    psn == sequence->next) {
		/* The sender is going back N, on a NAK that is not in the capture. */
		uroce_tally_retract(analysis, trace, UROCE_TALLY_REORDERED);
		uroce_tally(analysis, trace, UROCE_TALLY_LOST);
		uroce_tally(analysis, trace, UROCE_TALLY_RETRANSMIT);
		sequence->resending = true;
	} else if (taken_as == UROCE_TALLY_LOST && psn == sequence->filled.psn) {
		/* This is the answer to the NAK, so that one was the original. */
		uroce_tally_retract(analysis, trace, UROCE_TALLY_LOST);
		uroce_tally_retract(analysis, trace, UROCE_TALLY_RETRANSMIT);
		uroce_tally(analysis, trace, UROCE_TALLY_REORDERED);
	} else {
		return;
	}
	sequence->filled.taken_as = UROCE_TALLIES;
}

static enum uroce_arrival
take_old(struct uroce_analysis *analysis, struct uroce_trace *trace,
	 struct uroce_sequence *sequence, uint32_t psn, uint32_t span, bool overtaken)
{
	bool in_a_run = sequence->resending && psn == sequence->next, is_prompt, is_late;
	struct uroce_hole hole;

	if (!fill(analysis, trace, sequence, psn, span, &hole)) {
		if (trace->service == UROCE_UC)
			return UROCE_ARRIVED_AGAIN;
		reconsider(analysis, trace, sequence, psn);
		uroce_tally(analysis, trace, UROCE_TALLY_RETRANSMIT);
		return UROCE_ARRIVED_AGAIN;
	}
	is_prompt = uroce_since(analysis, hole.time_ns) < UROCE_LONGEST_REORDER_NS;
	/* A NAK asks for all that follows too, and the start of what is resent can be lost again.
	 */
	hole.asked_for |= sequence == &trace->requests && trace->has_naked_psn &&
			  uroce_psn_before(trace->naked_psn, psn);
	is_late = trace->service == UROCE_UC ||
		  (is_prompt && (overtaken || (!hole.asked_for && !in_a_run &&
					       sequence->resent_frame < hole.frame)));
	trace->overtaken += is_prompt && overtaken;
	sequence->filled.psn = psn;
	sequence->filled.time_ns = analysis->now_ns;
	sequence->filled.taken_as = is_late ? UROCE_TALLY_REORDERED : UROCE_TALLY_LOST;
	uroce_tally_at(analysis, trace, sequence->filled.taken_as, 1, hole.frame);
	if (!is_prompt || in_a_run || overtaken)
		sequence->filled.taken_as = UROCE_TALLIES;
	if (is_late)
		return UROCE_ARRIVED_LATE;
	uroce_tally(analysis, trace, UROCE_TALLY_RETRANSMIT);
	return UROCE_ARRIVED_MENDING;
}

enum uroce_arrival
uroce_sequence_take(struct uroce_analysis *analysis, struct uroce_trace *trace,
		    struct uroce_sequence *sequence, uint32_t psn, uint32_t span, bool overtaken)
{
	enum uroce_arrival arrival = UROCE_ARRIVED_NEW;

	if (uroce_psn_before(psn, sequence->high))
		arrival = take_old(analysis, trace, sequence, psn, span, overtaken);
	else
		sequence->high = psn + span;
	sequence->next = psn + span;
	sequence->resending = arrival >= UROCE_ARRIVED_MENDING;
	if (sequence->resending)
		sequence->resent_frame = analysis->frames;
	uroce_plot_point(analysis, trace, sequence,
			 sequence->resending ? UROCE_POINT_RESENT : UROCE_POINT_SENT, psn);
	return arrival;
}

bool
uroce_sequence_ask(struct uroce_sequence *sequence, uint32_t from, uint32_t to)
{
	unsigned int first = find(sequence, from), at = first;

	for (; at < sequence->hole_count && uroce_psn_before(sequence->holes[at].psn, to); at++)
		sequence->holes[at].asked_for = true;
	/* It is wanted again, so its next coming proves nothing about its last. */
	if (sequence->filled.psn == from)
		sequence->filled.taken_as = UROCE_TALLIES;
	return at != first;
}

void
uroce_sequence_confirm(struct uroce_analysis *analysis, struct uroce_trace *trace,
		       struct uroce_sequence *sequence, uint32_t psn)
{
	unsigned int whole = find(sequence, psn);
	struct uroce_hole part;

	for (unsigned int i = 0; i < whole; i++)
		give_up(analysis, trace, &sequence->holes[i], false);
	remove_holes(sequence, 0, whole);
	if (sequence->hole_count == 0 || !uroce_psn_before(sequence->holes[0].psn, psn))
		return;
	part = sequence->holes[0];
	part.count = psn - part.psn;
	give_up(analysis, trace, &part, false);
	sequence->holes[0].psn = psn;
	sequence->holes[0].count -= part.count;
}
