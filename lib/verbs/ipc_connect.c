/* SPDX-License-Identifier: BSD-3-Clause */

#include "verbs/ipc_client.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

/* As in config/uroce.service.in. */
#define SERVICE_SOCKET "/run/uroce/uroce.sock"
#define SERVICE_HAS_DIED "/run/uroce.died"

/* 'uroce run' sets this to the number of its run, and its hold's descriptor and inode. */
#define RUN_VARIABLE "UROCE_RUN"
#define RUN_FORMAT(kind) "%" kind##x64 ":%d:%" kind##u64

struct run {
	uint64_t number;
	int hold;
	uint64_t inode;
};

/* That of the latest hold that this process has opened. */
static _Atomic uint64_t own_run;

static struct run
current_run(void)
{
	const char *text = secure_getenv(RUN_VARIABLE);
	struct run run;

	if (text == NULL || sscanf(text, RUN_FORMAT(SCN), &run.number, &run.hold, &run.inode) != 3)
		return (struct run){.hold = -1};
	return run;
}

uint64_t
uroce_ipc_current_run(void)
{
	return current_run().number;
}

/*
 * A process that has dropped root has no right to the socket any more, or would look for it in
 * another place. Returns a connection that is made through its run's hold instead; or -1.
 */
static int
connect_through_hold(void)
{
	const char *named = secure_getenv("UROCE_SOCKET");
	const uint32_t request = UROCE_HOLD_JOIN;
	struct run run = current_run();
	struct stat status;
	int ends[2];
	bool sent;

	if (geteuid() == 0 || fstat(run.hold, &status) != 0 || status.st_ino != run.inode ||
	    !S_ISSOCK(status.st_mode) || status.st_uid != 0 ||
	    (named != NULL && *named != '\0' && (eaccess(named, W_OK) == 0 || errno != EACCES)) ||
	    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
		return -1;
	sent = uroce_message_send(run.hold, &request, sizeof(request),
				  &(struct uroce_fds){1, {ends[1]}});
	close(ends[1]);
	if (!sent)
		close(ends[0]);
	return sent ? ends[0] : -1;
}

static bool
is_absent(int error)
{
	return error == ENOENT || error == ECONNREFUSED || error == ECONNRESET || error == EPIPE;
}

/*
 * If UROCE_SOCKET is not set and the user has no daemon, this tries the system's service. iWARP
 * needs no privilege, and so no service.
 */
static int
connect_to_daemon(int fd, const struct sockaddr_un *address, enum uroce_network network)
{
	static const struct sockaddr_un service = {AF_UNIX, SERVICE_SOCKET};
	const char *named = secure_getenv("UROCE_SOCKET");
	int error;

	if (connect(fd, (const void *)address, sizeof(*address)) == 0)
		return 0;
	error = errno;
	if ((named != NULL && *named != '\0') || uroce_network_has_own_socket(network) ||
	    !is_absent(error))
		return error;
	if (connect(fd, (const void *)&service, sizeof(service)) == 0)
		return 0;
	/*
	 * The service has died. Starting a private daemon would hide that, and reach no other
	 * machine.
	 */
	if (errno == ECONNREFUSED || (errno == ENOENT && access(SERVICE_HAS_DIED, F_OK) == 0))
		return EHOSTDOWN;
	return error;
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

/* A daemon that is itself under 'uroce run' must not wait for its own answer. */
static bool
leads_to_self(int fd)
{
	struct ucred daemon;

	return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &daemon, &(socklen_t){sizeof(daemon)}) ==
		       0 &&
	       daemon.pid == getpid();
}

int
uroce_ipc_connect(struct uroce_handshake *handshake, const struct uroce_fds *given,
		  struct uroce_fds *received, struct uroce_device_offer *offer)
{
	struct uroce_handshake_reply reply = {0};
	struct sockaddr_un address = {.sun_path = "the descriptor of 'uroce run'"};
	int fd, error = 0;
	uint32_t network;

	if (uroce_network_from_environment(&network) != 0)
		return -1;
	handshake->network = network;
	if ((fd = connect_through_hold()) < 0) {
		if (uroce_socket_address(&address) != 0)
			return -1;
		fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
		error = fd >= 0 ? connect_to_daemon(fd, &address, handshake->network) : errno;
		if (error == 0 && handshake->kind == UROCE_HANDSHAKE_SYSFS && leads_to_self(fd))
			error = EDEADLK;
	}
	snprintf(handshake->release, sizeof(handshake->release), "%s", UROCE_VERSION);
	if (error == 0)
		error = exchange(fd, handshake, given, &reply, received);
	if (reply.error == EACCES && handshake->may_name_tracer) {
		set_ptracer(fd);
		handshake->may_name_tracer = false;
		reply.error = 0;
		error = exchange(fd, handshake, given, &reply, received);
	}
	if (offer != NULL)
		*offer = reply.offer;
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
	struct uroce_handshake handshake = {
		.kind = UROCE_HANDSHAKE_HOLD, .loss = loss, .run = uroce_ipc_current_run()};

	(void)!getrandom(&handshake.nonce, sizeof(handshake.nonce), 0);
	own_run = handshake.nonce;
	return uroce_ipc_connect(
		&handshake,
		&(struct uroce_fds){pcap_fd >= 0 ? 1 + has_stderr : 0, {pcap_fd, STDERR_FILENO}},
		NULL, NULL);
}

int
uroce_ipc_start_run(int inherited)
{
	char text[sizeof("ffffffffffffffff:2147483647:18446744073709551615")];
	struct stat status;

	if (fstat(inherited, &status) != 0)
		return errno;
	snprintf(text, sizeof(text), RUN_FORMAT(PRI), (uint64_t)own_run, inherited,
		 (uint64_t)status.st_ino);
	return setenv(RUN_VARIABLE, text, true) == 0 ? 0 : errno;
}

bool
uroce_ipc_report_run(int hold, struct uroce_run_report *report)
{
	const uint32_t request = UROCE_HOLD_REPORT;

	return uroce_message_send(hold, &request, sizeof(request), NULL) &&
	       uroce_message_receive(hold, report, sizeof(*report), NULL);
}

int
uroce_ipc_open_sysfs(bool with_counters)
{
	struct uroce_handshake handshake = {.kind = UROCE_HANDSHAKE_SYSFS,
					    .wants_counters = with_counters};
	struct uroce_fds fds;
	int socket = uroce_ipc_connect(&handshake, NULL, &fds, NULL);

	if (socket < 0)
		return -1;
	close(socket);
	return fds.fd[0];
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
uroce_ipc_open_monitor(uint32_t device)
{
	struct uroce_handshake handshake = {.kind = UROCE_HANDSHAKE_MONITOR, .device = device};

	return uroce_ipc_connect(&handshake, NULL, NULL, NULL);
}
