/* SPDX-License-Identifier: BSD-3-Clause */

/* Creating, changing and destroying QPs. */
#include "device/xrc.h"

static bool
sends(uint32_t type)
{
	return type != IBV_QPT_XRC_RECV;
}

/* An XRC QP's receives are in whichever SRQ each message names. */
static bool
receives(uint32_t type)
{
	return type != IBV_QPT_XRC_SEND && type != IBV_QPT_XRC_RECV;
}

/* Fills in whatever `qp` refers to, and checks that it all fits the type. */
static int
find_parts(struct uroce_context *context, const struct uroce_command *command,
	   struct uroce_core_qp *qp)
{
	uint32_t type = command->qp.type;
	struct uroce_srq *srq;

	if (context->lane->qp_ops->check_type(type) != 0)
		return errno;
	if (command->qp.masked_atomics && type != IBV_QPT_RC)
		return uroce_fail(EINVAL, "masked atomics need an RC QP");
	if (!sends(type)) {
		const struct uroce_device_xrcd *xrcd =
			uroce_object_find(context, UROCE_KIND_XRCD, command->qp.xrcd);

		if (xrcd == NULL)
			return EINVAL;
		qp->xrcd = xrcd->domain;
		qp->is_shared = xrcd->is_shared;
		return 0;
	}
	qp->pd = command->pd;
	if (uroce_object_find(context, UROCE_KIND_PD, qp->pd) == NULL ||
	    (qp->send_cq = uroce_object_find(context, UROCE_KIND_CQ, command->qp.send_cq)) == NULL)
		return EINVAL;
	if (!receives(type))
		return 0;
	if ((qp->recv_cq = uroce_object_find(context, UROCE_KIND_CQ, command->qp.recv_cq)) == NULL)
		return EINVAL;
	if (command->qp.srq == 0)
		return 0;
	srq = uroce_object_find(context, UROCE_KIND_SRQ, command->qp.srq);
	if (srq == NULL)
		return EINVAL;
	if (srq->xrcd != 0)
		return uroce_fail(EINVAL, "an XRC SRQ cannot be attached to a QP");
	qp->rq = &srq->rq;
	return 0;
}

static int
check_capacities(struct uroce_core_qp *qp)
{
	struct ibv_qp_cap *cap = &qp->cap;

	if (!sends(qp->type))
		cap->max_send_wr = cap->max_send_sge = cap->max_inline_data = 0;
	if (!receives(qp->type) || qp->rq != NULL)
		cap->max_recv_wr = cap->max_recv_sge = 0;
	if (uroce_check_limit("max_send_wr", cap->max_send_wr, UROCE_MAX_WR) != 0 ||
	    uroce_check_limit("max_recv_wr", cap->max_recv_wr, UROCE_MAX_WR) != 0 ||
	    uroce_check_limit("max_send_sge", cap->max_send_sge, UROCE_MAX_SGE) != 0 ||
	    uroce_check_limit("max_recv_sge", cap->max_recv_sge, UROCE_MAX_SGE) != 0 ||
	    uroce_check_limit("max_inline_data", cap->max_inline_data, UROCE_MAX_INLINE) != 0)
		return EINVAL;
	return 0;
}

/* Raises the capacities to what the ring holds. */
static struct uroce_block *
alloc_send_ring(struct uroce_context *context, struct uroce_core_qp *qp,
		struct uroce_ring_place *place)
{
	struct ibv_qp_cap *cap = &qp->cap;
	uint32_t least =
		sizeof(struct ibv_sge) + (qp->masked_atomics ? sizeof(struct uroce_wqe_masks) : 0);
	uint32_t room = UROCE_MAX(cap->max_send_sge * sizeof(struct ibv_sge), cap->max_inline_data);
	uint32_t stride = uroce_align_up(sizeof(struct uroce_send_wqe) + UROCE_MAX(room, least),
					 UROCE_CACHE_LINE);

	cap->max_send_wr = uroce_round_up_pow2(cap->max_send_wr);
	cap->max_inline_data = stride - sizeof(struct uroce_send_wqe);
	cap->max_send_sge = UROCE_MIN(cap->max_inline_data / sizeof(struct ibv_sge), UROCE_MAX_SGE);
	return uroce_arenas_alloc_ring(&context->arenas, cap->max_send_wr, stride, &qp->sq, place);
}

static int
alloc_rings(struct uroce_context *context, struct uroce_core_qp *qp, struct uroce_reply *reply)
{
	struct uroce_device_qp *own = uroce_device_qp_of(qp);

	if (sends(qp->type) &&
	    (own->sq_block = alloc_send_ring(context, qp, &reply->rings[0])) == NULL)
		return ENOMEM;
	if (!receives(qp->type) || qp->rq != NULL)
		return 0;
	own->rq_block = uroce_rq_alloc_ring(context, &qp->own_rq, &qp->cap.max_recv_wr,
					    &qp->cap.max_recv_sge, &reply->rings[1]);
	if (own->rq_block == NULL)
		return ENOMEM;
	qp->own_rq.pd = qp->pd;
	qp->rq = &qp->own_rq;
	return 0;
}

static void
use_others(struct uroce_context *context, const struct uroce_core_qp *qp, int change)
{
	context->qp_count += change;
	uroce_object_use(context, UROCE_KIND_PD, qp->pd, change);
	if (qp->send_cq != NULL)
		qp->send_cq->object.users += change;
	if (qp->recv_cq != NULL)
		qp->recv_cq->object.users += change;
	if (qp->rq != NULL && !uroce_qp_has_own_rq(qp))
		UROCE_CONTAINER_OF(qp->rq, struct uroce_srq, rq)->object.users += change;
}

