/* SPDX-License-Identifier: BSD-3-Clause */

/* The connection manager's commands, as verbs/cma.h sends them. */
#include "tcp/tcp_pvt.h"

#define PS_TCP 0x0106 /* RDMA_PS_TCP */

static int
start_listening(struct tcp_id *id, const struct uroce_cm_params *params)
{
	if (id->state == TCP_LISTENING)
		return 0;
	if (id->state != TCP_IDLE || id->socket.fd < 0)
		return uroce_fail(EINVAL, "the id is not bound, or has been used before");
	uroce_tcp_set_options(id, params->traffic_class);
	if (listen(id->socket.fd, SOMAXCONN) != 0)
		return uroce_fail(errno, "cannot listen on TCP port %u: %s", id->info.local.port,
				  strerror(errno));
	if (uroce_tcp_watch(id) != 0)
		return errno;
	id->state = TCP_LISTENING;
	return 0;
}

/* The program's side has asked the kernel for the source address, and has none if there is no
 * route. */
static int
resolve(struct tcp_id *id, const struct uroce_cm_info *route)
{
	bool has_route =
		!uroce_gid_is_unspecified(&route->local.gid) &&
		uroce_gid_is_ipv4(&route->local.gid) == uroce_gid_is_ipv4(&route->remote.gid);

	uroce_tcp_raise(id, has_route ? UROCE_CM_ADDR_RESOLVED : UROCE_CM_ADDR_ERROR,
			has_route ? 0 : -ENETUNREACH);
	return 0;
}

static int
disconnect(struct tcp_id *id)
{
	if (id->state == TCP_CONNECTED)
		uroce_iwarp_qp_modify(id->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR},
				      IBV_QP_STATE);
	return id->state >= TCP_REQUESTED ? 0 : uroce_fail(EINVAL, "the id is not connected");
}

/* A listener's requests move with it. The program itself moves the events that it has not read. */
static void
migrate(struct tcp_id *id, struct uroce_device_channel *to)
{
	struct tcp_id *request;

	id->channel = to;
	if (id->state == TCP_LISTENING)
		UROCE_TABLE_FOREACH(request, &id->tcp->ids)
			if (request->info.listener == id->object.id && request->owner != NULL)
				request->channel = to;
}

static int
execute_action(struct tcp_id *id, const struct uroce_command *command)
{
	const struct uroce_cm_info *info = &command->cm.info;

	switch (command->cm.action) {
	case UROCE_CM_DO_BIND:
		return id->state == TCP_IDLE && id->socket.fd < 0
			       ? uroce_tcp_bind(id, info, command->cm.value)
			       : uroce_fail(EINVAL, "the id is bound already");
	case UROCE_CM_DO_LISTEN:
		return start_listening(id, &info->params);
	case UROCE_CM_DO_RESOLVE:
		return resolve(id, info);
	case UROCE_CM_DO_CONNECT:
		return uroce_tcp_connect(id, info);
	case UROCE_CM_DO_ACCEPT:
		return uroce_tcp_accept(id, &info->params);
	case UROCE_CM_DO_REJECT:
		return uroce_tcp_reject(id, &info->params);
	case UROCE_CM_DO_DISCONNECT:
		return disconnect(id);
	case UROCE_CM_DO_RAISE_EVENT:
		uroce_tcp_raise(id, command->cm.value, 0);
		return 0;
	case UROCE_CM_DO_QUERY:
	case UROCE_CM_DO_MIGRATE:
	case UROCE_CM_DO_ESTABLISH:
		return 0;
	default:
		return uroce_fail(EINVAL, "action %u is unknown", command->cm.action);
	}
}

static int
execute_cm(struct uroce_tcp *tcp, struct uroce_context *context,
	   const struct uroce_command *command, struct uroce_reply *reply)
{
	uint32_t action = command->cm.action;
	struct uroce_device_channel *channel = NULL;
	struct tcp_id *id;
	int error;

	if ((action == UROCE_CM_DO_CREATE || action == UROCE_CM_DO_MIGRATE) &&
	    (channel = uroce_object_find(context, UROCE_KIND_CHANNEL, command->cm.channel)) == NULL)
		return EINVAL;
	if (action == UROCE_CM_DO_CREATE) {
		if (command->cm.value != PS_TCP)
			return uroce_fail(EOPNOTSUPP, "iWARP has only the port space RDMA_PS_TCP");
		id = uroce_tcp_id_create(tcp, context, channel);
		reply->handle = id != NULL ? id->object.id : 0;
		return id != NULL ? 0 : ENOMEM;
	}
	id = uroce_table_find(&tcp->ids, command->handle);
	if (id == NULL || id->owner != context)
		return uroce_fail(EINVAL, "this context has no connection %#x", command->handle);
	if (action == UROCE_CM_DO_DESTROY) {
		uroce_tcp_id_release(id);
		return 0;
	}
	if (action == UROCE_CM_DO_MIGRATE)
		migrate(id, channel);
	error = execute_action(id, command);
	reply->cm = id->info;
	if (action == UROCE_CM_DO_QUERY)
		id->info.listener = 0;
	return error;
}

/* Destroys the context's ids on `channel`, or all of them if that is NULL. */
static void
release_ids(struct uroce_tcp *tcp, const struct uroce_context *context,
	    const struct uroce_device_channel *channel)
{
	struct tcp_id *id;

	UROCE_TABLE_FOREACH(id, &tcp->ids)
		if (id->owner == context && (channel == NULL || id->channel == channel))
			uroce_tcp_id_release(id);
}

bool
uroce_tcp_execute(struct uroce_tcp *tcp, struct uroce_process *process,
		  const struct uroce_command *command, struct uroce_reply *reply)
{
	struct uroce_context *context = process->context;
	const struct uroce_device_channel *channel;

	if (command->op == UROCE_CMD_CM) {
		/* A disconnect must not overtake what was posted before it. */
		while (!uroce_lane_is_ready_for(process))
			;
		uroce_reply_begin(reply);
		uroce_reply_end(reply, execute_cm(tcp, context, command, reply));
	} else if (command->op == UROCE_CMD_CLOSE) {
		release_ids(tcp, context, NULL);
	} else if (command->op == UROCE_CMD_DESTROY && command->kind == UROCE_KIND_CHANNEL &&
		   (channel = uroce_table_find(&context->channels, command->handle)) != NULL) {
		release_ids(tcp, context, channel);
	}
	return command->op == UROCE_CMD_CM;
}
