/* SPDX-License-Identifier: BSD-3-Clause */

/* From a captured frame, through its link layer and any tunnels, to what it carries. */

#ifndef UROCE_ANALYZE_UNWRAP_H
#define UROCE_ANALYZE_UNWRAP_H

#include "analyze/reader.h"
#include "wire/packet.h"

enum uroce_sighting_kind {
	UROCE_SAW_OTHER,
	UROCE_SAW_UNKNOWN_LINK,
	UROCE_SAW_PAUSE,
	UROCE_SAW_FRAGMENT,  /* the first, of a packet for RoCE's port */
	UROCE_SAW_MALFORMED, /* for that port or EtherType, and no RoCE */
	UROCE_SAW_STUB,	     /* RoCE, cut off before the end of its BTH */
	UROCE_SAW_ROCE,
};

/* In `paused`, above the priorities: an 802.3x pause, which stops the whole link. */
#define UROCE_PAUSED_LINK (1 << 8)

struct uroce_sighting {
	/* The same for frames from one place: an interface and direction, a mirror, a hop. */
	uint64_t vantage;
	uint16_t paused; /* a bit for each priority */
	struct uroce_packet pkt;
	uint32_t captured;    /* bytes at `pkt.network` that are the packet's */
	bool has_bad_icrc;    /* set by whoever checks it */
	uint8_t headers[128]; /* of a packet that is cut short, with zeros for what is missing */
};

enum uroce_sighting_kind uroce_unwrap(const struct uroce_captured *frame,
				      struct uroce_sighting *sighting);

static inline bool
uroce_sighting_is_whole(const struct uroce_sighting *sighting)
{
	return sighting->captured == sighting->pkt.covered_len + UROCE_ICRC_LEN;
}

static inline bool
uroce_sighting_has_extensions(const struct uroce_sighting *sighting)
{
	return sighting->captured >= (uint32_t)(sighting->pkt.payload - sighting->pkt.network);
}

#endif
