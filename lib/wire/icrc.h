/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The invariant CRC: Ethernet's CRC-32 over eight bytes of ones and then the packet from its
 * network header to its pad, with the fields that a router may change read as ones.
 */

#ifndef UROCE_WIRE_ICRC_H
#define UROCE_WIRE_ICRC_H

#include <stdbool.h>
#include <stddef.h>

#include "wire/packet.h"

/* A fused copy takes whole multiples of this, as every path MTU is. */
#define UROCE_ICRC_STRIDE 256

/* Each `len` includes at least the network headers and the BTH. */
struct uroce_icrc_kernel {
	const char *name;
	bool (*usable)(void);
	uint32_t (*compute)(const uint8_t *network, uint32_t len, enum uroce_framing framing);
	/*
	 * Appends `payload` to the `len` bytes of headers at `network`, of which there are fewer
	 * than a stride, and covers both. The source is read once, so it may change meanwhile.
	 */
	uint32_t (*append)(uint8_t *network, uint32_t len, enum uroce_framing framing,
			   const uint8_t *payload, uint32_t payload_len);
	/*
	 * As `compute`, for a packet whose payload is `count` bytes, in whole strides. Meanwhile it
	 * copies as many that have nothing to do with it: the payload of a packet that has been
	 * checked.
	 */
	uint32_t (*compute_and_copy)(const uint8_t *network, uint32_t len,
				     enum uroce_framing framing, uint8_t *to, const uint8_t *from,
				     uint32_t count);
	/* Both for packets of one length. The second returns how many are right, before the first
	 * that is not. */
	void (*generate_many)(const struct uroce_frame *frames, unsigned int count,
			      uint32_t network_at, uint32_t len, enum uroce_framing framing);
	unsigned int (*check_many)(const struct uroce_frame *frames, unsigned int count,
				   uint32_t network_at, uint32_t len, enum uroce_framing framing);
};

/* Fastest first, ending with the portable one and NULL. */
extern const struct uroce_icrc_kernel *const uroce_icrc_kernels[];

/* The first of them that this CPU can run. */
extern struct uroce_icrc_kernel uroce_icrc;

static inline void
uroce_icrc_store(uint8_t *at, uint32_t icrc)
{
	icrc = htole32(icrc);
	memcpy(at, &icrc, sizeof(icrc));
}

/* Fills in the ICRC of a frame that is otherwise whole. */
static inline void
uroce_icrc_generate(const struct uroce_frame *frame, uint32_t network_at,
		    enum uroce_framing framing)
{
	uint8_t *network = frame->data + network_at;
	uint32_t len = frame->len - network_at - UROCE_ICRC_LEN;

	uroce_icrc_store(network + len, uroce_icrc.compute(network, len, framing));
}

static inline uint32_t
uroce_icrc_load(const uint8_t *at)
{
	uint32_t stored;

	memcpy(&stored, at, sizeof(stored));
	return le32toh(stored);
}

static inline uint32_t
uroce_icrc_of(const struct uroce_packet *pkt)
{
	return uroce_icrc_load(pkt->network + pkt->covered_len);
}

static inline bool
uroce_icrc_ok(const struct uroce_packet *pkt)
{
	return uroce_icrc_of(pkt) ==
	       uroce_icrc.compute(pkt->network, pkt->covered_len, pkt->framing);
}

#endif
