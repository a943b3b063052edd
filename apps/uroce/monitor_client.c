/* SPDX-License-Identifier: BSD-3-Clause */

#include "uroce/monitor_client.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "uroce/device_option.h"
#include "verbs/ipc_client.h"

/* A query asks each lcore up to twice, and each time may wait a second for it. */
#define TIMEOUT_SECONDS (2 * UROCE_MAX_LANES + 5)

#define CLI_STRUCT struct monitor_target
/* clang-format off */
const struct cli_option monitor_options[] = {
	{"pid", "N", "use the engine inside that process, instead of the daemon. If no daemon "
	 "is up and only one process has an engine, that one is used",
	 CLI_NUMBER(pid, 1, INT32_MAX)},
	{"device", "NAME", "which of the daemon's devices (uroce0)", CLI_CUSTOM(device, take_device)},
	{"tenant", "NAME", "only what is that tenant's, or that host's in a lab", CLI_TEXT(tenant)},
	{0},
};
/* clang-format on */

static int
connect_to_process(pid_t pid)
{
	int connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	struct sockaddr_un address;
	socklen_t len = uroce_monitor_address(pid, &address);
	struct ucred peer;

	/* Any process can bind an abstract socket name, so check who is listening. */
	if (connect(connection, (void *)&address, len) == 0 &&
	    getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) ==
		    0 &&
	    peer.pid == pid)
		return connection;
	close(connection);
	if (kill(pid, 0) != 0 && errno == ESRCH)
		uroce_set_error(ESRCH, "there is no process %d", pid);
	else
		uroce_set_error(ENODEV,
				"process %d has no engine, or is in another network namespace; for "
				"a program under 'uroce run', leave --pid out",
				pid);
	return -1;
}

/* Returns how many processes have an engine, and names them in `list`. */
static unsigned int
find_engines(pid_t *last, char *list, size_t size)
{
	FILE *sockets = fopen("/proc/net/unix", "re");
	unsigned int count = 0;
	char line[512];

	while (sockets != NULL && fgets(line, sizeof(line), sockets) != NULL) {
		const char *name = strstr(line, " @" UROCE_MONITOR_NAME);

		/* Accepted connections show the name too. Only the listener has this flag. */
		if (name == NULL || strstr(line, " 00010000 ") == NULL)
			continue;
		*last = (pid_t)strtol(name + strlen(" @" UROCE_MONITOR_NAME), NULL, 10);
		snprintf(list + strlen(list), size - strlen(list), "%s%d", count++ != 0 ? ", " : "",
			 *last);
	}
	if (sockets != NULL)
		fclose(sockets);
	return count;
}

static int
connect_to_any(uint32_t device)
{
	int connection = uroce_ipc_open_monitor(device);
	char list[128] = "";
	unsigned int count;
	pid_t pid = 0;

	/* If UROCE_SOCKET is set, the user means that daemon and no other engine. */
	if (connection >= 0 || errno != ENODEV || device != 0 || getenv("UROCE_SOCKET") != NULL)
		return connection;
	count = find_engines(&pid, list, sizeof(list));
	if (count > 1)
		uroce_set_error(ENODEV,
				"no daemon is up, and the processes %s each have an engine: choose "
				"with --pid",
				list);
	return count == 1 ? connect_to_process(pid) : -1;
}

int
monitor_connect(const struct monitor_target *target)
{
	int connection;

	if (target->pid != 0 && target->device != 0)
		cli_usage_error("--device is for the daemon, so leave --pid out");
	connection =
		target->pid != 0 ? connect_to_process(target->pid) : connect_to_any(target->device);
	if (connection >= 0)
		setsockopt(connection, SOL_SOCKET, SO_RCVTIMEO,
			   &(struct timeval){TIMEOUT_SECONDS, 0}, sizeof(struct timeval));
	return connection;
}

int
monitor_request(const struct monitor_target *target, int connection,
		struct uroce_monitor_query *query, struct monitor_reply *reply)
{
	struct uroce_handshake_reply handshake;
	struct stat status;
	struct uroce_fds fds;

	snprintf(query->release, sizeof(query->release), "%s", UROCE_VERSION);
	if (target->tenant != NULL)
		snprintf(query->tenant, sizeof(query->tenant), "%s", target->tenant);
	uroce_message_send(connection, query, sizeof(*query), NULL);
	/* When the engine refuses the connection, ECONNRESET may be reported before its message. */
	if (!uroce_message_receive(connection, &handshake, sizeof(handshake), &fds) &&
	    (errno != ECONNRESET ||
	     !uroce_message_receive(connection, &handshake, sizeof(handshake), &fds)))
		return errno == EAGAIN
			       ? uroce_fail(ETIMEDOUT,
					    "the engine does not answer: is its process stopped?")
			       : uroce_fail(ECONNRESET, "the engine has ended");
	if (handshake.error != 0)
		return uroce_fail(handshake.error, "%.*s", UROCE_REASON_SIZE - 1, handshake.reason);
	reply->memory = MAP_FAILED;
	if (fds.count == 1 && fstat(fds.fd[0], &status) == 0) {
		reply->size = status.st_size;
		reply->memory =
			mmap(NULL, reply->size, PROT_READ | PROT_WRITE, MAP_SHARED, fds.fd[0], 0);
	}
	uroce_fds_close(&fds);
	return reply->memory != MAP_FAILED ? 0
					   : uroce_fail(ENOMEM, "cannot map the engine's answer");
}
