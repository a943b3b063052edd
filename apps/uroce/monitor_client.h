/* SPDX-License-Identifier: BSD-3-Clause */

/* The asking side of an engine's monitor. */

#ifndef UROCE_MONITOR_CLIENT_H
#define UROCE_MONITOR_CLIENT_H

#include "monitor/monitor.h"

#define WATCH_HELP \
	"  --pid N         an engine inside that process, instead of the daemon. With no daemon\n" \
	"                  up, the only such process is found by itself\n"

struct monitor_reply {
	void *memory; /* mapped; for munmap() */
	size_t size;
};

/* `pid` is 0 for the daemon. Returns the connection, or -1 with a reason. */
int monitor_connect(pid_t pid);

/* Returns 0, or an errno with a reason: ECONNRESET if the engine has ended. */
int monitor_request(int connection, struct uroce_monitor_query *query,
		    struct monitor_reply *answer);

#endif
