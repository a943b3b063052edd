/* SPDX-License-Identifier: BSD-3-Clause */

/* A thread that is blocked in the call that the argument names. */
#include <signal.h>

#include "common.h"

enum wait {
	ASYNC_EVENT,
	CQ_EVENT,
	CM_EVENT,
};

static enum wait kind;
static struct end end;
static struct rdma_event_channel *channel;

static int
wait_for_event(void)
{
	if (kind == ASYNC_EVENT)
		return ibv_get_async_event(end.context, &(struct ibv_async_event){0});
	if (kind == CQ_EVENT)
		return ibv_get_cq_event(end.channel, &(struct ibv_cq *){NULL}, &(void *){NULL});
	return rdma_get_cm_event(channel, &(struct rdma_cm_event *){NULL});
}

static struct call waiter = {wait_for_event};

static void
start_waiter(void)
{
	static const char *const calls[] = {[ASYNC_EVENT] = "ibv_get_async_event",
					    [CQ_EVENT] = "ibv_get_cq_event",
					    [CM_EVENT] = "rdma_get_cm_event"};

	kind = choose(argument, calls, DIM(calls));
	end = open_end();
	channel = create_event_channel();
	start_call(&waiter);
	REQUIRE(falls_asleep(&waiter));
}

/* New objects take the old ones' descriptors and memory, and their events are not the waiter's. */
static void
require_undisturbed(void)
{
	struct ibv_qp *qp;
	struct end next;

	REQUIRE(falls_asleep(&waiter));
	next = open_end();
	qp = raise_async_event(create_srq(next.pd), next.cq);
	raise_cq_event(next.pd, next.cq);
	check_cm();
	REQUIRE(take_async_event(next.context) == qp && take_cq_event(next.channel) == next.cq);
	REQUIRE(falls_asleep(&waiter));
}

/* As on Linux. Many programs clean up and exit with such a thread still there. */
static void
destroyed_in_turn(void)
{
	start_waiter();
	rdma_destroy_event_channel(channel);
	close_end(&end);
	require_undisturbed();
}

static void
closed_at_once(void)
{
	start_waiter();
	REQUIRE(ibv_close_device(end.context) == 0);
	require_undisturbed();
}

static void
ignore(int number)
{
}

static void
signal_waiter(int flags)
{
	const struct sigaction action = {.sa_handler = ignore, .sa_flags = flags};

	REQUIRE(sigaction(SIGUSR2, &action, NULL) == 0 &&
		pthread_kill(waiter.thread, SIGUSR2) == 0);
}

static void
interrupted(void)
{
	start_waiter();
	signal_waiter(SA_RESTART);
	REQUIRE(falls_asleep(&waiter));
	signal_waiter(0);
	REQUIRE(finish_call(&waiter) == -1 && errno == EINTR);

	/* The next wait is as good as the first. */
	start_call(&waiter);
	REQUIRE(falls_asleep(&waiter));
	raise_async_event(create_srq(end.pd), end.cq);
	raise_cq_event(end.pd, end.cq);
	start_resolving(create_id(channel), cm_host, 1, PATIENCE * 1000);
	REQUIRE(finish_call(&waiter) == 0);
}

int
main(int argc, char **argv)
{
	static const struct job jobs[] = {
		{"destroyed_in_turn", destroyed_in_turn},
		{"closed_at_once", closed_at_once},
		{"interrupted", interrupted},
	};

	return run_job(argc, argv, jobs, DIM(jobs));
}
