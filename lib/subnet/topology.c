/* SPDX-License-Identifier: BSD-3-Clause */

/* The nodes and their cables, and links that come up and go down. */
#include <errno.h>
#include <stdlib.h>

#include "base/error.h"
#include "subnet/subnet_pvt.h"

/* A host's GUID has 0xfe here, as any that is made from a MAC address. */
#define SWITCH_GUID_MARK_AT 4
#define SWITCH_GUID_MARK 0xfd

static bool
init_node(struct uroce_subnet_node *node, unsigned int last_port)
{
	node->ports = calloc(last_port + 1, sizeof(*node->ports));
	if (node->ports == NULL)
		return false;
	node->last_port = last_port;
	for (struct uroce_subnet_port *port = node->ports; port <= node->ports + last_port;
	     port++) {
		port->node = node;
		port->number = port - node->ports;
		port->due_ns = UROCE_NEVER;
		port->ib =
			(struct uroce_ib_port){UROCE_DEFAULT_PREFIX, .state = IBV_PORT_DOWN,
					       UROCE_PHYS_POLLING, .pkeys = {UROCE_PKEY_DEFAULT}};
		for (unsigned int sl = 0; sl < UROCE_SERVICE_LEVELS; sl++)
			port->ib.vl_of_sl[sl] = sl % UROCE_DATA_VLS;
		for (unsigned int vl = 0; vl < UROCE_VLS; vl++)
			STAILQ_INIT(&port->lanes[vl].queue);
		STAILQ_INIT(&port->on_cable);
		STAILQ_INIT(&port->untaken);
	}
	return true;
}

static bool
init_switch(struct uroce_subnet *subnet, unsigned int index, unsigned int last_port)
{
	struct uroce_subnet_node *node = &subnet->switches[index];
	uint8_t guid[sizeof(node->guid)];

	*node = (struct uroce_subnet_node){subnet, index,
					   .tables = calloc(1, sizeof(*node->tables))};
	if (node->tables == NULL || !init_node(node, last_port))
		return false;
	memcpy(guid, &subnet->hosts[0].guid, sizeof(guid));
	guid[SWITCH_GUID_MARK_AT] = SWITCH_GUID_MARK;
	guid[sizeof(guid) - 1] = index + 1;
	memcpy(&node->guid, guid, sizeof(guid));
	memset(node->tables->unicast, UROCE_NO_PORT, sizeof(node->tables->unicast));
	node->ports[0].ib.state = IBV_PORT_ACTIVE;
	node->ports[0].ib.phys_state = UROCE_PHYS_LINK_UP;
	return true;
}

static void
plug(struct uroce_subnet_port *one, struct uroce_subnet_port *other)
{
	one->peer = other;
	other->peer = one;
	one->is_in_tree = other->is_in_tree = true;
	uroce_subnet_train(one);
}

int
uroce_subnet_init(struct uroce_subnet *subnet, const struct uroce_subnet_conf *conf)
{
	unsigned int last_trunk = UROCE_TRUNKS_PER_PAIR * (conf->switches - 1);
	unsigned int last_port =
		last_trunk + 1 + (conf->hosts - 1 + conf->switches - 1) / conf->switches;
	struct uroce_subnet_node *switches = subnet->switches;
	bool has_memory = true;

	*subnet = (struct uroce_subnet){.host_count = conf->hosts,
					conf->switches,
					.counters = conf->counters,
					{conf->seed}};
	for (unsigned int i = 0; i < conf->hosts; i++) {
		subnet->hosts[i] = (struct uroce_subnet_node){subnet, i, conf->guids[i]};
		has_memory &= init_node(&subnet->hosts[i], 1);
	}
	for (unsigned int i = 0; i < conf->switches; i++)
		has_memory &= init_switch(subnet, i, last_port);
	if (!has_memory) {
		uroce_subnet_fini(subnet);
		return uroce_fail(ENOMEM, "no memory for a subnet");
	}
	plug(&subnet->hosts[0].ports[1], &switches[0].ports[last_port]);
	for (unsigned int i = 0; i + 1 < conf->hosts; i++)
		plug(&subnet->hosts[i + 1].ports[1],
		     &switches[i % conf->switches].ports[last_trunk + 1 + i / conf->switches]);
	for (unsigned int one = 0; one < conf->switches; one++)
		for (unsigned int other = 0; other < one; other++)
			for (unsigned int i = 0; i < UROCE_TRUNKS_PER_PAIR; i++)
				plug(&switches[one].ports[uroce_trunk_port(one, other) + i],
				     &switches[other].ports[uroce_trunk_port(other, one) + i]);
	return 0;
}

