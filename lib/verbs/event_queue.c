/* SPDX-License-Identifier: BSD-3-Clause */

#include "verbs/event_queue.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "verbs/cancel.h"
#include "verbs/context.h"
#include "verbs/descriptor.h"
#include "verbs/pid.h"

/* The device sends its byte just after counting the event, unless it is preempted between. */
#define BYTE_TIMEOUT_MS 100

struct uroce_user_events {
	pthread_mutex_t lock; /* recursive, since processing an event can destroy an id */
	_Atomic unsigned int refs;
	struct ibv_context *context;
	uint32_t handle;
	pid_t pid; /* as in struct uroce_backend */
	bool closed;
	unsigned int bytes_to_read; /* from the socket: one each time that the count fell to zero */
	struct uroce_descriptor socket;
	struct uroce_ring ring;
	struct uroce_event_list gathered; /* moved out of the ring, so older than its events */
};

struct uroce_user_events *
uroce_events_create(void)
{
	struct uroce_user_events *events = malloc(sizeof(*events));

	if (events == NULL)
		return uroce_fail_null(ENOMEM, "no memory for a queue of events");
	*events = (struct uroce_user_events){PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP, .refs = 1,
					     .socket.fd = -1};
	return events;
}

int
uroce_events_attach(struct uroce_user_events *events, struct ibv_context *context, uint32_t handle,
		    const struct uroce_ring_place *place, int fd)
{
	UROCE_NO_CANCEL;

	events->context = context;
	events->handle = handle;
	events->pid = uroce_user_context(context)->backend->pid;
	events->ring = uroce_map_ring(context, place);
	events->socket = uroce_descriptor_adopt(fd);
	return events->socket.fd;
}

void
uroce_events_get(struct uroce_user_events *events)
{
	events->refs++;
}

void
uroce_events_put(struct uroce_user_events *events)
{
	if (--events->refs == 0) {
		UROCE_NO_CANCEL;

		uroce_descriptor_close(&events->socket);
		uroce_event_list_free(&events->gathered);
		free(events);
	}
}

/*
 * A child of fork() shares the ring and the socket with its parent, and may find the lock held.
 * This does not use uroce_is_inherited(), because another thread may be closing the context.
 */
static bool
is_inherited(const struct uroce_user_events *events)
{
	return events->pid != 0 && events->pid != uroce_getpid();
}

void
uroce_events_set_closed(struct uroce_user_events *events, bool closed)
{
	if (is_inherited(events))
		return;
	pthread_mutex_lock(&events->lock);
	events->closed = closed;
	pthread_mutex_unlock(&events->lock);
}

bool
uroce_events_has_descriptor(const struct uroce_user_events *events)
{
	return uroce_descriptor_is_ours(&events->socket);
}

static void
read_bytes(struct uroce_user_events *events, int timeout_ms)
{
	int fd = events->socket.fd;
	char byte;

	while (events->bytes_to_read != 0 && uroce_events_has_descriptor(events) &&
	       (recv(fd, &byte, 1, MSG_DONTWAIT) >= 0 ||
		(poll(&(struct pollfd){fd, POLLIN, 0}, 1, timeout_ms) > 0 &&
		 recv(fd, &byte, 1, MSG_DONTWAIT) >= 0)))
		events->bytes_to_read--;
}

static void
count_out(struct uroce_user_events *events, uint32_t count)
{
	if (count != 0 && uroce_events_count_out(&events->ring, count)) {
		events->bytes_to_read++;
		read_bytes(events, BYTE_TIMEOUT_MS);
	}
}

static int
fetch(const struct uroce_user_events *events, bool wants_signal)
{
	struct uroce_command command = {.op = UROCE_CMD_FETCH_EVENTS,
					.handle = events->handle,
					.wants_signal = wants_signal};

	return uroce_call(events->context, &command, &(struct uroce_reply){0});
}

static struct uroce_event
take_from_ring(struct uroce_ring *ring)
{
	struct uroce_event event = *(struct uroce_event *)uroce_ring_entry(ring, ring->index++);

	uroce_ring_release(ring);
	return event;
}

