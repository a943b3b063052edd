/* SPDX-License-Identifier: BSD-3-Clause */

#include "monitor/monitor.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "host/memfd.h"
#include "loop/call.h"

#define RETRY_US 100000
#define TENANT_HAS_GONE "the tenant has been removed"

/* The entries of `fds`. */
enum {
	ADOPTIONS, /* a pipe that brings each struct adoption */
	LISTENER,
	FIRST_CONNECTION,
};

struct adoption {
	uint64_t tenant;
	int64_t socket; /* -1 stops the thread */
};

/* What a query may be shown. */
struct scope {
	uid_t uid;
	bool is_tenants;     /* it came by a tenant's socket */
	unsigned int tenant; /* 0 for the whole device */
	struct uroce_tenant_info info;
};

struct uroce_monitor {
	struct uroce_collector *collector;
	pthread_t thread;
	int adoptions; /* the pipe's writing end */
	int capturing; /* the connection whose capture is running; or -1 */
	nfds_t count;
	struct pollfd fds[FIRST_CONNECTION + UROCE_MONITOR_CONNECTIONS];
	uint64_t tenants[FIRST_CONNECTION + UROCE_MONITOR_CONNECTIONS]; /* as each was adopted */
};

bool
uroce_is_operator(uid_t uid)
{
	return uid == 0 || uid == geteuid();
}

socklen_t
uroce_monitor_address(pid_t pid, struct sockaddr_un *address)
{
	*address = (struct sockaddr_un){.sun_family = AF_UNIX};
	return offsetof(struct sockaddr_un, sun_path) + 1 +
	       snprintf(address->sun_path + 1, sizeof(address->sun_path) - 1,
			UROCE_MONITOR_NAME "%d", pid);
}

static uid_t
user_of(int socket)
{
	struct ucred peer;

	return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) == 0
		       ? peer.uid
		       : (uid_t)-1;
}

struct listing {
	int fd;
	const struct scope *scope;
	uint32_t count;
	bool failed;
};

static bool
list_qp(void *arg, const struct uroce_qp_report *report)
{
	struct listing *listing = arg;
	const struct scope *scope = listing->scope;
	bool is_operator = uroce_is_operator(scope->uid);

	/* Whoever knows a QP's number and PSN can disturb it, so users see only their own. */
	if ((!is_operator && report->uid != scope->uid) ||
	    (report->tenant != scope->tenant && (scope->tenant != 0 || !is_operator)))
		return true;
	listing->failed = pwrite(listing->fd, report, sizeof(*report),
				 (off_t)(sizeof(struct uroce_snapshot) +
					 listing->count++ * sizeof(*report))) != sizeof(*report);
	return !listing->failed;
}

static int
write_snapshot(struct uroce_collector *collector, bool with_qps, const struct scope *scope, int *fd)
{
	struct listing listing = {memfd_create("uroce-stat", MFD_CLOEXEC), scope};
	struct uroce_snapshot snapshot;

	*fd = listing.fd;
	uroce_collect_tenant(collector, scope->tenant, &snapshot);
	if (scope->tenant == 0 && !uroce_is_operator(scope->uid))
		memset(snapshot.tenants, 0, sizeof(snapshot.tenants));
	if (with_qps)
		uroce_collect_qps(collector, list_qp, &listing);
	/* If the tenant has gone meanwhile, its index may have become another's. */
	if (scope->tenant != 0 && uroce_collector_find_tenant(collector, NULL, scope->info.serial,
							      &(struct uroce_tenant_info){0}) == 0)
		return uroce_fail(ENODEV, TENANT_HAS_GONE);
	snapshot.qp_count = listing.count;
	if (listing.failed || pwrite(*fd, &snapshot, sizeof(snapshot), 0) != sizeof(snapshot))
		return uroce_fail(ENOMEM, "the engine has no memory or descriptor for a report");
	return 0;
}

