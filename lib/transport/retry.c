/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * When a requester sends again, and how much: after a sign of a gap, after an RNR wait, and by
 * time.
 *
 * A gap is first repaired with one packet, in the hope that the peer has kept those after it. If
 * the answer then covers only that packet, it has not, and the requester goes back N.
 *
 * A lost NAK or last packet would cost a whole timeout, commonly 67 ms. So the timer also fires
 * early, from a few round trips up. Early retries spend no retry count, so a QP never fails sooner
 * than its attributes say.
 *
 * A timeout is meant to find loss, and a processor that was taken away is none. So one in which
 * this lcore was paused starts again, and on a lossless wire so does one in which the peer was.
 */
#include "transport/roles.h"

#define TIMEOUT_UNIT_NS UINT64_C(4096)
#define RNR_RETRY_FOR_EVER 7
#define LOSSY_NS UROCE_SECOND
#define MAX_BACKOFF 20
#define REPAIRS_IN_A_TIMEOUT 8
/* The specification lets a timeout take up to four times its nominal length. */
#define MAX_EXTENSIONS 3
/* 67 ms. Without loss a shorter timeout could only ever find a busy machine. */
#define LEAST_LOSSLESS_TIMEOUT 14

/* A retry that proves needless costs little if it is one packet, or if packets are being lost. */
#define REPAIR_FLOOR_NS (20 * UROCE_US)
#define LOSSY_FLOOR_NS (100 * UROCE_US)
#define CALM_FLOOR_NS UROCE_MS
#define UNMEASURED_NS (8 * UROCE_MS)
/* The peer may have a packet to send for each of our other QPs before it comes to this one. */
#define FLOOR_FOR_EACH_QP_NS (10 * UROCE_US)

/* After so many repairs in a row have been in vain, only one gap in some gets another. */
#define VAIN_REPAIRS 3
#define GAPS_FOR_A_TRIAL 16

#define LEAST_IN_FLIGHT (100 * 1024)
#define LEAST_WINDOW 2

static uint64_t
timeout_ns(const struct uroce_qp *qp)
{
	return TIMEOUT_UNIT_NS << UROCE_MAX(qp->timeout,
					    qp->transport->lossless ? LEAST_LOSSLESS_TIMEOUT : 0);
}

uint32_t
uroce_retry_full_window(const struct uroce_qp *qp)
{
	const struct uroce_tuning *tuning = &qp->transport->tuning;
	double rate = qp->flow.rate != 0 ? qp->flow.rate : uroce_tuning_max_rate(tuning);
	/* One round trip to fill the path, and one more to keep it full during a repair. */
	uint64_t bytes =
		tuning->max_inflight_kb != 0
			? tuning->max_inflight_kb * UINT64_C(1024)
			: UROCE_MAX((uint64_t)(2 * rate * qp->req.min_rtt_ns), LEAST_IN_FLIGHT);

	if (!uroce_qp_is_reliable(qp))
		bytes = UINT64_MAX;
	return UROCE_MIN(UROCE_MAX(bytes >> qp->mtu_shift, LEAST_WINDOW), UROCE_MAX_WINDOW);
}

/*
 * A QP's rate recovers while its packets are being dropped, since those bring no CNP. Among very
 * many senders it would then send whole windows into a full buffer, for ever. Random loss is left
 * alone.
 */
static void
shrink_window(struct uroce_qp *qp)
{
	struct uroce_requester *req = &qp->req;

	if (!qp->transport->tuning.selective_recovery || !uroce_congestion_applies(qp))
		return;
	if (req->backoff > 1)
		req->window = LEAST_WINDOW;
	else if (qp->flow.rate != 0)
		req->window = UROCE_MAX(req->window / 2, LEAST_WINDOW);
}

static void
widen_window(struct uroce_qp *qp)
{
	uint32_t full = uroce_retry_full_window(qp);

	qp->req.window =
		UROCE_MIN(qp->req.window + (qp->flow.rate != 0 ? 1U : qp->req.window), full);
}

