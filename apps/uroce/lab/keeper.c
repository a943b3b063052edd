/* SPDX-License-Identifier: BSD-3-Clause */

/* Starting a lab from outside, finding it again, and talking to it. */
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "uroce/lab/lab.h"

#define NAMESPACES (CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWNS | CLONE_NEWUTS | CLONE_NEWIPC)
#define KEPT_FD 3
#define DOWN_NAP_US 2000
#define NEEDS_NAMESPACES \
	"a lab needs root, or user namespaces. On Ubuntu, run: sudo sysctl " \
	"kernel.apparmor_restrict_unprivileged_userns=0. Elsewhere, see " \
	"user.max_user_namespaces. Give a container --privileged"

struct cli_text
lab_host_name(unsigned int host)
{
	struct cli_text name = {"head"};

	if (host != UROCE_LAB_HEAD)
		snprintf(name.text, sizeof(name.text), "h%u", host);
	return name;
}

void
lab_reply(int connection, int error, int fd)
{
	struct uroce_handshake_reply reply = {error};

	if (error != 0)
		snprintf(reply.reason, sizeof(reply.reason), "%s", uroce_last_error());
	uroce_message_send(connection, &reply, sizeof(reply), &(struct uroce_fds){fd >= 0, {fd}});
}

int
lab_await_reply(int connection, struct uroce_fds *fds)
{
	struct uroce_handshake_reply reply;

	if (!uroce_message_receive(connection, &reply, sizeof(reply), fds))
		return uroce_fail(ECONNRESET, "the lab has ended");
	return reply.error == 0
		       ? 0
		       : uroce_fail(reply.error, "%.*s", UROCE_REASON_SIZE - 1, reply.reason);
}

int
lab_call(int connection, struct lab_request *request, struct uroce_fds *fds)
{
	snprintf(request->release, sizeof(request->release), "%s", UROCE_VERSION);
	uroce_message_send(connection, request, sizeof(*request), NULL);
	return lab_await_reply(connection, fds);
}

bool
lab_pass(int socket, int connection)
{
	return uroce_message_send(socket, "", 1, &(struct uroce_fds){1, {connection}});
}

int
lab_take(int socket)
{
	struct uroce_fds fds;

	return uroce_message_receive(socket, &(char){0}, 1, &fds) && fds.count == 1 ? fds.fd[0]
										    : -1;
}

static bool
write_proc(const char *path, const char *text)
{
	int fd = open(path, O_WRONLY | O_CLOEXEC);
	bool written = fd >= 0 && write(fd, text, strlen(text)) > 0;

	if (fd >= 0)
		close(fd);
	return written;
}

/* Each id maps to itself, so that programs do not take themselves for root's. */
static int
enter_namespaces(void)
{
	char users[32], groups[32];

	snprintf(users, sizeof(users), "%u %u 1", geteuid(), geteuid());
	snprintf(groups, sizeof(groups), "%u %u 1", getegid(), getegid());
	if (unshare(NAMESPACES) == 0 ||
	    (unshare(CLONE_NEWUSER | NAMESPACES) == 0 &&
	     write_proc("/proc/self/setgroups", "deny") &&
	     write_proc("/proc/self/uid_map", users) && write_proc("/proc/self/gid_map", groups)))
		return 0;
	return uroce_fail(errno, "cannot make namespaces (%s): " NEEDS_NAMESPACES, strerror(errno));
}

/* Leaves the caller's terminal, directory and descriptors. `kept` becomes KEPT_FD. */
static void
detach(int kept)
{
	int null;

	setsid();
	(void)!chdir("/");
	if (kept != KEPT_FD)
		dup3(kept, KEPT_FD, O_CLOEXEC);
	closefrom(KEPT_FD + 1);
	null = open("/dev/null", O_RDWR);
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		dup2(null, fd);
	close(null);
}

/* Only a child can be in the new PID namespace. This process ends once that namespace is empty. */
static _Noreturn void
run_namespaces(const struct uroce_daemon_conf *conf, int keeper)
{
	pid_t supervisor = -1;
	int error;

	detach(keeper);
	error = enter_namespaces();
	if (error == 0 && (supervisor = fork()) < 0)
		error = uroce_fail(errno, "cannot start a process: %s", strerror(errno));
	if (error != 0)
		lab_reply(KEPT_FD, error, -1);
	else if (supervisor == 0)
		lab_supervise(conf, KEPT_FD);
	else
		waitpid(supervisor, NULL, 0);
	_exit(0);
}

