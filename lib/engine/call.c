/* SPDX-License-Identifier: BSD-3-Clause */

/* Getting a context's commands to the lcore that owns it. */
#include <sched.h>
#include <time.h>

#include "engine/worker.h"
#include "host/local.h"

#define PATIENCE_SECONDS 5

static void
execute(struct uroce_worker *worker, struct uroce_host *host, const struct uroce_command *command,
	struct uroce_reply *reply)
{
	struct uroce_engine *engine = worker->engine;
	bool was_open = host->context != NULL;

	uroce_worker_follow_link(worker);
	uroce_lane_execute(worker->lane, host, command, reply);
	/* The ACK that a destroyed QP owed, in case this is the program's last call for a while. */
	uroce_worker_send(worker);
	if (was_open != (host->context != NULL))
		engine->contexts += was_open ? -1 : 1;
}

void
uroce_worker_serve_call(struct uroce_worker *worker)
{
	/* The caller may have given up meanwhile. */
	struct uroce_call *call =
		atomic_exchange_explicit(&worker->call, NULL, memory_order_acquire);

	if (call != NULL) {
		execute(worker, call->host, call->command, call->reply);
		atomic_store_explicit(&call->done, true, memory_order_release);
	}
}

static time_t
seconds_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec;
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
	time_t give_up = seconds_now() + PATIENCE_SECONDS;
	bool posted = false;

	while (!atomic_load_explicit(&call->done, memory_order_acquire)) {
		posted = posted || replace_call(worker, NULL, call);
		/* The caller may be a worker too, and the other may be waiting for it. The daemon's
		 * never is. */
		if (!call->host->holds_first_lane) {
			if (seconds_now() > give_up &&
			    (!posted || replace_call(worker, call, NULL)))
				return false;
			uroce_engine_poll(worker->engine);
		}
		sched_yield();
	}
	return true;
}

void
uroce_worker_call(struct uroce_worker *worker, struct uroce_host *host,
		  const struct uroce_command *command, struct uroce_reply *reply)
{
	struct uroce_call call = {.host = host, .command = command, .reply = reply};

	if (uroce_worker_self(worker->engine) == worker) {
		execute(worker, host, command, reply);
	} else if (!call_across(worker, &call)) {
		reply->error = ETIMEDOUT;
		snprintf(reply->reason, sizeof(reply->reason),
			 "lcore %u has not called uroce_engine_poll() for %d seconds",
			 worker->lcore, PATIENCE_SECONDS);
	}
}

static void
run(void *owner, struct uroce_host *host, const struct uroce_command *command,
    struct uroce_reply *reply)
{
	uroce_worker_call(owner, host, command, reply);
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
