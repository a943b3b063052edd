/* SPDX-License-Identifier: BSD-3-Clause */

/* What 'uroce txn' needs of a workload. */

#ifndef UROCE_BENCH_TXN_WORKLOAD_H
#define UROCE_BENCH_TXN_WORKLOAD_H

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "loop/faults.h"
#include "uroce_txn.h"

#define TPCC_MAX_ORDERS 100000000

struct txn_sizes {
	bool is_contended;
	uint32_t warehouses; /* 0 to suit the contention */
	double scale;
	uint32_t terminals; /* only a warehouse that has a terminal gets new orders */
	uint64_t orders;    /* the new orders to leave room for */
};

/* A workload gives the cells and versions that suit it. They count only in a format that has them.
 */
struct txn_tables {
	struct uroce_txn_table tables[UROCE_TXN_MAX_TABLES];
	struct uroce_txn_table_options options[UROCE_TXN_MAX_TABLES];
};

/* One attempt at a transaction. A retry starts from the same `rng`, and so has the same inputs. */
struct attempt {
	struct uroce_txn *txn;
	const struct uroce_txn_table *tables;
	bool is_contended;
	uint32_t terminal;
	struct uroce_rng rng;
	uint64_t second; /* of the calendar, so that processes agree on it */

	/* The workload sets the rest. The first two count only if the attempt commits. */
	int64_t sum_delta;     /* what it adds to the sum that `check` finds */
	const char *violation; /* set if it has read what no serial order could give */
	bool rolls_back;
};

/* A consistency check of the tables. No client may change them meanwhile. */
struct audit {
	struct uroce_txn_worker *worker;
	enum uroce_txn_protocol protocol;
	const struct uroce_txn_table *tables;
	int64_t sum;
	const char *violation;
	uint64_t lost_commits;
	struct uroce_failure failure; /* after a failure, nothing more is read */
};

/*
 * A run or a check gets the workload's sizes from the tables, so another process may have loaded
 * them.
 */
struct txn_workload {
	uint32_t table_count;
	/* `made` starts as zeros. */
	void (*lay_out)(const struct txn_sizes *sizes, struct txn_tables *made);
	/*
	 * Called for each `*key` below the table's rows. It writes that row's initial value into
	 * the zeroed `value`, and may give it another key. Returns false if there is no such row.
	 * With NULL, all rows are there, and are zeros.
	 */
	bool (*fill)(const struct uroce_txn_table *tables, uint32_t table, uint64_t *key,
		     void *value);
	/*
	 * Runs one attempt. It may ignore errors, because the caller's commit returns the first of
	 * them.
	 */
	void (*run)(struct attempt *attempt);
	void (*check)(struct audit *audit);
	/* Whether the attempt that starts from `rng` is a long reader. May be NULL. */
	bool (*is_reader)(struct uroce_rng *rng);
};

extern const struct txn_workload smallbank_workload, tpcc_workload, scan_workload, tatp_workload,
	analytics_workload, hotspot_workload;

/* A row of table 0, in the workloads that move amounts about. */
struct balance {
	int64_t amount;
	int64_t changes;
};

/* balances.c. The first row gives an amount to each of the others. */
void attempt_move(struct attempt *attempt, const uint64_t *keys, uint32_t count);
/* Requires those rows to add up to zero. */
void audit_balances(struct audit *audit, uint64_t first, uint64_t count);

/* Calls `visit`, in order, for each row that exists among `count` keys from `first`. */
void audit_rows(struct audit *audit, uint32_t table, uint64_t first, uint64_t count,
		void (*visit)(void *arg, uint64_t key, const void *value), void *arg);

static inline void
audit_require(struct audit *audit, bool holds, const char *otherwise)
{
	if (!holds && audit->violation == NULL)
		audit->violation = otherwise;
}

static inline uint32_t
draw_between(struct attempt *attempt, uint32_t min, uint32_t max)
{
	return min + uroce_rng_below(&attempt->rng, max - min + 1);
}

/* Reads a row that must exist. If the read fails, `value` is zeroed and a violation is noted. */
static inline void
attempt_read(struct attempt *attempt, uint32_t table, uint64_t key, void *value)
{
	if (uroce_txn_read(attempt->txn, table, key, value) == 0)
		return;
	memset(value, 0, attempt->tables[table].value_size);
	attempt->violation = "a transaction has missed a row";
}

static inline void
attempt_insert(struct attempt *attempt, uint32_t table, uint64_t key, const void *value)
{
	if (uroce_txn_insert(attempt->txn, table, key, value) == EEXIST)
		attempt->violation = "a transaction has found a new row there already";
}

static inline void
attempt_want(struct attempt *attempt, uint32_t table, uint64_t key, enum uroce_txn_intent intent)
{
	uroce_txn_want(attempt->txn, table, key, 1, intent);
}

#endif
