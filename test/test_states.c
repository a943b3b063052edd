/* SPDX-License-Identifier: BSD-3-Clause */

/* The QP state machine. */
#include "talk.h"

TestSuite(states, .timeout = 120);

static const enum ibv_qp_type types[] = {IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD, IBV_QPT_XRC_SEND,
					 IBV_QPT_XRC_RECV};

static void
reach(enum ibv_qp_state state)
{
	talk_advance(UROCE_MIN(state, IBV_QPS_RTS));
	if (state == IBV_QPS_SQE) {
		post("SEND lkey=1");
		completes("LOC_PROT_ERR");
	} else if (state > IBV_QPS_RTS) {
		cr_assert_eq(talk_move(state), 0);
	}
	cr_assert_eq(talk_state(), state);
}

Test(states, every_transition_of_every_type)
{
	/* To RESET, INIT, RTR, RTS, SQD, SQE, ERR, and a state that is none. */
	static const char *const legal[] = {
		[IBV_QPS_RESET] = "xx....x.", [IBV_QPS_INIT] = "xxx...x.",
		[IBV_QPS_RTR] = "x..x..x.",   [IBV_QPS_RTS] = "x..xx.x.",
		[IBV_QPS_SQD] = "x..xx.x.",   [IBV_QPS_SQE] = "x..x..x.",
		[IBV_QPS_ERR] = "x.....x.",
	};

	for (size_t i = 0; i < UROCE_DIM(types) * 7 * 8; i++) {
		enum ibv_qp_type type = types[i / 56];
		enum ibv_qp_state from = i / 8 % 7, to = i % 8;
		int error;

		if (from == IBV_QPS_SQE && type != IBV_QPT_UC && type != IBV_QPT_UD)
			continue;
		talk_open(.type = type);
		reach(from);
		talk.attr.qp_state = to;
		error = uroce_modify_qp(talk.qp, &talk.attr,
					to == from + 1 && to <= IBV_QPS_RTS ? talk_mask(to)
									    : IBV_QP_STATE);
		if (legal[from][to] == 'x')
			cr_assert_eq(error, 0, "type %d, %d to %d: %s", type, from, to,
				     uroce_last_error());
		else
			refused(EINVAL, "cannot go from", error);
		cr_assert_eq(talk_state(), error == 0 ? to : from);
		talk_close();
	}
}

Test(states, each_required_attribute_is_required)
{
	for (size_t i = 0; i < 3; i++) {
		talk_open(.type = types[i]);
		for (enum ibv_qp_state to = IBV_QPS_INIT; to <= IBV_QPS_RTS; to++) {
			talk.attr.qp_state = to;
			for (int bit = IBV_QP_STATE << 1; bit <= IBV_QP_DEST_QPN; bit <<= 1)
				if (talk_mask(to) & bit)
					refused(EINVAL, "needs IBV_QP_",
						uroce_modify_qp(talk.qp, &talk.attr,
								talk_mask(to) & ~bit));
			talk_advance(to);
		}
		talk_close();
	}
}

Test(states, a_refused_change_names_its_attribute_and_changes_nothing)
{
	struct ibv_qp_attr before, after, attr;
	struct ibv_qp_init_attr init;

	talk_open();
	reach(IBV_QPS_SQD);
	cr_assert_eq(uroce_query_qp(talk.qp, &before, 0, &init), 0);
	attr = (struct ibv_qp_attr){.timeout = 20,
				    .retry_cnt = 8,
				    .max_rd_atomic = 129,
				    .pkey_index = 1,
				    .qp_state = IBV_QPS_RTS};
	refused(EINVAL, "IBV_QP_RETRY_CNT is 8, outside 0 to 7",
		uroce_modify_qp(talk.qp, &attr, IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT));
	refused(EINVAL, "IBV_QP_MAX_QP_RD_ATOMIC is 129",
		uroce_modify_qp(talk.qp, &attr, IBV_QP_MAX_QP_RD_ATOMIC));
	refused(EINVAL, "IBV_QP_PKEY_INDEX", uroce_modify_qp(talk.qp, &attr, IBV_QP_PKEY_INDEX));
	refused(EINVAL, "does not take IBV_QP_QKEY",
		uroce_modify_qp(talk.qp, &attr, IBV_QP_TIMEOUT | IBV_QP_QKEY));
	refused(EINVAL, "does not take IBV_QP_SQ_PSN",
		uroce_modify_qp(talk.qp, &attr, IBV_QP_SQ_PSN));
	refused(EINVAL, "is_global", uroce_modify_qp(talk.qp, &attr, IBV_QP_TIMEOUT | IBV_QP_AV));
	refused(EINVAL, "but the QP is in SQD",
		uroce_modify_qp(talk.qp, &attr, IBV_QP_STATE | IBV_QP_CUR_STATE));
	refused(EOPNOTSUPP, "alternate", uroce_modify_qp(talk.qp, &attr, IBV_QP_ALT_PATH));
	cr_assert_eq(uroce_query_qp(talk.qp, &after, 0, &init), 0);
	cr_assert(after.timeout == 10 && after.retry_cnt == before.retry_cnt &&
		  after.qp_state == IBV_QPS_SQD);
	talk_close();
}

