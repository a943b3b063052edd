/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A context's commands. An lcore must not block, so each command runs in three steps. The control
 * thread prepares whatever needs a system call. The lcore runs the command. The control thread then
 * frees what the command has released.
 *
 * Only the command itself finds out whether it needs a new arena. If it does, it fails, the control
 * thread maps one, and the command runs again.
 */
#include <unistd.h>

#include "daemon/lanes.h"
#include "host/event_socket.h"
#include "host/memfd.h"

/*
 * One context's event queues may take a quarter of the daemon's descriptors. All contexts together
 * must leave an eighth of them for new connections.
 */
#define CHANNELS_DIVISOR 4
#define RESERVED_DIVISOR 8
#define MAX_BLOCK_SIZE (UINT64_C(64) << 30)
#define QPS_IN_A_STEP 128

static struct uroce_client *
client_of(struct uroce_process *process)
{
	return UROCE_CONTAINER_OF(process, struct uroce_client, process);
}

static void *
arena_open(struct uroce_process *process, uint32_t index, uint64_t size)
{
	struct uroce_client *client = client_of(process);
	struct uroce_prepared *prepared = &client->prepared;
	void *arena = prepared->arena;

	if (arena == NULL || prepared->arena_size != size) {
		process->will_retry = arena == NULL;
		prepared->arena_size = arena == NULL ? size : prepared->arena_size;
		return uroce_fail_null(ENOMEM, "no memory for another ring");
	}
	client->reply_message.arena_indexes[client->fds.count] = index;
	client->reply_message.arena_sizes[client->fds.count] = size;
	client->fds.fd[client->fds.count++] = prepared->arena_fd;
	prepared->arena = NULL;
	return arena;
}

static void
arena_close(struct uroce_process *process, uint32_t index, void *arena, uint64_t size)
{
	struct uroce_client *client = client_of(process);
	struct uroce_prepared *prepared = &client->prepared;

	client->reply_message.closed_arenas |= UINT64_C(1) << index;
	prepared->unmap[prepared->unmap_count++] = (struct uroce_mapping){arena, size};
}

static int
socket_open(struct uroce_process *process, int32_t *fd)
{
	struct uroce_prepared *prepared = &client_of(process)->prepared;
	int socket = prepared->socket;

	*fd = prepared->program_socket;
	prepared->socket = prepared->program_socket = -1;
	return socket;
}

static void
close_socket(struct uroce_client *client, int *socket)
{
	if (*socket < 0)
		return;
	close(*socket);
	*socket = -1;
	client->sockets--;
	uroce_quota_give(client->process.quota, UROCE_RES_DESCRIPTORS, 1);
}

/*
 * This only notes the socket, for the control thread to close. A command on an lcore releases at
 * most one. Closing a context releases many, but that runs on the control thread.
 */
static void
socket_close(struct uroce_process *process, int socket)
{
	struct uroce_client *client = client_of(process);

	close_socket(client, &client->prepared.closed_socket);
	client->prepared.closed_socket = socket;
}

static int
resolve(struct uroce_process *process, const struct ibv_ah_attr *attr, struct uroce_path *path)
{
	*path = client_of(process)->prepared.path;
	return uroce_failure_raise(&client_of(process)->prepared.no_path);
}

const struct uroce_process_ops uroce_client_process_ops = {
	arena_open, arena_close, socket_open, uroce_event_socket_signal, socket_close, resolve};

/*
 * Maps memory to share with the client, and charges its user. Returns NULL, with a reason, if it
 * fails.
 */
static void *
map_for(struct uroce_client *client, enum uroce_resource resource, uint64_t size, int *fd)
{
	unsigned int needed = client->fds.count + 1 + (client->prepared.socket >= 0);
	void *memory;

	if (needed > UROCE_MIN(client->command.spare_fds, UROCE_MESSAGE_FDS))
		return uroce_fail_null(EMFILE, UROCE_REASON_NO_DESCRIPTOR);
	if (uroce_quota_take(client->process.quota, resource, size) != 0)
		return NULL;
	memory = uroce_memfd_create(size, true, fd);
	if (memory != NULL)
		return memory;
	*fd = -1;
	uroce_quota_give(client->process.quota, resource, size);
	if (errno == EMFILE)
		return uroce_fail_null(EMFILE, UROCE_OUT_OF_DESCRIPTORS);
	return uroce_fail_null(ENOMEM, "the daemon cannot map %" PRIu64 " bytes: %s", size,
			       errno == EFBIG
				       ? "that is above its 'ulimit -f'. A daemon that 'uroce "
					 "run' starts keeps the first run's hard limits"
				       : strerror(errno));
}

static void
unmap_for(struct uroce_client *client, enum uroce_resource resource, void *base, uint64_t size)
{
	uroce_background_unmap(base, size);
	uroce_quota_give(client->process.quota, resource, size);
}

