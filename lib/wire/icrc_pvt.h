/* SPDX-License-Identifier: BSD-3-Clause */

/* What the ICRC kernels share. */

#ifndef UROCE_WIRE_ICRC_PVT_H
#define UROCE_WIRE_ICRC_PVT_H

#include <stdalign.h>

#include "wire/icrc.h"

#define UROCE_ICRC_MASK_LEN (64 + UROCE_ICRC_STRIDE)
#define UROCE_ICRC_WEIGHED (UROCE_ICRC_MASK_LEN + 8)

/* How a CRC starts. */
struct uroce_crc_start {
	/* The fields that it reads as ones. Zeros follow, as far as any kernel reads. */
	alignas(64) uint8_t mask[UROCE_ICRC_MASK_LEN];
	/* The share of the CRC that is due to its first value, by the length in 32-bit words. */
	uint32_t seeds[UROCE_ICRC_WEIGHED / 4 + 1];
};

extern struct uroce_crc_start uroce_icrc_starts[UROCE_FRAMINGS], uroce_vcrc_start;

/*
 * The weights of icrc_clmul.h. The weight of 8 bytes is the power of x by which they are multiplied
 * to give their share of the CRC. Each is bit-reflected and shifted left by one. The first row is
 * for packets whose length is a multiple of 8, and the second for the other multiples of 4.
 */
struct uroce_crc_weights {
	uint64_t rows[2][(UROCE_ICRC_WEIGHED + 64) / 8];
};

extern struct uroce_crc_weights uroce_icrc_weights, uroce_vcrc_weights;

static inline const uint8_t *
uroce_crc_weights_for(const struct uroce_crc_weights *weights, size_t len)
{
	return (const uint8_t *)&weights->rows[len / 4 % 2][(UROCE_ICRC_WEIGHED - len) / 8];
}

/* Plain versions of a kernel's last four functions. The first three call the chosen kernel's
 * `compute`. */
uint32_t uroce_icrc_copy_then_compute(const uint8_t *network, uint32_t len,
				      enum uroce_framing framing, uint8_t *to, const uint8_t *from,
				      uint32_t count);
void uroce_icrc_generate_each(const struct uroce_frame *frames, unsigned int count,
			      uint32_t network_at, uint32_t len, enum uroce_framing framing);
unsigned int uroce_icrc_check_each(const struct uroce_frame *frames, unsigned int count,
				   uint32_t network_at, uint32_t len, enum uroce_framing framing);
uint16_t uroce_vcrc_by_table(const uint8_t *lrh, uint32_t len);
#define UROCE_ICRC_ONE_BY_ONE \
	uroce_icrc_copy_then_compute, uroce_icrc_generate_each, uroce_icrc_check_each, \
		uroce_vcrc_by_table

extern const struct uroce_icrc_kernel uroce_icrc_portable;
extern const struct uroce_icrc_kernel uroce_icrc_crc32;
extern const struct uroce_icrc_kernel uroce_icrc_pmull;
extern const struct uroce_icrc_kernel uroce_icrc_clmul128;
extern const struct uroce_icrc_kernel uroce_icrc_clmul256;
extern const struct uroce_icrc_kernel uroce_icrc_clmul512;

#endif
