/* SPDX-License-Identifier: BSD-3-Clause */

/* Connecting an RC QP by address and port, through the connection manager. */
#include <poll.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

#include "verbs/objects.h"

#define SPACE_TCP 0x0106 /* RDMA_PS_TCP */
#define FOR_EVER (-1)
#define LEAST_TO_FINISH_MS 2000

struct uroce_listener {
	struct ibv_comp_channel *channel;
	uint32_t handle;
};

int
uroce_cm_act(struct ibv_comp_channel *channel, uint32_t handle, enum uroce_cm_action action,
	     struct uroce_cm_info *info)
{
	struct uroce_command command = {.op = UROCE_CMD_CM,
					.handle = handle,
					.cm = {action, uroce_user_channel(channel)->base.handle}};
	struct uroce_reply reply;
	int error;

	if (info != NULL)
		command.cm.info = *info;
	error = uroce_call(channel->context, &command, &reply);
	if (error == 0 && info != NULL)
		*info = reply.cm;
	if (error == 0 && action == UROCE_CM_DO_DESTROY)
		uroce_events_purge(uroce_user_channel(channel)->events, handle);
	return error;
}

int
uroce_cm_migrate(struct ibv_comp_channel *from, struct ibv_comp_channel *to, uint32_t handle)
{
	struct uroce_command command = {
		.op = UROCE_CMD_CM,
		.handle = handle,
		.cm = {UROCE_CM_DO_MIGRATE, UROCE_HANDLE_IN(from->context, channel, to)}};

	return uroce_events_migrate(uroce_user_channel(from)->events,
				    uroce_user_channel(to)->events, &command);
}

int
uroce_cm_open(struct ibv_comp_channel *channel, uint32_t space, uint16_t port, uint32_t *handle)
{
	struct uroce_command command = {
		.op = UROCE_CMD_CM,
		.cm = {UROCE_CM_DO_CREATE, uroce_user_channel(channel)->base.handle, space}};
	struct uroce_reply reply;
	int error = uroce_call(channel->context, &command, &reply);

	if (error != 0)
		return error;
	*handle = reply.handle;
	return uroce_cm_act(channel, *handle, UROCE_CM_DO_BIND,
			    &(struct uroce_cm_info){.local.port = port});
}

static int64_t
clock_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * INT64_C(1000) + now.tv_nsec / 1000000;
}

/* Waits for an event of that id, or with `handle` 0 of any, and keeps the engine running. */
static int
await(struct ibv_comp_channel *channel, uint32_t handle, int timeout_ms, struct uroce_event *event)
{
	struct uroce_backend *device = uroce_user_context(channel->context)->backend;
	int64_t give_up_ms = clock_ms() + timeout_ms;

	do {
		int ready =
			poll(&(struct pollfd){channel->fd, POLLIN, 0}, 1,
			     device->poll_engine != NULL && device->poll_engine(device) ? 0 : 1);
		int error = ready < 0 ? errno
			    : ready > 0
				    ? uroce_events_poll(uroce_user_channel(channel)->events, event)
				    : EAGAIN;

		if (error != 0 && error != EAGAIN)
			return uroce_fail(error, "the wait for a connection was cut short");
		if (error == 0 && (handle == 0 || event->cookie == handle))
			return 0;
	} while (timeout_ms < 0 || clock_ms() <= give_up_ms);
	return uroce_fail(ETIMEDOUT, "nobody connected in %d ms", timeout_ms);
}

/* The channel of the context's connections. NULL, with a reason, if the QP cannot be given one. */
static struct ibv_comp_channel *
channel_for(struct ibv_qp *qp)
{
	struct uroce_user_context *context = uroce_user_context(qp->context);

	if (qp->qp_type != IBV_QPT_RC || qp->state > IBV_QPS_INIT ||
	    uroce_user_qp(qp)->connection != 0)
		return uroce_fail_null(
			EINVAL, "a connection needs an RC QP in RESET or INIT that has had none");
	if (context->connections == NULL)
		context->connections = uroce_create_comp_channel(qp->context);
	return context->connections;
}

