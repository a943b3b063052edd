/* SPDX-License-Identifier: BSD-3-Clause */

#include "common/autostart.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/error.h"
#include "common/paths.h"
#include "verbs/ipc_client.h"

#define START_ATTEMPTS 200
#define ATTEMPT_US 20000

/*
 * If this variable is set, the daemon's READY_FD is the readiness pipe. One int is written to it.
 */
#define READY_VARIABLE "UROCE_AUTOSTARTED"
#define READY_FD 3

static bool has_ready_pipe;

/* The daemon serves later programs too, so it drops the first one's directory and limits. */
static void
reset_inherited_state(void)
{
	static const int limits[] = {RLIMIT_CPU, RLIMIT_FSIZE, RLIMIT_AS, RLIMIT_DATA};
	const char *socket = getenv("UROCE_SOCKET");
	struct rlimit limit;

	for (size_t i = 0; i < UROCE_DIM(limits); i++)
		if (getrlimit(limits[i], &limit) == 0)
			setrlimit(limits[i], &(struct rlimit){limit.rlim_max, limit.rlim_max});
	if (socket == NULL || *socket == '/')
		(void)!chdir("/");
}

static _Noreturn void
become_daemon(const char *program, int log, int ready)
{
	int null = open("/dev/null", O_RDWR);

	/* It is a grandchild in a new session, so the user's program never has it as a child. */
	if (setsid() < 0 || fork() != 0)
		_exit(0);
	dup2(null, STDIN_FILENO);
	dup2(null, STDOUT_FILENO);
	dup2(log, STDERR_FILENO);
	dup2(ready, READY_FD);
	closefrom(READY_FD + 1);
	reset_inherited_state();
	if (setenv(READY_VARIABLE, "1", true) == 0)
		execl(program, "uroce", "serve", "--exit-when-idle", NULL);
	_exit(1);
}

/* Passes the first line of the daemon's standard error on to the user, as the reason. */
static int
fail_with_log(int error, int log)
{
	char line[512];
	size_t len = 0;

	while (len + 1 < sizeof(line) && read(log, line + len, 1) == 1 && line[len] != '\n')
		len++;
	line[len] = '\0';
	return uroce_fail(error, "the daemon did not start: %s",
			  len != 0 ? line : "it was killed; see 'ulimit -Ha'");
}

/* Returns 0 once a new daemon is ready, or an errno with a reason. */
static int
start_daemon(void)
{
	int log[2] = {-1, -1}, ready[2] = {-1, -1}, error;
	char program[PATH_MAX];
	pid_t child = -1;

	if ((error = paths_find_uroce(program)) != 0)
		return error;
	if (pipe(log) != 0 || pipe(ready) != 0 || (child = fork()) < 0)
		error = uroce_fail(errno, "cannot start a daemon: %s", strerror(errno));
	if (child == 0)
		become_daemon(program, log[1], ready[1]);
	close(log[1]);
	close(ready[1]);
	if (child > 0) {
		waitpid(child, NULL, 0);
		/* If the daemon dies before it reports, the pipe just closes. */
		if (read(ready[0], &error, sizeof(error)) != sizeof(error))
			error = ECHILD;
		if (error != 0)
			fail_with_log(error, log[0]);
	}
	close(log[0]);
	close(ready[0]);
	return error;
}

/*
 * Several commands may start daemons at once. The socket's lock picks one, and the others fail with
 * EADDRINUSE. The lock's holder may also be a daemon that is exiting. So both cases are tried
 * again.
 */
int
autostart_attach(double loss, int pcap_fd)
{
	int error = 0;

	for (int attempt = 0; attempt < START_ATTEMPTS; attempt++) {
		int connection = uroce_ipc_open_hold(loss, pcap_fd);
		struct uroce_failure failure = {0};

		if (connection >= 0 || errno != ENODEV)
			return connection;
		if (attempt != 0)
			usleep(ATTEMPT_US);
		if ((error = start_daemon()) == 0 || error == EADDRINUSE)
			continue;
		/* Another command's daemon may have come up meanwhile. */
		uroce_failure_keep(&failure, error);
		if ((connection = uroce_ipc_open_hold(loss, pcap_fd)) < 0 && errno == ENODEV)
			uroce_failure_raise(&failure);
		return connection;
	}
	if (error == 0)
		uroce_set_error(ENODEV, "the daemon starts, but cannot be reached");
	return -1;
}

void
autostart_claim_pipe(void)
{
	struct stat status;

	has_ready_pipe = getenv(READY_VARIABLE) != NULL && fstat(READY_FD, &status) == 0 &&
			 S_ISFIFO(status.st_mode);
}

void
autostart_report(int error)
{
	if (!has_ready_pipe)
		return;
	has_ready_pipe = false;
	(void)!write(READY_FD, &error, sizeof(error));
	close(READY_FD);
}
