/* SPDX-License-Identifier: BSD-3-Clause */

/* DCQCN: the notification point, the reaction point, the pacer, and the switch that marks. */
#include <math.h>

#include "captures.h"
#include "device/context.h"
#include "sim/network.h"
#include "talk.h"
#include "transport/qp_pvt.h"

#define CNP "opcode=0x81 len=16 fill=0"
#define MARKED 3
#define IP UROCE_ETH_LEN

TestSuite(congestion, .timeout = 60);

Test(congestion, connected_roce_v2_is_ecn_capable_and_nothing_else_is)
{
	static const struct talk_conf confs[] = {
		{.type = IBV_QPT_RC},
		{.type = IBV_QPT_UC, .addresses = "fd00::1", .peer = "fd00::2"},
		{.type = IBV_QPT_UD},
		{.addresses = "fe80::1,v1", .peer = "fe80::2,v1"},
		{.tuning = "cc=none"}};

	for (size_t i = 0; i < UROCE_DIM(confs); i++) {
		talk_open_with(&confs[i]);
		talk_advance(IBV_QPS_RTS);
		post("SEND quiet");
		expect("SEND_ONLY");
		cr_assert_eq(uroce_traffic_class(talk.sent.data + IP, confs[i].addresses == NULL),
			     i < 2 ? UROCE_ECN_ECT0 : 0);
		talk_close();
	}
}

static unsigned int round_trips;

static void
count_round_trip(struct uroce_cc_flow *flow, const struct uroce_tuning *tuning, uint64_t now_ns,
		 uint32_t took_ns)
{
	round_trips++;
}

Test(congestion, an_algorithm_hears_of_round_trips_on_roce_v2_and_not_on_roce_v1)
{
	static const struct uroce_cc counting = {.on_round_trip = count_round_trip};

	for (int v1 = 0; v1 < 2; v1++) {
		talk_start(.addresses = v1 ? "fe80::1,v1" : NULL, .peer = v1 ? "fe80::2,v1" : NULL);
		talk_transport()->tuning.cc = &counting;
		round_trips = 0;
		post("SEND");
		expect("SEND_ONLY");
		inject("ACK psn=0");
		completes("1 SUCCESS");
		cr_assert_eq(round_trips, v1 ? 0 : 1);
		talk_close();
	}
}

Test(congestion, a_mark_gets_a_cnp_at_once_and_then_one_in_each_interval_that_had_one)
{
	talk_start();
	talk.peer.traffic_class = MARKED;
	inject("WRITE_ONLY psn=0; WRITE_ONLY psn=1");
	expect("CNP qpn=%d", TALK_PEER_QPN);
	talk.peer.traffic_class = UROCE_ECN_ECT0;
	wait_us(49);
	inject("WRITE_ONLY psn=2");
	expect(NOTHING);
	wait_us(1);
	inject("WRITE_ONLY psn=3");
	expect("CNP");
	wait_us(100);
	inject("WRITE_ONLY psn=4");
	talk_close();
}

Test(congestion, a_marked_read_response_gets_a_cnp_and_a_marked_ack_none)
{
	talk_start();
	post("WRITE quiet; READ quiet");
	talk_skip();
	talk.peer.traffic_class = MARKED;
	inject("ACK psn=0");
	expect(NOTHING);
	inject("READ_ONLY psn=1");
	expect("CNP");
	talk_close();
}

Test(congestion, our_cnp_is_a_connectxs_but_for_the_ip_id_and_what_covers_that)
{
	const struct uroce_frame *theirs = captured("hw-cx4lx-cnp", 1);

	talk_open(.addresses = "10.0.17.1", .peer = "10.0.18.1");
	talk.attr.dest_qp_num = 0x118;
	talk_advance(IBV_QPS_RTS);
	talk.peer.traffic_class = MARKED;
	inject("WRITE_ONLY");
	expect("CNP");
	cr_assert_eq(talk.sent.len, theirs->len);
	for (uint32_t at = UROCE_ETH_TYPE; at < theirs->len - UROCE_ICRC_LEN; at++)
		if ((at - IP) / 2 != 2 && (at - IP) / 2 != UROCE_IPV4_CHECKSUM / 2)
			cr_assert_eq(talk.sent.data[at], theirs->data[at], "byte %u", at);
	talk_close();
}

