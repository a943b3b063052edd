/* SPDX-License-Identifier: BSD-3-Clause */

/* Contexts on an embedded engine, whose commands must run on the lcore that owns them. */
#include <sched.h>

#include "engine/engine.h"
#include "host/local.h"
#include "loop/call.h"

#define TIMEOUT_SECONDS 5

struct command_call {
	struct uroce_engine *engine;
	struct uroce_process *process;
	const struct uroce_command *command;
	struct uroce_reply *reply;
};

static void
execute(struct uroce_loop *loop, void *arg)
{
	const struct command_call *call = arg;
	bool was_open = call->process->context != NULL;

	uroce_loop_update_link(loop);
	uroce_lane_execute(loop->lane, call->process, call->command, call->reply);
	/* A destroyed QP may owe an ACK, and the program may not poll again for a long time. */
	uroce_loop_flush(loop, uroce_engine_now(call->engine));
	if (was_open != (call->process->context != NULL))
		call->engine->contexts += was_open ? -1 : 1;
}

/* The waiting thread may be another of the engine's lcores, with a call of its own to serve. */
static void
poll_and_yield(void *engine)
{
	uroce_engine_poll(engine);
	sched_yield();
}

static void
run_command(void *owner, struct uroce_process *process, const struct uroce_command *command,
	    struct uroce_reply *reply)
{
	struct uroce_engine_lcore *lcore = owner;
	struct command_call call = {lcore->engine, process, command, reply};

	if (uroce_engine_self(lcore->engine) == lcore) {
		execute(&lcore->loop, &call);
	} else if (!uroce_loop_call_with(&lcore->loop, execute, &call,
					 TIMEOUT_SECONDS * UROCE_SECOND, poll_and_yield,
					 lcore->engine)) {
		reply->error = ETIMEDOUT;
		snprintf(reply->reason, sizeof(reply->reason),
			 "lcore %u has not called uroce_engine_poll() for %d seconds", lcore->id,
			 TIMEOUT_SECONDS);
	}
}

static bool
poll_engine(void *owner)
{
	return uroce_engine_poll(((struct uroce_engine_lcore *)owner)->engine) != 0;
}

struct ibv_context *
uroce_engine_open(struct uroce_engine *engine, unsigned int index)
{
	if (index >= engine->lcore_count)
		return uroce_fail_null(EINVAL, "lcore index %u is outside the engine's 0 to %u",
				       index, engine->lcore_count - 1);
	return uroce_local_open(run_command, poll_engine, &engine->lcores[index], NULL);
}
