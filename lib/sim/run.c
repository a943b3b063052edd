/* SPDX-License-Identifier: BSD-3-Clause */

/* The simulator's event loop. A host runs a pass over its lanes whenever it has work to do. */
#include <stdlib.h>

#include "sim/network.h"

/*
 * Poison covers all headers and the start of the payload. The rest keeps an earlier frame's bytes.
 */
#define POISONED_LEN 128

static unsigned int
burst_length(struct uroce_sim_host *host, unsigned int max)
{
	return host->conf.random_bursts ? 1 + uroce_rng_below(&host->sim->rng, max) : max;
}

/* Hands a burst of arrived frames to the lanes that own them. Returns its length. */
static unsigned int
receive(struct uroce_sim_host *host)
{
	struct uroce_switch_frame *burst[UROCE_BURST];
	unsigned int count = burst_length(host, UROCE_BURST);
	uint32_t lanes = host->device->conf.lanes;

	count = UROCE_MIN(count, host->arrived_count);
	host->arrived_count -= count;
	for (unsigned int i = 0; i < count; i++) {
		burst[i] = STAILQ_FIRST(&host->arrived);
		STAILQ_REMOVE_HEAD(&host->arrived, link);
	}
	for (uint32_t index = 0; index < lanes; index++) {
		struct uroce_lane *lane = &host->device->lanes[index];
		struct uroce_frame frames[UROCE_BURST];
		unsigned int own = 0;

		for (unsigned int i = 0; i < count; i++) {
			uint32_t owner;

			frames[own] = (struct uroce_frame){burst[i]->data, burst[i]->len, 0};
			owner = lanes == 1 ? 0 : uroce_device_steer(host->device, &frames[own]);
			own += owner == index || owner == UROCE_STEER_ALL ||
			       (owner == UROCE_STEER_ANY && index == 0);
		}
		if (host->conf.rx_ring_size != 0)
			uroce_transport_set_rx_fill(&lane->transport,
						    (double)host->arrived_count /
							    host->conf.rx_ring_size);
		if (host->sim->subnet != NULL)
			uroce_lane_receive_infiniband(lane, frames, own);
		else if (own != 0)
			uroce_lane_receive(lane, frames, own);
	}
	for (unsigned int i = 0; i < count; i++)
		free(burst[i]);
	return count;
}

static void
transmit(struct uroce_sim_host *host, struct uroce_lane *lane)
{
	struct uroce_frame frames[UROCE_BURST];
	unsigned int count;

	for (unsigned int i = 0; i < UROCE_BURST; i++)
		frames[i].data = host->sim->buffers[i];
	for (unsigned int i = 0; host->conf.poison_buffers && i < UROCE_BURST; i++)
		memset(frames[i].data, UROCE_SIM_POISON, POISONED_LEN);
	count = (host->sim->subnet != NULL ? uroce_lane_transmit_infiniband : uroce_lane_transmit)(
		lane, frames, burst_length(host, host->conf.burst));
	for (unsigned int i = 0; i < count; i++)
		if (frames[i].len != 0)
			uroce_network_send(host, &frames[i]);
}

static uint64_t
may_send_ns(const struct uroce_sim_host *host)
{
	return host->paused ? UROCE_NEVER : (uint64_t)host->uplink_free_ns;
}

/*
 * Advances the lanes to now, and schedules the host's next pass unless an earlier one is scheduled.
 */
static void
schedule_pass(struct uroce_sim_host *host)
{
	uint64_t pass_ns = host->arrived_count == 0 ? UROCE_NEVER : 0;

	for (uint32_t i = 0; i < host->device->conf.lanes; i++) {
		struct uroce_lane *lane = &host->device->lanes[i];
		uint64_t deadline_ns;

		uroce_lane_advance(lane, host->sim->now_ns);
		deadline_ns = uroce_lane_deadline(lane);
		pass_ns = UROCE_MIN(pass_ns, deadline_ns);
		if (uroce_lane_has_output(lane))
			pass_ns = UROCE_MIN(pass_ns, may_send_ns(host));
	}
	pass_ns = UROCE_MAX(UROCE_MAX(pass_ns, host->next_pass_ns), host->sim->now_ns);
	if (pass_ns < host->scheduled_ns)
		uroce_sim_schedule(&host->port, UROCE_SIM_PASS, host->scheduled_ns = pass_ns, NULL);
}

static void
run_pass(struct uroce_sim_host *host)
{
	uint64_t now_ns = host->sim->now_ns;
	uint32_t lanes = host->device->conf.lanes;
	unsigned int received = 0;

	for (uint32_t i = 0; i < lanes; i++)
		uroce_lane_advance(&host->device->lanes[i], now_ns);
	if (host->arrived_count != 0)
		received = receive(host);
	for (uint32_t i = 0; i < lanes; i++)
		uroce_lane_expire(&host->device->lanes[i]);
	if (may_send_ns(host) <= now_ns)
		for (uint32_t i = 0; i < lanes; i++)
			if (uroce_lane_has_output(&host->device->lanes[i]))
				transmit(host, &host->device->lanes[i]);
	host->next_pass_ns =
		now_ns + host->conf.pass_ns + (uint64_t)(received * host->conf.frame_ns);
	host->scheduled_ns = UROCE_NEVER;
	schedule_pass(host);
}

/*
 * Runs the events up to `until_ns`; with `only_first`, just those of the earliest instant. Returns
 * whether there were any.
 */
static bool
run(struct uroce_sim *sim, uint64_t until_ns, bool only_first)
{
	bool handled = false;

	/*
	 * Programs may have posted work, or changed links, since the last call. They cannot do so
	 * during this one.
	 */
	for (uint32_t index = 0; index < sim->host_count; index++)
		schedule_pass(sim->hosts[index]);
	if (sim->subnet != NULL)
		uroce_sim_subnet_advance(sim);
	while (sim->event_count != 0 && sim->events[0].at_ns <= until_ns) {
		struct uroce_sim_event event = uroce_sim_pop_event(sim);
		bool is_pass = event.order >> UROCE_SIM_SERIAL_BITS == UROCE_SIM_PASS;

		if (is_pass && event.at_ns != event.port->host->scheduled_ns)
			continue;
		handled = true;
		sim->now_ns = event.at_ns;
		if (only_first)
			until_ns = sim->now_ns;
		if (is_pass)
			run_pass(event.port->host);
		else if (uroce_network_handle(&event))
			schedule_pass(event.port->host);
	}
	if (until_ns != UROCE_NEVER)
		sim->now_ns = UROCE_MAX(sim->now_ns, until_ns);
	return handled;
}

bool
uroce_sim_step(struct uroce_sim *sim, uint64_t until_ns)
{
	return run(sim, until_ns, true);
}

void
uroce_sim_run(struct uroce_sim *sim, uint64_t duration_ns)
{
	run(sim, sim->now_ns + duration_ns, false);
}
