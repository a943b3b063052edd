/* SPDX-License-Identifier: BSD-3-Clause */

/* A context, and the life of its objects. */
#include <unistd.h>

#include "base/names.h"
#include "verbs/cancel.h"
#include "verbs/objects.h"

#define NEIGHBOUR_PATIENCE_US 3000000
#define LONGEST_WAIT_US 50000
#define NAP_US 500
#define PASSES_IN_A_NAP 64

const char *
uroce_wc_status_str(enum ibv_wc_status status)
{
	return uroce_wc_status_name(status);
}

int
uroce_call(struct ibv_context *context, const struct uroce_command *command,
	   struct uroce_reply *reply)
{
	UROCE_NO_CANCEL;
	struct uroce_backend *backend = uroce_user_context(context)->backend;
	int64_t waited_us = 0;

	/* The device never waits for a neighbour, so the program does. */
	while (backend->call(backend, command, reply),
	       reply->error == EINPROGRESS && !command->nonblocking) {
		int64_t until_us = waited_us + UROCE_MIN(waited_us / 2 + NAP_US, LONGEST_WAIT_US);

		if (waited_us >= NEIGHBOUR_PATIENCE_US) {
			reply->error = EHOSTUNREACH;
			break;
		}
		for (; waited_us < until_us; waited_us += NAP_US) {
			for (int i = 0; i < PASSES_IN_A_NAP && backend->poll_engine != NULL &&
					backend->poll_engine(backend);)
				i++;
			usleep(NAP_US);
		}
	}
	return reply->error == 0 ? 0 : uroce_fail(reply->error, "%s", reply->reason);
}

struct uroce_ring
uroce_map_ring(struct ibv_context *context, const struct uroce_ring_place *place)
{
	struct uroce_backend *backend = uroce_user_context(context)->backend;

	if (place->capacity == 0)
		return (struct uroce_ring){0};
	return uroce_ring_view(backend->map(backend, place->arena), place);
}

/* These are the calls that the inline functions of verbs.h make. */
static void
set_operations(struct verbs_context *verbs)
{
	verbs->sz = sizeof(*verbs);
	verbs->context.abi_compat = __VERBS_ABI_IS_EXTENDED;
	verbs->context.ops = (struct ibv_context_ops){
		.post_send = uroce_post_send,
		.post_recv = uroce_post_recv,
		.post_srq_recv = uroce_post_srq_recv,
		.poll_cq = uroce_poll_cq,
		.req_notify_cq = uroce_req_notify_cq,
		.alloc_mw = uroce_alloc_mw,
		.bind_mw = uroce_bind_mw,
		.dealloc_mw = uroce_dealloc_mw,
	};
}

struct ibv_context *
uroce_open_backend(struct uroce_backend *backend)
{
	struct uroce_user_context *user = calloc(1, sizeof(*user));
	struct ibv_context *context;
	struct uroce_reply reply;

	if (user == NULL || (user->async = uroce_events_create()) == NULL) {
		backend->close(backend);
		free(user);
		return uroce_fail_null(ENOMEM, "no memory for a context");
	}
	context = &user->verbs.context;
	user->backend = backend;
	if (uroce_call(context, &(struct uroce_command){.op = UROCE_CMD_OPEN}, &reply) != 0) {
		backend->close(backend);
		uroce_events_drop(user->async);
		free(user);
		errno = reply.error;
		return NULL;
	}
	user->doorbells = uroce_map_ring(context, &reply.rings[0]);
	user->port = reply.port;
	user->device = (struct ibv_device){
		.node_type = IBV_NODE_CA, .transport_type = IBV_TRANSPORT_IB, .name = "uroce0"};
	set_operations(&user->verbs);
	context->device = &user->device;
	context->cmd_fd = -1;
	context->async_fd = uroce_events_attach(user->async, context, 0, &reply.rings[1], reply.fd);
	context->num_comp_vectors = 1;
	pthread_mutex_init(&context->mutex, NULL);
	pthread_cond_init(&user->acknowledged, NULL);
	return context;
}

