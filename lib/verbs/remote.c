/* SPDX-License-Identifier: BSD-3-Clause */

#include "verbs/remote.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/queue.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <unistd.h>

#include "verbs/cancel.h"
#include "verbs/descriptor.h"
#include "verbs/hello.h"
#include "verbs/objects.h"

#define IDLE_POLLS_PER_CHECK 1024
#define GUARD_SIZE (2 * sizeof(uint64_t))
/* Above programs and their heaps, and within the smallest address space. */
#define GUARD_BASE (UINT64_C(1) << 37)

struct remote {
	struct uroce_channel channel;
	struct ibv_context *context; /* NULL until it is open */
	const struct uroce_status_page *status;
	uint64_t *guard; /* the page of the nonce */
	struct uroce_descriptor wake, socket;
	atomic_bool gone;
	pthread_mutex_t calling;
	LIST_ENTRY(remote) link;
	struct {
		void *base; /* NULL if it is not open */
		uint64_t size;
	} arenas[UROCE_MAX_ARENAS];
};

static LIST_HEAD(, remote) remotes;
static pthread_mutex_t remotes_lock = PTHREAD_MUTEX_INITIALIZER;

static int
fail_inherited(void)
{
	return uroce_fail(EIO, "the context was opened before a fork: open another");
}

static int
refuse_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	*bad_wr = wr;
	return fail_inherited();
}

static int
refuse_receive(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	*bad_wr = wr;
	return fail_inherited();
}

static int
refuse_shared_receive(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	return refuse_receive(NULL, wr, bad_wr);
}

static int
refuse_poll(struct ibv_cq *cq, int count, struct ibv_wc *wc)
{
	return -fail_inherited();
}

static int
refuse_arming(struct ibv_cq *cq, int solicited_only)
{
	return fail_inherited();
}

/* A child must find each context's table of objects whole, so that it can let go of them. */
static void
before_fork(void)
{
	const struct remote *remote;

	pthread_mutex_lock(&remotes_lock);
	LIST_FOREACH(remote, &remotes, link)
		if (remote->context != NULL)
			pthread_mutex_lock(&remote->context->mutex);
}

static void
after_fork(void)
{
	const struct remote *remote;

	LIST_FOREACH(remote, &remotes, link)
		if (remote->context != NULL)
			pthread_mutex_unlock(&remote->context->mutex);
	pthread_mutex_unlock(&remotes_lock);
}

static void
close_descriptors(struct remote *remote)
{
	/* An eventfd cannot be told from another, so the socket vouches for it. */
	if (uroce_descriptor_is_ours(&remote->socket))
		uroce_descriptor_close(&remote->wake);
	uroce_descriptor_close(&remote->socket);
}

/*
 * A child that kept its parent's connections would keep the parent's QPs alive after its death. And
 * the rings are shared, so a child that posted or polled would take the parent's entries.
 */
static void
after_fork_in_child(void)
{
	UROCE_NO_CANCEL;
	struct remote *remote;

	LIST_FOREACH(remote, &remotes, link) {
		struct ibv_context *context = remote->context;

		close_descriptors(remote);
		remote->gone = true;
		if (context == NULL)
			continue;
		pthread_cond_init(&uroce_user_context(context)->acknowledged, NULL);
		context->ops.post_send = refuse_send;
		context->ops.post_recv = refuse_receive;
		context->ops.post_srq_recv = refuse_shared_receive;
		context->ops.poll_cq = refuse_poll;
		context->ops.req_notify_cq = refuse_arming;
	}
	after_fork();
}

__attribute__((constructor)) static void
watch_forks(void)
{
	pthread_atfork(before_fork, after_fork, after_fork_in_child);
}

void
uroce_remote_explain_qp(struct ibv_context *context, uint32_t qpn, char reason[UROCE_REASON_SIZE])
{
	UROCE_NO_CANCEL;
	struct uroce_channel *channel = uroce_user_context(context)->channel;
	struct uroce_reply reply;

	channel->call(channel, &(struct uroce_command){.op = UROCE_CMD_EXPLAIN_QP, .handle = qpn},
		      &reply);
	snprintf(reason, UROCE_REASON_SIZE, "%s", reply.error == 0 ? reply.reason : "");
}

static void
unmap_arenas(struct remote *remote, uint64_t indexes)
{
	for (; indexes != 0; indexes &= indexes - 1) {
		uint32_t index = __builtin_ctzll(indexes);

		if (remote->arenas[index].base != NULL)
			munmap(remote->arenas[index].base, remote->arenas[index].size);
		remote->arenas[index].base = NULL;
	}
}

