/* SPDX-License-Identifier: BSD-3-Clause */

/* The messages that come from a peer. */
#include "cm/cm_pvt.h"

#define NO_LISTENER_TIMEOUT 12	/* 17 ms */
#define LONGEST_PEER_TIMEOUT 22 /* 17 s, as a ConnectX asks */

/* Limits a peer's timeout, which could otherwise make us flood it or keep an id for hours. */
static uint32_t
clamp_timeout(uint32_t timeout, uint32_t longest)
{
	return UROCE_MIN(UROCE_MAX(timeout, UROCE_CM_RESEND_TIMEOUT), longest);
}

struct incoming {
	struct uroce_cm *cm;
	const struct uroce_cm_message *message;
	struct uroce_cm_path path; /* back to its sender */
};

/* Replies to the message, and keeps no copy to resend. */
static void
send_stateless_reply(const struct incoming *in, enum uroce_cm_attribute attribute,
		     uint32_t local_id, uint32_t reason)
{
	const struct uroce_cm_message *message = in->message;
	uint8_t mad[UROCE_MAD_LEN];

	uroce_cm_encode(
		&(struct uroce_cm_message){
			.attribute = attribute,
			.transaction = message->transaction,
			.local_id = local_id,
			.remote_id = message->local_id,
			.port_space = message->port_space,
			.source = message->dest,
			.message_type = message->attribute == UROCE_CM_REP ? UROCE_CM_ABOUT_REP
									   : UROCE_CM_ABOUT_REQ,
			.local_timeout = UROCE_CM_MRA_TIMEOUT,
			.reason = reason,
		},
		mad);
	in->cm->send(in->cm, &in->path, mad);
}

/* On a local port, every message for or from 127.0.0.0/8 travels as 127.0.0.1's. */
static bool
is_from_peer_of(const struct incoming *in, const struct uroce_cm_id *id)
{
	const union ibv_gid *peer = &id->info.remote.gid, *sender = &in->message->source.gid;

	return uroce_gid_equal(peer, sender) || in->message->is_from_this_host ||
	       (uroce_gid_is_loopback(peer) && uroce_gid_is_loopback(sender));
}

static struct uroce_cm_id *
find_by_remote_id(const struct incoming *in)
{
	struct uroce_cm_id *id;

	LIST_FOREACH(id, &in->cm->by_remote_id[in->message->local_id % UROCE_CM_BUCKETS], link)
		if (id->remote_id == in->message->local_id && id->state != UROCE_CM_CLOSED &&
		    is_from_peer_of(in, id))
			return id;
	return NULL;
}

static struct uroce_cm_id *
find_by_local_id(const struct incoming *in)
{
	struct uroce_cm_id *id = uroce_table_find(&in->cm->ids, in->message->remote_id);

	if (id == NULL || !is_from_peer_of(in, id) ||
	    uroce_cm_is_datagram(id) != (in->message->attribute == UROCE_CM_SIDR_REP))
		return NULL;
	return id->remote_id == in->message->local_id || id->state == UROCE_CM_REQ_SENT ? id : NULL;
}

static struct uroce_cm_id *
find_listener(const struct incoming *in)
{
	const struct uroce_cm_message *message = in->message;
	struct uroce_cm_id *id;

	LIST_FOREACH(id, &in->cm->by_port[message->dest.port % UROCE_CM_BUCKETS], link) {
		if (id->state == UROCE_CM_LISTENING && id->port_space == message->port_space &&
		    id->info.local.port == message->dest.port &&
		    (id->info.device == message->device ||
		     (id->bind_flags & UROCE_CM_ANY_DEVICE)) &&
		    uroce_cm_is_datagram(id) == (message->attribute == UROCE_CM_SIDR_REQ) &&
		    uroce_cm_address_matches(&id->info.local.gid, id->bind_flags,
					     &message->dest.gid))
			return id;
	}
	return NULL;
}

