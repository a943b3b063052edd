/* SPDX-License-Identifier: BSD-3-Clause */

/* A context whose device is in the same process: the system's side of it, and its backend. */

#ifndef UROCE_HOST_LOCAL_H
#define UROCE_HOST_LOCAL_H

#include "device/device.h"

/* Runs a command on the thread that owns the lane. */
typedef void uroce_run_fn(void *owner, struct uroce_process *process,
			  const struct uroce_command *command, struct uroce_reply *reply);

/* As `poll_engine` in struct uroce_backend. */
typedef bool uroce_poll_engine_fn(void *owner);

/* With `mem` NULL, memory is reached directly. Returns NULL, with a reason. */
struct ibv_context *uroce_local_open(uroce_run_fn *run, uroce_poll_engine_fn *poll_engine,
				     void *owner, struct uroce_mem *mem);

#endif
