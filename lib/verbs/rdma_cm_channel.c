/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Event channels.
 *
 * On Linux an event channel outlives its devices. Here a device's queue of events is a socket that
 * ends with the daemon. So the descriptor that a program gets is an epoll set around that socket,
 * and stays the same when another daemon starts. A synchronous id's channel ends with the id, and
 * uses the socket itself.
 */
#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>

#include "verbs/rdma_cm_pvt.h"

#define REASON_INHERITED "the channel was made before a fork: make another"

pthread_mutex_t uroce_rdma_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_cond_t uroce_rdma_acknowledged = PTHREAD_COND_INITIALIZER;

static void
lock(void)
{
	pthread_mutex_lock(&uroce_rdma_lock);
}

static void
unlock(void)
{
	pthread_mutex_unlock(&uroce_rdma_lock);
}

/* The threads that were waiting on the condition do not exist in the child. */
static void
after_fork_in_child(void)
{
	pthread_cond_init(&uroce_rdma_acknowledged, NULL);
	unlock();
}

__attribute__((constructor)) static void
watch_forks(void)
{
	pthread_atfork(lock, unlock, after_fork_in_child);
}

static bool
has_descriptor(const struct ibv_comp_channel *queue)
{
	return uroce_events_has_descriptor(uroce_user_channel(queue)->events);
}

/* Under the lock, as are the next three, unless no other thread knows the channel. */
static void
destroy_queue(struct uroce_rdma_channel *channel, struct ibv_comp_channel **queue)
{
	if (*queue == NULL)
		return;
	/* All epoll sets have one inode. If the program has closed the socket, assume this too. */
	if (!has_descriptor(*queue))
		channel->epoll.fd = -1;
	/*
	 * Closing the socket does not remove it from the set while a child has a copy. A child
	 * shares the set with its parent, and so leaves it alone.
	 */
	if (channel->epoll.fd >= 0 && channel->pid == uroce_getpid())
		epoll_ctl(channel->epoll.fd, EPOLL_CTL_DEL, (*queue)->fd, NULL);
	uroce_destroy_comp_channel(*queue);
	*queue = NULL;
}

/*
 * The device has gone. Its queue is kept, because the end of file makes the channel readable until
 * each id has had its DEVICE_REMOVAL. Destroying an older one takes that queue's lock under ours,
 * which is safe: a dead queue yields no event, so no thread holds its lock and wants ours.
 */
static void
mark_queue_dead(struct uroce_rdma_channel *channel)
{
	struct uroce_rdma_id *id;

	destroy_queue(channel, &channel->dead_queue);
	channel->dead_queue = channel->queue;
	channel->queue = NULL;
	while ((id = LIST_FIRST(&channel->ids)) != NULL) {
		LIST_REMOVE(id, link);
		LIST_INSERT_HEAD(&channel->removed, id, link);
	}
}

static int
create_queue(struct uroce_rdma_channel *channel, struct ibv_context *context)
{
	int error;

	channel->queue = uroce_create_cm_channel(context);
	if (channel->queue == NULL)
		return errno;
	if (channel->epoll.fd < 0 || epoll_ctl(channel->epoll.fd, EPOLL_CTL_ADD, channel->queue->fd,
					       &(struct epoll_event){EPOLLIN}) == 0)
		return 0;
	error = errno;
	destroy_queue(channel, &channel->queue);
	return uroce_fail(error, "cannot watch a channel: %s", strerror(error));
}

static int
attach_to_device(struct uroce_rdma_channel *channel, struct ibv_context *context)
{
	if (channel->pid != uroce_getpid())
		return uroce_fail(EIO, REASON_INHERITED);
	if (channel->queue != NULL && channel->queue->context == context)
		return 0;
	if (channel->queue != NULL)
		mark_queue_dead(channel);
	if (channel->epoll.fd < 0 ||
	    (channel->dead_queue != NULL && !has_descriptor(channel->dead_queue)))
		return uroce_fail(EBADF, "the channel's descriptor has been closed");
	return create_queue(channel, context);
}

struct ibv_comp_channel *
uroce_rdma_channel_queue(struct rdma_event_channel *channel, struct ibv_context *context)
{
	UROCE_NO_CANCEL;
	struct uroce_rdma_channel *own = uroce_rdma_channel(channel);
	struct ibv_comp_channel *queue;

	lock();
	queue = attach_to_device(own, context) == 0 ? own->queue : NULL;
	unlock();
	return queue;
}

struct rdma_event_channel *
uroce_rdma_create_channel(struct ibv_context *context, bool synchronous)
{
	UROCE_NO_CANCEL;
	struct uroce_rdma_channel *channel = malloc(sizeof(*channel));
	int epoll = -1, error;

	if (channel == NULL || (!synchronous && (epoll = epoll_create1(EPOLL_CLOEXEC)) < 0)) {
		error = errno;
		free(channel);
		return uroce_fail_null(error, "cannot make a channel: %s", strerror(error));
	}
	*channel = (struct uroce_rdma_channel){.epoll.fd = -1, .pid = uroce_getpid(), .refs = 1};
	if (epoll >= 0)
		channel->epoll = uroce_descriptor_adopt(epoll);
	error = create_queue(channel, context);
	if (error != 0) {
		uroce_descriptor_close(&channel->epoll);
		free(channel);
		errno = error;
		return NULL;
	}
	channel->cm.fd = synchronous ? channel->queue->fd : channel->epoll.fd;
	return &channel->cm;
}

