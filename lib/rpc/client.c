/* SPDX-License-Identifier: BSD-3-Clause */

/* The client: creating and destroying it, its poll, its transfers, and the blocking call. */
#include "rpc/client.h"

#include <stdio.h>

/* Receive buffers beyond the credits, for hello replies, pings and duplicate replies. */
#define SPARE_PACKETS 16
#define INITIAL_RTO_NS (2 * UROCE_MS)

static void
handle_packet(struct uroce_rpc_client *client, const struct ibv_wc *wc)
{
	struct rpc_parser parser = wc->opcode == IBV_WC_RECV_RDMA_WITH_IMM
					   ? rpc_parser_of_ring_slot(&client->ring, wc)
					   : rpc_parser_of_send(&client->queues, wc);
	struct rpc_header header;

	if (!rpc_parse_header(&parser, &header))
		return;
	if (uroce_likely(header.token == client->token)) {
		client->last_rx_ns = client->now_ns;
		client_reset_silence(client);
	}
	if (uroce_unlikely(header.kind != RPC_MESSAGES)) {
		uroce_rpc_handle_control(client, &header, &parser);
	} else if (uroce_likely(header.token == client->token && client->state == CLIENT_OPEN)) {
		client->window = UROCE_MAX(header.window, 1);
		uroce_rpc_handle_replies(client, &parser);
	}
}

/* Returns the number of packets handled. `*is_drained` tells whether the CQ is now empty. */
static int
receive(struct uroce_rpc_client *client, bool *is_drained)
{
	uint32_t leave =
		client->awaited - UROCE_MIN(rpc_split_size(client->awaited), client->awaited);
	struct rpc_queues *queues = &client->queues;
	struct ibv_wc wcs[RPC_POLL_BATCH];
	int count = 0, got;

	while ((got = ibv_poll_cq(queues->recv_cq, 1, &wcs[count])) == 1) {
		if (uroce_likely(wcs[count].status == IBV_WC_SUCCESS))
			handle_packet(client, &wcs[count]);
		if (++count == RPC_POLL_BATCH || client->awaited <= leave)
			break;
	}
	if (uroce_unlikely(got < 0 ||
			   (count > 0 && uroce_rpc_repost_receives(queues, wcs, count) != 0)))
		queues->cannot_receive = true;
	*is_drained = got != 1;
	return count;
}

static void
run_timers(struct uroce_rpc_client *client, bool is_drained)
{
	if (client->now_ns >= client->next_timer_ns)
		uroce_rpc_expire_calls(client);
	if (is_drained && client->now_ns >= client->group_tick_ns) {
		client->group_tick_ns = client->now_ns + CONN_TICK_MS * UROCE_MS;
		uroce_conn_group_tick(&client->queues.group);
	}
}

int
uroce_rpc_transfer(struct uroce_rpc_client *client, const struct uroce_rpc_transfer *transfer)
{
	const struct conn_op op = {
		.opcode = transfer->opcode,
		.local = transfer->local,
		.remote_addr = transfer->remote_addr,
		.rkey = transfer->rkey,
		.compare_add = transfer->compare_add,
		.swap = transfer->swap,
		.compare_add_mask = transfer->compare_add_mask,
		.swap_mask = transfer->swap_mask,
	};
	bool is_atomic =
		op.opcode == IBV_WR_ATOMIC_CMP_AND_SWP || op.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
	bool is_masked = (op.compare_add_mask | op.swap_mask) != 0;
	int error;

	if (uroce_unlikely(transfer->done == NULL || !(is_atomic || op.opcode == IBV_WR_RDMA_READ ||
						       op.opcode == IBV_WR_RDMA_WRITE)))
		return uroce_fail(EINVAL,
				  "a transfer is a READ, WRITE or atomic, with a function to call");
	if (uroce_unlikely(is_masked && !(is_atomic && uroce_rpc_has_masked_atomics(client))))
		return uroce_fail(EOPNOTSUPP, "masks are for atomics, where both ends have them");
	error = uroce_conn_start(&client->conn, &op, transfer->done, transfer->arg);
	client->stats.transfers = client->conn.started_total;
	return error;
}

/* Posts the transfers, if the session has an RC QP for them, and every WR that is queued. */
static void
flush(struct uroce_rpc_client *client)
{
	if (conn_has_waiting(&client->conn) && client->state == CLIENT_OPEN &&
	    client_require(client, RPC_HAS_RC_QP))
		uroce_conn_submit(&client->conn, client->paths[RPC_PATH_RC].qp);
	uroce_conn_group_flush(&client->queues.group);
	client->stats.transfers = client->conn.started_total;
	client->stats.doorbells = client->queues.group.doorbells;
}

