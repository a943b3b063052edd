/* SPDX-License-Identifier: BSD-3-Clause */

/* Carries frames over the links and through the switches. A MAC address ends in its host's number.
 */
#include "sim/network.h"

#include <stdlib.h>

#include "wire/pause.h"

static struct uroce_sim_frame *
copy_of(const struct uroce_frame *frame, struct uroce_sim_host *to, uint64_t late_ns)
{
	struct uroce_sim_frame *copy = malloc(offsetof(struct uroce_sim_frame, bytes) + frame->len);

	if (copy == NULL)
		abort();
	copy->queued = (struct uroce_switch_frame){.data = copy->bytes, .len = frame->len};
	copy->to = to;
	copy->late_ns = late_ns;
	memcpy(copy->bytes, frame->data, frame->len);
	return copy;
}

void
uroce_sim_inject(struct uroce_sim_host *host, const struct uroce_frame *frame)
{
	uroce_sim_schedule(&host->port, UROCE_SIM_ARRIVAL, host->sim->now_ns,
			   copy_of(frame, host, 0));
}

/* Reserves a link for one frame, as soon as it is free. Returns when the frame has been sent. */
static uint64_t
occupy(const struct uroce_sim_port *port, double *free_ns, uint32_t len)
{
	/*
	 * The clock counts whole nanoseconds. `free_ns` keeps the fraction, so that back-to-back
	 * frames gather no rounding error.
	 */
	if ((uint64_t)*free_ns < port->sim->now_ns)
		*free_ns = (double)port->sim->now_ns;
	*free_ns += uroce_wire_ns(len, port->link->gbps);
	return (uint64_t)*free_ns;
}

static bool
is_lost_in_burst(struct uroce_sim_host *host)
{
	const struct uroce_sim_link *link = &host->conf.link;
	struct uroce_rng *rng = &host->sim->rng;

	if (link->burst <= 0)
		host->losses_left = 0;
	else if (host->losses_left == 0 && uroce_rng_chance(rng, link->burst))
		host->losses_left = 1 + uroce_rng_below(rng, UROCE_MAX(link->burst_frames, 1));
	if (host->losses_left == 0)
		return false;
	host->losses_left--;
	return true;
}

static uint64_t
reorder_delay(struct uroce_sim_host *from)
{
	return uroce_rng_below(&from->sim->rng, from->conf.link.reorder_ns + 1);
}

static void
capture_frame(const struct uroce_sim_host *host, const struct uroce_frame *frame, bool outbound)
{
	if (host->conf.capture.on_frame != NULL)
		host->conf.capture.on_frame(host->conf.capture.arg, host->sim->now_ns, frame,
					    outbound);
}

void
uroce_network_send(struct uroce_sim_host *from, struct uroce_frame *frame)
{
	struct uroce_sim *sim = from->sim;
	bool to_all = frame->data[0] & 1;
	uint32_t first = to_all ? 0 : uroce_get32(frame->data + 2) - 1;
	struct uroce_fate fate;
	uint64_t switched_ns;

	if (sim->tap != NULL)
		sim->tap(sim->tap_arg, from, frame);
	if (frame->route & UROCE_ROUTE_LOCAL)
		uroce_sim_inject(from, frame);
	if (!(frame->route & UROCE_ROUTE_WIRE))
		return;

	capture_frame(from, frame, true);
	if (sim->subnet != NULL) {
		uroce_sim_subnet_send(from, frame);
		return;
	}
	switched_ns =
		occupy(&from->port, &from->uplink_free_ns, frame->len) + from->conf.link.delay_ns;
	fate = uroce_faults_apply(&from->conf.link.faults, &sim->rng, frame->data, frame->len);
	if (is_lost_in_burst(from) || fate.lost || from->conf.link.cut) {
		from->totals.lost++;
		return;
	}
	for (uint32_t index = first; index < sim->host_count && (to_all || index == first);
	     index++) {
		struct uroce_sim_host *to = sim->hosts[index];

		if (to == from || to->conf.link.cut)
			continue;
		uroce_sim_schedule(&from->port, UROCE_SIM_SWITCHED, switched_ns,
				   copy_of(frame, to, fate.late ? reorder_delay(from) : 0));
		if (fate.duplicated)
			uroce_sim_schedule(&from->port, UROCE_SIM_SWITCHED, switched_ns,
					   copy_of(frame, to, reorder_delay(from)));
	}
}

/* Tells the other end of a link when the switch pauses or resumes it. */
static void
signal_pause(struct uroce_sim_port *port)
{
	uint8_t paused = port->queues.paused;

	if (port->pauses_sent == paused)
		return;
	uroce_sim_schedule(port, paused & ~port->pauses_sent ? UROCE_SIM_PAUSE : UROCE_SIM_RESUME,
			   port->sim->now_ns + port->link->delay_ns, NULL)
		->priorities = paused ^ port->pauses_sent;
	port->pauses_sent = paused;
}

