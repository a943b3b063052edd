/* SPDX-License-Identifier: BSD-3-Clause */

#include "daemon/spool.h"

#include <errno.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/error.h"

#define BUFFER_SIZE ((size_t)16 << 20)
#define LARGEST_WRITE ((size_t)256 << 10)

struct spool {
	pthread_mutex_t lock;
	pthread_cond_t changed;
	pthread_t writer;
	int file, errors;
	int error; /* after which nothing more is taken */
	bool closing;
	uint64_t head, tail; /* bytes that have left the buffer, and that have entered it */
	char buffer[BUFFER_SIZE];
};

/* How many of `len` bytes from `position` lie in one piece. */
static size_t
piece_at(uint64_t position, size_t len)
{
	return UROCE_MIN(len, BUFFER_SIZE - position % BUFFER_SIZE);
}

static void *
write_to_disk(void *arg)
{
	struct spool *spool = arg;

	pthread_mutex_lock(&spool->lock);
	while (spool->error == 0 && !(spool->closing && spool->head == spool->tail)) {
		size_t len =
			piece_at(spool->head, UROCE_MIN(spool->tail - spool->head, LARGEST_WRITE));
		ssize_t written;

		if (len == 0) {
			pthread_cond_wait(&spool->changed, &spool->lock);
			continue;
		}
		pthread_mutex_unlock(&spool->lock);
		written = write(spool->file, spool->buffer + spool->head % BUFFER_SIZE, len);
		pthread_mutex_lock(&spool->lock);
		if (written > 0)
			spool->head += written;
		else
			spool->error = errno;
		pthread_cond_broadcast(&spool->changed);
	}
	pthread_mutex_unlock(&spool->lock);
	if (spool->error != 0 && spool->errors >= 0)
		dprintf(spool->errors, "uroce: --pcap: the capture is incomplete: %s\n",
			spool->error == ETIMEDOUT ? "the disk is too slow"
						  : strerror(spool->error));
	return NULL;
}

static void
await_room(struct spool *spool)
{
	struct timespec deadline;

	clock_gettime(CLOCK_MONOTONIC, &deadline);
	deadline.tv_sec++;
	if (pthread_cond_clockwait(&spool->changed, &spool->lock, CLOCK_MONOTONIC, &deadline) !=
		    0 &&
	    spool->tail - spool->head == BUFFER_SIZE)
		spool->error = ETIMEDOUT;
}

static ssize_t
write_to_buffer(void *cookie, const char *bytes, size_t size)
{
	struct spool *spool = cookie;
	size_t done = 0;

	pthread_mutex_lock(&spool->lock);
	while (done < size && spool->error == 0) {
		size_t room = BUFFER_SIZE - (spool->tail - spool->head);
		size_t len = piece_at(spool->tail, UROCE_MIN(size - done, room));

		memcpy(spool->buffer + spool->tail % BUFFER_SIZE, bytes + done, len);
		spool->tail += len;
		done += len;
		pthread_cond_broadcast(&spool->changed);
		if (len == 0)
			await_room(spool);
	}
	errno = spool->error;
	pthread_mutex_unlock(&spool->lock);
	return (ssize_t)done;
}

static void
release(struct spool *spool, int file, int errors)
{
	close(file);
	if (errors >= 0)
		close(errors);
	free(spool);
}

static int
finish(void *cookie)
{
	struct spool *spool = cookie;

	pthread_mutex_lock(&spool->lock);
	spool->closing = true;
	pthread_cond_broadcast(&spool->changed);
	pthread_mutex_unlock(&spool->lock);
	pthread_join(spool->writer, NULL);
	release(spool, spool->file, spool->errors);
	return 0;
}

FILE *
uroce_spool_open(int file, int errors)
{
	struct spool *spool = calloc(1, sizeof(*spool));
	FILE *stream;

	if (spool != NULL) {
		pthread_mutex_init(&spool->lock, NULL);
		pthread_cond_init(&spool->changed, NULL);
		spool->file = file;
		spool->errors = errors;
	}
	if (spool == NULL || pthread_create(&spool->writer, NULL, write_to_disk, spool) != 0) {
		release(spool, file, errors);
		return uroce_fail_null(ENOMEM, "no memory for a capture");
	}
	stream = fopencookie(spool, "w",
			     (cookie_io_functions_t){.write = write_to_buffer, .close = finish});
	if (stream != NULL)
		return stream;
	finish(spool);
	return uroce_fail_null(ENOMEM, "no memory for a capture");
}
