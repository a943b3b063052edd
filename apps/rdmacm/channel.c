/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The device, and event channels.
 *
 * On Linux a channel outlives its devices. So the descriptor of a program's channel is an epoll set
 * around the socket of the daemon's queue, and stays the same when the daemon ends and another
 * starts. A synchronous id's channel ends with the id, and needs no such thing.
 */
#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>

#include "cma.h"

pthread_mutex_t cma_lock = PTHREAD_MUTEX_INITIALIZER;

/* The context of an earlier daemon is never closed, because the program may still use it. */
static struct ibv_context *the_device;
static struct ibv_pd *the_pd;

static void
lock(void)
{
	pthread_mutex_lock(&cma_lock);
}

static void
unlock(void)
{
	pthread_mutex_unlock(&cma_lock);
}

static void
start_afresh_in_child(void)
{
	the_device = NULL;
	cma_forget_waiters();
	unlock();
}

__attribute__((constructor)) static void
watch_forks(void)
{
	pthread_atfork(lock, unlock, start_afresh_in_child);
}

static bool
is_alive(struct ibv_context *device)
{
	struct uroce_backend *backend = uroce_user_context(device)->backend;

	return backend->is_alive(backend);
}

struct ibv_context *
cma_device(void)
{
	UROCE_NO_CANCEL;
	struct ibv_context *device;

	lock();
	if (the_device == NULL || !is_alive(the_device)) {
		struct ibv_device **list = ibv_get_device_list(NULL);

		the_device = list != NULL && list[0] != NULL ? ibv_open_device(list[0]) : NULL;
		if (the_device != NULL && (the_pd = ibv_alloc_pd(the_device)) == NULL) {
			ibv_close_device(the_device);
			the_device = NULL;
		}
		ibv_free_device_list(list);
	}
	device = the_device;
	unlock();
	return device != NULL ? device : uroce_fail_null(ENODEV, "there is no device");
}

struct ibv_pd *
cma_default_pd(void)
{
	struct ibv_pd *pd;

	lock();
	pd = the_pd;
	unlock();
	return pd;
}

struct ibv_context **
rdma_get_devices(int *num_devices)
{
	struct ibv_context *device = cma_device();
	struct ibv_context **list = device != NULL ? calloc(2, sizeof(struct ibv_context *)) : NULL;

	if (list != NULL)
		list[0] = device;
	if (num_devices != NULL)
		*num_devices = list != NULL;
	return list;
}

void
rdma_free_devices(struct ibv_context **list)
{
	free(list);
}

static bool
has_descriptor(const struct ibv_comp_channel *queue)
{
	return uroce_events_has_descriptor(uroce_user_channel(queue)->events);
}

/* Under the lock, as are the next three. */
static void
drop_queue(struct cma_channel *channel, struct ibv_comp_channel **queue)
{
	if (*queue == NULL)
		return;
	/* One epoll set cannot be told from another, so the socket vouches for it. */
	if (!has_descriptor(*queue))
		channel->set.fd = -1;
	/* A child's copy of the socket would keep it in the set; and a child shares the set. */
	if (channel->set.fd >= 0 && channel->pid == getpid())
		epoll_ctl(channel->set.fd, EPOLL_CTL_DEL, (*queue)->fd, NULL);
	ibv_destroy_comp_channel(*queue);
	*queue = NULL;
}

/*
 * The queue's end of file keeps the channel readable until its ids have been told. No event can be
 * described any more, so no thread holds the queue while it waits for our lock.
 */
static void
lose_queue(struct cma_channel *channel)
{
	struct cma_id *id;

	drop_queue(channel, &channel->lost);
	channel->lost = channel->queue;
	channel->queue = NULL;
	while ((id = LIST_FIRST(&channel->ids)) != NULL) {
		LIST_REMOVE(id, link);
		LIST_INSERT_HEAD(&channel->untold, id, link);
	}
}

static int
attach(struct cma_channel *channel, struct ibv_context *device)
{
	int error;

	channel->queue = ibv_create_comp_channel(device);
	if (channel->queue == NULL)
		return errno;
	if (channel->set.fd < 0 || epoll_ctl(channel->set.fd, EPOLL_CTL_ADD, channel->queue->fd,
					     &(struct epoll_event){EPOLLIN}) == 0)
		return 0;
	error = errno;
	drop_queue(channel, &channel->queue);
	return uroce_fail(error, "cannot watch a channel: %s", strerror(error));
}

static int
bring_up_to_date(struct cma_channel *channel, struct ibv_context *device)
{
	if (channel->pid != getpid())
		return uroce_fail(EIO, "the channel was made before a fork: make another");
	if (channel->queue != NULL && channel->queue->context == device)
		return 0;
	if (channel->queue != NULL)
		lose_queue(channel);
	if (channel->set.fd < 0 || (channel->lost != NULL && !has_descriptor(channel->lost)))
		return uroce_fail(EBADF, "the channel's descriptor has been closed");
	return attach(channel, device);
}

struct ibv_comp_channel *
cma_channel_queue(struct rdma_event_channel *channel, struct ibv_context *device)
{
	UROCE_NO_CANCEL;
	struct ibv_comp_channel *queue;

	lock();
	queue = bring_up_to_date(CMA_CHANNEL(channel), device) == 0 ? CMA_CHANNEL(channel)->queue
								    : NULL;
	unlock();
	return queue;
}

