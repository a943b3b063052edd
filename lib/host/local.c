/* SPDX-License-Identifier: BSD-3-Clause */

#include "host/local.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "host/event_socket.h"
#include "verbs/backend.h"

struct local {
	struct uroce_backend backend;
	struct uroce_process process;
	struct uroce_mem direct;
	uroce_run_fn *run;
	uroce_poll_engine_fn *poll_engine;
	void *owner;
	void *arenas[UROCE_MAX_ARENAS];
};

void *
uroce_private_arena(uint32_t index, uint64_t size)
{
	void *arena = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (arena == MAP_FAILED)
		return uroce_fail_null(ENOMEM, "no memory for %zu bytes of rings", (size_t)size);
	/* A context that outgrows its first arena has many rings, and would feel the TLB misses. */
	if (index != 0)
		madvise(arena, size, MADV_HUGEPAGE);
	return arena;
}

static void *
arena_open(struct uroce_process *process, uint32_t index, uint64_t size)
{
	struct local *local = UROCE_CONTAINER_OF(process, struct local, process);

	return local->arenas[index] = uroce_private_arena(index, size);
}

static void
arena_close(struct uroce_process *process, uint32_t index, void *arena, uint64_t size)
{
	munmap(arena, size);
}

static int
socket_open(struct uroce_process *process, int32_t *fd)
{
	return uroce_event_socket_open(fd);
}

static void
socket_close(struct uroce_process *process, int socket)
{
	close(socket);
}

static void
backend_call(struct uroce_backend *backend, const struct uroce_command *command,
	     struct uroce_reply *reply)
{
	struct local *local = (struct local *)backend;

	local->run(local->owner, &local->process, command, reply);
}

static void *
backend_map(struct uroce_backend *backend, uint32_t arena)
{
	return ((struct local *)backend)->arenas[arena];
}

static bool
backend_poll_engine(struct uroce_backend *backend)
{
	const struct local *local = (struct local *)backend;

	return local->poll_engine != NULL && local->poll_engine(local->owner);
}

static void
backend_close(struct uroce_backend *backend)
{
	free(backend);
}

struct ibv_context *
uroce_local_open(uroce_run_fn *run, uroce_poll_engine_fn *poll_engine, void *owner,
		 struct uroce_mem *mem)
{
	static const struct uroce_process_ops ops = {arena_open, arena_close, socket_open,
						     uroce_event_socket_signal, socket_close};
	struct local *local = malloc(sizeof(*local));

	if (local == NULL)
		return uroce_fail_null(ENOMEM, "no memory for a context");
	*local = (struct local){
		.backend = {backend_call, backend_map, NULL, backend_close, backend_poll_engine},
		.process = {mem != NULL ? mem : &local->direct, &ops, .max_ring_bytes = UINT64_MAX,
			    .max_qp = UROCE_MAX_QP, getpid()},
		.poll_engine = poll_engine,
		.run = run,
		.owner = owner,
	};
	return uroce_open_backend(&local->backend);
}
