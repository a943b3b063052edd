/* SPDX-License-Identifier: BSD-3-Clause */

/* Identifiers. */
#include <search.h>
#include <stdio.h>
#include <sys/random.h>
#include <unistd.h>

#include "cma.h"

#define USUAL_ACK_TIMEOUT 16 /* 268 ms */

/* Both are under the lock. */
static pthread_cond_t released = PTHREAD_COND_INITIALIZER;
static void *ids; /* a tree, by device and handle */

int
cma_result(int error)
{
	UROCE_NO_CANCEL;

	if (error == 0)
		return 0;
	if (uroce_is_debugging())
		fprintf(stderr, "uroce: librdmacm: %s (%s)\n", strerror(error), uroce_last_error());
	errno = error;
	return -1;
}

void
cma_forget_waiters(void)
{
	pthread_cond_init(&released, NULL);
}

static int
call_on(struct cma_id *id, const struct ibv_comp_channel *queue, enum uroce_cm_action action,
	uint32_t value, struct uroce_reply *reply)
{
	struct uroce_command command = {
		.op = UROCE_CMD_CM,
		.handle = id->handle,
		.cm = {action, UROCE_HANDLE_IN(id->device, channel, queue), value, id->route},
	};
	struct uroce_reply unread;

	return uroce_call(id->device, &command, reply != NULL ? reply : &unread);
}

int
cma_call(struct cma_id *id, enum uroce_cm_action action, uint32_t value, struct uroce_reply *reply)
{
	return call_on(id, NULL, action, value, reply);
}

static int
by_handle(const void *left, const void *right)
{
	const struct cma_id *a = left, *b = right;

	if (a->device != b->device)
		return (uintptr_t)a->device < (uintptr_t)b->device ? -1 : 1;
	return (int)a->handle - (int)b->handle;
}

static void
list_id(struct cma_id *id)
{
	LIST_INSERT_HEAD(&CMA_CHANNEL(id->cm.channel)->ids, id, link);
	id->listed = true;
}

void
cma_unlist_id(struct cma_id *id)
{
	if (id->listed)
		LIST_REMOVE(id, link);
	id->listed = false;
}

void
cma_orphan_ids(struct cma_id_list *list)
{
	while (!LIST_EMPTY(list))
		cma_unlist_id(LIST_FIRST(list));
}

/* Takes over the device's id of that handle, even on failure. */
static struct cma_id *
create(struct ibv_context *device, uint32_t handle, const struct rdma_cm_id *like)
{
	UROCE_NO_CANCEL;
	struct cma_id *id = calloc(1, sizeof(*id));

	if (id != NULL && getrandom(&id->route.params.psn, 3, 0) == 3) {
		id->cm = (struct rdma_cm_id){.channel = like->channel,
					     .context = like->context,
					     .ps = like->ps,
					     .qp_type = like->qp_type};
		id->handle = handle;
		id->device = device;
		id->route.params.ack_timeout = USUAL_ACK_TIMEOUT;
		pthread_mutex_lock(&cma_lock);
		if (tsearch(id, &ids, by_handle) != NULL)
			list_id(id);
		pthread_mutex_unlock(&cma_lock);
	}
	if (id != NULL && id->listed)
		return id;
	cma_call(&(struct cma_id){.handle = handle, .device = device}, UROCE_CM_DO_DESTROY, 0,
		 NULL);
	free(id);
	return uroce_fail_null(ENOMEM, "no memory for an id");
}

struct cma_id *
cma_adopt(struct cma_id *listener, uint32_t handle)
{
	return create(listener->device, handle, &listener->cm);
}

int
rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **id, void *context,
	       enum rdma_port_space ps)
{
	struct rdma_cm_id like = {.context = context,
				  .ps = ps,
				  .qp_type = ps == RDMA_PS_UDP ? IBV_QPT_UD : IBV_QPT_RC};
	struct cma_id *made = NULL, blank = {.device = cma_device()};
	struct ibv_comp_channel *queue;
	struct uroce_reply reply;
	int error;

	if (ps != RDMA_PS_TCP && ps != RDMA_PS_UDP && ps != RDMA_PS_IB)
		return cma_result(uroce_fail(EOPNOTSUPP, "port space %#x is not supported", ps));
	if (blank.device == NULL ||
	    (like.channel = channel != NULL ? channel : cma_channel_create(true)) == NULL)
		return cma_result(errno);
	queue = cma_channel_queue(like.channel, blank.device);
	if (queue != NULL && call_on(&blank, queue, UROCE_CM_DO_CREATE, ps, &reply) == 0)
		made = create(blank.device, reply.handle, &like);
	if (made != NULL) {
		made->synchronous = channel == NULL;
		*id = &made->cm;
		return 0;
	}
	error = errno;
	if (channel == NULL)
		rdma_destroy_event_channel(like.channel);
	return cma_result(error);
}

struct cma_id *
cma_hold(struct ibv_context *device, uint32_t handle)
{
	struct cma_id **node, *id;

	pthread_mutex_lock(&cma_lock);
	node = tfind(&(struct cma_id){.handle = handle, .device = device}, &ids, by_handle);
	id = node != NULL ? *node : NULL;
	if (id != NULL)
		id->events_taken++;
	pthread_mutex_unlock(&cma_lock);
	return id;
}

