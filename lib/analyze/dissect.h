/* SPDX-License-Identifier: BSD-3-Clause */

/* From a captured frame, through its link layer and any tunnels, to what it carries. */

#ifndef UROCE_ANALYZE_DISSECT_H
#define UROCE_ANALYZE_DISSECT_H

#include "analyze/reader.h"
#include "wire/packet.h"

enum uroce_dissection_kind {
	UROCE_DISSECTED_OTHER,
	UROCE_DISSECTED_UNKNOWN_LINK,
	UROCE_DISSECTED_PAUSE,
	UROCE_DISSECTED_FRAGMENT,  /* the first, of a packet for RoCE's port */
	UROCE_DISSECTED_MALFORMED, /* for that port or EtherType, and no RoCE */
	UROCE_DISSECTED_TRUNCATED, /* RoCE, cut off before the end of its BTH */
	UROCE_DISSECTED_ROCE,
};

/* In `paused`, above the priorities: an 802.3x pause, which stops the whole link. */
#define UROCE_PAUSED_LINK (1 << 8)

struct uroce_dissection {
	/* The same for frames from one place: an interface and direction, a mirror, a hop. */
	uint64_t capture_point;
	uint16_t paused; /* a bit for each priority */
	struct uroce_packet pkt;
	uint32_t captured;    /* bytes at `pkt.network` that are the packet's */
	bool has_bad_icrc;    /* set by whoever checks it */
	uint8_t headers[128]; /* of a packet that is cut short, with zeros for what is missing */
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
