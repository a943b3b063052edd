/* SPDX-License-Identifier: BSD-3-Clause */

/* What an RC responder executes, and what it answers. */
#include <stdio.h>

#include "talk.h"

TestSuite(responder, .timeout = 60);

TestBothWays(responder, a_send_fills_its_receive_and_a_burst_gets_one_ack)
{
	talk_start();
	post("RECV len=600 sges=3 gap=10; RECV at=1000");
	inject("SEND_FIRST psn=0 ack; SEND_LAST psn=1 len=33 ack; SEND_ONLY_IMM psn=2 len=1 imm=5 "
	       "ack");
	expect("ACK psn=2 msn=2 code=31 qpn=196");
	completes("1 SUCCESS RECV len=289; 2 SUCCESS RECV len=1 imm=5");
	cr_assert(talk_filled(0, 200, TALK_FILL) && talk_untouched(200, 210) &&
		  talk_filled(210, 299, TALK_FILL));
	cr_assert(talk_untouched(299, 1000) && talk_filled(1000, 1001, TALK_FILL) &&
		  talk_untouched(1001, TALK_MEMORY));
	talk_close();
}

/* Our own requester asks on every message, so no simulation comes here. */
TestBothWays(responder, a_run_is_acknowledged_if_only_a_later_packet_asks)
{
	talk_start();
	inject("WRITE_ONLY psn=0 at=0 len=8; WRITE_ONLY psn=1 at=8 len=8; WRITE_ONLY psn=2 at=16 "
	       "len=8 ack");
	expect("ACK psn=2 msn=3");
	cr_assert(talk_filled(0, 24, TALK_FILL));
	talk_close();
}

TestBothWays(responder, a_write_uses_a_receive_only_for_its_immediate)
{
	talk_start();
	post("RECV at=4096");
	inject("WRITE_ONLY psn=0 at=1 len=3");
	completes(NOTHING);
	inject("WRITE_FIRST psn=1 at=100 dma=513; WRITE_MIDDLE psn=2; WRITE_LAST_IMM psn=3 len=1 "
	       "imm=6 ack");
	expect("ACK psn=3 msn=2");
	completes("1 SUCCESS RECV_RDMA_WITH_IMM len=513 imm=6");
	cr_assert(talk_filled(1, 4, TALK_FILL) && talk_untouched(4, 100) &&
		  talk_filled(100, 613, TALK_FILL));
	cr_assert(talk_untouched(613, TALK_MEMORY));
	talk_close();
}

TestBothWays(responder, empty_operations_need_no_key)
{
	talk_start();
	post("RECV sges=0; RECV lkey=0");
	inject("WRITE_ONLY psn=0 len=0 rkey=0 va=0; READ_REQUEST psn=1 dma=0 rkey=0 va=0; "
	       "SEND_ONLY psn=2 len=0;"
	       "WRITE_ONLY_IMM psn=3 len=0 rkey=0 ack");
	expect("READ_ONLY psn=1 len=0 msn=2; ACK psn=3 msn=4");
	completes("1 SUCCESS len=0; 2 SUCCESS len=0");
	talk_close();
}

TestBothWays(responder, a_read_is_answered_before_a_later_ack_and_across_the_wrap)
{
	talk_open();
	talk.attr.rq_psn = 0xffffff;
	talk_advance(IBV_QPS_RTS);
	inject("READ_REQUEST psn=16777215 at=7 dma=513; WRITE_ONLY psn=2 at=9000 ack");
	expect("READ_FIRST psn=16777215 from=7 msn=1; READ_MIDDLE psn=0 from=263; READ_LAST psn=1 "
	       "len=1 from=519; ACK psn=2 msn=2");
	inject("WRITE_ONLY psn=16777214");
	expect("ACK psn=2");
	talk_close();
}

TestBothWays(responder, a_gap_gets_one_nak_and_nothing_after_it_is_executed)
{
	talk_start();
	inject("WRITE_ONLY psn=1 ack; WRITE_ONLY psn=2");
	expect("NAK_SEQUENCE psn=0");
	inject("WRITE_ONLY psn=3 ack");
	expect(NOTHING);
	cr_assert(talk_untouched(0, TALK_MEMORY));
	inject("WRITE_ONLY psn=0; WRITE_ONLY psn=2");
	expect(talk_selective ? "ACK psn=3 msn=4" : "NAK_SEQUENCE psn=1 msn=1");
	talk_close();
}

