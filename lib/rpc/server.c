/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The server: creating and destroying it, and its poll, which turns packets into batches of
 * requests.
 */
#include "rpc/server.h"
#include "rpc/server_peers.h"

#include <poll.h>

#define RECEIVES 1024
#define UD_DEPTH 1024
/* It is small, so that a dead client holds few of the send buffers. */
#define RC_DEPTH 16
#define MIN_LEASE_MS 1000
#define BUSY_POLLS_PER_CLOCK 16
#define LISTEN_NS UROCE_MS
#define LOOKUPS_PER_POLL 64

/* Runs the handler of `batch[first]`, on that request and all later ones for the same handler. */
static void
run_handler(struct uroce_rpc_server *server, uint32_t first)
{
	struct uroce_rpc_request *requests[UROCE_RPC_MAX_BATCH], *given[UROCE_RPC_MAX_BATCH];
	uint16_t id = server->batch[first]->msg.code;
	unsigned int count = 0;

	for (uint32_t i = first; i < server->batch_count; i++) {
		if (server->batch[i] != NULL && server->batch[i]->msg.code == id) {
			given[count] = requests[count] = &server->batch[i]->request;
			server->batch[i] = NULL;
			count++;
		}
	}
	server->stats.batches++;
	server->stats.requests += count;
	server->handlers[id].run(server->handlers[id].arg, given, count);
	for (unsigned int i = 0; i < count; i++)
		if (uroce_unlikely(((struct server_slot *)requests[i])->state == SLOT_EXECUTING))
			uroce_rpc_defer((struct server_slot *)requests[i]);
}

static void
dispatch(struct uroce_rpc_server *server)
{
	for (uint32_t i = 0; i < server->batch_count; i++)
		if (server->batch[i] != NULL)
			run_handler(server, i);
	server->batch_count = 0;
}

/* Checks a request, and finds its bytes. Returns 0, or an errno with a reason. */
static int
admit(struct server_slot *slot, const uint8_t *payload)
{
	const struct session *session = slot->session;
	const struct uroce_rpc_server *server = session->server;
	struct rpc_remote_buffer remote = {.len = slot->msg.len};
	uint16_t id = slot->msg.code;

	if (uroce_unlikely(payload == NULL))
		return uroce_fail(EPROTO, "a request of %u bytes is longer than its packet",
				  remote.len);
	if (uroce_unlikely(remote.len == RPC_INDIRECT)) {
		memcpy(&remote, payload, sizeof(remote));
		if (remote.len > UROCE_RPC_MAX_MESSAGE)
			return uroce_fail(EMSGSIZE,
					  "a request of %u bytes is above the limit of %d",
					  remote.len, UROCE_RPC_MAX_MESSAGE);
		if (remote.addr % RPC_ALIGN != 0 || remote.addr >= session->staging.size ||
		    remote.len > session->staging.size - remote.addr)
			return uroce_fail(EPROTO, "the request is not within the staging buffer");
		payload = session->staging.bytes + remote.addr;
	}
	if (uroce_unlikely(id >= UROCE_RPC_MAX_HANDLERS || server->handlers[id].run == NULL))
		return uroce_fail(ENOSYS, "the server has no handler %u", id);
	if (uroce_unlikely(server->memory_used > server->conf.memory))
		return uroce_fail(ENOBUFS, "the server is overloaded: try again later");
	/*
	 * Make room to copy the request now: once its handler has deferred it, it cannot be
	 * refused.
	 */
	if (uroce_unlikely(remote.len >= slot->copy_size) &&
	    uroce_rpc_grow_copy(slot, remote.len) != 0)
		return ENOBUFS;
	slot->request = (struct uroce_rpc_request){payload, remote.len, session->id};
	return 0;
}

static void
handle_request(struct session *session, enum rpc_path_kind path, const struct rpc_msg_header *msg,
	       const uint8_t *payload)
{
	struct uroce_rpc_server *server = session->server;
	struct server_slot *slot = &session->slots[msg->slot];

	/* A duplicate is not executed. The latest request of a slot gets its reply again. */
	if (uroce_unlikely(msg->number <= slot->msg.number || slot->state == SLOT_EXECUTING ||
			   msg->number < session->done_below)) {
		server->stats.duplicates++;
		if (msg->number == slot->msg.number && slot->state == SLOT_REPLIED &&
		    msg->number >= session->done_below)
			uroce_rpc_queue_reply(slot);
		return;
	}
	if (uroce_unlikely(slot->is_ready))
		TAILQ_REMOVE(&session->ready[slot->path], slot, link);
	slot->is_ready = false;
	slot->msg = *msg;
	slot->state = SLOT_EXECUTING;
	slot->path = path;
	slot->reply = slot->small;
	slot->room = UROCE_MIN(slot->small_size, session->paths[path].max_packet - RPC_OVERHEAD);
	session->executing++;
	if (uroce_unlikely(admit(slot, payload) != 0)) {
		server->stats.refused++;
		uroce_rpc_refuse(&slot->request, errno, "%s", uroce_last_error());
		return;
	}
	server->batch[server->batch_count++] = slot;
	if (server->batch_count == UROCE_RPC_MAX_BATCH)
		dispatch(server);
}

