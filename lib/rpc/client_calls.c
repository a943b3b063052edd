/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The life of a call: it is queued, sent and perhaps sent again, and ends with a reply or an error.
 */
#include "rpc/client.h"

#define MIN_RTO_NS (500 * UROCE_US)
#define MAX_RTO_NS (200 * UROCE_MS)
#define RTO_IN_SRTTS 4
#define MAX_BACKOFF 10

static void
remove_from_unsent(struct client_slot *slot)
{
	if (slot->is_unsent)
		TAILQ_REMOVE(&slot->client->unsent, slot, unsent_link);
	slot->is_unsent = slot->must_read_reply = false;
}

static void
queue_at_head(struct client_slot *slot)
{
	TAILQ_INSERT_HEAD(&slot->client->unsent, slot, unsent_link);
	slot->is_unsent = true;
}

static void
stop_awaiting(struct client_slot *slot)
{
	slot->client->awaited -= slot->is_awaited;
	slot->client->chunks &= ~slot->chunks;
	slot->is_awaited = false;
	slot->chunks = 0;
}

static void
release_if_done(struct client_slot *slot)
{
	if (slot->done != NULL || slot->is_awaited || slot->outstanding_wrs != 0)
		return;
	TAILQ_REMOVE(&slot->client->live, slot, link);
	TAILQ_INSERT_HEAD(&slot->client->free_slots, slot, link);
}

/* The slot is freed first, so that the callback can start another call with it. */
static void
complete_call(struct client_slot *slot, int error, const void *reply, uint32_t len)
{
	uroce_rpc_done *done = slot->done;

	remove_from_unsent(slot);
	slot->done = NULL;
	release_if_done(slot);
	if (done != NULL)
		done(slot->arg, error, reply, len);
}

static void
on_request_sent(struct conn_wr *wr, enum ibv_wc_status status)
{
	struct client_slot *slot = UROCE_CONTAINER_OF(wr, struct client_slot, request_wr);

	slot->outstanding_wrs--;
	release_if_done(slot);
}

static void
on_reply_read(struct conn_wr *wr, enum ibv_wc_status status)
{
	struct client_slot *slot = UROCE_CONTAINER_OF(wr, struct client_slot, reply_wr);

	slot->outstanding_wrs--;
	slot->client->has_read_reply = true;
	if (status == IBV_WC_SUCCESS)
		complete_call(slot, 0, slot->reply.bytes, wr->sge.length);
	else
		complete_call(slot, uroce_conn_error(&slot->client->conn, wr->qp), NULL, 0);
}

static int
fit_pages(struct uroce_rpc_client *client, struct uroce_pages *pages, uint32_t len)
{
	if (len <= pages->size)
		return 0;
	uroce_pages_unmap(client->queues.fabric, pages);
	return uroce_pages_map(client->queues.fabric, pages, uroce_align_up(len, RPC_CHUNK_SIZE),
			       IBV_ACCESS_LOCAL_WRITE, false);
}

/* A request that is longer than a packet goes in registered memory, after room for its headers. */
static uint8_t *
request_buffer(struct client_slot *slot, uint32_t len)
{
	if (len > RPC_MAX_PACKET - RPC_OVERHEAD)
		return fit_pages(slot->client, &slot->large, RPC_OVERHEAD + len) == 0
			       ? slot->large.bytes + RPC_OVERHEAD
			       : NULL;
	if (uroce_unlikely(len >= slot->small_size)) {
		free(slot->small);
		slot->small_size = uroce_round_up_pow2(UROCE_MAX(len + 1, UROCE_CACHE_LINE));
		if ((slot->small = malloc(slot->small_size)) == NULL) {
			slot->small_size = 0;
			return uroce_fail_null(ENOMEM, "no memory for a request");
		}
	}
	return slot->small;
}

