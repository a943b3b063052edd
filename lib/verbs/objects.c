/* SPDX-License-Identifier: BSD-3-Clause */

/* Creating and destroying an object of any kind. */
#include "verbs/objects.h"

#include "verbs/cancel.h"
#include "verbs/strict.h"

/* The event queue of a channel; NULL for any other kind of object. */
static struct uroce_user_events *
events_of(struct uroce_user_object *object)
{
	return object->kind == UROCE_KIND_CHANNEL ? ((struct uroce_user_channel *)object)->events
						  : NULL;
}

static void
release_object(struct ibv_context *context, struct uroce_user_object *object)
{
	if (object->kind == UROCE_KIND_XRCD)
		uroce_descriptor_close(&((struct uroce_user_xrcd *)object)->descriptor);
	if (uroce_context_conf(context)->is_strict)
		uroce_strict_forget(context, object);
	if (events_of(object) != NULL)
		uroce_events_put(events_of(object));
}

void
uroce_user_objects_set_closed(struct uroce_user_context *user, bool closed)
{
	struct uroce_user_object *object;

	UROCE_TABLE_FOREACH(object, &user->objects)
		if (events_of(object) != NULL)
			uroce_events_set_closed(events_of(object), closed);
}

void
uroce_user_objects_release(struct uroce_user_context *user)
{
	struct uroce_user_object *object;

	UROCE_TABLE_FOREACH(object, &user->objects)
		release_object(&user->verbs.context, object);
}

void
uroce_user_objects_free(struct uroce_user_context *user)
{
	struct uroce_user_object *object;

	UROCE_TABLE_FOREACH(object, &user->objects)
		free(object);
	uroce_table_free(&user->objects);
}

/*
 * Takes the object out of the table, so that no later event can name it, and waits until the
 * program has acknowledged the earlier ones. A child of fork() lacks the threads that would.
 */
static void
unregister(struct ibv_context *context, struct uroce_user_object *object)
{
	UROCE_NO_CANCEL;
	struct uroce_user_context *user = uroce_user_context(context);

	pthread_mutex_lock(&context->mutex);
	uroce_table_remove(&user->objects, &object->entry);
	while (object->unacked_events != 0 && !uroce_is_inherited(context))
		pthread_cond_wait(&user->acknowledged, &context->mutex);
	pthread_mutex_unlock(&context->mutex);
}

void *
uroce_user_object_create(struct ibv_context *context, enum uroce_kind kind, size_t size,
			 struct uroce_command *command, struct uroce_reply *reply)
{
	struct uroce_user_object *object = calloc(1, size);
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
	if (kind == UROCE_KIND_LOCAL)
		return object;
	command->cookie = object->entry.id;
	if (uroce_call(context, command, reply) != 0) {
		unregister(context, object);
		free(object);
		errno = reply->error;
		return NULL;
	}
	object->handle = reply->handle;
	return object;
}

/*
 * Removes the object's unread events. Otherwise a descriptor could be readable for nothing but
 * them, and a program that polls it and then takes an event would block.
 */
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
	struct uroce_command command = {.op = UROCE_CMD_DESTROY,
					.handle = object->handle,
					.cookie = object->entry.id,
					.kind = object->kind};
	struct uroce_reply reply = {0};
	int error;

	if (uroce_is_closed(context))
		return 0;
	error = object->kind != UROCE_KIND_LOCAL ? uroce_call(context, &command, &reply) : 0;
	if (error != 0)
		return error;
	if (object->kind == UROCE_KIND_QP)
		uroce_qp_release_cq_space((struct uroce_user_qp *)object, reply.discarded);
	purge_events(context, object);
	unregister(context, object);
	release_object(context, object);
	free(object);
	return 0;
}
