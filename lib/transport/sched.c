/* SPDX-License-Identifier: BSD-3-Clause */

#include "transport/roles.h"

/*
 * Every waiting responder has a turn within this many packets, or one packet for each of them if
 * they are more. That is a few milliseconds on the slowest port, and a usual timeout is 67.
 */
#define ROUND_PACKETS 2048
/* A turn may send nothing, so the room in a burst does not bound them. */
#define TURNS_IN_A_BURST (4 * UROCE_BURST)

static struct uroce_qp *
qp_of(struct uroce_sched_entry *sched_entry)
{
	return sched_entry->responder
		       ? UROCE_CONTAINER_OF(sched_entry, struct uroce_qp, resp.sched_entry)
		       : UROCE_CONTAINER_OF(sched_entry, struct uroce_qp, req.sched_entry);
}

void
uroce_sched_init(struct uroce_sched *sched)
{
	TAILQ_INIT(&sched->acks);
	TAILQ_INIT(&sched->responses);
	TAILQ_INIT(&sched->blocked);
	TAILQ_INIT(&sched->requesting);
	sched->serving = UROCE_SCHED_ACK;
}

void
uroce_sched_unblock(struct uroce_sched *sched)
{
	struct uroce_sched_entry *sched_entry;

	while ((sched_entry = TAILQ_FIRST(&sched->blocked)) != NULL) {
		uroce_sched_remove(qp_of(sched_entry), sched_entry);
		uroce_sched_add(qp_of(sched_entry),
				sched_entry->responder ? UROCE_SCHED_ACK : UROCE_SCHED_REQUEST,
				sched_entry);
	}
}

static bool
take_responders_turn(struct uroce_qp *qp, struct uroce_tx *tx)
{
	uint32_t others = qp->transport->sched.responders;
	unsigned int room = tx->room;
	bool more;

	if (uroce_unlikely(qp->cnp_due)) {
		uroce_congestion_send_cnp(qp, tx);
		if (uroce_tx_room(tx) == 0)
			return true;
	}
	if (uroce_unlikely(others > ROUND_PACKETS / UROCE_BURST))
		tx->room = UROCE_MIN(room, tx->count + UROCE_MAX(ROUND_PACKETS / others, 1));
	if (uroce_unlikely(qp->flow.rate != 0) && uroce_resp_res_pending(&qp->resp))
		more = uroce_congestion_pace(qp, tx, uroce_responder_output);
	else
		more = uroce_responder_output(qp, tx);
	tx->room = room;
	return more;
}

static bool
take_requesters_turn(struct uroce_qp *qp, struct uroce_tx *tx)
{
	uroce_output_fn *output = uroce_unlikely(qp->transport->sched.window.in_force)
					  ? uroce_shared_window_output
					  : uroce_requester_output;

	if (uroce_unlikely(qp->flow.rate != 0))
		return uroce_congestion_pace(qp, tx, output);
	return output(qp, tx);
}

static void
take_turn(struct uroce_qp *qp, struct uroce_sched_entry *sched_entry, struct uroce_tx *tx)
{
	unsigned int count = tx->count, bytes = tx->bytes;
	bool more;

	uroce_sched_remove(qp, sched_entry);
	if (uroce_unlikely(uroce_qp_is_blocked(qp))) {
		sched_entry->queue = UROCE_SCHED_BLOCKED;
		TAILQ_INSERT_TAIL(&qp->transport->sched.blocked, sched_entry, link);
		return;
	}
	more = sched_entry->responder ? take_responders_turn(qp, tx) : take_requesters_turn(qp, tx);
	qp->stats->tx_packets += tx->count - count;
	qp->stats->tx_bytes += tx->bytes - bytes;
	if (more)
		uroce_sched_add(qp,
				sched_entry->responder ? UROCE_SCHED_RESPONSE : UROCE_SCHED_REQUEST,
				sched_entry);
}

static struct uroce_sched_entry *
first_of_class(const struct uroce_sched *sched)
{
	const struct uroce_core_context *context = TAILQ_FIRST(&sched->requesting);

	if (sched->serving != UROCE_SCHED_REQUEST)
		return TAILQ_FIRST(sched->serving == UROCE_SCHED_ACK ? &sched->acks
								     : &sched->responses);
	return context != NULL && sched->window.lapse_ns == 0 ? TAILQ_FIRST(&context->requesters)
							      : NULL;
}

static bool
has_had_its_share(const struct uroce_sched *sched, const struct uroce_tx *tx)
{
	if (uroce_tx_room(tx) != 0)
		return sched->served >= UROCE_BURST;
	/* ACKs can leave next to nothing of every burst. READ responses then start the next one. */
	return sched->serving != UROCE_SCHED_RESPONSE || sched->served >= tx->room / 2;
}

static void
end_class(struct uroce_sched *sched, struct uroce_core_context *last_served)
{
	if (sched->serving == UROCE_SCHED_REQUEST && last_served != NULL &&
	    last_served == TAILQ_FIRST(&sched->requesting)) {
		TAILQ_REMOVE(&sched->requesting, last_served, requesting_link);
		TAILQ_INSERT_TAIL(&sched->requesting, last_served, requesting_link);
	}
	sched->serving =
		sched->serving == UROCE_SCHED_REQUEST ? UROCE_SCHED_ACK : sched->serving + 1;
	sched->served = 0;
}

void
uroce_sched_fill(struct uroce_transport *transport, struct uroce_tx *tx)
{
	struct uroce_sched *sched = &transport->sched;
	struct uroce_core_context *context = NULL;

	for (unsigned int turns = 0;
	     uroce_sched_runnable(sched) != 0 && uroce_tx_room(tx) != 0 && turns < TURNS_IN_A_BURST;
	     turns++) {
		unsigned int count = tx->count;
		struct uroce_sched_entry *sched_entry;
		struct uroce_qp *qp;

		while ((sched_entry = first_of_class(sched)) == NULL)
			end_class(sched, NULL);
		qp = qp_of(sched_entry);
		if (uroce_unlikely(transport->isolates_contexts) && context != NULL &&
		    context != qp->context)
			return;
		context = qp->context;
		/* An RNIC has sent its ACK before its program can reply, and programs count on it.
		 */
		if (!sched_entry->responder && qp->resp.sched_entry.queue == UROCE_SCHED_ACK)
			sched_entry = &qp->resp.sched_entry;
		take_turn(qp, sched_entry, tx);
		sched->served += UROCE_MAX(tx->count - count, 1);
		/* It has run through its allowance of binds and invalidations. */
		if (uroce_unlikely(tx->count == count) && sched_entry->queue == UROCE_SCHED_REQUEST)
			turns += UROCE_BURST;
		if (has_had_its_share(sched, tx))
			end_class(sched, context);
	}
	if (sched->waiting == 0) {
		sched->serving = UROCE_SCHED_ACK;
		sched->served = 0;
	}
}
