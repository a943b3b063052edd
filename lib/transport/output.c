/* SPDX-License-Identifier: BSD-3-Clause */

/* Filling a burst to send: control packets, and then the QPs that the scheduler chooses. */
#include <stdlib.h>

#include "transport/roles.h"

#define MAX_CONTROL_PACKETS 65536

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
		transport->core.counters.drop_no_buffer++;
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
uroce_transport_drop_control(struct uroce_transport *transport)
{
	while (!STAILQ_EMPTY(&transport->control_packets))
		free_first_control(transport);
}

/* Returns whether QPs may send in this burst too. */
static uroce_cold bool
send_control_packets(struct uroce_transport *transport, struct uroce_tx *tx)
{
	const struct uroce_core_lane *lane = &transport->core;
	const struct uroce_control_packet *control;
	/* A control packet may end a connection, so it waits one burst for ACKs that are due. */
	bool must_wait =
		lane->has_qos || (lane->isolates_contexts ? lane->sched.queued != 0
							  : !TAILQ_EMPTY(&lane->sched.acks));

	transport->control_deferred = must_wait && !transport->control_deferred;
	if (transport->control_deferred)
		return true;
	/* Only a few, so that a flood of connection requests cannot stop existing connections. */
	for (unsigned int left = UROCE_MIN(uroce_tx_room(tx), UROCE_BURST / 4);
	     left-- > 0 && (control = STAILQ_FIRST(&transport->control_packets)) != NULL;) {
		uroce_tx_add_direct(tx, &control->path, &control->hdr, NULL, control->payload);
		free_first_control(transport);
	}
	return !lane->isolates_contexts;
}

static struct uroce_qp *
qp_of_entry(struct uroce_sched_entry *entry)
{
	return entry->is_responder ? UROCE_CONTAINER_OF(entry, struct uroce_qp, resp.sched_entry)
				   : UROCE_CONTAINER_OF(entry, struct uroce_qp, req.sched_entry);
}

static void
unblock(struct uroce_sched *sched)
{
	struct uroce_sched_entry *entry;

	while ((entry = TAILQ_FIRST(&sched->blocked)) != NULL) {
		struct uroce_core_qp *qp = &qp_of_entry(entry)->core;

		uroce_qp_unschedule(qp, entry);
		uroce_qp_schedule(qp, entry,
				  entry->is_responder ? UROCE_SCHED_ACK : UROCE_SCHED_REQUEST);
	}
}

void
uroce_transport_unblock(struct uroce_transport *transport)
{
	struct uroce_core_lane *lane = &transport->core;

	if (!lane->has_qos) {
		unblock(&lane->sched);
		return;
	}
	for (unsigned int i = 0; i < UROCE_MAX_TENANTS; i++)
		for (unsigned int tc = 0; lane->qos.shares[i] != NULL && tc < UROCE_CLASSES; tc++)
			unblock(&lane->qos.shares[i]->scheds[tc]);
}

static bool
serve_responder(struct uroce_sched *sched, struct uroce_qp *qp, struct uroce_tx *tx)
{
	unsigned int room = tx->room;
	bool more;

	if (uroce_unlikely(qp->cnp_due)) {
		uroce_congestion_send_cnp(qp, tx);
		if (uroce_tx_room(tx) == 0)
			return true;
	}
	tx->room = tx->count + uroce_sched_responder_quota(sched, uroce_tx_room(tx));
	/* READ responses are paced, and a lone ACK is not. */
	if (uroce_unlikely(qp->flow.rate != 0) && uroce_resp_res_pending(&qp->resp))
		more = uroce_congestion_output(qp, tx, UROCE_ROLE_RESPONDER);
	else
		more = uroce_responder_output(qp, tx);
	tx->room = room;
	return more;
}

static bool
serve_requester(struct uroce_qp *qp, struct uroce_tx *tx)
{
	if (uroce_unlikely(qp->flow.rate != 0 || uroce_qp_transport(qp)->shared_window.in_force))
		return uroce_congestion_output(qp, tx, UROCE_ROLE_REQUESTER);
	return uroce_requester_output(qp, tx);
}

