/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Header templates. The packets of a run differ only in PSN, extension headers and payload, so
 * their other headers are built once and then copied.
 */

#ifndef UROCE_WIRE_TEMPLATE_H
#define UROCE_WIRE_TEMPLATE_H

#include "wire/build.h"

/*
 * Ethernet, a VLAN tag, IP, UDP and the BTH, rounded up to whole vectors: for IPv6, and for IPv4.
 */
#define UROCE_TEMPLATE_LEN 80
#define UROCE_TEMPLATE_IPV4_LEN 64

struct uroce_header_template {
	uint8_t bytes[UROCE_TEMPLATE_LEN];
	uint32_t frame_len, route;
	uint32_t network_at, bth_at, payload_at, payload_len;
	uint16_t extensions;
	uint8_t framing;
};

/* Takes the opcode, the QP, `solicited` and the payload's length from `hdr`. */
static uroce_always_inline void
uroce_template_init(struct uroce_header_template *tmpl, const struct uroce_path *path,
		    const struct uroce_headers *hdr)
{
	const struct uroce_opcode_info *info = &uroce_opcodes[hdr->opcode];

	tmpl->route = path->route;
	tmpl->network_at = path->network_at;
	tmpl->framing = path->framing;
	tmpl->bth_at = path->bth_at;
	tmpl->payload_at = path->bth_at + info->header_len;
	tmpl->payload_len = hdr->payload_len;
	tmpl->extensions = info->flags;
	tmpl->frame_len = uroce_build_common(tmpl->bytes, path, hdr);
}

/* Like uroce_build(), but takes only AckReq, the PSN and the extension headers from `hdr`. */
static uroce_always_inline uint8_t *
uroce_template_apply(const struct uroce_header_template *tmpl, struct uroce_frame *frame,
		     const struct uroce_headers *hdr)
{
	uint8_t *data = frame->data;

	frame->len = tmpl->frame_len;
	frame->route = tmpl->route;
	memcpy(data, tmpl->bytes, UROCE_TEMPLATE_IPV4_LEN);
	if (uroce_unlikely(tmpl->framing != UROCE_FRAMING_IPV4))
		memcpy(data + UROCE_TEMPLATE_IPV4_LEN, tmpl->bytes + UROCE_TEMPLATE_IPV4_LEN,
		       UROCE_TEMPLATE_LEN - UROCE_TEMPLATE_IPV4_LEN);
	uroce_build_per_packet(data + tmpl->bth_at, tmpl->extensions, hdr);
	uroce_build_pad(data + tmpl->payload_at + tmpl->payload_len);
	return data + tmpl->payload_at;
}

#endif
