/* SPDX-License-Identifier: BSD-3-Clause */

/* The simulator's hosts on an InfiniBand subnet. */
#include <errno.h>
#include <stdlib.h>

#include "device/context.h"
#include "sim/network.h"

struct uroce_sim_subnet {
	struct uroce_management management;
	struct uroce_sim *sim;
	struct uroce_counters counters;
	uint64_t scheduled_ns; /* of its next event */
};

static void
arrive(struct uroce_subnet_port *port, uint32_t from, const struct uroce_frame *frame)
{
	const struct uroce_sim_subnet *own = (struct uroce_sim_subnet *)port->node->subnet;

	if (uroce_node_is_switch(port->node))
		uroce_management_input(port, frame);
	else
		uroce_sim_inject(own->sim->hosts[port->node->index], frame);
}

static void
publish(struct uroce_management *management)
{
	const struct uroce_sim *sim = ((struct uroce_sim_subnet *)management)->sim;
	struct uroce_ib_port ports[UROCE_MAX_TENANTS] = {0};

	for (uint32_t i = 0; i < sim->host_count; i++)
		ports[i] = uroce_node_end_port(&management->subnet.hosts[i])->ib;
	for (uint32_t i = 0; i < sim->host_count; i++) {
		struct uroce_device *device = sim->hosts[i]->device;
		const struct uroce_ib_port before = device->conf.ib.port;

		device->conf.network = UROCE_NETWORK_INFINIBAND;
		uroce_ib_view_init(&device->conf.ib, ports, i, true);
		uroce_lane_follow_subnet(device->lanes, &before);
	}
}

static void
set_cables(const struct uroce_sim *sim, const struct uroce_subnet_node *node)
{
	for (struct uroce_subnet_port *port = node->ports + 1;
	     port <= node->ports + node->last_port; port++) {
		const struct uroce_sim_link *link;

		if (port->peer == NULL)
			continue;
		link = &sim->hosts[uroce_node_is_switch(port->peer->node) ? 0
									  : port->peer->node->index]
				->conf.link;
		port->cable = port->peer->cable = (struct uroce_lab_link){
			.delay_us = link->delay_ns / UROCE_US, .gbps = link->gbps};
	}
}

struct uroce_subnet *
uroce_sim_make_subnet(struct uroce_sim *sim, uint32_t switches)
{
	static const struct uroce_management_hooks hooks = {.publish = publish};
	struct uroce_subnet_conf conf = {sim->host_count, switches,
					 .seed = uroce_rng_next(&sim->rng)};
	struct uroce_sim_subnet *own;

	if (conf.hosts == 0 || conf.hosts > UROCE_MAX_TENANTS || switches == 0 ||
	    switches > UROCE_MAX_SWITCHES)
		return uroce_fail_null(EINVAL, "a subnet has 1 to %d hosts, and 1 to %d switches",
				       UROCE_MAX_TENANTS, UROCE_MAX_SWITCHES);
	if ((own = calloc(1, sizeof(*own))) == NULL)
		return uroce_fail_null(ENOMEM, "no memory for a subnet");
	conf.counters = &own->counters;
	for (uint32_t i = 0; i < conf.hosts; i++)
		conf.guids[i] = uroce_device_guid(&sim->hosts[i]->device->conf);
	if (uroce_subnet_init(&own->management.subnet, &conf) != 0) {
		free(own);
		return NULL;
	}
	own->sim = sim;
	own->management.subnet.arrive = arrive;
	for (uint32_t i = 0; i < switches; i++)
		set_cables(sim, &own->management.subnet.switches[i]);
	uroce_management_init(&own->management, &hooks, true);
	publish(&own->management);
	sim->subnet = own;
	return &own->management.subnet;
}

void
uroce_sim_subnet_advance(struct uroce_sim *sim)
{
	struct uroce_sim_subnet *own = sim->subnet;
	uint64_t due_ns;

	uroce_subnet_advance(&own->management.subnet, sim->now_ns);
	due_ns = uroce_subnet_deadline(&own->management.subnet);
	if (due_ns != UROCE_NEVER &&
	    (own->scheduled_ns <= sim->now_ns || due_ns < own->scheduled_ns))
		uroce_sim_schedule(&sim->hosts[0]->port, UROCE_SIM_SUBNET,
				   own->scheduled_ns = due_ns, NULL);
}

void
uroce_sim_subnet_send(struct uroce_sim_host *from, const struct uroce_frame *frame)
{
	struct uroce_subnet *subnet = &from->sim->subnet->management.subnet;

	uroce_subnet_advance(subnet, from->sim->now_ns);
	uroce_subnet_send(&subnet->hosts[from->port.index], frame);
	uroce_sim_subnet_advance(from->sim);
}

void
uroce_sim_subnet_free(struct uroce_sim *sim)
{
	if (sim->subnet != NULL)
		uroce_subnet_fini(&sim->subnet->management.subnet);
	free(sim->subnet);
}