/* Whether one packet could fill the gap at `unacked_psn`. */
static bool
can_repair(const struct uroce_qp *qp)
{
	const struct uroce_requester *req = &qp->req;
	const struct uroce_request *owed = uroce_request_at(req, req->oldest_rd_atomic);
	const struct uroce_ooo_packet *ooo = TAILQ_FIRST(&req->ooo);

	const struct uroce_tuning *tuning = &qp->transport->tuning;

	/* A repair can leave something out in silence, and only an early retry finds that in time.
	 */
	if (!tuning->selective_recovery || tuning->early_retry == UROCE_EARLY_NEVER ||
	    qp->timeout == 0 || req->next_psn == req->unacked_psn)
		return false;
	if (req->rd_atomic_pending == 0 || uroce_psn_before(req->unacked_psn, owed->first_psn))
		return true;
	/* Only a later response shows that the peer has had the requests after a READ or atomic. */
	return ooo != NULL && !uroce_psn_before(owed->end_psn + 1, ooo->psn);
}

/* How long to wait before an early retry; 0 to make none. */
static uint64_t
early_wait_ns(const struct uroce_qp *qp)
{
	const struct uroce_requester *req = &qp->req;
	uint32_t when = qp->transport->tuning.early_retry;
	uint64_t trip_ns = req->srtt_ns;

	if (uroce_likely(qp->transport->now_ns >= req->lossy_until_ns) || trip_ns == 0) {
		if (when != UROCE_EARLY_ALWAYS)
			return 0;
		return trip_ns != 0 ? UROCE_MAX(CALM_FLOOR_NS, 4 * trip_ns) : UNMEASURED_NS;
	}
	if (when == UROCE_EARLY_NEVER)
		return 0;
	return can_repair(qp) ? UROCE_MAX(REPAIR_FLOOR_NS, 2 * trip_ns)
			      : UROCE_MAX(LOSSY_FLOOR_NS, 4 * trip_ns);
}

/*
 * Senders that overflowed a buffer together would time out together, and overflow it again. So a
 * repair, being one packet, is tried a few times in each timeout, at times that differ among QPs.
 */
static uroce_cold uint64_t
backed_off_ns(const struct uroce_qp *qp, uint64_t wait_ns)
{
	uint64_t longest_ns = UROCE_MAX(timeout_ns(qp) / REPAIRS_IN_A_TIMEOUT, wait_ns);
	uint64_t mix = (qp->transport->now_ns ^ qp->qpn) * UINT64_C(0x9e3779b97f4a7c15) >> 32;

	wait_ns <<= qp->req.backoff;
	if (!can_repair(qp))
		return wait_ns;
	wait_ns = UROCE_MIN(wait_ns, longest_ns);
	return wait_ns - mix % (wait_ns / 4);
}

static void
arm(struct uroce_qp *qp)
{
	struct uroce_requester *req = &qp->req;
	uint64_t now_ns = qp->transport->now_ns, wait_ns = early_wait_ns(qp);
	uint64_t deadline_ns;

	if (qp->timeout == 0)
		return;
	if (req->timeout_at_ns == 0)
		req->timeout_at_ns = now_ns + timeout_ns(qp);
	deadline_ns = req->timeout_at_ns;
	if (wait_ns != 0) {
		wait_ns = UROCE_MAX(wait_ns, qp->transport->wheel.count * FLOOR_FOR_EACH_QP_NS);
		deadline_ns = UROCE_MIN(
			deadline_ns,
			now_ns + (req->backoff == 0 ? wait_ns : backed_off_ns(qp, wait_ns)));
	}
	uroce_timer_start(&qp->transport->wheel, &req->timer, deadline_ns);
}

/* The timer starts again with the next packet, so that waiting for a turn spends no retries. */
static void
resend(struct uroce_qp *qp, enum uroce_repair repair)
{
	struct uroce_requester *req = &qp->req;

	uroce_timer_stop(&req->timer);
	req->timed_at_ns = 0;
	req->rewound = true;
	req->repair = repair;
	req->repair_due = repair != UROCE_GO_BACK;
	req->sent_before_psn = req->next_psn;
	if (repair == UROCE_GO_BACK)
		uroce_requester_seek(req, req->unacked_psn);
	uroce_requester_wake(qp);
}

static void
spend_retry(struct uroce_qp *qp, enum uroce_repair repair)
{
	struct uroce_requester *req = &qp->req;

	if (req->retries_left == 0) {
		uroce_requester_fail(qp, req->unacked_psn, IBV_WC_RETRY_EXC_ERR);
		return;
	}
	req->retries_left--;
	req->extensions = 0;
	req->timeout_at_ns = 0;
	req->lossy_until_ns = qp->transport->now_ns + LOSSY_NS;
	uroce_shared_window_on_loss(qp);
	resend(qp, repair);
}

