/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The batch server, with the store on it, against a client that has opened a session and then sends
 * anything. Afterwards an honest client must still be served.
 */
#include <uroce_kv.h>

#include "input.h"
#include "kv/wire.h"
#include "rpc/client.h"
#include "sim/sim.h"

#define ADDRESS "192.0.2.1"
#define PORT 7000
#define CREDITS 4
#define LONGEST_REPLY 20000

static struct world {
	struct uroce_sim *sim;
	struct uroce_fabric *fabrics[2];
	struct uroce_kv_server *server;
	/* It is not polled: the fuzzer sends through its QPs. */
	struct uroce_rpc_client *client;
	struct uroce_rpc_request *kept;
	uint64_t number;
	bool is_ending;
} world;

static uint64_t
virtual_ns(struct uroce_fabric *fabric)
{
	return uroce_sim_now(world.sim);
}

static void
progress(struct uroce_fabric *fabric)
{
	int work = world.server != NULL ? uroce_kv_server_poll(world.server) : 0;

	REQUIRE(work >= 0);
	if (work == 0)
		uroce_sim_step(world.sim, uroce_sim_now(world.sim) + 50 * UROCE_MS);
}

/* The request's first two bytes give the reply's length. If that is odd, the reply is deferred. */
static void
handle(void *arg, struct uroce_rpc_request **requests, unsigned int count)
{
	for (unsigned int i = 0; i < count; i++) {
		struct input in = {requests[i]->data, requests[i]->len};
		uint32_t len = take(&in, 2) % LONGEST_REPLY;
		void *reply;

		if (len % 2 != 0 && !world.is_ending) {
			if (world.kept != NULL)
				uroce_rpc_reply(world.kept, world.kept->data, world.kept->len);
			world.kept = requests[i];
		} else if ((reply = uroce_rpc_reserve(requests[i], len)) != NULL) {
			memset(reply, 0, len);
			uroce_rpc_finish(requests[i], len);
		}
	}
}

static uint32_t
write_message(struct input *in, uint8_t *at, uint32_t room)
{
	uint8_t choice = take(in, 1), *payload = at + sizeof(struct rpc_msg_header);
	struct rpc_msg_header msg = {.slot = choice % CREDITS,
				     .code = choice & 4 ? UROCE_KV_HANDLER : 0};
	uint32_t len = take_below(in, 96);

	msg.number = take_near(in, ++world.number);
	if (room < sizeof(msg) + 96)
		return 0;
	if ((choice & 24) == 24) {
		struct rpc_remote_buffer remote = {take_near(in, 0), 0, len * (choice >> 5) * 64};

		memcpy(payload, &remote, len = sizeof(remote));
		msg.len = RPC_INDIRECT;
	} else {
		msg.len = len = take_bytes(in, payload, len);
	}
	if (choice == UINT8_MAX)
		msg.code = RPC_CANCELLED;
	memcpy(at, &msg, sizeof(msg));
	return sizeof(msg) + uroce_align_up(len, RPC_ALIGN);
}

static void
send_packet(struct input *in, uint8_t choice)
{
	struct uroce_rpc_client *client = world.client;
	struct rpc_path *path =
		&client->paths[choice & 1 && (client->resources & RPC_HAS_RC_QP) ? RPC_PATH_RC
										 : RPC_PATH_UD];
	union {
		struct rpc_hello hello;
		uint8_t bytes[512];
	} packet = {.bytes = {0}};
	struct rpc_header *header = &packet.hello.header;
	uint32_t len = sizeof(*header);

	*header = client->header;
	header->kind = choice < 0xc0 ? RPC_MESSAGES : choice >> 1 & 7;
	header->done_below = choice & 16 ? take_near(in, world.number) : 0;
	if (header->kind == RPC_HELLO) {
		header->token = choice & 32 ? client->token : take_below(in, 8);
		packet.hello.params = (struct rpc_conn_params){take_below(in, 8), IBV_MTU_1024, 1};
		packet.hello.params.ring.len = CREDITS * RPC_MAX_PACKET;
		packet.hello.credits = take_near(in, CREDITS);
		len = sizeof(packet.hello);
	}
	for (int messages = header->kind == RPC_MESSAGES ? 1 + (choice >> 1 & 3) : 0; messages > 0;
	     messages--)
		len += write_message(in, packet.bytes + len, sizeof(packet) - len);
	take_damage(in, &packet, len);
	len = take_near(in, len) % sizeof(packet);
	rpc_path_send_control(path, header->kind, &packet, UROCE_MAX(len, 2));
	/* Damage the immediate too, which in a WRITE names a session and a ring slot. */
	if (!STAILQ_EMPTY(&path->qp->queued))
		take_damage(in, &STAILQ_FIRST(&path->qp->queued)->wr.imm_data, sizeof(uint32_t));
	uroce_conn_group_flush(&client->queues.group);
}

