/* SPDX-License-Identifier: BSD-3-Clause */

/* The client of an engine's monitor, for 'uroce stat' and 'uroce capture'. */

#ifndef UROCE_MONITOR_CLIENT_H
#define UROCE_MONITOR_CLIENT_H

#include "common/options.h"
#include "monitor/monitor.h"

/* Which engine to connect to. */
struct monitor_target {
	pid_t pid; /* 0 for the daemon */
	uint32_t device;
	const char *tenant; /* or NULL */
};

/* Fills a struct monitor_target. */
extern const struct cli_option monitor_options[];

struct monitor_reply {
	void *memory; /* the caller unmaps it */
	size_t size;
};

/* Returns the connection, or -1 with a reason. */
int monitor_connect(const struct monitor_target *target);

/* Returns 0, or an errno with a reason: ECONNRESET if the engine has ended. */
int monitor_request(const struct monitor_target *target, int connection,
		    struct uroce_monitor_query *query, struct monitor_reply *reply);

#endif
