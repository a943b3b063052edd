/* SPDX-License-Identifier: BSD-3-Clause */

/* Completion queues and their channels. */
#include "device/context.h"

int
uroce_cmd_create_channel(struct uroce_context *context, const struct uroce_command *command,
			 struct uroce_reply *reply)
{
	struct uroce_device_channel *channel =
		uroce_object_create(context, UROCE_KIND_CHANNEL, sizeof(*channel));
	int error;

	if (channel == NULL)
		return ENOMEM;
	reply->handle = channel->object.id;
	error = uroce_event_queue_open(&channel->events, &context->arenas, &reply->rings[0], reply);
	if (error != 0)
		uroce_object_destroy(context, UROCE_KIND_CHANNEL, channel);
	return error;
}

void
uroce_release_channel(struct uroce_context *context, void *object)
{
	uroce_event_queue_close(&((struct uroce_device_channel *)object)->events, &context->arenas);
}

int
uroce_cmd_fetch_events(struct uroce_context *context, const struct uroce_command *command,
		       struct uroce_reply *reply)
{
	struct uroce_event_queue *queue = &context->async;

	if (command->handle != 0) {
		struct uroce_device_channel *channel =
			uroce_object_find(context, UROCE_KIND_CHANNEL, command->handle);

		if (channel == NULL)
			return EINVAL;
		queue = &channel->events;
	}
	uroce_event_queue_refill(queue);
	if (command->wants_signal)
		queue->process->ops->socket_signal(queue->process, queue->socket);
	return 0;
}

static struct uroce_block *
alloc_ring(struct uroce_context *context, int32_t entries, struct uroce_ring *ring,
	   struct uroce_reply *reply)
{
	if (entries < 1 || entries > UROCE_MAX_CQE)
		return uroce_fail_null(EINVAL, "cqe is %d, outside 1 to %d", entries,
				       UROCE_MAX_CQE);
	return uroce_arenas_alloc_ring(&context->arenas, entries, sizeof(struct uroce_cqe), ring,
				       &reply->rings[0]);
}

int
uroce_cmd_create_cq(struct uroce_context *context, const struct uroce_command *command,
		    struct uroce_reply *reply)
{
	struct uroce_device_channel *channel = NULL;
	struct uroce_device_cq *cq;
	struct uroce_block *block;
	struct uroce_ring ring;

	if (command->cq.channel != 0 &&
	    (channel = uroce_object_find(context, UROCE_KIND_CHANNEL, command->cq.channel)) == NULL)
		return EINVAL;
	if (channel != NULL && channel->has_connections)
		return uroce_fail(EINVAL, "the channel has connections, and cannot have CQs");
	block = alloc_ring(context, command->cq.entries, &ring, reply);
	if (block == NULL)
		return errno;
	cq = uroce_object_create(context, UROCE_KIND_CQ, sizeof(*cq));
	if (cq == NULL) {
		uroce_arenas_free_ring(&context->arenas, block);
		return ENOMEM;
	}
	cq->block = block;
	cq->cq.ring = ring;
	cq->cq.context = &context->core;
	cq->cq.cookie = command->cookie;
	if (channel != NULL) {
		channel->object.users++;
		cq->channel = channel;
		cq->cq.channel = &channel->events.handler;
	}
	reply->handle = cq->cq.object.id;
	return 0;
}

int
uroce_cmd_resize_cq(struct uroce_context *context, const struct uroce_command *command,
		    struct uroce_reply *reply)
{
	struct uroce_device_cq *cq = uroce_object_find(context, UROCE_KIND_CQ, command->handle);
	struct uroce_block *block;
	struct uroce_ring ring;

	if (cq == NULL)
		return EINVAL;
	block = alloc_ring(context, command->cq.entries, &ring, reply);
	if (block == NULL)
		return errno;
	if (!uroce_cq_move(&cq->cq, ring)) {
		uroce_arenas_free_ring(&context->arenas, block);
		return uroce_fail(EINVAL, "more than %d completions are waiting in the CQ",
				  command->cq.entries);
	}
	uroce_arenas_free_ring(&context->arenas, cq->block);
	cq->block = block;
	return 0;
}

int
uroce_cmd_modify_cq(struct uroce_context *context, const struct uroce_command *command,
		    struct uroce_reply *reply)
{
	struct uroce_cq *cq = uroce_object_find(context, UROCE_KIND_CQ, command->handle);

	if (cq == NULL)
		return EINVAL;
	context->has_moderated = true;
	uroce_cq_set_moderation(cq, command->moderation.cq_count,
				command->moderation.cq_period * UROCE_US);
	return 0;
}

void
uroce_release_cq(struct uroce_context *context, void *object)
{
	struct uroce_device_cq *cq = object;

	uroce_cq_set_moderation(&cq->cq, 0, 0);
	if (cq->channel != NULL)
		cq->channel->object.users--;
	uroce_arenas_free_ring(&context->arenas, cq->block);
}
