/* SPDX-License-Identifier: BSD-3-Clause */

#include "transport/transport.h"

#include <stdlib.h>

#include "transport/roles.h"

#define MAX_LETTERS 65536
#define TIMERS_IN_A_PASS 256

int
uroce_transport_init(struct uroce_transport *transport, const struct uroce_tuning *tuning)
{
	uroce_sched_init(&transport->sched);
	STAILQ_INIT(&transport->filled);
	STAILQ_INIT(&transport->letters);
	transport->tuning = *tuning;
	return uroce_held_pool_init(&transport->held,
				    tuning->selective_recovery ? tuning->held_packets : 0);
}

struct uroce_letter *
uroce_letter_create(const struct uroce_path *path, const struct uroce_headers *hdr,
		    const void *payload)
{
	struct uroce_letter *letter = malloc(sizeof(*letter) + hdr->payload_len);

	if (letter != NULL) {
		letter->path = *path;
		letter->hdr = *hdr;
		memcpy(letter->payload, payload, hdr->payload_len);
	}
	return letter;
}

void
uroce_transport_queue_letter(struct uroce_transport *transport, struct uroce_letter *letter)
{
	if (letter == NULL || transport->letter_count == MAX_LETTERS) {
		transport->counters.drop_no_buffer++;
		free(letter);
		return;
	}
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
uroce_scope_init(struct uroce_scope *scope, struct uroce_transport *transport,
		 struct uroce_mem *mem)
{
	*scope = (struct uroce_scope){.transport = transport, .mem = mem};
	TAILQ_INIT(&scope->requesters);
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

	for (; fired < TIMERS_IN_A_PASS &&
	       (timer = uroce_wheel_expire(&transport->wheel, transport->now_ns)) != NULL;
	     fired++)
		uroce_retry_expire(UROCE_CONTAINER_OF(timer, struct uroce_qp, req.timer));
	if (fired != 0)
		uroce_transport_settle(transport);
	if (uroce_unlikely(transport->sched.window.in_force))
		uroce_shared_window_expire(transport);
	for (; transport->pace_wheel.count != 0 && fired < 2 * TIMERS_IN_A_PASS &&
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

	if (transport->sched.window.lapse_ns != 0)
		retry_ns = UROCE_MIN(retry_ns, transport->sched.window.lapse_ns);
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

void
uroce_transport_set_stalled(struct uroce_transport *transport, bool stalled)
{
	if (transport->wire_stalled && !stalled) {
		uroce_transport_note_pause(transport);
		uroce_sched_unpark(&transport->sched);
	}
	transport->wire_stalled = stalled;
}

void
uroce_transport_suspend(struct uroce_transport *transport, struct uroce_scope *scope,
			struct uroce_suspended_batch *batch)
{
	scope->suspended = true;
	uroce_cq_publish_all(transport);
	batch->touched = transport->touched;
	batch->receipt_count = transport->receipt_count;
	memcpy(batch->receipts, transport->receipts, sizeof(batch->receipts));
	TAILQ_INIT(&batch->spent);
	TAILQ_CONCAT(&batch->spent, &transport->held.spent, link);
	SLIST_INIT(&transport->touched);
	transport->receipt_count = 0;
}

void
uroce_transport_resume(struct uroce_transport *transport, struct uroce_scope *scope,
		       struct uroce_suspended_batch *batch)
{
	scope->suspended = false;
	transport->touched = batch->touched;
	transport->receipt_count = batch->receipt_count;
	memcpy(transport->receipts, batch->receipts, sizeof(batch->receipts));
	TAILQ_CONCAT(&transport->held.spent, &batch->spent, link);
	uroce_transport_note_pause(transport);
	uroce_sched_unpark(&transport->sched);
}

/* Returns whether the burst may have other frames too. */
static uroce_cold bool
schedule_letters(struct uroce_transport *transport, struct uroce_tx *tx)
{
	const struct uroce_sched *sched = &transport->sched;
	/* ACKs that were due before a letter, such as one that ends the connection, go first. */
	bool must_wait =
		transport->isolates_contexts ? sched->waiting != 0 : !TAILQ_EMPTY(&sched->prompt);

	transport->letters_waited = must_wait && !transport->letters_waited;
	if (transport->letters_waited)
		return true;
	send_letters(transport, tx);
	return !transport->isolates_contexts;
}

unsigned int
uroce_transport_output(struct uroce_transport *transport, struct uroce_frame *frames,
		       unsigned int room)
{
	struct uroce_tx tx;

	tx.frames = frames;
	tx.count = tx.bytes = tx.note_count = 0;
	tx.room = room;
	if (uroce_likely(transport->letter_count == 0) || schedule_letters(transport, &tx))
		uroce_sched_fill(transport, &tx);
	flush_memory(transport);
	transport->counters.tx_packets += uroce_tx_seal(&tx);
	transport->counters.tx_bytes += tx.bytes;
	uroce_transport_settle(transport);
	return tx.count;
}