static int
prepare_socket(struct uroce_client *client)
{
	struct uroce_prepared *prepared = &client->prepared;
	int limit = client->daemon->descriptor_limit;

	if (client->command.spare_fds == 0)
		return uroce_fail(EMFILE, UROCE_REASON_NO_DESCRIPTOR);
	if (client->sockets > (unsigned int)limit / CHANNELS_DIVISOR)
		return uroce_fail(EMFILE,
				  "the limit of %d channels in a context is reached: raise "
				  "the daemon's 'ulimit -n'",
				  limit / CHANNELS_DIVISOR);
	if (uroce_quota_take(client->process.quota, UROCE_RES_DESCRIPTORS, 1) != 0)
		return EMFILE;
	prepared->socket = uroce_event_socket_open(&prepared->program_socket);
	if (prepared->socket < 0) {
		uroce_quota_give(client->process.quota, UROCE_RES_DESCRIPTORS, 1);
		return uroce_fail(EMFILE, UROCE_OUT_OF_DESCRIPTORS);
	}
	/*
	 * The kernel gives out the lowest free descriptor, so a high one means that few are left.
	 */
	if (client->sockets++ != 0 && prepared->socket >= limit - limit / RESERVED_DIVISOR)
		return uroce_fail(EMFILE, UROCE_OUT_OF_DESCRIPTORS);
	return 0;
}

static int
prepare(struct uroce_client *client)
{
	const struct uroce_command *command = &client->command;
	struct uroce_prepared *prepared = &client->prepared;
	bool has_av = command->op == UROCE_CMD_MODIFY_QP && (command->modify.mask & IBV_QP_AV);

	/* A failure to resolve is kept. The command reports it only if its other checks pass. */
	if (has_av || command->op == UROCE_CMD_CREATE_AH)
		uroce_failure_keep(
			&prepared->no_path,
			uroce_route_resolve(client->device->conf,
					    has_av ? &command->modify.attr.ah_attr : &command->ah,
					    &prepared->path));
	if (command->op == UROCE_CMD_OPEN || command->op == UROCE_CMD_CREATE_CHANNEL)
		return prepare_socket(client);
	return 0;
}

static void
release_prepared(struct uroce_client *client)
{
	struct uroce_prepared *prepared = &client->prepared;

	if (prepared->arena != NULL) {
		unmap_for(client, UROCE_RES_RING_BYTES, prepared->arena, prepared->arena_size);
		close(prepared->arena_fd);
		prepared->arena = NULL;
	}
	if (prepared->socket >= 0)
		close(prepared->program_socket);
	close_socket(client, &prepared->socket);
	close_socket(client, &prepared->closed_socket);
	while (prepared->unmap_count > 0) {
		const struct uroce_mapping *mapping = &prepared->unmap[--prepared->unmap_count];

		unmap_for(client, UROCE_RES_RING_BYTES, mapping->base, mapping->size);
	}
}

/* The part of a command that runs on its lcore, and its outcome. */
struct step {
	struct uroce_client *client;
	enum uroce_progress progress;
	struct uroce_shared_block block; /* the one to add, or the one removed */
};

static bool
is_ready(struct step *step)
{
	struct uroce_process *process = &step->client->process;

	step->progress = uroce_context_is_suspended(process) ? UROCE_SUSPENDED
			 : uroce_lane_is_ready_for(process)  ? UROCE_FINISHED
							     : UROCE_BUSY;
	return step->progress == UROCE_FINISHED;
}

static void
execute(struct uroce_loop *loop, void *arg)
{
	struct uroce_client *client = ((struct step *)arg)->client;

	if (is_ready(arg))
		uroce_lane_execute(loop->lane, &client->process, &client->command,
				   &client->reply_message.reply);
}

/* Returns 0, or the errno of what could not be prepared. */
static int
run_on_lcore(struct step *step)
{
	struct uroce_client *client = step->client;
	struct uroce_prepared *prepared = &client->prepared;
	int error = prepare(client);

	while (error == 0) {
		client->process.will_retry = false;
		uroce_lcore_call(client->lcore, execute, step);
		if (!client->process.will_retry)
			break;
		prepared->arena = map_for(client, UROCE_RES_RING_BYTES, prepared->arena_size,
					  &prepared->arena_fd);
		error = prepared->arena == NULL ? errno : 0;
	}
	return error;
}

static void
add_block(struct uroce_loop *loop, void *arg)
{
	struct step *step = arg;
	struct uroce_foreign_mem *mem = &step->client->mem;

	if (is_ready(step)) {
		mem->blocks[mem->block_count++] = step->block;
		mem->mem.is_mapped = true;
	}
}

