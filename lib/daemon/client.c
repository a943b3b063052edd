/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A client is one connection to the daemon's socket. This is its handshake, its messages and its
 * end.
 */
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/lanes.h"
#include "monitor/monitor.h"

#define CONTEXT_DESCRIPTORS 3 /* its socket, its memory, and the eventfd that wakes an lcore */
#define LANE_DESCRIPTORS 2

/*
 * A program sends its handshake as soon as it has connected. Its user's quota is not charged until
 * then, so connections that have sent nothing have limits of their own, in time and in number.
 */
#define HANDSHAKE_TIMEOUT_NS (10 * UROCE_SECOND)
#define OPERATOR_HANDSHAKES 1024
#define USER_HANDSHAKES 256
#define HANDSHAKES_DIVISOR 16 /* an ordinary user's may take at most 1/16 of the descriptors */

#define BUSY_RETRY_NS UROCE_MS

static bool
watch_socket(struct uroce_client *client)
{
	return epoll_ctl(client->daemon->control_epoll, EPOLL_CTL_ADD, client->socket,
			 &(struct epoll_event){EPOLLIN, {client}}) == 0;
}

static void
unwatch_socket(const struct uroce_client *client)
{
	epoll_ctl(client->daemon->control_epoll, EPOLL_CTL_DEL, client->socket, NULL);
}

static void
begin_handshake(struct uroce_client *client)
{
	client->kind = UROCE_CLIENT_HANDSHAKING;
	client->handshake_deadline_ns = client->daemon->now_ns + HANDSHAKE_TIMEOUT_NS;
	TAILQ_INSERT_TAIL(&client->daemon->handshaking, client, queue_link);
	client->user->handshaking++;
}

static void
end_handshake(struct uroce_client *client, int kind)
{
	client->kind = kind;
	TAILQ_REMOVE(&client->daemon->handshaking, client, queue_link);
	client->user->handshaking--;
}

void
uroce_client_accept(struct uroce_tenant *tenant, int socket)
{
	struct uroce_daemon *daemon = tenant->daemon;
	struct uroce_client *client = calloc(1, sizeof(*client));
	struct ucred peer;

	if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) != 0)
		peer = (struct ucred){.uid = (uid_t)-1};
	if (client != NULL) {
		client->daemon = daemon;
		client->socket = socket;
		client->tenant = tenant;
		client->user = uroce_user_of(tenant, peer.uid);
	}
	if (client == NULL || client->user == NULL || !watch_socket(client)) {
		free(client);
		close(socket);
		return;
	}
	client->process = (struct uroce_process){&client->mem.mem,
						 &uroce_client_process_ops,
						 tenant->gsi,
						 &client->user->quota,
						 UROCE_DAEMON_RING_BYTES,
						 .max_qp = UROCE_DAEMON_QPS,
						 peer.pid,
						 peer.uid};
	client->wake_fd = client->mad_socket = client->mem.fd = -1;
	client->prepared.socket = client->prepared.closed_socket = -1;
	sem_init(&client->suspension.resumed, false, 0);
	LIST_INSERT_HEAD(&daemon->clients, client, link);
	daemon->client_count++;
	tenant->client_count++;
	begin_handshake(client);
}

void
uroce_client_refuse(int socket)
{
	const struct uroce_handshake_reply refusal = {EMFILE, UROCE_OUT_OF_DESCRIPTORS};

	uroce_message_send(socket, &refusal, sizeof(refusal), NULL);
	close(socket);
}

/* A lane has a limit of its own, so that it takes no context's place. */
static unsigned int
connections_of(const struct uroce_client *client)
{
	return client->handshake.kind != UROCE_HANDSHAKE_LANE;
}

static int
charge(struct uroce_client *client, unsigned int descriptors)
{
	if (uroce_quota_take(client->process.quota, UROCE_RES_CONNECTIONS,
			     connections_of(client)) != 0)
		return EUSERS;
	if (uroce_quota_take(client->process.quota, UROCE_RES_DESCRIPTORS, descriptors) != 0) {
		uroce_quota_give(client->process.quota, UROCE_RES_CONNECTIONS,
				 connections_of(client));
		return EMFILE;
	}
	client->descriptors = descriptors;
	return 0;
}

