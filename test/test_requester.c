/* SPDX-License-Identifier: BSD-3-Clause */

/* What an RC requester sends, and what it makes of the answers. */
#include "talk.h"

TestSuite(requester, .timeout = 60);

TestBothWays(requester, a_write_is_cut_at_the_mtu_and_completes_on_its_ack)
{
	talk_start();
	post("WRITE len=600 at=3 va=0x5000");
	expect("WRITE_FIRST psn=0 len=256 va=0x5000 rkey=0x77 dma=600 from=3 ack=0 qpn=196;"
	       "WRITE_MIDDLE psn=1 len=256 from=259 ack=0; WRITE_LAST psn=2 len=88 from=515 ack=1");
	inject("ACK psn=1");
	completes(NOTHING);
	inject("ACK psn=2");
	completes("1 SUCCESS RDMA_WRITE len=600 qpn=%u", talk.qp->qp_num);
	talk_close();
}

TestBothWays(requester, lengths_around_the_mtu)
{
	talk_start();
	post("SEND len=0; SEND len=255; SEND len=256; SEND_IMM len=257 imm=9 se; WRITE_IMM len=256 "
	     "imm=8 se;"
	     "WRITE_IMM len=257 imm=7; WRITE len=0 sges=0 se");
	expect("SEND_ONLY len=0; SEND_ONLY len=255 from=0; SEND_ONLY len=256 from=0 se=0;"
	       "SEND_FIRST len=256 se=0; SEND_LAST_IMM len=1 imm=9 from=256 se=1; WRITE_ONLY_IMM "
	       "dma=256 imm=8 se=1;"
	       "WRITE_FIRST dma=257; WRITE_LAST_IMM len=1 imm=7; WRITE_ONLY psn=8 len=0 dma=0 "
	       "se=0");
	talk_close();
}

TestBothWays(requester, one_ack_retires_many_and_only_the_signalled_complete)
{
	talk_start();
	post("SEND quiet; WRITE; SEND quiet; WRITE; SEND");
	cr_assert_eq(talk_skip(), 5);
	inject("ACK psn=3");
	completes("2 SUCCESS; 4 SUCCESS");
	talk_close();
}

TestBothWays(requester, gathers_across_sges)
{
	talk_start();
	post("SEND len=512 sges=2 gap=100; SEND len=300 sges=4 at=5");
	expect("SEND_FIRST from=0; SEND_LAST from=356; SEND_FIRST from=5; SEND_LAST from=261 "
	       "len=44");
	talk_close();
}

TestBothWays(requester, inline_data_is_taken_at_posting_and_needs_no_key)
{
	talk_start();
	post("SEND len=33 sges=3 inline lkey=0");
	memcpy(talk.memory + 1000, talk.memory, 33);
	memset(talk.memory, 0, 33);
	expect("SEND_ONLY len=33 from=1000");
	talk_close();
}

TestBothWays(requester, psns_wrap)
{
	talk_open();
	talk.attr.sq_psn = 0xfffffe;
	talk_advance(IBV_QPS_RTS);
	post("WRITE len=768; READ len=512");
	expect("psn=16777214; psn=16777215; psn=0; READ_REQUEST psn=1");
	inject("NAK_SEQUENCE psn=16777215");
	expect(talk_selective ? "WRITE_MIDDLE psn=16777215"
			      : "WRITE_MIDDLE psn=16777215; psn=0; psn=1");
	inject("READ_FIRST psn=1; READ_LAST psn=2 len=256");
	completes("1 SUCCESS; 2 SUCCESS RDMA_READ len=512");
	talk_close();
}

