/* SPDX-License-Identifier: BSD-3-Clause */

/* Replies: their memory, and sending them. */
#include <stdarg.h>
#include <stdio.h>

#include "rpc/server.h"

static void
free_large(struct server_slot *slot, struct uroce_pages *large)
{
	struct uroce_rpc_server *server = slot->session->server;

	server->memory_used -= large->size;
	slot->session->large_size -= large->size;
	uroce_pages_unmap(server->queues.fabric, large);
}

static void
free_copy(struct server_slot *slot)
{
	free(slot->copy);
	slot->copy = NULL;
	slot->copy_size = 0;
}

static void
release_request(struct server_slot *slot)
{
	if (slot->is_deferred)
		slot->session->server->memory_used -= slot->request.len;
	slot->is_deferred = false;
	/* A buffer of up to a packet is kept, so that small requests allocate nothing. */
	if (slot->copy_size > RPC_MAX_PACKET)
		free_copy(slot);
}

void
uroce_rpc_free_slot(struct server_slot *slot)
{
	free_large(slot, &slot->large);
	release_request(slot);
	free_copy(slot);
	if (slot->small != (uint8_t *)slot->inline_reply)
		free(slot->small);
}

void
uroce_rpc_free_large_replies(struct session *session, bool all)
{
	for (uint32_t i = 0; session->large_size != 0 && i < session->slot_count; i++) {
		struct server_slot *slot = &session->slots[i];

		if (slot->state != SLOT_EXECUTING && (all || !slot->used_large) &&
		    (session->is_closed || slot->reply != slot->large.bytes ||
		     (slot->msg.number < session->done_below && !slot->is_ready)))
			free_large(slot, &slot->large);
		slot->used_large = false;
	}
}

/* Frees old replies until `size` more bytes fit. No client gets more than half of the memory. */
static bool
make_room(struct session *session, size_t size)
{
	struct uroce_rpc_server *server = session->server;

	if (session->large_size + size > server->conf.memory / 2)
		uroce_rpc_free_large_replies(session, true);
	if (session->large_size != 0 && session->large_size + size > server->conf.memory / 2)
		return false;
	for (uint32_t i = 0;
	     server->memory_used + size > server->conf.memory && i < server->session_end; i++)
		if (server->sessions[i] != NULL)
			uroce_rpc_free_large_replies(server->sessions[i], true);
	return server->memory_used + size <= server->conf.memory;
}

static bool
grow_small(struct server_slot *slot, uint32_t len, uint32_t max_packet)
{
	uint32_t size = uroce_round_up_pow2(len);

	if (len > slot->small_size) {
		uint8_t *small = malloc(size);

		if (small == NULL)
			return false;
		memcpy(small, slot->small, slot->small_size);
		if (slot->small != (uint8_t *)slot->inline_reply)
			free(slot->small);
		slot->small = small;
		slot->small_size = size;
	}
	slot->reply = slot->small;
	slot->room = UROCE_MIN(slot->small_size, max_packet);
	return true;
}

static bool
grow_large(struct server_slot *slot, uint32_t len)
{
	struct uroce_rpc_server *server = slot->session->server;
	struct uroce_pages old = {0}, large = slot->large;

	if (len > large.size) {
		size_t size = UROCE_MIN(uroce_round_up_pow2(UROCE_MAX(len, 2 * RPC_MAX_PACKET)),
					UROCE_RPC_MAX_MESSAGE);

		if (!make_room(slot->session, size) ||
		    uroce_pages_map(server->queues.fabric, &large, size, IBV_ACCESS_REMOTE_READ,
				    false) != 0)
			return false;
		server->memory_used += size;
		slot->session->large_size += size;
		old = slot->large;
	}
	memcpy(large.bytes, slot->reply, slot->room);
	free_large(slot, &old);
	slot->large = large;
	slot->reply = large.bytes;
	slot->room = large.size;
	slot->used_large = true;
	return true;
}

static uint32_t
packet_room(const struct server_slot *slot)
{
	return slot->session->paths[slot->path].max_packet - RPC_OVERHEAD;
}

void *
uroce_rpc_reserve(struct uroce_rpc_request *request, uint32_t len)
{
	struct server_slot *slot = (struct server_slot *)request;

	if (uroce_likely(len <= slot->room))
		return slot->reply;
	if (len > UROCE_RPC_MAX_MESSAGE)
		uroce_rpc_refuse(request, EMSGSIZE, "a reply of %u bytes is above the limit of %d",
				 len, UROCE_RPC_MAX_MESSAGE);
	else if (len <= packet_room(slot) ? grow_small(slot, len, packet_room(slot))
					  : grow_large(slot, len))
		return slot->reply;
	else
		uroce_rpc_refuse(request, ENOBUFS,
				 "the server has no room now for a reply of %u bytes", len);
	return NULL;
}

