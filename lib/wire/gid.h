/* SPDX-License-Identifier: BSD-3-Clause */

/* A GID is an IPv6 address, or ::ffff:a.b.c.d for an IPv4 one. */

#ifndef UROCE_WIRE_GID_H
#define UROCE_WIRE_GID_H

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <string.h>

#include "wire/headers.h"

#define UROCE_GID_IPV4_AT 12

/*
 * One of a port's own addresses: an entry of its GID table. An address that has been removed leaves
 * an empty entry, so that the others keep their indexes.
 */
struct uroce_address {
	union ibv_gid gid;
	uint16_t vlan; /* 0 for none */
	uint8_t framing;
	uint8_t prefix;	    /* the prefix length; 0 if none was given */
	uint32_t interface; /* the index of the kernel's interface that has it too; or 0 */
};

#define UROCE_EMPTY_ADDRESS ((struct uroce_address){.framing = UROCE_FRAMINGS})

struct uroce_gid_text {
	char text[46];
};

struct uroce_address_text {
	char text[64];
};

static inline union ibv_gid
uroce_gid_from_ipv4(const uint8_t *ip)
{
	union ibv_gid gid = {.raw = {[10] = 0xff, [11] = 0xff}};

	memcpy(gid.raw + UROCE_GID_IPV4_AT, ip, 4);
	return gid;
}

/* Stands for a LID in reports. It is in 100::/64, which RFC 6666 keeps from every network. */
static inline union ibv_gid
uroce_gid_from_lid(uint16_t lid)
{
	return (union ibv_gid){.raw = {0x01, [14] = lid >> 8, [15] = lid & UINT8_MAX}};
}

static inline bool
uroce_gid_equal(const union ibv_gid *a, const union ibv_gid *b)
{
	return memcmp(a->raw, b->raw, sizeof(a->raw)) == 0;
}

bool uroce_gid_is_ipv4(const union ibv_gid *gid);
bool uroce_gid_is_unspecified(const union ibv_gid *gid);
bool uroce_gid_is_multicast(const union ibv_gid *gid);
bool uroce_gid_is_link_local(const union ibv_gid *gid);
/* Whether it is in 127.0.0.0/8. */
bool uroce_gid_is_loopback(const union ibv_gid *gid);
void uroce_gid_multicast_mac(const union ibv_gid *gid, uint8_t mac[UROCE_MAC_LEN]);
/* Where no ARP is spoken, a MAC address is 02:00 and the end of the IP address. */
void uroce_gid_derive_mac(const union ibv_gid *gid, uint8_t mac[UROCE_MAC_LEN]);
struct uroce_gid_text uroce_gid_text(const union ibv_gid *gid);

static inline bool
uroce_address_is_empty(const struct uroce_address *address)
{
	return uroce_gid_is_unspecified(&address->gid);
}

/* Parses ADDRESS[/PREFIX][,vlan=ID][,v1]. Returns 0 or EINVAL. */
int uroce_address_parse(const char *text, struct uroce_address *address);
/* Parses from one to UROCE_MAX_GIDS addresses, separated by spaces. Returns 0 or EINVAL. */
int uroce_addresses_parse(const char *text, struct uroce_address *addresses, uint32_t *count);
struct uroce_address_text uroce_address_text(const struct uroce_address *address);

bool uroce_address_is_on_link(const struct uroce_address *address, const union ibv_gid *gid);
/*
 * Chooses the source address for `dest`: the one of the same family that has the longest prefix in
 * common with it. Returns its index, or -1 if there is none of that family.
 */
int uroce_address_nearest(const struct uroce_address *addresses, uint32_t count,
			  const union ibv_gid *dest);

#endif