static void
refund(struct uroce_client *client)
{
	uroce_quota_give(client->process.quota, UROCE_RES_CONNECTIONS,
			 client->descriptors != 0 ? connections_of(client) : 0);
	uroce_quota_give(client->process.quota, UROCE_RES_DESCRIPTORS, client->descriptors);
	client->descriptors = 0;
}

/* The one that the client's eventfd wakes. An engine in a program talks to the first. */
static struct uroce_lcore *
waking_lcore(const struct uroce_client *client)
{
	return client->lcore != NULL ? client->lcore : client->port->lcores;
}

static void
free_client(struct uroce_client *client)
{
	struct uroce_daemon *daemon = client->daemon;

	if (client->kind == UROCE_CLIENT_HANDSHAKING)
		end_handshake(client, UROCE_CLIENT_HOLD);
	uroce_hold_end(client);
	uroce_lane_end(client);
	uroce_umad_end(client);
	uroce_xrc_files_release(client);
	uroce_command_unshare_all(client);
	uroce_background_close(&client->fds);
	refund(client);
	/* Closing would not remove the eventfd from the set while the program has it open. */
	if (client->wake_fd >= 0) {
		epoll_ctl(waking_lcore(client)->sleep_epoll, EPOLL_CTL_DEL, client->wake_fd, NULL);
		close(client->wake_fd);
	}
	if (client->mem.fd >= 0)
		close(client->mem.fd);
	/* Likewise for the socket, of which the monitor may have a copy. */
	unwatch_socket(client);
	close(client->socket);
	LIST_REMOVE(client, link);
	daemon->client_count--;
	client->tenant->client_count--;
	free(client);
}

bool
uroce_client_reply(struct uroce_client *client, int error, const struct uroce_fds *fds)
{
	struct uroce_handshake_reply message = {error};

	if (error == 0 && client->kind == UROCE_CLIENT_CONTEXT)
		message.offer = (struct uroce_device_offer){client->device->instance,
							    client->handshake.device,
							    client->tenant->device_count,
							    client->daemon->first_uverbs +
								    client->handshake.device,
							    client->daemon->conf->network,
							    client->is_in_program,
							    client->daemon->conf->has_external_sm};
	if (error != 0)
		snprintf(message.reason, sizeof(message.reason), "%s", uroce_last_error());
	return uroce_message_send(client->socket, &message, sizeof(message),
				  error == 0 ? fds : NULL) &&
	       error == 0;
}

/*
 * All contexts of a process share an lcore. A new process gets the lcore with the fewest contexts.
 */
static struct uroce_lcore *
choose_lcore(struct uroce_daemon_port *port, pid_t pid)
{
	unsigned int load[UROCE_MAX_LANES] = {0}, lightest = 0;
	const struct uroce_client *other;

	LIST_FOREACH(other, &port->daemon->clients, link) {
		if (other->lcore == NULL || other->port != port)
			continue;
		if (other->process.pid == pid)
			return other->lcore;
		load[other->lcore->loop->lane->index]++;
	}
	for (unsigned int i = 1; i < port->engine->lcore_count; i++)
		if (load[i] < load[lightest])
			lightest = i;
	return &port->lcores[lightest];
}

static int
open_wake_fd(struct uroce_client *client)
{
	client->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (client->wake_fd < 0 ||
	    epoll_ctl(waking_lcore(client)->sleep_epoll, EPOLL_CTL_ADD, client->wake_fd,
		      &(struct epoll_event){EPOLLIN | EPOLLET}) != 0)
		return uroce_fail(EMFILE, UROCE_OUT_OF_DESCRIPTORS);
	return 0;
}

/* Returns whether the client has been admitted. */
static bool
admit_context(struct uroce_client *client)
{
	int error = uroce_failure_raise(&client->unreachable);

	client->lcore = choose_lcore(client->port, client->process.pid);
	client->mem.hooks = &uroce_client_copy_hooks;
	if (error == 0)
		error = open_wake_fd(client);
	client->activity.opened_device = error == 0;
	return uroce_client_reply(
		client, error, &(struct uroce_fds){2, {client->wake_fd, client->port->status_fd}});
}

/*
 * The kernel's ptrace rules keep the daemon out of the program's memory. On EACCES the program
 * names the daemon as its tracer, and sends its handshake again.
 */