void
uroce_retry_on_send(struct uroce_qp *qp, uint32_t first_psn)
{
	struct uroce_requester *req = &qp->req;

	/* After a timeout a response could be to either attempt, and behind a gap it is held up. */
	if (req->timed_at_ns == 0 && req->backoff == 0 && req->repair == UROCE_GO_BACK) {
		req->timed_at_ns = qp->transport->now_ns;
		req->timed_psn = first_psn;
	}
	if (!uroce_timer_running(&req->timer))
		arm(qp);
}

static void
measure_round_trip(struct uroce_qp *qp)
{
	const struct uroce_tuning *tuning = &qp->transport->tuning;
	struct uroce_requester *req = &qp->req;
	uint64_t now_ns = qp->transport->now_ns;
	uint32_t sample_ns = UROCE_MIN(now_ns - req->timed_at_ns + 1, UROCE_SECOND);

	if (req->srtt_ns == 0)
		req->srtt_ns = req->min_rtt_ns = sample_ns;
	req->srtt_ns += sample_ns / 8 - req->srtt_ns / 8;
	req->min_rtt_ns = UROCE_MIN(req->min_rtt_ns, sample_ns);
	req->timed_at_ns = 0;
	if (uroce_congestion_applies(qp) && tuning->cc->on_round_trip != NULL)
		tuning->cc->on_round_trip(&qp->flow, tuning, now_ns, sample_ns);
	widen_window(qp);
}

/* The gap that was being repaired has gone, and the peer has acknowledged `advance` packets. */
static uroce_cold void
judge_repair(struct uroce_qp *qp, uint32_t advance)
{
	struct uroce_requester *req = &qp->req;
	enum uroce_repair repair = req->repair;
	bool was_sent = !req->repair_due;

	req->repair = UROCE_GO_BACK;
	req->repair_due = false;
	if (!was_sent)
		return;
	if (advance > 1 || repair == UROCE_REPAIR_ANSWER)
		req->vain_repairs = 0;
	if (repair == UROCE_REPAIR_ANSWER ||
	    !uroce_psn_before(req->unacked_psn, req->sent_before_psn))
		return;
	if (advance == 1) {
		req->vain_repairs += repair == UROCE_REPAIR_REQUEST;
		shrink_window(qp);
		resend(qp, UROCE_GO_BACK);
	} else if (repair == UROCE_REPAIR_GUESS && qp->transport->now_ns < req->lossy_until_ns &&
		   can_repair(qp)) {
		/* The answer stops short, at a gap whose NAK must have been lost. */
		resend(qp, TAILQ_EMPTY(&req->ooo) ? UROCE_REPAIR_REQUEST : UROCE_REPAIR_ANSWER);
	}
}

void
uroce_retry_on_progress(struct uroce_qp *qp, uint32_t advance)
{
	struct uroce_requester *req = &qp->req;

	if (req->timed_at_ns != 0 && uroce_psn_before(req->timed_psn, req->unacked_psn))
		measure_round_trip(qp);
	if (uroce_unlikely(qp->transport->sched.window.in_force))
		uroce_shared_window_on_progress(qp, advance);
	req->retries_left = qp->retry_cnt;
	req->rnr_retries_left = qp->rnr_retry;
	req->rnr_echoes = 0;
	req->backoff = req->extensions = 0;
	req->rewound = false;
	req->rnr_waiting = false;
	req->timeout_at_ns = 0;
	if (req->unacked_psn == req->next_psn)
		uroce_timer_stop(&req->timer);
	else
		arm(qp);
	if (uroce_unlikely(req->repair != UROCE_GO_BACK))
		judge_repair(qp, advance);
}

void
uroce_retry_on_gap(struct uroce_qp *qp)
{
	struct uroce_requester *req = &qp->req;
	enum uroce_repair repair =
		TAILQ_EMPTY(&req->ooo) ? UROCE_REPAIR_REQUEST : UROCE_REPAIR_ANSWER;

	/* This also keeps the sequence NAK that Soft-RoCE sends after an RNR NAK from ending the
	 * wait. */
	if (req->rewound)
		return;
	if (!can_repair(qp) || (req->vain_repairs >= VAIN_REPAIRS &&
				++req->vain_repairs < VAIN_REPAIRS + GAPS_FOR_A_TRIAL))
		repair = UROCE_GO_BACK;
	else if (req->vain_repairs >= VAIN_REPAIRS)
		req->vain_repairs = VAIN_REPAIRS - 1;
	if (repair == UROCE_GO_BACK)
		shrink_window(qp);
	spend_retry(qp, repair);
}

