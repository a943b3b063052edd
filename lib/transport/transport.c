/* SPDX-License-Identifier: BSD-3-Clause */

#include "transport/transport.h"

#include <stdlib.h>

#include "transport/roles.h"

#define MAX_LETTERS 65536

int
uroce_transport_init(struct uroce_transport *transport, const struct uroce_tuning *tuning)
{
	TAILQ_INIT(&transport->prompt);
	TAILQ_INIT(&transport->bulk);
	STAILQ_INIT(&transport->letters);
	transport->tuning = *tuning;
	return uroce_held_pool_init(&transport->held,
				    tuning->selective_recovery ? tuning->held_packets : 0);
}

void
uroce_transport_send_letter(struct uroce_transport *transport, const struct uroce_path *path,
			    const struct uroce_headers *hdr, const void *payload)
{
	struct uroce_letter *letter = transport->letter_count < MAX_LETTERS
					      ? malloc(sizeof(*letter) + hdr->payload_len)
					      : NULL;

	if (letter == NULL) {
		transport->counters.drop_no_buffer++;
		return;
	}
	letter->path = *path;
	letter->hdr = *hdr;
	memcpy(letter->payload, payload, hdr->payload_len);
	STAILQ_INSERT_TAIL(&transport->letters, letter, link);
	transport->letter_count++;
}

static void
drop_letter(struct uroce_transport *transport)
{
	struct uroce_letter *letter = STAILQ_FIRST(&transport->letters);

	STAILQ_REMOVE_HEAD(&transport->letters, link);
	transport->letter_count--;
	free(letter);
}

void
uroce_transport_fini(struct uroce_transport *transport)
{
	while (!STAILQ_EMPTY(&transport->letters))
		drop_letter(transport);
	uroce_held_pool_fini(&transport->held);
}

/* A few at a time, so that a flood of requests for connections cannot stop those that exist. */
static uroce_cold void
send_letters(struct uroce_transport *transport, struct uroce_tx *tx)
{
	const struct uroce_letter *letter;

	for (unsigned int left = UROCE_MIN(uroce_tx_room(tx), UROCE_BURST / 4);
	     left-- > 0 && (letter = STAILQ_FIRST(&transport->letters)) != NULL;) {
		uroce_tx_add_direct(tx, &letter->path, &letter->hdr, NULL, letter->payload);
		drop_letter(transport);
	}
}

void
uroce_scope_raise(struct uroce_scope *scope, struct uroce_event_sink *sink,
		  enum ibv_event_type type, uint32_t cookie)
{
	if (!sink->post(sink, &(struct uroce_event){type, cookie}))
		scope->transport->counters.lost_events++;
}

unsigned int
uroce_transport_expire(struct uroce_transport *transport)
{
	struct uroce_timer *timer;
	unsigned int fired = 0;

	for (; (timer = uroce_wheel_expire(&transport->wheel, transport->now_ns)) != NULL; fired++)
		uroce_retry_expire(UROCE_CONTAINER_OF(timer, struct uroce_qp, req.timer));
	if (fired != 0)
		uroce_transport_settle(transport);
	for (; transport->pace_wheel.count != 0 &&
	       (timer = uroce_wheel_expire(&transport->pace_wheel,
					   transport->now_ns << UROCE_PACE_SHIFT)) != NULL;
	     fired++)
		uroce_congestion_expire(UROCE_CONTAINER_OF(timer, struct uroce_qp, pace_timer));
	return fired;
}

uint64_t
uroce_transport_deadline(const struct uroce_transport *transport)
{
	uint64_t retry_ns = uroce_wheel_deadline(&transport->wheel);
	uint64_t pace_ns = uroce_wheel_deadline(&transport->pace_wheel);

	return pace_ns == UROCE_NEVER ? retry_ns : UROCE_MIN(retry_ns, pace_ns >> UROCE_PACE_SHIFT);
}