static void
feed_link(struct uroce_sim_port *out)
{
	struct uroce_sim_frame *frame =
		(struct uroce_sim_frame *)uroce_switch_dequeue(out->sw, out->index);
	uint64_t free_ns;

	out->is_busy = frame != NULL;
	if (frame == NULL)
		return;
	signal_pause((struct uroce_sim_port *)out->sw->ports[frame->queued.ingress]);
	free_ns = occupy(out, &out->free_ns, frame->queued.len);
	uroce_sim_schedule(out, UROCE_SIM_PORT_FREE, free_ns, NULL);
	if (out->host == NULL) {
		uroce_sim_schedule(out->peer, UROCE_SIM_SWITCHED, free_ns + out->link->delay_ns,
				   frame);
		return;
	}
	out->host->totals.downlink_ns += uroce_wire_ns(frame->queued.len, out->link->gbps);
	uroce_sim_schedule(out, UROCE_SIM_ARRIVAL, free_ns + out->link->delay_ns + frame->late_ns,
			   frame);
}

static void
switch_frame(struct uroce_sim_port *in, struct uroce_sim_frame *frame)
{
	struct uroce_sim_port *out = uroce_sim_route(in, frame);

	frame->queued.ingress = in->index;
	if (!uroce_switch_enqueue(in->sw, out->index, &frame->queued)) {
		free(frame);
		return;
	}
	signal_pause(in);
	if (!out->is_busy)
		feed_link(out);
}

static void
arrive(struct uroce_sim_host *host, struct uroce_sim_frame *frame)
{
	capture_frame(host, &(struct uroce_frame){frame->bytes, frame->queued.len}, false);
	if (host->conf.rx_ring_size != 0 && host->arrived_count == host->conf.rx_ring_size) {
		host->totals.overflows++;
		free(frame);
		return;
	}
	STAILQ_INSERT_TAIL(&host->arrived, &frame->queued, link);
	host->arrived_count++;
}

static void
pause_host(struct uroce_sim_host *host, uint8_t priorities, bool pauses)
{
	uint8_t bytes[UROCE_PAUSE_FRAME];

	uroce_pause_build(bytes, priorities, pauses ? UINT16_MAX : 0);
	capture_frame(host, &(struct uroce_frame){bytes, sizeof(bytes)}, false);
	if (!host->conf.qos.has_classes) {
		host->paused ^= priorities;
		return;
	}
	for (uint32_t lane = 0; lane < host->device->conf.lanes; lane++)
		host->device->lanes[lane]
			.core.qos.classes[__builtin_ctz(priorities)]
			.paused_until_ns = pauses ? UROCE_NEVER : 0;
}

/* The pauses and resumes of one priority alternate, so each flips its bit. */
static void
receive_pause(struct uroce_sim_port *from, uint8_t priorities, bool pauses)
{
	if (from->host != NULL) {
		pause_host(from->host, priorities, pauses);
		return;
	}
	from->peer->queues.held ^= priorities;
	if (!from->peer->is_busy)
		feed_link(from->peer);
}

bool
uroce_network_handle(const struct uroce_sim_event *event)
{
	enum uroce_sim_event_type type = event->order >> UROCE_SIM_SERIAL_BITS;

	if (type == UROCE_SIM_SWITCHED)
		switch_frame(event->port, event->frame);
	else if (type == UROCE_SIM_PORT_FREE)
		feed_link(event->port);
	else if (type == UROCE_SIM_SUBNET)
		uroce_sim_subnet_advance(event->port->sim);
	else if (type == UROCE_SIM_ARRIVAL)
		arrive(event->port->host, event->frame);
	else
		receive_pause(event->port, event->priorities, type == UROCE_SIM_PAUSE);
	return type == UROCE_SIM_ARRIVAL || (type == UROCE_SIM_RESUME && event->port->host != NULL);
}

void
uroce_network_free(struct uroce_sim *sim)
{
	struct uroce_switch_frame *frame;

	while (sim->event_count != 0)
		free(sim->events[--sim->event_count].frame);
	free(sim->events);
	for (struct uroce_switch *sw = sim->switches;
	     sw < sim->switches + uroce_sim_switch_count(sim); sw++)
		for (uint32_t index = 0; index < sw->port_count; index++)
			for (sw->ports[index]->held = 0;
			     (frame = uroce_switch_dequeue(sw, index)) != NULL;)
				free(frame);
	for (uint32_t index = 0; index < sim->host_count; index++) {
		while ((frame = STAILQ_FIRST(&sim->hosts[index]->arrived)) != NULL) {
			STAILQ_REMOVE_HEAD(&sim->hosts[index]->arrived, link);
			free(frame);
		}
	}
}
