/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The ledger is one more table, in a run that kills a node. Every transaction counts itself in its
 * terminal's row, so a commit that was acknowledged and then lost shows.
 */
#include "bench/txn/command.h"

void
ledger_count(struct attempt *attempt, uint32_t table)
{
	uint64_t count;

	attempt_want(attempt, table, attempt->terminal, UROCE_TXN_TO_INSERT);
	if (uroce_txn_read(attempt->txn, table, attempt->terminal, &count) == 0)
		uroce_txn_write(attempt->txn, table, attempt->terminal, &(uint64_t){count + 1});
	else
		uroce_txn_insert(attempt->txn, table, attempt->terminal, &(uint64_t){1});
}

static void
take_row(void *counts, uint64_t key, const void *value)
{
	((uint64_t *)counts)[key] = *(const uint64_t *)value;
}

uint64_t
ledger_audit(struct audit *audit, uint32_t table, const uint64_t *acknowledged)
{
	uint64_t counts[TXN_MAX_TERMINALS] = {0}, lost = 0;

	audit_rows(audit, table, 0, TXN_MAX_TERMINALS, take_row, counts);
	for (uint32_t i = 0; i < TXN_MAX_TERMINALS; i++) {
		lost += acknowledged[i] - UROCE_MIN(acknowledged[i], counts[i]);
		audit_require(audit, counts[i] <= acknowledged[i],
			      "a transaction has aborted, and yet is there");
	}
	audit_require(audit, lost == 0, "commits have been lost");
	return lost;
}
