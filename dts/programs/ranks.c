/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Many processes, each connected to every other. Each WRITEs 64 KiB to all the others, and checks
 * what it was sent. The first then says how much memory its rings take, and how long an empty poll
 * does.
 */
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "common.h"

#define MAX_RANKS 256
#define LENGTH (64 * KIB)
#define ROUNDS 2

static struct board {
	pthread_barrier_t barrier;
	uint32_t qp_nums[MAX_RANKS][MAX_RANKS];
	struct ibv_mr regions[MAX_RANKS];
	_Atomic size_t ring_bytes;
} * board;

static unsigned int count;

static void
barrier(void)
{
	alarm(10 * PATIENCE);
	pthread_barrier_wait(&board->barrier);
}

/* Each link is in two processes, and its pages exist whether or not this one has touched them. */
static size_t
link_bytes(void)
{
	static unsigned char pages[4096];
	size_t page = sysconf(_SC_PAGESIZE), bytes = 0;
	FILE *maps = fopen("/proc/self/maps", "r");
	char line[512], *from, *to;

	while (fgets(line, sizeof(line), maps) != NULL) {
		if (strstr(line, "memfd:uroce-link") == NULL ||
		    sscanf(line, "%p-%p", (void **)&from, (void **)&to) != 2)
			continue;
		REQUIRE((to - from) / page <= sizeof(pages) &&
			mincore(from, to - from, pages) == 0);
		for (size_t i = 0; i < (to - from) / page; i++)
			bytes += (pages[i] & 1) * page / 2;
	}
	fclose(maps);
	return bytes;
}

/* The quickest of many batches, which leaves out the times that the process lost its CPU. */
static double
poll_ns(struct ibv_cq *cq)
{
	double best = 1;

	for (double until = now() + 0.3; now() < until;) {
		double start = now();

		for (int i = 0; i < 1024; i++)
			REQUIRE(ibv_poll_cq(cq, 1, &(struct ibv_wc){0}) == 0);
		start = now() - start;
		best = start < best ? start : best;
	}
	return best * 1e9 / 1024;
}

/* The slots of a region are by the sender's rank. A rank sends from its own. */
static void
run_rank(unsigned int rank)
{
	static const struct path path = {.timeout = 14, .retry_cnt = 7, .rd_atomic = 1};
	struct ibv_context *context = open_device();
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_cq *cq = create_cq(context, MAX_RANKS, NULL);
	struct ibv_mr *mr = register_memory(pd, map_pages(count * LENGTH), count * LENGTH);
	uint8_t *bytes = mr->addr, *expected = map_pages(LENGTH);
	union ibv_gid gid = gid_of(context);
	struct ibv_qp *qps[MAX_RANKS] = {0};

	board->regions[rank] = *mr;
	for (unsigned int to = 0; to < count; to++)
		board->qp_nums[rank][to] = (qps[to] = create_qp(pd, cq, 1))->qp_num;
	barrier();
	for (unsigned int to = 0; to < count; to++)
		connect_qp(qps[to], gid, board->qp_nums[to][rank], &path);
	for (unsigned int round = 1; round <= ROUNDS; round++) {
		memset(bytes + rank * LENGTH, (int)(rank + round), LENGTH);
		barrier();
		for (unsigned int i = 1; i < count; i++)
			REQUIRE(post(qps[(rank + i) % count],
				     &(struct request){IBV_WR_RDMA_WRITE, LENGTH, mr,
						       &board->regions[(rank + i) % count],
						       rank * LENGTH, rank * LENGTH}) == 0);
		for (unsigned int i = 1; i < count; i++)
			await_success(cq);
		barrier();
		for (unsigned int from = 0; from < count; from++)
			REQUIRE(memcmp(bytes + from * LENGTH,
				       memset(expected, (int)(from + round), LENGTH), LENGTH) == 0);
	}
	board->ring_bytes += link_bytes();
	barrier();
	if (rank == 0)
		tell("{\"ring_bytes\": %zu, \"poll_ns\": %.1f}", board->ring_bytes, poll_ns(cq));
	barrier();
}

static void
all_to_all(void)
{
	pthread_barrierattr_t shared;
	int status;

	count = atoi(argument);
	REQUIRE(count >= 2 && count <= MAX_RANKS);
	board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	pthread_barrierattr_init(&shared);
	pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
	REQUIRE(pthread_barrier_init(&board->barrier, &shared, count) == 0);
	alarm(0);
	for (unsigned int rank = 0; rank < count; rank++) {
		if (fork() == 0) {
			prctl(PR_SET_PDEATHSIG, SIGKILL);
			run_rank(rank);
			exit(0);
		}
	}
	for (unsigned int rank = 0; rank < count; rank++)
		REQUIRE(wait(&status) > 0 && status == 0);
}

int
main(int argc, char **argv)
{
	static const struct job jobs[] = {{"all-to-all", all_to_all}};

	return run_job(argc, argv, jobs, DIM(jobs));
}
