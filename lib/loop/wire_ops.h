/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The table of operations by which a loop uses a wire. A wire is whatever carries a lane's frames:
 * a queue of a DPDK port, or a ring in shared memory.
 *
 * The wire owns all memory for frames, and lends it to the loop. To send, the loop builds frames
 * in memory that lend() offers. To receive, it reads frames where they lie. So a wire decides for
 * itself whether a frame is ever copied.
 *
 * Each buffer that the loop gets, from claim(), receive(), copy(), gather() or from_lane(), goes
 * back exactly once, through transmit(), to_lane(), sift(), release() or discard(). Frames are
 * transmitted in the order in which they were built, unless the link has faults. Some are never
 * transmitted: those for this device's own QPs, and those that are dropped.
 *
 * `wire` is the pointer in struct uroce_loop_conf. Only the thread that runs the loop calls these,
 * and none of them may block.
 */

#ifndef UROCE_LOOP_WIRE_OPS_H
#define UROCE_LOOP_WIRE_OPS_H

#include "device/device.h"

/* The most frames that faults can make of one burst: each one twice, and a reordered one. */
#define UROCE_IMPAIRED_BURST (2 * UROCE_BURST + 1)
/* The most frames that gather() may return. */
#define UROCE_GATHER_BURST (UROCE_BURST + UROCE_BURST / 2)

/* A wire's handle for the memory of one frame, such as an mbuf. The loop never looks inside. */
struct uroce_buffer;

struct uroce_wire_link {
	bool up;
	uint32_t mtu;  /* the largest path MTU */
	uint32_t mbps; /* 0 if it is not known */
};

/* The frames in a burst of buffers, while the lane reads them. */
struct uroce_rx_burst {
	unsigned int count; /* leaves out any frame that is too long for one buffer */
	uint64_t cookie;    /* for the wire's own use, from read() to release() */
	struct uroce_frame frames[UROCE_IMPAIRED_BURST];
};

struct uroce_wire_ops {
	/*
	 * Called before a pass's other operations. If the link has changed since the last call,
	 * it fills in `link` and returns true. The link is down until it first does so.
	 */
	bool (*poll_link)(void *wire, struct uroce_wire_link *link);

	/* Buffers. */

	/* The frame in a buffer. Its `route` is valid only if this device built the frame. */
	struct uroce_frame (*frame)(const struct uroce_buffer *buffer);
	/* The frame's length on the wire. If that is more than a buffer holds, frame() is cut. */
	uint32_t (*full_len)(const struct uroce_buffer *buffer);
	/* A second buffer with the same frame and route; NULL if there is none. */
	struct uroce_buffer *(*copy)(void *wire, const struct uroce_buffer *buffer);
	void (*discard)(void *wire, struct uroce_buffer **buffers, unsigned int count);

	/* Transmit. */

	/*
	 * Offers memory for the next frames: up to UROCE_BURST, of UROCE_MAX_FRAME bytes each.
	 * Returns how many. Unless that is 0, claim() is called next.
	 */
	unsigned int (*lend)(void *wire, struct uroce_frame **frames);
	/*
	 * The lane has built the first `used` of those frames; the rest are the wire's again.
	 * Stores a buffer for each that has a length other than 0, and returns how many it stored.
	 */
	unsigned int (*claim)(void *wire, unsigned int used, struct uroce_buffer **buffers);
	/* Takes the first buffers for which the wire has room, and returns how many. */
	unsigned int (*transmit)(void *wire, struct uroce_buffer **buffers, unsigned int count);
	/* Prepares the next lend(), after this burst has left. May be NULL. */
	void (*refill)(void *wire);
	/*
	 * Returns frames that others need sent on this wire: ARP replies, or the frames of lanes
	 * that have no queue. May be NULL.
	 */
	unsigned int (*gather)(void *wire, struct uroce_buffer **buffers);

	/* Receive. */

	/* Returns up to UROCE_BURST frames that have arrived. */
	unsigned int (*receive)(void *wire, struct uroce_buffer **buffers);
	/* Describes the frames in `buffers`, which may have been built here or on another lane. */
	void (*read)(struct uroce_buffer **buffers, unsigned int count,
		     struct uroce_rx_burst *burst);
	/* Takes the same buffers back, once the lane has finished with their frames. */
	void (*release)(void *wire, struct uroce_buffer **buffers, unsigned int count,
			const struct uroce_rx_burst *burst);

	/* Only for a wire that `is_network`. */

	/* Takes away what is not RoCE. Returns how many buffers stay, at the front of `buffers`. */
	unsigned int (*sift)(void *wire, struct uroce_buffer **buffers, unsigned int count);
	/* How full the receive queue was when the frame was taken from it, from 0 to 1. */
	double (*rx_fill)(const struct uroce_buffer *buffer);

	/*
	 * For a lossless wire, while its link is up: whether frames wait for the peer to take
	 * them. `*consumed` changes whenever the peer takes some. Only if `sees_peer`.
	 */
	bool (*has_unconsumed)(void *wire, uint32_t *consumed);

	/* Only for a device with several lanes: a ring of buffers for each ordered pair of them. */

	/* As transmit(), but to another lane of this device. */
	unsigned int (*to_lane)(void *wire, unsigned int lane, struct uroce_buffer **buffers,
				unsigned int count);
	/* As receive(), but from another lane of this device. */
	unsigned int (*from_lane)(void *wire, unsigned int lane, struct uroce_buffer **buffers);

	bool is_infiniband; /* its frames start with an LRH, and end with a VCRC */
};

#endif