void
cma_release(struct cma_id *id)
{
	pthread_mutex_lock(&cma_lock);
	id->events_taken--;
	pthread_cond_broadcast(&released);
	pthread_mutex_unlock(&cma_lock);
}

/* Under the lock. In a child of fork(), the threads that had taken events have gone. */
static void
await_acknowledgements(const struct cma_id *id)
{
	while (id->events_taken != 0 && !uroce_is_inherited(id->device))
		pthread_cond_wait(&released, &cma_lock);
}

static void
acknowledge_own_event(struct rdma_cm_id *id)
{
	if (id->event != NULL)
		rdma_ack_cm_event(id->event);
	id->event = NULL;
}

/* Under the lock. NULL if the id's channel or its daemon has gone. */
static struct ibv_comp_channel *
queue_of(const struct cma_id *id)
{
	struct ibv_comp_channel *queue = id->listed ? CMA_CHANNEL(id->cm.channel)->queue : NULL;

	return queue != NULL && queue->context == id->device ? queue : NULL;
}

int
rdma_destroy_id(struct rdma_cm_id *id)
{
	UROCE_NO_CANCEL;
	struct uroce_user_events *events = NULL;
	struct cma_id *own = CMA_ID(id);
	struct cma_group *group;

	acknowledge_own_event(id);
	pthread_mutex_lock(&cma_lock);
	tdelete(own, &ids, by_handle);
	await_acknowledgements(own);
	if (queue_of(own) != NULL)
		uroce_events_hold(events = uroce_user_channel(queue_of(own))->events);
	cma_unlist_id(own);
	pthread_mutex_unlock(&cma_lock);

	cma_call(own, UROCE_CM_DO_DESTROY, 0, NULL);
	if (events != NULL) {
		uroce_events_purge(events, own->handle);
		uroce_events_drop(events);
	}
	while ((group = LIST_FIRST(&own->groups)) != NULL) {
		LIST_REMOVE(group, link);
		free(group);
	}
	if (own->synchronous)
		rdma_destroy_event_channel(id->channel);
	free(own);
	return 0;
}

/* A request that is taken from the new channel must find its listener there already. */
static void
set_channel(struct cma_id *id, struct rdma_event_channel *channel, bool synchronous)
{
	pthread_mutex_lock(&cma_lock);
	cma_unlist_id(id);
	id->cm.channel = channel;
	id->synchronous = synchronous;
	list_id(id);
	pthread_mutex_unlock(&cma_lock);
}

static int
migrate(struct cma_id *id, struct rdma_event_channel *to, bool synchronous)
{
	struct rdma_event_channel *from = id->cm.channel;
	bool was_synchronous = id->synchronous;
	struct ibv_comp_channel *old, *new;
	int error;

	if (was_synchronous)
		acknowledge_own_event(&id->cm);
	pthread_mutex_lock(&cma_lock);
	await_acknowledgements(id);
	old = queue_of(id);
	pthread_mutex_unlock(&cma_lock);
	if (old == NULL || id->device != cma_device())
		return uroce_fail(ENODEV, "the id's device has gone");
	new = cma_channel_queue(to, id->device);
	if (new == NULL)
		return errno;
	set_channel(id, to, synchronous);
	error = uroce_cm_migrate(old, new, id->handle);
	if (error != 0)
		set_channel(id, from, was_synchronous);
	else if (was_synchronous)
		rdma_destroy_event_channel(from);
	return error;
}

int
rdma_migrate_id(struct rdma_cm_id *id, struct rdma_event_channel *channel)
{
	UROCE_NO_CANCEL;
	struct rdma_event_channel *to = channel != NULL ? channel : cma_channel_create(true);
	int error = to != NULL ? migrate(CMA_ID(id), to, channel == NULL) : errno;

	if (error != 0 && to != channel)
		rdma_destroy_event_channel(to);
	return cma_result(error);
}

int
rdma_set_option(struct rdma_cm_id *id, int level, int optname, void *optval, size_t optlen)
{
	struct uroce_cm_params *params = &CMA_ID(id)->route.params;
	bool byte = optname == RDMA_OPTION_ID_TOS || optname == RDMA_OPTION_ID_ACK_TIMEOUT;

	uint32_t bind_flags =
		optname == RDMA_OPTION_ID_AFONLY ? UROCE_CM_AFONLY : UROCE_CM_REUSEADDR;

	if (level != RDMA_OPTION_ID ||
	    (!byte && optname != RDMA_OPTION_ID_REUSEADDR && optname != RDMA_OPTION_ID_AFONLY))
		return cma_result(uroce_fail(EOPNOTSUPP, "option %d of level %d is not supported",
					     optname, level));
	if (optlen != (byte ? sizeof(uint8_t) : sizeof(int)))
		return cma_result(
			uroce_fail(EINVAL, "option %d is not %zu bytes long", optname, optlen));
	if (byte)
		*(optname == RDMA_OPTION_ID_TOS ? &params->traffic_class : &params->ack_timeout) =
			*(const uint8_t *)optval;
	else if (*(const int *)optval != 0)
		CMA_ID(id)->bind_flags |= bind_flags;
	else
		CMA_ID(id)->bind_flags &= ~bind_flags;
	return 0;
}
