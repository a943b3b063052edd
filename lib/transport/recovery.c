/* SPDX-License-Identifier: BSD-3-Clause */

/* The state machine of loss recovery. recovery.h has its table. */
#include "transport/roles.h"

#define RNR_RETRY_FOR_EVER 7
#define LOSSY_NS UROCE_SECOND

/* After this many selective retransmits in a row have failed, only one gap in 16 gets another. */
#define MAX_SELECTIVE_FAILURES 3
#define GAPS_BETWEEN_TRIALS 16

bool
uroce_recovery_may_be_selective(const struct uroce_qp *qp)
{
	const struct uroce_tuning *tuning = &uroce_qp_transport(qp)->tuning;
	const struct uroce_requester *req = &qp->req;
	const struct uroce_request *rd_atomic = uroce_request_at(qp, req->oldest_rd_atomic);
	const struct uroce_ooo_packet *ooo = TAILQ_FIRST(&req->ooo);

	/*
	 * A selective retransmit can leave a gap unreported, and only an early retry finds it soon.
	 */
	if (!tuning->selective_recovery || tuning->early_retry == UROCE_EARLY_NEVER ||
	    qp->timeout == 0 || req->next_psn == req->unacked_psn)
		return false;
	if (req->rd_atomic_pending == 0 || uroce_psn_before(req->unacked_psn, rd_atomic->first_psn))
		return true;
	/* Only a later response shows that the peer has had the requests after a READ or atomic. */
	return ooo != NULL && !uroce_psn_before(rd_atomic->end_psn + 1, ooo->psn);
}

static bool
has_given_up_selective(const struct uroce_recovery *recovery)
{
	return recovery->selective_failures == MAX_SELECTIVE_FAILURES;
}

/* The selective state for a gap that the peer's packets have shown. */
static enum uroce_recovery_state
selective_state(const struct uroce_qp *qp)
{
	return TAILQ_EMPTY(&qp->req.ooo) ? UROCE_RECOVERY_SELECTIVE : UROCE_RECOVERY_PARTIAL_READ;
}

/* Enters any state but OPEN, and has the requester send what that state calls for. */
static void
enter(struct uroce_qp *qp, enum uroce_recovery_state state)
{
	struct uroce_requester *req = &qp->req;

	/*
	 * The timer restarts when a packet is sent, so waiting for the scheduler spends no retry.
	 */
	uroce_timer_stop(&req->ack_timer.timer);
	req->ack_timer.timed_at_ns = 0;
	req->recovery.state = state;
	req->recovery.retransmit_due = uroce_recovery_is_selective(state);
	req->recovery.recover_psn = req->next_psn;
	if (!uroce_recovery_is_selective(state))
		uroce_requester_seek(qp, req->unacked_psn);
	uroce_requester_wake(qp);
}

/*
 * Enters the state at the cost of one of `retry_cnt`, or fails the oldest request if none is left.
 */
static void
spend_retry(struct uroce_qp *qp, enum uroce_recovery_state state)
{
	struct uroce_requester *req = &qp->req;

	if (req->recovery.retries_left == 0) {
		uroce_requester_fail(qp, req->unacked_psn, IBV_WC_RETRY_EXC_ERR);
		return;
	}
	req->recovery.retries_left--;
	uroce_ack_timer_clear_timeout(&req->ack_timer);
	req->ack_timer.lossy_until_ns = uroce_qp_now(qp) + LOSSY_NS;
	uroce_qp_transport(qp)->lossy_until_ns =
		UROCE_MAX(uroce_qp_transport(qp)->lossy_until_ns, req->ack_timer.lossy_until_ns);
	uroce_congestion_on_loss(qp);
	enter(qp, state);
}

/* The one packet of the state `left` was sent, and the peer has now acknowledged `packets`. */
static uroce_cold void
after_selective(struct uroce_qp *qp, enum uroce_recovery_state left, uint32_t packets)
{
	struct uroce_requester *req = &qp->req;
	struct uroce_recovery *recovery = &req->recovery;

	if (packets > 1 || left == UROCE_RECOVERY_PARTIAL_READ)
		recovery->selective_failures = recovery->gaps_since_trial = 0;
	if (left == UROCE_RECOVERY_PARTIAL_READ ||
	    !uroce_psn_before(req->unacked_psn, recovery->recover_psn))
		return;
	if (packets == 1) {
		/* The peer has dropped the packets after the gap. */
		if (left == UROCE_RECOVERY_SELECTIVE && has_given_up_selective(recovery))
			recovery->gaps_since_trial++;
		else if (left == UROCE_RECOVERY_SELECTIVE)
			recovery->selective_failures++;
		uroce_congestion_shrink_window(qp);
		enter(qp, UROCE_RECOVERY_GO_BACK_N);
	} else if (left == UROCE_RECOVERY_PROBE &&
		   uroce_qp_now(qp) < req->ack_timer.lossy_until_ns &&
		   uroce_recovery_may_be_selective(qp)) {
		/* The ACK stops short at another gap, whose NAK must have been lost. */
		enter(qp, selective_state(qp));
	}
}

