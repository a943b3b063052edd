/* SPDX-License-Identifier: BSD-3-Clause */

/* The reports of 'uroce bench'. */

#ifndef UROCE_BENCH_REPORTS_H
#define UROCE_BENCH_REPORTS_H

#include "bench/measure/slices.h"
#include "common/cli.h"

#define BENCH_MAX_PAIRS SLICES_MAX_ROUNDS

struct bench {
	unsigned int pairs;
	double seconds;
	uint64_t iters;	  /* in place of `seconds`; or 0 */
	const char *only; /* text that a row's name must have */
	const char *plot; /* a path, or NULL */
	bool json;
	json_t *rows; /* NULL for a table */
};

/*
 * Each report prints its table or adds to `rows`, and returns its number of rows. It exits if a run
 * fails.
 */
typedef unsigned int bench_fn(const struct bench *bench);
bench_fn bench_targets, bench_cycles, bench_chains, bench_sizes, bench_latencies, bench_ring,
	bench_distance;

#endif
