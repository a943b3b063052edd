/* SPDX-License-Identifier: BSD-3-Clause */

/* An id's life, and the steps of a connection that the program takes. */
#include "verbs/cma_pvt.h"
#include "verbs/strict.h"

static_assert(UROCE_CM_PS_UDP == RDMA_PS_UDP && UROCE_CM_PS_IB == RDMA_PS_IB,
	      "the device's port spaces are librdmacm's");

int
uroce_cma_init(struct uroce_cma_id *id, struct ibv_context *context,
	       enum rdma_port_space port_space)
{
	*id = (struct uroce_cma_id){
		.cm = {.ps = port_space,
		       .qp_type = port_space == RDMA_PS_UDP ? IBV_QPT_UD : IBV_QPT_RC},
		.context = context,
		.route.device = uroce_user_context(context)->port.number,
		.route.params.ack_timeout = UROCE_DEFAULT_RETRIES.timeout,
	};
	return uroce_random_psn(&id->route.params.psn);
}

int
uroce_cma_call(const struct uroce_cma_id *id, enum uroce_cm_action action, uint32_t value,
	       struct uroce_cm_info *info)
{
	struct uroce_command command = {
		.op = UROCE_CMD_CM,
		.handle = id->handle,
		.cm = {.action = action, .value = value, .info = id->route},
	};
	struct uroce_reply reply;
	int error = uroce_call(id->context, &command, &reply);

	if (error == 0 && info != NULL)
		*info = reply.cm;
	return error;
}

int
uroce_cma_create_id(struct uroce_cma_id *id, struct ibv_comp_channel *channel,
		    enum rdma_port_space port_space)
{
	struct uroce_command command = {
		.op = UROCE_CMD_CM,
		.cm = {UROCE_CM_DO_CREATE, uroce_user_channel(channel)->base.handle, port_space}};
	struct uroce_reply reply;
	int error = uroce_cma_init(id, channel->context, port_space);

	if (error != 0)
		return error;
	if (port_space != RDMA_PS_TCP && port_space != RDMA_PS_UDP && port_space != RDMA_PS_IB)
		return uroce_fail(EOPNOTSUPP, "port space %#x is not supported", port_space);
	error = uroce_call(channel->context, &command, &reply);
	if (error == 0)
		id->handle = reply.handle;
	return error;
}

void
uroce_cma_destroy_handle(struct ibv_context *context, uint32_t handle,
			 struct uroce_user_events *events)
{
	struct uroce_command command = {
		.op = UROCE_CMD_CM, .handle = handle, .cm.action = UROCE_CM_DO_DESTROY};

	uroce_call(context, &command, &(struct uroce_reply){0});
	if (events != NULL)
		uroce_events_purge(events, handle);
}

void
uroce_cma_destroy_id(struct uroce_cma_id *id, struct uroce_user_events *events)
{
	uroce_cma_destroy_handle(id->context, id->handle, events);
	uroce_cma_free_groups(id);
}

int
uroce_cma_migrate_id(struct uroce_cma_id *id, struct ibv_comp_channel *from,
		     struct ibv_comp_channel *to)
{
	struct uroce_command command = {
		.op = UROCE_CMD_CM,
		.handle = id->handle,
		.cm = {UROCE_CM_DO_MIGRATE, UROCE_HANDLE_IN(id->context, channel, to)}};

	return uroce_events_migrate(uroce_user_channel(from)->events,
				    uroce_user_channel(to)->events, &command);
}