void
uroce_recovery_on_ack(struct uroce_qp *qp, uint32_t packets)
{
	struct uroce_recovery *recovery = &qp->req.recovery;
	enum uroce_recovery_state left = recovery->state;

	uroce_ack_timer_on_ack(qp, packets);
	if (uroce_unlikely(uroce_qp_transport(qp)->shared_window.in_force))
		uroce_congestion_on_ack(qp, packets);
	recovery->retries_left = qp->retry_cnt;
	recovery->rnr_retries_left = qp->rnr_retry;
	recovery->extra_rnr_naks = 0;
	if (uroce_likely(left == UROCE_RECOVERY_OPEN))
		return;

	recovery->state = UROCE_RECOVERY_OPEN;
	if (recovery->retransmit_due)
		recovery->retransmit_due = false; /* the packet was late, and not lost */
	else if (uroce_recovery_is_selective(left))
		after_selective(qp, left, packets);
}

/* False for most gaps once the peer has shown that it buffers nothing. */
static bool
is_selective_worth_trying(struct uroce_recovery *recovery)
{
	if (!has_given_up_selective(recovery))
		return true;
	if (++recovery->gaps_since_trial < GAPS_BETWEEN_TRIALS)
		return false;
	recovery->gaps_since_trial = 0;
	recovery->selective_failures--;
	return true;
}

void
uroce_recovery_on_gap(struct uroce_qp *qp)
{
	/* This also ignores the sequence NAK that Soft-RoCE sends after an RNR NAK. */
	if (qp->req.recovery.state != UROCE_RECOVERY_OPEN)
		return;
	uroce_congestion_report_loss(qp, UROCE_CC_GAP);
	if (uroce_recovery_may_be_selective(qp) && is_selective_worth_trying(&qp->req.recovery)) {
		spend_retry(qp, selective_state(qp));
	} else {
		uroce_congestion_shrink_window(qp);
		spend_retry(qp, UROCE_RECOVERY_GO_BACK_N);
	}
}

void
uroce_recovery_on_nak_after_gap(struct uroce_qp *qp)
{
	if (uroce_recovery_is_selective(qp->req.recovery.state))
		enter(qp, UROCE_RECOVERY_GO_BACK_N);
}

void
uroce_recovery_on_rnr_nak(struct uroce_qp *qp, uint8_t timer_code)
{
	struct uroce_requester *req = &qp->req;
	struct uroce_recovery *recovery = &req->recovery;
	bool is_extra = recovery->extra_rnr_naks != 0;

	recovery->extra_rnr_naks -= is_extra;
	if (recovery->state == UROCE_RECOVERY_RNR_WAIT)
		return;
	recovery->extra_rnr_naks =
		UROCE_MIN(recovery->extra_rnr_naks + req->ack_timer.backoff, UROCE_MAX_BACKOFF);
	if (qp->rnr_retry != RNR_RETRY_FOR_EVER && !is_extra && recovery->rnr_retries_left-- == 0) {
		uroce_requester_fail(qp, req->unacked_psn, IBV_WC_RNR_RETRY_EXC_ERR);
		return;
	}
	/* The peer is alive, so losses during a long wait must not add up to RETRY_EXC. */
	recovery->retries_left = qp->retry_cnt;
	req->ack_timer.backoff = 0;
	uroce_ack_timer_clear_timeout(&req->ack_timer);
	enter(qp, UROCE_RECOVERY_RNR_WAIT);
	uroce_timer_start(&qp->core.lane->wheel, &req->ack_timer.timer,
			  uroce_qp_now(qp) + uroce_rnr_wait_ns(timer_code));
}

/*
 * A responder sends in order, so its answer to a retry waits behind the responses that are still
 * coming. Another retry of a READ would only add the whole READ again, so the early retry is put
 * off.
 */
void
uroce_recovery_on_busy_peer(struct uroce_qp *qp)
{
	const struct uroce_requester *req = &qp->req;

	if (uroce_timer_running(&req->ack_timer.timer) &&
	    req->recovery.state != UROCE_RECOVERY_RNR_WAIT &&
	    (req->ack_timer.backoff != 0 || TAILQ_EMPTY(&req->ooo)))
		uroce_ack_timer_arm(qp);
}

static void
retry_early(struct uroce_qp *qp)
{
	struct uroce_requester *req = &qp->req;
	bool is_repeated = req->ack_timer.backoff > 1, has_responses = !TAILQ_EMPTY(&req->ooo);

	/* Some peers ignore a duplicate READ that asks for only a part. */
	if (req->recovery.state == UROCE_RECOVERY_PARTIAL_READ && is_repeated &&
	    !has_given_up_selective(&req->recovery))
		req->recovery.selective_failures++;
	if (!uroce_recovery_may_be_selective(qp) || (has_responses && is_repeated))
		enter(qp, UROCE_RECOVERY_GO_BACK_N);
	else
		enter(qp, has_responses ? UROCE_RECOVERY_PARTIAL_READ : UROCE_RECOVERY_PROBE);
}

void
uroce_recovery_on_timer(struct uroce_qp *qp)
{
	enum uroce_expiry expiry;

	if (qp->req.recovery.state == UROCE_RECOVERY_RNR_WAIT) {
		qp->req.recovery.state = UROCE_RECOVERY_GO_BACK_N;
		uroce_requester_wake(qp);
		return;
	}
	expiry = uroce_ack_timer_expire(qp);
	if (expiry == UROCE_EXPIRY_EXTENDED)
		return;
	uroce_congestion_report_loss(qp, UROCE_CC_SILENCE);
	uroce_congestion_shrink_window(qp);
	if (expiry == UROCE_EXPIRY_TIMEOUT) {
		UROCE_COUNT(qp, local_ack_timeout_err);
		spend_retry(qp, UROCE_RECOVERY_GO_BACK_N);
	} else {
		UROCE_COUNT(qp, roce_adp_retrans);
		retry_early(qp);
	}
}