TestBothWays(responder, a_gap_filled_within_the_burst_still_asks_for_what_was_dropped)
{
	talk_start();
	inject("WRITE_ONLY psn=1 ack; WRITE_ONLY psn=0 ack");
	expect(talk_selective ? "ACK psn=1 msn=2" : "NAK_SEQUENCE psn=1");
	talk_close();
}

TestBothWays(responder, a_duplicate_is_acknowledged_and_not_executed)
{
	talk_start();
	post("RECV at=100; RECV at=2000");
	inject("WRITE_ONLY psn=0 fill=1; SEND_ONLY psn=1; READ_REQUEST psn=2");
	talk_skip();
	inject("WRITE_ONLY psn=0 fill=2; SEND_ONLY psn=1");
	/* Never the READ's PSN: Soft-RoCE would complete the READ with no data. */
	expect("ACK psn=1 msn=3");
	completes("1 SUCCESS");
	cr_assert(talk_filled(0, 8, 1));
	cr_assert_eq(talk_counter("duplicate_request"), 2);
	talk_close();
}

TestBothWays(responder, atomics_execute_once_and_repeat_their_results)
{
	talk_start();
	*talk_word(8) = 10;
	inject("FETCH_ADD psn=0 at=8 add=5; CMP_SWAP psn=1 at=8 cmp=14 swap=1; CMP_SWAP psn=2 at=8 "
	       "cmp=15 swap=2");
	expect("ATOMIC_ACK psn=0 orig=10 msn=1; ATOMIC_ACK psn=1 orig=15; ATOMIC_ACK psn=2 orig=15 "
	       "msn=3");
	inject("CMP_SWAP psn=2 at=8 cmp=2 swap=3; FETCH_ADD psn=0 at=8 add=5");
	expect("ATOMIC_ACK psn=0 orig=10; ATOMIC_ACK psn=2 orig=15");
	cr_assert_eq(*talk_word(8), 2);
	talk_close();
}

TestBothWays(responder, a_duplicate_that_is_forgotten_or_unlike_is_dropped)
{
	talk_start();
	for (int psn = 0; psn < 5; psn++)
		inject("FETCH_ADD psn=%d add=1", psn);
	talk_skip();
	inject("FETCH_ADD psn=0 add=1; READ_REQUEST psn=4");
	cr_assert_eq(talk_counter("drop_stale_request"), 2);
	talk_close();
}

TestBothWays(responder, a_duplicate_read_reads_again_from_where_it_says)
{
	for (int restart = 0; restart < 2; restart++) {
		talk_start(.restart_resumed_reads = restart);
		inject("READ_REQUEST psn=0 dma=768");
		talk_skip();
		memset(talk.memory, 9, 768);
		inject("READ_REQUEST psn=1 at=256 dma=512");
		expect("%s psn=1 from=256; READ_LAST psn=2 from=512 msn=1",
		       restart ? "READ_FIRST" : "READ_MIDDLE");
		inject("READ_REQUEST psn=2 at=512 dma=256");
		expect("%s psn=2", restart ? "READ_ONLY" : "READ_LAST");
		inject("READ_REQUEST psn=2 at=512 dma=257; WRITE_ONLY psn=3 ack");
		expect("ACK psn=3 msn=2");
		cr_assert_eq(talk_counter("retransmits"), 3);
		talk_close();
	}
}

TestBothWays(responder, a_stray_duplicate_of_a_finished_read_does_not_end_the_qp)
{
	talk_start();
	uint32_t rkey = talk.mr->rkey;

	inject("READ_REQUEST psn=0");
	talk_skip();
	cr_assert_eq(uroce_dereg_mr(talk.mr), 0);
	talk.mr = NULL;
	inject("READ_REQUEST psn=0 rkey=%u", rkey);
	expect("NAK_ACCESS psn=0");
	cr_assert_eq(talk_state(), IBV_QPS_RTS);
	talk_close();
}