static void
handle_duplicate_req(const struct incoming *in, struct uroce_cm_id *id)
{
	/* The connection's traffic class may be its listener's, which the REQ does not show. */
	const struct incoming known = {in->cm, in->message, id->path};

	if (id->state == UROCE_CM_REQ_RECEIVED) {
		if (!uroce_cm_is_datagram(id))
			send_stateless_reply(&known, UROCE_CM_MRA, id->object.id, 0);
	} else if (!id->was_connected) {
		/* The REP, REJ or SIDR_REP was lost. */
		if (id->last_mad[0] != 0)
			uroce_cm_resend(in->cm, id);
	} else if (id->state == UROCE_CM_TIMEWAIT) {
		send_stateless_reply(&known, UROCE_CM_REJ, 0, UROCE_REJ_STALE_CONN);
	}
}

static void
handle_req(const struct incoming *in)
{
	const struct uroce_cm_message *message = in->message;
	bool datagram = message->attribute == UROCE_CM_SIDR_REQ;
	struct uroce_cm_id *id = find_by_remote_id(in), *listener = find_listener(in);

	if (id != NULL) {
		handle_duplicate_req(in, id);
	} else if (listener == NULL) {
		send_stateless_reply(in, datagram ? UROCE_CM_SIDR_REP : UROCE_CM_REJ, 0,
				     datagram ? UROCE_SIDR_UNSUPPORTED
					      : UROCE_REJ_INVALID_SERVICE_ID);
	} else if (!datagram && message->params.transport_type > UROCE_CM_UC &&
		   !(uroce_cm_is_xrc(&message->params) && listener->port_space == UROCE_CM_PS_IB)) {
		send_stateless_reply(in, UROCE_CM_REJ, 0, UROCE_REJ_INVALID_TRANSPORT_TYPE);
	} else if (!datagram && (message->params.mtu < IBV_MTU_256 ||
				 message->params.mtu > in->cm->mtus[message->device])) {
		send_stateless_reply(in, UROCE_CM_REJ, 0, UROCE_REJ_INVALID_MTU);
	} else if (listener->object.users < listener->backlog &&
		   (id = uroce_cm_create(in->cm, listener->owner, listener->channel,
					 listener->port_space)) != NULL) {
		/*
		 * When the backlog is full a request is dropped instead, and its sender resends it.
		 */
		listener->object.users++;
		id->state = UROCE_CM_REQ_RECEIVED;
		id->passive = true;
		id->is_xrc = uroce_cm_is_xrc(&message->params);
		id->remote_id = message->local_id;
		LIST_INSERT_HEAD(&in->cm->by_remote_id[id->remote_id % UROCE_CM_BUCKETS], id, link);
		id->transaction = message->transaction;
		id->retries_left = uroce_cm_resends(
			clamp_timeout(message->local_timeout, LONGEST_PEER_TIMEOUT),
			message->max_retries);
		id->info = (struct uroce_cm_info){listener->object.id, 0,
						  message->device,     message->gid_index,
						  message->dest,       message->source,
						  message->params};
		id->path = in->path;
		if (id->path.traffic_class == 0)
			id->info.params.traffic_class = id->path.traffic_class =
				listener->path.traffic_class;
		uroce_cm_raise_event(in->cm, id, UROCE_CM_CONNECT_REQUEST);
	}
}

static void
handle_rep(const struct incoming *in, struct uroce_cm_id *id)
{
	if (id == NULL) {
		/*
		 * Linux matches a REJ by both communication IDs, so ours is echoed though it is
		 * unknown.
		 */
		send_stateless_reply(in, UROCE_CM_REJ, in->message->remote_id,
				     UROCE_REJ_INVALID_COMM_ID);
	} else if (id->state == UROCE_CM_REQ_SENT) {
		id->remote_id = in->message->local_id;
		id->info.params = in->message->params;
		if (id->is_xrc)
			id->info.params.qpn = in->message->xrc_qpn;
		uroce_cm_enter_state(id, UROCE_CM_REP_RECEIVED);
		uroce_cm_raise_event(in->cm, id, UROCE_CM_CONNECT_RESPONSE);
	} else if (id->state == UROCE_CM_REP_RECEIVED) {
		send_stateless_reply(in, UROCE_CM_MRA, id->object.id, 0);
	} else if (!id->passive && (id->state == UROCE_CM_CONNECTED || !id->was_connected)) {
		/* The RTU, or the REJ, was lost. */
		uroce_cm_resend(in->cm, id);
	}
}

