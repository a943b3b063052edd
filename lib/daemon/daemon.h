/* SPDX-License-Identifier: BSD-3-Clause */

/* The engine as a daemon, to which programs attach over a Unix socket. */

#ifndef UROCE_DAEMON_DAEMON_H
#define UROCE_DAEMON_DAEMON_H

#include "uroce_engine.h"

struct uroce_daemon_conf {
	struct uroce_engine_conf engine; /* its lcores are ignored: all of EAL's are used */
	const char *lcores;		 /* as for uroce_eal_init_for() */
	char *const *eal_options;
	const char *group;    /* a group that may use the socket too; or NULL */
	unsigned int spin_us; /* how long to keep polling after the last work */
	bool shares_cpus;
	bool exit_when_idle;
	bool follows_kernel; /* the addresses are the host's, and change with them where they can */
	/* Called once programs can attach. */
	void (*on_ready)(const struct uroce_engine *engine, const char *port, const char *socket);
};

/*
 * Starts DPDK, and serves until SIGINT or SIGTERM. The caller becomes the control thread. Returns
 * 0, or an errno with a reason. That is EADDRINUSE if another daemon has the socket.
 */
int uroce_daemon_run(const struct uroce_daemon_conf *conf);

#endif
