/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The blocking connections of uroce.h. The id lasts only for the call, and the QP keeps its handle.
 * The id is never given the QP, so a rejection leaves the QP fit for another try.
 */
#include <poll.h>

#include "verbs/clock.h"
#include "verbs/cma.h"

#define FOR_EVER (-1)
#define ANY_ID 0
/* Once a request has been accepted, its RTU is awaited for at least this long. */
#define MIN_RTU_TIMEOUT_MS 2000

struct uroce_listener {
	struct ibv_comp_channel *channel;
	struct uroce_cma_id id;
};

static int64_t
clock_ms(void)
{
	return (int64_t)(uroce_monotonic_ns() / UROCE_MS);
}

/* Waits for an event of the id `handle`, and drops any others. It keeps the engine running. */
static int
wait_for_event(struct ibv_comp_channel *channel, uint32_t handle, int timeout_ms,
	       struct uroce_event *event)
{
	int64_t deadline_ms = clock_ms() + timeout_ms;

	do {
		int ready = poll(&(struct pollfd){channel->fd, POLLIN, 0}, 1,
				 uroce_poll_engine(channel->context) ? 0 : 1);
		int error = ready < 0 ? errno : EAGAIN;

		if (ready > 0)
			error = uroce_events_poll(uroce_user_channel(channel)->events, event);
		if (error != 0 && error != EAGAIN)
			return uroce_fail(error, "the wait for a connection was cut short");
		if (error == 0 && (handle == ANY_ID || event->cookie == handle))
			return 0;
	} while (timeout_ms < 0 || clock_ms() <= deadline_ms);
	return uroce_fail(ETIMEDOUT, "nobody connected in %d ms", timeout_ms);
}

/* Waits for the id's next event, and turns any other than `wanted` into an errno. */
static int
expect_event(struct uroce_cma_id *id, enum rdma_cm_event_type wanted, int timeout_ms)
{
	struct ibv_comp_channel *channel = uroce_user_context(id->context)->cm_channel;
	const struct uroce_cm_address *peer = &id->route.remote;
	struct uroce_event raw = {0};
	struct uroce_cma_event event;
	int error = wait_for_event(channel, id->handle, timeout_ms, &raw);

	if (error != 0 || (error = uroce_cma_process_event(id, &raw, &event)) != 0 ||
	    event.cm.event == wanted)
		return error;
	if (event.cm.event != RDMA_CM_EVENT_REJECTED)
		return uroce_fail(ETIMEDOUT, "%s does not answer", uroce_gid_text(&peer->gid).text);
	if (event.cm.status == UROCE_REJ_INVALID_SERVICE_ID || event.cm.status == -ECONNREFUSED)
		return uroce_fail(ECONNREFUSED, "nothing listens on port %u of %s", peer->port,
				  uroce_gid_text(&peer->gid).text);
	return uroce_fail(ECONNREFUSED, "%s refused the connection, with reason %d",
			  uroce_gid_text(&peer->gid).text, event.cm.status);
}

/* The one channel of the context's connections. NULL, with a reason, if the QP cannot have one. */
static struct ibv_comp_channel *
channel_for(struct ibv_qp *qp)
{
	struct uroce_user_context *context = uroce_user_context(qp->context);

	if (qp->qp_type != IBV_QPT_RC || qp->state > IBV_QPS_INIT ||
	    uroce_user_qp(qp)->cm_handle != 0)
		return uroce_fail_null(
			EINVAL, "a connection needs an RC QP in RESET or INIT that has had none");
	if (context->cm_channel == NULL)
		context->cm_channel = uroce_create_cm_channel(qp->context);
	return context->cm_channel;
}

static struct rdma_conn_param
param_for(const struct ibv_qp *qp)
{
	return (struct rdma_conn_param){.responder_resources = UROCE_DEFAULT_RD_ATOMIC,
					.initiator_depth = UROCE_DEFAULT_RD_ATOMIC,
					.retry_count = UROCE_DEFAULT_RETRIES.retry_cnt,
					.rnr_retry_count = UROCE_DEFAULT_RETRIES.rnr_retry,
					.qp_num = qp->qp_num};
}

/*
 * uroce.h promises a QP like that of uroce_connect_qp(), whatever the peer has asked for. So the
 * retries and the path's marking are not the negotiated ones, and the QP serves as many READs as
 * it may send.
 */
static int
move_to_rts(const struct uroce_cma_id *id, struct ibv_qp *qp)
{
	struct uroce_qp_setup setup;

	/* There the device moves it on from INIT. */
	if (uroce_is_iwarp(qp->context))
		return uroce_modify_qp(
			qp,
			&(struct ibv_qp_attr){IBV_QPS_INIT, .qp_access_flags = UROCE_ACCESS_REMOTE},
			IBV_QP_STATE | IBV_QP_ACCESS_FLAGS);
	if (uroce_cma_qp_setup(id, IBV_QPS_RTS, &setup) != 0)
		return EINVAL;
	setup.retries = UROCE_DEFAULT_RETRIES;
	setup.path.sl = 0;
	setup.path.grh = (struct ibv_global_route){.dgid = id->route.remote.gid,
						   .sgid_index = id->route.gid_index};
	setup.initiator_depth = UROCE_MIN(setup.initiator_depth, UROCE_DEFAULT_RD_ATOMIC);
	setup.responder_resources =
		UROCE_MIN(UROCE_MAX(setup.responder_resources, setup.initiator_depth),
			  UROCE_DEFAULT_RD_ATOMIC);
	return uroce_qp_setup_apply(&setup, qp, IBV_QPS_INIT, IBV_QPS_RTS, uroce_modify_qp);
}

