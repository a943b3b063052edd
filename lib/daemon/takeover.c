/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A copy to or from a program is a system call, which waits for as long as the program's page
 * faults do. Nothing can interrupt it, and a thread for each program would cost two context
 * switches in every burst. So the lcore's thread makes the call itself, and a watchdog looks on.
 *
 * If the call blocks, a new thread takes the lcore over. It suspends that one context, whose batch
 * stays unfinished on the old thread's stack. When the call returns, the old thread waits for the
 * end of a pass, has the lcore back, and finishes its batch; the new one ends.
 *
 * `copies` decides who has the lcore: whichever thread moves it on from an odd value.
 */
#include <fcntl.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "daemon/daemon_pvt.h"

#define TICK_US 2000
/* A copy that is running, or waiting for a CPU, is given this many ticks. */
#define TICKS_IF_RUNNABLE 10
#define TICKS_BEFORE_SLEEP 100
/* Beyond this many, a user who is no operator has copies fail, so as to leave room for others. */
#define SUSPENDED_FOR_A_USER (UROCE_MAX_SUSPENDED / 4)

static struct uroce_client *
client_of(struct uroce_foreign_mem *mem)
{
	return UROCE_CONTAINER_OF(mem, struct uroce_client, mem);
}

static bool
begin_copy(struct uroce_foreign_mem *mem)
{
	struct uroce_client *client = client_of(mem);
	struct uroce_daemon *daemon = client->daemon;
	struct uroce_lcore *lcore = client->lcore;

	if (client->user->suspended >= SUSPENDED_FOR_A_USER && !client->user->quota.is_operator)
		return false;
	lcore->copying = client;
	client->suspension.copy = ++lcore->copies;
	if (daemon->watchdog_sleeps && atomic_exchange(&daemon->watchdog_sleeps, false))
		sem_post(&daemon->watchdog_wake);
	return true;
}

static void
take_back(struct uroce_client *client)
{
	struct uroce_suspension *suspension = &client->suspension;
	struct uroce_lcore *lcore = client->lcore;

	suspension->next_returning = lcore->returning;
	while (!atomic_compare_exchange_weak(&lcore->returning, &suspension->next_returning,
					     client))
		;
	uroce_lcore_wake(lcore);
	while (sem_wait(&suspension->resumed) != 0)
		;
	lcore->thread = gettid();
	uroce_worker_restore_buffers(lcore->worker, &suspension->buffers);
	uroce_lane_resume(&client->host, &suspension->batch);
	client->user->suspended--;
	client->daemon->suspended--;
	/* A command may have waited for this. */
	eventfd_write(client->daemon->tasks_fd, 1);
}

static void
end_copy(struct uroce_foreign_mem *mem)
{
	struct uroce_client *client = client_of(mem);
	uint64_t copy = client->suspension.copy;

	if (!atomic_compare_exchange_strong(&client->lcore->copies, &copy, copy + 1))
		take_back(client);
}

const struct uroce_copy_watch uroce_client_copy_watch = {begin_copy, end_copy};

bool
uroce_lcore_hand_back(struct uroce_lcore *lcore)
{
	struct uroce_client *client = atomic_load_explicit(&lcore->returning, memory_order_acquire);

	/* The batch may add a whole burst to what waits for the port. */
	if (likely(client == NULL) || !uroce_worker_may_build(lcore->worker))
		return false;
	while (!atomic_compare_exchange_weak(&lcore->returning, &client,
					     client->suspension.next_returning))
		;
	sem_post(&client->suspension.resumed);
	return true;
}

static void *
take_over(void *arg)
{
	struct uroce_lcore *lcore = arg;
	uint64_t copy = lcore->blocked_copy;
	struct uroce_client *client;

	if (!atomic_compare_exchange_strong(&lcore->copies, &copy, copy + 1))
		return NULL;
	client = lcore->copying;
	client->user->suspended++;
	lcore->daemon->suspended++;
	lcore->worker->lane->transport.counters.memory_waits++;
	uroce_lane_suspend(&client->host, &client->suspension.batch);
	uroce_worker_set_buffers_aside(lcore->worker, &client->suspension.buffers);
	uroce_lcore_run(lcore);
	return NULL;
}

/* False if that cannot be learnt. */
static bool
is_runnable(pid_t thread)
{
	char text[64];
	const char *state = NULL;
	ssize_t len;
	int fd;

	snprintf(text, sizeof(text), "/proc/self/task/%d/stat", thread);
	fd = open(text, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return false;
	len = read(fd, text, sizeof(text) - 1);
	close(fd);
	/* The state follows the thread's name, which is in parentheses. */
	if (len > 0) {
		text[len] = '\0';
		state = strrchr(text, ')');
	}
	return state != NULL && strncmp(state, ") R", 3) == 0;
}

struct sighting {
	uint64_t copies;
	unsigned int ticks; /* for which that has not changed */
};

/* Returns whether the lcore has been copying lately. */
static bool
look_at(struct uroce_lcore *lcore, struct sighting *last)
{
	uint64_t copies = lcore->copies;

	if (copies != last->copies)
		*last = (struct sighting){copies};
	else
		last->ticks++;
	if (copies % 2 == 0)
		return last->ticks < TICKS_BEFORE_SLEEP;
	/* The new thread may be slow to start, and one is enough. */
	if (last->ticks != 0 && copies != lcore->blocked_copy &&
	    lcore->daemon->suspended < UROCE_MAX_SUSPENDED &&
	    (last->ticks >= TICKS_IF_RUNNABLE || !is_runnable(lcore->thread))) {
		lcore->blocked_copy = copies;
		if (uroce_lcore_spawn(lcore, take_over) != 0)
			lcore->blocked_copy = copies - 2;
	}
	return true;
}

static bool
look_at_all(struct uroce_daemon *daemon, struct sighting *sightings)
{
	bool busy = false;

	for (unsigned int i = 0; i < daemon->engine->worker_count; i++)
		busy |= look_at(&daemon->lcores[i], &sightings[i]);
	return busy;
}

static void *
watch(void *arg)
{
	struct sighting sightings[UROCE_MAX_LANES];
	struct uroce_daemon *daemon = arg;

	for (unsigned int i = 0; i < UROCE_MAX_LANES; i++)
		sightings[i] = (struct sighting){.ticks = TICKS_BEFORE_SLEEP};
	while (!daemon->stopping) {
		if (look_at_all(daemon, sightings)) {
			usleep(TICK_US);
			continue;
		}
		/* Either this second look sees a new copy, or begin_copy() sees the flag. */
		daemon->watchdog_sleeps = true;
		if (!look_at_all(daemon, sightings) ||
		    !atomic_exchange(&daemon->watchdog_sleeps, false))
			sem_wait(&daemon->watchdog_wake);
		else
			usleep(TICK_US);
	}
	return NULL;
}

int
uroce_watchdog_start(struct uroce_daemon *daemon)
{
	int error;

	sem_init(&daemon->watchdog_wake, false, 0);
	error = pthread_create(&daemon->watchdog, NULL, watch, daemon);
	if (error != 0)
		return uroce_fail(error, "cannot start a thread: %s", strerror(error));
	pthread_setname_np(daemon->watchdog, "uroce-watchdog");
	daemon->has_watchdog = true;
	return 0;
}

void
uroce_watchdog_stop(struct uroce_daemon *daemon)
{
	if (daemon->has_watchdog) {
		sem_post(&daemon->watchdog_wake);
		pthread_join(daemon->watchdog, NULL);
	}
}
