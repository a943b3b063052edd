/* SPDX-License-Identifier: BSD-3-Clause */

/* The steps of an exchange that the peer takes. */
#include "cm/cm_pvt.h"

#define GRACE_RETRIES 6
#define GRACE_TIMEOUT 12	/* 17 ms */
#define LONGEST_PEER_TIMEOUT 22 /* 17 s, as a ConnectX asks */

/* A peer's word for a timeout must not have us flood it, or keep an id for hours. */
static uint32_t
within_reason(uint32_t timeout, uint32_t longest)
{
	return UROCE_MIN(UROCE_MAX(timeout, UROCE_CM_RESEND_TIMEOUT), longest);
}

struct arrival {
	struct uroce_cm *cm;
	const struct uroce_cm_message *message;
	struct uroce_cm_path path; /* back to its sender */
};

/* Answers without keeping anything. */
static void
reply(const struct arrival *in, enum uroce_cm_attribute attribute, uint32_t local_id,
      uint32_t reason)
{
	const struct uroce_cm_message *message = in->message;
	uint8_t mad[UROCE_MAD_LEN];

	uroce_cm_encode(
		&(struct uroce_cm_message){
			.attribute = attribute,
			.transaction = message->transaction,
			.local_id = local_id,
			.remote_id = message->local_id,
			.space = message->space,
			.source = message->dest,
			.subject = message->attribute == UROCE_CM_REP,
			.local_timeout = UROCE_CM_THINKING_TIMEOUT,
			.reason = reason,
		},
		mad);
	in->cm->send(in->cm, &in->path, mad);
}

static struct uroce_cm_id *
find_by_sender(const struct arrival *in)
{
	struct uroce_cm_id *id;

	LIST_FOREACH(id, &in->cm->by_sender[in->message->local_id % UROCE_CM_BUCKETS], link)
		if (id->remote_id == in->message->local_id && id->state != UROCE_CM_CLOSED &&
		    uroce_gid_equal(&id->info.remote.gid, &in->message->source.gid))
			return id;
	return NULL;
}

static struct uroce_cm_id *
find_by_recipient(const struct arrival *in)
{
	struct uroce_cm_id *id = uroce_table_find(&in->cm->ids, in->message->remote_id);

	if (id == NULL || !uroce_gid_equal(&id->info.remote.gid, &in->message->source.gid) ||
	    uroce_cm_is_datagram(id) != (in->message->attribute == UROCE_CM_SIDR_REP))
		return NULL;
	return id->remote_id == in->message->local_id || id->state == UROCE_CM_REQ_SENT ? id : NULL;
}

static struct uroce_cm_id *
find_listener(const struct arrival *in)
{
	const struct uroce_cm_message *message = in->message;
	struct uroce_cm_id *id;

	LIST_FOREACH(id, &in->cm->by_port[message->dest.port % UROCE_CM_BUCKETS], link) {

		if (id->state == UROCE_CM_LISTENING && id->space == message->space &&
		    id->info.local.port == message->dest.port &&
		    uroce_cm_is_datagram(id) == (message->attribute == UROCE_CM_SIDR_REQ) &&
		    uroce_cm_hears(&id->info.local.gid, id->binding, &message->dest.gid))
			return id;
	}
	return NULL;
}

static void
on_duplicate_request(const struct arrival *in, struct uroce_cm_id *id)
{
	/* The connection's traffic class may be its listener's, which the REQ does not show. */
	const struct arrival known = {in->cm, in->message, id->path};

	if (id->state == UROCE_CM_REQ_RECEIVED) {
		if (!uroce_cm_is_datagram(id))
			reply(&known, UROCE_CM_MRA, id->object.id, 0);
	} else if (!id->was_connected) {
		/* The REP, REJ or SIDR_REP was lost. */
		if (id->sent[0] != 0)
			uroce_cm_send_again(in->cm, id);
	} else if (id->state == UROCE_CM_TIMEWAIT) {
		reply(&known, UROCE_CM_REJ, 0, UROCE_REJ_STALE);
	}
}

static void
on_request(const struct arrival *in)
{
	const struct uroce_cm_message *message = in->message;
	bool datagram = message->attribute == UROCE_CM_SIDR_REQ;
	struct uroce_cm_id *id = find_by_sender(in), *listener = find_listener(in);

	if (id != NULL) {
		on_duplicate_request(in, id);
	} else if (listener == NULL) {
		reply(in, datagram ? UROCE_CM_SIDR_REP : UROCE_CM_REJ, 0,
		      datagram ? UROCE_SIDR_NO_LISTENER : UROCE_REJ_NO_LISTENER);
	} else if (!datagram && message->params.unreliable > 1) {
		reply(in, UROCE_CM_REJ, 0, UROCE_REJ_BAD_TRANSPORT);
	} else if (!datagram &&
		   (message->params.mtu < IBV_MTU_256 || message->params.mtu > in->cm->mtu)) {
		reply(in, UROCE_CM_REJ, 0, UROCE_REJ_BAD_MTU);
	} else if (listener->object.users < listener->backlog &&
		   (id = uroce_cm_create(in->cm, listener->owner, listener->channel,
					 listener->space)) != NULL) {
		/* Past the backlog a request is dropped, and its sender tries again. */
		listener->object.users++;
		id->state = UROCE_CM_REQ_RECEIVED;
		id->passive = true;
		id->remote_id = message->local_id;
		LIST_INSERT_HEAD(&in->cm->by_sender[id->remote_id % UROCE_CM_BUCKETS], id, link);
		id->transaction = message->transaction;
		id->retries_left = uroce_cm_resends(
			within_reason(message->local_timeout, LONGEST_PEER_TIMEOUT),
			message->max_retries);
		id->info = (struct uroce_cm_info){listener->object.id, 0,
						  message->gid_index,  message->dest,
						  message->source,     message->params};
		id->path = in->path;
		if (id->path.traffic_class == 0)
			id->info.offer.traffic_class = id->path.traffic_class =
				listener->path.traffic_class;
		uroce_cm_tell(in->cm, id, UROCE_CM_REQUEST);
	}
}

