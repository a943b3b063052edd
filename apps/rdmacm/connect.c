/* SPDX-License-Identifier: BSD-3-Clause */

/* Listening, connecting and parting. */
#include <rdma/rdma_verbs.h>

#include "cma.h"

#define MOST_RETRIES 7

int
rdma_listen(struct rdma_cm_id *id, int backlog)
{
	if (!CMA_ID(id)->bound && rdma_bind_addr(id, (struct sockaddr *)&(struct sockaddr_in){
							     .sin_family = AF_INET}) != 0)
		return -1;
	return cma_result(cma_call(CMA_ID(id), UROCE_CM_DO_LISTEN, UROCE_MAX(backlog, 0), NULL));
}

static void
set_private_data(struct uroce_cm_params *params, const void *data, uint8_t len)
{
	/* The device refuses a length that its message has no room for. */
	params->private_len = data != NULL ? len : 0;
	if (data != NULL)
		memcpy(params->private_data, data, UROCE_MIN(len, sizeof(params->private_data)));
}

/* `most` is what "as many as possible" comes to. */
static int
read_depth(uint8_t asked, uint32_t most, uint32_t *depth)
{
	*depth = asked == RDMA_MAX_RESP_RES ? UROCE_MIN(most, UROCE_MAX_RD_ATOMIC) : asked;
	return *depth <= UROCE_MAX_RD_ATOMIC
		       ? 0
		       : uroce_fail(EINVAL, "a depth of %u is above the limit of %d", asked,
				    UROCE_MAX_RD_ATOMIC);
}

static int
make_offer(struct cma_id *id, const struct rdma_conn_param *given)
{
	static const struct rdma_conn_param usual = {.responder_resources = RDMA_MAX_RESP_RES,
						     .initiator_depth = RDMA_MAX_INIT_DEPTH,
						     .retry_count = MOST_RETRIES,
						     .rnr_retry_count = MOST_RETRIES};
	const struct rdma_conn_param *param = given != NULL ? given : &usual;
	uint32_t most = uroce_user_context(id->device)->port.max_rd_atomic;
	struct uroce_cm_params *params = &id->route.params;
	const struct ibv_qp *qp = id->cm.qp;

	set_private_data(params, param->private_data, param->private_data_len);
	params->qpn = qp != NULL ? qp->qp_num : param->qp_num;
	params->srq = qp != NULL ? qp->srq != NULL : param->srq != 0;
	params->qkey = id->cm.ps == RDMA_PS_UDP ? RDMA_UDP_QKEY : 0;
	params->transport_type = id->cm.qp_type == IBV_QPT_UC;
	params->flow_control = param->flow_control != 0;
	params->retry_count = UROCE_MIN(param->retry_count, MOST_RETRIES);
	params->rnr_retry_count = UROCE_MIN(param->rnr_retry_count, MOST_RETRIES);
	if (read_depth(param->responder_resources, id->passive ? id->peer.initiator_depth : most,
		       &params->responder_resources) != 0 ||
	    read_depth(param->initiator_depth, id->passive ? id->peer.responder_resources : most,
		       &params->initiator_depth) != 0)
		return EINVAL;
	/* The client gives both of the REP's depths to its QP, which may not be able to take more.
	 */
	if (id->passive) {
		params->responder_resources =
			UROCE_MIN(params->responder_resources, id->peer.initiator_depth);
		params->initiator_depth =
			UROCE_MIN(params->initiator_depth, id->peer.responder_resources);
	}
	return 0;
}

int
rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
	struct cma_id *own = CMA_ID(id);
	int error = !cma_is_resolved(own) ? uroce_fail(EINVAL, "the route has not been resolved")
					  : make_offer(own, conn_param);

	if (error == 0)
		error = cma_call(own, UROCE_CM_DO_CONNECT, 0, NULL);
	return cma_result(error != 0 ? error : cma_complete(own));
}

int
rdma_accept(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
	struct cma_id *own = CMA_ID(id);
	int error = own->passive ? make_offer(own, conn_param)
				 : uroce_fail(EINVAL, "the id is not a request's");

	/* The client may send as soon as it has the REP. */
	if (error == 0 && (error = cma_advance_qp(own, IBV_QPS_RTS)) == 0)
		error = cma_call(own, UROCE_CM_DO_ACCEPT, 0, NULL);
	if (error != 0 || id->ps != RDMA_PS_UDP)
		return cma_result(error != 0 ? error : cma_complete(own));
	/* No event follows, and the request's holds the listener. */
	if (id->event != NULL)
		rdma_ack_cm_event(id->event);
	id->event = NULL;
	return 0;
}

