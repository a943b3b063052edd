/* SPDX-License-Identifier: BSD-3-Clause */

/* An id's QP and SRQ, the CQs that are made when the program gives none, and endpoints. */
#include "verbs/rdma_cm_pvt.h"

/* The inline functions of rdma_verbs.h expect such a CQ's context to be the id. */
static struct ibv_cq *
default_cq(struct rdma_cm_id *id, uint32_t entries, struct ibv_cq **cq,
	   struct ibv_comp_channel **channel)
{
	if (*cq == NULL && (*channel = uroce_create_comp_channel(id->verbs)) != NULL)
		*cq = uroce_create_cq(id->verbs, (int)UROCE_MAX(entries, 1), id, *channel, 0);
	return *cq;
}

static void
destroy_default_cq(struct ibv_cq **cq, struct ibv_comp_channel **channel)
{
	if (*cq != NULL)
		uroce_destroy_cq(*cq);
	if (*channel != NULL)
		uroce_destroy_comp_channel(*channel);
	*cq = NULL;
	*channel = NULL;
}

void
uroce_rdma_destroy_qp(struct rdma_cm_id *id)
{
	int error = errno;

	if (id->qp != NULL)
		uroce_destroy_qp(id->qp);
	id->qp = NULL;
	destroy_default_cq(&id->send_cq, &id->send_cq_channel);
	if (!uroce_rdma_id(id)->srq_has_recv_cq)
		destroy_default_cq(&id->recv_cq, &id->recv_cq_channel);
	errno = error;
}

/* The XRC domain of the QPs and SRQs that name none. NULL, with a reason. */
static struct ibv_xrcd *
default_xrcd(struct ibv_context *context)
{
	UROCE_NO_CANCEL;
	struct uroce_user_context *user = uroce_user_context(context);
	struct ibv_xrcd *xrcd;

	pthread_mutex_lock(&uroce_rdma_lock);
	if (user->cm_xrcd == NULL)
		user->cm_xrcd = uroce_open_xrcd(context, NULL);
	xrcd = user->cm_xrcd;
	pthread_mutex_unlock(&uroce_rdma_lock);
	return xrcd;
}

int
uroce_rdma_create_qp_ex(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *attr)
{
	/* A UD QP needs no peer, and so goes all the way at once. */
	enum ibv_qp_state state = attr->qp_type == IBV_QPT_UD ? IBV_QPS_RTS : IBV_QPS_INIT;
	int error;

	if (id->qp != NULL || id->verbs == NULL)
		return uroce_fail(EINVAL, "the id has a QP already, or no device yet");
	if (attr->qp_type != IBV_QPT_RC && attr->qp_type != IBV_QPT_UC &&
	    attr->qp_type != IBV_QPT_UD && !uroce_is_xrc(attr->qp_type))
		return uroce_fail(EOPNOTSUPP, "an id's QP is RC, XRC, UC or UD");
	if (!(attr->comp_mask & IBV_QP_INIT_ATTR_PD) || attr->pd == NULL)
		attr->pd = id->pd;
	attr->comp_mask |= IBV_QP_INIT_ATTR_PD;
	if (attr->qp_type == IBV_QPT_XRC_RECV) {
		if (!(attr->comp_mask & IBV_QP_INIT_ATTR_XRCD) || attr->xrcd == NULL)
			attr->xrcd = default_xrcd(attr->pd->context);
		attr->comp_mask |= IBV_QP_INIT_ATTR_XRCD;
	}
	if (attr->srq == NULL && !uroce_is_xrc(attr->qp_type))
		attr->srq = id->srq;
	if (attr->send_cq == NULL && attr->qp_type != IBV_QPT_XRC_RECV)
		attr->send_cq =
			default_cq(id, attr->cap.max_send_wr, &id->send_cq, &id->send_cq_channel);
	if (attr->recv_cq == NULL && !uroce_is_xrc(attr->qp_type))
		attr->recv_cq =
			default_cq(id, attr->cap.max_recv_wr, &id->recv_cq, &id->recv_cq_channel);
	id->qp_type = attr->qp_type;
	/* The PD may be of a context that the program has opened for itself. */
	id->qp = uroce_create_qp_ex(attr->pd->context, attr);
	error = id->qp != NULL ? uroce_cma_advance_qp(uroce_cma_id(id), state) : errno;
	if (error != 0)
		uroce_rdma_destroy_qp(id);
	else
		id->pd = attr->pd;
	return error;
}

int
uroce_rdma_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	/* The extended structure starts with the members of the plain one. */
	const size_t plain = offsetof(struct ibv_qp_init_attr_ex, comp_mask);
	struct ibv_qp_init_attr_ex extended = {.comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd};
	int error = uroce_rdma_create_qp_ex(id, memcpy(&extended, attr, plain));

	memcpy(attr, &extended, plain);
	return error;
}

