/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Just enough of an IP host for the addresses that no kernel answers for: ARP, neighbour discovery
 * and ping. It is given frames and the time. One thread at a time may call it.
 */

#ifndef UROCE_IP_IP_H
#define UROCE_IP_IP_H

#include "base/limits.h"
#include "wire/gid.h"

#define UROCE_MAX_GATEWAYS 4
#define UROCE_NEIGHBOUR_SETS 1024
#define UROCE_NEIGHBOUR_WAYS 4

struct uroce_neighbour {
	union ibv_gid gid;
	uint16_t vlan;
	uint8_t mac[UROCE_MAC_LEN];
	uint64_t used_ns;      /* 0 in a free entry */
	uint64_t confirmed_ns; /* 0 until `mac` is known */
	uint64_t solicited_ns;
	uint32_t solicitations;
};

/* The caller zeroes it, and fills in all that comes before `conflict_address`. */
struct uroce_ip {
	void (*send)(struct uroce_ip *ip, const uint8_t *frame, uint32_t len);
	uint64_t now_ns; /* before each call; never 0 */
	uint8_t mac[UROCE_MAC_LEN];
	uint32_t address_count;
	struct uroce_address addresses[UROCE_MAX_GIDS];
	uint32_t gateway_count;
	union ibv_gid gateways[UROCE_MAX_GATEWAYS];

	/* One of our addresses that the host at `conflict_mac` says is its own; or NULL. */
	const struct uroce_address *conflict_address;
	uint8_t conflict_mac[UROCE_MAC_LEN];
	struct uroce_neighbour neighbours[UROCE_NEIGHBOUR_SETS][UROCE_NEIGHBOUR_WAYS];
};

/* Takes any frame that is not RoCE. False if a kernel with the same addresses should see it too. */
bool uroce_ip_input(struct uroce_ip *ip, const uint8_t *frame, uint32_t len);

/* The next hop to `dest`. EINPROGRESS while it is being asked for, or ENETUNREACH; with a reason.
 */
int uroce_ip_resolve(struct uroce_ip *ip, const struct uroce_address *source,
		     const union ibv_gid *dest, uint8_t mac[UROCE_MAC_LEN]);

/* Fails with EINPROGRESS, and the reason that stands if the next hop never answers. */
int uroce_fail_unresolved(const union ibv_gid *hop);

/* Asks whether another host has one of the addresses. An answer shows in `conflict_address`. */
void uroce_ip_probe(struct uroce_ip *ip);

/* Tells the neighbours, which may remember another MAC address for them, that they are ours. */
void uroce_ip_announce(struct uroce_ip *ip);

#endif
