/* SPDX-License-Identifier: BSD-3-Clause */

/* The RPCs that workers make to nodes, and nodes to one another. */

#ifndef UROCE_TXN_WIRE_H
#define UROCE_TXN_WIRE_H

#include "txn/layout.h"

/* Each comment gives the request. */
enum txn_handler {
	TXN_DEFINE,	   /* struct txn_definition */
	TXN_CHECK_MEMBERS, /* struct txn_identity of the callee, which then identifies all nodes */
	TXN_IDENTIFY,	   /* struct txn_identity; refused unless it is the callee's */
	TXN_JOIN,	   /* struct txn_worker_id; the reply is a struct txn_join_reply */
	TXN_LEAVE,	   /* struct txn_worker_id, of a worker that holds no lock */
	TXN_EXECUTE,	   /* struct txn_batch_header, and operations */
	TXN_FENCE,	   /* struct txn_worker_id; the reply is a struct txn_commit_records */
	TXN_REPLAY,	   /* struct txn_replay_request: bring the backups up to date */
};

struct txn_definition {
	struct txn_catalog catalog;
	uint32_t self;
	uint32_t is_dry_run; /* only check that the definition would be accepted */
};

struct txn_identity {
	uint64_t generation;
	uint64_t index;
};

/*
 * A worker has the same slot on every node. It joins the first node with an `epoch` of 0, and that
 * node chooses the slot. The epoch tells apart the workers that have had one slot.
 */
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

/* The highest commit record that is known, for each of a worker's log slots. */
struct txn_commit_records {
	uint64_t ids[UROCE_TXN_MAX_INFLIGHT];
};

struct txn_replay_request {
	struct txn_worker_id id;
	struct txn_commit_records commit_records;
};

/*
 * Operations follow this header. The node executes them in order, with the same effect as one-sided
 * ones. The reply is a word that says whether the batch had to wait, and then the bytes that the
 * operations have read.
 */
struct txn_batch_header {
	uint32_t worker_slot;
	/* How long the batch may wait for the records of its `needs_unlocked` operations. */
	uint32_t wait_us;
};

enum txn_op_kind {
	TXN_READ,
	TXN_WRITE, /* the bytes follow */
	/*
	 * These act on one word, and return its old value. Two words follow: compare or add, and
	 * swap.
	 */
	TXN_CAS,
	TXN_FETCH_ADD,
	TXN_LOCK, /* sets the owner of an unlocked word, whatever its version */
};

struct txn_wire_op {
	uint64_t offset;
	uint32_t len; /* this and `offset` are multiples of 8 */
	uint8_t kind;
	uint8_t region;
	/* The range ends with a lock word, which the operation needs to find unlocked. */
	uint8_t needs_unlocked;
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
