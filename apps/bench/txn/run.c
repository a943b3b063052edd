/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Runs a workload. Each thread has a worker, and each of the worker's fibers is a terminal: in
 * TPC-C's sense, a client that runs one transaction after another.
 */
#include <math.h>
#include <pthread.h>
#include <rte_launch.h>
#include <stdatomic.h>
#include <time.h>

#include "bench/measure/timing.h"
#include "bench/txn/command.h"

/*
 * After a conflict, a terminal waits for a random time. The upper limit doubles with each conflict.
 */
#define FIRST_BACKOFF_NS (2 * UROCE_US)
#define MAX_DOUBLINGS 9

#define VIOLATION_SIZE 72

/* The data of a call, which another process may run. */
struct call {
	struct uroce_rng rng;
	uint64_t second;
	uint32_t terminal;
	int64_t sum_delta;
	char violation[VIOLATION_SIZE];
};

struct terminal {
	struct thread *thread;
	uint32_t number;
};

struct thread {
	struct thread_group *group;
	pthread_t id;
	struct uroce_fabric *fabric;
	struct uroce_txn_worker *worker;
	uint64_t now_ns, end_ns, second;
	struct terminal terminals[UROCE_TXN_MAX_INFLIGHT];

	struct uroce_failure failure;
	struct uroce_txn_worker_stats stats;
	uint64_t start_ns, commits, conflicts, reader_commits, reader_conflicts;
	uint64_t last_commit_ns, longest_gap_ns;
	bool has_failed_over;
	/* Of the seconds that have passed whole: their number, and the times to their last plans.
	 */
	uint64_t seconds, second_ns, plans, planned_ns, settling_ns;
	int64_t sum_delta;
	char violation[VIOLATION_SIZE];
	struct histogram latencies;
};

struct thread_group {
	struct txn_client *client;
	const struct txn_run *run;
	struct txn_effect *effect;
	_Atomic uint32_t ready, ended;
	_Atomic bool has_failed;
	struct thread threads[];
};

static void
fail(struct thread *thread, int error)
{
	if (!atomic_exchange(&thread->group->has_failed, true))
		uroce_failure_keep(&thread->failure, error);
}

static bool
continues(const struct thread *thread)
{
	return thread->now_ns < thread->end_ns &&
	       !atomic_load_explicit(&thread->group->has_failed, memory_order_relaxed);
}

static bool
run_call(void *arg, struct uroce_txn *txn, void *data, uint32_t len)
{
	const struct thread *thread = arg;
	const struct txn_run *run = thread->group->run;
	struct call *call = data;
	struct attempt attempt = {txn,
				  uroce_txn_worker_schema(thread->worker)->tables,
				  run->is_contended,
				  call->terminal,
				  call->rng,
				  call->second};

	run->workload->run(&attempt);
	if (thread->group->client->kill_after_seconds != 0)
		ledger_count(&attempt, run->workload->table_count);
	call->sum_delta = attempt.sum_delta;
	if (attempt.violation != NULL)
		strncpy(call->violation, attempt.violation, VIOLATION_SIZE - 1);
	return !attempt.rolls_back;
}

static void
note_commit(struct thread *thread, const struct call *call, uint64_t start_ns)
{
	histogram_add(&thread->latencies, thread->now_ns - start_ns);
	thread->commits++;
	thread->sum_delta += call->sum_delta;
	thread->group->effect->acknowledged[call->terminal]++;
	thread->longest_gap_ns =
		UROCE_MAX(thread->longest_gap_ns, thread->now_ns - thread->last_commit_ns);
	thread->last_commit_ns = thread->now_ns;
	if (call->violation[0] != '\0')
		memcpy(thread->violation, call->violation, VIOLATION_SIZE - 1);
}

/* Runs one transaction until it has committed or rolled back, or the run has ended. */
static void
transact(struct thread *thread, struct call *call, struct uroce_rng *rng)
{
	const struct txn_run *run = thread->group->run;
	int protocol = run->protocol == TXN_MIXED ? (int)uroce_rng_below(rng, UROCE_TXN_FASST + 1)
						  : run->protocol;
	bool is_reader = run->workload->is_reader != NULL &&
			 run->workload->is_reader(&(struct uroce_rng){call->rng.state});
	uint64_t start_ns = thread->now_ns;

	for (uint32_t conflicts = 0; continues(thread); conflicts++) {
		uint64_t limit_ns = FIRST_BACKOFF_NS << UROCE_MIN(conflicts, MAX_DOUBLINGS);
		int error = uroce_txn_call(thread->worker, protocol, call, sizeof(*call));

		if (error == 0)
			note_commit(thread, call, start_ns);
		thread->reader_commits += is_reader && error == 0;
		/* ECONNRESET means that another client has died while it ran the call. */
		if (error == 0 || error == ECANCELED || error == ECONNRESET)
			return;
		if (error != EAGAIN && error != ESTALE) {
			fail(thread, error);
			return;
		}
		thread->conflicts++;
		thread->reader_conflicts += is_reader;
		for (uint64_t until_ns = thread->now_ns + uroce_rng_below(rng, limit_ns);
		     thread->now_ns < until_ns;)
			uroce_txn_yield(thread->worker);
	}
}

