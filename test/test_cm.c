/* SPDX-License-Identifier: BSD-3-Clause */

/* The connection manager: between two simulated devices, and on other stacks' messages. */
#include <criterion/criterion.h>

#include "captures.h"
#include "sim/network.h"
#include "verbs/objects.h"
#include "wire/parse.h"

#define SPACE_TCP 0x0106
#define PORT 7471
#define NO_EVENT 99
#define CONNECTX "hw-mlx-vlan-cm-send-ack"

TestSuite(cm, .timeout = 120);

static struct uroce_sim *sim;
static struct side {
	struct uroce_sim_host *host;
	struct ibv_context *context;
	struct ibv_comp_channel *channel;
	union ibv_gid gid;
	uint32_t id;		   /* of the latest event, or creation */
	struct uroce_cm_info info; /* of the latest call */
} client, server;
static uint32_t listener;

static int
act(struct side *side, uint32_t id, enum uroce_cm_action action, uint32_t value,
    struct uroce_cm_info info)
{
	struct uroce_command command = {
		.op = UROCE_CMD_CM,
		.handle = id,
		.cm = {action, uroce_user_channel(side->channel)->record.handle, value, info}};
	struct uroce_reply reply;
	int error = uroce_call(side->context, &command, &reply);

	side->info = reply.cm;
	if (action == UROCE_CM_DO_CREATE)
		side->id = reply.handle;
	return error;
}

static void
step(struct side *side, enum uroce_cm_action action, const char *text)
{
	struct uroce_cm_info info = {.local.gid = side->gid,
				     .remote = {server.gid, PORT},
				     .offer = {.qpn = side == &client ? 0x11 : 0x22,
					       .psn = 0xabcdef,
					       .mtu = IBV_MTU_1024,
					       .private_len = strlen(text)}};

	memcpy(info.offer.private_data, text, strlen(text));
	cr_assert_eq(act(side, side->id, action, 0, info), 0, "%s", uroce_last_error());
}

/* The next event within a minute, with `info` filled in. */
static unsigned int
next_event(struct side *side)
{
	uint64_t until_ns = uroce_sim_now(sim) + 60 * UROCE_SECOND;
	struct uroce_event event;

	while (uroce_events_poll(uroce_user_channel(side->channel)->events, &event) != 0)
		if (!uroce_sim_step(sim, until_ns))
			return NO_EVENT;
	side->id = event.cookie;
	step(side, UROCE_CM_DO_CLAIM, "");
	return event.type;
}

static void
open_side(struct side *side, const char *address, struct uroce_faults faults)
{
	side->host = uroce_sim_add_host(
		sim, &(struct uroce_sim_host_conf){.addresses = address,
						   .link = {.delay_ns = 1000,
							    .faults = faults,
							    .reorder_ns = 700 * UROCE_MS}});
	side->context = uroce_sim_open(side->host, 0, NULL);
	side->channel = uroce_create_comp_channel(side->context);
	uroce_query_gid(side->context, 1, 0, &side->gid);
}

static void
start(uint64_t seed, uint32_t space, struct uroce_faults faults)
{
	sim = uroce_sim_create(seed);
	open_side(&client, seed % 2 ? "192.0.2.1" : "fd00::1", faults);
	open_side(&server, seed % 2 ? "192.0.2.2" : "fd00::2", faults);
	act(&server, 0, UROCE_CM_DO_CREATE, space, server.info);
	listener = server.id;
	cr_assert_eq(act(&server, listener, UROCE_CM_DO_BIND, 0,
			 (struct uroce_cm_info){.local.port = PORT}),
		     0);
	step(&server, UROCE_CM_DO_LISTEN, "");
	act(&client, 0, UROCE_CM_DO_CREATE, space, client.info);
	step(&client, UROCE_CM_DO_BIND, "");
}

/* Once both programs have gone, the devices must fall silent. */
static void
stop(void)
{
	cr_assert(uroce_close_device(client.context) == 0 &&
		  uroce_close_device(server.context) == 0);
	uroce_sim_run(sim, 80 * UROCE_SECOND);
	cr_assert_not(uroce_sim_step(sim, UROCE_NEVER));
	uroce_sim_destroy(sim);
}