int
uroce_rpc_start(struct uroce_rpc_client *client, const struct uroce_rpc_call *call)
{
	struct client_slot *slot = TAILQ_FIRST(&client->free_slots);
	size_t len = (size_t)call->len + call->tail_len;

	if (uroce_unlikely(len > UROCE_RPC_MAX_MESSAGE))
		return uroce_fail(EMSGSIZE, "a request of %zu bytes is above the limit of %d", len,
				  UROCE_RPC_MAX_MESSAGE);
	if (uroce_unlikely(call->done == NULL))
		return uroce_fail(EINVAL, "a call needs a function for its reply");
	if (uroce_unlikely(client->conn.shutdown_reason != NULL))
		return uroce_fail(ECANCELED, "%s", client->conn.shutdown_reason);
	if (slot == NULL)
		return uroce_fail(EAGAIN, "all of the client's credits are in use");
	if ((slot->request = request_buffer(slot, len)) == NULL)
		return errno;
	if (call->len != 0)
		memcpy(slot->request, call->data, call->len);
	if (call->tail_len != 0)
		memcpy(slot->request + call->len, call->tail, call->tail_len);
	slot->msg.number = ++client->last_number;
	slot->msg.len = len;
	slot->msg.code = call->handler;
	slot->done = call->done;
	slot->arg = call->arg;
	slot->timeout_ms = call->timeout_ms != 0 ? call->timeout_ms : client->conf.timeout_ms;
	if (uroce_unlikely(slot->timeout_ms > client->longest_timeout_ms) &&
	    slot->timeout_ms != UROCE_RPC_FOR_EVER) {
		/*
		 * The RC QP may need a longer timeout, and so be replaced, before this call is
		 * sent.
		 */
		client->longest_timeout_ms = slot->timeout_ms;
		client->tick_ns = 0;
	}
	slot->deadline_ns = slot->attempts = 0;
	slot->is_unsent = true;
	TAILQ_REMOVE(&client->free_slots, slot, link);
	TAILQ_INSERT_TAIL(&client->live, slot, link);
	TAILQ_INSERT_TAIL(&client->unsent, slot, unsent_link);
	client->stats.calls++;
	return 0;
}

static void
enqueue_wr(struct client_slot *slot, struct conn_wr *wr, const struct uroce_pages *pages,
	   uint32_t offset, uint32_t len)
{
	struct rpc_path *path = &slot->client->paths[RPC_PATH_RC];

	wr->done = wr == &slot->request_wr ? on_request_sent : on_reply_read;
	wr->sge = (struct ibv_sge){(uintptr_t)pages->bytes + offset, len, pages->mr->lkey};
	slot->outstanding_wrs++;
	/* Later messages must not be added to a packet that is queued ahead of this WR. */
	rpc_path_end_packet(path);
	conn_qp_enqueue(path->qp, wr);
}

/*
 * Sends a long request: WRITEs it to free chunks of the staging buffer, unless an earlier attempt
 * has, and then sends a message that says where it is. Returns false if it must wait.
 */
static bool
stage(struct client_slot *slot)
{
	struct uroce_rpc_client *client = slot->client;
	struct rpc_msg_header msg = slot->msg;
	struct rpc_remote_buffer remote = {.len = msg.len};

	if (slot->chunks == 0) {
		uint64_t run = (UINT64_C(1) << (msg.len + RPC_CHUNK_SIZE - 1) / RPC_CHUNK_SIZE) - 1;

		while ((run & client->chunks) != 0 && run >> 63 == 0)
			run <<= 1;
		if ((run & client->chunks) != 0)
			return false;
		client->chunks |= slot->chunks = run;
		slot->is_awaited = true;
		client->awaited++;
		conn_wr_set_rdma(&slot->request_wr, IBV_WR_RDMA_WRITE,
				 client->server.staging.addr +
					 __builtin_ctzll(run) * RPC_CHUNK_SIZE,
				 client->server.staging.rkey);
		enqueue_wr(slot, &slot->request_wr, &slot->large, RPC_OVERHEAD, msg.len);
	}
	remote.addr = __builtin_ctzll(slot->chunks) * RPC_CHUNK_SIZE;
	msg.len = RPC_INDIRECT;
	return rpc_path_add_message(&client->paths[RPC_PATH_RC], &msg, &remote);
}

