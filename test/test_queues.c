/* SPDX-License-Identifier: BSD-3-Clause */

/* Completion queues, their events, shared receive queues and XRC. */
#include <poll.h>

#include "talk.h"
#include "transport/qp_pvt.h"
#include "verbs/objects.h"

TestSuite(queues, .timeout = 120);

static bool
is_readable(int fd)
{
	wait_us(0);
	return poll(&(struct pollfd){fd, POLLIN, 0}, 1, 0) == 1;
}

Test(queues, an_armed_cq_gives_one_event_for_a_later_completion)
{
	talk_start();
	post("RECV; RECV; RECV");
	inject("SEND_ONLY psn=0");
	ibv_req_notify_cq(talk.cq, 0);
	cr_assert_not(is_readable(talk.channel->fd));
	inject("SEND_ONLY psn=1");
	inject("SEND_ONLY psn=2");
	cr_assert(is_readable(talk.channel->fd));
	raises("COMPLETION");
	cr_assert(!is_readable(talk.channel->fd) && errno == EAGAIN);
	completes("1; 2; 3");
	talk_close();
}

Test(queues, solicited_arming_waits_for_a_solicited_receive_or_an_error)
{
	talk_start();
	post("RECV; RECV; RECV; SEND se");
	ibv_req_notify_cq(talk.cq, 1);
	inject("SEND_ONLY psn=0; ACK psn=0");
	raises(NOTHING);
	inject("WRITE_ONLY_IMM psn=1 se");
	raises("COMPLETION");
	ibv_req_notify_cq(talk.cq, 1);
	cr_assert_eq(talk_move(IBV_QPS_ERR), 0);
	raises("COMPLETION");
	completes("1; 4; 2; 3 WR_FLUSH_ERR");
	talk_skip();
	talk_close();
}

Test(queues, an_object_takes_its_unread_events_with_it_and_leaves_the_others)
{
	talk_start();
	struct ibv_qp *first = talk.qp;

	talk.qp = uroce_create_qp(talk.pd, &(struct ibv_qp_init_attr){.send_cq = talk.cq,
								      .recv_cq = talk.cq,
								      .qp_type = IBV_QPT_RC});
	talk_advance(IBV_QPS_RTS);
	inject("WRITE_ONLY rkey=1 qpn=%u; SEND_LAST", first->qp_num);
	talk_skip();
	cr_assert_eq(uroce_destroy_qp(first), 0);
	raises("QP_REQ_ERR");

	cr_assert_eq(talk_move(IBV_QPS_RESET), 0);
	talk_advance(IBV_QPS_RTS);
	post("RECV");
	ibv_req_notify_cq(talk.cq, 0);
	inject("WRITE_ONLY rkey=1");
	talk_skip();
	cr_assert(is_readable(talk.context->async_fd) && is_readable(talk.channel->fd));
	cr_assert(uroce_destroy_qp(talk.qp) == 0 && uroce_destroy_cq(talk.cq) == 0);
	cr_assert_not(is_readable(talk.context->async_fd) || is_readable(talk.channel->fd));
	talk.cq = uroce_create_cq(talk.context, 1, NULL, NULL, 0);
	talk_close();
}

Test(queues, resizing_keeps_the_completions_and_the_arming)
{
	talk_start(.type = IBV_QPT_UD, .cqe = 4);
	post("SEND; SEND; SEND");
	completes("1; 2; 3");
	post("SEND; SEND; SEND");
	talk_skip();
	ibv_req_notify_cq(talk.cq, 0);
	refused(EINVAL, "more than 2 completions", uroce_resize_cq(talk.cq, 2));
	cr_assert(uroce_resize_cq(talk.cq, 5) == 0 && talk.cq->cqe == 8);
	post("SEND; SEND; SEND");
	raises("COMPLETION");
	completes("4; 5; 6; 7; 8; 9");
	cr_assert(uroce_resize_cq(talk.cq, 1) == 0 && talk.cq->cqe == 1);
	talk_skip();
	talk_close();
}

