/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A backend is the RDMA device that a service's command runs on. It is one of three: an engine
 * embedded in the command (--port), an RNIC of the system's libibverbs (--device), or the daemon.
 */

#ifndef UROCE_COMMON_BACKEND_H
#define UROCE_COMMON_BACKEND_H

#include "common/port_options.h"
#include "uroce_fabric.h"

struct backend {
	struct port_options port;
	const char *device;
	/* The embedded engine, or NULL. The command must poll it on each of `lcores`. */
	struct uroce_engine *engine;
	unsigned int lcores[UROCE_MAX_LANES], lane_count;
};

/* Fills a struct backend. */
extern const struct cli_option backend_options[];

/* Exits on a failure. Without `many_lanes`, only the first of --lcores is used. */
void backend_open(struct backend *backend, bool many_lanes);
void backend_close(struct backend *backend);

/* Call both on the lane's own thread. The first returns NULL, with a reason, on a failure. */
struct uroce_fabric *backend_open_fabric(const struct backend *backend, unsigned int lane);
void backend_close_fabric(const struct backend *backend, struct uroce_fabric *fabric);

/*
 * A server's loop calls this after each of its polls. It runs the embedded engine, if there is one.
 * Returns true once the server has been idle for long enough to sleep. `*idle_polls` starts at 0.
 */
bool backend_may_sleep(const struct backend *backend, struct uroce_fabric *fabric, bool worked,
		       unsigned int *idle_polls);

#endif
