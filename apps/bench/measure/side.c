/* SPDX-License-Identifier: BSD-3-Clause */

#include "bench/measure/side.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench/measure/timing.h"
#include "common/cli.h"

/* What the children leave for the parent. */
static struct report {
	struct result results[2];
	atomic_flag failed; /* the first failure is the cause, and the second its echo */
	char reason[UROCE_REASON_SIZE];
} * report;

volatile sig_atomic_t side_socket_signalled;

void
side_fail(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	if (report == NULL) {
		char reason[UROCE_REASON_SIZE];

		vsnprintf(reason, sizeof(reason), format, args);
		cli_failure("%s", reason);
	} else if (!atomic_flag_test_and_set(&report->failed))
		vsnprintf(report->reason, sizeof(report->reason), format, args);
	va_end(args);
	_exit(EXIT_FAILURE);
}

void *
side_alloc(size_t size)
{
	size_t memory = (size_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
	void *bytes = size > memory / 3 ? MAP_FAILED
					: mmap(NULL, size + 1, PROT_READ | PROT_WRITE,
					       MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);

	if (bytes == MAP_FAILED)
		side_fail(
			"each end would need %zu MiB of this machine's %zu: use a smaller --size, "
			"--qps or --chain",
			size >> 20, memory >> 20);
	return bytes;
}

static size_t
progress(ssize_t result)
{
	if (result < 0 && errno == EAGAIN)
		side_fail("the other end has not answered for %d seconds", SIDE_TIMEOUT_SECONDS);
	if (result == 0 || (result < 0 && errno != EINTR))
		side_fail("the other end has gone");
	return result > 0 ? result : 0;
}

void
side_send(struct side *side, const void *bytes, size_t len)
{
	if (side->link != NULL) {
		side->link->send(bytes, len);
		return;
	}
	for (size_t done = 0; done < len;)
		done += progress(
			send(side->socket, (const char *)bytes + done, len - done, MSG_NOSIGNAL));
}

void
side_receive(struct side *side, void *bytes, size_t len)
{
	if (side->link != NULL) {
		side->link->receive(bytes, len);
		return;
	}
	for (size_t done = 0; done < len;)
		done += progress(recv(side->socket, (char *)bytes + done, len - done, 0));
	/* More may be waiting, whose signal has come and gone. */
	side_socket_signalled = 1;
}

void
side_barrier(struct side *side)
{
	char token = 0;

	side_send(side, &token, sizeof(token));
	side_receive(side, &token, sizeof(token));
}

void
side_await_link(struct side *side, bool (*is_up)(void *arg), void *arg)
{
	uint64_t give_up_ns = clock_ns() + SIDE_TIMEOUT_SECONDS * UROCE_SECOND;

	while (!is_up(arg)) {
		if (clock_ns() > give_up_ns)
			side_fail("%s did not come up in %d seconds", side->port,
				  SIDE_TIMEOUT_SECONDS);
		usleep(1000);
	}
	side_barrier(side);
}

bool
side_check_socket(const struct side *side)
{
	struct pollfd socket = {side->socket, POLLIN, 0};

	side_socket_signalled = 0;
	if (poll(&socket, 1, 0) <= 0)
		return false;
	side_socket_signalled = 1;
	return true;
}

static void
on_sigio(int signal)
{
	side_socket_signalled = 1;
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

void
pair_choose_cpus(int cpus[2])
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

/* Containers that share a network can share a process id too. */
void
pair_name_port(char port[PAIR_PORT_SIZE])
{
	snprintf(port, PAIR_PORT_SIZE, "memif:%d.%x", getpid(), (unsigned int)clock_ns());
}

static _Noreturn void
run_child(side_fn *run, struct side *side, int cpu, pid_t parent)
{
	struct timeval patience = {.tv_sec = SIDE_TIMEOUT_SECONDS};
	cpu_set_t only;
	sigset_t none;

	/* Ctrl-C reaches all three processes, and is the parent's to act on. */
	signal(SIGINT, SIG_IGN);
	sigaction(SIGIO, &(struct sigaction){.sa_handler = on_sigio, .sa_flags = SA_RESTART}, NULL);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)
		_exit(EXIT_FAILURE);

	CPU_ZERO(&only);
	CPU_SET(cpu, &only);
	if (sched_setaffinity(0, sizeof(only), &only) != 0 ||
	    fcntl(side->socket, F_SETOWN, getpid()) != 0 ||
	    fcntl(side->socket, F_SETFL, O_ASYNC) != 0 ||
	    setsockopt(side->socket, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)) != 0)
		side_fail("cannot set up on CPU %d: %s", cpu, strerror(errno));
	side->result->verified = true;
	run(side);
	_exit(EXIT_SUCCESS);
}

