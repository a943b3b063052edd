/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A switch's queues: a shared buffer, strict priorities by DSCP, RED marking and PFC. It has no
 * clock and no links, so the simulator and the live switch each supply theirs.
 */

#ifndef UROCE_SIM_SWITCH_H
#define UROCE_SIM_SWITCH_H

#include <sys/queue.h>

#include "loop/faults.h"

#define UROCE_PRIORITIES 8

/* Zeroed, it has an endless buffer and never marks. A frame's priority is its DSCP divided by 8. */
struct uroce_switch_conf {
	uint64_t buffer; /* bytes, for all ports */
	/* As a frame leaves, its queue's depth gives the chance of a mark: 0 at `kmin`, `pmax` at
	 * `kmax`, then 1. */
	uint64_t kmin, kmax;
	double pmax;
	uint8_t pfc; /* a bit for each priority that pauses a port which has filled its share */
	uint64_t headroom; /* beyond the buffer, for what each port sends before it has heard */
};

/* The caller makes it part of its own. */
struct uroce_switch_frame {
	STAILQ_ENTRY(uroce_switch_frame) link;
	uint8_t *data;
	uint32_t len;
	uint32_t ingress;
};

struct uroce_switch_port {
	STAILQ_HEAD(, uroce_switch_frame) queues[UROCE_PRIORITIES];
	uint64_t queued[UROCE_PRIORITIES];
	uint64_t admitted[UROCE_PRIORITIES]; /* bytes that came in here, and are still queued */
	uint8_t paused; /* a bit for each priority that its link has been told to hold */
};

struct uroce_switch {
	struct uroce_switch_conf conf;
	struct uroce_rng *rng;
	uint32_t port_count;
	struct uroce_switch_port **ports;
	uint64_t used;
	uint64_t drops, marks, pauses;
};

void uroce_switch_port_init(struct uroce_switch_port *port);

/* False if the frame is dropped. Either call may change `paused` on the frame's ingress. */
bool uroce_switch_enqueue(struct uroce_switch *sw, uint32_t egress,
			  struct uroce_switch_frame *frame);
/* NULL if nothing waits. */
struct uroce_switch_frame *uroce_switch_dequeue(struct uroce_switch *sw, uint32_t egress);

uint64_t uroce_switch_depth(const struct uroce_switch_port *port);

/* How long a link takes to send a frame, with its preamble, FCS and gap. */
static inline double
uroce_wire_ns(uint32_t len, double gbps)
{
	return gbps > 0 ? (len + 24) * 8 / gbps : 0;
}

#endif
