/* SPDX-License-Identifier: BSD-3-Clause */

/* Sizes, offsets and constants of the headers in a RoCE frame, and access to their fields. */

#ifndef UROCE_WIRE_HEADERS_H
#define UROCE_WIRE_HEADERS_H

#include <endian.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* How the transport headers are carried. */
enum uroce_framing {
	UROCE_FRAMING_IPV4, /* RoCEv2 */
	UROCE_FRAMING_IPV6, /* RoCEv2 */
	UROCE_FRAMING_GRH,  /* RoCEv1, or InfiniBand's global packet */
	UROCE_FRAMING_LRH,  /* InfiniBand's local packet. Its LRH counts as its network header */
	UROCE_FRAMINGS
};

static inline bool
uroce_framing_is_ip(enum uroce_framing framing)
{
	return framing <= UROCE_FRAMING_IPV6;
}

enum {
	UROCE_MAC_LEN = 6,
	UROCE_ETH_LEN = 14,
	UROCE_VLAN_LEN = 4,
	UROCE_LRH_LEN = 8,
	UROCE_IPV4_LEN = 20,
	UROCE_IPV6_LEN = 40, /* a GRH has the same shape */
	UROCE_UDP_LEN = 8,
	UROCE_BTH_LEN = 12,
	UROCE_DETH_LEN = 8,
	UROCE_XRCETH_LEN = 4,
	UROCE_FETH_LEN = 4,
	UROCE_RETH_LEN = 16,
	UROCE_ATOMICETH_LEN = 28,
	UROCE_MASKS_LEN = 16,
	UROCE_AETH_LEN = 4,
	UROCE_ATOMICACK_LEN = 8,
	UROCE_IMMDT_LEN = 4,
	UROCE_IETH_LEN = 4,
	UROCE_ICRC_LEN = 4,
	UROCE_VCRC_LEN = 2,
	/* The most that an IP packet adds to its payload; Linux reserves as much. */
	UROCE_LINK_OVERHEAD = 96,
	UROCE_MAX_FRAME = UROCE_ETH_LEN + UROCE_VLAN_LEN + UROCE_LINK_OVERHEAD + 4096,
};

/* Offsets within each header. */
enum {
	UROCE_ETH_SOURCE = 6,
	UROCE_ETH_TYPE = 12,
	UROCE_IPV4_TOS = 1,
	UROCE_IPV4_LENGTH = 2,
	UROCE_IPV4_ID = 4,
	UROCE_IPV4_FRAGMENT = 6,
	UROCE_IPV4_TTL = 8,
	UROCE_IPV4_PROTOCOL = 9,
	UROCE_IPV4_CHECKSUM = 10,
	UROCE_IPV4_SOURCE = 12,
	UROCE_IPV4_DEST = 16,
	UROCE_IPV6_LENGTH = 4,
	UROCE_IPV6_NEXT = 6,
	UROCE_IPV6_HOPS = 7,
	UROCE_IPV6_SOURCE = 8,
	UROCE_IPV6_DEST = 24,
	UROCE_UDP_DEST = 2,
	UROCE_UDP_LENGTH = 4,
	UROCE_UDP_CHECKSUM = 6,
	UROCE_BTH_FLAGS = 1,
	UROCE_BTH_PKEY = 2,
	UROCE_BTH_QPN = 4,
	UROCE_BTH_PSN = 8,
};

#define UROCE_ETHERTYPE_IPV4 0x0800
#define UROCE_ETHERTYPE_IPV6 0x86dd
#define UROCE_ETHERTYPE_VLAN 0x8100
#define UROCE_ETHERTYPE_ROCEV1 0x8915
#define UROCE_VLAN_ID_MASK 0x0fff
#define UROCE_VLAN_PRIORITY_SHIFT 13
#define UROCE_IPV4_NO_OPTIONS 0x45
#define UROCE_IPV4_DONT_FRAGMENT 0x4000
#define UROCE_IPV4_IS_FRAGMENT 0x3fff
#define UROCE_ECN_BITS 0x03 /* both set: congestion was experienced */
#define UROCE_ECN_ECT0 0x02
#define UROCE_FLOW_LABEL_MASK 0xfffff
#define UROCE_NEXT_UDP 17
#define UROCE_NEXT_BTH 0x1b
#define UROCE_UDP_PORT 4791

