/* SPDX-License-Identifier: BSD-3-Clause */

/* The window that an lcore's requesters share. sched.h says why. */
#include "transport/roles.h"

/* Half of the smallest receive queue that a port has by default. */
#define WINDOW_PSNS 1024
#define UNTIL_AN_ANSWER (INT32_C(1) << 30)
/* With fewer QPs awaiting an answer, their own windows and rates are enough. */
#define CROWD 128
#define LAPSE_NS (10 * UROCE_MS)
#define IN_FORCE_NS UROCE_SECOND

static bool
counts(const struct uroce_qp *qp)
{
	return uroce_qp_is_reliable(qp) && qp->path.route == UROCE_ROUTE_WIRE;
}

void
uroce_shared_window_on_loss(const struct uroce_qp *qp)
{
	struct uroce_transport *transport = qp->transport;
	struct uroce_shared_window *window = &transport->sched.window;

	if (window->in_force || transport->wheel.count < CROWD || !counts(qp))
		return;
	*window = (struct uroce_shared_window){
		.until_ns = transport->now_ns + IN_FORCE_NS, .room = WINDOW_PSNS, .in_force = true};
}

bool
uroce_shared_window_output(struct uroce_qp *qp, struct uroce_tx *tx)
{
	struct uroce_shared_window *window = &qp->transport->sched.window;
	uint32_t from_psn = qp->req.next_psn, from_count = tx->count;
	bool more = uroce_requester_output(qp, tx);

	if (!counts(qp))
		return more;
	/* A READ is one frame and many PSNs. A repair is one frame and none. */
	window->room -= UROCE_MAX((int32_t)(qp->req.next_psn - from_psn),
				  (int32_t)(tx->count - from_count));
	if (window->room <= 0) {
		window->lapse_ns = qp->transport->now_ns + LAPSE_NS;
		window->until_ns = qp->transport->now_ns + IN_FORCE_NS;
	}
	return more;
}

void
uroce_shared_window_on_progress(const struct uroce_qp *qp, uint32_t advance)
{
	struct uroce_shared_window *window = &qp->transport->sched.window;

	if (!counts(qp))
		return;
	window->room = UROCE_MIN(window->room + (int32_t)advance, WINDOW_PSNS);
	window->lapse_ns = window->room <= 0 ? qp->transport->now_ns + LAPSE_NS : 0;
	window->was_answered = true;
}

void
uroce_shared_window_expire(struct uroce_transport *transport)
{
	struct uroce_shared_window *window = &transport->sched.window;

	if (window->lapse_ns == 0) {
		window->in_force = transport->now_ns < window->until_ns;
	} else if (transport->now_ns >= window->lapse_ns) {
		/* If nobody answers at all, a window would only put off the QPs' failures. */
		window->room = window->was_answered ? WINDOW_PSNS : UNTIL_AN_ANSWER;
		window->lapse_ns = 0;
		window->was_answered = false;
	}
}
