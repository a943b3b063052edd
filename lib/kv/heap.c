/* SPDX-License-Identifier: BSD-3-Clause */

#include "kv/heap.h"

#define TOP (KV_ORDERS - 1)

static uint32_t
units_for(uint32_t len)
{
	return (len + KV_UNIT - 1) / KV_UNIT;
}

/* Returns what it was. */
static bool
set_bit(uint64_t *bits, uint32_t index, bool value)
{
	uint64_t mask = UINT64_C(1) << index % 64, word = bits[index / 64];

	bits[index / 64] = value ? word | mask : word & ~mask;
	return word & mask;
}

static void
free_block(struct kv_heap *heap, unsigned int order, uint32_t block)
{
	struct kv_order *level = &heap->orders[order];

	for (; order < TOP && set_bit(level->is_free, block ^ 1, false); order++, level++)
		block /= 2;
	set_bit(level->is_free, block, true);
	if (!set_bit(level->is_stacked, block, true))
		level->stack[level->depth++] = block;
}

static void
free_run(struct kv_heap *heap, uint32_t unit, uint32_t count)
{
	while (count != 0) {
		unsigned int order =
			UROCE_MIN(__builtin_ctz(unit | 1 << TOP), 31 - __builtin_clz(count));

		free_block(heap, order, unit >> order);
		unit += 1 << order;
		count -= 1 << order;
	}
}

bool
uroce_kv_heap_take(struct kv_heap *heap, uint32_t len, uint32_t *unit)
{
	uint32_t count = units_for(len);

	*unit = 0;
	if (count == 0)
		return true;
	for (unsigned int order = __builtin_ctz(uroce_round_up_pow2(count)); order <= TOP;
	     order++) {
		struct kv_order *level = &heap->orders[order];

		while (level->depth != 0) {
			uint32_t block = level->stack[--level->depth];

			set_bit(level->is_stacked, block, false);
			if (set_bit(level->is_free, block, false)) {
				*unit = block << order;
				free_run(heap, *unit + count, (1 << order) - count);
				return true;
			}
		}
	}
	return false;
}

void
uroce_kv_heap_give(struct kv_heap *heap, uint32_t len, uint32_t unit)
{
	free_run(heap, unit, units_for(len));
}

int
uroce_kv_heap_open(struct kv_heap *heap, uint64_t size)
{
	*heap = (struct kv_heap){.unit_count = size / KV_UNIT};
	for (unsigned int order = 0; order <= TOP; order++) {
		/* One more, for the last block's buddy. Little of this is ever touched. */
		size_t blocks = (size_t)(heap->unit_count >> order) + 1;
		struct kv_order *level = &heap->orders[order];

		level->is_free = calloc(blocks / 64 + 1, sizeof(uint64_t));
		level->is_stacked = calloc(blocks / 64 + 1, sizeof(uint64_t));
		level->stack = malloc(blocks * sizeof(uint32_t));
		if (level->is_free == NULL || level->is_stacked == NULL || level->stack == NULL)
			return uroce_fail(ENOMEM, "no memory to manage %zu MiB",
					  (size_t)size >> 20);
	}
	free_run(heap, 0, heap->unit_count);
	return 0;
}

void
uroce_kv_heap_close(struct kv_heap *heap)
{
	for (unsigned int order = 0; order <= TOP; order++) {
		free(heap->orders[order].is_free);
		free(heap->orders[order].is_stacked);
		free(heap->orders[order].stack);
	}
}
