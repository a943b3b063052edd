/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Both CRCs by carry-less multiplication, written once for any vector width, on x86-64 and arm64.
 *
 * A CRC is linear. Each 8 bytes of a packet contribute their product with a power of x that depends
 * only on their distance from the end. That power is called their weight here, and to weigh bytes
 * is to multiply them by their weights and add up the products. A short packet is simply weighed
 * against a table, and no step has to wait for another.
 *
 * A long packet is split into a short head, and a bulk of whole strides. The bulk is folded into
 * four vectors: each is multiplied forward and added to its next data. The four are then weighed.
 *
 * The including file first defines TARGET, VECTOR, VECTOR_BITS, and the vector forms of load,
 * load_part, store, fold, broadcast, widen and narrow. A block is a vector of 128 bits.
 */

#ifndef UROCE_WIRE_ICRC_CLMUL_H
#define UROCE_WIRE_ICRC_CLMUL_H

#include "base/compiler.h"
#include "wire/icrc_pvt.h"

#ifdef __x86_64__
#define BLOCK __m128i
#define IN_VECTOR_REGISTER "+x"
#define low_times_low(a, b) _mm_clmulepi64_si128(a, b, 0x00)
#else
#define BLOCK uint64x2_t
#define IN_VECTOR_REGISTER "+w"
#define low_times_low(a, b) vreinterpretq_u64_p128(vmull_p64((a)[0], (b)[0]))
#endif

/* What depends on the polynomial, P. Each is bit-reflected. */
struct crc {
	BLOCK fold; /* x^(D+32) and x^(D-32), for the D bits of four vectors, shifted left by one */
	BLOCK polynomial;
	BLOCK reciprocal; /* x^95 / P */
	const struct uroce_crc_weights *weights;
};

#if VECTOR_BITS == 128
#define ICRC_FOLD \
	{ \
		0x154442bd4, 0x1c6e41596 \
	}
#define VCRC_FOLD \
	{ \
		0x9c2, 0x64b0 \
	}
#elif VECTOR_BITS == 256
#define ICRC_FOLD \
	{ \
		0x1e88ef372, 0x14a7fe880 \
	}
#define VCRC_FOLD \
	{ \
		0x1d730, 0x16c36 \
	}
#else
#define ICRC_FOLD \
	{ \
		0x11542778a, 0x1322d1430 \
	}
#define VCRC_FOLD \
	{ \
		0x846c, 0x1210a \
	}
#endif

static const struct crc icrc = {
	ICRC_FOLD, {0x1db710641}, {(long long)0xb4e5b025f7011641}, &uroce_icrc_weights};
static const struct crc vcrc = {VCRC_FOLD, {0x1a011}, {0x7b347a25b4b0b111}, &uroce_vcrc_weights};

#define STEP sizeof(VECTOR)

static uroce_always_inline TARGET VECTOR
weigh(VECTOR data, const uint8_t *weights)
{
	return vector_fold(data, vector_load(weights));
}

/*
 * The constants for weighing `len` bytes from the network header on, as if `after` zero bytes
 * followed them.
 */
struct head_weights {
	const uint8_t *mask, *weights;
	size_t last, last_len; /* the offset and length of the last vector */
	VECTOR last_mask, last_weights;
	BLOCK seed;
};

static uroce_always_inline TARGET struct head_weights
head_weights_for(const struct crc *crc, const struct uroce_crc_start *start, size_t len,
		 size_t after)
{
	const uint8_t *mask = start->mask,
		      *weights = uroce_crc_weights_for(crc->weights, len + after);
	size_t last = (len - 1) & -STEP;

	return (struct head_weights){mask,
				     weights,
				     last,
				     len - last,
				     vector_load(mask + last),
				     vector_load(weights + last),
				     {0, start->seeds[(len + after) / 4]}};
}

/* The sum has 96 bits. */
static uroce_always_inline TARGET BLOCK
weigh_head(const uint8_t *data, const struct head_weights *head)
{
	VECTOR sum =
		vector_fold(vector_load_part(data + head->last, head->last_len) | head->last_mask,
			    head->last_weights);

	for (size_t at = 0; at < head->last; at += STEP)
		sum ^= weigh(vector_load(data + at) | vector_load(head->mask + at),
			     head->weights + at);
	return vector_narrow(sum) ^ head->seed;
}

/* A copy to make in the folding loop, where it costs little while the multiplier is busy. */
struct fused_copy {
	enum {
		NO_COPY,
		COPY_INPUT,
		COPY_OTHER
	} kind;
	uint8_t *to;
	const uint8_t *from;
};

static uroce_always_inline TARGET VECTOR
take_vector(const uint8_t *data, size_t at, struct fused_copy copy)
{
	VECTOR vector = vector_load(data + at);

	if (copy.kind == COPY_INPUT) {
		/* Keeps the compiler from loading the source a second time for the fold. */
		__asm__("" : IN_VECTOR_REGISTER(vector));
		vector_store(copy.to + at, vector);
	} else if (copy.kind == COPY_OTHER) {
		vector_store(copy.to + at, vector_load(copy.from + at));
	}
	return vector;
}

/*
 * Weighs the head as if 8 bytes followed it. The sum can then be added to the first 16 bytes of the
 * bulk, and gives the same CRC.
 */
static uroce_always_inline TARGET BLOCK
weigh_before_bulk(const uint8_t *data, size_t len, enum uroce_framing framing)
{
	struct head_weights head = head_weights_for(&icrc, &uroce_icrc_starts[framing], len, 8);

	return weigh_head(data, &head);
}