/*
 * A responder sends in order, so the answer to a retry waits behind all that it has yet to send.
 * Each further retry of a READ would only add the whole of it again.
 */
void
uroce_retry_on_busy_peer(struct uroce_qp *qp)
{
	if (uroce_timer_running(&qp->req.timer) && !qp->req.rnr_waiting &&
	    (qp->req.backoff != 0 || TAILQ_EMPTY(&qp->req.ooo)))
		arm(qp);
}

void
uroce_retry_on_second_gap(struct uroce_qp *qp)
{
	if (qp->req.repair != UROCE_GO_BACK)
		resend(qp, UROCE_GO_BACK);
}

void
uroce_retry_on_rnr(struct uroce_qp *qp, uint8_t timer_code)
{
	struct uroce_requester *req = &qp->req;
	bool is_echo = req->rnr_echoes != 0;

	req->rnr_echoes -= is_echo;
	if (req->rnr_waiting)
		return;
	req->rnr_echoes = UROCE_MIN(req->rnr_echoes + req->backoff, MAX_BACKOFF);
	if (qp->rnr_retry != RNR_RETRY_FOR_EVER && !is_echo && req->rnr_retries_left-- == 0) {
		uroce_requester_fail(qp, req->unacked_psn, IBV_WC_RNR_RETRY_EXC_ERR);
		return;
	}
	/* The peer is alive, so a long wait on a lossy link must not add up to a dead one. */
	req->retries_left = qp->retry_cnt;
	req->backoff = req->extensions = 0;
	req->timeout_at_ns = 0;
	resend(qp, UROCE_GO_BACK);
	req->rnr_waiting = true;
	uroce_timer_start(&qp->transport->wheel, &req->timer,
			  qp->transport->now_ns + uroce_rnr_wait_ns(timer_code));
}

/* Starts the timer again if the silence may be a pause's doing. Returns whether it has. */
static bool
extend(struct uroce_qp *qp)
{
	const struct uroce_transport *transport = qp->transport;
	struct uroce_requester *req = &qp->req;
	uint64_t from_ns = transport->resumed_ns;

	if (uroce_qp_is_blocked(qp)) {
		req->timeout_at_ns = transport->now_ns + timeout_ns(qp);
		req->extensions = 0;
		uroce_timer_start(&qp->transport->wheel, &req->timer, req->timeout_at_ns);
		return true;
	}
	if (transport->now_ns < req->timeout_at_ns || req->extensions == MAX_EXTENSIONS ||
	    from_ns + timeout_ns(qp) <= transport->now_ns)
		return false;
	req->timeout_at_ns = from_ns + timeout_ns(qp);
	req->extensions++;
	arm(qp);
	return true;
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
	if (extend(qp))
		return;
	/*
	 * A peer that was paused after taking the request shows it only by leaving another frame in
	 * the wire. So the first timeout there is an early retry.
	 */
	if (qp->transport->lossless && qp->path.route == UROCE_ROUTE_WIRE && req->backoff == 0 &&
	    qp->transport->now_ns >= req->timeout_at_ns)
		req->timeout_at_ns = qp->transport->now_ns + timeout_ns(qp);
	req->backoff = UROCE_MIN(req->backoff + 1, MAX_BACKOFF);
	shrink_window(qp);
	if (qp->transport->now_ns >= req->timeout_at_ns) {
		UROCE_COUNT(qp, local_ack_timeout_err);
		spend_retry(qp, UROCE_GO_BACK);
		return;
	}
	UROCE_COUNT(qp, roce_adp_retrans);
	/* A peer may take no notice of a READ that asks for only a part. */
	if (req->repair == UROCE_REPAIR_ANSWER && req->backoff > 1 &&
	    req->vain_repairs < VAIN_REPAIRS)
		req->vain_repairs++;
	if (!can_repair(qp) || (!TAILQ_EMPTY(&req->ooo) && req->backoff > 1))
		resend(qp, UROCE_GO_BACK);
	else
		resend(qp, TAILQ_EMPTY(&req->ooo) ? UROCE_REPAIR_GUESS : UROCE_REPAIR_ANSWER);
}
