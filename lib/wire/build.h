/* SPDX-License-Identifier: BSD-3-Clause */

/* Builds a frame from a path and headers. All is inline, so that the headers stay in registers. */

#ifndef UROCE_WIRE_BUILD_H
#define UROCE_WIRE_BUILD_H

#include "base/compiler.h"
#include "wire/path.h"

/* Ethernet, a VLAN tag, IPv4 and UDP, rounded up to whole vectors. */
#define UROCE_IPV4_TEMPLATE_LEN 48

/*
 * Writes the headers before the BTH. It reads all that it needs of `path` first, because the
 * compiler must assume that a store to the frame may change anything.
 */
static uroce_always_inline void
uroce_build_network(uint8_t *frame, const struct uroce_path *path, uint32_t transport_len)
{
	uint8_t *network = frame + path->network_at;
	uint32_t udp_len = UROCE_UDP_LEN + transport_len;
	uint32_t sum = path->ipv4_sum + UROCE_IPV4_LEN + udp_len;
	enum uroce_framing framing = path->framing;

	if (uroce_likely(framing == UROCE_FRAMING_IPV4)) {
		memcpy(frame, path->header, UROCE_IPV4_TEMPLATE_LEN);
		uroce_put16(network + UROCE_IPV4_LENGTH, UROCE_IPV4_LEN + udp_len);
		uroce_put16(network + UROCE_IPV4_CHECKSUM, ~(sum + (sum >> 16)));
		uroce_put16(network + UROCE_IPV4_LEN + UROCE_UDP_LENGTH, udp_len);
		return;
	}
	memcpy(frame, path->header, sizeof(path->header));
	if (framing == UROCE_FRAMING_IPV6) {
		uroce_put16(network + UROCE_IPV6_LENGTH, udp_len);
		uroce_put16(network + UROCE_IPV6_LEN + UROCE_UDP_LENGTH, udp_len);
		return;
	}
	if (framing == UROCE_FRAMING_GRH)
		uroce_put16(network + UROCE_IPV6_LENGTH, transport_len);
	if (uroce_is_behind_lrh(path->network_at))
		uroce_put16(frame + UROCE_LRH_LENGTH,
			    (path->bth_at + transport_len) / sizeof(uint32_t));
}

static uroce_always_inline void
uroce_build_extensions(uint8_t *at, uint16_t flags, const struct uroce_headers *hdr)
{
	if (flags & UROCE_F_DETH) {
		uroce_put32(at, hdr->qkey);
		uroce_put32(at + 4, hdr->src_qpn & UROCE_24_BITS);
		at += UROCE_DETH_LEN;
	}
	if (flags & (UROCE_F_XRCETH | UROCE_F_FETH)) {
		uroce_put32(at, hdr->srqn & UROCE_24_BITS);
		at += UROCE_XRCETH_LEN;
	}
	if (flags & UROCE_F_RETH) {
		uroce_put64(at, hdr->va);
		uroce_put32(at + 8, hdr->rkey);
		uroce_put32(at + 12, hdr->dma_len);
		at += UROCE_RETH_LEN;
	} else if (flags & UROCE_F_ATOMICETH) {
		uroce_put64(at, hdr->va);
		uroce_put32(at + 8, hdr->rkey);
		uroce_put64(at + 12, hdr->swap_add);
		uroce_put64(at + 20, hdr->compare);
		if (flags & UROCE_F_MASKS) {
			uroce_put64(at + UROCE_ATOMICETH_LEN, hdr->swap_mask);
			uroce_put64(at + UROCE_ATOMICETH_LEN + 8, hdr->compare_mask);
		}
	} else if (flags & UROCE_F_AETH) {
		uroce_put32(at, (uint32_t)hdr->syndrome << 24 | (hdr->msn & UROCE_24_BITS));
		if (flags & UROCE_F_ATOMICACK)
			uroce_put64(at + UROCE_AETH_LEN, hdr->original);
	}
	if (flags & (UROCE_F_IMMDT | UROCE_F_IETH))
		uroce_put32(at, hdr->imm);
}

/* Writes what the packets of a run share: all before the PSN. Returns the frame's length. */
static uroce_always_inline uint32_t
uroce_build_common(uint8_t *frame, const struct uroce_path *path, const struct uroce_headers *hdr)
{
	uint32_t pad = -hdr->payload_len & 3, bth_at = path->bth_at;
	uint32_t transport_len =
		uroce_opcodes[hdr->opcode].header_len + hdr->payload_len + pad + UROCE_ICRC_LEN;
	uint32_t flags = pad << UROCE_BTH_PAD_SHIFT | (hdr->solicited ? UROCE_BTH_SOLICITED : 0);

	uroce_build_network(frame, path, transport_len);
	uroce_put32(frame + bth_at, (uint32_t)hdr->opcode << 24 | flags << 16 | path->bth_word);
	uroce_put32(frame + bth_at + UROCE_BTH_QPN, hdr->dest_qpn & UROCE_24_BITS);
	return bth_at + transport_len;
}

/* Writes what differs within a run: AckReq, the PSN and the extension headers. */
static uroce_always_inline void
uroce_build_per_packet(uint8_t *bth, uint16_t extensions, const struct uroce_headers *hdr)
{
	uroce_put32(bth + UROCE_BTH_PSN,
		    (hdr->ack_req ? UROCE_BTH_ACK_REQ : 0) | (hdr->psn & UROCE_24_BITS));
	uroce_build_extensions(bth + UROCE_BTH_LEN, extensions, hdr);
}

/* Zeroes the pad. It always writes four bytes, and the ICRC later overwrites any excess. */
static uroce_always_inline void
uroce_build_pad(uint8_t *payload_end)
{
	uroce_put32(payload_end, 0);
}

/*
 * Writes all of a frame but its payload and ICRC, into UROCE_MAX_FRAME bytes at `frame->data`.
 * Returns where the payload goes.
 */
static uroce_always_inline uint8_t *
uroce_build(struct uroce_frame *frame, const struct uroce_path *path,
	    const struct uroce_headers *hdr)
{
	const struct uroce_opcode_info *info = &uroce_opcodes[hdr->opcode];
	uint16_t extensions = info->flags;
	uint8_t *bth = frame->data + path->bth_at;
	uint8_t *payload = bth + info->header_len;

	frame->route = path->route;
	frame->len = uroce_build_common(frame->data, path, hdr);
	uroce_build_per_packet(bth, extensions, hdr);
	uroce_build_pad(payload + hdr->payload_len);
	return payload;
}

#endif
