/* SPDX-License-Identifier: BSD-3-Clause */

/* Completion events and asynchronous ones. The descriptor itself is the queue. */
#include <unistd.h>

#include "queue/notify.h"
#include "verbs/objects.h"

struct ibv_comp_channel *
uroce_create_comp_channel(struct ibv_context *context)
{
	struct uroce_command command = {.op = UROCE_CMD_CREATE_CHANNEL};
	struct uroce_reply reply;
	struct uroce_user_channel *channel = uroce_record_create(
		context, UROCE_KIND_CHANNEL, sizeof(*channel), &command, &reply);

	if (channel == NULL)
		return NULL;
	channel->ibv = (struct ibv_comp_channel){.context = context, .fd = reply.fd};
	return &channel->ibv;
}

int
uroce_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	return uroce_record_destroy(channel->context, &uroce_user_channel(channel)->record);
}

/* Such an event names no object, and needs no acknowledgement. */
static bool
is_about_port(enum ibv_event_type type)
{
	return type == IBV_EVENT_PORT_ACTIVE || type == IBV_EVENT_PORT_ERR;
}

/*
 * The next event whose object still exists. No lock is held over the read, and it is not retried:
 * programs end the wait with a signal, or cancel the thread.
 */
static bool
take_event(struct ibv_context *context, int fd, struct uroce_event *event,
	   struct uroce_record **record)
{
	do {
		ssize_t got = read(fd, event, sizeof(*event));

		if (got != sizeof(*event)) {
			int error = got < 0 ? errno : EIO;

			uroce_set_error(error, "no event was read: %s", strerror(error));
			return false;
		}
		pthread_mutex_lock(&context->mutex);
		*record = uroce_table_find(&uroce_user_context(context)->records, event->cookie);
		if (*record != NULL)
			(*record)->events_taken++;
		pthread_mutex_unlock(&context->mutex);
	} while (*record == NULL && !(fd == context->async_fd && is_about_port(event->type)));
	return true;
}

/* Some programs acknowledge more than they took. */
static void
acknowledge(struct ibv_context *context, struct uroce_record *record, unsigned int count)
{
	pthread_mutex_lock(&context->mutex);
	record->events_taken -= UROCE_MIN(count, record->events_taken);
	pthread_cond_broadcast(&uroce_user_context(context)->acknowledged);
	pthread_mutex_unlock(&context->mutex);
}

int
uroce_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
	struct uroce_event event;
	struct uroce_record *record;

	if (!take_event(channel->context, channel->fd, &event, &record))
		return -1;
	*cq = &((struct uroce_user_cq *)record)->ibv;
	*cq_context = (*cq)->cq_context;
	return 0;
}

void
uroce_ack_cq_events(struct ibv_cq *cq, unsigned int nevents)
{
	acknowledge(cq->context, &uroce_user_cq(cq)->record, nevents);
}

int
uroce_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	struct uroce_event taken;
	struct uroce_record *record;

	if (!take_event(context, context->async_fd, &taken, &record))
		return -1;
	event->event_type = taken.type;
	if (record == NULL)
		event->element.port_num = 1;
	else if (record->kind == UROCE_KIND_CQ)
		event->element.cq = &((struct uroce_user_cq *)record)->ibv;
	else if (record->kind == UROCE_KIND_SRQ)
		event->element.srq = &((struct uroce_user_srq *)record)->ibv;
	else
		event->element.qp = &((struct uroce_user_qp *)record)->ibv;
	return 0;
}

void
uroce_ack_async_event(struct ibv_async_event *event)
{
	if (event->event_type == IBV_EVENT_CQ_ERR)
		uroce_ack_cq_events(event->element.cq, 1);
	else if (event->event_type == IBV_EVENT_SRQ_LIMIT_REACHED)
		acknowledge(event->element.srq->context,
			    &uroce_user_srq(event->element.srq)->record, 1);
	else if (!is_about_port(event->event_type))
		acknowledge(event->element.qp->context, &uroce_user_qp(event->element.qp)->record,
			    1);
}
