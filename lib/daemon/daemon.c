/* SPDX-License-Identifier: BSD-3-Clause */

/* The daemon's start and end, and the control thread's loop. */
#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/admin.h"
#include "daemon/lanes.h"
#include "loop/clock.h"

#define IDLE_EXIT_NS UROCE_SECOND
/* How long a daemon that is shutting down waits for suspended contexts. */
#define SHUTDOWN_WAIT_NS UROCE_SECOND
/* A daemon that has been killed keeps its socket's lock until the kernel has freed its memory. */
#define LOCK_TRIES 40
#define LOCK_RETRY_US 50000
#define EVENTS_AT_ONCE 32
/* So many of the connection manager's ids take about a megabyte. */
#define IDS_FREED_PER_TRIM 1024

struct control {
	struct uroce_daemon daemon;
	cpu_set_t cpus; /* that the process may use */
	int signals;
	/* Closed for a moment when there is no other, to refuse a program with a reason. */
	int spare_fd;
	uint32_t most_ids; /* of the connection managers, since memory was last given back */
	bool signalled;
};

/* The tenant may have been closed by an earlier event of the same round. */
static void
accept_client(struct control *control, struct uroce_tenant *tenant)
{
	const int flags = SOCK_CLOEXEC | SOCK_NONBLOCK;
	int socket;

	if (tenant->is_closed)
		return;
	socket = accept4(tenant->listener.socket, NULL, NULL, flags);
	if (socket >= 0) {
		uroce_client_accept(tenant, socket);
	} else if (errno == EMFILE) {
		close(control->spare_fd);
		uroce_client_refuse(accept4(tenant->listener.socket, NULL, NULL, flags));
		control->spare_fd = fcntl(control->signals, F_DUPFD_CLOEXEC, 0);
	}
}

/* A burst of connections leaves megabytes of ids in time-wait, and malloc would keep that peak. */
static void
give_back_memory(struct control *control)
{
	uint32_t ids = control->daemon.resources.used[UROCE_RES_CM_IDS];

	control->most_ids = UROCE_MAX(control->most_ids, ids);
	if (control->most_ids - ids >= IDS_FREED_PER_TRIM) {
		malloc_trim(0);
		control->most_ids = ids;
	}
}

static int
await_events(struct control *control, struct epoll_event events[EVENTS_AT_ONCE], uint64_t until_ns)
{
	struct uroce_daemon *daemon = &control->daemon;
	uint64_t wait_ns = until_ns - UROCE_MIN(until_ns, daemon->now_ns);
	int timeout_ms = until_ns == UROCE_NEVER ? -1 : (int)((wait_ns + UROCE_MS - 1) / UROCE_MS);
	int count;

	while (timeout_ms != 0 && uroce_spin_again(&daemon->spin))
		if ((count = epoll_wait(daemon->control_epoll, events, EVENTS_AT_ONCE, 0)) != 0)
			return count;
	return epoll_wait(daemon->control_epoll, events, EVENTS_AT_ONCE, timeout_ms);
}

/* Waits for events until `until_ns` at the latest, and serves them. Returns the next deadline. */
static uint64_t
serve_once(struct control *control, uint64_t until_ns)
{
	struct uroce_daemon *daemon = &control->daemon;
	struct epoll_event events[EVENTS_AT_ONCE];
	int count = await_events(control, events, until_ns);
	uint64_t tenants_ns;

	daemon->now_ns = uroce_system_ns(CLOCK_MONOTONIC);
	uroce_tenants_set_time(daemon);
	/* Serving one event never frees a tenant or another client, so the later ones stay valid.
	 */
	for (int i = 0; i < count; i++) {
		uint64_t event = events[i].data.u64;

		if (event >= UROCE_EVENT_CLIENT)
			uroce_client_serve(events[i].data.ptr);
		else if (event >= UROCE_EVENT_LISTENER)
			accept_client(control,
				      daemon->tenants_by_index[event - UROCE_EVENT_LISTENER]);
		else if (event >= UROCE_EVENT_ADDRESSES)
			uroce_addresses_follow(&daemon->ports[event - UROCE_EVENT_ADDRESSES]);
		else if (event == UROCE_EVENT_SIGNAL)
			control->signalled = true;
	}
	uroce_tasks_run(daemon);
	give_back_memory(control);
	until_ns = uroce_clients_advance(daemon);
	tenants_ns = uroce_tenants_advance(daemon);
	if (count > 0)
		uroce_spin_start(&daemon->spin);
	return UROCE_MIN(until_ns, tenants_ns);
}

/* Why one of the ports has failed for good; or NULL. */
static const char *
port_failure(const struct uroce_daemon *daemon)
{
	const char *why = NULL;

	for (unsigned int i = 0; why == NULL && i < daemon->port_count; i++)
		why = uroce_port_failure(daemon->ports[i].engine->port);
	return why;
}