static bool
exchange(struct remote *remote, const struct uroce_command *command,
	 struct uroce_answer_message *answer)
{
	struct uroce_fds fds;
	bool mapped = true;

	if (!uroce_message_send(remote->socket.fd, command, sizeof(*command), NULL) ||
	    !uroce_message_receive(remote->socket.fd, answer, sizeof(*answer), &fds))
		return false;
	if (answer->reply.fd >= 0)
		answer->reply.fd = fds.fd[--fds.count];
	for (uint32_t i = 0; mapped && i < answer->arena_count; i++) {
		void *base = mmap(NULL, answer->arena_sizes[i], PROT_READ | PROT_WRITE, MAP_SHARED,
				  fds.fd[i], 0);

		mapped = base != MAP_FAILED;
		if (mapped) {
			remote->arenas[answer->arena_indexes[i]].base = base;
			remote->arenas[answer->arena_indexes[i]].size = answer->arena_sizes[i];
		}
	}
	unmap_arenas(remote, answer->closed_arenas);
	uroce_fds_close(&fds);
	return mapped;
}

static bool
lets_go(const struct uroce_command *command)
{
	return command->op == UROCE_CMD_DESTROY || command->op == UROCE_CMD_CLOSE ||
	       command->op == UROCE_CMD_UNSHARE;
}

/* An answer whose descriptors do not fit could not be made good, so the daemon is told first. */
static uint8_t
count_spare_fds(const struct remote *remote, enum uroce_command_op op)
{
	bool may_bring_any = op == UROCE_CMD_OPEN || op == UROCE_CMD_CREATE_QP ||
			     op == UROCE_CMD_CREATE_CHANNEL || op == UROCE_CMD_SHARE ||
			     op == UROCE_CMD_CREATE_CQ || op == UROCE_CMD_RESIZE_CQ ||
			     op == UROCE_CMD_CREATE_SRQ;
	struct uroce_fds trial = {0};
	uint8_t count;

	while (may_bring_any && trial.count < UROCE_MESSAGE_FDS &&
	       (trial.fd[trial.count] = fcntl(remote->socket.fd, F_DUPFD_CLOEXEC, 0)) >= 0)
		trial.count++;
	count = trial.count;
	uroce_fds_close(&trial);
	return count;
}

static bool
has_socket(struct remote *remote)
{
	if (!remote->gone && !uroce_descriptor_is_ours(&remote->socket))
		remote->gone = true;
	return !remote->gone;
}

/* The caller cannot be cancelled. */
static void
remote_call(struct uroce_channel *channel, const struct uroce_command *command,
	    struct uroce_reply *reply)
{
	struct remote *remote = (struct remote *)channel;
	bool inherited = channel->pid != getpid();
	struct uroce_answer_message answer;
	bool answered = false;

	if (!inherited && has_socket(remote)) {
		struct uroce_command sent = *command;

		pthread_mutex_lock(&remote->calling);
		sent.spare_fds = count_spare_fds(remote, command->op);
		answered = !remote->gone && exchange(remote, &sent, &answer);
		if (!answered && has_socket(remote)) {
			shutdown(remote->socket.fd, SHUT_RDWR);
			remote->gone = true;
		}
		pthread_mutex_unlock(&remote->calling);
	}
	if (answered) {
		*reply = answer.reply;
		return;
	}
	/* The objects are not this process's any more, so letting go of them succeeds. */
	*reply = (struct uroce_reply){.error = lets_go(command) ? 0 : EIO, .fd = -1};
	snprintf(reply->reason, sizeof(reply->reason), "%s",
		 inherited ? "the context was opened before a fork: open another"
		 : uroce_descriptor_is_ours(&remote->socket)
			 ? "the connection to the daemon is lost"
			 : "the program has closed the context's descriptors: open another");
}

static void *
remote_map(struct uroce_channel *channel, uint32_t arena)
{
	return ((struct remote *)channel)->arenas[arena].base;
}

static void
remote_wake(struct uroce_channel *channel)
{
	struct remote *remote = (struct remote *)channel;

	/* The daemon says that it sleeps, fences, and looks for doorbells once more. */
	atomic_thread_fence(memory_order_seq_cst);
	if (atomic_load_explicit(&remote->status->asleep, memory_order_relaxed) &&
	    has_socket(remote)) {
		UROCE_NO_CANCEL;

		if (uroce_descriptor_is_ours(&remote->wake))
			eventfd_write(remote->wake.fd, 1);
		else
			remote->gone = true;
	}
}

