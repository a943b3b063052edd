/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The connection manager across a restart of the daemon. The job says "ready" when the daemon is
 * to end, and "removed" when it waits to hear that another has started.
 */
#include <sys/epoll.h>

#include "common.h"

static struct rdma_event_channel *watched, *unwatched;
static struct rdma_cm_id *ids[6];
static int epoll;

static void
await_epoll(void)
{
	struct epoll_event event;

	REQUIRE(epoll_wait(epoll, &event, 1, -1) == 1 && event.events == EPOLLIN);
}

/* Ids in every state, three on each channel. */
static void
create_ids(void)
{
	struct connection connection;

	ids[0] = create_id(watched);
	ids[1] = start_listening(create_id(watched), 1);
	connection = establish(create_id(unwatched), ids[1]);
	ids[2] = connection.server;
	ids[3] = connection.client;
	ids[4] = start_resolving(create_id(unwatched), cm_host, 1, PATIENCE * 1000);
	await_event(unwatched, RDMA_CM_EVENT_ADDR_RESOLVED);
	ids[5] = start_listening(create_id(unwatched), 1);
}

/* A daemon that ends in good order may disconnect first. */
static void
take_removals(struct rdma_event_channel *channel)
{
	for (size_t removed = 0; removed < DIM(ids) / 2;) {
		struct rdma_cm_event *event;

		if (channel == watched)
			await_epoll();
		REQUIRE(rdma_get_cm_event(channel, &event) == 0);
		REQUIRE(event->id->channel == channel && event->id->context == NULL);
		if (event->event != RDMA_CM_EVENT_DISCONNECTED) {
			REQUIRE(event->event == RDMA_CM_EVENT_DEVICE_REMOVAL);
			event->id->context = channel;
			removed++;
		}
		REQUIRE(rdma_ack_cm_event(event) == 0);
	}
}

static void
require_quiet(void)
{
	REQUIRE(!is_readable(watched->fd) && !is_readable(unwatched->fd));
	REQUIRE(epoll_wait(epoll, &(struct epoll_event){0}, 1, 0) == 0);
}

static void
use_old_channels(void)
{
	struct rdma_cm_id *listener = start_listening(create_id(watched), 1),
			  *client = request_connection(create_id(unwatched),
						       rdma_get_src_port(listener), NULL),
			  *server;

	await_epoll();
	server = accept_request(listener, NULL);
	REQUIRE(await_event(unwatched, RDMA_CM_EVENT_ESTABLISHED) == client);
	await_epoll();
	REQUIRE(await_event(watched, RDMA_CM_EVENT_ESTABLISHED) == server);
	/* The old daemon's ids are destroyed late, and must take no new one with them. */
	for (size_t i = 1; i < DIM(ids); i += 2)
		destroy_id(ids[i]);
	check_connection((struct connection){client, server});
	require_quiet();
	disconnect((struct connection){client, server});
	destroy_id(client);
	destroy_id(server);
	destroy_id(listener);
}

static void
outlives(void)
{
	watched = create_event_channel();
	unwatched = create_event_channel();
	REQUIRE((epoll = epoll_create1(0)) >= 0);
	REQUIRE(epoll_ctl(epoll, EPOLL_CTL_ADD, watched->fd, &(struct epoll_event){EPOLLIN}) == 0);
	for (int restarts = atoi(argument); restarts > 0; restarts--) {
		create_ids();
		tell("ready");
		take_removals(watched);
		take_removals(unwatched);
		require_quiet();
		for (size_t i = 0; i < DIM(ids); i += 2)
			destroy_id(ids[i]);
		tell("removed");
		await_test();
		require_quiet();
		/* Either kind of channel may be the first to meet the new daemon. */
		if (restarts % 2 == 0)
			check_cm();
		use_old_channels();
		check_cm();
	}
}

int
main(int argc, char **argv)
{
	static const struct job jobs[] = {{"outlives", outlives}};

	return run_job(argc, argv, jobs, DIM(jobs));
}
