/* SPDX-License-Identifier: BSD-3-Clause */

/* Forwarding by LID. */
#include "subnet/subnet_pvt.h"

/* NULL if the table names no port that the switch has. */
static struct uroce_subnet_port *
look_up(const struct uroce_subnet_node *node, uint16_t dlid)
{
	uint8_t number =
		dlid < UROCE_FIRST_MULTICAST_LID ? node->tables->unicast[dlid] : UROCE_NO_PORT;

	return number <= node->last_port ? &node->ports[number] : NULL;
}

/* The ICRC leaves the VL out, so that each hop may choose its own. */
static void
send_out(struct uroce_subnet_port *out, struct uroce_subnet_packet *packet)
{
	uint8_t before = uroce_lrh_vl(packet->data),
		vl = out->ib.vl_of_sl[uroce_lrh_sl(packet->data)];

	if (before != UROCE_MANAGEMENT_VL && vl == UROCE_MANAGEMENT_VL) {
		uroce_packet_drop(out, packet, UROCE_XMIT_DISCARDS);
		return;
	}
	if (before != UROCE_MANAGEMENT_VL && vl != before) {
		packet->data[0] = vl << 4 | (packet->data[0] & UROCE_LRH_VERSION);
		uroce_vcrc_append(
			&(struct uroce_frame){packet->data, packet->len - UROCE_VCRC_LEN});
	}
	uroce_link_enqueue(out, packet);
}

static bool
is_member(const struct uroce_subnet_port *port, uint16_t dlid)
{
	unsigned int group = dlid - UROCE_FIRST_MULTICAST_LID;

	if (port->node->subnet->floods_all || group >= UROCE_MULTICAST_LIDS)
		return port->is_in_tree && uroce_subnet_port_is_up(port);
	return port->node->tables->multicast[group][port->number / UROCE_PORTS_IN_A_MASK] >>
		       port->number % UROCE_PORTS_IN_A_MASK &
	       1;
}

/* The packet itself goes to the last port, and keeps its room until it has left by that one. */
static void
replicate(struct uroce_subnet_port *in, struct uroce_subnet_packet *packet)
{
	const struct uroce_subnet_node *node = in->node;
	const struct uroce_frame frame = frame_of(packet);
	struct uroce_subnet_port *last = NULL;
	struct uroce_subnet_packet *copy;

	for (struct uroce_subnet_port *out = node->ports + 1; out <= node->ports + node->last_port;
	     out++) {
		if (out == in || !is_member(out, uroce_lrh_dlid(frame.data)))
			continue;
		if (last != NULL &&
		    (copy = uroce_packet_copy(last, &frame, packet->from)) != NULL) {
			copy->hops = packet->hops;
			send_out(last, copy);
		}
		last = out;
	}
	if (last != NULL)
		send_out(last, packet);
	else
		uroce_packet_free(node->subnet, packet);
}

void
uroce_switch_forward(struct uroce_subnet_port *in, struct uroce_subnet_packet *packet)
{
	uint16_t dlid = uroce_lrh_dlid(packet->data);
	struct uroce_subnet_port *out = look_up(in->node, dlid);

	/* Bad tables can make a loop. On hardware a packet's lifetime ends it. */
	if (++packet->hops > UROCE_MAX_SWITCHES) {
		uroce_packet_drop(in, packet, UROCE_RCV_SWITCH_RELAY_ERRORS);
		return;
	}
	if (dlid == UROCE_PERMISSIVE_LID || uroce_ib_port_has_lid(&in->node->ports[0].ib, dlid))
		uroce_link_deliver(in, packet);
	else if (uroce_lid_is_multicast(dlid))
		replicate(in, packet);
	else if (out != NULL && out != in && out->number != 0)
		send_out(out, packet);
	else
		uroce_packet_drop(in, packet, UROCE_RCV_SWITCH_RELAY_ERRORS);
}

void
uroce_subnet_send(struct uroce_subnet_node *node, const struct uroce_frame *frame)
{
	struct uroce_subnet_port *own = uroce_node_end_port(node);
	struct uroce_subnet_packet *packet = uroce_packet_copy(
		own, frame, uroce_node_is_switch(node) ? UROCE_NO_HOST : node->index);

	if (packet == NULL)
		return;
	if (uroce_node_is_switch(node))
		uroce_switch_forward(own, packet);
	else if (uroce_ib_port_has_lid(&own->ib, uroce_lrh_dlid(frame->data)))
		uroce_link_deliver(own, packet);
	else
		uroce_link_enqueue(own, packet);
}

bool
uroce_subnet_trace(const struct uroce_subnet *subnet, unsigned int from, unsigned int to,
		   struct uroce_subnet_route *route)
{
	const struct uroce_subnet_port *end = uroce_node_end_port(&subnet->hosts[to]);
	struct uroce_subnet_port *out = uroce_node_end_port(&subnet->hosts[from]);

	route->count = 0;
	if (from == to)
		return end->ib.lid != 0 && end->ib.state == IBV_PORT_ACTIVE;
	while (out != NULL && out->peer != NULL && out->ib.state == IBV_PORT_ACTIVE &&
	       out->peer->ib.state == IBV_PORT_ACTIVE && route->count < UROCE_DIM(route->ports)) {
		route->ports[route->count++] = out;
		if (!uroce_node_is_switch(out->peer->node))
			return out->peer == end && end->ib.lid != 0;
		out = look_up(out->peer->node, end->ib.lid);
	}
	return false;
}
