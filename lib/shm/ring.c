/* SPDX-License-Identifier: BSD-3-Clause */

#include "shm/ring.h"

#include "core/memory.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#define FIRST_OFFSET ((uint32_t)sizeof(struct uroce_shm_ring))
#define FIRST_TAG (1 << UROCE_SHM_LEN_BITS)
#define IN_FIRST_LINE (UROCE_CACHE_LINE - UROCE_SHM_HEADER_LEN)
#define BULK_FROM 1024
/* How far ahead of its stores the producer takes lines back from the consumer's cache. */
#define CLAIM_AHEAD 2048
#define BULK_PREFETCH_AHEAD 6144
#define LINES_PREFETCHED_AT_FIRST 4

/*
 * An ordinary store must first take its line from the consumer's cache, which is very slow between
 * AMD's cores that share none. A streaming store goes to memory instead, and that pays for bulk
 * frames. Intel's cores all share a cache, and there ordinary stores are faster.
 */
static bool
should_stream(void)
{
#if defined(__x86_64__) && !defined(UROCE_TSAN)
	return !__builtin_cpu_is("intel");
#else
	return false;
#endif
}

void
uroce_shm_consumer_init(struct uroce_shm_cursor *consumer, void *memory)
{
	*consumer = (struct uroce_shm_cursor){memory, FIRST_OFFSET, FIRST_TAG};
}

void
uroce_shm_producer_init(struct uroce_shm_producer *producer, void *memory)
{
	*producer = (struct uroce_shm_producer){.limit = UROCE_SHM_RING_BYTES,
						.streams = should_stream()};
	uroce_shm_consumer_init(&producer->at, memory);
}

static uint32_t
record_size(uint32_t len)
{
	return uroce_align_up(UROCE_SHM_HEADER_LEN + len, UROCE_CACHE_LINE);
}

static void
start_next_lap(struct uroce_shm_cursor *cursor)
{
	cursor->position = uroce_align_up(cursor->position, UROCE_SHM_RING_BYTES) + FIRST_OFFSET;
	cursor->tag =
		cursor->tag == UROCE_SHM_TAGS * FIRST_TAG ? FIRST_TAG : cursor->tag + FIRST_TAG;
}

uint64_t
uroce_shm_consumed(const struct uroce_shm_producer *producer)
{
	/* Pairs with the release in uroce_shm_release(): the consumer has finished reading. */
	uint64_t consumed =
		atomic_load_explicit(&producer->at.ring->consumed, memory_order_acquire);

	return UROCE_MAX(consumed, FIRST_OFFSET);
}

static void
set_header(struct uroce_shm_producer *producer, uint32_t len)
{
	_Atomic uint16_t *at = uroce_shm_header_at(&producer->at);
	uint16_t header = producer->at.tag | len;

	if (producer->unpublished != NULL) {
		atomic_store_explicit(at, header, memory_order_relaxed);
	} else {
		producer->unpublished = at;
		producer->unpublished_header = header;
	}
}

/*
 * Looks at the consumer, and starts a new lap if this one has no room for the record. One line
 * always stays free behind the last record, for a wrap or for the header that the consumer polls.
 */
static bool
make_room(struct uroce_shm_producer *producer, uint32_t size)
{
	uint64_t consumed = uroce_shm_consumed(producer);
	uint32_t offset = uroce_shm_offset(producer->at.position);
	uint32_t unread = UROCE_MAX(uroce_shm_offset(consumed), FIRST_OFFSET);
	bool is_same_lap = (consumed ^ producer->at.position) < UROCE_SHM_RING_BYTES;

	producer->end = (is_same_lap ? producer->limit : UROCE_MIN(unread, producer->limit)) -
			UROCE_CACHE_LINE;
	if (offset + size <= producer->end)
		return true;
	if (!is_same_lap || FIRST_OFFSET + size + UROCE_CACHE_LINE > unread)
		return false;
	set_header(producer, UROCE_SHM_WRAP);
	producer->used = UROCE_MAX(producer->used, offset + UROCE_CACHE_LINE);
	start_next_lap(&producer->at);
	producer->end = UROCE_MIN(unread, producer->limit) - UROCE_CACHE_LINE;
	return true;
}

