/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A context's rings, carved from a few arenas. What is known of them is kept outside them, since
 * the program can write there. Freed neighbours merge, and an arena that is all free is closed.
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
	uint64_t bytes; /* of those that are open */
	bool may_have_empty;
	void *bases[UROCE_MAX_ARENAS]; /* NULL for one that is not open */
};

/* Makes a ring of at least `entries`, and says where it is. NULL, with a reason. */
struct uroce_block *uroce_arenas_alloc_ring(struct uroce_arenas *arenas, uint32_t entries,
					    uint32_t stride, struct uroce_ring *ring,
					    struct uroce_ring_place *place);

/* Takes NULL too. */
void uroce_arenas_free_ring(struct uroce_arenas *arenas, struct uroce_block *block);

/* Closes the arenas that hold no ring. */
void uroce_arenas_trim(struct uroce_arenas *arenas);

#endif
