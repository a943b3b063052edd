/* SPDX-License-Identifier: BSD-3-Clause */

#include "transport/transport.h"

#include <stdlib.h>

#include "transport/roles.h"

void
uroce_transport_init(struct uroce_transport *transport)
{
	TAILQ_INIT(&transport->prompt);
	TAILQ_INIT(&transport->bulk);
}

static void
drop_farewell(struct uroce_transport *transport)
{
	struct uroce_farewell *farewell = SLIST_FIRST(&transport->farewells);

	SLIST_REMOVE_HEAD(&transport->farewells, link);
	free(farewell);
}

void
uroce_transport_fini(struct uroce_transport *transport)
{
	while (!SLIST_EMPTY(&transport->farewells))
		drop_farewell(transport);
}

static uroce_cold void
send_farewells(struct uroce_transport *transport, struct uroce_tx *tx)
{
	static const struct uroce_stream no_copies;
	const struct uroce_farewell *farewell;

	while (uroce_tx_room(tx) != 0 && (farewell = SLIST_FIRST(&transport->farewells)) != NULL) {
		uroce_tx_begin(tx, &farewell->path, &farewell->hdr, &no_copies);
		drop_farewell(transport);
	}
}

void
uroce_scope_post(struct uroce_scope *scope, struct uroce_event_sink *sink, enum ibv_event_type type,
		 uint32_t cookie)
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
	return fired;
}

static void
flush_memory(struct uroce_transport *transport)
{
	struct uroce_qp *qp;

	SLIST_FOREACH(qp, &transport->touched, touched_link)
		uroce_mem_flush(qp->req.stream.mem);
}

void
uroce_transport_settle(struct uroce_transport *transport)
{
	struct uroce_qp *qp;

	flush_memory(transport);
	for (uint32_t i = 0; i < transport->receipt_count; i++)
		uroce_receipt_deliver(&transport->receipts[i]);
	transport->receipt_count = 0;

	while ((qp = SLIST_FIRST(&transport->touched)) != NULL) {
		SLIST_REMOVE_HEAD(&transport->touched, touched_link);
		qp->touched = false;
		uroce_qp_settle(qp);
	}
	uroce_cq_publish_all(transport);
}

/* Gives turns from the head of `queue` until the burst is full. */
static void
serve(struct uroce_transport *transport, struct uroce_turn_queue *queue, struct uroce_tx *tx)
{
	struct uroce_turn *turn;

	while (uroce_tx_room(tx) != 0 && (turn = TAILQ_FIRST(queue)) != NULL) {
		bool more;

		uroce_turn_cancel(turn);
		if (turn->responder)
			more = uroce_responder_output(
				UROCE_CONTAINER_OF(turn, struct uroce_qp, resp.turn), tx);
		else
			more = uroce_requester_output(
				UROCE_CONTAINER_OF(turn, struct uroce_qp, req.turn), tx);
		if (more)
			uroce_turn_request(&transport->bulk, turn);
	}
}

unsigned int
uroce_transport_output(struct uroce_transport *transport, struct uroce_frame *frames,
		       unsigned int room)
{
	struct uroce_tx tx;

	tx.frames = frames;
	tx.count = 0;
	tx.room = room;
	if (uroce_unlikely(!SLIST_EMPTY(&transport->farewells)))
		send_farewells(transport, &tx);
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
	uroce_transport_settle(transport);
	return tx.count;
}