static struct uroce_tuning tuning;
static struct uroce_cc_flow flow;

static void
start_flow(const char *text)
{
	cr_assert_eq(uroce_tuning_parse(text, &tuning), 0, "%s", uroce_last_error());
	tuning.link_mbps = 40000;
	flow = (struct uroce_cc_flow){0};
}

static void
cnp_at(uint64_t us)
{
	tuning.cc->on_cnp(&flow, &tuning, UROCE_SECOND + us * UROCE_US);
}

#define assert_gbps(us, gbps) \
	do { \
		tuning.cc->on_time(&flow, &tuning, UROCE_SECOND + (us)*UROCE_US); \
		cr_assert_float_eq(flow.rate * 8, gbps, 1e-4, "%g", flow.rate * 8); \
	} while (0)

Test(congestion, the_rate_follows_the_papers_equations)
{
	double alpha = pow(255.0 / 256, 6), rate = 20 - 10.0 / 16;

	start_flow("");
	cnp_at(0);
	assert_gbps(49, 20);
	cnp_at(50);
	assert_gbps(50 + 54, 10);
	/* Fast recovery, and then an additive step. */
	assert_gbps(50 + 55, 15);
	assert_gbps(50 + 4 * 55, rate);
	rate = (rate + 20.04) / 2;
	assert_gbps(50 + 5 * 55, rate);
	rate = (rate + 20.08) / 2;
	assert_gbps(50 + 6 * 55, rate);
	cnp_at(50 + 6 * 55);
	assert_gbps(50 + 6 * 55, rate * (1 - alpha / 2));
	/* Back at the link's rate, it is not paced. */
	assert_gbps(100000, 0);
}

Test(congestion, hyper_increase_needs_both_the_timer_and_the_bytes)
{
	start_flow("rpg_threshold=1 rpg_byte_reset=1 rate_to_set_on_first_cnp=8000 "
		   "rpg_ai_rate=1000 rpg_hai_rate=4000");
	cnp_at(0);
	assert_gbps(110, ((4 + 9) / 2.0 + 10) / 2);
	tuning.cc->on_sent(&flow, &tuning, 128);
	assert_gbps(110, ((8.25 + 11) / 2 + 15) / 2);
}

Test(congestion, connectx_cuts_once_in_its_period_and_keeps_its_target_through_a_run_of_cuts)
{
	double first = 40 * (1 - 1023.0 / 2048);

	start_flow("cc=connectx");
	cnp_at(0);
	cnp_at(3);
	assert_gbps(3, first);
	cnp_at(4);
	first = flow.rate * 8;
	cr_assert(first > 10 && first < 10.3);
	assert_gbps(4 + 300, (first + 40) / 2);
}

Test(congestion, requests_and_read_responses_are_paced_and_acks_are_not)
{
	/* 100 Mb/s, and no increase for a second. */
	const char *steady = "rate_to_set_on_first_cnp=200 rpg_time_reset=1000000 early_retry=0";
	unsigned int wanted = 12500 / (TALK_MTU + 58 + 24), sent;

	for (int reads = 0; reads < 2; reads++) {
		talk_start(.tuning = steady);
		inject(CNP);
		if (reads)
			inject("READ_REQUEST dma=65536");
		else
			post("WRITE len=65536");
		wait_us(1000);
		talk_skip();
		wait_us(1000);
		sent = talk_skip();
		cr_assert(sent == wanted || sent == wanted + 1, "%u", sent);
		if (!reads) {
			inject("WRITE_ONLY ack");
			expect("ACK");
		}
		talk_close();
	}
}

Test(congestion, a_paced_qps_requests_and_responses_alternate_with_or_without_a_shared_window)
{
	for (int shared = 0; shared <= 1; shared++) {
		talk_start(.tuning = "rate_to_set_on_first_cnp=200 rpg_time_reset=1000000 "
				     "early_retry=0");
		if (shared)
			uroce_shared_window_on_loss(&talk_transport()->shared_window, UROCE_MAX_QP,
						    talk_transport()->core.now_ns);
		inject(CNP);
		post("WRITE len=65536");
		wait_us(100);
		talk_skip();
		inject("READ_REQUEST dma=768");
		/* A packet takes 27 us. */
		wait_us(6 * 27);
		expect("WRITE_MIDDLE; READ_FIRST; WRITE_MIDDLE; READ_MIDDLE; WRITE_MIDDLE; "
		       "READ_LAST");
		cr_assert_eq(talk_transport()->shared_window.in_force, shared);
		talk_close();
	}
}