TestBothWays(responder, a_duplicate_read_needs_the_right_as_much_as_the_first)
{
	talk_start();
	inject("READ_REQUEST psn=0");
	talk_skip();
	cr_assert_eq(uroce_modify_qp(talk.qp, &(struct ibv_qp_attr){0}, IBV_QP_ACCESS_FLAGS), 0);
	inject("READ_REQUEST psn=0 at=100 dma=256");
	cr_assert_eq(talk_counter("refused_requests"), 1);
	talk_close();
}

TestBothWays(responder, more_reads_than_the_depth_are_invalid)
{
	talk_start();
	inject("READ_REQUEST psn=0; READ_REQUEST psn=1; FETCH_ADD psn=2; READ_REQUEST psn=3; "
	       "READ_REQUEST psn=4");
	expect("psn=0; psn=1; psn=2; psn=3; NAK_INVALID psn=4");
	raises("QP_REQ_ERR");
	talk_close();
}

/* Each is an agreed depth, and what Soft-RoCE and ConnectX make of it. */
static const int depths[][2] = {{1, 1}, {3, 4}, {5, 8}, {16, 16}};

static void
start_with_depth(int depth)
{
	talk_open();
	talk.attr.max_dest_rd_atomic = depth;
	talk_advance(IBV_QPS_RTS);
}

TestBothWays(responder, reads_are_admitted_up_to_the_depth_rounded_up_and_no_further)
{
	for (size_t i = 0; i < UROCE_DIM(depths); i++) {
		char answers[512] = "", *end = answers;
		int admitted = depths[i][1];

		start_with_depth(depths[i][0]);
		for (int psn = 0; psn < admitted; psn++) {
			uroce_sim_inject(talk.host, talk_build("READ_REQUEST psn=%d", psn));
			end += sprintf(end, "READ_ONLY psn=%d;", psn);
		}
		uroce_sim_inject(talk.host, talk_build("READ_REQUEST psn=%d", admitted));
		expect("%s NAK_INVALID psn=%d", answers, admitted);
		raises("QP_REQ_ERR");
		talk_close();
	}
}

TestBothWays(responder, answers_are_remembered_up_to_the_depth_rounded_up_and_no_further)
{
	for (size_t i = 0; i < UROCE_DIM(depths); i++) {
		start_with_depth(depths[i][0]);
		*talk_word(0) = 0;
		for (int psn = 0; psn <= depths[i][1]; psn++)
			inject("FETCH_ADD psn=%d add=1", psn);
		talk_skip();
		inject("FETCH_ADD psn=0 add=1; FETCH_ADD psn=1 add=1");
		expect("ATOMIC_ACK psn=1 orig=1");
		cr_assert_eq(talk_counter("drop_stale_request"), 1);
		talk_close();
	}
}

TestBothWays(responder, a_repeated_read_adds_nothing_to_what_waits_to_be_sent)
{
	talk_start();
	uroce_sim_link(talk.host)->gbps = 1;
	inject("READ_REQUEST psn=0 dma=65536");
	cr_assert_eq(talk_skip(), UROCE_BURST);
	for (int repeat = 0; repeat < 10; repeat++)
		inject("READ_REQUEST psn=%d at=%d dma=%d", UROCE_BURST, UROCE_BURST * TALK_MTU,
		       65536 - UROCE_BURST * TALK_MTU);
	wait_us(10000);
	cr_assert_eq(talk_skip(), 65536 / TALK_MTU - UROCE_BURST);
	cr_assert(talk_counter("duplicate_request") == 10 && talk_counter("retransmits") == 0);
	talk_close();
}

TestBothWays(responder, rnr_falls_on_the_packet_that_needs_the_receive)
{
	talk_start();
	inject("WRITE_FIRST psn=0 dma=264; WRITE_LAST_IMM psn=1; SEND_ONLY psn=2");
	expect("RNR_NAK psn=1 code=12");
	cr_assert(talk_untouched(256, TALK_MEMORY));
	inject("SEND_ONLY psn=2");
	expect(NOTHING);
	post("RECV");
	inject("WRITE_LAST_IMM psn=1; SEND_FIRST psn=2");
	expect("RNR_NAK psn=2 msn=1");
	completes("1 SUCCESS len=264");
	cr_assert_eq(talk_counter("out_of_buffer"), 2);
	talk_close();
}