struct rdma_event_channel *
uroce_rdma_create_event_channel(struct ibv_context *context)
{
	return uroce_rdma_create_channel(context, false);
}

static void
put_channel(struct uroce_rdma_channel *channel)
{
	if (--channel->refs == 0)
		free(channel);
}

static void
unlist_all(struct uroce_rdma_id_list *list)
{
	while (!LIST_EMPTY(list))
		uroce_rdma_unlist_id(LIST_FIRST(list));
}

void
uroce_rdma_destroy_event_channel(struct rdma_event_channel *channel)
{
	UROCE_NO_CANCEL;
	struct uroce_rdma_channel *own = uroce_rdma_channel(channel);

	/* First, since a thread that is processing an event has the queue's lock and wants ours. */
	if (own->queue != NULL)
		uroce_events_set_closed(uroce_user_channel(own->queue)->events, true);
	lock();
	own->destroyed = true;
	unlist_all(&own->ids);
	unlist_all(&own->removed);
	destroy_queue(own, &own->queue);
	destroy_queue(own, &own->dead_queue);
	uroce_descriptor_close(&own->epoll);
	unlock();
	put_channel(own);
}

/* The references that a waiting thread holds, since another may destroy the channel meanwhile. */
struct waiter {
	struct uroce_rdma_channel *channel;
	struct uroce_user_events *events; /* NULL while the channel has no queue */
	struct uroce_rdma_event *event;
	bool blocks;
};

static void
put_events(struct waiter *waiter)
{
	if (waiter->events != NULL)
		uroce_events_put(waiter->events);
	waiter->events = NULL;
}

static void
end_wait(void *arg)
{
	struct waiter *waiter = arg;

	put_events(waiter);
	put_channel(waiter->channel);
}

/*
 * Under the lock, for a channel with a dead queue. Returns 0 with a DEVICE_REMOVAL, or else EAGAIN
 * if there is a new queue, and ENODEV if not. The event holds no id, because programs answer it by
 * destroying the id, and some do so before they acknowledge it.
 */
static int
take_removal(struct uroce_rdma_channel *channel, struct uroce_rdma_event *event)
{
	struct uroce_rdma_id *id = LIST_FIRST(&channel->removed);

	if (id != NULL) {
		uroce_rdma_unlist_id(id);
		*event = (struct uroce_rdma_event){
			.cma.cm = {.id = &id->cma.cm, .event = RDMA_CM_EVENT_DEVICE_REMOVAL}};
	}
	if (LIST_EMPTY(&channel->removed) && channel->epoll.fd >= 0)
		destroy_queue(channel, &channel->dead_queue);
	return id != NULL ? 0 : channel->queue == NULL ? ENODEV : EAGAIN;
}

/*
 * Returns EAGAIN once the waiter is ready to wait. Otherwise there is nothing to wait for: 0 or
 * ENODEV is as for take_removal(), and ECANCELED means that the channel has been destroyed.
 */
static int
prepare_wait(struct waiter *waiter, bool queue_has_ended)
{
	UROCE_NO_CANCEL;
	struct uroce_rdma_channel *channel = waiter->channel;
	int error = EAGAIN;

	lock();
	if (queue_has_ended && channel->queue != NULL &&
	    channel->queue->context == waiter->event->context)
		mark_queue_dead(channel);
	put_events(waiter);
	if (channel->destroyed)
		error = ECANCELED;
	else if (channel->dead_queue != NULL)
		error = take_removal(channel, waiter->event);
	else if (channel->queue == NULL && channel->epoll.fd < 0)
		error = ENODEV;
	if (error == EAGAIN && channel->queue != NULL) {
		waiter->events = uroce_user_channel(channel->queue)->events;
		waiter->event->context = channel->queue->context;
		uroce_events_get(waiter->events);
	}
	waiter->blocks = error == EAGAIN && !(fcntl(channel->cm.fd, F_GETFL) & O_NONBLOCK);
	unlock();
	return error;
}

static int
take_or_wait(struct waiter *waiter, uroce_event_fn *accept)
{
	int fd = waiter->channel->cm.fd, error = 0;

	while ((error = prepare_wait(waiter, error == EIO)) == EAGAIN) {
		if (waiter->events != NULL) {
			error = uroce_events_take(waiter->events,
						  waiter->blocks ? UROCE_WAIT_ASLEEP
								 : UROCE_WAIT_NEVER,
						  accept, waiter->event);
			if (error != EIO && error != ECANCELED)
				break;
		} else if (!waiter->blocks) {
			break;
		} else if (poll(&(struct pollfd){fd, POLLIN, 0}, 1, -1) < 0) {
			/* With no device, this waits until a new id has brought a new queue. */
			return errno;
		}
	}
	return error;
}

int
uroce_rdma_channel_take(struct rdma_event_channel *channel, uroce_event_fn *accept,
			struct uroce_rdma_event *event)
{
	struct waiter waiter = {.channel = uroce_rdma_channel(channel), .event = event};
	int error;

	if (waiter.channel->pid != uroce_getpid())
		return uroce_fail(EIO, REASON_INHERITED);
	waiter.channel->refs++;
	pthread_cleanup_push(end_wait, &waiter);
	error = take_or_wait(&waiter, accept);
	pthread_cleanup_pop(true);
	/* Linux leaves the reader asleep, and programs such as rping exit without stopping it. */
	if (error == ECANCELED)
		return pause(), errno;
	return error == ENODEV ? uroce_fail(ENODEV, UROCE_REASON_DAEMON_LOST) : error;
}
