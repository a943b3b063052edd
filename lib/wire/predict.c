/* SPDX-License-Identifier: BSD-3-Clause */

#include "wire/predict.h"

#define WORD ((int)sizeof(uint64_t))

/* Returns 0 if bytes [from, to) are equal. The last word compared may overlap the one before. */
static uroce_always_inline uint64_t
differences(const uint8_t *one, const uint8_t *other, int from, int to)
{
	uint64_t all = 0, words[2];

	for (; from < to; from += WORD) {
		memcpy(&words[0], one + UROCE_MIN(from, to - WORD), WORD);
		memcpy(&words[1], other + UROCE_MIN(from, to - WORD), WORD);
		all |= words[0] ^ words[1];
	}
	return all;
}

/* The IP ID may differ, since an RNIC increments it, if the checksum differs to match. */
static uroce_always_inline bool
ipv4_matches(const uint8_t *old, const uint8_t *new)
{
	return differences(old, new, -WORD, UROCE_IPV4_ID) == 0 &&
	       uroce_get32(old + UROCE_IPV4_FRAGMENT) == uroce_get32(new + UROCE_IPV4_FRAGMENT) &&
	       differences(old, new, UROCE_IPV4_SOURCE,
			   UROCE_IPV4_LEN + UROCE_UDP_LEN + UROCE_BTH_PSN) == 0 &&
	       uroce_get16(old + UROCE_IPV4_ID) + uroce_get16(old + UROCE_IPV4_CHECKSUM) ==
		       uroce_get16(new + UROCE_IPV4_ID) + uroce_get16(new + UROCE_IPV4_CHECKSUM);
}

/*
 * The comparisons start one word before the network header, to cover the EtherType and VLAN tag, or
 * the LRH before a GRH.
 */
unsigned int
uroce_count_predicted(const struct uroce_packet *pkt, const struct uroce_frame *frames,
		      unsigned int count)
{
	int end = (int)uroce_network_len(pkt->framing) + UROCE_BTH_PSN;
	uint32_t len = uroce_packet_frame_len(pkt);
	unsigned int matched = 0;

	if (uroce_likely(pkt->framing == UROCE_FRAMING_IPV4))
		while (matched < count && frames[matched].len >= len &&
		       ipv4_matches(pkt->network, frames[matched].data + pkt->network_at))
			matched++;
	else
		while (matched < count && frames[matched].len >= len &&
		       differences(pkt->network, frames[matched].data + pkt->network_at,
				   pkt->framing == UROCE_FRAMING_LRH ? 0 : -WORD, end) == 0)
			matched++;
	return matched;
}
