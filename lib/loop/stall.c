/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Silence does not always mean loss. If this thread has been descheduled for a while, or the
 * peer on a lossless wire has been (a stall), nothing needs to be sent again. The transport
 * is told of both, so that its QPs do not time out.
 */
#include "loop/loop.h"

#define CHECK_NS UROCE_MS
/* A longer gap between two passes means that the lane was descheduled. */
#define DESCHEDULED_NS (10 * UROCE_MS)
/* A peer that leaves a frame in the wire for longer is stalled. A daemon's naps are shorter. */
#define STALLED_AFTER_NS (20 * UROCE_MS)
/* After this long the peer is taken to have hung: frames for it are dropped, and QPs time out. */
#define HUNG_AFTER_NS (5 * UROCE_SECOND)

static enum uroce_peer_state
check_peer(struct uroce_loop *loop, uint64_t now_ns)
{
	bool link_up = loop->lane->link_up;
	uint32_t consumed = 0;

	if (!loop->sees_peer || !loop->lane->transport.lossless || loop->stopping)
		return UROCE_PEER_UNKNOWN;
	if (loop->sends_through != NULL)
		return loop->sends_through->peer;
	if (!link_up || !loop->ops->has_unconsumed(loop->wire, &consumed) ||
	    consumed != loop->peer_consumed)
		loop->peer_moved_ns = now_ns;
	loop->peer_consumed = consumed;
	if (!link_up || now_ns - loop->peer_moved_ns > HUNG_AFTER_NS)
		return UROCE_PEER_UNKNOWN;
	return now_ns - loop->peer_moved_ns > STALLED_AFTER_NS ? UROCE_PEER_STALLED
							       : UROCE_PEER_RUNNING;
}

void
uroce_loop_check_stalls(struct uroce_loop *loop, uint64_t now_ns)
{
	struct uroce_transport *transport = &loop->lane->transport;
	uint64_t due_ns = UROCE_MAX(uroce_loop_now(loop), loop->asleep_until_ns);
	enum uroce_peer_state peer;

	loop->lane->core.now_ns = now_ns;
	if (now_ns > due_ns && now_ns - due_ns > DESCHEDULED_NS) {
		uroce_transport_note_descheduled(transport);
		/* The whole machine may have stood still, and the peer and other lanes with it. */
		if (now_ns - due_ns > HUNG_AFTER_NS / 2)
			loop->peer_moved_ns = now_ns;
		for (unsigned int i = 0; i < loop->lane_count; i++)
			loop->to_lane[i].stuck_since_ns = 0;
	}
	peer = check_peer(loop, now_ns);
	atomic_store_explicit(&loop->peer, peer, memory_order_relaxed);
	uroce_transport_set_stalled(transport, peer == UROCE_PEER_STALLED);
	/* A stalled peer is checked in every pass, so that sending resumes at once. */
	loop->stall_check_ns = peer == UROCE_PEER_STALLED ? 0 : now_ns + CHECK_NS;
}
