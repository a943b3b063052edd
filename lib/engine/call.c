/* SPDX-License-Identifier: BSD-3-Clause */

/* Getting a context's commands, and other threads' errands, to the lcore that they are for. */
#include <sched.h>
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

#include "engine/worker.h"
#include "host/local.h"

#define PATIENCE_SECONDS 5

#define ERRAND_PATIENCE_NS UROCE_SECOND
#define ERRAND_NAP_US 20

struct order {
	struct uroce_process *process;
	const struct uroce_command *command;
	struct uroce_reply *reply;
};

static void
execute(struct uroce_worker *worker, void *arg)
{
	const struct order *order = arg;
	struct uroce_process *process = order->process;
	struct uroce_engine *engine = worker->engine;
	bool was_open = process->context != NULL;

	uroce_worker_follow_link(worker);
	uroce_lane_execute(worker->lane, process, order->command, order->reply);
	/* The ACK that a destroyed QP owed, in case this is the program's last call for a while. */
	uroce_worker_send(worker);
	if (was_open != (process->context != NULL))
		engine->contexts += was_open ? -1 : 1;
}

void
uroce_worker_serve_call(struct uroce_worker *worker)
{
	/* The caller may have given up meanwhile. */
	struct uroce_call *call =
		atomic_exchange_explicit(&worker->call, NULL, memory_order_acquire);

	if (call != NULL) {
		call->run(worker, call->arg);
		atomic_store_explicit(&call->done, true, memory_order_release);
	}
}

static uint64_t
now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * UROCE_SECOND + now.tv_nsec;
}

static bool
replace_call(struct uroce_worker *worker, struct uroce_call *expected, struct uroce_call *call)
{
	return atomic_compare_exchange_strong(&worker->call, &expected, call);
}

/* False if the worker did not take the call in time. */
static bool
call_across(struct uroce_worker *worker, struct uroce_call *call)
{
	uint64_t give_up_ns = now_ns() + PATIENCE_SECONDS * UROCE_SECOND;
	bool posted = false;

	while (!atomic_load_explicit(&call->done, memory_order_acquire)) {
		posted = posted || replace_call(worker, NULL, call);
		if (now_ns() > give_up_ns && (!posted || replace_call(worker, call, NULL)))
			return false;
		/* The caller may be a worker too, and the other may be waiting for it. */
		uroce_engine_poll(worker->engine);
		sched_yield();
	}
	return true;
}

bool
uroce_worker_ask(struct uroce_worker *worker, uroce_errand_fn *run, void *arg)
{
	uint64_t give_up_ns = now_ns() + ERRAND_PATIENCE_NS;
	struct uroce_engine *engine = worker->engine;
	struct uroce_call call = {run, arg};
	bool posted = false;

	while (!atomic_load_explicit(&call.done, memory_order_acquire)) {
		if (!posted && (posted = replace_call(worker, NULL, &call)) && engine->wake_fd >= 0)
			eventfd_write(engine->wake_fd, 1);
		if ((now_ns() > give_up_ns || engine->stopping) &&
		    (!posted || replace_call(worker, &call, NULL)))
			return false;
		/* This thread may share the worker's CPU. */
		usleep(ERRAND_NAP_US);
	}
	return true;
}

/* Runs a command on the worker, from any thread. */
static void
run(void *owner, struct uroce_process *process, const struct uroce_command *command,
    struct uroce_reply *reply)
{
	struct uroce_worker *worker = owner;
	struct order order = {process, command, reply};

	if (uroce_worker_self(worker->engine) == worker) {
		execute(worker, &order);
	} else if (!call_across(worker, &(struct uroce_call){execute, &order})) {
		reply->error = ETIMEDOUT;
		snprintf(reply->reason, sizeof(reply->reason),
			 "lcore %u has not called uroce_engine_poll() for %d seconds",
			 worker->lcore, PATIENCE_SECONDS);
	}
}

/* With nothing to do, the caller may sleep for a moment. */
static bool
pump(void *owner)
{
	return uroce_engine_poll(((struct uroce_worker *)owner)->engine) != 0;
}

struct ibv_context *
uroce_engine_open(struct uroce_engine *engine, unsigned int index)
{
	if (index >= engine->worker_count)
		return uroce_fail_null(EINVAL, "lcore index %u is outside the engine's 0 to %u",
				       index, engine->worker_count - 1);
	return uroce_local_open(run, pump, &engine->workers[index], NULL);
}
