/* SPDX-License-Identifier: BSD-3-Clause */

/* Keeping a lane going while one context waits for its program's memory. */
#include "device/xrc.h"

/* For each suspended context. Later ones are dropped, as by an RNIC that waits for a page. */
#define MAX_POSTPONED 4096
/* This is more than can arrive in one pass, so the list of postponed frames always shrinks. */
#define BURSTS_IN_A_PASS 16

struct uroce_postponed_frame {
	STAILQ_ENTRY(uroce_postponed_frame) link;
	uint32_t len;
	uint8_t data[];
};

void
uroce_lane_postpone(struct uroce_lane *lane, struct uroce_postponed *list,
		    const struct uroce_frame *frames, unsigned int count)
{
	for (const struct uroce_frame *frame = frames; frame < frames + count; frame++) {
		struct uroce_postponed_frame *copy = malloc(sizeof(*copy) + frame->len);

		if (copy == NULL) {
			lane->core.counters.drop_no_buffer++;
			continue;
		}
		copy->len = frame->len;
		memcpy(copy->data, frame->data, frame->len);
		STAILQ_INSERT_TAIL(list, copy, link);
	}
}

void
uroce_context_postpone(struct uroce_context *context, const struct uroce_frame *frame)
{
	if (context->postponed_count == MAX_POSTPONED) {
		context->lane->core.counters.drop_no_buffer++;
		return;
	}
	context->postponed_count++;
	uroce_lane_postpone(context->lane, &context->postponed, frame, 1);
}

static void
put_first(struct uroce_lane *lane, struct uroce_postponed *older)
{
	STAILQ_CONCAT(older, &lane->postponed);
	STAILQ_CONCAT(&lane->postponed, older);
}

bool
uroce_context_is_suspended(const struct uroce_process *process)
{
	const struct uroce_context *context = process->context;

	return context != NULL && (context->core.suspended || uroce_xrc_has_suspended(context));
}

void
uroce_lane_suspend(struct uroce_process *process, struct uroce_suspended_batch *batch)
{
	struct uroce_lane *lane = process->context->lane;
	struct uroce_postponed rest = STAILQ_HEAD_INITIALIZER(rest);

	uroce_transport_suspend(&lane->transport, &process->context->core, batch);
	/* The blocked thread owns these frames, and frees them whenever it comes back. */
	if (lane->rx_next != lane->rx_end)
		uroce_lane_postpone(lane, &rest, lane->rx_next, lane->rx_end - lane->rx_next);
	put_first(lane, &rest);
	lane->rx_next = lane->rx_end = NULL;
}

void
uroce_lane_resume(struct uroce_process *process, struct uroce_suspended_batch *batch)
{
	struct uroce_context *context = process->context;
	struct uroce_lane *lane = context->lane;

	uroce_transport_resume(&lane->transport, &context->core, batch);
	put_first(lane, &context->postponed);
	context->postponed_count = 0;
	lane->rx_next = lane->rx_end = NULL;
}

static struct uroce_postponed_frame *
take_first(struct uroce_lane *lane)
{
	struct uroce_postponed_frame *frame = STAILQ_FIRST(&lane->postponed);

	STAILQ_REMOVE_HEAD(&lane->postponed, link);
	return frame;
}

unsigned int
uroce_lane_receive_postponed(struct uroce_lane *lane)
{
	unsigned int bursts = 0;

	for (; bursts < BURSTS_IN_A_PASS && !STAILQ_EMPTY(&lane->postponed); bursts++) {
		struct uroce_postponed_frame *taken[UROCE_BURST];
		struct uroce_frame frames[UROCE_BURST];
		unsigned int count = 0;

		for (; count < UROCE_BURST && !STAILQ_EMPTY(&lane->postponed); count++) {
			taken[count] = take_first(lane);
			frames[count] = (struct uroce_frame){taken[count]->data, taken[count]->len};
		}
		uroce_lane_input(lane, frames, count);
		while (count > 0)
			free(taken[--count]);
	}
	return bursts;
}

void
uroce_lane_drop_postponed(struct uroce_lane *lane)
{
	while (!STAILQ_EMPTY(&lane->postponed))
		free(take_first(lane));
}
