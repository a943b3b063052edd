/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A minimal IP stack for addresses that the kernel does not own: ARP, neighbour discovery and ping.
 * The caller gives it frames and the time. One thread at a time may call it.
 */

#ifndef UROCE_IP_IP_H
#define UROCE_IP_IP_H

#include "base/limits.h"
#include "wire/gid.h"

#define UROCE_MAX_GATEWAYS 4
#define UROCE_NEIGHBOUR_SETS 1024
#define UROCE_NEIGHBOUR_WAYS 4

/* An entry of the neighbour cache, which is set-associative. */
struct uroce_neighbour {
	union ibv_gid gid;
	uint16_t vlan;
	uint8_t mac[UROCE_MAC_LEN];
	uint64_t used_ns;      /* 0 in a free entry */
	uint64_t confirmed_ns; /* when `mac` was last confirmed; 0 while it is unknown */
	uint64_t solicited_ns;
	uint32_t solicitations;
};

/* The caller zeroes it, and fills in the members before `conflict_address`. */
struct uroce_ip {
	void (*send)(struct uroce_ip *ip, const uint8_t *frame, uint32_t len);
	uint64_t now_ns; /* set before each call; never 0 */
	uint8_t mac[UROCE_MAC_LEN];
	uint32_t address_count;
	struct uroce_address addresses[UROCE_MAX_GIDS];
	uint32_t gateway_count;
	union ibv_gid gateways[UROCE_MAX_GATEWAYS];

	/* A local address that another host claims, or NULL; and that host's MAC address. */
	const struct uroce_address *conflict_address;
	uint8_t conflict_mac[UROCE_MAC_LEN];
	struct uroce_neighbour neighbours[UROCE_NEIGHBOUR_SETS][UROCE_NEIGHBOUR_WAYS];
};

/*
 * Takes any frame that is not RoCE. Returns true if it has consumed the frame, and false if a
 * kernel with the same addresses should see it too.
 */
bool uroce_ip_input(struct uroce_ip *ip, const uint8_t *frame, uint32_t len);

/*
 * Finds the MAC address of the next hop to `dest`. Returns 0, or with a reason: EINPROGRESS while
 * the neighbour is being solicited, or ENETUNREACH if there is no route.
 */
int uroce_ip_resolve(struct uroce_ip *ip, const struct uroce_address *source,
		     const union ibv_gid *dest, uint8_t mac[UROCE_MAC_LEN]);

/* Fails with EINPROGRESS. The reason is the one to show if the next hop never replies. */
int uroce_fail_unresolved(const union ibv_gid *hop);

/* Starts duplicate address detection for every address. A reply sets `conflict_address`. */
void uroce_ip_probe(struct uroce_ip *ip);

/* Announces every address, since neighbours may have cached another MAC address for it. */
void uroce_ip_announce(struct uroce_ip *ip);

#endif
