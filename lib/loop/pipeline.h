/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Where a pass shows frames to an operator's program: on egress after a capture and the link's
 * faults, and on ingress before the lane. The loop knows nothing of eBPF, which is in lib/pipeline.
 */

#ifndef UROCE_LOOP_PIPELINE_H
#define UROCE_LOOP_PIPELINE_H

#include "loop/wire_ops.h"
#include "uroce_pipeline.h"

#define UROCE_PIPELINE_DELAYED 512 /* frames, in each direction */
#define UROCE_DROPPED UINT64_MAX

struct uroce_loop;

struct uroce_pipeline_names {
	char program[2 * UROCE_PIPELINE_NAME_SIZE];
	char counters[UROCE_PIPELINE_COUNTERS][UROCE_PIPELINE_NAME_SIZE]; /* some may be empty */
};

/* One lane's instance of a program. */
struct uroce_stage {
	/* It may change the frame in place. Returns how many ns to delay it, or UROCE_DROPPED. */
	uint64_t (*run)(struct uroce_stage *stage, const struct uroce_frame *frame, bool is_egress,
			uint64_t now_ns);
	const struct uroce_pipeline_names *names;
	const uint64_t *counters;
};

/* It outlasts a program, so that replacing one loses none of the frames that it has delayed. */
struct uroce_loop_pipeline {
	struct uroce_stage *stage; /* NULL while only delayed frames are left */
	struct uroce_delay_line {
		uint32_t head, tail;
		struct uroce_delayed {
			struct uroce_buffer *buffer;
			uint64_t due_ns;
		} frames[UROCE_PIPELINE_DELAYED]; /* the earliest is at `head` */
	} lines[2];				  /* by `is_egress` */
};

/* Runs the program on a burst. Returns how many buffers go on now, at the front of `buffers`. */
unsigned int uroce_pipeline_filter(struct uroce_loop *loop, struct uroce_buffer **buffers,
				   unsigned int count, bool is_egress);

/* Takes up to `room` frames whose delay is over. After the last, it may clear `loop->pipeline`. */
unsigned int uroce_pipeline_release(struct uroce_loop *loop, struct uroce_buffer **buffers,
				    unsigned int room, bool is_egress);

/* When the next delayed frame is due; or UROCE_NEVER. */
uint64_t uroce_pipeline_deadline(const struct uroce_loop *loop);

/* Discards the delayed frames. */
void uroce_pipeline_fini(struct uroce_loop *loop);

#endif
