/* SPDX-License-Identifier: BSD-3-Clause */

/* The sending half of a pass. Include pass.h, which explains the argument `ops`. */

#ifndef UROCE_LOOP_PASS_TX_H
#define UROCE_LOOP_PASS_TX_H

#include "loop/pass_rx.h"

static uroce_always_inline void
uroce_pass_poll_link(struct uroce_loop *loop, const struct uroce_wire_ops *ops)
{
	struct uroce_wire_link link;

	if (uroce_unlikely(ops->poll_link(loop->wire, &link)))
		uroce_loop_set_link(loop, &link);
}

/* Offers the wire its backlog, if there is one. */
static uroce_always_inline void
uroce_pass_drain(struct uroce_loop *loop, const struct uroce_wire_ops *ops)
{
	struct uroce_backlog *backlog = &loop->to_wire;
	unsigned int sent;

	if (backlog->count == 0)
		return;
	sent = ops->transmit(loop->wire, backlog->buffers, backlog->count);
	if (uroce_likely(sent == backlog->count)) {
		backlog->count = 0;
		backlog->stuck_since_ns = 0;
	} else {
		uroce_backlog_advance(loop, backlog, sent);
	}
}

/* Has the lane build a burst in the wire's memory. Returns the frames built. */
static uroce_always_inline unsigned int
uroce_pass_build(struct uroce_loop *loop, const struct uroce_wire_ops *ops,
		 struct uroce_buffer **buffers)
{
	struct uroce_frame *frames;
	unsigned int room;

	if (!uroce_lane_has_output(loop->lane) ||
	    (uroce_unlikely(loop->impaired) && uroce_impairment_is_full(&loop->impairment)))
		return 0;
	room = ops->lend(loop->wire, &frames);
	if (uroce_unlikely(room == 0))
		return 0;
	return ops->claim(loop->wire,
			  ops->is_infiniband
				  ? uroce_lane_transmit_infiniband(loop->lane, frames, room)
				  : uroce_lane_transmit(loop->lane, frames, room),
			  buffers);
}

/* Sends each frame to the wire, back into this device, or both. */
static uroce_always_inline void
uroce_pass_route(struct uroce_loop *loop, const struct uroce_wire_ops *ops,
		 struct uroce_buffer **buffers, unsigned int count)
{
	struct uroce_backlog *backlog = &loop->to_wire;
	uint32_t routes = loop->routes;
	unsigned int local = 0, waiting;

	/*
	 * The connection manager's messages and a few datagrams are built even for a stalled peer.
	 */
	if (uroce_unlikely(loop->lane->transport.wire_stalled))
		uroce_loop_make_room(loop);
	waiting = backlog->count;
	for (unsigned int i = 0; i < count; i++) {
		struct uroce_buffer *buffer = buffers[i];
		uint32_t route = ops->frame(buffer).route & routes;

		if (uroce_likely(route == UROCE_ROUTE_WIRE)) {
			backlog->buffers[waiting++] = buffer;
		} else if (route == UROCE_ROUTE_LOCAL) {
			buffers[local++] = buffer;
		} else if (route != 0) {
			backlog->buffers[waiting++] = buffer;
			buffers[local] = uroce_loop_copy(loop, buffer);
			local += buffers[local] != NULL;
		} else {
			ops->discard(loop->wire, &buffers[i], 1);
		}
	}
	backlog->count = waiting;
	uroce_pass_drain(loop, ops);
	if (uroce_unlikely(local != 0))
		uroce_pass_deliver(loop, ops, buffers, local);
}

/* Builds and sends one burst. A capture sees it before the faults do. Returns the frames sent. */
static uroce_always_inline unsigned int
uroce_pass_transmit(struct uroce_loop *loop, const struct uroce_wire_ops *ops)
{
	struct uroce_buffer *buffers[UROCE_IMPAIRED_BURST];
	unsigned int count = uroce_pass_build(loop, ops, buffers);

	if (uroce_unlikely(loop->capturing))
		uroce_loop_capture(loop, buffers, count, true);
	if (uroce_unlikely(loop->impaired))
		count = uroce_impair_tx(loop, buffers, count);
	if (uroce_unlikely(loop->pipeline != NULL)) {
		count = uroce_pipeline_filter(loop, buffers, count, true);
		count += uroce_pipeline_release(loop, buffers + count, UROCE_IMPAIRED_BURST - count,
						true);
	}
	if (count != 0)
		uroce_pass_route(loop, ops, buffers, count);
	if (ops->refill != NULL)
		ops->refill(loop->wire);
	return count;
}

/* Sets the lane's time, takes its doorbells, and sends. Returns the work done. */
static uroce_always_inline unsigned int
uroce_pass_send(struct uroce_loop *loop, const struct uroce_wire_ops *ops, uint64_t now_ns)
{
	unsigned int work, sent = 0, burst;

	uroce_pass_poll_link(loop, ops);
	if (uroce_unlikely(now_ns >= loop->stall_check_ns))
		uroce_loop_check_stalls(loop, now_ns);
	loop->asleep_until_ns = 0;
	work = uroce_lane_advance(loop->lane, now_ns);
	if (uroce_unlikely(loop->handovers_waiting != 0))
		uroce_loop_drain_handovers(loop);
	uroce_pass_drain(loop, ops);
	if (!uroce_loop_may_build(loop))
		return work;
	if (ops->gather != NULL && loop->to_wire.count == 0) {
		loop->to_wire.count = ops->gather(loop->wire, loop->to_wire.buffers);
		work += loop->to_wire.count;
		uroce_pass_drain(loop, ops);
	}
	/* In the daemon each burst is of one context, so a pass may send several short ones. */
	do {
		burst = uroce_pass_transmit(loop, ops);
		sent += burst;
	} while (uroce_unlikely(loop->lane->core.isolates_contexts) && burst != 0 &&
		 sent < UROCE_BURST && uroce_loop_may_build(loop));
	return work + sent;
}

#endif
