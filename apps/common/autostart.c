/* SPDX-License-Identifier: BSD-3-Clause */

#include "common/autostart.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/error.h"
#include "common/paths.h"
#include "verbs/ipc_client.h"

#define START_ATTEMPTS 200
#define ATTEMPT_US 20000

/* The daemon serves later programs too, so the first one's directory and limits are not for it. */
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
become_daemon(int log)
{
	int null = open("/dev/null", O_RDWR);
	char self[PATH_MAX];

	/* A grandchild in a session of its own, so that the program never meets it. */
	if (setsid() < 0 || fork() != 0)
		_exit(0);
	dup2(null, STDIN_FILENO);
	dup2(null, STDOUT_FILENO);
	dup2(log, STDERR_FILENO);
	closefrom(STDERR_FILENO + 1);
	reset_inherited_state();
	if (paths_find_uroce(self) == 0)
		execl(self, "uroce", "serve", "--exit-when-idle", NULL);
	_exit(1);
}

/* Returns once a new daemon is ready or has failed, with the line in which it says which. */
static void
start_daemon(char *line, size_t size)
{
	size_t len = 0;
	int log[2];
	pid_t child;

	if (pipe(log) != 0)
		return;
	child = fork();
	if (child == 0)
		become_daemon(log[1]);
	close(log[1]);
	if (child > 0)
		waitpid(child, NULL, 0);
	while (len + 1 < size && read(log[0], line + len, 1) == 1 && line[len] != '\n')
		len++;
	line[len] = '\0';
	close(log[0]);
}

/* Several runs may start daemons at once, and one may be on its way out; the lock picks one. */
int
autostart_attach(double loss, int pcap_fd)
{
	char line[512] = "";

	for (int attempt = 0; attempt < START_ATTEMPTS; attempt++) {
		int connection = uroce_ipc_open_lease(loss, pcap_fd);

		if (connection >= 0 || errno != ENODEV)
			return connection;
		if (attempt != 0 && strstr(line, "another daemon") == NULL &&
		    strstr(line, "uroce0 is on") == NULL)
			break;
		if (attempt != 0)
			usleep(ATTEMPT_US);
		start_daemon(line, sizeof(line));
	}
	uroce_set_error(ENODEV, "the daemon did not start: %s",
			*line != '\0' ? line : "it was killed; see 'ulimit -Ha'");
	return -1;
}
