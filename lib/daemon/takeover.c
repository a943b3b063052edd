/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Keeping an lcore running when a program's memory blocks it.
 *
 * A copy to or from a program is a system call, which lasts as long as the program's page faults
 * do. Nothing can interrupt it, and a thread for each program would cost two context switches in
 * every burst. So the lcore's thread makes the call itself, while a watchdog thread watches.
 *
 * If the call blocks, the watchdog starts a new thread, which takes the lcore over. That thread
 * suspends the one context, whose batch stays unfinished on the old thread's stack. When the call
 * returns, the old thread waits until the new one hands the lcore back between two passes. It then
 * finishes its batch, and the new thread ends.
 *
 * The counter `copies` is odd during a copy. The old thread and the new one both try to make it
 * even, by compare-and-swap, and the one that succeeds has the lcore.
 */
#include <fcntl.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "daemon/daemon_pvt.h"

/*
 * Page faults come in series, so the watchdog ticks faster for a while after it has seen one block.
 */
#define TICK_US 2000
#define QUICK_TICK_US 100
#define QUICK_FOR_US 200000
/* The watchdog sleeps once there has been no copy for this long. */
#define SLEEP_AFTER_US 200000
/* A copy that is running, or waiting for a CPU, is taken over only after this long. */
#define RUNNING_LIMIT_US 20000
/* The lcore is kept this long before it is handed back, because the next copy may block again. */
#define MIN_TAKEOVER_NS (500 * UROCE_US)
/*
 * With this many contexts suspended, further copies of that user or process fail, so that room is
 * left for others. The limit for a user does not apply to operators.
 */
#define SUSPENDED_FOR_A_USER (UROCE_MAX_SUSPENDED / 4)
#define SUSPENDED_FOR_A_PROCESS (UROCE_MAX_SUSPENDED / 2)

static struct uroce_client *
client_of(struct uroce_foreign_mem *mem)
{
	return UROCE_CONTAINER_OF(mem, struct uroce_client, mem);
}

static bool
is_at_suspension_limit(const struct uroce_client *client)
{
	const struct uroce_client *other;
	unsigned int count = 0;

	if (likely(client->user->suspended < SUSPENDED_FOR_A_USER))
		return false;
	if (!client->user->quota.is_operator)
		return true;
	/* A process's contexts are all on one lcore. */
	TAILQ_FOREACH(other, &client->lcore->suspended, suspension.link)
		count += other->process.pid == client->process.pid;
	return count >= SUSPENDED_FOR_A_PROCESS;
}

static bool
begin_copy(struct uroce_foreign_mem *mem)
{
	struct uroce_client *client = client_of(mem);
	struct uroce_daemon *daemon = client->daemon;
	struct uroce_lcore *lcore = client->lcore;

	if (is_at_suspension_limit(client))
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

	suspension->has_returned = true;
	lcore->returning++;
	uroce_lcore_wake(lcore);
	while (sem_wait(&suspension->resumed) != 0)
		;
	lcore->thread = gettid();
	uroce_port_wire_resume(lcore->wire, &suspension->buffers);
	uroce_lane_resume(&client->process, &suspension->batch);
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

const struct uroce_copy_hooks uroce_client_copy_hooks = {begin_copy, end_copy};

bool
uroce_lcore_hand_back(struct uroce_lcore *lcore)
{
	struct uroce_client *client;

	if (likely(lcore->returning == 0))
		return false;
	if (lcore->hand_back_ns == 0)
		lcore->hand_back_ns = uroce_loop_now(lcore->loop) + MIN_TAKEOVER_NS;
	/* The resumed batch may add a whole burst to the transmit backlog, so that needs room. */
	if (uroce_loop_now(lcore->loop) < lcore->hand_back_ns || !uroce_loop_may_build(lcore->loop))
		return false;
	client = TAILQ_FIRST(&lcore->suspended);
	while (!atomic_exchange(&client->suspension.has_returned, false))
		client = TAILQ_NEXT(client, suspension.link);
	TAILQ_REMOVE(&lcore->suspended, client, suspension.link);
	lcore->returning--;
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
	TAILQ_INSERT_TAIL(&lcore->suspended, client, suspension.link);
	lcore->hand_back_ns = 0;
	client->user->suspended++;
	lcore->daemon->suspended++;
	uroce_loop_counters(lcore->loop)->memory_waits++;
	uroce_lane_suspend(&client->process, &client->suspension.batch);
	uroce_port_wire_suspend(lcore->wire, &client->suspension.buffers);
	uroce_lcore_run(lcore);
	return NULL;
}

/* Whether the thread is running or waiting for a CPU. False if its state cannot be read. */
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

struct watchdog {
	struct uroce_daemon *daemon;
	uint64_t now_us; /* the sum of its ticks, so time without a CPU does not count */
	uint64_t quick_until_us;
	struct sample {
		uint64_t copies;
		uint64_t since_us;
	} seen[UROCE_MAX_LANES];
};

/* Returns whether the lcore has been copying lately. */
static bool
check_lcore(struct watchdog *dog, struct uroce_lcore *lcore, struct sample *last)
{
	uint64_t copies = lcore->copies, lasted_us;
	bool is_quick = dog->now_us < dog->quick_until_us, is_asleep;

	if (copies != last->copies)
		*last = (struct sample){copies, dog->now_us};
	lasted_us = dog->now_us - last->since_us;
	if (copies % 2 == 0)
		return lasted_us < SLEEP_AFTER_US;
	/* A thread that was started for this copy may not have run yet. One is enough. */
	if (copies == lcore->blocked_copy || (is_quick && lasted_us == 0))
		return true;
	is_asleep = !is_runnable(lcore->thread) && lcore->copies == copies;
	if (is_asleep)
		dog->quick_until_us = dog->now_us + QUICK_FOR_US;
	if (lcore->daemon->suspended < UROCE_MAX_SUSPENDED &&
	    (is_asleep ? lasted_us != 0 : lasted_us >= RUNNING_LIMIT_US)) {
		lcore->blocked_copy = copies;
		if (uroce_lcore_spawn(lcore, take_over) != 0)
			lcore->blocked_copy = copies - 2;
	}
	return true;
}

static bool
check_lcores(struct watchdog *dog)
{
	bool busy = false;

	for (unsigned int i = 0; i < dog->daemon->lcore_count; i++)
		busy |= check_lcore(dog, &dog->daemon->lcores[i], &dog->seen[i]);
	return busy;
}

static void
tick(struct watchdog *dog)
{
	unsigned int wait_us = dog->now_us < dog->quick_until_us ? QUICK_TICK_US : TICK_US;

	usleep(wait_us);
	dog->now_us += wait_us;
}

static void *
watch(void *arg)
{
	struct watchdog dog = {arg, .now_us = SLEEP_AFTER_US};
	struct uroce_daemon *daemon = arg;

	while (!daemon->stopping) {
		if (check_lcores(&dog)) {
			tick(&dog);
			continue;
		}
		/* Either this second look sees a new copy, or begin_copy() sees the flag. */
		daemon->watchdog_sleeps = true;
		if (!check_lcores(&dog) || !atomic_exchange(&daemon->watchdog_sleeps, false))
			sem_wait(&daemon->watchdog_wake);
		else
			tick(&dog);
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
