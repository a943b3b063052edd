/* SPDX-License-Identifier: BSD-3-Clause */

/* The engine's connection to the daemon, and the control thread, which reads it. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "program/engine.h"
#include "verbs/cancel.h"
#include "verbs/ipc.h"

#define CHECK_EVERY_MS 1000

static struct uroce_program *
engine_of(struct uroce_shm_wire *wire)
{
	return UROCE_CONTAINER_OF(wire, struct uroce_program, shm.wire);
}

static bool
send_request(struct uroce_program *engine, const struct uroce_lane_request *request, int flags)
{
	UROCE_NO_CANCEL;
	ssize_t sent;

	if (!uroce_descriptor_is_ours(&engine->socket))
		return false;
	do
		sent = send(engine->socket.fd, request, sizeof(*request), MSG_NOSIGNAL | flags);
	while (sent < 0 && errno == EINTR);
	return sent == sizeof(*request);
}

bool
uroce_program_tell(struct uroce_program *engine, const struct uroce_lane_request *request)
{
	return send_request(engine, request, MSG_DONTWAIT);
}

uint32_t
uroce_program_ask(struct uroce_program *engine, enum uroce_request_op op, uint32_t value)
{
	if (engine->is_dead || !send_request(engine, &(struct uroce_lane_request){op, value}, 0))
		return 0;
	while (sem_wait(&engine->replied) != 0)
		;
	return engine->is_dead ? 0 : engine->reply;
}

static bool
request_link(struct uroce_shm_wire *wire, uint16_t peer)
{
	return uroce_program_tell(engine_of(wire),
				  &(struct uroce_lane_request){UROCE_REQUEST_LINK, peer});
}

static void
free_link(struct uroce_shm_wire *wire, void *memory)
{
	munmap(memory, UROCE_SHM_LINK_BYTES);
}

static void
wake_daemon(struct uroce_shm_wire *wire)
{
	UROCE_NO_CANCEL;
	const struct uroce_program *engine = engine_of(wire);

	/* All eventfds have one inode. If the program has closed the socket, assume this too. */
	if (uroce_descriptor_is_ours(&engine->socket) &&
	    uroce_descriptor_is_ours(&engine->daemon_wake))
		eventfd_write(engine->daemon_wake.fd, 1);
}

const struct uroce_shm_hooks uroce_program_hooks = {request_link, free_link, wake_daemon};

void *
uroce_program_map(int fd, size_t size, bool writable)
{
	void *memory = mmap(NULL, size, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, fd, 0);

	if (memory == MAP_FAILED)
		return NULL;
	madvise(memory, size, MADV_DONTFORK);
	/* A core dump would give memory to every page that has never been used. */
	madvise(memory, size, MADV_DONTDUMP);
	return memory;
}

static void
take_link(struct uroce_program *engine, const struct uroce_lane_notice *notice,
	  const struct uroce_fds *fds)
{
	void *memory =
		fds->count != 0 ? uroce_program_map(fds->fd[0], UROCE_SHM_LINK_BYTES, true) : NULL;
	bool linked;

	uroce_program_lock(engine);
	linked = memory != NULL &&
		 uroce_shm_link(&engine->shm.wire, notice->value, memory, notice->is_privileged);
	uroce_program_pass(engine);
	uroce_program_unlock(engine);
	/* Otherwise the peer would wait for ever for us to take its frames. */
	if (!linked)
		send_request(engine,
			     &(struct uroce_lane_request){UROCE_REQUEST_UNLINK, notice->value}, 0);
}

static void
take_notice(struct uroce_program *engine, const struct uroce_lane_notice *notice,
	    const struct uroce_fds *fds)
{
	if (notice->op == UROCE_NOTICE_LINKED) {
		take_link(engine, notice, fds);
	} else if (notice->op == UROCE_NOTICE_UNLINKED) {
		uroce_program_lock(engine);
		uroce_shm_unlink(&engine->shm.wire, notice->value);
		uroce_program_pass(engine);
		uroce_program_unlock(engine);
	} else if (notice->op == UROCE_NOTICE_REPORT) {
		uroce_program_report(engine, notice->value);
	} else {
		engine->reply = notice->value;
		sem_post(&engine->replied);
	}
}

