/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Header prediction. Packets mostly come in runs that differ only in PSN, extension headers and
 * payload. One that is otherwise the same as a packet that has passed every check passes them too.
 */

#ifndef UROCE_WIRE_ALIKE_H
#define UROCE_WIRE_ALIKE_H

#include "base/compiler.h"
#include "wire/packet.h"

static uroce_always_inline void
uroce_parse_extensions(const uint8_t *at, uint16_t flags, struct uroce_headers *hdr)
{
	if (flags & UROCE_F_DETH) {
		hdr->qkey = uroce_get32(at);
		hdr->src_qpn = uroce_get32(at + 4) & UROCE_24_BITS;
		at += UROCE_DETH_LEN;
	}
	if (flags & UROCE_F_XRCETH) {
		hdr->srqn = uroce_get32(at) & UROCE_24_BITS;
		at += UROCE_XRCETH_LEN;
	}
	if (flags & UROCE_F_RETH) {
		hdr->va = uroce_get64(at);
		hdr->rkey = uroce_get32(at + 8);
		hdr->dma_len = uroce_get32(at + 12);
		at += UROCE_RETH_LEN;
	} else if (flags & UROCE_F_ATOMICETH) {
		hdr->va = uroce_get64(at);
		hdr->rkey = uroce_get32(at + 8);
		hdr->swap_add = uroce_get64(at + 12);
		hdr->compare = uroce_get64(at + 20);
		if (flags & UROCE_F_MASKS) {
			hdr->swap_mask = uroce_get64(at + UROCE_ATOMICETH_LEN);
			hdr->compare_mask = uroce_get64(at + UROCE_ATOMICETH_LEN + 8);
		}
	} else if (flags & UROCE_F_AETH) {
		hdr->syndrome = at[0];
		hdr->msn = uroce_get32(at) & UROCE_24_BITS;
		if (flags & UROCE_F_ATOMICACK)
			hdr->original = uroce_get64(at + UROCE_AETH_LEN);
	}
	if (flags & (UROCE_F_IMMDT | UROCE_F_IETH))
		hdr->imm = uroce_get32(at);
}

static uroce_always_inline bool
uroce_same_bytes(const uint8_t *one, const uint8_t *other, int from, int to)
{
	uint64_t differences = 0;

	/* Every header is whole words, and memcmp() would be a call. */
	for (; from + 8 <= to; from += 8)
		differences |= uroce_get64(one + from) ^ uroce_get64(other + from);
	if (from != to)
		differences |= uroce_get32(one + from) ^ uroce_get32(other + from);
	return differences == 0;
}

static uroce_always_inline uint32_t
uroce_ipv4_id_and_sum(const uint8_t *ip)
{
	return uroce_get16(ip + UROCE_IPV4_ID) + uroce_get16(ip + UROCE_IPV4_CHECKSUM);
}

/*
 * If `frame` is like the one that `pkt` was parsed from, which must still be there, makes `pkt`
 * what uroce_parse() would. `extensions` are its opcode's flags, for a caller that has them as a
 * constant.
 */
static uroce_always_inline bool
uroce_parse_alike(struct uroce_packet *pkt, const struct uroce_frame *frame, uint16_t extensions)
{
	const uint8_t *old = pkt->network, *new = frame->data + pkt->network_at;
	int bth_at = UROCE_IPV4_LEN + UROCE_UDP_LEN;

	/* The 8 bytes before the network header hold the EtherType, and any tag. */
	if (frame->len < uroce_packet_frame_len(pkt) || !uroce_same_bytes(old, new, -8, 0))
		return false;
	if (uroce_unlikely(pkt->framing != UROCE_FRAMING_IPV4)) {
		bth_at = (int)uroce_network_len(pkt->framing);
		if (!uroce_same_bytes(old, new, 0, bth_at + UROCE_BTH_PSN))
			return false;
	} else if (!uroce_same_bytes(old, new, UROCE_IPV4_SOURCE, bth_at + UROCE_BTH_PSN) ||
		   !uroce_same_bytes(old, new, 0, UROCE_IPV4_ID) ||
		   !uroce_same_bytes(old, new, UROCE_IPV4_FRAGMENT, UROCE_IPV4_CHECKSUM) ||
		   /* An adapter counts the ID up, and the checksum goes down by as much. */
		   uroce_ipv4_id_and_sum(old) != uroce_ipv4_id_and_sum(new)) {
		return false;
	}
	pkt->payload = new + (pkt->payload - old);
	pkt->network = new;
	pkt->hdr.ack_req = uroce_get32(new + bth_at + UROCE_BTH_PSN) & UROCE_BTH_ACK_REQ;
	pkt->hdr.psn = uroce_get32(new + bth_at + UROCE_BTH_PSN) & UROCE_24_BITS;
	uroce_parse_extensions(new + bth_at + UROCE_BTH_LEN, extensions, &pkt->hdr);
	return true;
}

#endif
