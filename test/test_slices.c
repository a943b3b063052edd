/* SPDX-License-Identifier: BSD-3-Clause */

/* How the benchmarks sort their slices, on a machine that the test makes up. */
#include <criterion/criterion.h>
#include <math.h>

#include "bench/measure/slices.h"

/* The distance before each slice, and so also after the one before. */
static const double *distances;

/* uroce gives 3000 / distance, and the yardstick twice that. */
int
measure_verified(const struct workload *load, struct result *result)
{
	result->metrics[METRIC_DISTANCE_BEFORE] = *distances;
	result->metrics[METRIC_GBPS] = (load->stack == STACK_UROCE ? 3000 : 6000) / *distances;
	result->metrics[METRIC_DISTANCE_AFTER] = *++distances;
	return 0;
}

static struct slices slices = {
	2, 4, {{STACK_UROCE}, {STACK_BARE_RING}}, {METRIC_GBPS, METRIC_GBPS}};

Test(slices, near_and_far_are_reported_apart_and_a_slice_between_them_is_dropped)
{
	distances = (const double[]){40, 40, 40, 50, 150, 150, 150, 150, 150};
	cr_assert_eq(slices_run(&slices), 0);
	cr_assert_eq(slices.state_count, 2);
	cr_assert_str_eq(slices.states[0].name, "near");
	cr_assert(slices.states[0].count == 3 && slices.states[0].line_ns == 40);
	cr_assert(slices.states[0].medians[0] == 75 && slices.states[0].medians[1] == 150);
	cr_assert_str_eq(slices.states[1].name, "far");
	cr_assert(slices.states[1].count == 4 && slices.states[1].line_ns == 150);
	cr_assert(slices.states[1].medians[0] == 20 && slices.states[1].medians[1] == 40);
}

Test(slices, noise_does_not_split_one_state)
{
	distances = (const double[]){90, 110, 95, 120, 85, 105, 125, 100, 90};
	cr_assert_eq(slices_run(&slices), 0);
	cr_assert(slices.state_count == 1 && slices.states[0].count == 8);
}

Test(slices, one_cpu_has_no_state)
{
	distances = (const double[]){NAN, NAN, NAN, NAN, NAN, NAN, NAN, NAN, NAN};
	cr_assert_eq(slices_run(&slices), 0);
	cr_assert_eq(slices.state_count, 0);
}
