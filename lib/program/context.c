/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A context whose engine is in the program. It has two halves. Its queues and keys are on the
 * process's own lane. Its connections are in the daemon, which has the device's connection manager,
 * so each command goes to one half or the other. On iWARP the connections are on the lane too.
 */
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "host/event_socket.h"
#include "host/local.h"
#include "program/engine.h"
#include "verbs/cancel.h"
#include "verbs/context.h"
#include "verbs/ipc_client.h"

/* The daemon's handles and arenas are told from the lane's by these. */
#define IN_DAEMON (UINT32_C(1) << 31)
#define DAEMON_ARENAS UROCE_MAX_ARENAS

#define PASSES_FOR_A_COMMAND 8

struct context {
	struct uroce_backend backend;
	struct uroce_program *engine;
	struct uroce_backend *daemon;
	struct uroce_process process;
	void *arenas[UROCE_MAX_ARENAS];
};

static struct context *
context_of(struct uroce_process *process)
{
	return UROCE_CONTAINER_OF(process, struct context, process);
}

static struct uroce_program *
engine_of(const struct uroce_backend *backend)
{
	return ((const struct context *)backend)->engine;
}

static void *
arena_open(struct uroce_process *process, uint32_t index, uint64_t size)
{
	return context_of(process)->arenas[index] = uroce_private_arena(index, size);
}

static void
arena_close(struct uroce_process *process, uint32_t index, void *arena, uint64_t size)
{
	munmap(arena, size);
}

/*
 * A datagram socket that is connected to itself. The device and the program share it, so that a
 * channel takes one descriptor, as on an RNIC.
 */
static int
open_own_socket(void)
{
	int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0), error;
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	socklen_t len = sizeof(address);

	if (fd >= 0 && bind(fd, (void *)&address, sizeof(address.sun_family)) == 0 &&
	    getsockname(fd, (void *)&address, &len) == 0 && connect(fd, (void *)&address, len) == 0)
		return fd;
	error = errno;
	if (fd >= 0)
		close(fd);
	if (error == EMFILE)
		uroce_set_error(error, UROCE_REASON_NO_DESCRIPTOR);
	else
		uroce_set_error(error, "cannot make a socket for events: %s", strerror(error));
	return -1;
}

static int
socket_open(struct uroce_process *process, int32_t *fd)
{
	struct uroce_program_socket *socket = malloc(sizeof(*socket));
	int own = socket != NULL ? open_own_socket() : -1;

	if (own < 0) {
		free(socket);
		return -1;
	}
	socket->process = process;
	socket->descriptor = uroce_descriptor_adopt(own);
	LIST_INSERT_HEAD(&context_of(process)->engine->event_sockets, socket, link);
	return *fd = socket->descriptor.fd;
}

/* Finds the socket, and moves it to the front, where the busy ones are then found at once. */
static struct uroce_program_socket *
find_socket(struct uroce_process *process, int fd)
{
	struct uroce_program *engine = context_of(process)->engine;
	struct uroce_program_socket *socket = LIST_FIRST(&engine->event_sockets);

	while (socket->descriptor.fd != fd || socket->process != process)
		socket = LIST_NEXT(socket, link);
	LIST_REMOVE(socket, link);
	LIST_INSERT_HEAD(&engine->event_sockets, socket, link);
	return socket;
}

static void
socket_signal(struct uroce_process *process, int fd)
{
	UROCE_NO_CANCEL;

	if (uroce_descriptor_is_ours(&find_socket(process, fd)->descriptor))
		uroce_event_socket_signal(process, fd);
	uroce_program_expect_wakeup();
}

static void
socket_close(struct uroce_process *process, int fd)
{
	struct uroce_program_socket *socket = find_socket(process, fd);

	uroce_program_end_socket(socket);
	LIST_REMOVE(socket, link);
	free(socket);
}

static void
catch_up(struct uroce_program *engine)
{
	for (int i = 0; i < PASSES_FOR_A_COMMAND && uroce_program_pass(engine) != 0;)
		i++;
	uroce_program_publish_counters(engine);
}

static void
execute_here(struct context *context, const struct uroce_command *command,
	     struct uroce_reply *reply)
{
	struct uroce_program *engine = context->engine;

