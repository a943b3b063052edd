/* SPDX-License-Identifier: BSD-3-Clause */

/* Process 1 of a lab. It starts the daemon and the hosts, and then serves one request at a time. */
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "uroce/lab/lab.h"

#define CHILD_FD 3
#define REQUEST_SECONDS 5

/* As fork(), with a socket between the two. The child keeps no other descriptor of ours. */
static pid_t
fork_with_socket(const char *name, int network, int *socket)
{
	int ends[2];
	pid_t child;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
		return -1;
	child = fork();
	if (child == 0) {
		prctl(PR_SET_NAME, name);
		if (setns(network, CLONE_NEWNET) != 0 || dup3(ends[1], CHILD_FD, O_CLOEXEC) < 0)
			_exit(CLI_FAILED);
		closefrom(CHILD_FD + 1);
		*socket = CHILD_FD;
		return 0;
	}
	close(ends[1]);
	if (child < 0)
		close(ends[0]);
	*socket = ends[0];
	return child;
}

static void
on_daemon_ready(const struct uroce_engine *engine, const char *port, const char *socket)
{
	static bool has_told;

	if (!has_told)
		lab_reply(CHILD_FD, 0, -1);
	has_told = true;
}

/* Returns the socket on which it will say whether it has started; or -1. */
static int
start_daemon(struct lab *lab, struct uroce_daemon_conf conf)
{
	int socket;

	lab->daemon = fork_with_socket("uroce-daemon", lab->hosts[UROCE_LAB_HEAD].network, &socket);
	if (lab->daemon != 0)
		return lab->daemon > 0 ? socket : -1;
	conf.on_ready = on_daemon_ready;
	lab_reply(socket, uroce_daemon_run(&conf), -1);
	_exit(CLI_FAILED);
}

static int
change_tenant(const struct lab *lab, enum uroce_admin_op op, unsigned int host)
{
	struct uroce_admin_request request = {op, .tenant.lab_host = host};

	snprintf(request.tenant.name, sizeof(request.tenant.name), "%s", lab_host_name(host).text);
	memcpy(request.tenant.socket, lab_socket_of(host).sun_path, sizeof(request.tenant.socket));
	return uroce_admin_call(lab->admin, &request);
}

/* The head's programs share the supervisor's namespaces, and so see every host's processes. */
static int
start_init(struct lab *lab, unsigned int host)
{
	struct lab_host *own = &lab->hosts[host];
	bool is_head = host == UROCE_LAB_HEAD;
	int error;

	if (!is_head && unshare(CLONE_NEWPID) != 0)
		return uroce_fail(errno, "cannot make a PID namespace: %s", strerror(errno));
	own->init = fork_with_socket("uroce-init", own->network, &own->socket);
	if (own->init == 0) {
		error = is_head ? 0 : lab_files_enter(host);
		lab_reply(own->socket, error, -1);
		if (error != 0)
			_exit(CLI_FAILED);
		lab_serve_programs(host, own->socket);
	}
	error = own->init < 0 ? uroce_fail(errno, "cannot start a process: %s", strerror(errno))
			      : 0;
	setns(lab->pid_namespace, CLONE_NEWPID);
	if (error == 0 && (error = lab_await_reply(own->socket, NULL)) != 0)
		close(own->socket);
	if (error != 0)
		own->init = 0;
	return error;
}

static int
start_host(struct lab *lab, unsigned int host)
{
	struct uroce_failure failure;
	int error = change_tenant(lab, UROCE_ADMIN_ADD_TENANT, host);

	if (error != 0)
		return error;
	if ((error = lab_network_add(lab, host)) == 0 && (error = start_init(lab, host)) == 0) {
		lab->state->running |= UINT64_C(1) << host;
		return lab_follow_host(lab, host);
	}
	uroce_failure_keep(&failure, error);
	lab_network_remove(lab, host);
	change_tenant(lab, UROCE_ADMIN_REMOVE_TENANT, host);
	return uroce_failure_raise(&failure);
}

/* As when the power fails, its links go first, so that no peer gets a goodbye. */
static int
kill_host(struct lab *lab, unsigned int host)
{
	struct lab_host *own = &lab->hosts[host];
	int error;

	lab->state->running &= ~(UINT64_C(1) << host);
	error = lab_follow_host(lab, host);
	if (own->init != 0) {
		kill(own->init, SIGKILL);
		waitpid(own->init, NULL, 0);
	}
	own->init = 0;
	close(own->socket);
	lab_network_remove(lab, host);
	return error != 0 ? error : change_tenant(lab, UROCE_ADMIN_REMOVE_TENANT, host);
}

