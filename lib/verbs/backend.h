/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A backend is how a context reaches its device. The embedded engine and the simulator call the
 * device in the same process (host/local.c), and ipc_backend.c talks to the daemon. The engine in
 * the program does some of each (program/context.c).
 */

#ifndef UROCE_VERBS_BACKEND_H
#define UROCE_VERBS_BACKEND_H

#include "device/command.h"

/* What a backend has found, after the poll of an empty CQ. */
enum uroce_idle {
	UROCE_IDLE_EMPTY,
	UROCE_IDLE_WORKED, /* it has run the engine, and the CQ may now have entries */
	UROCE_IDLE_GONE,   /* as from is_alive(), but cheaper and later */
};

struct uroce_backend {
	/* Executes a command and waits for its reply. Any thread may call it. */
	void (*call)(struct uroce_backend *backend, const struct uroce_command *command,
		     struct uroce_reply *reply);
	/* The address, in this process, of an arena that a reply has named. */
	void *(*map)(struct uroce_backend *backend, uint32_t arena);
	/* Called after each doorbell. NULL if the device never sleeps. */
	void (*wake)(struct uroce_backend *backend);
	void (*close)(struct uroce_backend *backend);
	/* As uroce_poll_engine(), for calls that wait. NULL if the engine is in another process. */
	bool (*poll_engine)(struct uroce_backend *backend);
	/* False once the device has gone. NULL if it cannot go, like the next. */
	bool (*is_alive)(struct uroce_backend *backend);
	/* After the poll of an empty CQ. It may yield the CPU. */
	enum uroce_idle (*idle)(struct uroce_backend *backend);
	/*
	 * After a poll that has returned completions, and after a CQ is armed. These are NULL
	 * unless the program's own calls run the engine.
	 */
	void (*polled)(struct uroce_backend *backend);
	void (*armed)(struct uroce_backend *backend);
	/* Likewise: runs the engine for a short while, or until `*count` is not `value`. */
	void (*await)(struct uroce_backend *backend, const _Atomic uint32_t *count, uint32_t value);
	/* The only process that may use it; 0 if fork() copies the device with the program. */
	pid_t pid;
};

/* Opens a context, or returns NULL with a reason. It takes `backend` over even if it fails. */
struct ibv_context *uroce_open_backend(struct uroce_backend *backend);

#endif