static bool
remote_is_alive(struct uroce_channel *channel)
{
	UROCE_NO_CANCEL;
	struct remote *remote = (struct remote *)channel;

	if (has_socket(remote) && poll(&(struct pollfd){remote->socket.fd, POLLRDHUP, 0}, 1, 0) > 0)
		remote->gone = true;
	return !remote->gone;
}

static void
remote_close(struct uroce_channel *channel)
{
	struct remote *remote = (struct remote *)channel;

	pthread_mutex_lock(&remotes_lock);
	LIST_REMOVE(remote, link);
	close_descriptors(remote);
	pthread_mutex_unlock(&remotes_lock);
	unmap_arenas(remote, UINT64_MAX);
	if (remote->status != MAP_FAILED)
		munmap((void *)remote->status, sizeof(*remote->status));
	munmap(remote->guard, GUARD_SIZE);
	free(remote);
}

static bool
map_guard(struct remote *remote, struct uroce_hello *hello)
{
	uint64_t page = sysconf(_SC_PAGESIZE);

	if (getrandom(&hello->nonce, sizeof(hello->nonce), 0) < 0)
		return false;
	remote->guard =
		mmap((void *)(uintptr_t)((GUARD_BASE + hello->nonce % GUARD_BASE) & -page),
		     GUARD_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (remote->guard == MAP_FAILED)
		return false;
	*remote->guard = hello->nonce;
	hello->nonce_at = (uintptr_t)remote->guard;
	return true;
}

/* Under the lock of the list, so that no fork comes between the connecting and the listing. */
static bool
connect_remote(struct remote *remote, struct uroce_hello *hello)
{
	struct uroce_fds memory = {1, {open("/proc/thread-self/mem", O_RDWR | O_CLOEXEC)}}, fds;
	int socket, error;

	memory.count = memory.fd[0] >= 0;
	socket = uroce_hello(hello, &memory, &fds);
	error = errno;
	uroce_fds_close(&memory);
	errno = error;
	if (socket < 0)
		return false;
	remote->channel = (struct uroce_channel){
		remote_call, remote_map, remote_wake, remote_close, .is_alive = remote_is_alive,
		getpid()};
	remote->socket = uroce_descriptor_adopt(socket);
	remote->wake = uroce_descriptor_adopt(fds.fd[0]);
	remote->status = mmap(NULL, sizeof(*remote->status), PROT_READ, MAP_SHARED, fds.fd[1], 0);
	close(fds.fd[1]);
	pthread_mutex_init(&remote->calling, NULL);
	LIST_INSERT_HEAD(&remotes, remote, link);
	return true;
}

static struct ibv_context *
open_remote(bool may_name_tracer)
{
	UROCE_NO_CANCEL;
	struct uroce_hello hello = {.may_name_tracer = may_name_tracer};
	struct remote *remote = calloc(1, sizeof(*remote));
	struct ibv_context *context;
	bool connected;

	if (remote == NULL || !map_guard(remote, &hello)) {
		free(remote);
		return uroce_fail_null(errno, "cannot prepare a context: %s", strerror(errno));
	}
	pthread_mutex_lock(&remotes_lock);
	connected = connect_remote(remote, &hello);
	pthread_mutex_unlock(&remotes_lock);
	if (!connected) {
		munmap(remote->guard, GUARD_SIZE);
		free(remote);
		return NULL;
	}
	if (remote->status == MAP_FAILED) {
		remote_close(&remote->channel);
		return uroce_fail_null(ENOMEM, "cannot map the daemon's status page");
	}
	context = uroce_open_channel(&remote->channel);
	if (context != NULL) {
		pthread_mutex_lock(&remotes_lock);
		remote->context = context;
		pthread_mutex_unlock(&remotes_lock);
	}
	return context;
}

struct ibv_context *
uroce_open_device(void)
{
	return open_remote(true);
}

struct ibv_context *
uroce_remote_open_to_query(void)
{
	return open_remote(false);
}

bool
uroce_remote_idle(struct ibv_context *context)
{
	static _Thread_local unsigned int polls;
	struct remote *remote = (struct remote *)uroce_user_context(context)->channel;

	/* The daemon may be waiting for this very CPU. */
	if (remote->status->shares_cpus)
		sched_yield();
	return ++polls % IDLE_POLLS_PER_CHECK == 0 ? remote_is_alive(&remote->channel)
						   : !remote->gone;
}
