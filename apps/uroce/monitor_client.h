/* SPDX-License-Identifier: BSD-3-Clause */

/* The asking side of an engine's monitor. */

#ifndef UROCE_WATCH_H
#define UROCE_WATCH_H

#include "engine/monitor.h"

#define WATCH_HELP \
	"  --pid N         an engine inside that process, instead of the daemon. With no daemon\n" \
	"                  up, the only such process is found by itself\n"

struct watch_answer {
	void *memory; /* mapped; for munmap() */
	size_t size;
};

/* `pid` is 0 for the daemon. Returns the connection, or -1 with a reason. */
int watch_connect(pid_t pid);

/* Returns 0, or an errno with a reason: ECONNRESET if the engine has ended. */
int watch_ask(int connection, struct uroce_question *question, struct watch_answer *answer);

#endif
