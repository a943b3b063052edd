/* SPDX-License-Identifier: BSD-3-Clause */

/* The connection manager's packets: what it sends, what it drops, and other stacks' messages. */
#include "captures.h"
#include "cm_pair.h"
#include "wire/build.h"
#include "wire/icrc.h"
#include "wire/parse.h"

#define CONNECTX "hw-mlx-vlan-cm-send-ack"

/* In a REQ's MAD. They are read as bytes, so that the encoder is not checked against itself. */
#define REQ_TRAFFIC_CLASS_AT (24 + 92)
#define REQ_SERVICE_LEVEL_AT (24 + 94) /* the top four bits */

TestSuite(cm_wire, .timeout = 120);

struct marks {
	uint8_t traffic_class, service_level;
};

/* The latest message of each kind that either side has sent over IPv4. */
static struct {
	struct uroce_cm_message message;
	struct marks in_headers; /* its IP header's TOS, and its VLAN tag's priority */
	uint8_t mad[UROCE_MAD_LEN];
} sent[UROCE_CM_SIDR_REP + 1];

static void
note_sent(void *arg, const struct uroce_sim_host *from, const struct uroce_frame *frame)
{
	struct uroce_cm_message message;
	struct uroce_packet pkt;

	cr_assert(uroce_parse(frame->data, frame->len, &pkt) == UROCE_PARSE_OK &&
		  uroce_cm_decode(pkt.payload, &message));
	sent[message.attribute].message = message;
	sent[message.attribute].in_headers = (struct marks){pkt.network[1], pkt.priority};
	memcpy(sent[message.attribute].mad, pkt.payload, UROCE_MAD_LEN);
}

static void
set_defaults(struct side *side, struct marks marks)
{
	side->host->device->conf.dscp = marks.traffic_class >> 2;
	side->host->device->conf.priority = marks.service_level;
}

/* Starts both sides on a VLAN, with their ports' default marks, and notes what they send. */
static void
start_watching(struct marks client_port, struct marks server_port)
{
	sim = uroce_sim_create(1);
	open_side(&client, "192.0.2.1,vlan=7", (struct uroce_faults){0});
	open_side(&server, "192.0.2.2,vlan=7", (struct uroce_faults){0});
	set_defaults(&client, client_port);
	set_defaults(&server, server_port);
	uroce_sim_set_tap(sim, note_sent, NULL);
	create_ids(SPACE_TCP);
}

static void
connect_with(struct marks marks)
{
	struct uroce_cm_info route = {.local.gid = client.gid,
				      .remote = {server.gid, PORT},
				      .params = {.mtu = IBV_MTU_1024,
						 .traffic_class = marks.traffic_class,
						 .service_level = marks.service_level}};

	cr_assert_eq(act(&client, client.id, UROCE_CM_DO_CONNECT, 0, route), 0);
}

static void
expect_marks(enum uroce_cm_attribute attribute, struct marks marks)
{
	struct marks found = sent[attribute].in_headers;

	cr_assert_eq(sent[attribute].message.attribute, attribute, "no message %#x", attribute);
	cr_assert(found.traffic_class == marks.traffic_class &&
			  found.service_level == marks.service_level,
		  "message %#x has class %#x and priority %u", attribute, found.traffic_class,
		  found.service_level);
}

/* Takes a connection from its REQ to its end, and checks the marks of each side's packets. */
static void
expect_connection(struct marks of_client, struct marks of_server)
{
	cr_assert_eq(next_event(&server), UROCE_CM_CONNECT_REQUEST);
	cr_assert_eq(sent[UROCE_CM_REQ].mad[REQ_TRAFFIC_CLASS_AT], of_client.traffic_class);
	cr_assert_eq(sent[UROCE_CM_REQ].mad[REQ_SERVICE_LEVEL_AT] >> 4, of_client.service_level);
	/* The server's program sets its QP's path from these. */
	cr_assert_eq(server.info.params.traffic_class, of_server.traffic_class);
	cr_assert_eq(server.info.params.service_level, of_server.service_level);
	/* Long enough for the REQ to be sent again, which is answered with an MRA. */
	uroce_sim_run(sim, UROCE_SECOND);
	step(&server, UROCE_CM_DO_ACCEPT, "");
	cr_assert_eq(next_event(&client), UROCE_CM_CONNECT_RESPONSE);
	step(&client, UROCE_CM_DO_ESTABLISH, "");
	cr_assert_eq(next_event(&server), UROCE_CM_ESTABLISHED);
	step(&client, UROCE_CM_DO_DISCONNECT, "");
	cr_assert_eq(next_event(&client), UROCE_CM_DISCONNECTED);

	expect_marks(UROCE_CM_REQ, of_client);
	expect_marks(UROCE_CM_MRA, of_server);
	expect_marks(UROCE_CM_REP, of_server);
	expect_marks(UROCE_CM_RTU, of_client);
	expect_marks(UROCE_CM_DREQ, of_client);
	expect_marks(UROCE_CM_DREP, of_server);
}

static const struct marks unmarked, chosen = {0x68, 3}, port_a = {0x28, 5}, port_b = {0xb8, 6};

Test(cm_wire, the_marks_that_a_client_chooses_are_used_both_ways)
{
	start_watching(port_a, port_b);
	connect_with(chosen);
	expect_connection(chosen, chosen);
	stop();
}

