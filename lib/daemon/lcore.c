/* SPDX-License-Identifier: BSD-3-Clause */

/* An lcore's thread: it makes passes while there is work, and sleeps when there is none. */
#include <poll.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "daemon/lanes.h"
#include "engine/log.h"

/* A nap is a short sleep, for when no descriptor would wake us. */
#define LONGEST_NAP_NS (8 * UROCE_MS) /* after a long silence */
#define SHORTEST_NAP_NS (20 * UROCE_US)
/* After a yield that takes longer than the first, the lcore does not yield for the second. */
#define SLOW_YIELD_NS (300 * UROCE_US)
#define NO_YIELDING_NS (250 * UROCE_MS)

struct mad_task {
	struct uroce_task task;
	const struct uroce_tenant *tenant;
	struct uroce_cm_message message;
};

struct log_task {
	struct uroce_task task;
	struct uroce_log_line line;
};

static void
give_mad_to_cm(struct uroce_daemon *daemon, struct uroce_task *task)
{
	const struct mad_task *mad = (struct mad_task *)task;

	uroce_cm_input(&mad->tenant->gsi->cm, &mad->message);
	daemon->mads_waiting--;
	free(task);
}

static bool
pass_mad(void *arg, const struct uroce_vf *vf, const struct uroce_cm_message *message)
{
	struct uroce_lcore *lcore = arg;
	struct mad_task *mad =
		lcore->daemon->mads_waiting < UROCE_MAX_MADS_WAITING ? malloc(sizeof(*mad)) : NULL;

	if (mad == NULL)
		return false;
	*mad = (struct mad_task){{lcore->mads, give_mad_to_cm},
				 vf != NULL ? vf->owner : lcore->daemon->tenants_by_index[0],
				 *message};
	lcore->mads = &mad->task;
	lcore->daemon->mads_waiting++;
	return true;
}

static void
write_line(struct uroce_daemon *daemon, struct uroce_task *task)
{
	uroce_log_write(&((struct log_task *)task)->line);
	free(task);
}

/* The lane's `on_failure`. Writing the log can block, so the control thread does that. */
static void
log_failure(void *owner, const struct uroce_core_qp *qp)
{
	struct uroce_lcore *lcore = owner;
	struct uroce_log_line line;
	struct log_task *log;

	if (!uroce_log_compose(lcore->engine_lcore, qp, &line) ||
	    (log = malloc(sizeof(*log))) == NULL)
		return;
	*log = (struct log_task){{NULL, write_line}, line};
	uroce_tasks_post(lcore->daemon, &log->task);
}

static uint64_t
now_ns(const struct uroce_lcore *lcore)
{
	return uroce_loop_now(lcore->loop);
}

void
uroce_lcore_wake(struct uroce_lcore *lcore)
{
	/*
	 * Pairs with the fence in sleep_if_idle(). Either the lcore sees what the caller has
	 * stored, or we see that it is asleep.
	 */
	atomic_thread_fence(memory_order_seq_cst);
	if (atomic_load_explicit(lcore->asleep, memory_order_relaxed))
		eventfd_write(lcore->wake_fd, 1);
}

/* Wakes the other lcores for the frames that this one has left them. */
static void
wake_for_handovers(const struct uroce_lcore *lcore)
{
	/* As in uroce_lcore_wake(). */
	atomic_thread_fence(memory_order_seq_cst);
	for (unsigned int i = 0; i < lcore->loop->lane_count; i++) {
		const struct uroce_lcore *other = &lcore->port->lcores[i];

		/* Clearing the flag saves a system call in each pass until it is awake. */
		if (atomic_load_explicit(other->asleep, memory_order_relaxed) &&
		    uroce_port_wire_has_frames_for(lcore->wire, i) &&
		    atomic_exchange(other->asleep, false))
			eventfd_write(other->wake_fd, 1);
	}
}

void
uroce_lcore_call(struct uroce_lcore *lcore, uroce_call_fn *run, void *arg)
{
	struct uroce_call call = {run, arg};

	lcore->call = &call;
	uroce_lcore_wake(lcore);
	for (uroce_spin_start(&lcore->daemon->spin); uroce_spin_again(&lcore->daemon->spin);)
		if (sem_trywait(&lcore->called) == 0)
			return;
	while (sem_wait(&lcore->called) != 0)
		;
}