Test(congestion, a_flood_of_cnps_slows_a_qp_but_never_stops_it)
{
	unsigned int sent = 0;

	talk_open(.tuning = "early_retry=0");
	talk.attr.timeout = 0;
	talk_advance(IBV_QPS_RTS);
	inject(CNP "; " CNP "; " CNP "; " CNP);
	for (int i = 0; i < 30; i++)
		inject(CNP);
	post("WRITE len=65536");
	talk_skip();
	for (int i = 0; i < 3000; i++, sent += talk_skip()) {
		inject(CNP);
		wait_us(10);
	}
	/* At rpg_min_rate for 30 ms; and then it recovers. */
	cr_assert(sent >= 9 && sent <= 12, "%u", sent);
	wait_us(5000);
	cr_assert_gt(talk_skip(), 200);
	talk_close();
}

Test(congestion, a_bad_setting_is_refused_with_its_range)
{
	refused(EINVAL, "rpg_gd is a whole number from 10 to 20, not '9'",
		uroce_tuning_parse("rpg_gd=9", &tuning));
	refused(EINVAL, "from 0 to 63, not '-1'", uroce_tuning_parse("cnp_dscp=-1", &tuning));
	refused(EINVAL, "dcqcn, connectx, or none", uroce_tuning_parse("cc=reno", &tuning));
	refused(EINVAL, "'g' is not a setting", uroce_tuning_parse("g=1", &tuning));
	refused(EINVAL, "from 1 to rpg_max_rate",
		uroce_tuning_parse("rpg_min_rate=9,rpg_max_rate=8", &tuning));
	cr_assert(uroce_tuning_parse("RPG_AI_RATE=7 cc=connectx", &tuning) == 0 &&
		  tuning.rpg_ai_rate == 7 && tuning.rpg_time_reset == 300);
}

static void
halve_if_slow(struct uroce_cc_flow *paced, const struct uroce_tuning *settings, uint64_t now_ns,
	      uint32_t took_ns)
{
	paced->rate = took_ns > 100 * UROCE_US ? uroce_tuning_max_rate(settings) / 2 : 0;
}

Test(congestion, another_algorithm_can_go_by_the_round_trip)
{
	struct uroce_cc by_delay = uroce_cc_dcqcn;
	struct uroce_lane *lane;

	by_delay.on_round_trip = halve_if_slow;
	talk_start();
	lane = &talk.host->device->lanes[0];
	lane->transport.tuning.cc = &by_delay;
	post("WRITE quiet");
	talk_skip();
	wait_us(200);
	inject("ACK psn=0");
	cr_assert_float_eq(uroce_qp_of(uroce_lane_find_qp(lane, talk.qp->qp_num))->flow.rate * 8,
			   50, 1e-4);
	talk_close();
}

Test(congestion, the_switch_marks_only_what_is_capable_and_serves_high_priorities_first)
{
	static const uint8_t classes[] = {26 << 2 | UROCE_ECN_ECT0, 26 << 2, 48 << 2, 26 << 2 | 1};
	struct uroce_switch_port port, *ports[] = {&port};
	struct uroce_switch sw = {{.kmin = 1, .kmax = 2}, NULL, 1, ports};
	struct uroce_switch_frame frames[4], *frame;
	uint8_t bytes[4][128];

	talk_open();
	uroce_switch_port_init(&port);
	for (int i = 0; i < 4; i++) {
		talk.peer.traffic_class = classes[i];
		frames[i] = (struct uroce_switch_frame){
			.data = memcpy(bytes[i], talk_build("ACK")->data, 62), .len = 62};
		cr_assert(uroce_switch_enqueue(&sw, 0, &frames[i]));
	}
	cr_assert_eq(uroce_switch_dequeue(&sw, 0), &frames[2]);
	for (int i = 0; (frame = uroce_switch_dequeue(&sw, 0)) != NULL; i++) {
		struct uroce_packet pkt;

		cr_assert(uroce_parse(frame->data, frame->len, &pkt) == UROCE_PARSE_OK &&
			  pkt.congested == (i == 0));
	}
	talk_close();
}
