/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Compares workloads on a machine whose cores move nearer and further apart. Each runs for short
 * slices, in turn. The cores' distance is taken before and after each slice, and the slices are
 * then sorted into states by it. A slice in which the distance changed is in none.
 */
#ifndef UROCE_BENCH_MEASURE_SLICES_H
#define UROCE_BENCH_MEASURE_SLICES_H

#include <jansson.h>

#include "bench/measure/measure.h"

#define SLICES_MAX_LOADS 3
#define SLICES_MAX_ROUNDS 99

struct slices_state {
	const char *name;		  /* "near" or "far" */
	double line_ns;			  /* the median distance */
	unsigned int count;		  /* of slices, of all the workloads together */
	double medians[SLICES_MAX_LOADS]; /* NaN for a workload that had no slice in this state */
};

struct slices {
	unsigned int load_count, rounds;
	struct workload loads[SLICES_MAX_LOADS];
	enum metric metrics[SLICES_MAX_LOADS];

	/* slices_run() fills in the rest. */
	double values[SLICES_MAX_LOADS][SLICES_MAX_ROUNDS];
	double line_ns[SLICES_MAX_LOADS][SLICES_MAX_ROUNDS]; /* NaN for a slice in no state */
	unsigned int state_count;			     /* 0 on one CPU */
	struct slices_state states[2];
};

/* Returns 0, or an errno with a reason. */
int slices_run(struct slices *slices);

/* Finds the states, from `values` and `line_ns`. */
void slices_sort(struct slices *slices);

/* The median of all of one workload's slices. */
double slices_median(const struct slices *slices, unsigned int load);

/* A JSON object with a state's name, distance and count. */
json_t *slices_state_json(const struct slices_state *state);

#endif