/* Lowers the send window, to share the receive buffers among the active clients. */
static void
share_window(struct uroce_rpc_server *server, uint32_t clients)
{
	uint32_t share = server->queues.ud_buffers.count / UROCE_MAX(clients, 1);

	server->window = UROCE_MAX(UROCE_MIN(share, server->window), 1);
}

static void
handle_messages(struct session *session, enum rpc_path_kind path, struct rpc_parser *parser)
{
	struct rpc_msg_header msg;
	const uint8_t *payload;

	if (uroce_unlikely(!session->is_active))
		share_window(session->server, ++session->server->active);
	session->is_active = true;
	/* A full batch is dispatched at once, and its handler may dismiss this client. */
	while (!session->is_closed && rpc_parse_message(parser, &msg, &payload)) {
		if (uroce_likely(msg.slot < session->slot_count))
			handle_request(session, path, &msg, payload);
		else
			session->server->stats.dropped++;
	}
}

static struct session *
session_at(const struct uroce_rpc_server *server, uint32_t index)
{
	return index < server->session_end ? server->sessions[index] : NULL;
}

/* Returns false if the packet is dropped. */
static bool
handle_packet(struct uroce_rpc_server *server, const struct ibv_wc *wc)
{
	bool datagram = rpc_is_datagram(&server->queues, wc);
	struct rpc_parser parser = rpc_parser_of_send(&server->queues, wc);
	struct rpc_header header;
	struct session *session;

	if (wc->opcode == IBV_WC_RECV_RDMA_WITH_IMM) {
		if ((session = session_at(server, be32toh(wc->imm_data) >> RPC_RING_SLOT_BITS)) ==
			    NULL ||
		    !(session->resources & RPC_HAS_RC_QP) ||
		    session->paths[RPC_PATH_RC].qp->ibv->qp_num != wc->qp_num)
			return false;
		parser = rpc_parser_of_ring_slot(&session->ring, wc);
	}
	if (!rpc_parse_header(&parser, &header))
		return false;
	if (uroce_unlikely(header.kind == RPC_HELLO) && (datagram || server->cm != NULL)) {
		uroce_rpc_handle_hello(server, wc, &header, &parser);
		return true;
	}
	session = session_at(server, header.session);
	if (uroce_unlikely(session == NULL || session->token != header.token)) {
		if (datagram && (header.kind == RPC_MESSAGES || header.kind == RPC_PING))
			uroce_rpc_send_reset(server, wc, &header);
		return false;
	}
	session->silent_ticks = 0;
	session->done_below = UROCE_MAX(session->done_below, header.done_below);
	if (uroce_likely(header.kind == RPC_MESSAGES) &&
	    (datagram || (session->resources & RPC_HAS_RC_QP)))
		handle_messages(session, datagram ? RPC_PATH_UD : RPC_PATH_RC, &parser);
	else if (header.kind == RPC_PING)
		rpc_path_send_control(&session->paths[RPC_PATH_UD], RPC_PING, &session->header,
				      sizeof(header));
	else if (header.kind == RPC_CLOSE)
		uroce_rpc_close_session(session);
	else
		return false;
	return true;
}

uint32_t
uroce_rpc_next_sibling(struct uroce_rpc_server *server)
{
	uint32_t qp_num;

	if (server->conf.port == 0)
		return server->qp_num;
	while ((qp_num = server->sibling_qp_nums[server->next_sibling % UROCE_RPC_MAX_SIBLINGS]) ==
	       0)
		server->next_sibling++;
	return qp_num;
}

static int
serve_lookups(struct uroce_rpc_server *server)
{
	int error = 0;

	for (int i = 0; error == 0 && i < LOOKUPS_PER_POLL; i++) {
		error = server->queues.fabric->ops->answer(server->listener,
							   uroce_rpc_next_sibling(server));
		server->next_sibling += error == 0;
	}
	return error != EAGAIN ? error : 0;
}

