/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The bare ring: 256 slots in shared memory, for each direction. Each frame is published alone, by
 * a sequence number in its first line. Long payloads are written with streaming stores.
 */
#include <isa-l/crc.h>
#include <stdalign.h>
#include <stdatomic.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "base/limits.h"
#include "bench/measure/bare.h"

#define SLOTS 256
#define STREAM_FROM 1024
/* The consumer reports its progress this often, and the producer looks only when it must. */
#define FREED_AT_ONCE 16

struct slot {
	alignas(UROCE_CACHE_LINE) _Atomic uint32_t number; /* of its frame, from 1 */
	uint32_t crc;
	uint8_t unused[UROCE_CACHE_LINE - 2 * sizeof(uint32_t) - BARE_HEADER_LEN];
	uint8_t header[BARE_HEADER_LEN];
	uint8_t payload[UROCE_MAX_MTU];
};

struct ring {
	alignas(2 * UROCE_CACHE_LINE) _Atomic uint32_t consumed;
	alignas(2 * UROCE_CACHE_LINE) struct slot slots[SLOTS];
};

const size_t bare_ring_bytes = ROLES * sizeof(struct ring);

struct bare_ring {
	struct bare bare;
	struct ring *out, *in;
	uint32_t sent, seen_consumed, received;
};

static void
copy_payload(uint8_t *to, const uint8_t *from, uint32_t len)
{
#ifdef __SSE2__
	if (len >= STREAM_FROM && len % UROCE_CACHE_LINE == 0) {
		for (uint32_t i = 0; i < len / sizeof(__m128i); i++)
			_mm_stream_si128((__m128i *)(void *)to + i,
					 _mm_loadu_si128((const __m128i_u *)from + i));
		_mm_sfence();
		return;
	}
#endif
	memcpy(to, from, len);
}

static void
send_frames(struct bare *bare, const uint8_t *fixed, uint16_t count)
{
	static const uint8_t header[BARE_HEADER_LEN];
	struct bare_ring *own = (struct bare_ring *)bare;

	while (count-- > 0) {
		struct slot *slot = &own->out->slots[own->sent % SLOTS];
		const uint8_t *payload = fixed != NULL ? fixed : bare_next_payload(bare);
		uint32_t crc = crc32_gzip_refl(crc32_gzip_refl(0, header, sizeof(header)), payload,
					       bare->payload_len);

		while (own->sent - own->seen_consumed == SLOTS) {
			own->seen_consumed =
				atomic_load_explicit(&own->out->consumed, memory_order_acquire);
			side_idle(bare->side);
		}
		copy_payload(slot->payload, payload, bare->payload_len);
		memcpy(slot->header, header, sizeof(header));
		slot->crc = crc;
		atomic_store_explicit(&slot->number, ++own->sent, memory_order_release);
	}
}

static uint16_t
receive_frame(struct bare *bare, uint8_t *fixed)
{
	struct bare_ring *own = (struct bare_ring *)bare;
	const struct slot *slot = &own->in->slots[own->received % SLOTS];

	if (atomic_load_explicit(&slot->number, memory_order_acquire) != own->received + 1) {
		side_idle(bare->side);
		return 0;
	}
	result_expect(bare->side->result,
		      slot->crc == crc32_gzip_refl(
					   0, (const uint8_t *)slot + offsetof(struct slot, header),
					   BARE_HEADER_LEN + bare->payload_len));
	memcpy(fixed != NULL ? fixed : bare_next_payload(bare), slot->payload, bare->payload_len);
	if (++own->received % FREED_AT_ONCE == 0)
		atomic_store_explicit(&own->in->consumed, own->received, memory_order_release);
	return 1;
}

void
bare_ring_side(struct side *side)
{
	struct ring *rings = side->shared;
	struct bare_ring own = {
		{side, send_frames, receive_frame}, &rings[side->role], &rings[!side->role]};

	/* Each process takes its page faults now. */
	memset(own.out->slots, 0, sizeof(own.out->slots));
	side_barrier(side);
	result_expect(side->result, memchr(own.in->slots, 1, sizeof(own.in->slots)) == NULL);
	side_barrier(side);
	bare_run(&own.bare);
}
