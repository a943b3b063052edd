/* SPDX-License-Identifier: BSD-3-Clause */

/* The process's table of ids, by which an event finds its id, and the channel that each is on. */
#include <search.h>

#include "verbs/rdma_cm_pvt.h"

static void *ids; /* a tsearch() tree of struct uroce_rdma_id, under the lock */

static int
by_context_and_handle(const void *left, const void *right)
{
	const struct uroce_cma_id *a = &((const struct uroce_rdma_id *)left)->cma;
	const struct uroce_cma_id *b = &((const struct uroce_rdma_id *)right)->cma;

	if (a->context != b->context)
		return (uintptr_t)a->context < (uintptr_t)b->context ? -1 : 1;
	return (int)a->handle - (int)b->handle;
}

/* Under the lock. */
static void
list_id(struct uroce_rdma_id *id, struct rdma_event_channel *channel)
{
	id->cma.cm.channel = channel;
	LIST_INSERT_HEAD(&uroce_rdma_channel(channel)->ids, id, link);
	id->listed = true;
}

/*
 * Enters a new id in the table and in its channel. If that fails, the device's side is destroyed.
 */
static int
register_id(struct uroce_rdma_id *id, struct rdma_event_channel *channel)
{
	bool added;

	pthread_mutex_lock(&uroce_rdma_lock);
	added = tsearch(id, &ids, by_context_and_handle) != NULL;
	if (added)
		list_id(id, channel);
	pthread_mutex_unlock(&uroce_rdma_lock);
	if (added)
		return 0;
	uroce_cma_destroy_id(&id->cma, NULL);
	return uroce_fail(ENOMEM, "no memory for an id");
}

static int
create_on(struct uroce_rdma_id *id, struct ibv_pd *pd, struct rdma_event_channel *channel,
	  void *context, enum rdma_port_space port_space)
{
	struct ibv_comp_channel *queue = uroce_rdma_channel_queue(channel, pd->context);

	if (queue == NULL || uroce_cma_create_id(&id->cma, queue, port_space) != 0)
		return errno;
	id->cma.default_pd = pd;
	id->cma.cm.context = context;
	return register_id(id, channel);
}

int
uroce_rdma_create_id(struct ibv_pd *pd, struct rdma_event_channel *channel, struct rdma_cm_id **id,
		     void *context, enum rdma_port_space port_space)
{
	UROCE_NO_CANCEL;
	struct uroce_rdma_id *own = calloc(1, sizeof(*own));
	struct rdma_event_channel *used;
	int error;

	if (own == NULL)
		return uroce_fail(ENOMEM, "no memory for an id");
	own->synchronous = channel == NULL;
	used = channel != NULL ? channel : uroce_rdma_create_channel(pd->context, true);
	error = used != NULL ? create_on(own, pd, used, context, port_space) : errno;
	if (error == 0) {
		*id = &own->cma.cm;
		return 0;
	}
	if (used != channel)
		uroce_rdma_destroy_event_channel(used);
	free(own);
	return error;
}

bool
uroce_rdma_take_request(struct uroce_rdma_id *listener, const struct uroce_event *raw,
			struct uroce_cma_event *event)
{
	struct uroce_rdma_id *id = calloc(1, sizeof(*id));

	if (id == NULL) {
		uroce_cma_destroy_handle(listener->cma.context, raw->cookie, NULL);
		return false;
	}
	if (uroce_cma_take_request(&id->cma, &listener->cma, raw, event) != 0 ||
	    register_id(id, listener->cma.cm.channel) != 0) {
		free(id);
		return false;
	}
	if (listener->synchronous && uroce_rdma_migrate_id(&id->cma.cm, NULL) != 0) {
		uroce_rdma_destroy_id(&id->cma.cm);
		return false;
	}
	return true;
}

struct uroce_rdma_id *
uroce_rdma_hold_id(struct ibv_context *context, uint32_t handle)
{
	struct uroce_rdma_id key, **node, *id;

	key.cma.context = context;
	key.cma.handle = handle;
	pthread_mutex_lock(&uroce_rdma_lock);
	node = tfind(&key, &ids, by_context_and_handle);
	id = node != NULL ? *node : NULL;
	if (id != NULL)
		id->unacked_events++;
	pthread_mutex_unlock(&uroce_rdma_lock);
	return id;
}

