/* SPDX-License-Identifier: BSD-3-Clause */

/* DCQCN's reaction point (Zhu et al., SIGCOMM 2015). "connectx" differs only in its settings. */
#include "cc/cc.h"

#define ONE 1024.0 /* the settings about alpha are fractions of this */
#define BYTE_UNIT 64
/*
 * As in QCN, a target rate that is 10 times the current rate is out of date, and is divided by 8.
 */
#define STALE_TARGET 10
#define STALE_TARGET_CUT 8

UROCE_CC_STATE(dcqcn, {
	float target;
	float alpha; /* as of `alpha_ns` */
	uint64_t alpha_ns;
	uint64_t cut_ns;
	uint32_t bytes; /* since the last cut, or increase by bytes */
	/* Increases since the last cut. */
	uint32_t by_time, by_bytes;
});

static double
power(double base, uint64_t exponent)
{
	double result = 1;

	for (; exponent != 0 && result > 1e-9; exponent /= 2, base *= base)
		if (exponent % 2)
			result *= base;
	return result;
}

static void
increase(struct uroce_cc_flow *flow, const struct uroce_tuning *tuning)
{
	struct dcqcn *state = state_of(flow);
	uint32_t fewer = UROCE_MIN(state->by_time, state->by_bytes);
	double most = uroce_tuning_max_rate(tuning), target = state->target;

	if (state->by_time + state->by_bytes == 1 && target > STALE_TARGET * flow->rate)
		target /= STALE_TARGET_CUT;
	else if (fewer > tuning->rpg_threshold)
		target += uroce_rate_of(tuning->rpg_hai_rate) * (fewer - tuning->rpg_threshold);
	else if (UROCE_MAX(state->by_time, state->by_bytes) >= tuning->rpg_threshold)
		target += uroce_rate_of(tuning->rpg_ai_rate);
	state->target = UROCE_MIN(target, most);
	flow->rate = (flow->rate + state->target) / 2;
	/* At the link's rate pacing ends, and the next CNP is treated as the first. */
	if (flow->rate > most * 0.9999)
		flow->rate = 0;
}

static uint64_t
on_time(struct uroce_cc_flow *flow, const struct uroce_tuning *tuning, uint64_t now_ns)
{
	struct dcqcn *state = state_of(flow);
	uint64_t next_ns;

	while ((next_ns = state->cut_ns + (state->by_time + UINT64_C(1)) * tuning->rpg_time_reset *
						  UROCE_US) <= now_ns &&
	       flow->rate != 0) {
		state->by_time++;
		increase(flow, tuning);
	}
	return next_ns;
}

static void
on_sent(struct uroce_cc_flow *flow, const struct uroce_tuning *tuning, uint32_t bytes)
{
	struct dcqcn *state = state_of(flow);
	uint32_t period = tuning->rpg_byte_reset * BYTE_UNIT;

	for (state->bytes += bytes; state->bytes >= period && flow->rate != 0;
	     state->bytes -= period) {
		state->by_bytes++;
		increase(flow, tuning);
	}
}

static void
cut(struct uroce_cc_flow *flow, const struct uroce_tuning *tuning, uint64_t now_ns)
{
	struct dcqcn *state = state_of(flow);
	double left = 1 - state->alpha * ONE / (1 << tuning->rpg_gd);

	if (tuning->clamp_tgt_rate || state->by_bytes != 0 ||
	    (tuning->clamp_tgt_rate_after_time_inc && state->by_time != 0))
		state->target = flow->rate;
	left = UROCE_MAX(left, tuning->rpg_min_dec_fac / 100.0);
	flow->rate = UROCE_MAX(flow->rate * left, uroce_rate_of(tuning->rpg_min_rate));
	state->cut_ns = now_ns;
	state->bytes = state->by_time = state->by_bytes = 0;
}

static void
on_cnp(struct uroce_cc_flow *flow, const struct uroce_tuning *tuning, uint64_t now_ns)
{
	struct dcqcn *state = state_of(flow);
	double kept = tuning->dce_tcp_g / ONE;

	if (flow->rate != 0)
		on_time(flow, tuning, now_ns);
	if (flow->rate == 0) {
		flow->rate = tuning->rate_to_set_on_first_cnp != 0
				     ? uroce_rate_of(tuning->rate_to_set_on_first_cnp)
				     : uroce_tuning_max_rate(tuning);
		*state = (struct dcqcn){flow->rate, tuning->initial_alpha_value / ONE, now_ns};
	}
	state->alpha *= power(kept, (now_ns - state->alpha_ns) / (tuning->dce_tcp_rtt * UROCE_US));
	if (now_ns - state->cut_ns >= tuning->rate_reduce_monitor_period * UROCE_US)
		cut(flow, tuning, now_ns);
	state->alpha = kept * state->alpha + 1 - kept;
	state->alpha_ns = now_ns;
}

const struct uroce_cc uroce_cc_dcqcn = {"dcqcn", on_cnp, .on_sent = on_sent, on_time};
const struct uroce_cc uroce_cc_connectx = {"connectx", on_cnp, .on_sent = on_sent, on_time};