void
uroce_rpc_queue_reply(struct server_slot *slot)
{
	struct session *session = slot->session;

	if (uroce_unlikely(slot->is_ready || session->is_closed))
		return;
	slot->is_ready = true;
	TAILQ_INSERT_TAIL(&session->ready[slot->path], slot, link);
	if (!session->is_pending)
		TAILQ_INSERT_TAIL(&session->server->pending, session, pending_link);
	session->is_pending = true;
}

static void
complete_request(struct server_slot *slot, int error, uint32_t len)
{
	assert(slot->state == SLOT_EXECUTING && len <= slot->room);
	slot->state = SLOT_REPLIED;
	slot->msg.code = error;
	slot->msg.len = len;
	slot->session->executing--;
	if (uroce_unlikely(slot->is_deferred || slot->copy_size > RPC_MAX_PACKET))
		release_request(slot);
	uroce_rpc_queue_reply(slot);
}

void
uroce_rpc_finish(struct uroce_rpc_request *request, uint32_t len)
{
	complete_request((struct server_slot *)request, 0, len);
}

void
uroce_rpc_reply(struct uroce_rpc_request *request, const void *data, uint32_t len)
{
	void *reply = uroce_rpc_reserve(request, len);

	if (reply == NULL)
		return;
	if (len != 0)
		memcpy(reply, data, len);
	uroce_rpc_finish(request, len);
}

void
uroce_rpc_refuse(struct uroce_rpc_request *request, int error, const char *format, ...)
{
	struct server_slot *slot = (struct server_slot *)request;
	char reason[RPC_MAX_REASON] = "";
	va_list args;
	uint32_t len;

	va_start(args, format);
	vsnprintf(reason, sizeof(reason), format, args);
	va_end(args);
	len = strlen(reason);
	if (!grow_small(slot, len, packet_room(slot)))
		len = 0;
	memcpy(slot->reply, reason, len);
	complete_request(slot, error > 0 && error <= UINT16_MAX ? error : EIO, len);
}

int
uroce_rpc_grow_copy(struct server_slot *slot, uint32_t len)
{
	uint32_t size = len < RPC_MAX_PACKET
				? uroce_round_up_pow2(UROCE_MAX(len + 1, UROCE_CACHE_LINE))
				: len + 1;

	free_copy(slot);
	if ((slot->copy = malloc(size)) == NULL)
		return uroce_fail(ENOBUFS, "the server is overloaded: it is out of memory");
	slot->copy_size = size;
	return 0;
}

/*
 * The handler has the request, so it is too late to refuse it. Past the limit, later ones are
 * refused.
 */
void
uroce_rpc_defer(struct server_slot *slot)
{
	slot->is_deferred = true;
	slot->request.data = memcpy(slot->copy, slot->request.data, slot->request.len);
	slot->session->server->memory_used += slot->request.len;
}

static bool
put_reply(struct rpc_path *path, const struct server_slot *slot)
{
	struct rpc_msg_header msg = slot->msg;
	struct rpc_remote_buffer remote;

	if (uroce_likely(rpc_path_fits(path, msg.len)))
		return rpc_path_add_message(path, &msg, slot->reply);
	remote = rpc_remote_buffer_of(&slot->large, msg.len);
	msg.len = RPC_INDIRECT;
	return rpc_path_add_message(path, &msg, &remote);
}

/* Returns whether all the ready replies of that path have been queued. */
static bool
send_ready(struct session *session, enum rpc_path_kind kind, bool is_alone)
{
	struct rpc_path *path = &session->paths[kind];
	uint32_t share = is_alone ? rpc_split_size(session->slot_count) : UINT32_MAX, in_packet = 0;
	struct server_slot *slot;

	while ((slot = TAILQ_FIRST(&session->ready[kind])) != NULL && put_reply(path, slot)) {
		TAILQ_REMOVE(&session->ready[kind], slot, link);
		slot->is_ready = false;
		if (++in_packet == share) {
			rpc_path_end_packet(path);
			in_packet = 0;
		}
	}
	rpc_path_end_packet(path);
	return slot == NULL;
}

void
uroce_rpc_send_replies(struct uroce_rpc_server *server)
{
	for (struct session *session = TAILQ_FIRST(&server->pending), *next; session != NULL;
	     session = next) {
		bool is_alone = server->active <= 1, sent;

		next = TAILQ_NEXT(session, pending_link);
		session->header.window = server->window;
		sent = send_ready(session, RPC_PATH_UD, is_alone);
		if (send_ready(session, RPC_PATH_RC, is_alone) && sent) {
			TAILQ_REMOVE(&server->pending, session, pending_link);
			session->is_pending = false;
		}
	}
	uroce_conn_group_flush(&server->queues.group);
}
