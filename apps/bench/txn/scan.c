/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A workload with a large read set. Each transaction reads one group of rows, whose keys are far
 * apart and whose amounts add up to zero. Half of the transactions then move an amount between two
 * of the rows.
 */
#include "bench/txn/workload.h"

#define GROUP_SIZE 64
#define GROUPS 2047 /* odd, so that a group spreads over two nodes, or four */
#define HOT_GROUPS 16
#define HOT_SHARE 0.9

static void
lay_out(const struct txn_sizes *sizes, struct txn_tables *made)
{
	made->tables[0] =
		(struct uroce_txn_table){(uint64_t)GROUPS * GROUP_SIZE, sizeof(struct balance), 1};
}

static void
run(struct attempt *attempt)
{
	bool is_hot = attempt->is_contended && uroce_rng_chance(&attempt->rng, HOT_SHARE);
	uint32_t group = draw_between(attempt, 0, (is_hot ? HOT_GROUPS : GROUPS) - 1);
	uint32_t from = draw_between(attempt, 0, GROUP_SIZE - 1);
	uint32_t to = (from + draw_between(attempt, 1, GROUP_SIZE - 1)) % GROUP_SIZE;
	int64_t amount = draw_between(attempt, 0, 1) * draw_between(attempt, 1, 100), sum = 0;
	struct balance rows[GROUP_SIZE];

	for (uint32_t i = 0; i < GROUP_SIZE; i++)
		attempt_want(attempt, 0, group + i * GROUPS,
			     amount != 0 && (i == from || i == to) ? UROCE_TXN_TO_UPDATE
								   : UROCE_TXN_TO_READ);
	for (uint32_t i = 0; i < GROUP_SIZE; i++) {
		attempt_read(attempt, 0, group + i * GROUPS, &rows[i]);
		sum += rows[i].amount;
	}
	if (sum != 0)
		attempt->violation = "a transaction has read a group that does not add up";
	if (amount == 0)
		return;
	uroce_txn_write(attempt->txn, 0, group + from * GROUPS,
			&(struct balance){rows[from].amount - amount, rows[from].changes + 1});
	uroce_txn_write(attempt->txn, 0, group + to * GROUPS,
			&(struct balance){rows[to].amount + amount, rows[to].changes + 1});
	attempt->sum_delta = 2;
}

static void
count_row(void *groups, uint64_t key, const void *value)
{
	struct balance *group = (struct balance *)groups + key % GROUPS;

	group->amount += ((const struct balance *)value)->amount;
	group->changes += ((const struct balance *)value)->changes;
}

static void
check(struct audit *audit)
{
	struct balance groups[GROUPS] = {0};

	audit_rows(audit, 0, 0, audit->tables[0].rows, count_row, groups);
	for (uint32_t i = 0; i < GROUPS; i++) {
		audit->sum += groups[i].changes;
		audit_require(audit, groups[i].amount == 0, "a group does not add up");
	}
}

const struct txn_workload scan_workload = {1, lay_out, NULL, run, check};