static void
ask_to_trace(struct uroce_client *client)
{
	if (client->mem.fd >= 0)
		close(client->mem.fd);
	client->mem.fd = -1;
	refund(client);
	begin_handshake(client);
	uroce_client_reply(client, uroce_fail(EACCES, "the daemon is not the program's tracer"),
			   NULL);
}

static void
finish_probe(struct uroce_daemon *daemon, struct uroce_task *task)
{
	struct uroce_client *client = UROCE_CONTAINER_OF(task, struct uroce_client, task);

	client->kind = UROCE_CLIENT_CONTEXT;
	if (client->mem.not_permitted && client->handshake.may_name_tracer)
		ask_to_trace(client);
	else
		client->disconnected = !admit_context(client);
	if (client->disconnected || !watch_socket(client))
		free_client(client);
}

/*
 * Finds out how to reach the program's memory. It runs on a background thread, because that memory
 * can block, and so can the file that the program has sent.
 */
static void *
probe(void *arg)
{
	struct uroce_client *client = arg;
	/*
	 * Another user could arrange for the pid to name a process that is not theirs. So their
	 * memory is reached only through the file that they have sent.
	 */
	pid_t pid = client->process.uid == geteuid() ? client->process.pid : 0;
	struct uroce_fds *fds = &client->fds;
	int memory =
		fds->count != 0 && uroce_is_memory_file(fds->fd[0]) ? fds->fd[--fds->count] : -1;

	uroce_fds_close(fds);
	uroce_failure_keep(&client->unreachable,
			   uroce_foreign_init(&client->mem, pid, memory, client->handshake.nonce_at,
					      client->handshake.nonce));
	client->task = (struct uroce_task){NULL, finish_probe};
	uroce_tasks_post(client->daemon, &client->task);
	return NULL;
}

static int
check_network(const struct uroce_client *client)
{
	const struct uroce_handshake *handshake = &client->handshake;
	uint32_t network = client->daemon->conf->network;

	if (handshake->network < UROCE_NETWORKS && handshake->network != network)
		return uroce_fail(EPROTONOSUPPORT,
				  "the network of this daemon or lab is %s, and not %s: name "
				  "another with UROCE_SOCKET",
				  uroce_network_names[network],
				  uroce_network_names[handshake->network]);
	if (network != UROCE_NETWORK_ROCE && handshake->home == UROCE_HOME_DAEMON)
		return uroce_fail(EOPNOTSUPP, "on %s the engine is always in the program",
				  uroce_network_names[network]);
	if (network == UROCE_NETWORK_IWARP && handshake->kind == UROCE_HANDSHAKE_HOLD &&
	    (handshake->loss > 0 || client->fds.count != 0))
		return uroce_fail(EOPNOTSUPP, UROCE_NO_IWARP_FRAMES);
	return 0;
}

static int
check_handshake(struct uroce_client *client)
{
	const struct uroce_handshake *handshake = &client->handshake;

	if (strncmp(handshake->release, UROCE_VERSION, sizeof(handshake->release)) != 0)
		return uroce_fail(EPROTO,
				  "the daemon is uroce %s, and the program's library is "
				  "not: restart the daemon",
				  UROCE_VERSION);
	if (handshake->kind > UROCE_HANDSHAKE_UMAD || handshake->home > UROCE_HOME_DAEMON ||
	    !(handshake->loss >= 0 && handshake->loss <= 1) ||
	    client->fds.count > (handshake->kind == UROCE_HANDSHAKE_HOLD ? 2U : 1U))
		return uroce_fail(EPROTO, "the greeting is malformed");
	if (check_network(client) != 0)
		return errno;
	if (handshake->device >= client->tenant->device_count)
		return uroce_fail(ENXIO, UROCE_NO_SUCH_DEVICE, handshake->device,
				  client->tenant->device_count);
	client->device = &client->tenant->devices[handshake->device];
	client->port = client->device->port;
	client->process.vf = client->device->vf;
	if (handshake->home == UROCE_HOME_PROGRAM && !uroce_port_allows_lanes(client->port))
		return uroce_fail(EOPNOTSUPP, UROCE_NO_LANES ": use '--engine daemon'");
	return charge(client, handshake->kind == UROCE_HANDSHAKE_CONTEXT ? CONTEXT_DESCRIPTORS
			      : handshake->kind == UROCE_HANDSHAKE_LANE ||
					      handshake->kind == UROCE_HANDSHAKE_UMAD
				      ? LANE_DESCRIPTORS
				      : 1);
}

