/* SPDX-License-Identifier: BSD-3-Clause */

#include "engine/client.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "engine/monitor.h"
#include "host/memfd.h"
#include "host/sink.h"

/* What one connection may take of what all share. */
#define QP_QUOTA 32768
#define ARENA_QUOTA (UINT64_C(1) << 30)
/* Of the daemon's descriptors: what one context's channels may take, and what all must leave. */
#define CHANNELS_SHARE 4
#define RESERVED_SHARE 8
#define OUT_OF_DESCRIPTORS "the daemon has no descriptor to spare: raise its 'ulimit -n'"
#define SHARE_LIMIT (UINT64_C(64) << 30)

/* No command makes more than two rings. */
static void *
arena_open(struct uroce_host *host, uint32_t index, uint64_t size)
{
	struct uroce_client *client = (struct uroce_client *)host;
	void *arena = NULL;

	if (client->arena_bytes + size <= ARENA_QUOTA)
		arena = uroce_memfd_create(size, true, &client->fds.fd[client->fds.count]);
	if (arena != NULL) {
		client->answer.arena_sizes[client->fds.count++] = size;
		client->arena_bytes += size;
	}
	return arena;
}

static struct uroce_event_sink *
sink_open(struct uroce_host *host, int32_t *fd)
{
	struct uroce_client *client = (struct uroce_client *)host;
	int limit = client->daemon->descriptor_limit;
	struct uroce_event_sink *sink;

	if (client->sinks > (unsigned int)limit / CHANNELS_SHARE)
		return uroce_fail_null(EMFILE,
				       "the limit of %d channels in a context is reached: raise "
				       "the daemon's 'ulimit -n'",
				       limit / CHANNELS_SHARE);
	sink = uroce_pipe_sink_open(host, fd);
	/* Descriptors are given lowest first, so a high one means that few are left. */
	if (sink != NULL && client->sinks != 0 && *fd >= limit - limit / RESERVED_SHARE) {
		uroce_pipe_sink_close(host, sink);
		close(*fd);
		*fd = -1;
		return uroce_fail_null(EMFILE, OUT_OF_DESCRIPTORS);
	}
	client->sinks += sink != NULL;
	return sink;
}

static void
sink_close(struct uroce_host *host, struct uroce_event_sink *sink)
{
	((struct uroce_client *)host)->sinks--;
	uroce_pipe_sink_close(host, sink);
}

static void
arena_close(struct uroce_host *host, void *arena, uint64_t size)
{
	munmap(arena, size);
}

static int
share(struct uroce_client *client, uint64_t addr, uint64_t size, int32_t *fd)
{
	struct uroce_foreign_mem *mem = &client->mem;
	uint8_t *here;

	if (mem->share_count == UROCE_FOREIGN_SHARES || size > SHARE_LIMIT ||
	    addr % sizeof(uint64_t) != 0)
		return uroce_fail(ENOMEM,
				  "a context has at most %d shared blocks, each of up to %d GiB",
				  UROCE_FOREIGN_SHARES, (int)(SHARE_LIMIT >> 30));
	here = uroce_memfd_create(size, true, fd);
	if (here == NULL) {
		*fd = -1;
		return uroce_fail(ENOMEM, "the daemon cannot map the block: %s", strerror(errno));
	}
	mem->shares[mem->share_count++] = (struct uroce_share){addr, size, here};
	return 0;
}

static void
unshare_block(struct uroce_foreign_mem *mem, uint64_t addr)
{
	for (unsigned int i = mem->share_count; i-- > 0;) {
		if (mem->shares[i].addr == addr) {
			munmap(mem->shares[i].here, mem->shares[i].size);
			mem->shares[i] = mem->shares[--mem->share_count];
		}
	}
}

static int
change_shares(struct uroce_host *host, const struct uroce_command *command, int32_t *fd)
{
	struct uroce_client *client = (struct uroce_client *)host;

	if (command->op == UROCE_CMD_SHARE)
		return share(client, command->region.addr, command->region.length, fd);
	unshare_block(&client->mem, command->region.addr);
	return 0;
}

void
uroce_client_accept(struct uroce_daemon *daemon, int socket)
{
	struct uroce_client *client = calloc(1, sizeof(*client));
	struct ucred peer;

	if (client == NULL || epoll_ctl(daemon->epoll, EPOLL_CTL_ADD, socket,
					&(struct epoll_event){EPOLLIN, {client}}) != 0) {
		free(client);
		close(socket);
		return;
	}
	client->host = (struct uroce_host){&client->mem.mem,
					   arena_open,
					   arena_close,
					   sink_open,
					   sink_close,
					   change_shares,
					   .holds_first_lane = true,
					   QP_QUOTA};
	if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) != 0)
		peer = (struct ucred){.uid = (uid_t)-1};
	client->host.pid = peer.pid;
	client->host.uid = peer.uid;
	client->daemon = daemon;
	client->socket = socket;
	client->wake_fd = client->mem.fd = -1;
	LIST_INSERT_HEAD(&daemon->clients, client, link);
	daemon->client_count++;
}

