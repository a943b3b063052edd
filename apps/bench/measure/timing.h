/* SPDX-License-Identifier: BSD-3-Clause */

/* When a run ends, and the medians and percentiles of what it measured. */

#ifndef UROCE_MEASURE_TIMING_H
#define UROCE_MEASURE_TIMING_H

#include "bench/measure/measure.h"
#include "common/clock.h"

struct run {
	uint64_t start_ns;
	uint64_t end_ns;
	uint64_t iters;
};

/* From now on, this process notes its distance to `cpu` as each run starts and ends. */
void run_take_distances(int cpu, struct result *result);

struct run run_start(const struct workload *load);

/* However short the run, one message is sent. */
static inline bool
run_continues(const struct run *run, uint64_t messages, uint64_t now_ns)
{
	return messages == 0 || (messages < run->iters && now_ns < run->end_ns);
}

/* Call it when the run has ended. */
double run_seconds(const struct run *run);

/* Sorts `values`. */
double median(double *values, unsigned int count);

/* Each power of two has 256 buckets, so a percentile is right to 0.4%. */
#define HISTOGRAM_BITS 8

struct histogram {
	uint64_t total;
	uint64_t counts[64 << HISTOGRAM_BITS];
};

void histogram_add(struct histogram *histogram, uint64_t ns);
void histogram_merge(struct histogram *into, const struct histogram *from);
/* Sets the result's percentiles, dividing each time by `legs`: 2 for a one-way latency, else 1. */
void histogram_report(const struct histogram *histogram, unsigned int legs, struct result *result);

/*
 * Calls `round_trip` with 0, 1, 2... until the run ends, and fills in the result. `round_trip`
 * makes one round trip and returns its time in nanoseconds. `legs` is as above.
 */
void time_round_trips(const struct workload *load, struct result *result, unsigned int legs,
		      uint64_t (*round_trip)(void *arg, uint64_t number), void *arg);

#endif
