/* SPDX-License-Identifier: BSD-3-Clause */

/* A lane's transport as a whole: its timers, committing a batch, and suspending one. */
#include "transport/roles.h"

#define TIMERS_IN_A_PASS 256

int
uroce_transport_init(struct uroce_transport *transport, uint32_t port_mtu,
		     const struct uroce_tuning *tuning, bool restart_resumed_reads)
{
	uroce_core_lane_init(&transport->core, port_mtu);
	transport->tuning = *tuning;
	for (unsigned int tc = 0; tc < UROCE_CC_CLASSES; tc++) {
		const struct uroce_cc *cc = uroce_tuning_cc_of(tuning, tc);

		transport->has_cc |= cc != NULL;
		transport->controls_datagrams |=
			cc != NULL && (cc->on_cnp == NULL || tuning->ud_control);
	}
	transport->restart_resumed_reads = restart_resumed_reads;
	STAILQ_INIT(&transport->control_packets);
	return uroce_ooo_pool_init(&transport->ooo,
				   tuning->selective_recovery ? tuning->held_packets : 0);
}

void
uroce_transport_fini(struct uroce_transport *transport)
{
	uroce_transport_drop_control(transport);
	uroce_ooo_pool_fini(&transport->ooo);
}

unsigned int
uroce_transport_fire_timers(struct uroce_transport *transport)
{
	struct uroce_core_lane *lane = &transport->core;
	struct uroce_timer *timer;
	unsigned int fired = 0;

	for (; fired < TIMERS_IN_A_PASS &&
	       (timer = uroce_wheel_expire(&lane->wheel, lane->now_ns)) != NULL;
	     fired++)
		uroce_recovery_on_timer(
			UROCE_CONTAINER_OF(timer, struct uroce_qp, req.ack_timer.timer));
	if (fired != 0)
		uroce_transport_commit(transport);
	if (uroce_unlikely(transport->shared_window.in_force)) {
		uroce_shared_window_on_time(&transport->shared_window, lane->now_ns);
		uroce_congestion_pause_requesters(transport);
	}
	for (; transport->pace_wheel.count != 0 && fired < 2 * TIMERS_IN_A_PASS &&
	       (timer = uroce_wheel_expire(&transport->pace_wheel,
					   lane->now_ns << UROCE_PACE_SHIFT)) != NULL;
	     fired++)
		uroce_congestion_wake(UROCE_CONTAINER_OF(timer, struct uroce_qp, pace_timer));
	return fired;
}

uint64_t
uroce_transport_deadline(const struct uroce_transport *transport)
{
	uint64_t retry_ns = uroce_wheel_deadline(&transport->core.wheel);
	uint64_t pace_ns = uroce_wheel_deadline(&transport->pace_wheel);

	if (transport->core.has_qos) {
		uint64_t qos_ns = uroce_qos_deadline(&transport->core.qos, transport->core.now_ns);

		retry_ns = UROCE_MIN(retry_ns, qos_ns);
	}
	if (uroce_shared_window_is_full(&transport->shared_window))
		retry_ns = UROCE_MIN(retry_ns, transport->shared_window.reopen_ns);
	return pace_ns == UROCE_NEVER ? retry_ns : UROCE_MIN(retry_ns, pace_ns >> UROCE_PACE_SHIFT);
}

void
uroce_transport_deliver(struct uroce_transport *transport)
{
	uroce_transport_flush(transport);
	for (uint32_t i = 0; i < transport->pending_wc_count; i++)
		uroce_pending_wc_deliver(&transport->pending_wcs[i]);
	transport->pending_wc_count = 0;
}

void
uroce_transport_commit(struct uroce_transport *transport)
{
	struct uroce_core_lane *lane = &transport->core;
	struct uroce_core_qp *qp;

	if (SLIST_EMPTY(&lane->dirty) && STAILQ_EMPTY(&lane->unpublished) &&
	    transport->pending_wc_count == 0 && TAILQ_EMPTY(&transport->ooo.released))
		return;
	uroce_transport_deliver(transport);
	while ((qp = SLIST_FIRST(&lane->dirty)) != NULL) {
		SLIST_REMOVE_HEAD(&lane->dirty, dirty_link);
		qp->dirty = false;
		uroce_qp_commit(uroce_qp_of(qp));
	}
	if (!STAILQ_EMPTY(&lane->unpublished))
		uroce_cq_publish_all(lane);
	uroce_ooo_pool_reclaim(&transport->ooo);
}

static void
resume_sending(struct uroce_transport *transport)
{
	uroce_transport_note_descheduled(transport);
	uroce_transport_unblock(transport);
}

void
uroce_transport_set_stalled(struct uroce_transport *transport, bool stalled)
{
	if (transport->wire_stalled && !stalled)
		resume_sending(transport);
	transport->wire_stalled = stalled;
}

void
uroce_transport_suspend(struct uroce_transport *transport, struct uroce_core_context *context,
			struct uroce_suspended_batch *batch)
{
	context->suspended = true;
	uroce_cq_publish_all(&transport->core);
	batch->dirty = transport->core.dirty;
	batch->pending_wc_count = transport->pending_wc_count;
	memcpy(batch->pending_wcs, transport->pending_wcs, sizeof(batch->pending_wcs));
	TAILQ_INIT(&batch->released);
	TAILQ_CONCAT(&batch->released, &transport->ooo.released, link);
	SLIST_INIT(&transport->core.dirty);
	transport->pending_wc_count = 0;
}

void
uroce_transport_resume(struct uroce_transport *transport, struct uroce_core_context *context,
		       struct uroce_suspended_batch *batch)
{
	context->suspended = false;
	transport->core.dirty = batch->dirty;
	transport->pending_wc_count = batch->pending_wc_count;
	memcpy(transport->pending_wcs, batch->pending_wcs, sizeof(batch->pending_wcs));
	TAILQ_CONCAT(&transport->ooo.released, &batch->released, link);
	resume_sending(transport);
}
