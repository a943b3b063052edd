/* SPDX-License-Identifier: BSD-3-Clause */

#include "bench/measure/dataset.h"

#include <math.h>
#include <stdlib.h>

#include "common/pattern.h"

#define THETA 0.99 /* YCSB's */
#define EXACT_TERMS 100000

/* The sum of 1 / i^THETA up to `n`; beyond the first terms, by its integral. */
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

/* By the method of Gray and others (SIGMOD 1994), as YCSB does. A store's hash scatters the ranks.
 */
static void
draw_by_zipf(struct records *records)
{
	double n = (double)records->load->kv.keys, whole = zeta(records->load->kv.keys),
	       two = zeta(2);
	double eta = (1 - pow(2 / n, 1 - THETA)) / (1 - two / whole);

	for (uint32_t i = 0; i < RECORDS_DRAWS; i++) {
		double u = (double)(uroce_rng_next(&records->rng) >> 11) * 0x1p-53;
		double rank = u * whole < two ? u * whole >= 1
					      : n * pow(eta * u - eta + 1, 1 / (1 - THETA));

		records->draws[i] = (uint32_t)fmin(rank, n - 1);
	}
}

void
records_open(struct records *records, const struct workload *load)
{
	size_t size = RECORDS_PIECES * sizeof(uint64_t) + load->size;

	*records =
		(struct records){load,
				 {load->seed},
				 malloc(size),
				 load->kv.zipf ? malloc(RECORDS_DRAWS * sizeof(uint32_t)) : NULL};
	if (records->pattern == NULL || (load->kv.zipf && records->draws == NULL))
		end_fail("out of memory");
	pattern_fill(records->pattern, size, 0);
	if (load->kv.zipf)
		draw_by_zipf(records);
}

void
records_close(struct records *records)
{
	free(records->pattern);
	free(records->draws);
}
