/* SPDX-License-Identifier: BSD-3-Clause */

/* Queue pairs. */
#include "verbs/objects.h"

#define KNOWN_FIELDS (IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD | IBV_QP_INIT_ATTR_CREATE_FLAGS)

struct ibv_qp *
uroce_create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	struct ibv_pd *pd = attr->comp_mask & IBV_QP_INIT_ATTR_PD ? attr->pd : NULL;
	struct ibv_xrcd *xrcd = attr->comp_mask & IBV_QP_INIT_ATTR_XRCD ? attr->xrcd : NULL;
	uint32_t flags = attr->comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS ? attr->create_flags : 0;
	struct uroce_command command = {
		.op = UROCE_CMD_CREATE_QP,
		.pd = UROCE_HANDLE_IN(context, pd, pd),
		.qp =
			{
				.cap = attr->cap,
				.type = attr->qp_type,
				.send_cq = UROCE_HANDLE_IN(context, cq, attr->send_cq),
				.recv_cq = UROCE_HANDLE_IN(context, cq, attr->recv_cq),
				.srq = UROCE_HANDLE_IN(context, srq, attr->srq),
				.xrcd = UROCE_HANDLE_IN(context, xrcd, xrcd),
				.signal_all = attr->sq_sig_all != 0,
				.masked_atomics = (flags & UROCE_QP_CREATE_MASKED_ATOMICS) != 0,
			},
	};
	struct uroce_reply reply;
	struct uroce_user_qp *qp;

	if ((attr->comp_mask & ~KNOWN_FIELDS) || (flags & ~UROCE_QP_CREATE_MASKED_ATOMICS))
		return uroce_fail_null(
			EOPNOTSUPP, "comp_mask bits %#x and create_flags %#x are not supported",
			attr->comp_mask & ~KNOWN_FIELDS, flags & ~UROCE_QP_CREATE_MASKED_ATOMICS);
	qp = uroce_user_object_create(context, UROCE_KIND_QP, sizeof(*qp), &command, &reply);
	if (qp == NULL)
		return NULL;
	qp->sq = uroce_map_ring(context, &reply.rings[0]);
	qp->rq = uroce_map_ring(context, &reply.rings[1]);
	qp->cap = attr->cap = reply.qp.cap;
	qp->signal_all = command.qp.signal_all;
	qp->masked_atomics = command.qp.masked_atomics;
	qp->ibv = (struct ibv_qp){
		.context = context,
		.qp_context = attr->qp_context,
		.pd = pd,
		.send_cq = attr->send_cq,
		.recv_cq = attr->recv_cq,
		.srq = attr->srq,
		.handle = reply.handle,
		.qp_num = reply.handle,
		.state = IBV_QPS_RESET,
		.qp_type = attr->qp_type,
	};
	if (attr->srq != NULL && attr->qp_type <= IBV_QPT_UD)
		uroce_cq_space_add_srq(&uroce_user_cq(attr->recv_cq)->space,
				       uroce_user_srq(attr->srq)->ring.capacity);
	return &qp->ibv;
}

void
uroce_qp_leave_cqs(struct uroce_user_qp *qp, struct uroce_wr_counts discarded)
{
	if (qp->has_signaled) {
		uroce_user_cq(qp->ibv.send_cq)->space.sends.discarded += discarded.sends;
		uroce_user_cq(qp->ibv.send_cq)->space.sends.depth -= qp->sq.capacity;
	}
	if (qp->has_received) {
		uroce_user_cq(qp->ibv.recv_cq)->space.receives.discarded += discarded.receives;
		uroce_user_cq(qp->ibv.recv_cq)->space.receives.depth -= qp->rq.capacity;
	}
	qp->has_signaled = qp->has_received = false;
}

struct ibv_qp *
uroce_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	struct ibv_qp_init_attr_ex extended = {
		.qp_context = attr->qp_context,
		.send_cq = attr->send_cq,
		.recv_cq = attr->recv_cq,
		.srq = attr->srq,
		.cap = attr->cap,
		.qp_type = attr->qp_type,
		.sq_sig_all = attr->sq_sig_all,
		.comp_mask = IBV_QP_INIT_ATTR_PD,
		.pd = pd,
	};
	struct ibv_qp *qp = uroce_create_qp_ex(pd->context, &extended);

	attr->cap = extended.cap;
	return qp;
}

int
uroce_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
	struct uroce_command command = {
		.op = UROCE_CMD_MODIFY_QP, .handle = qp->handle, .modify = {*attr, attr_mask}};
	struct uroce_reply reply;
	int error = uroce_call(qp->context, &command, &reply);

	if (error == 0) {
		qp->state = reply.qp.qp_state;
		if (qp->state == IBV_QPS_RESET)
			uroce_qp_leave_cqs(uroce_user_qp(qp), reply.discarded);
		uroce_user_qp(qp)->no_rd_atomic =
			reply.qp.max_rd_atomic == 0 && qp->state != IBV_QPS_ERR;
	}
	return error;
}

int
uroce_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask,
	       struct ibv_qp_init_attr *init_attr)
{
	struct uroce_command command = {.op = UROCE_CMD_QUERY_QP, .handle = qp->handle};
	struct uroce_reply reply;
	int error = uroce_call(qp->context, &command, &reply);

	if (error != 0)
		return error;
	*attr = reply.qp;
	if (attr_mask & IBV_QP_STATE)
		qp->state = attr->qp_state;
	*init_attr = (struct ibv_qp_init_attr){
		.qp_context = qp->qp_context,
		.send_cq = qp->send_cq,
		.recv_cq = qp->recv_cq,
		.srq = qp->srq,
		.cap = attr->cap,
		.qp_type = qp->qp_type,
		.sq_sig_all = uroce_user_qp(qp)->signal_all,
	};
	return 0;
}

int
uroce_destroy_qp(struct ibv_qp *qp)
{
	uroce_qp_hang_up(qp);
	return uroce_user_object_destroy(qp->context, &uroce_user_qp(qp)->base);
}
