/* SPDX-License-Identifier: BSD-3-Clause */

/* A server's clients: letting them in, and forgetting them. */
#include <stdio.h>

#include "rpc/server.h"

/* Each costs an address handle. */
#define STRANGERS_IN_A_TICK 256
/* Above these, the QP's number tells siblings' clients apart. */
#define ID_BITS 40

/* With no slots, it is only a way to answer. NULL, with a reason. */
static struct session *
create_session(struct uroce_rpc_server *server, const struct ibv_wc *wc, uint64_t client_token,
	       uint32_t slot_count)
{
	struct session *session =
		calloc(1, sizeof(*session) + slot_count * sizeof(*session->slots));
	struct uroce_fabric *fabric = server->port.fabric;
	struct ibv_ah *ah = NULL;

	if (session == NULL)
		return uroce_fail_null(ENOMEM, "the server has no memory for another client");
	if (fabric->ops->init_ah_from_wc(fabric->context, fabric->port, wc,
					 (const struct ibv_grh *)(uintptr_t)wc->wr_id,
					 &session->path) != 0 ||
	    (ah = fabric->ops->try_create_ah(fabric->pd, &session->path)) == NULL) {
		free(session);
		return uroce_fail_null(EHOSTUNREACH, "the server has no way back to the client");
	}
	session->server = server;
	session->header = (struct rpc_header){RPC_VERSION, RPC_RECORDS, .token = client_token};
	session->ways[RPC_BY_DATAGRAM] = (struct rpc_way){server->port.datagrams, &session->header,
							  .qp_num = wc->src_qp, .ah = ah};
	session->ways[RPC_BY_LINK] = (struct rpc_way){NULL, &session->header, .limit = RPC_PACKET};
	TAILQ_INIT(&session->ready[RPC_BY_DATAGRAM]);
	TAILQ_INIT(&session->ready[RPC_BY_LINK]);
	session->slot_count = slot_count;
	for (uint32_t i = 0; i < slot_count; i++) {
		struct server_slot *slot = &session->slots[i];

		slot->session = session;
		slot->small = (uint8_t *)slot->brief;
		slot->small_size = sizeof(slot->brief);
	}
	return session;
}

static void
free_session(struct session *session)
{
	struct uroce_fabric *fabric = session->server->port.fabric;

	for (uint32_t i = 0; i < session->slot_count; i++)
		uroce_rpc_free_slot(&session->slots[i]);
	uroce_pages_unmap(fabric, &session->cells);
	uroce_pages_unmap(fabric, &session->staging);
	fabric->ops->destroy_ah(session->ways[RPC_BY_DATAGRAM].ah);
	free(session);
}

/* Handlers may hold its requests, and the UD QP its address handle, so a later tick frees it. */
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
	if (session->ways[RPC_BY_LINK].queue != NULL)
		uroce_conn_qp_close(session->ways[RPC_BY_LINK].queue);
	session->is_closed = true;
	session->last_datagram = server->port.datagrams->queued_total;
	LIST_INSERT_HEAD(&server->closed, session, closed_link);
	uroce_rpc_trim(session, true);
	if (session->slot_count != 0 && server->conf.on_closed != NULL)
		server->conf.on_closed(server->conf.arg, session->id);
}

static void
answer_stranger(struct uroce_rpc_server *server, const struct ibv_wc *wc, enum rpc_kind kind,
		const struct rpc_header *packet, uint32_t len)
{
	struct session *stranger = server->strangers++ < STRANGERS_IN_A_TICK
					   ? create_session(server, wc, packet->token, 0)
					   : NULL;

	if (stranger != NULL) {
		rpc_way_tell(&stranger->ways[RPC_BY_DATAGRAM], kind, packet, len);
		uroce_rpc_close_session(stranger);
	}
}

void
uroce_rpc_reset(struct uroce_rpc_server *server, const struct ibv_wc *wc,
		const struct rpc_header *header)
{
	answer_stranger(server, wc, RPC_RESET, header, sizeof(*header));
}

/* With no leases, only an RC QP's retries can show that its client has gone. */
static void
probe_links(struct uroce_rpc_server *server)
{
	for (uint32_t i = 0; i < server->session_end; i++) {
		struct session *session = server->sessions[i];
		struct conn_qp *link = session != NULL ? session->ways[RPC_BY_LINK].queue : NULL;

		if (link != NULL && conn_qp_outstanding(link) == 0)
			uroce_conn_qp_probe(link);
	}
}

