/* SPDX-License-Identifier: BSD-3-Clause */

/* Queue pairs. */
#include "verbs/data_path.h"
#include "verbs/log.h"
#include "verbs/strict.h"
#include "verbs/verbs.h"

#define KNOWN_FIELDS (IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD | IBV_QP_INIT_ATTR_CREATE_FLAGS)

static uint32_t
create_flags(const struct ibv_qp_init_attr_ex *attr)
{
	return attr->comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS ? attr->create_flags : 0;
}

/* The device checks the rest, the QP's type included. */
static int
check_extensions(const struct ibv_context *context, const struct ibv_qp_init_attr_ex *attr)
{
	uint32_t unknown_fields = attr->comp_mask & ~KNOWN_FIELDS;
	uint32_t unknown_flags = create_flags(attr) & ~UROCE_QP_CREATE_MASKED_ATOMICS;

	if ((unknown_fields & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) &&
	    uroce_context_conf(context)->extended_verbs) {
		if (attr->qp_type <= IBV_QPT_XRC_SEND &&
		    !uroce_qp_ex_supports(attr->qp_type, attr->send_ops_flags))
			return uroce_fail(
				EOPNOTSUPP,
				"send_ops_flags names an operation that this type of QP lacks");
		unknown_fields &= ~IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	}
	if (unknown_fields != 0 || unknown_flags != 0)
		return uroce_fail(EOPNOTSUPP,
				  "comp_mask bits %#x and create_flags %#x are not supported",
				  unknown_fields, unknown_flags);
	return 0;
}

static struct uroce_user_qp *
create_object(struct ibv_context *context, size_t size, struct uroce_command *command,
	      struct uroce_reply *reply)
{
	struct uroce_user_qp *qp =
		uroce_user_object_create(context, UROCE_KIND_QP, size, command, reply);

	if (qp != NULL) {
		uroce_lock_init(&qp->sq_lock);
		uroce_lock_init(&qp->rq_lock);
	}
	return qp;
}

struct ibv_qp *
uroce_create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	struct ibv_pd *pd = attr->comp_mask & IBV_QP_INIT_ATTR_PD ? attr->pd : NULL;
	struct ibv_xrcd *xrcd = attr->comp_mask & IBV_QP_INIT_ATTR_XRCD ? attr->xrcd : NULL;
	bool masked_atomics = create_flags(attr) & UROCE_QP_CREATE_MASKED_ATOMICS;
	bool extended = attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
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
				.masked_atomics = masked_atomics,
			},
	};
	struct uroce_reply reply;
	struct uroce_user_qp *qp;

	if (check_extensions(context, attr) != 0 ||
	    uroce_strict_check_capacities(context, attr) != 0)
		return NULL;
	qp = create_object(context, sizeof(*qp) + (extended ? sizeof(*qp->batch) : 0), &command,
			   &reply);
	/* Programs take UC and UD for granted, and say only that the call failed. */
	if (qp == NULL && errno == EOPNOTSUPP && uroce_is_iwarp(context) &&
	    uroce_context_conf(context)->logs_errors && !uroce_is_debugging())
		uroce_print_failure("ibv_create_qp");
	if (qp == NULL)
		return NULL;
	qp->sq = uroce_map_ring(context, &reply.rings[0]);
	qp->rq = uroce_map_ring(context, &reply.rings[1]);
	qp->cap = reply.qp.cap;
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
	if (uroce_strict_adopt_qp(qp, &attr->cap) != 0) {
		uroce_destroy_qp(&qp->ibv);
		return uroce_fail_null(ENOMEM, "no memory for another QP");
	}
	attr->cap = qp->cap;
	if (extended)
		uroce_qp_ex_install(qp);
	if (attr->srq != NULL && attr->qp_type <= IBV_QPT_UD)
		uroce_cq_space_add_srq(&uroce_user_cq(attr->recv_cq)->space,
				       uroce_user_srq(attr->srq)->ring.capacity);
	return &qp->ibv;
}

