/* SPDX-License-Identifier: BSD-3-Clause */

/* Finds the RDMA packet or pause in a captured frame, under its link layer and any tunnels. */

#ifndef UROCE_ANALYZE_DISSECT_H
#define UROCE_ANALYZE_DISSECT_H

#include "analyze/reader.h"
#include "wire/packet.h"

enum uroce_dissection_kind {
	UROCE_DISSECTED_OTHER,
	UROCE_DISSECTED_UNKNOWN_LINK,
	UROCE_DISSECTED_PAUSE,
	/* The first IP fragment of a packet for RoCE's UDP port. */
	UROCE_DISSECTED_FRAGMENT,
	UROCE_DISSECTED_MALFORMED, /* has RoCE's port or EtherType, but is not valid RoCE */
	UROCE_DISSECTED_TRUNCATED, /* RoCE, cut off before the end of its BTH */
	UROCE_DISSECTED_ROCE,
};

/* A bit of `paused`, above those of the priorities: an 802.3x pause, which stops the whole link. */
#define UROCE_PAUSED_LINK (1 << 8)

struct uroce_dissection {
	/*
	 * A hash of where the frame was captured: its interface and direction, mirror session, VLAN
	 * and hop count. Two copies of one frame from different places differ in it.
	 */
	uint64_t capture_point;
	uint16_t paused; /* a bit for each priority */
	struct uroce_packet pkt;
	uint32_t captured; /* how many of the packet's bytes are at `pkt.network` */
	bool is_infiniband, has_bad_vcrc;
	bool has_bad_icrc; /* set by the caller, which checks the ICRC */
	/* A copy of a truncated packet, padded with zeros so that it can be parsed. */
	uint8_t headers[128];
};

enum uroce_dissection_kind uroce_dissect(const struct uroce_captured *frame,
					 struct uroce_dissection *dissection);

static inline bool
uroce_dissection_is_whole(const struct uroce_dissection *dissection)
{
	return dissection->captured == dissection->pkt.covered_len + UROCE_ICRC_LEN;
}

static inline bool
uroce_dissection_has_extensions(const struct uroce_dissection *dissection)
{
	return dissection->captured >=
	       (uint32_t)(dissection->pkt.payload - dissection->pkt.network);
}

#endif
