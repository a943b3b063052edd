/* SPDX-License-Identifier: BSD-3-Clause */

#include "bench/measure/timing.h"

#include <stdlib.h>

#include "bench/measure/distance.h"

static struct {
	int cpu;
	struct result *result; /* NULL if no distances are taken */
} distances;

void
run_take_distances(int cpu, struct result *result)
{
	distances.cpu = cpu;
	distances.result = result;
}

static void
note_distance(enum metric metric)
{
	if (distances.result != NULL)
		distances.result->metrics[metric] = distance_to(distances.cpu);
}

struct run
run_start(const struct workload *load)
{
	uint64_t now_ns;

	note_distance(METRIC_DISTANCE_BEFORE);
	now_ns = clock_ns();
	if (load->iters != 0)
		return (struct run){now_ns, UROCE_NEVER, load->iters};
	return (struct run){now_ns, now_ns + (uint64_t)(load->seconds * 1e9), UINT64_MAX};
}

double
run_seconds(const struct run *run)
{
	double seconds = (double)(clock_ns() - run->start_ns) / 1e9;

	note_distance(METRIC_DISTANCE_AFTER);
	return seconds;
}

static int
by_value(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

double
median(double *values, unsigned int count)
{
	qsort(values, count, sizeof(*values), by_value);
	return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

static unsigned int
bucket_of(uint64_t ns)
{
	int shift = UROCE_MAX(63 - __builtin_clzll(ns | 1) - HISTOGRAM_BITS, 0);

	return (shift << HISTOGRAM_BITS) + (ns >> shift);
}

static double
percentile_ns(const struct histogram *histogram, double share)
{
	unsigned int bucket = 0;
	int shift;

	for (uint64_t seen = histogram->counts[0]; (double)seen < share * (double)histogram->total;)
		seen += histogram->counts[++bucket];
	shift = UROCE_MAX((int)(bucket >> HISTOGRAM_BITS) - 1, 0);
	return (double)((uint64_t)(bucket - (shift << HISTOGRAM_BITS)) << shift);
}

void
histogram_add(struct histogram *histogram, uint64_t ns)
{
	histogram->counts[bucket_of(ns)]++;
	histogram->total++;
}

void
histogram_merge(struct histogram *into, const struct histogram *from)
{
	for (size_t i = 0; i < UROCE_DIM(into->counts); i++)
		into->counts[i] += from->counts[i];
	into->total += from->total;
}

void
histogram_report(const struct histogram *histogram, unsigned int legs, struct result *result)
{
	result->metrics[METRIC_P50] = percentile_ns(histogram, 0.5) / 1e3 / legs;
	result->metrics[METRIC_P99] = percentile_ns(histogram, 0.99) / 1e3 / legs;
}

void
time_round_trips(const struct workload *load, struct result *result, unsigned int legs,
		 uint64_t (*round_trip)(void *arg, uint64_t number), void *arg)
{
	static struct histogram histogram;
	struct run run = run_start(load);

	while (run_continues(&run, histogram.total, clock_ns()))
		histogram_add(&histogram, round_trip(arg, histogram.total));
	result->seconds = run_seconds(&run);
	result->messages = histogram.total;
	histogram_report(&histogram, load->full_round_trip ? 1 : legs, result);
}
