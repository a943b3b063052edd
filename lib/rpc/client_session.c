/* SPDX-License-Identifier: BSD-3-Clause */

/* A client's session: finding the server, connecting to it, and noticing that it has gone. */
#include "rpc/client.h"

#define PING_INTERVAL_NS (250 * UROCE_MS)
/*
 * The server keeps a session for one or two of its ticks beyond the lease. This interval is less
 * than a tick, so a client that pauses just before a ping still has the whole lease.
 */
#define KEEPALIVE_NS (80 * UROCE_MS)
/* The first retries of a hello or a ping come after 1/16, 1/8, 1/4 and 1/2 of the interval. */
#define QUICK_RETRIES 4
#define TICK_NS (10 * UROCE_MS)
#define RESOLVING_TICK_NS (200 * UROCE_US)

static void
send_control(struct uroce_rpc_client *client, enum rpc_kind kind)
{
	client_prepare_header(client);
	rpc_path_send_control(&client->paths[RPC_PATH_UD], kind, &client->header,
			      sizeof(client->header));
}

static void
end_lookup(struct uroce_rpc_client *client)
{
	if (client->lookup != NULL)
		client->queues.fabric->ops->end_lookup(client->lookup);
	client->lookup = NULL;
}

void
uroce_rpc_close_client_session(struct uroce_rpc_client *client)
{
	if (client->state == CLIENT_OPEN)
		send_control(client, RPC_CLOSE);
	end_lookup(client);
	if (client->paths[RPC_PATH_RC].qp != NULL)
		uroce_conn_qp_close(client->paths[RPC_PATH_RC].qp);
	uroce_rpc_iwarp_disconnect(client);
	if (client->paths[RPC_PATH_UD].ah != NULL) {
		client->old_ah = client->paths[RPC_PATH_UD].ah;
		client->old_ah_last_wr = rpc_datagrams_queued(&client->queues);
	}
	memset(client->paths, 0, sizeof(client->paths));
	client->state = CLIENT_CLOSED;
	client->wanted_resources = client->resources = 0;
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
abort_session(struct uroce_rpc_client *client)
{
	struct uroce_failure failure;

	uroce_failure_keep(&failure, errno);
	uroce_rpc_close_client_session(client);
	uroce_set_error(failure.error, "%s: %s", client->name, failure.reason);
	uroce_rpc_fail_calls(client);
}

void
uroce_rpc_disconnect(struct uroce_rpc_client *client)
{
	uroce_set_error(ECONNRESET, "the program has ended the session");
	abort_session(client);
}

static int
start_connecting(struct uroce_rpc_client *client)
{
	static const uint8_t resources[] = {
		[UROCE_RPC_RC] = RPC_HAS_RC_QP, [UROCE_RPC_WRITE] = RPC_HAS_RC_QP | RPC_HAS_RING};
	struct uroce_fabric *fabric = client->queues.fabric;
	struct conn_qp *connected = client->paths[RPC_PATH_RC].qp; /* only on iWARP */
	struct ibv_ah *ah = NULL;

	if (connected == NULL &&
	    (ah = fabric->ops->create_ah(fabric->pd, &client->route.path)) == NULL)
		return uroce_fabric_fail(fabric, errno, "make an address handle");
	client->paths[RPC_PATH_UD] =
		(struct rpc_path){connected != NULL ? connected : client->queues.ud_qp,
				  &client->header, .qp_num = client->route.qp_num, .ah = ah};
	client->paths[RPC_PATH_RC] =
		(struct rpc_path){connected, &client->header, .max_packet = RPC_MAX_PACKET};
	client->token = uroce_random64();
	client->wanted_resources = resources[client->conf.transport] |
				   (conn_has_waiting(&client->conn) ? RPC_HAS_RC_QP : 0);
	client->state = CLIENT_CONNECTING;
	client_reset_silence(client);
	client->next_ping_ns = 0;
	return 0;
}

/* Ends any look-up that is under way, and starts one. */
static int
look_up(struct uroce_rpc_client *client)
{
	struct uroce_fabric *fabric = client->queues.fabric;

	if (fabric_is_iwarp(fabric))
		return uroce_rpc_iwarp_connect(client);
	end_lookup(client);
	client->lookup = fabric->ops->resolve(fabric, client->address, client->conf.port);
	return client->lookup != NULL ? 0 : errno;
}

static int
start_resolving(struct uroce_rpc_client *client)
{
	struct uroce_fabric *fabric = client->queues.fabric;

	if (client->conf.one_session && client->stats.sessions != 0)
		return uroce_fail(ECONNRESET, "the session has ended");
	if (client->conf.route != NULL && !fabric_is_iwarp(fabric))
		return start_connecting(client);
	if (look_up(client) != 0)
		return errno;
	client->state = CLIENT_RESOLVING;
	client_reset_silence(client);
	client->next_ping_ns = 0;
	return 0;
}

/* The lease of the open session; 0 if there is no session, or no lease. */
static uint32_t
lease_ms(const struct uroce_rpc_client *client)
{
	return client->state == CLIENT_OPEN && client->server.lease_ms != UROCE_RPC_FOR_EVER
		       ? client->server.lease_ms
		       : 0;
}

/* How long a silence the RC QP must go on retrying through. */
static uint32_t
qp_silence_ms(const struct uroce_rpc_client *client)
{
	return UROCE_MAX(lease_ms(client), client->longest_timeout_ms);
}

static bool
rc_qp_is_busy(const struct uroce_rpc_client *client)
{
	const struct conn_qp *rc_qp = client->paths[RPC_PATH_RC].qp;

	return rc_qp != NULL && conn_qp_outstanding(rc_qp) != 0;
}

/*
 * How long the server may be silent while a call or transfer with that timeout waits for it. The
 * wait may have begun near the end of RPC_MIN_SILENCE_MS, so the two are added. The lease caps the
 * sum, unless the program itself has set the timeout.
 */
static uint64_t
silence_for_ms(const struct uroce_rpc_client *client, uint32_t timeout_ms)
{
	uint64_t sum_ms = (uint64_t)RPC_MIN_SILENCE_MS + client_timeout_ms(timeout_ms);

	return timeout_ms != 0 && timeout_ms != UROCE_RPC_FOR_EVER
		       ? sum_ms
		       : UROCE_MIN(sum_ms, lease_ms(client));
}

/*
 * How long the server may be silent now. A session that can be opened again is kept only as long as
 * something waits on it, because a new session finds a restarted server sooner.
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
	return UROCE_MAX(ms, RPC_MIN_SILENCE_MS) * UROCE_MS;
}

static int
poll_lookup(struct uroce_rpc_client *client)
{
	struct uroce_fabric *fabric = client->queues.fabric;
	int error = fabric_is_iwarp(fabric) ? uroce_rpc_iwarp_poll(client)
					    : fabric->ops->resolved(client->lookup, &client->route);

	if (error == ECONNREFUSED)
		return uroce_fail(error, "no server listens there");
	if (error == ETIMEDOUT && allowed_silence_ns(client) == RPC_MIN_SILENCE_MS * UROCE_MS)
		return uroce_fail(EHOSTUNREACH, "nothing answers there");
	if (error != 0 && error != ETIMEDOUT)
		return error != EAGAIN ? error : 0;
	/* The connection manager has timed out, but a call may wait longer: ask again. */
	if (error != 0)
		return look_up(client);
	end_lookup(client);
	return start_connecting(client);
}