static void
serve(struct control *control)
{
	struct uroce_daemon *daemon = &control->daemon;
	uint64_t until_ns = UROCE_NEVER, idle_at_ns = UROCE_NEVER;

	daemon->now_ns = uroce_system_ns(CLOCK_MONOTONIC);
	while (!control->signalled && port_failure(daemon) == NULL) {
		if (!daemon->conf->exit_when_idle || daemon->client_count != 0)
			idle_at_ns = UROCE_NEVER;
		else if (idle_at_ns == UROCE_NEVER)
			idle_at_ns = daemon->now_ns + IDLE_EXIT_NS;
		else if (daemon->now_ns >= idle_at_ns)
			return;
		until_ns = serve_once(control, UROCE_MIN(until_ns, idle_at_ns));
	}
}

/* Returns whether every client has been freed. A suspended context may prevent that. */
static bool
drop_clients(struct control *control)
{
	struct uroce_daemon *daemon = &control->daemon;
	uint64_t give_up_ns = daemon->now_ns + SHUTDOWN_WAIT_NS, until_ns = 0;
	struct uroce_tenant *tenant;

	epoll_ctl(daemon->control_epoll, EPOLL_CTL_DEL, control->signals, NULL);
	LIST_FOREACH(tenant, &daemon->tenants, link)
		uroce_tenant_close(tenant, port_failure(daemon) == NULL);
	do
		until_ns = serve_once(control, UROCE_MIN(until_ns, give_up_ns));
	while (daemon->client_count != 0 &&
	       (until_ns <= daemon->now_ns || daemon->now_ns < give_up_ns));
	return daemon->client_count == 0;
}

bool
uroce_daemon_watch(struct uroce_daemon *daemon, int fd, unsigned int event)
{
	/* The eventfd for tasks is never read. */
	uint32_t events = EPOLLIN | (event == UROCE_EVENT_TASKS ? EPOLLET : 0);

	return epoll_ctl(daemon->control_epoll, EPOLL_CTL_ADD, fd,
			 &(struct epoll_event){events, {.u64 = event}}) == 0;
}

/* This must come before DPDK starts its threads, because they inherit the signal mask. */
static int
prepare(struct control *control)
{
	struct uroce_daemon *daemon = &control->daemon;
	struct rlimit files;
	sigset_t stops;

	/* A write for one client may fail, but must not kill the daemon by a signal. */
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	sigemptyset(&stops);
	sigaddset(&stops, SIGINT);
	sigaddset(&stops, SIGTERM);
	sigprocmask(SIG_BLOCK, &stops, NULL);
	if (getrlimit(RLIMIT_NOFILE, &files) == 0)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
	sched_getaffinity(0, sizeof(control->cpus), &control->cpus);

	TAILQ_INIT(&daemon->handshaking);
	TAILQ_INIT(&daemon->waiting);
	control->signals = signalfd(-1, &stops, SFD_CLOEXEC);
	control->spare_fd = fcntl(control->signals, F_DUPFD_CLOEXEC, 0);
	daemon->descriptor_limit = getdtablesize();
	daemon->control_epoll = epoll_create1(EPOLL_CLOEXEC);
	daemon->tasks_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (!uroce_daemon_watch(daemon, control->signals, UROCE_EVENT_SIGNAL) ||
	    !uroce_daemon_watch(daemon, daemon->tasks_fd, UROCE_EVENT_TASKS))
		return uroce_fail(errno, "cannot prepare the daemon: %s", strerror(errno));
	return 0;
}

/*
 * EAL has made this thread its main lcore, but another thread will run that lcore. This one gives
 * up the lcore's id, and keeps off the lcores' CPUs if the process has any others.
 */
static void
become_control_thread(struct control *control)
{
	cpu_set_t spare = control->cpus;
	unsigned int lcore;

	RTE_PER_LCORE(_lcore_id) = LCORE_ID_ANY;
	RTE_LCORE_FOREACH(lcore)
	{
		rte_cpuset_t taken = rte_lcore_cpuset(lcore);

		CPU_AND(&taken, &taken, &spare);
		CPU_XOR(&spare, &spare, &taken);
	}
	sched_setaffinity(0, sizeof(spare), CPU_COUNT(&spare) != 0 ? &spare : &control->cpus);
}

static int
start_ports(struct control *control)
{
	struct uroce_daemon *daemon = &control->daemon;
	const struct uroce_daemon_conf *conf = daemon->conf;
	const char *specs[UROCE_MAX_DEVICES];
	int error;

	for (unsigned int i = 0; i < conf->port_count; i++)
		specs[i] = conf->ports[i].engine.port;
	error = uroce_eal_init_for_ports(specs, conf->port_count, conf->lcores, conf->eal_options);
	while (error == 0 && daemon->port_count < conf->port_count)
		error = uroce_port_start(daemon);
	if (error != 0)
		return error;
	for (unsigned int i = 0; i < daemon->port_count; i++)
		daemon->ports[i].engine->collector.device_count = daemon->port_count;
	uroce_users_init(daemon);
	become_control_thread(control);
	return 0;
}