static void
flush_memory(struct uroce_transport *transport)
{
	struct uroce_qp *qp;

	SLIST_FOREACH(qp, &transport->touched, touched_link)
		uroce_mem_flush(qp->req.stream.mem);
}

void
uroce_transport_deliver(struct uroce_transport *transport)
{
	flush_memory(transport);
	for (uint32_t i = 0; i < transport->receipt_count; i++)
		uroce_receipt_deliver(&transport->receipts[i]);
	transport->receipt_count = 0;
}

void
uroce_transport_settle(struct uroce_transport *transport)
{
	struct uroce_qp *qp;

	uroce_transport_deliver(transport);

	while ((qp = SLIST_FIRST(&transport->touched)) != NULL) {
		SLIST_REMOVE_HEAD(&transport->touched, touched_link);
		qp->touched = false;
		uroce_qp_settle(qp);
	}
	uroce_cq_publish_all(transport);
	uroce_held_pool_sweep(&transport->held);
}

static bool
take_responders_turn(struct uroce_qp *qp, struct uroce_tx *tx)
{
	if (uroce_unlikely(qp->cnp_due)) {
		uroce_congestion_send_cnp(qp, tx);
		if (uroce_tx_room(tx) == 0)
			return true;
	}
	if (uroce_unlikely(qp->flow.rate != 0) && uroce_answer_is_pending(&qp->resp))
		return uroce_congestion_pace(qp, tx, uroce_responder_output);
	return uroce_responder_output(qp, tx);
}

static bool
take_requesters_turn(struct uroce_qp *qp, struct uroce_tx *tx)
{
	if (uroce_unlikely(qp->flow.rate != 0))
		return uroce_congestion_pace(qp, tx, uroce_requester_output);
	return uroce_requester_output(qp, tx);
}

/* Gives turns from the head of `queue` until the burst is full. */
static void
serve(struct uroce_transport *transport, struct uroce_turn_queue *queue, struct uroce_tx *tx)
{
	struct uroce_turn *turn;

	while (uroce_tx_room(tx) != 0 && (turn = TAILQ_FIRST(queue)) != NULL) {
		struct uroce_qp *qp = turn->responder
					      ? UROCE_CONTAINER_OF(turn, struct uroce_qp, resp.turn)
					      : UROCE_CONTAINER_OF(turn, struct uroce_qp, req.turn);
		unsigned int count = tx->count, bytes = tx->bytes;
		bool more;

		uroce_turn_cancel(transport, turn);
		more = turn->responder ? take_responders_turn(qp, tx)
				       : take_requesters_turn(qp, tx);
		qp->history->tx_packets += tx->count - count;
		qp->history->tx_bytes += tx->bytes - bytes;
		if (more)
			uroce_turn_request(transport, UROCE_BULK, turn);
	}
}

unsigned int
uroce_transport_output(struct uroce_transport *transport, struct uroce_frame *frames,
		       unsigned int room)
{
	struct uroce_tx tx;

	tx.frames = frames;
	tx.count = tx.bytes = tx.note_count = 0;
	tx.room = room;
	/* ACKs that were due before a letter, such as one that ends the connection, go before it.
	 */
	if (uroce_unlikely(transport->letter_count != 0)) {
		tx.room = room / 2;
		serve(transport, &transport->prompt, &tx);
		tx.room = room;
		send_letters(transport, &tx);
	}
	/*
	 * Responders sit out every other burst if there is something else to send. So a reply is
	 * not slowed by the ACK of the request that it answers, and neither queue can starve the
	 * other.
	 */
	if (!transport->prompt_waited)
		serve(transport, &transport->bulk, &tx);
	transport->prompt_waited = tx.count != 0 && !TAILQ_EMPTY(&transport->prompt);
	if (tx.count == 0) {
		serve(transport, &transport->prompt, &tx);
		serve(transport, &transport->bulk, &tx);
	}
	flush_memory(transport);
	transport->counters.tx_packets += uroce_tx_seal(&tx);
	transport->counters.tx_bytes += tx.bytes;
	uroce_transport_settle(transport);
	return tx.count;
}