static void
on_reply(const struct arrival *in, struct uroce_cm_id *id)
{
	if (id == NULL) {
		/* Linux finds the id that a REJ is for by both of the IDs in it. */
		reply(in, UROCE_CM_REJ, in->message->remote_id, UROCE_REJ_BAD_ID);
	} else if (id->state == UROCE_CM_REQ_SENT) {
		id->remote_id = in->message->local_id;
		id->info.offer = in->message->params;
		uroce_cm_rest(id, UROCE_CM_REP_RECEIVED);
		uroce_cm_tell(in->cm, id, UROCE_CM_RESPONSE);
	} else if (id->state == UROCE_CM_REP_RECEIVED) {
		reply(in, UROCE_CM_MRA, id->object.id, 0);
	} else if (!id->passive && (id->state == UROCE_CM_CONNECTED || !id->was_connected)) {
		/* The RTU, or the REJ, was lost. */
		uroce_cm_send_again(in->cm, id);
	}
}

static void
on_reject(const struct arrival *in, struct uroce_cm_id *id)
{
	const struct uroce_cm_params *params = &in->message->params;

	/* A client that gives up has not learnt our ID. */
	if (id == NULL && in->message->remote_id == 0)
		id = find_by_sender(in);
	/* A REJ of a stale duplicate says nothing about a connection that is up. */
	if (id == NULL || id->state < UROCE_CM_REQ_SENT || id->state > UROCE_CM_CONNECTED ||
	    (id->was_connected && in->message->subject != 2))
		return;
	/*
	 * Programs such as perftest connect and listen at the same moment, and count on the time
	 * that hardware takes to resolve a route. So the first few such refusals only mean "ask
	 * again".
	 */
	if (id->state == UROCE_CM_REQ_SENT && in->message->reason == UROCE_REJ_NO_LISTENER &&
	    id->refusals++ < GRACE_RETRIES) {
		uroce_cm_wait(in->cm, id, GRACE_TIMEOUT);
		return;
	}
	id->info.status = (int32_t)in->message->reason;
	memcpy(id->info.rejection, params->private_data, sizeof(id->info.rejection));
	uroce_cm_linger(in->cm, id);
	uroce_cm_tell(in->cm, id, UROCE_CM_REJECTED);
}

static void
on_disconnect_request(const struct arrival *in, struct uroce_cm_id *id)
{
	if (id != NULL && in->message->params.qpn != id->qpn)
		return;
	reply(in, UROCE_CM_DREP, in->message->remote_id, 0);
	if (id == NULL || id->state < UROCE_CM_REP_SENT || id->state > UROCE_CM_DREQ_SENT)
		return;
	/* The RTU was lost, and the program should still see a connection before its end. */
	if (id->state == UROCE_CM_REP_SENT)
		uroce_cm_establish(in->cm, id);
	uroce_cm_linger(in->cm, id);
	uroce_cm_tell(in->cm, id, UROCE_CM_DISCONNECTED);
}

void
uroce_cm_input(struct uroce_cm *cm, const struct uroce_cm_message *message)
{
	struct arrival in = {cm,
			     message,
			     {message->source.gid, message->gid_index,
			      message->params.traffic_class, message->params.service_level}};
	struct uroce_cm_id *id = find_by_recipient(&in);
	enum uroce_cm_state state = id != NULL ? id->state : UROCE_CM_CLOSED;

	if (id != NULL)
		in.path = id->path;
	switch (message->attribute) {
	case UROCE_CM_REQ:
	case UROCE_CM_SIDR_REQ:
		on_request(&in);
		break;
	case UROCE_CM_REP:
		on_reply(&in, id);
		break;
	case UROCE_CM_REJ:
		on_reject(&in, id);
		break;
	case UROCE_CM_DREQ:
		on_disconnect_request(&in, id);
		break;
	case UROCE_CM_RTU:
		if (state == UROCE_CM_REP_SENT)
			uroce_cm_establish(cm, id);
		break;
	case UROCE_CM_MRA:
		/* The retries go on, so that a lost answer is soon asked for again. */
		if ((state == UROCE_CM_REQ_SENT || state == UROCE_CM_REP_SENT) && !id->extended) {
			id->extended = true;
			id->retries_left =
				UROCE_MAX(id->retries_left,
					  uroce_cm_resends(within_reason(message->local_timeout,
									 UROCE_CM_THINKING_TIMEOUT),
							   0));
		}
		break;
	case UROCE_CM_DREP:
		if (state == UROCE_CM_DREQ_SENT) {
			uroce_cm_linger(cm, id);
			uroce_cm_tell(cm, id, UROCE_CM_DISCONNECTED);
		}
		break;
	case UROCE_CM_SIDR_REP:
		if (state == UROCE_CM_REQ_SENT) {
			id->info.offer = message->params;
			id->info.status = (int32_t)message->reason;
			uroce_cm_linger(cm, id);
			uroce_cm_tell(cm, id,
				      message->reason == 0 ? UROCE_CM_ESTABLISHED
							   : UROCE_CM_UNREACHABLE);
		}
		break;
	}
}