void
uroce_rpc_flush(struct uroce_rpc_client *client)
{
	/* This is a callback, and the poll that called it is about to flush. */
	if (client->is_polling)
		return;
	client->is_polling = true;
	flush(client);
	client->is_polling = false;
}

unsigned int
uroce_rpc_client_poll(struct uroce_rpc_client *client)
{
	struct rpc_queues *queues = &client->queues;
	uint64_t last_poll_ns = client->now_ns, doorbells = queues->group.doorbells;
	unsigned int work;
	bool is_drained;

	if (uroce_unlikely(client->is_polling))
		return 0;
	client->is_polling = true;
	client->now_ns = queues->fabric->now_ns(queues->fabric);
	work = receive(client, &is_drained);
	work += uroce_conn_group_poll(&queues->group);
	/*
	 * Timers wait until the CQ is empty: after a pause, the replies that would stop them may be
	 * further back in it. They still run now and then, so that a flood cannot hold them off.
	 */
	if (is_drained || ++client->undrained_polls % RPC_POLL_BATCH == 0)
		run_timers(client, is_drained);
	if (client->now_ns >= client->tick_ns)
		uroce_rpc_tick_session(client, last_poll_ns);
	uroce_rpc_send_calls(client);
	flush(client);
	client->is_polling = false;
	return work + (queues->group.doorbells - doorbells);
}

struct waiter {
	void *reply;
	uint32_t *len;
	bool is_done;
	struct uroce_failure outcome;
};

static void
wake(void *arg, int error, const void *reply, uint32_t len)
{
	struct waiter *waiter = arg;

	if (error == 0 && len > *waiter->len)
		error = uroce_fail(EMSGSIZE, "the reply has %u bytes, and there is room for %u",
				   len, *waiter->len);
	uroce_failure_keep(&waiter->outcome, error);
	if (error == 0 && len != 0)
		memcpy(waiter->reply, reply, len);
	*waiter->len = len;
	waiter->is_done = true;
}

int
uroce_rpc_call(struct uroce_rpc_client *client, const struct uroce_rpc_call *call, void *reply,
	       uint32_t *len)
{
	struct uroce_fabric *fabric = client->queues.fabric;
	uint32_t timeout_ms = client_timeout_ms(call->timeout_ms != 0 ? call->timeout_ms
								      : client->conf.timeout_ms);
	uint64_t start_ns = fabric->now_ns(fabric);
	struct uroce_rpc_call own = *call;
	struct waiter waiter;
	int error;

	if (client->is_polling)
		return uroce_fail(EDEADLK, "a callback cannot wait for a call");
	waiter.reply = reply;
	waiter.len = len;
	waiter.is_done = false;
	own.done = wake;
	own.arg = &waiter;
	while ((error = uroce_rpc_start(client, &own)) == EAGAIN) {
		fabric->progress(fabric);
		uroce_rpc_client_poll(client);
		if (client->now_ns - start_ns > timeout_ms * UROCE_MS)
			return uroce_fail(ETIMEDOUT, "no credit came free in %u ms", timeout_ms);
	}
	if (error != 0)
		return error;
	while (uroce_rpc_client_poll(client), !waiter.is_done)
		fabric->progress(fabric);
	return uroce_failure_raise(&waiter.outcome);
}

static int
apply_defaults(struct uroce_rpc_client_conf *conf)
{
	if (conf->route == NULL && (conf->address == NULL || conf->port == 0))
		return uroce_fail(EINVAL, "a client needs an address and a port, or a route");
	if (conf->address != NULL && strlen(conf->address) >= RPC_ADDRESS_SIZE)
		return uroce_fail(EINVAL, "'%.20s...' is too long for an address", conf->address);
	if (conf->transport > UROCE_RPC_WRITE)
		return uroce_fail(EINVAL, "transport %d is unknown", conf->transport);
	if (conf->credits > UROCE_RPC_MAX_CREDITS)
		return uroce_fail(EINVAL, "a client has at most %d credits, not %u",
				  UROCE_RPC_MAX_CREDITS, conf->credits);
	if (conf->transfers > UROCE_RPC_MAX_TRANSFERS)
		return uroce_fail(EINVAL, "a client has at most %d transfers in flight, not %u",
				  UROCE_RPC_MAX_TRANSFERS, conf->transfers);
	conf->transfers = conf->transfers != 0 ? conf->transfers : UROCE_RPC_USUAL_TRANSFERS;
	conf->credits = conf->credits != 0 ? conf->credits : UROCE_RPC_USUAL_CREDITS;
	return 0;
}