static void
handle_rej(const struct incoming *in, struct uroce_cm_id *id)
{
	const struct uroce_cm_params *params = &in->message->params;

	/* A client that gives up before the REP has not learnt our ID. */
	if (id == NULL && in->message->remote_id == 0)
		id = find_by_remote_id(in);
	/* A REJ of a stale duplicate says nothing about a connection that is up. */
	if (id == NULL || id->state < UROCE_CM_REQ_SENT || id->state > UROCE_CM_CONNECTED ||
	    (id->was_connected && in->message->message_type != UROCE_CM_ABOUT_OTHER))
		return;
	if (id->state == UROCE_CM_REQ_SENT && in->message->reason == UROCE_REJ_INVALID_SERVICE_ID &&
	    id->no_listener_rejects++ < UROCE_CM_NO_LISTENER_RETRIES) {
		uroce_cm_start_timer(in->cm, id, NO_LISTENER_TIMEOUT);
		return;
	}
	id->info.status = (int32_t)in->message->reason;
	memcpy(id->info.reject_data, params->private_data, sizeof(id->info.reject_data));
	uroce_cm_enter_timewait(in->cm, id);
	uroce_cm_raise_event(in->cm, id, UROCE_CM_REJECTED);
}

static void
handle_dreq(const struct incoming *in, struct uroce_cm_id *id)
{
	if (id != NULL && in->message->params.qpn != id->qpn)
		return;
	send_stateless_reply(in, UROCE_CM_DREP, in->message->remote_id, 0);
	if (id == NULL || id->state < UROCE_CM_REP_SENT || id->state > UROCE_CM_DREQ_SENT)
		return;
	/* The RTU was lost. The program should still see the connection before it sees its end. */
	if (id->state == UROCE_CM_REP_SENT)
		uroce_cm_establish(in->cm, id);
	uroce_cm_enter_timewait(in->cm, id);
	uroce_cm_raise_event(in->cm, id, UROCE_CM_DISCONNECTED);
}

void
uroce_cm_input(struct uroce_cm *cm, const struct uroce_cm_message *message)
{
	struct incoming in = {cm,
			      message,
			      {message->source.gid, message->device, message->gid_index,
			       message->params.traffic_class, message->params.service_level}};
	struct uroce_cm_id *id = find_by_local_id(&in);
	enum uroce_cm_state state = id != NULL ? id->state : UROCE_CM_CLOSED;

	if (id != NULL)
		in.path = id->path;
	switch (message->attribute) {
	case UROCE_CM_REQ:
	case UROCE_CM_SIDR_REQ:
		handle_req(&in);
		break;
	case UROCE_CM_REP:
		handle_rep(&in, id);
		break;
	case UROCE_CM_REJ:
		handle_rej(&in, id);
		break;
	case UROCE_CM_DREQ:
		handle_dreq(&in, id);
		break;
	case UROCE_CM_RTU:
		if (state == UROCE_CM_REP_SENT)
			uroce_cm_establish(cm, id);
		break;
	case UROCE_CM_MRA:
		/* The resends go on meanwhile, so that a lost reply is soon asked for again. */
		if ((state == UROCE_CM_REQ_SENT || state == UROCE_CM_REP_SENT) &&
		    !id->mra_received) {
			id->mra_received = true;
			id->retries_left =
				UROCE_MAX(id->retries_left,
					  uroce_cm_resends(clamp_timeout(message->local_timeout,
									 UROCE_CM_MRA_TIMEOUT),
							   0));
		}
		break;
	case UROCE_CM_DREP:
		if (state == UROCE_CM_DREQ_SENT) {
			uroce_cm_enter_timewait(cm, id);
			uroce_cm_raise_event(cm, id, UROCE_CM_DISCONNECTED);
		}
		break;
	case UROCE_CM_SIDR_REP:
		if (state == UROCE_CM_REQ_SENT) {
			id->info.params = message->params;
			id->info.status = (int32_t)message->reason;
			uroce_cm_enter_timewait(cm, id);
			uroce_cm_raise_event(cm, id,
					     message->reason == 0 ? UROCE_CM_ESTABLISHED
								  : UROCE_CM_UNREACHABLE);
		}
		break;
	}
}
