/* SPDX-License-Identifier: BSD-3-Clause */

/* What a server does as it detaches: it changes its root, and closes descriptors. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "common.h"

#define MAX_DESCRIPTORS 128
#define CONTENT_SIZE 4096

static struct end end;
static struct rdma_event_channel *channel;
static struct rdma_cm_id *id;

static void
changes_root(void)
{
	const size_t size = 8 * MIB;
	char directory[] = "emptyXXXXXX";
	uint8_t *bytes = map_pages(size);

	end = open_looped_end();
	channel = create_event_channel();
	REQUIRE(mkdtemp(directory) != NULL && chroot(directory) == 0 && chdir("/") == 0);

	check_write(end.qp, register_memory(end.pd, bytes, size));
	REQUIRE(mprotect(bytes + size / 2, MIB, PROT_READ) == 0);
	REQUIRE(ibv_reg_mr(end.pd, bytes, size, ALL_RIGHTS) == NULL && errno == EFAULT);

	struct ibv_comp_channel *made = ibv_create_comp_channel(end.context);
	struct ibv_cq *cq = create_cq(end.context, 1, made);

	REQUIRE(made != NULL && ibv_destroy_qp(raise_cq_event(end.pd, cq)) == 0);
	REQUIRE(take_cq_event(made) == cq);
	check_cm();
}

static void
closes_standard_descriptors(void)
{
	static const char line[] = "a line for a terminal that is not there\n";
	int saved = fcntl(STDERR_FILENO, F_DUPFD, MAX_DESCRIPTORS), null;
	struct ibv_mr *mr;

	/* So that a failure can still be told, if it ever could. */
	if (saved >= 0)
		REQUIRE((stderr = fdopen(saved, "w")) != NULL);
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		close(fd);
	end = open_looped_end();
	mr = register_memory(end.pd, map_pages(MIB), MIB);
	channel = create_event_channel();
	for (int round = 0; round < 2; round++) {
		for (int fd = 0; fd <= STDERR_FILENO; fd++)
			(void)!write(fd, line, sizeof(line) - 1);
		REQUIRE(!is_readable(end.channel->fd) && !is_readable(end.context->async_fd) &&
			!is_readable(channel->fd));
		check_write(end.qp, mr);
		REQUIRE(ibv_destroy_qp(raise_cq_event(end.pd, end.cq)) == 0);
		REQUIRE(take_cq_event(end.channel) == end.cq);
		check_cm();

		/* For the second round, the program gives them a harmless use. */
		REQUIRE((null = open("/dev/null", O_RDWR)) >= 0);
		for (int fd = 0; fd <= STDERR_FILENO; fd++)
			REQUIRE(dup2(null, fd) == fd);
	}
	REQUIRE(ibv_dereg_mr(mr) == 0);
	close_end(&end);
}

/* The program's own files or sockets, on the numbers that the libraries had. */
static struct reopened {
	int fd, far_end;
	ino_t inode;
} reopened[MAX_DESCRIPTORS];
static size_t reopened_count;
static bool with_sockets;
static uint8_t content[CONTENT_SIZE];

/* Each has something to be read. `spare` is a number above all of them. */
static struct reopened
reopen(int fd, int spare)
{
	struct reopened made = {fd, -1};
	struct stat status;
	int ends[2];

	if (with_sockets) {
		REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
		REQUIRE(write(ends[1], content, CONTENT_SIZE) == CONTENT_SIZE);
		REQUIRE((made.far_end = fcntl(ends[1], F_DUPFD, spare)) >= 0 &&
			close(ends[1]) == 0);
	} else {
		REQUIRE((ends[0] = open(".", O_TMPFILE | O_RDWR | O_NONBLOCK, 0600)) >= 0);
		REQUIRE(pwrite(ends[0], content, CONTENT_SIZE, 0) == CONTENT_SIZE);
	}
	REQUIRE(ends[0] == fd || (dup2(ends[0], fd) == fd && close(ends[0]) == 0));
	REQUIRE(fstat(fd, &status) == 0);
	made.inode = status.st_ino;
	return made;
}