static bool
send_by_rc(struct client_slot *slot)
{
	struct uroce_rpc_client *client = slot->client;
	struct rpc_path *path = &client->paths[RPC_PATH_RC];
	uint32_t whole = RPC_OVERHEAD + slot->msg.len;

	slot->path = RPC_PATH_RC;
	if (uroce_likely(rpc_path_fits(path, slot->msg.len)))
		return client_require(client, RPC_HAS_RC_QP) &&
		       rpc_path_add_message(path, &slot->msg, slot->request);
	if (whole > client->server.receive_size || client->conf.transport == UROCE_RPC_WRITE)
		return client_require(client, RPC_HAS_RC_QP | RPC_HAS_STAGING) && stage(slot);
	if (!client_require(client, RPC_HAS_RC_QP))
		return false;
	memcpy(slot->large.bytes, &client->header, sizeof(client->header));
	memcpy(slot->large.bytes + sizeof(client->header), &slot->msg, sizeof(slot->msg));
	slot->request_wr.wr.opcode = IBV_WR_SEND;
	enqueue_wr(slot, &slot->request_wr, &slot->large, 0, whole);
	return true;
}

static bool
send_by_ud(struct client_slot *slot)
{
	struct uroce_rpc_client *client = slot->client;

	if (!rpc_path_add_message(&client->paths[RPC_PATH_UD], &slot->msg, slot->request))
		return false;
	slot->path = RPC_PATH_UD;
	slot->sent_ns = client->now_ns;
	slot->retry_ns = client->now_ns + UROCE_MIN(client->rto_ns << slot->attempts, MAX_RTO_NS);
	slot->attempts += slot->attempts < MAX_BACKOFF;
	client->next_timer_ns = UROCE_MIN(client->next_timer_ns, slot->retry_ns);
	return true;
}

/* Returns false if the call must wait. */
static bool
send_slot(struct client_slot *slot)
{
	struct uroce_rpc_client *client = slot->client;

	if (uroce_unlikely(slot->must_read_reply)) {
		if (!client_require(client, RPC_HAS_RC_QP))
			return false;
		conn_wr_set_rdma(&slot->reply_wr, IBV_WR_RDMA_READ, slot->remote_reply.addr,
				 slot->remote_reply.rkey);
		enqueue_wr(slot, &slot->reply_wr, &slot->reply, 0, slot->remote_reply.len);
		return true;
	}
	if (!slot->is_awaited && client->awaited >= client->window)
		return false;
	client_prepare_header(client);
	if (!(client->conf.transport == UROCE_RPC_UD &&
			      rpc_path_fits(&client->paths[RPC_PATH_UD], slot->msg.len)
		      ? send_by_ud(slot)
		      : send_by_rc(slot)))
		return false;
	client->awaited += !slot->is_awaited;
	slot->is_awaited = true;
	return true;
}

static void
set_deadlines(struct uroce_rpc_client *client)
{
	for (struct client_slot *slot = TAILQ_LAST(&client->live, client_slots);
	     slot != NULL && slot->deadline_ns == 0; slot = TAILQ_PREV(slot, client_slots, link)) {
		slot->deadline_ns =
			slot->timeout_ms != UROCE_RPC_FOR_EVER
				? client->now_ns + client_timeout_ms(slot->timeout_ms) * UROCE_MS
				: UROCE_NEVER;
		client->next_timer_ns = UROCE_MIN(client->next_timer_ns, slot->deadline_ns);
	}
}

void
uroce_rpc_send_calls(struct uroce_rpc_client *client)
{
	struct client_slot *slot;

	set_deadlines(client);
	if (uroce_unlikely(client->state != CLIENT_OPEN))
		return;
	while ((slot = TAILQ_FIRST(&client->unsent)) != NULL && send_slot(slot))
		remove_from_unsent(slot);
	rpc_path_end_packet(&client->paths[RPC_PATH_UD]);
	rpc_path_end_packet(&client->paths[RPC_PATH_RC]);
}

/* Only a request that was sent once gives a valid sample of the round-trip time. */
static void
update_rto(struct uroce_rpc_client *client, const struct client_slot *slot)
{
	client->srtt_ns += (int64_t)(client->now_ns - slot->sent_ns - client->srtt_ns) / 8;
	client->rto_ns = UROCE_MAX(RTO_IN_SRTTS * client->srtt_ns, MIN_RTO_NS);
}

