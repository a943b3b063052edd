/* SPDX-License-Identifier: BSD-3-Clause */

/* Packets of an earlier connection, which come ahead of their PSN and must never take effect. */
#include "talk.h"

#define SELECTIVE .tuning = ""
#define LIFETIME_US (UROCE_OOO_LIFETIME_NS / UROCE_US)
#define STRAY 1

TestSuite(strays, .timeout = 60);

/* Each is acknowledged alone, as if nothing were held. */
static void
write_in_turn(int first_psn, int last_psn)
{
	for (int psn = first_psn; psn <= last_psn; psn++) {
		inject("WRITE_ONLY psn=%d ack", psn);
		expect("ACK psn=%d", psn);
	}
}

/* A READ of 64 packets, with a timer that stays out of the way. */
static void
start_reading(void)
{
	talk_open(.tuning = "early_retry=0");
	talk.attr.timeout = 20;
	talk_advance(IBV_QPS_RTS);
	post("READ len=%d", 64 * TALK_MTU);
	expect("READ_REQUEST psn=0");
}

static void
finish_reading(void)
{
	inject("READ_FIRST psn=0");
	for (int psn = 1; psn < 63; psn++)
		inject("READ_MIDDLE psn=%d", psn);
	inject("READ_LAST psn=63 len=256");
	completes("1 SUCCESS");
	cr_assert(talk_filled(0, (size_t)64 * TALK_MTU, TALK_FILL));
	talk_skip();
	talk_close();
}

Test(strays, a_request_out_of_reach_costs_one_nak_and_is_never_executed)
{
	static const int psns[] = {UROCE_OOO_MAX_GAP + 1, 1000};

	for (size_t i = 0; i < UROCE_DIM(psns); i++) {
		talk_start(SELECTIVE);
		inject("WRITE_ONLY psn=%d at=100", psns[i]);
		expect("NAK_SEQUENCE psn=0");
		write_in_turn(0, psns[i]);
		cr_assert(talk_untouched(8, TALK_MEMORY) && talk_counter("held_packets") == 0);
		talk_close();
	}
}

Test(strays, reach_counts_from_the_end_of_the_packet_held_before)
{
	talk_start(SELECTIVE);
	inject("READ_REQUEST psn=%d dma=%d", UROCE_OOO_MAX_GAP, 100 * TALK_MTU);
	expect("NAK_SEQUENCE psn=0");
	inject("WRITE_ONLY psn=%d", 2 * UROCE_OOO_MAX_GAP + 101);
	cr_assert_eq(talk_counter("held_packets"), 1);
	inject("WRITE_ONLY psn=%d", 2 * UROCE_OOO_MAX_GAP + 100);
	cr_assert_eq(talk_counter("held_packets"), 2);
	talk_close();
}

Test(strays, a_request_is_held_for_its_lifetime_and_no_longer)
{
	for (int late_us = 0; late_us < 2; late_us++) {
		talk_start(SELECTIVE);
		inject("WRITE_ONLY psn=1 at=100");
		expect("NAK_SEQUENCE psn=0");
		wait_us(LIFETIME_US + late_us);
		inject("WRITE_ONLY psn=0 ack");
		expect("ACK psn=%d", late_us ? 0 : 1);
		cr_assert(late_us ? talk_untouched(100, 108) : talk_filled(100, 108, TALK_FILL));
		talk_close();
	}
}

Test(strays, an_old_request_is_not_kept_alive_by_a_new_one_before_it)
{
	talk_start(SELECTIVE);
	inject("WRITE_ONLY psn=2 at=100");
	expect("NAK_SEQUENCE psn=0");
	wait_us(LIFETIME_US + 1);
	inject("WRITE_ONLY psn=1");
	inject("WRITE_ONLY psn=0 ack");
	expect("ACK psn=1");
	write_in_turn(2, 2);
	cr_assert(talk_untouched(8, TALK_MEMORY));
	talk_close();
}

Test(strays, a_later_request_replaces_the_one_held_for_its_psn)
{
	talk_start(SELECTIVE);
	inject("WRITE_ONLY psn=1 at=100");
	inject("WRITE_ONLY psn=1 at=200");
	inject("WRITE_ONLY psn=0 ack");
	expect("NAK_SEQUENCE psn=0; ACK psn=1");
	cr_assert(talk_untouched(8, 200) && talk_filled(200, 208, TALK_FILL));
	talk_close();
}

Test(strays, nothing_that_was_held_outlives_a_reset)
{
	talk_start(SELECTIVE);
	inject("WRITE_ONLY psn=1 at=100");
	expect("NAK_SEQUENCE psn=0");
	cr_assert_eq(talk_move(IBV_QPS_RESET), 0);
	talk_advance(IBV_QPS_RTS);
	write_in_turn(0, 1);
	cr_assert(talk_untouched(8, TALK_MEMORY));
	talk_close();
}

Test(strays, a_response_out_of_reach_is_never_placed)
{
	start_reading();
	inject("READ_MIDDLE psn=%d fill=%d", UROCE_OOO_MAX_GAP + 1, STRAY);
	cr_assert_eq(talk_counter("held_packets"), 0);
	finish_reading();
}

Test(strays, an_old_response_is_never_placed)
{
	start_reading();
	inject("READ_MIDDLE psn=5 fill=%d", STRAY);
	cr_assert_eq(talk_counter("held_packets"), 1);
	wait_us(LIFETIME_US + 1);
	finish_reading();
}

Test(strays, a_later_response_replaces_the_one_held_for_its_psn)
{
	start_reading();
	inject("READ_MIDDLE psn=5 fill=%d", STRAY);
	cr_assert_eq(talk_counter("held_packets"), 1);
	inject("READ_MIDDLE psn=5");
	finish_reading();
}