void
uroce_rdma_release_id(struct uroce_rdma_id *id)
{
	pthread_mutex_lock(&uroce_rdma_lock);
	id->unacked_events--;
	pthread_cond_broadcast(&uroce_rdma_acknowledged);
	pthread_mutex_unlock(&uroce_rdma_lock);
}

/* Under the lock. A child of fork() lacks the threads that would acknowledge. */
static void
wait_for_acks(const struct uroce_rdma_id *id)
{
	while (id->unacked_events != 0 && !uroce_is_inherited(id->cma.context))
		pthread_cond_wait(&uroce_rdma_acknowledged, &uroce_rdma_lock);
}

/* Under the lock. NULL if the id's channel or its device has gone. */
static struct ibv_comp_channel *
queue_of(const struct uroce_rdma_id *id)
{
	struct ibv_comp_channel *queue =
		id->listed ? uroce_rdma_channel(id->cma.cm.channel)->queue : NULL;

	return queue != NULL && queue->context == id->cma.context ? queue : NULL;
}

void
uroce_rdma_destroy_id(struct rdma_cm_id *id)
{
	UROCE_NO_CANCEL;
	struct uroce_rdma_id *own = uroce_rdma_id(id);
	struct uroce_user_events *events = NULL;

	uroce_rdma_ack_own_event(id);
	pthread_mutex_lock(&uroce_rdma_lock);
	tdelete(own, &ids, by_context_and_handle);
	wait_for_acks(own);
	if (queue_of(own) != NULL) {
		events = uroce_user_channel(queue_of(own))->events;
		uroce_events_get(events);
	}
	uroce_rdma_unlist_id(own);
	pthread_mutex_unlock(&uroce_rdma_lock);

	uroce_cma_destroy_id(&own->cma, events);
	if (events != NULL)
		uroce_events_put(events);
	if (own->synchronous)
		uroce_rdma_destroy_event_channel(id->channel);
	free(own);
}

static void
set_channel(struct uroce_rdma_id *id, struct rdma_event_channel *channel, bool synchronous)
{
	pthread_mutex_lock(&uroce_rdma_lock);
	uroce_rdma_unlist_id(id);
	list_id(id, channel);
	id->synchronous = synchronous;
	pthread_mutex_unlock(&uroce_rdma_lock);
}

static int
migrate(struct uroce_rdma_id *id, struct rdma_event_channel *to, bool synchronous)
{
	struct rdma_event_channel *from = id->cma.cm.channel;
	bool was_synchronous = id->synchronous;
	struct ibv_comp_channel *old_queue, *new_queue;
	int error;

	if (was_synchronous)
		uroce_rdma_ack_own_event(&id->cma.cm);
	pthread_mutex_lock(&uroce_rdma_lock);
	wait_for_acks(id);
	old_queue = queue_of(id);
	pthread_mutex_unlock(&uroce_rdma_lock);
	if (old_queue == NULL || !uroce_device_is_alive(id->cma.context))
		return uroce_fail(ENODEV, "the id's device has gone");
	new_queue = uroce_rdma_channel_queue(to, id->cma.context);
	if (new_queue == NULL)
		return errno;
	/*
	 * First, since a request that is taken from the new channel must find its listener there.
	 */
	set_channel(id, to, synchronous);
	error = uroce_cma_migrate_id(&id->cma, old_queue, new_queue);
	if (error != 0)
		set_channel(id, from, was_synchronous);
	else if (was_synchronous)
		uroce_rdma_destroy_event_channel(from);
	return error;
}

int
uroce_rdma_migrate_id(struct rdma_cm_id *id, struct rdma_event_channel *channel)
{
	UROCE_NO_CANCEL;
	struct uroce_rdma_id *own = uroce_rdma_id(id);
	int error;

	if (channel != NULL)
		return migrate(own, channel, false);
	channel = uroce_rdma_create_channel(own->cma.context, true);
	if (channel == NULL)
		return errno == EIO ? uroce_fail(ENODEV, "the id's device has gone") : errno;
	error = migrate(own, channel, true);
	if (error != 0)
		uroce_rdma_destroy_event_channel(channel);
	return error;
}
