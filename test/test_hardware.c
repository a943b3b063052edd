/* SPDX-License-Identifier: BSD-3-Clause */

/* What hardware adapters are known to send and expect, and a naive stack gets wrong. */
#include "talk.h"
#include "wire/path.h"

#define IP UROCE_ETH_LEN
#define UDP (IP + UROCE_IPV4_LEN)
#define BTH (UDP + UROCE_UDP_LEN)

TestSuite(hardware, .timeout = 60);

Test(hardware, fields_that_adapters_fill_in_differently_are_accepted)
{
	static const struct {
		unsigned int at;
		uint8_t flip;
		bool inside_icrc;
		const char *what;
	} variants[] = {
		{IP + 5, 0x33, true, "an IP ID that counts up"},
		{IP + UROCE_IPV4_FRAGMENT, 0x40, true, "no DF"},
		{UDP + 1, 0x45, true, "a source port that is a QP number"},
		{BTH + UROCE_BTH_FLAGS, UROCE_BTH_MIGRATED, true, "MigReq 0"},
		{BTH + UROCE_BTH_PSN, 0x40, true, "a reserved bit beside AckReq"},
		{BTH + UROCE_BTH_PKEY, 0x80, true, "a limited member's P_Key"},
		{BTH + 12 + 16 + 6, 0xff, true, "a pad that is not zero"},
		{BTH + UROCE_BTH_QPN, 0xd0, false, "FECN, BECN and a reserved bit"},
		{UDP + UROCE_UDP_CHECKSUM, 0x12, false, "a UDP checksum"},
	};

	talk_start();
	for (unsigned int psn = 0; psn < UROCE_DIM(variants); psn++) {
		struct uroce_frame *frame = talk_build("WRITE_ONLY psn=%u len=5 ack", psn);

		frame->data[variants[psn].at] ^= variants[psn].flip;
		if (variants[psn].inside_icrc) {
			inject_frame(frame);
			cr_assert_eq(talk_skip(), 0, "the ICRC must cover %s", variants[psn].what);
			talk_reseal(frame);
		}
		inject_frame(frame);
		expect("ACK psn=%u", psn);
	}
	cr_assert(talk_untouched(5, TALK_MEMORY));
	talk_close();
}

Test(hardware, a_router_may_change_the_class_and_the_hops)
{
	static const char *const ends[][2] = {{"192.0.2.1", "192.0.2.2"},
					      {"2001:db8::1", "2001:db8::2"}};

	for (size_t i = 0; i < UROCE_DIM(ends); i++) {
		talk_start(.addresses = ends[i][0], .peer = ends[i][1]);
		struct uroce_frame *frame = talk_build("WRITE_ONLY ack");
		uint32_t icrc = uroce_get32(frame->data + frame->len - UROCE_ICRC_LEN);

		talk.peer.traffic_class = 0x69;
		talk.peer.hop_limit = 1;
		cr_assert_eq(uroce_get32(talk_build("WRITE_ONLY ack")->data + frame->len -
					 UROCE_ICRC_LEN),
			     icrc);
		inject_frame(frame);
		expect("ACK");
		talk_close();
	}
}

Test(hardware, we_send_df_migreq_a_full_pkey_a_zero_pad_and_no_ect_without_congestion_control)
{
	talk_open(.tuning = "cc=none");
	talk.attr.ah_attr.grh.traffic_class = 0x6a;
	talk.attr.ah_attr.grh.hop_limit = 9;
	talk_advance(IBV_QPS_RTS);
	post("SEND at=1 len=4");
	talk_skip();
	post("SEND at=1 len=1");
	inject("WRITE_ONLY at=100 ack");
	expect("SEND_ONLY; ACK");
	cr_assert(talk.sent.data[BTH + UROCE_BTH_FLAGS] == UROCE_BTH_MIGRATED &&
		  uroce_get16(talk.sent.data + BTH + UROCE_BTH_PKEY) == 0xffff);
	post("SEND at=1 len=1");
	expect("SEND_ONLY");
	cr_assert_eq(uroce_get16(talk.sent.data + IP + UROCE_IPV4_FRAGMENT),
		     UROCE_IPV4_DONT_FRAGMENT);
	cr_assert_eq(uroce_get16(talk.sent.data + UDP + UROCE_UDP_CHECKSUM), 0);
	cr_assert_eq(uroce_get32(talk.sent.data + BTH + UROCE_BTH_LEN), 0x01000000);
	/* ECT would promise to obey CNPs. */
	cr_assert(talk.sent.data[IP + UROCE_IPV4_TOS] == 0x68 &&
		  talk.sent.data[IP + UROCE_IPV4_TTL] == 9);
	talk_close();
}

Test(hardware, the_source_port_is_the_one_that_linux_derives)
{
	struct uroce_path path;

	talk_start();
	uroce_path_init(&path, &talk.peer);
	uroce_path_set_flow(&path, 0, 0x11, 0xc4);
	cr_assert_eq(uroce_get16(path.header + UDP), 0xcd04);
	uroce_path_set_flow(&path, 0, TALK_PEER_QPN, talk.qp->qp_num);
	post("SEND");
	expect("SEND_ONLY");
	cr_assert_eq(uroce_get16(talk.sent.data + UDP), uroce_get16(path.header + UDP));
	talk_close();
}