static void
serve(struct uroce_sched *sched, struct uroce_qp *qp, struct uroce_sched_entry *entry,
      struct uroce_tx *tx)
{
	unsigned int count = tx->count, bytes = tx->bytes;
	bool more;

	uroce_qp_unschedule(&qp->core, entry);
	if (uroce_unlikely(uroce_qp_is_blocked(qp))) {
		uroce_sched_block(sched, entry);
		return;
	}
	more = entry->is_responder ? serve_responder(sched, qp, tx) : serve_requester(qp, tx);
	qp->stats->tx_packets += tx->count - count;
	qp->stats->tx_bytes += tx->bytes - bytes;
	if (more)
		uroce_qp_schedule(&qp->core, entry,
				  entry->is_responder ? UROCE_SCHED_RESPONSE : UROCE_SCHED_REQUEST);
}

static void
send_qps(struct uroce_core_lane *lane, struct uroce_sched *sched, struct uroce_tx *tx)
{
	struct uroce_sched_burst burst = {.size = tx->room, .room = uroce_tx_room(tx)};
	const struct uroce_core_context *context = NULL;
	struct uroce_sched_entry *entry;

	while ((entry = uroce_sched_next(sched, &burst)) != NULL) {
		struct uroce_qp *qp = qp_of_entry(entry);

		if (uroce_unlikely(lane->isolates_contexts) && context != NULL &&
		    context != qp->core.context)
			return;
		context = qp->core.context;
		/* An RNIC sends its ACK before its program can reply, and programs rely on that. */
		if (qp->resp.sched_entry.class == UROCE_SCHED_ACK)
			entry = &qp->resp.sched_entry;
		serve(sched, qp, entry, tx);
		uroce_sched_charge(sched, &burst, entry, burst.room - uroce_tx_room(tx));
	}
}

bool
uroce_transport_has_output_with_qos(const struct uroce_transport *transport)
{
	struct uroce_qos_turn turn;

	return transport->control_count != 0 ||
	       uroce_qos_choose(&transport->core.qos, transport->core.now_ns, &turn);
}

/* With QoS, a burst is of one traffic class and one tenant. Returns NULL if none may send. */
static uroce_cold struct uroce_sched *
begin_turn(struct uroce_core_lane *lane, struct uroce_qos_turn *turn, struct uroce_tx *tx)
{
	struct uroce_sched *sched;

	if (!uroce_qos_choose(&lane->qos, lane->now_ns, turn))
		return NULL;
	sched = &turn->share->scheds[turn->tc];
	sched->requesters_paused = lane->sched.requesters_paused;
	tx->room = UROCE_MIN(tx->room, tx->count + turn->room);
	return sched;
}

static uroce_always_inline void
send_burst(struct uroce_core_lane *lane, struct uroce_tx *tx)
{
	unsigned int count = tx->count, bytes = tx->bytes;
	struct uroce_sched *sched = &lane->sched;
	bool has_qos = lane->has_qos;
	struct uroce_qos_turn turn;

	if (uroce_unlikely(has_qos) && (sched = begin_turn(lane, &turn, tx)) == NULL)
		return;
	send_qps(lane, sched, tx);
	if (uroce_unlikely(has_qos))
		uroce_qos_charge(&lane->qos, lane->now_ns, &turn, tx->count - count,
				 tx->bytes - bytes);
}

unsigned int
uroce_transport_output(struct uroce_transport *transport, struct uroce_frame *frames,
		       unsigned int room)
{
	struct uroce_core_lane *lane = &transport->core;
	struct uroce_tx tx;

	uroce_tx_init(&tx, frames, room);
	if (uroce_likely(transport->control_count == 0) || send_control_packets(transport, &tx))
		send_burst(lane, &tx);
	uroce_transport_flush(transport);
	lane->counters.tx_packets += uroce_tx_finish(&tx);
	lane->counters.tx_bytes += tx.bytes;
	uroce_transport_commit(transport);
	return tx.count;
}