/* Returns whether there is more to do at once. */
static bool
make_pass(struct uroce_lcore *lcore)
{
	struct uroce_loop *loop = lcore->loop;
	/*
	 * Read before the pass, so that what a program posted before its command is sent before the
	 * command runs, as on an RNIC.
	 */
	bool was_called = atomic_load_explicit(&lcore->call, memory_order_acquire) != NULL;
	uint32_t epoch = lcore->wire->link_epoch;
	bool worked = uroce_engine_pass(lcore->engine_lcore) != 0;
	struct uroce_call *call;

	if (loop->lane_count > 1)
		wake_for_handovers(lcore);
	if (lcore->mads != NULL) {
		uroce_tasks_post(lcore->daemon, lcore->mads);
		lcore->mads = NULL;
	}
	call = was_called ? atomic_exchange(&lcore->call, NULL) : NULL;
	if (call != NULL)
		call->run(loop, call->arg);
	/* The lanes in programs must know what the call has changed by the time that it returns. */
	if (lcore->port->lanes != NULL)
		worked |= uroce_lanes_watch(lcore->port->lanes) != 0;
	if (call != NULL) {
		sem_post(&lcore->called);
		worked = true;
	}
	/* The control thread looks for the port's failure whenever it is woken. */
	if (epoch != lcore->wire->link_epoch || uroce_port_has_failed(lcore->wire->port))
		eventfd_write(lcore->daemon->tasks_fd, 1);

	if (lcore->yielded_ns != 0 && now_ns(lcore) - lcore->yielded_ns > SLOW_YIELD_NS)
		lcore->no_yield_until_ns = now_ns(lcore) + NO_YIELDING_NS;
	lcore->yielded_ns = 0;
	if (worked)
		lcore->worked_ns = now_ns(lcore);
	/* Frames that wait for a full port do not count. They are tried again after a nap. */
	return worked || (uroce_loop_may_build(loop) && uroce_lane_has_output(loop->lane));
}

/*
 * Whether to keep polling although there is nothing to do.
 *
 * On a shared CPU that means yielding, which is quicker than sleeping as long as the programs yield
 * too. A program that spins on memory keeps the CPU for a whole time slice, and only a thread that
 * wakes from sleep can take it back. So after a slow yield, the lcore sleeps instead for a while.
 */
static bool
keeps_polling(struct uroce_lcore *lcore)
{
	const struct uroce_daemon_conf *conf = lcore->daemon->conf;
	uint64_t now = now_ns(lcore);

	if (now - lcore->worked_ns >= conf->spin_us * UROCE_US || now < lcore->no_yield_until_ns)
		return false;
	if (conf->shares_cpus) {
		lcore->yielded_ns = now;
		sched_yield();
	}
	return true;
}

static uint64_t
wake_up_time(const struct uroce_lcore *lcore)
{
	const struct uroce_loop *loop = lcore->loop;
	struct uroce_port *port = lcore->wire->port;
	uint64_t now = now_ns(lcore), until_ns = uroce_lane_deadline(loop->lane);
	/* The longer the wire has been quiet, the longer the nap. */
	uint64_t nap_ns = UROCE_MIN(SHORTEST_NAP_NS + (now - lcore->worked_ns) / 8, LONGEST_NAP_NS);
	uint64_t others_ns[] = {
		uroce_pipeline_deadline(loop),
		lcore->port->subnet != NULL ? uroce_daemon_subnet_deadline(lcore->port)
					    : uroce_lab_deadline(lcore->port),
		lcore->port->lanes != NULL ? uroce_shm_deadline(&lcore->port->lanes->wire)
					   : UROCE_NEVER};

	for (size_t i = 0; i < UROCE_DIM(others_ns); i++)
		until_ns = UROCE_MIN(until_ns, others_ns[i]);
	if ((port->queues != 0 && !port->driver->wakes_lcore) || loop->to_wire.count != 0 ||
	    loop->handovers_waiting != 0 || uroce_port_has_unsent(port, lcore->wire->index))
		return UROCE_MIN(until_ns, now + nap_ns);
	return until_ns;
}

/* Every descriptor in the set is edge-triggered, and is never read. */
static void
sleep_for(int epoll, uint64_t wait_ns)
{
	int timeout_ms = wait_ns == UROCE_NEVER ? -1 : (int)(wait_ns / UROCE_MS);
	struct epoll_event events[32];

	/* epoll cannot wait for less than a millisecond. */
	if (timeout_ms == 0)
		ppoll(&(struct pollfd){epoll, POLLIN, 0}, 1, &(struct timespec){0, (long)wait_ns},
		      NULL);
	epoll_wait(epoll, events, UROCE_DIM(events), timeout_ms);
}

static void
sleep_if_idle(struct uroce_lcore *lcore)
{
	struct uroce_daemon *daemon = lcore->daemon;
	uint64_t until_ns;

	/*
	 * Pairs with wake_daemon() in lib/verbs. Either the pass below sees the doorbell,
	 * or the program sees this flag and wakes us.
	 */
	atomic_store_explicit(lcore->asleep, true, memory_order_relaxed);
	atomic_thread_fence(memory_order_seq_cst);
	/* If the pass is taken over, the other thread clears the flag, and we must not sleep. */
	if (!make_pass(lcore) && *lcore->asleep && lcore->returning == 0 &&
	    (lcore->port->lanes == NULL || uroce_lanes_listen(lcore->port->lanes)) &&
	    !daemon->stopping && (until_ns = wake_up_time(lcore)) > now_ns(lcore)) {
		lcore->loop->asleep_until_ns = until_ns;
		sleep_for(lcore->sleep_epoll,
			  until_ns == UROCE_NEVER ? UROCE_NEVER : until_ns - now_ns(lcore));
	}
	atomic_store_explicit(lcore->asleep, false, memory_order_relaxed);
}

