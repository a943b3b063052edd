/* SPDX-License-Identifier: BSD-3-Clause */

/* Links and the switch. The switch forwards by MAC address, and queues without limit. */
#include "sim/network.h"

#include <stdlib.h>

/* Preamble, FCS and the gap between frames. */
#define ETHERNET_OVERHEAD 24

static void *
or_abort(void *memory)
{
	if (memory == NULL)
		abort();
	return memory;
}

static bool
sooner(const struct uroce_sim_frame *a, const struct uroce_sim_frame *b)
{
	return a->at_ns != b->at_ns ? a->at_ns < b->at_ns : a->serial < b->serial;
}

static void
schedule(struct uroce_sim_host *to, const struct uroce_frame *frame, uint64_t at_ns)
{
	struct uroce_sim_frame *copy =
		or_abort(malloc(offsetof(struct uroce_sim_frame, data) + frame->len));
	struct uroce_sim *sim = to->sim;
	size_t hole = sim->flying_count++;

	copy->to = to;
	copy->at_ns = at_ns;
	copy->serial = sim->serial++;
	copy->len = frame->len;
	memcpy(copy->data, frame->data, frame->len);
	if (hole == sim->flying_room) {
		sim->flying_room = UROCE_MAX(2 * hole, UROCE_BURST);
		sim->flying = or_abort(
			realloc(sim->flying, sim->flying_room * sizeof(struct uroce_sim_frame *)));
	}
	for (; hole > 0 && sooner(copy, sim->flying[(hole - 1) / 2]); hole = (hole - 1) / 2)
		sim->flying[hole] = sim->flying[(hole - 1) / 2];
	sim->flying[hole] = copy;
}

static struct uroce_sim_frame *
take_soonest(struct uroce_sim *sim)
{
	struct uroce_sim_frame *soonest = sim->flying[0], *last = sim->flying[--sim->flying_count];
	size_t hole = 0;

	for (size_t child = 1; child < sim->flying_count; child = 2 * hole + 1) {
		child += child + 1 < sim->flying_count &&
			 sooner(sim->flying[child + 1], sim->flying[child]);
		if (!sooner(sim->flying[child], last))
			break;
		sim->flying[hole] = sim->flying[child];
		hole = child;
	}
	sim->flying[hole] = last;
	return soonest;
}

void
uroce_sim_inject(struct uroce_sim_host *host, const struct uroce_frame *frame)
{
	schedule(host, frame, host->sim->now_ns);
}

/* Occupies a link from `ready_ns` or when it is free. Returns when the frame reaches its far end.
 */
static uint64_t
cross(const struct uroce_sim_link *link, uint64_t *free_ns, uint64_t ready_ns, uint32_t len)
{
	*free_ns = UROCE_MAX(*free_ns, ready_ns);
	if (link->gbps > 0)
		*free_ns += (uint64_t)((len + ETHERNET_OVERHEAD) * 8 / link->gbps + 0.5);
	return *free_ns + link->delay_ns;
}

static bool
is_lost_in_burst(struct uroce_sim_host *host)
{
	struct uroce_rng *rng = &host->sim->rng;

	if (host->link.burst <= 0)
		host->losses_left = 0;
	else if (host->losses_left == 0 && uroce_rng_chance(rng, host->link.burst))
		host->losses_left = 1 + uroce_rng_below(rng, UROCE_MAX(host->link.burst_frames, 1));
	if (host->losses_left == 0)
		return false;
	host->losses_left--;
	return true;
}

static uint64_t
lateness(struct uroce_sim_host *from)
{
	return uroce_rng_below(&from->sim->rng, from->link.reorder_ns + 1);
}

void
uroce_network_send(struct uroce_sim_host *from, struct uroce_frame *frame)
{
	struct uroce_sim *sim = from->sim;
	uint8_t mac[UROCE_MAC_LEN];
	struct uroce_sim_host *to;
	struct uroce_fate fate;
	uint64_t switched_ns;

	if (sim->tap != NULL)
		sim->tap(sim->tap_arg, from, frame);
	if (frame->route & UROCE_ROUTE_LOCAL)
		uroce_sim_inject(from, frame);
	if (!(frame->route & UROCE_ROUTE_WIRE))
		return;

	memcpy(mac, frame->data, sizeof(mac));
	switched_ns = cross(&from->link, &from->uplink_free_ns, sim->now_ns, frame->len);
	fate = uroce_faults_apply(&from->link.faults, &sim->rng, frame->data, frame->len);
	if (is_lost_in_burst(from) || fate.lost || from->link.cut)
		return;
	STAILQ_FOREACH(to, &sim->hosts, next) {
		bool addressed = mac[0] & 1 ? to != from
					    : memcmp(mac, to->device->conf.mac, sizeof(mac)) == 0;
		uint64_t at_ns;

		if (!addressed || to->link.cut)
			continue;
		at_ns = cross(&to->link, &to->downlink_free_ns, switched_ns, frame->len);
		schedule(to, frame, at_ns + (fate.late ? lateness(from) : 0));
		if (fate.duplicated)
			schedule(to, frame, at_ns + lateness(from));
	}
}

uint64_t
uroce_network_next_arrival(const struct uroce_sim *sim)
{
	return sim->flying_count != 0 ? sim->flying[0]->at_ns : UROCE_NEVER;
}

void
uroce_network_deliver(struct uroce_sim *sim)
{
	while (sim->flying_count != 0 && sim->flying[0]->at_ns <= sim->now_ns) {
		struct uroce_sim_frame *frame = take_soonest(sim);

		STAILQ_INSERT_TAIL(&frame->to->arrived, frame, link);
	}
}

void
uroce_network_free(struct uroce_sim *sim)
{
	while (sim->flying_count != 0)
		free(sim->flying[--sim->flying_count]);
	free(sim->flying);
}