int
rdma_reject(struct rdma_cm_id *id, const void *private_data, uint8_t private_data_len)
{
	set_private_data(&CMA_ID(id)->route.params, private_data, private_data_len);
	return cma_result(cma_call(CMA_ID(id), UROCE_CM_DO_REJECT, 0, NULL));
}

int
rdma_establish(struct rdma_cm_id *id)
{
	return cma_result(
		id->qp != NULL
			? uroce_fail(EINVAL,
				     "an id with a QP of its own is established by its event")
			: cma_call(CMA_ID(id), UROCE_CM_DO_ESTABLISH, 0, NULL));
}

int
rdma_notify(struct rdma_cm_id *id, enum ibv_event_type event)
{
	return cma_result(event != IBV_EVENT_COMM_EST
				  ? uroce_fail(EINVAL, "only IBV_EVENT_COMM_EST can be told")
				  : cma_call(CMA_ID(id), UROCE_CM_DO_ESTABLISH, 0, NULL));
}

int
rdma_disconnect(struct rdma_cm_id *id)
{
	struct cma_id *own = CMA_ID(id);
	bool heard = id->event != NULL && id->event->event == RDMA_CM_EVENT_DISCONNECTED;
	int error;

	cma_fail_qp(own);
	error = cma_call(own, UROCE_CM_DO_DISCONNECT, 0, NULL);
	return cma_result(error != 0 || heard ? error : cma_complete(own));
}

int
rdma_get_request(struct rdma_cm_id *listen, struct rdma_cm_id **id)
{
	struct cma_id *listener = CMA_ID(listen);
	struct ibv_qp_init_attr attr = listener->qp_attr;
	struct rdma_cm_event *event;
	int error;

	if (!listener->synchronous)
		return cma_result(uroce_fail(
			EINVAL, "the listener has an event channel: take requests from there"));
	if (rdma_get_cm_event(listen->channel, &event) != 0)
		return -1;
	if (event->event != RDMA_CM_EVENT_CONNECT_REQUEST) {
		rdma_ack_cm_event(event);
		return cma_result(uroce_fail(EINVAL, "the id is not listening"));
	}
	*id = event->id;
	(*id)->event = event;
	if (!listener->has_qp_attr || rdma_create_qp(*id, listen->pd, &attr) == 0)
		return 0;
	error = errno;
	rdma_destroy_id(*id);
	return cma_result(error);
}

static int
prepare_endpoint(struct rdma_cm_id *id, struct rdma_addrinfo *res, struct ibv_pd *pd,
		 struct ibv_qp_init_attr *attr)
{
	if (attr != NULL)
		attr->qp_type = res->ai_qp_type;
	if (!(res->ai_flags & RAI_PASSIVE)) {
		if (rdma_resolve_addr(id, res->ai_src_addr, res->ai_dst_addr, 0) != 0 ||
		    rdma_resolve_route(id, 0) != 0)
			return -1;
		return attr != NULL ? rdma_create_qp(id, pd, attr) : 0;
	}
	if (pd != NULL)
		id->pd = pd;
	CMA_ID(id)->has_qp_attr = attr != NULL;
	if (attr != NULL)
		CMA_ID(id)->qp_attr = *attr;
	return rdma_bind_addr(id, res->ai_src_addr);
}

int
rdma_create_ep(struct rdma_cm_id **id, struct rdma_addrinfo *res, struct ibv_pd *pd,
	       struct ibv_qp_init_attr *qp_init_attr)
{
	int error;

	if (rdma_create_id(NULL, id, NULL, res->ai_port_space) != 0)
		return -1;
	(*id)->qp_type = res->ai_qp_type;
	if (prepare_endpoint(*id, res, pd, qp_init_attr) == 0)
		return 0;
	error = errno;
	rdma_destroy_ep(*id);
	errno = error;
	return -1;
}

void
rdma_destroy_ep(struct rdma_cm_id *id)
{
	rdma_destroy_qp(id);
	rdma_destroy_srq(id);
	rdma_destroy_id(id);
}