Test(hardware, the_shortest_frame_comes_padded_to_sixty_bytes)
{
	talk_start();
	post("RECV");
	struct uroce_frame *frame = talk_build("SEND_ONLY len=0");

	cr_assert_eq(frame->len, 58);
	frame->len = 60;
	inject_frame(frame);
	completes("1 SUCCESS len=0");
	talk_close();
}

Test(hardware, ackreq_is_honoured_wherever_it_is_and_only_there)
{
	talk_start();
	post("RECV");
	inject("WRITE_ONLY psn=0");
	expect(NOTHING);
	inject("SEND_FIRST psn=1 ack");
	expect("ACK psn=1 msn=1");
	talk_close();
}

Test(hardware, we_ask_for_an_ack_before_the_window_fills)
{
	talk_start();
	for (int i = 0; i < 5; i++)
		post("WRITE len=61440");
	cr_assert_eq(talk_skip(), 1024);
	inject("ACK psn=1");
	expect("WRITE_MIDDLE psn=1024 ack=0; WRITE_MIDDLE psn=1025 ack=1");
	talk_close();
}

Test(hardware, acks_come_coalesced_unasked_in_mid_message_and_without_credits)
{
	talk_start();
	post("SEND; SEND; SEND len=600");
	talk_skip();
	inject("ACK psn=1 msn=2 code=0; ACK psn=2 msn=2 code=0");
	completes("1 SUCCESS; 2 SUCCESS");
	post("SEND; SEND; WRITE; READ");
	cr_assert_eq(talk_skip(), 4);
	wait_us(TALK_TIMEOUT_US + 10);
	expect("SEND_MIDDLE psn=3; psn=4; psn=5; psn=6; psn=7; psn=8");
	talk_close();
}

Test(hardware, a_cnp_is_outside_the_sequence_and_the_service)
{
	static const enum ibv_qp_type types[] = {IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD};

	for (size_t i = 0; i < UROCE_DIM(types); i++) {
		talk_start(.type = types[i]);
		post("RECV");
		inject("opcode=0x81 psn=0 len=16 fill=0; SEND_ONLY psn=0");
		completes("1 SUCCESS");
		/* UD has no flow to slow down. */
		cr_assert_eq(
			talk_counter(types[i] != IBV_QPT_UD ? "rp_cnp_handled" : "rp_cnp_ignored"),
			1);
		talk_close();
	}
}

Test(hardware, the_reply_is_on_the_same_vlan_and_other_vlans_are_not_heard)
{
	talk_open(.addresses = "192.0.2.1,vlan=100", .peer = "192.0.2.2,vlan=100");
	talk.attr.ah_attr.sl = 3;
	talk_advance(IBV_QPS_RTS);
	talk.peer.priority = 5;
	inject("WRITE_ONLY ack");
	expect("ACK");
	cr_assert_eq(uroce_get32(talk.sent.data + UROCE_ETH_TYPE), 0x81006064);
	for (talk.peer.source.vlan = 0; talk.peer.source.vlan < 2; talk.peer.source.vlan++)
		inject("WRITE_ONLY psn=1 ack");
	cr_assert_eq(talk_counter("drop_wrong_address"), 2);
	talk_close();
}

Test(hardware, ackreq_means_nothing_on_uc_and_ud)
{
	for (enum ibv_qp_type type = IBV_QPT_UC; type <= IBV_QPT_UD; type++) {
		talk_start(.type = type);
		post("RECV");
		inject("SEND_ONLY ack");
		completes("1 SUCCESS");
		talk_close();
	}
}

/* A ConnectX retries early, and asks again for every READ in flight. */
Test(hardware, early_duplicates_neither_count_against_the_depth_nor_execute_twice)
{
	talk_start();
	*talk_word(0) = 0;
	inject("READ_REQUEST psn=0; FETCH_ADD psn=1 add=1; READ_REQUEST psn=2; READ_REQUEST psn=3;"
	       "READ_REQUEST psn=0; FETCH_ADD psn=1 add=1; READ_REQUEST psn=2; READ_REQUEST psn=3");
	expect("READ_ONLY psn=0; ATOMIC_ACK psn=1 orig=0; psn=2; psn=3");
	inject("READ_REQUEST psn=0; FETCH_ADD psn=1 add=1; READ_REQUEST psn=2; READ_REQUEST psn=3; "
	       "READ_REQUEST psn=4");
	expect("ATOMIC_ACK psn=1 orig=0; psn=2; psn=3; psn=4");
	cr_assert_eq(*talk_word(0), 1);
	talk_close();
}

Test(hardware, all_that_follows_a_drop_gets_one_nak_between_them)
{
	talk_start();
	for (int psn = 1; psn < 300; psn++)
		inject("WRITE_ONLY psn=%d ack", psn);
	expect("NAK_SEQUENCE psn=0");
	talk_close();
}