static int
check_trunks(const struct lab_state *state, uint32_t trunks)
{
	for (unsigned int index = 0; index < state->switch_count; index++)
		for (unsigned int port = 1;
		     port <= UROCE_TRUNKS_PER_PAIR * (state->switch_count - 1); port++)
			trunks &= ~lab_trunk_bit(index, port);
	if (trunks == 0)
		return 0;
	if (state->switch_count < 2)
		return uroce_fail(ENOENT, "only a lab on InfiniBand with two switches or more has "
					  "cables between switches");
	return uroce_fail(ENOENT,
			  "there is no such cable: the lab has s1 to s%u, which are joined by "
			  "their ports 1 to %u",
			  state->switch_count, UROCE_TRUNKS_PER_PAIR * (state->switch_count - 1));
}

static int
check_request(const struct lab_state *state, const struct lab_request *request)
{
	uint64_t named = request->hosts | request->others;
	uint64_t absent = named & ~(UINT64_MAX >> (LAB_MAX_HOSTS - state->host_count));
	uint64_t stopped = request->hosts & ~state->running,
		 running = request->hosts & state->running;

	if (strncmp(request->release, UROCE_VERSION, sizeof(request->release)) != 0)
		return uroce_fail(EPROTO, "the lab is of uroce %s: use that release",
				  UROCE_VERSION);
	if (absent != 0)
		return uroce_fail(ENOENT, "there is no host h%d: the lab has h1 to h%u",
				  __builtin_ctzll(absent), state->host_count);
	if (request->device != UROCE_ALL_DEVICES && request->device >= state->rail_count)
		return uroce_fail(ENXIO, "there is no uroce%u: the lab was made with --devices %u",
				  request->device, state->rail_count);
	if (lab_has(request->hosts, UROCE_LAB_HEAD) && request->others == 0 &&
	    request->op != LAB_EXEC && request->op != LAB_HEAL)
		return uroce_fail(EINVAL, "the head runs the lab, so choose one of h1 to h%u",
				  state->host_count);
	if ((request->op == LAB_EXEC || request->op == LAB_KILL) && stopped != 0)
		return uroce_fail(EHOSTDOWN, "h%d has been killed: see 'uroce lab start'",
				  __builtin_ctzll(stopped));
	if (request->op == LAB_START && running != 0)
		return uroce_fail(EALREADY, "h%d is running already", __builtin_ctzll(running));
	return check_trunks(state, request->trunks);
}

static int
execute(struct lab *lab, const struct lab_request *request)
{
	int error = 0;

	if (request->op == LAB_IMPAIR && lab->network == UROCE_NETWORK_IWARP)
		return uroce_fail(EOPNOTSUPP, UROCE_NO_IWARP_FRAMES);
	if (request->op == LAB_CUT || request->op == LAB_IMPAIR || request->op == LAB_HEAL)
		return lab_change_links(lab, request);
	if (request->op != LAB_KILL && request->op != LAB_START)
		return 0;
	for (unsigned int host = 1; error == 0 && host <= lab->state->host_count; host++)
		if (lab_has(request->hosts, host))
			error = request->op == LAB_KILL ? kill_host(lab, host)
							: start_host(lab, host);
	return error;
}

/* Closes the connection. */
static void
serve_request(struct lab *lab, int connection)
{
	struct lab_request request;
	int error;

	setsockopt(connection, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){REQUEST_SECONDS, 0},
		   sizeof(struct timeval));
	if (uroce_message_receive(connection, &request, sizeof(request), NULL)) {
		setsockopt(connection, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0},
			   sizeof(struct timeval));
		if ((error = check_request(lab->state, &request)) == 0)
			error = execute(lab, &request);
		lab_reply(connection, error, request.op == LAB_STATUS ? lab->state_fd : -1);
		if (error == 0 && request.op == LAB_EXEC && request.hosts != 0)
			lab_pass(lab->hosts[__builtin_ctzll(request.hosts)].socket, connection);
		if (error == 0 && request.op == LAB_DOWN)
			_exit(CLI_DONE);
	}
	close(connection);
}

