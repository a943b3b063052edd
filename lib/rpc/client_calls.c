/* SPDX-License-Identifier: BSD-3-Clause */

/* A call's life: queued, sent and sent again, answered or given up. */
#include "rpc/client.h"

#define LEAST_RETRY_NS (500 * UROCE_US)
#define MOST_RETRY_NS (200 * UROCE_MS)
#define TRIPS_IN_A_RETRY 4
#define MOST_DOUBLINGS 10

static void
leave_unsent(struct client_slot *slot)
{
	if (slot->is_unsent)
		TAILQ_REMOVE(&slot->client->unsent, slot, unsent_link);
	slot->is_unsent = slot->must_pull = false;
}

static void
send_first(struct client_slot *slot)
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
	if (slot->done != NULL || slot->is_awaited || slot->working != 0)
		return;
	TAILQ_REMOVE(&slot->client->live, slot, link);
	TAILQ_INSERT_HEAD(&slot->client->free_slots, slot, link);
}

/* The slot is freed first, so that the caller can start its next call with it. */
static void
conclude(struct client_slot *slot, int error, const void *reply, uint32_t len)
{
	uroce_rpc_done *done = slot->done;

	leave_unsent(slot);
	slot->done = NULL;
	release_if_done(slot);
	if (done != NULL)
		done(slot->arg, error, reply, len);
}

static void
on_pushed(struct conn_wr *work, enum ibv_wc_status status)
{
	struct client_slot *slot = UROCE_CONTAINER_OF(work, struct client_slot, push);

	slot->working--;
	release_if_done(slot);
}

static void
on_pulled(struct conn_wr *work, enum ibv_wc_status status)
{
	struct client_slot *slot = UROCE_CONTAINER_OF(work, struct client_slot, pull);

	slot->working--;
	slot->client->has_pulled = true;
	if (status == IBV_WC_SUCCESS)
		conclude(slot, 0, slot->reply.bytes, work->sge.length);
	else
		conclude(slot, uroce_conn_error(&slot->client->conn, work->qp), NULL, 0);
}

static int
fit_pages(struct uroce_rpc_client *client, struct uroce_pages *pages, uint32_t len)
{
	if (len <= pages->size)
		return 0;
	uroce_pages_unmap(client->port.fabric, pages);
	return uroce_pages_map(client->port.fabric, pages, uroce_align_up(len, RPC_CHUNK),
			       IBV_ACCESS_LOCAL_WRITE, false);
}

