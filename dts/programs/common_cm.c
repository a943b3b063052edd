/* SPDX-License-Identifier: BSD-3-Clause */

/* Ids and connections, through librdmacm. */
#include <arpa/inet.h>

#include "common.h"

#define RESOLVE_MS (PATIENCE * 1000)
#define MESSAGE_SIZE 5000
#define UNUSED_PORT 9

const char *cm_host = "127.0.0.1";

struct sockaddr_in
ipv4_address(const char *host, uint16_t port)
{
	struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = port};

	REQUIRE(inet_pton(AF_INET, host, &address.sin_addr) == 1);
	return address;
}

struct rdma_event_channel *
create_event_channel(void)
{
	struct rdma_event_channel *channel;

	REQUIRE((channel = rdma_create_event_channel()) != NULL);
	return channel;
}

struct rdma_cm_id *
create_id(struct rdma_event_channel *channel)
{
	struct rdma_cm_id *id;

	REQUIRE(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) == 0);
	return id;
}

struct rdma_cm_id *
start_listening(struct rdma_cm_id *id, int backlog)
{
	struct sockaddr_in address = ipv4_address(cm_host, 0);

	REQUIRE(rdma_bind_addr(id, (struct sockaddr *)&address) == 0);
	REQUIRE(rdma_listen(id, backlog) == 0);
	return id;
}

struct rdma_cm_id *
start_resolving(struct rdma_cm_id *id, const char *host, uint16_t port, int timeout_ms)
{
	struct sockaddr_in address = ipv4_address(host, port);

	REQUIRE(rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, timeout_ms) == 0);
	return id;
}

struct rdma_cm_event *
take_cm_event(struct rdma_event_channel *channel, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;

	if (rdma_get_cm_event(channel, &event) != 0)
		fail("expected %s after %s; got no event: %m", rdma_event_str(type), last_check);
	if (event->event != type)
		fail("expected %s after %s; got %s with status %d", rdma_event_str(type),
		     last_check, rdma_event_str(event->event), event->status);
	return event;
}

struct rdma_cm_id *
await_event(struct rdma_event_channel *channel, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event = take_cm_event(channel, type);
	struct rdma_cm_id *id = event->id;

	REQUIRE(rdma_ack_cm_event(event) == 0);
	return id;
}

void
give_qp(struct rdma_cm_id *id)
{
	struct ibv_cq *cq = create_cq(id->verbs, 8, NULL);
	struct ibv_qp_init_attr attr = {
		.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC, .cap = {4, 4, 1, 1, 0}};

	REQUIRE(rdma_create_qp(id, NULL, &attr) == 0);
}

struct rdma_cm_id *
request_connection(struct rdma_cm_id *id, uint16_t port, struct rdma_conn_param *param)
{
	start_resolving(id, cm_host, port, RESOLVE_MS);
	REQUIRE(await_event(id->channel, RDMA_CM_EVENT_ADDR_RESOLVED) == id);
	REQUIRE(rdma_resolve_route(id, RESOLVE_MS) == 0);
	REQUIRE(await_event(id->channel, RDMA_CM_EVENT_ROUTE_RESOLVED) == id);
	give_qp(id);
	REQUIRE(rdma_connect(id, param) == 0);
	return id;
}

struct rdma_cm_id *
accept_request(struct rdma_cm_id *listener, struct rdma_conn_param *param)
{
	struct rdma_cm_id *id = await_event(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST);

	give_qp(id);
	REQUIRE(rdma_accept(id, param) == 0);
	return id;
}

struct connection
establish(struct rdma_cm_id *client, struct rdma_cm_id *listener)
{
	struct rdma_cm_id *server;

	request_connection(client, rdma_get_src_port(listener), NULL);
	server = accept_request(listener, NULL);
	REQUIRE(await_event(client->channel, RDMA_CM_EVENT_ESTABLISHED) == client);
	REQUIRE(await_event(server->channel, RDMA_CM_EVENT_ESTABLISHED) == server);
	return (struct connection){client, server};
}

static void
check_send(struct ibv_qp *from, struct ibv_qp *to)
{
	uint8_t sent[MESSAGE_SIZE], received[MESSAGE_SIZE] = {0};
	struct ibv_mr *source = register_memory(from->pd, sent, MESSAGE_SIZE),
		      *sink = register_memory(to->pd, received, MESSAGE_SIZE);

	fill(sent, MESSAGE_SIZE, from->qp_num);
	post_receive(to, sink, 0, MESSAGE_SIZE, 0);
	REQUIRE(post(from, &(struct request){IBV_WR_SEND, MESSAGE_SIZE, source}) == 0);
	await_success(from->send_cq);
	REQUIRE(await_success(to->recv_cq).byte_len == MESSAGE_SIZE);
	REQUIRE(memcmp(sent, received, MESSAGE_SIZE) == 0);
	REQUIRE(ibv_dereg_mr(source) == 0 && ibv_dereg_mr(sink) == 0);
}

void
check_connection(struct connection connection)
{
	check_send(connection.client->qp, connection.server->qp);
	check_send(connection.server->qp, connection.client->qp);
}

void
disconnect(struct connection connection)
{
	struct rdma_cm_id *client = connection.client, *server = connection.server;

	REQUIRE(rdma_disconnect(client) == 0);
	REQUIRE(await_event(server->channel, RDMA_CM_EVENT_DISCONNECTED) == server);
	REQUIRE(rdma_disconnect(server) == 0);
	REQUIRE(await_event(client->channel, RDMA_CM_EVENT_DISCONNECTED) == client);
}

void
destroy_id(struct rdma_cm_id *id)
{
	if (id->qp != NULL) {
		struct ibv_cq *cq = id->qp->send_cq;

		rdma_destroy_qp(id);
		REQUIRE(ibv_destroy_cq(cq) == 0);
	}
	REQUIRE(rdma_destroy_id(id) == 0);
}

void
check_cm(void)
{
	struct rdma_event_channel *ours = create_event_channel(), *theirs = create_event_channel();
	struct rdma_cm_id *listener = start_listening(create_id(theirs), 1);
	struct connection connection = establish(create_id(ours), listener);

	check_connection(connection);
	disconnect(connection);
	destroy_id(connection.client);
	destroy_id(connection.server);
	destroy_id(listener);
	rdma_destroy_event_channel(ours);
	rdma_destroy_event_channel(theirs);
}

/* Messages pass in order, so the refusal of one more request shows that the others are there. */
void
await_cm_messages(void)
{
	struct rdma_event_channel *channel = create_event_channel();

	request_connection(create_id(channel), htons(UNUSED_PORT), NULL);
	destroy_id(await_event(channel, RDMA_CM_EVENT_REJECTED));
	rdma_destroy_event_channel(channel);
}
