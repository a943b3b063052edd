/* SPDX-License-Identifier: BSD-3-Clause */

#include "verbs/remote.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/queue.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <unistd.h>

#include "verbs/message.h"
#include "verbs/objects.h"

/* As in config/uroce.service.in. */
#define SERVICE_SOCKET "/run/uroce/uroce.sock"
#define IDLE_POLLS_PER_CHECK 1024
#define GUARD_SIZE (2 * sizeof(uint64_t))
/* Above programs and their heaps, and within the smallest address space. */
#define GUARD_BASE (UINT64_C(1) << 37)

struct remote {
	struct uroce_channel channel;
	const struct uroce_status_page *status;
	uint64_t *guard; /* the page of the nonce */
	int wake_fd;
	int socket;
	pid_t pid; /* of the process that opened it */
	atomic_bool gone;
	pthread_mutex_t calling;
	LIST_ENTRY(remote) link;
	uint32_t arena_count;
	struct {
		void *base;
		uint64_t size;
	} arenas[UROCE_MAX_ARENAS];
};

static LIST_HEAD(, remote) remotes;
static pthread_mutex_t remotes_lock = PTHREAD_MUTEX_INITIALIZER;

static void
lock_remotes(void)
{
	pthread_mutex_lock(&remotes_lock);
}

static void
unlock_remotes(void)
{
	pthread_mutex_unlock(&remotes_lock);
}

/* A child that kept its parent's connections would keep the parent's QPs alive after its death. */
static void
disown_in_child(void)
{
	struct remote *remote;

	LIST_FOREACH(remote, &remotes, link) {
		close(remote->socket);
		remote->socket = -1;
	}
	unlock_remotes();
}

__attribute__((constructor)) static void
watch_forks(void)
{
	pthread_atfork(lock_remotes, unlock_remotes, disown_in_child);
}

/* With none named and none of the user's own, the service will do, if it lets this user in. */
static bool
connect_to_daemon(int fd, const struct sockaddr_un *address)
{
	static const struct sockaddr_un service = {AF_UNIX, SERVICE_SOCKET};
	const char *named = secure_getenv("UROCE_SOCKET");
	int error;

	if (connect(fd, (const void *)address, sizeof(*address)) == 0)
		return true;
	error = errno;
	if ((named == NULL || *named == '\0') && (error == ENOENT || error == ECONNREFUSED) &&
	    connect(fd, (const void *)&service, sizeof(service)) == 0)
		return true;
	errno = error;
	return false;
}

/* Returns the socket, or -1 with a reason. */
static int
greet(struct uroce_hello *hello, const struct uroce_fds *given, struct uroce_fds *received)
{
	struct uroce_welcome welcome = {0};
	struct sockaddr_un address;
	struct ucred daemon;
	socklen_t len = sizeof(daemon);
	int fd, error;

	if (uroce_socket_address(&address) != 0)
		return -1;
	fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	snprintf(hello->release, sizeof(hello->release), "%s", UROCE_VERSION);
	if (fd >= 0 && connect_to_daemon(fd, &address)) {
		/* Under Yama's scope 1 this lets the daemon copy in batches. It can do without. */
		if (hello->kind == UROCE_HELLO_CONTEXT &&
		    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &daemon, &len) == 0 && daemon.pid != 0)
			prctl(PR_SET_PTRACER, daemon.pid, 0, 0, 0);
		/* A daemon that refuses may hang up first, and the reset then comes before its
		 * reason. */
		uroce_message_send(fd, hello, sizeof(*hello), given);
		if ((uroce_message_receive(fd, &welcome, sizeof(welcome), received) ||
		     (errno == ECONNRESET &&
		      uroce_message_receive(fd, &welcome, sizeof(welcome), received))) &&
		    welcome.error == 0)
			return fd;
	}
	error = errno;
	if (fd >= 0)
		close(fd);
	if (welcome.error != 0)
		uroce_set_error(welcome.error, "%.*s", UROCE_REASON_SIZE - 1, welcome.reason);
	else if (error == ENOENT || error == ECONNREFUSED || error == ECONNRESET || error == EPIPE)
		uroce_set_error(ENODEV,
				"no daemon is on %s: use 'uroce run', or start 'uroce serve'",
				address.sun_path);
	else
		uroce_set_error(error, "cannot reach the daemon on %s: %s", address.sun_path,
				strerror(error));
	return -1;
}

