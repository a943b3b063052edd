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

#include "daemon/lanes.h"
#include "daemon/listener.h"
#include "host/memfd.h"
#include "host/random.h"
#include "loop/clock.h"

#define IDLE_EXIT_NS UROCE_SECOND
/* How long a daemon that is shutting down waits for suspended contexts. */
#define SHUTDOWN_WAIT_NS UROCE_SECOND
#define EVENTS_AT_ONCE 32
/* So many of the connection manager's ids take about a megabyte. */
#define IDS_FREED_PER_TRIM 1024

struct control {
	struct uroce_daemon daemon;
	struct uroce_listener listener;
	cpu_set_t cpus; /* that the process may use */
	int signals;
	/* Closed for a moment when there is no other, to refuse a program with a reason. */
	int spare_fd;
	uint32_t most_ids; /* of the connection manager, since memory was last given back */
	bool signalled;
};

static void
accept_client(struct control *control)
{
	const int flags = SOCK_CLOEXEC | SOCK_NONBLOCK;
	int socket = accept4(control->listener.socket, NULL, NULL, flags);

	if (socket >= 0) {
		uroce_client_accept(&control->daemon, socket);
	} else if (errno == EMFILE) {
		close(control->spare_fd);
		uroce_client_refuse(accept4(control->listener.socket, NULL, NULL, flags));
		control->spare_fd = fcntl(control->signals, F_DUPFD_CLOEXEC, 0);
	}
}

static void
queue_control_packets(struct uroce_loop *loop, void *gsi)
{
	uroce_gsi_flush(gsi, loop->lane);
}

/* A burst of connections leaves megabytes of ids in time-wait, and malloc would keep that peak. */
static void
give_back_memory(struct control *control)
{
	uint32_t ids = control->daemon.gsi->cm.ids.count;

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
	uint64_t wait_ns;

	daemon->now_ns = uroce_system_ns(CLOCK_MONOTONIC);
	uroce_gsi_advance(daemon->gsi, daemon->now_ns, daemon->engine->port->mtu);
	/*
	 * Serving one client never frees another, so the later events stay valid. An event with no
	 * data is from `tasks_fd`, and only wakes us.
	 */
	for (int i = 0; i < count; i++) {
		void *source = events[i].data.ptr;

		if (source == &control->signals)
			control->signalled = true;
		else if (source == &control->listener)
			accept_client(control);
		else if (source == &daemon->address_watch)
			uroce_addresses_follow(daemon);
		else if (source != NULL)
			uroce_client_serve(source);
	}
	uroce_tasks_run(daemon);
	give_back_memory(control);
	until_ns = uroce_clients_advance(daemon);
	if (uroce_gsi_has_output(daemon->gsi))
		uroce_lcore_call(daemon->lcores, queue_control_packets, daemon->gsi);
	if (count > 0)
		uroce_spin_start(&daemon->spin);
	wait_ns = uroce_sysfs_advance(daemon);
	until_ns = UROCE_MIN(until_ns, wait_ns);
	wait_ns = uroce_wheel_deadline(&daemon->gsi->cm.wheel);
	return UROCE_MIN(until_ns, wait_ns);
}