static void
handle_reply(struct client_slot *slot, const struct rpc_msg_header *msg, const uint8_t *payload)
{
	struct uroce_rpc_client *client = slot->client;
	struct rpc_remote_buffer *remote = &slot->remote_reply;
	int error;

	if (slot->attempts == 1)
		update_rto(client, slot);
	stop_awaiting(slot);
	if (uroce_likely(msg->len != RPC_INDIRECT)) {
		if (uroce_likely(msg->code == 0))
			complete_call(slot, 0, payload, msg->len);
		else
			complete_call(slot, uroce_fail(msg->code, "%.*s", (int)msg->len, payload),
				      NULL, 0);
		return;
	}
	memcpy(remote, payload, sizeof(*remote));
	error = remote->len > UROCE_RPC_MAX_MESSAGE || remote->len == 0
			? uroce_fail(EPROTO, "%s: a reply of %u bytes", client->name, remote->len)
			: fit_pages(client, &slot->reply, remote->len);
	if (error != 0 || slot->done == NULL) {
		complete_call(slot, error, NULL, 0);
		return;
	}
	remove_from_unsent(slot);
	queue_at_head(slot);
	slot->must_read_reply = true;
}

void
uroce_rpc_handle_replies(struct uroce_rpc_client *client, struct rpc_parser *parser)
{
	struct rpc_msg_header msg;
	const uint8_t *payload;

	while (rpc_parse_message(parser, &msg, &payload) && payload != NULL &&
	       msg.slot < client->conf.credits) {
		struct client_slot *slot = &client->slots[msg.slot];

		if (uroce_likely(slot->is_awaited && slot->msg.number == msg.number))
			handle_reply(slot, &msg, payload);
	}
}

static void
time_out(struct client_slot *slot)
{
	struct uroce_rpc_client *client = slot->client;
	bool is_unreachable = client->state != CLIENT_OPEN &&
			      client->unanswered_ns > RPC_MIN_SILENCE_MS * UROCE_MS;

	/* This call may have been the only reason to keep a session with a silent server. */
	if (client->unanswered_ns >= RPC_MIN_SILENCE_MS * UROCE_MS)
		client->tick_ns = client->next_ping_ns = 0;
	if (slot->is_awaited && slot->path == RPC_PATH_UD) {
		slot->msg.code = RPC_CANCELLED;
		slot->msg.len = 0;
	} else if (slot->is_unsent) {
		stop_awaiting(slot);
	}
	complete_call(slot,
		      is_unreachable
			      ? uroce_fail(EHOSTUNREACH, "%s: nothing answers there", client->name)
			      : uroce_fail(ETIMEDOUT, "%s has not answered in %u ms", client->name,
					   client_timeout_ms(slot->timeout_ms)),
		      NULL, 0);
}

/* This goes through the slots by index, because the callbacks change `live`. */
void
uroce_rpc_expire_calls(struct uroce_rpc_client *client)
{
	bool retried = false;

	client->next_timer_ns = UROCE_NEVER;
	for (uint32_t i = 0; i < client->conf.credits; i++) {
		struct client_slot *slot = &client->slots[i];

		if (slot->done != NULL && slot->deadline_ns != 0) {
			if (slot->deadline_ns <= client->now_ns)
				time_out(slot);
			else
				client->next_timer_ns =
					UROCE_MIN(client->next_timer_ns, slot->deadline_ns);
		}
		if (!slot->is_awaited || slot->is_unsent || slot->path != RPC_PATH_UD)
			continue;
		if (slot->retry_ns > client->now_ns) {
			client->next_timer_ns = UROCE_MIN(client->next_timer_ns, slot->retry_ns);
			continue;
		}
		queue_at_head(slot);
		client->stats.retries++;
		retried = true;
	}
	/* If every request were retried there would be no samples, and the RTO would never grow. */
	if (retried)
		client->rto_ns = UROCE_MIN(2 * client->rto_ns, MAX_RTO_NS);
}

void
uroce_rpc_fail_calls(struct uroce_rpc_client *client)
{
	/* Calls and transfers that the callbacks start are left for the next session. */
	uint32_t transfers = uroce_conn_count_waiting(&client->conn);
	uint64_t last_number = client->last_number;
	struct uroce_failure failure;

	uroce_failure_keep(&failure, errno);
	for (uint32_t i = 0; i < client->conf.credits; i++) {
		struct client_slot *slot = &client->slots[i];

		if ((slot->done != NULL || slot->is_awaited) && slot->msg.number <= last_number) {
			stop_awaiting(slot);
			complete_call(slot, uroce_failure_raise(&failure), NULL, 0);
		}
	}
	uroce_conn_cancel(&client->conn, transfers, &failure);
}
