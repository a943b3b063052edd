/* SPDX-License-Identifier: BSD-3-Clause */

/* Carries frames over the links and through the switch. A MAC address ends in its host's number. */
#include "sim/network.h"

#include <stdlib.h>

#include "wire/pause.h"

static struct uroce_sim_frame *
copy_of(const struct uroce_frame *frame, uint32_t ingress, uint64_t late_ns)
{
	struct uroce_sim_frame *copy = malloc(offsetof(struct uroce_sim_frame, bytes) + frame->len);

	if (copy == NULL)
		abort();
	copy->queued = (struct uroce_switch_frame){
		.data = copy->bytes, .len = frame->len, .ingress = ingress};
	copy->late_ns = late_ns;
	memcpy(copy->bytes, frame->data, frame->len);
	return copy;
}

void
uroce_sim_inject(struct uroce_sim_host *host, const struct uroce_frame *frame)
{
	uroce_sim_schedule(host, UROCE_SIM_ARRIVAL, host->sim->now_ns,
			   copy_of(frame, host->index, 0));
}

/* Reserves a link for one frame, as soon as it is free. Returns when the frame has been sent. */
static uint64_t
occupy(const struct uroce_sim_host *host, double *free_ns, uint32_t len)
{
	/*
	 * The clock counts whole nanoseconds. `free_ns` keeps the fraction, so that back-to-back
	 * frames gather no rounding error.
	 */
	if ((uint64_t)*free_ns < host->sim->now_ns)
		*free_ns = (double)host->sim->now_ns;
	*free_ns += uroce_wire_ns(len, host->conf.link.gbps);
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
	switched_ns = occupy(from, &from->uplink_free_ns, frame->len) + from->conf.link.delay_ns;
	fate = uroce_faults_apply(&from->conf.link.faults, &sim->rng, frame->data, frame->len);
	if (is_lost_in_burst(from) || fate.lost || from->conf.link.cut) {
		from->totals.lost++;
		return;
	}
	for (uint32_t index = first; index < sim->sw.port_count && (to_all || index == first);
	     index++) {
		struct uroce_sim_host *to = uroce_sim_host_at(sim, index);

		if (to == from || to->conf.link.cut)
			continue;
		uroce_sim_schedule(
			to, UROCE_SIM_SWITCHED, switched_ns,
			copy_of(frame, from->index, fate.late ? reorder_delay(from) : 0));
		if (fate.duplicated)
			uroce_sim_schedule(to, UROCE_SIM_SWITCHED, switched_ns,
					   copy_of(frame, from->index, reorder_delay(from)));
	}
}

/*
 * Tells a host when the switch pauses or resumes it. A host is modelled with one priority, so a
 * pause of any priority stops it.
 */
static void
signal_pause(struct uroce_sim_host *host)
{
	if (host->pause_sent != (host->port.paused != 0)) {
		host->pause_sent = !host->pause_sent;
		uroce_sim_schedule(host, host->pause_sent ? UROCE_SIM_PAUSE : UROCE_SIM_RESUME,
				   host->sim->now_ns + host->conf.link.delay_ns, NULL);
	}
}

static void
feed_downlink(struct uroce_sim_host *to)
{
	struct uroce_sim *sim = to->sim;
	struct uroce_sim_frame *frame =
		(struct uroce_sim_frame *)uroce_switch_dequeue(&sim->sw, to->index);
	uint64_t free_ns;

	to->downlink_busy = frame != NULL;
	if (frame == NULL)
		return;
	signal_pause(uroce_sim_host_at(sim, frame->queued.ingress));
	free_ns = occupy(to, &to->downlink_free_ns, frame->queued.len);
	to->totals.downlink_ns += uroce_wire_ns(frame->queued.len, to->conf.link.gbps);
	uroce_sim_schedule(to, UROCE_SIM_DOWNLINK_FREE, free_ns, NULL);
	uroce_sim_schedule(to, UROCE_SIM_ARRIVAL, free_ns + to->conf.link.delay_ns + frame->late_ns,
			   frame);
}

static void
switch_frame(struct uroce_sim_host *to, struct uroce_sim_frame *frame)
{
	if (!uroce_switch_enqueue(&to->sim->sw, to->index, &frame->queued)) {
		free(frame);
		return;
	}
	signal_pause(uroce_sim_host_at(to->sim, frame->queued.ingress));
	if (!to->downlink_busy)
		feed_downlink(to);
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
receive_pause(struct uroce_sim_host *host, bool paused)
{
	uint8_t bytes[UROCE_PAUSE_FRAME];

	host->paused = paused;
	uroce_pause_build(bytes, host->sim->sw.conf.pfc, paused ? UINT16_MAX : 0);
	capture_frame(host, &(struct uroce_frame){bytes, sizeof(bytes)}, false);
}

bool
uroce_network_handle(const struct uroce_sim_event *event)
{
	enum uroce_sim_event_type type = event->order >> UROCE_SIM_SERIAL_BITS;

	if (type == UROCE_SIM_SWITCHED)
		switch_frame(event->host, event->frame);
	else if (type == UROCE_SIM_DOWNLINK_FREE)
		feed_downlink(event->host);
	else if (type == UROCE_SIM_ARRIVAL)
		arrive(event->host, event->frame);
	else
		receive_pause(event->host, type == UROCE_SIM_PAUSE);
	return type == UROCE_SIM_ARRIVAL || type == UROCE_SIM_RESUME;
}

void
uroce_network_free(struct uroce_sim *sim)
{
	struct uroce_switch_frame *frame;

	while (sim->event_count != 0)
		free(sim->events[--sim->event_count].frame);
	free(sim->events);
	for (uint32_t index = 0; index < sim->sw.port_count; index++) {
		struct uroce_sim_host *host = uroce_sim_host_at(sim, index);

		while ((frame = uroce_switch_dequeue(&sim->sw, index)) != NULL)
			free(frame);
		while ((frame = STAILQ_FIRST(&host->arrived)) != NULL) {
			STAILQ_REMOVE_HEAD(&host->arrived, link);
			free(frame);
		}
	}
}