static int
run_timers(struct uroce_rpc_server *server, bool drained)
{
	uint64_t now_ns = server->queues.fabric->now_ns(server->queues.fabric);

	if (now_ns >= server->tick_ns) {
		server->tick_ns = now_ns + CONN_TICK_MS * UROCE_MS;
		server->window = UROCE_RPC_MAX_CREDITS;
		share_window(server, server->active);
		server->active = 0;
		uroce_rpc_tick_sessions(server);
		uroce_rpc_iwarp_tick(server);
		if (drained)
			uroce_conn_group_tick(&server->queues.group);
	}
	if (uroce_rpc_queues_check(&server->queues) != 0)
		return EIO;
	if ((server->listener == NULL && server->cm == NULL) || now_ns < server->listen_ns)
		return 0;
	server->listen_ns = now_ns + LISTEN_NS;
	return server->cm != NULL ? uroce_rpc_iwarp_serve(server) : serve_lookups(server);
}

int
uroce_rpc_server_poll(struct uroce_rpc_server *server)
{
	struct ibv_wc wcs[RPC_POLL_BATCH];
	int count = ibv_poll_cq(server->queues.recv_cq, RPC_POLL_BATCH, wcs), error = 0;
	unsigned int reaped;

	if (uroce_unlikely(count < 0))
		return -uroce_fabric_fail(server->queues.fabric, EIO, "poll a CQ");
	for (int i = 0; i < count; i++)
		if (uroce_unlikely(wcs[i].status != IBV_WC_SUCCESS ||
				   !handle_packet(server, &wcs[i])))
			server->stats.dropped++;
	dispatch(server);
	reaped = uroce_conn_group_poll(&server->queues.group);
	uroce_rpc_send_replies(server);
	if (count != 0)
		error = uroce_rpc_repost_receives(&server->queues, wcs, count);
	if (error == 0 && (count == 0 || ++server->busy_polls % BUSY_POLLS_PER_CLOCK == 0))
		error = run_timers(server, count < RPC_POLL_BATCH);
	return error != 0 ? -error : count + (int)reaped;
}

static bool
needs_ticks(const struct uroce_rpc_server *server)
{
	if (server->stats.clients != 0 && server->conf.lease_ms != UROCE_RPC_FOR_EVER)
		return true;
	/* An RC QP with WRs in flight may need a tail-loss probe. */
	if (server->queues.group.in_flight != 0)
		return true;
	for (uint32_t i = 0; i < server->session_end; i++)
		if (server->sessions[i] != NULL &&
		    (server->sessions[i]->resources & RPC_HAS_RC_QP) &&
		    server->sessions[i]->paths[RPC_PATH_RC].qp->failure != IBV_WC_SUCCESS)
			return true;
	return !LIST_EMPTY(&server->closed) || !LIST_EMPTY(&server->sessionless) ||
	       !LIST_EMPTY(&server->queues.group.closing);
}

void
uroce_rpc_server_wait(struct uroce_rpc_server *server, int timeout_ms)
{
	struct rpc_queues *queues = &server->queues;
	struct pollfd fds[] = {{queues->channel->fd, POLLIN, 0},
			       {server->listener != NULL ? server->listener->fd : -1, POLLIN, 0}};
	struct ibv_cq *cq;
	void *unused;

	if (server->cm != NULL)
		fds[1].fd = server->cm->fd;
	/* A completion that came before the CQs were armed raises no event, so poll once more. */
	ibv_req_notify_cq(queues->recv_cq, 0);
	ibv_req_notify_cq(queues->group.send_cq, 0);
	if (uroce_rpc_server_poll(server) == 0)
		poll(fds, UROCE_DIM(fds),
		     needs_ticks(server) && (unsigned int)timeout_ms > CONN_TICK_MS ? CONN_TICK_MS
										    : timeout_ms);
	while (queues->fabric->ops->get_cq_event(queues->channel, &cq, &unused) == 0)
		queues->fabric->ops->ack_cq_events(cq, 1);
	if (fds[1].revents != 0)
		server->listen_ns = 0;
}

static int
apply_defaults(struct uroce_rpc_server_conf *conf)
{
	if (conf->max_clients > UROCE_RPC_MAX_CLIENTS)
		return uroce_fail(EINVAL, "a server takes at most %d clients, not %u",
				  UROCE_RPC_MAX_CLIENTS, conf->max_clients);
	if (conf->lease_ms != 0 && conf->lease_ms < MIN_LEASE_MS)
		return uroce_fail(EINVAL, "a lease is at least %d ms, not %u", MIN_LEASE_MS,
				  conf->lease_ms);
	if (conf->receive_size != 0 &&
	    (conf->receive_size < RPC_MAX_PACKET || conf->receive_size > UROCE_RPC_MAX_MESSAGE))
		return uroce_fail(EINVAL, "a receive is of %d to %d bytes, not %u", RPC_MAX_PACKET,
				  UROCE_RPC_MAX_MESSAGE, conf->receive_size);
	conf->max_clients = conf->max_clients != 0 ? conf->max_clients : 4096;
	conf->lease_ms = conf->lease_ms != 0 ? conf->lease_ms : 5000;
	conf->receive_size = UROCE_MAX(conf->receive_size, RPC_MAX_PACKET);
	conf->memory = conf->memory != 0 ? conf->memory : (size_t)256 << 20;
	return 0;
}

