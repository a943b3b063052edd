/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A congestion control algorithm is a table of hooks that set one QP's rate. It has no timers: it
 * catches up with the time whenever it is called, so a QP that is idle or not paced costs nothing.
 */

#ifndef UROCE_CC_CC_H
#define UROCE_CC_CC_H

#include <stdbool.h>

#include "base/compiler.h"
#include "cc/tuning.h"

/* One QP's congestion state. It is zeroed when the QP is reset. */
struct uroce_cc_flow {
	float rate;	  /* bytes a nanosecond on the wire; 0 while the QP is not paced */
	uint32_t window;  /* packets in flight, beyond which only READs and atomics start */
	uint32_t srtt_ns; /* the smoothed round-trip time; 0 until one is measured */
	uint32_t min_rtt_ns;
	float credit; /* the pacer's: bytes that may be sent, as of `credited_ns` */
	uint64_t credited_ns;
	uint64_t state[5]; /* the algorithm's own */
};

struct uroce_cc {
	const char *name;
	void (*on_cnp)(struct uroce_cc_flow *flow, const struct uroce_tuning *tuning,
		       uint64_t now_ns);
	/* Called about once a round trip, on a reliable QP. May be NULL. */
	void (*on_round_trip)(struct uroce_cc_flow *flow, const struct uroce_tuning *tuning,
			      uint64_t now_ns, uint32_t rtt_ns);
	/* Called only while the QP is paced. May be NULL. */
	void (*on_sent)(struct uroce_cc_flow *flow, const struct uroce_tuning *tuning,
			uint32_t bytes);
	/* Called only while the QP is paced. Returns when the rate will next change by itself. */
	uint64_t (*on_time)(struct uroce_cc_flow *flow, const struct uroce_tuning *tuning,
			    uint64_t now_ns);
};

extern const struct uroce_cc uroce_cc_dcqcn, uroce_cc_connectx;

/* Smooths as TCP does: each sample has a weight of one eighth. */
static inline void
uroce_flow_add_rtt(struct uroce_cc_flow *flow, uint32_t rtt_ns)
{
	if (flow->srtt_ns == 0)
		flow->srtt_ns = flow->min_rtt_ns = rtt_ns;
	flow->srtt_ns += rtt_ns / 8 - flow->srtt_ns / 8;
	flow->min_rtt_ns = UROCE_MIN(flow->min_rtt_ns, rtt_ns);
}

/* The bytes that a paced flow may send now. If that is 0, `*wake_ns` says when to ask again. */
uint32_t uroce_pacer_allowance(struct uroce_cc_flow *flow, const struct uroce_tuning *tuning,
			       uint64_t now_ns, uint64_t *wake_ns);

/* A packet is never split, so `bytes` may be more than was allowed. */
void uroce_pacer_charge(struct uroce_cc_flow *flow, const struct uroce_tuning *tuning,
			uint32_t bytes);

#endif
