/* SPDX-License-Identifier: BSD-3-Clause */

/* A client's session: finding the server, greeting it, and noticing that it has gone. */
#include "rpc/client.h"

#define ASK_NS (250 * UROCE_MS)
/* A server adds up to two of its ticks, and at least one, to a lease. This is less than a tick. */
#define KEEPALIVE_NS (80 * UROCE_MS)
/* A lost hello is soon repeated: after 1/16, 1/8, 1/4 and 1/2 of the usual time. */
#define QUICK_STRIKES 4
#define TICK_NS (10 * UROCE_MS)
#define RESOLVING_TICK_NS (200 * UROCE_US)

static void
tell(struct uroce_rpc_client *client, enum rpc_kind kind)
{
	client_prepare_header(client);
	rpc_way_tell(&client->ways[RPC_BY_DATAGRAM], kind, &client->header, sizeof(client->header));
}

void
uroce_rpc_hang_up(struct uroce_rpc_client *client)
{
	if (client->state == CLIENT_OPEN)
		tell(client, RPC_BYE);
	if (client->lookup != NULL)
		client->port.fabric->ops->end_lookup(client->lookup);
	if (client->ways[RPC_BY_LINK].queue != NULL)
		uroce_conn_qp_close(client->ways[RPC_BY_LINK].queue);
	if (client->ways[RPC_BY_DATAGRAM].ah != NULL) {
		client->old_ah = client->ways[RPC_BY_DATAGRAM].ah;
		client->last_old_datagram = client->port.datagrams->queued_total;
	}
	memset(client->ways, 0, sizeof(client->ways));
	client->lookup = NULL;
	client->state = CLIENT_CLOSED;
	client->wanted = client->parts = 0;
	client->tick_ns = 0;
}

int
uroce_rpc_on_qp_failure(struct conn *conn, const struct conn_qp *qp)
{
	struct uroce_rpc_client *client = UROCE_CONTAINER_OF(conn, struct uroce_rpc_client, conn);

	client->tick_ns = 0;
	return uroce_fail(ECONNRESET, "%s: the connection has failed: %s", client->name,
			  uroce_wc_status_str(qp->failure));
}

/* Ends the session and its calls with the thread's latest error. */
static void
give_up(struct uroce_rpc_client *client)
{
	struct uroce_failure failure;

	uroce_failure_keep(&failure, errno);
	uroce_rpc_hang_up(client);
	uroce_set_error(failure.error, "%s: %s", client->name, failure.reason);
	uroce_rpc_fail_calls(client);
}

void
uroce_rpc_disconnect(struct uroce_rpc_client *client)
{
	uroce_set_error(ECONNRESET, "the program has ended the session");
	give_up(client);
}

static int
start_greeting(struct uroce_rpc_client *client)
{
	static const uint8_t parts[] = {
		[UROCE_RPC_RC] = RPC_HAS_LINK, [UROCE_RPC_WRITE] = RPC_HAS_LINK | RPC_HAS_CELLS};
	struct uroce_fabric *fabric = client->port.fabric;
	struct ibv_ah *ah = fabric->ops->create_ah(fabric->pd, &client->route.path);

	if (ah == NULL)
		return uroce_fabric_fail(fabric, errno, "make an address handle");
	client->ways[RPC_BY_DATAGRAM] = (struct rpc_way){client->port.datagrams, &client->header,
							 .qp_num = client->route.qp_num, .ah = ah};
	client->ways[RPC_BY_LINK] = (struct rpc_way){NULL, &client->header, .limit = RPC_PACKET};
	client->token = uroce_random64();
	client->wanted = parts[client->conf.transport] |
			 (conn_has_waiting(&client->conn) ? RPC_HAS_LINK : 0);
	client->state = CLIENT_GREETING;
	client_end_silence(client);
	client->ask_ns = 0;
	return 0;
}

