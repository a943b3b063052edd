/* SPDX-License-Identifier: BSD-3-Clause */

/* Resolving, connecting and accepting. */
#include "common.h"

#define TYPE_OF_SERVICE 104
#define DEEPEST 128
/* Linux repeats a request for over a minute. This is longer than sixteen tries of 0.5 s. */
#define BUSY_SECONDS 10

/* On a link where 10.0.0.2 is the only neighbour. */
static void
absent_host(void)
{
	struct rdma_event_channel *channel = create_event_channel();
	struct rdma_cm_id *absent = create_id(channel), *present = create_id(channel);
	struct rdma_cm_event *event;

	start_resolving(absent, "10.0.0.77", 1, 2000);
	REQUIRE(!is_readable(channel->fd));
	start_resolving(present, "10.0.0.2", 1, PATIENCE * 1000);
	REQUIRE(await_event(channel, RDMA_CM_EVENT_ADDR_RESOLVED) == present);
	event = take_cm_event(channel, RDMA_CM_EVENT_ADDR_ERROR);
	REQUIRE(event->id == absent && event->status == -ETIMEDOUT);
}

/* The test gives the address in the argument to a neighbour, once the call has returned. */
static void
late_host(void)
{
	struct rdma_event_channel *channel = create_event_channel();

	start_resolving(create_id(channel), argument, 1, PATIENCE * 1000);
	tell("resolving");
	await_event(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
}

static void
full_backlog(void)
{
	struct rdma_cm_id *listener = start_listening(create_id(create_event_channel()), 1);
	struct rdma_cm_id *clients[2];

	for (size_t i = 0; i < DIM(clients); i++)
		clients[i] = request_connection(create_id(create_event_channel()),
						rdma_get_src_port(listener), NULL);
	sleep(BUSY_SECONDS);
	for (size_t i = 0; i < DIM(clients); i++)
		REQUIRE(!is_readable(clients[i]->channel->fd));
	for (size_t i = 0; i < DIM(clients); i++) {
		struct rdma_cm_id *server =
			await_event(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST);

		give_qp(server);
		REQUIRE(rdma_migrate_id(server, create_event_channel()) == 0);
		REQUIRE(rdma_accept(server, NULL) == 0);
		await_event(clients[i]->channel, RDMA_CM_EVENT_ESTABLISHED);
		await_event(server->channel, RDMA_CM_EVENT_ESTABLISHED);
		check_connection((struct connection){clients[i], server});
	}
}

static struct rdma_cm_id *
id_with_tos(bool marked)
{
	struct rdma_cm_id *id = create_id(create_event_channel());

	if (marked)
		REQUIRE(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS,
					&(uint8_t){TYPE_OF_SERVICE}, sizeof(uint8_t)) == 0);
	return id;
}

/* A connection's whole life, for a capture. The argument says who asks for a type of service. */
static void
marked(void)
{
	static const char *const askers[] = {"neither", "client", "both"};
	size_t asking = choose(argument, askers, DIM(askers));
	struct connection connection;

	cm_host = "10.7.0.1";
	connection =
		establish(id_with_tos(asking >= 1), start_listening(id_with_tos(asking == 2), 1));
	check_connection(connection);
	disconnect(connection);
}

static struct ibv_qp_attr
depths_of(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr;

	REQUIRE(ibv_query_qp(qp, &attr, IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_MAX_DEST_RD_ATOMIC,
			     &(struct ibv_qp_init_attr){0}) == 0);
	return attr;
}

/* The client asks to have `asked` READs in flight, and the server offers to take `offered`. */
static void
agree_on_depth(uint8_t asked, uint8_t offered, uint8_t agreed)
{
	struct rdma_cm_id *listener = start_listening(create_id(create_event_channel()), 1),
			  *client = create_id(create_event_channel()), *server;
	struct rdma_cm_event *event;

	request_connection(client, rdma_get_src_port(listener),
			   &(struct rdma_conn_param){.initiator_depth = asked, .retry_count = 7});
	server =
		accept_request(listener, &(struct rdma_conn_param){.responder_resources = offered});
	event = take_cm_event(client->channel, RDMA_CM_EVENT_ESTABLISHED);
	REQUIRE(event->param.conn.initiator_depth == agreed && rdma_ack_cm_event(event) == 0);
	REQUIRE(depths_of(client->qp).max_rd_atomic == agreed);
	REQUIRE(depths_of(server->qp).max_dest_rd_atomic == agreed);
}

static void
accepted_depth(void)
{
	agree_on_depth(16, 4, 4);
	agree_on_depth(4, RDMA_MAX_RESP_RES, 4);
	agree_on_depth(4, 64, 4);
	agree_on_depth(16, DEEPEST, 16);
}

/* Tells the depths that the device reports, and uses the deepest. The argument is its address. */
static void
device_depth(void)
{
	struct end end = open_end();
	struct ibv_device_attr_ex extended;
	struct ibv_device_attr attr;
	struct path path = patient_path;

	REQUIRE(ibv_query_device(end.context, &attr) == 0);
	REQUIRE(ibv_query_device_ex(end.context, NULL, &extended) == 0);
	REQUIRE(extended.orig_attr.max_qp_rd_atom == attr.max_qp_rd_atom &&
		extended.orig_attr.max_qp_init_rd_atom == attr.max_qp_init_rd_atom);
	tell("%d %d", attr.max_qp_rd_atom, attr.max_qp_init_rd_atom);
	path.rd_atomic = DEEPEST;
	connect_qp(end.qp, gid_of(end.context), end.qp->qp_num, &path);
	REQUIRE(depths_of(end.qp).max_rd_atomic == DEEPEST);
	REQUIRE(depths_of(end.qp).max_dest_rd_atomic == DEEPEST);
	cm_host = argument;
	agree_on_depth(DEEPEST, DEEPEST, DEEPEST);
}

int
main(int argc, char **argv)
{
	static const struct job jobs[] = {
		{"absent_host", absent_host},	    {"late_host", late_host},
		{"full_backlog", full_backlog},	    {"marked", marked},
		{"accepted_depth", accepted_depth}, {"device_depth", device_depth},
	};

	return run_job(argc, argv, jobs, DIM(jobs));
}
