/* SPDX-License-Identifier: BSD-3-Clause */

/* Frames that adapters really sent, given to a QP that is set up to be their peer. */
#include "captures.h"
#include "talk.h"

#define CONNECTX_4 "mixed-cx4-rxe-write-ack"
#define ROCEV1 "hw-mlx-rocev1-write-ack"
#define TAGGED "hw-mlx-vlan-cm-send-ack"

TestSuite(replay, .timeout = 60);

/* It expects the frame's PSN, and has `outstanding` WRITEs under way up to that PSN. */
static struct uroce_packet
stand_in(const char *name, unsigned int number, unsigned int outstanding)
{
	struct uroce_packet pkt = captured_packet(name, number);
	struct uroce_address own = {.vlan = pkt.vlan, .framing = pkt.framing}, peer = own;
	bool has_key = pkt.info->flags & UROCE_F_RETH;

	uroce_packet_gids(&pkt, &peer.gid, &own.gid);
	talk_open(.addresses = uroce_address_text(&own).text,
		  .peer = uroce_address_text(&peer).text, .qpn = pkt.hdr.dest_qpn,
		  .rkey = has_key ? pkt.hdr.rkey : 0, .iova = has_key ? pkt.hdr.va : 0);
	talk.attr.path_mtu = IBV_MTU_1024;
	talk.attr.rq_psn = pkt.hdr.psn;
	talk.attr.sq_psn = pkt.hdr.psn + 1 - outstanding;
	talk_advance(IBV_QPS_RTS);
	for (unsigned int i = 0; i < outstanding; i++)
		post("WRITE");
	cr_assert_eq(talk_skip(), outstanding);
	return pkt;
}

Test(replay, a_write_is_placed_and_acknowledged_and_its_duplicate_only_acknowledged)
{
	static const char *const names[] = {CONNECTX_4, ROCEV1};

	for (size_t i = 0; i < UROCE_DIM(names); i++) {
		struct uroce_packet pkt = stand_in(names[i], 1, 0);

		inject_frame(captured(names[i], 1));
		expect("ACK psn=%u msn=1", pkt.hdr.psn);
		cr_assert(memcmp(talk.memory, pkt.payload, pkt.hdr.payload_len) == 0 &&
			  talk_untouched(pkt.hdr.payload_len, TALK_MEMORY));
		talk.memory[0] = ~pkt.payload[0];
		inject_frame(captured(names[i], 1));
		expect("ACK psn=%u msn=1", pkt.hdr.psn);
		cr_assert_neq(talk.memory[0], pkt.payload[0]);
		talk_close();
	}
}

Test(replay, a_send_gets_an_rnr_nak_and_then_its_receive_on_the_same_vlan)
{
	struct uroce_packet pkt = stand_in(TAGGED, 3, 0);

	inject_frame(captured(TAGGED, 3));
	expect("RNR_NAK psn=%u", pkt.hdr.psn);
	post("RECV");
	inject_frame(captured(TAGGED, 3));
	expect("ACK psn=%u msn=1", pkt.hdr.psn);
	cr_assert_eq(uroce_get16(talk.sent.data + UROCE_ETH_LEN), 1);
	completes("1 SUCCESS len=%u", pkt.hdr.payload_len);
	cr_assert_eq(memcmp(talk.memory, pkt.payload, pkt.hdr.payload_len), 0);
	talk_close();
}

Test(replay, an_ack_retires_all_that_it_covers_and_its_zero_credits_stop_nothing)
{
	static const struct {
		const char *name;
		unsigned int number;
	} acks[] = {{CONNECTX_4, 4}, {ROCEV1, 2}, {TAGGED, 4}, {TAGGED, 5}};

	for (size_t i = 0; i < UROCE_DIM(acks); i++) {
		stand_in(acks[i].name, acks[i].number, 2);
		post("WRITE");
		inject_frame(captured(acks[i].name, acks[i].number));
		completes("1 SUCCESS; 2 SUCCESS");
		post("SEND; SEND");
		expect("WRITE_ONLY; SEND_ONLY; SEND_ONLY");
		talk_close();
	}
}

Test(replay, a_cnp_gets_no_answer_and_takes_no_psn)
{
	stand_in("hw-cx4lx-cnp", 1, 0);
	inject_frame(captured("hw-cx4lx-cnp", 1));
	expect(NOTHING);
	cr_assert_eq(talk_counter("rp_cnp_handled"), 1);
	inject("WRITE_ONLY psn=0 ack");
	expect("ACK psn=0");
	talk_close();
}