static void
run_terminal(void *arg)
{
	const struct terminal *terminal = arg;
	struct thread *thread = terminal->thread;
	const struct txn_run *run = thread->group->run;
	struct uroce_rng seeds = {run->seed << 16 | terminal->number}, chance = {~seeds.state};
	struct call call = {.terminal = terminal->number};

	while (continues(thread)) {
		call.rng.state = uroce_rng_next(&seeds);
		call.second = thread->second;
		call.violation[0] = '\0';
		transact(thread, &call, &chance);
	}
}

static void
log_commit(void *history, const struct uroce_txn_access *accesses, uint32_t count)
{
	flockfile(history);
	for (const struct uroce_txn_access *access = accesses; access < accesses + count; access++)
		fprintf(history, "%c:%u:%" PRIu64 ":%" PRIu64 "%c", access->is_written ? 'w' : 'r',
			access->table, access->key, access->version,
			access + 1 < accesses + count ? ' ' : '\n');
	funlockfile(history);
}

/*
 * Waits until all threads are counted. It polls meanwhile, to keep this thread's sessions alive,
 * and because other lcores may send through the first thread's queue.
 */
static void
await_count(struct thread *thread, const _Atomic uint32_t *count)
{
	for (; *count < thread->group->client->threads; thread->fabric->progress(thread->fabric))
		if (thread->worker != NULL)
			uroce_txn_worker_poll(thread->worker);
}

static void
create_worker(struct thread *thread)
{
	struct thread_group *group = thread->group;
	struct uroce_txn_worker_conf conf = group->client->conf;

	conf.sibling = group->threads[0].worker;
	conf.on_commit = group->client->history != NULL ? log_commit : NULL;
	conf.arg = group->client->history;
	if (thread->fabric == NULL ||
	    (thread->worker = txn_create_worker(thread->fabric, &conf, group->run->workload)) ==
		    NULL)
		fail(thread, errno);
	else
		uroce_txn_set_procedure(thread->worker, run_call, thread);
}

/* Keeps the time, and does what depends on it. */
static void
tick(struct thread *thread, const struct uroce_txn_worker_stats *stats)
{
	const struct txn_client *client = thread->group->client;
	uint64_t second = time(NULL);

	thread->now_ns = clock_ns();
	if (client->kill_after_seconds != 0 &&
	    (double)(thread->now_ns - thread->start_ns) >= client->kill_after_seconds * 1e9)
		*client->must_kill = true;
	if (stats->plans != thread->plans)
		thread->planned_ns = thread->now_ns;
	thread->plans = stats->plans;
	if (second == thread->second)
		return;
	if (thread->second_ns != 0) {
		thread->seconds++;
		thread->settling_ns +=
			UROCE_MAX(thread->planned_ns, thread->second_ns) - thread->second_ns;
	}
	thread->second_ns = thread->now_ns;
	thread->second = second;
}

static void
work(struct thread *thread)
{
	struct thread_group *group = thread->group;
	uint32_t inflight = group->client->conf.inflight;
	const struct uroce_txn_worker_stats *stats;
	struct uroce_txn_worker_stats before;

	group->ready++;
	if (thread->worker == NULL)
		return;
	await_count(thread, &group->ready);
	before = *(stats = uroce_txn_worker_stats(thread->worker));
	thread->start_ns = thread->last_commit_ns = thread->now_ns = clock_ns();
	thread->second = time(NULL);
	thread->end_ns = thread->start_ns + (uint64_t)(group->run->seconds * 1e9);
	for (uint32_t i = 0; i < inflight; i++) {
		thread->terminals[i] =
			(struct terminal){thread, (thread - group->threads) * inflight + i};
		if (uroce_txn_spawn(thread->worker, run_terminal, &thread->terminals[i]) != 0)
			fail(thread, ENOMEM);
	}
	while (uroce_txn_worker_poll(thread->worker) != 0) {
		thread->fabric->progress(thread->fabric);
		tick(thread, stats);
	}
	thread->stats = *uroce_txn_worker_stats(thread->worker);
	thread->has_failed_over = stats->configuration != before.configuration;
	thread->longest_gap_ns =
		UROCE_MAX(thread->longest_gap_ns, thread->now_ns - thread->last_commit_ns);
	thread->stats.doorbells -= before.doorbells;
	uroce_txn_worker_destroy(thread->worker);
	thread->worker = NULL;
}

static int
run_lcore(void *arg)
{
	struct thread *thread = arg;
	struct thread_group *group = thread->group;

	thread->fabric = backend_open_fabric(&group->client->backend, thread - group->threads);
	create_worker(thread);
	work(thread);
	if (thread->fabric != NULL)
		backend_close_fabric(&group->client->backend, thread->fabric);
	group->ended++;
	return 0;
}

