/* SPDX-License-Identifier: BSD-3-Clause */

/* Silence that is no loss: a paused lcore, a lossless wire, and a peer that takes no frames. */
#include "talk.h"

#define ONLY_TIMEOUTS .tuning = "early_retry=0"
#define LOSSLESS_TIMEOUT_US 67109 /* a little over 4.096 us * 2^14 */

TestSuite(pauses, .timeout = 60);

/* Nothing is sent until just before that much time has passed, and then the packets are. */
#define expect_after(us, packets) \
	do { \
		wait_us((us)-40); \
		expect(NOTHING); \
		wait_us(50); \
		expect(packets); \
	} while (0)

Test(pauses, a_timeout_starts_again_at_the_end_of_a_pause)
{
	talk_start(ONLY_TIMEOUTS);
	post("SEND");
	expect("psn=0");
	wait_us(3000);
	uroce_transport_note_descheduled(talk_transport());
	expect_after(TALK_TIMEOUT_US, "psn=0");
	expect_after(TALK_TIMEOUT_US, "psn=0");
	cr_assert_eq(talk_counter("local_ack_timeout_err"), 2);
	talk_close();
}

Test(pauses, each_timeout_is_extended_at_most_three_times)
{
	talk_start(ONLY_TIMEOUTS);
	post("SEND");
	expect("psn=0");
	for (uint64_t timeouts = 1; timeouts <= 2; timeouts++) {
		/* The fourth pause is in vain. */
		for (int pause = 0; pause < 4; pause++) {
			wait_us(4000);
			uroce_transport_note_descheduled(talk_transport());
		}
		expect_after(TALK_TIMEOUT_US - 4000, "psn=0");
		cr_assert_eq(talk_counter("local_ack_timeout_err"), timeouts);
	}
	talk_close();
}

Test(pauses, on_a_lossless_wire_a_timeout_has_a_floor_and_the_first_is_an_early_retry)
{
	for (int timeout = 10; timeout <= 15; timeout += 5) {
		uint64_t timeout_us = timeout < 14 ? LOSSLESS_TIMEOUT_US : 2 * LOSSLESS_TIMEOUT_US;

		talk_open(ONLY_TIMEOUTS);
		talk_transport()->lossless = true;
		talk.attr.timeout = timeout;
		talk.attr.retry_cnt = 1;
		talk_advance(IBV_QPS_RTS);
		post("SEND");
		expect("psn=0");
		expect_after(timeout_us, "psn=0");
		cr_assert(talk_counter("roce_adp_retrans") == 1 &&
			  talk_counter("local_ack_timeout_err") == 0);
		expect_after(timeout_us, "psn=0");
		completes(NOTHING);
		wait_us(timeout_us + 10);
		completes("1 RETRY_EXC_ERR");
		cr_assert_eq(talk_counter("local_ack_timeout_err"), 2);
		talk_close();
	}
}

TestBothWays(pauses, while_the_wire_is_stalled_its_qps_send_nothing_and_do_not_time_out)
{
	talk_start();
	post("SEND");
	expect("psn=0");
	uroce_transport_set_stalled(talk_transport(), true);
	post("SEND");
	inject("READ_REQUEST psn=0; WRITE_ONLY psn=1 at=100 ack");
	wait_us(1000000);
	expect(NOTHING);
	completes(NOTHING);
	/* A pass has nothing to do for them. */
	cr_assert_not(uroce_transport_has_output(talk_transport()));
	uroce_transport_set_stalled(talk_transport(), false);
	expect("READ_ONLY psn=0; ACK psn=1; SEND_ONLY psn=1");
	wait_us(TALK_TIMEOUT_US - 40);
	cr_assert_eq(talk_counter("local_ack_timeout_err"), 0);
	wait_us(50);
	cr_assert_eq(talk_counter("local_ack_timeout_err"), 1);
	inject("ACK psn=1");
	completes("1 SUCCESS; 2 SUCCESS");
	talk_skip();
	talk_close();
}

Test(pauses, datagrams_wait_for_a_stalled_wire)
{
	talk_start(.type = IBV_QPT_UD);
	post("SEND");
	expect("psn=0");
	uroce_transport_set_stalled(talk_transport(), true);
	post("SEND");
	expect(NOTHING);
	uroce_transport_set_stalled(talk_transport(), false);
	expect("psn=1");
	completes("1 SUCCESS; 2 SUCCESS");
	talk_close();
}

Test(pauses, a_local_qp_goes_on_while_the_wire_is_stalled)
{
	talk_open(.peer = "192.0.2.1");
	talk.attr.dest_qp_num = talk.qp->qp_num;
	talk_advance(IBV_QPS_RTS);
	uroce_transport_set_stalled(talk_transport(), true);
	post("RECV at=100; SEND");
	expect("SEND_ONLY; ACK");
	completes("1 SUCCESS RECV; 2 SUCCESS SEND");
	talk_close();
}

Test(pauses, a_qp_may_go_while_it_waits_for_a_stalled_wire)
{
	talk_start();
	struct ibv_qp *first = talk.qp;

	uroce_transport_set_stalled(talk_transport(), true);
	post("SEND");
	talk_add_qp(talk.cq);
	post("WRITE");
	expect(NOTHING);
	cr_assert_eq(uroce_destroy_qp(first), 0);
	uroce_transport_set_stalled(talk_transport(), false);
	expect("WRITE_ONLY psn=0");
	talk_close();
}

static bool peer_is_late;

static bool
is_late(struct uroce_peers *peers, uint32_t qpn)
{
	return peer_is_late;
}

Test(pauses, a_late_peer_puts_an_early_retry_off_only_until_it_has_caught_up)
{
	talk_open(.tuning = "early_retry=2");
	talk.attr.timeout = 20;
	talk_advance(IBV_QPS_RTS);
	talk_transport()->peers = &(struct uroce_peers){.is_late = is_late};
	peer_is_late = true;
	post("SEND");
	expect("psn=0");
	wait_us(100000);
	expect(NOTHING);
	peer_is_late = false;
	wait_us(8100);
	expect("psn=0");
	talk_transport()->peers = NULL;
	talk_close();
}

Test(pauses, a_loss_on_one_qp_allows_the_early_retries_of_another_for_a_second)
{
	for (int is_recent = 0; is_recent < 2; is_recent++) {
		struct ibv_qp *first;

		talk_open(.tuning = "early_retry=1");
		talk.attr.timeout = 20;
		talk_advance(IBV_QPS_RTS);
		post("SEND");
		inject("NAK_SEQUENCE psn=0");
		inject("ACK psn=0");
		completes("1 SUCCESS");
		wait_us(is_recent ? 900000 : 1100000);
		talk_skip();
		first = talk.qp;
		talk_add_qp(talk.cq);
		post("SEND");
		wait_us(8100);
		expect(is_recent ? "psn=0; psn=0" : "psn=0");
		cr_assert_eq(uroce_destroy_qp(first), 0);
		talk_close();
	}
}