static void
swap_ring(struct uroce_loop *loop, void *arg)
{
	struct uroce_capture **ring = arg;

	*ring = uroce_loop_set_capture(loop, UROCE_CAPTURE_RING, *ring);
}

/*
 * Gives the loop a new ring, or none, and closes its old one. A loop that does not answer keeps the
 * old one, until the next capture or its own end.
 */
static bool
set_ring(struct uroce_loop *loop, struct uroce_capture *ring)
{
	bool answered = uroce_loop_call(loop, swap_ring, (void *)&ring);

	uroce_capture_ring_close(ring);
	return answered;
}

static void
stop_capture(struct uroce_monitor *monitor)
{
	for (unsigned int i = 0; i < monitor->collector->lane_count; i++)
		set_ring(monitor->collector->lanes[i].loop, NULL);
	monitor->capturing = -1;
}

static int
start_capture(struct uroce_monitor *monitor, int socket, const struct scope *scope,
	      struct uroce_capture_filter *filter, int *fd)
{
	const struct uroce_collector *collector = monitor->collector;
	uint64_t size = collector->lane_count * UROCE_CAPTURE_RING_BYTES;
	void *memory;

	if (collector->lanes[0].loop->lane->device->conf.network == UROCE_NETWORK_IWARP)
		return uroce_fail(EOPNOTSUPP, UROCE_NO_IWARP_FRAMES);
	if (scope->is_tenants && !scope->info.may_capture)
		return uroce_fail(
			EPERM, "a tenant cannot capture; the port's operator can, with --tenant %s",
			scope->info.name);
	if (!uroce_is_operator(scope->uid))
		return uroce_fail(EPERM, UROCE_NOT_AN_OPERATOR);
	filter->has_mac = scope->tenant != 0;
	filter->host = scope->tenant;
	memcpy(filter->mac, scope->info.mac, UROCE_MAC_LEN);
	if (monitor->capturing >= 0)
		return uroce_fail(EBUSY,
				  "another capture is running, and an engine has one at a time");
	if (filter->snap > UROCE_MAX_FRAME || filter->qp_count > UROCE_CAPTURE_QPS)
		return uroce_fail(EPROTO, "the question is malformed");
	memory = uroce_memfd_create(size, true, fd);
	if (memory == NULL) {
		*fd = -1;
		return uroce_fail(ENOMEM, "the engine has no memory or descriptor for a capture");
	}
	munmap(memory, size);
	/* If this fails half way, the connection's end undoes it. */
	monitor->capturing = socket;
	for (unsigned int i = 0; i < collector->lane_count; i++) {
		struct uroce_loop *loop = collector->lanes[i].loop;
		struct uroce_capture *ring = uroce_capture_ring_open(*fd, loop->lane, filter);

		if (ring == NULL)
			return ENOMEM;
		if (!set_ring(loop, ring))
			return uroce_fail(ETIMEDOUT, "lcore %u has not polled for a second",
					  collector->lanes[i].lcore);
	}
	return 0;
}

static int
find_scope(struct uroce_monitor *monitor, nfds_t index, const char *named, struct scope *scope)
{
	uint64_t serial = monitor->tenants[index];

	*scope = (struct scope){user_of(monitor->fds[index].fd), serial != 0};
	if (*named != '\0' && (scope->is_tenants || !uroce_is_operator(scope->uid)))
		return uroce_fail(EPERM, "only the port's operator may choose a tenant");
	if (*named == '\0' && !scope->is_tenants)
		return 0;
	scope->tenant = uroce_collector_find_tenant(
		monitor->collector, scope->is_tenants ? NULL : named, serial, &scope->info);
	if (scope->tenant != 0)
		return 0;
	return scope->is_tenants ? uroce_fail(ENODEV, TENANT_HAS_GONE)
				 : uroce_fail(ENOENT, "the device has no tenant %.*s",
					      UROCE_TENANT_NAME_SIZE, named);
}

