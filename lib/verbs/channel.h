/* SPDX-License-Identifier: BSD-3-Clause */

/* How a context reaches its device. The embedded engine and the simulator each supply one. */

#ifndef UROCE_VERBS_CHANNEL_H
#define UROCE_VERBS_CHANNEL_H

#include "device/command.h"

struct uroce_channel {
	/* Runs a command and waits for its reply. Any thread may call. */
	void (*call)(struct uroce_channel *channel, const struct uroce_command *command,
		     struct uroce_reply *reply);
	/* Where an arena that a reply has named is in this process. */
	void *(*map)(struct uroce_channel *channel, uint32_t arena);
	/* Called after each doorbell. NULL if the device never sleeps. */
	void (*wake)(struct uroce_channel *channel);
	void (*close)(struct uroce_channel *channel);
	/* For a call that waits: makes a pass, if that is this thread's job. Whether it found work.
	 */
	bool (*pump)(struct uroce_channel *channel);
	/* False once the device has gone. NULL if it cannot. */
	bool (*is_alive)(struct uroce_channel *channel);
	pid_t pid; /* of the only process that may use it; 0 if the device forks with the program */
};

/* Takes over `channel`, even on failure. */
struct ibv_context *uroce_open_channel(struct uroce_channel *channel);

#endif