/* For a count that exceeds the gathered events. Returns 0 once the ring has one, or an errno. */
static int
fill_ring(struct uroce_user_events *events)
{
	int error = uroce_ring_has_entry(&events->ring) ? 0 : fetch(events, false);

	if (error == 0 && !uroce_ring_has_entry(&events->ring))
		return uroce_fail(EIO, "the ring of events has been overwritten");
	return error;
}

static int
pop(struct uroce_user_events *events, struct uroce_event *event)
{
	int error;

	read_bytes(events, 0);
	if (events->ring.shared->unread == 0)
		return EAGAIN;
	if (events->gathered.count != 0)
		*event = uroce_event_list_pop(&events->gathered);
	else if ((error = fill_ring(events)) == 0)
		*event = take_from_ring(&events->ring);
	else
		return error;
	count_out(events, 1);
	return 0;
}

/*
 * For a queue that is empty: has an engine in the program run until there is an event, for a short
 * while. The count is one too high meanwhile, so the device sends no byte, and none need be read.
 */
static int
run_engine(struct uroce_user_events *events, struct uroce_event *event)
{
	struct uroce_backend *backend = uroce_user_context(events->context)->backend;
	_Atomic uint32_t *unread = &events->ring.shared->unread;

	if (backend->await == NULL || (fcntl(events->socket.fd, F_GETFL) & O_NONBLOCK) ||
	    !atomic_compare_exchange_strong(unread, &(uint32_t){0}, 1))
		return EAGAIN;
	backend->await(backend, unread, 1);
	if (atomic_compare_exchange_strong(unread, &(uint32_t){1}, 0))
		return EAGAIN;
	*event = take_from_ring(&events->ring);
	if (!uroce_events_count_out(&events->ring, 2))
		fetch(events, true);
	return 0;
}

static int
try_to_take(struct uroce_user_events *events, enum uroce_wait wait, uroce_event_fn *accept,
	    void *arg)
{
	UROCE_NO_CANCEL;
	struct uroce_event event;
	int error;

	pthread_mutex_lock(&events->lock);
	do {
		error = events->closed ? ECANCELED : pop(events, &event);
		if (error == EAGAIN && wait == UROCE_WAIT_BUSY_FIRST)
			error = run_engine(events, &event);
	} while (error == 0 && !accept(arg, &event));
	pthread_mutex_unlock(&events->lock);
	return error;
}

/* Returns 0 once the socket holds a byte, which it does not read. */
static int
await_byte(const struct uroce_user_events *events, bool may_wait)
{
	ssize_t got;
	char byte;

	if (!uroce_events_has_descriptor(events))
		return EIO;
	got = recv(events->socket.fd, &byte, 1, MSG_PEEK | (may_wait ? 0 : MSG_DONTWAIT));
	if (got > 0)
		return 0;
	return got < 0 && (errno == EAGAIN || errno == EINTR) ? errno : EIO;
}

static int
take_or_wait(struct uroce_user_events *events, enum uroce_wait wait, uroce_event_fn *accept,
	     void *arg)
{
	int error;

	do {
		error = try_to_take(events, wait, accept, arg);
		if (error != EAGAIN)
			return error;
	} while ((error = await_byte(events, wait != UROCE_WAIT_NEVER)) == 0);
	if (error != EIO)
		return error;
	/* The socket may have ended because another thread closed the queue. */
	error = try_to_take(events, UROCE_WAIT_NEVER, accept, arg);
	return error == EAGAIN ? EIO : error;
}

static void
put_reference(void *events)
{
	uroce_events_put(events);
}

int
uroce_events_take(struct uroce_user_events *events, enum uroce_wait wait, uroce_event_fn *accept,
		  void *arg)
{
	int error;

	if (is_inherited(events))
		return uroce_fail(EIO, UROCE_REASON_INHERITED);
	uroce_events_get(events);
	pthread_cleanup_push(put_reference, events);
	error = take_or_wait(events, wait, accept, arg);
	pthread_cleanup_pop(true);
	return error == 0 ? 0 : uroce_fail(error, "no event was read: %s", strerror(error));
}