/* NULL unless the record is a backend's. */
static struct uroce_user_events *
events_of(struct uroce_user_object *object)
{
	return object->kind == UROCE_KIND_CHANNEL ? ((struct uroce_user_channel *)object)->events
						  : NULL;
}

static void
free_object(struct uroce_user_object *object)
{
	if (events_of(object) != NULL)
		uroce_events_drop(events_of(object));
	free(object);
}

static void
set_queues_closed(struct uroce_user_context *user, bool closed)
{
	struct uroce_user_object *object;

	uroce_events_set_closed(user->async, closed);
	UROCE_TABLE_FOREACH(object, &user->objects)
		if (events_of(object) != NULL)
			uroce_events_set_closed(events_of(object), closed);
}

int
uroce_close_device(struct ibv_context *context)
{
	UROCE_NO_CANCEL;
	struct uroce_user_context *user = uroce_user_context(context);
	struct uroce_user_object *object;
	struct uroce_reply reply;
	int error;

	set_queues_closed(user, true);
	error = uroce_call(context, &(struct uroce_command){.op = UROCE_CMD_CLOSE}, &reply);
	if (error != 0) {
		set_queues_closed(user, false);
		return error;
	}
	UROCE_TABLE_FOREACH(object, &user->objects)
		free_object(object);
	uroce_table_free(&user->objects);
	uroce_events_drop(user->async);
	user->backend->close(user->backend);
	pthread_cond_destroy(&user->acknowledged);
	pthread_mutex_destroy(&context->mutex);
	free(user);
	return 0;
}

/* Afterwards no event names the record, and none that did is still in the program's hands. */
static void
forget(struct ibv_context *context, struct uroce_user_object *object)
{
	UROCE_NO_CANCEL;
	struct uroce_user_context *user = uroce_user_context(context);

	pthread_mutex_lock(&context->mutex);
	uroce_table_remove(&user->objects, &object->entry);
	while (object->events_taken != 0 && !uroce_is_inherited(context))
		pthread_cond_wait(&user->acknowledged, &context->mutex);
	pthread_mutex_unlock(&context->mutex);
}

void *
uroce_user_object_create(struct ibv_context *context, enum uroce_kind kind, size_t size,
			 struct uroce_command *command, struct uroce_reply *reply)
{
	struct uroce_user_object *object =
		calloc(1, size + uroce_user_context(context)->room[kind]);
	int error = ENOMEM;

	if (object != NULL) {
		object->kind = kind;
		pthread_mutex_lock(&context->mutex);
		error = uroce_table_add(&uroce_user_context(context)->objects, &object->entry);
		pthread_mutex_unlock(&context->mutex);
	}
	if (error != 0) {
		free(object);
		return uroce_fail_null(ENOMEM, "no memory for another object");
	}
	command->cookie = object->entry.id;
	if (uroce_call(context, command, reply) != 0) {
		forget(context, object);
		free(object);
		errno = reply->error;
		return NULL;
	}
	object->handle = reply->handle;
	return object;
}

/* A program that polls a descriptor and then takes an event must not find only dead ones. */
static void
purge_events(struct ibv_context *context, struct uroce_user_object *object)
{
	struct ibv_comp_channel *channel = object->kind == UROCE_KIND_CQ
						   ? ((struct uroce_user_cq *)object)->ibv.channel
						   : NULL;

	if (object->kind <= UROCE_KIND_CQ)
		uroce_events_purge(uroce_user_context(context)->async, object->entry.id);
	if (channel != NULL)
		uroce_events_purge(uroce_user_channel(channel)->events, object->entry.id);
}

int
uroce_user_object_destroy(struct ibv_context *context, struct uroce_user_object *object)
{
	struct uroce_command command = {
		.op = UROCE_CMD_DESTROY, .handle = object->handle, .kind = object->kind};
	struct uroce_reply reply;
	int error = uroce_call(context, &command, &reply);

	if (error != 0)
		return error;
	if (object->kind == UROCE_KIND_QP)
		uroce_qp_leave_cqs((struct uroce_user_qp *)object, reply.discarded);
	purge_events(context, object);
	forget(context, object);
	free_object(object);
	return 0;
}