static int
start_resolving(struct uroce_rpc_client *client)
{
	struct uroce_fabric *fabric = client->port.fabric;

	if (client->conf.one_session && client->stats.sessions != 0)
		return uroce_fail(ECONNRESET, "the session has ended");
	if (client->conf.route != NULL)
		return start_greeting(client);
	client->lookup = fabric->ops->resolve(fabric, client->address, client->conf.port);
	if (client->lookup == NULL)
		return errno;
	client->state = CLIENT_RESOLVING;
	client_end_silence(client);
	client->ask_ns = 0;
	return 0;
}

/* Of the open session; 0 if it has none. */
static uint32_t
lease_ms(const struct uroce_rpc_client *client)
{
	return client->state == CLIENT_OPEN && client->server.lease_ms != UROCE_RPC_FOR_EVER
		       ? client->server.lease_ms
		       : 0;
}

/* The silence that the link must outlast. */
static uint32_t
link_silence_ms(const struct uroce_rpc_client *client)
{
	return UROCE_MAX(lease_ms(client), client->longest_timeout_ms);
}

static bool
link_is_busy(const struct uroce_rpc_client *client)
{
	const struct conn_qp *link = client->ways[RPC_BY_LINK].queue;

	return link != NULL && conn_qp_outstanding(link) != 0;
}

/*
 * How long the server may be silent while something with that timeout waits for it. The wait may
 * have begun late in the least silence, so the two add up. Only a timeout that the program has set
 * goes beyond the lease.
 */
static uint64_t
silence_for_ms(const struct uroce_rpc_client *client, uint32_t timeout_ms)
{
	uint64_t sum_ms = (uint64_t)RPC_LEAST_SILENCE_MS + client_timeout_ms(timeout_ms);

	return timeout_ms != 0 && timeout_ms != UROCE_RPC_FOR_EVER
		       ? sum_ms
		       : UROCE_MIN(sum_ms, lease_ms(client));
}

/*
 * How long the server may be silent now. A session that can be opened again is kept only for what
 * waits on it, since a server that has restarted is found sooner by a new one.
 */
static uint64_t
allowed_silence_ns(const struct uroce_rpc_client *client)
{
	uint64_t ms = client->conf.one_session ? lease_ms(client) : 0;
	const struct client_slot *slot;

	TAILQ_FOREACH(slot, &client->live, link)
		if (slot->done != NULL && slot->deadline_ns != 0)
			ms = UROCE_MAX(ms, silence_for_ms(client, slot->timeout_ms));
	if (client->conn.outstanding != 0)
		ms = UROCE_MAX(ms, UROCE_MAX(silence_for_ms(client, client->conf.timeout_ms),
					     silence_for_ms(client, client->longest_timeout_ms)));
	return UROCE_MAX(ms, RPC_LEAST_SILENCE_MS) * UROCE_MS;
}

static int
follow_lookup(struct uroce_rpc_client *client)
{
	struct uroce_fabric *fabric = client->port.fabric;
	int error = fabric->ops->resolved(client->lookup, &client->route);

	if (error == ECONNREFUSED)
		return uroce_fail(error, "no server listens there");
	if (error == ETIMEDOUT && allowed_silence_ns(client) == RPC_LEAST_SILENCE_MS * UROCE_MS)
		return uroce_fail(EHOSTUNREACH, "nothing answers there");
	if (error != 0 && error != ETIMEDOUT)
		return error != EAGAIN ? error : 0;
	fabric->ops->end_lookup(client->lookup);
	client->lookup = NULL;
	if (error == 0)
		return start_greeting(client);
	/* The connection manager has given up sooner than a call may. */
	client->lookup = fabric->ops->resolve(fabric, client->address, client->conf.port);
	return client->lookup != NULL ? 0 : errno;
}

static int
say_hello(struct uroce_rpc_client *client)
{
	struct conn_qp **link = &client->ways[RPC_BY_LINK].queue;
	struct rpc_hello hello = {{RPC_VERSION, .token = client->token},
				  .credits = client->conf.credits};

	if (client->conf.timeout_ms != UROCE_RPC_FOR_EVER)
		hello.timeout_ms = client->conf.timeout_ms;
	if ((client->wanted & RPC_HAS_LINK) && *link == NULL &&
	    (*link = uroce_rpc_link_create(&client->port)) == NULL)
		return errno;
	hello.offer = uroce_rpc_port_offer(&client->port, client->wanted, *link, &client->cells);
	client->said_ns = client->now_ns;
	rpc_way_tell(&client->ways[RPC_BY_DATAGRAM], RPC_HELLO, &hello, sizeof(hello));
	return 0;
}