static int
send_hello(struct uroce_rpc_client *client)
{
	struct conn_qp **rc_qp = &client->paths[RPC_PATH_RC].qp;
	struct rpc_hello hello = {{RPC_VERSION, .token = client->token},
				  .credits = client->conf.credits};

	if (client->conf.timeout_ms != UROCE_RPC_FOR_EVER)
		hello.timeout_ms = client->conf.timeout_ms;
	if ((client->wanted_resources & RPC_HAS_RC_QP) && *rc_qp == NULL &&
	    (*rc_qp = uroce_rpc_create_rc_qp(&client->queues)) == NULL)
		return errno;
	hello.params = uroce_rpc_local_params(&client->queues, client->wanted_resources, *rc_qp,
					      &client->ring);
	client->last_tx_ns = client->now_ns;
	rpc_path_send_control(&client->paths[RPC_PATH_UD], RPC_HELLO, &hello, sizeof(hello));
	return 0;
}

static bool
is_time_to_ping(const struct uroce_rpc_client *client)
{
	uint64_t silence_ns = client->now_ns - UROCE_MIN(client->last_rx_ns, client->last_tx_ns);

	/* The ping carries `done_below`, so the server can free the replies that were READ. */
	if (client->has_read_reply && TAILQ_EMPTY(&client->live))
		return true;

	if (lease_ms(client) == 0)
		return client->awaited != 0 && silence_ns >= PING_INTERVAL_NS;
	/*
	 * The server counts the lease from the last packet that it saw, and it does not see
	 * transfers. A client that has something to lose with its session therefore pings often,
	 * which leaves it the whole lease for a pause.
	 */
	if (client->conf.one_session || client->awaited != 0 || client->conn.outstanding != 0)
		return silence_ns >= KEEPALIVE_NS;
	return silence_ns >= lease_ms(client) * UROCE_MS / 4;
}

