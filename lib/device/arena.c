/* SPDX-License-Identifier: BSD-3-Clause */

#include "device/arena.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#define FIRST_ARENA (UINT64_C(2) << 20)
#define MAX_DOUBLINGS 7

/*
 * Free blocks of one size. Programs make rings of few sizes, again and again, so blocks are
 * neither split nor merged. Sizes are not rounded either: rings a power of two apart would
 * compete for the same cache sets.
 */
struct uroce_bin {
	struct uroce_bin *next;
	struct uroce_block *free;
	uint64_t size;
};

static struct uroce_bin *
bin_for(struct uroce_arenas *arenas, uint64_t size)
{
	struct uroce_bin *bin = arenas->bins;

	while (bin != NULL && bin->size != size)
		bin = bin->next;
	if (bin == NULL && (bin = malloc(sizeof(*bin))) != NULL) {
		*bin = (struct uroce_bin){.next = arenas->bins, .size = size};
		arenas->bins = bin;
	}
	return bin;
}

static bool
make_room(struct uroce_arenas *arenas, uint64_t size)
{
	uint32_t index = arenas->count;
	uint64_t arena_size = UROCE_MAX(FIRST_ARENA << UROCE_MIN(index, MAX_DOUBLINGS),
					uroce_align_up(size, FIRST_ARENA));

	if (index != 0 && arenas->arena[index - 1].size - arenas->used >= size)
		return true;
	if (index == UROCE_MAX_ARENAS)
		return false;
	arenas->arena[index].base = arenas->host->arena_open(arenas->host, index, arena_size);
	if (arenas->arena[index].base == NULL)
		return false;
	arenas->arena[index].size = arena_size;
	arenas->count++;
	arenas->used = 0;
	return true;
}

static struct uroce_block *
take_block(struct uroce_arenas *arenas, uint64_t size)
{
	struct uroce_bin *bin = bin_for(arenas, size);
	struct uroce_block *block;

	if (bin == NULL)
		return NULL;
	block = bin->free;
	if (block != NULL) {
		bin->free = block->next_free;
	} else if (make_room(arenas, size) && (block = malloc(sizeof(*block))) != NULL) {
		*block = (struct uroce_block){
			.offset = arenas->used, .arena = arenas->count - 1, .bin = bin};
		arenas->used += size;
	}
	return block;
}

struct uroce_block *
uroce_arenas_carve(struct uroce_arenas *arenas, uint32_t entries, uint32_t stride,
		   struct uroce_ring *ring, struct uroce_ring_place *place)
{
	uint32_t capacity = uroce_round_up_pow2(entries);
	uint64_t size = uroce_ring_bytes(capacity, stride);
	struct uroce_block *block = take_block(arenas, size);

	if (block == NULL)
		return uroce_fail_null(ENOMEM, "no memory for a ring of %" PRIu64 " bytes", size);
	*place = (struct uroce_ring_place){block->offset, block->arena, capacity, stride};
	*ring = uroce_ring_view(arenas->arena[block->arena].base, place);
	memset(ring->shared, 0, sizeof(*ring->shared));
	return block;
}

void
uroce_arenas_return(struct uroce_block *block)
{
	if (block != NULL) {
		block->next_free = block->bin->free;
		block->bin->free = block;
	}
}

void
uroce_arenas_close(struct uroce_arenas *arenas)
{
	while (arenas->bins != NULL) {
		struct uroce_bin *bin = arenas->bins;

		while (bin->free != NULL) {
			struct uroce_block *block = bin->free;

			bin->free = block->next_free;
			free(block);
		}
		arenas->bins = bin->next;
		free(bin);
	}
	for (uint32_t i = 0; i < arenas->count; i++)
		arenas->host->arena_close(arenas->host, arenas->arena[i].base,
					  arenas->arena[i].size);
}
