/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Send windows, which bound the packets that are sent and not yet acknowledged.
 *
 * Each QP has a window. It exists because a dropped packet brings no CNP: the QP's rate recovers
 * while its packets are being lost. Among very many senders, each would go on sending everything it
 * has into a full buffer.
 *
 * Thousands of QPs overflow a buffer however small their own windows are, and their retries
 * overflow it again until some QPs run out of retries. So after a loss while many QPs are busy, the
 * requesters of a lane also share one window.
 */

#ifndef UROCE_CC_WINDOW_H
#define UROCE_CC_WINDOW_H

#include "cc/cc.h"

#define UROCE_MAX_WINDOW 1024
#define UROCE_MIN_WINDOW 2
#define UROCE_MIN_WINDOW_BYTES (100 * 1024)

/* The size that the flow's window grows to, in packets of 1 << `mtu_shift` bytes. */
static inline uint32_t
uroce_window_full_size(const struct uroce_cc_flow *flow, const struct uroce_tuning *tuning,
		       unsigned int mtu_shift)
{
	double rate = flow->rate != 0 ? flow->rate : uroce_tuning_max_rate(tuning);
	/*
	 * One round trip fills the path. A second keeps it full while a lost packet is sent again.
	 */
	uint64_t bytes = tuning->max_inflight_kb != 0
				 ? tuning->max_inflight_kb * UINT64_C(1024)
				 : UROCE_MAX((uint64_t)(2 * rate * flow->min_rtt_ns),
					     UROCE_MIN_WINDOW_BYTES);

	return UROCE_MIN(UROCE_MAX(bytes >> mtu_shift, UROCE_MIN_WINDOW), UROCE_MAX_WINDOW);
}

/* Called once a round trip. The window doubles, or grows by one packet while the flow is paced. */
static inline void
uroce_window_grow(struct uroce_cc_flow *flow, const struct uroce_tuning *tuning,
		  unsigned int mtu_shift)
{
	uint32_t full = uroce_window_full_size(flow, tuning, mtu_shift);

	flow->window = UROCE_MIN(flow->window + (flow->rate != 0 ? 1U : flow->window), full);
}

/*
 * Called when packets must be sent again. `repeated` says that an earlier retry has had no answer.
 * A single loss on a flow that is not paced is taken to be random, and changes nothing.
 */
void uroce_window_shrink(struct uroce_cc_flow *flow, bool repeated);

/* A zeroed one is not in force. */
struct uroce_shared_window {
	/* Nothing says which packets were lost, so a window that stays full is reopened by time. */
	uint64_t reopen_ns; /* 0 unless it is full */
	uint64_t until_ns;  /* when it goes out of force, unless it fills again */
	int32_t room;	    /* in packets; a long READ takes it below zero */
	bool in_force;
	bool was_acked; /* since it was last reopened */
};

static inline bool
uroce_shared_window_is_full(const struct uroce_shared_window *window)
{
	return window->reopen_ns != 0;
}

/* Brings the window into force, if enough QPs are waiting for their peers. */
void uroce_shared_window_on_loss(struct uroce_shared_window *window, uint32_t waiting_qps,
				 uint64_t now_ns);

/* These three are called only while the window is in force. */
void uroce_shared_window_on_sent(struct uroce_shared_window *window, int32_t packets,
				 uint64_t now_ns);
void uroce_shared_window_on_ack(struct uroce_shared_window *window, uint32_t packets,
				uint64_t now_ns);
void uroce_shared_window_on_time(struct uroce_shared_window *window, uint64_t now_ns);

#endif
