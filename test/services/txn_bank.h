/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A load for any protocol, on all of the rig's tables. Each move takes a coin from one key of a
 * table to another, so keys come and go; and counts itself in a row of its teller's. An audit finds
 * all coins.
 */

#ifndef UROCE_TEST_SERVICES_TXN_BANK_H
#define UROCE_TEST_SERVICES_TXN_BANK_H

#include "txn_rig.h"

#define MAX_TELLERS 16

struct bank_teller {
	struct uroce_txn_worker *worker;
	uint32_t number;
	int64_t left; /* the moves to make */
	int64_t acknowledged, uncertain;
	uint64_t last_commit_ms, longest_gap_ms;
	int error; /* that has ended it */
	bool has_ended;
};

extern struct bank_teller tellers[MAX_TELLERS];

void bank_open(struct uroce_txn_worker *worker);
/* Starts tellers from number `first`, in fibers. */
void bank_start(struct uroce_txn_worker *worker, uint32_t first, uint32_t count, int64_t moves);
/* Waits until those tellers have made their moves; or with `stops`, the one that each is at. */
void bank_await(uint32_t first, uint32_t count, bool stops);
/* Checks the coins, each teller's count, and the replicas. */
void bank_audit(struct uroce_txn_worker *worker);

#endif
