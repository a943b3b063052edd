/* SPDX-License-Identifier: BSD-3-Clause */

#include "bench/measure/slices.h"

#include <math.h>
#include <string.h>

#include "bench/measure/timing.h"

/* Two distances that differ by a larger factor are of different states. */
#define SAME_STATE 1.7
/* If there is only one state, it is called near below this. */
#define NEAR_NS 100

int
slices_run(struct slices *slices)
{
	for (unsigned int round = 0; round < slices->rounds; round++) {
		/* Each workload goes first as often as the others. */
		for (unsigned int turn = round; turn < round + slices->load_count; turn++) {
			unsigned int index = turn % slices->load_count;
			struct workload load = slices->loads[index];
			struct result result;
			double before, after;
			int error;

			load.takes_distance = true;
			error = measure_verified(&load, &result);
			if (error != 0)
				return error;
			before = result.metrics[METRIC_DISTANCE_BEFORE];
			after = result.metrics[METRIC_DISTANCE_AFTER];
			slices->values[index][round] = result.metrics[slices->metrics[index]];
			slices->line_ns[index][round] =
				before < SAME_STATE * after && after < SAME_STATE * before
					? (before + after) / 2
					: NAN;
		}
	}
	slices_sort(slices);
	return 0;
}

/* The state of the slices whose distances are from `from_ns` to below `to_ns`. There is one. */
static struct slices_state
gather(const struct slices *slices, double from_ns, double to_ns)
{
	double distances[SLICES_MAX_LOADS * SLICES_MAX_ROUNDS], values[SLICES_MAX_ROUNDS];
	struct slices_state state = {0};

	for (unsigned int load = 0; load < slices->load_count; load++) {
		unsigned int count = 0;

		for (unsigned int round = 0; round < slices->rounds; round++) {
			double line_ns = slices->line_ns[load][round];

			if (line_ns >= from_ns && line_ns < to_ns) {
				distances[state.count++] = line_ns;
				values[count++] = slices->values[load][round];
			}
		}
		state.medians[load] = count != 0 ? median(values, count) : NAN;
	}
	state.line_ns = median(distances, state.count);
	state.name = state.line_ns < NEAR_NS ? "near" : "far";
	return state;
}

void
slices_sort(struct slices *slices)
{
	double least = INFINITY, most = 0, between;

	for (unsigned int load = 0; load < slices->load_count; load++) {
		for (unsigned int round = 0; round < slices->rounds; round++) {
			least = fmin(least, slices->line_ns[load][round]);
			most = fmax(most, slices->line_ns[load][round]);
		}
	}
	slices->state_count = most == 0 ? 0 : most < SAME_STATE * least ? 1 : 2;
	if (slices->state_count == 1) {
		slices->states[0] = gather(slices, 0, INFINITY);
	} else if (slices->state_count == 2) {
		between = sqrt(least * most);
		slices->states[0] = gather(slices, 0, between);
		slices->states[1] = gather(slices, between, INFINITY);
		slices->states[0].name = "near";
		slices->states[1].name = "far";
	}
}

double
slices_median(const struct slices *slices, unsigned int load)
{
	double values[SLICES_MAX_ROUNDS];

	memcpy(values, slices->values[load], sizeof(values));
	return median(values, slices->rounds);
}

json_t *
slices_state_json(const struct slices_state *state)
{
	return json_pack("{ss sf si}", "state", state->name, "line_ns", state->line_ns, "slices",
			 state->count);
}