static bool
is_time_to_ping(const struct uroce_rpc_client *client)
{
	uint64_t silence_ns = client->now_ns - UROCE_MIN(client->heard_ns, client->said_ns);

	/* So that the server can free the replies that have been pulled. */
	if (client->has_pulled && TAILQ_EMPTY(&client->live))
		return true;

	if (lease_ms(client) == 0)
		return client->awaited != 0 && silence_ns >= ASK_NS;
	/*
	 * The server counts the lease from the last packet, and does not see transfers. So a client
	 * that would lose something with its session pings often, and has the whole lease for a
	 * pause.
	 */
	if (client->conf.one_session || client->awaited != 0 || client->conn.outstanding != 0)
		return silence_ns >= KEEPALIVE_NS;
	return silence_ns >= lease_ms(client) * UROCE_MS / 4;
}

static int
ask(struct uroce_rpc_client *client)
{
	bool greeting = client->state == CLIENT_GREETING || client->wanted != client->parts;
	uint64_t wait_ns = ASK_NS >> (QUICK_STRIKES - UROCE_MIN(client->strikes, QUICK_STRIKES));
	uint64_t allowed_ns;

	if (client->now_ns < client->ask_ns ||
	    (client->state == CLIENT_OPEN && !greeting && !is_time_to_ping(client)))
		return 0;
	allowed_ns = allowed_silence_ns(client);
	if (client->unanswered_ns >= allowed_ns)
		return client->state == CLIENT_OPEN
			       ? uroce_fail(ECONNRESET, "the server has gone, or has restarted")
			       : uroce_fail(EHOSTUNREACH, "nothing answers there");
	wait_ns = UROCE_MIN(wait_ns, allowed_ns - client->unanswered_ns);
	client->ask_ns = client->now_ns + wait_ns;
	client->unanswered_ns += wait_ns;
	client->strikes++;
	if (client->state != CLIENT_RESOLVING && greeting)
		return say_hello(client);
	if (client->state == CLIENT_OPEN)
		tell(client, RPC_PING);
	return 0;
}

/* Whether a new session can take the place of this one, with no harm to any call or transfer. */
static bool
is_replaceable(const struct uroce_rpc_client *client)
{
	const struct client_slot *slot;

	if (client->state != CLIENT_OPEN || client->conf.one_session || link_is_busy(client))
		return false;
	TAILQ_FOREACH(slot, &client->live, link)
		if (slot->is_awaited || slot->must_pull)
			return false;
	return true;
}

/* After a long time without polls the server may have forgotten us. */
static bool
may_have_expired(const struct uroce_rpc_client *client, uint64_t last_poll_ns)
{
	uint64_t lease_ns = lease_ms(client) * UROCE_MS;

	return lease_ns != 0 && client->now_ns - last_poll_ns >= lease_ns / 4 &&
	       client->now_ns - client->said_ns >= lease_ns * 3 / 4;
}

/* A call has come with a longer timeout than the link outlasts, and a QP in RTS keeps its own. */
static bool
needs_longer_link(const struct uroce_rpc_client *client)
{
	const struct conn_qp *link = client->ways[RPC_BY_LINK].queue;

	return link != NULL && (client->parts & RPC_HAS_LINK) &&
	       link->timeout < uroce_conn_timeout_for(link_silence_ms(client));
}

