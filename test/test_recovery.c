/* SPDX-License-Identifier: BSD-3-Clause */

/* Selective recovery, the cap on what is in flight, and retries by the round trip. */
#include "talk.h"

#define SELECTIVE .tuning = ""

TestSuite(recovery, .timeout = 60);

Test(recovery, requests_after_a_gap_wait_and_then_run_in_order)
{
	for (int deferred = 0; deferred < 2; deferred++) {
		talk_start(SELECTIVE, .deferred = deferred);
		post("RECV at=512");
		inject("WRITE_ONLY psn=2 at=0 fill=2; SEND_ONLY psn=3 ack; WRITE_ONLY psn=1 at=0 "
		       "fill=1");
		expect("NAK_SEQUENCE psn=0");
		completes(NOTHING);
		cr_assert(talk_untouched(0, TALK_MEMORY));
		inject("WRITE_ONLY psn=0 at=0 fill=9 ack");
		expect("ACK psn=3 msn=4");
		completes("1 SUCCESS");
		cr_assert(talk_filled(0, 8, 2));
		talk_close();
	}
}

Test(recovery, filling_one_gap_reports_the_next_at_once)
{
	talk_start(SELECTIVE);
	inject("WRITE_ONLY psn=1; WRITE_ONLY psn=3; WRITE_ONLY psn=3; WRITE_ONLY psn=4");
	expect("NAK_SEQUENCE psn=0");
	inject("WRITE_ONLY psn=0 ack");
	expect("NAK_SEQUENCE psn=2");
	inject("WRITE_ONLY psn=2 ack");
	expect("ACK psn=4 msn=5");
	talk_close();
}

Test(recovery, packets_that_only_change_places_in_a_burst_get_no_nak)
{
	talk_start(SELECTIVE);
	inject("WRITE_ONLY psn=1 ack; WRITE_ONLY psn=0");
	expect("ACK psn=1");
	talk_close();
}

Test(recovery, a_held_atomic_runs_once_though_a_go_back_n_peer_sends_it_again)
{
	talk_start(SELECTIVE);
	*talk_word(0) = 0;
	inject("FETCH_ADD psn=1 add=1");
	inject("WRITE_ONLY psn=0 at=8");
	inject("FETCH_ADD psn=1 add=1");
	cr_assert_eq(*talk_word(0), 1);
	talk_skip();
	talk_close();
}

Test(recovery, a_held_request_can_still_be_refused_and_those_behind_it_never_run)
{
	talk_start(SELECTIVE);
	inject("SEND_ONLY psn=1; WRITE_ONLY psn=2 at=64");
	inject("WRITE_ONLY psn=0");
	expect("NAK_SEQUENCE psn=0; RNR_NAK psn=1");
	post("RECV at=128");
	inject("SEND_ONLY psn=1 ack");
	expect("ACK psn=1");
	completes("1 SUCCESS");
	inject("WRITE_ONLY psn=3 rkey=1; WRITE_ONLY psn=4 at=64");
	inject("WRITE_ONLY psn=2");
	expect("NAK_SEQUENCE psn=2; NAK_ACCESS psn=3");
	raises("QP_ACCESS_ERR");
	cr_assert(talk_untouched(64, 128));
	talk_close();
}

Test(recovery, a_flood_after_a_gap_fills_only_the_pool_and_the_qp_goes_on)
{
	talk_start(.tuning = "held_packets=10");
	for (int psn = 5000; psn > 0; psn--)
		inject("WRITE_ONLY psn=%d", psn);
	cr_assert_eq(talk_counter("held_packets"), 10);
	inject("WRITE_ONLY psn=0 ack");
	expect("NAK_SEQUENCE psn=0; NAK_SEQUENCE psn=1");
	/* Those have waited for too long, and give way. */
	wait_us(21000);
	inject("WRITE_ONLY psn=2");
	inject("WRITE_ONLY psn=2");
	inject("WRITE_ONLY psn=1 ack");
	expect("ACK psn=2");
	talk_close();
}

