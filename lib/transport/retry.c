/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * When a requester sends again: after a sign of a gap, after an RNR wait, and on a timeout.
 *
 * A lost NAK or last packet would cost a whole timeout, commonly 67 ms. So for a while after any
 * loss the timer also fires early, from a few round trips up. Early retries spend no retry count,
 * so a QP never fails sooner than its attributes say.
 */
#include "transport/roles.h"

#define TIMEOUT_UNIT_NS UINT64_C(4096)
#define RNR_RETRY_FOR_EVER 7
#define LOSSY_NS UROCE_SECOND
#define EARLY_FLOOR_NS (100 * UROCE_US)
#define EARLY_ROUND_TRIPS UINT64_C(4)
#define MAX_BACKOFF 20

static void
arm(struct uroce_qp *qp)
{
	struct uroce_requester *req = &qp->req;
	uint64_t now_ns = qp->transport->now_ns;
	uint64_t deadline_ns;

	if (qp->timeout == 0)
		return;
	if (req->timeout_at_ns == 0)
		req->timeout_at_ns = now_ns + (TIMEOUT_UNIT_NS << qp->timeout);
	deadline_ns = req->timeout_at_ns;
	if (uroce_unlikely(now_ns < req->lossy_until_ns) && req->round_trip_ns != 0) {
		uint64_t wait_ns =
			UROCE_MAX(EARLY_FLOOR_NS, EARLY_ROUND_TRIPS * req->round_trip_ns);

		deadline_ns = UROCE_MIN(deadline_ns, now_ns + (wait_ns << req->backoff));
	}
	uroce_timer_start(&qp->transport->wheel, &req->timer, deadline_ns);
}

/* The timer starts again with the next packet, so that waiting for a turn spends no retries. */
static void
go_back(struct uroce_qp *qp)
{
	struct uroce_requester *req = &qp->req;

	uroce_timer_stop(&req->timer);
	req->timed_at_ns = 0;
	req->rewound = true;
	uroce_requester_seek(req, req->unacked_psn);
	uroce_requester_wake(qp);
}

static void
spend_retry(struct uroce_qp *qp)
{
	struct uroce_requester *req = &qp->req;

	if (req->retries_left == 0) {
		uroce_requester_fail(qp, req->unacked_psn, IBV_WC_RETRY_EXC_ERR);
		return;
	}
	req->retries_left--;
	req->timeout_at_ns = 0;
	req->lossy_until_ns = qp->transport->now_ns + LOSSY_NS;
	go_back(qp);
}

void
uroce_retry_on_send(struct uroce_qp *qp, uint32_t first_psn)
{
	struct uroce_requester *req = &qp->req;

	/* After a timeout, a response could be to either attempt, and measures nothing. */
	if (req->timed_at_ns == 0 && req->backoff == 0) {
		req->timed_at_ns = qp->transport->now_ns;
		req->timed_psn = first_psn;
	}
	if (!uroce_timer_running(&req->timer))
		arm(qp);
}

static void
measure_round_trip(struct uroce_requester *req, uint64_t now_ns)
{
	uint32_t sample_ns = UROCE_MIN(now_ns - req->timed_at_ns + 1, UROCE_SECOND);

	req->round_trip_ns = req->round_trip_ns == 0
				     ? sample_ns
				     : req->round_trip_ns - req->round_trip_ns / 8 + sample_ns / 8;
	req->timed_at_ns = 0;
}

void
uroce_retry_on_progress(struct uroce_qp *qp)
{
	struct uroce_requester *req = &qp->req;

	if (req->timed_at_ns != 0 && uroce_psn_before(req->timed_psn, req->unacked_psn))
		measure_round_trip(req, qp->transport->now_ns);
	req->retries_left = qp->retry_cnt;
	req->rnr_retries_left = qp->rnr_retry;
	req->backoff = 0;
	req->rewound = false;
	req->rnr_waiting = false;
	req->timeout_at_ns = 0;
	if (req->unacked_psn == req->next_psn)
		uroce_timer_stop(&req->timer);
	else
		arm(qp);
}

void
uroce_retry_on_gap(struct uroce_qp *qp)
{
	/* This also keeps the sequence NAK that Soft-RoCE sends after an RNR NAK from ending the
	 * wait. */
	if (!qp->req.rewound)
		spend_retry(qp);
}

void
uroce_retry_on_rnr(struct uroce_qp *qp, uint8_t timer_code)
{
	struct uroce_requester *req = &qp->req;

	if (req->rnr_waiting)
		return;
	if (qp->rnr_retry != RNR_RETRY_FOR_EVER && req->rnr_retries_left-- == 0) {
		uroce_requester_fail(qp, req->unacked_psn, IBV_WC_RNR_RETRY_EXC_ERR);
		return;
	}
	/* The peer is alive, so a long wait on a lossy link must not add up to a dead one. */
	req->retries_left = qp->retry_cnt;
	req->backoff = 0;
	req->timeout_at_ns = 0;
	go_back(qp);
	req->rnr_waiting = true;
	uroce_timer_start(&qp->transport->wheel, &req->timer,
			  qp->transport->now_ns + uroce_rnr_wait_ns(timer_code));
}

void
uroce_retry_expire(struct uroce_qp *qp)
{
	struct uroce_requester *req = &qp->req;

	if (req->rnr_waiting) {
		req->rnr_waiting = false;
		uroce_requester_wake(qp);
		return;
	}
	req->backoff = UROCE_MIN(req->backoff + 1, MAX_BACKOFF);
	if (qp->transport->now_ns < req->timeout_at_ns) {
		UROCE_COUNT(qp, early_retries);
		go_back(qp);
	} else {
		UROCE_COUNT(qp, local_ack_timeout_err);
		spend_retry(qp);
	}
}
