/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Long read-only scans beside short writers. The amounts in each range of rows add up to zero. A
 * writer moves an amount within a range, and one transaction in ten reads a whole range.
 */
#include "bench/txn/workload.h"

#define RANGE_SIZE 512
#define RANGES 256
#define HOT_RANGES 4
#define HOT_SHARE 0.9
#define READER_SHARE 0.1

static void
lay_out(const struct txn_sizes *sizes, struct txn_tables *made)
{
	made->tables[0] = (struct uroce_txn_table){(uint64_t)RANGES * RANGE_SIZE,
						   sizeof(struct balance), RANGE_SIZE};
	made->options[0].versions = 4;
}

static bool
is_reader(struct uroce_rng *rng)
{
	return uroce_rng_chance(rng, READER_SHARE);
}

static void
scan(struct attempt *attempt, uint64_t first)
{
	struct balance rows[RANGE_SIZE];
	int64_t sum = 0;
	uint32_t found;

	uroce_txn_range(attempt->txn, 0, first, RANGE_SIZE, NULL, rows, &found);
	for (uint32_t i = 0; i < found; i++)
		sum += rows[i].amount;
	if (sum != 0 || found != RANGE_SIZE)
		attempt->violation = "a transaction has read a range that does not add up";
}

static void
run(struct attempt *attempt)
{
	bool reads = is_reader(&attempt->rng),
	     is_hot = attempt->is_contended && uroce_rng_chance(&attempt->rng, HOT_SHARE);
	uint64_t first =
		(uint64_t)draw_between(attempt, 0, (is_hot ? HOT_RANGES : RANGES) - 1) * RANGE_SIZE;
	uint32_t from = draw_between(attempt, 0, RANGE_SIZE - 1),
		 to = (from + draw_between(attempt, 1, RANGE_SIZE - 1)) % RANGE_SIZE;

	if (reads)
		scan(attempt, first);
	else
		attempt_move(attempt, (uint64_t[]){first + from, first + to}, 2);
}

static void
check(struct audit *audit)
{
	for (uint64_t range = 0; range < RANGES; range++)
		audit_balances(audit, range * RANGE_SIZE, RANGE_SIZE);
}

const struct txn_workload analytics_workload = {1, lay_out, NULL, run, check, is_reader};
