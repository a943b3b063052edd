/* SPDX-License-Identifier: BSD-3-Clause */

/* For a run of packets that differ only in PSN, extension headers and payload: the rest is built
 * once. */

#ifndef UROCE_WIRE_STENCIL_H
#define UROCE_WIRE_STENCIL_H

#include "wire/build.h"

/* Ethernet, a tag, IPv6, UDP and the BTH, in whole vectors; and the same with IPv4. */
#define UROCE_STENCIL_LEN 80
#define UROCE_STENCIL_IPV4_LEN 64

struct uroce_stencil {
	uint8_t bytes[UROCE_STENCIL_LEN];
	uint32_t frame_len, route;
	uint32_t network_at, bth_at, payload_at, payload_len;
	uint16_t extensions;
	uint8_t framing;
};

/* Takes the opcode, the QP, `solicited` and the payload's length from `hdr`. */
static uroce_always_inline void
uroce_stencil_cut(struct uroce_stencil *stencil, const struct uroce_path *path,
		  const struct uroce_headers *hdr)
{
	const struct uroce_opcode_info *info = &uroce_opcodes[hdr->opcode];

	stencil->route = path->route;
	stencil->network_at = path->network_at;
	stencil->framing = path->framing;
	stencil->bth_at = path->bth_at;
	stencil->payload_at = path->bth_at + info->header_len;
	stencil->payload_len = hdr->payload_len;
	stencil->extensions = info->flags;
	stencil->frame_len = uroce_build_common(stencil->bytes, path, hdr);
}

/* As uroce_build(), and takes only the rest from `hdr`. */
static uroce_always_inline uint8_t *
uroce_stencil_stamp(const struct uroce_stencil *stencil, struct uroce_frame *frame,
		    const struct uroce_headers *hdr)
{
	uint8_t *data = frame->data;

	frame->len = stencil->frame_len;
	frame->route = stencil->route;
	memcpy(data, stencil->bytes, UROCE_STENCIL_IPV4_LEN);
	if (uroce_unlikely(stencil->framing != UROCE_FRAMING_IPV4))
		memcpy(data + UROCE_STENCIL_IPV4_LEN, stencil->bytes + UROCE_STENCIL_IPV4_LEN,
		       UROCE_STENCIL_LEN - UROCE_STENCIL_IPV4_LEN);
	uroce_build_own(data + stencil->bth_at, stencil->extensions, hdr);
	uroce_build_pad(data + stencil->payload_at + stencil->payload_len);
	return data + stencil->payload_at;
}

#endif