static void
serve(struct control *control)
{
	struct uroce_daemon *daemon = &control->daemon;
	uint64_t until_ns = UROCE_NEVER, idle_at_ns = UROCE_NEVER;

	daemon->now_ns = uroce_system_ns(CLOCK_MONOTONIC);
	while (!control->signalled && !uroce_port_has_failed(daemon->engine->port)) {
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
	struct uroce_client *client, *next;

	epoll_ctl(daemon->control_epoll, EPOLL_CTL_DEL, control->signals, NULL);
	while (daemon->client_count != 0 &&
	       (until_ns <= daemon->now_ns || daemon->now_ns < give_up_ns)) {
		for (client = LIST_FIRST(&daemon->clients); client != NULL; client = next) {
			next = LIST_NEXT(client, link);
			if (client->kind != UROCE_CLIENT_PROBING && !client->disconnected) {
				uroce_client_drop(client);
				until_ns = 0;
			}
		}
		until_ns = serve_once(control, UROCE_MIN(until_ns, give_up_ns));
	}
	return daemon->client_count == 0;
}

static bool
watch(struct control *control, int fd, uint32_t events, void *data)
{
	return epoll_ctl(control->daemon.control_epoll, EPOLL_CTL_ADD, fd,
			 &(struct epoll_event){events, {data}}) == 0;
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
	daemon->status = uroce_memfd_create(sizeof(*daemon->status), false, &daemon->status_fd);
	if (daemon->status == NULL ||
	    !watch(control, control->signals, EPOLLIN, &control->signals) ||
	    !watch(control, control->listener.socket, EPOLLIN, &control->listener) ||
	    !watch(control, daemon->tasks_fd, EPOLLIN | EPOLLET, NULL))
		return uroce_fail(errno, "cannot prepare the daemon: %s", strerror(errno));
	daemon->status->shares_cpus = daemon->conf->shares_cpus;
	daemon->status->instance =
		(uint64_t)uroce_system_random(NULL) << 32 | uroce_system_random(NULL);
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
start_engine(struct control *control)
{
	struct uroce_daemon *daemon = &control->daemon;
	struct uroce_engine_conf conf = daemon->conf->engine;
	unsigned int lcores[RTE_MAX_LCORE] = {rte_get_main_lcore()}, lcore;
	int error;

	conf.lcores = lcores;
	conf.lcore_count = 1;
	RTE_LCORE_FOREACH_WORKER(lcore)
		lcores[conf.lcore_count++] = lcore;
	conf.polled_by_program = true;
	/* Each suspended batch keeps the mbufs that it was receiving or building. */
	daemon->engine =
		uroce_engine_create_with_spare(&conf, UROCE_MAX_SUSPENDED * UROCE_IMPAIRED_BURST);
	if (daemon->engine == NULL ||
	    (daemon->gsi = uroce_gsi_create(daemon->engine->device)) == NULL)
		return errno;
	uroce_users_init(daemon);
	become_control_thread(control);
	error = uroce_addresses_start(daemon);
	if (error == 0)
		error = uroce_sysfs_open(daemon, control->listener.address.sun_path);
	if (error == 0)
		error = uroce_lanes_open(daemon);
	if (error == 0)
		error = uroce_lcores_start(daemon);
	return error != 0 ? error : uroce_watchdog_start(daemon);
}

static int
stop_engine(struct uroce_daemon *daemon)
{
	const char *why = uroce_port_failure(daemon->engine->port);
	struct uroce_failure failure;
	struct uroce_user *user;
	int error;

	uroce_failure_keep(&failure, why != NULL ? uroce_fail(ENODEV, "%s", why) : 0);
	uroce_lcores_stop(daemon);
	uroce_watchdog_stop(daemon);
	if (daemon->lanes != NULL)
		uroce_shm_wire_unlink_all(&daemon->lanes->wire);
	uroce_tasks_run(daemon);
	uroce_gsi_destroy(daemon->gsi);
	while ((user = LIST_FIRST(&daemon->users)) != NULL) {
		LIST_REMOVE(user, link);
		free(user);
	}
	for (unsigned int i = 0; i < daemon->engine->lcore_count; i++)
		daemon->engine->device->lanes[i].pass_mad = NULL;
	error = uroce_engine_destroy(daemon->engine);
	uroce_lanes_close(daemon);
	return failure.error != 0 ? uroce_failure_raise(&failure) : error;
}

int
uroce_daemon_run(const struct uroce_daemon_conf *conf)
{
	/* Static, because threads that are blocked in a copy may outlast this call. */
	static struct control control;
	struct uroce_daemon *daemon = &control.daemon;
	bool is_local = uroce_port_driver(conf->engine.port) == &uroce_driver_local;
	int error = uroce_listener_open(&control.listener, conf->group,
					conf->exit_when_idle && is_local);

	if (error != 0)
		return error;
	daemon->conf = conf;
	if ((error = prepare(&control)) != 0 ||
	    (error = uroce_eal_init_for(conf->engine.port, conf->lcores, conf->eal_options)) != 0 ||
	    (error = start_engine(&control)) != 0) {
		uroce_listener_close(&control.listener, false);
		return error;
	}
	uroce_listener_set_port(&control.listener, is_local ? "" : conf->engine.port);
	conf->on_ready(daemon->engine, conf->engine.port, control.listener.address.sun_path);
	serve(&control);
	uroce_sysfs_close(daemon);
	uroce_listener_close(&control.listener, !uroce_port_has_failed(daemon->engine->port));
	return drop_clients(&control) ? stop_engine(daemon) : 0;
}
