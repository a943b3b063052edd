/* SPDX-License-Identifier: BSD-3-Clause */

#include "loop/capture.h"

#include "loop/loop.h"

struct uroce_capture *
uroce_loop_set_capture(struct uroce_loop *loop, enum uroce_capture_slot slot,
		       struct uroce_capture *capture)
{
	struct uroce_capture *old = loop->captures[slot];

	loop->captures[slot] = capture;
	loop->capturing = false;
	for (unsigned int i = 0; i < UROCE_CAPTURE_SLOTS; i++)
		loop->capturing |= loop->captures[i] != NULL;
	return old;
}

void
uroce_loop_capture(struct uroce_loop *loop, struct uroce_buffer *const *buffers, unsigned int count,
		   bool outbound)
{
	struct uroce_capture_burst burst;

	if (count == 0)
		return;
	burst.outbound = outbound;
	burst.count = count;
	for (unsigned int i = 0; i < count; i++) {
		burst.frames[i] = loop->ops->frame(buffers[i]);
		burst.full_lens[i] = loop->ops->full_len(buffers[i]);
	}
	for (unsigned int i = 0; i < UROCE_CAPTURE_SLOTS; i++)
		if (loop->captures[i] != NULL)
			loop->captures[i]->write(loop->captures[i], &burst);
}