static void *
run_pthread(void *thread)
{
	run_lcore(thread);
	return NULL;
}

static void
run_threads(struct thread_group *group)
{
	const struct backend *backend = &group->client->backend;
	struct thread *first = group->threads;

	for (uint32_t i = 1; i < group->client->threads; i++) {
		struct thread *thread = &group->threads[i];

		if ((backend->engine != NULL
			     ? rte_eal_remote_launch(run_lcore, thread, backend->lcores[i])
			     : pthread_create(&thread->id, NULL, run_pthread, thread)) != 0)
			exit(cli_failure("cannot start thread %u", i));
	}
	work(first);
	group->ended++;
	await_count(first, &group->ended);
	for (uint32_t i = 1; i < group->client->threads; i++) {
		if (backend->engine != NULL)
			rte_eal_wait_lcore(backend->lcores[i]);
		else
			pthread_join(group->threads[i].id, NULL);
	}
}

/* Adds a thread's figures to those of the first. */
static void
add_thread(struct thread *total, const struct thread *thread)
{
	histogram_merge(&total->latencies, &thread->latencies);
	total->start_ns = UROCE_MIN(total->start_ns, thread->start_ns);
	total->now_ns = UROCE_MAX(total->now_ns, thread->now_ns);
	total->longest_gap_ns = UROCE_MAX(total->longest_gap_ns, thread->longest_gap_ns);
	total->commits += thread->commits;
	total->conflicts += thread->conflicts;
	total->reader_commits += thread->reader_commits;
	total->reader_conflicts += thread->reader_conflicts;
	total->stats.round_trips += thread->stats.round_trips;
	total->stats.doorbells += thread->stats.doorbells;
	total->stats.atomics += thread->stats.atomics;
	total->stats.lock_requests += thread->stats.lock_requests;
	total->sum_delta += thread->sum_delta;
	if (thread->violation[0] != '\0')
		memcpy(total->violation, thread->violation, VIOLATION_SIZE);
}

/* NaN if `whole` is 0. */
static double
ratio(uint64_t part, uint64_t whole)
{
	return whole != 0 ? (double)part / (double)whole : NAN;
}

static int
sum_up(struct thread_group *group, struct result *result)
{
	static char violation[VIOLATION_SIZE];
	struct thread *total = group->threads;
	double *metrics = result->metrics;

	for (struct thread *thread = group->threads;
	     thread < group->threads + group->client->threads; thread++) {
		if (thread->failure.error != 0)
			return uroce_failure_raise(&thread->failure);
		if (thread != total)
			add_thread(total, thread);
	}
	*result = result_empty();
	group->effect->sum_delta = total->sum_delta;
	if (total->violation[0] != '\0')
		result->violation = memcpy(violation, total->violation, VIOLATION_SIZE);
	result->messages = total->commits;
	result->seconds = (double)(total->now_ns - total->start_ns) / 1e9;
	if (total->commits != 0)
		histogram_report(&total->latencies, 1, result);
	metrics[METRIC_KTPS] = (double)total->commits / result->seconds / 1e3;
	metrics[METRIC_ABORT_RATE] = ratio(total->conflicts, total->conflicts + total->commits);
	metrics[METRIC_READER_ABORT_RATE] =
		ratio(total->reader_conflicts, total->reader_conflicts + total->reader_commits);
	metrics[METRIC_ROUND_TRIPS] = ratio(total->stats.round_trips, total->commits);
	metrics[METRIC_DOORBELLS] = ratio(total->stats.doorbells, total->commits);
	metrics[METRIC_ATOMICS] = ratio(total->stats.atomics, total->commits);
	metrics[METRIC_LOCK_REQUESTS] = ratio(total->stats.lock_requests, total->commits);
	if (total->plans != 0 && group->run->workload == &hotspot_workload)
		metrics[METRIC_SETTLE_MS] = ratio(total->settling_ns, total->seconds) / 1e6;
	if (total->has_failed_over)
		metrics[METRIC_FAILOVER_MS] = (double)total->longest_gap_ns / 1e6;
	return 0;
}

int
txn_run(struct txn_client *client, const struct txn_run *run, struct result *result,
	struct txn_effect *effect)
{
	struct thread_group *group =
		calloc(1, sizeof(*group) + client->threads * sizeof(*group->threads));
	int error;

	if (group == NULL)
		return uroce_fail(ENOMEM, "no memory for the threads");
	group->client = client;
	group->run = run;
	group->effect = effect;
	group->threads[0].group = group;
	group->threads[0].fabric = client->fabric;
	for (uint32_t i = 1; i < client->threads; i++)
		group->threads[i].group = group;
	create_worker(group->threads);
	if (!group->has_failed)
		run_threads(group);
	error = sum_up(group, result);
	free(group);
	return error;
}
