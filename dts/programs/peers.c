/* SPDX-License-Identifier: BSD-3-Clause */

/* Two processes, of which one sleeps, computes, stops, dies or misbehaves. */
#include <dirent.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "pair.h"

/* It gives up after 67 ms, so nothing that is merely late may count against it. */
static const struct path strict = {.timeout = 14, .retry_cnt = 0, .rd_atomic = 4};
static const struct path usual = {.timeout = 14, .retry_cnt = 7, .rd_atomic = 4};

static _Atomic uint64_t *
last_word(const struct pair *pair)
{
	return (_Atomic uint64_t *)pair->end.mr->addr + END_SIZE / sizeof(uint64_t) - 1;
}

static void
write_last_word(const struct pair *pair, uint64_t value, bool unsignalled)
{
	uint64_t *from = (uint64_t *)pair->end.mr->addr + value % END_DEPTH;

	*from = value;
	REQUIRE(post(pair->end.qp,
		     &(struct request){IBV_WR_RDMA_WRITE, sizeof(value), pair->end.mr, &pair->far,
				       value % END_DEPTH * sizeof(value), END_SIZE - sizeof(value),
				       .unsignalled = unsignalled}) == 0);
}

static void
sleep_until_met(struct pair *pair)
{
	meet(pair);
}

/* It polls first, so that its engine has reason to think that it will go on polling. */
static void
be_passive(struct pair *pair)
{
	for (int i = 0; i < 10000; i++)
		REQUIRE(ibv_poll_cq(pair->end.cq, 1, &(struct ibv_wc){0}) == 0);
	meet(pair);
	while (strcmp(argument, "spins") == 0 && *last_word(pair) == 0)
		;
	meet(pair);
}

static void
one_sided(void)
{
	struct pair pair = start_pair(be_passive, &usual);
	const uint64_t *result = pair.end.mr->addr;

	meet(&pair);
	for (int i = 0; i < 20; i++) {
		uint64_t before;

		check_far(&pair);
		before = *result;
		for (int add = 0; add < 2; add++) {
			post_far(&pair, IBV_WR_ATOMIC_FETCH_AND_ADD, sizeof(*result));
			await_success(pair.end.cq);
			REQUIRE(*result == before + add);
		}
		usleep(i * 500);
	}
	write_last_word(&pair, 1, false);
	await_success(pair.end.cq);
	meet(&pair);
	finish_pair(&pair);
}

/* Each posts several WRITEs at once, and then calls nothing until it sees the other's last. */
static void
play_on_memory(struct pair *pair)
{
	const uint64_t burst = 8;

	for (uint64_t sent = 0; sent < 200 * burst;) {
		while (pair->child == 0 && *last_word(pair) < sent + burst)
			sched_yield();
		if (sent != 0)
			await_success(pair->end.cq);
		do
			sent++, write_last_word(pair, sent, sent % burst != 0);
		while (sent % burst != 0);
		while (pair->child != 0 && *last_word(pair) < sent)
			sched_yield();
	}
	meet(pair);
}

static void
on_memory(void)
{
	struct pair pair = start_pair(play_on_memory, &usual);

	play_on_memory(&pair);
	finish_pair(&pair);
}

/* The test kills the daemon, when this side's calls have learnt to wait for a WRITE in reply. */
static void
outlives(void)
{
	struct pair pair = start_pair(play_on_memory, &usual);
	struct ibv_async_event event;

	play_on_memory(&pair);
	finish_pair(&pair);
	tell("played");
	REQUIRE(ibv_get_async_event(pair.end.qp->context, &event) == 0 &&
		event.event_type == IBV_EVENT_DEVICE_FATAL);
	ibv_ack_async_event(&event);
	post(pair.end.qp, &(struct request){IBV_WR_RDMA_WRITE, 8, pair.end.mr, &pair.far});
	while (ibv_poll_cq(pair.end.cq, 1, &(struct ibv_wc){0}) > 0)
		;
}

