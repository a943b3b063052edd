/* SPDX-License-Identifier: BSD-3-Clause */

/* A server's sessions: opening them, adding resources to them, and ending them. */
#include <stdio.h>

#include "rpc/server.h"
#include "rpc/server_peers.h"

/* Each of these replies costs an address handle, so their rate is limited. */
#define SESSIONLESS_REPLIES_PER_TICK 256
/*
 * A session's id is a counter of this many bits, below the server's `qp_num`. Siblings' ids thus
 * differ.
 */
#define ID_BITS 40

/* Gives the session the connection that its hello has come on, with its QP for both paths. */
static int
adopt_connection(struct session *session, const struct ibv_wc *wc)
{
	struct server_connection *connection = uroce_rpc_iwarp_find(session->server, wc->qp_num);

	if (connection == NULL)
		return uroce_fail(EHOSTUNREACH,
				  "the hello's connection has a session, or has ended");
	LIST_REMOVE(connection, link);
	connection->session = session;
	session->connection = connection;
	session->ah_attr = uroce_fabric_cm_path_to_peer(connection->id);
	session->paths[RPC_PATH_UD].qp = session->paths[RPC_PATH_RC].qp = connection->qp;
	return 0;
}

static int
find_way_back(struct session *session, const struct ibv_wc *wc)
{
	struct uroce_fabric *fabric = session->server->queues.fabric;
	struct rpc_path *path = &session->paths[RPC_PATH_UD];

	if (session->server->cm != NULL)
		return adopt_connection(session, wc);
	path->qp = session->server->queues.ud_qp;
	path->qp_num = wc->src_qp;
	if (fabric->ops->init_ah_from_wc(fabric->context, fabric->port, wc,
					 (const struct ibv_grh *)(uintptr_t)wc->wr_id,
					 &session->ah_attr) != 0 ||
	    (path->ah = fabric->ops->try_create_ah(fabric->pd, &session->ah_attr)) == NULL)
		return uroce_fail(EHOSTUNREACH, "the server has no way back to the client");
	return 0;
}

/* A session with no slots serves only to send one reply. Returns NULL on failure, with a reason. */
static struct session *
create_session(struct uroce_rpc_server *server, const struct ibv_wc *wc, uint64_t client_token,
	       uint32_t slot_count)
{
	struct session *session =
		calloc(1, sizeof(*session) + slot_count * sizeof(*session->slots));

	if (session == NULL)
		return uroce_fail_null(ENOMEM, "the server has no memory for another client");
	session->server = server;
	session->header = (struct rpc_header){RPC_VERSION, RPC_MESSAGES, .token = client_token};
	session->paths[RPC_PATH_UD] = (struct rpc_path){NULL, &session->header};
	session->paths[RPC_PATH_RC] =
		(struct rpc_path){NULL, &session->header, .max_packet = RPC_MAX_PACKET};
	if (find_way_back(session, wc) != 0) {
		free(session);
		return NULL;
	}
	TAILQ_INIT(&session->ready[RPC_PATH_UD]);
	TAILQ_INIT(&session->ready[RPC_PATH_RC]);
	session->slot_count = slot_count;
	for (uint32_t i = 0; i < slot_count; i++) {
		struct server_slot *slot = &session->slots[i];

		slot->session = session;
		slot->small = (uint8_t *)slot->inline_reply;
		slot->small_size = sizeof(slot->inline_reply);
	}
	return session;
}

static void
free_session(struct session *session)
{
	struct uroce_fabric *fabric = session->server->queues.fabric;

	for (uint32_t i = 0; i < session->slot_count; i++)
		uroce_rpc_free_slot(&session->slots[i]);
	uroce_pages_unmap(fabric, &session->ring);
	uroce_pages_unmap(fabric, &session->staging);
	if (session->paths[RPC_PATH_UD].ah != NULL)
		fabric->ops->destroy_ah(session->paths[RPC_PATH_UD].ah);
	free(session);
}

/*
 * A later tick frees the session, since handlers may still hold its requests, and the UD QP its
 * address handle.
 */
void
uroce_rpc_close_session(struct session *session)
{
	struct uroce_rpc_server *server = session->server;

	if (session->slot_count != 0) {
		server->sessions[session->header.session] = NULL;
		server->stats.clients--;
	}
	while (server->session_end != 0 && server->sessions[server->session_end - 1] == NULL)
		server->session_end--;
	if (session->is_pending)
		TAILQ_REMOVE(&server->pending, session, pending_link);
	if (session->paths[RPC_PATH_RC].qp != NULL)
		uroce_conn_qp_close(session->paths[RPC_PATH_RC].qp);
	if (session->connection != NULL)
		uroce_rpc_iwarp_close(server, session->connection);
	session->connection = NULL;
	session->is_closed = true;
	session->last_ud_wr = rpc_datagrams_queued(&server->queues);
	LIST_INSERT_HEAD(&server->closed, session, closed_link);
	uroce_rpc_free_large_replies(session, true);
	if (session->slot_count != 0 && server->conf.on_closed != NULL)
		server->conf.on_closed(server->conf.arg, session->id);
}

