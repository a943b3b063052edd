/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Header prediction, as in TCP. Packets mostly come in runs, within which they differ only in PSN,
 * extension headers and payload. Once one packet has been parsed and validated, the next needs only
 * a comparison: if its other header bytes are the same, it passes the same checks.
 */

#ifndef UROCE_WIRE_PREDICT_H
#define UROCE_WIRE_PREDICT_H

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
	if (flags & (UROCE_F_XRCETH | UROCE_F_FETH)) {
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

/* Counts the leading frames whose headers match those of `pkt`. It does not check their ICRCs. */
unsigned int uroce_count_predicted(const struct uroce_packet *pkt, const struct uroce_frame *frames,
				   unsigned int count);

/*
 * Updates `pkt` to describe a frame that matches it, with the result that uroce_parse() would give.
 * `extensions` are the opcode's flags, passed apart so that they can be a constant.
 */
static uroce_always_inline void
uroce_parse_predicted(struct uroce_packet *pkt, const struct uroce_frame *frame,
		      uint16_t extensions)
{
	const uint8_t *network = frame->data + pkt->network_at;
	const uint8_t *bth = network + uroce_network_len(pkt->framing);

	pkt->payload = network + (pkt->payload - pkt->network);
	pkt->network = network;
	pkt->hdr.ack_req = uroce_get32(bth + UROCE_BTH_PSN) & UROCE_BTH_ACK_REQ;
	pkt->hdr.psn = uroce_get32(bth + UROCE_BTH_PSN) & UROCE_24_BITS;
	uroce_parse_extensions(bth + UROCE_BTH_LEN, extensions, &pkt->hdr);
}

#endif