/* False if the connection is to end. */
static bool
serve_query(struct uroce_monitor *monitor, nfds_t index)
{
	int socket = monitor->fds[index].fd;
	struct scope scope;
	struct uroce_handshake_reply reply = {0};
	struct uroce_monitor_query query;
	int fd = -1;
	bool sent;

	if (!uroce_message_receive(socket, &query, sizeof(query), NULL))
		return false;
	if (strncmp(query.release, UROCE_VERSION, sizeof(query.release)) != 0)
		reply.error =
			uroce_fail(EPROTO, "the engine is uroce %s: use that release's program",
				   UROCE_VERSION);
	else if (find_scope(monitor, index, query.tenant, &scope) != 0)
		reply.error = errno;
	else if (query.topic == UROCE_TOPIC_FRAMES)
		reply.error = start_capture(monitor, socket, &scope, &query.filter, &fd);
	else
		reply.error = write_snapshot(monitor->collector, query.topic == UROCE_TOPIC_QPS,
					     &scope, &fd);
	if (reply.error != 0)
		snprintf(reply.reason, sizeof(reply.reason), "%s", uroce_last_error());
	sent = uroce_message_send(socket, &reply, sizeof(reply),
				  &(struct uroce_fds){reply.error == 0, {fd}});
	if (fd >= 0)
		close(fd);
	return sent && reply.error == 0;
}

/*
 * As with the daemon's quotas, a tenant or an ordinary user may hold only as many connections as
 * stay free.
 */
static bool
has_room_for(const struct uroce_monitor *monitor, uid_t uid, uint64_t tenant)
{
	nfds_t own = 1, left = UROCE_DIM(monitor->fds) - monitor->count;

	if (uroce_is_operator(uid) && tenant == 0)
		return left != 0;
	for (nfds_t i = FIRST_CONNECTION; i < monitor->count; i++)
		own += monitor->tenants[i] == tenant &&
		       (tenant != 0 || user_of(monitor->fds[i].fd) == uid);
	return own < left;
}

static void
admit(struct uroce_monitor *monitor, int socket, uint64_t tenant, bool is_allowed)
{
	static const struct uroce_handshake_reply full = {
		EUSERS, "the engine has its limit of 64 watchers, or this user its share"};
	static const struct uroce_handshake_reply other_user = {
		EPERM, "the process is another user's: be that user, or root"};

	if (is_allowed && has_room_for(monitor, user_of(socket), tenant)) {
		monitor->tenants[monitor->count] = tenant;
		monitor->fds[monitor->count++] = (struct pollfd){socket, POLLIN, 0};
		return;
	}
	uroce_message_send(socket, is_allowed ? &full : &other_user, sizeof(full), NULL);
	close(socket);
}

