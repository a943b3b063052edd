/* SPDX-License-Identifier: BSD-3-Clause */

/* The built-in subnet manager. It sets the nodes directly, and sends no MAD. */
#include "mad/management_pvt.h"

#define LINEAR_TOP_AT 6

/* One of the trunks that lead nearer. LIDs take them in turn, to share the load. */
static uint8_t
choose_trunk(const struct uroce_subnet_node *node, const uint8_t *distances, unsigned int turn)
{
	uint8_t trunks[UROCE_MAX_TRUNK_PORT];
	unsigned int count = 0;

	for (const struct uroce_subnet_port *port = node->ports + 1;
	     port <= node->ports + node->last_port; port++)
		if (uroce_subnet_port_is_up(port) && uroce_node_is_switch(port->peer->node) &&
		    distances[port->peer->node->index] < distances[node->index])
			trunks[count++] = port->number;
	return count != 0 ? trunks[turn % count] : UROCE_NO_PORT;
}

static void
set_up(struct uroce_subnet_node *node, uint16_t lid)
{
	struct uroce_subnet *subnet = node->subnet;
	struct uroce_subnet_port *own = uroce_node_end_port(node);
	const struct uroce_subnet_port *last = uroce_node_is_switch(node) ? own : own->peer;
	uint8_t distances[UROCE_MAX_SWITCHES];

	own->ib.lid = lid;
	own->ib.sm_lid = subnet->host_count;
	for (struct uroce_subnet_port *port = node->ports + 1;
	     port <= node->ports + node->last_port; port++)
		if (uroce_subnet_port_is_up(port))
			port->ib.state = IBV_PORT_ACTIVE;
	uroce_subnet_distances(subnet, last->node->index, distances);
	for (struct uroce_subnet_node *other = subnet->switches;
	     other < subnet->switches + subnet->switch_count; other++) {
		other->tables->unicast[lid] =
			other == last->node ? last->number
					    : choose_trunk(other, distances, last->number);
		uroce_put16(other->tables->info + LINEAR_TOP_AT,
			    subnet->host_count + subnet->switch_count);
	}
}

void
uroce_manager_sweep(struct uroce_subnet *subnet)
{
	for (unsigned int i = 0; i < subnet->host_count; i++)
		set_up(&subnet->hosts[i], i != 0 ? i : subnet->host_count);
	for (unsigned int i = 0; i < subnet->switch_count; i++)
		set_up(&subnet->switches[i], subnet->host_count + 1 + i);
}
