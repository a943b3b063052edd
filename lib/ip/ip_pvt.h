/* SPDX-License-Identifier: BSD-3-Clause */

/* What ARP, ICMP and the neighbour table share. */

#ifndef UROCE_IP_IP_PVT_H
#define UROCE_IP_IP_PVT_H

#include "base/compiler.h"
#include "ip/ip.h"

#define UROCE_ETHERTYPE_ARP 0x0806

/* A received frame. `data` starts after its Ethernet header and VLAN tag. */
struct uroce_ip_frame {
	const uint8_t *sender_mac;
	const uint8_t *data;
	uint32_t len;
	uint16_t vlan;
};

enum uroce_ip_query {
	UROCE_QUERY_RESOLVE,
	UROCE_QUERY_PROBE, /* for a local address, from the unspecified one */
	UROCE_QUERY_ANNOUNCE,
};

/* Returns the local address with that GID and VLAN, or NULL. */
const struct uroce_address *uroce_ip_find_own(const struct uroce_ip *ip, const union ibv_gid *gid,
					      uint16_t vlan);
/*
 * Returns whether `gid` is a local address. If so, and another host sent `in`, notes the conflict.
 */
bool uroce_ip_check_conflict(struct uroce_ip *ip, const union ibv_gid *gid,
			     const struct uroce_ip_frame *in);
/* Sends `len` bytes, of at most a link's MTU, behind an Ethernet header. */
void uroce_ip_send(struct uroce_ip *ip, const uint8_t *to_mac, uint16_t vlan, uint16_t type,
		   const uint8_t *data, uint32_t len);
/*
 * Updates a neighbour's entry. A new entry is made only with `create`, which is set when the
 * neighbour asks for a local address. Broadcasts among other hosts thus cannot evict entries in
 * use.
 */
void uroce_ip_learn(struct uroce_ip *ip, const union ibv_gid *gid, uint16_t vlan,
		    const uint8_t *mac, bool create);

bool uroce_arp_input(struct uroce_ip *ip, const struct uroce_ip_frame *in);
void uroce_arp_query(struct uroce_ip *ip, const struct uroce_address *own,
		     const union ibv_gid *target, enum uroce_ip_query query);

bool uroce_icmp_input(struct uroce_ip *ip, const struct uroce_ip_frame *in);
bool uroce_icmp6_input(struct uroce_ip *ip, const struct uroce_ip_frame *in);
void uroce_icmp6_query(struct uroce_ip *ip, const struct uroce_address *own,
		       const union ibv_gid *target, enum uroce_ip_query query);

#endif