struct ibv_qp *
uroce_open_qp(struct ibv_context *context, struct ibv_qp_open_attr *attr)
{
	const uint32_t needed =
		IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;
	struct uroce_command command = {.op = UROCE_CMD_OPEN_QP, .handle = attr->qp_num};
	struct uroce_reply reply;
	struct uroce_user_qp *qp;

	if ((attr->comp_mask & ~IBV_QP_OPEN_ATTR_CONTEXT) != needed ||
	    attr->qp_type != IBV_QPT_XRC_RECV)
		return uroce_fail_null(EINVAL, "only a receiving XRC QP can be opened, by its "
					       "number, domain and type");
	command.qp.xrcd = UROCE_HANDLE_IN(context, xrcd, attr->xrcd);
	qp = create_object(context, sizeof(*qp), &command, &reply);
	if (qp == NULL)
		return NULL;
	qp->ibv = (struct ibv_qp){
		.context = context,
		.qp_context = attr->comp_mask & IBV_QP_OPEN_ATTR_CONTEXT ? attr->qp_context : NULL,
		.handle = reply.handle,
		.qp_num = reply.handle,
		.state = reply.qp.qp_state,
		.qp_type = IBV_QPT_XRC_RECV,
	};
	return &qp->ibv;
}

/* Enhanced connection establishment negotiates a vendor's options, and we have none. */
int
uroce_query_ece(struct ibv_qp *qp, struct ibv_ece *ece)
{
	*ece = (struct ibv_ece){.vendor_id = uroce_context_conf(qp->context)->vendor_id};
	return 0;
}

int
uroce_set_ece(struct ibv_qp *qp, struct ibv_ece *ece)
{
	if (ece->vendor_id == 0 || ece->comp_mask != 0)
		return uroce_fail(EINVAL, "ECE needs a vendor_id, and has no comp_mask");
	ece->options = 0;
	return 0;
}

void
uroce_qp_release_cq_space(struct uroce_user_qp *qp, struct uroce_wr_counts discarded)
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

/*
 * An RNIC's provider removes a QP's unpolled completions when the QP is reset or destroyed, and
 * unmodified programs count on that. An XRC QP ignores some of its CQs, which may have gone.
 */
static void
clean_cqs(const struct ibv_qp *qp)
{
	if (!uroce_context_conf(qp->context)->cleans_cqs || uroce_is_inherited(qp->context))
		return;
	if (qp->qp_type != IBV_QPT_XRC_RECV)
		uroce_cq_clean(qp->send_cq, qp->qp_num);
	if (qp->qp_type != IBV_QPT_XRC_RECV && qp->qp_type != IBV_QPT_XRC_SEND)
		uroce_cq_clean(qp->recv_cq, qp->qp_num);
}

static void
learn_state(struct ibv_qp *qp, const struct ibv_qp_attr *attr)
{
	uroce_user_qp(qp)->no_rd_atomic = attr->max_rd_atomic == 0 && attr->qp_state != IBV_QPS_ERR;
	qp->state = attr->qp_state;
}

int
uroce_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
	struct uroce_command command = {
		.op = UROCE_CMD_MODIFY_QP, .handle = qp->handle, .modify = {*attr, attr_mask}};
	struct uroce_reply reply;
	int error = uroce_strict_check_modify(qp, attr, attr_mask);

	if (error != 0)
		return error;
	error = uroce_call(qp->context, &command, &reply);
	/* Programs say only that the step to RTR failed, and the cause is mostly the link's MTU. */
	if (error != 0 && (attr_mask & IBV_QP_PATH_MTU) &&
	    uroce_context_conf(qp->context)->logs_errors) {
		uroce_print_failure("ibv_modify_qp");
		return error;
	}
	if (error != 0)
		return uroce_debug_result(qp->context, "ibv_modify_qp", error);
	learn_state(qp, &reply.qp);
	if (qp->state == IBV_QPS_RESET) {
		uroce_qp_release_cq_space(uroce_user_qp(qp), reply.discarded);
		clean_cqs(qp);
		uroce_user_qp(qp)->sq_held = uroce_user_qp(qp)->sq.index;
		uroce_user_qp(qp)->rq_held = uroce_user_qp(qp)->rq.index;
	}
	return 0;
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
	attr->cap = uroce_user_qp(qp)->cap;
	if (attr_mask & IBV_QP_STATE)
		learn_state(qp, attr);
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
	const struct ibv_qp copy = *qp;
	int error;

	if (uroce_is_closed(qp->context))
		return 0;
	uroce_qp_disconnect(qp);
	error = uroce_user_object_destroy(qp->context, &uroce_user_qp(qp)->base);
	if (error == 0)
		clean_cqs(&copy);
	return error;
}
