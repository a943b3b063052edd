/* SPDX-License-Identifier: BSD-3-Clause */

#include "mock_host.h"

#include <criterion/criterion.h>
#include <stdlib.h>

struct mock_host mock;

/* calloc() leaves large arenas untouched, but does not align them to a cache line. */
static void *allocations[UROCE_MAX_ARENAS];

static void *
arena_open(struct uroce_process *host, uint32_t index, uint64_t size)
{
	uint8_t *memory = calloc(1, size + UROCE_CACHE_LINE);

	cr_assert(memory != NULL && allocations[index] == NULL);
	allocations[index] = memory;
	mock.open_bytes += size;
	return memory + -(uintptr_t)memory % UROCE_CACHE_LINE;
}

static void
arena_close(struct uroce_process *host, uint32_t index, void *arena, uint64_t size)
{
	cr_assert_not_null(allocations[index]);
	free(allocations[index]);
	allocations[index] = NULL;
	mock.open_bytes -= size;
}

static int
socket_open(struct uroce_process *host, int32_t *fd)
{
	*fd = -1;
	return (int)mock.open_sockets++;
}

static void
socket_signal(struct uroce_process *process, int socket)
{
	mock.signals++;
}

static void
socket_close(struct uroce_process *host, int socket)
{
	mock.open_sockets--;
}

void
mock_host_start(uint64_t max_ring_bytes)
{
	static const struct uroce_process_ops ops = {.arena_open = arena_open,
						     .arena_close = arena_close,
						     .socket_open = socket_open,
						     .socket_signal = socket_signal,
						     .socket_close = socket_close};

	mock = (struct mock_host){.host = {.ops = &ops, .max_ring_bytes = max_ring_bytes},
				  .arenas.process = &mock.host};
}

void
mock_host_stop(void)
{
	uroce_arenas_trim(&mock.arenas);
	cr_assert(mock.open_bytes == 0 && mock.arenas.bytes == 0);
	cr_assert_eq(mock.open_sockets, 0);
}