Test(queues, resizing_refuses_a_head_that_no_honest_program_could_have_written)
{
	/* Far behind, further behind than the CQ is deep, behind one already seen, and ahead. */
	static const uint32_t heads[] = {-1000, 1, 2, 7};

	talk_start(.type = IBV_QPT_UD, .cqe = 4);
	struct uroce_ring_shared *shared = uroce_user_cq(talk.cq)->ring.shared;

	shared->head = heads[0];
	refused(EINVAL, "completions are waiting", uroce_resize_cq(talk.cq, 4096));
	shared->head = 0;
	post("SEND; SEND; SEND");
	completes("1; 2; 3");
	post("SEND; SEND; SEND");
	talk_skip();
	for (size_t i = 0; i < UROCE_DIM(heads); i++) {
		shared->head = heads[i];
		refused(EINVAL, "completions are waiting", uroce_resize_cq(talk.cq, 4096));
	}
	shared->head = 3;
	cr_assert_eq(uroce_resize_cq(talk.cq, 4096), 0);
	completes("4; 5; 6");
	talk_close();
}

Test(queues, an_overrun_keeps_what_fitted_and_ends_the_qp)
{
	talk_start(.cqe = 2);
	post("RECV; RECV; RECV");
	inject("SEND_ONLY psn=0; SEND_ONLY psn=1; SEND_ONLY psn=2");
	expect("NAK_OPERATION psn=2");
	raises("CQ_ERR; QP_FATAL");
	completes("1 SUCCESS; 2 SUCCESS");
	refused(-EOVERFLOW, "overran", ibv_poll_cq(talk.cq, 1, &talk.wc));
	cr_assert(talk_state() == IBV_QPS_ERR && talk_counter("lost_completions") == 1);
	talk_close();
}

Test(queues, the_srq_limit_fires_once_when_fewer_receives_remain)
{
	struct ibv_srq_attr attr = {.srq_limit = 17};

	talk_start(.srq = true);
	refused(EINVAL, "srq_limit is 17", uroce_modify_srq(talk.srq, &attr, IBV_SRQ_LIMIT));
	refused(EINVAL, "resized", uroce_modify_srq(talk.srq, &attr, IBV_SRQ_MAX_WR));
	refused(EINVAL, "post to an SRQ",
		ibv_post_recv(talk.qp, &(struct ibv_recv_wr){0}, &(struct ibv_recv_wr *){NULL}));
	attr.srq_limit = 2;
	cr_assert_eq(uroce_modify_srq(talk.srq, &attr, IBV_SRQ_LIMIT), 0);
	post("RECV; RECV; RECV");
	inject("SEND_ONLY psn=0");
	raises(NOTHING);
	inject("SEND_ONLY psn=1; SEND_ONLY psn=2; SEND_ONLY psn=3");
	raises("SRQ_LIMIT_REACHED");
	expect("RNR_NAK psn=3");
	completes("1; 2; 3");
	cr_assert(uroce_query_srq(talk.srq, &attr) == 0 && attr.srq_limit == 0 &&
		  attr.max_wr == 16);
	talk_close();
}

Test(queues, qps_interleave_on_an_srq_and_an_error_flushes_only_its_own_receive)
{
	talk_start(.srq = true);
	struct ibv_qp *first = talk.qp;

	talk.qp = uroce_create_qp(talk.pd, &(struct ibv_qp_init_attr){.send_cq = talk.cq,
								      .recv_cq = talk.cq,
								      .srq = talk.srq,
								      .qp_type = IBV_QPT_RC});
	talk_advance(IBV_QPS_RTS);
	post("RECV; RECV at=2000; RECV at=4000");
	inject("SEND_FIRST psn=0 qpn=%u; SEND_FIRST psn=0", first->qp_num);
	cr_assert_eq(talk_move(IBV_QPS_ERR), 0);
	completes("2 WR_FLUSH_ERR");
	raises("QP_LAST_WQE_REACHED");
	inject("SEND_LAST psn=1 qpn=%u; SEND_ONLY psn=2 qpn=%u", first->qp_num, first->qp_num);
	completes("1 SUCCESS len=264 qpn=%u; 3 SUCCESS", first->qp_num);
	talk_close();
}

