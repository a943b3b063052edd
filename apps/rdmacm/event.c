/* SPDX-License-Identifier: BSD-3-Clause */

/* Events. The queue says which id and what happened; the rest is asked of the daemon. */
#include "cma.h"

static_assert((int)UROCE_CM_CONNECT_REQUEST == (int)RDMA_CM_EVENT_CONNECT_REQUEST &&
		      (int)UROCE_CM_TIMEWAIT_EXIT == (int)RDMA_CM_EVENT_TIMEWAIT_EXIT,
	      "the daemon's events are librdmacm's");

struct cma_event {
	struct rdma_cm_event cm;
	struct cma_id *held; /* a request's is the listener; NULL for a device's removal */
	uint8_t private_data[UROCE_CM_MAX_PRIVATE];
};

/* The depths are given as they apply to this end. */
static void
describe_offer(struct cma_event *event, const struct uroce_cm_params *params)
{
	const struct cma_id *id = CMA_ID(event->cm.id);

	memcpy(event->private_data, params->private_data, sizeof(event->private_data));
	if (id->cm.ps == RDMA_PS_UDP)
		event->cm.param.ud = (struct rdma_ud_param){
			event->private_data, params->private_len,
			cma_way_to(id, &id->route.remote.gid), params->qpn, params->qkey};
	else
		event->cm.param.conn = (struct rdma_conn_param){
			event->private_data,	     params->private_len,  params->initiator_depth,
			params->responder_resources, params->flow_control, params->retry_count,
			params->rnr_retry_count,     params->srq,	   params->qpn};
}

static bool
take_request(struct cma_event *event, uint32_t handle, struct ibv_context *device)
{
	struct cma_id stranger = {.handle = handle, .device = device}, *id;
	struct uroce_reply reply;

	if (cma_call(&stranger, UROCE_CM_DO_QUERY, 0, &reply) != 0)
		return false;
	event->held = cma_hold(device, reply.cm.listener);
	if (event->held == NULL) {
		cma_call(&stranger, UROCE_CM_DO_DESTROY, 0, NULL);
		return false;
	}
	id = cma_adopt(event->held, handle);
	if (id == NULL || (event->held->synchronous && rdma_migrate_id(&id->cm, NULL) != 0)) {
		if (id != NULL)
			rdma_destroy_id(&id->cm);
		cma_release(event->held);
		return false;
	}
	id->peer = reply.cm.params;
	reply.cm.params.psn = id->route.params.psn;
	reply.cm.params.responder_resources = id->peer.initiator_depth;
	reply.cm.params.initiator_depth = id->peer.responder_resources;
	id->route = reply.cm;
	id->bound = id->passive = id->has_peer = true;
	if (id->peer.transport_type)
		id->cm.qp_type = IBV_QPT_UC;
	cma_publish_route(id);
	event->cm.id = &id->cm;
	event->cm.listen_id = &event->held->cm;
	describe_offer(event, &id->peer);
	return true;
}

/* With a QP of its own, an id is connected here, and its program sees only the outcome. */
static void
on_response(struct cma_id *id, struct rdma_cm_event *event)
{
	int error;

	if (id->cm.qp == NULL)
		return;
	error = cma_advance_qp(id, IBV_QPS_RTS);
	if (error == 0)
		error = cma_call(id, UROCE_CM_DO_ESTABLISH, 0, NULL);
	if (error != 0) {
		rdma_reject(&id->cm, NULL, 0);
		cma_fail_qp(id);
	}
	event->event = error == 0 ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_CONNECT_ERROR;
	event->status = -error;
}

