/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Which worker owns which locks, in aura. A group is a range of one table's rows. Groups that are
 * used together form a cohort, and each cohort has one owner. This only computes.
 */

#ifndef UROCE_TXN_COHORTS_H
#define UROCE_TXN_COHORTS_H

#include "txn/layout.h"

#define TXN_GROUPS_IN_TABLE 256
#define TXN_GROUPS (UROCE_TXN_MAX_TABLES * TXN_GROUPS_IN_TABLE)

/* The groups of one transaction; or its first few, which it was routed by. */
struct txn_sample {
	uint16_t count;
	uint16_t groups[15];
};

static inline uint32_t
txn_group_of(const struct txn_array *array, uint64_t row)
{
	return array->table * TXN_GROUPS_IN_TABLE + row * TXN_GROUPS_IN_TABLE / array->rows;
}

/* `owners` has an index below `owner_count` for each group. Gives each a first one. */
void uroce_txn_spread_groups(uint8_t *owners, uint32_t owner_count);
/* The owner of most of the sample's groups. It adds the number of their owners to `*involved`. */
uint8_t uroce_txn_home_of(const struct txn_sample *sample, const uint8_t *owners,
			  uint32_t *involved);
/* Changes `owners`, and returns true, if another choice would have suited the samples clearly
 * better. */
bool uroce_txn_plan_cohorts(const struct txn_sample *samples, uint32_t count, uint8_t *owners,
			    uint32_t owner_count);

#endif
