/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Starts the processes of a measurement: a client and a server, each on a core of its own, with a
 * memif link between them. Either may be a child process. A child never outlives this process.
 */

#ifndef UROCE_BENCH_LAUNCHER_H
#define UROCE_BENCH_LAUNCHER_H

#include <sys/types.h>

#include "base/error.h"
#include "bench/result.h"

/* These are in the range that is reserved for benchmarks. The packets never leave memif. */
#define LAUNCHER_CLIENT_ADDRESS "198.18.0.1"
#define LAUNCHER_SERVER_ADDRESS "198.18.0.2"

enum role {
	ROLE_CLIENT,
	ROLE_SERVER,
	ROLES
};

struct launcher {
	int cpus[ROLES];	/* the same one twice, if only one is allowed */
	char port[32];		/* "memif:NAME", with a name that no other launcher has */
	pid_t children[ROLES];	/* 0 for a role that has no running child */
	struct result *results; /* one for each role, in memory that the children share */
};

/* Chooses the CPUs and the port. Returns 0, or an errno with a reason. */
int launcher_open(struct launcher *launcher);
/* Kills the children that still run, and frees `results`. */
void launcher_close(struct launcher *launcher);

/*
 * Calls `run` in a child process on the role's CPU. The child succeeds by returning, and fails by
 * calling launcher_fail(). Returns 0, or an errno with a reason.
 */
int launcher_start(struct launcher *launcher, enum role role, void (*run)(void *arg), void *arg);

/* Reaps the children that have ended. Returns 0 if none has failed, or an errno with a reason. */
int launcher_poll(struct launcher *launcher);

/*
 * Waits until every child has ended, or one has failed. Returns as launcher_poll() does. On SIGINT
 * or SIGTERM it kills the children, and this process then dies of that signal.
 */
int launcher_wait(struct launcher *launcher);

/* Ends the calling process. A child leaves the reason for its parent; any other prints it. */
_Noreturn uroce_printf(1) void launcher_fail(const char *format, ...);

#endif