static int
admit(struct uroce_client *client)
{
	if (client->handshake.kind == UROCE_HANDSHAKE_HOLD) {
		end_handshake(client, UROCE_CLIENT_HOLD);
		return uroce_hold_begin(client);
	}
	if (client->handshake.kind == UROCE_HANDSHAKE_MONITOR) {
		end_handshake(client, UROCE_CLIENT_MONITOR);
		return uroce_monitor_adopt(client->port->engine->monitor, client->socket,
					   client->process.vf != NULL ? client->device->instance
								      : 0);
	}
	if (client->handshake.kind == UROCE_HANDSHAKE_ADMIN) {
		end_handshake(client, UROCE_CLIENT_ADMIN);
		return uroce_admin_begin(client);
	}
	if (client->handshake.kind == UROCE_HANDSHAKE_LANE) {
		end_handshake(client, UROCE_CLIENT_LANE);
		return open_wake_fd(client) != 0 ? errno : uroce_lane_admit(client);
	}
	if (client->handshake.home != UROCE_HOME_DAEMON && uroce_port_allows_lanes(client->port)) {
		end_handshake(client, UROCE_CLIENT_CONTEXT);
		uroce_background_close(&client->fds);
		client->is_in_program = true;
		return 0;
	}
	end_handshake(client, UROCE_CLIENT_PROBING);
	unwatch_socket(client);
	if (uroce_background_start(probe, client) == 0)
		return 0;
	return uroce_fail(EAGAIN, "the daemon cannot start a thread: raise its 'ulimit -u'");
}

/* The reply is all that such a client gets. */
static void
serve_sysfs(struct uroce_client *client)
{
	int root = uroce_sysfs_update(client->tenant, client->handshake.wants_counters != 0);

	end_handshake(client, UROCE_CLIENT_SYSFS);
	uroce_client_reply(client, root >= 0 ? 0 : errno, &(struct uroce_fds){1, {root}});
}

/* False if the client is to be dropped. */
static bool
serve_handshake(struct uroce_client *client)
{
	int error;

	if (uroce_message_receive(client->socket, &client->handshake, sizeof(client->handshake),
				  &client->fds))
		error = check_handshake(client);
	else if (errno == EMFILE)
		error = uroce_fail(EMFILE, UROCE_OUT_OF_DESCRIPTORS);
	else
		return false;
	if (error == 0 && client->handshake.kind == UROCE_HANDSHAKE_SYSFS) {
		serve_sysfs(client);
		return false;
	}
	if (error == 0 && client->handshake.kind == UROCE_HANDSHAKE_UMAD) {
		end_handshake(client, UROCE_CLIENT_UMAD);
		return uroce_umad_welcome(client);
	}
	if (error == 0)
		error = admit(client);
	if (error == 0 && client->kind == UROCE_CLIENT_PROBING)
		return true;
	if (error == 0 && client->kind == UROCE_CLIENT_CONTEXT)
		return admit_context(client);
	if (!uroce_client_reply(client, error, NULL))
		return false;
	return client->kind == UROCE_CLIENT_HOLD || client->kind == UROCE_CLIENT_ADMIN ||
	       (client->kind == UROCE_CLIENT_LANE && uroce_lane_welcome(client) == 0);
}

/* The socket is nonblocking. A client that never reads is dropped, and cannot stall the daemon. */
static bool
send_reply(struct uroce_client *client)
{
	struct uroce_command_reply_message *message = &client->reply_message;
	bool sent;

	message->arena_count = client->fds.count;
	if (message->reply.fd >= 0)
		client->fds.fd[client->fds.count++] = message->reply.fd;
	sent = !client->disconnected &&
	       uroce_message_send(client->socket, message, sizeof(*message), &client->fds);
	uroce_fds_close(&client->fds);
	message->closed_arenas = 0;
	return sent;
}