void
uroce_client_turn_away(int socket)
{
	const struct uroce_welcome welcome = {EMFILE, OUT_OF_DESCRIPTORS};

	uroce_message_send(socket, &welcome, sizeof(welcome), NULL);
	close(socket);
}

/* The port has the highest loss that any lease asks for. */
static void
apply_loss(struct uroce_daemon *daemon)
{
	const struct uroce_client *client;
	double loss = 0;

	LIST_FOREACH(client, &daemon->clients, link)
		loss = UROCE_MAX(loss, client->loss);
	daemon->engine->workers[0].impairment.faults.loss = loss;
	daemon->engine->impaired = loss > 0;
}

static int
start_capture(struct uroce_client *client, struct uroce_fds *fds)
{
	struct uroce_daemon *daemon = client->daemon;
	struct stat status;
	FILE *file;

	if (!uroce_is_operator(client->host.uid))
		return uroce_fail(EPERM, UROCE_NOT_AN_OPERATOR);
	if (daemon->capturing != NULL)
		return uroce_fail(
			EBUSY,
			"another program's --pcap already records all of this daemon's packets");
	/* A write to anything else could block every client. */
	if (fstat(fds->fd[0], &status) != 0 || !S_ISREG(status.st_mode) ||
	    ftruncate(fds->fd[0], 0) != 0 || (file = fdopen(fds->fd[0], "w")) == NULL)
		return uroce_fail(EINVAL, "--pcap needs a regular file that can be written");
	fds->count = 0;
	daemon->engine->pcap = uroce_pcap_file_open(file);
	if (daemon->engine->pcap == NULL)
		return errno;
	daemon->capturing = client;
	return 0;
}

static int
admit_lease(struct uroce_client *client, const struct uroce_hello *hello, struct uroce_fds *fds)
{
	int error;

	if (client->daemon->engine->worker_count > 1 && (fds->count != 0 || hello->loss > 0))
		return uroce_fail(EOPNOTSUPP, "--loss and --pcap need a daemon on one lcore");
	error = fds->count != 0 ? start_capture(client, fds) : 0;
	if (error != 0)
		return error;
	client->kind = UROCE_CLIENT_LEASE;
	client->loss = hello->loss;
	if (client->loss > 0)
		apply_loss(client->daemon);
	return 0;
}

/* A process's contexts share an lcore, and a new process gets the one with the fewest. */
static struct uroce_worker *
choose_worker(const struct uroce_daemon *daemon, pid_t pid)
{
	unsigned int load[UROCE_MAX_LANES] = {0}, lightest = 0;
	const struct uroce_client *other;

	LIST_FOREACH(other, &daemon->clients, link) {
		if (other->kind != UROCE_CLIENT_CONTEXT)
			continue;
		if (other->host.pid == pid)
			return other->worker;
		load[other->worker->index]++;
	}
	for (unsigned int i = 1; i < daemon->engine->worker_count; i++)
		if (load[i] < load[lightest])
			lightest = i;
	return &daemon->engine->workers[lightest];
}

static int
admit_context(struct uroce_client *client, const struct uroce_hello *hello, struct uroce_fds *fds)
{
	/* Another user could get a process id to name a process that is not theirs. */
	pid_t pid = client->host.uid == geteuid() ? client->host.pid : 0;
	struct statfs system;
	int memory = -1;

	if (fds->count != 0 && fstatfs(fds->fd[0], &system) == 0 &&
	    system.f_type == PROC_SUPER_MAGIC)
		memory = fds->fd[--fds->count];
	client->worker = choose_worker(client->daemon, client->host.pid);
	if (uroce_foreign_init(&client->mem, pid, memory, hello->nonce_at, hello->nonce) != 0)
		return EPERM;
	/* Edge-triggered, so that it need never be read. */
	client->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (client->wake_fd < 0 || epoll_ctl(client->daemon->epoll, EPOLL_CTL_ADD, client->wake_fd,
					     &(struct epoll_event){EPOLLIN | EPOLLET, {NULL}}) != 0)
		return uroce_fail(EMFILE, OUT_OF_DESCRIPTORS);
	client->kind = UROCE_CLIENT_CONTEXT;
	return 0;
}

