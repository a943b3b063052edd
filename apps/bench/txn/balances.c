/* SPDX-License-Identifier: BSD-3-Clause */

/* What the workloads share whose one table is of balances. */
#include "bench/txn/workload.h"

void
attempt_move(struct attempt *attempt, const uint64_t *keys, uint32_t count)
{
	int64_t amount = draw_between(attempt, 1, 100);
	struct balance row;

	for (uint32_t i = 0; i < count; i++)
		attempt_want(attempt, 0, keys[i], UROCE_TXN_TO_UPDATE);
	for (uint32_t i = 0; i < count; i++) {
		attempt_read(attempt, 0, keys[i], &row);
		row.amount += i != 0 ? amount : -amount * (count - 1);
		row.changes++;
		uroce_txn_write(attempt->txn, 0, keys[i], &row);
	}
	attempt->sum_delta = count;
}

static void
add_row(void *arg, uint64_t key, const void *value)
{
	struct balance *total = arg;

	total->amount += ((const struct balance *)value)->amount;
	total->changes += ((const struct balance *)value)->changes;
}

void
audit_balances(struct audit *audit, uint64_t first, uint64_t count)
{
	struct balance total = {0};

	audit_rows(audit, 0, first, count, add_row, &total);
	audit->sum += total.changes;
	audit_require(audit, total.amount == 0, "the amounts do not add up");
}
