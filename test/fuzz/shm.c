/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A hostile peer on the shared-memory wire. Lane 3 writes whatever it likes into its link with lane
 * 1, and into the signals, at any moment. Lane 1's connection with lane 2 must not notice.
 */
#include "../shm_lanes.h"
#include "input.h"
#include "shm/peer.h"
#include "wire/build.h"
#include "wire/icrc.h"

#define MEMORY 16384
#define VICTIM 1
#define FRIEND 2
#define HOSTILE 3

static struct {
	struct ibv_qp *to_friend, *from_friend, *to_hostile, *datagrams;
	struct uroce_shm_producer forger;
	unsigned int posted, completed, posted_to_hostile;
} world;

/* A sound frame with the right key and PSN for the friend's connection, or nearly. */
static void
forge(struct input *in)
{
	static uint8_t bytes[UROCE_MAX_FRAME];
	const struct ibv_mr *mr = shm_world.lanes[VICTIM].mr;
	const struct ibv_qp *targets[] = {world.to_friend, world.to_friend, world.datagrams};
	struct ibv_ah_attr attr = {.is_global = 1, .port_num = 1};
	struct uroce_frame frame = {bytes};
	struct uroce_headers hdr = {
		.opcode = take(in, 1),
		.ack_req = true,
		.dest_qpn = take_near(in, targets[take_below(in, UROCE_DIM(targets))]->qp_num),
		.psn = take_near(in, take_below(in, 8)),
		.qkey = UROCE_DEFAULT_QKEY,
		.src_qpn = take_near(in, world.from_friend->qp_num),
		.va = (uintptr_t)mr->addr,
		.rkey = mr->rkey,
		.dma_len = 8,
		.syndrome = take(in, 1),
		.payload_len = 8 * take_below(in, 2),
	};
	struct uroce_path path;

	uroce_query_gid(mr->context, 1, 0, &attr.grh.dgid);
	REQUIRE(uroce_route_resolve(&shm_world.lanes[HOSTILE].device->conf, &attr, &path) == 0);
	if (uroce_opcodes[hdr.opcode].op == UROCE_OP_NONE)
		hdr.opcode = UROCE_RC | UROCE_WRITE_ONLY;
	memset(uroce_build(&frame, &path, &hdr), 0xee, hdr.payload_len);
	take_damage(in, bytes, frame.len);
	uroce_icrc_generate(&frame, path.network_at, path.framing);
	uroce_shm_put(&world.forger, bytes,
		      take_below(in, 16) != 0 ? frame.len : 1 + take_below(in, 100));
	uroce_shm_publish(&world.forger);
}

/* Near where one of the victim's cursors is, or in a ring's shared words. */
static void
scribble(struct input *in)
{
	const struct uroce_shm_peer *peer = shm_world.lanes[VICTIM].shm.wire.by_id[HOSTILE];
	bool inbound = take(in, 1) & 1;
	uint8_t *ring = inbound ? shm_ring(HOSTILE, VICTIM) : shm_ring(VICTIM, HOSTILE);
	uint32_t offset = 8 * take_below(in, 32);

	if (peer != NULL && take(in, 1) & 1)
		offset += uroce_shm_offset(inbound ? peer->rx.position : peer->tx.at.position);
	take_bytes(in, ring + offset % UROCE_SHM_RING_BYTES, 8);
}

static void
take_completions(void)
{
	struct ibv_wc wc;

	while (ibv_poll_cq(shm_world.lanes[VICTIM].cq, 1, &wc) == 1) {
		REQUIRE(wc.qp_num != world.to_friend->qp_num || wc.status == IBV_WC_SUCCESS);
		REQUIRE(wc.qp_num != world.datagrams->qp_num || wc.status != IBV_WC_SUCCESS ||
			wc.src_qp / UROCE_QPN_BLOCK == HOSTILE);
		world.completed += wc.qp_num == world.to_friend->qp_num;
	}
}

static void
act(struct input *in)
{
	uint8_t choice = take(in, 1) % 16;

	if (choice < 6) {
		forge(in);
	} else if (choice < 9) {
		scribble(in);
	} else if (choice == 9) {
		shm_world.signals[take_below(in, SHM_MAX_LANES)].word = take(in, 1);
	} else if (choice == 10 && world.posted++ < 256) {
		shm_post_write(world.to_friend, FRIEND, 1 + take_below(in, MEMORY));
	} else if (choice == 11 && world.posted_to_hostile++ < 256) {
		shm_post_write(world.to_hostile, HOSTILE, 1 + take_below(in, MEMORY));
	} else if (choice == 12) {
		uroce_shm_listen(&shm_world.lanes[VICTIM].shm.wire);
	} else {
		shm_run(choice == 13 ? take_below(in, 20) * UROCE_MS : 0);
	}
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const uint8_t zeros[MEMORY / 2];
	struct input in = {data, size};
	struct ibv_recv_wr receive = {.num_sge = 1};
	struct ibv_sge sge;

	shm_open_lanes(HOSTILE, MEMORY);
	shm_world.lanes[HOSTILE].is_stopped = true;
	memset(&world, 0, sizeof(world));
	world.to_friend = shm_connect(VICTIM, FRIEND, &world.from_friend);
	world.datagrams = shm_create_qp(VICTIM, IBV_QPT_UD);
	shm_connect_to(world.datagrams, world.datagrams);
	/* The hostile lane's own connection gives it no right to write. */
	world.to_hostile = shm_connect(VICTIM, HOSTILE, NULL);
	REQUIRE(uroce_modify_qp(world.to_hostile, &(struct ibv_qp_attr){0}, IBV_QP_ACCESS_FLAGS) ==
		0);
	sge = (struct ibv_sge){(uintptr_t)shm_memory(VICTIM) + sizeof(zeros), sizeof(zeros),
			       shm_world.lanes[VICTIM].mr->lkey};
	receive.sg_list = &sge;
	for (int i = 0; i < 8; i++)
		ibv_post_recv(world.datagrams, &receive, &(struct ibv_recv_wr *){NULL});
	uroce_shm_producer_init(&world.forger, shm_ring(HOSTILE, VICTIM));

	while (in.left != 0)
		act(&in);
	/* A lane looks at every ring before it sleeps, whatever has become of its signal. */
	for (int rounds = 0; take_completions(), world.completed < UROCE_MIN(world.posted, 256U);
	     rounds++) {
		REQUIRE(rounds < 1000);
		uroce_shm_listen(&shm_world.lanes[VICTIM].shm.wire);
		shm_run(0);
	}
	REQUIRE(memcmp(shm_memory(VICTIM), zeros, sizeof(zeros)) == 0);
	REQUIRE(uroce_query_qp(world.to_friend, &(struct ibv_qp_attr){0}, IBV_QP_STATE,
			       &(struct ibv_qp_init_attr){0}) == 0 &&
		world.to_friend->state == IBV_QPS_RTS);
	shm_close_lanes();
	return 0;
}
