/* SPDX-License-Identifier: BSD-3-Clause */

#include "bench/launcher.h"

#include <errno.h>
#include <sched.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/cli.h"
#include "common/clock.h"

/* What the children leave for their parent. */
struct shared {
	struct result results[ROLES]; /* comes first, so that a launcher's `results` points here */
	/* When one child fails, the other soon does too. Only the first reason is kept. */
	atomic_flag failed;
	char reason[UROCE_REASON_SIZE];
};

/* NULL except in a child. */
static struct shared *shared_with_parent;

static struct shared *
shared_of(const struct launcher *launcher)
{
	return (struct shared *)launcher->results;
}

/* The lowest CPU of those that share a core with `cpu`. */
static long
core_of(int cpu)
{
	char text[96];
	long core = cpu;
	FILE *file;

	snprintf(text, sizeof(text), "/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list",
		 cpu);
	file = fopen(text, "re");
	if (file == NULL)
		return core;
	if (fgets(text, sizeof(text), file) != NULL)
		core = strtol(text, NULL, 10);
	fclose(file);
	return core;
}

/* Takes the first allowed CPU, and the next on another core; or else a sibling, or the same CPU. */
static void
choose_cpus(int cpus[ROLES])
{
	cpu_set_t allowed;

	sched_getaffinity(0, sizeof(allowed), &allowed);
	cpus[0] = cpus[1] = -1;
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
		if (!CPU_ISSET(cpu, &allowed))
			continue;
		cpus[1] = cpu;
		if (cpus[0] < 0)
			cpus[0] = cpu;
		else if (core_of(cpu) != core_of(cpus[0]))
			break;
	}
}

int
launcher_open(struct launcher *launcher)
{
	struct shared *shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE,
				     MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	if (shared == MAP_FAILED)
		return uroce_fail(errno, "cannot prepare the two processes: %s", strerror(errno));
	shared->results[ROLE_CLIENT] = shared->results[ROLE_SERVER] = result_empty();
	*launcher = (struct launcher){.results = shared->results};
	choose_cpus(launcher->cpus);
	/* The process id is not enough: containers that share a network can have the same one. */
	snprintf(launcher->port, sizeof(launcher->port), "memif:%d.%x", getpid(),
		 (unsigned int)clock_ns());
	/* If SIGCHLD were ignored, the children's exit statuses would be lost. */
	signal(SIGCHLD, SIG_DFL);
	return 0;
}

static void
kill_children(struct launcher *launcher)
{
	for (int role = 0; role < ROLES; role++)
		if (launcher->children[role] != 0)
			kill(launcher->children[role], SIGKILL);
	for (int role = 0; role < ROLES; role++) {
		if (launcher->children[role] != 0)
			waitpid(launcher->children[role], NULL, 0);
		launcher->children[role] = 0;
	}
}

void
launcher_close(struct launcher *launcher)
{
	kill_children(launcher);
	munmap(shared_of(launcher), sizeof(struct shared));
	launcher->results = NULL;
}

static void
become_child(const struct launcher *launcher, int cpu, pid_t parent)
{
	cpu_set_t only;
	sigset_t none;

	shared_with_parent = shared_of(launcher);
	/* Ctrl-C reaches the whole process group. The parent is the one that acts on it. */
	signal(SIGINT, SIG_IGN);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)
		_exit(EXIT_FAILURE);
	CPU_ZERO(&only);
	CPU_SET(cpu, &only);
	if (sched_setaffinity(0, sizeof(only), &only) != 0)
		launcher_fail("cannot set up on CPU %d: %s", cpu, strerror(errno));
}

int
launcher_start(struct launcher *launcher, enum role role, void (*run)(void *arg), void *arg)
{
	pid_t parent = getpid(), child;

	fflush(NULL);
	if ((child = fork()) < 0)
		return uroce_fail(errno, "cannot fork: %s", strerror(errno));
	if (child == 0) {
		become_child(launcher, launcher->cpus[role], parent);
		run(arg);
		_exit(EXIT_SUCCESS);
	}
	launcher->children[role] = child;
	return 0;
}

int
launcher_poll(struct launcher *launcher)
{
	const char *reason = shared_of(launcher)->reason;
	int error = 0, status;

	for (int role = 0; role < ROLES; role++) {
		if (launcher->children[role] == 0 ||
		    waitpid(launcher->children[role], &status, WNOHANG) <= 0)
			continue;
		launcher->children[role] = 0;
		if (WIFSIGNALED(status))
			return uroce_fail(EIO, "the %s process died: %s",
					  role == ROLE_CLIENT ? "client" : "server",
					  strsignal(WTERMSIG(status)));
		if (WEXITSTATUS(status) != EXIT_SUCCESS)
			error = uroce_fail(EIO, "%s",
					   *reason != '\0' ? reason
							   : "one of the two processes failed");
	}
	return error;
}

int
launcher_wait(struct launcher *launcher)
{
	sigset_t awaited, before;
	int error, number;

	sigemptyset(&awaited);
	sigaddset(&awaited, SIGCHLD);
	sigaddset(&awaited, SIGINT);
	sigaddset(&awaited, SIGTERM);
	/* They are blocked before the first poll, so that no child's end can be missed. */
	sigprocmask(SIG_BLOCK, &awaited, &before);
	while ((error = launcher_poll(launcher)) == 0 &&
	       (launcher->children[ROLE_CLIENT] != 0 || launcher->children[ROLE_SERVER] != 0)) {
		if ((number = sigwaitinfo(&awaited, NULL)) != SIGINT && number != SIGTERM)
			continue;
		kill_children(launcher);
		/* A shell stops a loop only if the command dies of the signal. */
		signal(number, SIG_DFL);
		raise(number);
		error = uroce_fail(EINTR, "interrupted");
		break;
	}
	sigprocmask(SIG_SETMASK, &before, NULL);
	return error;
}

void
launcher_fail(const char *format, ...)
{
	char reason[UROCE_REASON_SIZE];
	va_list args;

	va_start(args, format);
	vsnprintf(reason, sizeof(reason), format, args);
	va_end(args);
	if (shared_with_parent == NULL)
		cli_failure("%s", reason);
	else if (!atomic_flag_test_and_set(&shared_with_parent->failed))
		memcpy(shared_with_parent->reason, reason, sizeof(reason));
	_exit(EXIT_FAILURE);
}
