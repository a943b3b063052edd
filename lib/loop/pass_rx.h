/* SPDX-License-Identifier: BSD-3-Clause */

/* The receiving half of a pass. Include pass.h, which explains the argument `ops`. */

#ifndef UROCE_LOOP_PASS_RX_H
#define UROCE_LOOP_PASS_RX_H

#include "loop/loop.h"

/* Gives the lane frames that it owns, and then gives their buffers back to the wire. */
static uroce_always_inline void
uroce_pass_input(struct uroce_loop *loop, const struct uroce_wire_ops *ops,
		 struct uroce_buffer **buffers, unsigned int count)
{
	struct uroce_rx_burst burst;

	ops->read(buffers, count, &burst);
	if (uroce_unlikely(burst.count != count)) {
		uroce_loop_counters(loop)->drop_oversized += count - burst.count;
		uroce_loop_counters(loop)->rx_packets += count - burst.count;
	}
	if (ops->rx_fill != NULL && loop->is_network)
		uroce_transport_set_rx_fill(&loop->lane->transport, ops->rx_fill(buffers[0]));
	if (ops->is_infiniband)
		uroce_lane_receive_infiniband(loop->lane, burst.frames, burst.count);
	else if (uroce_likely(burst.count != 0))
		uroce_lane_receive(loop->lane, burst.frames, burst.count);
	ops->release(loop->wire, buffers, count, &burst);
}

/* `buffer` is NULL if it is a copy that could not be made. */
static inline void
uroce_pass_hand_over(struct uroce_loop *loop, unsigned int to, struct uroce_buffer *buffer)
{
	struct uroce_backlog *backlog = &loop->to_lane[to];

	if (uroce_unlikely(buffer == NULL))
		return;
	backlog->buffers[backlog->count++] = buffer;
	loop->handovers_waiting++;
	uroce_loop_counters(loop)->handed_over++;
}

/*
 * Hands over the frames whose QPs are on other lanes. Multicast is copied for each, so that no two
 * threads ever share a buffer. Returns how many buffers stay, at the front of `buffers`.
 */
static uroce_always_inline unsigned int
uroce_pass_steer(struct uroce_loop *loop, const struct uroce_wire_ops *ops,
		 struct uroce_buffer **buffers, unsigned int count)
{
	unsigned int self = loop->lane->index, kept = 0;

	for (unsigned int i = 0; i < count; i++) {
		struct uroce_frame frame = ops->frame(buffers[i]);
		uint32_t owner = uroce_device_steer(loop->lane->device, &frame);

		if (owner == UROCE_STEER_ALL) {
			for (unsigned int to = 0; to < loop->lane_count; to++)
				if (to != self)
					uroce_pass_hand_over(loop, to,
							     uroce_loop_copy(loop, buffers[i]));
		} else if (owner != UROCE_STEER_ANY && owner != self) {
			uroce_pass_hand_over(loop, owner, buffers[i]);
			continue;
		}
		buffers[kept++] = buffers[i];
	}
	if (loop->handovers_waiting != 0)
		uroce_loop_drain_handovers(loop);
	return kept;
}

/*
 * Gets frames that are for this device to the lanes that own them. `buffers` has room for a burst,
 * since frames that the pipeline has delayed may join them.
 */
static uroce_always_inline void
uroce_pass_deliver(struct uroce_loop *loop, const struct uroce_wire_ops *ops,
		   struct uroce_buffer **buffers, unsigned int count)
{
	if (uroce_unlikely(loop->pipeline != NULL)) {
		count = uroce_pipeline_filter(loop, buffers, count, false);
		if (count < UROCE_BURST)
			count += uroce_pipeline_release(loop, buffers + count, UROCE_BURST - count,
							false);
	}
	if (loop->lane_count > 1)
		count = uroce_pass_steer(loop, ops, buffers, count);
	if (uroce_likely(count != 0))
		uroce_pass_input(loop, ops, buffers, count);
}

/* Receives one burst from the wire. Returns how many frames it had, whatever became of them. */
static uroce_always_inline unsigned int
uroce_pass_from_wire(struct uroce_loop *loop, const struct uroce_wire_ops *ops)
{
	struct uroce_buffer *buffers[UROCE_BURST];
	unsigned int arrived = ops->receive(loop->wire, buffers), count = arrived;

	if (arrived == 0 && uroce_likely(loop->pipeline == NULL))
		return 0;
	if (ops->sift != NULL && loop->is_network) {
		count = ops->sift(loop->wire, buffers, arrived);
		uroce_loop_counters(loop)->other_traffic += arrived - count;
		if (uroce_unlikely(loop->impaired))
			count = uroce_impair_rx(loop, buffers, count);
	}
	if (uroce_unlikely(loop->capturing))
		uroce_loop_capture(loop, buffers, count, false);
	uroce_pass_deliver(loop, ops, buffers, count);
	return arrived;
}

/* Receives a burst from the wire, and one from each other lane. Returns the frames received. */
static uroce_always_inline unsigned int
uroce_pass_receive(struct uroce_loop *loop, const struct uroce_wire_ops *ops)
{
	unsigned int total = 0;

	/* While another lane has no room, more frames for it could not be kept. */
	if (uroce_likely(loop->handovers_waiting == 0))
		total = uroce_pass_from_wire(loop, ops);
	if (ops->from_lane == NULL || loop->lane_count == 1)
		return total;
	/* These are taken whatever is stuck, so that two lanes never wait for each other. */
	for (unsigned int from = 0; from < loop->lane_count; from++) {
		struct uroce_buffer *buffers[UROCE_BURST];
		unsigned int count =
			from != loop->lane->index ? ops->from_lane(loop->wire, from, buffers) : 0;

		if (count != 0)
			uroce_pass_input(loop, ops, buffers, count);
		total += count;
	}
	return total;
}

#endif