static struct ibv_srq *
add_xrc_srq(struct ibv_xrcd *xrcd, struct ibv_pd *pd, struct ibv_cq *cq)
{
	return uroce_create_srq_ex(
		talk.context, &(struct ibv_srq_init_attr_ex){
				      .attr = {4, 1, 0},
				      .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
						   IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
				      .srq_type = IBV_SRQT_XRC,
				      .pd = pd,
				      .xrcd = xrcd,
				      .cq = cq});
}

Test(queues, xrc_takes_its_receive_cq_and_domain_from_the_srq_named)
{
	talk_start(.type = IBV_QPT_XRC_RECV);
	struct ibv_cq *cq = uroce_create_cq(talk.context, 4, NULL, NULL, 0);
	struct ibv_srq *first = talk.srq,
		       *second = add_xrc_srq(talk.xrcd, uroce_alloc_pd(talk.context), cq);
	uint32_t number;

	cr_assert_eq(uroce_get_srq_num(second, &number), 0);
	post("RECV");
	talk.srq = second;
	post("RECV sges=0");
	talk.srq = first;
	inject("SEND_ONLY psn=0 len=0 srq=%u; SEND_ONLY psn=1; READ_REQUEST psn=2; WRITE_ONLY "
	       "psn=3 srq=%u",
	       number, number);
	expect("READ_ONLY opcode=176; NAK_ACCESS opcode=177 psn=3");
	completes("1 SUCCESS");
	cr_assert(ibv_poll_cq(cq, 1, &talk.wc) == 1 && talk.wc.wr_id == 2);
	raises("QP_ACCESS_ERR");
	refused(EINVAL, "XRC receive has no SEND", try_post("SEND"));
	refused(EBUSY, "XRC domain", uroce_close_xrcd(talk.xrcd));
	talk_close();
}

Test(queues, xrc_refuses_an_srq_of_another_domain_or_a_change_in_mid_message)
{
	for (int fault = 0; fault < 3; fault++) {
		talk_start(.type = IBV_QPT_XRC_RECV);
		struct ibv_xrcd *xrcd =
			fault == 0 ? uroce_open_xrcd(talk.context, &(struct ibv_xrcd_init_attr){0})
				   : talk.xrcd;
		uint32_t number = add_xrc_srq(xrcd, talk.pd, talk.cq)->handle + (fault == 1);

		inject(fault == 2 ? "WRITE_FIRST psn=0 dma=264; WRITE_LAST psn=1 srq=%u"
				  : "WRITE_ONLY psn=0; WRITE_ONLY psn=1 srq=%u",
		       number);
		expect("NAK_INVALID psn=1");
		raises("QP_REQ_ERR");
		talk_close();
	}
}

Test(queues, an_xrc_srq_may_go_in_mid_message)
{
	talk_start(.type = IBV_QPT_XRC_RECV);
	post("RECV");
	inject("SEND_FIRST psn=0");
	cr_assert_eq(uroce_destroy_srq(talk.srq), 0);
	talk.srq = NULL;
	completes("1 WR_FLUSH_ERR");
	raises("QP_FATAL");
	talk_close();
}

Test(queues, a_context_holds_its_stated_number_of_small_qps_and_refuses_one_more)
{
	talk_open();
	struct ibv_qp_init_attr attr = {
		.send_cq = talk.cq, .recv_cq = talk.cq, .qp_type = IBV_QPT_RC};
	int count = 1;

	cr_assert_lt(sizeof(struct uroce_qp) + UROCE_MAX_SGE * sizeof(struct ibv_sge), 1024);
	/* With its counters too, at the few SGEs that programs ask for. */
	cr_assert_lt(sizeof(struct uroce_qp) + sizeof(struct uroce_qp_stats) +
			     4 * sizeof(struct ibv_sge),
		     1024);
	while (uroce_create_qp(talk.pd, &attr) != NULL)
		count++;
	refused(ENOMEM, "limit of 131072 QPs", errno);
	cr_assert_eq(count, UROCE_MAX_QP);
	talk_close();
}
