/* SPDX-License-Identifier: BSD-3-Clause */

/* The backend of a context whose device is in the daemon. */
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <sys/auxv.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/queue.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <unistd.h>

#include "verbs/cancel.h"
#include "verbs/data_path.h"
#include "verbs/descriptor.h"
#include "verbs/ipc_client.h"
#include "verbs/spin.h"

#define IDLE_POLLS_PER_CHECK 1024
#define GUARD_SIZE (2 * sizeof(uint64_t))
/* The guard page goes above programs and their heaps, and within the smallest address space. */
#define GUARD_BASE (UINT64_C(1) << 37)

struct client {
	struct uroce_backend backend;
	struct ibv_context *context; /* NULL until it is open */
	const struct uroce_status_page *status;
	struct uroce_device_offer offer;
	/* A page at a random address, by which the daemon checks that it reaches this process. */
	uint64_t *guard;
	struct uroce_descriptor wake, socket;
	atomic_bool gone; /* the daemon has died, or this process cannot reach it any more */
	pthread_mutex_t call_lock; /* held from sending a command to receiving its reply */
	struct uroce_spin spin;	   /* for that reply */
	LIST_ENTRY(client) link;
	struct {
		void *base; /* NULL if it is not open */
		uint64_t size;
	} arenas[UROCE_MAX_ARENAS];
};

static LIST_HEAD(, client) clients;
static pthread_mutex_t clients_lock = PTHREAD_MUTEX_INITIALIZER;

/* No table of objects may be in mid-change at a fork, because the child may free the objects. */
static void
before_fork(void)
{
	const struct client *client;

	pthread_mutex_lock(&clients_lock);
	LIST_FOREACH(client, &clients, link)
		if (client->context != NULL)
			pthread_mutex_lock(&client->context->mutex);
}

static void
after_fork(void)
{
	const struct client *client;

	LIST_FOREACH(client, &clients, link)
		if (client->context != NULL)
			pthread_mutex_unlock(&client->context->mutex);
	pthread_mutex_unlock(&clients_lock);
}

static void
close_descriptors(struct client *client)
{
	/* All eventfds have one inode. If the program has closed the socket, assume this too. */
	if (uroce_descriptor_is_ours(&client->socket))
		uroce_descriptor_close(&client->wake);
	uroce_descriptor_close(&client->socket);
}

/*
 * A child closes the connections, which would keep its parent's QPs alive after the parent's death.
 * It may not post or poll either, since it shares the rings and would take the parent's entries.
 */
static void
after_fork_in_child(void)
{
	UROCE_NO_CANCEL;
	struct client *client;

	LIST_FOREACH(client, &clients, link) {
		struct ibv_context *context = client->context;

		close_descriptors(client);
		client->gone = true;
		if (context == NULL)
			continue;
		pthread_cond_init(&uroce_user_context(context)->acknowledged, NULL);
		uroce_data_path_disable(context);
	}
	after_fork();
}

__attribute__((constructor)) static void
watch_forks(void)
{
	pthread_atfork(before_fork, after_fork, after_fork_in_child);
}

static void
unmap_arenas(struct client *client, uint64_t indexes)
{
	for (; indexes != 0; indexes &= indexes - 1) {
		uint32_t index = __builtin_ctzll(indexes);

		if (client->arenas[index].base != NULL)
			munmap(client->arenas[index].base, client->arenas[index].size);
		client->arenas[index].base = NULL;
	}
}

static bool
exchange(struct client *client, const struct uroce_command *command,
	 struct uroce_command_reply_message *message)
{
	struct uroce_fds fds;
	bool mapped = true;

	if (!uroce_message_send(client->socket.fd, command, sizeof(*command), NULL))
		return false;
	uroce_spin_start(&client->spin);
	while (uroce_spin_again(&client->spin) &&
	       poll(&(struct pollfd){client->socket.fd, POLLIN, 0}, 1, 0) == 0)
		;
	if (!uroce_message_receive(client->socket.fd, message, sizeof(*message), &fds))
		return false;
	if (message->reply.fd >= 0)
		message->reply.fd = fds.fd[--fds.count];
	for (uint32_t i = 0; mapped && i < message->arena_count; i++) {
		void *base = mmap(NULL, message->arena_sizes[i], PROT_READ | PROT_WRITE, MAP_SHARED,
				  fds.fd[i], 0);

		mapped = base != MAP_FAILED;
		if (mapped) {
			client->arenas[message->arena_indexes[i]].base = base;
			client->arenas[message->arena_indexes[i]].size = message->arena_sizes[i];
		}
	}
	unmap_arenas(client, message->closed_arenas);
	uroce_fds_close(&fds);
	return mapped;
}

/*
 * How many more descriptors this process can open. A reply whose descriptors did not fit would be
 * lost with the command already executed, so the daemon learns the number beforehand.
 */
