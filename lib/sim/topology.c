/* SPDX-License-Identifier: BSD-3-Clause */

/* How the switches are joined, and which way a frame goes. */
#include <errno.h>
#include <stdlib.h>

#include "sim/network.h"
#include "wire/parse.h"

int
uroce_sim_add_port(struct uroce_sim *sim, uint32_t sw, struct uroce_sim_port *port,
		   const struct uroce_sim_link *link)
{
	struct uroce_switch *owner = &sim->switches[sw];
	struct uroce_switch_port **ports = reallocarray(owner->ports, owner->port_count + 1,
							sizeof(struct uroce_switch_port *));

	if (ports == NULL)
		return uroce_fail(ENOMEM, "no memory for a switch's port");
	*port = (struct uroce_sim_port){.sim = sim, owner, owner->port_count, .link = link};
	uroce_switch_port_init(&port->queues);
	owner->rng = &sim->rng;
	owner->ports = ports;
	ports[owner->port_count++] = &port->queues;
	return 0;
}

int
uroce_sim_set_topology(struct uroce_sim *sim, const struct uroce_sim_topology *topology)
{
	struct uroce_sim_port *pair;

	if (topology->leaves - 1 >= UROCE_SIM_MAX_LEAVES ||
	    (topology->leaves > 1 && topology->spines - 1 >= UROCE_SIM_MAX_SPINES))
		return uroce_fail(EINVAL, "there are 1 to %d leaves, and 1 to %d spines",
				  UROCE_SIM_MAX_LEAVES, UROCE_SIM_MAX_SPINES);
	if (topology->leaves == 1)
		return 0;
	sim->topology = *topology;
	if ((pair = sim->trunks = calloc((size_t)2 * topology->leaves * topology->spines,
					 sizeof(*pair))) == NULL)
		return uroce_fail(ENOMEM, "no memory for the switches");
	for (uint32_t leaf = 0; leaf < topology->leaves; leaf++) {
		for (uint32_t spine = 0; spine < topology->spines; spine++, pair += 2) {
			if (uroce_sim_add_port(sim, leaf, &pair[0], &sim->topology.link) != 0 ||
			    uroce_sim_add_port(sim, topology->leaves + spine, &pair[1],
					       &sim->topology.link) != 0)
				return ENOMEM;
			pair[0].peer = &pair[1];
			pair[1].peer = &pair[0];
		}
	}
	return 0;
}

/* ECMP: a hash of the two hosts and the UDP source port, so that a flow keeps to one spine. */
static uint32_t
choose_spine(const struct uroce_sim *sim, const struct uroce_sim_frame *frame)
{
	struct uroce_rng hash = {(uint64_t)uroce_get32(frame->bytes + 2) << 40 |
				 (uint64_t)uroce_get32(frame->bytes + UROCE_ETH_SOURCE + 2) << 16};
	struct uroce_packet pkt;

	if (uroce_parse(frame->bytes, frame->queued.len, &pkt) == UROCE_PARSE_OK &&
	    pkt.framing != UROCE_FRAMING_GRH)
		hash.state |=
			uroce_get16(pkt.network + uroce_network_len(pkt.framing) - UROCE_UDP_LEN);
	return uroce_rng_below(&hash, sim->topology.spines);
}

struct uroce_sim_port *
uroce_sim_route(const struct uroce_sim_port *in, const struct uroce_sim_frame *frame)
{
	const struct uroce_sim *sim = in->sim;

	if (in->sw == frame->to->port.sw)
		return &frame->to->port;
	return (struct uroce_sim_port *)
		in->sw->ports[in->host != NULL ? choose_spine(sim, frame) : frame->to->conf.leaf];
}

struct uroce_switch *
uroce_sim_switch(struct uroce_sim *sim)
{
	return sim->switches;
}

uint32_t
uroce_sim_switch_count(const struct uroce_sim *sim)
{
	return sim->topology.leaves + sim->topology.spines;
}
