/* SPDX-License-Identifier: BSD-3-Clause */

/* The simulator's inside: hosts, and the frames between them. */

#ifndef UROCE_SIM_NETWORK_H
#define UROCE_SIM_NETWORK_H

#include "sim/sim.h"

struct uroce_sim_frame {
	STAILQ_ENTRY(uroce_sim_frame) link;
	struct uroce_sim_host *to;
	uint64_t at_ns;
	uint64_t serial; /* breaks ties, so that equal times keep their order */
	uint32_t len;
	uint8_t data[];
};

struct uroce_sim_host {
	STAILQ_ENTRY(uroce_sim_host) next;
	struct uroce_sim *sim;
	struct uroce_device *device;
	struct uroce_sim_link link;
	uint64_t pass_ns;
	bool ragged;
	uint32_t losses_left; /* of a burst */
	uint64_t next_pass_ns;
	uint64_t uplink_free_ns;
	uint64_t downlink_free_ns;
	STAILQ_HEAD(, uroce_sim_frame) arrived;
};

struct uroce_sim {
	uint64_t now_ns;
	struct uroce_rng rng;
	STAILQ_HEAD(, uroce_sim_host) hosts;
	uint32_t host_count;
	uroce_sim_tap_fn *tap;
	void *tap_arg;

	/* Frames in flight: a heap, by time of arrival. */
	struct uroce_sim_frame **flying;
	size_t flying_count;
	size_t flying_room;
	uint64_t serial;

	uint8_t buffers[UROCE_BURST][UROCE_MAX_FRAME];
};

/* Takes a frame over its sender's link, through the switch, and towards its receivers. */
void uroce_network_send(struct uroce_sim_host *from, struct uroce_frame *frame);

uint64_t uroce_network_next_arrival(const struct uroce_sim *sim);

/* Moves the frames that are due to their hosts' `arrived`. */
void uroce_network_deliver(struct uroce_sim *sim);

void uroce_network_free(struct uroce_sim *sim);

#endif