static int
share_block(struct step *step)
{
	struct uroce_client *client = step->client;
	uint64_t addr = client->command.region.addr, size = client->command.region.length;
	int32_t *fd = &client->reply_message.reply.fd;

	if (client->mem.block_count == UROCE_SHARED_BLOCKS || size > MAX_BLOCK_SIZE ||
	    addr % sizeof(uint64_t) != 0)
		return uroce_fail(ENOMEM,
				  "a context has at most %d shared blocks, each of up to %d GiB",
				  UROCE_SHARED_BLOCKS, (int)(MAX_BLOCK_SIZE >> 30));
	step->block = (struct uroce_shared_block){
		addr, size, map_for(client, UROCE_RES_SHARED_BYTES, size, fd)};
	if (step->block.mapped == NULL)
		return errno;
	uroce_lcore_call(client->lcore, add_block, step);
	if (step->progress != UROCE_FINISHED) {
		unmap_for(client, UROCE_RES_SHARED_BYTES, step->block.mapped, size);
		close(*fd);
	}
	return 0;
}

static void
remove_block(struct uroce_loop *loop, void *arg)
{
	struct step *step = arg;
	struct uroce_foreign_mem *mem = &step->client->mem;

	for (unsigned int i = is_ready(step) ? mem->block_count : 0; i-- > 0;) {
		if (mem->blocks[i].addr == step->client->command.region.addr) {
			step->block = mem->blocks[i];
			mem->blocks[i] = mem->blocks[--mem->block_count];
			return;
		}
	}
}

static void
unshare_block(struct step *step)
{
	uroce_lcore_call(step->client->lcore, remove_block, step);
	if (step->block.mapped != NULL)
		unmap_for(step->client, UROCE_RES_SHARED_BYTES, step->block.mapped,
			  step->block.size);
}

void
uroce_command_unshare_all(struct uroce_client *client)
{
	while (client->mem.block_count > 0) {
		const struct uroce_shared_block *block =
			&client->mem.blocks[--client->mem.block_count];

		unmap_for(client, UROCE_RES_SHARED_BYTES, block->mapped, block->size);
	}
}

static void
leave_lane(struct uroce_loop *loop, void *arg)
{
	struct step *step = arg;
	struct uroce_process *process = &step->client->process;

	if (uroce_context_is_suspended(process))
		step->progress = UROCE_SUSPENDED;
	else if (!uroce_context_leave_lane(process, QPS_IN_A_STEP))
		step->progress = UROCE_IN_PROGRESS;
}

static void
close_context(struct step *step)
{
	uroce_lcore_call(step->client->lcore, leave_lane, step);
	if (step->progress == UROCE_FINISHED)
		uroce_context_free(&step->client->process);
}

/* The daemon cannot reach the memory of a context whose engine is in its program. */
static bool
needs_memory(uint32_t op)
{
	return op == UROCE_CMD_CREATE_PD || op == UROCE_CMD_CREATE_XRCD || op == UROCE_CMD_SHARE;
}

static void
add_lanes_counter(const struct uroce_client *client, struct uroce_reply *reply)
{
	struct uroce_counters counters = {0};

	uroce_lanes_add_counters(client->port->lanes, client->tenant->index, &counters,
				 &(uint32_t){0});
#define MATCH(name, help) \
	if (strncmp(client->command.counter, #name, sizeof(client->command.counter)) == 0) \
		reply->counter += counters.name;
	UROCE_COUNTERS(MATCH)
#undef MATCH
}

/* A request that nobody has accepted does not count. */
static bool
makes_connection(const struct uroce_command *command)
{
	return command->op == UROCE_CMD_CM && (command->cm.action == UROCE_CM_DO_ACCEPT ||
					       command->cm.action == UROCE_CM_DO_ESTABLISH);
}

enum uroce_progress
uroce_command_run(struct uroce_client *client)
{
	struct uroce_reply *reply = &client->reply_message.reply;
	bool is_open = client->process.context != NULL;
	struct step step = {client, UROCE_FINISHED};
	uint32_t op = client->command.op;
	int error = 0;

	if (is_open && uroce_gsi_execute(&client->process, &client->command, reply)) {
		client->activity.had_traffic |= makes_connection(&client->command);
		return UROCE_FINISHED;
	}
	uroce_reply_begin(reply);
	if (client->is_in_program && needs_memory(op))
		error = uroce_fail(EINVAL, "command %u is for the engine in the program", op);
	else if (is_open && op == UROCE_CMD_CLOSE)
		close_context(&step);
	else if (is_open && (op == UROCE_CMD_CLAIM_XRC_FILE || op == UROCE_CMD_RELEASE_XRC_FILE))
		error = uroce_xrc_file_command(client);
	else if (is_open && op == UROCE_CMD_SHARE)
		error = share_block(&step);
	else if (is_open && op == UROCE_CMD_UNSHARE)
		unshare_block(&step);
	else
		error = run_on_lcore(&step);
	if (error != 0)
		uroce_reply_end(reply, error);
	if (op == UROCE_CMD_QUERY_COUNTER && reply->error == 0 && client->port->lanes != NULL)
		add_lanes_counter(client, reply);
	release_prepared(client);
	return step.progress;
}
