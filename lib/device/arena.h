/* SPDX-License-Identifier: BSD-3-Clause */

/* A context's rings, carved from a few arenas. What is known of them is kept outside them. */

#ifndef UROCE_DEVICE_ARENA_H
#define UROCE_DEVICE_ARENA_H

#include "device/device.h"

/* The memory of one ring. */
struct uroce_block {
	struct uroce_block *next_free;
	uint64_t offset;
	uint32_t arena;
	struct uroce_bin *bin;
};

struct uroce_arenas {
	struct uroce_host *host;
	struct uroce_bin *bins;
	uint32_t count;
	uint64_t used; /* of the newest */
	struct {
		void *base;
		uint64_t size;
	} arena[UROCE_MAX_ARENAS];
};

/* Makes a ring of at least `entries`, and says where it is. NULL, with a reason. */
struct uroce_block *uroce_arenas_carve(struct uroce_arenas *arenas, uint32_t entries,
				       uint32_t stride, struct uroce_ring *ring,
				       struct uroce_ring_place *place);

/* Takes NULL too. */
void uroce_arenas_return(struct uroce_block *block);

/* Every block has been returned. */
void uroce_arenas_close(struct uroce_arenas *arenas);

#endif
