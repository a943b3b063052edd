/* SPDX-License-Identifier: BSD-3-Clause */

/* UC and UD. */
#include "talk.h"

TestSuite(unreliable, .timeout = 60);

Test(unreliable, uc_completes_as_it_sends_and_asks_for_nothing)
{
	talk_start(.type = IBV_QPT_UC);
	post("WRITE_IMM len=300; SEND");
	expect("WRITE_FIRST opcode=38 ack=0; WRITE_LAST_IMM ack=0; SEND_ONLY opcode=36 psn=2 "
	       "ack=0");
	completes("1 SUCCESS; 2 SUCCESS");
	wait_us(1000000);
	talk_close();
}

Test(unreliable, uc_drops_a_broken_message_and_starts_again_at_any_psn)
{
	talk_start(.type = IBV_QPT_UC);
	post("RECV; RECV at=2048");
	inject("SEND_FIRST psn=0 fill=1; SEND_MIDDLE psn=2; SEND_LAST psn=3; SEND_MIDDLE psn=1");
	completes(NOTHING);
	cr_assert(talk_untouched(256, TALK_MEMORY) && talk_counter("drop_broken_message") == 3);
	inject("SEND_FIRST psn=16777215; SEND_LAST psn=0 len=3; SEND_FIRST psn=1; SEND_ONLY "
	       "psn=900");
	completes("1 SUCCESS len=259; 2 SUCCESS len=8");
	talk_close();
}

Test(unreliable, uc_drops_what_it_may_not_do_and_lives_on)
{
	talk_start(.type = IBV_QPT_UC);
	inject("SEND_FIRST psn=0");
	post("RECV at=4096");
	inject("SEND_LAST psn=1; WRITE_FIRST psn=2 dma=264 rkey=1; WRITE_LAST psn=3; "
	       "WRITE_ONLY_IMM psn=4 rkey=1; opcode=12");
	cr_assert(talk_untouched(0, TALK_MEMORY));
	inject("WRITE_ONLY_IMM psn=9 imm=1");
	completes("1 SUCCESS RECV_RDMA_WITH_IMM");
	talk_close();
}

Test(unreliable, uc_fails_on_a_receive_that_is_too_small)
{
	talk_start(.type = IBV_QPT_UC);
	post("RECV len=4; RECV");
	inject("SEND_ONLY");
	completes("1 LOC_LEN_ERR; 2 WR_FLUSH_ERR");
	talk_close();
}

Test(unreliable, what_a_service_lacks_is_refused_at_once)
{
	talk_start(.type = IBV_QPT_UC);
	refused(EINVAL, "UC has no READ", try_post("READ"));
	refused(EINVAL, "UC has no fetch-and-add", try_post("FAA"));
	refused(EINVAL, "UC has no SEND with invalidate", try_post("SEND_INV"));
	cr_assert_eq(talk_state(), IBV_QPS_RTS);
	talk_close();

	talk_start(.type = IBV_QPT_UD, .port_mtu = 1024);
	refused(EINVAL, "UD has no READ", try_post("READ"));
	refused(EINVAL, "UD has no WRITE", try_post("WRITE"));
	refused(EINVAL, "1025 bytes is above the limit of 1024", try_post("SEND len=1025"));
	post("SEND len=1024");
	expect("SEND_ONLY psn=0 len=1024");
	completes("SUCCESS");
	talk_close();
}

Test(unreliable, a_datagram_carries_the_qkey_asked_for_or_with_the_high_bit_its_own)
{
	talk_start(.type = IBV_QPT_UD);
	post("SEND qkey=5 qpn=9; SEND_IMM qkey=0x80000000 imm=3 se");
	expect("SEND_ONLY opcode=100 qkey=0x5 qpn=9 src=%u; SEND_ONLY_IMM qkey=0x1234 imm=3 se=1 "
	       "psn=1",
	       talk.qp->qp_num);
	completes("1 SUCCESS; 2 SUCCESS");
	talk_close();
}

Test(unreliable, a_datagram_whose_address_handle_has_gone_fails)
{
	talk_start(.type = IBV_QPT_UD);
	post("SEND");
	cr_assert_eq(uroce_destroy_ah(talk.ah), 0);
	completes("1 LOC_QP_OP_ERR");
	talk_close();
}

Test(unreliable, a_datagram_starts_with_its_network_header_which_leads_back)
{
	static const struct {
		const char *addresses, *peer;
		unsigned int header_at, sl;
	} cases[] = {
		{"192.0.2.1", "192.0.2.2", 20, 2},
		{"2001:db8::1", "2001:db8::2", 0, 1},
		{"fe80::1,v1 fe80::1", "fe80::2,v1", 0, 0},
	};

	for (size_t i = 0; i < UROCE_DIM(cases); i++) {
		talk_start(.type = IBV_QPT_UD, .addresses = cases[i].addresses,
			   .peer = cases[i].peer);
		struct uroce_frame *frame = talk_build("SEND_ONLY_IMM psn=77 len=5 imm=4");
		uint8_t by_hand[UROCE_ETH_LEN + 40];

		post("RECV len=45 sges=4");
		inject_frame(frame);
		completes("1 SUCCESS len=45 imm=4 grh src=196 sl=%u", cases[i].sl);
		cr_assert(talk_filled(0, cases[i].header_at, 0) && talk_filled(40, 45, TALK_FILL));
		cr_assert_eq(memcmp(talk.memory + cases[i].header_at, frame->data + UROCE_ETH_LEN,
				    40 - cases[i].header_at),
			     0);

		post("SEND");
		expect("SEND_ONLY");
		memcpy(by_hand, talk.sent.data, sizeof(by_hand));
		talk.ah = uroce_create_ah_from_wc(talk.pd, &talk.wc, (struct ibv_grh *)talk_word(0),
						  1);
		post("SEND");
		expect("SEND_ONLY");
		cr_assert_eq(
			memcmp(by_hand, talk.sent.data, UROCE_ETH_LEN + 40 - cases[i].header_at),
			0);
		completes("2 SUCCESS; 3 SUCCESS");
		talk_close();
	}
}