	uroce_program_lock(engine);
	/* What was posted or has arrived before the command is handled before it, as on an RNIC. */
	catch_up(engine);
	if (engine->tcp == NULL ||
	    !uroce_tcp_execute(engine->tcp, &context->process, command, reply))
		uroce_lane_execute(engine->lane, &context->process, command, reply);
	uroce_program_pass(engine);
	uroce_program_publish_counters(engine);
	uroce_program_unlock(engine);
}

static void
execute_in_daemon(struct context *context, struct uroce_command command, struct uroce_reply *reply)
{
	command.handle &= ~IN_DAEMON;
	if (command.op == UROCE_CMD_CM)
		command.cm.channel &= ~IN_DAEMON;
	context->daemon->call(context->daemon, &command, reply);
	if (command.op == UROCE_CMD_CREATE_CHANNEL) {
		reply->handle |= IN_DAEMON;
		reply->rings[0].arena += DAEMON_ARENAS;
	}
}

static void
open_halves(struct context *context, const struct uroce_command *command, struct uroce_reply *reply)
{
	execute_in_daemon(context, *command, reply);
	if (reply->error != 0)
		return;
	/* The lane raises all of the asynchronous events. */
	close(reply->fd);
	execute_here(context, command, reply);
}

static void
create_qp(struct context *context, const struct uroce_command *command, struct uroce_reply *reply)
{
	struct uroce_program *engine = context->engine;
	struct uroce_qpn_blocks *own = &engine->qpn_blocks;
	uint32_t block;
	bool needs_block;

	pthread_mutex_lock(&engine->request_lock);
	uroce_program_lock(engine);
	needs_block = uroce_lane_needs_qpns(engine->lane);
	uroce_program_unlock(engine);
	if (needs_block && (block = uroce_program_ask(engine, UROCE_REQUEST_QPNS, 0)) != 0) {
		uroce_program_lock(engine);
		own->blocks[own->count++] = block;
		uroce_program_unlock(engine);
	}
	execute_here(context, command, reply);
	pthread_mutex_unlock(&engine->request_lock);
}

/*
 * For a command that may change whether the lane is in any group. Senders know before it returns.
 */
static void
change_groups(struct context *context, const struct uroce_command *command,
	      struct uroce_reply *reply)
{
	struct uroce_program *engine = context->engine;
	bool wants;

	pthread_mutex_lock(&engine->request_lock);
	execute_here(context, command, reply);
	uroce_program_lock(engine);
	wants = engine->lane->group_count != 0;
	uroce_program_unlock(engine);
	if (wants != engine->wants_multicast)
		uroce_program_ask(engine, UROCE_REQUEST_MULTICAST, wants);
	engine->wants_multicast = wants;
	pthread_mutex_unlock(&engine->request_lock);
}

static bool
is_for_daemon(const struct uroce_program *engine, const struct uroce_command *command)
{
	bool is_for_cm = command->op == UROCE_CMD_CM ||
			 (command->op == UROCE_CMD_CREATE_CHANNEL && command->for_connections);

	return (is_for_cm && engine->tcp == NULL) || command->op == UROCE_CMD_QUERY_COUNTER ||
	       command->op == UROCE_CMD_CLAIM_XRC_FILE ||
	       command->op == UROCE_CMD_RELEASE_XRC_FILE ||
	       ((command->op == UROCE_CMD_DESTROY || command->op == UROCE_CMD_FETCH_EVENTS) &&
		(command->handle & IN_DAEMON));
}

static bool
is_alive(struct uroce_backend *backend)
{
	struct context *context = (struct context *)backend;

	return !context->engine->is_dead && context->daemon->is_alive(context->daemon);
}

static void
execute(struct uroce_backend *backend, const struct uroce_command *command,
	struct uroce_reply *reply)
{
	struct context *context = (struct context *)backend;
	struct uroce_program *engine = context->engine;