Test(cm_wire, a_client_that_chooses_no_marks_sends_those_of_its_port)
{
	start_watching(port_a, port_b);
	connect_with(unmarked);
	expect_connection(port_a, port_a);
	stop();
}

Test(cm_wire, a_request_with_no_traffic_class_is_answered_in_the_listeners)
{
	start_watching(unmarked, unmarked);
	cr_assert_eq(act(&server, listener, UROCE_CM_DO_LISTEN, 0,
			 (struct uroce_cm_info){.params.traffic_class = chosen.traffic_class}),
		     0);
	connect_with(unmarked);
	expect_connection(unmarked, (struct marks){chosen.traffic_class, 0});
	stop();
}

Test(cm_wire, a_request_that_finds_no_listener_is_rejected_with_its_own_marks)
{
	start_watching(port_a, port_b);
	step(&server, UROCE_CM_DO_DESTROY, "");
	connect_with(chosen);
	cr_assert_eq(next_event(&client), UROCE_CM_REJECTED);
	expect_marks(UROCE_CM_REJ, chosen);
	stop();
}

Test(cm_wire, a_rep_for_an_unknown_id_is_rejected_with_both_of_its_ids)
{
	const struct uroce_cm_message *rej = &sent[UROCE_CM_REJ].message;
	uint32_t forgotten;

	start_watching(unmarked, unmarked);
	request();
	/* The client withdraws, its REJ is lost, and in time it forgets its id. */
	forgotten = client.id;
	uroce_sim_link(client.host)->cut = true;
	step(&client, UROCE_CM_DO_DESTROY, "");
	cr_assert_eq(next_event(&server), NO_EVENT);
	uroce_sim_link(client.host)->cut = false;

	step(&server, UROCE_CM_DO_ACCEPT, "");
	uroce_sim_run(sim, UROCE_MS);
	cr_assert(rej->reason == UROCE_REJ_INVALID_COMM_ID && rej->message_type == 1);
	cr_assert_eq(rej->local_id, forgotten);
	cr_assert_eq(rej->remote_id, server.id);
	cr_assert(event_within(&server, 0) == UROCE_CM_REJECTED &&
		  server.info.status == UROCE_REJ_INVALID_COMM_ID);
	stop();
}

/* Has `message` reach the server's QP 1 from the client's address and its QP `src_qpn`. */
static void
inject_from(uint32_t src_qpn, const struct uroce_cm_message *message)
{
	struct ibv_ah_attr attr = {.grh.dgid = server.gid, .is_global = 1, .port_num = 1};
	struct uroce_headers hdr = {.opcode = UROCE_UD | UROCE_SEND_ONLY,
				    .dest_qpn = UROCE_GSI_QPN,
				    .payload_len = UROCE_MAD_LEN,
				    .qkey = UROCE_GSI_QKEY,
				    .src_qpn = src_qpn};
	uint8_t bytes[UROCE_MAX_FRAME];
	struct uroce_frame frame = {.data = bytes};
	struct uroce_path path;

	cr_assert_eq(uroce_route_resolve(&client.host->device->conf, &attr, &path), 0);
	uroce_cm_encode(message, uroce_build(&frame, &path, &hdr));
	uroce_icrc_generate(&frame, path.network_at, path.framing);
	uroce_sim_inject(server.host, &frame);
}

Test(cm_wire, a_mad_whose_source_qp_is_not_1_is_dropped)
{
	struct uroce_cm_message dreq = {.attribute = UROCE_CM_DREQ, .params.qpn = 0x22};

	start_watching(unmarked, unmarked);
	connect_both();
	dreq.local_id = client.id;
	dreq.remote_id = server.id;
	inject_from(0, &dreq);
	inject_from(0x11, &dreq);
	cr_assert_eq(next_event(&server), NO_EVENT);
	cr_assert_eq(sent[UROCE_CM_DREP].message.attribute, 0);
	cr_assert_eq(server.host->device->lanes[0].core.counters.drop_bad_mad, 2);

	inject_from(UROCE_GSI_QPN, &dreq);
	cr_assert_eq(next_event(&server), UROCE_CM_DISCONNECTED);
	stop();
}

/*
 * Decodes each message, and holds our encoding of it against the original. Returns the first REQ.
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

Test(cm_wire, the_messages_of_connectx_and_soft_roce_are_read_and_written_alike)
{
	unsigned int kinds = 0;
	struct uroce_cm_message req = check_capture(CONNECTX, &kinds);
	cr_assert(req.port_space == SPACE_TCP && req.dest.port == 0x6b13 &&
		  req.source.port == 0xaffa && req.params.flow_label == 0x5ba59);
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

Test(cm_wire, a_connectx_is_refused_while_nobody_listens_and_then_connects)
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
	cr_assert(answer.attribute == UROCE_CM_REJ &&
		  answer.reason == UROCE_REJ_INVALID_SERVICE_ID && answer.local_id == 0 &&
		  answer.remote_id == req.local_id);

	act(&server, 0, UROCE_CM_DO_CREATE, SPACE_TCP, server.info);
	act(&server, server.id, UROCE_CM_DO_BIND, 0,
	    (struct uroce_cm_info){.local.port = req.dest.port});
	step(&server, UROCE_CM_DO_LISTEN, "");
	uroce_sim_inject(server.host, captured(CONNECTX, 1));
	cr_assert_eq(next_event(&server), UROCE_CM_CONNECT_REQUEST);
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
