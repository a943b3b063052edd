/* SPDX-License-Identifier: BSD-3-Clause */

#include "drivers/isolate.h"

#include <rte_flow.h>

/* mlx5 can match a BTH only outside the first group of rules. */
#define BTH_GROUP 1

struct match {
	struct rte_flow_item_eth eth;
	struct rte_flow_item_vlan vlan;
	struct rte_flow_item_ipv4 ipv4;
	struct rte_flow_item_ipv6 ipv6;
	struct rte_flow_item_udp udp;
};

static int
fail(const char *step, int result, const struct rte_flow_error *error)
{
	return uroce_fail(
		-result,
		"the NIC's driver cannot %s (%s): use af_xdp or af_packet on its interface", step,
		error->message != NULL ? error->message : strerror(-result));
}

int
uroce_isolate(struct uroce_port *port)
{
	struct rte_flow_error error = {0};
	int result = rte_flow_isolate(port->id, 1, &error);

	return result == 0 ? 0 : fail("leave other traffic to the kernel", result, &error);
}

static void
set_destination(struct match *match, const union ibv_gid *gid)
{
	memcpy(&match->ipv4.hdr.dst_addr, gid->raw + UROCE_GID_IPV4_AT, 4);
	memcpy(&match->ipv6.hdr.dst_addr, gid, sizeof(*gid));
}

/* Takes what comes on the network of `own`, to the bits of `dest` that are in `dest_mask`. */
static int
add_rule(struct uroce_port *port, const struct rte_flow_action *actions,
	 const struct uroce_address *own, const union ibv_gid *dest, const union ibv_gid *dest_mask)
{
	struct match spec = {.udp.hdr.dst_port = RTE_BE16(UROCE_UDP_PORT)};
	struct match mask = {.udp.hdr.dst_port = UINT16_MAX};
	struct rte_flow_item pattern[5] = {{RTE_FLOW_ITEM_TYPE_ETH, &spec.eth, NULL, &mask.eth}},
			     *next = pattern + 1;
	struct rte_flow_error error = {0};

	set_destination(&spec, dest);
	set_destination(&mask, dest_mask);
	if (own->vlan != 0) {
		spec.vlan.hdr.vlan_tci = rte_cpu_to_be_16(own->vlan);
		mask.vlan.hdr.vlan_tci = RTE_BE16(UROCE_VLAN_ID_MASK);
		*next++ = (struct rte_flow_item){RTE_FLOW_ITEM_TYPE_VLAN, &spec.vlan, NULL,
						 &mask.vlan};
	}
	if (own->framing == UROCE_FRAMING_GRH) {
		*(own->vlan != 0 ? &spec.vlan.hdr.eth_proto : &spec.eth.hdr.ether_type) =
			RTE_BE16(UROCE_ETHERTYPE_ROCEV1);
		*(own->vlan != 0 ? &mask.vlan.hdr.eth_proto : &mask.eth.hdr.ether_type) =
			UINT16_MAX;
	} else {
		*next++ = own->framing == UROCE_FRAMING_IPV4
				  ? (struct rte_flow_item){RTE_FLOW_ITEM_TYPE_IPV4, &spec.ipv4,
							   NULL, &mask.ipv4}
				  : (struct rte_flow_item){RTE_FLOW_ITEM_TYPE_IPV6, &spec.ipv6,
							   NULL, &mask.ipv6};
		*next = (struct rte_flow_item){RTE_FLOW_ITEM_TYPE_UDP, &spec.udp, NULL, &mask.udp};
	}
	if (rte_flow_create(port->id, &(struct rte_flow_attr){.ingress = 1}, pattern, actions,
			    &error) == NULL)
		return fail("steer RoCE to the port", -rte_errno, &error);
	return 0;
}

