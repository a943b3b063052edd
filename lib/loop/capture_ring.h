/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A capture that copies a loop's frames into a ring in shared memory, for another process to read.
 * The loop never waits: a frame that finds the ring full is counted and left out.
 *
 * One memfd holds the rings of all of a device's lanes, in the order of the lanes.
 */

#ifndef UROCE_LOOP_CAPTURE_RING_H
#define UROCE_LOOP_CAPTURE_RING_H

#include <stdio.h>

#include "loop/capture.h"
#include "queue/ring.h"

#define UROCE_CAPTURE_QPS 16
#define UROCE_CAPTURE_RING_BYTES (UINT64_C(32) << 20) /* each lane's part of the memfd */

struct uroce_capture_filter {
	uint32_t snap;	   /* bytes kept of each frame; at most UROCE_MAX_FRAME */
	uint32_t qp_count; /* 0 for all frames */
	uint32_t qpns[UROCE_CAPTURE_QPS];
	/* The monitor sets these, to keep only the frames from or to one tenant. */
	bool has_mac;
	uint8_t host; /* on InfiniBand, in place of `mac` */
	uint8_t mac[UROCE_MAC_LEN];
};

/* Whether the filter names a QP that the frame is from or to. `lane` has sent or received it. */
bool uroce_capture_filter_passes(const struct uroce_capture_filter *filter,
				 const struct uroce_lane *lane, const struct uroce_frame *frame,
				 bool outbound);

/* The writing side. */

/* Maps the lane's part of the memfd. Returns NULL, with a reason, if it fails. */
struct uroce_capture *uroce_capture_ring_open(int fd, const struct uroce_lane *lane,
					      const struct uroce_capture_filter *filter);
const struct uroce_capture_filter *uroce_capture_ring_filter(const struct uroce_capture *capture);
/* No loop uses the capture any more. It may be NULL. */
void uroce_capture_ring_close(struct uroce_capture *capture);

/* The reading side, which merges the lanes' rings by time. */

struct uroce_capture_reader {
	bool is_infiniband; /* the caller sets this, after uroce_capture_reader_init() */
	uint8_t *memory;
	unsigned int ring_count;
	struct uroce_ring rings[UROCE_MAX_LANES];
};

/* `memory` is a mapping of the whole memfd, and `snap` is the filter's. */
void uroce_capture_reader_init(struct uroce_capture_reader *reader, void *memory, size_t size,
			       uint32_t snap);
/* Moves the oldest frame to a pcapng stream. Returns false if the rings are empty. */
bool uroce_capture_reader_next(struct uroce_capture_reader *reader, FILE *out);
/* How many frames have been left out so far. */
uint64_t uroce_capture_reader_missed(const struct uroce_capture_reader *reader);

#endif