static void
request(void)
{
	step(&client, UROCE_CM_DO_CONNECT, "hello");
	cr_assert_eq(next_event(&server), UROCE_CM_REQUEST);
	cr_assert(server.info.listener == listener && server.info.local.port == PORT &&
		  uroce_gid_equal(&server.info.remote.gid, &client.gid));
	cr_assert_str_eq((char *)server.info.offer.private_data, "hello");
}

static void
connect_both(void)
{
	request();
	cr_assert(server.info.offer.qpn == 0x11 && server.info.offer.psn == 0xabcdef &&
		  server.info.offer.private_len == 56);
	step(&server, UROCE_CM_DO_ACCEPT, "welcome");
	cr_assert_eq(next_event(&client), UROCE_CM_RESPONSE);
	cr_assert(client.info.offer.qpn == 0x22 &&
		  strcmp((char *)client.info.offer.private_data, "welcome") == 0);
	step(&client, UROCE_CM_DO_ESTABLISH, "");
	cr_assert_eq(next_event(&server), UROCE_CM_ESTABLISHED);
}

Test(cm, a_connection_is_made_and_ended_exactly_once_on_a_bad_network)
{
	for (uint64_t seed = 0; seed < 300; seed++) {
		start(seed, SPACE_TCP, (struct uroce_faults){0.15, 0.2, 0.2, 0.05});
		connect_both();
		/* By one end, by the other, and by both at once. */
		if (seed % 3 != 0)
			step(&client, UROCE_CM_DO_DISCONNECT, "");
		if (seed % 3 != 1)
			step(&server, UROCE_CM_DO_DISCONNECT, "");
		for (int i = 0; i < 2; i++) {
			cr_assert_eq(next_event(i ? &server : &client), UROCE_CM_DISCONNECTED,
				     "seed %d", (int)seed);
			cr_assert_eq(next_event(i ? &server : &client), UROCE_CM_TIMEWAIT_EXIT);
		}
		cr_assert(next_event(&client) == NO_EVENT && next_event(&server) == NO_EVENT,
			  "seed %d", (int)seed);
		stop();
	}
}

Test(cm, a_refusal_carries_its_reason_and_its_data)
{
	start(1, SPACE_TCP, (struct uroce_faults){0});
	request();
	step(&server, UROCE_CM_DO_REJECT, "busy");
	cr_assert(next_event(&client) == UROCE_CM_REJECTED &&
		  client.info.status == UROCE_REJ_BY_PROGRAM);
	cr_assert_str_eq((char *)client.info.rejection, "busy");
	stop();

	start(1, SPACE_TCP, (struct uroce_faults){0});
	step(&server, UROCE_CM_DO_DESTROY, "");
	step(&client, UROCE_CM_DO_CONNECT, "");
	cr_assert(next_event(&client) == UROCE_CM_REJECTED &&
		  client.info.status == UROCE_REJ_NO_LISTENER);
	stop();
}

Test(cm, a_listener_that_is_a_moment_late_is_still_reached)
{
	start(1, SPACE_TCP, (struct uroce_faults){0});
	step(&server, UROCE_CM_DO_DESTROY, "");
	step(&client, UROCE_CM_DO_CONNECT, "");
	uroce_sim_run(sim, 20 * UROCE_MS);
	act(&server, 0, UROCE_CM_DO_CREATE, SPACE_TCP, server.info);
	act(&server, server.id, UROCE_CM_DO_BIND, 0, (struct uroce_cm_info){.local.port = PORT});
	step(&server, UROCE_CM_DO_LISTEN, "");
	cr_assert_eq(next_event(&server), UROCE_CM_REQUEST);
	stop();
}

Test(cm, a_silent_peer_is_unreachable_but_a_slow_one_is_waited_for)
{
	start(1, SPACE_TCP, (struct uroce_faults){.loss = 1});
	step(&client, UROCE_CM_DO_CONNECT, "");
	cr_assert_eq(next_event(&client), NO_EVENT);
	cr_assert(next_event(&client) == UROCE_CM_UNREACHABLE && client.info.status == -ETIMEDOUT);
	stop();

	start(1, SPACE_TCP, (struct uroce_faults){0});
	request();
	cr_assert_eq(next_event(&client), NO_EVENT);
	step(&server, UROCE_CM_DO_ACCEPT, "");
	cr_assert_eq(next_event(&client), UROCE_CM_RESPONSE);
	stop();
}

