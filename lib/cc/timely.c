/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * TIMELY (Mittal et al., SIGCOMM 2015): a rate that follows the gradient of the delay. The paper's
 * thresholds are on the whole round trip, which would stop a flow on a path longer than they are.
 * Here they are on what exceeds the least delay.
 */
#include "cc/cc.h"

#define ONE 1024.0F   /* the weights are fractions of this */
#define HYPER_AFTER 5 /* increases in a row; the step is then as many times larger */

enum {
	LOW_US,
	HIGH_US,
	MIN_RTT_US,
	ALPHA,
	BETA,
	STEP_MBPS
};

UROCE_CC_STATE(timely, {
	float difference_ns; /* between one delay and the next, smoothed */
	uint32_t last_ns, least_ns;
	uint32_t increases;
});

static void
on_ack(struct uroce_cc_flow *flow, const struct uroce_tuning *tuning, uint64_t now_ns,
       struct uroce_cc_ack ack)
{
	const uint32_t *settings = uroce_flow_settings(flow, tuning);
	struct timely *state = state_of(flow);
	float most = uroce_tuning_max_rate(tuning), rate = flow->rate != 0 ? flow->rate : most;
	float delay, beta = settings[BETA] / ONE, cut = 0;

	if (ack.delay_ns == 0)
		return;
	if (state->last_ns == 0)
		state->last_ns = state->least_ns = ack.delay_ns;
	state->difference_ns += ((float)ack.delay_ns - state->last_ns - state->difference_ns) *
				settings[ALPHA] / ONE;
	state->last_ns = ack.delay_ns;
	state->least_ns = UROCE_MIN(state->least_ns, ack.delay_ns);
	delay = ack.delay_ns - state->least_ns;
	if (delay > settings[HIGH_US] * UROCE_US)
		cut = beta * (1 - settings[HIGH_US] * UROCE_US / delay);
	else if (delay >= settings[LOW_US] * UROCE_US)
		cut = beta * state->difference_ns / (settings[MIN_RTT_US] * UROCE_US);
	state->increases = cut > 0 ? 0 : state->increases + 1;
	if (cut > 0)
		rate *= UROCE_MAX(1 - cut, tuning->rpg_min_dec_fac / 100.0F);
	else
		rate += uroce_rate_of(settings[STEP_MBPS]) *
			(state->increases > HYPER_AFTER ? HYPER_AFTER : 1);
	flow->rate = rate < most ? UROCE_MAX(rate, uroce_rate_of(tuning->rpg_min_rate)) : 0;
}

const struct uroce_cc uroce_cc_timely = {
	"timely",
	.on_ack = on_ack,
	.settings =
		{
			[LOW_US] = {"timely_low_us", 1, 1000000, 50, 1000,
				    "below this queueing the rate always rises"},
			[HIGH_US] = {"timely_high_us", 1, 1000000, 500, 2000,
				     "above it the rate always falls"},
			[MIN_RTT_US] = {"timely_min_rtt_us", 1, 1000000, 20, 1000,
					"what the gradient is a fraction of"},
			[ALPHA] = {"timely_alpha", 1, 1024, 896, 896,
				   "the weight of a new difference, out of 1024"},
			[BETA] = {"timely_beta", 1, 1024, 819, 819,
				  "the strength of a cut, out of 1024"},
			[STEP_MBPS] = {"timely_step_mbps", 1, 1000000, 40, 40, "the additive step"},
		},
};
