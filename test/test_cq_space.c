/* SPDX-License-Identifier: BSD-3-Clause */

/* A program that posts until ENOMEM does not overrun a CQ that is as deep as its queues. */
#include "talk.h"

#define DEPTH 16 /* of each of the conversation's queues */

TestSuite(cq_space, .timeout = 60);

static unsigned int next_psn;

/* Posts the request and has it acknowledged, up to `most` times. Returns how many were taken. */
static unsigned int
post_until_refused(const char *request, unsigned int most)
{
	unsigned int count = 0;
	int error = 0;

	for (; count < most && (error = try_post("%s", request)) == 0; count++)
		inject("ACK psn=%u", next_psn++);
	if (count < most)
		refused(ENOMEM, "send CQ has no room", error);
	talk_skip();
	return count;
}

static unsigned int
fill_cq(void)
{
	return post_until_refused("WRITE", 1000);
}

/* Polls up to `most` completions, none of which may have failed. Returns how many there were. */
static unsigned int
take(unsigned int most)
{
	unsigned int count = 0;

	for (int polled; count < most && (polled = ibv_poll_cq(talk.cq, 1, &talk.wc)) != 0; count++)
		cr_assert(polled == 1 && talk.wc.status == IBV_WC_SUCCESS);
	return count;
}

static void
finish(unsigned int completions)
{
	cr_assert_eq(take(UINT32_MAX), completions);
	cr_assert_eq(talk_counter("lost_completions"), 0);
	talk_close();
	next_psn = 0;
}

Test(cq_space, a_request_is_refused_until_a_completion_is_polled)
{
	/* The second has a flag, and so takes the general path. */
	static const char *const requests[] = {"WRITE", "WRITE fence"};

	for (size_t i = 0; i < UROCE_DIM(requests); i++) {
		talk_start(.cqe = DEPTH);
		cr_assert_eq(post_until_refused(requests[i], 1000), DEPTH);
		cr_assert_eq(take(3), 3);
		cr_assert_eq(post_until_refused(requests[i], 1000), 3);
		finish(DEPTH);
	}
}

Test(cq_space, a_chain_is_taken_as_far_as_it_fits)
{
	talk_start(.cqe = DEPTH);
	cr_assert_eq(post_until_refused("WRITE", DEPTH - 2), DEPTH - 2);
	refused(ENOMEM, "send CQ has no room", try_post("WRITE; WRITE; WRITE"));
	cr_assert_eq(talk_skip(), 2);
	inject("ACK psn=%d", DEPTH - 1);
	finish(DEPTH);
}

Test(cq_space, requests_that_a_reset_or_a_destroy_discards_give_their_space_back)
{
	for (int destroy = 0; destroy < 2; destroy++) {
		talk_start(.cqe = DEPTH);
		cr_assert_eq(post_until_refused("WRITE", 5), 5);
		post("WRITE; WRITE quiet; WRITE");
		talk_skip();
		/* The engine has not yet seen this one. */
		post("WRITE");
		if (destroy) {
			cr_assert_eq(uroce_destroy_qp(talk.qp), 0);
			talk_add_qp(talk.cq);
		} else {
			cr_assert_eq(talk_move(IBV_QPS_RESET), 0);
			talk_advance(IBV_QPS_RTS);
		}
		next_psn = 0;
		/* The five completions are still in the CQ. */
		cr_assert_eq(fill_cq(), DEPTH - 5);
		finish(DEPTH);
	}
}

Test(cq_space, flushed_requests_give_their_space_back_when_they_are_polled)
{
	talk_start(.cqe = DEPTH);
	post("WRITE; WRITE quiet");
	talk_skip();
	cr_assert_eq(talk_move(IBV_QPS_ERR), 0);
	post("WRITE; WRITE quiet");
	completes("1 WR_FLUSH_ERR; 2 WR_FLUSH_ERR; 3 WR_FLUSH_ERR; 4 WR_FLUSH_ERR");
	cr_assert_eq(talk_move(IBV_QPS_RESET), 0);
	talk_advance(IBV_QPS_RTS);
	cr_assert_eq(fill_cq(), DEPTH);
	finish(DEPTH);
}