/* A host whose init has died counts as killed. Without the daemon or the head, the lab ends. */
static void
reap(struct lab *lab, int signals, int keeper)
{
	int status;

	(void)!read(signals, &(struct signalfd_siginfo){0}, sizeof(struct signalfd_siginfo));
	for (pid_t child; (child = waitpid(-1, &status, WNOHANG)) > 0;) {
		if (child == lab->daemon)
			lab_reply(keeper,
				  uroce_fail(ECHILD, "the lab's daemon has ended: %s",
					     WIFSIGNALED(status) ? strsignal(WTERMSIG(status))
								 : "it has exited"),
				  -1);
		if (child == lab->daemon || child == lab->hosts[UROCE_LAB_HEAD].init)
			_exit(CLI_FAILED);
		for (unsigned int host = 1; host <= lab->state->host_count; host++) {
			if (child == lab->hosts[host].init) {
				lab->hosts[host].init = 0;
				kill_host(lab, host);
			}
		}
	}
}

static int
open_state(struct lab *lab, const struct uroce_daemon_conf *conf)
{
	lab->pid_namespace = open("/proc/self/ns/pid", O_RDONLY | O_CLOEXEC);
	lab->state_fd = memfd_create("uroce-lab", MFD_CLOEXEC);
	if (lab->pid_namespace < 0 || ftruncate(lab->state_fd, sizeof(*lab->state)) != 0 ||
	    (lab->state = mmap(NULL, sizeof(*lab->state), PROT_READ | PROT_WRITE, MAP_SHARED,
			       lab->state_fd, 0)) == MAP_FAILED)
		return uroce_fail(errno, "cannot prepare the lab: %s", strerror(errno));
	lab->network = conf->network;
	lab->state->host_count = conf->lab_hosts;
	lab->state->switch_count = conf->switches;
	lab->state->rail_count = conf->port_count;
	lab->state->running = UINT64_C(1) << UROCE_LAB_HEAD;
	return 0;
}

static int
open_lab(struct lab *lab, const struct uroce_daemon_conf *conf, int listener)
{
	const struct sockaddr_un control = {AF_UNIX, LAB_CONTROL};
	int daemon, error;

	if ((error = lab_files_open(conf->lab_hosts)) != 0 ||
	    (error = open_state(lab, conf)) != 0 || (error = lab_network_open(lab)) != 0)
		return error;
	unsetenv("UROCE_RUN");
	if (setenv("UROCE_SOCKET", lab_socket_of(UROCE_LAB_HEAD).sun_path, true) != 0 ||
	    bind(listener, (const void *)&control, sizeof(control)) != 0 ||
	    listen(listener, SOMAXCONN) != 0 || (daemon = start_daemon(lab, *conf)) < 0)
		return uroce_fail(errno, "cannot prepare the lab: %s", strerror(errno));
	if ((error = start_init(lab, UROCE_LAB_HEAD)) != 0 ||
	    (error = lab_await_reply(daemon, NULL)) != 0)
		return error;
	close(daemon);
	if ((lab->admin = uroce_admin_connect()) < 0)
		return errno;
	for (unsigned int host = 1; error == 0 && host <= conf->lab_hosts; host++)
		error = start_host(lab, host);
	return error;
}

void
lab_supervise(const struct uroce_daemon_conf *conf, int keeper)
{
	enum {
		KEEPER,
		LISTENER,
		SIGNALS
	};
	struct pollfd fds[] = {
		[KEEPER] = {keeper, POLLIN, 0},
		[LISTENER] = {socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0), POLLIN, 0},
		[SIGNALS] = {-1, POLLIN, 0}};
	struct lab lab = {0};
	sigset_t children;
	int error, connection;

	prctl(PR_SET_NAME, "uroce-lab");
	signal(SIGCHLD, SIG_DFL);
	sigemptyset(&children);
	sigaddset(&children, SIGCHLD);
	sigprocmask(SIG_SETMASK, &children, NULL);
	fds[SIGNALS].fd = signalfd(-1, &children, SFD_CLOEXEC);
	error = open_lab(&lab, conf, fds[LISTENER].fd);
	lab_reply(keeper, error, -1);
	while (error == 0 && poll(fds, UROCE_DIM(fds), -1) > 0) {
		if (fds[SIGNALS].revents != 0)
			reap(&lab, fds[SIGNALS].fd, keeper);
		if (fds[KEEPER].revents != 0) {
			if ((connection = lab_take(keeper)) < 0)
				break;
			serve_request(&lab, connection);
		}
		if (fds[LISTENER].revents != 0 &&
		    (connection = accept4(fds[LISTENER].fd, NULL, NULL, SOCK_CLOEXEC)) >= 0)
			serve_request(&lab, connection);
	}
	_exit(CLI_DONE);
}
