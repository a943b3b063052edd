/* SPDX-License-Identifier: BSD-3-Clause */

/* Bytes between a socket and its QP, a buffer at a time. */
#include "tcp/tcp_pvt.h"

#define KEPT_BUFFERS 4
/*
 * iWARP has no RNR NAK, and an adapter ends the connection when a SEND finds no receive. We take
 * messages in far larger batches than it would, so a program gets this long to post one.
 */
#define RECEIVE_WAIT_NS (5 * UROCE_SECOND)

struct tcp_buffer *
uroce_tcp_get_buffer(struct uroce_tcp *tcp)
{
	struct tcp_buffer *buffer = tcp->free_buffers;

	if (uroce_likely(buffer != NULL)) {
		tcp->free_buffers = buffer->next;
		tcp->free_buffer_count--;
	} else if ((buffer = malloc(sizeof(*buffer))) == NULL) {
		return NULL;
	}
	buffer->start = buffer->end = 0;
	return buffer;
}

void
uroce_tcp_put_buffer(struct uroce_tcp *tcp, struct tcp_buffer **buffer)
{
	if (*buffer != NULL && tcp->free_buffer_count < KEPT_BUFFERS) {
		(*buffer)->next = tcp->free_buffers;
		tcp->free_buffers = *buffer;
		tcp->free_buffer_count++;
	} else {
		free(*buffer);
	}
	*buffer = NULL;
}

static void
on_output(struct uroce_llp *llp)
{
	struct tcp_id *id = UROCE_CONTAINER_OF(llp, struct tcp_id, llp);

	if (!id->is_blocked)
		tcp_enqueue(id, TCP_HAS_OUTPUT);
}

static void
on_end(struct uroce_llp *llp, const uint8_t *bytes, uint32_t len)
{
	struct tcp_id *id = UROCE_CONTAINER_OF(llp, struct tcp_id, llp);

	id->qp = NULL;
	uroce_tcp_id_end(id, bytes, len);
	uroce_tcp_raise(id, UROCE_CM_DISCONNECTED, 0);
}

int
uroce_tcp_attach(struct tcp_id *id, struct uroce_core_qp *qp, const struct uroce_mpa_terms *terms)
{
	int error;

	id->llp = (struct uroce_llp){on_output,		on_end, id->info.remote.gid,
				     uroce_tcp_mss(id), false,	id->tcp->options.rfc7306};
	error = uroce_iwarp_attach(qp, &id->llp, terms);
	if (error != 0)
		return error;
	id->qp = qp;
	id->state = TCP_CONNECTED;
	tcp_enqueue(id, TCP_STREAMS);
	tcp_enqueue(id, TCP_READABLE);
	uroce_tcp_raise(id, UROCE_CM_ESTABLISHED, 0);
	return 0;
}

/* Returns whether there are new bytes. If the stream has ended, so has the QP. */
static bool
fill(struct tcp_id *id)
{
	struct tcp_buffer *rx = id->rx;
	ssize_t got;

	if (rx->start != 0 && TCP_BUFFER_SIZE - rx->end < UROCE_MPA_MAX_FPDU) {
		memmove(rx->bytes, rx->bytes + rx->start, rx->end - rx->start);
		rx->end -= rx->start;
		rx->start = 0;
	}
	got = recv(id->socket.fd, rx->bytes + rx->end, TCP_BUFFER_SIZE - rx->end, 0);
	if (got > 0) {
		rx->end += got;
		id->repeats_left = 0;
		if (rx->end == TCP_BUFFER_SIZE || id->has_hung_up)
			tcp_enqueue(id, TCP_READABLE);
	} else if (got == 0) {
		/* A send fails with EPIPE if the peer has merely closed first. */
		uroce_iwarp_stream_ended(id->qp, id->error != 0 && id->error != EPIPE ? id->error
						 : rx->start != rx->end		      ? ECONNRESET
										      : 0);
	} else if (errno != EAGAIN) {
		uroce_iwarp_stream_ended(id->qp, errno);
	}
	return got > 0;
}

static void
await_receive(struct tcp_id *id)
{
	id->receives_taken = id->qp->rq->ring.index;
	tcp_start_timer(id, RECEIVE_WAIT_NS);
}

bool
uroce_tcp_receive(struct tcp_id *id)
{
	bool was_waiting = id->queues & 1 << TCP_AWAITS_RECEIVE, has_bytes;
	size_t taken = 0;

	if (id->rx == NULL && (id->rx = uroce_tcp_get_buffer(id->tcp)) == NULL) {
		uroce_iwarp_stream_ended(id->qp, ENOMEM);
		return true;
	}
	has_bytes = !was_waiting && fill(id);
	if (has_bytes || was_waiting)
		taken = uroce_iwarp_input(id->qp, id->rx->bytes + id->rx->start,
					  id->rx->end - id->rx->start);
	id->rx->start += taken;
	if (id->rx->start == id->rx->end)
		uroce_tcp_put_buffer(id->tcp, &id->rx);
	if (uroce_unlikely(id->qp == NULL))
		return true;
	if (uroce_unlikely(uroce_iwarp_awaits_receive(id->qp))) {
		if (!was_waiting || taken != 0)
			await_receive(id);
		tcp_enqueue(id, TCP_AWAITS_RECEIVE);
	} else if (uroce_unlikely(was_waiting)) {
		tcp_dequeue(id, TCP_AWAITS_RECEIVE);
		tcp_enqueue(id, TCP_READABLE);
	}
	return has_bytes || taken != 0;
}