/* Replaces one of the QP numbers that the listening server gives to clients. 0 is a free entry. */
static bool
replace_sibling(struct uroce_rpc_server *server, uint32_t old, uint32_t new)
{
	struct uroce_rpc_server *first = server->conf.sibling ? server->conf.sibling : server;

	for (int i = 0; i < UROCE_RPC_MAX_SIBLINGS; i++)
		if (atomic_compare_exchange_strong(&first->sibling_qp_nums[i], &(uint32_t){old},
						   new))
			return true;
	return false;
}

static int
start_listening(struct uroce_rpc_server *server, struct uroce_fabric *fabric)
{
	if (fabric_is_iwarp(fabric))
		return uroce_rpc_iwarp_listen(server);
	server->qp_num = server->queues.ud_qp->ibv->qp_num;
	if (server->conf.port != 0 &&
	    (server->listener = fabric->ops->listen(fabric, server->conf.port)) == NULL)
		return errno;
	return 0;
}

static int
start(struct uroce_rpc_server *server, struct uroce_fabric *fabric)
{
	const struct uroce_rpc_server_conf *conf = &server->conf;
	int error = uroce_rpc_queues_open(
		&server->queues, fabric,
		&(struct rpc_queues_conf){RECEIVES, conf->receive_size, UD_DEPTH, RC_DEPTH,
					  CONN_MAX_SEND_BUFFERS, .can_sleep = true});

	if (error != 0)
		return error;
	server->sessions = calloc(conf->max_clients, sizeof(struct session *));
	server->client_tokens = calloc(conf->max_clients, sizeof(*server->client_tokens));
	if (server->sessions == NULL || server->client_tokens == NULL)
		return uroce_fail(ENOMEM, "no memory for %u clients", conf->max_clients);
	server->identity = conf->sibling != NULL ? conf->sibling->identity : uroce_random64();
	server->window = UROCE_RPC_MAX_CREDITS;
	TAILQ_INIT(&server->pending);
	if ((error = start_listening(server, fabric)) != 0)
		return error;
	if (!replace_sibling(server, 0, server->qp_num))
		return uroce_fail(ENOMEM, "at most %d servers share a port",
				  UROCE_RPC_MAX_SIBLINGS);
	return 0;
}

struct uroce_rpc_server *
uroce_rpc_server_create_unlisted(struct uroce_fabric *fabric,
				 const struct uroce_rpc_server_conf *conf)
{
	struct uroce_rpc_server_conf whole = *conf;
	struct uroce_rpc_server *server;
	int error;

	if (apply_defaults(&whole) != 0)
		return NULL;
	server = calloc(1, sizeof(*server));
	if (server == NULL)
		return uroce_fail_null(ENOMEM, "no memory for a server");
	server->conf = whole;
	error = start(server, fabric);
	if (error == 0)
		return server;
	uroce_rpc_server_destroy(server);
	errno = error;
	return NULL;
}

struct uroce_rpc_server *
uroce_rpc_server_create(struct uroce_fabric *fabric, const struct uroce_rpc_server_conf *conf)
{
	if ((conf->port != 0) == (conf->sibling != NULL) ||
	    (conf->sibling != NULL && conf->sibling->conf.port == 0))
		return uroce_fail_null(EINVAL,
				       "a server needs a port, or else a sibling that has one");
	return uroce_rpc_server_create_unlisted(fabric, conf);
}

void
uroce_rpc_server_destroy(struct uroce_rpc_server *server)
{
	if (server->qp_num != 0)
		replace_sibling(server, server->qp_num, 0);
	if (server->cm != NULL)
		uroce_rpc_iwarp_stop(server);
	if (server->listener != NULL)
		server->queues.fabric->ops->end_lookup(server->listener);
	uroce_rpc_queues_close(&server->queues);
	uroce_rpc_free_sessions(server);
	free(server->sessions);
	free(server->client_tokens);
	free(server);
}

int
uroce_rpc_register(struct uroce_rpc_server *server, uint16_t id, uroce_rpc_handler *handler,
		   void *arg)
{
	if (id >= UROCE_RPC_MAX_HANDLERS || handler == NULL)
		return uroce_fail(EINVAL, "a handler is a function, with a number below %d",
				  UROCE_RPC_MAX_HANDLERS);
	if (server->handlers[id].run != NULL)
		return uroce_fail(EEXIST, "handler %u has been registered already", id);
	server->handlers[id].run = handler;
	server->handlers[id].arg = arg;
	return 0;
}

const struct uroce_rpc_server_stats *
uroce_rpc_server_stats(const struct uroce_rpc_server *server)
{
	return &server->stats;
}