Test(states, the_first_packet_in_rtr_is_served_and_announced)
{
	talk_open();
	talk_advance(IBV_QPS_RTR);
	inject("WRITE_ONLY psn=0; WRITE_ONLY psn=1 ack");
	expect("ACK psn=1");
	raises("COMM_EST");
	talk_close();
}

Test(states, sqd_finishes_what_has_begun_and_holds_the_rest)
{
	talk_start();
	post("SEND; READ; SEND fence");
	talk_skip();
	talk.attr.qp_state = IBV_QPS_SQD;
	talk.attr.en_sqd_async_notify = 1;
	cr_assert_eq(
		uroce_modify_qp(talk.qp, &talk.attr, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY), 0);
	post("WRITE");
	refused(EBUSY, "draining", talk_move(IBV_QPS_RTS));
	inject("NAK_SEQUENCE psn=1; WRITE_ONLY psn=0 ack");
	expect("ACK; READ_REQUEST psn=1");
	raises(NOTHING);
	inject("READ_ONLY psn=1");
	raises("SQ_DRAINED");
	completes("1 SUCCESS; 2 SUCCESS");
	expect(NOTHING);
	cr_assert_eq(talk_move(IBV_QPS_RTS), 0);
	expect("SEND_ONLY psn=2; WRITE_ONLY psn=3");
	talk_close();
}

Test(states, a_deeper_read_queue_keeps_the_saved_results)
{
	talk_start();
	*talk_word(0) = 7;
	for (int psn = 0; psn < 6; psn++)
		inject("FETCH_ADD psn=%d add=1", psn);
	talk_skip();
	cr_assert_eq(talk_move(IBV_QPS_SQD), 0);
	talk.attr.max_dest_rd_atomic = 32;
	cr_assert_eq(uroce_modify_qp(talk.qp, &talk.attr, IBV_QP_MAX_DEST_RD_ATOMIC), 0);
	inject("FETCH_ADD psn=2; FETCH_ADD psn=5");
	expect("orig=9; orig=12");
	talk_close();
}

Test(states, sqe_flushes_sends_goes_on_receiving_and_recovers)
{
	talk_start(.type = IBV_QPT_UC);
	post("RECV; SEND; SEND lkey=1; SEND quiet");
	completes("2 SUCCESS; 3 LOC_PROT_ERR; 4 WR_FLUSH_ERR");
	post("WRITE");
	completes("5 WR_FLUSH_ERR");
	inject("SEND_ONLY");
	completes("1 SUCCESS");
	cr_assert_eq(talk_move(IBV_QPS_RTS), 0);
	post("SEND");
	expect("psn=0; psn=1");
	completes("6 SUCCESS");
	talk_close();
}

Test(states, err_flushes_both_queues_in_order_and_whatever_comes_later)
{
	talk_start();
	post("RECV; RECV; SEND quiet; READ; SEND fence");
	inject("SEND_FIRST psn=0");
	talk_skip();
	post("WRITE");
	cr_assert_eq(talk_move(IBV_QPS_ERR), 0);
	completes("3 WR_FLUSH_ERR; 4 WR_FLUSH_ERR; 5 WR_FLUSH_ERR; 6 WR_FLUSH_ERR; 1 WR_FLUSH_ERR; "
		  "2 WR_FLUSH_ERR");
	for (int id = 7; id < 50; id += 2) {
		post("RECV");
		completes("%d WR_FLUSH_ERR", id);
		post("READ quiet");
		completes("%d WR_FLUSH_ERR", id + 1);
	}
	wait_us(1000000);
	talk_close();
}

Test(states, err_stops_a_read_that_is_being_answered)
{
	talk_start();
	uroce_sim_link(talk.host)->gbps = 1;
	inject("READ_REQUEST dma=65536");
	cr_assert_lt(talk_skip(), 256);
	cr_assert_eq(talk_move(IBV_QPS_ERR), 0);
	wait_us(1000);
	talk_close();
}

Test(states, a_qp_that_goes_while_the_port_is_busy_still_sends_its_ack)
{
	for (int reset = 0; reset < 2; reset++) {
		talk_start();
		uroce_sim_link(talk.host)->gbps = 1;
		post("RECV; WRITE");
		talk_skip();
		inject("SEND_ONLY ack");
		completes("1 SUCCESS");
		cr_assert_eq(reset ? talk_move(IBV_QPS_RESET) : uroce_destroy_qp(talk.qp), 0);
		expect(NOTHING);
		wait_us(10);
		expect("ACK psn=0 qpn=196");
		talk_close();
	}
}

Test(states, reset_forgets_everything_without_completions)
{
	talk_start();
	post("RECV; RECV; SEND; READ");
	inject("FETCH_ADD psn=0; SEND_FIRST psn=1");
	talk_skip();
	cr_assert_eq(talk_move(IBV_QPS_RESET), 0);
	struct ibv_qp_attr attr;

	cr_assert_eq(uroce_query_qp(talk.qp, &attr, 0, &(struct ibv_qp_init_attr){0}), 0);
	cr_assert(attr.dest_qp_num == 0 && attr.qp_access_flags == 0 && attr.timeout == 0);
	wait_us(1000000);
	talk_advance(IBV_QPS_RTS);
	post("RECV; SEND");
	inject("SEND_ONLY psn=0 ack; ACK psn=0");
	expect("SEND_ONLY psn=0; ACK psn=0 msn=1");
	completes("5 SUCCESS; 6 SUCCESS");
	talk_close();
}