static uint8_t
count_spare_fds(const struct client *client, enum uroce_command_op op)
{
	bool may_bring_any = op == UROCE_CMD_OPEN || op == UROCE_CMD_CREATE_QP ||
			     op == UROCE_CMD_CREATE_CHANNEL || op == UROCE_CMD_SHARE ||
			     op == UROCE_CMD_CREATE_CQ || op == UROCE_CMD_RESIZE_CQ ||
			     op == UROCE_CMD_CREATE_SRQ;
	struct uroce_fds trial = {0};
	uint8_t count;

	while (may_bring_any && trial.count < UROCE_MESSAGE_FDS &&
	       (trial.fd[trial.count] = fcntl(client->socket.fd, F_DUPFD_CLOEXEC, 0)) >= 0)
		trial.count++;
	count = trial.count;
	uroce_fds_close(&trial);
	return count;
}

static bool
has_socket(struct client *client)
{
	if (!client->gone && !uroce_descriptor_is_ours(&client->socket))
		client->gone = true;
	return !client->gone;
}

bool
uroce_ipc_backend_is_connected(struct uroce_backend *ipc)
{
	return ipc->pid == uroce_getpid() && has_socket((struct client *)ipc);
}

/* The device's objects are gone or are the parent's, so freeing our side succeeds. */
void
uroce_ipc_backend_refuse(const struct uroce_backend *ipc, const struct uroce_command *command,
			 struct uroce_reply *reply)
{
	*reply = (struct uroce_reply){.error = uroce_command_frees(command) ? 0 : EIO, .fd = -1};
	snprintf(reply->reason, sizeof(reply->reason), "%s",
		 ipc->pid != uroce_getpid() ? UROCE_REASON_INHERITED
		 : uroce_descriptor_is_ours(&((const struct client *)ipc)->socket)
			 ? UROCE_REASON_DAEMON_LOST
			 : "the program has closed the context's descriptors: open another");
}

/* The caller has disabled cancellation. */
static void
execute(struct uroce_backend *backend, const struct uroce_command *command,
	struct uroce_reply *reply)
{
	struct client *client = (struct client *)backend;
	struct uroce_command_reply_message message;
	bool replied = false;

	if (uroce_ipc_backend_is_connected(backend)) {
		struct uroce_command sent = *command;

		pthread_mutex_lock(&client->call_lock);
		sent.spare_fds = count_spare_fds(client, command->op);
		replied = !client->gone && exchange(client, &sent, &message);
		if (!replied && has_socket(client)) {
			shutdown(client->socket.fd, SHUT_RDWR);
			client->gone = true;
		}
		pthread_mutex_unlock(&client->call_lock);
	}
	if (replied)
		*reply = message.reply;
	else
		uroce_ipc_backend_refuse(backend, command, reply);
}

static void *
map_arena(struct uroce_backend *backend, uint32_t arena)
{
	return ((struct client *)backend)->arenas[arena].base;
}

static void
wake_daemon(struct uroce_backend *backend)
{
	struct client *client = (struct client *)backend;
	uint32_t lane = uroce_user_context(client->context)->port.lane;

	/* Pairs with the daemon's fence between setting `asleep` and its last look at doorbells. */
	atomic_thread_fence(memory_order_seq_cst);
	if (atomic_load_explicit(&client->status->asleep[lane], memory_order_relaxed) &&
	    has_socket(client)) {
		UROCE_NO_CANCEL;

		if (uroce_descriptor_is_ours(&client->wake))
			eventfd_write(client->wake.fd, 1);
		else
			client->gone = true;
	}
}

static bool
is_alive(struct uroce_backend *backend)
{
	UROCE_NO_CANCEL;
	struct client *client = (struct client *)backend;

	if (has_socket(client) && poll(&(struct pollfd){client->socket.fd, POLLRDHUP, 0}, 1, 0) > 0)
		client->gone = true;
	return !client->gone;
}

static enum uroce_idle
idle(struct uroce_backend *backend)
{
	static _Thread_local unsigned int polls;
	struct client *client = (struct client *)backend;

	/* The daemon may be waiting for this very CPU. */
	if (client->status->shares_cpus)
		sched_yield();
	if (++polls % IDLE_POLLS_PER_CHECK == 0 ? is_alive(backend) : !client->gone)
		return UROCE_IDLE_EMPTY;
	return UROCE_IDLE_GONE;
}

static void
close_client(struct uroce_backend *backend)
{
	struct client *client = (struct client *)backend;

	pthread_mutex_lock(&clients_lock);
	LIST_REMOVE(client, link);
	close_descriptors(client);
	pthread_mutex_unlock(&clients_lock);
	unmap_arenas(client, UINT64_MAX);
	if (client->status != MAP_FAILED)
		munmap((void *)client->status, sizeof(*client->status));
	munmap(client->guard, GUARD_SIZE);
	free(client);
}

