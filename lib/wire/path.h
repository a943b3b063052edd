/* SPDX-License-Identifier: BSD-3-Clause */

/* The path to one peer, kept as a template of all the headers before the BTH. */

#ifndef UROCE_WIRE_PATH_H
#define UROCE_WIRE_PATH_H

#include <infiniband/verbs.h>

#include "wire/gid.h"
#include "wire/lrh.h"

/* Where a frame goes. These are flags, and a multicast frame has both. */
enum uroce_route {
	UROCE_ROUTE_WIRE = 1,
	UROCE_ROUTE_LOCAL = 2, /* back into the device that built it */
};

struct uroce_path {
	uint8_t header[68]; /* with the lengths and the IPv4 checksum zero */
	uint32_t bth_word;  /* what every BTH has in its first word: MigReq and the P_Key */
	uint8_t network_at;
	uint8_t bth_at;
	uint8_t framing;
	uint8_t route;
	uint16_t vlan;
	uint16_t ipv4_sum; /* of the template's IPv4 header */
};

struct uroce_path_conf {
	struct uroce_address source;
	union ibv_gid dest;
	uint8_t source_mac[UROCE_MAC_LEN];
	uint8_t dest_mac[UROCE_MAC_LEN];
	uint32_t flow_label;
	uint8_t traffic_class;
	uint8_t hop_limit;
	uint8_t priority; /* the VLAN tag's, or the service level */
	uint8_t route;
};

/* Both make a path in the default partition. The second reads no MAC address or VLAN. */
void uroce_path_init(struct uroce_path *path, const struct uroce_path_conf *conf);
void uroce_path_init_infiniband(struct uroce_path *path, const struct uroce_path_conf *conf,
				uint16_t slid, uint16_t dlid, uint8_t vl);

static inline void
uroce_path_set_pkey(struct uroce_path *path, uint16_t pkey)
{
	path->bth_word = UROCE_BTH_MIGRATED << 16 | pkey;
}

/* The way back to the sender of a packet that has come from the wire. */
void uroce_path_init_reply(struct uroce_path *path, const struct uroce_packet *pkt);

/* The UDP source port that Linux chooses: from the flow label, or from the QPs if that is 0. */
uint16_t uroce_source_port(uint32_t flow_label, uint32_t local_qpn, uint32_t remote_qpn);
void uroce_path_set_flow(struct uroce_path *path, uint32_t flow_label, uint32_t local_qpn,
			 uint32_t remote_qpn);

uint8_t uroce_path_class(const struct uroce_path *path);
void uroce_path_set_class(struct uroce_path *path, uint8_t traffic_class);
/* Sets the priority in the VLAN tag. It does nothing on an untagged path. */
void uroce_path_set_priority(struct uroce_path *path, uint8_t priority);

/*
 * Whether `pkt` came back along the path: from its destination, to its source, on its VLAN. On
 * InfiniBand only the LID says so, and each side chooses for itself whether to send a GRH.
 */
static inline bool
uroce_path_matches(const struct uroce_path *path, const struct uroce_packet *pkt)
{
	const uint8_t *ours = path->header + path->network_at;
	const uint8_t *theirs = pkt->network;
	bool is_alike = pkt->framing == path->framing && pkt->vlan == path->vlan;

	if (is_alike && path->framing == UROCE_FRAMING_IPV4)
		return memcmp(ours + UROCE_IPV4_SOURCE, theirs + UROCE_IPV4_DEST, 4) == 0 &&
		       memcmp(ours + UROCE_IPV4_DEST, theirs + UROCE_IPV4_SOURCE, 4) == 0;
	if (uroce_is_behind_lrh(pkt->network_at))
		return uroce_lrh_slid(theirs - pkt->network_at) == uroce_lrh_dlid(path->header);
	return is_alike && memcmp(ours + UROCE_IPV6_SOURCE, theirs + UROCE_IPV6_DEST, 16) == 0 &&
	       memcmp(ours + UROCE_IPV6_DEST, theirs + UROCE_IPV6_SOURCE, 16) == 0;
}

#endif