/* DPDK has the item from 23.07 on. NVIDIA's 22.11 has it too. */
#if __has_include(<rte_ib.h>)
static bool
add_lane_rule(struct uroce_port *port, enum rte_flow_item_type network, uint16_t lane)
{
	const struct rte_flow_item_udp udp = {.hdr.dst_port = RTE_BE16(UROCE_UDP_PORT)},
				       udp_mask = {.hdr.dst_port = UINT16_MAX};
	const struct rte_flow_item_ib_bth bth = {.hdr.dst_qp[2] = lane},
					  bth_mask = {.hdr.dst_qp[2] =
							      rte_align32pow2(port->max_queues) -
							      1};
	const struct rte_flow_item pattern[] = {{RTE_FLOW_ITEM_TYPE_ETH},
						{network},
						{RTE_FLOW_ITEM_TYPE_UDP, &udp, NULL, &udp_mask},
						{RTE_FLOW_ITEM_TYPE_IB_BTH, &bth, NULL, &bth_mask},
						{0}};
	const struct rte_flow_action actions[] = {
		{RTE_FLOW_ACTION_TYPE_QUEUE, &(struct rte_flow_action_queue){lane}}, {0}};

	return rte_flow_create(port->id, &(struct rte_flow_attr){BTH_GROUP, .ingress = 1}, pattern,
			       actions, &(struct rte_flow_error){0}) != NULL;
}
#else
static bool
add_lane_rule(struct uroce_port *port, enum rte_flow_item_type network, uint16_t lane)
{
	return false;
}
#endif

/*
 * Fills BTH_GROUP with rules that send each frame to the queue of the lane that owns its QP, and
 * do `otherwise` with the rest. Returns false if DPDK or the NIC cannot. The rules that were added
 * then do nothing, since no frame is sent to their group.
 */
static bool
steer_by_qpn(struct uroce_port *port, const struct rte_flow_action *otherwise)
{
	const struct rte_flow_item any[] = {{RTE_FLOW_ITEM_TYPE_ETH}, {0}};

	for (uint16_t lane = 0; lane < port->queues; lane++)
		if (!add_lane_rule(port, RTE_FLOW_ITEM_TYPE_IPV4, lane) ||
		    !add_lane_rule(port, RTE_FLOW_ITEM_TYPE_IPV6, lane))
			return false;
	return rte_flow_create(port->id,
			       &(struct rte_flow_attr){BTH_GROUP, .priority = 1, .ingress = 1}, any,
			       otherwise, &(struct rte_flow_error){0}) != NULL;
}

/* Whether no earlier address has the same framing and VLAN, and so the same rule for groups. */
static bool
is_first_on_network(const struct uroce_port *port, const struct uroce_address *own)
{
	for (const struct uroce_address *other = port->addresses; other < own; other++)
		if (other->framing == own->framing && other->vlan == own->vlan)
			return false;
	return true;
}

int
uroce_isolate_take_roce(struct uroce_port *port, uint64_t rss_types)
{
	/* 224.0.0.0/4 and ff00::/8 at once: each framing reads its own bytes. */
	static const union ibv_gid groups = {.raw = {0xff, [UROCE_GID_IPV4_AT] = 0xe0}};
	static const union ibv_gid ipv4_group_mask = {.raw = {[UROCE_GID_IPV4_AT] = 0xf0}},
				   ipv6_group_mask = {.raw = {0xff}};
	static const union ibv_gid whole = {.global = {UINT64_MAX, UINT64_MAX}};
	uint16_t queues[UROCE_MAX_LANES];
	const struct rte_flow_action spread[] = {
		{RTE_FLOW_ACTION_TYPE_RSS, &(struct rte_flow_action_rss){.types = rss_types,
									 .queue_num = port->queues,
									 .queue = queues}},
		{0}};
	const struct rte_flow_action first[] = {
		{RTE_FLOW_ACTION_TYPE_QUEUE, &(struct rte_flow_action_queue){0}}, {0}};
	const struct rte_flow_action by_qpn[] = {
		{RTE_FLOW_ACTION_TYPE_JUMP, &(struct rte_flow_action_jump){BTH_GROUP}}, {0}};
	const struct rte_flow_action *unicast = first;
	int error = 0;

	for (uint16_t i = 0; i < port->queues; i++)
		queues[i] = i;
	if (port->queues > 1)
		unicast = steer_by_qpn(port, spread) ? by_qpn : spread;
	for (const struct uroce_address *own = port->addresses;
	     error == 0 && own < port->addresses + port->address_count; own++) {
		/* RoCEv1's rule cannot look at addresses, so the one for groups takes all of it. */
		if (own->framing != UROCE_FRAMING_GRH)
			error = add_rule(port, unicast, own, &own->gid, &whole);
		if (error == 0 && is_first_on_network(port, own))
			error = add_rule(port, first, own, &groups,
					 own->framing == UROCE_FRAMING_IPV4 ? &ipv4_group_mask
									    : &ipv6_group_mask);
	}
	return error;
}
