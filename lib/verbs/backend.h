/* SPDX-License-Identifier: BSD-3-Clause */

/* How a context reaches its device. The embedded engine and the simulator each supply one. */

#ifndef UROCE_VERBS_BACKEND_H
#define UROCE_VERBS_BACKEND_H

#include "device/command.h"

struct uroce_backend {
	/* Runs a command and waits for its reply. Any thread may call. */
	void (*call)(struct uroce_backend *backend, const struct uroce_command *command,
		     struct uroce_reply *reply);
	/* Where an arena that a reply has named is in this process. */
	void *(*map)(struct uroce_backend *backend, uint32_t arena);
	/* Called after each doorbell. NULL if the device never sleeps. */
	void (*wake)(struct uroce_backend *backend);
	void (*close)(struct uroce_backend *backend);
	/* For a call that waits: makes a pass, if that is this thread's job. Whether it found work.
	 */
	bool (*poll_engine)(struct uroce_backend *backend);
	/* False once the device has gone. NULL if it cannot. */
	bool (*is_alive)(struct uroce_backend *backend);
	pid_t pid; /* of the only process that may use it; 0 if the device forks with the program */
};

/* Takes over `backend`, even on failure. */
struct ibv_context *uroce_open_backend(struct uroce_backend *backend);

#endif