TestBothWays(requester, a_sequence_nak_resends_from_the_gap_once)
{
	talk_start();
	post("SEND; WRITE len=768");
	talk_skip();
	inject("NAK_SEQUENCE psn=2");
	completes("1 SUCCESS");
	expect(talk_selective ? "WRITE_MIDDLE psn=2 from=256 ack=1"
			      : "WRITE_MIDDLE psn=2 from=256; WRITE_LAST psn=3");
	inject("NAK_SEQUENCE psn=2");
	expect(NOTHING);
	cr_assert_eq(talk_counter("retransmits"), talk_selective ? 1 : 2);
	talk_close();
}

TestBothWays(requester, an_ack_for_the_first_attempt_overtakes_the_second)
{
	talk_start();
	post("SEND; SEND; SEND");
	talk_skip();
	inject("NAK_SEQUENCE psn=0; ACK psn=1");
	/* A repair was for that one gap, which has gone. */
	expect(talk_selective ? NOTHING : "psn=2");
	inject("NAK_SEQUENCE psn=3");
	completes("1 SUCCESS; 2 SUCCESS; 3 SUCCESS");
	talk_close();
}

TestBothWays(requester, responses_outside_the_window_are_ignored)
{
	talk_start();
	post("SEND");
	talk_skip();
	inject("ACK psn=1; ACK psn=16777215; NAK_ACCESS psn=1; RNR_NAK psn=5; READ_ONLY "
	       "psn=8388608");
	cr_assert_eq(talk_counter("drop_stale_response"), 5);
	talk_close();
}

TestBothWays(requester, each_fatal_nak_fails_its_request_and_flushes_the_rest)
{
	static const char *const cases[][2] = {
		{"NAK_INVALID", "REM_INV_REQ_ERR"}, {"NAK_ACCESS", "REM_ACCESS_ERR"},
		{"NAK_OPERATION", "REM_OP_ERR"},    {"ACK code=0x64", "BAD_RESP_ERR"},
		{"ACK code=0x40", "BAD_RESP_ERR"},
	};

	for (size_t i = 0; i < UROCE_DIM(cases); i++) {
		talk_start();
		post("SEND; WRITE len=600 quiet; SEND quiet; RECV");
		talk_skip();
		inject("%s psn=2", cases[i][0]);
		completes("1 SUCCESS; 2 %s; 3 WR_FLUSH_ERR; 4 WR_FLUSH_ERR RECV", cases[i][1]);
		cr_assert_eq(talk_state(), IBV_QPS_ERR);
		talk_close();
	}
}

TestBothWays(requester, the_timeout_is_never_early_and_the_retries_run_out)
{
	talk_start();
	post("SEND; SEND");
	talk_skip();
	for (int retry = 0; retry < 3; retry++) {
		wait_us(TALK_TIMEOUT_US - 40);
		expect(NOTHING);
		wait_us(50);
		expect("psn=0; psn=1");
	}
	wait_us(TALK_TIMEOUT_US + 10);
	completes("1 RETRY_EXC_ERR; 2 WR_FLUSH_ERR");
	cr_assert_eq(talk_counter("local_ack_timeout_err"), 4);
	talk_close();
}

TestBothWays(requester, seven_retries_are_seven)
{
	talk_open();
	talk.attr.retry_cnt = 7;
	talk_advance(IBV_QPS_RTS);
	post("SEND");
	wait_us(1000000);
	cr_assert_eq(talk_skip(), 8);
	completes("1 RETRY_EXC_ERR");
	talk_close();
}

TestBothWays(requester, a_timeout_of_zero_waits_for_ever)
{
	talk_open();
	talk.attr.timeout = 0;
	talk_advance(IBV_QPS_RTS);
	post("SEND");
	wait_us(100000000);
	expect("psn=0");
	talk_close();
}

TestBothWays(requester, a_sequence_nak_spends_a_retry)
{
	talk_open();
	talk.attr.retry_cnt = 0;
	talk_advance(IBV_QPS_RTS);
	post("SEND");
	talk_skip();
	inject("NAK_SEQUENCE psn=0");
	completes("1 RETRY_EXC_ERR");
	talk_close();
}