static uroce_always_inline TARGET BLOCK
weigh_bulk(const struct crc *crc, BLOCK head, const uint8_t *data, size_t len,
	   struct fused_copy copy)
{
	const uint8_t *weights = uroce_crc_weights_for(crc->weights, 4 * STEP);
	VECTOR by = vector_broadcast(crc->fold);
	VECTOR a = take_vector(data, 0, copy) ^ vector_widen(head);
	VECTOR b = take_vector(data, STEP, copy);
	VECTOR c = take_vector(data, 2 * STEP, copy);
	VECTOR d = take_vector(data, 3 * STEP, copy);

	for (size_t at = 4 * STEP; at < len; at += 4 * STEP) {
		a = vector_fold(a, by) ^ take_vector(data, at, copy);
		b = vector_fold(b, by) ^ take_vector(data, at + STEP, copy);
		c = vector_fold(c, by) ^ take_vector(data, at + 2 * STEP, copy);
		d = vector_fold(d, by) ^ take_vector(data, at + 3 * STEP, copy);
	}
	return vector_narrow(weigh(a, weights) ^ weigh(b, weights + STEP) ^
			     weigh(c, weights + 2 * STEP) ^ weigh(d, weights + 3 * STEP));
}

/* Barrett's reduction, from 96 bits to the 32 of the CRC. */
static uroce_always_inline TARGET uint32_t
reduce(const struct crc *crc, BLOCK sum)
{
	BLOCK quotient = low_times_low(sum, crc->reciprocal);

	return ~(uint32_t)(sum ^ low_times_low(quotient, crc->polynomial))[1];
}

static TARGET uint32_t
compute(const uint8_t *network, uint32_t len, enum uroce_framing framing)
{
	uint32_t bulk_len;

	if (uroce_unlikely(len % 4 != 0))
		return uroce_icrc_portable.compute(network, len, framing);
	if (len < UROCE_ICRC_MASK_LEN) {
		struct head_weights head =
			head_weights_for(&icrc, &uroce_icrc_starts[framing], len, 0);

		return reduce(&icrc, weigh_head(network, &head));
	}
	bulk_len = (len - uroce_network_len(framing) - UROCE_BTH_LEN) & ~(UROCE_ICRC_STRIDE - 1);
	return reduce(&icrc,
		      weigh_bulk(&icrc, weigh_before_bulk(network, len - bulk_len, framing),
				 network + len - bulk_len, bulk_len, (struct fused_copy){NO_COPY}));
}

static TARGET uint32_t
compute_and_copy(const uint8_t *network, uint32_t len, enum uroce_framing framing, uint8_t *to,
		 const uint8_t *from, uint32_t count)
{
	return reduce(&icrc, weigh_bulk(&icrc, weigh_before_bulk(network, len - count, framing),
					network + len - count, count,
					(struct fused_copy){COPY_OTHER, to, from}));
}

/* These two functions look the weights up once, for all the frames. */
static TARGET void
generate_many(const struct uroce_frame *frames, unsigned int count, uint32_t network_at,
	      uint32_t len, enum uroce_framing framing)
{
	struct head_weights head;

	if (len >= UROCE_ICRC_MASK_LEN) {
		uroce_icrc_generate_each(frames, count, network_at, len, framing);
		return;
	}
	head = head_weights_for(&icrc, &uroce_icrc_starts[framing], len, 0);
	for (const struct uroce_frame *frame = frames; frame < frames + count; frame++)
		uroce_icrc_store(frame->data + network_at + len,
				 reduce(&icrc, weigh_head(frame->data + network_at, &head)));
}

static TARGET unsigned int
check_many(const struct uroce_frame *frames, unsigned int count, uint32_t network_at, uint32_t len,
	   enum uroce_framing framing)
{
	const struct uroce_frame *frame = frames;
	struct head_weights head;

	if (len >= UROCE_ICRC_MASK_LEN)
		return uroce_icrc_check_each(frames, count, network_at, len, framing);
	head = head_weights_for(&icrc, &uroce_icrc_starts[framing], len, 0);
	while (frame < frames + count &&
	       uroce_icrc_load(frame->data + network_at + len) ==
		       reduce(&icrc, weigh_head(frame->data + network_at, &head)))
		frame++;
	return frame - frames;
}

static TARGET uint32_t
append(uint8_t *network, uint32_t len, enum uroce_framing framing, const uint8_t *payload,
       uint32_t payload_len)
{
	if (uroce_unlikely(len % 4 != 0))
		return uroce_icrc_portable.append(network, len, framing, payload, payload_len);
	return reduce(&icrc,
		      weigh_bulk(&icrc, weigh_before_bulk(network, len, framing), payload,
				 payload_len, (struct fused_copy){COPY_INPUT, network + len}));
}

static TARGET uint16_t
compute_vcrc(const uint8_t *lrh, uint32_t len)
{
	/* The head keeps at least a block, since its last load may reach back that far. */
	uint32_t bulk_len = (len - sizeof(BLOCK)) & ~(UROCE_ICRC_STRIDE - 1);
	struct head_weights head =
		head_weights_for(&vcrc, &uroce_vcrc_start, len - bulk_len, bulk_len != 0 ? 8 : 0);
	BLOCK sum = weigh_head(lrh, &head);

	if (bulk_len != 0)
		sum = weigh_bulk(&vcrc, sum, lrh + len - bulk_len, bulk_len,
				 (struct fused_copy){NO_COPY});
	return (uint16_t)reduce(&vcrc, sum);
}

#endif
