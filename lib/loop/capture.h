/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Packet capture. A pass shows each burst to the loop's captures: one that it sends before any
 * fault is applied, and one that it receives before it is steered to a lane.
 */

#ifndef UROCE_LOOP_CAPTURE_H
#define UROCE_LOOP_CAPTURE_H

#include "loop/wire_ops.h"

struct uroce_loop;

/* A loop can have one capture of each kind at a time. */
enum uroce_capture_slot {
	UROCE_CAPTURE_FILE, /* for --pcap: see capture_file.h */
	UROCE_CAPTURE_RING, /* for 'uroce capture': see capture_ring.h */
	UROCE_CAPTURE_SLOTS,
};

/* What a lane in another process says of a frame that it has sent. */
struct uroce_relayed {
	uint64_t time_ns; /* on CLOCK_REALTIME */
	uint32_t missed;  /* frames before this one that it could not capture */
	bool passes_filter;
};

struct uroce_capture_burst {
	const struct uroce_relayed *relayed; /* NULL for the loop's own frames */
	bool outbound;
	unsigned int count; /* not 0 */
	struct uroce_frame frames[UROCE_BURST];
	uint32_t full_lens[UROCE_BURST]; /* above a frame's `len` if its buffer was too small */
};

struct uroce_capture {
	/* Called on the loop's thread. The frames are valid only during the call. */
	void (*write)(struct uroce_capture *capture, const struct uroce_capture_burst *burst);
};

/* Between passes: puts `capture` into the slot, and returns what was there. Either may be NULL. */
struct uroce_capture *uroce_loop_set_capture(struct uroce_loop *loop, enum uroce_capture_slot slot,
					     struct uroce_capture *capture);

/* For the pass: shows a burst, which may be empty, to the loop's captures. */
void uroce_loop_capture(struct uroce_loop *loop, struct uroce_buffer *const *buffers,
			unsigned int count, bool outbound);

/* Shows them a frame that another lane has sent. */
void uroce_loop_capture_relayed(struct uroce_loop *loop, const struct uroce_frame *frame,
				const struct uroce_relayed *relayed);

#endif