/* Reaps the children that have ended. Returns 0 while all is well. */
static int
reap(pid_t children[2])
{
	int error = 0;

	for (int role = 0; role < 2; role++) {
		int status;

		if (children[role] <= 0 || waitpid(children[role], &status, WNOHANG) <= 0)
			continue;
		children[role] = 0;
		if (WIFSIGNALED(status))
			return uroce_fail(EIO, "the %s process died: %s",
					  role == SIDE_CLIENT ? "client" : "server",
					  strsignal(WTERMSIG(status)));
		if (WEXITSTATUS(status) != EXIT_SUCCESS)
			error = uroce_fail(EIO, "%s",
					   *report->reason != '\0'
						   ? report->reason
						   : "one of the two processes failed");
	}
	return error;
}

/* Returns when both children are gone. `*stop` is the signal that cut it short, or 0. */
static int
supervise(pid_t children[2], const sigset_t *watched, int *stop)
{
	int error = children[0] < 0 || children[1] < 0
			    ? uroce_fail(errno, "cannot fork: %s", strerror(errno))
			    : 0;

	while (error == 0 && *stop == 0 && (children[0] != 0 || children[1] != 0)) {
		int signal = sigwaitinfo(watched, NULL);

		if (signal == SIGCHLD)
			error = reap(children);
		else if (signal > 0)
			*stop = signal;
	}
	for (int role = 0; role < 2; role++)
		if (children[role] > 0)
			kill(children[role], SIGKILL);
	for (int role = 0; role < 2; role++)
		if (children[role] > 0)
			waitpid(children[role], NULL, 0);
	return error;
}

static void
start_children(side_fn *run, const struct workload *load, const int sockets[2], pid_t children[2])
{
	pid_t parent = getpid();
	struct side side = {.load = load};
	int cpus[2];

	pair_choose_cpus(cpus);
	side.shares_cpu = cpus[0] == cpus[1];
	pair_name_port(side.port);
	fflush(NULL);
	for (side.role = 0; side.role < 2; side.role++) {
		children[side.role] = fork();
		if (children[side.role] != 0)
			continue;
		close(sockets[1 - side.role]);
		side.socket = sockets[side.role];
		side.result = &report->results[side.role];
		run_child(run, &side, cpus[side.role], parent);
	}
}

int
pair_run(side_fn *run, const struct workload *load, struct result results[2])
{
	sigset_t watched, before;
	int sockets[2], error, stop = 0;
	pid_t children[2];

	report = mmap(NULL, sizeof(*report), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	if (report == MAP_FAILED || socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) != 0)
		return uroce_fail(errno, "cannot prepare the two processes: %s", strerror(errno));
	sigemptyset(&watched);
	sigaddset(&watched, SIGCHLD);
	sigaddset(&watched, SIGINT);
	sigaddset(&watched, SIGTERM);
	signal(SIGCHLD, SIG_DFL);
	sigprocmask(SIG_BLOCK, &watched, &before);

	start_children(run, load, sockets, children);
	close(sockets[0]);
	close(sockets[1]);
	error = supervise(children, &watched, &stop);
	memcpy(results, report->results, sizeof(report->results));
	munmap(report, sizeof(*report));

	/* Dying of the signal is what tells a shell's loop to stop too. */
	if (stop != 0) {
		signal(stop, SIG_DFL);
		raise(stop);
		error = uroce_fail(EINTR, "interrupted");
	}
	sigprocmask(SIG_SETMASK, &before, NULL);
	return error;
}
