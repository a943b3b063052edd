/* SPDX-License-Identifier: BSD-3-Clause */

/* ICMP echo on IPv4 and IPv6, and IPv6 neighbour discovery (RFC 4861). */
#include "ip/ip_pvt.h"

#define NEXT_ICMP 1
#define NEXT_ICMP6 58
#define DEFAULT_HOP_LIMIT 64
#define ND_HOP_LIMIT 255 /* proves that no router has forwarded the message */
#define ND_SOLICITED 0x40
#define ND_OVERRIDE 0x20

enum {
	ECHO_REPLY = 0,
	ECHO_REQUEST = 8,
	ECHO6_REQUEST = 128,
	ECHO6_REPLY = 129,
	SOLICITATION = 135,
	ADVERTISEMENT = 136,
};

enum {
	SOURCE_MAC_OPTION = 1,
	TARGET_MAC_OPTION = 2,
};

enum {
	CODE = 1,
	CHECKSUM = 2,
	ND_FLAGS = 4,
	ECHO_LEN = 8,
	ND_TARGET = 8,
	ND_LEN = 24,
	OPTION_UNIT = 8,
};

static const union ibv_gid all_nodes = {.raw = {0xff, 0x02, [15] = 1}};

/* The Internet checksum. It is 0 over bytes that include a correct one. */
static uint16_t
checksum(uint32_t sum, const uint8_t *bytes, uint32_t len)
{
	for (uint32_t i = 0; i < len; i++)
		sum += i % 2 == 0 ? bytes[i] << 8 : bytes[i];
	sum = (sum & 0xffff) + (sum >> 16);
	return ~(sum + (sum >> 16));
}

/* ICMPv6's checksum. The addresses of its pseudo-header lie just before the message. */
static uint16_t
checksum6(const uint8_t *packet, uint32_t len)
{
	return checksum(len + NEXT_ICMP6, packet + UROCE_IPV6_SOURCE,
			UROCE_IPV6_LEN - UROCE_IPV6_SOURCE + len);
}

bool
uroce_icmp_input(struct uroce_ip *ip, const struct uroce_ip_frame *in)
{
	uint8_t packet[UROCE_MAX_FRAME], *echo = packet + UROCE_IPV4_LEN;
	const uint8_t *header = in->data;
	union ibv_gid dest;
	uint32_t len;

	if (in->len < UROCE_IPV4_LEN + ECHO_LEN || header[0] != UROCE_IPV4_NO_OPTIONS ||
	    header[UROCE_IPV4_PROTOCOL] != NEXT_ICMP ||
	    (uroce_get16(header + UROCE_IPV4_FRAGMENT) & UROCE_IPV4_IS_FRAGMENT) != 0 ||
	    header[UROCE_IPV4_LEN] != ECHO_REQUEST)
		return false;
	dest = uroce_gid_from_ipv4(header + UROCE_IPV4_DEST);
	len = uroce_get16(header + UROCE_IPV4_LENGTH);
	if (uroce_ip_find_own(ip, &dest, in->vlan) == NULL || len < UROCE_IPV4_LEN + ECHO_LEN ||
	    len > in->len || checksum(0, header, UROCE_IPV4_LEN) != 0 ||
	    checksum(0, header + UROCE_IPV4_LEN, len - UROCE_IPV4_LEN) != 0)
		return false;

	memcpy(packet, header, len);
	memcpy(packet + UROCE_IPV4_SOURCE, header + UROCE_IPV4_DEST, 4);
	memcpy(packet + UROCE_IPV4_DEST, header + UROCE_IPV4_SOURCE, 4);
	packet[UROCE_IPV4_TTL] = DEFAULT_HOP_LIMIT;
	uroce_put16(packet + UROCE_IPV4_CHECKSUM, 0);
	uroce_put16(packet + UROCE_IPV4_CHECKSUM, checksum(0, packet, UROCE_IPV4_LEN));
	uroce_put32(echo, ECHO_REPLY);
	uroce_put16(echo + CHECKSUM, checksum(0, echo, len - UROCE_IPV4_LEN));
	uroce_ip_send(ip, in->sender_mac, in->vlan, UROCE_ETHERTYPE_IPV4, packet, len);
	return true;
}

/* Sends the `len` bytes of ICMPv6 that follow the room for an IPv6 header in `packet`. */
static void
send6(struct uroce_ip *ip, const struct uroce_address *from, const union ibv_gid *to,
      const uint8_t *to_mac, uint8_t *packet, uint32_t len)
{
	uint8_t *message = packet + UROCE_IPV6_LEN;
	uint8_t group_mac[UROCE_MAC_LEN];

	uroce_put32(packet, UINT32_C(6) << 28);
	uroce_put16(packet + UROCE_IPV6_LENGTH, len);
	packet[UROCE_IPV6_NEXT] = NEXT_ICMP6;
	packet[UROCE_IPV6_HOPS] = message[0] == ECHO6_REPLY ? DEFAULT_HOP_LIMIT : ND_HOP_LIMIT;
	memcpy(packet + UROCE_IPV6_SOURCE, &from->gid, sizeof(*to));
	memcpy(packet + UROCE_IPV6_DEST, to, sizeof(*to));
	uroce_put16(message + CHECKSUM, 0);
	uroce_put16(message + CHECKSUM, checksum6(packet, len));
	uroce_gid_multicast_mac(to, group_mac);
	uroce_ip_send(ip, to_mac != NULL ? to_mac : group_mac, from->vlan, UROCE_ETHERTYPE_IPV6,
		      packet, UROCE_IPV6_LEN + len);
}

