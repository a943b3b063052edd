/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A congestion control algorithm is a table of hooks that set one QP's rate, its window, or both.
 * It has no timers: it catches up with the time whenever it is called, so an idle QP costs nothing.
 */

#ifndef UROCE_CC_CC_H
#define UROCE_CC_CC_H

#include <assert.h>
#include <stdbool.h>

#include "base/compiler.h"
#include "cc/tuning.h"

/* One QP's congestion state. It is zeroed when the QP is reset. */
struct uroce_cc_flow {
	float rate;	     /* bytes a nanosecond on the wire; 0 while the QP is not paced */
	uint16_t window;     /* packets in flight, from 1 to `max_window` */
	uint16_t max_window; /* that the setting max_inflight_kb allows */
	uint32_t srtt_ns;    /* the smoothed round-trip time; 0 until one is measured */
	uint32_t min_rtt_ns;
	uint16_t frame_size; /* of a full packet, on the wire */
	uint8_t algorithm;   /* its number plus 1; or 0 for none */
	float credit;	     /* the pacer's: bytes that may be sent, as of `credited_ns` */
	uint64_t credited_ns;
	uint64_t state[5]; /* the algorithm's own */
};

/* Declares the structure that an algorithm keeps in `state`, and state_of(), which gets it. */
#define UROCE_CC_STATE(name, ...) \
	struct __attribute__((may_alias)) name __VA_ARGS__; \
	static inline struct name *state_of(struct uroce_cc_flow *flow) \
	{ \
		return (struct name *)flow->state; \
	} \
	static_assert(sizeof(struct name) <= sizeof(((struct uroce_cc_flow *)0)->state), \
		      "the state fits")

/* An ACK, or a READ or atomic response, that has acknowledged something new. */
struct uroce_cc_ack {
	uint32_t packets;
	/*
	 * The round trip of a packet that it covers, less the time that the packet took to leave
	 * this port. One packet in each round trip is timed, and for the other ACKs this is 0.
	 */
	uint32_t delay_ns;
	bool has_more; /* the QP has packets that it has not sent yet */
};

enum uroce_cc_loss {
	UROCE_CC_GAP,	  /* the peer has shown that a packet is missing */
	UROCE_CC_SILENCE, /* a timer has fired: an early retry, or the local ACK timeout */
};

/* A setting of one algorithm's. It is a flag, a key and a word like any other. */
struct uroce_cc_setting {
	const char *name;
	uint32_t least, most, usual;
	uint32_t in_memory; /* its default on the ports that are not networks; 0: `usual` */
	const char *help;
};

/* Any hook may be NULL. */
struct uroce_cc {
	const char *name;
	/* Without this, the QP's packets are not sent as ECN-capable. */
	void (*on_cnp)(struct uroce_cc_flow *flow, const struct uroce_tuning *tuning,
		       uint64_t now_ns);
	/* These two are called on a reliable QP. */
	void (*on_ack)(struct uroce_cc_flow *flow, const struct uroce_tuning *tuning,
		       uint64_t now_ns, struct uroce_cc_ack ack);
	void (*on_loss)(struct uroce_cc_flow *flow, const struct uroce_tuning *tuning,
			uint64_t now_ns, enum uroce_cc_loss loss);
	/* These two are called only while the QP is paced. The second returns when the rate will
	 * next change by itself. */
	void (*on_sent)(struct uroce_cc_flow *flow, const struct uroce_tuning *tuning,
			uint32_t bytes);
	uint64_t (*on_time)(struct uroce_cc_flow *flow, const struct uroce_tuning *tuning,
			    uint64_t now_ns);
	/* It sets `window` itself. Otherwise the transport does, as window.h describes. */
	bool sets_window;
	struct uroce_cc_setting settings[UROCE_CC_SETTINGS]; /* up to the first without a name */
};

#define UROCE_CC_DECLARE(name) extern const struct uroce_cc uroce_cc_##name;
UROCE_CC_ALGORITHMS(UROCE_CC_DECLARE)
#undef UROCE_CC_DECLARE

/* All of them, with the default first. */
extern const struct uroce_cc *uroce_cc_algorithms[UROCE_CC_COUNT];

/* NULL for none. */
static inline const struct uroce_cc *
uroce_flow_cc(const struct uroce_cc_flow *flow)
{
	return flow->algorithm != 0 ? uroce_cc_algorithms[flow->algorithm - 1] : NULL;
}

/* The values of the algorithm's own settings, in their order. */
static inline const uint32_t *
uroce_flow_settings(const struct uroce_cc_flow *flow, const struct uroce_tuning *tuning)
{
	return tuning->own[flow->algorithm - 1];
}

/* NULL for none. */
const struct uroce_cc *uroce_tuning_cc_of(const struct uroce_tuning *tuning, unsigned int tc);
/* If that is a change, the flow starts afresh. */
void uroce_flow_set_cc(struct uroce_cc_flow *flow, const struct uroce_cc *cc);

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
