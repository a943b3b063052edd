/* SPDX-License-Identifier: BSD-3-Clause */

#include "conn/pool.h"

int
uroce_conn_pool_open(struct conn_pool *pool, struct uroce_fabric *fabric, size_t size)
{
	int error;

	*pool = (struct conn_pool){fabric};
	if ((error = uroce_pages_map(fabric, &pool->pages, size, IBV_ACCESS_LOCAL_WRITE, true)) ==
		    0 &&
	    (error = uroce_buddy_init(&pool->allocator, size)) == 0)
		return 0;
	uroce_conn_pool_close(pool);
	return errno = error;
}

void
uroce_conn_pool_close(struct conn_pool *pool)
{
	uroce_pages_unmap(pool->fabric, &pool->pages);
	uroce_buddy_fini(&pool->allocator);
	*pool = (struct conn_pool){0};
}

bool
uroce_conn_pool_get(struct conn_pool *pool, uint32_t len, struct conn_buffer *buffer)
{
	uint32_t unit;

	if (!uroce_buddy_alloc(&pool->allocator, len, &unit))
		return false;
	*buffer = (struct conn_buffer){pool->pages.bytes + (size_t)unit * UROCE_BUDDY_UNIT, len};
	return true;
}

void
uroce_conn_pool_put(struct conn_pool *pool, struct conn_buffer *buffer)
{
	if (buffer->len != 0)
		uroce_buddy_free(&pool->allocator, buffer->len,
				 (buffer->bytes - pool->pages.bytes) / UROCE_BUDDY_UNIT);
	*buffer = (struct conn_buffer){0};
}
