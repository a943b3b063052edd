/* SPDX-License-Identifier: BSD-3-Clause */

/* Thousands of QPs on one slow port: nobody times out, and nobody waits for everybody else. */
#include <criterion/criterion.h>
#include <uroce.h>

#include "sim/sim.h"

#define LEN 65536
#define READERS 10000
#define BINDS 16384
/* With a burst in each, 200,000 packets a second each way. */
#define PASS_NS (160 * UROCE_US)
#define RIGHTS \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | \
	 IBV_ACCESS_MW_BIND)

TestSuite(sched, .timeout = 400);

static struct uroce_sim *sim;
static enum ibv_mtu mtu = IBV_MTU_4096;
static uint32_t ring;	     /* of each host; 0 loses nothing */
static double near_frame_ns; /* what a received frame costs the near host */
/* Two on each host. */
static struct program {
	struct uroce_sim_host *host;
	struct ibv_context *context;
	struct ibv_cq *cq;
	struct ibv_mr *mr;
	unsigned int owed; /* completions */
	uint8_t memory[LEN];
} programs[4], *const near = programs, *const far = programs + 2;

static void
start(void)
{
	static const char *const addresses[] = {"192.0.2.1", "192.0.2.2"};

	sim = uroce_sim_create(1);
	for (size_t i = 0; i < UROCE_DIM(programs); i++) {
		struct uroce_sim_host_conf conf = {.addresses = addresses[i / 2],
						   .pass_ns = PASS_NS,
						   .frame_ns = i < 2 ? near_frame_ns : 0,
						   .rx_ring_size = ring};
		struct program *program = &programs[i];

		program->host = i % 2 == 0 ? uroce_sim_add_host(sim, &conf) : program[-1].host;
		program->context = uroce_sim_open(program->host, 0, NULL);
		program->cq = uroce_create_cq(program->context, 2 * BINDS, NULL, NULL, 0);
		program->mr = uroce_reg_mr(uroce_alloc_pd(program->context), program->memory, LEN,
					   RIGHTS);
		cr_assert(program->cq != NULL && program->mr != NULL, "%s", uroce_last_error());
	}
}

/* Criterion's assertions are too slow to be made for each of so many QPs. */
#define must(done) ((done) ? (void)0 : give_up())

static _Noreturn void
give_up(void)
{
	cr_assert_fail("%s", uroce_last_error());
	__builtin_unreachable();
}

static struct ibv_qp *
create_qp(const struct program *program, uint32_t depth)
{
	struct ibv_qp *qp = uroce_create_qp(program->mr->pd,
					    &(struct ibv_qp_init_attr){.send_cq = program->cq,
								       .recv_cq = program->cq,
								       .cap = {depth, 1, 1, 1, 0},
								       .qp_type = IBV_QPT_RC,
								       .sq_sig_all = 1});

	must(qp != NULL);
	return qp;
}

/* With the timeout that most programs choose, which can be changed only in SQD. */
static void
join(struct ibv_qp *qps[2])
{
	struct uroce_endpoint ends[2];

	for (int i = 0; i < 2; i++)
		must(uroce_query_endpoint(qps[i], 0, &ends[i]) == 0);
	ends[0].mtu = mtu;
	for (int i = 0; i < 2; i++) {
		struct ibv_qp_attr attr = {.qp_state = IBV_QPS_SQD, .timeout = 14};

		must(uroce_connect_qp(qps[i], &ends[i], &ends[1 - i]) == 0 &&
		     uroce_modify_qp(qps[i], &attr, IBV_QP_STATE) == 0 &&
		     uroce_modify_qp(qps[i], &attr, IBV_QP_TIMEOUT) == 0);
		attr.qp_state = IBV_QPS_RTS;
		must(uroce_modify_qp(qps[i], &attr, IBV_QP_STATE) == 0);
	}
}

