/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The ICRC by carry-less multiplication, written once for any vector width.
 *
 * A 128-bit remainder moves D bits along the message when its halves are multiplied by
 * x^(D+32) and x^(D-32) modulo the polynomial; the next data is then added to it ("folding").
 * A packet is a head, folded 16 bytes at a time with the variant fields masked, and a bulk of
 * whole strides, folded four vectors at a time.
 *
 * The including file first defines TARGET, VECTOR, VECTOR_BITS, and the vector forms of load,
 * store, fold, broadcast and widen.
 */

#ifndef UROCE_WIRE_ICRC_X86_H
#define UROCE_WIRE_ICRC_X86_H

#include "base/compiler.h"
#include "wire/icrc_pvt.h"

/* The powers of x, bit-reflected and shifted left by one. */
#define FOLD_128 _mm_set_epi64x(0x0ccaa009e, 0x1751997d0)
#define FOLD_256 _mm_set_epi64x(0x15a546366, 0x0f1da05aa)
#define FOLD_512 _mm_set_epi64x(0x1c6e41596, 0x154442bd4)
#define FOLD_1024 _mm_set_epi64x(0x14a7fe880, 0x1e88ef372)
#define FOLD_2048 _mm_set_epi64x(0x1322d1430, 0x11542778a)
#define X_TO_THE_64 _mm_set_epi64x(0, 0x163cd6124)
#define BARRETT _mm_set_epi64x(0x1f7011641, 0x1db710641) /* x^64 / P, and P */

#if VECTOR_BITS == 128
#define FOLD_VECTOR FOLD_128
#define FOLD_4_VECTORS FOLD_512
#elif VECTOR_BITS == 256
#define FOLD_VECTOR FOLD_256
#define FOLD_4_VECTORS FOLD_1024
#else
#define FOLD_VECTOR FOLD_512
#define FOLD_4_VECTORS FOLD_2048
#endif

#define BLOCK 16

static uroce_always_inline TARGET __m128i
load_block(const void *at)
{
	return _mm_loadu_si128(at);
}

static uroce_always_inline TARGET __m128i
fold_block(__m128i sum, __m128i next)
{
	return _mm_clmulepi64_si128(sum, FOLD_128, 0x00) ^
	       _mm_clmulepi64_si128(sum, FOLD_128, 0x11) ^ next;
}

/* Leading zeros do not change a CRC, so the odd bytes go first, shifted up to fill a block. */
static uroce_always_inline TARGET __m128i
fold_head(const uint8_t *data, uint32_t len, const uint8_t *mask)
{
	static const int8_t shift_up[2 * BLOCK] = {-1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1,
						   -1, -1, -1, -1, -1, 0,  1,  2,  3,  4,  5,
						   6,  7,  8,  9,  10, 11, 12, 13, 14, 15};
	static const uint32_t seed[2 * BLOCK / 4] = {UROCE_ICRC_SEED};
	uint32_t at = (len - 1) % BLOCK + 1;
	__m128i sum = (load_block(data) | load_block(mask)) ^ load_block(seed);

	sum = _mm_shuffle_epi8(sum, load_block(shift_up + at));
	sum = fold_block(sum, (load_block(data + at) | load_block(mask + at)) ^
				      load_block((const uint8_t *)seed + at));
	for (at += BLOCK; at < len; at += BLOCK)
		sum = fold_block(sum, load_block(data + at) | load_block(mask + at));
	return sum;
}

static uroce_always_inline TARGET VECTOR
take_vector(const uint8_t *data, size_t at, uint8_t *copy, bool copying)
{
	VECTOR vector = vector_load(data + at);

	if (copying) {
		/* Keeps the compiler from loading the source a second time for the fold. */
		__asm__("" : "+x"(vector));
		vector_store(copy + at, vector);
	}
	return vector;
}

static uroce_always_inline TARGET __m128i
fold_bulk(__m128i head, const uint8_t *data, size_t len, uint8_t *copy, bool copying)
{
	const size_t step = sizeof(VECTOR);
	VECTOR by = vector_broadcast(FOLD_4_VECTORS);
	VECTOR a = take_vector(data, 0, copy, copying) ^
		   vector_widen(fold_block(head, _mm_setzero_si128()));
	VECTOR b = take_vector(data, step, copy, copying);
	VECTOR c = take_vector(data, 2 * step, copy, copying);
	VECTOR d = take_vector(data, 3 * step, copy, copying);
	uint8_t blocks[sizeof(VECTOR)];
	__m128i sum;

	for (size_t at = 4 * step; at < len; at += 4 * step) {
		a = vector_fold(a, by) ^ take_vector(data, at, copy, copying);
		b = vector_fold(b, by) ^ take_vector(data, at + step, copy, copying);
		c = vector_fold(c, by) ^ take_vector(data, at + 2 * step, copy, copying);
		d = vector_fold(d, by) ^ take_vector(data, at + 3 * step, copy, copying);
	}
	by = vector_broadcast(FOLD_VECTOR);
	vector_store(blocks, vector_fold(vector_fold(vector_fold(a, by) ^ b, by) ^ c, by) ^ d);
	sum = load_block(blocks);
	for (size_t at = BLOCK; at < step; at += BLOCK)
		sum = fold_block(sum, load_block(blocks + at));
	return sum;
}

/* From 128 bits to 96, to 64, and by Barrett's reduction to the 32 of the CRC. */
static uroce_always_inline TARGET uint32_t
reduce(__m128i sum)
{
	const __m128i low32 = _mm_cvtsi32_si128(-1);
	__m128i quotient;

	sum = _mm_clmulepi64_si128(sum, FOLD_128, 0x10) ^ _mm_srli_si128(sum, 8);
	sum = _mm_clmulepi64_si128(sum & low32, X_TO_THE_64, 0x00) ^ _mm_srli_si128(sum, 4);
	quotient = _mm_clmulepi64_si128(sum & low32, BARRETT, 0x10);
	sum ^= _mm_clmulepi64_si128(quotient & low32, BARRETT, 0x00);
	return ~(uint32_t)_mm_extract_epi32(sum, 1);
}

static TARGET uint32_t
compute(const uint8_t *network, uint32_t len, enum uroce_framing framing)
{
	uint32_t masked_len = uroce_network_len(framing) + UROCE_BTH_LEN;
	uint32_t bulk_len = (len - masked_len) & ~(UROCE_ICRC_STRIDE - 1);
	__m128i sum = fold_head(network, len - bulk_len, uroce_icrc_masks[framing]);

	if (bulk_len != 0)
		sum = fold_bulk(sum, network + len - bulk_len, bulk_len, NULL, false);
	return reduce(sum);
}

static TARGET uint32_t
append(uint8_t *network, uint32_t len, enum uroce_framing framing, const uint8_t *payload,
       uint32_t payload_len)
{
	__m128i head = fold_head(network, len, uroce_icrc_masks[framing]);

	return reduce(fold_bulk(head, payload, payload_len, network + len, true));
}

#endif
