/* SPDX-License-Identifier: BSD-3-Clause */

/* XRC as programs use it: through the connection manager, and shared between processes. */
#include <fcntl.h>

#include "pair.h"

#define LENGTH 9000

struct target {
	struct ibv_xrcd *xrcd;
	struct ibv_srq *srq;
	uint32_t srq_num;
};

static struct ibv_xrcd *
open_domain(struct ibv_context *context, int flags)
{
	struct ibv_xrcd_init_attr attr = {IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
					  open("domain", O_RDONLY | O_CREAT, 0600), flags};
	struct ibv_xrcd *xrcd = ibv_open_xrcd(context, &attr);

	close(attr.fd);
	return xrcd;
}

static struct target
open_target(const struct end *end)
{
	struct target target = {open_domain(end->context, O_CREAT)};
	struct ibv_srq_init_attr_ex attr = {
		.attr = {4, 1},
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_CQ |
			     IBV_SRQ_INIT_ATTR_XRCD,
		.srq_type = IBV_SRQT_XRC,
		.pd = end->pd,
		.xrcd = target.xrcd,
		.cq = end->cq,
	};

	REQUIRE(target.xrcd != NULL && (target.srq = ibv_create_srq_ex(end->context, &attr)));
	REQUIRE(ibv_get_srq_num(target.srq, &target.srq_num) == 0);
	return target;
}

static void
post_to(struct ibv_srq *srq, const struct ibv_mr *mr)
{
	struct ibv_sge sge = {(uintptr_t)mr->addr, LENGTH, mr->lkey};

	REQUIRE(ibv_post_srq_recv(srq, &(struct ibv_recv_wr){.sg_list = &sge, .num_sge = 1},
				  &(struct ibv_recv_wr *){NULL}) == 0);
}

static void
send_to(struct ibv_qp *qp, const struct ibv_mr *mr, uint32_t srq_num, uint32_t seed)
{
	uint8_t *bytes = (uint8_t *)mr->addr + LENGTH;
	struct ibv_send_wr wr = {
		.sg_list = &(struct ibv_sge){(uintptr_t)bytes, LENGTH, mr->lkey},
		.num_sge = 1,
		.opcode = IBV_WR_SEND,
		.send_flags = IBV_SEND_SIGNALED,
		.qp_type.xrc.remote_srqn = srq_num,
	};

	fill(bytes, LENGTH, seed);
	REQUIRE(ibv_post_send(qp, &wr, &(struct ibv_send_wr *){NULL}) == 0);
	await_success(qp->send_cq);
}

static void
check_received(struct ibv_cq *cq, const struct ibv_mr *mr, uint32_t seed)
{
	uint8_t expected[LENGTH];

	fill(expected, LENGTH, seed);
	REQUIRE(await_success(cq).byte_len == LENGTH && memcmp(mr->addr, expected, LENGTH) == 0);
}

static struct ibv_qp *
create_receiver(struct ibv_xrcd *xrcd)
{
	struct ibv_qp_init_attr_ex attr = {
		.qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = xrcd};
	struct ibv_qp *qp;

	REQUIRE((qp = ibv_create_qp_ex(xrcd->context, &attr)) != NULL);
	return qp;
}

static struct ibv_qp *
open_receiver(struct ibv_xrcd *xrcd, uint32_t qp_num)
{
	return ibv_open_qp(xrcd->context,
			   &(struct ibv_qp_open_attr){IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD |
							      IBV_QP_OPEN_ATTR_TYPE,
						      qp_num, xrcd, NULL, IBV_QPT_XRC_RECV});
}

static struct ibv_qp *
connect_sender(const struct end *end, struct ibv_qp *receiver)
{
	struct ibv_qp_init_attr attr = {.send_cq = create_cq(end->context, 4, NULL),
					.qp_type = IBV_QPT_XRC_SEND,
					.cap = {.max_send_wr = 4, .max_send_sge = 1}};
	struct ibv_qp *sender = ibv_create_qp(end->pd, &attr);
	struct ibv_qp_attr to = {
		.qp_state = IBV_QPS_INIT,
		.port_num = 1,
		.path_mtu = IBV_MTU_1024,
		.ah_attr = {{gid_of(end->context), .hop_limit = 1}, .is_global = 1, .port_num = 1},
		.min_rnr_timer = 12,
		.timeout = 20,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};
	const int init = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		  path = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
			 IBV_QP_RQ_PSN;

	REQUIRE(sender != NULL && ibv_modify_qp(sender, &to, init) == 0 &&
		ibv_modify_qp(receiver, &to, init) == 0);
	to.qp_state = IBV_QPS_RTR;
	to.dest_qp_num = sender->qp_num;
	REQUIRE(ibv_modify_qp(receiver, &to,
			      path | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER) == 0);
	to.dest_qp_num = receiver->qp_num;
	REQUIRE(ibv_modify_qp(sender, &to, path) == 0);
	to.qp_state = IBV_QPS_RTS;
	REQUIRE(ibv_modify_qp(sender, &to,
			      IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				      IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC) == 0);
	return sender;
}

