/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * All that a client of the daemon controls: the bytes of its commands, and those of its rings. It
 * may break itself; it may not reach the engine's memory, or another client's objects.
 */
#include <errno.h>
#include <uroce.h>

#include "queue/doorbell.h"
#include "queue/entry.h"
#include "wire.h"

#define MEMORY 8192
#define MOST_ARENAS_BYTES (8 << 20)
#define REMEMBERED 32
#define ALL_RIGHTS 0x1f

static struct world {
	struct uroce_sim *sim;
	struct uroce_lane *lane;
	struct uroce_process host;
	struct uroce_mem mem;
	uint64_t arena_bytes;
	uint8_t *arenas[UROCE_MAX_ARENAS];
	uint8_t memory[MEMORY]; /* at the client's address 0 */
	/* What replies have given, the latest of each op first in `last`. */
	uint32_t handles[REMEMBERED], handle_count, last[UROCE_CMD_OPS], key;
	struct place {
		struct uroce_ring ring;
		uint32_t handle;
	} places[REMEMBERED];
	uint32_t place_count;
} world;

static bool
reach(const struct uroce_copy *copy)
{
	if (!copy->stream->failed && (copy->addr > MEMORY || copy->len > MEMORY - copy->addr))
		uroce_copy_failed(copy);
	return !copy->stream->failed;
}

static void
write_memory(struct uroce_mem *mem, const struct uroce_copy *copy)
{
	if (reach(copy))
		memcpy(world.memory + copy->addr, copy->bytes, copy->len);
}

static void
read_memory(struct uroce_mem *mem, const struct uroce_copy *copy)
{
	if (reach(copy))
		memcpy(copy->bytes, world.memory + copy->addr, copy->len);
}

static bool
change_word(struct uroce_mem *mem, uint64_t addr, const struct uroce_atomic *atomic,
	    uint64_t *original)
{
	*original = 0;
	return addr <= MEMORY - sizeof(*original);
}

static void
flush_memory(struct uroce_mem *mem)
{
}

static void *
arena_open(struct uroce_process *host, uint32_t index, uint64_t size)
{
	world.arenas[index] = aligned_alloc(UROCE_CACHE_LINE, size);
	REQUIRE(world.arenas[index] != NULL && (world.arena_bytes += size) <= MOST_ARENAS_BYTES);
	return memset(world.arenas[index], 0, size);
}

static void
arena_close(struct uroce_process *host, uint32_t index, void *arena, uint64_t size)
{
	/* A client may go on writing there, but it then reaches only itself. */
	for (uint32_t i = world.place_count; i-- > 0;)
		if ((uint64_t)((uint8_t *)world.places[i].ring.shared - (uint8_t *)arena) < size)
			world.places[i] = world.places[--world.place_count];
	world.arena_bytes -= size;
	free(arena);
}

static int
socket_open(struct uroce_process *host, int32_t *fd)
{
	return 0;
}

static void
socket_signal(struct uroce_process *process, int socket)
{
}

static void
socket_close(struct uroce_process *host, int socket)
{
}

static void
inspect(void *arg, const struct uroce_sim_host *from, const struct uroce_frame *frame)
{
	sound_packet(frame);
}

static void
execute(const struct uroce_command *command)
{
	struct uroce_reply reply;

	uroce_lane_execute(world.lane, &world.host, command, &reply);
	if (world.host.context == NULL)
		REQUIRE(world.place_count == 0 && world.arena_bytes == 0);
	if (reply.error != 0) {
		REQUIRE(reply.reason[0] != '\0');
		return;
	}
	if (reply.handle != 0)
		world.handles[world.handle_count++ % REMEMBERED] = world.last[command->op] =
			reply.handle;
	if (command->op == UROCE_CMD_REGISTER)
		world.key = reply.key;
	for (int i = 0; i < 2; i++)
		if (reply.rings[i].capacity != 0 && world.place_count < REMEMBERED)
			world.places[world.place_count++] =
				(struct place){uroce_ring_view(world.arenas[reply.rings[i].arena],
							       &reply.rings[i]),
					       reply.handle};
}

static void
describe_step(struct uroce_command *command, enum ibv_qp_state state, bool is_datagram)
{
	static const uint32_t masks[][2] = {
		[IBV_QPS_INIT] = {IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
				  IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY},
		[IBV_QPS_RTR] = {IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				 IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER},
		[IBV_QPS_RTS] = {IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
					 IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
				 IBV_QP_SQ_PSN},
		[IBV_QPS_ERR] = {0},
	};

	/* A QP is connected to itself, so that its requests are served. */
	command->modify.mask = IBV_QP_STATE | masks[state][is_datagram];
	command->modify.attr = (struct ibv_qp_attr){
		.qp_state = state,
		.path_mtu = IBV_MTU_256,
		.dest_qp_num = command->handle,
		.qp_access_flags = ALL_RIGHTS & ~IBV_ACCESS_MW_BIND,
		.port_num = 1,
		.ah_attr = {.grh.dgid = world.lane->device->conf.addresses[0].gid,
			    .is_global = 1,
			    .port_num = 1},
		.max_rd_atomic = 2,
		.max_dest_rd_atomic = 2,
		.min_rnr_timer = 12,
		.timeout = 8,
		.retry_cnt = 2,
		.rnr_retry = 2};
}

