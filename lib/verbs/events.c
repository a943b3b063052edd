/* SPDX-License-Identifier: BSD-3-Clause */

/* Completion channels, completion events and asynchronous events. */
#include "verbs/log.h"
#include "verbs/objects.h"

static struct ibv_comp_channel *
create_channel(struct ibv_context *context, bool for_connections)
{
	struct uroce_command command = {.op = UROCE_CMD_CREATE_CHANNEL,
					.for_connections = for_connections};
	struct uroce_user_events *events = uroce_events_create();
	struct uroce_user_channel *channel;
	struct uroce_reply reply;
	int error;

	if (events == NULL)
		return NULL;
	channel = uroce_user_object_create(context, UROCE_KIND_CHANNEL, sizeof(*channel), &command,
					   &reply);
	if (channel == NULL) {
		error = errno;
		uroce_events_put(events);
		errno = error;
		return NULL;
	}
	channel->events = events;
	channel->ibv = (struct ibv_comp_channel){
		context,
		uroce_events_attach(events, context, reply.handle, &reply.rings[0], reply.fd)};
	return &channel->ibv;
}

struct ibv_comp_channel *
uroce_create_comp_channel(struct ibv_context *context)
{
	return create_channel(context, false);
}

struct ibv_comp_channel *
uroce_create_cm_channel(struct ibv_context *context)
{
	return create_channel(context, true);
}

int
uroce_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	struct uroce_user_channel *own = uroce_user_channel(channel);
	int error;

	if (uroce_is_closed(channel->context))
		return 0;
	/* The device would refuse too, but a waiting thread would have seen the queue closed. */
	if (channel->refcnt != 0)
		return uroce_fail(EBUSY, "the completion channel is still in use (CQs: %d)",
				  channel->refcnt);
	uroce_events_set_closed(own->events, true);
	error = uroce_user_object_destroy(channel->context, &own->base);
	if (error != 0)
		uroce_events_set_closed(own->events, false);
	return error;
}

/* Such an event needs no acknowledgement. */
static bool
names_no_object(enum ibv_event_type type)
{
	return type == IBV_EVENT_PORT_ACTIVE || type == IBV_EVENT_PORT_ERR ||
	       type == IBV_EVENT_GID_CHANGE || type == IBV_EVENT_LID_CHANGE ||
	       type == IBV_EVENT_SM_CHANGE || type == IBV_EVENT_PKEY_CHANGE ||
	       type == IBV_EVENT_DEVICE_FATAL;
}

struct taken {
	struct ibv_context *context;
	struct uroce_event event;
	struct uroce_user_object *object; /* NULL for an event that names none */
};

/* Counts the event against its object, which then cannot be freed until it is acknowledged. */
static bool
hold_object(void *arg, const struct uroce_event *event)
{
	struct taken *taken = arg;
	struct ibv_context *context = taken->context;

	taken->event = *event;
	pthread_mutex_lock(&context->mutex);
	taken->object = uroce_table_find(&uroce_user_context(context)->objects, event->cookie);
	if (taken->object != NULL)
		taken->object->unacked_events++;
	pthread_mutex_unlock(&context->mutex);
	return taken->object != NULL || names_no_object(event->type);
}

/*
 * If another thread closes the channel or the device, Linux leaves a waiting thread asleep.
 * Programs count on that, and exit without stopping the thread. So only a signal ends its wait here
 * too.
 */
static bool
take_event(struct uroce_user_events *events, enum uroce_wait wait, struct taken *taken)
{
	int error = uroce_events_take(events, wait, hold_object, taken);

	if (error == ECANCELED)
		pause();
	return error == 0;
}

/* Some programs acknowledge more than they took. */
static void
acknowledge(struct ibv_context *context, struct uroce_user_object *object, unsigned int count)
{
	pthread_mutex_lock(&context->mutex);
	object->unacked_events -= UROCE_MIN(count, object->unacked_events);
	pthread_cond_broadcast(&uroce_user_context(context)->acknowledged);
	pthread_mutex_unlock(&context->mutex);
}

int
uroce_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
	struct taken taken = {channel->context};

	if (!take_event(uroce_user_channel(channel)->events, UROCE_WAIT_BUSY_FIRST, &taken))
		return -1;
	*cq = &((struct uroce_user_cq *)taken.object)->ibv;
	*cq_context = (*cq)->cq_context;
	return 0;
}

void
uroce_ack_cq_events(struct ibv_cq *cq, unsigned int nevents)
{
	acknowledge(cq->context, &uroce_user_cq(cq)->base, nevents);
}

/* The daemon's death ends the event socket. That is reported once as an event, and then as EIO. */
static bool
should_report_fatal(struct ibv_context *context)
{
	return errno == EIO && uroce_context_conf(context)->watches_device &&
	       !atomic_exchange(&uroce_user_context(context)->fatal_reported, true);
}

int
uroce_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	struct taken taken = {context};
	struct uroce_user_object *object;

	if (!take_event(uroce_user_context(context)->async, UROCE_WAIT_ASLEEP, &taken)) {
		if (!should_report_fatal(context))
			return -1;
		*event = (struct ibv_async_event){.event_type = IBV_EVENT_DEVICE_FATAL};
		return 0;
	}
	object = taken.object;
	event->event_type = taken.event.type;
	if (object == NULL)
		event->element.port_num = 1;
	else if (object->kind == UROCE_KIND_CQ)
		event->element.cq = &((struct uroce_user_cq *)object)->ibv;
	else if (object->kind == UROCE_KIND_SRQ)
		event->element.srq = &((struct uroce_user_srq *)object)->ibv;
	else
		event->element.qp = &((struct uroce_user_qp *)object)->ibv;
	if (object != NULL && event->event_type >= IBV_EVENT_QP_FATAL &&
	    event->event_type <= IBV_EVENT_QP_ACCESS_ERR)
		uroce_log_qp_error(context, object->handle);
	return 0;
}

void
uroce_ack_async_event(struct ibv_async_event *event)
{
	if (event->event_type == IBV_EVENT_CQ_ERR)
		uroce_ack_cq_events(event->element.cq, 1);
	else if (event->event_type == IBV_EVENT_SRQ_LIMIT_REACHED)
		acknowledge(event->element.srq->context, &uroce_user_srq(event->element.srq)->base,
			    1);
	else if (!names_no_object(event->event_type))
		acknowledge(event->element.qp->context, &uroce_user_qp(event->element.qp)->base, 1);
}
