/* SPDX-License-Identifier: BSD-3-Clause */

/* The program's side of an event queue, whose protocol is in queue/event.h. Any thread may call. */

#ifndef UROCE_VERBS_EVENT_QUEUE_H
#define UROCE_VERBS_EVENT_QUEUE_H

#include "device/command.h"
#include "queue/event.h"

struct uroce_user_events;

/* Makes a queue with one reference, to be attached later. NULL, with a reason. */
struct uroce_user_events *uroce_events_create(void);
/*
 * Connects the queue to the device's side. `handle` is its channel's, or 0 for the context's
 * asynchronous events. Takes the socket `fd` over, and returns the number that it then has.
 */
int uroce_events_attach(struct uroce_user_events *events, struct ibv_context *context,
			uint32_t handle, const struct uroce_ring_place *place, int fd);

/* A queue counts references, since a thread may be waiting on it when it is destroyed. */
void uroce_events_get(struct uroce_user_events *events);
void uroce_events_put(struct uroce_user_events *events);

/* A closed queue touches neither its ring nor its context. Close it before destroying either. */
void uroce_events_set_closed(struct uroce_user_events *events, bool closed);

/* Whether the program has left the queue's descriptor open. */
bool uroce_events_has_descriptor(const struct uroce_user_events *events);

/*
 * Is given each event while the queue is locked. It can therefore take a hold on the event's object
 * before another thread purges the queue and frees that. Returns false to skip the event.
 */
typedef bool uroce_event_fn(void *arg, const struct uroce_event *event);

enum uroce_wait {
	UROCE_WAIT_NEVER,
	UROCE_WAIT_ASLEEP,
	UROCE_WAIT_BUSY_FIRST, /* an engine in the program is run for a moment before the sleep */
};

/*
 * Takes the next event. If `wait` allows and the descriptor blocks, it waits as read() does:
 * the wait is a cancellation point, and a signal can end it. Returns 0, or an errno with a reason:
 * EAGAIN, EINTR, EIO if the device has gone, or ECANCELED if the queue is closed.
 */
int uroce_events_take(struct uroce_user_events *events, enum uroce_wait wait,
		      uroce_event_fn *accept, void *arg);

/* Takes the next event if there is one, and otherwise fails as above. */
int uroce_events_poll(struct uroce_user_events *events, struct uroce_event *event);

/* Removes a destroyed object's events. For a listener, that includes its connection requests'. */
void uroce_events_purge(struct uroce_user_events *events, uint32_t cookie);

/* Executes the command that sends an id's later events to `to`, and moves its unread ones there. */
int uroce_events_migrate(struct uroce_user_events *from, struct uroce_user_events *to,
			 const struct uroce_command *command);

#endif