static void
require_untouched(void)
{
	for (const struct reopened *one = reopened; one < reopened + reopened_count; one++) {
		uint8_t bytes[CONTENT_SIZE + 1];
		struct stat status;

		REQUIRE(fstat(one->fd, &status) == 0 && status.st_ino == one->inode);
		if (with_sockets) {
			REQUIRE(recv(one->far_end, bytes, 1, 0) == -1 && errno == EAGAIN);
			REQUIRE(recv(one->fd, bytes, sizeof(bytes), MSG_PEEK) == CONTENT_SIZE);
		} else {
			REQUIRE(lseek(one->fd, 0, SEEK_CUR) == 0);
			REQUIRE(pread(one->fd, bytes, sizeof(bytes), 0) == CONTENT_SIZE);
		}
		REQUIRE(memcmp(bytes, content, CONTENT_SIZE) == 0);
	}
}

/* The post itself may be accepted. */
static void
try_posting(void)
{
	post(end.qp, &(struct request){IBV_WR_RDMA_WRITE, 8, end.mr, end.mr, 0, 8});
	ibv_req_notify_cq(end.cq, 0);
}

static void
try_polling(void)
{
	struct ibv_wc wc;
	int count;

	do
		count = ibv_poll_cq(end.cq, 1, &wc);
	while (count == 0 || (count == 1 && wc.status == IBV_WC_SUCCESS));
}

static void
try_control_calls(void)
{
	REQUIRE(ibv_reg_mr(end.pd, end.mr->addr, END_SIZE, ALL_RIGHTS) == NULL);
	REQUIRE(ibv_alloc_pd(end.context) == NULL && ibv_create_comp_channel(end.context) == NULL);
}

static void
try_cm_calls(void)
{
	REQUIRE(rdma_listen(id, 1) == -1);
}

static void
try_taking_events(void)
{
	struct ibv_async_event async_event;
	struct rdma_cm_event *cm_event;

	REQUIRE(ibv_get_cq_event(end.channel, &(struct ibv_cq *){NULL}, &(void *){NULL}) == -1);
	if (ibv_get_async_event(end.context, &async_event) == 0) {
		REQUIRE(async_event.event_type == IBV_EVENT_DEVICE_FATAL);
		ibv_ack_async_event(&async_event);
	}
	if (rdma_get_cm_event(channel, &cm_event) == 0) {
		REQUIRE(cm_event->event == RDMA_CM_EVENT_DEVICE_REMOVAL);
		rdma_ack_cm_event(cm_event);
	}
}

static void
try_forking(void)
{
	run_in_child(require_untouched);
}

static void (*const attempts[])(void) = {try_posting,  try_polling,	  try_control_calls,
					 try_cm_calls, try_taking_events, try_forking};
static size_t first_attempt;

static void
close_all_and_go_on(void)
{
	int fds[MAX_DESCRIPTORS];
	size_t count;

	end = open_looped_end();
	id = create_id(channel = create_event_channel());
	set_nonblocking(end.context->async_fd);
	set_nonblocking(end.channel->fd);
	set_nonblocking(channel->fd);
	check_write(end.qp, end.mr);
	REQUIRE((count = list_descriptors(fds, MAX_DESCRIPTORS)) <= MAX_DESCRIPTORS);
	closefrom(STDERR_FILENO + 1);
	for (size_t i = 0; i < count; i++)
		if (fds[i] > STDERR_FILENO)
			reopened[reopened_count++] = reopen(fds[i], fds[count - 1] + 1);
	/* The daemon falls asleep, so that a post would have to wake it. */
	usleep(20000);

	for (size_t i = 0; first_attempt < DIM(attempts) && i < DIM(attempts); i++) {
		attempts[(first_attempt + i) % DIM(attempts)]();
		require_untouched();
	}
	destroy_id(id);
	rdma_destroy_event_channel(channel);
	close_end(&end);
	require_untouched();
}

/* The argument says what takes the descriptors' numbers. */
static void
closes_all_descriptors(void)
{
	static const char *const kinds[] = {"files", "sockets"};

	with_sockets = choose(argument, kinds, DIM(kinds)) == 1;
	fill(content, CONTENT_SIZE, 1);
	/* The first call has to notice. Each has a turn at that, and so does the cleaning up. */
	for (first_attempt = 0; first_attempt <= DIM(attempts); first_attempt++)
		run_in_child(close_all_and_go_on);
}

int
main(int argc, char **argv)
{
	static const struct job jobs[] = {
		{"changes_root", changes_root},
		{"closes_standard_descriptors", closes_standard_descriptors},
		{"closes_all_descriptors", closes_all_descriptors},
	};

	return run_job(argc, argv, jobs, DIM(jobs));
}