Test(recovery, only_the_missing_packet_is_sent_again)
{
	talk_start(SELECTIVE);
	post("WRITE len=1280");
	talk_skip();
	inject("NAK_SEQUENCE psn=1");
	expect("WRITE_MIDDLE psn=1 ack=1 from=256");
	inject("NAK_SEQUENCE psn=1");
	post("WRITE");
	expect("WRITE_ONLY psn=5");
	inject("NAK_SEQUENCE psn=3");
	expect("WRITE_MIDDLE psn=3 ack=1");
	inject("ACK psn=5");
	completes("1 SUCCESS; 2 SUCCESS");
	talk_close();
}

Test(recovery, a_peer_that_kept_nothing_is_sent_everything_and_soon_at_once)
{
	talk_start(SELECTIVE);
	for (int gap = 0; gap < 4; gap++) {
		int psn = 3 * gap;

		post("WRITE len=768 quiet");
		talk_skip();
		inject("NAK_SEQUENCE psn=%d", psn);
		expect(gap < 3 ? "psn=%d" : "psn=%d; WRITE_MIDDLE; WRITE_LAST", psn);
		inject("ACK psn=%d", psn);
		expect(gap < 3 ? "WRITE_MIDDLE; WRITE_LAST" : NOTHING);
		inject("ACK psn=%d", psn + 2);
	}
	talk_close();
}

Test(recovery, only_the_missing_part_of_a_read_is_asked_for_again)
{
	talk_start(SELECTIVE);
	post("READ len=1280; FAA at=2048; WRITE");
	talk_skip();
	inject("READ_FIRST psn=0; READ_MIDDLE psn=3 fill=3; READ_LAST psn=4 len=256; ATOMIC_ACK "
	       "psn=5 orig=7; ACK psn=6");
	expect("READ_REQUEST psn=1 dma=512 va=0x8100");
	cr_assert(talk_untouched(256, TALK_MEMORY));
	inject("READ_MIDDLE psn=1; READ_LAST psn=2 len=256");
	completes("1 SUCCESS; 2 SUCCESS; 3 SUCCESS");
	cr_assert(talk_filled(768, 1024, 3) && *talk_word(2048) == 7);
	talk_close();
}

Test(recovery, a_peer_that_drops_the_rest_of_a_read_for_a_repair_is_asked_for_it)
{
	talk_start(SELECTIVE);
	post("READ len=1280");
	inject("READ_FIRST psn=0; READ_MIDDLE psn=2");
	inject("READ_ONLY psn=1 len=256");
	talk_skip();
	wait_us(150);
	expect("READ_REQUEST psn=3 dma=512");
	talk_close();
}

Test(recovery, a_peer_that_ignores_a_partial_read_is_asked_for_all_the_rest)
{
	talk_start(SELECTIVE);
	post("READ len=1280");
	talk_skip();
	inject("READ_FIRST psn=0; READ_MIDDLE psn=2");
	wait_us(100);
	expect("READ_REQUEST psn=1 dma=256; READ_REQUEST psn=1 dma=256; READ_REQUEST psn=1 "
	       "dma=1024");
	talk_close();
}

Test(recovery, a_slow_peer_that_is_still_answering_is_not_asked_for_it_all_again)
{
	talk_start(SELECTIVE);
	post("READ len=16384");
	talk_skip();
	inject("READ_FIRST psn=0");
	for (int psn = 2; psn < 63; psn++) {
		inject("READ_MIDDLE psn=%d", psn);
		wait_us(15);
	}
	expect("READ_REQUEST psn=1 dma=256; READ_REQUEST psn=1 dma=256");
	talk_close();
}

