/* SPDX-License-Identifier: BSD-3-Clause */

/* An id's life, and its events. */
#include "tcp/tcp_pvt.h"

/*
 * Linux's siw acts on the end of a stream before what came just ahead of it. It would lose a
 * rejection's private data, or fail a SEND that we have received.
 */
#define END_DELAY_NS (50 * UROCE_MS)

struct tcp_id *
uroce_tcp_id_create(struct uroce_tcp *tcp, struct uroce_context *owner,
		    struct uroce_device_channel *channel)
{
	struct tcp_id *id;

	if (tcp->ids.count == UROCE_CM_MAX_IDS)
		return uroce_fail_null(ENOMEM, "the limit of %d ids is reached", UROCE_CM_MAX_IDS);
	id = calloc(1, sizeof(*id));
	if (id == NULL || uroce_table_add(&tcp->ids, &id->object) != 0) {
		free(id);
		return uroce_fail_null(ENOMEM, "no memory for an id");
	}
	id->tcp = tcp;
	id->socket.fd = -1;
	id->owner = owner;
	id->channel = channel;
	return id;
}

void
uroce_tcp_raise(struct tcp_id *id, enum uroce_cm_event type, int status)
{
	struct uroce_event event = {type, id->object.id,
				    type == UROCE_CM_CONNECT_REQUEST ? id->info.listener : 0,
				    status};

	id->info.status = status;
	if (id->owner != NULL &&
	    !id->channel->events.handler.post(&id->channel->events.handler, &event))
		id->tcp->lane->core.counters.lost_events++;
}

void
uroce_tcp_id_end(struct tcp_id *id, const uint8_t *bytes, uint32_t len)
{
	if (len != 0 && (id->tx != NULL || (id->tx = uroce_tcp_get_buffer(id->tcp)) != NULL)) {
		memcpy(id->tx->bytes + id->tx->end, bytes, len);
		id->tx->end += len;
	}
	for (enum tcp_queue queue = 0; queue < TCP_QUEUES; queue++)
		if (queue != TCP_UNACKNOWLEDGED)
			tcp_dequeue(id, queue);
	id->state = TCP_ENDING;
	id->tcp->ending_count++;
	id->delays_end = !id->llp.peer_is_uroce;
	tcp_start_timer(id, id->delays_end ? END_DELAY_NS : TCP_ENDING_NS);
	tcp_enqueue(id, TCP_READABLE);
}

void
uroce_tcp_id_close(struct tcp_id *id)
{
	struct uroce_tcp *tcp = id->tcp;

	uroce_descriptor_close(&id->socket);
	uroce_wheel_remove(&tcp->wheel, &id->timer);
	for (enum tcp_queue queue = 0; queue < TCP_QUEUES; queue++)
		tcp_dequeue(id, queue);
	uroce_tcp_put_buffer(tcp, &id->rx);
	uroce_tcp_put_buffer(tcp, &id->tx);
	tcp->ending_count -= id->state == TCP_ENDING;
	id->state = TCP_ENDED;
	if (id->owner == NULL) {
		uroce_table_remove(&tcp->ids, &id->object);
		free(id);
	}
}

static void
disown(struct tcp_id *id)
{
	id->owner = NULL;
	id->channel = NULL;
	id->info.listener = 0;
	if (id->state == TCP_CONNECTED)
		uroce_iwarp_qp_modify(id->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR},
				      IBV_QP_STATE);
	else if (id->state == TCP_REQUESTED)
		uroce_tcp_reject(id, &(struct uroce_cm_params){0});
	else if (id->state != TCP_ENDING)
		uroce_tcp_id_close(id);
}

/* A listener takes with it the requests that its program has not looked at. */
void
uroce_tcp_id_release(struct tcp_id *id)
{
	struct tcp_id *request;

	if (id->state == TCP_LISTENING)
		UROCE_TABLE_FOREACH(request, &id->tcp->ids)
			if (request->info.listener == id->object.id)
				disown(request);
	disown(id);
}
