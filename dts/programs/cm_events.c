/* SPDX-License-Identifier: BSD-3-Clause */

/* The connection manager's unread events, while their ids are destroyed or migrated. */
#include "common.h"

#define MOST_UNREAD 1500
/* Just under the largest backlog. */
#define MOST_REQUESTS 1010
#define FEW_UNREAD 200
#define ROUNDS 10

static struct rdma_event_channel *channel, *other_channel;
static struct rdma_cm_id *ids[MOST_UNREAD];
static int id_count;

static void
create_channels(void)
{
	channel = create_event_channel();
	other_channel = create_event_channel();
}

static void
require_quiet(struct rdma_event_channel *quiet)
{
	REQUIRE(!is_readable(quiet->fd));
	set_nonblocking(quiet->fd);
	REQUIRE(rdma_get_cm_event(quiet, &(struct rdma_cm_event *){NULL}) == -1 && errno == EAGAIN);
}

/* Makes ids whose context is their index. Each has ROUTE_RESOLVED unread, in that order. */
static void
resolve_routes(int count)
{
	for (intptr_t i = 0; i < count; i++) {
		ids[i] = start_resolving(create_id(channel), cm_host, 1, PATIENCE * 1000);
		ids[i]->context = (void *)i;
		await_readable(channel->fd);
		await_event(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	}
	for (int i = 0; i < count; i++)
		REQUIRE(rdma_resolve_route(ids[i], PATIENCE * 1000) == 0);
	id_count = count;
	await_cm_messages();
}

/* The same with servers' ids, each of which has ESTABLISHED and then DISCONNECTED unread. */
static void
end_connections(int count)
{
	struct rdma_cm_id *listener = start_listening(create_id(create_event_channel()), 1);
	struct rdma_event_channel *clients = create_event_channel();

	for (intptr_t i = 0; i < count; i++) {
		struct rdma_cm_id *client =
			request_connection(create_id(clients), rdma_get_src_port(listener), NULL);

		ids[i] = await_event(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST);
		ids[i]->context = (void *)i;
		give_qp(ids[i]);
		REQUIRE(rdma_migrate_id(ids[i], channel) == 0 && rdma_accept(ids[i], NULL) == 0);
		REQUIRE(rdma_disconnect(await_event(clients, RDMA_CM_EVENT_ESTABLISHED)) == 0);
		destroy_id(client);
	}
	id_count = count;
	await_cm_messages();
}

static int
destroy_odd_ids(void)
{
	for (int i = id_count - 1; i > 0; i -= 2)
		destroy_id(ids[i]);
	return 0;
}

/*
 * Each id has `types` unread. Those of the even ids must all come, and in order. On a slow machine
 * an early id's time-wait may have ended among them.
 */
static void
read_while_destroying(const enum rdma_cm_event_type *types, int type_count)
{
	struct call destroyer = {destroy_odd_ids};

	start_call(&destroyer);
	for (int taken = 0; taken < id_count / 2 * type_count; usleep(20)) {
		struct rdma_cm_event *event;

		REQUIRE(rdma_get_cm_event(channel, &event) == 0);
		if ((intptr_t)event->id->context % 2 == 0 &&
		    event->event != RDMA_CM_EVENT_TIMEWAIT_EXIT) {
			REQUIRE((intptr_t)event->id->context == taken / type_count * 2);
			REQUIRE(event->event == types[taken++ % type_count]);
		}
		REQUIRE(rdma_ack_cm_event(event) == 0);
	}
	finish_call(&destroyer);
	for (int i = 0; i < id_count; i += 2)
		destroy_id(ids[i]);
}

static void
order_of_ids(void)
{
	create_channels();
	for (int round = 0; round < ROUNDS; round++) {
		resolve_routes(round == 0 ? MOST_UNREAD : FEW_UNREAD);
		read_while_destroying((enum rdma_cm_event_type[]){RDMA_CM_EVENT_ROUTE_RESOLVED}, 1);
	}
}

static void
order_in_connections(void)
{
	create_channels();
	for (int round = 0; round < ROUNDS; round++) {
		end_connections(FEW_UNREAD / 2);
		read_while_destroying((enum rdma_cm_event_type[]){RDMA_CM_EVENT_ESTABLISHED,
								  RDMA_CM_EVENT_DISCONNECTED},
				      2);
	}
}

/* `survivor` is the index of one that is not destroyed, or -1. */
static void
destroy_ids_with_events(int count, int survivor)
{
	resolve_routes(count);
	for (int i = count; i-- > 0;)
		REQUIRE(is_readable(channel->fd) &&
			(i == survivor || rdma_destroy_id(ids[i]) == 0));
	if (survivor >= 0)
		REQUIRE(is_readable(channel->fd) &&
			await_event(channel, RDMA_CM_EVENT_ROUTE_RESOLVED) == ids[survivor]);
	require_quiet(channel);
}

static void
destroyed_id(void)
{
	create_channels();
	destroy_ids_with_events(1, -1);
	destroy_ids_with_events(3, 1);
	destroy_ids_with_events(MOST_UNREAD, -1);
	destroy_ids_with_events(MOST_UNREAD, MOST_UNREAD / 2);
}

/* A listener with unclaimed requests. The private data of each is its index. */
static struct rdma_cm_id *
besieged_listener(int count)
{
	struct rdma_cm_id *listener = start_listening(create_id(channel), count);
	struct rdma_event_channel *clients = create_event_channel();

	for (int i = 0; i < count; i++)
		request_connection(create_id(clients), rdma_get_src_port(listener),
				   &(struct rdma_conn_param){&i, sizeof(i)});
	await_cm_messages();
	REQUIRE(is_readable(channel->fd));
	return listener;
}

static void
destroyed_listener(void)
{
	create_channels();
	destroy_id(besieged_listener(1));
	require_quiet(channel);
	destroy_id(besieged_listener(MOST_REQUESTS));
	require_quiet(channel);
}

static void
migrated_ids(void)
{
	create_channels();
	resolve_routes(MOST_UNREAD);
	for (int i = 1; i < id_count; i++)
		REQUIRE(rdma_migrate_id(ids[i], other_channel) == 0);
	for (int i = 0; i < id_count; i++) {
		struct rdma_event_channel *home = i == 0 ? channel : other_channel;

		REQUIRE(is_readable(home->fd));
		REQUIRE(await_event(home, RDMA_CM_EVENT_ROUTE_RESOLVED) == ids[i]);
	}
	require_quiet(channel);
	require_quiet(other_channel);
}

static void
migrated_connection(void)
{
	create_channels();
	end_connections(1);
	REQUIRE(rdma_migrate_id(ids[0], other_channel) == 0 && is_readable(other_channel->fd));
	require_quiet(channel);
	REQUIRE(await_event(other_channel, RDMA_CM_EVENT_ESTABLISHED) == ids[0]);
	REQUIRE(is_readable(other_channel->fd));
	REQUIRE(await_event(other_channel, RDMA_CM_EVENT_DISCONNECTED) == ids[0]);
}

static void
migrated_listener(void)
{
	struct rdma_cm_id *listener;

	create_channels();
	listener = besieged_listener(MOST_REQUESTS);
	REQUIRE(rdma_migrate_id(listener, other_channel) == 0);
	require_quiet(channel);
	for (int i = 0; i < MOST_REQUESTS; i++) {
		struct rdma_cm_event *event;

		REQUIRE(is_readable(other_channel->fd));
		event = take_cm_event(other_channel, RDMA_CM_EVENT_CONNECT_REQUEST);
		REQUIRE(event->listen_id == listener && event->id->channel == other_channel);
		REQUIRE(memcmp(event->param.conn.private_data, &i, sizeof(i)) == 0);
		REQUIRE(rdma_ack_cm_event(event) == 0);
	}
	require_quiet(other_channel);
}

static int
migrate_first_id(void)
{
	return rdma_migrate_id(ids[0], other_channel);
}

static void
migration_waits(void)
{
	struct call migration = {migrate_first_id};
	struct rdma_cm_event *event;

	create_channels();
	resolve_routes(1);
	event = take_cm_event(channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
	start_call(&migration);
	REQUIRE(falls_asleep(&migration));
	REQUIRE(rdma_ack_cm_event(event) == 0 && finish_call(&migration) == 0);
	REQUIRE(ids[0]->channel == other_channel);
}

int
main(int argc, char **argv)
{
	static const struct job jobs[] = {
		{"order_of_ids", order_of_ids},
		{"order_in_connections", order_in_connections},
		{"destroyed_id", destroyed_id},
		{"destroyed_listener", destroyed_listener},
		{"migrated_ids", migrated_ids},
		{"migrated_connection", migrated_connection},
		{"migrated_listener", migrated_listener},
		{"migration_waits", migration_waits},
	};

	return run_job(argc, argv, jobs, DIM(jobs));
}
