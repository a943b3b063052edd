/* SPDX-License-Identifier: BSD-3-Clause */

/* What the targets that send packets to a simulated host share. */

#ifndef UROCE_TEST_FUZZ_WIRE_H
#define UROCE_TEST_FUZZ_WIRE_H

#include "input.h"
#include "sim/network.h"
#include "wire/build.h"
#include "wire/icrc.h"
#include "wire/parse.h"

/* Whatever it is sent, a host sends only sound packets. */
static inline struct uroce_packet
sound_packet(const struct uroce_frame *frame)
{
	struct uroce_packet pkt;

	REQUIRE(frame->len <= UROCE_MAX_FRAME);
	REQUIRE(uroce_parse(frame->data, frame->len, &pkt) == UROCE_PARSE_OK &&
		uroce_icrc_ok(&pkt));
	return pkt;
}

/* Damages a frame perhaps, mends its checksums so that it gets past them, and delivers it. */
static inline void
deliver(struct input *in, struct uroce_sim_host *host, const struct uroce_path *path,
	struct uroce_frame *frame, uint32_t damaged_len)
{
	uint8_t *network = frame->data + path->network_at;
	uint8_t how = take(in, 1);

	take_damage(in, frame->data, UROCE_MIN(frame->len, damaged_len));
	if (path->framing == UROCE_FRAMING_IPV4) {
		uroce_put16(network + UROCE_IPV4_CHECKSUM, 0);
		uroce_put16(network + UROCE_IPV4_CHECKSUM, ~uroce_ipv4_sum(network));
	}
	uroce_icrc_generate(frame, path->network_at, path->framing);
	if (how == UINT8_MAX)
		frame->len = take_below(in, frame->len);
	else if (how == UINT8_MAX - 1)
		frame->len = take_bytes(in, frame->data, take_below(in, 256));
	uroce_sim_inject(host, frame);
}

#endif
