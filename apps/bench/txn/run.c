/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Runs a workload. Each thread has a worker, and each of the worker's fibers is a terminal: in
 * TPC-C's sense, a client that runs one transaction after another.
 */
#include <math.h>
#include <pthread.h>
#include <rte_launch.h>
#include <stdatomic.h>

#include "bench/measure/timing.h"
#include "bench/txn/command.h"

/*
 * After a conflict, a terminal waits for a random time. The upper limit doubles with each conflict.
 */
#define FIRST_BACKOFF_NS (2 * UROCE_US)
#define MAX_DOUBLINGS 9

struct terminal {
	struct thread *thread;
	uint32_t number;
};

struct thread {
	struct thread_group *group;
	pthread_t id;
	struct uroce_fabric *fabric;
	struct uroce_txn_worker *worker;
	uint64_t now_ns, end_ns;
	struct terminal terminals[UROCE_TXN_MAX_INFLIGHT];

	struct uroce_failure failure;
	struct uroce_txn_worker_stats stats;
	uint64_t start_ns;
	int64_t sum_delta;
	const char *violation;
	struct histogram latencies;
};

struct thread_group {
	struct txn_client *client;
	const struct txn_run *run;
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

/* Runs one transaction until it has committed or rolled back, or the run has ended. */
static void
transact(struct thread *thread, const struct attempt *inputs, struct uroce_rng *rng)
{
	const struct txn_run *run = thread->group->run;
	int protocol = run->protocol == TXN_MIXED ? (int)uroce_rng_below(rng, TXN_PROTOCOLS)
						  : run->protocol;
	uint64_t start_ns = thread->now_ns;

	for (uint32_t conflicts = 0; continues(thread); conflicts++) {
		struct attempt attempt = *inputs;
		uint64_t limit_ns = FIRST_BACKOFF_NS << UROCE_MIN(conflicts, MAX_DOUBLINGS);
		int error;

		attempt.txn = uroce_txn_begin(thread->worker, protocol);
		run->workload->run(&attempt);
		error = attempt.rolls_back ? uroce_txn_abort(attempt.txn)
					   : uroce_txn_commit(attempt.txn);
		if (error == 0 && !attempt.rolls_back) {
			histogram_add(&thread->latencies, thread->now_ns - start_ns);
			thread->sum_delta += attempt.sum_delta;
			thread->violation =
				attempt.violation != NULL ? attempt.violation : thread->violation;
		}
		if (error != 0 && error != EAGAIN)
			fail(thread, error);
		if (error != EAGAIN)
			return;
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
	struct attempt inputs = {.tables = uroce_txn_worker_schema(thread->worker)->tables,
				 run->is_contended,
				 terminal->number};

	while (continues(thread)) {
		inputs.rng.state = uroce_rng_next(&seeds);
		transact(thread, &inputs, &chance);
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
}

static void
work(struct thread *thread)
{
	struct thread_group *group = thread->group;
	uint32_t inflight = group->client->conf.inflight;
	struct uroce_txn_worker_stats before;

	group->ready++;
	if (thread->worker == NULL)
		return;
	await_count(thread, &group->ready);
	before = *uroce_txn_worker_stats(thread->worker);
	thread->start_ns = thread->now_ns = clock_ns();
	thread->end_ns = thread->start_ns + (uint64_t)(group->run->seconds * 1e9);
	for (uint32_t i = 0; i < inflight; i++) {
		thread->terminals[i] =
			(struct terminal){thread, (thread - group->threads) * inflight + i};
		if (uroce_txn_spawn(thread->worker, run_terminal, &thread->terminals[i]) != 0)
			fail(thread, ENOMEM);
	}
	while (uroce_txn_worker_poll(thread->worker) != 0) {
		thread->fabric->progress(thread->fabric);
		thread->now_ns = clock_ns();
	}
	thread->stats = *uroce_txn_worker_stats(thread->worker);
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

static int
sum_up(struct thread_group *group, struct result *result, int64_t *sum_delta)
{
	struct histogram *latencies = &group->threads[0].latencies;
	double conflicts = 0, round_trips = 0, doorbells = 0, commits;
	uint64_t start_ns = UINT64_MAX, end_ns = 0;

	*result = result_empty();
	*sum_delta = 0;
	for (struct thread *thread = group->threads;
	     thread < group->threads + group->client->threads; thread++) {
		if (thread->failure.error != 0)
			return uroce_failure_raise(&thread->failure);
		if (thread != group->threads)
			histogram_merge(latencies, &thread->latencies);
		start_ns = UROCE_MIN(start_ns, thread->start_ns);
		end_ns = UROCE_MAX(end_ns, thread->now_ns);
		conflicts += (double)thread->stats.conflicts;
		round_trips += (double)thread->stats.round_trips;
		doorbells += (double)thread->stats.doorbells;
		result->messages += thread->stats.commits;
		*sum_delta += thread->sum_delta;
		result->violation =
			thread->violation != NULL ? thread->violation : result->violation;
	}
	commits = (double)result->messages;
	result->seconds = (double)(end_ns - start_ns) / 1e9;
	result->metrics[METRIC_KTPS] = commits / result->seconds / 1e3;
	result->metrics[METRIC_ABORT_RATE] = conflicts / (conflicts + commits);
	if (result->messages != 0) {
		histogram_report(latencies, 1, result);
		result->metrics[METRIC_ROUND_TRIPS] = round_trips / commits;
		result->metrics[METRIC_DOORBELLS] = doorbells / commits;
	}
	return 0;
}

int
txn_run(struct txn_client *client, const struct txn_run *run, struct result *result,
	int64_t *sum_delta)
{
	struct thread_group *group =
		calloc(1, sizeof(*group) + client->threads * sizeof(*group->threads));
	int error;

	if (group == NULL)
		return uroce_fail(ENOMEM, "no memory for the threads");
	group->client = client;
	group->run = run;
	group->threads[0].group = group;
	group->threads[0].fabric = client->fabric;
	for (uint32_t i = 1; i < client->threads; i++)
		group->threads[i].group = group;
	create_worker(group->threads);
	if (!group->has_failed)
		run_threads(group);
	error = sum_up(group, result, sum_delta);
	free(group);
	return error;
}
