/* SPDX-License-Identifier: BSD-3-Clause */

/* The steps that the program takes, and the messages that they send. */
#include "cm/cm_pvt.h"

/* The timeouts between tries to resolve, which double from 0.5 ms to 268 ms. */
#define FIRST_RESOLVE_WAIT 7
#define LONGEST_RESOLVE_WAIT 16

/* A message of this exchange, with no parameters yet. */
static struct uroce_cm_message
message_for(const struct uroce_cm *cm, const struct uroce_cm_id *id,
	    enum uroce_cm_attribute attribute)
{
	return (struct uroce_cm_message){
		.attribute = attribute,
		.transaction = id->transaction,
		.guid = cm->guids[id->path.device],
		.local_id = id->object.id,
		.remote_id = id->remote_id,
		.port_space = id->port_space,
		.source = id->info.local,
		.dest = id->info.remote,
		.remote_timeout = UROCE_CM_TIMEOUT,
		.local_timeout = UROCE_CM_TIMEOUT,
		.max_retries = UROCE_CM_RETRIES,
	};
}

void
uroce_cm_resend(struct uroce_cm *cm, const struct uroce_cm_id *id)
{
	cm->send(cm, &id->path, id->last_mad);
}

static void
send_and_save(struct uroce_cm *cm, struct uroce_cm_id *id, const struct uroce_cm_message *message)
{
	uroce_cm_encode(message, id->last_mad);
	uroce_cm_resend(cm, id);
}

static int
check_private_data(enum uroce_cm_attribute attribute, const struct uroce_cm_params *params)
{
	if (params->private_len > uroce_cm_max_private_data(attribute))
		return uroce_fail(EINVAL,
				  "%u bytes of private data were given, and this message holds %u",
				  params->private_len, uroce_cm_max_private_data(attribute));
	return 0;
}

static void
send_message(struct uroce_cm *cm, struct uroce_cm_id *id, enum uroce_cm_attribute attribute,
	     const struct uroce_cm_params *params)
{
	struct uroce_cm_message message = message_for(cm, id, attribute);

	message.params = *params;
	if (attribute == UROCE_CM_REP && id->is_xrc) {
		message.xrc_qpn = params->qpn;
		message.params.qpn = 0;
	}
	send_and_save(cm, id, &message);
}

/* Sends a request of our own, which is resent until its reply comes. */
static void
start_transaction(struct uroce_cm *cm, struct uroce_cm_id *id, enum uroce_cm_attribute attribute,
		  const struct uroce_cm_params *params)
{
	id->transaction = (uint64_t)attribute << 32 | id->object.id;
	/* A REQ may have to wait for a place in a backlog, and so is resent for longer. */
	id->retries_left = attribute == UROCE_CM_DREQ
				   ? UROCE_CM_RETRIES
				   : uroce_cm_resends(UROCE_CM_TIMEOUT, UROCE_CM_RETRIES);
	send_message(cm, id, attribute, params);
	uroce_cm_start_timer(cm, id, UROCE_CM_RESEND_TIMEOUT);
}

/*
 * The peer's QP takes its traffic class and service level from the REQ, so that must name the
 * port's defaults too.
 */
static struct uroce_cm_path
path_of(const struct uroce_cm *cm, const struct uroce_cm_info *route)
{
	const struct uroce_cm_params *params = &route->params;

	return (struct uroce_cm_path){
		route->remote.gid, route->device, route->gid_index,
		params->traffic_class != 0 ? params->traffic_class : cm->traffic_class,
		params->service_level != 0 ? params->service_level : cm->service_level};
}

void
uroce_cm_try_to_resolve(struct uroce_cm *cm, struct uroce_cm_id *id)
{
	int error = cm->resolve(cm, &id->path);

	if (error == EINPROGRESS && cm->now_ns < id->resolve_by_ns) {
		id->info.status = -EINPROGRESS;
		uroce_cm_start_timer(cm, id, id->timeout);
		if (id->timer.deadline_ns > id->resolve_by_ns)
			uroce_timer_start(&cm->wheel, &id->timer, id->resolve_by_ns);
		id->timeout = UROCE_MIN(id->timeout + 1, LONGEST_RESOLVE_WAIT);
		return;
	}
	id->info.status = error == EINPROGRESS ? -ETIMEDOUT : -error;
	uroce_cm_enter_state(id, UROCE_CM_IDLE);
	uroce_cm_raise_event(cm, id, error == 0 ? UROCE_CM_ADDR_RESOLVED : UROCE_CM_ADDR_ERROR);
}

int
uroce_cm_resolve(struct uroce_cm *cm, struct uroce_cm_id *id, const struct uroce_cm_info *route,
		 uint64_t timeout_ns)
{
	if (id->state != UROCE_CM_IDLE)
		return uroce_fail(EINVAL, "the id is resolving, listening or connected already");
	id->state = UROCE_CM_RESOLVING;
	id->path = path_of(cm, route);
	id->resolve_by_ns = cm->now_ns + timeout_ns;
	id->timeout = FIRST_RESOLVE_WAIT;
	uroce_cm_try_to_resolve(cm, id);
	return 0;
}

