/* SPDX-License-Identifier: BSD-3-Clause */

/* An event in a channel has only a type, an id and a status. The device is asked for the rest. */
#include "verbs/cma_pvt.h"

static_assert((int)UROCE_CM_CONNECT_REQUEST == (int)RDMA_CM_EVENT_CONNECT_REQUEST &&
		      (int)UROCE_CM_TIMEWAIT_EXIT == (int)RDMA_CM_EVENT_TIMEWAIT_EXIT,
	      "the device's events are librdmacm's");

/* The depths are swapped, so that they are given as they apply to this end. */
static void
describe_params(struct uroce_cma_event *event, const struct uroce_cma_id *id,
		const struct uroce_cm_params *theirs)
{
	memcpy(event->private_data, theirs->private_data, sizeof(event->private_data));
	if (id->cm.ps == RDMA_PS_UDP)
		event->cm.param.ud = (struct rdma_ud_param){
			.private_data = event->private_data,
			.private_data_len = theirs->private_len,
			.ah_attr = uroce_cma_ah_attr(id, &id->route.remote.gid),
			.qp_num = theirs->qpn,
			.qkey = theirs->qkey,
		};
	else
		event->cm.param.conn = (struct rdma_conn_param){
			.private_data = event->private_data,
			.private_data_len = theirs->private_len,
			.responder_resources = theirs->initiator_depth,
			.initiator_depth = theirs->responder_resources,
			.flow_control = theirs->flow_control,
			.retry_count = theirs->retry_count,
			.rnr_retry_count = theirs->rnr_retry_count,
			.srq = theirs->srq,
			.qp_num = theirs->qpn,
		};
}

int
uroce_cma_take_request(struct uroce_cma_id *id, struct uroce_cma_id *listener,
		       const struct uroce_event *raw, struct uroce_cma_event *event)
{
	struct uroce_cm_info request;
	int error = uroce_cma_init(id, listener->context, listener->cm.ps);

	id->handle = raw->cookie;
	if (error != 0 || (error = uroce_cma_call(id, UROCE_CM_DO_QUERY, 0, &request)) != 0) {
		uroce_cma_destroy_id(id, NULL);
		return error;
	}
	id->peer = request.params;
	/* Until the program accepts with parameters of its own, ours mirror the REQ's. */
	request.params.psn = id->route.params.psn;
	request.params.responder_resources = id->peer.initiator_depth;
	request.params.initiator_depth = id->peer.responder_resources;
	request.params.ece_vendor = request.params.ece_options = 0;
	id->route = request;
	id->bound = id->passive = id->has_peer = true;
	id->default_pd = listener->default_pd;
	id->cm.context = listener->cm.context;
	id->cm.qp_type = id->peer.transport_type == UROCE_CM_UC ? IBV_QPT_UC : listener->cm.qp_type;
	if (uroce_cm_is_xrc(&id->peer))
		id->cm.qp_type = IBV_QPT_XRC_RECV;
	uroce_cma_publish_route(id);
	event->cm = (struct rdma_cm_event){&id->cm, &listener->cm, RDMA_CM_EVENT_CONNECT_REQUEST};
	describe_params(event, id, &id->peer);
	return 0;
}

/* An id with a QP finishes the connection here, and its program sees only the outcome. */
static void
finish_connecting(struct uroce_cma_id *id, struct rdma_cm_event *event)
{
	int error = uroce_cma_advance_qp(id, IBV_QPS_RTS);

	if (error == 0)
		error = uroce_cma_call(id, UROCE_CM_DO_ESTABLISH, 0, NULL);
	if (error != 0) {
		uroce_cma_reject(id, NULL, 0);
		uroce_cma_flush_qp(id);
	}
	event->event = error == 0 ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_CONNECT_ERROR;
	event->status = -error;
}

/* For the events that tell how a REQ, REP or SIDR_REQ of ours has fared. */
static int
process_outcome(struct uroce_cma_id *id, struct uroce_cma_event *event)
{
	enum rdma_cm_event_type type = event->cm.event;
	struct uroce_cm_info info;
	int error = uroce_cma_call(id, UROCE_CM_DO_QUERY, 0, &info);

	if (error != 0)
		return error;
	describe_params(event, id, &info.params);
	if (type == RDMA_CM_EVENT_CONNECT_RESPONSE) {
		id->peer = info.params;
		id->has_peer = true;
		if (id->cm.qp != NULL)
			finish_connecting(id, &event->cm);
	} else if (type != RDMA_CM_EVENT_ESTABLISHED) {
		event->cm.status = info.status;
	}
	if (type == RDMA_CM_EVENT_REJECTED && !uroce_is_iwarp(id->context)) {
		memcpy(event->private_data, info.reject_data, sizeof(info.reject_data));
		event->cm.param.conn.private_data_len = sizeof(info.reject_data);
	}
	if (type == RDMA_CM_EVENT_REJECTED)
		uroce_cma_flush_qp(id);
	return 0;
}

int
uroce_cma_process_event(struct uroce_cma_id *id, const struct uroce_event *raw,
			struct uroce_cma_event *event)
{
	event->cm = (struct rdma_cm_event){.id = &id->cm, .event = raw->type};
	switch (event->cm.event) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
	case RDMA_CM_EVENT_ADDR_ERROR:
		event->cm.status = raw->status;
		uroce_cma_finish_resolving(id, raw->status);
		return 0;
	case RDMA_CM_EVENT_MULTICAST_JOIN:
		uroce_cma_finish_join(id, &event->cm);
		return 0;
	case RDMA_CM_EVENT_ESTABLISHED:
		/* On the active side it reports a SIDR_REP or an MPA reply, with parameters. */
		return id->passive ? 0 : process_outcome(id, event);
	case RDMA_CM_EVENT_CONNECT_RESPONSE:
	case RDMA_CM_EVENT_CONNECT_ERROR:
	case RDMA_CM_EVENT_UNREACHABLE:
	case RDMA_CM_EVENT_REJECTED:
		return process_outcome(id, event);
	default:
		return 0;
	}
}
