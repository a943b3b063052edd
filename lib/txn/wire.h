/* SPDX-License-Identifier: BSD-3-Clause */

/* The RPCs that workers make to nodes, and nodes to one another. */

#ifndef UROCE_TXN_WIRE_H
#define UROCE_TXN_WIRE_H

#include "txn/cohorts.h"
#include "txn/config.h"

/* Each comment gives the request. */
enum txn_handler {
	TXN_DEFINE, /* struct txn_definition */
	/*
	 * struct txn_identity of the callee, which then identifies all nodes and asks its store.
	 * The reply is the first configuration's origin, or 0.
	 */
	TXN_CHECK_MEMBERS,
	TXN_IDENTIFY,	    /* struct txn_identity; refused unless it is the callee's */
	TXN_JOIN,	    /* struct txn_worker_id; the reply is a struct txn_join_reply */
	TXN_LEAVE,	    /* struct txn_worker_id, of a worker that holds no lock */
	TXN_EXECUTE,	    /* struct txn_batch_header, and operations */
	TXN_FENCE,	    /* struct txn_worker_id; the reply is a struct txn_commit_records */
	TXN_REPLAY,	    /* struct txn_replay_request: bring the backups up to date */
	TXN_AWAIT_RECOVERY, /* struct txn_worker_id; refused until that worker has been recovered */
	TXN_ENABLE,    /* struct txn_identity: all nodes share one store, so failover can begin */
	TXN_HEARTBEAT, /* struct txn_heartbeat, as is the reply */
	TXN_RECRUIT,   /* struct txn_recruitment */
	TXN_COPY,      /* struct txn_copy_request; the reply is those bytes */
	TXN_STATUS,    /* struct txn_worker_id that the caller has had; the reply is a struct
			  txn_status */
	TXN_RENEW,     /* struct txn_worker_id */
	TXN_PLAN,      /* struct txn_plan_request; the reply is a struct txn_plan */
};

struct txn_definition {
	struct txn_catalog catalog;
	uint32_t self;
	uint16_t is_spare; /* it only drops the tables that it may have, so that it can be recruited
			    */
	uint16_t is_dry_run; /* only check that the definition would be accepted */
};

struct txn_identity {
	uint64_t generation;
	uint64_t index;
};

/*
 * A worker has the same slot on every node. It joins the leader with an `epoch` of 0, and that
 * node chooses the slot. The epoch tells apart the workers that have had one slot.
 */
struct txn_worker_id {
	uint64_t generation;
	uint64_t epoch;
	uint64_t slot;
	uint64_t number; /* of the configuration */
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

struct txn_heartbeat {
	uint64_t generation, sender, incarnation, has_settled;
	struct txn_config config;
};

/* Asks a node that has no tables to become node `self`, from the configuration after this one. */
struct txn_recruitment {
	struct txn_catalog catalog;
	struct txn_config config;
	uint64_t self, incarnation;
};

struct txn_copy_request {
	uint64_t generation, number, offset, len;
};

/* Where an RPC server is, for a worker that cannot look it up. */
struct txn_server_address {
	union ibv_gid gid;
	uint32_t qp_num;
	uint32_t worker_slot; /* of the worker whose server it is; or 0 for a node's */
};

struct txn_status {
	uint64_t generation, node_count, self, incarnation, is_active;
	/* If the caller's old id has been recovered, these of its transactions have committed. */
	uint64_t has_recovered;
	struct txn_commit_records commit_records;
	struct txn_config config;
	struct txn_server_address servers[UROCE_TXN_MAX_NODES]; /* of the others, where it knows */
	struct uroce_failure obstacle; /* why a lost node cannot be replaced */
};

struct txn_plan_request {
	struct txn_worker_id id;
	uint64_t number; /* of the plan that the worker has */
	uint32_t qp_num;
	uint32_t called; /* a bit for each of that plan's owners that has a call of this worker */
	uint8_t is_drained, is_leaving, has_lost_locks, sample_count;
	struct txn_sample samples[24];
};

static_assert(UROCE_TXN_MAX_OWNERS <= 32, "an owner needs a bit of `called`");

/* To a worker that has this number already, only the members before `owners` are sent. */
struct txn_plan {
	uint64_t number;
	uint32_t is_draining; /* no transaction may start until the next plan */
	uint32_t owner_count;
	struct txn_server_address owners[UROCE_TXN_MAX_OWNERS];
	uint8_t groups[TXN_GROUPS]; /* each one's owner */
};

/* Returns its index, or -1. */
static inline int
txn_find_owner(const struct txn_plan *plan, const struct txn_server_address *owner)
{
	for (uint32_t i = 0; i < plan->owner_count; i++)
		if (memcmp(&plan->owners[i], owner, sizeof(*owner)) == 0)
			return (int)i;
	return -1;
}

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
