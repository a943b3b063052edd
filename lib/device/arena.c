/* SPDX-License-Identifier: BSD-3-Clause */

#include "device/arena.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

/* Each new arena doubles the context's space, within these sizes, unless one ring needs more. */
#define SMALLEST_ARENA (UINT64_C(2) << 20)
#define LARGEST_ARENA (UINT64_C(256) << 20)

static struct uroce_block *
open_arena(struct uroce_arenas *arenas, uint64_t ring_size)
{
	struct uroce_process *process = arenas->process;
	/* Some space is always left over, so that a new arena is split as any other is. */
	uint64_t least = uroce_align_up(ring_size + 1, SMALLEST_ARENA);
	uint64_t left = process->max_ring_bytes - arenas->bytes;
	uint64_t size = UROCE_MAX(UROCE_MIN(UROCE_MIN(arenas->bytes, LARGEST_ARENA), left), least);
	struct uroce_block *block;
	uint32_t index = 0;

	while (index < UROCE_MAX_ARENAS && arenas->bases[index] != NULL)
		index++;
	if (index == UROCE_MAX_ARENAS || least > left)
		return uroce_fail_null(ENOMEM,
				       "no room for a ring of %" PRIu64
				       " bytes: the context has %" PRIu64
				       " MiB for rings, which is near its limit",
				       ring_size, arenas->bytes >> 20);
	block = malloc(sizeof(*block));
	if (block == NULL)
		return uroce_fail_null(ENOMEM, "no memory for a ring");
	arenas->bases[index] = process->ops->arena_open(process, index, size);
	if (arenas->bases[index] == NULL) {
		free(block);
		return NULL;
	}
	*block = (struct uroce_block){.size = size, .arena = index, .is_free = true};
	LIST_INSERT_HEAD(&arenas->free, block, free_link);
	arenas->bytes += size;
	return block;
}

/*
 * The best fit, which leaves large spaces for large rings. Sizes are not rounded up, because rings
 * that lie a power of two apart would compete for the same cache sets.
 */
static struct uroce_block *
take_block(struct uroce_arenas *arenas, uint64_t size)
{
	struct uroce_block *space = NULL, *block;

	LIST_FOREACH(block, &arenas->free, free_link) {
		if (block->size == size) {
			LIST_REMOVE(block, free_link);
			block->is_free = false;
			return block;
		}
		if (block->size > size && (space == NULL || block->size < space->size))
			space = block;
	}
	if (space == NULL && (space = open_arena(arenas, size)) == NULL)
		return NULL;
	block = malloc(sizeof(*block));
	if (block == NULL) {
		arenas->may_have_empty = true;
		return uroce_fail_null(ENOMEM, "no memory for a ring");
	}
	*block = (struct uroce_block){space->below, space, .offset = space->offset, size,
				      space->arena};
	if (block->below != NULL)
		block->below->above = block;
	space->below = block;
	space->offset += size;
	space->size -= size;
	return block;
}

struct uroce_block *
uroce_arenas_alloc_ring(struct uroce_arenas *arenas, uint32_t entries, uint32_t stride,
			struct uroce_ring *ring, struct uroce_ring_place *place)
{
	uint32_t capacity = uroce_round_up_pow2(entries);
	struct uroce_block *block = take_block(arenas, uroce_ring_bytes(capacity, stride));

	if (block == NULL)
		return NULL;
	*place = (struct uroce_ring_place){block->offset, block->arena, capacity, stride};
	*ring = uroce_ring_view(arenas->bases[block->arena], place);
	memset(ring->shared, 0, sizeof(*ring->shared));
	return block;
}

/* Both blocks are free. */
static void
merge_above(struct uroce_block *block)
{
	struct uroce_block *above = block->above;

	block->size += above->size;
	block->above = above->above;
	if (block->above != NULL)
		block->above->below = block;
	LIST_REMOVE(above, free_link);
	free(above);
}

static bool
is_whole_arena(const struct uroce_block *block)
{
	return block->below == NULL && block->above == NULL;
}

void
uroce_arenas_free_ring(struct uroce_arenas *arenas, struct uroce_block *block)
{
	if (block == NULL)
		return;
	block->is_free = true;
	LIST_INSERT_HEAD(&arenas->free, block, free_link);
	if (block->above != NULL && block->above->is_free)
		merge_above(block);
	if (block->below != NULL && block->below->is_free)
		merge_above(block = block->below);
	arenas->may_have_empty |= is_whole_arena(block);
}

void
uroce_arenas_trim(struct uroce_arenas *arenas)
{
	struct uroce_block *next;

	if (!arenas->may_have_empty)
		return;
	arenas->may_have_empty = false;
	for (struct uroce_block *block = LIST_FIRST(&arenas->free); block != NULL; block = next) {
		next = LIST_NEXT(block, free_link);
		if (!is_whole_arena(block))
			continue;
		arenas->process->ops->arena_close(arenas->process, block->arena,
						  arenas->bases[block->arena], block->size);
		arenas->bases[block->arena] = NULL;
		arenas->bytes -= block->size;
		LIST_REMOVE(block, free_link);
		free(block);
	}
}
