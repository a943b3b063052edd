/* SPDX-License-Identifier: BSD-3-Clause */

/* ARP (RFC 826), with the probes and announcements of address conflict detection (RFC 5227). */
#include "ip/ip_pvt.h"

enum {
	REQUEST = 1,
	REPLY = 2,
};

enum {
	OPERATION = 6,
	SENDER_MAC = 8,
	SENDER_IP = 14,
	TARGET_MAC = 18,
	TARGET_IP = 24,
	ARP_LEN = 28,
};

/*
 * The start of every message: the hardware and protocol types, and the lengths of their addresses.
 */
static const uint8_t fixed_header[OPERATION] = {0, 1, 8, 0, UROCE_MAC_LEN, 4};

static void
fill(uint8_t arp[ARP_LEN], const struct uroce_ip *ip, uint16_t operation,
     const union ibv_gid *sender, const union ibv_gid *target)
{
	memcpy(arp, fixed_header, sizeof(fixed_header));
	uroce_put16(arp + OPERATION, operation);
	memcpy(arp + SENDER_MAC, ip->mac, UROCE_MAC_LEN);
	memcpy(arp + SENDER_IP, sender->raw + UROCE_GID_IPV4_AT, 4);
	memcpy(arp + TARGET_IP, target->raw + UROCE_GID_IPV4_AT, 4);
}

void
uroce_arp_query(struct uroce_ip *ip, const struct uroce_address *own, const union ibv_gid *target,
		enum uroce_ip_query query)
{
	static const uint8_t broadcast[UROCE_MAC_LEN] = {0xff, 0xff, 0xff, 0xff, 0xff, 0xff};
	uint8_t arp[ARP_LEN] = {0};

	fill(arp, ip, REQUEST, query == UROCE_QUERY_PROBE ? &(union ibv_gid){0} : &own->gid,
	     target);
	uroce_ip_send(ip, broadcast, own->vlan, UROCE_ETHERTYPE_ARP, arp, ARP_LEN);
}

bool
uroce_arp_input(struct uroce_ip *ip, const struct uroce_ip_frame *in)
{
	union ibv_gid sender, target;
	uint8_t reply[ARP_LEN];
	bool is_for_us;

	if (in->len < ARP_LEN || memcmp(in->data, fixed_header, sizeof(fixed_header)) != 0)
		return false;
	sender = uroce_gid_from_ipv4(in->data + SENDER_IP);
	target = uroce_gid_from_ipv4(in->data + TARGET_IP);
	if (uroce_ip_check_conflict(ip, &sender, in))
		return true;
	is_for_us = uroce_get16(in->data + OPERATION) == REQUEST &&
		    uroce_ip_find_own(ip, &target, in->vlan) != NULL;
	uroce_ip_learn(ip, &sender, in->vlan, in->data + SENDER_MAC, is_for_us);
	if (is_for_us) {
		fill(reply, ip, REPLY, &target, &sender);
		memcpy(reply + TARGET_MAC, in->data + SENDER_MAC, UROCE_MAC_LEN);
		uroce_ip_send(ip, in->sender_mac, in->vlan, UROCE_ETHERTYPE_ARP, reply, ARP_LEN);
	}
	return is_for_us;
}