/* `to` is aligned to a line. */
static void
stream(uint8_t *to, const uint8_t *from, uint32_t len)
{
#ifdef __SSE2__
	uint8_t last[UROCE_CACHE_LINE] = {0};
	uint32_t whole = len & -UROCE_CACHE_LINE;

	memcpy(last, from + whole, len - whole);
	for (uint32_t line = 0; line < len; line += UROCE_CACHE_LINE) {
		const __m128i_u *source = (const void *)(line < whole ? from + line : last);

		for (unsigned int i = 0; i < UROCE_CACHE_LINE / sizeof(__m128i); i++)
			_mm_stream_si128((__m128i *)(void *)(to + line) + i,
					 _mm_loadu_si128(source + i));
	}
#else
	memcpy(to, from, len);
#endif
}

/*
 * Copies all of a frame but its first line, which it may copy a part of. memcpy() is not given the
 * whole, because compilers turn that into a string instruction that starts slowly.
 */
static uroce_always_inline void
copy_later_lines(uint8_t *to, const uint8_t *from, uint32_t len, void (*prefetch)(const void *),
		 const uint8_t *ahead)
{
	uint32_t at = IN_FIRST_LINE;

	for (; at + UROCE_CACHE_LINE < len; at += UROCE_CACHE_LINE) {
		prefetch(ahead + at);
		memcpy(to + at, from + at, UROCE_CACHE_LINE);
	}
	prefetch(ahead + at);
	memcpy(to + len - UROCE_CACHE_LINE, from + len - UROCE_CACHE_LINE, UROCE_CACHE_LINE);
}

bool
uroce_shm_put(struct uroce_shm_producer *producer, const uint8_t *frame, uint32_t len)
{
	uint32_t size = record_size(len);
	uint8_t *to;

	if (uroce_unlikely(uroce_shm_offset(producer->at.position) + size > producer->end) &&
	    !make_room(producer, size))
		return false;
	to = (uint8_t *)uroce_shm_header_at(&producer->at) + UROCE_SHM_HEADER_LEN;
	if (uroce_unlikely(len >= BULK_FROM && producer->streams)) {
		stream(to + IN_FIRST_LINE, frame + IN_FIRST_LINE, len - IN_FIRST_LINE);
		producer->has_streamed = true;
	} else if (len >= UROCE_CACHE_LINE) {
		copy_later_lines(to, frame, len, uroce_prefetch_to_write, to + CLAIM_AHEAD);
	} else if (uroce_unlikely(len > IN_FIRST_LINE)) {
		to[IN_FIRST_LINE] = frame[IN_FIRST_LINE];
	}
	uroce_prefetch_to_write(to + CLAIM_AHEAD);
	if (producer->unpublished == NULL)
		to = producer->unpublished_bytes;
	if (uroce_likely(len >= IN_FIRST_LINE))
		memcpy(to, frame, IN_FIRST_LINE);
	else
		memcpy(to, frame, len);
	set_header(producer, len);
	producer->at.position += size;
	producer->used = UROCE_MAX(producer->used, uroce_shm_offset(producer->at.position));
	return true;
}

/*
 * Follows a store that the other side may be waiting for. That side sets the flag, and then looks
 * for the store. With a fence on each side, at least one sees what the other has done.
 */
static bool
take_flag(_Atomic uint32_t *flag)
{
	atomic_thread_fence(memory_order_seq_cst);
	return atomic_load_explicit(flag, memory_order_relaxed) != 0 &&
	       atomic_exchange_explicit(flag, 0, memory_order_relaxed) != 0;
}

static void
set_flag(_Atomic uint32_t *flag)
{
	atomic_store_explicit(flag, 1, memory_order_relaxed);
	atomic_thread_fence(memory_order_seq_cst);
}

void
uroce_shm_prepare_to_put(const struct uroce_shm_producer *producer)
{
	/* Not the first line, which the consumer's polling would take straight back. */
	for (unsigned int line = 1; line <= LINES_PREFETCHED_AT_FIRST; line++)
		uroce_prefetch_to_write((uint8_t *)uroce_shm_header_at(&producer->at) +
					line * UROCE_CACHE_LINE);
}