int
uroce_remote_lease(double loss, int pcap_fd)
{
	return greet(&(struct uroce_hello){.kind = UROCE_HELLO_LEASE, .loss = loss},
		     &(struct uroce_fds){pcap_fd >= 0, {pcap_fd}}, NULL);
}

int
uroce_remote_monitor(void)
{
	return greet(&(struct uroce_hello){.kind = UROCE_HELLO_MONITOR}, NULL, NULL);
}

void
uroce_remote_explain_qp(struct ibv_context *context, uint32_t qpn, char reason[UROCE_REASON_SIZE])
{
	struct uroce_channel *channel = uroce_user_context(context)->channel;
	struct uroce_reply reply;

	channel->call(channel, &(struct uroce_command){.op = UROCE_CMD_EXPLAIN_QP, .handle = qpn},
		      &reply);
	snprintf(reason, UROCE_REASON_SIZE, "%s", reply.error == 0 ? reply.reason : "");
}

static bool
exchange(struct remote *remote, const struct uroce_command *command,
	 struct uroce_answer_message *answer)
{
	struct uroce_fds fds;
	bool mapped = true;

	if (!uroce_message_send(remote->socket, command, sizeof(*command), NULL) ||
	    !uroce_message_receive(remote->socket, answer, sizeof(*answer), &fds))
		return false;
	if (answer->reply.fd >= 0)
		answer->reply.fd = fds.fd[--fds.count];
	for (uint32_t i = 0; mapped && i < answer->arena_count; i++) {
		void *base = mmap(NULL, answer->arena_sizes[i], PROT_READ | PROT_WRITE, MAP_SHARED,
				  fds.fd[i], 0);

		mapped = base != MAP_FAILED;
		if (mapped) {
			remote->arenas[remote->arena_count].base = base;
			remote->arenas[remote->arena_count++].size = answer->arena_sizes[i];
		}
	}
	uroce_fds_close(&fds);
	return mapped;
}

static bool
lets_go(enum uroce_command_op op)
{
	return op == UROCE_CMD_DESTROY || op == UROCE_CMD_CLOSE || op == UROCE_CMD_UNSHARE;
}

/* An answer whose descriptors do not fit could not be made good, so there must be room first. */
static bool
has_room_for_answer(const struct remote *remote, enum uroce_command_op op)
{
	struct uroce_fds trial = {0};
	unsigned int needed = op == UROCE_CMD_CREATE_QP
				      ? 2
				      : op == UROCE_CMD_CREATE_CHANNEL || op == UROCE_CMD_SHARE ||
						op == UROCE_CMD_CREATE_CQ ||
						op == UROCE_CMD_RESIZE_CQ ||
						op == UROCE_CMD_CREATE_SRQ;
	bool has_room;

	while (trial.count < needed &&
	       (trial.fd[trial.count] = fcntl(remote->wake_fd, F_DUPFD_CLOEXEC, 0)) >= 0)
		trial.count++;
	has_room = trial.count == needed;
	uroce_fds_close(&trial);
	return has_room;
}

static void
remote_call(struct uroce_channel *channel, const struct uroce_command *command,
	    struct uroce_reply *reply)
{
	struct remote *remote = (struct remote *)channel;
	bool inherited = remote->pid != getpid();
	struct uroce_answer_message answer;
	bool answered = false;
	int cancellation;

	if (!has_room_for_answer(remote, command->op)) {
		*reply = (struct uroce_reply){
			.error = EMFILE,
			.reason = "the program has no descriptor left: raise 'ulimit -n'"};
		return;
	}
	if (!inherited) {
		/* A thread cancelled in here would leave the lock held and an answer unread. */
		pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
		pthread_mutex_lock(&remote->calling);
		answered = !remote->gone && exchange(remote, command, &answer);
		if (!answered)
			shutdown(remote->socket, SHUT_RDWR);
		remote->gone = !answered;
		pthread_mutex_unlock(&remote->calling);
		pthread_setcancelstate(cancellation, NULL);
	}
	if (answered) {
		*reply = answer.reply;
		return;
	}
	/* The objects are not this process's any more, so letting go of them succeeds. */
	*reply = (struct uroce_reply){.error = lets_go(command->op) ? 0 : EIO, .fd = -1};
	snprintf(reply->reason, sizeof(reply->reason), "%s",
		 inherited ? "the context was opened before a fork: open another"
			   : "the connection to the daemon is lost");
}