static void
act(struct input *in)
{
	struct rpc_queues *queues = &world.client->queues;
	uint8_t choice = take(in, 1), pause = take(in, 1);
	struct ibv_wc wc;

	send_packet(in, choice);
	if (pause >= 250)
		uroce_sim_run(world.sim, 200 * UROCE_MS * (pause - 249));
	for (int steps = 0; steps < 3 - pause % 4; steps++) {
		uroce_sim_run(world.sim, 10 * UROCE_US);
		REQUIRE(uroce_kv_server_poll(world.server) >= 0);
	}
	uroce_conn_group_poll(&queues->group);
	while (ibv_poll_cq(queues->recv_cq, 1, &wc) == 1)
		uroce_rpc_repost_receives(queues, &wc, 1);
}

static struct uroce_rpc_client *
open_session(enum uroce_rpc_transport transport, uint32_t first_len)
{
	static const uint8_t zeros[2 * RPC_MAX_PACKET];
	struct uroce_rpc_client *client = uroce_rpc_client_create(
		world.fabrics[1],
		&(struct uroce_rpc_client_conf){ADDRESS, PORT, .transport = transport, CREDITS,
						.transfers = 1});

	REQUIRE(client != NULL &&
		uroce_rpc_call(client, &(struct uroce_rpc_call){0, zeros, .len = first_len}, NULL,
			       &(uint32_t){0}) == 0);
	return client;
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct uroce_kv_store *store =
		uroce_kv_store_create(&(struct uroce_kv_store_conf){8, 4 << 20});
	struct input in = {data, size};
	uint8_t form = take(&in, 1);
	struct uroce_kv_server *server;

	world = (struct world){uroce_sim_create(1)};
	for (int i = 0; i < 2; i++) {
		struct uroce_sim_host_conf conf = {i == 0 ? ADDRESS : "192.0.2.2", "held_packets=0",
						   .link.delay_ns = UROCE_US};

		world.fabrics[i] = uroce_fabric_open(
			uroce_sim_open(uroce_sim_add_host(world.sim, &conf), 0, NULL));
		world.fabrics[i]->now_ns = virtual_ns;
		world.fabrics[i]->progress = progress;
	}
	world.server = server = uroce_kv_server_create(
		world.fabrics[0], store,
		&(struct uroce_rpc_server_conf){PORT, .max_clients = 4, .lease_ms = 1000,
						.memory = 2 << 20});
	REQUIRE(server != NULL &&
		uroce_rpc_register(uroce_kv_server_rpc(server), 0, handle, NULL) == 0);
	/* A long first request gives the session an RC QP and a staging buffer. */
	world.client = open_session(form % 3, form & 4 ? 2 * RPC_MAX_PACKET : 0);
	world.number = world.client->last_number;

	while (in.left != 0)
		act(&in);

	world.is_ending = true;
	if (world.kept != NULL)
		uroce_rpc_reply(world.kept, NULL, 0);
	uroce_rpc_client_destroy(world.client);
	/* The fuzzer's sessions may have used up `max_clients`, until their leases end. */
	for (uint64_t end_ns = uroce_sim_now(world.sim) + 10 * UROCE_SECOND;
	     uroce_rpc_server_stats(uroce_kv_server_rpc(server))->clients != 0;) {
		REQUIRE(uroce_sim_now(world.sim) < end_ns);
		progress(NULL);
	}
	uroce_rpc_client_destroy(open_session(UROCE_RPC_UD, 0));

	world.server = NULL;
	uroce_kv_server_destroy(server);
	uroce_kv_store_destroy(store);
	for (int i = 0; i < 2; i++) {
		struct ibv_context *context = world.fabrics[i]->context;

		uroce_fabric_close(world.fabrics[i]);
		REQUIRE(uroce_close_device(context) == 0);
	}
	uroce_sim_destroy(world.sim);
	return 0;
}