static bool
copy_event(void *copy, const struct uroce_event *event)
{
	*(struct uroce_event *)copy = *event;
	return true;
}

int
uroce_events_poll(struct uroce_user_events *events, struct uroce_event *event)
{
	return uroce_events_take(events, UROCE_WAIT_NEVER, copy_event, event);
}

/* Moves every counted event into `gathered`, as far as memory allows. */
static void
gather(struct uroce_user_events *events)
{
	struct uroce_event_list *list = &events->gathered;
	uint32_t unread = events->ring.shared->unread;

	if (unread <= 2 * UROCE_MAX_UNREAD_EVENTS && uroce_event_list_reserve(list, unread))
		while (list->count < unread && fill_ring(events) == 0)
			*uroce_event_at(list, list->count++) = take_from_ring(&events->ring);
}

static bool
has_cookie(const struct uroce_event_list *list, uint32_t cookie)
{
	for (uint32_t i = 0; i < list->count; i++)
		if (uroce_event_at(list, i)->cookie == cookie)
			return true;
	return false;
}

/*
 * Takes an object's gathered events out of the queue, and adds them to `into` unless that is NULL.
 * A listener's events are its connection requests, and all later events of those requests' ids.
 */
static void
take_out(struct uroce_user_events *events, uint32_t cookie, struct uroce_event_list *into)
{
	struct uroce_event_list *list = &events->gathered, requests = {0};
	uint32_t count = list->count;

	list->count = 0;
	for (uint32_t i = 0; i < count; i++) {
		struct uroce_event event = *uroce_event_at(list, i);

		if (event.listener == cookie &&
		    uroce_event_list_reserve(&requests, requests.count + 1))
			*uroce_event_at(&requests, requests.count++) = event;
		if (event.cookie != cookie && !has_cookie(&requests, event.cookie))
			*uroce_event_at(list, list->count++) = event;
		else if (into != NULL)
			*uroce_event_at(into, into->count++) = event;
	}
	uroce_event_list_free(&requests);
	count_out(events, count - list->count);
}

void
uroce_events_purge(struct uroce_user_events *events, uint32_t cookie)
{
	UROCE_NO_CANCEL;

	if (is_inherited(events))
		return;
	pthread_mutex_lock(&events->lock);
	if (!events->closed) {
		gather(events);
		take_out(events, cookie, NULL);
	}
	pthread_mutex_unlock(&events->lock);
}

/*
 * The id's events go behind those that `to` has gathered. Its newer ones arrive in the ring, and so
 * come after them.
 */
static void
move_events(struct uroce_user_events *from, struct uroce_user_events *to, uint32_t cookie)
{
	struct uroce_event_list *list = &to->gathered;
	uint32_t before = list->count, count;

	gather(from);
	if (uroce_event_list_reserve(list, before + from->gathered.count))
		take_out(from, cookie, list);
	count = list->count - before;
	if (count != 0 && uroce_events_count_in(&to->ring, count))
		fetch(to, true);
}

int
uroce_events_migrate(struct uroce_user_events *from, struct uroce_user_events *to,
		     const struct uroce_command *command)
{
	UROCE_NO_CANCEL;
	int error;

	if (from == to || is_inherited(from))
		return uroce_call(from->context, command, &(struct uroce_reply){0});
	/* Lock in order of address, since another thread may be migrating the other way. */
	pthread_mutex_lock(&UROCE_MIN(from, to)->lock);
	pthread_mutex_lock(&UROCE_MAX(from, to)->lock);
	gather(to);
	error = uroce_call(from->context, command, &(struct uroce_reply){0});
	if (error == 0)
		move_events(from, to, command->handle);
	pthread_mutex_unlock(&to->lock);
	pthread_mutex_unlock(&from->lock);
	return error;
}
