/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A hot set that moves. A transaction moves amounts between three rows, one from each of the three
 * ranges of a set. There are eight sets, and each second they are drawn anew from the whole table.
 */
#include "bench/txn/workload.h"

#define RANGE_SIZE 256
#define RANGES 256
#define HOT_ROWS 8 /* of a range, at high contention */
#define SETS 8
#define PARTS 3

static void
lay_out(const struct txn_sizes *sizes, struct txn_tables *made)
{
	made->tables[0] =
		(struct uroce_txn_table){(uint64_t)RANGES * RANGE_SIZE, sizeof(struct balance), 1};
}

static void
run(struct attempt *attempt)
{
	struct uroce_rng of_second = {attempt->second};
	/* An odd stride never meets a range twice. */
	uint64_t start = uroce_rng_next(&of_second), stride = uroce_rng_next(&of_second) | 1,
		 keys[PARTS];
	uint64_t set = draw_between(attempt, 0, SETS - 1);

	for (uint64_t part = 0; part < PARTS; part++)
		keys[part] = (start + stride * (part * SETS + set)) % RANGES * RANGE_SIZE +
			     draw_between(attempt, 0,
					  (attempt->is_contended ? HOT_ROWS : RANGE_SIZE) - 1);
	attempt_move(attempt, keys, PARTS);
}

static void
check(struct audit *audit)
{
	audit_balances(audit, 0, audit->tables[0].rows);
}

const struct txn_workload hotspot_workload = {1, lay_out, NULL, run, check};
