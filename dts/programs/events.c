/* SPDX-License-Identifier: BSD-3-Clause */

/* Completion and asynchronous events: none is lost, and their descriptors tell the truth. */
#include "common.h"

#define THOUSANDS 3000
#define MOST_UNREAD 1500

/* The argument is how many other channels the user holds meanwhile. */
static void
hold_channels(void)
{
	struct ibv_context *context = open_device();

	for (int i = atoi(argument); i > 0; i--)
		REQUIRE(ibv_create_comp_channel(context) != NULL);
}

static void
unread_completion_events(void)
{
	static struct ibv_cq *cqs[THOUSANDS];
	struct end end;

	hold_channels();
	end = open_end();
	for (int i = 0; i < THOUSANDS; i++)
		raise_cq_event(end.pd, cqs[i] = create_cq(end.context, 1, end.channel));
	for (int i = 0; i < THOUSANDS; i++) {
		await_readable(end.channel->fd);
		REQUIRE(take_cq_event(end.channel) == cqs[i]);
	}
	REQUIRE(!is_readable(end.channel->fd));
}

static void
unread_async_events(void)
{
	static struct ibv_qp *qps[THOUSANDS];
	struct ibv_srq *srq;
	struct end end;

	hold_channels();
	end = open_end();
	srq = create_srq(end.pd);
	for (int i = 0; i < THOUSANDS; i++)
		qps[i] = raise_async_event(srq, end.cq);
	for (int i = 0; i < THOUSANDS; i++) {
		await_readable(end.context->async_fd);
		REQUIRE(take_async_event(end.context) == qps[i]);
	}
	REQUIRE(!is_readable(end.context->async_fd));
}

static void
unread_cm_events(void)
{
	static struct rdma_cm_id *ids[THOUSANDS];
	struct rdma_event_channel *channel;

	hold_channels();
	channel = create_event_channel();
	for (int i = 0; i < THOUSANDS; i++)
		ids[i] = start_resolving(create_id(channel), cm_host, 1, PATIENCE * 1000);
	for (int i = 0; i < THOUSANDS; i++) {
		await_readable(channel->fd);
		await_event(channel, RDMA_CM_EVENT_ADDR_RESOLVED)->context = channel;
	}
	for (int i = 0; i < THOUSANDS; i++)
		REQUIRE(ids[i]->context == channel);
	REQUIRE(!is_readable(channel->fd));
}

/* The CQ has `count` events. If `survivor` is given, it has one amid them. */
static void
destroy_cq_with_events(const struct end *end, int count, struct ibv_cq *survivor)
{
	struct ibv_cq *cq = create_cq(end->context, 1, end->channel);

	for (int i = 0; i < count; i++) {
		REQUIRE(ibv_destroy_qp(raise_cq_event(end->pd, cq)) == 0);
		if (survivor != NULL && i == count / 2)
			raise_cq_event(end->pd, survivor);
	}
	await_readable(end->channel->fd);
	REQUIRE(ibv_destroy_cq(cq) == 0);
	if (survivor != NULL)
		REQUIRE(is_readable(end->channel->fd) && take_cq_event(end->channel) == survivor);
	REQUIRE(!is_readable(end->channel->fd));
	REQUIRE(ibv_get_cq_event(end->channel, &cq, &(void *){NULL}) == -1 && errno == EAGAIN);
}

static void
destroyed_cq(void)
{
	struct end end = open_end();

	set_nonblocking(end.channel->fd);
	destroy_cq_with_events(&end, 1, NULL);
	destroy_cq_with_events(&end, 2, end.cq);
	destroy_cq_with_events(&end, MOST_UNREAD, NULL);
	destroy_cq_with_events(&end, MOST_UNREAD, end.cq);
}

/* Each QP has an event. `survivor` is the index of one that is not destroyed, or -1. */
static void
destroy_qps_with_events(const struct end *end, int count, int survivor)
{
	static struct ibv_qp *qps[MOST_UNREAD];
	struct ibv_srq *srq = create_srq(end->pd);
	int fd = end->context->async_fd;

	for (int i = 0; i < count; i++)
		qps[i] = raise_async_event(srq, end->cq);
	await_readable(fd);
	for (int i = count; i-- > 0;)
		REQUIRE(is_readable(fd) && (i == survivor || ibv_destroy_qp(qps[i]) == 0));
	if (survivor >= 0)
		REQUIRE(is_readable(fd) && take_async_event(end->context) == qps[survivor]);
	REQUIRE(!is_readable(fd));
	REQUIRE(ibv_get_async_event(end->context, &(struct ibv_async_event){0}) == -1 &&
		errno == EAGAIN);
}

static void
destroyed_qp(void)
{
	struct end end = open_end();

	set_nonblocking(end.context->async_fd);
	destroy_qps_with_events(&end, 1, -1);
	destroy_qps_with_events(&end, 3, 1);
	destroy_qps_with_events(&end, MOST_UNREAD, -1);
	destroy_qps_with_events(&end, MOST_UNREAD, MOST_UNREAD / 2);
}

int
main(int argc, char **argv)
{
	static const struct job jobs[] = {
		{"unread_completion_events", unread_completion_events},
		{"unread_async_events", unread_async_events},
		{"unread_cm_events", unread_cm_events},
		{"destroyed_cq", destroyed_cq},
		{"destroyed_qp", destroyed_qp},
	};

	return run_job(argc, argv, jobs, DIM(jobs));
}
