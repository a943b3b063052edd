/* SPDX-License-Identifier: BSD-3-Clause */

/* Completion queues and their channels. */
#include "device/context.h"

int
uroce_cmd_create_channel(struct uroce_context *context, const struct uroce_command *command,
			 struct uroce_reply *reply)
{
	struct uroce_device_channel *channel =
		uroce_object_create(context, UROCE_KIND_CHANNEL, sizeof(*channel));
	struct uroce_host *host = context->arenas.host;
	int error;

	if (channel == NULL)
		return ENOMEM;
	reply->handle = channel->object.id;
	channel->sink = host->sink_open(host, &reply->fd);
	if (channel->sink != NULL)
		return 0;
	error = errno;
	uroce_object_destroy(context, UROCE_KIND_CHANNEL, channel);
	return error;
}

void
uroce_release_channel(struct uroce_context *context, void *object)
{
	struct uroce_device_channel *channel = object;

	uroce_gsi_release_channel(context, channel);
	if (channel->sink != NULL)
		context->arenas.host->sink_close(context->arenas.host, channel->sink);
}

static struct uroce_block *
carve(struct uroce_context *context, int32_t entries, struct uroce_ring *ring,
      struct uroce_reply *reply)
{
	if (entries < 1 || entries > UROCE_MAX_CQE)
		return uroce_fail_null(EINVAL, "cqe is %d, outside 1 to %d", entries,
				       UROCE_MAX_CQE);
	return uroce_arenas_carve(&context->arenas, entries, sizeof(struct uroce_cqe), ring,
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
	block = carve(context, command->cq.entries, &ring, reply);
	if (block == NULL)
		return errno;
	cq = uroce_object_create(context, UROCE_KIND_CQ, sizeof(*cq));
	if (cq == NULL) {
		uroce_arenas_return(block);
		return ENOMEM;
	}
	cq->block = block;
	cq->cq.ring = ring;
	cq->cq.scope = &context->scope;
	cq->cq.cookie = command->cookie;
	if (channel != NULL) {
		channel->object.users++;
		cq->channel = channel;
		cq->cq.channel = channel->sink;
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
	block = carve(context, command->cq.entries, &ring, reply);
	if (block == NULL)
		return errno;
	if (!uroce_cq_move(&cq->cq, ring)) {
		uroce_arenas_return(block);
		return uroce_fail(EINVAL, "more than %d completions are waiting in the CQ",
				  command->cq.entries);
	}
	uroce_arenas_return(cq->block);
	cq->block = block;
	return 0;
}

void
uroce_release_cq(struct uroce_context *context, void *object)
{
	struct uroce_device_cq *cq = object;

	context->scope.async->purge(context->scope.async, cq->cq.cookie, NULL);
	if (cq->channel != NULL) {
		cq->cq.channel->purge(cq->cq.channel, cq->cq.cookie, NULL);
		cq->channel->object.users--;
	}
	uroce_arenas_return(cq->block);
}