int
uroce_connect(struct ibv_qp *qp, const char *address, uint16_t port)
{
	struct ibv_comp_channel *channel = channel_for(qp);
	enum rdma_cm_event_type answer = uroce_is_iwarp(qp->context)
						 ? RDMA_CM_EVENT_ESTABLISHED
						 : RDMA_CM_EVENT_CONNECT_RESPONSE;
	struct rdma_conn_param param = param_for(qp);
	struct uroce_cma_id id;
	int error;

	if (channel == NULL || uroce_cma_create_id(&id, channel, RDMA_PS_TCP) != 0)
		return errno;
	uroce_user_qp(qp)->cm_handle = id.handle;
	if ((error = uroce_cma_set_destination(&id, address, port)) == 0 &&
	    (!uroce_is_iwarp(qp->context) || (error = move_to_rts(&id, qp)) == 0) &&
	    (error = uroce_cma_connect(&id, &param)) == 0 &&
	    (error = expect_event(&id, answer, FOR_EVER)) == 0 &&
	    (error = move_to_rts(&id, qp)) == 0)
		error = uroce_cma_establish(&id);
	if (error != 0)
		uroce_qp_disconnect(qp);
	return errno = error;
}

struct uroce_listener *
uroce_listen(struct ibv_context *context, uint16_t port)
{
	struct uroce_listener *listener = calloc(1, sizeof(*listener));
	int error;

	if (listener == NULL)
		return uroce_fail_null(ENOMEM, "no memory for a listener");
	listener->channel = port != 0 ? uroce_create_cm_channel(context)
				      : uroce_fail_null(EINVAL, "a listener needs a port");
	if (listener->channel != NULL &&
	    uroce_cma_create_id(&listener->id, listener->channel, RDMA_PS_TCP) == 0 &&
	    uroce_cma_bind_port(&listener->id, port) == 0 &&
	    uroce_cma_listen(&listener->id, 0) == 0)
		return listener;
	error = errno;
	uroce_close_listener(listener);
	errno = error;
	return NULL;
}

void
uroce_close_listener(struct uroce_listener *listener)
{
	if (listener->channel != NULL)
		uroce_destroy_comp_channel(listener->channel);
	free(listener);
}

static int
get_request(struct uroce_listener *listener, int timeout_ms, struct uroce_cma_id *id)
{
	struct uroce_event raw = {0};
	struct uroce_cma_event event;
	int error;

	do
		error = wait_for_event(listener->channel, ANY_ID, timeout_ms, &raw);
	while (error == 0 && raw.type != UROCE_CM_CONNECT_REQUEST);
	return error != 0 ? error : uroce_cma_take_request(id, &listener->id, &raw, &event);
}

int
uroce_accept(struct uroce_listener *listener, struct ibv_qp *qp, int timeout_ms)
{
	struct ibv_comp_channel *channel =
		qp->context == listener->channel->context
			? channel_for(qp)
			: uroce_fail_null(EINVAL, "the QP is not of the listener's context");
	int rtu_timeout_ms = timeout_ms < 0 ? FOR_EVER : UROCE_MAX(timeout_ms, MIN_RTU_TIMEOUT_MS);
	struct rdma_conn_param param = param_for(qp);
	struct uroce_cma_id id;
	int error;

	if (channel == NULL)
		return errno;
	if ((error = get_request(listener, timeout_ms, &id)) != 0)
		return errno = error;
	uroce_user_qp(qp)->cm_handle = id.handle;
	/* The id leaves the listener's channel, so that the connection can outlive the listener. */
	if ((error = uroce_cma_migrate_id(&id, listener->channel, channel)) == 0 &&
	    (error = move_to_rts(&id, qp)) == 0 && (error = uroce_cma_accept(&id, &param)) == 0)
		error = expect_event(&id, RDMA_CM_EVENT_ESTABLISHED, rtu_timeout_ms);
	if (error != 0)
		uroce_qp_disconnect(qp);
	return errno = error;
}

void
uroce_qp_disconnect(struct ibv_qp *qp)
{
	struct ibv_comp_channel *channel = uroce_user_context(qp->context)->cm_channel;
	uint32_t *handle = &uroce_user_qp(qp)->cm_handle;

	if (*handle != 0)
		uroce_cma_destroy_handle(qp->context, *handle, uroce_user_channel(channel)->events);
	*handle = 0;
}
