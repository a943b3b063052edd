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

static inline struct run
run_start(const struct workload *load)
{
	uint64_t now_ns = clock_ns();

	if (load->iters != 0)
		return (struct run){now_ns, UROCE_NEVER, load->iters};
	return (struct run){now_ns, now_ns + (uint64_t)(load->seconds * 1e9), UINT64_MAX};
}

/* However short the run, one message is sent. */
static inline bool
run_continues(const struct run *run, uint64_t messages, uint64_t now_ns)
{
	return messages == 0 || (messages < run->iters && now_ns < run->end_ns);
}

static inline double
run_seconds(const struct run *run)
{
	return (double)(clock_ns() - run->start_ns) / 1e9;
}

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