Test(cm, a_peer_that_never_decides_is_given_up_on)
{
	start(1, SPACE_TCP, (struct uroce_faults){0});
	request();
	uroce_sim_run(sim, 60 * UROCE_SECOND);
	cr_assert_eq(next_event(&client), UROCE_CM_UNREACHABLE);
	stop();
}

Test(cm, a_request_keeps_its_data_when_a_rejection_overtakes_its_reader)
{
	start(1, SPACE_TCP, (struct uroce_faults){0});
	step(&client, UROCE_CM_DO_CONNECT, "hello");
	step(&client, UROCE_CM_DO_DESTROY, "");
	uroce_sim_run(sim, UROCE_MS);
	cr_assert_eq(next_event(&server), UROCE_CM_REQUEST);
	cr_assert_str_eq((char *)server.info.offer.private_data, "hello");
	cr_assert_eq(next_event(&server), UROCE_CM_REJECTED);
	stop();
}

Test(cm, an_id_that_goes_tells_its_peer)
{
	start(1, SPACE_TCP, (struct uroce_faults){0});
	request();
	step(&client, UROCE_CM_DO_DESTROY, "");
	cr_assert(next_event(&server) == UROCE_CM_REJECTED &&
		  server.info.status == UROCE_REJ_TIMEOUT);
	stop();

	start(1, SPACE_TCP, (struct uroce_faults){0});
	connect_both();
	cr_assert_eq(uroce_close_device(client.context), 0);
	client.context = uroce_sim_open(client.host, 0, NULL);
	cr_assert_eq(next_event(&server), UROCE_CM_DISCONNECTED);
	stop();
}

Test(cm, a_datagram_service_is_resolved_under_loss)
{
	for (uint64_t seed = 0; seed < 50; seed++) {
		start(seed, UROCE_CM_SPACE_DATAGRAM, (struct uroce_faults){.loss = 0.2});
		request();
		step(&server, seed % 4 < 2 ? UROCE_CM_DO_ACCEPT : UROCE_CM_DO_REJECT, "");
		cr_assert_eq(next_event(&client),
			     seed % 4 < 2 ? UROCE_CM_ESTABLISHED : UROCE_CM_UNREACHABLE);
		cr_assert(seed % 4 < 2 ? client.info.offer.qpn == 0x22
				       : client.info.status == UROCE_SIDR_REJECTED);
		stop();
	}
}

Test(cm, wrong_calls_are_refused)
{
	start(1, SPACE_TCP, (struct uroce_faults){0});
	cr_assert_eq(act(&client, client.id, UROCE_CM_DO_CONNECT, 0,
			 (struct uroce_cm_info){.offer.private_len = 57}),
		     EINVAL);
	cr_assert_eq(act(&client, client.id, UROCE_CM_DO_ACCEPT, 0, (struct uroce_cm_info){0}),
		     EINVAL);
	cr_assert_eq(act(&client, client.id, UROCE_CM_DO_DISCONNECT, 0, (struct uroce_cm_info){0}),
		     EINVAL);
	act(&server, 0, UROCE_CM_DO_CREATE, SPACE_TCP, server.info);
	cr_assert_eq(act(&server, server.id, UROCE_CM_DO_BIND, 0,
			 (struct uroce_cm_info){.local = {server.gid, PORT}}),
		     EADDRINUSE);
	stop();
}

/* Decodes each message, and holds our encoding of it against the original. Returns the first REQ.
 */