static struct uroce_cm_params
offer_of(const struct uroce_endpoint *local, uint32_t receive_psn)
{
	return (struct uroce_cm_params){.qpn = local->qp_num,
					.psn = receive_psn,
					.responder_resources = local->rd_atomic,
					.initiator_depth = local->rd_atomic,
					.retry_count = 7,
					.rnr_retry_count = 7,
					.mtu = local->mtu,
					.ack_timeout = 16};
}

/* Each end's message names the PSN that it expects, so the other end sends from there. */
static int
connect_to_offer(struct ibv_qp *qp, struct uroce_endpoint local, const struct uroce_cm_info *info,
		 uint32_t mtu)
{
	struct uroce_endpoint remote = {
		info->remote.gid,
		info->params.qpn,
		local.psn,
		0,
		mtu,
		UROCE_MAX(info->params.responder_resources, info->params.initiator_depth)};
	struct ibv_qp_attr attr = {.qp_state = IBV_QPS_SQD,
				   .max_rd_atomic = info->params.responder_resources};
	int error;

	local.psn = info->params.psn;
	error = uroce_connect_qp(qp, &local, &remote);
	/* A peer may serve fewer READs than it asks to be served. */
	if (error != 0 ||
	    info->params.responder_resources >= UROCE_MIN(local.rd_atomic, remote.rd_atomic) ||
	    (error = uroce_modify_qp(qp, &attr, IBV_QP_STATE)) != 0 ||
	    (error = uroce_modify_qp(qp, &attr, IBV_QP_MAX_QP_RD_ATOMIC)) != 0)
		return error;
	attr.qp_state = IBV_QPS_RTS;
	return uroce_modify_qp(qp, &attr, IBV_QP_STATE);
}

static int
expect(struct ibv_comp_channel *channel, uint32_t handle, enum uroce_cm_event wanted,
       int timeout_ms, struct uroce_cm_info *info)
{
	struct uroce_event event = {0};
	int error = await(channel, handle, timeout_ms, &event);

	if (error != 0 || (error = uroce_cm_act(channel, handle, UROCE_CM_DO_QUERY, info)) != 0 ||
	    event.type == wanted)
		return error;
	if (event.type != UROCE_CM_REJECTED)
		return uroce_fail(ETIMEDOUT, "%s does not answer",
				  uroce_gid_text(&info->remote.gid).text);
	if (info->status == UROCE_REJ_INVALID_SERVICE_ID)
		return uroce_fail(ECONNREFUSED, "nothing listens on port %u of %s",
				  info->remote.port, uroce_gid_text(&info->remote.gid).text);
	return uroce_fail(ECONNREFUSED, "%s refused the connection, with reason %d",
			  uroce_gid_text(&info->remote.gid).text, info->status);
}

int
uroce_cm_route(struct ibv_context *context, const char *address, uint16_t port,
	       struct uroce_cm_info *route)
{
	const struct uroce_port_info *own = &uroce_user_context(context)->port;
	struct uroce_address dest, fitting[UROCE_MAX_GIDS];
	uint32_t indexes[UROCE_MAX_GIDS], count = 0;
	int nearest;

	if (uroce_address_parse(address, &dest) != 0)
		return EINVAL;
	for (uint32_t i = 0; i < own->address_count; i++) {
		if (own->addresses[i].framing == dest.framing &&
		    (dest.vlan == 0 || own->addresses[i].vlan == dest.vlan)) {
			fitting[count] = own->addresses[i];
			indexes[count++] = i;
		}
	}
	nearest = uroce_address_nearest(fitting, count, &dest.gid);
	if (nearest < 0)
		return uroce_fail(ENETUNREACH,
				  "the port has no address on the same kind of network as %s",
				  uroce_gid_text(&dest.gid).text);
	*route = (struct uroce_cm_info){.gid_index = indexes[nearest],
					.local.gid = fitting[nearest].gid,
					.remote = {dest.gid, port}};
	return 0;
}