Test(unreliable, the_answer_to_a_multicast_is_on_its_vlan)
{
	talk_start(.type = IBV_QPT_UD, .addresses = "192.0.2.1 198.51.100.1,vlan=7",
		   .peer = "198.51.100.2,vlan=7");
	talk.peer.dest = uroce_gid_from_ipv4((const uint8_t[]){239, 0, 0, 1});
	cr_assert_eq(uroce_attach_mcast(talk.qp, &talk.peer.dest, 0), 0);
	post("RECV");
	inject("SEND_ONLY qpn=0xffffff");
	completes("1 SUCCESS");
	talk.ah = uroce_create_ah_from_wc(talk.pd, &talk.wc, (struct ibv_grh *)talk_word(0), 1);
	post("SEND");
	expect("SEND_ONLY");
	cr_assert_eq(uroce_get32(talk.sent.data + UROCE_ETH_TYPE), 0x81000007);
	completes("2 SUCCESS");
	talk_close();
}

Test(unreliable, strange_datagrams_do_not_end_the_qp)
{
	talk_start(.type = IBV_QPT_UD);
	inject("SEND_ONLY");
	post("RECV len=47; RECV at=100");
	inject("SEND_ONLY qkey=1; SEND_ONLY len=8");
	completes("1 LOC_LEN_ERR");
	talk.peer.dest.raw[15] ^= 8;
	inject("SEND_ONLY");
	talk.peer.dest.raw[15] ^= 8;
	cr_assert(talk_counter("out_of_buffer") == 1 && talk_counter("drop_bad_qkey") == 1 &&
		  talk_counter("drop_wrong_address") == 1);
	cr_assert(talk_untouched(0, TALK_MEMORY));
	inject("SEND_ONLY");
	completes("2 SUCCESS");
	talk_close();
}

/* More members than a burst has packets. */
Test(unreliable, a_multicast_reaches_every_member_once_and_the_senders_own_too)
{
	union ibv_gid group = uroce_gid_from_ipv4((const uint8_t[]){239, 129, 2, 3});
	struct ibv_qp *members[40];
	struct ibv_wc wcs[64];

	talk_open(.type = IBV_QPT_UD, .deferred = true);
	for (size_t i = 0; i < UROCE_DIM(members); i++) {
		members[i] = talk.qp = uroce_create_qp(
			talk.pd, &(struct ibv_qp_init_attr){.send_cq = talk.cq,
							    .recv_cq = talk.cq,
							    .qp_type = IBV_QPT_UD,
							    .cap = {2, 2, 1, 1, 0}});
		talk_advance(IBV_QPS_RTS);
		post("RECV at=%zu len=100; RECV at=9000", 100 * i);
		cr_assert(uroce_attach_mcast(talk.qp, &group, 0) == 0 &&
			  uroce_attach_mcast(talk.qp, &group, 0) == 0);
	}
	refused(EINVAL, "not a multicast", uroce_attach_mcast(talk.qp, &talk.peer.dest, 0));
	refused(EBUSY, "multicast groups", uroce_destroy_qp(members[0]));
	talk.peer.dest = group;
	inject("SEND_ONLY qpn=0xffffff");
	cr_assert_eq(ibv_poll_cq(talk.cq, 64, wcs), 40);
	for (size_t i = 0; i < UROCE_DIM(members); i++)
		cr_assert(wcs[i].qp_num == members[i]->qp_num &&
			  talk_filled(100 * i + 40, 100 * i + 48, TALK_FILL));

	for (size_t i = 1; i < UROCE_DIM(members); i++)
		cr_assert_eq(uroce_detach_mcast(members[i], &group, 0), 0);
	refused(EINVAL, "not in the group 239.129.2.3", uroce_detach_mcast(members[1], &group, 0));
	talk.attr.ah_attr.grh.dgid = group;
	talk.ah = uroce_create_ah(talk.pd, &talk.attr.ah_attr);
	post("SEND qpn=0xffffff");
	expect("SEND_ONLY qpn=16777215");
	cr_assert_eq(memcmp(talk.sent.data, "\x01\x00\x5e\x01\x02\x03", UROCE_MAC_LEN), 0);
	completes("81 SUCCESS SEND; 2 SUCCESS RECV qpn=%u", members[0]->qp_num);
	talk_close();
}
