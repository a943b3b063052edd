/* SPDX-License-Identifier: BSD-3-Clause */

/* DCQCN: the notification point, the reaction point, the pacer, and the switch that marks. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "captures.h"
#include "device/context.h"
#include "sim/experiment.h"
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

static struct uroce_cc_ack last_ack;
static unsigned int losses[2];

static void
note_ack(struct uroce_cc_flow *flow, const struct uroce_tuning *tuning, uint64_t now_ns,
	 struct uroce_cc_ack ack)
{
	last_ack = ack;
}

static void
note_loss(struct uroce_cc_flow *flow, const struct uroce_tuning *tuning, uint64_t now_ns,
	  enum uroce_cc_loss loss)
{
	losses[loss]++;
}

static const struct uroce_cc listening = {"listening", .on_ack = note_ack, note_loss};

static void
start_with(const struct uroce_cc *cc, bool is_v1)
{
	talk_open(.addresses = is_v1 ? "fe80::1,v1" : NULL, .peer = is_v1 ? "fe80::2,v1" : NULL);
	talk_transport()->tuning.cc = uroce_cc_algorithms[UROCE_CC_IS_timely] = cc;
	talk_advance(IBV_QPS_RTS);
}

Test(congestion, an_algorithm_hears_of_acks_on_roce_v2_and_not_on_roce_v1)
{
	for (int v1 = 0; v1 < 2; v1++) {
		start_with(&listening, v1);
		last_ack.packets = 0;
		post("SEND");
		expect("SEND_ONLY");
		inject("ACK psn=0");
		completes("1 SUCCESS");
		cr_assert_eq(last_ack.packets, v1 ? 0 : 1);
		talk_close();
	}
}

Test(congestion, a_delay_leaves_out_our_own_burst_and_is_unknown_after_we_were_descheduled)
{
	start_with(&listening, false);
	talk_transport()->tuning.link_mbps = 1000;
	post("WRITE len=%d quiet", 8 * TALK_MTU);
	talk_skip();
	wait_us(100);
	inject("ACK psn=4");
	cr_assert_eq(last_ack.packets, 5);
	cr_assert_float_eq((double)last_ack.delay_ns, 100000 - (8 * (TALK_MTU + 58) + 16) * 8, 100,
			   "%u", last_ack.delay_ns);
	inject("ACK psn=7");
	cr_assert(last_ack.packets == 3 && last_ack.delay_ns == 0);
	post("WRITE quiet");
	talk_skip();
	wait_us(100);
	uroce_transport_note_descheduled(talk_transport());
	inject("ACK psn=8");
	cr_assert(last_ack.packets == 1 && last_ack.delay_ns == 0);
	talk_close();
}

Test(congestion, an_algorithm_hears_of_gaps_and_silences)
{
	start_with(&listening, false);
	post("WRITE len=%d quiet", 8 * TALK_MTU);
	talk_skip();
	inject("NAK_SEQUENCE psn=2");
	cr_assert(losses[UROCE_CC_GAP] == 1 && losses[UROCE_CC_SILENCE] == 0);
	wait_us(10000);
	cr_assert(losses[UROCE_CC_GAP] == 1 && losses[UROCE_CC_SILENCE] != 0);
	talk_skip();
	talk_close();
}

Test(congestion, each_traffic_class_can_have_its_own_algorithm)
{
	static const struct uroce_cc *const chosen[] = {&uroce_cc_timely, &uroce_cc_swift, NULL,
							&uroce_cc_dcqcn};

	for (unsigned int tc = 0; tc < UROCE_DIM(chosen); tc++) {
		talk_open(.tuning = "cc=timely cc_class1=swift cc_class2=none cc_class3=dcqcn");
		talk.attr.ah_attr.grh.traffic_class = tc << 5;
		talk_advance(IBV_QPS_RTS);
		cr_assert_eq(uroce_flow_cc(&uroce_qp_of(uroce_lane_find_qp(talk.host->device->lanes,
									   talk.qp->qp_num))
						    ->flow),
			     chosen[tc]);
		post("SEND quiet");
		expect("SEND_ONLY");
		cr_assert_eq(uroce_traffic_class(talk.sent.data + IP, true),
			     tc << 5 | (tc == 3 ? UROCE_ECN_ECT0 : 0));
		talk_close();
	}
}

static void
answer_part(uint32_t first_psn)
{
	for (uint32_t i = 0; i < 16; i++)
		inject("READ_%s psn=%u len=%d",
		       i == 0	 ? "FIRST"
		       : i == 15 ? "LAST"
				 : "MIDDLE",
		       first_psn + i, TALK_MTU);
}

Test(congestion, a_long_read_is_asked_for_in_parts_that_keep_to_the_window)
{
	talk_open(.tuning = "read_window=1 max_inflight_kb=8");
	talk.attr.max_rd_atomic = 16;
	talk_advance(IBV_QPS_RTS);
	post("READ len=%d", 32 * TALK_MTU + 5);
	expect("READ_REQUEST psn=0 dma=4096; READ_REQUEST psn=16 dma=4096");
	answer_part(0);
	expect("READ_REQUEST psn=32 dma=5");
	answer_part(16);
	inject("READ_ONLY psn=32 len=5");
	completes("1 SUCCESS");
	talk_close();
}

Test(congestion, each_part_of_a_read_counts_towards_the_agreed_depth)
{
	talk_open(.tuning = "read_window=1");
	talk.attr.max_rd_atomic = 16;
	talk_advance(IBV_QPS_RTS);
	post("READ len=%d quiet", 15 * 16 * TALK_MTU);
	post("READ quiet; READ quiet");
	cr_assert_eq(talk_skip(), 16);
	answer_part(0);
	expect("READ_REQUEST psn=241");
	talk_close();
}

Test(congestion, a_marked_datagram_gets_a_cnp_for_its_own_sender)
{
	talk_start(.type = IBV_QPT_UD);
	talk.peer.traffic_class = MARKED;
	for (int sender = 7; sender <= 8; sender++) {
		for (int again = 0; again < 2; again++) {
			inject("SEND_ONLY src=%d", sender);
			if (again == 0)
				expect("CNP qpn=%d", sender);
			expect(NOTHING);
		}
	}
	talk_close();
}

Test(congestion, datagrams_heed_cnps_when_asked_to_and_under_algorithms_that_need_acks)
{
	static const char *const choices[] = {"ud_control=1", "cc=swift", ""};

	for (size_t i = 0; i < UROCE_DIM(choices); i++) {
		char text[96];

		snprintf(text, sizeof(text), "%s rate_to_set_on_first_cnp=2 rpg_time_reset=1000000",
			 choices[i]);
		talk_start(.type = IBV_QPT_UD, .tuning = text);
		post("SEND quiet");
		expect("SEND_ONLY");
		cr_assert_eq(uroce_traffic_class(talk.sent.data + IP, true),
			     i < 2 ? UROCE_ECN_ECT0 : 0);
		inject(CNP);
		for (int sent = 0; sent < 40; sent++) {
			post("SEND len=%d quiet", TALK_MTU);
			wait_us(1);
		}
		cr_assert_eq(talk_skip() < 30, i < 2);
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
	uroce_flow_set_cc(&flow, tuning.cc);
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
	refused(EINVAL, "dcqcn, connectx, timely, swift, or none",
		uroce_tuning_parse("cc=reno", &tuning));
	refused(EINVAL, "cc_class3 is dcqcn,", uroce_tuning_parse("cc_class3=reno", &tuning));
	refused(EINVAL, "'cc_class8' is not", uroce_tuning_parse("cc_class8=swift", &tuning));
	refused(EINVAL, "from 1 to 1024, not '0'", uroce_tuning_parse("swift_beta=0", &tuning));
	refused(EINVAL, "'g' is not a setting", uroce_tuning_parse("g=1", &tuning));
	refused(EINVAL, "from 1 to rpg_max_rate",
		uroce_tuning_parse("rpg_min_rate=9,rpg_max_rate=8", &tuning));
	cr_assert(uroce_tuning_parse("RPG_AI_RATE=7 cc=connectx", &tuning) == 0 &&
		  tuning.rpg_ai_rate == 7 && tuning.rpg_time_reset == 300);
}

static void
ack_after(uint32_t us, uint32_t packets)
{
	uroce_flow_add_rtt(&flow, us * UROCE_US);
	tuning.cc->on_ack(&flow, &tuning, UROCE_SECOND,
			  (struct uroce_cc_ack){packets, us * UROCE_US, true});
}

#define PATH_US 600

Test(congestion, timely_follows_its_thresholds_and_the_gradient)
{
	double gbps = 40 * (1 - 0.8 * 0.5);

	start_flow("cc=timely timely_alpha=1024");
	ack_after(PATH_US, 1);
	cr_assert_eq(flow.rate, 0);
	ack_after(PATH_US + 1000, 1);
	cr_assert_float_eq(flow.rate * 8, gbps, 0.01);
	for (int i = 1; i <= 6; i++) {
		ack_after(PATH_US + (i % 2 != 0 ? 10 : 45), 1);
		gbps += i <= 5 ? 0.04 : 0.2;
		cr_assert_float_eq(flow.rate * 8, gbps, 0.01);
	}
	ack_after(PATH_US + 50, 1);
	gbps *= 1 - 0.8 * 5 / 20;
	cr_assert_float_eq(flow.rate * 8, gbps, 0.01);
	ack_after(PATH_US + 50, 1);
	cr_assert_float_eq(flow.rate * 8, gbps + 0.04, 0.01);
}

Test(congestion, swift_holds_its_target_and_paces_a_window_of_less_than_a_packet)
{
	start_flow("cc=swift swift_base_us=5 swift_range_us=0 swift_step=1024 swift_beta=819");
	flow.window = 100;
	flow.max_window = UROCE_MAX_WINDOW;
	flow.frame_size = 1000;
	for (int i = 0; i < 2; i++)
		ack_after(15, 50);
	cr_assert(flow.window == 101 && flow.rate == 0);
	ack_after(25, 1);
	cr_assert_eq(flow.window, (uint32_t)ceil(101 * (1 - 0.8 * 5 / 25)));
	for (int i = 0; i < 8; i++)
		ack_after(1000, 1);
	cr_assert_eq(flow.window, 1);
	cr_assert_float_eq(flow.rate * flow.srtt_ns, 1000 * 84.84 / 256, 1);
}

Test(congestion, a_pause_between_switches_holds_only_its_own_priority)
{
	for (uint8_t dscp = 18; dscp <= 26; dscp += 8) {
		struct uroce_experiment_results results;

		cr_assert_eq(uroce_experiment_run(
				     &(struct uroce_experiment){
					     8, 40, 1024, 4 * UROCE_MS, 4000, 4000, .dscp = 26,
					     .tuning = "cc=none",
					     .switch_conf = {1 << 20, .pfc = 1 << 2 | 1 << 3},
					     .leaves = 2, 1, true, dscp},
				     &results),
			     0);
		cr_assert(results.pauses != 0 && results.drops == 0 &&
				  (dscp == 26 ? results.victim_gbps < 5 : results.victim_gbps > 25),
			  "%g", results.victim_gbps);
		free(results.flow_gbps);
	}
}

Test(congestion, a_host_with_traffic_classes_is_paused_in_only_one)
{
	talk_start();
	struct uroce_qos *qos = &talk.host->device->lanes->core.qos;

	talk.host->conf.qos.has_classes = true;
	for (enum uroce_sim_event_type type = UROCE_SIM_PAUSE; type <= UROCE_SIM_RESUME; type++) {
		uroce_sim_schedule(&talk.host->port, type, uroce_sim_now(talk.sim), NULL)
			->priorities = 1 << 3;
		wait_us(1);
		cr_assert_eq(qos->classes[3].paused_until_ns > uroce_sim_now(talk.sim),
			     type == UROCE_SIM_PAUSE);
		cr_assert(qos->classes[2].paused_until_ns == 0 && talk.host->paused == 0);
	}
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