static int
admit_monitor(struct uroce_client *client, const struct uroce_hello *hello, struct uroce_fds *fds)
{
	client->kind = UROCE_CLIENT_MONITOR;
	return uroce_monitor_adopt(client->daemon->engine->monitor, client->socket);
}

static bool
serve_hello(struct uroce_client *client)
{
	static int (*const admit[])(struct uroce_client *, const struct uroce_hello *,
				    struct uroce_fds *) = {
		[UROCE_HELLO_CONTEXT] = admit_context,
		[UROCE_HELLO_LEASE] = admit_lease,
		[UROCE_HELLO_MONITOR] = admit_monitor,
	};
	struct uroce_welcome welcome = {0};
	struct uroce_hello hello;
	struct uroce_fds fds;

	bool heard = uroce_message_receive(client->socket, &hello, sizeof(hello), &fds);

	if (!heard && errno != EMFILE)
		return false;
	if (!heard)
		welcome.error = uroce_fail(EMFILE, OUT_OF_DESCRIPTORS);
	else if (strncmp(hello.release, UROCE_VERSION, sizeof(hello.release)) != 0)
		welcome.error = uroce_fail(EPROTO,
					   "the daemon is uroce %s, and the program's library is "
					   "not: restart the daemon",
					   UROCE_VERSION);
	else if (fds.count > 1 || hello.kind > UROCE_HELLO_MONITOR ||
		 !(hello.loss >= 0 && hello.loss <= 1))
		welcome.error = uroce_fail(EPROTO, "the greeting is malformed");
	else if (client->daemon->client_count > UROCE_MAX_CLIENTS)
		welcome.error = uroce_fail(EUSERS, "the daemon has its limit of %d connections",
					   UROCE_MAX_CLIENTS);
	else
		welcome.error = admit[hello.kind](client, &hello, &fds);
	if (welcome.error != 0)
		snprintf(welcome.reason, sizeof(welcome.reason), "%s", uroce_last_error());
	uroce_fds_close(&fds);
	if (client->kind == UROCE_CLIENT_CONTEXT)
		fds = (struct uroce_fds){2, {client->wake_fd, client->daemon->status_fd}};
	return uroce_message_send(client->socket, &welcome, sizeof(welcome), &fds) &&
	       welcome.error == 0 && client->kind != UROCE_CLIENT_MONITOR;
}

static bool
serve_command(struct uroce_client *client)
{
	struct uroce_answer_message *answer = &client->answer;
	struct uroce_command command;
	bool sent;

	if (!uroce_message_receive(client->socket, &command, sizeof(command), NULL))
		return false;
	uroce_worker_call(client->worker, &client->host, &command, &answer->reply);
	answer->arena_count = client->fds.count;
	if (answer->reply.fd >= 0)
		client->fds.fd[client->fds.count++] = answer->reply.fd;
	/* The socket does not block, so a client that never reads is dropped and stalls nobody. */
	sent = uroce_message_send(client->socket, answer, sizeof(*answer), &client->fds);
	uroce_fds_close(&client->fds);
	return sent && client->host.context != NULL;
}

void
uroce_client_serve(struct uroce_client *client)
{
	/* A lease has nothing to say after its hello. */
	if (client->kind == UROCE_CLIENT_LEASE ||
	    !(client->kind == UROCE_CLIENT_NEW ? serve_hello : serve_command)(client))
		uroce_client_drop(client);
}

void
uroce_client_drop(struct uroce_client *client)
{
	struct uroce_daemon *daemon = client->daemon;

	if (client->host.context != NULL)
		uroce_worker_call(client->worker, &client->host,
				  &(struct uroce_command){.op = UROCE_CMD_CLOSE},
				  &client->answer.reply);
	if (daemon->capturing == client) {
		if (uroce_pcap_file_close(daemon->engine->pcap) != 0)
			fprintf(stderr, "uroce serve: %s\n", uroce_last_error());
		daemon->engine->pcap = NULL;
		daemon->capturing = NULL;
	}
	LIST_REMOVE(client, link);
	daemon->client_count--;
	if (client->loss > 0)
		apply_loss(daemon);
	/* The program may still have the eventfd open, which would keep it in the set. */
	if (client->wake_fd >= 0) {
		epoll_ctl(daemon->epoll, EPOLL_CTL_DEL, client->wake_fd, NULL);
		close(client->wake_fd);
	}
	while (client->mem.share_count != 0)
		unshare_block(&client->mem, client->mem.shares[0].addr);
	if (client->mem.fd >= 0)
		close(client->mem.fd);
	/* The monitor may have a copy of the socket. */
	epoll_ctl(daemon->epoll, EPOLL_CTL_DEL, client->socket, NULL);
	close(client->socket);
	free(client);
}