/* Returns whether the socket has taken all of `tx`, which is then freed. */
static bool
drain(struct tcp_id *id)
{
	struct tcp_buffer *tx = id->tx;
	ssize_t sent = tx->start != tx->end ? send(id->socket.fd, tx->bytes + tx->start,
						   tx->end - tx->start, MSG_NOSIGNAL)
					    : 0;

	if (uroce_unlikely(sent < 0 && errno != EAGAIN)) {
		/* Reading ends the QP, since what has arrived may include the peer's Terminate. */
		id->error = id->error != 0 ? id->error : errno;
		id->has_hung_up = true;
		tcp_enqueue(id, TCP_READABLE);
	}
	tx->start += UROCE_MAX(sent, 0);
	id->sent += UROCE_MAX(sent, 0);
	tcp_enqueue(id, TCP_UNACKNOWLEDGED);
	id->is_blocked = tx->start != tx->end;
	if (!id->is_blocked)
		uroce_tcp_put_buffer(id->tcp, &id->tx);
	return !id->is_blocked;
}

bool
uroce_tcp_transmit(struct tcp_id *id)
{
	bool may_have_more = id->tx != NULL, has_bytes = true;

	if (id->tx == NULL) {
		if (uroce_unlikely((id->tx = uroce_tcp_get_buffer(id->tcp)) == NULL)) {
			uroce_iwarp_stream_ended(id->qp, ENOMEM);
			return true;
		}
		id->tx->end = uroce_iwarp_output(id->qp, id->tx->bytes, TCP_BUFFER_SIZE);
		may_have_more = TCP_BUFFER_SIZE - id->tx->end < UROCE_MPA_MAX_FPDU;
		has_bytes = id->tx->end != 0;
	}
	if (drain(id)) {
		if (may_have_more)
			tcp_enqueue(id, TCP_HAS_OUTPUT);
		uroce_iwarp_sent(id->qp);
	}
	return has_bytes;
}

static void
repeat_ready(struct tcp_id *id)
{
	id->repeats_left--;
	tcp_start_timer(id, TCP_REPEAT_NS << 2 * (TCP_REPEATS - id->repeats_left));
	uroce_iwarp_repeat_ready(id->qp);
}

void
uroce_tcp_expire_stream(struct tcp_id *id)
{
	/* This process may have been stopped, so what was awaited may have come meanwhile. */
	if (uroce_tcp_receive(id) && (id->qp == NULL || !uroce_iwarp_awaits_initiator(id->qp)))
		return;
	/* While other QPs take receives from its SRQ, its turn will come. */
	if (uroce_iwarp_awaits_receive(id->qp) && id->receives_taken != id->qp->rq->ring.index)
		await_receive(id);
	else if (id->rx != NULL && uroce_iwarp_awaits_receive(id->qp))
		uroce_iwarp_give_up_receive(id->qp, id->rx->bytes + id->rx->start);
	else if (uroce_iwarp_awaits_initiator(id->qp) && id->is_peer_to_peer)
		uroce_iwarp_stream_ended(id->qp, ETIMEDOUT);
	else if (uroce_iwarp_awaits_initiator(id->qp))
		uroce_iwarp_stop_awaiting(id->qp);
	else if (id->repeats_left != 0)
		repeat_ready(id);
}

/* Closing a socket that has unread bytes would reset it, and lose those that it has yet to send. */
void
uroce_tcp_advance_ending(struct tcp_id *id)
{
	ssize_t got;

	uroce_tcp_put_buffer(id->tcp, &id->rx);
	if ((id->tx == NULL || drain(id)) && !id->delays_end)
		shutdown(id->socket.fd, SHUT_WR);
	got = recv(id->socket.fd, NULL, TCP_BUFFER_SIZE, MSG_TRUNC);
	if (got > 0)
		tcp_enqueue(id, TCP_READABLE);
	else if (id->error != 0 || (got == 0 ? id->tx == NULL : errno != EAGAIN))
		uroce_tcp_id_close(id);
}

void
uroce_tcp_expire_ending(struct tcp_id *id)
{
	if (!id->delays_end &&
	    (uroce_tcp_unacknowledged(id) == 0 || uroce_tcp_host_is_silent(id))) {
		uroce_tcp_id_close(id);
		return;
	}
	id->delays_end = false;
	tcp_enqueue(id, TCP_READABLE);
	tcp_start_timer(id, TCP_ENDING_NS);
}
