/* SPDX-License-Identifier: BSD-3-Clause */

/* The simulator's internals: hosts, the frames in flight between them, and the queue of events. */

#ifndef UROCE_SIM_NETWORK_H
#define UROCE_SIM_NETWORK_H

#include "sim/sim.h"

struct uroce_sim_frame {
	struct uroce_switch_frame queued;
	uint64_t late_ns; /* added to its last link's delay */
	uint8_t bytes[];
};

/*
 * Events of the same instant run in this order, so that frames that arrive together form one burst.
 */
enum uroce_sim_event_type {
	UROCE_SIM_SWITCHED, /* a frame for the host has reached the switch */
	UROCE_SIM_DOWNLINK_FREE,
	UROCE_SIM_ARRIVAL,
	UROCE_SIM_PAUSE,
	UROCE_SIM_RESUME,
	UROCE_SIM_PASS,
};

struct uroce_sim_event {
	uint64_t at_ns;
	uint64_t order; /* breaks ties: the event's type, and below that a serial number */
	struct uroce_sim_host *host;
	struct uroce_sim_frame *frame;
};

#define UROCE_SIM_SERIAL_BITS 56

struct uroce_sim_host {
	struct uroce_switch_port port; /* first, so that the switch's ports are the hosts */
	struct uroce_sim *sim;
	uint32_t index;
	struct uroce_device *device;
	struct uroce_sim_host_conf conf;
	uint32_t losses_left;  /* in the current burst of losses */
	uint64_t next_pass_ns; /* the earliest time for its next pass */
	/* The time of its next pass. A UROCE_SIM_PASS event for any other time is stale. */
	uint64_t scheduled_ns;
	double uplink_free_ns, downlink_free_ns;
	bool downlink_busy;
	bool pause_sent, paused;
	uint32_t arrived_count;
	STAILQ_HEAD(, uroce_switch_frame) arrived;
	struct uroce_sim_totals totals;
};

struct uroce_sim {
	uint64_t now_ns;
	struct uroce_rng rng;
	struct uroce_switch sw;
	uroce_sim_tap_fn *tap;
	void *tap_arg;

	struct uroce_sim_event *events; /* a heap */
	size_t event_count;
	size_t event_capacity;
	uint64_t serial;

	uint8_t buffers[UROCE_BURST][UROCE_MAX_FRAME];
};

static inline struct uroce_sim_host *
uroce_sim_host_at(const struct uroce_sim *sim, uint32_t index)
{
	return (struct uroce_sim_host *)sim->sw.ports[index];
}

void uroce_sim_schedule(struct uroce_sim_host *host, enum uroce_sim_event_type type, uint64_t at_ns,
			struct uroce_sim_frame *frame);
/* Removes and returns the earliest event. The queue must not be empty. */
struct uroce_sim_event uroce_sim_pop_event(struct uroce_sim *sim);

/* Sends a frame over its sender's link, towards the switch. */
void uroce_network_send(struct uroce_sim_host *from, struct uroce_frame *frame);

/* Handles any event but a pass. Returns whether the host may now have work to do. */
bool uroce_network_handle(const struct uroce_sim_event *event);

/* Frees the frames that are in flight. */
void uroce_network_free(struct uroce_sim *sim);

#endif
