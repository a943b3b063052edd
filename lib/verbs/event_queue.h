/* SPDX-License-Identifier: BSD-3-Clause */

/* The program's side of a queue of events: see queue/event.h. Any thread may call. */

#ifndef UROCE_VERBS_EVENT_QUEUE_H
#define UROCE_VERBS_EVENT_QUEUE_H

#include "device/command.h"
#include "queue/event.h"

struct uroce_user_events;

/* A queue that is yet to be attached. NULL, with a reason. */
struct uroce_user_events *uroce_events_create(void);
/* `handle` is the channel's, or 0 for the context's own. Takes `fd` over, and returns its number.
 */
int uroce_events_attach(struct uroce_user_events *events, struct ibv_context *context,
			uint32_t handle, const struct uroce_ring_place *place, int fd);

/* A thread may be waiting on a queue when it is destroyed, so a queue counts who holds it. */
void uroce_events_get(struct uroce_user_events *events);
void uroce_events_put(struct uroce_user_events *events);

/* From before the device's side is destroyed, nothing touches the ring or the context. */
void uroce_events_set_closed(struct uroce_user_events *events, bool closed);

/* Whether the program has left the queue's descriptor open. */
bool uroce_events_has_descriptor(const struct uroce_user_events *events);

/*
 * Is given each event while the queue is locked, so no purge can come between the taking of an
 * event and the holding of its object. Returns false to pass over the event.
 */
typedef bool uroce_event_fn(void *arg, const struct uroce_event *event);

/*
 * Takes the next event. If `may_wait` and the descriptor blocks, it waits as read() does: that is a
 * cancellation point, and a signal can end it. Returns 0, or with a reason EAGAIN, EINTR, EIO if
 * the device has gone, or ECANCELED if the queue is closed.
 */
int uroce_events_take(struct uroce_user_events *events, bool may_wait, uroce_event_fn *accept,
		      void *arg);

/* Takes the next event if there is one, and otherwise fails as above. */
int uroce_events_poll(struct uroce_user_events *events, struct uroce_event *event);

/* Removes the events of an object that has gone, and those of its requests if it is a listener. */
void uroce_events_purge(struct uroce_user_events *events, uint32_t cookie);

/* Runs the command that sends an id's later events to `to`, and moves its unread ones there. */
int uroce_events_migrate(struct uroce_user_events *from, struct uroce_user_events *to,
			 const struct uroce_command *command);

#endif
