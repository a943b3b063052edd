/* SPDX-License-Identifier: BSD-3-Clause */

/* On iWARP: the connections that a server's sessions begin with. See struct rpc_connect. */
#include "rpc/server.h"

#define EVENTS_PER_POLL 64
/* Beyond `max_clients`, so that those who are refused can be told why. */
#define SPARE_CONNECTIONS 64
/* How long a connection may be without a session. */
#define HELLO_TICKS (10000 / CONN_TICK_MS)

int
uroce_rpc_iwarp_listen(struct uroce_rpc_server *server)
{
	server->cm = uroce_fabric_cm_open(server->queues.fabric);
	if (server->cm == NULL || server->cm->ops->listen(server->cm, server->conf.port) != 0)
		return errno;
	server->qp_num = server->cm->port;
	return 0;
}

void
uroce_rpc_iwarp_close(struct uroce_rpc_server *server, struct server_connection *connection)
{
	if (connection->session == NULL) {
		uroce_conn_qp_close(connection->qp);
		LIST_REMOVE(connection, link);
	}
	server->cm->ops->destroy_id(server->cm, connection->id);
	server->connection_count--;
	free(connection);
}

static bool
accept_connection(struct uroce_rpc_server *server, struct rdma_cm_id *id)
{
	uint8_t rd_atomic = server->queues.fabric->rd_atomic;
	struct server_connection *connection = calloc(1, sizeof(*connection));

	if (connection == NULL ||
	    server->connection_count == server->conf.max_clients + SPARE_CONNECTIONS ||
	    (connection->qp = uroce_rpc_create_rc_qp(&server->queues)) == NULL) {
		free(connection);
		return false;
	}
	connection->id = id;
	id->context = connection;
	LIST_INSERT_HEAD(&server->sessionless, connection, link);
	server->connection_count++;
	if (server->cm->ops->accept(
		    server->cm, id,
		    &(struct rdma_conn_param){NULL, 0, rd_atomic, rd_atomic,
					      .qp_num = connection->qp->ibv->qp_num}) != 0)
		uroce_rpc_iwarp_close(server, connection);
	return true;
}

static void
take_request(struct uroce_rpc_server *server, const struct rdma_cm_event *event)
{
	struct rpc_connect request = {0}, answer = {RPC_VERSION};

	if (event->param.conn.private_data_len >= sizeof(request))
		memcpy(&request, event->param.conn.private_data, sizeof(request));
	if (request.version != 0) {
		answer.port = request.is_direct ? server->qp_num : uroce_rpc_next_sibling(server);
		server->next_sibling += !request.is_direct;
	}
	if (answer.port == server->qp_num) {
		if (accept_connection(server, event->id))
			return;
		answer.port = 0;
	}
	server->cm->ops->reject(server->cm, event->id, &answer, sizeof(answer));
	server->cm->ops->destroy_id(server->cm, event->id);
}

int
uroce_rpc_iwarp_serve(struct uroce_rpc_server *server)
{
	struct uroce_cma_event event;
	int error = 0;

	for (int i = 0;
	     i < EVENTS_PER_POLL && (error = server->cm->ops->get_event(server->cm, &event)) == 0;
	     i++) {
		struct server_connection *connection = event.cm.id->context;

		if (event.cm.event == RDMA_CM_EVENT_CONNECT_REQUEST)
			take_request(server, &event.cm);
		else if (event.cm.event != RDMA_CM_EVENT_ESTABLISHED && connection->session != NULL)
			uroce_rpc_close_session(connection->session);
		else if (event.cm.event != RDMA_CM_EVENT_ESTABLISHED)
			uroce_rpc_iwarp_close(server, connection);
	}
	return error != EAGAIN ? error : 0;
}

struct server_connection *
uroce_rpc_iwarp_find(const struct uroce_rpc_server *server, uint32_t qp_num)
{
	struct server_connection *connection;

	LIST_FOREACH(connection, &server->sessionless, link)
		if (connection->qp->ibv->qp_num == qp_num)
			break;
	return connection;
}

void
uroce_rpc_iwarp_tick(struct uroce_rpc_server *server)
{
	for (struct server_connection *connection = LIST_FIRST(&server->sessionless), *next;
	     connection != NULL; connection = next) {
		next = LIST_NEXT(connection, link);
		if (++connection->ticks > HELLO_TICKS)
			uroce_rpc_iwarp_close(server, connection);
	}
}

void
uroce_rpc_iwarp_stop(struct uroce_rpc_server *server)
{
	for (struct server_connection *connection = LIST_FIRST(&server->sessionless);
	     connection != NULL;) {
		struct server_connection *next = LIST_NEXT(connection, link);

		uroce_rpc_iwarp_close(server, connection);
		connection = next;
	}
	for (uint32_t i = 0; i < server->session_end; i++)
		if (server->sessions[i] != NULL)
			uroce_rpc_iwarp_close(server, server->sessions[i]->connection);
	server->cm->ops->close(server->cm);
}