int
uroce_cma_set_option(struct uroce_cma_id *id, int level, int name, const void *value, size_t len)
{
	bool is_byte = name == RDMA_OPTION_ID_TOS || name == RDMA_OPTION_ID_ACK_TIMEOUT;
	bool is_flag = name == RDMA_OPTION_ID_REUSEADDR || name == RDMA_OPTION_ID_AFONLY;
	uint32_t flag = name == RDMA_OPTION_ID_AFONLY ? UROCE_CM_AFONLY : UROCE_CM_REUSEADDR;

	if (level != RDMA_OPTION_ID || (!is_byte && !is_flag))
		return uroce_fail(EOPNOTSUPP, "option %d of level %d is not supported", name,
				  level);
	if (len != (is_byte ? sizeof(uint8_t) : sizeof(int)))
		return uroce_fail(EINVAL, "option %d is not %zu bytes long", name, len);
	if (name == RDMA_OPTION_ID_TOS)
		id->route.params.traffic_class = *(const uint8_t *)value;
	else if (name == RDMA_OPTION_ID_ACK_TIMEOUT)
		id->route.params.ack_timeout = *(const uint8_t *)value;
	else if (*(const int *)value != 0)
		id->bind_flags |= flag;
	else
		id->bind_flags &= ~flag;
	return 0;
}

int
uroce_cma_listen(struct uroce_cma_id *id, int backlog)
{
	const struct sockaddr_in any = {.sin_family = AF_INET};
	int error = id->bound ? uroce_cma_check_source(id)
			      : uroce_cma_bind_addr(id, (const struct sockaddr *)&any);

	return error != 0 ? error
			  : uroce_cma_call(id, UROCE_CM_DO_LISTEN, UROCE_MAX(backlog, 0), NULL);
}

/* The device refuses a length that does not fit in the message. */
static void
set_private_data(struct uroce_cm_params *params, const void *data, uint8_t len)
{
	params->private_len = data != NULL ? len : 0;
	if (data != NULL)
		memcpy(params->private_data, data, UROCE_MIN(len, sizeof(params->private_data)));
}

/*
 * Sets a depth of READs and atomics. A REP may not exceed `requested`, the matching depth of its
 * REQ: the client gives both of the REP's depths to its QP, which may be unable to take more.
 */
static int
set_depth(const struct uroce_cma_id *id, uint8_t asked, uint32_t requested, uint32_t *depth)
{
	if (asked != RDMA_MAX_RESP_RES && asked > UROCE_MAX_RD_ATOMIC)
		return uroce_fail(EINVAL, "a depth of %u is above the limit of %d", asked,
				  UROCE_MAX_RD_ATOMIC);
	if (asked != RDMA_MAX_RESP_RES && uroce_strict_check_depth(id->context, asked) != 0)
		return EINVAL;
	*depth = UROCE_MIN(asked, uroce_context_conf(id->context)->is_strict ? UROCE_RNIC_RD_ATOMIC
									     : UROCE_MAX_RD_ATOMIC);
	if (id->passive)
		*depth = UROCE_MIN(*depth, requested);
	else if (asked == RDMA_MAX_RESP_RES)
		*depth = UROCE_MIN(*depth, uroce_user_context(id->context)->port.max_rd_atomic);
	return 0;
}

/* Makes the parameters of our REQ or REP. `given` may be NULL. */
static int
set_params(struct uroce_cma_id *id, const struct rdma_conn_param *given)
{
	static const struct rdma_conn_param defaults = {.responder_resources = RDMA_MAX_RESP_RES,
							.initiator_depth = RDMA_MAX_INIT_DEPTH,
							.retry_count = UROCE_MAX_RETRY_COUNT,
							.rnr_retry_count = UROCE_MAX_RETRY_COUNT};
	const struct rdma_conn_param *param = given != NULL ? given : &defaults;
	struct uroce_cm_params *ours = &id->route.params;
	const struct ibv_qp *qp = id->cm.qp;

	set_private_data(ours, param->private_data, param->private_data_len);
	ours->qpn = qp != NULL ? qp->qp_num : param->qp_num;
	ours->srq = qp != NULL ? qp->srq != NULL : param->srq != 0;
	ours->qkey = id->cm.ps == RDMA_PS_UDP ? RDMA_UDP_QKEY : 0;
	ours->transport_type = id->cm.qp_type == IBV_QPT_UC ? UROCE_CM_UC : UROCE_CM_RC;
	/* As on Linux, XRC is named in a request only in the port space of InfiniBand. */
	if (uroce_is_xrc(id->cm.qp_type) && id->cm.ps == RDMA_PS_IB) {
		ours->transport_type = UROCE_CM_EXTENDED;
		ours->extended_type = UROCE_CM_EXTENDED_XRC;
		ours->srq = id->passive;
	}
	ours->flow_control = param->flow_control != 0;
	ours->retry_count = UROCE_MIN(param->retry_count, UROCE_MAX_RETRY_COUNT);
	ours->rnr_retry_count = UROCE_MIN(param->rnr_retry_count, UROCE_MAX_RETRY_COUNT);
	if (set_depth(id, param->responder_resources, id->peer.initiator_depth,
		      &ours->responder_resources) != 0)
		return EINVAL;
	return set_depth(id, param->initiator_depth, id->peer.responder_resources,
			 &ours->initiator_depth);
}

