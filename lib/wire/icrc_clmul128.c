/* SPDX-License-Identifier: BSD-3-Clause */

#include <immintrin.h>

#define TARGET __attribute__((target("sse4.1,pclmul")))
#define VECTOR __m128i
#define VECTOR_BITS 128
#define vector_load(at) _mm_loadu_si128((const void *)(at))
#define vector_store(at, v) _mm_storeu_si128((void *)(at), v)
#define vector_fold(v, by) (_mm_clmulepi64_si128(v, by, 0x00) ^ _mm_clmulepi64_si128(v, by, 0x11))
#define vector_broadcast(block) (block)
#define vector_widen(block) (block)

#define vector_narrow(v) (v)

/*
 * Loads `len` bytes, and zeros the rest. So as not to read past them, it reads bytes before them.
 */
static inline TARGET __m128i
vector_load_part(const unsigned char *at, size_t len)
{
	static const signed char shift_down[32] = {0,  1,  2,  3,  4,  5,  6,  7,  8,  9,  10,
						   11, 12, 13, 14, 15, -1, -1, -1, -1, -1, -1,
						   -1, -1, -1, -1, -1, -1, -1, -1, -1, -1};

	return _mm_shuffle_epi8(vector_load(at + len - 16), vector_load(shift_down + 16 - len));
}

#include "wire/icrc_clmul.h"

static bool
usable(void)
{
	__builtin_cpu_init();
	return __builtin_cpu_supports("sse4.1") && __builtin_cpu_supports("pclmul");
}

const struct uroce_icrc_kernel uroce_icrc_clmul128 = {"clmul128", usable,	    compute,
						      append,	  compute_and_copy, generate_many,
						      check_many, compute_vcrc};