/* NULL, with a reason. */
static struct session *
find_or_open(struct uroce_rpc_server *server, const struct ibv_wc *wc,
	     const struct rpc_hello *hello)
{
	enum ibv_mtu mtu = UROCE_MIN(hello->offer.mtu, server->port.fabric->mtu);
	uint32_t index = 0;
	struct session *session;

	if (hello->credits == 0 || hello->credits > UROCE_RPC_MAX_CREDITS || mtu < IBV_MTU_256)
		return uroce_fail_null(EPROTO, "the hello has no valid credits or MTU");
	for (uint32_t i = 0; i < server->session_end; i++)
		if (server->client_tokens[i] == hello->header.token && server->sessions[i] != NULL)
			return server->sessions[i];
	if (server->conf.lease_ms == UROCE_RPC_FOR_EVER) {
		if (!(hello->offer.parts & RPC_HAS_LINK))
			return uroce_fail_null(
				EPROTONOSUPPORT,
				"this server, such as a passive host, takes no clients over UD");
		probe_links(server);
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
	session->id = (uint64_t)server->port.datagrams->ibv->qp_num << ID_BITS | ++server->last_id;
	session->ways[RPC_BY_DATAGRAM].limit = rpc_mtu_bytes(mtu);
	return session;
}

static int
add_parts(struct session *session, const struct rpc_hello *hello)
{
	const struct rpc_offer *offer = &hello->offer;
	uint32_t lease_ms = session->server->conf.lease_ms;
	/* With no lease, the QP's retries must end, and the client's timeout tells how soon. */
	uint32_t silence_ms = lease_ms != UROCE_RPC_FOR_EVER ? lease_ms : hello->timeout_ms;
	const int writable = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
	struct rpc_port *port = &session->server->port;
	struct rpc_way *way = &session->ways[RPC_BY_LINK];
	uint8_t missing = offer->parts & ~session->parts;
	struct conn_params peer = rpc_offer_params(offer);

	if ((missing & RPC_HAS_LINK) &&
	    ((way->queue = uroce_rpc_link_create(port)) == NULL ||
	     uroce_conn_qp_connect(way->queue, &session->path, &peer, silence_ms) != 0))
		return errno;
	if (missing & RPC_HAS_CELLS) {
		if (uroce_pages_map(port->fabric, &session->cells,
				    (size_t)session->slot_count * RPC_PACKET, writable, false) != 0)
			return errno;
		way->cells = offer->cells;
	}
	if ((missing & RPC_HAS_STAGING) &&
	    uroce_pages_map(port->fabric, &session->staging, RPC_STAGING, writable, false) != 0)
		return errno;
	session->parts |= missing;
	return 0;
}

static void
welcome(struct session *session)
{
	const struct uroce_rpc_server *server = session->server;
	struct rpc_welcome packet = {
		.header = session->header,
		.token = session->token,
		.identity = server->identity,
		.lease_ms = server->conf.lease_ms,
		.receive_size = server->conf.receive_size,
		.offer = uroce_rpc_port_offer(&server->port, session->parts,
					      session->ways[RPC_BY_LINK].queue, &session->cells),
		.staging = rpc_place_of(&session->staging, session->staging.size),
	};

	session->silent_ticks = 0;
	packet.header.window = server->window;
	rpc_way_tell(&session->ways[RPC_BY_DATAGRAM], RPC_WELCOME, &packet, sizeof(packet));
}

void
uroce_rpc_greet(struct uroce_rpc_server *server, const struct ibv_wc *wc,
		const struct rpc_header *header, const struct rpc_reader *reader)
{
	struct rpc_welcome refusal = {.header = {RPC_VERSION, .token = header->token}};
	struct session *session = NULL;
	struct rpc_hello hello;

	if (header->version != RPC_VERSION)
		uroce_set_error(EPROTONOSUPPORT, "the server speaks version %d, and not %u",
				RPC_VERSION, header->version);
	else if (!rpc_read_whole(reader, &hello, sizeof(hello)))
		uroce_set_error(EPROTO, "the hello is cut short");
	else if ((session = find_or_open(server, wc, &hello)) != NULL &&
		 add_parts(session, &hello) == 0) {
		welcome(session);
		return;
	}
	/* It will say hello again, by when the next hop may have answered. */
	if (session == NULL && errno == EHOSTUNREACH)
		return;
	refusal.error = errno != 0 ? errno : EIO;
	snprintf(refusal.reason, sizeof(refusal.reason), "%.*s", (int)sizeof(refusal.reason) - 1,
		 uroce_last_error());
	server->stats.refused++;
	if (session != NULL)
		uroce_rpc_close_session(session);
	answer_stranger(server, wc, RPC_WELCOME, &refusal.header, sizeof(refusal));
}

/* Silence is counted in ticks, so that a server which was stopped does not blame its clients. */
static void
tick_session(struct session *session)
{
	struct uroce_rpc_server *server = session->server;
	const struct conn_qp *link = session->ways[RPC_BY_LINK].queue;

	session->is_active = false;
	uroce_rpc_trim(session, false);
	if ((link != NULL && link->failure != IBV_WC_SUCCESS) ||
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
		    server->port.datagrams->completed_total >= session->last_datagram) {
			LIST_REMOVE(session, closed_link);
			free_session(session);
		}
	}
	for (uint32_t i = 0; i < server->session_end; i++)
		if (server->sessions[i] != NULL)
			tick_session(server->sessions[i]);
	server->strangers = 0;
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

void
uroce_rpc_dismiss(struct uroce_rpc_server *server, uint64_t client)
{
	struct session *session = find_client(server, client);

	if (session != NULL)
		uroce_rpc_close_session(session);
}