static void
describe(struct cma_event *event, struct cma_id *id, int status)
{
	enum rdma_cm_event_type type = event->cm.event;
	struct uroce_reply reply;

	event->cm.id = &id->cm;
	if (type == RDMA_CM_EVENT_ADDR_RESOLVED || type == RDMA_CM_EVENT_ADDR_ERROR)
		cma_finish_resolving(id, event->cm.status = status);
	if (type == RDMA_CM_EVENT_MULTICAST_JOIN)
		cma_announce_group(id, &event->cm);
	if (type < RDMA_CM_EVENT_CONNECT_RESPONSE || type > RDMA_CM_EVENT_ESTABLISHED ||
	    (type == RDMA_CM_EVENT_ESTABLISHED && id->passive) ||
	    cma_call(id, UROCE_CM_DO_QUERY, 0, &reply) != 0)
		return;

	describe_offer(event, &reply.cm.params);
	if (type == RDMA_CM_EVENT_CONNECT_RESPONSE) {
		id->peer = reply.cm.params;
		id->has_peer = true;
		on_response(id, &event->cm);
	} else if (type != RDMA_CM_EVENT_ESTABLISHED) {
		event->cm.status = reply.cm.status;
		if (type == RDMA_CM_EVENT_REJECTED) {
			memcpy(event->private_data, reply.cm.reject_data,
			       sizeof(reply.cm.reject_data));
			event->cm.param.conn.private_data_len = sizeof(reply.cm.reject_data);
			cma_fail_qp(id);
		}
	}
}

static bool
accept_event(void *arg, const struct uroce_event *raised)
{
	const struct cma_taking *taking = arg;
	struct cma_event *found = taking->arg;

	*found = (struct cma_event){.cm.event = raised->type};
	if (raised->type == RDMA_CM_EVENT_CONNECT_REQUEST)
		return take_request(found, raised->cookie, taking->device);
	found->held = cma_hold(taking->device, raised->cookie);
	if (found->held != NULL)
		describe(found, found->held, raised->status);
	return found->held != NULL;
}

int
rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
	struct cma_event *found = malloc(sizeof(*found));
	struct cma_id *removed;
	int error;

	if (found == NULL) {
		cma_result(uroce_fail(ENOMEM, "no memory for an event"));
		return -1;
	}
	pthread_cleanup_push(free, found);
	error = cma_channel_take(channel, accept_event, found, &removed);
	pthread_cleanup_pop(error != 0);
	if (error == EAGAIN || error == EINTR)
		return errno = error, -1;
	if (error != 0)
		return cma_result(error);
	/* Programs answer this one by destroying the id, some of them before they acknowledge it.
	 */
	if (removed != NULL)
		*found = (struct cma_event){{&removed->cm, .event = RDMA_CM_EVENT_DEVICE_REMOVAL}};
	*event = &found->cm;
	return 0;
}

int
rdma_ack_cm_event(struct rdma_cm_event *event)
{
	if (((struct cma_event *)event)->held != NULL)
		cma_release(((struct cma_event *)event)->held);
	free(event);
	return 0;
}

int
cma_complete(struct cma_id *id)
{
	struct rdma_cm_event **event = &id->cm.event;

	if (!id->synchronous)
		return 0;
	if (*event != NULL)
		rdma_ack_cm_event(*event);
	*event = NULL;
	if (rdma_get_cm_event(id->cm.channel, event) != 0)
		return errno;
	if ((*event)->event == RDMA_CM_EVENT_DEVICE_REMOVAL)
		return uroce_fail(ENODEV, "the connection to the daemon is lost");
	return (*event)->status <= 0 ? -(*event)->status : ECONNREFUSED;
}

const char *
rdma_event_str(enum rdma_cm_event_type event)
{
#define NAMED(name) [RDMA_CM_EVENT_##name] = "RDMA_CM_EVENT_" #name
	static const char *const names[] = {
		NAMED(ADDR_RESOLVED),  NAMED(ADDR_ERROR),      NAMED(ROUTE_RESOLVED),
		NAMED(ROUTE_ERROR),    NAMED(CONNECT_REQUEST), NAMED(CONNECT_RESPONSE),
		NAMED(CONNECT_ERROR),  NAMED(UNREACHABLE),     NAMED(REJECTED),
		NAMED(ESTABLISHED),    NAMED(DISCONNECTED),    NAMED(DEVICE_REMOVAL),
		NAMED(MULTICAST_JOIN), NAMED(MULTICAST_ERROR), NAMED(ADDR_CHANGE),
		NAMED(TIMEWAIT_EXIT),
	};
#undef NAMED

	return (unsigned int)event < UROCE_DIM(names) ? names[event] : "unknown event";
}
