/* SPDX-License-Identifier: BSD-3-Clause */

/* What the ICRC kernels share. */

#ifndef UROCE_WIRE_ICRC_PVT_H
#define UROCE_WIRE_ICRC_PVT_H

#include "wire/icrc.h"

/* The CRC register after the eight leading bytes of ones. */
#define UROCE_ICRC_SEED UINT32_C(0xdebb20e3)

/*
 * The variant fields, which the ICRC reads as ones, as a mask over the bytes from the network
 * header on. Zeros follow, as far as any kernel reads.
 */
#define UROCE_ICRC_MASK_LEN (64 + UROCE_ICRC_STRIDE)
extern const uint8_t uroce_icrc_masks[UROCE_FRAMINGS][UROCE_ICRC_MASK_LEN];

/*
 * The weights of icrc_clmul.h. The weight of 8 bytes is the power of x by which they are multiplied
 * to give their share of the CRC. Each is bit-reflected and shifted left by one. The first row is
 * for packets whose length is a multiple of 8, and the second for the other multiples of 4.
 */
#define UROCE_ICRC_WEIGHED (UROCE_ICRC_MASK_LEN + 8)
extern uint64_t uroce_icrc_weights[2][(UROCE_ICRC_WEIGHED + 64) / 8];

/* The share of the CRC that is due to UROCE_ICRC_SEED, indexed by the length in 32-bit words. */
extern uint32_t uroce_icrc_seeds[UROCE_ICRC_WEIGHED / 4 + 1];

static inline const uint8_t *
uroce_icrc_weights_for(size_t len)
{
	return (const uint8_t *)&uroce_icrc_weights[len / 4 % 2][(UROCE_ICRC_WEIGHED - len) / 8];
}

/* Plain versions of a kernel's last three functions, which call the chosen kernel's `compute`. */
uint32_t uroce_icrc_copy_then_compute(const uint8_t *network, uint32_t len,
				      enum uroce_framing framing, uint8_t *to, const uint8_t *from,
				      uint32_t count);
void uroce_icrc_generate_each(const struct uroce_frame *frames, unsigned int count,
			      uint32_t network_at, uint32_t len, enum uroce_framing framing);
unsigned int uroce_icrc_check_each(const struct uroce_frame *frames, unsigned int count,
				   uint32_t network_at, uint32_t len, enum uroce_framing framing);
#define UROCE_ICRC_ONE_BY_ONE \
	uroce_icrc_copy_then_compute, uroce_icrc_generate_each, uroce_icrc_check_each

extern const struct uroce_icrc_kernel uroce_icrc_portable;
extern const struct uroce_icrc_kernel uroce_icrc_crc32;
extern const struct uroce_icrc_kernel uroce_icrc_pmull;
extern const struct uroce_icrc_kernel uroce_icrc_clmul128;
extern const struct uroce_icrc_kernel uroce_icrc_clmul256;
extern const struct uroce_icrc_kernel uroce_icrc_clmul512;

#endif
