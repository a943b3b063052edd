/* SPDX-License-Identifier: BSD-3-Clause */

/* The client of an engine's monitor, for 'uroce stat' and 'uroce capture'. */

#ifndef UROCE_MONITOR_CLIENT_H
#define UROCE_MONITOR_CLIENT_H

#include "common/options.h"
#include "monitor/monitor.h"

/* Which engine to connect to. */
struct monitor_target {
	pid_t pid; /* 0 for the daemon */
};

/* Fills a struct monitor_target. */
extern const struct cli_option monitor_options[];

struct monitor_reply {
	void *memory; /* the caller unmaps it */
	size_t size;
};

/* `pid` is 0 for the daemon. Returns the connection, or -1 with a reason. */
int monitor_connect(pid_t pid);

/* Returns 0, or an errno with a reason: ECONNRESET if the engine has ended. */
int monitor_request(int connection, struct uroce_monitor_query *query, struct monitor_reply *reply);

#endif
