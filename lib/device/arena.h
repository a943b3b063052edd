/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The allocator for a context's rings. It divides a few arenas, which are blocks of memory that the
 * program maps too. Its own data is kept outside them, because the program can write there.
 * Adjacent free blocks merge, and an arena that is all free is closed.
 */

#ifndef UROCE_DEVICE_ARENA_H
#define UROCE_DEVICE_ARENA_H

#include "device/device.h"

/* The memory of one ring, or the free space between rings. */
struct uroce_block {
	struct uroce_block *below, *above; /* in its arena; or NULL */
	LIST_ENTRY(uroce_block) free_link;
	uint64_t offset;
	uint64_t size;
	uint32_t arena;
	bool is_free;
};

struct uroce_arenas {
	struct uroce_process *process;
	LIST_HEAD(, uroce_block) free;
	uint64_t bytes; /* the size of all the open arenas */
	bool may_have_empty;
	void *bases[UROCE_MAX_ARENAS]; /* NULL for one that is not open */
};

/* Makes a ring of at least `entries`, and says where it is. On failure: NULL, with a reason. */
struct uroce_block *uroce_arenas_alloc_ring(struct uroce_arenas *arenas, uint32_t entries,
					    uint32_t stride, struct uroce_ring *ring,
					    struct uroce_ring_place *place);

/* `block` may be NULL. */
void uroce_arenas_free_ring(struct uroce_arenas *arenas, struct uroce_block *block);

/* Closes the arenas that hold no ring. */
void uroce_arenas_trim(struct uroce_arenas *arenas);

#endif
