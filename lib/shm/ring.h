/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A ring of frames in shared memory, from one producer to one consumer. Neither trusts the other:
 * whatever is written to the memory, each side stays within it and never waits for the other.
 *
 * The ring holds records of whole cache lines. A record is a header of two bytes, and then a frame.
 * The header gives the frame's length, and a tag that changes with each lap of the ring. The
 * consumer polls the next header for the present lap's tag. So the first line of a frame also says
 * that the frame is there, and an ACK crosses between two cores as a single line.
 *
 * test/model/shm.pml models the order of the accesses.
 */
#ifndef UROCE_SHM_RING_H
#define UROCE_SHM_RING_H

#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>

#include "base/compiler.h"
#include "wire/headers.h"

#define UROCE_SHM_OFFSET_BITS 20
/* A ring's memory, with its struct uroce_shm_ring. Only the pages that are used exist. */
#define UROCE_SHM_RING_BYTES (UINT32_C(1) << UROCE_SHM_OFFSET_BITS)
/* The least that a producer can limit itself to. An empty ring then still takes any frame. */
#define UROCE_SHM_MIN_RING_BYTES (12 * 1024)

#define UROCE_SHM_HEADER_LEN 2
#define UROCE_SHM_LEN_BITS 13
#define UROCE_SHM_MAX_RECORD (UROCE_MAX_FRAME + UROCE_CACHE_LINE)
/* In place of a length: the next record is the first of the next lap. */
#define UROCE_SHM_WRAP 0
#define UROCE_SHM_TAGS 7 /* from 1 to this, so that zeroed memory holds no record */

/*
 * A position is a count of laps, followed by UROCE_SHM_OFFSET_BITS of offset from the start of this
 * structure. The two halves are far enough apart that a CPU does not prefetch one with the other.
 */
struct uroce_shm_ring {
	alignas(2 * UROCE_CACHE_LINE) _Atomic uint64_t consumed; /* a position; 0 at first */
	/* Each side sets its flag to ask for a signal. The other clears it, and sends one. */
	alignas(2 * UROCE_CACHE_LINE) _Atomic uint32_t wants_frames;
	_Atomic uint32_t wants_room;
};

/* Where one side is in a ring. It is in that side's own memory. */
struct uroce_shm_cursor {
	struct uroce_shm_ring *ring;
	uint64_t position;
	uint16_t tag; /* of this lap, in its place in a header */
};

struct uroce_shm_producer {
	struct uroce_shm_cursor at;
	uint32_t end;	/* records can be put up to this offset with no look at the consumer */
	uint32_t limit; /* a lap ends at this offset. The owner may change it at any time */
	uint32_t used;	/* the furthest offset that a record has reached */
	/*
	 * The first record since the last publishing; or NULL. The consumer is polling its first
	 * line, so that waits here, and is written last and at once.
	 */
	_Atomic uint16_t *unpublished;
	uint16_t unpublished_header;
	uint8_t unpublished_bytes[UROCE_CACHE_LINE - UROCE_SHM_HEADER_LEN];
	bool streams; /* it writes bulk frames with streaming stores */
	bool has_streamed;
};

/* `memory` is UROCE_SHM_RING_BYTES long, aligned to a page, and was zeroed when it was made. */
void uroce_shm_producer_init(struct uroce_shm_producer *producer, void *memory);
void uroce_shm_consumer_init(struct uroce_shm_cursor *consumer, void *memory);

/*
 * Copies a frame of 1 to UROCE_SHM_MAX_RECORD bytes into the ring, where the consumer does not see
 * it until it is published. Returns false if there is no room.
 */
bool uroce_shm_put(struct uroce_shm_producer *producer, const uint8_t *frame, uint32_t len);

/* For when a frame is likely to be put soon, such as a reply: takes its lines into this cache. */
void uroce_shm_prepare_to_put(const struct uroce_shm_producer *producer);

/* Shows the consumer what has been put. */
void uroce_shm_publish(struct uroce_shm_producer *producer);

/* After publishing to a consumer that may sleep: whether it must be signalled. */
bool uroce_shm_consumer_awaits_frames(struct uroce_shm_producer *producer);

/* Asks for a signal when the consumer next takes frames. The caller then tries to put again. */
void uroce_shm_await_room(struct uroce_shm_producer *producer);

/* The consumer's position, as it has last reported it. */
uint64_t uroce_shm_consumed(const struct uroce_shm_producer *producer);

static inline uint32_t
uroce_shm_offset(uint64_t position)
{
	return position & (UROCE_SHM_RING_BYTES - 1);
}

static inline _Atomic uint16_t *
uroce_shm_header_at(const struct uroce_shm_cursor *cursor)
{
	return (void *)((uint8_t *)cursor->ring + uroce_shm_offset(cursor->position));
}

static inline bool
uroce_shm_is_of_this_lap(const struct uroce_shm_cursor *cursor, uint16_t header)
{
	return (header ^ cursor->tag) >> UROCE_SHM_LEN_BITS == 0;
}

/* Whether a record waits for the consumer. It may turn out to be no frame. */
static inline bool
uroce_shm_has_record(const struct uroce_shm_cursor *consumer)
{
	return uroce_shm_is_of_this_lap(
		consumer,
		atomic_load_explicit(uroce_shm_header_at(consumer), memory_order_relaxed));
}

/* Once a record waits: has the lines behind its first cross together, and not one after another. */
void uroce_shm_prefetch(const struct uroce_shm_cursor *consumer);

/*
 * Copies the next frame to `frame`, which holds `room` bytes, and returns its length. Returns 0 if
 * there is none, and -1 if the ring holds something that no producer would have put there.
 */
int uroce_shm_get(struct uroce_shm_cursor *consumer, uint8_t *frame, uint32_t room);

/* Frees the records that have been taken. */
void uroce_shm_release(struct uroce_shm_cursor *consumer);

/* After releasing to a producer that may sleep: whether it must be signalled. */
bool uroce_shm_producer_awaits_room(struct uroce_shm_cursor *consumer);

/* Asks for a signal at the next frame. Returns false if a record is waiting already. */
bool uroce_shm_await_frames(struct uroce_shm_cursor *consumer);

#endif
