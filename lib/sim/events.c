/* SPDX-License-Identifier: BSD-3-Clause */

/* The queue of future events: a binary heap, with the earliest at its root. */
#include <stdlib.h>

#include "sim/network.h"

static bool
sooner(const struct uroce_sim_event *a, const struct uroce_sim_event *b)
{
	return a->at_ns != b->at_ns ? a->at_ns < b->at_ns : a->order < b->order;
}

struct uroce_sim_event *
uroce_sim_schedule(struct uroce_sim_port *port, enum uroce_sim_event_type type, uint64_t at_ns,
		   struct uroce_sim_frame *frame)
{
	struct uroce_sim *sim = port->sim;
	struct uroce_sim_event event = {
		at_ns, (uint64_t)type << UROCE_SIM_SERIAL_BITS | sim->serial++, port, frame};
	size_t hole = sim->event_count++;

	if (hole == sim->event_capacity) {
		sim->event_capacity = UROCE_MAX(2 * hole, UROCE_BURST);
		sim->events = reallocarray(sim->events, sim->event_capacity, sizeof(event));
		if (sim->events == NULL)
			abort();
	}
	for (; hole > 0 && sooner(&event, &sim->events[(hole - 1) / 2]); hole = (hole - 1) / 2)
		sim->events[hole] = sim->events[(hole - 1) / 2];
	sim->events[hole] = event;
	return &sim->events[hole];
}

struct uroce_sim_event
uroce_sim_pop_event(struct uroce_sim *sim)
{
	struct uroce_sim_event soonest = sim->events[0], last = sim->events[--sim->event_count];
	size_t hole = 0;

	for (size_t child = 1; child < sim->event_count; child = 2 * hole + 1) {
		child += child + 1 < sim->event_count &&
			 sooner(&sim->events[child + 1], &sim->events[child]);
		if (!sooner(&sim->events[child], &last))
			break;
		sim->events[hole] = sim->events[child];
		hole = child;
	}
	sim->events[hole] = last;
	return soonest;
}