/* Makes `count` connections, and posts one request on each. */
static void
add_requesters(struct program *from, struct program *to, unsigned int count,
	       enum ibv_wr_opcode opcode, uint32_t len)
{
	struct ibv_sge here = {(uintptr_t)from->memory, len, from->mr->lkey};
	struct ibv_sge there = {(uintptr_t)to->memory, len, to->mr->lkey};
	struct ibv_send_wr wr = {.sg_list = &here,
				 .num_sge = 1,
				 .opcode = opcode,
				 .wr.rdma = {there.addr, to->mr->rkey}},
			   *bad;
	struct ibv_recv_wr receive = {.sg_list = &there, .num_sge = 1}, *bad_receive;

	from->owed += count;
	to->owed += opcode == IBV_WR_SEND ? count : 0;
	while (count-- > 0) {
		struct ibv_qp *qps[] = {create_qp(from, 1), create_qp(to, 1)};

		join(qps);
		must(opcode != IBV_WR_SEND || ibv_post_recv(qps[1], &receive, &bad_receive) == 0);
		must(ibv_post_send(qps[0], &wr, &bad) == 0);
	}
}

/* Returns how many completions it took, none of which may have failed. */
static unsigned int
take_completions(struct program *program)
{
	unsigned int count = 0;

	for (struct ibv_wc wc; ibv_poll_cq(program->cq, 1, &wc) == 1; count++)
		if (wc.status != IBV_WC_SUCCESS)
			cr_assert_fail("QP %u: %s", wc.qp_num, uroce_wc_status_str(wc.status));
	program->owed -= count;
	return count;
}

static uint64_t
counter(const struct program *program, const char *name)
{
	uint64_t value = 0;

	must(uroce_query_counter(program->context, name, &value) == 0);
	return value;
}

static void
run_to_the_end(void)
{
	uroce_sim_run(sim, 10 * UROCE_SECOND);
	for (size_t i = 0; i < UROCE_DIM(programs); i++) {
		take_completions(&programs[i]);
		cr_assert_eq(programs[i].owed, 0);
	}
}

static void
stop(void)
{
	for (size_t i = 0; i < UROCE_DIM(programs); i++)
		cr_assert_eq(uroce_close_device(programs[i].context), 0);
	uroce_sim_destroy(sim);
}

Test(sched, ten_thousand_reading_qps_are_all_answered_with_no_timeout)
{
	start();
	memset(far->memory, 7, LEN);
	add_requesters(near, far, READERS, IBV_WR_RDMA_READ, LEN);
	run_to_the_end();
	cr_assert_eq(memcmp(near->memory, far->memory, LEN), 0);
	cr_assert_eq(counter(near, "local_ack_timeout_err"), 0);
	stop();
}

Test(sched, ten_thousand_reading_qps_all_succeed_among_the_writes_and_sends_of_others)
{
	start();
	add_requesters(near, far, READERS, IBV_WR_RDMA_READ, LEN);
	for (int i = 0; i < 2; i++) {
		add_requesters(&far[i], &near[i], 2000, IBV_WR_RDMA_WRITE, LEN);
		add_requesters(&near[i], &far[i], 1000, IBV_WR_RDMA_WRITE, LEN);
		add_requesters(&far[i], &near[i], 500, IBV_WR_SEND, 64);
		add_requesters(&near[i], &far[i], 500, IBV_WR_SEND, LEN);
	}
	run_to_the_end();
	stop();
}

Test(sched, ten_thousand_reading_qps_all_succeed_on_a_host_that_is_slower_than_their_responses)
{
	ring = 2048;
	near_frame_ns = 25 * UROCE_US;
	start();
	add_requesters(near, far, READERS, IBV_WR_RDMA_READ, LEN);
	run_to_the_end();
	cr_assert_gt(uroce_sim_totals(near->host).overflows, 0);
	cr_assert_lt(uroce_sim_totals(near->host).overflows, READERS * (LEN / 4096));
	stop();
}

/* Their timeouts and retries add up to 0.54 s, and the specification allows four times that. */
Test(sched, the_shared_window_does_not_put_off_failures_when_the_peer_has_gone)
{
	unsigned int failed = 0;

	start();
	add_requesters(near, far, READERS, IBV_WR_RDMA_READ, LEN);
	uroce_sim_link(far->host)->cut = true;
	uroce_sim_run(sim, 2 * UROCE_SECOND);
	for (struct ibv_wc wc; ibv_poll_cq(near->cq, 1, &wc) == 1;)
		failed += wc.status == IBV_WC_RETRY_EXC_ERR;
	cr_assert_eq(failed, READERS);
	stop();
}

