/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Reads and plain writes go through io_uring. Threads do the rest: flushes, zeroing, a transfer
 * that io_uring has left unfinished, and everything if io_uring is forbidden.
 */
#include <liburing.h>
#include <pthread.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "fabric/fabric.h"
#include "nvme/disk.h"

#define RING_ENTRIES 512
#define MAX_THREADS 32

struct queue {
	struct nvme_disk_queue base; /* first */
	struct io_uring ring;
	unsigned int in_ring;
	struct nvme_ios waiting; /* for room in the ring */

	pthread_mutex_t lock; /* for the rest */
	pthread_cond_t has_work;
	struct nvme_ios work, finished;
	_Atomic bool has_finished;
	unsigned int outstanding; /* in `work`, or being done */
	bool is_closing;
	unsigned int thread_count;
	pthread_t threads[MAX_THREADS];
};

static void *
serve(void *arg)
{
	struct queue *queue = arg;
	struct nvme_io *io;

	pthread_mutex_lock(&queue->lock);
	while (!queue->is_closing) {
		if ((io = STAILQ_FIRST(&queue->work)) == NULL) {
			pthread_cond_wait(&queue->has_work, &queue->lock);
			continue;
		}
		STAILQ_REMOVE_HEAD(&queue->work, link);
		pthread_mutex_unlock(&queue->lock);
		uroce_nvme_disk_execute(io);
		pthread_mutex_lock(&queue->lock);
		queue->outstanding--;
		STAILQ_INSERT_TAIL(&queue->finished, io, link);
		if (!atomic_exchange(&queue->has_finished, true))
			eventfd_write(queue->base.wake_fd, 1);
	}
	pthread_mutex_unlock(&queue->lock);
	return NULL;
}

/* The thread takes no signals, and does not inherit an lcore's CPU affinity. */
static int
add_thread(struct queue *queue)
{
	pthread_t *thread = &queue->threads[queue->thread_count];
	sigset_t all, before;
	cpu_set_t anywhere;
	int error;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	error = pthread_create(thread, NULL, serve, queue);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (error != 0)
		return error;
	memset(&anywhere, UINT8_MAX, sizeof(anywhere));
	pthread_setaffinity_np(*thread, sizeof(anywhere), &anywhere);
	pthread_setname_np(*thread, "uroce-disk");
	queue->thread_count++;
	return 0;
}

/* If no further thread can be had, those that exist get to it in the end. */
static void
give_to_threads(struct queue *queue, struct nvme_io *io)
{
	bool all_are_busy;

	pthread_mutex_lock(&queue->lock);
	STAILQ_INSERT_TAIL(&queue->work, io, link);
	all_are_busy = ++queue->outstanding > queue->thread_count;
	pthread_mutex_unlock(&queue->lock);
	pthread_cond_signal(&queue->has_work);
	if (all_are_busy && queue->thread_count < MAX_THREADS)
		add_thread(queue);
}

static void
submit(struct nvme_disk_queue *base, struct nvme_io *io)
{
	struct queue *queue = (struct queue *)base;

	if (base->ring_fd >= 0 && !io->is_fua &&
	    (io->op == NVME_IO_READ || io->op == NVME_IO_WRITE))
		STAILQ_INSERT_TAIL(&queue->waiting, io, link);
	else
		give_to_threads(queue, io);
}

static void
fill_ring(struct queue *queue)
{
	struct io_uring_sqe *entry;
	struct nvme_io *io;

	while ((io = STAILQ_FIRST(&queue->waiting)) != NULL && queue->in_ring < RING_ENTRIES &&
	       (entry = io_uring_get_sqe(&queue->ring)) != NULL) {
		STAILQ_REMOVE_HEAD(&queue->waiting, link);
		io_uring_prep_rw(io->op == NVME_IO_READ ? IORING_OP_READ : IORING_OP_WRITE, entry,
				 io->disk->fd, io->buffer, io->len, io->offset);
		io_uring_sqe_set_data(entry, io);
		queue->in_ring++;
		/* In a batch, the disk would get none until the kernel had prepared them all. */
		io_uring_submit(&queue->ring);
	}
	/* What the kernel has had no memory for has stayed in the ring. */
	if (io_uring_sq_ready(&queue->ring) != 0)
		io_uring_submit(&queue->ring);
}

/* A thread does a short or failed transfer again, and so finds the error that stopped it. */
static void
reap_ring(struct queue *queue, struct nvme_ios *done)
{
	struct io_uring_cqe *entry;
	unsigned int head, count = 0;

	io_uring_for_each_cqe(&queue->ring, head, entry)
	{
		struct nvme_io *io = io_uring_cqe_get_data(entry);

		io->error = 0;
		if (entry->res == (int)io->len)
			STAILQ_INSERT_TAIL(done, io, link);
		else
			give_to_threads(queue, io);
		count++;
	}
	io_uring_cq_advance(&queue->ring, count);
	queue->in_ring -= count;
}

static void
poll_queue(struct nvme_disk_queue *base, struct nvme_ios *done)
{
	struct queue *queue = (struct queue *)base;

	if (queue->in_ring != 0 || !STAILQ_EMPTY(&queue->waiting)) {
		fill_ring(queue);
		reap_ring(queue, done);
	}
	if (atomic_load_explicit(&queue->has_finished, memory_order_relaxed)) {
		pthread_mutex_lock(&queue->lock);
		STAILQ_CONCAT(done, &queue->finished);
		queue->has_finished = false;
		pthread_mutex_unlock(&queue->lock);
	}
}

struct nvme_disk_queue *
uroce_nvme_disk_queue_open(void)
{
	struct queue *queue = calloc(1, sizeof(*queue));
	int error;

	if (queue == NULL)
		return uroce_fail_null(ENOMEM, "no memory for a disk's queue");
	queue->base = (struct nvme_disk_queue){submit, poll_queue, -1,
					       eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
	STAILQ_INIT(&queue->waiting);
	STAILQ_INIT(&queue->work);
	STAILQ_INIT(&queue->finished);
	pthread_mutex_init(&queue->lock, NULL);
	pthread_cond_init(&queue->has_work, NULL);
	if ((error = queue->base.wake_fd >= 0 ? add_thread(queue) : errno) != 0) {
		uroce_nvme_disk_queue_close(&queue->base);
		return uroce_fail_null(error, "cannot start a disk's thread: %s", strerror(error));
	}
	if (io_uring_queue_init(RING_ENTRIES, &queue->ring, 0) == 0)
		queue->base.ring_fd = queue->ring.ring_fd;
	return &queue->base;
}

void
uroce_nvme_disk_queue_close(struct nvme_disk_queue *base)
{
	struct queue *queue = (struct queue *)base;

	pthread_mutex_lock(&queue->lock);
	queue->is_closing = true;
	pthread_mutex_unlock(&queue->lock);
	pthread_cond_broadcast(&queue->has_work);
	for (unsigned int i = 0; i < queue->thread_count; i++)
		pthread_join(queue->threads[i], NULL);
	if (base->ring_fd >= 0)
		io_uring_queue_exit(&queue->ring);
	if (base->wake_fd >= 0)
		close(base->wake_fd);
	free(queue);
}