/* A command that would work, of which `variant` chooses one form. */
static struct uroce_command
sound_command(enum uroce_command_op op, uint32_t handle, uint8_t variant)
{
	static const uint32_t types[] = {IBV_QPT_RC, IBV_QPT_UD, IBV_QPT_UC, IBV_QPT_XRC_SEND,
					 IBV_QPT_XRC_RECV};
	struct uroce_command command = {
		.op = op, .handle = handle, .pd = world.last[UROCE_CMD_CREATE_PD]};
	uint32_t cq = world.last[UROCE_CMD_CREATE_CQ], xrcd = world.last[UROCE_CMD_CREATE_XRCD];
	uint32_t channel = world.last[UROCE_CMD_CREATE_CHANNEL];

	if (op == UROCE_CMD_REGISTER || op == UROCE_CMD_REREGISTER) {
		command.region.length = MEMORY << (variant & 1);
		command.region.access = ALL_RIGHTS;
		command.region.changes = variant >> 1 & 7;
	} else if (op == UROCE_CMD_CREATE_CQ || op == UROCE_CMD_RESIZE_CQ) {
		command.cq.entries = 64 >> (variant & 7) % 7;
		command.cq.channel = variant & 8 ? channel : 0;
	} else if (op >= UROCE_CMD_CREATE_SRQ && op <= UROCE_CMD_QUERY_SRQ) {
		command.srq.attr = (struct ibv_srq_attr){8, 2, variant >> 1 & 3};
		command.srq.xrcd = variant & 1 ? xrcd : 0;
		command.srq.cq = variant & 1 ? cq : 0;
	} else if (op == UROCE_CMD_CREATE_QP) {
		command.qp.cap = (struct ibv_qp_cap){8, 8, 2, 2, 32};
		command.qp.type = types[(variant & 7) % UROCE_DIM(types)];
		command.qp.send_cq = command.qp.recv_cq = cq;
		command.qp.srq = variant & 8 ? world.last[UROCE_CMD_CREATE_SRQ] : 0;
		command.qp.xrcd = xrcd;
		command.qp.masked_atomics = variant & 16;
	} else if (op == UROCE_CMD_MODIFY_QP) {
		describe_step(&command, (variant & 7) % (IBV_QPS_ERR + 1), variant & 8);
	} else if (op == UROCE_CMD_CREATE_AH || op == UROCE_CMD_ATTACH || op == UROCE_CMD_DETACH) {
		union ibv_gid group =
			uroce_gid_from_ipv4((const uint8_t[]){224, 0, 0, variant & 3});

		command.ah = (struct ibv_ah_attr){
			.grh.dgid = variant & 4 ? group : world.lane->device->conf.addresses[0].gid,
			.is_global = 1,
			.port_num = 1};
	} else if (op == UROCE_CMD_CM) {
		command.cm.action = variant & 15;
		command.cm.channel = channel;
	} else {
		command.kind = variant & 7;
	}
	return command;
}

static void
run_sound(enum uroce_command_op op, uint32_t handle, uint8_t variant)
{
	struct uroce_command command = sound_command(op, handle, variant);

	execute(&command);
}

static void
equip_client(void)
{
	static const enum uroce_command_op ops[] = {UROCE_CMD_OPEN,	   UROCE_CMD_CREATE_PD,
						    UROCE_CMD_CREATE_XRCD, UROCE_CMD_CREATE_CHANNEL,
						    UROCE_CMD_CREATE_CQ,   UROCE_CMD_REGISTER,
						    UROCE_CMD_CREATE_AH,   UROCE_CMD_CREATE_SRQ};

	for (size_t i = 0; i < UROCE_DIM(ops); i++)
		run_sound(ops[i], 0, 0);
	for (uint8_t is_datagram = 0; is_datagram < 2; is_datagram++) {
		run_sound(UROCE_CMD_CREATE_QP, 0, is_datagram);
		for (int state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++)
			run_sound(UROCE_CMD_MODIFY_QP, world.last[UROCE_CMD_CREATE_QP],
				  state | is_datagram << 3);
	}
}

static uint32_t
take_handle(struct input *in)
{
	return world
		.handles[take_below(in, REMEMBERED) % UROCE_MIN(world.handle_count, REMEMBERED)];
}

static void
send_command(struct input *in, bool raw)
{
	uint32_t op = take_below(in, UROCE_CMD_OPS + 1), handle = take_handle(in);
	struct uroce_command command = sound_command(op, handle, take(in, 1));
	size_t body_at = offsetof(struct uroce_command, kind);

	if (raw)
		take_bytes(in, (uint8_t *)&command + body_at, take_below(in, 192));
	take_damage(in, &command, body_at + sizeof(command.modify));
	execute(&command);
}