static bool
map_guard(struct client *client, struct uroce_handshake *handshake)
{
	uint64_t page = sysconf(_SC_PAGESIZE);

	if (getrandom(&handshake->nonce, sizeof(handshake->nonce), 0) < 0)
		return false;
	client->guard =
		mmap((void *)(uintptr_t)((GUARD_BASE + handshake->nonce % GUARD_BASE) & -page),
		     GUARD_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (client->guard == MAP_FAILED)
		return false;
	*client->guard = handshake->nonce;
	handshake->nonce_at = (uintptr_t)client->guard;
	return true;
}

/*
 * A process that has changed its user is not dumpable, and so cannot open its own memory. With
 * `for_a_moment`, it is dumpable for the length of that one call.
 */
static int
connect_with_memory(struct client *client, struct uroce_handshake *handshake, struct uroce_fds *fds,
		    bool for_a_moment)
{
	struct uroce_fds memory;
	int socket, error;

	if (for_a_moment)
		prctl(PR_SET_DUMPABLE, true);
	memory.fd[0] = open("/proc/thread-self/mem", O_RDWR | O_CLOEXEC);
	if (for_a_moment)
		prctl(PR_SET_DUMPABLE, false);
	memory.count = memory.fd[0] >= 0;
	socket = uroce_ipc_connect(handshake, &memory, fds, &client->offer);
	error = errno;
	uroce_fds_close(&memory);
	errno = error;
	return socket;
}

/* Called under `clients_lock`, so that a child of fork() has no socket that the list lacks. */
static bool
connect_client(struct client *client, struct uroce_handshake *handshake)
{
	struct uroce_fds fds;
	int socket = connect_with_memory(client, handshake, &fds, false);

	if (socket < 0 && errno == EPERM && prctl(PR_GET_DUMPABLE) != 1 && !getauxval(AT_SECURE))
		socket = connect_with_memory(client, handshake, &fds, true);
	if (socket < 0)
		return false;
	client->backend = (struct uroce_backend){
		.call = execute,
		.map = map_arena,
		.wake = wake_daemon,
		.close = close_client,
		.is_alive = is_alive,
		.idle = idle,
		.pid = uroce_getpid(),
	};
	client->socket = uroce_descriptor_adopt(socket);
	client->wake = uroce_descriptor_adopt(fds.fd[0]);
	client->status = mmap(NULL, sizeof(*client->status), PROT_READ, MAP_SHARED, fds.fd[1], 0);
	close(fds.fd[1]);
	pthread_mutex_init(&client->call_lock, NULL);
	LIST_INSERT_HEAD(&clients, client, link);
	return true;
}

struct uroce_backend *
uroce_ipc_backend_open(uint32_t device, enum uroce_engine_home home, bool only_looks)
{
	UROCE_NO_CANCEL;
	struct uroce_handshake handshake = {.may_name_tracer = !only_looks,
					    .home = home,
					    .device = device,
					    .run = only_looks ? 0 : uroce_ipc_current_run()};
	struct client *client = calloc(1, sizeof(*client));
	bool connected;

	if (client == NULL || !map_guard(client, &handshake)) {
		free(client);
		return uroce_fail_null(errno, "cannot prepare a context: %s", strerror(errno));
	}
	pthread_mutex_lock(&clients_lock);
	connected = connect_client(client, &handshake);
	pthread_mutex_unlock(&clients_lock);
	if (!connected) {
		munmap(client->guard, GUARD_SIZE);
		free(client);
		return NULL;
	}
	if (client->status == MAP_FAILED) {
		close_client(&client->backend);
		return uroce_fail_null(ENOMEM, "cannot map the daemon's status page");
	}
	return &client->backend;
}

const struct uroce_device_offer *
uroce_ipc_backend_offer(const struct uroce_backend *ipc)
{
	return &((const struct client *)ipc)->offer;
}

struct ibv_context *
uroce_ipc_open_context(struct uroce_backend *ipc, struct uroce_backend *backend)
{
	struct ibv_context *context = uroce_open_backend(backend);

	if (context != NULL) {
		pthread_mutex_lock(&clients_lock);
		((struct client *)ipc)->context = context;
		pthread_mutex_unlock(&clients_lock);
	}
	return context;
}

int
uroce_ipc_identify(uint32_t device, struct uroce_device_identity *identity)
{
	UROCE_NO_CANCEL;
	enum uroce_engine_home home;
	struct ibv_context *context;
	struct uroce_backend *ipc;

	if (uroce_engine_home_from_environment(&home) != 0 ||
	    (ipc = uroce_ipc_backend_open(device, home, true)) == NULL ||
	    (context = uroce_ipc_open_context(ipc, ipc)) == NULL)
		return errno;
	identity->guid = uroce_user_context(context)->port.guid;
	identity->offer = *uroce_ipc_backend_offer(ipc);
	uroce_close_device(context);
	return 0;
}
