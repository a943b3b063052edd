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
	uint32_t terminals; /* orders go only to the warehouses that have one */
	uint64_t orders;    /* new ones, for which to leave room */
};

/* One try at a transaction. A second one starts from the same `rng`, and so has the same inputs. */
struct attempt {
	struct uroce_txn *txn;
	const struct uroce_txn_table *tables;
	bool is_contended;
	uint32_t terminal;
	struct uroce_rng rng;

	/* These count only if it commits. */
	int64_t sum_delta;     /* what it adds to the sum that `check` finds */
	const char *violation; /* what it has read and no serial order could give */
	bool rolls_back;
};

/* Of data that nobody is changing. */
struct audit {
	struct uroce_txn_worker *worker;
	const struct uroce_txn_table *tables;
	int64_t sum;
	const char *violation;
	struct uroce_failure failure; /* after which nothing more is read */
};

/* All that a run or a check needs to know of the sizes is in the tables. */
struct txn_workload {
	uint32_t table_count;
	void (*lay_out)(const struct txn_sizes *sizes, struct uroce_txn_table *tables);
	/* Gives a row's first value, into zeros. False if it has none. */
	bool (*fill)(const struct uroce_txn_table *tables, uint32_t table, uint64_t key,
		     void *value);
	/* It need not heed errors, which stick; the caller commits. */
	void (*run)(struct attempt *attempt);
	void (*check)(struct audit *audit);
};

extern const struct txn_workload smallbank_workload, tpcc_workload, scan_workload;

/* Calls `visit` for each of those keys that is there, in order. */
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

/* Of a row that must be there. Otherwise `value` is zeros. */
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
