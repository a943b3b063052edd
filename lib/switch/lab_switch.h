/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The network of one rail of a lab, for the frames that cannot go straight from host to host. It is
 * given frames and the time, and has no port of its own.
 *
 * A frame crosses up to three links: out of its sender, between that pair, and into its receiver.
 * Each link that has been impaired is an egress port of the simulator's switch, with a buffer and
 * ECN marking, followed by a delay. A pipeline sees the frame before the first and after the last.
 */

#ifndef UROCE_SWITCH_LAB_SWITCH_H
#define UROCE_SWITCH_LAB_SWITCH_H

#include "loop/pipeline.h"
#include "sim/switch.h"
#include "subnet/subnet.h"

/* In place of a host: the link is that of the other host, to or from all of the rest. */
#define UROCE_LAB_ANY UROCE_MAX_TENANTS
/* On InfiniBand, a link may also lead from this plus a switch's index, by the port `to`. */
#define UROCE_LAB_FIRST_SWITCH (UROCE_LAB_ANY + 1)

struct uroce_lab_frame {
	struct uroce_switch_frame queued; /* has its length */
	TAILQ_ENTRY(uroce_lab_frame) link;
	double due_ns;
	uint8_t from, to;
	uint8_t step; /* the next on its way */
	uint8_t data[];
};

struct uroce_lab_switch;

/* Drops are added to `counters`. Returns NULL, with a reason, if it fails. */
struct uroce_lab_switch *uroce_lab_switch_create(const struct uroce_switch_conf *conf,
						 uint64_t seed, struct uroce_counters *counters);
void uroce_lab_switch_destroy(struct uroce_lab_switch *lab);

/* A cut also loses the frames that are on the link. Returns false if there is no memory. */
bool uroce_lab_switch_set_link(struct uroce_lab_switch *lab, unsigned int from, unsigned int to,
			       const struct uroce_lab_link *conf);
/* `stage` may be NULL. */
void uroce_lab_switch_set_stage(struct uroce_lab_switch *lab, struct uroce_stage *stage);

/* Whether a frame between these hosts must come this way. */
bool uroce_lab_switch_is_needed(const struct uroce_lab_switch *lab, unsigned int from,
				unsigned int to);
/* Whether the host's own link is cut in both directions. */
bool uroce_lab_switch_is_unplugged(const struct uroce_lab_switch *lab, unsigned int host);

/* Takes a copy of the frame. */
void uroce_lab_switch_put(struct uroce_lab_switch *lab, const struct uroce_frame *frame,
			  unsigned int from, unsigned int to, uint64_t now_ns);
/* Moves the frames on, as far as they have come by now. */
void uroce_lab_switch_advance(struct uroce_lab_switch *lab, uint64_t now_ns);
/* The next frame that has arrived, which the caller frees; or NULL. */
struct uroce_lab_frame *uroce_lab_switch_take(struct uroce_lab_switch *lab);

/* When a frame will next move; or UROCE_NEVER. */
uint64_t uroce_lab_switch_deadline(const struct uroce_lab_switch *lab);

#endif
