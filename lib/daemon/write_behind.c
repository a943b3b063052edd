/* SPDX-License-Identifier: BSD-3-Clause */

#include "daemon/write_behind.h"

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

struct writer {
	pthread_mutex_t lock;
	pthread_cond_t changed;
	pthread_t thread;
	int file, errors;
	int error; /* once set, no more bytes are accepted */
	bool closing;
	uint64_t head, tail; /* bytes that have left the buffer, and that have entered it */
	char buffer[BUFFER_SIZE];
};

/* How many of the `len` bytes at `position` come before the buffer wraps around. */
static size_t
contiguous_len(uint64_t position, size_t len)
{
	return UROCE_MIN(len, BUFFER_SIZE - position % BUFFER_SIZE);
}

static void *
write_to_disk(void *arg)
{
	struct writer *writer = arg;

	pthread_mutex_lock(&writer->lock);
	while (writer->error == 0 && !(writer->closing && writer->head == writer->tail)) {
		size_t len = contiguous_len(writer->head,
					    UROCE_MIN(writer->tail - writer->head, LARGEST_WRITE));
		ssize_t written;

		if (len == 0) {
			pthread_cond_wait(&writer->changed, &writer->lock);
			continue;
		}
		pthread_mutex_unlock(&writer->lock);
		written = write(writer->file, writer->buffer + writer->head % BUFFER_SIZE, len);
		pthread_mutex_lock(&writer->lock);
		if (written > 0)
			writer->head += written;
		else
			writer->error = errno;
		pthread_cond_broadcast(&writer->changed);
	}
	pthread_mutex_unlock(&writer->lock);
	if (writer->error != 0 && writer->errors >= 0)
		dprintf(writer->errors, "uroce: --pcap: the capture is incomplete: %s\n",
			writer->error == ETIMEDOUT ? "the disk is too slow"
						   : strerror(writer->error));
	return NULL;
}

static void
await_room(struct writer *writer)
{
	struct timespec deadline;

	clock_gettime(CLOCK_MONOTONIC, &deadline);
	deadline.tv_sec++;
	if (pthread_cond_clockwait(&writer->changed, &writer->lock, CLOCK_MONOTONIC, &deadline) !=
		    0 &&
	    writer->tail - writer->head == BUFFER_SIZE)
		writer->error = ETIMEDOUT;
}

static ssize_t
write_to_buffer(void *cookie, const char *bytes, size_t size)
{
	struct writer *writer = cookie;
	size_t done = 0;

	pthread_mutex_lock(&writer->lock);
	while (done < size && writer->error == 0) {
		size_t room = BUFFER_SIZE - (writer->tail - writer->head);
		size_t len = contiguous_len(writer->tail, UROCE_MIN(size - done, room));

		memcpy(writer->buffer + writer->tail % BUFFER_SIZE, bytes + done, len);
		writer->tail += len;
		done += len;
		pthread_cond_broadcast(&writer->changed);
		if (len == 0)
			await_room(writer);
	}
	errno = writer->error;
	pthread_mutex_unlock(&writer->lock);
	return (ssize_t)done;
}

static void
release(struct writer *writer, int file, int errors)
{
	close(file);
	if (errors >= 0)
		close(errors);
	free(writer);
}

static int
close_stream(void *cookie)
{
	struct writer *writer = cookie;

	pthread_mutex_lock(&writer->lock);
	writer->closing = true;
	pthread_cond_broadcast(&writer->changed);
	pthread_mutex_unlock(&writer->lock);
	pthread_join(writer->thread, NULL);
	release(writer, writer->file, writer->errors);
	return 0;
}

FILE *
uroce_write_behind_open(int file, int errors)
{
	struct writer *writer = calloc(1, sizeof(*writer));
	FILE *stream;

	if (writer != NULL) {
		pthread_mutex_init(&writer->lock, NULL);
		pthread_cond_init(&writer->changed, NULL);
		writer->file = file;
		writer->errors = errors;
	}
	if (writer == NULL || pthread_create(&writer->thread, NULL, write_to_disk, writer) != 0) {
		release(writer, file, errors);
		return uroce_fail_null(ENOMEM, "no memory for a capture");
	}
	stream = fopencookie(
		writer, "w",
		(cookie_io_functions_t){.write = write_to_buffer, .close = close_stream});
	if (stream != NULL)
		return stream;
	close_stream(writer);
	return uroce_fail_null(ENOMEM, "no memory for a capture");
}