static void
accept_connection(struct uroce_monitor *monitor)
{
	int socket = accept4(monitor->fds[LISTENER].fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

	/* An abstract socket has no file permissions, so the peer's user is checked here. */
	if (socket >= 0)
		admit(monitor, socket, 0, uroce_is_operator(user_of(socket)));
	else if (errno == EMFILE || errno == ENFILE)
		usleep(RETRY_US);
}

static void
hang_up(struct uroce_monitor *monitor, nfds_t index)
{
	if (monitor->fds[index].fd == monitor->capturing)
		stop_capture(monitor);
	close(monitor->fds[index].fd);
	monitor->fds[index] = monitor->fds[--monitor->count];
	monitor->tenants[index] = monitor->tenants[monitor->count];
}

/* Connections that have ended are closed first, so that one capture can follow another at once. */
static void
serve_connections(struct uroce_monitor *monitor)
{
	for (nfds_t i = monitor->count; i-- > FIRST_CONNECTION;)
		if (monitor->fds[i].revents & POLLHUP)
			hang_up(monitor, i);
	for (nfds_t i = monitor->count; i-- > FIRST_CONNECTION;)
		if (monitor->fds[i].revents != 0 && !serve_query(monitor, i))
			hang_up(monitor, i);
}

static void *
serve(void *arg)
{
	struct uroce_monitor *monitor = arg;
	struct adoption adoption;

	for (;;) {
		if (poll(monitor->fds, monitor->count, -1) < 0) {
			usleep(RETRY_US);
			continue;
		}
		serve_connections(monitor);
		if (monitor->fds[LISTENER].revents != 0)
			accept_connection(monitor);
		if (monitor->fds[ADOPTIONS].revents == 0)
			continue;
		if (read(monitor->fds[ADOPTIONS].fd, &adoption, sizeof(adoption)) !=
			    sizeof(adoption) ||
		    adoption.socket < 0)
			return NULL;
		admit(monitor, (int)adoption.socket, adoption.tenant, true);
	}
}

/* Returns -1 if the name is taken. So only a process's first engine can be reached by its pid. */
static int
listen_by_pid(void)
{
	int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	struct sockaddr_un address;
	socklen_t len = uroce_monitor_address(getpid(), &address);

	if (listener < 0 || (bind(listener, (void *)&address, len) == 0 &&
			     listen(listener, UROCE_MONITOR_CONNECTIONS) == 0))
		return listener;
	close(listener);
	return -1;
}

static void
release(struct uroce_monitor *monitor)
{
	close(monitor->adoptions);
	for (nfds_t i = 0; i < monitor->count; i++)
		if (monitor->fds[i].fd >= 0)
			close(monitor->fds[i].fd);
	free(monitor);
}

/* The thread takes none of the program's signals, and does not inherit an lcore's CPU affinity. */
static int
start_thread(struct uroce_monitor *monitor)
{
	sigset_t all, before;
	cpu_set_t anywhere;
	int error;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	error = pthread_create(&monitor->thread, NULL, serve, monitor);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (error != 0)
		return uroce_fail(error, "cannot start a thread: %s", strerror(error));
	memset(&anywhere, UINT8_MAX, sizeof(anywhere));
	pthread_setaffinity_np(monitor->thread, sizeof(anywhere), &anywhere);
	pthread_setname_np(monitor->thread, "uroce-monitor");
	return 0;
}

struct uroce_monitor *
uroce_monitor_start(struct uroce_collector *collector)
{
	struct uroce_monitor *monitor = malloc(sizeof(*monitor));
	int adoptions[2], error;

	if (monitor == NULL || pipe2(adoptions, O_CLOEXEC | O_NONBLOCK) != 0) {
		free(monitor);
		return uroce_fail_null(errno, "cannot make the engine's monitor: %s",
				       strerror(errno));
	}
	*monitor = (struct uroce_monitor){
		.collector = collector,
		.adoptions = adoptions[1],
		.capturing = -1,
		.count = FIRST_CONNECTION,
		.fds = {{adoptions[0], POLLIN, 0}, {listen_by_pid(), POLLIN, 0}}};
	error = start_thread(monitor);
	if (error == 0)
		return monitor;
	release(monitor);
	errno = error;
	return NULL;
}

int
uroce_monitor_adopt(struct uroce_monitor *monitor, int socket, uint64_t tenant)
{
	int copy = fcntl(socket, F_DUPFD_CLOEXEC, 0);
	const struct adoption adoption = {tenant, copy};

	if (copy >= 0 && write(monitor->adoptions, &adoption, sizeof(adoption)) == sizeof(adoption))
		return 0;
	if (copy >= 0)
		close(copy);
	return uroce_fail(EMFILE, "the daemon has no descriptor to spare: raise its 'ulimit -n'");
}

void
uroce_monitor_stop(struct uroce_monitor *monitor)
{
	const struct adoption none = {.socket = -1};

	/* Closing the pipe would not be enough, because a child of the program may have a copy. */
	while (write(monitor->adoptions, &none, sizeof(none)) != sizeof(none))
		usleep(RETRY_US);
	pthread_join(monitor->thread, NULL);
	release(monitor);
}