static void
complete_xrc_srq(struct rdma_cm_id *id, struct ibv_srq_init_attr_ex *attr)
{
	if (!(attr->comp_mask & IBV_SRQ_INIT_ATTR_XRCD) || attr->xrcd == NULL)
		attr->xrcd = default_xrcd(attr->pd->context);
	if (!(attr->comp_mask & IBV_SRQ_INIT_ATTR_CQ) || attr->cq == NULL) {
		attr->cq = default_cq(id, attr->attr.max_wr, &id->recv_cq, &id->recv_cq_channel);
		uroce_rdma_id(id)->srq_has_recv_cq = true;
	}
	attr->comp_mask |= IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
}

int
uroce_rdma_create_srq_ex(struct rdma_cm_id *id, struct ibv_srq_init_attr_ex *attr)
{
	if (id->srq != NULL || id->verbs == NULL)
		return uroce_fail(EINVAL, "the id has an SRQ already, or no device yet");
	if (!(attr->comp_mask & IBV_SRQ_INIT_ATTR_PD) || attr->pd == NULL)
		attr->pd = id->pd;
	attr->comp_mask |= IBV_SRQ_INIT_ATTR_PD;
	if ((attr->comp_mask & IBV_SRQ_INIT_ATTR_TYPE) && attr->srq_type == IBV_SRQT_XRC)
		complete_xrc_srq(id, attr);
	id->srq = uroce_create_srq_ex(attr->pd->context, attr);
	if (id->srq == NULL) {
		uroce_rdma_destroy_srq(id);
		return errno;
	}
	id->pd = attr->pd;
	return 0;
}

void
uroce_rdma_destroy_srq(struct rdma_cm_id *id)
{
	int error = errno;

	if (id->srq != NULL)
		uroce_destroy_srq(id->srq);
	id->srq = NULL;
	if (uroce_rdma_id(id)->srq_has_recv_cq)
		destroy_default_cq(&id->recv_cq, &id->recv_cq_channel);
	uroce_rdma_id(id)->srq_has_recv_cq = false;
	errno = error;
}

static int
prepare_active(struct rdma_cm_id *id, const struct rdma_addrinfo *info, struct ibv_pd *pd,
	       struct ibv_qp_init_attr *attr)
{
	struct uroce_cma_id *cma = uroce_cma_id(id);
	int error = uroce_rdma_complete(
		id, uroce_cma_resolve_addr(cma, info->ai_src_addr, info->ai_dst_addr, 0));

	if (error == 0)
		error = uroce_rdma_complete(id, uroce_cma_resolve_route(cma));
	return error != 0 || attr == NULL ? error : uroce_rdma_create_qp(id, pd, attr);
}

static int
prepare_passive(struct rdma_cm_id *id, const struct rdma_addrinfo *info, struct ibv_pd *pd,
		const struct ibv_qp_init_attr *attr)
{
	if (pd != NULL)
		id->pd = pd;
	uroce_rdma_id(id)->has_qp_attr = attr != NULL;
	if (attr != NULL)
		uroce_rdma_id(id)->qp_attr = *attr;
	return uroce_cma_bind_addr(uroce_cma_id(id), info->ai_src_addr);
}

int
uroce_rdma_create_ep(struct ibv_pd *pd, struct rdma_cm_id **id, const struct rdma_addrinfo *info,
		     struct ibv_pd *qp_pd, struct ibv_qp_init_attr *attr)
{
	int error = uroce_rdma_create_id(pd, NULL, id, NULL, info->ai_port_space);

	if (error != 0)
		return error;
	(*id)->qp_type = info->ai_qp_type;
	if (attr != NULL)
		attr->qp_type = info->ai_qp_type;
	error = info->ai_flags & RAI_PASSIVE ? prepare_passive(*id, info, qp_pd, attr)
					     : prepare_active(*id, info, qp_pd, attr);
	if (error != 0)
		uroce_rdma_destroy_ep(*id);
	return error;
}

void
uroce_rdma_destroy_ep(struct rdma_cm_id *id)
{
	uroce_rdma_destroy_qp(id);
	uroce_rdma_destroy_srq(id);
	uroce_rdma_destroy_id(id);
}

int
uroce_rdma_get_request(struct rdma_cm_id *listener, struct rdma_cm_id **id)
{
	const struct uroce_rdma_id *own = uroce_rdma_id(listener);
	struct ibv_qp_init_attr attr = own->qp_attr;
	struct rdma_cm_event *event;
	int error;

	if (!own->synchronous)
		return uroce_fail(EINVAL,
				  "the listener has an event channel: take requests from there");
	error = uroce_rdma_get_cm_event(listener->channel, &event);
	if (error != 0)
		return error;
	if (event->event != RDMA_CM_EVENT_CONNECT_REQUEST) {
		uroce_rdma_ack_cm_event(event);
		return uroce_fail(EINVAL, "the id is not listening");
	}
	*id = event->id;
	(*id)->event = event;
	if (own->has_qp_attr && (error = uroce_rdma_create_qp(*id, listener->pd, &attr)) != 0)
		uroce_rdma_destroy_id(*id);
	return error;
}
