/* SPDX-License-Identifier: BSD-3-Clause */

/* The engine as a daemon: programs attach over a Unix socket. It runs on the calling thread. */

#ifndef UROCE_ENGINE_DAEMON_H
#define UROCE_ENGINE_DAEMON_H

#include "engine/uroce_engine.h"

struct uroce_daemon_conf {
	const char *port;
	const char *addresses;
	const char *group;    /* that may use the socket too; NULL for none */
	unsigned int spin_us; /* how long to poll on after the last work, before sleeping */
	bool shares_cpus;
	bool exit_when_idle;
	/* Called once programs can attach. */
	void (*on_ready)(const char *socket, const struct uroce_daemon_conf *conf);
};

/*
 * Starts DPDK, and serves until SIGINT or SIGTERM. Returns 0, or an errno with a reason: EADDRINUSE
 * if another daemon has the socket.
 */
int uroce_daemon_run(const struct uroce_daemon_conf *conf);

#endif
