/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A loop joins one lane of a device to a wire. This is its state, and the calls that are off the
 * data path. The pass, which moves the frames, is in pass.h.
 *
 * A loop has no thread of its own. Its owner makes passes from one thread at a time, and gives
 * each the time. All that is here belongs to that thread, unless a comment says otherwise.
 */

#ifndef UROCE_LOOP_LOOP_H
#define UROCE_LOOP_LOOP_H

#include "loop/capture.h"
#include "loop/impair.h"
#include "loop/pipeline.h"

#define UROCE_BACKLOG_SIZE (UROCE_IMPAIRED_BURST + UROCE_GATHER_BURST)

/*
 * A transmit backlog: frames that the wire, or another lane, has not had room for yet. No more are
 * built while any are left, so a full ring slows the sender down instead of losing its packets.
 */
struct uroce_backlog {
	unsigned int count;
	uint64_t stuck_since_ns; /* 0 while frames are being taken */
	struct uroce_buffer *buffers[UROCE_BACKLOG_SIZE];
};

/* What is known of the process at the other end of a lossless wire. See stall.c. */
enum uroce_peer_state {
	UROCE_PEER_UNKNOWN, /* the wire cannot tell, or the peer has hung or gone */
	UROCE_PEER_RUNNING,
	UROCE_PEER_STALLED, /* it has left frames in the wire for a while */
};

struct uroce_loop_conf {
	struct uroce_lane *lane;
	const struct uroce_wire_ops *ops;
	void *wire;
	bool is_isolated; /* no frame leaves the device, as on a local port */
	bool is_network;  /* a real one, which has other traffic and may lose frames */
	bool sees_peer;	  /* has_unconsumed() works */
	/* For a lane with no queue of its own: the loop that transmits its frames. Else NULL. */
	const struct uroce_loop *sends_through;
	struct uroce_impairment_conf impairment;
};

struct uroce_loop {
	struct uroce_lane *lane;
	const struct uroce_wire_ops *ops;
	void *wire;
	unsigned int lane_count; /* of the device */
	uint32_t routes;	 /* the set of enum uroce_route that leads anywhere */
	bool is_network;
	bool impaired;
	bool capturing;			      /* one of `captures` is set */
	unsigned int full_bursts;	      /* received since the timers last ran */
	unsigned int handovers_waiting;	      /* the frames in all of `to_lane` */
	struct uroce_loop_pipeline *pipeline; /* or NULL */
	const struct uroce_stage *stage;      /* for reports: it may be run by a switch instead */
	struct uroce_capture *captures[UROCE_CAPTURE_SLOTS];
	/* Shows the captures what other processes have sent so far. May be NULL. */
	void (*capture_relayed)(struct uroce_loop *loop);

	/*
	 * An owner that sleeps between passes sets this first, so as not to seem descheduled.
	 */
	uint64_t asleep_until_ns;
	uint64_t stall_check_ns; /* when uroce_loop_check_stalls() is next due */
	uint64_t peer_moved_ns;	 /* when the peer last took a frame, or had none to take */
	uint32_t peer_consumed;	 /* as has_unconsumed() last gave it */
	bool sees_peer;
	const struct uroce_loop *sends_through;

	struct uroce_backlog to_wire;
	struct uroce_impairment impairment;
	struct uroce_backlog to_lane[UROCE_MAX_LANES];

	/* Other threads use the rest, so it has a cache line of its own. */
	alignas(UROCE_CACHE_LINE) _Atomic(struct uroce_call *) call; /* see call.h */
	_Atomic int wake_fd;  /* an eventfd that ends the owner's sleep; -1 if it never sleeps */
	atomic_bool stopping; /* nobody should wait any more for this loop, nor it for its peer */
	_Atomic uint8_t peer; /* enum uroce_peer_state */
};

void uroce_loop_init(struct uroce_loop *loop, const struct uroce_loop_conf *conf);

/* Gives the wire back every buffer that the loop holds, and closes any capture ring. */
void uroce_loop_fini(struct uroce_loop *loop);

/* Tells the lane if the link has changed. Each pass does so too. */
void uroce_loop_update_link(struct uroce_loop *loop);

/* The first half of a pass, for use between passes: takes doorbells, and sends one burst. */
void uroce_loop_flush(struct uroce_loop *loop, uint64_t now_ns);

/* Whether any frame waits to be built, or to be taken by the wire. */
bool uroce_loop_has_unsent(const struct uroce_loop *loop);

/* The time of the latest pass. */
static inline uint64_t
uroce_loop_now(const struct uroce_loop *loop)
{
	return loop->lane->core.now_ns;
}

static inline struct uroce_counters *
uroce_loop_counters(const struct uroce_loop *loop)
{
	return &loop->lane->core.counters;
}

/*
 * Whether a new burst would have somewhere to go. While the peer is stalled, the transport holds
 * back the QPs that send to it, so building goes on for the others.
 */
static inline bool
uroce_loop_may_build(const struct uroce_loop *loop)
{
	return loop->handovers_waiting == 0 &&
	       (loop->to_wire.count == 0 || loop->lane->transport.wire_stalled);
}

/* The rest are the uncommon cases of a pass, and only pass.h calls them. */

void uroce_loop_set_link(struct uroce_loop *loop, const struct uroce_wire_link *link);

/* Finds out whether this lane has been descheduled, and whether its peer has stalled. */
void uroce_loop_check_stalls(struct uroce_loop *loop, uint64_t now_ns);

/* Removes the first `sent` frames from a backlog. Drops the rest if they have waited too long. */
void uroce_backlog_advance(struct uroce_loop *loop, struct uroce_backlog *backlog,
			   unsigned int sent);

/* Offers each of `to_lane` to its lane. */
void uroce_loop_drain_handovers(struct uroce_loop *loop);

/* Drops the newest frames of `to_wire` until it has room for a burst. */
void uroce_loop_make_room(struct uroce_loop *loop);

/* A copy of a frame that goes several ways. If there is no buffer, it counts a drop: NULL. */
struct uroce_buffer *uroce_loop_copy(struct uroce_loop *loop, const struct uroce_buffer *buffer);

#endif