/* What may not fit a packet is kept in registered memory, behind room for its headers. */
static uint8_t *
room_for(struct client_slot *slot, uint32_t len)
{
	if (len > RPC_PACKET - RPC_OVERHEAD)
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
	if ((slot->request = room_for(slot, len)) == NULL)
		return errno;
	if (call->len != 0)
		memcpy(slot->request, call->data, call->len);
	if (call->tail_len != 0)
		memcpy(slot->request + call->len, call->tail, call->tail_len);
	slot->record.number = ++client->last_number;
	slot->record.len = len;
	slot->record.code = call->handler;
	slot->done = call->done;
	slot->arg = call->arg;
	slot->timeout_ms = call->timeout_ms != 0 ? call->timeout_ms : client->conf.timeout_ms;
	if (uroce_unlikely(slot->timeout_ms > client->longest_timeout_ms) &&
	    slot->timeout_ms != UROCE_RPC_FOR_EVER) {
		/* The link may have to be replaced before this is sent. */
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
add_work(struct client_slot *slot, struct conn_wr *work, const struct uroce_pages *pages,
	 uint32_t offset, uint32_t len)
{
	struct rpc_way *way = &slot->client->ways[RPC_BY_LINK];

	work->done = work == &slot->push ? on_pushed : on_pulled;
	work->sge = (struct ibv_sge){(uintptr_t)pages->bytes + offset, len, pages->mr->lkey};
	slot->working++;
	/* What follows must not join a packet that leaves before this. */
	rpc_way_seal(way);
	conn_qp_enqueue(way->queue, work);
}

/* WRITEs the request to the staging buffer, unless that has been done, and then tells of it. */
static bool
stage(struct client_slot *slot)
{
	struct uroce_rpc_client *client = slot->client;
	struct rpc_record record = slot->record;
	struct rpc_place place = {.len = record.len};

	if (slot->chunks == 0) {
		uint64_t run = (UINT64_C(1) << (record.len + RPC_CHUNK - 1) / RPC_CHUNK) - 1;

		while ((run & client->chunks) != 0 && run >> 63 == 0)
			run <<= 1;
		if ((run & client->chunks) != 0)
			return false;
		client->chunks |= slot->chunks = run;
		slot->is_awaited = true;
		client->awaited++;
		conn_wr_set_rdma(&slot->push, IBV_WR_RDMA_WRITE,
				 client->server.staging.addr + __builtin_ctzll(run) * RPC_CHUNK,
				 client->server.staging.rkey);
		add_work(slot, &slot->push, &slot->large, RPC_OVERHEAD, record.len);
	}
	place.addr = __builtin_ctzll(slot->chunks) * RPC_CHUNK;
	record.len = RPC_ELSEWHERE;
	return rpc_way_put(&client->ways[RPC_BY_LINK], &record, &place);
}

static bool
send_over_link(struct client_slot *slot)
{
	struct uroce_rpc_client *client = slot->client;
	struct rpc_way *way = &client->ways[RPC_BY_LINK];
	uint32_t whole = RPC_OVERHEAD + slot->record.len;

	slot->way = RPC_BY_LINK;
	if (uroce_likely(rpc_way_carries(way, slot->record.len)))
		return client_has(client, RPC_HAS_LINK) &&
		       rpc_way_put(way, &slot->record, slot->request);
	if (whole > client->server.receive_size || client->conf.transport == UROCE_RPC_WRITE)
		return client_has(client, RPC_HAS_LINK | RPC_HAS_STAGING) && stage(slot);
	if (!client_has(client, RPC_HAS_LINK))
		return false;
	memcpy(slot->large.bytes, &client->header, sizeof(client->header));
	memcpy(slot->large.bytes + sizeof(client->header), &slot->record, sizeof(slot->record));
	slot->push.wr.opcode = IBV_WR_SEND;
	add_work(slot, &slot->push, &slot->large, 0, whole);
	return true;
}

static bool
send_datagram(struct client_slot *slot)
{
	struct uroce_rpc_client *client = slot->client;

	if (!rpc_way_put(&client->ways[RPC_BY_DATAGRAM], &slot->record, slot->request))
		return false;
	slot->way = RPC_BY_DATAGRAM;
	slot->sent_ns = client->now_ns;
	slot->retry_ns =
		client->now_ns + UROCE_MIN(client->retry_after_ns << slot->attempts, MOST_RETRY_NS);
	slot->attempts += slot->attempts < MOST_DOUBLINGS;
	client->due_ns = UROCE_MIN(client->due_ns, slot->retry_ns);
	return true;
}

/* False if it has to wait. */
static bool
send_slot(struct client_slot *slot)
{
	struct uroce_rpc_client *client = slot->client;

	if (uroce_unlikely(slot->must_pull)) {
		if (!client_has(client, RPC_HAS_LINK))
			return false;
		conn_wr_set_rdma(&slot->pull, IBV_WR_RDMA_READ, slot->reply_place.addr,
				 slot->reply_place.rkey);
		add_work(slot, &slot->pull, &slot->reply, 0, slot->reply_place.len);
		return true;
	}
	if (!slot->is_awaited && client->awaited >= client->window)
		return false;
	client_prepare_header(client);
	if (!(client->conf.transport == UROCE_RPC_UD &&
			      rpc_way_carries(&client->ways[RPC_BY_DATAGRAM], slot->record.len)
		      ? send_datagram(slot)
		      : send_over_link(slot)))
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
		client->due_ns = UROCE_MIN(client->due_ns, slot->deadline_ns);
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
		leave_unsent(slot);
	rpc_way_seal(&client->ways[RPC_BY_DATAGRAM]);
	rpc_way_seal(&client->ways[RPC_BY_LINK]);
}

/* Only a request that was sent once says how long a trip takes. */
static void
time_trip(struct uroce_rpc_client *client, const struct client_slot *slot)
{
	client->trip_ns += (int64_t)(client->now_ns - slot->sent_ns - client->trip_ns) / 8;
	client->retry_after_ns = UROCE_MAX(TRIPS_IN_A_RETRY * client->trip_ns, LEAST_RETRY_NS);
}

static void
take_reply(struct client_slot *slot, const struct rpc_record *record, const uint8_t *payload)
{
	struct uroce_rpc_client *client = slot->client;
	struct rpc_place *place = &slot->reply_place;
	int error;

	if (slot->attempts == 1)
		time_trip(client, slot);
	stop_awaiting(slot);
	if (uroce_likely(record->len != RPC_ELSEWHERE)) {
		if (uroce_likely(record->code == 0))
			conclude(slot, 0, payload, record->len);
		else
			conclude(slot, uroce_fail(record->code, "%.*s", (int)record->len, payload),
				 NULL, 0);
		return;
	}
	memcpy(place, payload, sizeof(*place));
	error = place->len > UROCE_RPC_MAX_MESSAGE || place->len == 0
			? uroce_fail(EPROTO, "%s: a reply of %u bytes", client->name, place->len)
			: fit_pages(client, &slot->reply, place->len);
	if (error != 0 || slot->done == NULL) {
		conclude(slot, error, NULL, 0);
		return;
	}
	leave_unsent(slot);
	send_first(slot);
	slot->must_pull = true;
}

void
uroce_rpc_take_replies(struct uroce_rpc_client *client, struct rpc_reader *reader)
{
	struct rpc_record record;
	const uint8_t *payload;

	while (rpc_read_record(reader, &record, &payload) && payload != NULL &&
	       record.slot < client->conf.credits) {
		struct client_slot *slot = &client->slots[record.slot];

		if (uroce_likely(slot->is_awaited && slot->record.number == record.number))
			take_reply(slot, &record, payload);
	}
}

static void
time_out(struct client_slot *slot)
{
	struct uroce_rpc_client *client = slot->client;
	bool is_unreachable = client->state != CLIENT_OPEN &&
			      client->unanswered_ns > RPC_LEAST_SILENCE_MS * UROCE_MS;

	/* This call may have been all that kept the session with a silent server. */
	if (client->unanswered_ns >= RPC_LEAST_SILENCE_MS * UROCE_MS)
		client->tick_ns = client->ask_ns = 0;
	if (slot->is_awaited && slot->way == RPC_BY_DATAGRAM) {
		slot->record.code = RPC_WITHDRAWN;
		slot->record.len = 0;
	} else if (slot->is_unsent) {
		stop_awaiting(slot);
	}
	conclude(slot,
		 is_unreachable
			 ? uroce_fail(EHOSTUNREACH, "%s: nothing answers there", client->name)
			 : uroce_fail(ETIMEDOUT, "%s has not answered in %u ms", client->name,
				      client_timeout_ms(slot->timeout_ms)),
		 NULL, 0);
}

/* By index and not along `live`, which the callers' functions change. */
void
uroce_rpc_expire_calls(struct uroce_rpc_client *client)
{
	bool retried = false;

	client->due_ns = UROCE_NEVER;
	for (uint32_t i = 0; i < client->conf.credits; i++) {
		struct client_slot *slot = &client->slots[i];

		if (slot->done != NULL && slot->deadline_ns != 0) {
			if (slot->deadline_ns <= client->now_ns)
				time_out(slot);
			else
				client->due_ns = UROCE_MIN(client->due_ns, slot->deadline_ns);
		}
		if (!slot->is_awaited || slot->is_unsent || slot->way != RPC_BY_DATAGRAM)
			continue;
		if (slot->retry_ns > client->now_ns) {
			client->due_ns = UROCE_MIN(client->due_ns, slot->retry_ns);
			continue;
		}
		send_first(slot);
		client->stats.retries++;
		retried = true;
	}
	/* Were every request retried, no trip would be timed, and the wait would never adapt. */
	if (retried)
		client->retry_after_ns = UROCE_MIN(2 * client->retry_after_ns, MOST_RETRY_NS);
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

		if ((slot->done != NULL || slot->is_awaited) &&
		    slot->record.number <= last_number) {
			stop_awaiting(slot);
			conclude(slot, uroce_failure_raise(&failure), NULL, 0);
		}
	}
	uroce_conn_cancel(&client->conn, transfers, &failure);
}