/* The ACKs leave room for one more frame in each burst. */
Test(sched, read_responses_get_their_share_while_acks_nearly_fill_every_burst)
{
	struct ibv_send_wr wr = {.opcode = IBV_WR_RDMA_WRITE}, *bad;
	struct ibv_qp *writers[UROCE_BURST - 1][2];

	start();
	for (size_t i = 0; i < UROCE_DIM(writers); i++) {
		writers[i][0] = create_qp(&near[1], 16);
		writers[i][1] = create_qp(&far[1], 1);
		join(writers[i]);
	}
	mtu = IBV_MTU_256;
	add_requesters(near, far, 1, IBV_WR_RDMA_READ, LEN);
	/* The responses make eight bursts, and have at least a third of the port. */
	for (int pass = 0; pass < 24; pass++) {
		for (size_t i = 0; i < UROCE_DIM(writers); i++)
			near[1].owed += ibv_post_send(writers[i][0], &wr, &bad) == 0;
		uroce_sim_run(sim, PASS_NS);
		take_completions(&near[1]);
	}
	cr_assert_eq(take_completions(near), 1);
	run_to_the_end();
	stop();
}

Test(sched, a_small_send_waits_a_few_bursts_for_another_contexts_thousands_of_writes)
{
	start();
	add_requesters(&near[0], far, 2000, IBV_WR_RDMA_WRITE, LEN);
	uroce_sim_run(sim, 10 * PASS_NS);
	add_requesters(&near[1], far, 1, IBV_WR_SEND, 64);
	/*
	 * One for the WRITEs' turn, one for its own, and the rest for its ACK to be sent and seen.
	 */
	uroce_sim_run(sim, 4 * PASS_NS);
	cr_assert_eq(take_completions(&near[1]), 1);
	cr_assert_lt(take_completions(&near[0]), 100);
	stop();
}

static void
post_binds_and_invalidations(void)
{
	struct ibv_qp *qps[] = {create_qp(near, BINDS), create_qp(far, 1)};
	struct ibv_mw *window = uroce_alloc_mw(near->mr->pd, IBV_MW_TYPE_2);
	uint32_t key = window->rkey;

	join(qps);
	for (; near->owed < BINDS; near->owed += 2) {
		struct ibv_send_wr invalidate = {.opcode = IBV_WR_LOCAL_INV}, *bad;
		struct ibv_send_wr bind = {.next = &invalidate, .opcode = IBV_WR_BIND_MW};

		invalidate.invalidate_rkey = bind.bind_mw.rkey = key = ibv_inc_rkey(key);
		bind.bind_mw.mw = window;
		bind.bind_mw.bind_info = (struct ibv_mw_bind_info){
			near->mr, (uintptr_t)near->memory, LEN, IBV_ACCESS_REMOTE_READ};
		must(ibv_post_send(qps[0], &bind, &bad) == 0);
	}
}

Test(sched, binds_and_invalidations_send_nothing_and_still_end_their_turn)
{
	start();
	post_binds_and_invalidations();
	/* These fill the rest of the first burst. */
	add_requesters(near, far, 2, IBV_WR_RDMA_WRITE, LEN);
	uroce_sim_step(sim, UROCE_NEVER);
	cr_assert_eq(counter(near, "tx_packets"), UROCE_BURST);
	cr_assert_leq(take_completions(near), 2 * UROCE_BURST);
	run_to_the_end();
	stop();
}

Test(sched, binds_and_invalidations_alone_do_not_make_a_pass_long)
{
	start();
	post_binds_and_invalidations();
	uroce_sim_step(sim, UROCE_NEVER);
	unsigned int count = take_completions(near);

	cr_assert(count != 0 && count <= 8 * UROCE_BURST, "%u in one pass", count);
	run_to_the_end();
	stop();
}