/* The times that this process's threads have gone to sleep. */
static long
sleeps(void)
{
	struct rusage usage;

	REQUIRE(getrusage(RUSAGE_SELF, &usage) == 0);
	return usage.ru_nvcsw;
}

static bool
other_threads_sleep(void)
{
	DIR *tasks = opendir("/proc/self/task");
	const struct dirent *entry;
	bool all = true;

	while ((entry = readdir(tasks)) != NULL)
		if (atoi(entry->d_name) > 0 && atoi(entry->d_name) != gettid())
			all &= is_sleeping(atoi(entry->d_name));
	closedir(tasks);
	return all;
}

/*
 * Its threads come to sleep for long at a time. The guard against a hang fails it if they never do.
 */
static void
idle(void)
{
	struct pair pair = start_pair(sleep_until_met, &usual);
	long before;

	check_far(&pair);
	do {
		before = sleeps();
		usleep(500000);
	} while (sleeps() - before > 2 || !other_threads_sleep());
	check_far(&pair);
	meet(&pair);
	finish_pair(&pair);
}

static void
stop_child(const struct pair *pair)
{
	REQUIRE(kill(pair->child, SIGSTOP) == 0 &&
		waitpid(pair->child, NULL, WUNTRACED) == pair->child);
}

/* For `argument` seconds, with much more than a ring's worth of requests waiting. */
static void
stopped(void)
{
	struct pair sleeper = start_pair(sleep_until_met, &strict);
	struct pair other = start_pair(sleep_until_met, &usual);
	double until = now() + atof(argument);

	stop_child(&sleeper);
	for (int i = 0; i < END_DEPTH; i++)
		post_far(&sleeper, i % 8 == 0 ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, END_SIZE);
	for (; now() < until; guard_against_hang())
		check_far(&other);
	REQUIRE(kill(sleeper.child, SIGCONT) == 0);
	for (int i = 0; i < END_DEPTH; i++)
		await_success(sleeper.end.cq);
	meet(&sleeper);
	meet(&other);
	finish_pair(&sleeper);
	finish_pair(&other);
}

/* Its region's first page fault lasts until the second meeting. */
static void
fault_slowly(struct pair *pair)
{
	struct uffdio_register range = {{(uintptr_t)pair->end.mr->addr, END_SIZE},
					UFFDIO_REGISTER_MODE_MISSING};
	int fd = syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY);

	REQUIRE(fd >= 0 && ioctl(fd, UFFDIO_API, &(struct uffdio_api){.api = UFFD_API}) == 0);
	REQUIRE(madvise(pair->end.mr->addr, END_SIZE, MADV_DONTNEED) == 0);
	REQUIRE(ioctl(fd, UFFDIO_REGISTER, &range) == 0);
	meet(pair);
	REQUIRE(read(fd, &(struct uffd_msg){0}, sizeof(struct uffd_msg)) > 0);
	meet(pair);
	meet(pair);
	close(fd);
	meet(pair);
}

static void
page_fault(void)
{
	struct pair slow, other;

	if (close(syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY)) != 0) {
		tell("unsupported");
		return;
	}
	slow = start_pair(fault_slowly, &strict);
	other = start_pair(sleep_until_met, &usual);
	meet(&slow);
	post_far(&slow, IBV_WR_RDMA_WRITE, END_SIZE);
	meet(&slow);
	for (double until = now() + 0.5; now() < until;)
		check_far(&other);
	REQUIRE(ibv_poll_cq(slow.end.cq, 1, &(struct ibv_wc){0}) == 0);
	meet(&slow);
	await_success(slow.end.cq);
	meet(&slow);
	meet(&other);
	finish_pair(&slow);
	finish_pair(&other);
}