/*
 * Sends an advertisement if `flags` is not 0, else a solicitation. If `to_mac` is NULL, `to` is a
 * multicast group.
 */
static void
send_discovery(struct uroce_ip *ip, const struct uroce_address *from, const union ibv_gid *to,
	       const uint8_t *to_mac, const union ibv_gid *target, uint8_t flags)
{
	uint8_t packet[UROCE_IPV6_LEN + ND_LEN + OPTION_UNIT] = {0};
	uint8_t *message = packet + UROCE_IPV6_LEN, *option = message + ND_LEN;

	message[0] = flags != 0 ? ADVERTISEMENT : SOLICITATION;
	message[ND_FLAGS] = flags;
	memcpy(message + ND_TARGET, target, sizeof(*target));
	option[0] = flags != 0 ? TARGET_MAC_OPTION : SOURCE_MAC_OPTION;
	option[1] = 1;
	memcpy(option + 2, ip->mac, UROCE_MAC_LEN);
	send6(ip, from, to, to_mac, packet,
	      ND_LEN + (uroce_gid_is_unspecified(&from->gid) ? 0 : OPTION_UNIT));
}

void
uroce_icmp6_query(struct uroce_ip *ip, const struct uroce_address *own, const union ibv_gid *target,
		  enum uroce_ip_query query)
{
	union ibv_gid solicited = {.raw = {0xff, 0x02, [11] = 1, 0xff, target->raw[13],
					   target->raw[14], target->raw[15]}};
	const struct uroce_address unspecified = {.vlan = own->vlan};

	if (query == UROCE_QUERY_ANNOUNCE)
		send_discovery(ip, own, &all_nodes, NULL, target, ND_OVERRIDE);
	else
		send_discovery(ip, query == UROCE_QUERY_PROBE ? &unspecified : own, &solicited,
			       NULL, target, 0);
}

/* The MAC address in the `wanted` option, or else the frame's source address. */
static const uint8_t *
mac_in(const struct uroce_ip_frame *in, uint32_t len, uint8_t wanted)
{
	const uint8_t *message = in->data + UROCE_IPV6_LEN;

	for (uint32_t at = ND_LEN; at + OPTION_UNIT <= len && message[at + 1] != 0;
	     at += message[at + 1] * OPTION_UNIT)
		if (message[at] == wanted)
			return message + at + 2;
	return in->sender_mac;
}

static bool
on_discovery(struct uroce_ip *ip, const struct uroce_ip_frame *in, const union ibv_gid *source,
	     uint32_t len)
{
	const uint8_t *message = in->data + UROCE_IPV6_LEN;
	const struct uroce_address *own;
	union ibv_gid target;

	memcpy(&target, message + ND_TARGET, sizeof(target));
	if (uroce_gid_is_ipv4(&target))
		return false;
	if (message[0] == ADVERTISEMENT) {
		if (uroce_ip_check_conflict(ip, &target, in))
			return true;
		uroce_ip_learn(ip, &target, in->vlan, mac_in(in, len, TARGET_MAC_OPTION), false);
		return false;
	}
	own = uroce_ip_find_own(ip, &target, in->vlan);
	if (own == NULL)
		return false;
	uroce_ip_learn(ip, source, in->vlan, mac_in(in, len, SOURCE_MAC_OPTION), true);
	if (uroce_gid_is_unspecified(source))
		uroce_icmp6_query(ip, own, &target, UROCE_QUERY_ANNOUNCE);
	else
		send_discovery(ip, own, source, in->sender_mac, &target,
			       ND_SOLICITED | ND_OVERRIDE);
	return true;
}

bool
uroce_icmp6_input(struct uroce_ip *ip, const struct uroce_ip_frame *in)
{
	const uint8_t *message = in->data + UROCE_IPV6_LEN;
	const struct uroce_address *own;
	uint8_t packet[UROCE_MAX_FRAME];
	union ibv_gid source, dest;
	uint32_t len;

	if (in->len < UROCE_IPV6_LEN + ECHO_LEN || in->data[UROCE_IPV6_NEXT] != NEXT_ICMP6)
		return false;
	len = uroce_get16(in->data + UROCE_IPV6_LENGTH);
	memcpy(&source, in->data + UROCE_IPV6_SOURCE, sizeof(source));
	memcpy(&dest, in->data + UROCE_IPV6_DEST, sizeof(dest));
	if (len < ECHO_LEN || len > in->len - UROCE_IPV6_LEN || message[CODE] != 0 ||
	    checksum6(in->data, len) != 0 || uroce_gid_is_ipv4(&source) || uroce_gid_is_ipv4(&dest))
		return false;
	if (message[0] == SOLICITATION || message[0] == ADVERTISEMENT)
		return len >= ND_LEN && in->data[UROCE_IPV6_HOPS] == ND_HOP_LIMIT &&
		       on_discovery(ip, in, &source, len);
	own = uroce_ip_find_own(ip, &dest, in->vlan);
	if (message[0] != ECHO6_REQUEST || own == NULL)
		return false;
	memcpy(packet + UROCE_IPV6_LEN, message, len);
	packet[UROCE_IPV6_LEN] = ECHO6_REPLY;
	send6(ip, own, &source, in->sender_mac, packet, len);
	return true;
}
