/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The target of a request, in memory whose page fault lasts until the test ends it. The job says
 * "faulted" once the device has touched that memory. Only root may hold up another process so.
 */
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "common.h"

#define SUSPENDED_FOR_A_PROCESS 32

static const struct path patient = {.timeout = 23, .retry_cnt = 7, .rd_atomic = 1};

/* Drops the pages, and returns the descriptor on which their faults arrive. */
static int
hold_faults(void *bytes)
{
	struct uffdio_register range = {{(uintptr_t)bytes, END_SIZE}, UFFDIO_REGISTER_MODE_MISSING};
	int fd = syscall(SYS_userfaultfd, O_CLOEXEC);

	if (fd < 0) {
		tell("unsupported");
		exit(0);
	}
	REQUIRE(ioctl(fd, UFFDIO_API, &(struct uffdio_api){.api = UFFD_API}) == 0);
	REQUIRE(madvise(bytes, END_SIZE, MADV_DONTNEED) == 0);
	REQUIRE(ioctl(fd, UFFDIO_REGISTER, &range) == 0);
	return fd;
}

static void
await_fault(int faults)
{
	struct uffd_msg message;

	REQUIRE(read(faults, &message, sizeof(message)) == sizeof(message) &&
		message.event == UFFD_EVENT_PAGEFAULT);
}

static void
transfer(enum ibv_wr_opcode opcode, uint32_t length)
{
	struct end requester = open_end(), responder = open_end();
	uint64_t *ours = requester.mr->addr, *theirs = responder.mr->addr,
		 *written = map_pages(END_SIZE), *served = map_pages(END_SIZE);
	struct uffdio_copy copy = {(uintptr_t)theirs, (uintptr_t)served, END_SIZE};
	int faults = hold_faults(theirs);

	fill(ours, END_SIZE, 1);
	fill(written, END_SIZE, 1);
	fill(served, END_SIZE, 2);
	connect_qps(requester.qp, responder.qp, &patient);
	REQUIRE(post(requester.qp, &(struct request){opcode, length, requester.mr, responder.mr}) ==
		0);
	await_fault(faults);
	tell("faulted");
	await_test();

	REQUIRE(ibv_poll_cq(requester.cq, 1, &(struct ibv_wc){0}) == 0);
	copy.mode = UFFDIO_COPY_MODE_DONTWAKE;
	REQUIRE(ioctl(faults, UFFDIO_COPY, &copy) == 0 && close(faults) == 0);
	await_success(requester.cq);
	if (opcode == IBV_WR_RDMA_WRITE)
		REQUIRE(memcmp(theirs, written, length) == 0);
	else
		REQUIRE(memcmp(ours, served, length) == 0);
	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		REQUIRE(*theirs == *served + 1);
}

static void
under_write(void)
{
	transfer(IBV_WR_RDMA_WRITE, END_SIZE);
}

static void
under_read(void)
{
	transfer(IBV_WR_RDMA_READ, END_SIZE);
}

static void
under_atomic(void)
{
	transfer(IBV_WR_ATOMIC_FETCH_AND_ADD, sizeof(uint64_t));
}

/* One process cannot use up the daemon's room for waiting contexts: its next copy fails. */
static void
in_many_contexts(void)
{
	struct end requesters[SUSPENDED_FOR_A_PROCESS + 1], responders[DIM(requesters)];
	int faults[DIM(requesters)];

	for (size_t i = 0; i < DIM(requesters); i++) {
		requesters[i] = open_end();
		responders[i] = open_end();
		faults[i] = hold_faults(responders[i].mr->addr);
		connect_qps(requesters[i].qp, responders[i].qp, &patient);
	}
	for (size_t i = 0; i < DIM(requesters); i++) {
		REQUIRE(post(requesters[i].qp,
			     &(struct request){IBV_WR_RDMA_WRITE, sizeof(uint64_t),
					       requesters[i].mr, responders[i].mr}) == 0);
		if (i < SUSPENDED_FOR_A_PROCESS)
			await_fault(faults[i]);
	}
	REQUIRE(await_completion(requesters[SUSPENDED_FOR_A_PROCESS].cq).status != IBV_WC_SUCCESS);
	tell("faulted");
	await_test();

	for (size_t i = 0; i < DIM(faults); i++)
		REQUIRE(close(faults[i]) == 0);
	for (size_t i = 0; i < SUSPENDED_FOR_A_PROCESS; i++)
		await_success(requesters[i].cq);
}

int
main(int argc, char **argv)
{
	static const struct job jobs[] = {{"write", under_write},
					  {"read", under_read},
					  {"atomic", under_atomic},
					  {"many", in_many_contexts}};

	return run_job(argc, argv, jobs, DIM(jobs));
}
