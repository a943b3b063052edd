/* SPDX-License-Identifier: BSD-3-Clause */

/* A loop's start and end, and the uncommon cases of a pass, which call the wire indirectly. */
#include "loop/loop.h"

#include "loop/capture_ring.h"
#include "loop/pass.h"

/* A backlog of which nothing is taken for this long is dropped. */
#define STUCK_NS (100 * UROCE_MS)

void
uroce_loop_init(struct uroce_loop *loop, const struct uroce_loop_conf *conf)
{
	memset(loop, 0, sizeof(*loop));
	loop->lane = conf->lane;
	loop->ops = conf->ops;
	loop->wire = conf->wire;
	loop->lane_count = conf->lane->device->conf.lanes;
	loop->routes = UROCE_ROUTE_LOCAL | (conf->is_isolated ? 0 : UROCE_ROUTE_WIRE);
	loop->is_network = conf->is_network;
	loop->sees_peer = conf->sees_peer;
	loop->sends_through = conf->sends_through;
	loop->wake_fd = -1;
	uroce_impairment_init(loop, &conf->impairment);
	loop->lane->transport.lossless = !conf->is_network && !loop->impaired;
}

void
uroce_loop_fini(struct uroce_loop *loop)
{
	loop->ops->discard(loop->wire, loop->to_wire.buffers, loop->to_wire.count);
	for (unsigned int i = 0; i < loop->lane_count; i++)
		loop->ops->discard(loop->wire, loop->to_lane[i].buffers, loop->to_lane[i].count);
	uroce_impairment_fini(loop);
	uroce_pipeline_fini(loop);
	uroce_capture_ring_close(loop->captures[UROCE_CAPTURE_RING]);
}

void
uroce_loop_set_link(struct uroce_loop *loop, const struct uroce_wire_link *link)
{
	if (link->mbps != 0)
		loop->lane->transport.tuning.link_mbps = link->mbps;
	uroce_lane_set_link(loop->lane, link->up, link->mtu);
}

void
uroce_loop_update_link(struct uroce_loop *loop)
{
	uroce_pass_poll_link(loop, loop->ops);
}

void
uroce_loop_flush(struct uroce_loop *loop, uint64_t now_ns)
{
	uroce_pass_send(loop, loop->ops, now_ns);
}

bool
uroce_loop_has_unsent(const struct uroce_loop *loop)
{
	return loop->to_wire.count != 0 || uroce_impairment_delayed(&loop->impairment) != 0 ||
	       uroce_lane_has_output(loop->lane);
}

/*
 * A receiver that has hung must not hold up frames for others, nor keep QPs from timing out, so its
 * frames are dropped in the end. A peer that is known to be only slow or stalled loses nothing.
 */
void
uroce_backlog_advance(struct uroce_loop *loop, struct uroce_backlog *backlog, unsigned int sent)
{
	struct uroce_counters *counters = uroce_loop_counters(loop);
	bool is_wire = backlog == &loop->to_wire;

	if (sent != 0) {
		backlog->count -= sent;
		backlog->stuck_since_ns = 0;
		memmove(backlog->buffers, backlog->buffers + sent,
			backlog->count * sizeof(struct uroce_buffer *));
	} else if (backlog->stuck_since_ns == 0) {
		backlog->stuck_since_ns = uroce_loop_now(loop);
	} else if (uroce_loop_now(loop) - backlog->stuck_since_ns > STUCK_NS &&
		   (!is_wire || loop->peer == UROCE_PEER_UNKNOWN)) {
		loop->ops->discard(loop->wire, backlog->buffers, backlog->count);
		*(is_wire ? &counters->drop_port_stalled : &counters->drop_handover_full) +=
			backlog->count;
		backlog->count = 0;
	}
}

void
uroce_loop_drain_handovers(struct uroce_loop *loop)
{
	loop->handovers_waiting = 0;
	for (unsigned int to = 0; to < loop->lane_count; to++) {
		struct uroce_backlog *backlog = &loop->to_lane[to];

		if (backlog->count != 0)
			uroce_backlog_advance(loop, backlog,
					      loop->ops->to_lane(loop->wire, to, backlog->buffers,
								 backlog->count));
		loop->handovers_waiting += backlog->count;
	}
}

void
uroce_loop_make_room(struct uroce_loop *loop)
{
	const unsigned int most = UROCE_BACKLOG_SIZE - UROCE_IMPAIRED_BURST;
	struct uroce_backlog *backlog = &loop->to_wire;

	if (backlog->count <= most)
		return;
	loop->ops->discard(loop->wire, backlog->buffers + most, backlog->count - most);
	uroce_loop_counters(loop)->drop_port_stalled += backlog->count - most;
	backlog->count = most;
}

struct uroce_buffer *
uroce_loop_copy(struct uroce_loop *loop, const struct uroce_buffer *buffer)
{
	struct uroce_buffer *copy = loop->ops->copy(loop->wire, buffer);

	uroce_loop_counters(loop)->drop_no_buffer += copy == NULL;
	return copy;
}
