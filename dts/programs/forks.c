/* SPDX-License-Identifier: BSD-3-Clause */

/* fork() while other threads are inside the libraries. */
#include "common.h"

#define CHILDREN 60

static atomic_bool stopping;
static struct end busy, idle;
static struct rdma_event_channel *busy_channel, *idle_channel;
static struct rdma_cm_id *ids[2];
static struct ibv_qp *failed_qps[4];
static struct ibv_srq *srq;

static int
use_ids(void)
{
	while (!stopping) {
		start_resolving(create_id(busy_channel), cm_host, 1, PATIENCE * 1000);
		destroy_id(await_event(busy_channel, RDMA_CM_EVENT_ADDR_RESOLVED));
	}
	return 0;
}

/* This needs nothing of the daemon, and so spends most of its time in the library. */
static int
list_devices(void)
{
	while (!stopping)
		rdma_free_devices(rdma_get_devices(NULL));
	return 0;
}

static int
use_contexts(void)
{
	while (!stopping)
		REQUIRE(ibv_close_device(open_device()) == 0);
	return 0;
}

static int
use_qp(void)
{
	while (!stopping) {
		struct ibv_mr *mr = register_memory(busy.pd, busy.mr->addr, 64);

		REQUIRE(ibv_req_notify_cq(busy.cq, 0) == 0);
		check_write(busy.qp, mr);
		take_cq_event(busy.channel);
		REQUIRE(ibv_dereg_mr(mr) == 0);
	}
	return 0;
}

static void
fork_among_threads(void (*child)(void))
{
	struct call calls[] = {{use_ids}, {list_devices}, {use_contexts}, {use_qp}};

	busy = open_looped_end();
	busy_channel = create_event_channel();
	for (size_t i = 0; i < DIM(calls); i++)
		start_call(&calls[i]);
	for (int i = 0; i < CHILDREN; i++)
		run_in_child(child);
	stopping = true;
	for (size_t i = 0; i < DIM(calls); i++)
		finish_call(&calls[i]);
}

static void
use_both_libraries(void)
{
	struct rdma_event_channel *channel = create_event_channel();
	struct ibv_pd *pd = ibv_alloc_pd(open_device());

	REQUIRE(pd != NULL);
	register_memory(pd, map_pages(MIB), MIB);
	start_resolving(create_id(channel), cm_host, 1, PATIENCE * 1000);
	destroy_id(await_event(channel, RDMA_CM_EVENT_ADDR_RESOLVED));
}

static void
child_opens_its_own(void)
{
	fork_among_threads(use_both_libraries);
}

/* What a program's exit handlers and destructors would do. */
static void
clean_up(void)
{
	for (size_t i = 0; i < DIM(ids); i++)
		destroy_id(ids[i]);
	rdma_destroy_event_channel(idle_channel);
	for (size_t i = 0; i < DIM(failed_qps); i++)
		REQUIRE(ibv_destroy_qp(failed_qps[i]) == 0);
	REQUIRE(ibv_destroy_srq(srq) == 0);
	close_end(&idle);
	close_end(&busy);
}

/* Of each kind of event, the parent has one unacknowledged and one unread. */
static void
child_cleans_up(void)
{
	struct ibv_async_event async_event;
	struct rdma_cm_event *cm_event;
	struct ibv_cq *cq;

	idle = open_looped_end();
	idle_channel = create_event_channel();
	srq = create_srq(idle.pd);
	for (int i = 0; i < 2; i++) {
		failed_qps[i] = raise_async_event(srq, idle.cq);
		failed_qps[2 + i] = raise_cq_event(idle.pd, idle.cq);
		ids[i] = start_resolving(create_id(idle_channel), cm_host, 1, PATIENCE * 1000);
		await_readable(idle_channel->fd);
	}
	REQUIRE(ibv_get_async_event(idle.context, &async_event) == 0);
	REQUIRE(ibv_get_cq_event(idle.channel, &cq, &(void *){NULL}) == 0);
	cm_event = take_cm_event(idle_channel, RDMA_CM_EVENT_ADDR_RESOLVED);

	fork_among_threads(clean_up);

	ibv_ack_async_event(&async_event);
	ibv_ack_cq_events(cq, 1);
	REQUIRE(rdma_ack_cm_event(cm_event) == 0);
	REQUIRE(is_readable(idle.context->async_fd) &&
		take_async_event(idle.context) == failed_qps[1]);
	REQUIRE(is_readable(idle.channel->fd) && take_cq_event(idle.channel) == idle.cq);
	REQUIRE(is_readable(idle_channel->fd) &&
		await_event(idle_channel, RDMA_CM_EVENT_ADDR_RESOLVED) == ids[1]);
	check_write(idle.qp, idle.mr);
	clean_up();
}

int
main(int argc, char **argv)
{
	static const struct job jobs[] = {{"child_opens_its_own", child_opens_its_own},
					  {"child_cleans_up", child_cleans_up}};

	return run_job(argc, argv, jobs, DIM(jobs));
}