TestBothWays(requester, progress_reloads_the_retries)
{
	talk_start();
	post("WRITE len=2560");
	for (int psn = 1; psn < 10; psn++)
		inject("NAK_SEQUENCE psn=%d", psn);
	talk_skip();
	inject("ACK psn=9");
	completes("1 SUCCESS");
	talk_close();
}

TestBothWays(requester, early_retries_follow_a_loss_back_off_and_spend_nothing)
{
	/* A repair is one packet, and so is tried sooner. */
	int step_us = talk_selective ? 25 : 120;

	talk_start();
	post("SEND; SEND");
	inject("NAK_SEQUENCE psn=1");
	completes("1 SUCCESS");
	talk_skip();
	wait_us(step_us);
	expect("psn=1");
	wait_us(step_us);
	expect(NOTHING);
	wait_us(step_us);
	expect("psn=1");
	/* The NAK spent one of three retries, so three whole timeouts remain. */
	wait_us(3 * TALK_TIMEOUT_US - 3 * step_us - 40);
	completes(NOTHING);
	wait_us(100);
	completes("2 RETRY_EXC_ERR");
	talk_skip();
	talk_close();
}

TestBothWays(requester, an_rnr_wait_is_not_cut_short_and_the_rnr_retries_run_out)
{
	talk_start();
	post("WRITE; SEND; WRITE");
	talk_skip();
	for (int retry = 0; retry < 2; retry++) {
		inject("RNR_NAK psn=1 code=14; NAK_SEQUENCE psn=1; RNR_NAK psn=1 code=1");
		post("SEND quiet");
		wait_us(1279);
		expect(NOTHING);
		wait_us(10);
		cr_assert_eq(talk_skip(), 3U + retry);
	}
	inject("RNR_NAK psn=1 code=14");
	completes("1 SUCCESS; 2 RNR_RETRY_EXC_ERR; 3 WR_FLUSH_ERR; 4 WR_FLUSH_ERR; 5 WR_FLUSH_ERR");
	talk_close();
}

TestBothWays(requester, seven_rnr_retries_are_endless_and_code_zero_is_the_longest_wait)
{
	talk_open();
	talk.attr.rnr_retry = 7;
	talk_advance(IBV_QPS_RTS);
	post("SEND");
	for (int retry = 0; retry < 20; retry++) {
		expect("psn=0");
		inject("RNR_NAK psn=0 code=0");
		wait_us(655359);
		expect(NOTHING);
		wait_us(10);
	}
	expect("psn=0");
	talk_close();
}

TestBothWays(requester, a_read_takes_a_psn_for_each_response_and_scatters)
{
	talk_start();
	post("READ len=600 sges=2 gap=100 va=0x5000; SEND");
	expect("READ_REQUEST psn=0 va=0x5000 dma=600 len=0; SEND_ONLY psn=3");
	inject("READ_FIRST psn=0 fill=1; READ_MIDDLE psn=1 fill=2; READ_MIDDLE psn=1 fill=9; "
	       "READ_LAST psn=2 len=88 fill=3");
	completes("1 SUCCESS RDMA_READ len=600");
	cr_assert(talk_filled(0, 256, 1) && talk_filled(256, 300, 2) && talk_untouched(300, 400));
	cr_assert(talk_filled(400, 612, 2) && talk_filled(612, 700, 3) &&
		  talk_untouched(700, TALK_MEMORY));
	talk_close();
}

TestBothWays(requester, a_lost_response_resumes_the_read_once_and_either_opcode_answers)
{
	static const char *const resumed[] = {"READ_MIDDLE", "READ_FIRST"};

	for (size_t i = 0; i < UROCE_DIM(resumed); i++) {
		talk_start();
		post("READ len=1024 va=0x5000");
		talk_skip();
		inject("READ_FIRST psn=0; READ_MIDDLE psn=2");
		expect("READ_REQUEST psn=1 va=0x5100 dma=%d", talk_selective ? 256 : 768);
		inject("READ_LAST psn=3 len=256");
		expect(NOTHING);
		cr_assert(talk_untouched(256, 1024));
		inject("%s psn=1; READ_MIDDLE psn=2; READ_LAST psn=3 len=256", resumed[i]);
		completes("1 SUCCESS");
		cr_assert(talk_filled(0, 1024, TALK_FILL));
		talk_close();
	}
}

