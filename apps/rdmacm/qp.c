/* SPDX-License-Identifier: BSD-3-Clause */

/* An id's QP and SRQ, with the queues that are made for them when the program gives none. */
#include <rdma/rdma_verbs.h>

#include "cma.h"

int
rdma_init_qp_attr(struct rdma_cm_id *id, struct ibv_qp_attr *qp_attr, int *qp_attr_mask)
{
	const struct cma_id *own = CMA_ID(id);
	const struct uroce_cm_params *ours = &own->route.params, *theirs = &own->peer;
	/* The REQ chooses these for both QPs; the REP has the last word on the depths. */
	const struct uroce_cm_params *request = own->passive ? theirs : ours;
	bool reliable = id->qp_type == IBV_QPT_RC, datagram = id->qp_type == IBV_QPT_UD;
	enum ibv_qp_state state = qp_attr->qp_state;

	if (state < IBV_QPS_INIT || state > IBV_QPS_RTS ||
	    (state != IBV_QPS_INIT && !datagram && !own->has_peer))
		return cma_result(
			uroce_fail(EINVAL, "the attributes of that state are not known yet"));
	*qp_attr = (struct ibv_qp_attr){
		.qp_state = state,
		.port_num = 1,
		.qkey = RDMA_UDP_QKEY,
		.qp_access_flags =
			IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
		.ah_attr = cma_way_to(own, &own->route.remote.gid),
		.path_mtu = request->mtu,
		.dest_qp_num = theirs->qpn,
		.rq_psn = ours->psn,
		.sq_psn = theirs->psn,
		.max_dest_rd_atomic = UROCE_MIN(own->passive ? ours->responder_resources
							     : theirs->initiator_depth,
						UROCE_MAX_RD_ATOMIC),
		.max_rd_atomic = UROCE_MIN(own->passive ? ours->initiator_depth
							: theirs->responder_resources,
					   UROCE_MAX_RD_ATOMIC),
		.min_rnr_timer = 12, /* 0.64 ms */
		.timeout = ours->ack_timeout % 32,
		.retry_cnt = request->retry_count,
		.rnr_retry = theirs->rnr_retry_count,
	};
	*qp_attr_mask = IBV_QP_STATE | uroce_qp_step_mask(datagram   ? IBV_QPT_UD
							  : reliable ? IBV_QPT_RC
								     : IBV_QPT_UC,
							  state);
	return 0;
}

int
cma_advance_qp(struct cma_id *id, enum ibv_qp_state state)
{
	struct ibv_qp *qp = id->cm.qp;
	int error = 0, mask;

	while (error == 0 && qp != NULL && qp->state < state) {
		struct ibv_qp_attr attr = {.qp_state = qp->state + 1};

		error = rdma_init_qp_attr(&id->cm, &attr, &mask) == 0
				? ibv_modify_qp(qp, &attr, mask)
				: errno;
	}
	return error;
}

void
cma_fail_qp(struct cma_id *id)
{
	if (id->cm.qp != NULL)
		ibv_modify_qp(id->cm.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR},
			      IBV_QP_STATE);
}

/* The inline functions of rdma_verbs.h expect such a CQ's context to be the id. */
static bool
create_cq(struct rdma_cm_id *id, uint32_t entries, struct ibv_cq **cq,
	  struct ibv_comp_channel **channel)
{
	if (*cq == NULL && (*channel = ibv_create_comp_channel(id->verbs)) != NULL)
		*cq = ibv_create_cq(id->verbs, (int)UROCE_MAX(entries, 1), id, *channel, 0);
	return *cq != NULL;
}

static void
destroy_cq(struct ibv_cq **cq, struct ibv_comp_channel **channel)
{
	if (*cq != NULL)
		ibv_destroy_cq(*cq);
	if (*channel != NULL)
		ibv_destroy_comp_channel(*channel);
	*cq = NULL;
	*channel = NULL;
}

void
rdma_destroy_qp(struct rdma_cm_id *id)
{
	int error = errno;

	if (id->qp != NULL)
		ibv_destroy_qp(id->qp);
	id->qp = NULL;
	destroy_cq(&id->send_cq, &id->send_cq_channel);
	destroy_cq(&id->recv_cq, &id->recv_cq_channel);
	errno = error;
}

int
rdma_create_qp_ex(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *qp_init_attr)
{
	struct ibv_qp_init_attr_ex *attr = qp_init_attr;

	if (id->qp != NULL || id->verbs == NULL)
		return cma_result(uroce_fail(EINVAL, "the id has a QP already, or no device yet"));
	if (attr->qp_type != IBV_QPT_RC && attr->qp_type != IBV_QPT_UC &&
	    attr->qp_type != IBV_QPT_UD)
		return cma_result(uroce_fail(EOPNOTSUPP, "an id's QP is RC, UC or UD"));
	if (!(attr->comp_mask & IBV_QP_INIT_ATTR_PD) || attr->pd == NULL)
		attr->pd = id->pd;
	attr->comp_mask |= IBV_QP_INIT_ATTR_PD;
	if (attr->srq == NULL)
		attr->srq = id->srq;
	if (attr->send_cq == NULL &&
	    create_cq(id, attr->cap.max_send_wr, &id->send_cq, &id->send_cq_channel))
		attr->send_cq = id->send_cq;
	if (attr->recv_cq == NULL &&
	    create_cq(id, attr->cap.max_recv_wr, &id->recv_cq, &id->recv_cq_channel))
		attr->recv_cq = id->recv_cq;
	id->qp_type = attr->qp_type;
	id->qp = ibv_create_qp_ex(id->verbs, attr);
	if (id->qp == NULL ||
	    cma_advance_qp(CMA_ID(id), attr->qp_type == IBV_QPT_UD ? IBV_QPS_RTS : IBV_QPS_INIT) !=
		    0) {
		rdma_destroy_qp(id);
		return cma_result(errno);
	}
	id->pd = attr->pd;
	return 0;
}

/* Each extended structure starts with the plain one. */
int
rdma_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
	const size_t plain = offsetof(struct ibv_qp_init_attr_ex, comp_mask);
	struct ibv_qp_init_attr_ex attr = {.comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd};
	int result = rdma_create_qp_ex(id, memcpy(&attr, qp_init_attr, plain));

	memcpy(qp_init_attr, &attr, plain);
	return result;
}

int
rdma_create_srq_ex(struct rdma_cm_id *id, struct ibv_srq_init_attr_ex *attr)
{
	if (id->srq != NULL || id->verbs == NULL)
		return cma_result(
			uroce_fail(EINVAL, "the id has an SRQ already, or no device yet"));
	if (!(attr->comp_mask & IBV_SRQ_INIT_ATTR_PD) || attr->pd == NULL)
		attr->pd = id->pd;
	attr->comp_mask |= IBV_SRQ_INIT_ATTR_PD;
	id->srq = ibv_create_srq_ex(id->verbs, attr);
	if (id->srq == NULL)
		return cma_result(errno);
	id->pd = attr->pd;
	return 0;
}

int
rdma_create_srq(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_srq_init_attr *attr)
{
	struct ibv_srq_init_attr_ex extended = {attr->srq_context, attr->attr, IBV_SRQ_INIT_ATTR_PD,
						.pd = pd};
	int result = rdma_create_srq_ex(id, &extended);

	attr->attr = extended.attr;
	return result;
}

void
rdma_destroy_srq(struct rdma_cm_id *id)
{
	if (id->srq != NULL)
		ibv_destroy_srq(id->srq);
	id->srq = NULL;
}
