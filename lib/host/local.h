/* SPDX-License-Identifier: BSD-3-Clause */

/* A context whose device is in the same process: its backend, and the memory for its rings. */

#ifndef UROCE_HOST_LOCAL_H
#define UROCE_HOST_LOCAL_H

#include "device/device.h"

/* The memory for a context's arena number `index`, which munmap() frees. NULL, with a reason. */
void *uroce_private_arena(uint32_t index, uint64_t size);

/* Runs a command on the thread that owns the lane. */
typedef void uroce_run_fn(void *owner, struct uroce_process *process,
			  const struct uroce_command *command, struct uroce_reply *reply);

/* As `poll_engine` in struct uroce_backend. */
typedef bool uroce_poll_engine_fn(void *owner);

/*
 * If `mem` is NULL, the program's memory is reached directly. `poll_engine` may be NULL too.
 * Returns NULL, with a reason, if it fails.
 */
struct ibv_context *uroce_local_open(uroce_run_fn *run, uroce_poll_engine_fn *poll_engine,
				     void *owner, struct uroce_mem *mem);

#endif