int
uroce_cm_connect(struct uroce_cm *cm, struct uroce_cm_id *id, const struct uroce_cm_info *route)
{
	enum uroce_cm_attribute attribute =
		uroce_cm_is_datagram(id) ? UROCE_CM_SIDR_REQ : UROCE_CM_REQ;
	struct uroce_cm_path path = path_of(cm, route);
	struct uroce_cm_params params = route->params;
	int error;

	if (!id->holds_port || id->state != UROCE_CM_IDLE)
		return uroce_fail(EINVAL,
				  "an id connects once, after its address has been resolved");
	if (check_private_data(attribute, &route->params) != 0)
		return EINVAL;
	/* Otherwise the first message could be lost for want of the next hop's MAC address. */
	error = cm->resolve(cm, &path);
	if (error != 0)
		return error;
	params.traffic_class = path.traffic_class;
	params.service_level = path.service_level;
	id->path = path;
	id->info.status = 0;
	id->info.device = route->device;
	id->info.gid_index = route->gid_index;
	id->info.local.gid = route->local.gid;
	id->info.remote = route->remote;
	id->qpn = route->params.qpn;
	id->is_xrc = uroce_cm_is_xrc(&params);
	id->state = UROCE_CM_REQ_SENT;
	start_transaction(cm, id, attribute, &params);
	return 0;
}

int
uroce_cm_accept(struct uroce_cm *cm, struct uroce_cm_id *id, const struct uroce_cm_params *params)
{
	enum uroce_cm_attribute attribute =
		uroce_cm_is_datagram(id) ? UROCE_CM_SIDR_REP : UROCE_CM_REP;

	if (id->state != UROCE_CM_REQ_RECEIVED)
		return uroce_fail(EINVAL,
				  "there is no request to accept; the peer may have withdrawn it");
	if (check_private_data(attribute, params) != 0)
		return EINVAL;
	id->qpn = params->qpn;
	send_message(cm, id, attribute, params);
	if (uroce_cm_is_datagram(id)) {
		uroce_cm_enter_timewait(cm, id);
	} else {
		id->state = UROCE_CM_REP_SENT;
		uroce_cm_start_timer(cm, id, UROCE_CM_RESEND_TIMEOUT);
	}
	return 0;
}

int
uroce_cm_reject(struct uroce_cm *cm, struct uroce_cm_id *id, const struct uroce_cm_params *params,
		enum uroce_cm_reason reason)
{
	struct uroce_cm_message message =
		message_for(cm, id, uroce_cm_is_datagram(id) ? UROCE_CM_SIDR_REP : UROCE_CM_REJ);

	if (id->state < UROCE_CM_REQ_SENT || id->state > UROCE_CM_REP_RECEIVED)
		return uroce_fail(EINVAL, "there is no request to reject");
	if (check_private_data(message.attribute, params) != 0)
		return EINVAL;
	message.params = *params;
	message.message_type = id->state == UROCE_CM_REQ_RECEIVED   ? UROCE_CM_ABOUT_REQ
			       : id->state == UROCE_CM_REP_RECEIVED ? UROCE_CM_ABOUT_REP
								    : UROCE_CM_ABOUT_OTHER;
	if (uroce_cm_is_datagram(id))
		message.reason = UROCE_SIDR_REJECT;
	else
		message.reason = id->state == UROCE_CM_REQ_SENT ? UROCE_REJ_TIMEOUT : reason;
	if (id->passive || !uroce_cm_is_datagram(id))
		send_and_save(cm, id, &message);
	uroce_cm_enter_timewait(cm, id);
	return 0;
}

int
uroce_cm_establish(struct uroce_cm *cm, struct uroce_cm_id *id)
{
	if (id->state != UROCE_CM_REP_RECEIVED && id->state != UROCE_CM_REP_SENT)
		return uroce_fail(id->state == UROCE_CM_CONNECTED ? EISCONN : EINVAL,
				  "no connection is waiting to be established");
	uroce_cm_enter_state(id, UROCE_CM_CONNECTED);
	id->was_connected = true;
	if (id->passive)
		uroce_cm_raise_event(cm, id, UROCE_CM_ESTABLISHED);
	else
		send_message(cm, id, UROCE_CM_RTU, &(struct uroce_cm_params){0});
	return 0;
}

int
uroce_cm_disconnect(struct uroce_cm *cm, struct uroce_cm_id *id)
{
	if (id->state == UROCE_CM_REP_SENT)
		uroce_cm_establish(cm, id);
	if (id->state == UROCE_CM_CONNECTED) {
		id->state = UROCE_CM_DREQ_SENT;
		start_transaction(cm, id, UROCE_CM_DREQ,
				  &(struct uroce_cm_params){.qpn = id->info.params.qpn});
	}
	/* Both ends may call this, so it is no error if the peer has disconnected first. */
	return id->was_connected ? 0 : uroce_fail(EINVAL, "the id is not connected");
}