TestBothWays(requester, an_ack_cannot_complete_a_read_or_an_atomic)
{
	talk_start();
	post("SEND; FAA add=5; SEND");
	expect("SEND_ONLY; FETCH_ADD psn=1 swap=5 cmp=0 va=0x8000 rkey=0x77; SEND_ONLY");
	inject("ACK psn=2");
	completes("1 SUCCESS");
	expect(talk_selective ? "FETCH_ADD psn=1" : "FETCH_ADD psn=1; psn=2");
	inject("ATOMIC_ACK psn=1 orig=41; ACK psn=2");
	completes("2 SUCCESS FETCH_ADD len=8; 3 SUCCESS");
	cr_assert_eq(*talk_word(0), 41);
	talk_close();
}

TestBothWays(requester, a_response_that_does_not_fit_is_a_bad_response)
{
	static const char *const cases[][2] = {
		{"READ len=8", "ATOMIC_ACK"},
		{"CAS", "READ_ONLY"},
		{"WRITE", "READ_ONLY"},
		{"READ len=8", "READ_ONLY len=12"},
		{"READ len=8", "READ_ONLY len=4"},
		{"READ len=256", "READ_FIRST"},
	};

	for (size_t i = 0; i < UROCE_DIM(cases); i++) {
		talk_start();
		post("%s", cases[i][0]);
		talk_skip();
		inject("%s psn=0", cases[i][1]);
		completes("1 BAD_RESP_ERR");
		cr_assert(talk_untouched(0, TALK_MEMORY));
		talk_close();
	}
}

TestBothWays(requester, a_read_that_ends_early_is_a_bad_response_unless_it_can_be_a_repair)
{
	talk_start();
	post("READ len=512");
	talk_skip();
	inject("READ_ONLY psn=0 len=256");
	completes(talk_selective ? NOTHING : "1 BAD_RESP_ERR");
	cr_assert(talk_selective ? talk_filled(0, 256, TALK_FILL) : talk_untouched(0, 256));
	cr_assert(talk_untouched(256, TALK_MEMORY));
	talk_close();
}

TestBothWays(requester, reads_and_atomics_share_one_depth)
{
	talk_start();
	post("READ; CAS cmp=1 swap=2; READ; FAA; READ; SEND");
	expect("psn=0; CMP_SWAP psn=1 cmp=1 swap=2; psn=2; psn=3");
	inject("READ_ONLY psn=0");
	completes("1 SUCCESS");
	expect("READ_REQUEST psn=4; SEND_ONLY psn=5");
	talk_close();
}

TestBothWays(requester, a_fence_waits_for_reads_only)
{
	talk_start();
	post("WRITE; SEND fence; READ; SEND fence");
	expect("psn=0; psn=1; psn=2");
	inject("READ_ONLY psn=2 fill=7");
	expect("SEND_ONLY psn=3 from=0");
	completes("1; 2; 3");
	talk_close();
}

TestBothWays(requester, a_bad_local_buffer_sends_nothing_and_fails_in_its_turn)
{
	static const char *const cases[] = {"WRITE lkey=5", "SEND at=65532",
					    "SEND len=1000 sges=2 gap=65000", "READ at=-8"};

	for (size_t i = 0; i < UROCE_DIM(cases); i++) {
		talk_start();
		post("SEND; %s; SEND", cases[i]);
		expect("psn=0 ack=1");
		completes(NOTHING);
		inject("ACK psn=0");
		completes("1 SUCCESS; 2 LOC_PROT_ERR; 3 WR_FLUSH_ERR");
		talk_close();
	}
}

