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
qp_of(struct uroce_turn *turn)
{
	return turn->responder ? UROCE_CONTAINER_OF(turn, struct uroce_qp, resp.turn)
			       : UROCE_CONTAINER_OF(turn, struct uroce_qp, req.turn);
}

void
uroce_sched_init(struct uroce_sched *sched)
{
	TAILQ_INIT(&sched->prompt);
	TAILQ_INIT(&sched->responding);
	TAILQ_INIT(&sched->parked);
	TAILQ_INIT(&sched->requesting);
	sched->serving = UROCE_PROMPT;
}

void
uroce_sched_unpark(struct uroce_sched *sched)
{
	struct uroce_turn *turn;

	while ((turn = TAILQ_FIRST(&sched->parked)) != NULL) {
		uroce_turn_cancel(qp_of(turn), turn);
		uroce_turn_request(qp_of(turn), turn->responder ? UROCE_PROMPT : UROCE_REQUESTING,
				   turn);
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
	if (uroce_unlikely(qp->flow.rate != 0) && uroce_answer_is_pending(&qp->resp))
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
take_turn(struct uroce_qp *qp, struct uroce_turn *turn, struct uroce_tx *tx)
{
	unsigned int count = tx->count, bytes = tx->bytes;
	bool more;

	uroce_turn_cancel(qp, turn);
	if (uroce_unlikely(uroce_qp_is_held_up(qp))) {
		turn->queue = UROCE_PARKED;
		TAILQ_INSERT_TAIL(&qp->transport->sched.parked, turn, link);
		return;
	}
	more = turn->responder ? take_responders_turn(qp, tx) : take_requesters_turn(qp, tx);
	qp->history->tx_packets += tx->count - count;
	qp->history->tx_bytes += tx->bytes - bytes;
	if (more)
		uroce_turn_request(qp, turn->responder ? UROCE_RESPONDING : UROCE_REQUESTING, turn);
}

static struct uroce_turn *
first_of_class(const struct uroce_sched *sched)
{
	const struct uroce_scope *scope = TAILQ_FIRST(&sched->requesting);

	if (sched->serving != UROCE_REQUESTING)
		return TAILQ_FIRST(sched->serving == UROCE_PROMPT ? &sched->prompt
								  : &sched->responding);
	return scope != NULL && sched->window.lapse_ns == 0 ? TAILQ_FIRST(&scope->requesters)
							    : NULL;
}

static bool
has_had_its_share(const struct uroce_sched *sched, const struct uroce_tx *tx)
{
	if (uroce_tx_room(tx) != 0)
		return sched->served >= UROCE_BURST;
	/* ACKs can leave next to nothing of every burst. READ responses then start the next one. */
	return sched->serving != UROCE_RESPONDING || sched->served >= tx->room / 2;
}

static void
end_class(struct uroce_sched *sched, struct uroce_scope *last_served)
{
	if (sched->serving == UROCE_REQUESTING && last_served != NULL &&
	    last_served == TAILQ_FIRST(&sched->requesting)) {
		TAILQ_REMOVE(&sched->requesting, last_served, requesting_link);
		TAILQ_INSERT_TAIL(&sched->requesting, last_served, requesting_link);
	}
	sched->serving = sched->serving == UROCE_REQUESTING ? UROCE_PROMPT : sched->serving + 1;
	sched->served = 0;
}

void
uroce_sched_fill(struct uroce_transport *transport, struct uroce_tx *tx)
{
	struct uroce_sched *sched = &transport->sched;
	struct uroce_scope *scope = NULL;

	for (unsigned int turns = 0;
	     uroce_sched_runnable(sched) != 0 && uroce_tx_room(tx) != 0 && turns < TURNS_IN_A_BURST;
	     turns++) {
		unsigned int count = tx->count;
		struct uroce_turn *turn;
		struct uroce_qp *qp;

		while ((turn = first_of_class(sched)) == NULL)
			end_class(sched, NULL);
		qp = qp_of(turn);
		if (uroce_unlikely(transport->isolates_contexts) && scope != NULL &&
		    scope != qp->scope)
			return;
		scope = qp->scope;
		/* An RNIC has sent its ACK before its program can reply, and programs count on it.
		 */
		if (!turn->responder && qp->resp.turn.queue == UROCE_PROMPT)
			turn = &qp->resp.turn;
		take_turn(qp, turn, tx);
		sched->served += UROCE_MAX(tx->count - count, 1);
		/* It has run through its allowance of binds and invalidations. */
		if (uroce_unlikely(tx->count == count) && turn->queue == UROCE_REQUESTING)
			turns += UROCE_BURST;
		if (has_had_its_share(sched, tx))
			end_class(sched, scope);
	}
	if (sched->waiting == 0) {
		sched->serving = UROCE_PROMPT;
		sched->served = 0;
	}
}