	if (engine->is_inherited || !uroce_ipc_backend_is_connected(context->daemon) ||
	    engine->is_dead) {
		if (!engine->is_inherited && uroce_command_frees(command) &&
		    !is_for_daemon(engine, command))
			execute_here(context, command, reply);
		uroce_ipc_backend_refuse(context->daemon, command, reply);
	} else if (is_for_daemon(engine, command)) {
		/* A disconnect must not overtake the last message, nor a counter lag behind it. */
		uroce_program_lock(engine);
		catch_up(engine);
		uroce_program_unlock(engine);
		execute_in_daemon(context, *command, reply);
	} else if (command->op == UROCE_CMD_OPEN) {
		open_halves(context, command, reply);
	} else if (command->op == UROCE_CMD_CREATE_QP) {
		create_qp(context, command, reply);
	} else if (command->op == UROCE_CMD_ATTACH || command->op == UROCE_CMD_DETACH) {
		change_groups(context, command, reply);
	} else if (command->op == UROCE_CMD_CLOSE) {
		change_groups(context, command, reply);
		execute_in_daemon(context, *command, reply);
	} else {
		if (command->op == UROCE_CMD_REGISTER)
			uroce_guard_renew();
		execute_here(context, command, reply);
	}
}

static void *
map_arena(struct uroce_backend *backend, uint32_t arena)
{
	struct context *context = (struct context *)backend;

	return arena < DAEMON_ARENAS ? context->arenas[arena]
				     : context->daemon->map(context->daemon, arena - DAEMON_ARENAS);
}

static void
on_doorbell(struct uroce_backend *backend)
{
	if (uroce_likely(!engine_of(backend)->is_inherited))
		uroce_program_posted(engine_of(backend));
}

static enum uroce_idle
on_empty_cq(struct uroce_backend *backend)
{
	struct uroce_program *engine = engine_of(backend);

	if (uroce_unlikely(atomic_load_explicit(&engine->is_dead, memory_order_relaxed)))
		return UROCE_IDLE_GONE;
	return uroce_program_polled_nothing(engine) ? UROCE_IDLE_WORKED : UROCE_IDLE_EMPTY;
}

static void
on_completions(struct uroce_backend *backend)
{
	if (uroce_likely(!engine_of(backend)->is_inherited))
		uroce_program_polled(engine_of(backend));
}

static void
on_arming(struct uroce_backend *backend)
{
	uroce_program_armed(engine_of(backend));
}

static void
await_event(struct uroce_backend *backend, const _Atomic uint32_t *count, uint32_t value)
{
	uroce_program_await(engine_of(backend), count, value);
}

static void
close_context(struct uroce_backend *backend)
{
	struct context *context = (struct context *)backend;

	uroce_program_put(context->engine);
	context->daemon->close(context->daemon);
	free(context);
}

/* Takes `daemon` over, even if it fails. */
static struct uroce_backend *
create_backend(struct uroce_backend *daemon)
{
	static const struct uroce_process_ops ops = {arena_open, arena_close, socket_open,
						     socket_signal, socket_close};
	struct context *context = malloc(sizeof(*context));
	struct uroce_program *engine = context != NULL
					       ? uroce_program_get(uroce_ipc_backend_offer(daemon))
					       : uroce_fail_null(ENOMEM, "no memory for a context");
	int error = errno;

	if (engine == NULL) {
		daemon->close(daemon);
		free(context);
		errno = error;
		return NULL;
	}
	*context = (struct context){
		.backend = {.call = execute,
			    .map = map_arena,
			    .wake = on_doorbell,
			    .close = close_context,
			    .is_alive = is_alive,
			    .idle = on_empty_cq,
			    .polled = on_completions,
			    .armed = on_arming,
			    .await = await_event,
			    .pid = daemon->pid},
		.engine = engine,
		.daemon = daemon,
		.process = {&engine->guard->mem, &ops, NULL, &engine->quota,
			    UROCE_DAEMON_RING_BYTES, .max_qp = UROCE_DAEMON_QPS},
	};
	return &context->backend;
}

struct ibv_context *
uroce_open_device_named(const char *name)
{
	UROCE_NO_CANCEL;
	struct uroce_backend *daemon, *backend;
	enum uroce_engine_home wanted;
	uint32_t number;

	if (uroce_device_number(name, &number) != 0 ||
	    uroce_engine_home_from_environment(&wanted) != 0 ||
	    (daemon = uroce_ipc_backend_open(number, wanted, false)) == NULL)
		return NULL;
	backend = uroce_ipc_backend_offer(daemon)->is_in_program ? create_backend(daemon) : daemon;
	return backend != NULL ? uroce_ipc_open_context(daemon, backend) : NULL;
}

struct ibv_context *
uroce_open_device(void)
{
	return uroce_open_device_named(UROCE_DEVICE_PREFIX "0");
}