Test(cq_space, sends_leave_space_for_a_receive_queue_or_an_srq_on_the_same_cq)
{
	for (int srq = 0; srq < 2; srq++) {
		talk_start(.cqe = 2 * DEPTH, .srq = srq);
		for (int i = 0; i < DEPTH; i++)
			post("RECV");
		cr_assert_eq(fill_cq(), DEPTH);
		for (int psn = 0; psn < DEPTH; psn++)
			inject("SEND_ONLY psn=%d", psn);
		finish(2 * DEPTH);
	}
}

/* Posts receives and has each of them used, until one is refused. Returns how many were taken. */
static unsigned int
receive_until_refused(void)
{
	unsigned int count = 0;
	int error = 0;

	for (; count < 1000 && (error = try_post("RECV")) == 0; count++)
		inject("SEND_ONLY psn=%u", next_psn++);
	refused(ENOMEM, "receive CQ has no room", error);
	talk_skip();
	return count;
}

Test(cq_space, a_receive_is_refused_until_a_completion_is_polled)
{
	for (unsigned int size = DEPTH; size <= 4 * DEPTH; size *= 4) {
		talk_start(.cqe = size);
		cr_assert_eq(receive_until_refused(), size);
		cr_assert_eq(take(3), 3);
		cr_assert_eq(receive_until_refused(), 3);
		finish(size);
	}
}

Test(cq_space, a_reset_gives_back_the_space_of_receives_even_in_mid_message)
{
	talk_start(.cqe = DEPTH);
	post("RECV len=1000; RECV; RECV");
	inject("SEND_FIRST psn=0");
	cr_assert_eq(talk_move(IBV_QPS_RESET), 0);
	talk_advance(IBV_QPS_RTS);
	cr_assert_eq(receive_until_refused(), DEPTH);
	finish(DEPTH);
}

Test(cq_space, flushed_receives_do_not_overrun_the_cq)
{
	talk_start(.cqe = DEPTH);
	cr_assert_eq(talk_move(IBV_QPS_ERR), 0);
	for (int i = 0; i < DEPTH; i++)
		post("RECV");
	expect(NOTHING);
	refused(ENOMEM, "receive CQ has no room", try_post("RECV"));
	for (int i = 0; i < DEPTH; i++)
		cr_assert(ibv_poll_cq(talk.cq, 1, &talk.wc) == 1 &&
			  talk.wc.status == IBV_WC_WR_FLUSH_ERR);
	cr_assert_eq(talk_counter("lost_completions"), 0);
	talk_close();
}

Test(cq_space, a_chain_of_receives_is_cut_where_the_space_ends)
{
	struct ibv_recv_wr chain[3] = {{1, &chain[1]}, {2, &chain[2]}, {3}}, *bad_wr;

	talk_start(.cqe = DEPTH);
	cr_assert_eq(talk_move(IBV_QPS_ERR), 0);
	for (int i = 0; i < DEPTH - 2; i++)
		post("RECV");
	expect(NOTHING);
	refused(ENOMEM, "receive CQ has no room", ibv_post_recv(talk.qp, chain, &bad_wr));
	cr_assert_eq(bad_wr, &chain[2]);
	expect(NOTHING);
	for (int i = 0; i < DEPTH; i++)
		cr_assert_eq(ibv_poll_cq(talk.cq, 1, &talk.wc), 1);
	cr_assert_eq(talk.wc.wr_id, 2);
	talk_close();
}

Test(cq_space, the_space_follows_a_resize)
{
	talk_start(.cqe = DEPTH);
	cr_assert_eq(fill_cq(), DEPTH);
	cr_assert_eq(uroce_resize_cq(talk.cq, 4 * DEPTH), 0);
	cr_assert_eq(fill_cq(), 3 * DEPTH);
	cr_assert_eq(take(4 * DEPTH - 1), 4 * DEPTH - 1);
	cr_assert_eq(uroce_resize_cq(talk.cq, DEPTH), 0);
	cr_assert_eq(fill_cq(), DEPTH - 1);
	finish(DEPTH);
}

Test(cq_space, a_program_that_never_signals_is_never_refused)
{
	talk_start(.cqe = 1);
	cr_assert_eq(post_until_refused("WRITE quiet", 100), 100);
	finish(0);
}

Test(cq_space, a_deep_cq_takes_more_completions_than_the_send_queue_is_deep)
{
	talk_start(.cqe = 16 * DEPTH);
	cr_assert_eq(fill_cq(), 16 * DEPTH);
	finish(16 * DEPTH);
}