static void
reply_without_session(struct uroce_rpc_server *server, const struct ibv_wc *wc, enum rpc_kind kind,
		      const struct rpc_header *packet, uint32_t len)
{
	const struct server_connection *connection = uroce_rpc_iwarp_find(server, wc->qp_num);
	struct session *temporary;

	if (connection != NULL) {
		rpc_path_send_control(&(struct rpc_path){connection->qp}, kind, packet, len);
	} else if (server->sessionless_replies++ < SESSIONLESS_REPLIES_PER_TICK &&
		   (temporary = create_session(server, wc, packet->token, 0)) != NULL) {
		rpc_path_send_control(&temporary->paths[RPC_PATH_UD], kind, packet, len);
		uroce_rpc_close_session(temporary);
	}
}

void
uroce_rpc_send_reset(struct uroce_rpc_server *server, const struct ibv_wc *wc,
		     const struct rpc_header *header)
{
	reply_without_session(server, wc, RPC_RESET, header, sizeof(*header));
}

/* Without leases, a dead client shows only when its RC QP runs out of retries. */
static void
probe_rc_qps(struct uroce_rpc_server *server)
{
	for (uint32_t i = 0; i < server->session_end; i++) {
		struct session *session = server->sessions[i];
		struct conn_qp *rc_qp = session != NULL ? session->paths[RPC_PATH_RC].qp : NULL;

		if (rc_qp != NULL && conn_qp_outstanding(rc_qp) == 0)
			uroce_conn_qp_probe(rc_qp);
	}
}

/* Returns NULL on failure, with a reason. */
static struct session *
find_or_open(struct uroce_rpc_server *server, const struct ibv_wc *wc,
	     const struct rpc_hello *hello)
{
	enum ibv_mtu mtu = UROCE_MIN(hello->params.mtu, server->queues.fabric->mtu);
	uint32_t index = 0;
	struct session *session;

	if (hello->credits == 0 || hello->credits > UROCE_RPC_MAX_CREDITS || mtu < IBV_MTU_256)
		return uroce_fail_null(EPROTO, "the hello has no valid credits or MTU");
	for (uint32_t i = 0; i < server->session_end; i++)
		if (server->client_tokens[i] == hello->header.token && server->sessions[i] != NULL)
			return server->sessions[i];
	if (server->conf.lease_ms == UROCE_RPC_FOR_EVER) {
		if (!(hello->params.resources & RPC_HAS_RC_QP))
			return uroce_fail_null(
				EPROTONOSUPPORT,
				"this server, such as a passive host, takes no clients over UD");
		probe_rc_qps(server);
	}
	if (server->stats.clients == server->conf.max_clients)
		return uroce_fail_null(EUSERS, "the server has its limit of %u clients",
				       server->conf.max_clients);
	session = create_session(server, wc, hello->header.token, hello->credits);
	if (session == NULL)
		return NULL;
	while (server->sessions[index] != NULL)
		index++;
	server->sessions[index] = session;
	server->client_tokens[index] = hello->header.token;
	server->session_end = UROCE_MAX(server->session_end, index + 1);
	server->stats.clients++;
	session->header.session = index;
	session->token = uroce_random64();
	session->id = (uint64_t)server->qp_num << ID_BITS | ++server->last_id;
	session->paths[RPC_PATH_UD].max_packet = rpc_mtu_bytes(mtu);
	return session;
}

static int
add_resources(struct session *session, const struct rpc_hello *hello)
{
	const struct rpc_conn_params *params = &hello->params;
	uint32_t lease_ms = session->server->conf.lease_ms;
	/* Without a lease, the client's timeout says how long the QP retries. */
	uint32_t silence_ms = lease_ms != UROCE_RPC_FOR_EVER ? lease_ms : hello->timeout_ms;
	const int writable = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
	struct rpc_queues *queues = &session->server->queues;
	struct rpc_path *path = &session->paths[RPC_PATH_RC];
	uint8_t missing = params->resources & ~session->resources;
	struct conn_params peer = rpc_qp_params(params);

	if ((missing & RPC_HAS_RC_QP) &&
	    ((path->qp == NULL && (path->qp = uroce_rpc_create_rc_qp(queues)) == NULL) ||
	     uroce_conn_qp_connect(path->qp, &session->ah_attr, &peer, silence_ms) != 0))
		return errno;
	if (missing & RPC_HAS_RING) {
		if (uroce_pages_map(queues->fabric, &session->ring,
				    (size_t)session->slot_count * RPC_MAX_PACKET, writable,
				    false) != 0)
			return errno;
		path->ring = params->ring;
	}
	if ((missing & RPC_HAS_STAGING) && uroce_pages_map(queues->fabric, &session->staging,
							   RPC_STAGING_SIZE, writable, false) != 0)
		return errno;
	session->resources |= missing;
	return 0;
}