static void *
remote_map(struct uroce_channel *channel, uint32_t arena)
{
	return ((struct remote *)channel)->arenas[arena].base;
}

static void
remote_wake(struct uroce_channel *channel)
{
	const struct remote *remote = (struct remote *)channel;

	/* The daemon says that it sleeps, fences, and looks for doorbells once more. */
	atomic_thread_fence(memory_order_seq_cst);
	if (atomic_load_explicit(&remote->status->asleep, memory_order_relaxed))
		eventfd_write(remote->wake_fd, 1);
}

static void
remote_close(struct uroce_channel *channel)
{
	struct remote *remote = (struct remote *)channel;

	lock_remotes();
	LIST_REMOVE(remote, link);
	unlock_remotes();
	for (uint32_t i = 0; i < remote->arena_count; i++)
		munmap(remote->arenas[i].base, remote->arenas[i].size);
	if (remote->status != MAP_FAILED)
		munmap((void *)remote->status, sizeof(*remote->status));
	munmap(remote->guard, GUARD_SIZE);
	close(remote->wake_fd);
	close(remote->socket);
	free(remote);
}

static bool
map_guard(struct remote *remote, struct uroce_hello *hello)
{
	if (getrandom(&hello->nonce, sizeof(hello->nonce), 0) < 0)
		return false;
	remote->guard =
		mmap((void *)(uintptr_t)(GUARD_BASE + hello->nonce % GUARD_BASE), GUARD_SIZE,
		     PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (remote->guard == MAP_FAILED)
		return false;
	*remote->guard = hello->nonce;
	hello->nonce_at = (uintptr_t)remote->guard;
	return true;
}

bool
uroce_remote_is_inherited(struct ibv_context *context)
{
	return ((struct remote *)uroce_user_context(context)->channel)->pid != getpid();
}

struct ibv_context *
uroce_open_device(void)
{
	struct uroce_hello hello = {0};
	struct uroce_fds memory = {1, {open("/proc/thread-self/mem", O_RDWR | O_CLOEXEC)}}, fds;
	struct remote *remote = calloc(1, sizeof(*remote));
	int socket = -1, error;

	memory.count = memory.fd[0] >= 0;
	lock_remotes();
	if (remote == NULL || !map_guard(remote, &hello))
		uroce_set_error(errno, "cannot prepare a context: %s", strerror(errno));
	else if ((remote->socket = socket = greet(&hello, &memory, &fds)) >= 0)
		LIST_INSERT_HEAD(&remotes, remote, link);
	error = errno;
	unlock_remotes();
	uroce_fds_close(&memory);
	if (socket < 0) {
		if (hello.nonce_at != 0)
			munmap((void *)(uintptr_t)hello.nonce_at, GUARD_SIZE);
		free(remote);
		errno = error;
		return NULL;
	}

	remote->channel =
		(struct uroce_channel){remote_call, remote_map, remote_wake, remote_close};
	remote->pid = getpid();
	remote->wake_fd = fds.fd[0];
	remote->status = mmap(NULL, sizeof(*remote->status), PROT_READ, MAP_SHARED, fds.fd[1], 0);
	close(fds.fd[1]);
	pthread_mutex_init(&remote->calling, NULL);
	if (remote->status != MAP_FAILED)
		return uroce_open_channel(&remote->channel);
	remote_close(&remote->channel);
	return uroce_fail_null(ENOMEM, "cannot map the daemon's status page");
}

bool
uroce_remote_idle(struct ibv_context *context)
{
	static _Thread_local unsigned int polls;
	struct remote *remote = (struct remote *)uroce_user_context(context)->channel;

	/* The daemon may be waiting for this very CPU. */
	if (remote->status->shares_cpus)
		sched_yield();
	if (++polls % IDLE_POLLS_PER_CHECK == 0 &&
	    poll(&(struct pollfd){remote->socket, POLLRDHUP, 0}, 1, 0) > 0)
		remote->gone = true;
	return !remote->gone;
}