int
uroce_connect(struct ibv_qp *qp, const char *address, uint16_t port)
{
	struct ibv_comp_channel *channel = channel_for(qp);
	uint32_t *handle = &uroce_user_qp(qp)->connection;
	struct uroce_endpoint local;
	struct uroce_cm_info info;
	int error;

	if (channel == NULL || uroce_cm_route(qp->context, address, port, &info) != 0 ||
	    uroce_query_endpoint(qp, (int)info.gid_index, &local) != 0)
		return errno;
	info.params = offer_of(&local, local.psn);
	if ((error = uroce_cm_open(channel, SPACE_TCP, 0, handle)) == 0 &&
	    (error = uroce_cm_act(channel, *handle, UROCE_CM_DO_CONNECT, &info)) == 0 &&
	    (error = expect(channel, *handle, UROCE_CM_CONNECT_RESPONSE, FOR_EVER, &info)) == 0 &&
	    (error = connect_to_offer(qp, local, &info, local.mtu)) == 0)
		error = uroce_cm_act(channel, *handle, UROCE_CM_DO_ESTABLISH, NULL);
	if (error != 0)
		uroce_qp_hang_up(qp);
	return errno = error;
}

struct uroce_listener *
uroce_listen(struct ibv_context *context, uint16_t port)
{
	struct uroce_listener *listener = calloc(1, sizeof(*listener));
	int error;

	if (listener == NULL)
		return uroce_fail_null(ENOMEM, "no memory for a listener");
	listener->channel = port != 0 ? uroce_create_comp_channel(context)
				      : uroce_fail_null(EINVAL, "a listener needs a port");
	if (listener->channel != NULL &&
	    uroce_cm_open(listener->channel, SPACE_TCP, port, &listener->handle) == 0 &&
	    uroce_cm_act(listener->channel, listener->handle, UROCE_CM_DO_LISTEN, NULL) == 0)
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

int
uroce_accept(struct uroce_listener *listener, struct ibv_qp *qp, int timeout_ms)
{
	struct ibv_comp_channel *channel =
		qp->context == listener->channel->context
			? channel_for(qp)
			: uroce_fail_null(EINVAL, "the QP is not of the listener's context");
	uint32_t *handle = &uroce_user_qp(qp)->connection;
	struct uroce_endpoint local;
	struct uroce_cm_info info = {0};
	struct uroce_event event = {0};
	int error;

	do
		error = channel != NULL ? await(listener->channel, 0, timeout_ms, &event) : errno;
	while (error == 0 && event.type != UROCE_CM_CONNECT_REQUEST);
	if (error != 0)
		return error;
	*handle = event.cookie;
	if ((error = uroce_cm_migrate(listener->channel, channel, *handle)) == 0 &&
	    (error = uroce_cm_act(channel, *handle, UROCE_CM_DO_QUERY, &info)) == 0 &&
	    (error = uroce_query_endpoint(qp, (int)info.gid_index, &local)) == 0 &&
	    (error = connect_to_offer(qp, local, &info, info.params.mtu)) == 0) {
		struct uroce_cm_params params = offer_of(&local, local.psn);

		params.responder_resources =
			UROCE_MIN(local.rd_atomic, info.params.initiator_depth);
		params.initiator_depth =
			UROCE_MIN(local.rd_atomic, info.params.responder_resources);
		error = uroce_cm_act(channel, *handle, UROCE_CM_DO_ACCEPT,
				     &(struct uroce_cm_info){.params = params});
	}
	if (error == 0)
		error = expect(channel, *handle, UROCE_CM_ESTABLISHED,
			       timeout_ms < 0 ? FOR_EVER
					      : UROCE_MAX(timeout_ms, LEAST_TO_FINISH_MS),
			       &info);
	if (error != 0)
		uroce_qp_hang_up(qp);
	return errno = error;
}

void
uroce_qp_hang_up(struct ibv_qp *qp)
{
	uint32_t *handle = &uroce_user_qp(qp)->connection;

	if (*handle != 0)
		uroce_cm_act(uroce_user_context(qp->context)->connections, *handle,
			     UROCE_CM_DO_DESTROY, NULL);
	*handle = 0;
}
