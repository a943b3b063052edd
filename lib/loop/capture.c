/* SPDX-License-Identifier: BSD-3-Clause */

#include "loop/capture.h"

#include "loop/loop.h"

struct uroce_capture *
uroce_loop_set_capture(struct uroce_loop *loop, enum uroce_capture_slot slot,
		       struct uroce_capture *capture)
{
	struct uroce_capture *old = loop->captures[slot];

	if (loop->capture_relayed != NULL)
		loop->capture_relayed(loop);
	loop->captures[slot] = capture;
	loop->capturing = false;
	for (unsigned int i = 0; i < UROCE_CAPTURE_SLOTS; i++)
		loop->capturing |= loop->captures[i] != NULL;
	return old;
}

static void
show(const struct uroce_loop *loop, const struct uroce_capture_burst *burst)
{
	for (unsigned int i = 0; i < UROCE_CAPTURE_SLOTS; i++)
		if (loop->captures[i] != NULL)
			loop->captures[i]->write(loop->captures[i], burst);
}

void
uroce_loop_capture_relayed(struct uroce_loop *loop, const struct uroce_frame *frame,
			   const struct uroce_relayed *relayed)
{
	show(loop, &(struct uroce_capture_burst){relayed, true, 1, {*frame}, {frame->len}});
}

void
uroce_loop_capture(struct uroce_loop *loop, struct uroce_buffer *const *buffers, unsigned int count,
		   bool outbound)
{
	struct uroce_capture_burst burst;

	/* A frame from another lane of this device was captured there, as it was sent. */
	if (count == 0 || (!outbound && loop->lane->transport.peers != NULL))
		return;
	if (loop->capture_relayed != NULL)
		loop->capture_relayed(loop);
	burst.relayed = NULL;
	burst.outbound = outbound;
	burst.count = count;
	for (unsigned int i = 0; i < count; i++) {
		burst.frames[i] = loop->ops->frame(buffers[i]);
		burst.full_lens[i] = loop->ops->full_len(buffers[i]);
	}
	show(loop, &burst);
}