static void
killed(void)
{
	struct pair victim = start_pair(sleep_until_met, &usual);
	struct pair other = start_pair(sleep_until_met, &usual);
	enum ibv_wc_status status;

	check_far(&victim);
	for (int i = 0; i < END_DEPTH / 2; i++)
		post_far(&victim, IBV_WR_RDMA_WRITE, END_SIZE);
	REQUIRE(kill(victim.child, SIGKILL) == 0 && waitpid(victim.child, NULL, 0) == victim.child);
	post_far(&victim, IBV_WR_RDMA_WRITE, END_SIZE);
	while ((status = await_completion(victim.end.cq).status) == IBV_WC_SUCCESS)
		;
	REQUIRE(status == IBV_WC_RETRY_EXC_ERR || status == IBV_WC_REM_OP_ERR);
	check_far(&other);
	meet(&other);
	finish_pair(&other);
}

static void
exit_on_message(struct pair *pair)
{
	bool by_event = strcmp(argument, "event") == 0;

	post_receive(pair->end.qp, pair->end.mr, 0, 64, 0);
	REQUIRE(!by_event || ibv_req_notify_cq(pair->end.cq, 0) == 0);
	meet(pair);
	if (by_event)
		await_readable(pair->end.channel->fd);
	else
		await_success(pair->end.cq);
}

/* Its peer exits as soon as it sees the message, and closes nothing. */
static void
last_message(void)
{
	for (int i = 0; i < 10; i++) {
		struct pair pair = start_pair(exit_on_message, &usual);

		meet(&pair);
		post_far(&pair, IBV_WR_SEND, 64);
		await_success(pair.end.cq);
		finish_pair(&pair);
	}
}

/* Overwrites all of the daemon's memory that it can write, but for the first part of very much. */
static void
write_rubbish(struct pair *pair)
{
	struct {
		uint8_t *from, *to;
	} ranges[64];
	FILE *maps = fopen("/proc/self/maps", "r");
	size_t count = 0;
	char line[512];

	check_far(pair);
	while (fgets(line, sizeof(line), maps) != NULL && count < DIM(ranges))
		if (strstr(line, " rw-s ") != NULL && strstr(line, "memfd:uroce") != NULL)
			count += sscanf(line, "%p-%p", (void **)&ranges[count].from,
					(void **)&ranges[count].to) == 2;
	REQUIRE(count >= 4);
	meet(pair);
	for (uint32_t seed = 0;; seed++)
		for (size_t i = 0; i < count; i++)
			fill(ranges[i].from, MIN((size_t)(ranges[i].to - ranges[i].from), 3 * MIB),
			     seed);
}

/* Goes on with a third process until the test ends it. */
static void
rubbish(void)
{
	struct pair other = start_pair(sleep_until_met, &usual);
	struct pair hostile = start_pair(write_rubbish, &usual);

	meet(&hostile);
	tell("writing");
	for (int i = 0; i < END_DEPTH; i++) {
		post_far(&hostile, IBV_WR_RDMA_READ, END_SIZE);
		check_far(&other);
		usleep(i * 100);
	}
	tell("checked");
	await_test();
	REQUIRE(kill(hostile.child, SIGKILL) == 0);
	check_far(&other);
	meet(&other);
	finish_pair(&other);
}

static void
exec_then(struct pair *pair)
{
	meet(pair);
	execlp("sleep", "sleep", "100", NULL);
}

/* A process that executes another program has gone, although its id has not. */
static void
executes(void)
{
	struct pair pair = start_pair(exec_then, &usual);
	enum ibv_wc_status status;

	check_far(&pair);
	meet(&pair);
	do
		post_far(&pair, IBV_WR_RDMA_WRITE, 64);
	while ((status = await_completion(pair.end.cq).status) == IBV_WC_SUCCESS);
	REQUIRE(status == IBV_WC_RETRY_EXC_ERR || status == IBV_WC_REM_OP_ERR);
}

int
main(int argc, char **argv)
{
	static const struct job jobs[] = {
		{"one-sided", one_sided},	{"on-memory", on_memory},
		{"outlives", outlives},		{"idle", idle},
		{"stopped", stopped},		{"killed", killed},
		{"rubbish", rubbish},		{"executes", executes},
		{"last-message", last_message}, {"page-fault", page_fault},
	};

	return run_job(argc, argv, jobs, DIM(jobs));
}
