/* SPDX-License-Identifier: BSD-3-Clause */

/* Work that lcores pass to the control thread, and that it passes to background threads. */
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include "daemon/daemon_pvt.h"

/* Unmapping holds a lock that every thread's page faults may need, so it is done in pieces. */
#define UNMAP_PIECE (UINT64_C(8) << 20)
#define MOST_PIECES 1024
#define BACKGROUND_STACK ((size_t)256 << 10)

void
uroce_tasks_post(struct uroce_daemon *daemon, struct uroce_task *newest)
{
	struct uroce_task *oldest = newest, *before = daemon->tasks;

	while (oldest->next != NULL)
		oldest = oldest->next;
	do
		oldest->next = before;
	while (!atomic_compare_exchange_weak(&daemon->tasks, &before, newest));
	if (before == NULL)
		eventfd_write(daemon->tasks_fd, 1);
}

void
uroce_tasks_run(struct uroce_daemon *daemon)
{
	struct uroce_task *task = atomic_exchange(&daemon->tasks, NULL), *in_order = NULL, *next;

	for (; task != NULL; task = next) {
		next = task->next;
		task->next = in_order;
		in_order = task;
	}
	for (task = in_order; task != NULL; task = next) {
		next = task->next;
		task->run(daemon, task);
	}
}

int
uroce_background_start(void *(*routine)(void *arg), void *arg)
{
	pthread_attr_t attr;
	pthread_t thread;
	int error;

	pthread_attr_init(&attr);
	pthread_attr_setdetachstate(&attr, PTHREAD_CREATE_DETACHED);
	pthread_attr_setstacksize(&attr, BACKGROUND_STACK);
	error = pthread_create(&thread, &attr, routine, arg);
	pthread_attr_destroy(&attr);
	return error;
}

/*
 * Starts a thread that calls `routine` with a copy of `arg`, which `routine` frees. False if it
 * cannot.
 */
static bool
start_with_copy(void *(*routine)(void *copy), const void *arg, size_t size)
{
	void *copy = malloc(size);

	if (copy != NULL && uroce_background_start(routine, memcpy(copy, arg, size)) == 0)
		return true;
	free(copy);
	return false;
}

/* The kernel frees the pages with the last piece, which takes a second for every few gigabytes. */
static void *
unmap_in_pieces(void *copy)
{
	const struct uroce_mapping *mapping = copy;
	uint64_t piece = uroce_align_up(mapping->size / MOST_PIECES + 1, UNMAP_PIECE);

	for (uint64_t at = 0; at < mapping->size; at += piece)
		munmap((uint8_t *)mapping->base + at, UROCE_MIN(mapping->size - at, piece));
	free(copy);
	return NULL;
}

void
uroce_background_unmap(void *base, uint64_t size)
{
	struct uroce_mapping mapping = {base, size};

	if (size <= UNMAP_PIECE || !start_with_copy(unmap_in_pieces, &mapping, sizeof(mapping)))
		munmap(base, size);
}

static void *
close_all(void *copy)
{
	uroce_fds_close(copy);
	free(copy);
	return NULL;
}

/* A client can send any descriptor, and closing some kinds waits for a server or a network. */
void
uroce_background_close(struct uroce_fds *fds)
{
	if (fds->count != 0 && !start_with_copy(close_all, fds, sizeof(*fds)))
		uroce_fds_close(fds);
	fds->count = 0;
}
