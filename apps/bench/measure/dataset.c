/* SPDX-License-Identifier: BSD-3-Clause */

#include "bench/measure/dataset.h"

#include <math.h>
#include <stdlib.h>

#include "common/pattern.h"

#define THETA 0.99 /* YCSB's */
#define EXACT_TERMS 100000

/* The sum of 1 / i^THETA for i up to `n`. After the first terms, an integral approximates it. */
static double
zeta(uint64_t n)
{
	uint64_t exact = UROCE_MIN(n, EXACT_TERMS);
	double sum = (pow((double)n + 0.5, 1 - THETA) - pow((double)exact + 0.5, 1 - THETA)) /
		     (1 - THETA);

	for (uint64_t i = 1; i <= exact; i++)
		sum += pow((double)i, -THETA);
	return sum;
}

/*
 * Uses the method of Gray and others (SIGMOD 1994), as YCSB does. The store's hash scatters the
 * ranks.
 */
static void
draw_by_zipf(struct dataset *dataset)
{
	double n = (double)dataset->load->kv.keys, whole = zeta(dataset->load->kv.keys),
	       two = zeta(2);
	double eta = (1 - pow(2 / n, 1 - THETA)) / (1 - two / whole);

	for (uint32_t i = 0; i < DATASET_DRAWS; i++) {
		double u = (double)(uroce_rng_next(&dataset->rng) >> 11) * 0x1p-53;
		double rank = u * whole < two ? u * whole >= 1
					      : n * pow(eta * u - eta + 1, 1 / (1 - THETA));

		dataset->draws[i] = (uint32_t)fmin(rank, n - 1);
	}
}

void
dataset_open(struct dataset *dataset, const struct workload *load)
{
	size_t size = DATASET_VALUES * sizeof(uint64_t) + load->size;

	*dataset =
		(struct dataset){load,
				 {load->seed},
				 malloc(size),
				 load->kv.zipf ? malloc(DATASET_DRAWS * sizeof(uint32_t)) : NULL};
	if (dataset->pattern == NULL || (load->kv.zipf && dataset->draws == NULL))
		launcher_fail("out of memory");
	pattern_fill(dataset->pattern, size, 0);
	if (load->kv.zipf)
		draw_by_zipf(dataset);
}

void
dataset_close(struct dataset *dataset)
{
	free(dataset->pattern);
	free(dataset->draws);
}
