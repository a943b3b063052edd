/* SPDX-License-Identifier: BSD-3-Clause */

/* From a connection's parameters to its QP's attributes. */
#include "verbs/cma_pvt.h"

#define ACK_TIMEOUT_MASK 0x1f

int
uroce_cma_qp_setup(const struct uroce_cma_id *id, enum ibv_qp_state state,
		   struct uroce_qp_setup *setup)
{
	const struct uroce_cm_params *ours = &id->route.params, *theirs = &id->peer;
	/*
	 * The REQ sets the MTU and retry_cnt of both QPs, and the REP their READ depths. Each side
	 * sets the other's rnr_retry.
	 */
	const struct uroce_cm_params *req = id->passive ? theirs : ours;
	uint32_t responder_resources =
		id->passive ? ours->responder_resources : theirs->initiator_depth;
	uint32_t initiator_depth =
		id->passive ? ours->initiator_depth : theirs->responder_resources;

	if (state < IBV_QPS_INIT || state > IBV_QPS_RTS ||
	    (state != IBV_QPS_INIT && id->cm.qp_type != IBV_QPT_UD && !id->has_peer))
		return uroce_fail(EINVAL, "the attributes of that state are not known yet");
	*setup = (struct uroce_qp_setup){
		.port_num = 1,
		.grants_flush =
			id->cm.qp != NULL && uroce_context_conf(id->context)->extended_verbs,
		.qkey = RDMA_UDP_QKEY,
		.path = uroce_cma_ah_attr(id, &id->route.remote.gid),
		.mtu = req->mtu,
		.dest_qpn = theirs->qpn,
		/* Each message names the PSN that its sender expects to receive first. */
		.rq_psn = ours->psn,
		.sq_psn = theirs->psn,
		.responder_resources = UROCE_MIN(responder_resources, UROCE_MAX_RD_ATOMIC),
		.initiator_depth = UROCE_MIN(initiator_depth, UROCE_MAX_RD_ATOMIC),
		.retries = {.timeout = ours->ack_timeout & ACK_TIMEOUT_MASK,
			    .retry_cnt = req->retry_count,
			    .rnr_retry = theirs->rnr_retry_count,
			    /* Longer than the default, as the peer may allow only a few retries. */
			    .min_rnr_timer = UROCE_RNR_TIMER_640_US},
	};
	return 0;
}

int
uroce_cma_init_qp_attr(const struct uroce_cma_id *id, struct ibv_qp_attr *attr, int *mask)
{
	enum ibv_qp_type type = id->cm.qp_type;
	struct uroce_qp_setup setup;
	int error;

	/* As on Linux, a program's steps change only the rights, and its step to RTS is empty. */
	if (uroce_is_iwarp(id->context)) {
		*mask = attr->qp_state != IBV_QPS_RTS ? IBV_QP_STATE | IBV_QP_ACCESS_FLAGS : 0;
		*attr = (struct ibv_qp_attr){attr->qp_state,
					     .qp_access_flags = UROCE_ACCESS_REMOTE};
		return 0;
	}
	error = uroce_cma_qp_setup(id, attr->qp_state, &setup);
	if (type != IBV_QPT_RC && type != IBV_QPT_UD && !uroce_is_xrc(type))
		type = IBV_QPT_UC;
	if (error == 0)
		*mask = uroce_qp_setup_attr(&setup, type, attr->qp_state, attr);
	return error;
}

int
uroce_cma_advance_qp(struct uroce_cma_id *id, enum ibv_qp_state state)
{
	struct ibv_qp *qp = id->cm.qp;
	struct uroce_qp_setup setup;

	if (uroce_is_iwarp(id->context))
		state = IBV_QPS_INIT;
	if (qp == NULL || qp->state >= state)
		return 0;
	if (uroce_cma_qp_setup(id, state, &setup) != 0)
		return EINVAL;
	return uroce_qp_setup_apply(&setup, qp, qp->state + 1, state, uroce_modify_qp);
}

void
uroce_cma_flush_qp(struct uroce_cma_id *id)
{
	if (id->cm.qp != NULL)
		uroce_modify_qp(id->cm.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR},
				IBV_QP_STATE);
}
