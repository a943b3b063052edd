/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Hands out runs of KV_UNIT bytes, by buddies; what a run does not need of its block stays free.
 * It keeps nothing in the memory that it manages, which may be another machine's.
 */

#ifndef UROCE_KV_HEAP_H
#define UROCE_KV_HEAP_H

#include "kv/record.h"

#define KV_ORDERS 16 /* the largest block is 2 MiB */

struct kv_heap {
	struct kv_order {
		uint64_t *is_free;
		/* Every free block is on the stack, once; so may be some that have been merged. */
		uint64_t *is_stacked;
		uint32_t *stack;
		uint32_t depth;
	} orders[KV_ORDERS];
	uint32_t unit_count;
};

/* `size` is at most UROCE_KV_MAX_MEMORY. After a failure too, the heap must be closed. */
int uroce_kv_heap_open(struct kv_heap *heap, uint64_t size);
void uroce_kv_heap_close(struct kv_heap *heap);

/* Returns whether there was room. A run of no bytes always fits. */
bool uroce_kv_heap_take(struct kv_heap *heap, uint32_t len, uint32_t *unit);
void uroce_kv_heap_give(struct kv_heap *heap, uint32_t len, uint32_t unit);

#endif
