/* SPDX-License-Identifier: BSD-3-Clause */

/* What workers ask of nodes, and nodes of one another. */

#ifndef UROCE_TXN_WIRE_H
#define UROCE_TXN_WIRE_H

#include "txn/layout.h"

enum txn_handler {
	TXN_DEFINE,	   /* struct txn_definition */
	TXN_CHECK_MEMBERS, /* struct txn_identity, its own: look for all the nodes */
	TXN_IDENTIFY,	   /* struct txn_identity, which is refused unless it is its own */
	TXN_JOIN,	   /* struct txn_worker_id, answered by struct txn_join_reply */
	TXN_LEAVE,	   /* struct txn_worker_id, of a worker that holds no lock */
	TXN_EXECUTE,	   /* struct txn_batch_header */
	TXN_FENCE,	   /* struct txn_worker_id, answered by the node's marks */
	TXN_REPLAY,	   /* struct txn_replay_request: bring the backups up to date */
};

struct txn_definition {
	struct txn_catalog catalog;
	uint32_t self;
	uint32_t is_dry_run; /* only say whether it would work */
};

struct txn_identity {
	uint64_t generation;
	uint64_t index;
};

/* A worker has the same seat on every node. The first node chooses it, when `epoch` is 0. */
struct txn_worker_id {
	uint64_t generation;
	uint64_t epoch;
	uint64_t slot;
};

struct txn_remote_region {
	uint64_t addr;
	uint64_t rkey;
};

struct txn_join_reply {
	struct txn_worker_id id;
	uint64_t self;
	struct txn_remote_region regions[TXN_REGIONS];
	struct txn_catalog catalog;
};

/* For each of a worker's log slots, the highest mark that is known. */
struct txn_commit_records {
	uint64_t ids[UROCE_TXN_MAX_INFLIGHT];
};

struct txn_replay_request {
	struct txn_worker_id id;
	struct txn_commit_records commit_records;
};

/*
 * Operations follow, and are done in order, just as one-sided ones would be. The reply is a word
 * that says whether the batch had to wait, and then what the operations have read.
 */
struct txn_batch_header {
	uint32_t worker_slot;
	uint32_t wait_us; /* the longest to wait for the records of operations that are `gated` */
};

enum txn_op_kind {
	TXN_READ,
	TXN_WRITE, /* the bytes follow */
	/* These are on a word, and return it. Two words follow: to compare or add, and to swap. */
	TXN_CAS,
	TXN_FETCH_ADD,
	TXN_LOCK, /* sets the holder of a word that has none, whatever its version */
};

struct txn_wire_op {
	uint64_t offset;
	uint32_t len; /* both are multiples of 8 */
	uint8_t kind;
	uint8_t region;
	uint8_t needs_unlocked; /* its last word is a lock word, which it needs unlocked */
	uint8_t zero;
};

static inline uint32_t
txn_op_payload(enum txn_op_kind kind, uint32_t len)
{
	return kind == TXN_READ ? 0 : kind == TXN_WRITE ? len : 2 * TXN_WORD;
}

static inline enum ibv_wr_opcode
txn_op_opcode(enum txn_op_kind kind)
{
	return kind == TXN_READ	       ? IBV_WR_RDMA_READ
	       : kind == TXN_WRITE     ? IBV_WR_RDMA_WRITE
	       : kind == TXN_FETCH_ADD ? IBV_WR_ATOMIC_FETCH_AND_ADD
				       : IBV_WR_ATOMIC_CMP_AND_SWP;
}

#endif