/* The first ring is the doorbells'. */
static void
post(struct input *in, struct place *place, bool as_receive)
{
	struct {
		struct uroce_send_wqe wqe;
		struct ibv_sge sge;
	} entry = {{.count = 1, .target = place->handle, .rkey = world.key, .imm = world.key},
		   {.lkey = world.key}};
	struct ibv_sge sge = {take_near(in, 64), 0, world.key};

	sge.length = take_near(in, 8 << take_below(in, 9));
	entry.sge = sge;
	entry.wqe.opcode = take_below(in, UROCE_WR_OPCODES);
	entry.wqe.flags = take(in, 1);
	entry.wqe.ud.ah = world.last[UROCE_CMD_CREATE_AH];
	if (entry.wqe.opcode == IBV_WR_BIND_MW || entry.wqe.opcode == IBV_WR_LOCAL_INV) {
		entry.wqe.imm = entry.wqe.rkey = take_handle(in) << 8 | take(in, 1);
		entry.wqe.bind.lkey = world.key;
		entry.wqe.bind.access = entry.wqe.flags & 0xe;
	}
	if (as_receive) {
		memcpy(&entry, &(struct uroce_recv_wqe){.count = 1}, sizeof(struct uroce_recv_wqe));
		memcpy((uint8_t *)&entry + sizeof(struct uroce_recv_wqe), &sge, sizeof(sge));
	}
	take_damage(in, &entry, sizeof(entry));
	memcpy(uroce_ring_entry(&place->ring, place->ring.index++), &entry,
	       UROCE_MIN(sizeof(entry), place->ring.stride));
	uroce_work_publish(&place->ring);
	uroce_doorbell_ring(
		&world.places[0].ring,
		take_near(in, place->handle | (as_receive ? UROCE_DOORBELL_RECEIVE : 0)));
}

static void
scribble(struct input *in, struct uroce_ring *ring)
{
	uint32_t where = take_below(in, 4), len = take_below(in, 64);

	if (where == 0)
		ring->shared->tail = take_near(in, ring->index + len);
	else if (where == 1)
		ring->shared->head = take_near(in, len);
	else if (where == 2)
		ring->shared->armed = ring->shared->overrun = ring->shared->unread =
			take_near(in, len);
	else
		take_bytes(in, uroce_ring_entry(ring, take(in, 1)), UROCE_MIN(len, ring->stride));
}

static void
act(struct input *in)
{
	uint8_t choice = take(in, 1);
	struct place *place =
		world.place_count != 0 ? &world.places[take_below(in, world.place_count)] : NULL;

	if (choice % 8 < 3 || place == NULL)
		send_command(in, choice % 8 == 2);
	else if (choice % 8 < 6)
		post(in, place, choice % 8 == 5);
	else if (choice % 8 == 6)
		scribble(in, &place->ring);
	/* One instant at a time, so that the rings can change under a request. */
	for (int steps = 0; steps < choice / 8; steps++)
		uroce_sim_step(world.sim, uroce_sim_now(world.sim) + UROCE_MS);
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct uroce_mem_ops ops = {write_memory, read_memory, change_word,
						 flush_memory};
	static const struct uroce_process_ops host_ops = {arena_open, arena_close, socket_open,
							  socket_signal, socket_close};
	struct input in = {data, size};
	struct uroce_sim_host *host;
	struct ibv_context *other;
	struct ibv_qp_attr attr;
	struct ibv_cq *cq;
	struct ibv_qp *qp;

	memset(&world, 0, sizeof(world));
	world.sim = uroce_sim_create(1);
	host = uroce_sim_add_host(
		world.sim,
		&(struct uroce_sim_host_conf){"192.0.2.1", "held_packets=8", .pass_ns = 100});
	uroce_sim_set_tap(world.sim, inspect, NULL);
	world.lane = host->device->lanes;
	world.mem.ops = &ops;
	world.host = (struct uroce_process){&world.mem, &host_ops,
					    .max_ring_bytes = MOST_ARENAS_BYTES, .max_qp = 16};
	other = uroce_sim_open(host, 0, NULL);
	cq = uroce_create_cq(other, 1, NULL, NULL, 0);
	qp = uroce_create_qp(
		uroce_alloc_pd(other),
		&(struct ibv_qp_init_attr){.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_UD});
	REQUIRE(qp != NULL);
	world.handles[world.handle_count++] = qp->qp_num;

	equip_client();
	while (in.left != 0)
		act(&in);
	run_sound(UROCE_CMD_CLOSE, 0, 0);

	REQUIRE(world.lane->qps.count == 1 && world.lane->group_count == 0);
	REQUIRE(uroce_query_qp(qp, &attr, IBV_QP_STATE, &(struct ibv_qp_init_attr){0}) == 0 &&
		attr.qp_state == IBV_QPS_RESET);
	REQUIRE(uroce_destroy_qp(qp) == 0 && uroce_close_device(other) == 0);
	uroce_sim_destroy(world.sim);
	return 0;
}