static uint32_t
swap_numbers(const struct pair *pair, uint32_t ours)
{
	uint32_t theirs;

	REQUIRE(write(pair->socket, &ours, sizeof(ours)) == sizeof(ours));
	REQUIRE(read(pair->socket, &theirs, sizeof(theirs)) == sizeof(theirs));
	return theirs;
}

#define ROUNDS 20

static void
create_and_leave(struct pair *pair)
{
	struct target target = open_target(&pair->end);

	swap_numbers(pair, create_receiver(target.xrcd)->qp_num);
	swap_numbers(pair, target.srq_num);
	for (uint32_t i = 0; i < ROUNDS; i++) {
		post_to(target.srq, pair->end.mr);
		check_received(pair->end.cq, pair->end.mr, i);
	}
}

/* One receiving QP serves the SRQs of two processes, and outlives the one that has created it. */
static void
shared(void)
{
	struct pair pair = start_pair(create_and_leave, &patient_path);
	uint32_t qp_num = swap_numbers(&pair, 0), far_srq = swap_numbers(&pair, 0);
	struct target target = open_target(&pair.end);
	struct ibv_qp *receiver = open_receiver(target.xrcd, qp_num), *sender;

	REQUIRE(receiver != NULL);
	REQUIRE(open_domain(pair.end.context, O_CREAT | O_EXCL) == NULL && errno == EINVAL);
	sender = connect_sender(&pair.end, receiver);
	for (uint32_t i = 0; i <= ROUNDS; i++) {
		if (i < ROUNDS)
			send_to(sender, pair.end.mr, far_srq, i);
		else
			finish_pair(&pair);
		post_to(target.srq, pair.end.mr);
		send_to(sender, pair.end.mr, target.srq_num, ROUNDS + i);
		check_received(pair.end.cq, pair.end.mr, ROUNDS + i);
	}
	REQUIRE(ibv_close_xrcd(target.xrcd) == EBUSY);
	REQUIRE(ibv_destroy_qp(receiver) == 0 && open_receiver(target.xrcd, qp_num) == NULL);
	REQUIRE(ibv_destroy_srq(target.srq) == 0 && ibv_close_xrcd(target.xrcd) == 0);
	REQUIRE(open_domain(pair.end.context, 0) == NULL);
}

static void
hold_domain(struct pair *pair)
{
	open_target(&pair->end);
	meet(pair);
	meet(pair);
}

static void
refused(void)
{
	struct pair pair = start_pair(hold_domain, &patient_path);

	meet(&pair);
	REQUIRE(open_domain(pair.end.context, 0) == NULL && errno == EOPNOTSUPP);
	REQUIRE(open_domain(pair.end.context, O_CREAT) != NULL);
	meet(&pair);
	finish_pair(&pair);
}

/* A QP that is opened twice lives until both have let go. */
static void
opened_twice(void)
{
	struct end end = open_end();
	struct target target = open_target(&end);
	struct ibv_qp *first = create_receiver(target.xrcd), *sender = connect_sender(&end, first);
	struct ibv_qp *second = open_receiver(target.xrcd, first->qp_num);

	REQUIRE(second != NULL && ibv_destroy_qp(first) == 0);
	post_to(target.srq, end.mr);
	send_to(sender, end.mr, target.srq_num, 1);
	check_received(end.cq, end.mr, 1);
	REQUIRE(ibv_destroy_qp(second) == 0);
}

static const struct job jobs[] = {
	{"shared", shared}, {"refused", refused}, {"opened-twice", opened_twice}};

int
main(int argc, char **argv)
{
	return run_job(argc, argv, jobs, DIM(jobs));
}
