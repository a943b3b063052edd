/* SPDX-License-Identifier: BSD-3-Clause */

/* The daemon's loop: polling while there is work, and sleeping when there is none. */
#include "engine/daemon.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "engine/client.h"
#include "engine/listener.h"
#include "host/memfd.h"

#define SOCKET_CHECK_NS (100 * UROCE_US) /* while busy */
#define LONGEST_NAP_NS (8 * UROCE_MS)	 /* on a port that cannot wake us */
#define SHORTEST_NAP_NS (20 * UROCE_US)
#define IDLE_EXIT_NS UROCE_SECOND
#define SLOW_YIELD_NS (300 * UROCE_US)
#define NO_YIELDING_NS (250 * UROCE_MS)

struct loop {
	struct uroce_daemon daemon;
	const struct uroce_daemon_conf *conf;
	struct uroce_socket listener;
	int signals;
	int spare_fd; /* given up for a moment, to turn a program away */
	bool stopping;
	uint64_t worked_ns;
	uint64_t yielded_ns; /* when the last pass ended in a yield; else 0 */
	uint64_t sleepy_until_ns;
	uint64_t used_ns; /* when it last had a client */
};

static uint64_t
now_ns(const struct loop *loop)
{
	return loop->daemon.engine->workers[0].lane->transport.now_ns;
}

static void
accept_client(struct loop *loop)
{
	const int flags = SOCK_CLOEXEC | SOCK_NONBLOCK;
	int socket = accept4(loop->listener.socket, NULL, NULL, flags);

	if (socket >= 0) {
		uroce_client_accept(&loop->daemon, socket);
	} else if (errno == EMFILE) {
		close(loop->spare_fd);
		uroce_client_turn_away(accept4(loop->listener.socket, NULL, NULL, flags));
		loop->spare_fd = fcntl(loop->signals, F_DUPFD_CLOEXEC, 0);
	}
}

/* What the program posted before its command goes out first, as it would have from an RNIC. */
static void
serve_client(struct loop *loop, struct uroce_client *client)
{
	uroce_engine_poll(loop->daemon.engine);
	uroce_client_serve(client);
}

static void
serve_events(struct loop *loop, uint64_t wait_ns)
{
	struct epoll_event events[32];
	int timeout_ms = wait_ns == UROCE_NEVER ? -1 : (int)(wait_ns / UROCE_MS);
	int count;

	/* epoll cannot wait for less than a millisecond. */
	if (wait_ns != 0 && timeout_ms == 0)
		ppoll(&(struct pollfd){loop->daemon.epoll, POLLIN, 0}, 1,
		      &(struct timespec){0, (long)wait_ns}, NULL);
	count = epoll_wait(loop->daemon.epoll, events, UROCE_DIM(events), timeout_ms);
	atomic_store_explicit(&loop->daemon.status->asleep, false, memory_order_relaxed);

	/* An event with no data is a wake-up, and has done its job. */
	for (int i = 0; i < count; i++) {
		void *source = events[i].data.ptr;
		if (source == &loop->signals)
			loop->stopping = true;
		else if (source == &loop->listener)
			accept_client(loop);
		else if (source != NULL)
			serve_client(loop, source);
	}
}

static uint64_t
time_to_sleep(const struct loop *loop)
{
	const struct uroce_engine *engine = loop->daemon.engine;
	uint64_t now = now_ns(loop), until_ns = uroce_lane_deadline(engine->workers[0].lane);

	/* The longer the wire has been quiet, the longer the nap. */
	if ((engine->port->queues != 0 && engine->port->driver->receive == NULL) ||
	    engine->workers[0].to_wire.count != 0)
		until_ns = UROCE_MIN(until_ns,
				     now + UROCE_MIN(SHORTEST_NAP_NS + (now - loop->worked_ns) / 8,
						     LONGEST_NAP_NS));
	if (loop->conf->exit_when_idle && loop->daemon.client_count == 0)
		until_ns = UROCE_MIN(until_ns, loop->used_ns + IDLE_EXIT_NS);
	return until_ns == UROCE_NEVER ? UROCE_NEVER : until_ns - UROCE_MIN(until_ns, now);
}

static bool
make_pass(struct loop *loop)
{
	const struct uroce_worker *worker = &loop->daemon.engine->workers[0];
	bool worked = uroce_engine_poll(loop->daemon.engine) != 0;

	if (loop->yielded_ns != 0 && now_ns(loop) - loop->yielded_ns > SLOW_YIELD_NS)
		loop->sleepy_until_ns = now_ns(loop) + NO_YIELDING_NS;
	loop->yielded_ns = 0;
	if (worked)
		loop->worked_ns = now_ns(loop);
	/* What waits for a full port is looked at again after a nap. */
	return worked || (worker->to_wire.count == 0 && uroce_lane_has_output(worker->lane));
}

/*
 * Whether to poll on with nothing to do. On a shared CPU that means yielding, which is quicker than
 * sleeping while the programs yield too. One that spins on memory keeps the CPU for a whole time
 * slice, and only waking from sleep takes it back; so after a slow yield there are none for a
 * while.
 */
