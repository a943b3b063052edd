/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A congestion control algorithm: hooks that set one QP's rate. There are no timers. An algorithm
 * catches up with the time whenever it is called, so a QP that is idle or unpaced costs nothing.
 */

#ifndef UROCE_CC_CC_H
#define UROCE_CC_CC_H

#include <stdbool.h>

#include "base/compiler.h"
#include "cc/tuning.h"

/* Zeroed when the QP is reset. */
struct uroce_flow {
	float rate;   /* on the wire; 0 while the QP is not paced */
	float credit; /* the pacer's: bytes that may be sent, as of `credited_ns` */
	uint64_t credited_ns;
	uint64_t state[5]; /* the algorithm's */
};

struct uroce_cc {
	const char *name;
	void (*on_cnp)(struct uroce_flow *flow, const struct uroce_tuning *tuning, uint64_t now_ns);
	/* About once a round trip, on a reliable QP. May be NULL. */
	void (*on_round_trip)(struct uroce_flow *flow, const struct uroce_tuning *tuning,
			      uint64_t now_ns, uint32_t took_ns);
	/* The last two are called only while the QP is paced. The first may be NULL. */
	void (*on_sent)(struct uroce_flow *flow, const struct uroce_tuning *tuning, uint32_t bytes);
	/* Returns when the rate will next change by itself, which is after `now_ns`. */
	uint64_t (*on_time)(struct uroce_flow *flow, const struct uroce_tuning *tuning,
			    uint64_t now_ns);
};

extern const struct uroce_cc uroce_cc_dcqcn, uroce_cc_connectx;

/* For a paced flow: the bytes that it may send now. If that is 0, `*wake_ns` says when to ask
 * again. */
uint32_t uroce_pacer_allowance(struct uroce_flow *flow, const struct uroce_tuning *tuning,
			       uint64_t now_ns, uint64_t *wake_ns);

/* A packet is never split, so this may be more than was allowed. */
void uroce_pacer_charge(struct uroce_flow *flow, const struct uroce_tuning *tuning, uint32_t bytes);

#endif