TestBothWays(requester, a_read_needs_a_writable_region_of_its_own_domain)
{
	for (int other_domain = 0; other_domain < 2; other_domain++) {
		talk_start();
		struct ibv_pd *pd = other_domain ? uroce_alloc_pd(talk.context) : talk.pd;
		struct ibv_mr *mr = uroce_reg_mr_iova(pd, talk.memory, 64, TALK_IOVA,
						      other_domain ? TALK_RIGHTS : 0);

		post("READ lkey=%u", mr->lkey);
		completes("1 LOC_PROT_ERR");
		talk_close();
	}
}

TestBothWays(requester, a_deregistered_region_is_neither_resent_nor_filled)
{
	static const char *const cases[][2] = {{"WRITE", "NAK_SEQUENCE"}, {"READ", "READ_ONLY"}};

	for (size_t i = 0; i < UROCE_DIM(cases); i++) {
		talk_start();
		post("%s", cases[i][0]);
		talk_skip();
		cr_assert_eq(uroce_dereg_mr(talk.mr), 0);
		talk.mr = NULL;
		inject("%s psn=0", cases[i][1]);
		completes("1 LOC_PROT_ERR");
		cr_assert(talk_untouched(0, TALK_MEMORY));
		talk_close();
	}
}

TestBothWays(requester, credits_hold_back_sends_but_never_writes_or_reads)
{
	talk_start();
	post("SEND; SEND");
	talk_skip();
	/* Two receives beyond the first message, and the second has taken one. */
	inject("ACK psn=0 msn=1 code=2");
	post("WRITE; READ; WRITE_IMM; SEND; SEND");
	expect("WRITE_ONLY; READ_REQUEST; WRITE_ONLY_IMM psn=4");
	inject("READ_ONLY psn=3 msn=4 code=1; ACK psn=4 msn=5 code=0");
	expect("SEND_ONLY psn=5 ack=1");
	inject("ACK psn=5 msn=6 code=31");
	post("SEND; SEND");
	expect("psn=6; psn=7; psn=8");
	completes("1; 2; 3; 4; 5; 6");
	talk_close();
}

TestBothWays(requester, an_atomic_write_is_answered_by_an_empty_read_response)
{
	talk_start();
	post("ATOMIC_WRITE at=16");
	expect("ATOMIC_WRITE opcode=29 len=8 dma=8 from=16");
	inject("READ_ONLY len=0");
	completes("1 SUCCESS ATOMIC_WRITE");
	talk_close();
}

TestBothWays(requester, masked_atomics_carry_their_masks)
{
	talk_start(.masked = true);
	post("CAS masked cmp=1 swap=2 mask=3 smask=4");
	post("FAA masked add=5 mask=6 at=8");
	expect("MASKED_CMP_SWAP opcode=211 cmp=1 swap=2 cmask=3 smask=4; MASKED_FETCH_ADD swap=5 "
	       "smask=6");
	inject("ATOMIC_ACK psn=0 orig=10; ATOMIC_ACK psn=1 orig=11");
	completes("1 SUCCESS COMP_SWAP; 2 SUCCESS FETCH_ADD");
	cr_assert(*talk_word(0) == 10 && *talk_word(8) == 11);
	talk_close();
}

TestBothWays(requester, xrc_requests_name_their_srq)
{
	talk_start(.type = IBV_QPT_XRC_SEND);
	post("SEND len=300 srq=7; READ srq=8");
	expect("SEND_FIRST opcode=160 srq=7; SEND_LAST srq=7; READ_REQUEST srq=8");
	inject("READ_ONLY psn=2; SEND_ONLY psn=0");
	completes("1 SUCCESS; 2 SUCCESS");
	cr_assert_eq(talk_counter("drop_wrong_service"), 1);
	talk_close();
}
