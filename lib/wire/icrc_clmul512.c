/* SPDX-License-Identifier: BSD-3-Clause */

#include <immintrin.h>

#define TARGET __attribute__((target("avx512f,avx512vl,pclmul,vpclmulqdq")))
#define VECTOR __m512i
#define VECTOR_BITS 512
#define vector_load(at) _mm512_loadu_si512(at)
#define vector_store(at, v) _mm512_storeu_si512(at, v)
#define vector_fold(v, by) \
	(_mm512_clmulepi64_epi128(v, by, 0x00) ^ _mm512_clmulepi64_epi128(v, by, 0x11))
#define vector_broadcast(block) _mm512_broadcast_i32x4(block)
#define vector_widen(block) _mm512_zextsi128_si512(block)

#define vector_load_part(at, len) _mm512_maskz_loadu_epi32((1U << (len) / 4) - 1, at)

static inline TARGET __m128i
vector_narrow(__m512i v)
{
	__m256i half = _mm512_castsi512_si256(v) ^ _mm512_extracti64x4_epi64(v, 1);

	return _mm256_castsi256_si128(half) ^ _mm256_extracti128_si256(half, 1);
}

#include "wire/icrc_clmul.h"

static bool
usable(void)
{
	__builtin_cpu_init();
	return __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("vpclmulqdq");
}

const struct uroce_icrc_kernel uroce_icrc_clmul512 = {"clmul512", usable,	    compute,
						      append,	  compute_and_copy, generate_many,
						      check_many, compute_vcrc};
