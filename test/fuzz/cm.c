/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The connection manager: a peer's messages, a program's calls and the time, in any order. Once
 * the program has gone and all timers have run, no id may be left. No peer can make that take long,
 * or cost many messages.
 */
#include <uroce.h>

#include "verbs/objects.h"
#include "wire.h"

#define IDS 8
#define PORT 7000
#define SPACE_TCP 0x0106
#define MESSAGES_PER_STEP 256
#define LONGEST_LINGER_NS (600 * UROCE_SECOND)

static struct world {
	struct uroce_sim *sim;
	struct uroce_sim_host *host;
	struct ibv_context *context;
	struct ibv_comp_channel *channels[2];
	struct uroce_path_conf peer;
	struct uroce_cm_message last_sent; /* the latest from the host */
	uint64_t allowance;		   /* of messages */
} world;

static void
tap(void *arg, const struct uroce_sim_host *from, const struct uroce_frame *frame)
{
	struct uroce_packet pkt = sound_packet(frame);

	REQUIRE(world.allowance-- != 0);
	REQUIRE(pkt.hdr.payload_len == UROCE_MAD_LEN &&
		uroce_cm_decode(pkt.payload, &world.last_sent));
}

/* Any that exists, passive ones too; or else none. */
static const struct uroce_cm_id *
take_id(struct input *in)
{
	static const struct uroce_cm_id none;
	const struct uroce_cm *cm = world.host->device->lanes[0].cm;
	const struct uroce_cm_id *id;
	uint32_t place = take_below(in, IDS);

	if (cm != NULL && cm->ids.count != 0) {
		place %= cm->ids.count;
		UROCE_TABLE_FOREACH(id, &cm->ids)
			if (place-- == 0)
				return id;
	}
	return &none;
}

static void
send_message(struct input *in)
{
	static uint8_t bytes[UROCE_MAX_FRAME];
	struct uroce_headers hdr = {.opcode = UROCE_UD | UROCE_SEND_ONLY,
				    .dest_qpn = UROCE_GSI_QPN,
				    .payload_len = UROCE_MAD_LEN,
				    .qkey = UROCE_GSI_QKEY,
				    .src_qpn = UROCE_GSI_QPN};
	const struct uroce_cm_id *id = take_id(in);
	struct uroce_cm_message message = {UROCE_CM_REQ + take_below(in, 9), id->transaction};
	struct uroce_frame frame = {bytes};
	struct uroce_path path;
	uint8_t small = take(in, 1), *mad;

	message.local_id = small & 0x80 ? world.last_sent.remote_id : 1 + (small & 3);
	message.remote_id = id->object.id;
	message.guid = small >> 2 & 1;
	message.port_space = message.attribute >= UROCE_CM_SIDR_REQ ? UROCE_CM_PS_UDP : SPACE_TCP;
	message.dest = (struct uroce_cm_address){world.peer.dest, PORT + (small >> 3 & 1)};
	message.source.gid = world.peer.source.gid;
	message.params.qpn = message.attribute == UROCE_CM_DREQ ? id->qpn : 2 + (small >> 4 & 1);
	message.params.mtu = IBV_MTU_1024;
	message.message_type = small >> 5 & 3;
	message.reason = take(in, 1);
	message.local_timeout = message.remote_timeout = message.max_retries = take_below(in, 32);
	uroce_path_init(&path, &world.peer);
	mad = uroce_build(&frame, &path, &hdr);
	uroce_cm_encode(&message, mad);
	take_damage(in, mad, UROCE_MAD_LEN);
	deliver(in, world.host, &path, &frame, frame.len);
}

static void
call(struct input *in)
{
	struct uroce_command command = {
		.nonblocking = true, .op = UROCE_CMD_CM, .handle = take_id(in)->object.id};
	struct uroce_cm_info *info = &command.cm.info;
	uint8_t small = take(in, 1);
	struct uroce_reply reply;

	command.cm.action = take_below(in, UROCE_CM_DO_RAISE_EVENT + 1);
	command.cm.channel = uroce_user_channel(world.channels[small & 1])->base.handle;
	command.cm.value = small >> 1 & 3;
	if (command.cm.action == UROCE_CM_DO_CREATE)
		command.cm.value = small & 2 ? UROCE_CM_PS_UDP : SPACE_TCP;
	info->local.port = small & 8 ? 0 : PORT + (small >> 4 & 1);
	if (small & 32)
		info->local.gid = world.peer.dest;
	/* To the peer, or to a listener here. */
	info->remote = (struct uroce_cm_address){
		small & 64 ? world.peer.dest : world.peer.source.gid, PORT};
	info->params = (struct uroce_cm_params){.qpn = 2 + (small >> 7), .mtu = IBV_MTU_1024};
	info->params.private_len = take_near(in, 0);
	take_damage(in, &command.cm, sizeof(command.cm));
	uroce_call(world.context, &command, &reply);
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input in = {data, size};
	bool is_ipv6 = take_below(&in, 2);
	const struct uroce_cm *cm;

	world = (struct world){uroce_sim_create(1), .peer.hop_limit = 64};
	world.host = uroce_sim_add_host(
		world.sim, &(struct uroce_sim_host_conf){is_ipv6 ? "2001:db8::1" : "192.0.2.1",
							 "held_packets=0"});
	world.context = uroce_sim_open(world.host, 0, NULL);
	for (size_t i = 0; i < UROCE_DIM(world.channels); i++)
		REQUIRE((world.channels[i] = uroce_create_comp_channel(world.context)) != NULL);
	REQUIRE(uroce_address_parse(is_ipv6 ? "2001:db8::2" : "192.0.2.2", &world.peer.source) ==
			0 &&
		uroce_query_gid(world.context, 1, 0, &world.peer.dest) == 0);
	uroce_sim_set_tap(world.sim, tap, NULL);

	while (in.left != 0) {
		uint8_t choice = take(&in, 1);

		world.allowance += MESSAGES_PER_STEP;
		if (choice % 8 < 3)
			send_message(&in);
		else if (choice % 8 < 7)
			call(&in);
		uroce_sim_run(world.sim, choice % 8 == 7 ? UINT64_C(16) << choice / 8 : 0);
	}

	REQUIRE(uroce_close_device(world.context) == 0);
	uroce_sim_run(world.sim, LONGEST_LINGER_NS);
	cm = world.host->device->lanes[0].cm;
	REQUIRE(cm == NULL || cm->ids.count == 0);
	uroce_sim_destroy(world.sim);
	return 0;
}
