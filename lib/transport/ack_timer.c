/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * When a requester that hears nothing sends again.
 *
 * The local ACK timeout is commonly 67 ms, and a lost NAK or last packet would cost all of it. So
 * the timer also fires early, after a few round trips. An early retry spends none of `retry_cnt`,
 * so a QP never fails sooner than its attributes say.
 *
 * The timeout is meant to find lost packets, and a thread that was descheduled has lost none. So a
 * timeout during which this lane was descheduled starts again. On a lossless wire, so does one
 * during which the peer was.
 */
#include "transport/roles.h"

#define TIMEOUT_UNIT_NS UINT64_C(4096)
#define PROBES_IN_A_TIMEOUT 8
/* The specification lets a timeout take up to four times its nominal length. */
#define MAX_EXTENSIONS 3
/* This is 67 ms. On a wire that loses nothing, a shorter timeout could only find a busy machine. */
#define MIN_LOSSLESS_TIMEOUT 14

/* The shortest waits. A needless retry costs little if it is one packet, or the link is lossy. */
#define MIN_PROBE_WAIT_NS (20 * UROCE_US)
#define MIN_LOSSY_WAIT_NS (100 * UROCE_US)
#define MIN_LOSS_FREE_WAIT_NS UROCE_MS
#define UNMEASURED_WAIT_NS (8 * UROCE_MS)
#define LATE_PEER_WAIT_NS (8 * UROCE_MS)
/* The peer may have a packet to send to each of our other QPs before it comes to this one. */
#define MIN_WAIT_FOR_EACH_QP_NS (10 * UROCE_US)

static uint64_t
timeout_ns(const struct uroce_qp *qp)
{
	return TIMEOUT_UNIT_NS << UROCE_MAX(
		       qp->timeout, uroce_qp_transport(qp)->lossless ? MIN_LOSSLESS_TIMEOUT : 0);
}

/* How long to wait before the first early retry; 0 to make none. */
static uint64_t
early_wait_ns(const struct uroce_qp *qp)
{
	uint32_t when = uroce_qp_transport(qp)->tuning.early_retry;
	uint64_t srtt_ns = qp->flow.srtt_ns;

	if (uroce_likely(uroce_qp_now(qp) >= qp->req.ack_timer.lossy_until_ns) || srtt_ns == 0) {
		/* One QP's loss shows that the wire can lose the packets of the others. */
		if (when == UROCE_EARLY_NEVER ||
		    (when == UROCE_EARLY_AFTER_LOSS &&
		     uroce_qp_now(qp) >= uroce_qp_transport(qp)->lossy_until_ns))
			return 0;
		return srtt_ns != 0 ? UROCE_MAX(MIN_LOSS_FREE_WAIT_NS, 4 * srtt_ns)
				    : UNMEASURED_WAIT_NS;
	}
	if (when == UROCE_EARLY_NEVER)
		return 0;
	return uroce_recovery_may_be_selective(qp) ? UROCE_MAX(MIN_PROBE_WAIT_NS, 2 * srtt_ns)
						   : UROCE_MAX(MIN_LOSSY_WAIT_NS, 4 * srtt_ns);
}

/*
 * The wait doubles with each early retry. Senders that overflowed a buffer together would time out
 * together, and overflow it again. So a probe, which is only one packet, is sent several times
 * within each timeout, after waits that differ among QPs.
 */
static uroce_cold uint64_t
backed_off_ns(const struct uroce_qp *qp, uint64_t wait_ns)
{
	uint64_t longest_ns = UROCE_MAX(timeout_ns(qp) / PROBES_IN_A_TIMEOUT, wait_ns);
	uint64_t jitter = (uroce_qp_now(qp) ^ qp->core.qpn) * UINT64_C(0x9e3779b97f4a7c15) >> 32;

	wait_ns <<= qp->req.ack_timer.backoff;
	if (!uroce_recovery_may_be_selective(qp))
		return wait_ns;
	wait_ns = UROCE_MIN(wait_ns, longest_ns);
	return wait_ns - jitter % (wait_ns / 4);
}

void
uroce_ack_timer_arm(struct uroce_qp *qp)
{
	struct uroce_ack_timer *ack_timer = &qp->req.ack_timer;
	struct uroce_wheel *wheel = &qp->core.lane->wheel;
	uint64_t now_ns = uroce_qp_now(qp), wait_ns, deadline_ns;

	if (qp->timeout == 0)
		return;
	if (ack_timer->timeout_at_ns == 0)
		ack_timer->timeout_at_ns = now_ns + timeout_ns(qp);
	deadline_ns = ack_timer->timeout_at_ns;
	wait_ns = early_wait_ns(qp);
	if (wait_ns != 0) {
		wait_ns = UROCE_MAX(wait_ns, uroce_lane_waiting_qps(qp->core.lane) *
						     MIN_WAIT_FOR_EACH_QP_NS);
		if (ack_timer->backoff != 0)
			wait_ns = backed_off_ns(qp, wait_ns);
		deadline_ns = UROCE_MIN(deadline_ns, now_ns + wait_ns);
	}
	uroce_timer_start(wheel, &ack_timer->timer, deadline_ns);
}