void
uroce_lcore_run(struct uroce_lcore *lcore)
{
	/* Mempool caches are chosen by lcore id. EAL's own thread with this id stays idle. */
	RTE_PER_LCORE(_lcore_id) = lcore->engine_lcore->id;
	pthread_setname_np(pthread_self(), "uroce-lcore");
	lcore->thread = gettid();
	*lcore->asleep = false;
	while (!atomic_load_explicit(&lcore->daemon->stopping, memory_order_relaxed)) {
		if (!make_pass(lcore) && !keeps_polling(lcore))
			sleep_if_idle(lcore);
		if (uroce_lcore_hand_back(lcore))
			return;
	}
	sem_post(&lcore->stopped);
}

int
uroce_lcore_spawn(struct uroce_lcore *lcore, void *(*routine)(void *lcore))
{
	rte_cpuset_t cpus = rte_lcore_cpuset(lcore->engine_lcore->id);
	pthread_attr_t attr;
	pthread_t thread;
	int error;

	pthread_attr_init(&attr);
	pthread_attr_setdetachstate(&attr, PTHREAD_CREATE_DETACHED);
	pthread_attr_setaffinity_np(&attr, sizeof(cpus), &cpus);
	error = pthread_create(&thread, &attr, routine, lcore);
	pthread_attr_destroy(&attr);
	return error;
}

static void *
run_from_the_start(void *lcore)
{
	uroce_lcore_run(lcore);
	return NULL;
}

static int
watch_wakes(struct uroce_lcore *lcore)
{
	const struct uroce_port *port = lcore->wire->port;
	struct epoll_event edge = {EPOLLIN | EPOLLET};

	lcore->sleep_epoll = epoll_create1(EPOLL_CLOEXEC);
	lcore->loop->wake_fd = lcore->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (epoll_ctl(lcore->sleep_epoll, EPOLL_CTL_ADD, lcore->wake_fd, &edge) != 0)
		return uroce_fail(EMFILE, "the daemon has too few descriptors: raise 'ulimit -n'");
	for (unsigned int i = 0; i < port->wake_count; i++)
		if (i + 1 == port->wake_count || i % port->queues == lcore->wire->index)
			epoll_ctl(lcore->sleep_epoll, EPOLL_CTL_ADD, port->wake_fds[i], &edge);
	return 0;
}

static int
init_lcore(struct uroce_daemon_port *port, unsigned int index)
{
	struct uroce_engine *engine = port->engine;
	struct uroce_lcore *lcore = &port->lcores[index];
	struct uroce_lane *lane = &engine->device->lanes[index];

	lcore->daemon = port->daemon;
	lcore->port = port;
	lcore->engine_lcore = &engine->lcores[index];
	lcore->loop = &engine->lcores[index].loop;
	lcore->wire = &engine->wires[index];
	lcore->asleep = &port->status->asleep[index];
	lane->core.on_failure = log_failure;
	lane->core.owner = lcore;
	lane->core.isolates_contexts = true;
	lane->pass_mad = pass_mad;
	lane->pass_mad_arg = lcore;
	TAILQ_INIT(&lcore->suspended);
	sem_init(&lcore->called, false, 0);
	sem_init(&lcore->stopped, false, 0);
	return watch_wakes(lcore);
}

int
uroce_lcores_start(struct uroce_daemon *daemon)
{
	int error = 0;

	/* An lcore may wake any other as soon as it runs. */
	for (struct uroce_daemon_port *port = daemon->ports;
	     port < daemon->ports + daemon->port_count; port++)
		for (unsigned int i = 0; error == 0 && i < port->engine->lcore_count; i++)
			error = init_lcore(port, i);
	for (unsigned int i = 0; error == 0 && i < daemon->lcore_count; i++) {
		struct uroce_lcore *lcore = &daemon->lcores[i];

		error = uroce_lcore_spawn(lcore, run_from_the_start);
		lcore->started = error == 0;
		if (error != 0)
			uroce_set_error(error, "cannot start a thread: %s", strerror(error));
	}
	return error;
}

void
uroce_lcores_stop(struct uroce_daemon *daemon)
{
	daemon->stopping = true;
	for (struct uroce_lcore *lcore = daemon->lcores;
	     lcore < daemon->lcores + UROCE_MAX_LANES && lcore->started; lcore++) {
		uroce_lcore_wake(lcore);
		while (sem_wait(&lcore->stopped) != 0)
			;
	}
}
