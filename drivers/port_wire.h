/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A port as a loop's wire: its buffers are mbufs. Every kind of port shares this code, and
 * differs only in its struct uroce_driver.
 *
 * Each lane has a wire of its own, which uses the port's queue pair of the same index. If there are
 * fewer queues than lanes, lane N passes its frames through a ring to lane N % queues.
 */

#ifndef UROCE_DRIVERS_PORT_WIRE_H
#define UROCE_DRIVERS_PORT_WIRE_H

#include <rte_mbuf.h>
#include <rte_ring.h>

#include "drivers/port.h"
#include "loop/loop.h"

/* The size of each ring between two lanes. */
#define UROCE_HANDOVER_RING 128

/* The mbufs in which the next burst is built. */
struct uroce_tx_mbufs {
	unsigned int used; /* this many at the front have been claimed, and are not replaced yet */
	bool lent;	   /* the lane is building in them */
	struct rte_mbuf *mbufs[UROCE_BURST];
	struct uroce_frame frames[UROCE_BURST];
};

struct uroce_port_wire {
	alignas(RTE_CACHE_LINE_SIZE) struct uroce_port *port;
	uint16_t index;
	bool may_burst;	     /* it has a queue, and the link is up during this pass */
	bool gathers;	     /* it has `slow_frames` or `from_queueless` */
	uint32_t link_epoch; /* the latest that the loop has been told of */
	/* If the lane has no queue, the ring through which it transmits; else NULL. */
	struct rte_ring *to_queue;
	/* The other ends of those rings, for a lane that has a queue. */
	unsigned int queueless_count;
	struct rte_ring *from_queueless[UROCE_MAX_LANES];
	struct rte_ring *slow_frames; /* the port's, for lane 0; else NULL */
	struct uroce_tx_mbufs tx;
	/* By the other lane's index. A wire owns the rings that it reads. */
	struct rte_ring *to_lane[UROCE_MAX_LANES], *from_lane[UROCE_MAX_LANES];
};

/* How many mbufs the loops of that many lanes can hold at once. The port's pool needs them. */
unsigned int uroce_port_wires_buffers(unsigned int lanes, bool with_delay);

/* An array with a wire for each lane. Returns NULL, with a reason, if it fails. */
struct uroce_port_wire *uroce_port_wires_create(struct uroce_port *port, unsigned int lanes);
/* Their loops have been finished. */
void uroce_port_wires_destroy(struct uroce_port_wire *wires, unsigned int lanes);

/*
 * For the daemon, whose thread may block while it builds a burst. Another thread then runs the
 * loop, and needs other mbufs. The first call moves any that are lent to `saved`, and the second
 * puts them back.
 */
void uroce_port_wire_suspend(struct uroce_port_wire *wire, struct uroce_tx_mbufs *saved);
void uroce_port_wire_resume(struct uroce_port_wire *wire, const struct uroce_tx_mbufs *saved);

/* For a lane with no queue: whether the lane that sends for it has yet to take some frames. */
static inline bool
uroce_port_wire_has_unsent(const struct uroce_port_wire *wire)
{
	return wire->to_queue != NULL && !rte_ring_empty(wire->to_queue);
}

/* Whether another lane has yet to take some frames of this one, to receive or to send them. */
static inline bool
uroce_port_wire_has_frames_for(const struct uroce_port_wire *wire, unsigned int lane)
{
	return (lane != wire->index && !rte_ring_empty(wire->to_lane[lane])) ||
	       (uroce_port_wire_has_unsent(wire) && lane == wire->index % wire->port->queues);
}

/* Fills in the members of `conf` that describe the wire, other than `sends_through`. */
void uroce_port_wire_describe(struct uroce_port_wire *wire, struct uroce_loop_conf *conf);

/* uroce_loop_pass(), for a loop that has such a wire. */
unsigned int uroce_port_wire_pass(struct uroce_loop *loop, uint64_t now_ns);

#endif
