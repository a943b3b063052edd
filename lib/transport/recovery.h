/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A reliable requester's loss recovery. recovery.c decides what to send again, and ack_timer.c
 * decides when. doc/congestion.md has a diagram.
 *
 * The requester first sends only the missing packet again, in the hope that the peer has buffered
 * the packets after it, as uroce does. If the ACK then covers only that packet, the peer has not,
 * and the requester goes back N.
 *
 *   In state          On                                     It enters
 *   OPEN              a sequence NAK                         SELECTIVE, else GO_BACK_N
 *   OPEN              a missing response, and later ones     PARTIAL_READ, else GO_BACK_N
 *   not RNR_WAIT      an early retry                         PROBE or PARTIAL_READ, else GO_BACK_N
 *   not RNR_WAIT      the local ACK timeout                  GO_BACK_N
 *   not RNR_WAIT      an RNR NAK                             RNR_WAIT
 *   RNR_WAIT          the end of the wait                    GO_BACK_N
 *   a selective one   a NAK behind a missing response        GO_BACK_N
 *   SELECTIVE, PROBE  a partial ACK, of only the one packet  GO_BACK_N
 *   PROBE             a longer one, after recent loss        SELECTIVE or PARTIAL_READ
 *   any               any other advance of `unacked_psn`     OPEN
 *
 * The selective states are SELECTIVE, PARTIAL_READ and PROBE. An ACK is partial if it leaves some
 * packets unacknowledged. "Else" applies when one packet cannot fill the gap, or the peer has shown
 * that it buffers nothing. Outside OPEN, further signs of the same gap are ignored.
 */

#ifndef UROCE_TRANSPORT_RECOVERY_H
#define UROCE_TRANSPORT_RECOVERY_H

#include "core/wheel.h"

struct uroce_qp;

enum uroce_recovery_state {
	UROCE_RECOVERY_OPEN,	     /* no loss is known */
	UROCE_RECOVERY_GO_BACK_N,    /* everything from `unacked_psn` on is sent again */
	UROCE_RECOVERY_RNR_WAIT,     /* nothing is sent until the timer fires */
	UROCE_RECOVERY_SELECTIVE,    /* the one packet that a NAK has named is sent again */
	UROCE_RECOVERY_PARTIAL_READ, /* only the missing responses are asked for again */
	UROCE_RECOVERY_PROBE,	     /* the oldest packet is sent again, as a tail-loss probe */
};

/* Whether the state sends only one packet again. */
static inline bool
uroce_recovery_is_selective(enum uroce_recovery_state state)
{
	return state >= UROCE_RECOVERY_SELECTIVE;
}

struct uroce_recovery {
	uint8_t state;
	bool retransmit_due; /* the one packet of a selective state has not been sent yet */
	uint8_t retries_left;
	uint8_t rnr_retries_left;
	/* RNR NAKs still due in answer to early retries. They do not count against rnr_retry. */
	uint8_t extra_rnr_naks;
	uint8_t selective_failures; /* selective retransmits in a row that did not help */
	uint8_t gaps_since_trial;   /* gaps since selective recovery was last tried */
	uint32_t recover_psn;	    /* `next_psn` when the state was entered */
};

/* The local ACK timer, which also measures the round trip. */
struct uroce_ack_timer {
	struct uroce_timer timer; /* for an early retry, a timeout, or the end of an RNR wait */
	uint64_t timeout_at_ns;	  /* when the timeout spends a retry; 0 if it has not started */
	uint64_t lossy_until_ns;  /* after a loss, early retries come sooner until this time */
	uint64_t timed_at_ns; /* when `timed_psn` was sent; 0 if no round trip is being measured */
	uint32_t timed_psn;
	uint16_t burst_words; /* that had to leave the port before an ACK for it could be sent */
	uint8_t backoff;      /* expiries since the peer last acknowledged anything */
	uint8_t extensions;   /* times that the present timeout has been restarted */
};

#define UROCE_MAX_BACKOFF 20

/* The events of the state machine. */

/* `unacked_psn` has advanced by `packets`. */
void uroce_recovery_on_ack(struct uroce_qp *qp, uint32_t packets);
/* A sequence NAK, or an implied NAK, shows a gap at `unacked_psn`. */
void uroce_recovery_on_gap(struct uroce_qp *qp);
/* A NAK has come behind a missing response. The peer will not repeat that NAK. */
void uroce_recovery_on_nak_after_gap(struct uroce_qp *qp);
void uroce_recovery_on_rnr_nak(struct uroce_qp *qp, uint8_t timer_code);
/* A READ response has come that does not advance `unacked_psn`. */
void uroce_recovery_on_busy_peer(struct uroce_qp *qp);
void uroce_recovery_on_timer(struct uroce_qp *qp);

/* Whether one packet could fill the gap at `unacked_psn`. */
bool uroce_recovery_may_be_selective(const struct uroce_qp *qp);

/* The timer. */

enum uroce_expiry {
	UROCE_EXPIRY_EXTENDED, /* one end was descheduled, so the timer has restarted */
	UROCE_EXPIRY_EARLY,    /* it is time for an early retry, which is not counted */
	UROCE_EXPIRY_TIMEOUT,  /* the local ACK timeout has passed */
};

/*
 * Packets from `first_psn` on have been sent, and end a burst of `bytes` so far. Starts the timer,
 * unless it is running.
 */
void uroce_ack_timer_on_send(struct uroce_qp *qp, uint32_t first_psn, uint32_t bytes);
/* `unacked_psn` has advanced by `packets`. Restarts the timer, or stops it if nothing is
 * outstanding. */
void uroce_ack_timer_on_ack(struct uroce_qp *qp, uint32_t packets);
/* Sets the timer for the next early retry or the timeout, whichever comes first. */
void uroce_ack_timer_arm(struct uroce_qp *qp);
/* Says why the timer has fired, and backs it off. */
enum uroce_expiry uroce_ack_timer_expire(struct uroce_qp *qp);

/* Has the next timeout start afresh, when the timer is next armed. */
static inline void
uroce_ack_timer_clear_timeout(struct uroce_ack_timer *ack_timer)
{
	ack_timer->timeout_at_ns = 0;
	ack_timer->extensions = 0;
}

#endif