static int
send_hello_or_ping(struct uroce_rpc_client *client)
{
	bool needs_hello =
		client->state == CLIENT_CONNECTING || client->wanted_resources != client->resources;
	uint64_t wait_ns = PING_INTERVAL_NS >>
			   (QUICK_RETRIES - UROCE_MIN(client->unanswered_count, QUICK_RETRIES));
	uint64_t allowed_ns;

	if (client->now_ns < client->next_ping_ns ||
	    (client->state == CLIENT_OPEN && !needs_hello && !is_time_to_ping(client)))
		return 0;
	allowed_ns = allowed_silence_ns(client);
	if (client->unanswered_ns >= allowed_ns)
		return client->state == CLIENT_OPEN
			       ? uroce_fail(ECONNRESET, "the server has gone, or has restarted")
			       : uroce_fail(EHOSTUNREACH, "nothing answers there");
	wait_ns = UROCE_MIN(wait_ns, allowed_ns - client->unanswered_ns);
	client->next_ping_ns = client->now_ns + wait_ns;
	client->unanswered_ns += wait_ns;
	client->unanswered_count++;
	if (client->state != CLIENT_RESOLVING && needs_hello)
		return send_hello(client);
	if (client->state == CLIENT_OPEN)
		send_control(client, RPC_PING);
	return 0;
}

/* Whether a new session can replace this one without failing any call or transfer. */
static bool
is_replaceable(const struct uroce_rpc_client *client)
{
	const struct client_slot *slot;

	if (client->state != CLIENT_OPEN || client->conf.one_session || rc_qp_is_busy(client))
		return false;
	TAILQ_FOREACH(slot, &client->live, link)
		if (slot->is_awaited || slot->must_read_reply)
			return false;
	return true;
}

/* If the client has not been polled for a long time, the server may have ended the session. */
static bool
may_have_expired(const struct uroce_rpc_client *client, uint64_t last_poll_ns)
{
	uint64_t lease_ns = lease_ms(client) * UROCE_MS;

	return lease_ns != 0 && client->now_ns - last_poll_ns >= lease_ns / 4 &&
	       client->now_ns - client->last_tx_ns >= lease_ns * 3 / 4;
}

/* Whether a call's timeout is longer than the RC QP would retry. A QP in RTS cannot be changed. */
static bool
needs_longer_qp_timeout(const struct uroce_rpc_client *client)
{
	const struct conn_qp *rc_qp = client->paths[RPC_PATH_RC].qp;

	return rc_qp != NULL && (client->resources & RPC_HAS_RC_QP) &&
	       rc_qp->timeout < uroce_conn_timeout_for(qp_silence_ms(client));
}

