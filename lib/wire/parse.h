/* SPDX-License-Identifier: BSD-3-Clause */

/* Parses and validates the headers of a received frame. */

#ifndef UROCE_WIRE_PARSE_H
#define UROCE_WIRE_PARSE_H

#include <infiniband/verbs.h>

#include "wire/packet.h"

enum uroce_parse_result {
	UROCE_PARSE_OK,
	UROCE_PARSE_NOT_ROCE,
	UROCE_PARSE_TRUNCATED,
	UROCE_PARSE_BAD_IP,
	UROCE_PARSE_BAD_LENGTH,
	UROCE_PARSE_BAD_VERSION,
	UROCE_PARSE_BAD_OPCODE,
};

/* Reads nothing past `len`. The ICRC is left to uroce_icrc_ok(). */
enum uroce_parse_result uroce_parse(const uint8_t *frame, uint32_t len, struct uroce_packet *pkt);

/* The same for a packet that starts with an LRH. `len` counts its VCRC, which is not checked. */
enum uroce_parse_result uroce_parse_infiniband(const uint8_t *frame, uint32_t len,
					       struct uroce_packet *pkt);

/*
 * The second half of uroce_parse(), for a caller that has set `network` and `framing` itself. `len`
 * counts from `network` to the end of the ICRC. Only the headers are read.
 */
enum uroce_parse_result uroce_parse_transport(struct uroce_packet *pkt, uint32_t len);

/* Whether a frame is meant as RoCE, valid or not. Other frames belong to an IP stack. */
bool uroce_is_roce(const uint8_t *frame, uint32_t len);

/* A packet that has only LIDs gives uroce_gid_from_lid() of them. */
void uroce_packet_gids(const struct uroce_packet *pkt, union ibv_gid *source, union ibv_gid *dest);

#endif
