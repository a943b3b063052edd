/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A model of a switch's queues: a shared buffer, strict priorities by DSCP, ECN marking by RED, and
 * PFC. It has no clock and no links. The simulator and the live switch each supply their own.
 */

#ifndef UROCE_SIM_SWITCH_H
#define UROCE_SIM_SWITCH_H

#include <sys/queue.h>

#include "loop/faults.h"

#define UROCE_PRIORITIES 8

/* Zeroed, it has an endless buffer and never marks. A frame's priority is its DSCP divided by 8. */
struct uroce_switch_conf {
	uint64_t buffer; /* bytes, for all ports */
	/*
	 * The depth of its queue, as a frame leaves, gives the probability of an ECN mark. That
	 * rises from 0 at `kmin` to `pmax` at `kmax`, and is 1 beyond.
	 */
	uint64_t kmin, kmax;
	double pmax;
	/*
	 * A bit for each lossless priority. An ingress port that has filled its share of the buffer
	 * is paused on those.
	 */
	uint8_t pfc;
	/* Extra bytes for each port, for what arrives before a pause takes effect. */
	uint64_t headroom;
};

/* A queued frame. The caller embeds it in a structure of its own. */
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
	uint8_t paused; /* a bit for each priority on which it has paused the other end of its link
			 */
	uint8_t held;	/* and for each on which that end has paused it. The caller sets this. */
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

/*
 * Returns false if the frame is dropped. Enqueueing and dequeueing may each change `paused` on the
 * frame's ingress port.
 */
bool uroce_switch_enqueue(struct uroce_switch *sw, uint32_t egress,
			  struct uroce_switch_frame *frame);
/* Returns the next frame for the port, highest priority first, but not of a `held` one; or NULL. */
struct uroce_switch_frame *uroce_switch_dequeue(struct uroce_switch *sw, uint32_t egress);

uint64_t uroce_switch_depth(const struct uroce_switch_port *port);

/* How long a link takes to send a frame, with its preamble, FCS and gap. */
static inline double
uroce_wire_ns(uint32_t len, double gbps)
{
	return gbps > 0 ? (len + 24) * 8 / gbps : 0;
}

#endif
