/* SPDX-License-Identifier: BSD-3-Clause */

/* The simulator's internals: hosts, switches, the frames between them, and the queue of events. */

#ifndef UROCE_SIM_NETWORK_H
#define UROCE_SIM_NETWORK_H

#include "sim/sim.h"

struct uroce_sim_frame {
	struct uroce_switch_frame queued;
	struct uroce_sim_host *to;
	uint64_t late_ns; /* added to its last link's delay */
	uint8_t bytes[];
};

/*
 * Events of the same instant run in this order, so that frames that arrive together form one burst.
 * Each belongs to a switch's port.
 */
enum uroce_sim_event_type {
	UROCE_SIM_SWITCHED, /* a frame has come in at the port */
	UROCE_SIM_PORT_FREE,
	UROCE_SIM_ARRIVAL, /* at its host */
	UROCE_SIM_PAUSE,   /* has reached the other end of its link */
	UROCE_SIM_RESUME,
	UROCE_SIM_SUBNET, /* a packet moves in it. The port is the first host's */
	UROCE_SIM_PASS,	  /* of its host */
};

struct uroce_sim_event {
	uint64_t at_ns;
	uint64_t order; /* breaks ties: the event's type, and below that a serial number */
	struct uroce_sim_port *port;
	struct uroce_sim_frame *frame;
	uint8_t priorities; /* a bit for the one that a pause or a resume is for */
};

#define UROCE_SIM_SERIAL_BITS 56

/* A switch's port. Its link leads to a host, or to a port of another switch. */
struct uroce_sim_port {
	struct uroce_switch_port queues; /* first, so that a switch's ports are these */
	struct uroce_sim *sim;
	struct uroce_switch *sw;
	uint32_t index; /* in `sw` */
	struct uroce_sim_host *host;
	struct uroce_sim_port *peer;
	const struct uroce_sim_link *link;
	double free_ns;
	bool is_busy;
	uint8_t pauses_sent;
};

struct uroce_sim_host {
	struct uroce_sim_port port;
	struct uroce_sim *sim;
	struct uroce_device *device;
	struct uroce_sim_host_conf conf;
	uint32_t losses_left;  /* in the current burst of losses */
	uint64_t next_pass_ns; /* the earliest time for its next pass */
	/* The time of its next pass. A UROCE_SIM_PASS event for any other time is stale. */
	uint64_t scheduled_ns;
	double uplink_free_ns;
	uint8_t paused; /* a bit for each priority, if it has no traffic classes */
	uint32_t arrived_count;
	STAILQ_HEAD(, uroce_switch_frame) arrived;
	struct uroce_sim_totals totals;
};

struct uroce_sim {
	uint64_t now_ns;
	struct uroce_rng rng;
	struct uroce_sim_topology topology;
	/* The leaves, and then the spines. Port s of a leaf leads to spine s, and port l of a spine
	 * to leaf l. */
	struct uroce_switch switches[UROCE_SIM_MAX_LEAVES + UROCE_SIM_MAX_SPINES];
	struct uroce_sim_port *trunks;	 /* all those ports */
	struct uroce_sim_subnet *subnet; /* in place of those, on InfiniBand; or NULL */
	struct uroce_sim_host **hosts;
	uint32_t host_count;
	uroce_sim_tap_fn *tap;
	void *tap_arg;

	struct uroce_sim_event *events; /* a heap */
	size_t event_count;
	size_t event_capacity;
	uint64_t serial;

	uint8_t buffers[UROCE_BURST][UROCE_MAX_FRAME];
};

/* Returns the event, which is valid until the next call on the queue. */
struct uroce_sim_event *uroce_sim_schedule(struct uroce_sim_port *port,
					   enum uroce_sim_event_type type, uint64_t at_ns,
					   struct uroce_sim_frame *frame);
/* Removes and returns the earliest event. The queue must not be empty. */
struct uroce_sim_event uroce_sim_pop_event(struct uroce_sim *sim);

/* topology.c. Adds a port to a switch. Returns 0, or ENOMEM with a reason. */
int uroce_sim_add_port(struct uroce_sim *sim, uint32_t sw, struct uroce_sim_port *port,
		       const struct uroce_sim_link *link);
/* The port by which a frame leaves the switch that it has reached at `in`. */
struct uroce_sim_port *uroce_sim_route(const struct uroce_sim_port *in,
				       const struct uroce_sim_frame *frame);

/* Sends a frame over its sender's link, towards its switch. */
void uroce_network_send(struct uroce_sim_host *from, struct uroce_frame *frame);

/* Handles any event but a pass. Returns whether the port's host may now have work to do. */
bool uroce_network_handle(const struct uroce_sim_event *event);

/* subnet.c. The first is as uroce_network_send(). The second follows it, and each of its events. */
void uroce_sim_subnet_send(struct uroce_sim_host *from, const struct uroce_frame *frame);
void uroce_sim_subnet_advance(struct uroce_sim *sim);
void uroce_sim_subnet_free(struct uroce_sim *sim);

/* Frees the frames that are in flight. */
void uroce_network_free(struct uroce_sim *sim);

#endif
