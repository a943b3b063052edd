/* SPDX-License-Identifier: BSD-3-Clause */

/* Ethernet input and output, and the neighbour cache. */
#include <errno.h>

#include "base/error.h"
#include "ip/ip_pvt.h"

#define REACHABLE_NS (30 * UROCE_SECOND)
#define SOLICIT_INTERVAL_NS (200 * UROCE_MS)
#define MAX_SOLICITATIONS 3

const struct uroce_address *
uroce_ip_find_own(const struct uroce_ip *ip, const union ibv_gid *gid, uint16_t vlan)
{
	for (uint32_t i = 0; i < ip->address_count; i++)
		if (ip->addresses[i].vlan == vlan && uroce_gid_equal(&ip->addresses[i].gid, gid))
			return &ip->addresses[i];
	return NULL;
}

bool
uroce_ip_check_conflict(struct uroce_ip *ip, const union ibv_gid *gid,
			const struct uroce_ip_frame *in)
{
	const struct uroce_address *own = uroce_ip_find_own(ip, gid, in->vlan);

	if (own != NULL && memcmp(in->sender_mac, ip->mac, UROCE_MAC_LEN) != 0) {
		ip->conflict_address = own;
		memcpy(ip->conflict_mac, in->sender_mac, UROCE_MAC_LEN);
	}
	return own != NULL;
}

void
uroce_ip_send(struct uroce_ip *ip, const uint8_t *to_mac, uint16_t vlan, uint16_t type,
	      const uint8_t *data, uint32_t len)
{
	uint32_t data_at = UROCE_ETH_LEN + (vlan != 0 ? UROCE_VLAN_LEN : 0);
	uint8_t frame[UROCE_MAX_FRAME];

	memcpy(frame, to_mac, UROCE_MAC_LEN);
	memcpy(frame + UROCE_ETH_SOURCE, ip->mac, UROCE_MAC_LEN);
	uroce_put16(frame + UROCE_ETH_TYPE, UROCE_ETHERTYPE_VLAN);
	uroce_put16(frame + UROCE_ETH_LEN, vlan);
	uroce_put16(frame + data_at - sizeof(type), type);
	memcpy(frame + data_at, data, len);
	ip->send(ip, frame, data_at + len);
}

bool
uroce_ip_input(struct uroce_ip *ip, const uint8_t *frame, uint32_t len)
{
	struct uroce_ip_frame in = {frame + UROCE_ETH_SOURCE, frame + UROCE_ETH_LEN, 0, 0};
	uint16_t type;

	if (len < UROCE_ETH_LEN + UROCE_VLAN_LEN || len > UROCE_MAX_FRAME - UROCE_VLAN_LEN ||
	    (in.sender_mac[0] & 1))
		return false;
	if (uroce_get16(frame + UROCE_ETH_TYPE) == UROCE_ETHERTYPE_VLAN) {
		in.vlan = uroce_get16(in.data) & UROCE_VLAN_ID_MASK;
		in.data += UROCE_VLAN_LEN;
	}
	in.len = frame + len - in.data;
	type = uroce_get16(in.data - sizeof(type));
	if (type == UROCE_ETHERTYPE_ARP)
		return uroce_arp_input(ip, &in);
	if (type == UROCE_ETHERTYPE_IPV4)
		return uroce_icmp_input(ip, &in);
	return type == UROCE_ETHERTYPE_IPV6 && uroce_icmp6_input(ip, &in);
}

/*
 * Looks up a neighbour. With `add`, a missing one replaces the least recently used entry of its
 * set.
 */
static struct uroce_neighbour *
find_neighbour(struct uroce_ip *ip, const union ibv_gid *gid, uint16_t vlan, bool add)
{
	struct uroce_neighbour *set =
		ip->neighbours[(uroce_get32(gid->raw + UROCE_GID_IPV4_AT) + vlan) %
			       UROCE_NEIGHBOUR_SETS];
	struct uroce_neighbour *oldest = set;

	for (struct uroce_neighbour *one = set; one < set + UROCE_NEIGHBOUR_WAYS; one++) {
		if (one->used_ns != 0 && one->vlan == vlan && uroce_gid_equal(&one->gid, gid))
			return one;
		if (one->used_ns < oldest->used_ns)
			oldest = one;
	}
	if (!add)
		return NULL;
	*oldest = (struct uroce_neighbour){.gid = *gid, .vlan = vlan, .used_ns = ip->now_ns};
	return oldest;
}

