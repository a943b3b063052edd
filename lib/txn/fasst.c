/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Modelled on FaSST: a round trip is an RPC to each node. The RPCs of a worker's fibers share
 * packets.
 */
#include "txn/txn.h"

const struct txn_protocol uroce_txn_fasst = {TXN_RPC, .locks_early = true,
					     .fetch = uroce_txn_fetch_and_lock,
					     .commit = uroce_txn_commit_locked};