static void
send_hello_reply(struct session *session)
{
	const struct uroce_rpc_server *server = session->server;
	struct rpc_hello_reply packet = {
		.header = session->header,
		.token = session->token,
		.identity = server->identity,
		.lease_ms = server->conf.lease_ms,
		.receive_size = server->conf.receive_size,
		.params = uroce_rpc_local_params(&server->queues, session->resources,
						 session->paths[RPC_PATH_RC].qp, &session->ring),
		.staging = rpc_remote_buffer_of(&session->staging, session->staging.size),
	};

	session->silent_ticks = 0;
	packet.header.window = server->window;
	rpc_path_send_control(&session->paths[RPC_PATH_UD], RPC_HELLO_REPLY, &packet,
			      sizeof(packet));
}

void
uroce_rpc_handle_hello(struct uroce_rpc_server *server, const struct ibv_wc *wc,
		       const struct rpc_header *header, const struct rpc_parser *parser)
{
	struct rpc_hello_reply rejection = {.header = {RPC_VERSION, .token = header->token}};
	struct session *session = NULL;
	struct rpc_hello hello;

	if (header->version != RPC_VERSION)
		uroce_set_error(EPROTONOSUPPORT, "the server speaks version %d, and not %u",
				RPC_VERSION, header->version);
	else if (!rpc_parse_packet(parser, &hello, sizeof(hello)))
		uroce_set_error(EPROTO, "the hello is cut short");
	else if ((session = find_or_open(server, wc, &hello)) != NULL &&
		 add_resources(session, &hello) == 0) {
		send_hello_reply(session);
		return;
	}
	/* The next hop is not resolved yet. It may be when the client repeats its hello. */
	if (session == NULL && errno == EHOSTUNREACH)
		return;
	rejection.error = errno != 0 ? errno : EIO;
	snprintf(rejection.reason, sizeof(rejection.reason), "%.*s",
		 (int)sizeof(rejection.reason) - 1, uroce_last_error());
	server->stats.refused++;
	if (session != NULL)
		uroce_rpc_close_session(session);
	reply_without_session(server, wc, RPC_HELLO_REPLY, &rejection.header, sizeof(rejection));
}

/* Silence is counted in ticks, so that time in which the server was stopped does not count. */
static void
tick_session(struct session *session)
{
	struct uroce_rpc_server *server = session->server;
	const struct conn_qp *rc_qp = session->paths[RPC_PATH_RC].qp;

	session->is_active = false;
	uroce_rpc_free_large_replies(session, false);
	if ((rc_qp != NULL && rc_qp->failure != IBV_WC_SUCCESS) ||
	    (server->conf.lease_ms != UROCE_RPC_FOR_EVER &&
	     session->silent_ticks++ > server->conf.lease_ms / CONN_TICK_MS)) {
		server->stats.expired++;
		uroce_rpc_close_session(session);
	}
}

void
uroce_rpc_tick_sessions(struct uroce_rpc_server *server)
{
	for (struct session *session = LIST_FIRST(&server->closed), *next; session != NULL;
	     session = next) {
		next = LIST_NEXT(session, closed_link);
		if (session->executing == 0 &&
		    rpc_datagrams_completed(&server->queues) >= session->last_ud_wr) {
			LIST_REMOVE(session, closed_link);
			free_session(session);
		}
	}
	for (uint32_t i = 0; i < server->session_end; i++)
		if (server->sessions[i] != NULL)
			tick_session(server->sessions[i]);
	server->sessionless_replies = 0;
}

void
uroce_rpc_free_sessions(struct uroce_rpc_server *server)
{
	for (uint32_t i = 0; i < server->session_end; i++)
		if (server->sessions[i] != NULL)
			free_session(server->sessions[i]);
	for (struct session *session = LIST_FIRST(&server->closed), *next; session != NULL;
	     session = next) {
		next = LIST_NEXT(session, closed_link);
		free_session(session);
	}
}

static struct session *
find_client(const struct uroce_rpc_server *server, uint64_t client)
{
	for (uint32_t i = 0; i < server->session_end; i++)
		if (server->sessions[i] != NULL && server->sessions[i]->id == client)
			return server->sessions[i];
	return NULL;
}

bool
uroce_rpc_has_client(const struct uroce_rpc_server *server, uint64_t client)
{
	return find_client(server, client) != NULL;
}

union ibv_gid
uroce_rpc_server_gid_of(const struct uroce_rpc_server *server, uint64_t client)
{
	const struct session *session = find_client(server, client);

	return session != NULL ? session->ah_attr.grh.dgid : (union ibv_gid){0};
}

uint32_t
uroce_rpc_server_qp_num(const struct uroce_rpc_server *server)
{
	return server->qp_num;
}

void
uroce_rpc_dismiss(struct uroce_rpc_server *server, uint64_t client)
{
	struct session *session = find_client(server, client);

	if (session != NULL)
		uroce_rpc_close_session(session);
}
