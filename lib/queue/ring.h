/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A ring of fixed-size entries with one producer and one consumer, in memory that a program and
 * the engine share. Each side has its own view, and takes nothing from the shared memory but the
 * other's index: a program that scribbles there cannot lead the engine outside the ring.
 *
 * The models in test/model check the ordering here, in doorbell.h and in notify.h.
 */

#ifndef UROCE_QUEUE_RING_H
#define UROCE_QUEUE_RING_H

#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>

#include "base/compiler.h"

/* Indexes run freely and wrap at 2^32. */
struct uroce_ring_shared {
	/* The producer's. The index is the low half; doorbell.h uses the bit above it. */
	alignas(UROCE_CACHE_LINE) _Atomic uint64_t tail;
	_Atomic uint32_t overrun; /* a completion was lost */

	/* The consumer's. */
	alignas(UROCE_CACHE_LINE) _Atomic uint32_t head;
	_Atomic uint32_t armed;	 /* see notify.h */
	_Atomic uint32_t unread; /* see event.h */
};

/* Where a ring lies, in terms that mean the same in every process. */
struct uroce_ring_place {
	uint64_t offset;
	uint32_t arena;
	uint32_t capacity; /* a power of two, or 0 for no ring */
	uint32_t stride;
};

struct uroce_ring {
	struct uroce_ring_shared *shared;
	uint32_t capacity;
	uint32_t stride;
	uint32_t index; /* this side's next entry; ahead of what it has published */
	uint32_t limit; /* how far `index` may go, when this side last looked */
};

static inline uint64_t
uroce_ring_bytes(uint32_t capacity, uint32_t stride)
{
	return uroce_align_up(sizeof(struct uroce_ring_shared) + (uint64_t)capacity * stride,
			      UROCE_CACHE_LINE);
}

/* Either side's view of a ring whose memory is zeroed. */
static inline struct uroce_ring
uroce_ring_view(void *arena, const struct uroce_ring_place *place)
{
	return (struct uroce_ring){
		.shared = (void *)((uint8_t *)arena + place->offset),
		.capacity = place->capacity,
		.stride = place->stride,
	};
}

static inline void *
uroce_ring_entry(const struct uroce_ring *ring, uint32_t index)
{
	return (uint8_t *)(ring->shared + 1) +
	       (size_t)(index & (ring->capacity - 1)) * ring->stride;
}

/* Copies part of an entry. The compiler may not go back to the source for what was checked. */
static uroce_always_inline void
uroce_ring_copy_out(void *copy, const void *entry, size_t len)
{
	memcpy(copy, entry, len);
	atomic_signal_fence(memory_order_seq_cst);
}

/* Producer: whether the entry at `index` may be written. */
static inline bool
uroce_ring_has_room(struct uroce_ring *ring)
{
	uint32_t head;

	if (uroce_likely(ring->index != ring->limit))
		return true;
	/* Pairs with uroce_ring_release(): the consumer has done reading the entries before it. */
	head = atomic_load_explicit(&ring->shared->head, memory_order_acquire);
	if (ring->index - head >= ring->capacity)
		return false;
	ring->limit = head + ring->capacity;
	return true;
}

/* Producer: shows the consumer the entries before `index`. */
static inline void
uroce_ring_publish(struct uroce_ring *ring)
{
	atomic_store_explicit(&ring->shared->tail, ring->index, memory_order_release);
}

/* Consumer: takes in a tail, unless no honest producer could have written it. */
static inline void
uroce_ring_learn_tail(struct uroce_ring *ring, uint32_t tail)
{
	if (uroce_likely(tail - ring->index <= ring->capacity))
		ring->limit = tail;
}

/* Consumer: how many entries wait at `index`. */
static inline uint32_t
uroce_ring_count(struct uroce_ring *ring)
{
	/* Pairs with uroce_ring_publish(): whoever sees this tail also sees the entries. */
	uroce_ring_learn_tail(ring,
			      atomic_load_explicit(&ring->shared->tail, memory_order_acquire));
	return ring->limit - ring->index;
}

static inline bool
uroce_ring_has_entry(struct uroce_ring *ring)
{
	return ring->index != ring->limit || uroce_ring_count(ring) != 0;
}

/* Consumer: gives the entries before `index` back to the producer. */
static inline void
uroce_ring_release(struct uroce_ring *ring)
{
	atomic_store_explicit(&ring->shared->head, ring->index, memory_order_release);
}

#endif
