/* SPDX-License-Identifier: BSD-3-Clause */

#include "base/buddy.h"

#include <errno.h>
#include <stdlib.h>

#include "base/error.h"

#define MAX_ORDER (UROCE_BUDDY_ORDERS - 1)

static uint32_t
units_for(uint32_t len)
{
	return (len + UROCE_BUDDY_UNIT - 1) / UROCE_BUDDY_UNIT;
}

/* Returns the bit's old value. */
static bool
set_bit(uint64_t *bits, uint32_t index, bool value)
{
	uint64_t mask = UINT64_C(1) << index % 64, word = bits[index / 64];

	bits[index / 64] = value ? word | mask : word & ~mask;
	return word & mask;
}

static void
free_block(struct uroce_buddy *buddy, unsigned int order, uint32_t block)
{
	struct uroce_buddy_order *level = &buddy->orders[order];

	for (; order < MAX_ORDER && set_bit(level->is_free, block ^ 1, false); order++, level++)
		block /= 2;
	set_bit(level->is_free, block, true);
	if (!set_bit(level->is_stacked, block, true))
		level->stack[level->depth++] = block;
}

static void
free_range(struct uroce_buddy *buddy, uint32_t unit, uint32_t count)
{
	while (count != 0) {
		unsigned int order =
			UROCE_MIN(__builtin_ctz(unit | 1 << MAX_ORDER), 31 - __builtin_clz(count));

		free_block(buddy, order, unit >> order);
		unit += 1 << order;
		count -= 1 << order;
	}
}

bool
uroce_buddy_alloc(struct uroce_buddy *buddy, uint32_t len, uint32_t *unit)
{
	uint32_t count = units_for(len);

	*unit = 0;
	if (count == 0)
		return true;
	for (unsigned int order = __builtin_ctz(uroce_round_up_pow2(count)); order <= MAX_ORDER;
	     order++) {
		struct uroce_buddy_order *level = &buddy->orders[order];

		while (level->depth != 0) {
			uint32_t block = level->stack[--level->depth];

			set_bit(level->is_stacked, block, false);
			if (set_bit(level->is_free, block, false)) {
				*unit = block << order;
				free_range(buddy, *unit + count, (1 << order) - count);
				return true;
			}
		}
	}
	return false;
}

void
uroce_buddy_free(struct uroce_buddy *buddy, uint32_t len, uint32_t unit)
{
	free_range(buddy, unit, units_for(len));
}

int
uroce_buddy_init(struct uroce_buddy *buddy, uint64_t size)
{
	*buddy = (struct uroce_buddy){.unit_count = size / UROCE_BUDDY_UNIT};
	for (unsigned int order = 0; order <= MAX_ORDER; order++) {
		/* The last block needs a buddy too. Few of these pages are ever touched. */
		size_t blocks = (size_t)(buddy->unit_count >> order) + 1;
		struct uroce_buddy_order *level = &buddy->orders[order];

		level->is_free = calloc(blocks / 64 + 1, sizeof(uint64_t));
		level->is_stacked = calloc(blocks / 64 + 1, sizeof(uint64_t));
		level->stack = malloc(blocks * sizeof(uint32_t));
		if (level->is_free == NULL || level->is_stacked == NULL || level->stack == NULL)
			return uroce_fail(ENOMEM, "no memory to manage %zu MiB",
					  (size_t)size >> 20);
	}
	free_range(buddy, 0, buddy->unit_count);
	return 0;
}

void
uroce_buddy_fini(struct uroce_buddy *buddy)
{
	for (unsigned int order = 0; order <= MAX_ORDER; order++) {
		free(buddy->orders[order].is_free);
		free(buddy->orders[order].is_stacked);
		free(buddy->orders[order].stack);
	}
}