void
uroce_ack_timer_on_send(struct uroce_qp *qp, uint32_t first_psn, uint32_t bytes)
{
	struct uroce_ack_timer *ack_timer = &qp->req.ack_timer;

	/*
	 * No round trip is measured after a retry by time, because the ACK could be for either
	 * attempt (Karn's rule). Nor is one measured behind a gap, where the ACK is delayed.
	 */
	if (ack_timer->timed_at_ns == 0 && ack_timer->backoff == 0 &&
	    !uroce_recovery_is_selective(qp->req.recovery.state)) {
		ack_timer->timed_at_ns = uroce_qp_now(qp);
		ack_timer->timed_psn = first_psn;
		ack_timer->burst_words = bytes / sizeof(uint32_t);
	}
	if (!uroce_timer_running(&ack_timer->timer))
		uroce_ack_timer_arm(qp);
}

void
uroce_ack_timer_on_ack(struct uroce_qp *qp, uint32_t packets)
{
	struct uroce_requester *req = &qp->req;
	struct uroce_ack_timer *ack_timer = &req->ack_timer;

	if (ack_timer->timed_at_ns != 0 &&
	    uroce_psn_before(ack_timer->timed_psn, req->unacked_psn)) {
		uint64_t rtt_ns = uroce_qp_now(qp) - ack_timer->timed_at_ns + 1;

		ack_timer->timed_at_ns = 0;
		uroce_congestion_on_progress(qp, packets, UROCE_MIN(rtt_ns, UROCE_SECOND));
	} else if (uroce_unlikely(req->reports_all_acks)) {
		uroce_congestion_on_progress(qp, packets, 0);
	}
	ack_timer->backoff = 0;
	uroce_ack_timer_clear_timeout(ack_timer);
	if (req->unacked_psn == req->next_psn)
		uroce_timer_stop(&ack_timer->timer);
	else
		uroce_ack_timer_arm(qp);
}

/* Restarts the timer if either end may have been descheduled. Returns whether it has. */
static bool
extend(struct uroce_qp *qp)
{
	struct uroce_ack_timer *ack_timer = &qp->req.ack_timer;
	uint64_t now_ns = uroce_qp_now(qp), resumed_ns = uroce_qp_transport(qp)->resumed_ns;
	struct uroce_peers *peers = uroce_qp_transport(qp)->peers;

	if (uroce_qp_is_blocked(qp) || (peers != NULL && peers->is_late(peers, qp->dest_qpn))) {
		uint64_t wait_ns = timeout_ns(qp);

		ack_timer->timeout_at_ns = now_ns + wait_ns;
		ack_timer->extensions = 0;
		/* A packet may have been lost as well, so an early retry is only put off. */
		if (early_wait_ns(qp) != 0)
			wait_ns = UROCE_MIN(wait_ns, LATE_PEER_WAIT_NS);
		uroce_timer_start(&qp->core.lane->wheel, &ack_timer->timer, now_ns + wait_ns);
		return true;
	}
	if (now_ns < ack_timer->timeout_at_ns || ack_timer->extensions == MAX_EXTENSIONS ||
	    resumed_ns + timeout_ns(qp) <= now_ns)
		return false;
	ack_timer->timeout_at_ns = resumed_ns + timeout_ns(qp);
	ack_timer->extensions++;
	uroce_ack_timer_arm(qp);
	return true;
}

enum uroce_expiry
uroce_ack_timer_expire(struct uroce_qp *qp)
{
	struct uroce_ack_timer *ack_timer = &qp->req.ack_timer;
	uint64_t now_ns = uroce_qp_now(qp);

	if (extend(qp))
		return UROCE_EXPIRY_EXTENDED;
	/*
	 * On a lossless wire, a stalled peer is noticed by a frame that it does not take. It may
	 * have taken our last frame just before it stalled, so the first timeout only sends
	 * another.
	 */
	if (uroce_qp_transport(qp)->lossless && qp->path.route == UROCE_ROUTE_WIRE &&
	    ack_timer->backoff == 0 && now_ns >= ack_timer->timeout_at_ns)
		ack_timer->timeout_at_ns = now_ns + timeout_ns(qp);
	ack_timer->backoff = UROCE_MIN(ack_timer->backoff + 1, UROCE_MAX_BACKOFF);
	return now_ns >= ack_timer->timeout_at_ns ? UROCE_EXPIRY_TIMEOUT : UROCE_EXPIRY_EARLY;
}