static void
reset_ports(const struct uroce_subnet_node *nodes, unsigned int count)
{
	for (const struct uroce_subnet_node *node = nodes; node < nodes + count; node++)
		for (unsigned int number = 1; number <= node->last_port; number++)
			uroce_link_reset(&node->ports[number]);
}

void
uroce_subnet_fini(struct uroce_subnet *subnet)
{
	/* The first round's drops return credits, which it may leave on cables. */
	for (int round = 0; round < 2; round++) {
		reset_ports(subnet->switches, subnet->switch_count);
		reset_ports(subnet->hosts, subnet->host_count);
	}
	for (unsigned int i = 0; i < subnet->host_count; i++)
		free(subnet->hosts[i].ports);
	for (unsigned int i = 0; i < subnet->switch_count; i++) {
		free(subnet->switches[i].ports);
		free(subnet->switches[i].tables);
	}
}

static bool
is_live_trunk(const struct uroce_subnet_port *port)
{
	return uroce_subnet_port_is_up(port) && uroce_node_is_switch(port->peer->node);
}

void
uroce_subnet_distances(const struct uroce_subnet *subnet, unsigned int to,
		       uint8_t distances[UROCE_MAX_SWITCHES])
{
	memset(distances, UINT8_MAX, UROCE_MAX_SWITCHES);
	distances[to] = 0;
	for (unsigned int distance = 0; distance < subnet->switch_count; distance++) {
		for (const struct uroce_subnet_node *node = subnet->switches;
		     node < subnet->switches + subnet->switch_count; node++)
			for (unsigned int i = 1;
			     distances[node->index] == distance && i <= node->last_port; i++)
				if (is_live_trunk(&node->ports[i]) &&
				    distances[node->ports[i].peer->node->index] == UINT8_MAX)
					distances[node->ports[i].peer->node->index] = distance + 1;
	}
}

/* A trunk is in the tree if it joins two groups of switches that no earlier one has joined. */
static void
span(struct uroce_subnet *subnet)
{
	unsigned int groups[UROCE_MAX_SWITCHES];

	for (unsigned int i = 0; i < UROCE_MAX_SWITCHES; i++)
		groups[i] = i;
	for (const struct uroce_subnet_node *node = subnet->switches;
	     node < subnet->switches + subnet->switch_count; node++) {
		for (struct uroce_subnet_port *port = node->ports + 1;
		     port <= node->ports + node->last_port; port++) {
			unsigned int theirs;

			if (!is_live_trunk(port) || port->peer->node < node)
				continue;
			theirs = groups[port->peer->node->index];
			port->is_in_tree = port->peer->is_in_tree = theirs != groups[node->index];
			for (unsigned int i = 0; i < UROCE_MAX_SWITCHES; i++)
				if (groups[i] == theirs)
					groups[i] = groups[node->index];
		}
	}
}

void
uroce_subnet_train(struct uroce_subnet_port *port)
{
	struct uroce_subnet_port *ends[] = {port, port->peer};
	bool comes_up = !(port->cable.is_cut && port->peer->cable.is_cut) &&
			port->ib.phys_state != UROCE_PHYS_DISABLED &&
			port->peer->ib.phys_state != UROCE_PHYS_DISABLED;

	for (size_t i = 0; i < UROCE_DIM(ends); i++) {
		ends[i]->counters[UROCE_LINK_DOWNED] += uroce_subnet_port_is_up(ends[i]);
		ends[i]->ib.state = comes_up ? IBV_PORT_INIT : IBV_PORT_DOWN;
		if (ends[i]->ib.phys_state != UROCE_PHYS_DISABLED)
			ends[i]->ib.phys_state = comes_up ? UROCE_PHYS_LINK_UP : UROCE_PHYS_POLLING;
		if (uroce_node_is_switch(ends[i]->node))
			ends[i]->node->tables->has_port_changed = true;
		uroce_link_reset(ends[i]);
	}
	span(port->node->subnet);
}