Test(recovery, a_nak_behind_a_missing_response_and_any_gap_with_no_timer_go_back_n)
{
	for (int timeout = 0; timeout <= 10; timeout += 10) {
		talk_open(SELECTIVE);
		talk.attr.timeout = timeout;
		talk_advance(IBV_QPS_RTS);
		post("READ len=512; WRITE; WRITE");
		talk_skip();
		inject(timeout == 0 ? "READ_LAST psn=1 len=256"
				    : "READ_LAST psn=1 len=256; NAK_SEQUENCE psn=2");
		expect("READ_REQUEST psn=0 dma=512; WRITE_ONLY psn=2; WRITE_ONLY psn=3");
		talk_close();
	}
}

Test(recovery, the_rnr_nak_of_an_early_retry_spends_no_rnr_retry)
{
	talk_open(SELECTIVE);
	talk.attr.timeout = 14;
	talk.attr.rnr_retry = 1;
	talk_advance(IBV_QPS_RTS);
	post("SEND");
	wait_us(8100);
	inject("RNR_NAK psn=0 code=1");
	wait_us(30);
	expect("SEND_ONLY; SEND_ONLY; SEND_ONLY");
	inject("RNR_NAK psn=0 code=1");
	completes(NOTHING);
	wait_us(30);
	inject("RNR_NAK psn=0 code=1");
	completes("1 RNR_RETRY_EXC_ERR");
	talk_skip();
	talk_close();
}

Test(recovery, answering_a_repair_does_not_cut_short_the_rest)
{
	talk_start(SELECTIVE);
	inject("READ_REQUEST psn=0 dma=768; READ_REQUEST psn=1 at=256 dma=256");
	expect("READ_LAST psn=1 from=256; READ_FIRST psn=0; READ_MIDDLE psn=1; READ_LAST psn=2");
	talk_close();
}

Test(recovery, a_lost_last_packet_is_sent_again_early_and_the_qp_fails_no_sooner)
{
	uint64_t timeout_us = (UINT64_C(4096) << 14) / UROCE_US;

	talk_open(SELECTIVE);
	talk.attr.timeout = 14;
	talk_advance(IBV_QPS_RTS);
	post("WRITE quiet");
	wait_us(10);
	inject("ACK psn=0");
	post("WRITE");
	talk_skip();
	wait_us(990);
	expect(NOTHING);
	wait_us(30);
	expect("WRITE_ONLY psn=1");
	/* The next waits longer. */
	wait_us(1400);
	expect(NOTHING);
	wait_us(4 * timeout_us - 2500);
	completes(NOTHING);
	cr_assert_eq(talk_counter("local_ack_timeout_err"), 3);
	wait_us(1000);
	completes("2 RETRY_EXC_ERR");
	talk_skip();
	talk_close();
}

Test(recovery, early_retries_pause_during_an_rnr_wait)
{
	talk_start(SELECTIVE);
	post("WRITE quiet; SEND");
	inject("RNR_NAK psn=1 code=20");
	talk_skip();
	wait_us(10200);
	expect(NOTHING);
	wait_us(100);
	expect("SEND_ONLY psn=1");
	talk_close();
}

Test(recovery, what_is_in_flight_is_capped_and_the_cap_follows_the_round_trip)
{
	talk_start(.tuning = "max_inflight_kb=1");
	post("WRITE len=2048");
	expect("psn=0; psn=1; psn=2; psn=3 ack=1");
	inject("ACK psn=1");
	expect("psn=4; psn=5 ack=1");
	talk_close();

	talk_start(SELECTIVE);
	post("WRITE len=65536; WRITE len=65536; WRITE len=65536; WRITE len=65536");
	cr_assert_eq(talk_skip(), 100 * 1024 / TALK_MTU);
	/* Twice what 100 Gb/s carries in 6 us. */
	wait_us(6);
	inject("ACK psn=0");
	cr_assert_eq(talk_skip(), 1 + (150000 + 25) / TALK_MTU - 400);
	talk_close();
}
