/* SPDX-License-Identifier: BSD-3-Clause */

#include <immintrin.h>

#define TARGET __attribute__((target("avx2,pclmul,vpclmulqdq")))
#define VECTOR __m256i
#define VECTOR_BITS 256
#define vector_load(at) _mm256_loadu_si256((const void *)(at))
#define vector_store(at, v) _mm256_storeu_si256((void *)(at), v)
#define vector_fold(v, by) \
	(_mm256_clmulepi64_epi128(v, by, 0x00) ^ _mm256_clmulepi64_epi128(v, by, 0x11))
#define vector_broadcast(block) _mm256_broadcastsi128_si256(block)
#define vector_widen(block) _mm256_zextsi128_si256(block)

#define vector_narrow(v) (_mm256_castsi256_si128(v) ^ _mm256_extracti128_si256(v, 1))
#define vector_load_part(at, len) \
	_mm256_maskload_epi32((const void *)(at), \
			      _mm256_cmpgt_epi32(_mm256_set1_epi32((int)(len)), \
						 _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28)))

#include "wire/icrc_clmul.h"

static bool
usable(void)
{
	__builtin_cpu_init();
	return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("vpclmulqdq");
}

const struct uroce_icrc_kernel uroce_icrc_clmul256 = {"clmul256", usable,	    compute,
						      append,	  compute_and_copy, generate_many,
						      check_many, compute_vcrc};
