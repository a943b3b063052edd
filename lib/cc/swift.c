/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Swift (Kumar et al., SIGCOMM 2020): a window that holds the delay at a target. Slower flows have
 * higher targets, which makes flows fair, and leaves room in the queue for very many of them.
 *
 * The paper adds a term for each hop, which it counts by the TTL. Here the target is above the
 * least delay that the flow has seen, so it needs no knowledge of the network.
 */
#include <math.h>

#include "cc/window.h"

#define ONE 1024.0F /* the weights are fractions of this */
/* The target rises by the whole range between these two rates, in packets for each SCALING_NS. */
#define FAST 100.0F
#define SLOW 0.1F
#define SCALING_NS 25000.0F

#define LEAST_WINDOW 0.05F
/* A window below this is paced over the round trip, so that its fraction of a packet counts. */
#define PACED_WINDOW 16
/* Below this the step shrinks with the window, or many small windows would overshoot together. */
#define FULL_STEP_WINDOW 8
#define SILENCES_BEFORE_RESET 5
/* Delays that differ by less than the least divided by this count as equal. */
#define STEADY_SHARE 8
/* On a long path, after so many round trips with no queue, each one multiplies the window. */
#define LONG_PATH_NS 40000
#define EMPTY_TRIPS 4
#define FAST_GROWTH 1.5F

enum {
	BASE_US,
	RANGE_US,
	STEP,
	BETA,
	MAX_CUT
};

UROCE_CC_STATE(swift, {
	float window; /* 0 until the first event */
	uint32_t delay_ns, least_ns;
	uint8_t silences, empty_trips; /* in a row */
	bool has_drained, has_lost;
	uint64_t cut_ns;
});

static float
window_of(struct uroce_cc_flow *flow)
{
	return state_of(flow)->window != 0 ? state_of(flow)->window : (float)flow->window;
}

static void
set_window(struct uroce_cc_flow *flow, float window)
{
	window = UROCE_MIN(UROCE_MAX(window, LEAST_WINDOW), flow->max_window);
	state_of(flow)->window = window;
	flow->window = (uint16_t)ceilf(window);
	flow->rate = window < UROCE_MIN(PACED_WINDOW, flow->max_window) && flow->srtt_ns != 0
			     ? window * flow->frame_size / flow->srtt_ns
			     : 0;
}

static float
target_ns(struct uroce_cc_flow *flow, const uint32_t *settings)
{
	float rate = window_of(flow) * SCALING_NS / UROCE_MAX(flow->srtt_ns, 1);
	float share = (1 / sqrtf(rate) - 1 / sqrtf(FAST)) / (1 / sqrtf(SLOW) - 1 / sqrtf(FAST));

	return state_of(flow)->least_ns +
	       (settings[BASE_US] + settings[RANGE_US] * UROCE_MIN(UROCE_MAX(share, 0), 1)) *
		       UROCE_US;
}

static void
cut(struct uroce_cc_flow *flow, const uint32_t *settings, uint64_t now_ns, float share)
{
	state_of(flow)->cut_ns = now_ns;
	set_window(flow, window_of(flow) * (1 - UROCE_MIN(share, settings[MAX_CUT] / ONE)));
}

/*
 * A queue that never empties would hide the path's own delay. So a new flow halves its window until
 * the delay stops changing. A full buffer is steady too, so after a loss it goes down all the way.
 * Returns whether it has cut the window.
 */
static bool
drain(struct uroce_cc_flow *flow, const uint32_t *settings, uint64_t now_ns, uint32_t delay_ns)
{
	struct swift *state = state_of(flow);
	uint32_t last_ns = state->delay_ns;

	if (state->has_drained || last_ns == 0)
		return false;
	state->delay_ns = delay_ns;
	state->has_drained =
		window_of(flow) <= LEAST_WINDOW ||
		(!state->has_lost && UROCE_MAX(delay_ns, last_ns) - state->least_ns <
					     UROCE_MAX(state->least_ns / STEADY_SHARE,
						       settings[BASE_US] * UROCE_US / 4));
	if (!state->has_drained)
		cut(flow, settings, now_ns, 1);
	return !state->has_drained;
}