int
uroce_cmd_create_qp(struct uroce_context *context, const struct uroce_command *command,
		    struct uroce_reply *reply)
{
	struct uroce_lane *lane = context->lane;
	struct uroce_core_qp wanted = {
		.context = &context->core,
		.lane = &lane->core,
		.type = command->qp.type,
		.cap = command->qp.cap,
		.cookie = command->cookie,
		.signal_all = command->qp.signal_all != 0,
		.masked_atomics = command->qp.masked_atomics != 0,
	};
	struct uroce_core_qp *qp;
	int error = find_parts(context, command, &wanted);

	if (error != 0 || (error = check_capacities(&wanted)) != 0)
		return error;
	if (context->qp_count >= context->arenas.process->max_qp)
		return uroce_fail(ENOMEM, "the limit of %u QPs in a context is reached",
				  context->qp_count);
	qp = uroce_object_create(context, UROCE_KIND_QP,
				 *lane->qp_ops->size + sizeof(struct uroce_device_qp));
	if (qp == NULL)
		return ENOMEM;
	wanted.object = qp->object;
	wanted.qpn = wanted.object.id << lane->lane_bits | lane->index;
	*qp = wanted;
	LIST_INSERT_HEAD(&context->qps, uroce_device_qp_of(qp), link);
	uroce_device_qp_of(qp)->core = qp;
	uroce_device_qp_of(qp)->owner = context;
	use_others(context, qp, 1);
	if (alloc_rings(context, qp, reply) != 0 || lane->qp_ops->init(qp) != 0 ||
	    (!sends(qp->type) && uroce_xrc_hold(context, qp, command) != 0)) {
		uroce_object_destroy(context, UROCE_KIND_QP, qp);
		return ENOMEM;
	}
	reply->handle = qp->qpn;
	reply->qp.cap = qp->cap;
	return 0;
}

void
uroce_release_qp(struct uroce_context *context, void *object)
{
	struct uroce_core_qp *qp = object;
	struct uroce_device_qp *own = uroce_device_qp_of(qp);

	context->arenas.process->had_traffic |= uroce_ops_of(qp)->has_had_traffic(qp);
	uroce_groups_leave_all(context->lane, qp);
	LIST_REMOVE(own, link);
	uroce_ops_of(qp)->fini(qp);
	use_others(context, qp, -1);
	uroce_arenas_free_ring(&context->arenas, own->sq_block);
	uroce_arenas_free_ring(&context->arenas, own->rq_block);
}

int
uroce_cmd_modify_qp(struct uroce_context *context, const struct uroce_command *command,
		    struct uroce_reply *reply)
{
	struct uroce_core_qp *qp = uroce_object_find(context, UROCE_KIND_QP, command->handle);
	const struct uroce_qp_ops *ops = context->lane->qp_ops;
	const struct ibv_qp_attr *attr = &command->modify.attr;
	const struct uroce_quota *quota = context->arenas.process->quota;
	unsigned int mask = command->modify.mask;
	struct uroce_path path;
	int error = qp != NULL ? ops->check_modify(qp, attr, mask) : EINVAL;

	if (error != 0)
		return error;
	/* With the CM's Q_Key, a program could speak for other users' connections. */
	if ((mask & IBV_QP_QKEY) && (attr->qkey & UROCE_QKEY_CONTROLLED) && quota != NULL &&
	    !quota->is_operator)
		return uroce_fail(EPERM,
				  "Q_Key %#x has its top bit set, which is for only root and the "
				  "daemon's own user",
				  attr->qkey);
	if ((mask & IBV_QP_STATE) && attr->qp_state == IBV_QPS_RESET)
		reply->discarded = uroce_qp_outstanding(qp);
	if (mask & IBV_QP_AV) {
		if (attr->ah_attr.is_global && uroce_gid_is_multicast(&attr->ah_attr.grh.dgid))
			return uroce_fail(EINVAL, "only UD can send to the group %s",
					  uroce_gid_text(&attr->ah_attr.grh.dgid).text);
		error = uroce_route_of_command(context, &attr->ah_attr, &path);
	}
	if (error == 0)
		error = ops->modify(qp, attr, mask, &path);
	if (context->lane->device->conf.network == UROCE_NETWORK_INFINIBAND)
		uroce_qp_set_pkey(
			qp, context->lane->device->conf.ib.port.pkeys[uroce_qp_pkey_index(qp)]);
	ops->query(qp, &reply->qp);
	return error;
}

int
uroce_cmd_query_qp(struct uroce_context *context, const struct uroce_command *command,
		   struct uroce_reply *reply)
{
	const struct uroce_core_qp *qp = uroce_object_find(context, UROCE_KIND_QP, command->handle);

	if (qp == NULL)
		return EINVAL;
	uroce_ops_of(qp)->query(qp, &reply->qp);
	return 0;
}

int
uroce_cmd_explain_qp(struct uroce_context *context, const struct uroce_command *command,
		     struct uroce_reply *reply)
{
	const struct uroce_core_qp *qp = uroce_object_find(context, UROCE_KIND_QP, command->handle);

	if (qp == NULL)
		return EINVAL;
	uroce_ops_of(qp)->explain(qp, reply->reason);
	reply->key = uroce_ops_of(qp)->failed_on_purpose(qp);
	return 0;
}
