/* SPDX-License-Identifier: BSD-3-Clause */

#include "verbs/ipc_client.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

/* As in config/uroce.service.in. */
#define SERVICE_SOCKET "/run/uroce/uroce.sock"

static bool
is_absent(int error)
{
	return error == ENOENT || error == ECONNREFUSED || error == ECONNRESET || error == EPIPE;
}

/* If UROCE_SOCKET is not set and the user has no daemon, this tries the system's service. */
static int
connect_to_daemon(int fd, const struct sockaddr_un *address)
{
	static const struct sockaddr_un service = {AF_UNIX, SERVICE_SOCKET};
	const char *named = secure_getenv("UROCE_SOCKET");
	int error;

	if (connect(fd, (const void *)address, sizeof(*address)) == 0)
		return 0;
	error = errno;
	if ((named != NULL && *named != '\0') || !is_absent(error))
		return error;
	if (connect(fd, (const void *)&service, sizeof(service)) == 0)
		return 0;
	/*
	 * The service has died. Starting a private daemon would hide that, and reach no other
	 * machine.
	 */
	return errno == ECONNREFUSED ? EHOSTDOWN : error;
}

static int
exchange(int fd, const struct uroce_handshake *handshake, const struct uroce_fds *given,
	 struct uroce_handshake_reply *reply, struct uroce_fds *received)
{
	/*
	 * A daemon that refuses may close at once. The reset is then read first, and the reply
	 * next.
	 */
	uroce_message_send(fd, handshake, sizeof(*handshake), given);
	if (uroce_message_receive(fd, reply, sizeof(*reply), received) ||
	    (errno == ECONNRESET && uroce_message_receive(fd, reply, sizeof(*reply), received)))
		return reply->error;
	return errno;
}

/*
 * Under Yama's scope 1, the daemon can copy in batches only if it is the program's tracer. A
 * process can name just one tracer, and MPI's shared-memory transports name "any process". So this
 * is done only after the daemon has tried and been refused.
 */
static void
set_ptracer(int fd)
{
	struct ucred daemon;

	if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &daemon, &(socklen_t){sizeof(daemon)}) == 0 &&
	    daemon.pid != 0)
		prctl(PR_SET_PTRACER, daemon.pid, 0, 0, 0);
}

static void
explain(int error, const struct uroce_handshake_reply *reply, const char *path)
{
	if (reply->error != 0)
		uroce_set_error(reply->error, "%.*s", UROCE_REASON_SIZE - 1, reply->reason);
	else if (error == EHOSTDOWN)
		uroce_set_error(error,
				"the service on " SERVICE_SOCKET " has died: start it again, "
				"or set UROCE_SOCKET for a private daemon");
	else if (is_absent(error))
		uroce_set_error(ENODEV,
				"no daemon is on %s: use 'uroce run', or start 'uroce serve'",
				path);
	else
		uroce_set_error(error, "cannot reach the daemon on %s: %s", path, strerror(error));
}

int
uroce_ipc_connect(struct uroce_handshake *handshake, const struct uroce_fds *given,
		  struct uroce_fds *received)
{
	struct uroce_handshake_reply reply = {0};
	struct sockaddr_un address;
	int fd, error;

	if (uroce_socket_address(&address) != 0)
		return -1;
	snprintf(handshake->release, sizeof(handshake->release), "%s", UROCE_VERSION);
	fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	error = fd >= 0 ? connect_to_daemon(fd, &address) : errno;
	if (error == 0)
		error = exchange(fd, handshake, given, &reply, received);
	if (reply.error == EACCES && handshake->may_name_tracer) {
		set_ptracer(fd);
		handshake->may_name_tracer = false;
		reply.error = 0;
		error = exchange(fd, handshake, given, &reply, received);
	}
	if (error == 0)
		return fd;
	if (fd >= 0)
		close(fd);
	explain(error, &reply, address.sun_path);
	return -1;
}

int
uroce_ipc_open_hold(double loss, int pcap_fd)
{
	bool has_stderr = pcap_fd != STDERR_FILENO && fcntl(STDERR_FILENO, F_GETFD) >= 0;

	return uroce_ipc_connect(
		&(struct uroce_handshake){.kind = UROCE_HANDSHAKE_HOLD, .loss = loss},
		&(struct uroce_fds){pcap_fd >= 0 ? 1 + has_stderr : 0, {pcap_fd, STDERR_FILENO}},
		NULL);
}

int
uroce_engine_home_from_environment(enum uroce_engine_home *home)
{
	const char *name = secure_getenv("UROCE_ENGINE");

	if (name == NULL || *name == '\0')
		*home = UROCE_HOME_DEFAULT;
	else if (strcasecmp(name, "program") == 0)
		*home = UROCE_HOME_PROGRAM;
	else if (strcasecmp(name, "daemon") == 0)
		*home = UROCE_HOME_DAEMON;
	else
		return uroce_fail(EINVAL, "UROCE_ENGINE is program or daemon, not '%s'", name);
	return 0;
}

int
uroce_ipc_open_monitor(void)
{
	return uroce_ipc_connect(&(struct uroce_handshake){.kind = UROCE_HANDSHAKE_MONITOR}, NULL,
				 NULL);
}