static void
set_waiting(struct uroce_client *client, bool waiting)
{
	if (waiting && !client->is_waiting) {
		TAILQ_INSERT_TAIL(&client->daemon->waiting, client, queue_link);
		/* While it waits, we hear only of its disconnecting, and only once. */
		epoll_ctl(client->daemon->control_epoll, EPOLL_CTL_MOD, client->socket,
			  &(struct epoll_event){EPOLLRDHUP | EPOLLONESHOT, {client}});
	} else if (!waiting && client->is_waiting) {
		TAILQ_REMOVE(&client->daemon->waiting, client, queue_link);
		epoll_ctl(client->daemon->control_epoll, EPOLL_CTL_MOD, client->socket,
			  &(struct epoll_event){EPOLLIN, {client}});
	}
	client->is_waiting = waiting;
}

void
uroce_client_drop(struct uroce_client *client)
{
	if (client->process.context == NULL) {
		set_waiting(client, false);
		free_client(client);
		return;
	}
	client->disconnected = true;
	client->command = (struct uroce_command){.op = UROCE_CMD_CLOSE};
	set_waiting(client, true);
}

bool
uroce_clients_drop(struct uroce_tenant *tenant)
{
	struct uroce_client *client, *next;
	bool has_dropped = false;

	for (client = LIST_FIRST(&tenant->daemon->clients); client != NULL; client = next) {
		next = LIST_NEXT(client, link);
		if (client->tenant == tenant && client->kind != UROCE_CLIENT_PROBING &&
		    !client->disconnected) {
			uroce_client_drop(client);
			has_dropped = true;
		}
	}
	return has_dropped;
}

/* Takes the client's command further. Returns when to try again, if it has not finished. */
static uint64_t
advance(struct uroce_client *client)
{
	uint64_t now_ns = client->daemon->now_ns;
	enum uroce_progress progress = uroce_command_run(client);

	set_waiting(client, progress != UROCE_FINISHED);
	if (progress == UROCE_SUSPENDED)
		return UROCE_NEVER;
	if (progress != UROCE_FINISHED)
		return now_ns + (progress == UROCE_BUSY ? BUSY_RETRY_NS : 0);
	if (send_reply(client) && client->process.context != NULL)
		return UROCE_NEVER;
	uroce_client_drop(client);
	return now_ns;
}

void
uroce_client_serve(struct uroce_client *client)
{
	if (client->kind == UROCE_CLIENT_HANDSHAKING || client->kind == UROCE_CLIENT_LANE) {
		if (!(client->kind == UROCE_CLIENT_LANE ? uroce_lane_serve
							: serve_handshake)(client))
			uroce_client_drop(client);
		return;
	}
	if ((client->kind == UROCE_CLIENT_HOLD && uroce_hold_serve(client)) ||
	    (client->kind == UROCE_CLIENT_ADMIN && uroce_admin_serve(client)) ||
	    (client->kind == UROCE_CLIENT_UMAD && uroce_umad_serve(client)))
		return;
	if (client->kind == UROCE_CLIENT_CONTEXT && !client->is_waiting &&
	    uroce_message_receive(client->socket, &client->command, sizeof(client->command), NULL))
		advance(client);
	else
		uroce_client_drop(client);
}

static bool
has_too_many_handshakes(const struct uroce_daemon *daemon, const struct uroce_user *user)
{
	int most =
		user->quota.is_operator
			? OPERATOR_HANDSHAKES
			: UROCE_MIN(USER_HANDSHAKES, daemon->descriptor_limit / HANDSHAKES_DIVISOR);

	return user->handshaking > (unsigned int)most;
}

uint64_t
uroce_clients_advance(struct uroce_daemon *daemon)
{
	struct uroce_client *client, *next;
	uint64_t again_ns = UROCE_NEVER;

	/*
	 * A late client is served once more, in case its handshake has just come. If not, that
	 * drops it.
	 */
	for (client = TAILQ_FIRST(&daemon->handshaking); client != NULL; client = next) {
		next = TAILQ_NEXT(client, queue_link);
		if (client->handshake_deadline_ns <= daemon->now_ns ||
		    has_too_many_handshakes(daemon, client->user))
			uroce_client_serve(client);
		else
			again_ns = UROCE_MIN(again_ns, client->handshake_deadline_ns);
	}
	for (client = TAILQ_FIRST(&daemon->waiting); client != NULL; client = next) {
		uint64_t own_ns;

		next = TAILQ_NEXT(client, queue_link);
		own_ns = advance(client);
		again_ns = UROCE_MIN(again_ns, own_ns);
	}
	return again_ns;
}