int
uroce_cma_connect(struct uroce_cma_id *id, const struct rdma_conn_param *param)
{
	int error = uroce_cma_is_resolved(id)
			    ? set_params(id, param)
			    : uroce_fail(EINVAL, "the route has not been resolved");

	return error != 0 ? error : uroce_cma_call(id, UROCE_CM_DO_CONNECT, 0, NULL);
}

int
uroce_cma_accept(struct uroce_cma_id *id, const struct rdma_conn_param *param)
{
	int error = id->passive ? set_params(id, param)
				: uroce_fail(EINVAL, "the id is not a request's");

	/* The QP goes first, because the client may send as soon as it has the REP. */
	if (error == 0)
		error = uroce_cma_advance_qp(id, IBV_QPS_RTS);
	return error != 0 ? error : uroce_cma_call(id, UROCE_CM_DO_ACCEPT, 0, NULL);
}

int
uroce_cma_reject(struct uroce_cma_id *id, const void *private_data, uint8_t len)
{
	set_private_data(&id->route.params, private_data, len);
	return uroce_cma_call(id, UROCE_CM_DO_REJECT, 0, NULL);
}

int
uroce_cma_reject_ece(struct uroce_cma_id *id, const void *private_data, uint8_t len)
{
	set_private_data(&id->route.params, private_data, len);
	return uroce_cma_call(id, UROCE_CM_DO_REJECT, UROCE_REJ_VENDOR_OPTION, NULL);
}

/* Nothing is offered unless the program asks, since an RNIC may fail on another vendor's. */
int
uroce_cma_set_local_ece(struct uroce_cma_id *id, const struct ibv_ece *ece)
{
	if (ece == NULL || ece->vendor_id == 0 || ece->comp_mask != 0 || id->cm.qp != NULL)
		return uroce_fail(EINVAL, "ECE needs a vendor_id, and an id with no QP of its own");
	id->route.params.ece_vendor = ece->vendor_id;
	id->route.params.ece_options = ece->options;
	return 0;
}

int
uroce_cma_get_remote_ece(const struct uroce_cma_id *id, struct ibv_ece *ece)
{
	if (ece == NULL || id->cm.qp != NULL)
		return uroce_fail(EINVAL, "ECE is for an id with no QP of its own");
	*ece = (struct ibv_ece){id->peer.ece_vendor, id->peer.ece_options};
	return 0;
}

int
uroce_cma_establish(struct uroce_cma_id *id)
{
	if (id->cm.qp != NULL)
		return uroce_fail(EINVAL, "an id with a QP of its own is established by its event");
	return uroce_cma_call(id, UROCE_CM_DO_ESTABLISH, 0, NULL);
}

int
uroce_cma_notify(struct uroce_cma_id *id, enum ibv_event_type event)
{
	if (event != IBV_EVENT_COMM_EST)
		return uroce_fail(EINVAL, "only IBV_EVENT_COMM_EST can be told");
	return uroce_cma_call(id, UROCE_CM_DO_ESTABLISH, 0, NULL);
}

int
uroce_cma_disconnect(struct uroce_cma_id *id)
{
	uroce_cma_flush_qp(id);
	return uroce_cma_call(id, UROCE_CM_DO_DISCONNECT, 0, NULL);
}