static bool
lingers(struct loop *loop)
{
	uint64_t now = now_ns(loop);

	/* Other lcores hand frames over and take doorbells with no wake-up. */
	if (loop->daemon.engine->worker_count == 1 &&
	    (now - loop->worked_ns >= loop->conf->spin_us * UROCE_US ||
	     now < loop->sleepy_until_ns))
		return false;
	if (loop->conf->shares_cpus) {
		loop->yielded_ns = now;
		sched_yield();
	}
	return true;
}

static void
serve(struct loop *loop)
{
	uint64_t checked_ns = 0;

	make_pass(loop);
	loop->used_ns = now_ns(loop);
	for (bool had_clients = false; !loop->stopping;) {
		bool busy = make_pass(loop) || lingers(loop);

		if (had_clients)
			loop->used_ns = now_ns(loop);
		had_clients = loop->daemon.client_count != 0;
		if (!busy) {
			/* Pairs with remote_wake(): we see the doorbell, or the program sees this.
			 */
			atomic_store_explicit(&loop->daemon.status->asleep, true,
					      memory_order_relaxed);
			atomic_thread_fence(memory_order_seq_cst);
			serve_events(loop, make_pass(loop) ? 0 : time_to_sleep(loop));
		} else if (now_ns(loop) - checked_ns > SOCKET_CHECK_NS) {
			serve_events(loop, 0);
			checked_ns = now_ns(loop);
		}
		if (loop->conf->exit_when_idle && !had_clients && loop->daemon.client_count == 0 &&
		    now_ns(loop) - loop->used_ns >= IDLE_EXIT_NS)
			break;
	}
}

/* Before DPDK starts its threads, which inherit the signal mask. */
static int
prepare(struct loop *loop)
{
	struct uroce_daemon *daemon = &loop->daemon;
	struct rlimit files;
	sigset_t stops;

	/* A client's event pipe may have lost its reader. */
	signal(SIGPIPE, SIG_IGN);
	sigemptyset(&stops);
	sigaddset(&stops, SIGINT);
	sigaddset(&stops, SIGTERM);
	sigprocmask(SIG_BLOCK, &stops, NULL);
	if (getrlimit(RLIMIT_NOFILE, &files) == 0)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});

	loop->signals = signalfd(-1, &stops, SFD_CLOEXEC);
	loop->spare_fd = fcntl(loop->signals, F_DUPFD_CLOEXEC, 0);
	daemon->descriptor_limit = getdtablesize();
	daemon->epoll = epoll_create1(EPOLL_CLOEXEC);
	daemon->status = uroce_memfd_create(sizeof(*daemon->status), false, &daemon->status_fd);
	if (daemon->status == NULL ||
	    epoll_ctl(daemon->epoll, EPOLL_CTL_ADD, loop->signals,
		      &(struct epoll_event){EPOLLIN, {&loop->signals}}) != 0 ||
	    epoll_ctl(daemon->epoll, EPOLL_CTL_ADD, loop->listener.socket,
		      &(struct epoll_event){EPOLLIN, {&loop->listener}}) != 0)
		return uroce_fail(errno, "cannot prepare the daemon: %s", strerror(errno));
	daemon->status->shares_cpus = loop->conf->shares_cpus;
	return 0;
}

static int
start_engine(struct loop *loop)
{
	struct uroce_engine_conf conf = loop->conf->engine;
	unsigned int lcores[RTE_MAX_LCORE] = {rte_get_main_lcore()}, lcore;
	const struct uroce_port *port;

	conf.lcores = lcores;
	conf.lcore_count = 1;
	RTE_LCORE_FOREACH_WORKER(lcore)
		lcores[conf.lcore_count++] = lcore;
	conf.yield_when_idle = conf.lcore_count > 1 && loop->conf->shares_cpus;
	loop->daemon.engine = uroce_engine_create(&conf);
	if (loop->daemon.engine == NULL)
		return errno;
	if (epoll_ctl(loop->daemon.epoll, EPOLL_CTL_ADD, loop->daemon.engine->wake_fd,
		      &(struct epoll_event){EPOLLIN | EPOLLET, {NULL}}) != 0)
		return uroce_fail(EMFILE, "the daemon has too few descriptors: raise 'ulimit -n'");
	port = loop->daemon.engine->port;
	for (unsigned int i = 0; conf.lcore_count == 1 && i < port->wake_count; i++)
		epoll_ctl(loop->daemon.epoll, EPOLL_CTL_ADD, port->wake_fds[i],
			  &(struct epoll_event){EPOLLIN | EPOLLET, {NULL}});
	return 0;
}

int
uroce_daemon_run(const struct uroce_daemon_conf *conf)
{
	struct loop loop = {.conf = conf};
	int error = uroce_socket_open(&loop.listener, conf->group);

	if (error != 0)
		return error;
	if ((error = prepare(&loop)) == 0 &&
	    (error = uroce_eal_init_for(conf->engine.port, conf->lcores, conf->eal_options)) == 0 &&
	    (error = start_engine(&loop)) == 0) {
		conf->on_ready(loop.daemon.engine, conf->engine.port,
			       loop.listener.address.sun_path);
		serve(&loop);
	}
	uroce_socket_close(&loop.listener);
	while (!LIST_EMPTY(&loop.daemon.clients))
		uroce_client_drop(LIST_FIRST(&loop.daemon.clients));
	return error != 0 ? error : uroce_engine_destroy(loop.daemon.engine);
}