static void
check_refusal(const char *packet, const char *nak, const char *event)
{
	post("RECV at=1024");
	inject("%s", packet);
	expect("%s psn=0", nak);
	raises("%s", event);
	completes("1 WR_FLUSH_ERR");
	cr_assert_eq(talk_state(), IBV_QPS_ERR, "%s", packet);
	inject("WRITE_ONLY psn=0 ack");
	cr_assert(talk_untouched(0, TALK_MEMORY), "%s", packet);
	talk_close();
}

TestBothWays(responder, an_invalid_request_touches_nothing)
{
	static const char *const packets[] = {
		"SEND_MIDDLE",
		"WRITE_LAST",
		"SEND_FIRST len=252",
		"SEND_ONLY len=260",
		"WRITE_ONLY dma=9",
		"WRITE_ONLY dma=7",
		"WRITE_FIRST dma=256",
		"WRITE_FIRST dma=0x80000001",
		"READ_REQUEST dma=0x80000001",
		"FETCH_ADD at=4",
		"ATOMIC_WRITE at=1",
		"ATOMIC_WRITE len=4",
		"MASKED_FETCH_ADD add=1",
		"opcode=0x15",
		"opcode=0x1c",
		"opcode=0x1e",
	};

	for (size_t i = 0; i < UROCE_DIM(packets); i++) {
		talk_start();
		check_refusal(packets[i], "NAK_INVALID", "QP_REQ_ERR");
	}
}

TestBothWays(responder, a_bad_key_or_range_touches_nothing)
{
	static const char *const packets[] = {
		"WRITE_ONLY rkey=0",
		"WRITE_ONLY at=-1",
		"WRITE_ONLY at=65529",
		"WRITE_FIRST at=65000 dma=537",
		"WRITE_ONLY va=0xfffffffffffffffc",
		"READ_REQUEST at=1 dma=65536",
		"READ_REQUEST rkey=1",
		"FETCH_ADD at=65536 add=1",
		"CMP_SWAP rkey=0x200",
		"ATOMIC_WRITE at=-8",
	};

	for (size_t i = 0; i < UROCE_DIM(packets); i++) {
		talk_start();
		check_refusal(packets[i], "NAK_ACCESS", "QP_ACCESS_ERR");
	}
}

TestBothWays(responder, each_right_is_needed_of_the_qp_the_region_and_its_domain)
{
	static const struct {
		const char *packet;
		int right;
	} cases[] = {
		{"WRITE_ONLY", IBV_ACCESS_REMOTE_WRITE},
		{"READ_REQUEST", IBV_ACCESS_REMOTE_READ},
		{"FETCH_ADD add=1", IBV_ACCESS_REMOTE_ATOMIC},
		{"ATOMIC_WRITE", IBV_ACCESS_REMOTE_WRITE},
	};

	for (size_t i = 0; i < UROCE_DIM(cases); i++) {
		talk_open();
		talk.attr.qp_access_flags &= ~cases[i].right;
		talk_advance(IBV_QPS_RTS);
		check_refusal(cases[i].packet, "NAK_INVALID", "QP_REQ_ERR");

		talk_start();
		talk.mr = uroce_reg_mr_iova(talk.pd, talk.memory, TALK_MEMORY, TALK_IOVA,
					    TALK_RIGHTS & ~cases[i].right);
		check_refusal(cases[i].packet, "NAK_ACCESS", "QP_ACCESS_ERR");

		talk_start();
		talk.mr = uroce_reg_mr_iova(uroce_alloc_pd(talk.context), talk.memory, TALK_MEMORY,
					    TALK_IOVA, TALK_RIGHTS);
		check_refusal(cases[i].packet, "NAK_ACCESS", "QP_ACCESS_ERR");

		talk_start();
		talk.mr->rkey ^= 1;
		check_refusal(cases[i].packet, "NAK_ACCESS", "QP_ACCESS_ERR");
	}
}