/*
 * The additive step would take thousands of round trips to fill a long, idle path. On a short one
 * it is quick enough, and fairer than multiplying.
 */
static bool
is_long_and_idle(struct swift *state, const uint32_t *settings, uint32_t delay_ns)
{
	if (delay_ns - state->least_ns >= settings[BASE_US] * UROCE_US / 2)
		state->empty_trips = 0;
	else if (state->empty_trips < EMPTY_TRIPS)
		state->empty_trips++;
	return state->empty_trips == EMPTY_TRIPS && state->least_ns > LONG_PATH_NS;
}

/* Only a new delay cuts the window, so that happens at most once in a round trip. */
static void
on_ack(struct uroce_cc_flow *flow, const struct uroce_tuning *tuning, uint64_t now_ns,
       struct uroce_cc_ack ack)
{
	const uint32_t *settings = uroce_flow_settings(flow, tuning);
	struct swift *state = state_of(flow);
	float window = window_of(flow), excess_ns;

	state->silences = 0;
	if (ack.delay_ns != 0)
		state->least_ns = state->least_ns != 0 ? UROCE_MIN(state->least_ns, ack.delay_ns)
						       : ack.delay_ns;
	if (ack.delay_ns != 0 && ack.has_more && drain(flow, settings, now_ns, ack.delay_ns))
		return;
	state->delay_ns = ack.delay_ns != 0 ? ack.delay_ns : state->delay_ns;
	excess_ns = state->delay_ns - target_ns(flow, settings);
	/* Only a window that holds the flow back is shown to be safe, but a tiny one may grow. */
	if (ack.delay_ns != 0 && is_long_and_idle(state, settings, ack.delay_ns) && ack.has_more)
		set_window(flow, window * FAST_GROWTH);
	else if (excess_ns < 0 && (ack.has_more || window < FULL_STEP_WINDOW))
		set_window(flow, window + settings[STEP] / ONE * ack.packets *
						  UROCE_MIN(window, 1) /
						  UROCE_MAX(window, FULL_STEP_WINDOW));
	else if (excess_ns > 0 && ack.delay_ns != 0)
		cut(flow, settings, now_ns, settings[BETA] / ONE * excess_ns / ack.delay_ns);
}

static void
on_loss(struct uroce_cc_flow *flow, const struct uroce_tuning *tuning, uint64_t now_ns,
	enum uroce_cc_loss loss)
{
	const uint32_t *settings = uroce_flow_settings(flow, tuning);
	struct swift *state = state_of(flow);

	state->has_lost = true;
	state->empty_trips = 0;
	state->silences += loss == UROCE_CC_SILENCE && state->silences < SILENCES_BEFORE_RESET;
	if (state->silences == SILENCES_BEFORE_RESET)
		set_window(flow, LEAST_WINDOW);
	else if (now_ns - state->cut_ns >= flow->srtt_ns)
		cut(flow, settings, now_ns, 1);
}

const struct uroce_cc uroce_cc_swift = {
	"swift",
	.on_ack = on_ack,
	.on_loss = on_loss,
	.sets_window = true,
	.settings =
		{
			[BASE_US] = {"swift_base_us", 1, 1000000, 3, 1000,
				     "the queueing that a fast flow aims at"},
			[RANGE_US] = {"swift_range_us", 0, 1000000, 60, 2000,
				      "how much more the slowest does"},
			[STEP] = {"swift_step", 1, 1048576, 320, 8192,
				  "the increase in a round trip, in 1024ths of a packet"},
			[BETA] = {"swift_beta", 1, 1024, 600, 0,
				  "the strength of a cut, out of 1024"},
			[MAX_CUT] = {"swift_max_cut", 1, 1023, 512, 0,
				     "the largest cut, out of 1024"},
		},
};
