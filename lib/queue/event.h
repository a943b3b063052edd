/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The events of a completion channel, of a connection manager's channel, or of a context.
 *
 * They pass in order through a small ring. Those that find it full wait on the device's side, until
 * the program asks for them with UROCE_CMD_FETCH_EVENTS. The ring's `unread` word counts them all.
 *
 * The descriptor that programs poll is a socket, which holds one byte exactly while that count is
 * above zero. Whoever raises the count from zero has the device send the byte, and whoever lowers
 * it to zero reads the byte. The socket carries nothing else, so it cannot fill. End of file on it
 * means that the device has gone.
 */

#ifndef UROCE_QUEUE_EVENT_H
#define UROCE_QUEUE_EVENT_H

#include "queue/ring.h"

#define UROCE_EVENT_RING 128

struct uroce_event {
	uint32_t type;	   /* enum ibv_event_type or uroce_cm_event; unused for a completion */
	uint32_t cookie;   /* the program's own number for the object; or the CM's for the id */
	uint32_t listener; /* of a connection request */
	int32_t status;	   /* of the CM's events */
};

/* Counts events that have been queued. Returns whether the byte must be sent. */
static inline bool
uroce_events_count_in(struct uroce_ring *ring, uint32_t count)
{
	return atomic_fetch_add(&ring->shared->unread, count) == 0;
}

/* Counts events that have left the queue. Returns whether the byte must be read. */
static inline bool
uroce_events_count_out(struct uroce_ring *ring, uint32_t count)
{
	return atomic_fetch_sub(&ring->shared->unread, count) == count;
}

/* Events in order, in private memory. A zeroed list is empty. */
struct uroce_event_list {
	struct uroce_event *events;
	uint32_t first, count;
	uint32_t capacity; /* a power of two */
};

static inline struct uroce_event *
uroce_event_at(const struct uroce_event_list *list, uint32_t index)
{
	return &list->events[(list->first + index) & (list->capacity - 1)];
}

static inline struct uroce_event
uroce_event_list_pop(struct uroce_event_list *list)
{
	list->count--;
	return list->events[list->first++ & (list->capacity - 1)];
}

/* Makes room for `count` events in all. False if there is no memory. */
bool uroce_event_list_reserve(struct uroce_event_list *list, uint32_t count);
void uroce_event_list_free(struct uroce_event_list *list);

#endif
