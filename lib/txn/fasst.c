/* SPDX-License-Identifier: BSD-3-Clause */

/* After FaSST: a round is a request to each node. Those of a worker's fibers share packets. */
#include "txn/txn.h"

const struct txn_protocol uroce_txn_fasst = {TXN_RPC, .locks_early = true,
					     .fetch = uroce_txn_fetch_and_lock,
					     .commit = uroce_txn_commit_locked};