int
lab_start(const struct uroce_daemon_conf *conf, struct lab_keeper *keeper)
{
	struct uroce_failure failure;
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0 ||
	    (keeper->child = fork()) < 0)
		return uroce_fail(errno, "cannot start a process: %s", strerror(errno));
	if (keeper->child == 0)
		run_namespaces(conf, ends[1]);
	close(ends[1]);
	keeper->socket = ends[0];
	uroce_failure_keep(&failure, lab_await_reply(keeper->socket, NULL));
	if (failure.error != 0)
		lab_stop(keeper);
	return uroce_failure_raise(&failure);
}

void
lab_stop(const struct lab_keeper *keeper)
{
	close(keeper->socket);
	waitpid(keeper->child, NULL, 0);
}

/* A lab that is up has an abstract socket, which leaves no file. */
static socklen_t
outer_address(struct sockaddr_un *address)
{
	*address = (struct sockaddr_un){.sun_family = AF_UNIX};
	return offsetof(struct sockaddr_un, sun_path) + 1 +
	       snprintf(address->sun_path + 1, sizeof(address->sun_path) - 1, "uroce-lab/%u",
			geteuid());
}

static bool
is_own_users(int connection)
{
	struct ucred peer;

	return getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) ==
		       0 &&
	       peer.uid == geteuid();
}

/* Anyone could make a socket of either name, and would be sent our descriptors. */
static int
connect_to(const struct sockaddr_un *address, socklen_t len)
{
	int connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);

	if (connect(connection, (const void *)address, len) == 0 && is_own_users(connection))
		return connection;
	close(connection);
	return -1;
}

static int
connect_inside(void)
{
	return connect_to(&(struct sockaddr_un){AF_UNIX, LAB_CONTROL}, sizeof(struct sockaddr_un));
}

static int
connect_outside(void)
{
	struct sockaddr_un address;
	socklen_t len = outer_address(&address);

	return connect_to(&address, len);
}

int
lab_connect(const struct lab_keeper *keeper)
{
	int ends[2] = {-1, -1};

	if (keeper != NULL) {
		if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0)
			lab_pass(keeper->socket, ends[1]);
		close(ends[1]);
	} else if ((ends[0] = connect_inside()) < 0) {
		ends[0] = connect_outside();
	}
	if (ends[0] < 0)
		uroce_set_error(ENOENT, "no lab is up: start one with 'uroce lab up'");
	return ends[0];
}

/*
 * The check of each user is made here, because inside the lab all other users look alike, and may
 * look like ours.
 */
static _Noreturn void
keep(const struct uroce_daemon_conf *conf, int starter)
{
	struct lab_keeper keeper = {-1, -1};
	struct sockaddr_un address;
	socklen_t len = outer_address(&address);
	int listener, error = 0;
	struct pollfd fds[2];

	detach(starter);
	listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	if (bind(listener, (void *)&address, len) != 0 || listen(listener, SOMAXCONN) != 0)
		error = uroce_fail(errno, "%s",
				   errno == EADDRINUSE
					   ? "a lab is up already: end it with 'uroce lab down', "
					     "or use 'uroce lab run'"
					   : strerror(errno));
	if (error == 0)
		error = lab_start(conf, &keeper);
	lab_reply(KEPT_FD, error, -1);
	close(KEPT_FD);
	fds[0] = (struct pollfd){listener, POLLIN, 0};
	fds[1] = (struct pollfd){keeper.socket, POLLIN, 0};
	while (error == 0 && poll(fds, UROCE_DIM(fds), -1) > 0 && fds[1].revents == 0) {
		int connection = accept4(listener, NULL, NULL, SOCK_CLOEXEC);

		if (is_own_users(connection))
			lab_pass(keeper.socket, connection);
		close(connection);
	}
	if (error == 0)
		lab_stop(&keeper);
	_exit(0);
}

int
lab_up(const struct uroce_daemon_conf *conf)
{
	int ends[2], inside = connect_inside();
	pid_t child;

	if (inside >= 0)
		return uroce_fail(EEXIST,
				  "this is inside a lab already: use 'uroce lab run' for another");
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0 ||
	    (child = fork()) < 0)
		return uroce_fail(errno, "cannot start a process: %s", strerror(errno));
	if (child == 0)
		keep(conf, ends[1]);
	close(ends[1]);
	return lab_await_reply(ends[0], NULL);
}

/* The keeper has the name until the last of the lab's processes has ended. */
void
lab_await_down(void)
{
	for (int connection; (connection = connect_outside()) >= 0; usleep(DOWN_NAP_US))
		close(connection);
}