static int
tick(struct uroce_rpc_client *client, uint64_t last_poll_ns)
{
	const struct conn_qp *rc_qp = client->paths[RPC_PATH_RC].qp;
	int error = 0;

	if (rc_qp != NULL && rc_qp->failure != IBV_WC_SUCCESS)
		return uroce_fail(ECONNRESET, "the connection has failed: %s",
				  uroce_wc_status_str(rc_qp->failure));
	if (uroce_rpc_queues_check(&client->queues) != 0)
		return EIO;
	if (client->iwarp.id != NULL && client->state != CLIENT_RESOLVING &&
	    uroce_rpc_iwarp_poll(client) != EAGAIN)
		return errno;
	if ((may_have_expired(client, last_poll_ns) || needs_longer_qp_timeout(client)) &&
	    is_replaceable(client))
		uroce_rpc_close_client_session(client);
	if (client->old_ah != NULL) {
		if (rpc_datagrams_completed(&client->queues) < client->old_ah_last_wr)
			return 0;
		client->queues.fabric->ops->destroy_ah(client->old_ah);
		client->old_ah = NULL;
	}
	if (client->state == CLIENT_CLOSED &&
	    (!TAILQ_EMPTY(&client->unsent) || conn_has_waiting(&client->conn)))
		error = start_resolving(client);
	if (error == 0 && client->state == CLIENT_RESOLVING)
		error = poll_lookup(client);
	return error == 0 && client->state != CLIENT_CLOSED ? send_hello_or_ping(client) : error;
}

void
uroce_rpc_tick_session(struct uroce_rpc_client *client, uint64_t last_poll_ns)
{
	if (tick(client, last_poll_ns) != 0)
		abort_session(client);
	client->tick_ns =
		client->now_ns + (client->state == CLIENT_OPEN ? TICK_NS : RESOLVING_TICK_NS);
}

static int
open_session(struct uroce_rpc_client *client, const struct rpc_hello_reply *reply)
{
	bool restarted =
		client->stats.sessions++ != 0 && reply->identity != client->server.identity;

	client->header = (struct rpc_header){RPC_VERSION,	    RPC_MESSAGES, 0,
					     reply->header.session, reply->token, 0};
	client->paths[RPC_PATH_UD].max_packet =
		rpc_mtu_bytes(UROCE_MIN(client->queues.fabric->mtu, reply->params.mtu));
	client->server = *reply;
	client->stats.lease_ms = reply->lease_ms;
	client->state = CLIENT_OPEN;
	return restarted ? uroce_fail(ESTALE, "the server has restarted") : 0;
}

static int
handle_hello_reply(struct uroce_rpc_client *client, struct rpc_hello_reply *reply)
{
	struct rpc_path *path = &client->paths[RPC_PATH_RC];
	uint8_t added = reply->params.resources & client->wanted_resources & ~client->resources;
	struct conn_params peer = rpc_qp_params(&reply->params);

	reply->reason[sizeof(reply->reason) - 1] = '\0';
	if (reply->error != 0)
		return uroce_fail(client->state == CLIENT_OPEN ? ECONNRESET : (int)reply->error,
				  "%s", reply->reason);
	if (reply->params.mtu < IBV_MTU_256 || ((added & RPC_HAS_RC_QP) && path->qp == NULL))
		return uroce_fail(EPROTO, "the server's reply to a hello makes no sense");
	if (client->state == CLIENT_CONNECTING && open_session(client, reply) != 0)
		return ESTALE;
	/* The server had ended the session, so a hello for more resources has opened a new one. */
	if (reply->token != client->header.token)
		return uroce_fail(ECONNRESET, "the server has forgotten this client");
	if ((added & RPC_HAS_RC_QP) &&
	    uroce_conn_qp_connect(path->qp, &client->route.path, &peer, qp_silence_ms(client)) != 0)
		return errno;
	if (added & RPC_HAS_RING)
		path->ring = reply->params.ring;
	if (added & RPC_HAS_STAGING)
		client->server.staging = reply->staging;
	client->resources |= added;
	client->window = UROCE_MAX(reply->header.window, 1);
	return 0;
}

void
uroce_rpc_handle_control(struct uroce_rpc_client *client, const struct rpc_header *header,
			 const struct rpc_parser *parser)
{
	struct rpc_hello_reply reply;
	int error = 0;

	if (client->state >= CLIENT_CONNECTING && header->kind == RPC_HELLO_REPLY &&
	    header->token == client->token && rpc_parse_packet(parser, &reply, sizeof(reply)))
		error = handle_hello_reply(client, &reply);
	else if (client->state == CLIENT_OPEN && header->kind == RPC_RESET &&
		 header->token == client->header.token)
		error = uroce_fail(ECONNRESET,
				   "the server has forgotten this client, or restarted");
	if (error != 0)
		abort_session(client);
}
