/* SPDX-License-Identifier: BSD-3-Clause */

/* A pool of registered buffers of any size up to 2 MiB, for the local side of operations. */

#ifndef UROCE_CONN_POOL_H
#define UROCE_CONN_POOL_H

#include "base/buddy.h"
#include "fabric/fabric.h"

/* All zeros is a closed pool. */
struct conn_pool {
	struct uroce_fabric *fabric;
	struct uroce_pages pages;
	struct uroce_buddy allocator;
};

/* Aligned to a cache line. All zeros is no buffer. */
struct conn_buffer {
	uint8_t *bytes;
	uint32_t len;
};

/* Returns 0, or an errno with a reason; the pool is then closed. */
int uroce_conn_pool_open(struct conn_pool *pool, struct uroce_fabric *fabric, size_t size);
void uroce_conn_pool_close(struct conn_pool *pool);

/* Returns false if there is no room now, and then leaves `buffer` as it was. */
bool uroce_conn_pool_get(struct conn_pool *pool, uint32_t len, struct conn_buffer *buffer);
/* Frees the buffer, if there is one, and zeroes `buffer`. Its bytes are not overwritten. */
void uroce_conn_pool_put(struct conn_pool *pool, struct conn_buffer *buffer);

static inline bool
conn_pool_is_open(const struct conn_pool *pool)
{
	return pool->fabric != NULL;
}

/* The SGE for some bytes of a buffer. */
static inline struct ibv_sge
conn_pool_sge(const struct conn_pool *pool, const void *bytes, uint32_t len)
{
	return (struct ibv_sge){(uintptr_t)bytes, len, pool->pages.mr->lkey};
}

#endif