/* A Q_Key with this bit is only for privileged programs. */
#define UROCE_QKEY_CONTROLLED UINT32_C(0x80000000)

#define UROCE_BTH_SOLICITED 0x80
#define UROCE_BTH_MIGRATED 0x40
#define UROCE_BTH_PAD_SHIFT 4
#define UROCE_BTH_VERSION 0x0f
#define UROCE_BTH_ACK_REQ UINT32_C(0x80000000)
#define UROCE_PKEY_DEFAULT 0xffff
#define UROCE_PKEY_BASE 0x7fff
#define UROCE_24_BITS UINT32_C(0xffffff)
#define UROCE_MULTICAST_QPN UROCE_24_BITS

/* From the start of the network header to the BTH. */
static inline uint32_t
uroce_network_len(enum uroce_framing framing)
{
	static const uint8_t lens[UROCE_FRAMINGS] = {
		[UROCE_FRAMING_IPV4] = UROCE_IPV4_LEN + UROCE_UDP_LEN,
		[UROCE_FRAMING_IPV6] = UROCE_IPV6_LEN + UROCE_UDP_LEN,
		[UROCE_FRAMING_GRH] = UROCE_IPV6_LEN,
		[UROCE_FRAMING_LRH] = UROCE_LRH_LEN,
	};

	return lens[framing];
}

/* Whether a frame whose network header is at that offset starts with an LRH, and not Ethernet's. */
static inline bool
uroce_is_behind_lrh(uint32_t network_at)
{
	return network_at <= UROCE_LRH_LEN;
}

/*
 * Defines uroce_get16(), uroce_put16() and so on, which access big-endian fields at any alignment.
 */
#define UROCE_FIELD_ACCESS(bits) \
	static inline uint##bits##_t uroce_get##bits(const uint8_t *at) \
	{ \
		uint##bits##_t value; \
		memcpy(&value, at, sizeof(value)); \
		return be##bits##toh(value); \
	} \
	static inline void uroce_put##bits(uint8_t *at, uint##bits##_t value) \
	{ \
		value = htobe##bits(value); \
		memcpy(at, &value, sizeof(value)); \
	}
UROCE_FIELD_ACCESS(16)
UROCE_FIELD_ACCESS(32)
UROCE_FIELD_ACCESS(64)

/* The byte of DSCP and ECN in an IPv4 header, an IPv6 header or a GRH. */
static inline uint8_t
uroce_traffic_class(const uint8_t *ip, bool is_ipv4)
{
	return is_ipv4 ? ip[UROCE_IPV4_TOS] : (uint8_t)(uroce_get16(ip) >> 4);
}

/* The caller must update an IPv4 header's checksum. */
static inline void
uroce_set_traffic_class(uint8_t *ip, bool is_ipv4, uint8_t traffic_class)
{
	if (is_ipv4)
		ip[UROCE_IPV4_TOS] = traffic_class;
	else
		uroce_put16(ip, (uroce_get16(ip) & 0xf00f) | traffic_class << 4);
}

/* The ones' complement sum of an IPv4 header: 0xffff when its checksum is right. */
static inline uint16_t
uroce_ipv4_sum(const uint8_t *ip)
{
	uint64_t sum = 0;

	for (int at = 0; at < UROCE_IPV4_LEN; at += 4)
		sum += uroce_get32(ip + at);
	sum = (sum & 0xffff) + (sum >> 16);
	sum = (sum & 0xffff) + (sum >> 16);
	return (uint16_t)(sum + (sum >> 16));
}

#endif