static int
tick(struct uroce_rpc_client *client, uint64_t last_poll_ns)
{
	const struct conn_qp *link = client->ways[RPC_BY_LINK].queue;
	int error = 0;

	if (link != NULL && link->failure != IBV_WC_SUCCESS)
		return uroce_fail(ECONNRESET, "the connection has failed: %s",
				  uroce_wc_status_str(link->failure));
	if (client->port.datagrams->failure != IBV_WC_SUCCESS)
		return uroce_fail(EIO, "the UD QP has failed: %s",
				  uroce_wc_status_str(client->port.datagrams->failure));
	if ((may_have_expired(client, last_poll_ns) || needs_longer_link(client)) &&
	    is_replaceable(client))
		uroce_rpc_hang_up(client);
	if (client->old_ah != NULL) {
		if (client->port.datagrams->completed_total < client->last_old_datagram)
			return 0;
		client->port.fabric->ops->destroy_ah(client->old_ah);
		client->old_ah = NULL;
	}
	if (client->state == CLIENT_CLOSED &&
	    (!TAILQ_EMPTY(&client->unsent) || conn_has_waiting(&client->conn)))
		error = start_resolving(client);
	if (error == 0 && client->state == CLIENT_RESOLVING)
		error = follow_lookup(client);
	return error == 0 && client->state != CLIENT_CLOSED ? ask(client) : error;
}

void
uroce_rpc_tick_session(struct uroce_rpc_client *client, uint64_t last_poll_ns)
{
	if (tick(client, last_poll_ns) != 0)
		give_up(client);
	client->tick_ns =
		client->now_ns + (client->state == CLIENT_OPEN ? TICK_NS : RESOLVING_TICK_NS);
}

static int
open_session(struct uroce_rpc_client *client, const struct rpc_welcome *welcome)
{
	bool restarted =
		client->stats.sessions++ != 0 && welcome->identity != client->server.identity;

	client->header = (struct rpc_header){
		RPC_VERSION, RPC_RECORDS, 0, welcome->header.session, welcome->token, 0};
	client->ways[RPC_BY_DATAGRAM].limit =
		rpc_mtu_bytes(UROCE_MIN(client->port.fabric->mtu, welcome->offer.mtu));
	client->server = *welcome;
	client->stats.lease_ms = welcome->lease_ms;
	client->state = CLIENT_OPEN;
	return restarted ? uroce_fail(ESTALE, "the server has restarted") : 0;
}

static int
take_welcome(struct uroce_rpc_client *client, struct rpc_welcome *welcome)
{
	struct rpc_way *way = &client->ways[RPC_BY_LINK];
	uint8_t added = welcome->offer.parts & client->wanted & ~client->parts;
	struct conn_params peer = rpc_offer_params(&welcome->offer);

	welcome->reason[sizeof(welcome->reason) - 1] = '\0';
	if (welcome->error != 0)
		return uroce_fail(client->state == CLIENT_OPEN ? ECONNRESET : (int)welcome->error,
				  "%s", welcome->reason);
	if (welcome->offer.mtu < IBV_MTU_256 || ((added & RPC_HAS_LINK) && way->queue == NULL))
		return uroce_fail(EPROTO, "the server's welcome makes no sense");
	if (client->state == CLIENT_GREETING && open_session(client, welcome) != 0)
		return ESTALE;
	/* A hello for more parts has opened a new session in place of a forgotten one. */
	if (welcome->token != client->header.token)
		return uroce_fail(ECONNRESET, "the server has forgotten this client");
	if ((added & RPC_HAS_LINK) && uroce_conn_qp_connect(way->queue, &client->route.path, &peer,
							    link_silence_ms(client)) != 0)
		return errno;
	if (added & RPC_HAS_CELLS)
		way->cells = welcome->offer.cells;
	if (added & RPC_HAS_STAGING)
		client->server.staging = welcome->staging;
	client->parts |= added;
	client->window = UROCE_MAX(welcome->header.window, 1);
	return 0;
}

void
uroce_rpc_take_control(struct uroce_rpc_client *client, const struct rpc_header *header,
		       const struct rpc_reader *reader)
{
	struct rpc_welcome welcome;
	int error = 0;

	if (client->state >= CLIENT_GREETING && header->kind == RPC_WELCOME &&
	    header->token == client->token && rpc_read_whole(reader, &welcome, sizeof(welcome)))
		error = take_welcome(client, &welcome);
	else if (client->state == CLIENT_OPEN && header->kind == RPC_RESET &&
		 header->token == client->header.token)
		error = uroce_fail(ECONNRESET,
				   "the server has forgotten this client, or restarted");
	if (error != 0)
		give_up(client);
}