TestBothWays(responder, an_error_in_a_receive_is_told_by_its_completion)
{
	static const char *const cases[][4] = {
		{"RECV len=7", "SEND_ONLY", "NAK_INVALID psn=0", "LOC_LEN_ERR"},
		{"RECV len=263", "SEND_FIRST; SEND_LAST psn=1", "NAK_INVALID psn=1", "LOC_LEN_ERR"},
		{"RECV lkey=9", "SEND_ONLY", "NAK_OPERATION psn=0", "LOC_PROT_ERR"},
		{"RECV", "SEND_FIRST; WRITE_MIDDLE psn=1", "NAK_INVALID psn=1", "REM_INV_REQ_ERR"},
		{"RECV", "SEND_FIRST; SEND_ONLY psn=1", "NAK_INVALID psn=1", "REM_INV_REQ_ERR"},
		{"RECV", "SEND_FIRST; SEND_LAST psn=1 len=0", "NAK_INVALID psn=1",
		 "REM_INV_REQ_ERR"},
		{"RECV", "WRITE_ONLY_IMM at=300 rkey=9", "NAK_ACCESS psn=0", "LOC_ACCESS_ERR"},
		{"RECV at=512", "SEND_ONLY_INV imm=9", "NAK_ACCESS psn=0", "MW_BIND_ERR"},
	};

	for (size_t i = 0; i < UROCE_DIM(cases); i++) {
		talk_start();
		post("%s; RECV", cases[i][0]);
		inject("%s", cases[i][1]);
		expect("%s", cases[i][2]);
		completes("1 %s; 2 WR_FLUSH_ERR", cases[i][3]);
		cr_assert(talk_untouched(256, TALK_MEMORY));
		talk_close();
	}
}

TestBothWays(responder, a_region_that_goes_in_mid_write_is_not_written_again)
{
	talk_start();
	inject("WRITE_FIRST psn=0 dma=512");
	cr_assert_eq(uroce_dereg_mr(talk.mr), 0);
	talk.mr = NULL;
	inject("WRITE_LAST psn=1 len=256");
	expect("NAK_ACCESS psn=1");
	raises("QP_ACCESS_ERR");
	cr_assert(talk_untouched(256, TALK_MEMORY));
	talk_close();
}

TestBothWays(responder, a_region_that_goes_in_mid_read_is_not_read_again)
{
	talk_start();
	uroce_sim_link(talk.host)->gbps = 1;
	inject("READ_REQUEST psn=0 dma=65536");
	unsigned int sent = talk_skip();

	cr_assert_lt(sent, 256);
	cr_assert_eq(uroce_dereg_mr(talk.mr), 0);
	wait_us(1000);
	expect("NAK_ACCESS psn=%u", sent);
	raises("QP_ACCESS_ERR");
	talk_close();
}

TestBothWays(responder, masked_atomics_work_on_fields)
{
	talk_start(.masked = true);
	*talk_word(0) = 0x11ff;
	inject("MASKED_FETCH_ADD psn=0 add=0x0101 smask=0x80");
	cr_assert_eq(*talk_word(0), 0x1200);
	inject("MASKED_CMP_SWAP psn=1 cmp=0x1377 cmask=0xff00 swap=0xffff smask=0xf");
	cr_assert_eq(*talk_word(0), 0x1200);
	inject("MASKED_CMP_SWAP psn=2 cmp=0x1277 cmask=0xff00 swap=0xffff smask=0xf");
	cr_assert_eq(*talk_word(0), 0x120f);
	expect("ATOMIC_ACK orig=4607; orig=4608; orig=4608");
	talk_close();
}

TestBothWays(responder, an_atomic_write_happens_once)
{
	talk_start();
	inject("ATOMIC_WRITE psn=0 fill=1");
	inject("ATOMIC_WRITE psn=0 fill=2");
	expect("READ_ONLY psn=0 len=0; READ_ONLY psn=0 len=0");
	cr_assert(talk_filled(0, 8, 1));
	talk_close();
}