static bool
is_our_thread(int tasks, const char *id)
{
	char path[NAME_MAX + sizeof("/comm")], name[sizeof(UROCE_THREAD_PREFIX) - 1] = "";
	int fd;

	snprintf(path, sizeof(path), "%s/comm", id);
	fd = openat(tasks, path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return false;
	(void)!read(fd, name, sizeof(name));
	close(fd);
	return memcmp(name, UROCE_THREAD_PREFIX, sizeof(name)) == 0;
}

/*
 * A process ends when its last thread calls pthread_exit(), and ours must not prevent that. The
 * first thread stays in the list after its end, but /proc then no longer knows the process's
 * executable.
 */
static bool
program_has_ended(void)
{
	const struct dirent *entry;
	bool has_ended = true;
	DIR *tasks;

	if (readlink("/proc/self/exe", &(char){0}, 1) >= 0 || errno != ENOENT ||
	    (tasks = opendir("/proc/self/task")) == NULL)
		return false;
	while (has_ended && (entry = readdir(tasks)) != NULL)
		has_ended = entry->d_name[0] == '.' ||
			    strtol(entry->d_name, NULL, 10) == getpid() ||
			    is_our_thread(dirfd(tasks), entry->d_name);
	closedir(tasks);
	return has_ended;
}

/* Returns false if the program has closed the socket. */
static bool
await_notice(struct uroce_program *engine)
{
	static atomic_flag exiting = ATOMIC_FLAG_INIT;

	while (uroce_descriptor_is_ours(&engine->socket)) {
		if (poll(&(struct pollfd){engine->socket.fd, POLLIN, 0}, 1, CHECK_EVERY_MS) > 0)
			return uroce_descriptor_is_ours(&engine->socket);
		if (program_has_ended() && !atomic_flag_test_and_set(&exiting))
			exit(EXIT_SUCCESS);
	}
	return false;
}

/* Returns false once the connection has ended. */
static bool
serve_notice(struct uroce_program *engine)
{
	struct uroce_lane_notice notice;
	struct uroce_fds fds;
	bool received;

	if (!await_notice(engine))
		return false;
	uroce_descriptor_close(&engine->spare);
	/* After EMFILE, the notice has come without its descriptor. */
	received = uroce_message_receive(engine->socket.fd, &notice, sizeof(notice), &fds) ||
		   errno == EMFILE;
	if (received)
		take_notice(engine, &notice, &fds);
	uroce_fds_close(&fds);
	uroce_program_open_spare(engine);
	return received;
}

void
uroce_program_open_spare(struct uroce_program *engine)
{
	int fd = memfd_create("uroce-spare", MFD_CLOEXEC);

	if (fd >= 0)
		engine->spare = uroce_descriptor_adopt(fd);
}

/*
 * Reading finds the end of a datagram socket only if it blocks, so an empty datagram marks it too.
 */
void
uroce_program_end_socket(const struct uroce_program_socket *socket)
{
	if (uroce_descriptor_is_ours(&socket->descriptor)) {
		send(socket->descriptor.fd, "", 0, MSG_DONTWAIT | MSG_NOSIGNAL);
		shutdown(socket->descriptor.fd, SHUT_RDWR);
	}
}

void *
uroce_program_run_control(void *arg)
{
	struct uroce_program *engine = arg;
	const struct uroce_program_socket *socket;

	while (serve_notice(engine))
		;
	engine->is_dead = true;
	sem_post(&engine->replied);
	/* As when the daemon has the engine, its death ends every wait for an event. */
	uroce_program_lock(engine);
	LIST_FOREACH(socket, &engine->event_sockets, link)
		uroce_program_end_socket(socket);
	if (engine->tcp != NULL)
		uroce_tcp_abandon(engine->tcp);
	uroce_program_unlock(engine);
	uroce_program_wake(engine);
	return NULL;
}