static struct uroce_cm_message
check_capture(const char *name, unsigned int *kinds)
{
	struct uroce_cm_message first = {0}, message;
	const struct uroce_frame *frame;
	struct uroce_packet pkt;

	for (unsigned int number = 1; (frame = captured(name, number)) != NULL; number++) {
		uint8_t ours[UROCE_MAD_LEN];
		unsigned int differing = 0;

		if (uroce_parse(frame->data, frame->len, &pkt) != UROCE_PARSE_OK ||
		    pkt.hdr.dest_qpn != UROCE_GSI_QPN)
			continue;
		cr_assert(uroce_cm_decode(pkt.payload, &message));
		uroce_packet_gids(&pkt, &message.source.gid, &message.dest.gid);
		uroce_cm_encode(&message, ours);
		/* But for a vendor's options, and a REP's ACK delay. */
		for (unsigned int at = 0; at < UROCE_MAD_LEN; at++)
			if (ours[at] != pkt.payload[at] && !(at >= 20 && at < 24) &&
			    !(message.attribute == UROCE_CM_REQ
				      ? at >= 29 && at < 32
				      : message.attribute == UROCE_CM_REP && at == 50))
				differing = at;
		cr_assert_eq(differing, 0, "%s: message %#x differs at %u", name, message.attribute,
			     differing);
		*kinds |= 1 << (message.attribute - UROCE_CM_REQ);
		if (first.attribute == 0 && message.attribute == UROCE_CM_REQ)
			first = message;
	}
	return first;
}

Test(cm, the_messages_of_connectx_and_soft_roce_are_read_and_written_alike)
{
	unsigned int kinds = 0;
	struct uroce_cm_message req = check_capture(CONNECTX, &kinds);
	cr_assert(req.space == SPACE_TCP && req.dest.port == 0x6b13 && req.source.port == 0xaffa &&
		  req.params.flow_label == 0x5ba59);
	cr_assert(req.params.responder_resources == 16 && req.params.mtu == IBV_MTU_1024 &&
		  req.params.ack_timeout == 18);
	cr_assert(req.remote_timeout == 22 && req.max_retries == 15 &&
		  req.params.retry_count == 7 && req.params.rnr_retry_count == 7);
	check_capture("rxe-cm", &kinds);
	check_capture("rxe-rping", &kinds);
	/* REQ, REP, RTU, DREQ and DREP. */
	cr_assert_eq(kinds & 0x79, 0x79);
}

static void
note_answer(void *answer, const struct uroce_sim_host *from, const struct uroce_frame *frame)
{
	struct uroce_packet pkt;

	cr_assert(uroce_parse(frame->data, frame->len, &pkt) == UROCE_PARSE_OK && pkt.vlan == 1 &&
		  pkt.hdr.qkey == UROCE_GSI_QKEY && uroce_cm_decode(pkt.payload, answer));
}

Test(cm, a_connectx_is_refused_while_nobody_listens_and_then_connects)
{
	struct uroce_cm_message req, rtu, answer = {0};

	cr_assert(uroce_cm_decode(captured_packet(CONNECTX, 1).payload, &req) &&
		  uroce_cm_decode(captured_packet(CONNECTX, 2).payload, &rtu));
	sim = uroce_sim_create(1);
	open_side(&client, "192.0.2.1", (struct uroce_faults){0});
	open_side(&server, "192.170.1.50,vlan=1", (struct uroce_faults){0});
	uroce_sim_set_tap(sim, note_answer, &answer);
	uroce_sim_inject(server.host, captured(CONNECTX, 1));
	uroce_sim_run(sim, UROCE_MS);
	cr_assert(answer.attribute == UROCE_CM_REJ && answer.reason == UROCE_REJ_NO_LISTENER &&
		  answer.local_id == 0 && answer.remote_id == req.local_id);

	act(&server, 0, UROCE_CM_DO_CREATE, SPACE_TCP, server.info);
	act(&server, server.id, UROCE_CM_DO_BIND, 0,
	    (struct uroce_cm_info){.local.port = req.dest.port});
	step(&server, UROCE_CM_DO_LISTEN, "");
	uroce_sim_inject(server.host, captured(CONNECTX, 1));
	cr_assert_eq(next_event(&server), UROCE_CM_REQUEST);
	step(&server, UROCE_CM_DO_ACCEPT, "");
	uroce_sim_run(sim, UROCE_MS);
	cr_assert(answer.attribute == UROCE_CM_REP && answer.transaction == req.transaction &&
		  answer.remote_id == req.local_id);
	/* Its RTU names the ID of the server that it really met, so it is none of ours. */
	cr_assert_neq(rtu.remote_id, answer.local_id);
	uroce_sim_inject(server.host, captured(CONNECTX, 2));
	cr_assert_eq(next_event(&server), NO_EVENT);
	stop();
}