struct rdma_event_channel *
cma_channel_create(bool synchronous)
{
	UROCE_NO_CANCEL;
	struct ibv_context *device = cma_device();
	struct cma_channel *channel = device != NULL ? malloc(sizeof(*channel)) : NULL;
	int set = -1, error;

	if (channel == NULL || (!synchronous && (set = epoll_create1(EPOLL_CLOEXEC)) < 0)) {
		free(channel);
		return NULL;
	}
	*channel = (struct cma_channel){.set.fd = -1, .pid = getpid(), .holders = 1};
	if (set >= 0)
		channel->set = uroce_descriptor_adopt(set);
	error = attach(channel, device);
	if (error != 0) {
		uroce_descriptor_close(&channel->set);
		free(channel);
		errno = error;
		return NULL;
	}
	channel->cm.fd = synchronous ? channel->queue->fd : channel->set.fd;
	return &channel->cm;
}

struct rdma_event_channel *
rdma_create_event_channel(void)
{
	return cma_channel_create(false);
}

static void
release(struct cma_channel *channel)
{
	if (--channel->holders == 0)
		free(channel);
}

void
rdma_destroy_event_channel(struct rdma_event_channel *channel)
{
	UROCE_NO_CANCEL;
	struct cma_channel *own = CMA_CHANNEL(channel);

	/* A thread that is describing an event holds the queue, and is about to take our lock. */
	if (own->queue != NULL)
		uroce_events_set_closed(uroce_user_channel(own->queue)->events, true);
	lock();
	own->destroyed = true;
	cma_orphan_ids(&own->ids);
	cma_orphan_ids(&own->untold);
	drop_queue(own, &own->queue);
	drop_queue(own, &own->lost);
	uroce_descriptor_close(&own->set);
	unlock();
	release(own);
}

/* What a thread holds while it waits, since another may destroy the channel meanwhile. */
struct waiter {
	struct cma_channel *channel;
	struct uroce_user_events *events; /* or NULL */
	struct ibv_context *device;
	bool blocks;
};

static void
drop_events(struct waiter *waiter)
{
	if (waiter->events != NULL)
		uroce_events_drop(waiter->events);
	waiter->events = NULL;
}

static void
end_wait(void *arg)
{
	struct waiter *waiter = arg;

	drop_events(waiter);
	release(waiter->channel);
}

/*
 * Returns 0 with an id whose device has gone, ENODEV if the daemon has gone and there is no such
 * id, ECANCELED if the channel has gone, or EAGAIN with the waiter ready to wait.
 */
static int
prepare_wait(struct waiter *waiter, bool queue_has_ended, struct cma_id **removed)
{
	UROCE_NO_CANCEL;
	struct cma_channel *channel = waiter->channel;
	int error = EAGAIN;

	lock();
	if (queue_has_ended && channel->queue != NULL && channel->queue->context == waiter->device)
		lose_queue(channel);
	drop_events(waiter);
	if (channel->destroyed) {
		error = ECANCELED;
	} else if (channel->lost != NULL) {
		*removed = LIST_FIRST(&channel->untold);
		if (*removed != NULL)
			cma_unlist_id(*removed);
		if (LIST_EMPTY(&channel->untold) && channel->set.fd >= 0)
			drop_queue(channel, &channel->lost);
		error = *removed != NULL ? 0 : channel->queue == NULL ? ENODEV : EAGAIN;
	} else if (channel->queue == NULL && channel->set.fd < 0) {
		error = ENODEV;
	}
	if (error == EAGAIN && channel->queue != NULL) {
		waiter->events = uroce_user_channel(channel->queue)->events;
		waiter->device = channel->queue->context;
		uroce_events_hold(waiter->events);
	}
	waiter->blocks = error == EAGAIN && !(fcntl(channel->cm.fd, F_GETFL) & O_NONBLOCK);
	unlock();
	return error;
}

static int
wait_held(struct waiter *waiter, uroce_event_fn *accept, void *arg, struct cma_id **removed)
{
	struct cma_taking taking = {.arg = arg};
	int fd = waiter->channel->cm.fd, error = 0;

	while ((error = prepare_wait(waiter, error == EIO, removed)) == EAGAIN) {
		taking.device = waiter->device;
		if (waiter->events != NULL) {
			error = uroce_events_take(waiter->events, waiter->blocks, accept, &taking);
			if (error != EIO && error != ECANCELED)
				break;
		} else if (!waiter->blocks) {
			break;
		} else if (poll(&(struct pollfd){fd, POLLIN, 0}, 1, -1) < 0) {
			/* With no daemon, it waits until a new id has brought a new queue. */
			return errno;
		}
	}
	return error;
}

int
cma_channel_take(struct rdma_event_channel *channel, uroce_event_fn *accept, void *arg,
		 struct cma_id **removed)
{
	struct waiter waiter = {CMA_CHANNEL(channel)};
	int error;

	*removed = NULL;
	if (waiter.channel->pid != getpid())
		return uroce_fail(EIO, "the channel was made before a fork: make another");
	waiter.channel->holders++;
	pthread_cleanup_push(end_wait, &waiter);
	error = wait_held(&waiter, accept, arg, removed);
	pthread_cleanup_pop(true);
	/* Linux leaves the reader asleep, and programs such as rping exit without stopping it. */
	if (error == ECANCELED)
		return pause(), errno;
	return error == ENODEV ? uroce_fail(ENODEV, "the connection to the daemon is lost") : error;
}