static int
add_from_conf(struct uroce_daemon *daemon)
{
	const struct uroce_daemon_conf *conf = daemon->conf;
	struct uroce_failure failure;

	for (unsigned int i = 0; i < conf->tenant_count; i++) {
		uroce_failure_keep(&failure, uroce_tenant_add(daemon, &conf->tenants[i]));
		if (failure.error != 0)
			return uroce_fail(failure.error, "tenant %s: %.300s", conf->tenants[i].name,
					  failure.reason);
	}
	return conf->pipeline != NULL
		       ? uroce_pipelines_load(daemon, UROCE_ALL_DEVICES, conf->pipeline)
		       : 0;
}

static int
start(struct control *control, struct uroce_listener *listener)
{
	struct uroce_daemon *daemon = &control->daemon;
	struct uroce_tenant *tenant;
	int error;

	if ((error = prepare(control)) == 0 && (error = start_ports(control)) == 0 &&
	    (error = uroce_tenant_add_first(daemon, listener)) == 0 &&
	    (error = uroce_lcores_start(daemon)) == 0 &&
	    (error = uroce_watchdog_start(daemon)) == 0 && (error = add_from_conf(daemon)) == 0)
		return 0;
	if (LIST_EMPTY(&daemon->tenants))
		uroce_listener_close(listener, false);
	LIST_FOREACH(tenant, &daemon->tenants, link)
		uroce_tenant_close(tenant, false);
	return error;
}

static int
stop(struct uroce_daemon *daemon)
{
	const char *why = port_failure(daemon);
	struct uroce_failure failure;
	struct uroce_user *user;

	uroce_failure_keep(&failure, why != NULL ? uroce_fail(ENODEV, "%s", why) : 0);
	uroce_lcores_stop(daemon);
	uroce_watchdog_stop(daemon);
	for (unsigned int i = 0; i < daemon->port_count; i++)
		if (daemon->ports[i].lanes != NULL)
			uroce_shm_wire_unlink_all(&daemon->ports[i].lanes->wire);
	uroce_tasks_run(daemon);
	uroce_tenant_free(daemon->tenants_by_index[0]);
	while ((user = LIST_FIRST(&daemon->users)) != NULL) {
		LIST_REMOVE(user, link);
		free(user);
	}
	for (unsigned int i = 0; i < daemon->port_count; i++) {
		int error = uroce_port_stop(&daemon->ports[i]);

		if (failure.error == 0)
			uroce_failure_keep(&failure, error);
	}
	return uroce_failure_raise(&failure);
}

/* The first port that is not a local one; or "". */
static const char *
real_port(const struct uroce_daemon_conf *conf)
{
	for (unsigned int i = 0; i < conf->port_count; i++)
		if (uroce_port_driver(conf->ports[i].engine.port) != &uroce_driver_local)
			return conf->ports[i].engine.port;
	return "";
}

/* On the other two networks the daemon has no QPs of its own. */
static int
check_network(const struct uroce_daemon_conf *conf)
{
	if (conf->network == UROCE_NETWORK_ROCE ||
	    ((conf->port_count == 1 || conf->lab_hosts != 0) && *real_port(conf) == '\0' &&
	     conf->lcores == NULL && conf->tenant_count == 0 && !conf->qos.has_classes &&
	     conf->pipeline == NULL))
		return 0;
	return uroce_fail(EINVAL, "%s, so it takes no port, lcores, tenants, classes or pipeline",
			  conf->network == UROCE_NETWORK_IWARP
				  ? "iWARP runs on the kernel's TCP"
				  : "InfiniBand is a link in software");
}

/* One that 'uroce run' has started does not wait for the lock, since any daemon will serve that. */
static int
open_listener(struct uroce_listener *listener, const struct sockaddr_un *address,
	      const struct uroce_daemon_conf *conf)
{
	bool is_on_demand = conf->exit_when_idle && *real_port(conf) == '\0';

	for (int tries = 1;; tries++) {
		int error = uroce_listener_open(listener, address, conf->group, is_on_demand);

		if (error != EADDRINUSE || is_on_demand || tries == LOCK_TRIES)
			return error;
		usleep(LOCK_RETRY_US);
	}
}

int
uroce_daemon_run(const struct uroce_daemon_conf *conf)
{
	/* Static, because threads that are blocked in a copy may outlast this call. */
	static struct control control;
	struct uroce_daemon *daemon = &control.daemon;
	struct uroce_listener listener;
	struct sockaddr_un address;
	int error;

	daemon->conf = conf;
	if ((error = check_network(conf)) != 0 || (error = uroce_socket_address(&address)) != 0 ||
	    (error = open_listener(&listener, &address, conf)) != 0 ||
	    (error = start(&control, &listener)) != 0)
		return error;
	uroce_listener_set_port(&listener, real_port(conf));
	for (unsigned int i = 0; i < daemon->port_count; i++)
		conf->on_ready(daemon->ports[i].engine, conf->ports[i].engine.port,
			       address.sun_path);
	serve(&control);
	return drop_clients(&control) ? stop(daemon) : 0;
}
