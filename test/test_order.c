/* SPDX-License-Identifier: BSD-3-Clause */

/* The order in which an RNIC sends and completes, which programs count on. */
#include "talk.h"
#include "wire/parse.h"

TestSuite(order, .timeout = 60);

TestBothWays(order, an_ack_leaves_before_the_qps_next_request)
{
	talk_start();
	post("RECV; SEND quiet");
	uroce_sim_inject(talk.host, talk_build("SEND_ONLY psn=0 ack"));
	expect("ACK psn=0; SEND_ONLY psn=0");
	completes("1 SUCCESS RECV");
	talk_close();
}

static uint8_t opcodes[2];
static unsigned int opcode_count;

static void
note_opcode(void *arg, const struct uroce_sim_host *from, const struct uroce_frame *frame)
{
	struct uroce_packet pkt;

	if (uroce_parse(frame->data, frame->len, &pkt) == UROCE_PARSE_OK &&
	    pkt.hdr.dest_qpn == TALK_PEER_QPN && opcode_count < UROCE_DIM(opcodes))
		opcodes[opcode_count++] = pkt.hdr.opcode;
}

/* The ACK waits behind several bursts of other QPs' ACKs, and the request behind one of WRITEs. */
Test(order, an_ack_leaves_before_the_qps_next_request_while_others_fill_the_bursts)
{
	talk_start();
	struct ibv_qp *replying = talk.qp;

	uroce_sim_set_tap(talk.sim, note_opcode, NULL);
	uroce_sim_link(talk.host)->gbps = 1;
	talk.attr.dest_qp_num++;
	talk_add_qp(talk.cq);
	post("WRITE len=65536 quiet");
	for (int i = 0; i < 4 * UROCE_BURST; i++) {
		talk_add_qp(talk.cq);
		inject("WRITE_ONLY psn=0 ack");
	}
	talk.qp = replying;
	inject("WRITE_ONLY psn=0 ack");
	post("SEND quiet");
	wait_us(2000);
	cr_assert(opcode_count == 2 && opcodes[0] == UROCE_ACK && opcodes[1] == UROCE_SEND_ONLY);
	talk_close();
}

Test(order, completions_of_one_burst_keep_the_order_of_its_packets)
{
	static const char *const cases[][2] = {
		{"ACK psn=0; SEND_ONLY psn=1", "4 SUCCESS SEND; 2 SUCCESS RECV"},
		{"SEND_ONLY psn=1; ACK psn=0", "2 SUCCESS RECV; 4 SUCCESS SEND"},
		{"SEND_ONLY psn=1; ACK psn=0; SEND_ONLY psn=2", "2 RECV; 4 SEND; 3 RECV"},
		{"ACK psn=0; SEND_ONLY psn=1; SEND_ONLY psn=2", "4 SEND; 2 RECV; 3 RECV"},
		{"ACK psn=0; SEND_ONLY psn=0; SEND_ONLY psn=1", "4 SEND; 2 RECV"},
	};

	for (size_t i = 0; i < 2 * UROCE_DIM(cases); i++) {
		talk_start(.deferred = i % 2);
		post("RECV; RECV; RECV; SEND");
		inject("SEND_ONLY psn=0");
		completes("1 SUCCESS RECV");
		inject("%s", cases[i / 2][0]);
		completes("%s", cases[i / 2][1]);
		talk_skip();
		talk_close();
	}
}

/* A CQ's event follows at once on the publishing of its completions, and so tells their order. */
Test(order, a_send_is_shown_before_its_reply_in_another_cq)
{
	for (int earlier = 0; earlier < 2; earlier++) {
		talk_start();
		struct ibv_cq *cqs[] = {uroce_create_cq(talk.context, 16, NULL, talk.channel, 0),
					talk.cq};

		talk_add_qp(cqs[0]);
		post("RECV; RECV; SEND");
		ibv_req_notify_cq(cqs[0], 0);
		/* Only the reply is solicited. */
		ibv_req_notify_cq(cqs[1], 1);
		inject("%s ACK psn=0; SEND_ONLY psn=%d se", earlier ? "SEND_ONLY psn=0;" : "",
		       earlier);
		for (size_t i = 0; i < UROCE_DIM(cqs); i++) {
			struct ibv_cq *cq;

			cr_assert_eq(uroce_get_cq_event(talk.channel, &cq, &(void *){NULL}), 0);
			uroce_ack_cq_events(cq, 1);
			cr_assert_eq(cq, cqs[i], "with %d earlier receives", earlier);
		}
		cr_assert(ibv_poll_cq(cqs[0], 1, &talk.wc) == 1 && talk.wc.wr_id == 3);
		completes(earlier ? "1 RECV; 2 RECV" : "1 RECV");
		talk_skip();
		talk_close();
	}
}
