/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * DPDK's own mempool driver is not built with ThreadSanitizer, which would then see a buffer pass
 * between lcores with nothing to order its uses. This one is the same thing in plain sight.
 */
#include <pthread.h>
#include <rte_mbuf_pool_ops.h>
#include <rte_mempool.h>
#include <stdlib.h>

#include "rig.h"

struct stack {
	pthread_spinlock_t lock;
	unsigned int count;
	void *objects[];
};

static int
stack_alloc(struct rte_mempool *pool)
{
	struct stack *stack = pool->pool_data =
		calloc(1, sizeof(*stack) + pool->size * sizeof(void *));

	return pthread_spin_init(&stack->lock, PTHREAD_PROCESS_PRIVATE);
}

static void
stack_free(struct rte_mempool *pool)
{
	free(pool->pool_data);
}

static int
stack_put(struct rte_mempool *pool, void *const *objects, unsigned int count)
{
	struct stack *stack = pool->pool_data;

	pthread_spin_lock(&stack->lock);
	must(stack->count + count <= pool->size);
	memcpy(stack->objects + stack->count, objects, count * sizeof(void *));
	stack->count += count;
	pthread_spin_unlock(&stack->lock);
	return 0;
}

static int
stack_get(struct rte_mempool *pool, void **objects, unsigned int count)
{
	struct stack *stack = pool->pool_data;
	bool enough;

	pthread_spin_lock(&stack->lock);
	enough = count <= stack->count;
	if (enough) {
		stack->count -= count;
		memcpy(objects, stack->objects + stack->count, count * sizeof(void *));
	}
	pthread_spin_unlock(&stack->lock);
	return enough ? 0 : -ENOBUFS;
}

static unsigned int
stack_count(const struct rte_mempool *pool)
{
	return ((const struct stack *)pool->pool_data)->count;
}

void
rig_use_visible_pool(void)
{
	static const struct rte_mempool_ops ops = {"visible", stack_alloc, stack_free,
						   stack_put, stack_get,   stack_count};

	must(rte_mempool_register_ops(&ops) >= 0 && rte_mbuf_set_user_mempool_ops(ops.name) == 0);
}
