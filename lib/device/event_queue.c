/* SPDX-License-Identifier: BSD-3-Clause */

#include "device/event_queue.h"

#include <errno.h>

static void
free_overflow(struct uroce_event_queue *queue)
{
	uroce_quota_give(queue->process->quota, UROCE_RES_EVENTS, queue->overflow.capacity);
	uroce_event_list_free(&queue->overflow);
}

static void
put(struct uroce_ring *ring, struct uroce_event event)
{
	*(struct uroce_event *)uroce_ring_entry(ring, ring->index++) = event;
	uroce_ring_publish(ring);
}

void
uroce_event_queue_refill(struct uroce_event_queue *queue)
{
	while (queue->overflow.count != 0 && uroce_ring_has_room(&queue->ring))
		put(&queue->ring, uroce_event_list_pop(&queue->overflow));
	if (queue->overflow.count == 0 && queue->overflow.capacity != 0)
		free_overflow(queue);
}

static bool
keep(struct uroce_event_queue *queue, const struct uroce_event *event)
{
	struct uroce_event_list *list = &queue->overflow;
	uint32_t more = UROCE_MAX(list->capacity, UROCE_EVENT_RING);

	if (list->count == list->capacity) {
		if (list->capacity == UROCE_MAX_UNREAD_EVENTS ||
		    uroce_quota_take(queue->process->quota, UROCE_RES_EVENTS, more) != 0)
			return false;
		if (!uroce_event_list_reserve(list, list->capacity + more)) {
			uroce_quota_give(queue->process->quota, UROCE_RES_EVENTS, more);
			return false;
		}
	}
	*uroce_event_at(list, list->count++) = *event;
	return true;
}

static bool
post(struct uroce_event_handler *handler, const struct uroce_event *event)
{
	struct uroce_event_queue *queue =
		UROCE_CONTAINER_OF(handler, struct uroce_event_queue, handler);

	uroce_event_queue_refill(queue);
	if (queue->overflow.count == 0 && uroce_ring_has_room(&queue->ring))
		put(&queue->ring, *event);
	else if (!keep(queue, event))
		return false;
	if (uroce_events_count_in(&queue->ring, 1))
		queue->process->ops->socket_signal(queue->process, queue->socket);
	return true;
}

int
uroce_event_queue_open(struct uroce_event_queue *queue, struct uroce_arenas *arenas,
		       struct uroce_ring_place *place, struct uroce_reply *reply)
{
	struct uroce_process *process = arenas->process;
	struct uroce_block *block = uroce_arenas_alloc_ring(
		arenas, UROCE_EVENT_RING, sizeof(struct uroce_event), &queue->ring, place);

	if (block == NULL)
		return ENOMEM;
	queue->socket = process->ops->socket_open(process, &reply->fd);
	if (queue->socket < 0) {
		uroce_arenas_free_ring(arenas, block);
		return errno;
	}
	queue->handler.post = post;
	queue->process = process;
	queue->block = block;
	return 0;
}

void
uroce_event_queue_close(struct uroce_event_queue *queue, struct uroce_arenas *arenas)
{
	if (queue->block == NULL)
		return;
	free_overflow(queue);
	queue->process->ops->socket_close(queue->process, queue->socket);
	uroce_arenas_free_ring(arenas, queue->block);
}