void
uroce_ip_learn(struct uroce_ip *ip, const union ibv_gid *gid, uint16_t vlan, const uint8_t *mac,
	       bool create)
{
	struct uroce_neighbour *neighbour = uroce_gid_is_unspecified(gid) || (mac[0] & 1)
						    ? NULL
						    : find_neighbour(ip, gid, vlan, create);

	if (neighbour != NULL) {
		memcpy(neighbour->mac, mac, UROCE_MAC_LEN);
		neighbour->confirmed_ns = ip->now_ns;
		neighbour->solicitations = 0;
	}
}

static void
send_query(struct uroce_ip *ip, const struct uroce_address *own, const union ibv_gid *target,
	   enum uroce_ip_query query)
{
	(uroce_gid_is_ipv4(&own->gid) ? uroce_arp_query : uroce_icmp6_query)(ip, own, target,
									     query);
}

static const union ibv_gid *
next_hop(const struct uroce_ip *ip, const struct uroce_address *source, const union ibv_gid *dest)
{
	if (uroce_address_is_on_link(source, dest))
		return dest;
	for (uint32_t i = 0; i < ip->gateway_count; i++)
		if (uroce_address_is_on_link(source, &ip->gateways[i]))
			return &ip->gateways[i];
	return NULL;
}

int
uroce_ip_resolve(struct uroce_ip *ip, const struct uroce_address *source, const union ibv_gid *dest,
		 uint8_t mac[UROCE_MAC_LEN])
{
	const union ibv_gid *hop = next_hop(ip, source, dest);
	struct uroce_neighbour *neighbour;

	if (hop == NULL)
		return uroce_fail(
			ENETUNREACH,
			"%s is outside %s/%u, and no gateway is inside: give one with --gateway",
			uroce_gid_text(dest).text, uroce_gid_text(&source->gid).text,
			source->prefix);
	neighbour = find_neighbour(ip, hop, source->vlan, true);
	neighbour->used_ns = ip->now_ns;
	/* As on Linux, a stale entry stays in use while it is being confirmed. */
	if ((neighbour->confirmed_ns == 0 || ip->now_ns - neighbour->confirmed_ns > REACHABLE_NS) &&
	    (neighbour->solicited_ns == 0 ||
	     ip->now_ns - neighbour->solicited_ns >= SOLICIT_INTERVAL_NS)) {
		neighbour->solicited_ns = ip->now_ns;
		if (neighbour->solicitations++ >= MAX_SOLICITATIONS)
			neighbour->confirmed_ns = 0;
		send_query(ip, source, hop, UROCE_QUERY_RESOLVE);
	}
	if (neighbour->confirmed_ns == 0)
		return uroce_fail_unresolved(hop);
	memcpy(mac, neighbour->mac, UROCE_MAC_LEN);
	return 0;
}

void
uroce_ip_probe(struct uroce_ip *ip)
{
	for (uint32_t i = 0; i < ip->address_count; i++)
		send_query(ip, &ip->addresses[i], &ip->addresses[i].gid, UROCE_QUERY_PROBE);
}

void
uroce_ip_announce(struct uroce_ip *ip)
{
	for (uint32_t i = 0; i < ip->address_count; i++)
		send_query(ip, &ip->addresses[i], &ip->addresses[i].gid, UROCE_QUERY_ANNOUNCE);
}

int
uroce_fail_unresolved(const union ibv_gid *hop)
{
	return uroce_fail(EINPROGRESS,
			  "%s does not answer %s: check that it is up, and on this link and VLAN",
			  uroce_gid_text(hop).text,
			  uroce_gid_is_ipv4(hop) ? "ARP" : "neighbour discovery");
}
