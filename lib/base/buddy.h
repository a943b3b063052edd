/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A buddy allocator. It manages a range of offsets, counted in units of UROCE_BUDDY_UNIT bytes, and
 * stores nothing in the memory that they stand for. That memory may therefore be on another
 * machine.
 *
 * An allocation needs a free block of the next power of two. The unused end of that block is freed
 * again at once.
 */

#ifndef UROCE_BASE_BUDDY_H
#define UROCE_BASE_BUDDY_H

#include <stdbool.h>
#include <stdint.h>

#define UROCE_BUDDY_UNIT 64
#define UROCE_BUDDY_ORDERS 16 /* the largest block is 2 MiB */

struct uroce_buddy {
	/* The blocks of order n have 2^n units. */
	struct uroce_buddy_order {
		uint64_t *is_free;    /* a bit for each block */
		uint64_t *is_stacked; /* a bit for each block: it is in `stack` */
		/* Holds every free block once. It may also hold blocks that have since merged. */
		uint32_t *stack;
		uint32_t depth;
	} orders[UROCE_BUDDY_ORDERS];
	uint32_t unit_count;
};

/* `size` is in bytes, at most 128 GiB. Call uroce_buddy_fini() even if this fails with ENOMEM. */
int uroce_buddy_init(struct uroce_buddy *buddy, uint64_t size);
void uroce_buddy_fini(struct uroce_buddy *buddy);

/* Sets `*unit` to the start of `len` free bytes. False if there is no room; 0 bytes always fit. */
bool uroce_buddy_alloc(struct uroce_buddy *buddy, uint32_t len, uint32_t *unit);
/* `len` is the length that was allocated. */
void uroce_buddy_free(struct uroce_buddy *buddy, uint32_t len, uint32_t unit);

#endif