static int
start(struct uroce_rpc_client *client, struct uroce_fabric *fabric)
{
	uint32_t credits = client->conf.credits, packets = credits + SPARE_PACKETS;
	/*
	 * A slot has at most three WRs: a packet, `request_wr` and `reply_wr`. The CQ has more
	 * room, for the WRs of an RC QP that is being closed.
	 */
	uint32_t works = client->conf.transfers + 3 * packets;
	int error = uroce_rpc_queues_open(
		&client->queues, fabric,
		&(struct rpc_queues_conf){
			packets, RPC_MAX_PACKET, packets,
			UROCE_MIN(works, (uint32_t)fabric->max_wr - CONN_MAX_PROBES),
			works + 2 * (packets + CONN_MAX_PROBES)});

	TAILQ_INIT(&client->free_slots);
	TAILQ_INIT(&client->unsent);
	TAILQ_INIT(&client->live);
	if (error == 0 && client->conf.transport == UROCE_RPC_WRITE)
		error = uroce_pages_map(fabric, &client->ring, (size_t)credits * RPC_MAX_PACKET,
					IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE, true);
	if (error != 0)
		return error;
	client->slots = calloc(credits, sizeof(*client->slots));
	if (client->slots == NULL ||
	    uroce_conn_init(&client->conn, client->conf.transfers, uroce_rpc_on_qp_failure) != 0)
		return uroce_fail(ENOMEM, "no memory for a client");
	for (uint32_t i = 0; i < credits; i++) {
		client->slots[i].client = client;
		client->slots[i].msg.slot = i;
		TAILQ_INSERT_TAIL(&client->free_slots, &client->slots[i], link);
	}
	client->rto_ns = INITIAL_RTO_NS;
	client->next_timer_ns = UROCE_NEVER;
	if (client->conf.timeout_ms != UROCE_RPC_FOR_EVER)
		client->longest_timeout_ms = client->conf.timeout_ms;
	return 0;
}

static void
free_client(struct uroce_rpc_client *client)
{
	struct uroce_fabric *fabric = client->queues.fabric;

	if (client->iwarp.cm != NULL)
		client->iwarp.cm->ops->close(client->iwarp.cm);
	uroce_rpc_queues_close(&client->queues);
	if (client->old_ah != NULL)
		fabric->ops->destroy_ah(client->old_ah);
	for (uint32_t i = 0; client->slots != NULL && i < client->conf.credits; i++) {
		free(client->slots[i].small);
		uroce_pages_unmap(fabric, &client->slots[i].large);
		uroce_pages_unmap(fabric, &client->slots[i].reply);
	}
	uroce_pages_unmap(fabric, &client->ring);
	free(client->slots);
	uroce_conn_fini(&client->conn);
	free(client);
}

struct uroce_rpc_client *
uroce_rpc_client_create(struct uroce_fabric *fabric, const struct uroce_rpc_client_conf *conf)
{
	struct uroce_rpc_client_conf whole = *conf;
	struct uroce_rpc_client *client;
	int error;

	if (apply_defaults(&whole) != 0)
		return NULL;
	if (fabric_is_iwarp(fabric) && whole.transport == UROCE_RPC_UD)
		whole.transport = UROCE_RPC_RC;
	client = calloc(1, sizeof(*client));
	if (client == NULL)
		return uroce_fail_null(ENOMEM, "no memory for a client");
	client->conf = whole;
	if (conf->route != NULL)
		client->route = *conf->route;
	snprintf(client->address, sizeof(client->address), "%s",
		 conf->address != NULL ? conf->address : "the server");
	snprintf(client->name, sizeof(client->name), conf->port != 0 ? "%s port %u" : "%s",
		 client->address, conf->port);
	error = start(client, fabric);
	if (error == 0)
		return client;
	free_client(client);
	errno = error;
	return NULL;
}

void
uroce_rpc_client_destroy(struct uroce_rpc_client *client)
{
	client->conn.shutdown_reason = "the client is being destroyed";
	client->is_polling = true;
	uroce_rpc_close_client_session(client);
	uroce_set_error(ECANCELED, "%s", client->conn.shutdown_reason);
	uroce_rpc_fail_calls(client);
	uroce_conn_group_drain(&client->queues.group);
	free_client(client);
}

struct conn *
uroce_rpc_client_conn(struct uroce_rpc_client *client)
{
	return &client->conn;
}

bool
uroce_rpc_has_masked_atomics(const struct uroce_rpc_client *client)
{
	return client->server.params.has_masked_atomics &&
	       client->queues.fabric->ops->create_masked_qp != NULL;
}

const struct uroce_service_route *
uroce_rpc_client_route(const struct uroce_rpc_client *client)
{
	return &client->route;
}

const struct uroce_rpc_client_stats *
uroce_rpc_client_stats(const struct uroce_rpc_client *client)
{
	return &client->stats;
}
