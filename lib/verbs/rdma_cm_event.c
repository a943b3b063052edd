/* SPDX-License-Identifier: BSD-3-Clause */

/* Taking and acknowledging events, which a synchronous id does for itself after each step. */
#include "verbs/rdma_cm_pvt.h"

/* Runs under the queue's lock. An event whose id has been destroyed is passed over. */
static bool
process_event(void *arg, const struct uroce_event *raw)
{
	struct uroce_rdma_event *event = arg;
	bool is_request = raw->type == RDMA_CM_EVENT_CONNECT_REQUEST;

	event->held = uroce_rdma_hold_id(event->context, is_request ? raw->listener : raw->cookie);
	if (event->held == NULL) {
		if (is_request)
			uroce_cma_destroy_handle(event->context, raw->cookie, NULL);
		return false;
	}
	if (!is_request) {
		uroce_cma_process_event(&event->held->cma, raw, &event->cma);
	} else if (!uroce_rdma_take_request(event->held, raw, &event->cma)) {
		uroce_rdma_release_id(event->held);
		return false;
	}
	return true;
}

int
uroce_rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
	struct uroce_rdma_event *own = calloc(1, sizeof(*own));
	int error;

	if (own == NULL)
		return uroce_fail(ENOMEM, "no memory for an event");
	pthread_cleanup_push(free, own);
	error = uroce_rdma_channel_take(channel, process_event, own);
	if (error == 0)
		*event = &own->cma.cm;
	pthread_cleanup_pop(error != 0);
	return error;
}

void
uroce_rdma_ack_cm_event(struct rdma_cm_event *event)
{
	struct uroce_rdma_event *own = UROCE_CONTAINER_OF(event, struct uroce_rdma_event, cma.cm);

	if (own->held != NULL)
		uroce_rdma_release_id(own->held);
	free(own);
}

void
uroce_rdma_ack_own_event(struct rdma_cm_id *id)
{
	if (id->event != NULL)
		uroce_rdma_ack_cm_event(id->event);
	id->event = NULL;
}

int
uroce_rdma_complete(struct rdma_cm_id *id, int error)
{
	if (error != 0 || !uroce_rdma_id(id)->synchronous)
		return error;
	uroce_rdma_ack_own_event(id);
	error = uroce_rdma_get_cm_event(id->channel, &id->event);
	if (error != 0)
		return error;
	if (id->event->event == RDMA_CM_EVENT_DEVICE_REMOVAL)
		return uroce_fail(ENODEV, UROCE_REASON_DAEMON_LOST);
	/* A status is a negative errno, or the positive reason of a rejection. */
	return id->event->status <= 0 && id->event->event != RDMA_CM_EVENT_REJECTED
		       ? -id->event->status
		       : ECONNREFUSED;
}

int
uroce_rdma_accept(struct rdma_cm_id *id, const struct rdma_conn_param *param)
{
	int error = uroce_cma_accept(uroce_cma_id(id), param);

	if (error != 0 || id->ps != RDMA_PS_UDP)
		return uroce_rdma_complete(id, error);
	/* No event follows a SIDR_REP to replace the request's, which holds the listener. */
	uroce_rdma_ack_own_event(id);
	return 0;
}

int
uroce_rdma_disconnect(struct rdma_cm_id *id)
{
	bool has_ended = id->event != NULL && id->event->event == RDMA_CM_EVENT_DISCONNECTED;
	int error = uroce_cma_disconnect(uroce_cma_id(id));

	return has_ended ? error : uroce_rdma_complete(id, error);
}
