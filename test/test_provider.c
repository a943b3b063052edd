/* SPDX-License-Identifier: BSD-3-Clause */

/* Each member of struct uroce_context_conf, set and not set, on two QPs of one simulated device. */
#include <criterion/criterion.h>
#include <criterion/redirect.h>
#include <sys/socket.h>

#include "sim/sim.h"
#include "verbs/data_path.h"
#include "verbs/verbs.h"

#define DEPTH 4096
#define THREADS 4

static struct uroce_sim *sim;
static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_cq *cq;

static void
open_with(struct uroce_context_conf conf)
{
	sim = uroce_sim_create(1);
	context = uroce_sim_open(
		uroce_sim_add_host(sim, &(struct uroce_sim_host_conf){.addresses = "192.0.2.1"}), 0,
		NULL);
	uroce_context_configure(context, &conf);
	pd = uroce_alloc_pd(context);
	cq = uroce_create_cq(context, 2 * DEPTH, NULL, NULL, 0);
}

static void
close_all(void)
{
	uroce_close_device(context);
	uroce_sim_destroy(sim);
}

TestSuite(provider, .timeout = 60, .fini = close_all);

/* An RC QP that is connected to itself; or NULL. With `send_ops`, it is an extended one. */
static struct ibv_qp *
create_qp(uint64_t send_ops)
{
	struct ibv_qp_init_attr_ex attr = {
		.send_cq = cq,
		.recv_cq = cq,
		.cap = {DEPTH, DEPTH, 1, 1},
		.qp_type = IBV_QPT_RC,
		.sq_sig_all = 1,
		.comp_mask = IBV_QP_INIT_ATTR_PD | (send_ops ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
		.pd = pd,
		.send_ops_flags = send_ops,
	};
	struct ibv_qp *qp = uroce_create_qp_ex(context, &attr);
	struct uroce_endpoint self;

	cr_assert(qp == NULL || (uroce_query_endpoint(qp, 0, &self) == 0 &&
				 uroce_connect_qp(qp, &self, &self) == 0));
	return qp;
}

/* An empty WRITE, run to its completion. */
static void
write_nothing(struct ibv_qp *qp, uint64_t wr_id)
{
	struct ibv_send_wr wr = {.wr_id = wr_id, .opcode = IBV_WR_RDMA_WRITE}, *bad;

	cr_assert_eq(ibv_post_send(qp, &wr, &bad), 0);
	uroce_sim_run(sim, UROCE_MS);
}

/* The wr_ids that are in the CQ, as the digits of one number. */
static uint64_t
poll_all(void)
{
	uint64_t digits = 0;
	struct ibv_wc wc;

	while (ibv_poll_cq(cq, 1, &wc) == 1)
		digits = 10 * digits + wc.wr_id;
	return digits;
}

Test(provider, a_plain_context_posts_and_polls_with_no_wrapper_and_no_lock)
{
	struct ibv_qp *qp;

	open_with((struct uroce_context_conf){0});
	cr_assert(context->ops.post_send == uroce_post_send &&
		  context->ops.post_recv == uroce_post_recv &&
		  context->ops.poll_cq == uroce_poll_cq);
	qp = create_qp(0);
	pthread_mutex_lock(&context->mutex);
	pthread_spin_lock(&uroce_user_context(context)->doorbell_lock);
	pthread_spin_lock(&uroce_user_qp(qp)->sq_lock);
	pthread_spin_lock(&uroce_user_cq(cq)->lock);
	write_nothing(qp, 1);
	cr_assert_eq(poll_all(), 1);
	pthread_spin_unlock(&uroce_user_cq(cq)->lock);
	pthread_spin_unlock(&uroce_user_qp(qp)->sq_lock);
	pthread_spin_unlock(&uroce_user_context(context)->doorbell_lock);
	pthread_mutex_unlock(&context->mutex);
}

static void *
post_until_full(void *qp)
{
	struct ibv_send_wr wr = {.opcode = IBV_WR_RDMA_WRITE}, *bad;
	uintptr_t count = 0;

	while (ibv_post_send(qp, &wr, &bad) == 0)
		count++;
	return (void *)count;
}

Test(provider, threads_of_a_thread_safe_context_fill_one_queue_exactly)
{
	pthread_t threads[THREADS];
	uintptr_t total = 0;
	struct ibv_qp *qp;

	open_with((struct uroce_context_conf){.thread_safe = true});
	qp = create_qp(0);
	for (int i = 0; i < THREADS; i++)
		cr_assert_eq(pthread_create(&threads[i], NULL, post_until_full, qp), 0);
	for (int i = 0; i < THREADS; i++) {
		void *count;

		pthread_join(threads[i], &count);
		total += (uintptr_t)count;
	}
	cr_assert_eq(total, DEPTH);
}

/* Three QPs complete in turn. The first is then reset, and the second destroyed. */
static uint64_t
completions_left(bool cleans_cqs)
{
	struct ibv_qp *qps[3];

	open_with((struct uroce_context_conf){.cleans_cqs = cleans_cqs});
	for (int i = 0; i < 3; i++)
		qps[i] = create_qp(0);
	for (int i = 0; i < 7; i++)
		write_nothing(qps[i % 3], i + 1);
	cr_assert_eq(uroce_modify_qp(qps[0], &(struct ibv_qp_attr){0}, IBV_QP_STATE), 0);
	cr_assert_eq(uroce_destroy_qp(qps[1]), 0);
	return poll_all();
}

Test(provider, completions_outlive_their_qp)
{
	cr_assert_eq(completions_left(false), 1234567);
}

Test(provider, cleaning_removes_them_and_keeps_the_others_in_order)
{
	cr_assert_eq(completions_left(true), 36);
}

Test(provider, a_plain_context_has_no_extended_verbs_and_no_vendor)
{
	struct ibv_device_attr attr;

	open_with((struct uroce_context_conf){0});
	cr_assert(create_qp(IBV_QP_EX_WITH_RDMA_WRITE) == NULL && errno == EOPNOTSUPP);
	cr_assert(ibv_create_cq_ex(context, &(struct ibv_cq_init_attr_ex){.cqe = 1}) == NULL &&
		  errno == EOPNOTSUPP);
	cr_assert(uroce_query_device(context, &attr) == 0 && attr.vendor_id == 0);
}

Test(provider, a_batch_is_posted_whole_or_not_at_all_and_under_the_lock)
{
	struct ibv_qp_ex *qp;

	open_with(uroce_libibverbs_conf);
	cr_assert(create_qp(IBV_QP_EX_WITH_TSO) == NULL && errno == EOPNOTSUPP);
	cr_assert_null(uroce_qp_to_qp_ex(create_qp(0)));
	qp = uroce_qp_to_qp_ex(create_qp(IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_ATOMIC_WRITE));
	for (int misaligned = 1; misaligned >= 0; misaligned--) {
		ibv_wr_start(qp);
		cr_assert_eq(pthread_spin_trylock(&uroce_user_qp(&qp->qp_base)->sq_lock), EBUSY);
		for (qp->wr_id = 1; qp->wr_id <= 2; qp->wr_id++)
			ibv_wr_rdma_write(qp, 0, 0);
		if (misaligned)
			ibv_wr_atomic_fetch_add(qp, 0, 1, 1);
		cr_assert_eq(ibv_wr_complete(qp), misaligned ? EINVAL : 0);
	}
	uroce_sim_run(sim, UROCE_MS);
	cr_assert_eq(poll_all(), 12);
}

static enum uroce_idle
has_gone(struct uroce_backend *backend)
{
	return UROCE_IDLE_GONE;
}

/* The event socket ends, and the backend says that the device has gone. */
static void
lose_device(bool watches_device)
{
	open_with((struct uroce_context_conf){.watches_device = watches_device});
	uroce_user_context(context)->backend->idle = has_gone;
	cr_assert_eq(shutdown(context->async_fd, SHUT_RD), 0);
}

Test(provider, a_lost_device_is_an_errno)
{
	struct ibv_async_event event;

	lose_device(false);
	cr_assert(uroce_get_async_event(context, &event) == -1 && errno == EIO);
	cr_assert_eq(ibv_poll_cq(cq, 1, &(struct ibv_wc){0}), 0);
}

Test(provider, a_watched_device_is_fatal_once_and_fails_empty_polls)
{
	struct ibv_async_event event;

	lose_device(true);
	cr_assert(uroce_get_async_event(context, &event) == 0 &&
		  event.event_type == IBV_EVENT_DEVICE_FATAL);
	uroce_ack_async_event(&event);
	cr_assert(uroce_get_async_event(context, &event) == -1 && errno == EIO);
	cr_assert_eq(ibv_poll_cq(cq, 1, &(struct ibv_wc){0}), -EIO);
}

/* What a refused step to RTR prints. */
static const char *
log_of_bad_transition(bool logs_errors)
{
	static char line[UROCE_REASON_SIZE];

	cr_redirect_stderr();
	open_with((struct uroce_context_conf){.logs_errors = logs_errors});
	cr_assert_eq(uroce_modify_qp(create_qp(0), &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTR},
				     IBV_QP_STATE | IBV_QP_PATH_MTU),
		     EINVAL);
	fputs("end\n", stderr);
	fflush(stderr);
	return fgets(line, sizeof(line), cr_get_redirected_stderr());
}

Test(provider, a_plain_context_prints_nothing)
{
	cr_assert_str_eq(log_of_bad_transition(false), "end\n");
}

Test(provider, a_logging_context_prints_why_rtr_failed)
{
	cr_assert_str_eq(log_of_bad_transition(true),
			 "uroce: ibv_modify_qp: a QP cannot go from RTS to RTR\n");
}
