/* SPDX-License-Identifier: BSD-3-Clause */

/* The ICRC by Arm's carry-less multiply, which comes with its instructions for cryptography. */
#include <arm_neon.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/auxv.h>

#ifdef __clang__
#define TARGET __attribute__((target("crypto")))
#else
#define TARGET __attribute__((target("+crypto")))
#endif
#define VECTOR uint64x2_t
#define VECTOR_BITS 128
#define vector_load(at) vreinterpretq_u64_u8(vld1q_u8(at))
#define vector_store(at, v) vst1q_u8(at, vreinterpretq_u8_u64(v))
#define vector_broadcast(block) (block)
#define vector_widen(block) (block)
#define vector_narrow(v) (v)

static inline TARGET uint64x2_t
vector_fold(uint64x2_t v, uint64x2_t by)
{
	return vreinterpretq_u64_p128(vmull_p64(v[0], by[0])) ^
	       vreinterpretq_u64_p128(
		       vmull_high_p64(vreinterpretq_p64_u64(v), vreinterpretq_p64_u64(by)));
}

/*
 * Loads `len` bytes, and zeros the rest. So as not to read past them, it reads bytes before them.
 */
static inline uint64x2_t
vector_load_part(const uint8_t *at, size_t len)
{
	const uint8x16_t places = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

	return vreinterpretq_u64_u8(
		vqtbl1q_u8(vld1q_u8(at + len - 16), places + vdupq_n_u8(16 - len)));
}

#include "wire/icrc_clmul.h"

static bool
usable(void)
{
	return getauxval(AT_HWCAP) & HWCAP_PMULL;
}

const struct uroce_icrc_kernel uroce_icrc_pmull = {"pmull",    usable,		 compute,
						   append,     compute_and_copy, generate_many,
						   check_many, compute_vcrc};