/* The consumer will poll the next line. Bytes of an old frame there must not pass for a header. */
static void
clear_next_header(struct uroce_shm_producer *producer)
{
	if (uroce_unlikely(uroce_shm_has_record(&producer->at)))
		atomic_store_explicit(uroce_shm_header_at(&producer->at), 0, memory_order_relaxed);
}

void
uroce_shm_publish(struct uroce_shm_producer *producer)
{
	if (producer->unpublished == NULL)
		return;
	clear_next_header(producer);
#ifdef __SSE2__
	if (producer->has_streamed)
		_mm_sfence();
#endif
	memcpy((void *)(producer->unpublished + 1), producer->unpublished_bytes, IN_FIRST_LINE);
	atomic_store_explicit(producer->unpublished, producer->unpublished_header,
			      memory_order_release);
	producer->unpublished = NULL;
	producer->has_streamed = false;
}

bool
uroce_shm_consumer_awaits_frames(struct uroce_shm_producer *producer)
{
	return take_flag(&producer->at.ring->wants_frames);
}

void
uroce_shm_await_room(struct uroce_shm_producer *producer)
{
	set_flag(&producer->at.ring->wants_room);
}

/* The length in the next record's header, or -1 if there is no record. */
static int
next_len(const struct uroce_shm_cursor *consumer)
{
	/* Pairs with the release in uroce_shm_publish(). */
	uint16_t header = atomic_load_explicit(uroce_shm_header_at(consumer), memory_order_acquire);

	return uroce_shm_is_of_this_lap(consumer, header) ? header ^ consumer->tag : -1;
}

static void
prefetch_to_level_2(const void *line)
{
	__builtin_prefetch(line, 0, 2);
}

static void
prefetch_nothing(const void *line)
{
}

/* The CPU's own prefetching stops at each page, which is too soon for bulk frames. */
static void
copy_out(uint8_t *to, const uint8_t *from, uint32_t len)
{
	if (uroce_unlikely(len < UROCE_CACHE_LINE && len != IN_FIRST_LINE)) {
		memcpy(to, from, len);
		return;
	}
	memcpy(to, from, IN_FIRST_LINE);
	if (len >= BULK_FROM)
		copy_later_lines(to, from, len, prefetch_to_level_2, from + BULK_PREFETCH_AHEAD);
	else if (len != IN_FIRST_LINE)
		copy_later_lines(to, from, len, prefetch_nothing, from);
}

void
uroce_shm_prefetch(const struct uroce_shm_cursor *consumer)
{
	for (unsigned int line = 1; line <= LINES_PREFETCHED_AT_FIRST; line++)
		__builtin_prefetch((uint8_t *)uroce_shm_header_at(consumer) +
				   line * UROCE_CACHE_LINE);
}

int
uroce_shm_get(struct uroce_shm_cursor *consumer, uint8_t *frame, uint32_t room)
{
	int len = next_len(consumer);

	if (len < 0)
		return 0;
	/* A wrap is published together with the frame that follows it. */
	if (uroce_unlikely(len == UROCE_SHM_WRAP)) {
		start_next_lap(consumer);
		len = next_len(consumer);
	}
	if (uroce_unlikely(len <= 0 || (uint32_t)len > room ||
			   uroce_shm_offset(consumer->position) + record_size(len) >=
				   UROCE_SHM_RING_BYTES))
		return -1;
	copy_out(frame, (const uint8_t *)uroce_shm_header_at(consumer) + UROCE_SHM_HEADER_LEN, len);
	consumer->position += record_size(len);
	return len;
}

void
uroce_shm_release(struct uroce_shm_cursor *consumer)
{
	atomic_store_explicit(&consumer->ring->consumed, consumer->position, memory_order_release);
}

bool
uroce_shm_producer_awaits_room(struct uroce_shm_cursor *consumer)
{
	return take_flag(&consumer->ring->wants_room);
}

bool
uroce_shm_await_frames(struct uroce_shm_cursor *consumer)
{
	set_flag(&consumer->ring->wants_frames);
	return !uroce_shm_has_record(consumer);
}
