/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The invariant CRC: Ethernet's CRC-32 over eight bytes of ones and then the packet from its
 * network header to its pad, with the fields that a router may change read as ones. An
 * InfiniBand packet with no GRH has its LRH in place of the eight bytes.
 */

#ifndef UROCE_WIRE_ICRC_H
#define UROCE_WIRE_ICRC_H

#include <stdbool.h>
#include <stddef.h>

#include "wire/packet.h"

/* A copy that is fused with the CRC moves whole multiples of this. Every path MTU is one. */
#define UROCE_ICRC_STRIDE 256

/*
 * One implementation of the ICRC, for one instruction set. Each `len` counts from the network
 * header, and includes at least the BTH.
 */
struct uroce_icrc_kernel {
	const char *name;
	bool (*usable)(void);
	uint32_t (*compute)(const uint8_t *network, uint32_t len, enum uroce_framing framing);
	/*
	 * Copies `payload` to the end of the `len` bytes of headers at `network`, and returns the
	 * ICRC of both. The headers are shorter than a stride. Each byte of `payload` is read once,
	 * so the ICRC matches the frame even if a program changes the payload meanwhile.
	 */
	uint32_t (*append)(uint8_t *network, uint32_t len, enum uroce_framing framing,
			   const uint8_t *payload, uint32_t payload_len);
	/*
	 * Like `compute`, for a packet whose payload is `count` bytes, in whole strides. In the
	 * same loop it copies `count` unrelated bytes. The receiver uses that to place the payload
	 * of the previous packet, which it has already checked.
	 */
	uint32_t (*compute_and_copy)(const uint8_t *network, uint32_t len,
				     enum uroce_framing framing, uint8_t *to, const uint8_t *from,
				     uint32_t count);
	/*
	 * These two take frames of one length. `generate_many` stores their ICRCs. `check_many`
	 * returns how many frames come before the first with a bad ICRC.
	 */
	void (*generate_many)(const struct uroce_frame *frames, unsigned int count,
			      uint32_t network_at, uint32_t len, enum uroce_framing framing);
	unsigned int (*check_many)(const struct uroce_frame *frames, unsigned int count,
				   uint32_t network_at, uint32_t len, enum uroce_framing framing);
	/* InfiniBand's variant CRC, over a whole packet of 16 bytes or more, in words of four. */
	uint16_t (*vcrc)(const uint8_t *lrh, uint32_t len);
};

/* All the implementations, fastest first. The list ends with the portable one, and then NULL. */
extern const struct uroce_icrc_kernel *const uroce_icrc_kernels[];

/* The fastest implementation that this CPU can run. */
extern struct uroce_icrc_kernel uroce_icrc;

static inline void
uroce_icrc_store(uint8_t *at, uint32_t icrc)
{
	icrc = htole32(icrc);
	memcpy(at, &icrc, sizeof(icrc));
}

/* Computes and stores the ICRC of a frame that is otherwise complete. */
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
