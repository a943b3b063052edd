/* SPDX-License-Identifier: BSD-3-Clause */

#include "transport/transport.h"

#include <stdlib.h>

#include "transport/roles.h"

#define MAX_CONTROL_PACKETS 65536
#define TIMERS_IN_A_PASS 256

int
uroce_transport_init(struct uroce_transport *transport, const struct uroce_tuning *tuning)
{
	uroce_sched_init(&transport->sched);
	STAILQ_INIT(&transport->filled);
	STAILQ_INIT(&transport->control_packets);
	transport->tuning = *tuning;
	return uroce_ooo_pool_init(&transport->ooo,
				   tuning->selective_recovery ? tuning->held_packets : 0);
}

struct uroce_control_packet *
uroce_control_packet_create(const struct uroce_path *path, const struct uroce_headers *hdr,
			    const void *payload)
{
	struct uroce_control_packet *control = malloc(sizeof(*control) + hdr->payload_len);

	if (control != NULL) {
		control->path = *path;
		control->hdr = *hdr;
		memcpy(control->payload, payload, hdr->payload_len);
	}
	return control;
}

void
uroce_transport_queue_control(struct uroce_transport *transport,
			      struct uroce_control_packet *control)
{
	if (control == NULL || transport->control_count == MAX_CONTROL_PACKETS) {
		transport->counters.drop_no_buffer++;
		free(control);
		return;
	}
	STAILQ_INSERT_TAIL(&transport->control_packets, control, link);
	transport->control_count++;
}

static void
free_first_control(struct uroce_transport *transport)
{
	struct uroce_control_packet *control = STAILQ_FIRST(&transport->control_packets);

	STAILQ_REMOVE_HEAD(&transport->control_packets, link);
	transport->control_count--;
	free(control);
}

void
uroce_transport_fini(struct uroce_transport *transport)
{
	while (!STAILQ_EMPTY(&transport->control_packets))
		free_first_control(transport);
	uroce_ooo_pool_fini(&transport->ooo);
}

/* A few at a time, so that a flood of requests for connections cannot stop those that exist. */
static uroce_cold void
send_control_packets(struct uroce_transport *transport, struct uroce_tx *tx)
{
	const struct uroce_control_packet *control;

	for (unsigned int left = UROCE_MIN(uroce_tx_room(tx), UROCE_BURST / 4);
	     left-- > 0 && (control = STAILQ_FIRST(&transport->control_packets)) != NULL;) {
		uroce_tx_add_direct(tx, &control->path, &control->hdr, NULL, control->payload);
		free_first_control(transport);
	}
}

void
uroce_core_context_init(struct uroce_core_context *context, struct uroce_transport *transport,
			struct uroce_mem *mem)
{
	*context = (struct uroce_core_context){.transport = transport, .mem = mem};
	TAILQ_INIT(&context->requesters);
}

void
uroce_raise_event(struct uroce_core_context *context, struct uroce_event_handler *handler,
		  enum ibv_event_type type, uint32_t cookie)
{
	if (!handler->post(handler, &(struct uroce_event){type, cookie}))
		context->transport->counters.lost_events++;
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
		uroce_transport_commit(transport);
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

	SLIST_FOREACH(qp, &transport->dirty, dirty_link)
		uroce_mem_flush(qp->req.stream.mem);
}

void
uroce_transport_deliver(struct uroce_transport *transport)
{
	flush_memory(transport);
	for (uint32_t i = 0; i < transport->pending_wc_count; i++)
		uroce_pending_wc_deliver(&transport->pending_wcs[i]);
	transport->pending_wc_count = 0;
}

void
uroce_transport_commit(struct uroce_transport *transport)
{
	struct uroce_qp *qp;

	uroce_transport_deliver(transport);

	while ((qp = SLIST_FIRST(&transport->dirty)) != NULL) {
		SLIST_REMOVE_HEAD(&transport->dirty, dirty_link);
		qp->dirty = false;
		uroce_qp_commit(qp);
	}
	uroce_cq_publish_all(transport);
	uroce_ooo_pool_reclaim(&transport->ooo);
}

void
uroce_transport_set_stalled(struct uroce_transport *transport, bool stalled)
{
	if (transport->wire_stalled && !stalled) {
		uroce_transport_note_pause(transport);
		uroce_sched_unblock(&transport->sched);
	}
	transport->wire_stalled = stalled;
}

void
uroce_transport_suspend(struct uroce_transport *transport, struct uroce_core_context *context,
			struct uroce_suspended_batch *batch)
{
	context->suspended = true;
	uroce_cq_publish_all(transport);
	batch->dirty = transport->dirty;
	batch->pending_wc_count = transport->pending_wc_count;
	memcpy(batch->pending_wcs, transport->pending_wcs, sizeof(batch->pending_wcs));
	TAILQ_INIT(&batch->released);
	TAILQ_CONCAT(&batch->released, &transport->ooo.released, link);
	SLIST_INIT(&transport->dirty);
	transport->pending_wc_count = 0;
}

void
uroce_transport_resume(struct uroce_transport *transport, struct uroce_core_context *context,
		       struct uroce_suspended_batch *batch)
{
	context->suspended = false;
	transport->dirty = batch->dirty;
	transport->pending_wc_count = batch->pending_wc_count;
	memcpy(transport->pending_wcs, batch->pending_wcs, sizeof(batch->pending_wcs));
	TAILQ_CONCAT(&transport->ooo.released, &batch->released, link);
	uroce_transport_note_pause(transport);
	uroce_sched_unblock(&transport->sched);
}

/* Returns whether the burst may have other frames too. */
static uroce_cold bool
schedule_control_packets(struct uroce_transport *transport, struct uroce_tx *tx)
{
	const struct uroce_sched *sched = &transport->sched;
	/* ACKs that were due before a letter, such as one that ends the connection, go first. */
	bool must_wait =
		transport->isolates_contexts ? sched->waiting != 0 : !TAILQ_EMPTY(&sched->acks);

	transport->control_deferred = must_wait && !transport->control_deferred;
	if (transport->control_deferred)
		return true;
	send_control_packets(transport, tx);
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
	if (uroce_likely(transport->control_count == 0) || schedule_control_packets(transport, &tx))
		uroce_sched_fill(transport, &tx);
	flush_memory(transport);
	transport->counters.tx_packets += uroce_tx_seal(&tx);
	transport->counters.tx_bytes += tx.bytes;
	uroce_transport_commit(transport);
	return tx.count;
}
