/* SPDX-License-Identifier: BSD-3-Clause */

/* The private state of a memory node. */

#ifndef UROCE_TXN_NODE_H
#define UROCE_TXN_NODE_H

#include "conn/loopback.h"
#include "conn/pool.h"
#include "txn/fiber.h"
#include "txn/wire.h"

#define NODE_RESERVATIONS 4096
#define NODE_LOOPBACK_OPS 8192 /* outstanding at once */

enum worker_slot_state {
	WORKER_FREE,
	WORKER_LIVE,
	WORKER_FENCED, /* the worker can do no more, and may have left locks */
};

/* A worker's place on a node. Its number selects the worker's log slots. */
struct worker_slot {
	enum worker_slot_state state;
	uint64_t epoch;	 /* the highest that this node has heard of */
	uint64_t client; /* the worker's RPC session */
	uint32_t jobs;
	/* Gathered from all nodes, while the worker is fenced. */
	struct txn_commit_records commit_records;
};

struct uroce_txn_node {
	struct uroce_fabric *fabric;
	struct uroce_txn_node_conf conf;
	struct uroce_txn_node_stats stats;
	struct uroce_rpc_server *rpc;
	bool is_polling;

	/* Its generation is 0 until tables have been defined. */
	struct txn_catalog catalog;
	struct txn_layout layout;
	uint32_t self; /* this node's index in the catalog */
	struct uroce_pages regions[TXN_REGIONS];
	/* Clients of the other nodes. Each is made when it is first needed. */
	struct uroce_rpc_client *peers[UROCE_TXN_MAX_NODES];

	/* The request for it, while the check goes on. */
	struct uroce_rpc_request *membership_check;
	uint32_t members_found;
	bool is_identifying;

	/* Batches that wait for locks or are on the loopback QP, in order of arrival. */
	TAILQ_HEAD(, node_job) jobs;
	/* With `conf.loopback`, from when the node has checked its own address. Otherwise NULL. */
	struct conn_loopback *loopback;
	struct conn_pool pool;		    /* for the operations on `loopback` */
	struct conn_buffer recovery_result; /* a word, so that recovery never waits for the pool */
	/*
	 * `scan` counts the scans of `jobs`. A lock is reserved by an earlier job if the entry for
	 * the hash of its offset equals `scan`.
	 */
	uint64_t scan, reservations[NODE_RESERVATIONS];

	struct fiber recovery;
	uint32_t next_worker_slot;
	struct worker_slot worker_slots[];
};

/* Returns the client for a node. NULL on failure, with a reason. */
struct uroce_rpc_client *uroce_txn_peer(struct uroce_txn_node *node, uint32_t index);
/* Returns NULL if the id is of another definition, or its slot is out of range. */
struct worker_slot *uroce_txn_find_worker_slot(struct uroce_txn_node *node,
					       const struct txn_worker_id *id);

/* execute.c */
uroce_rpc_handler uroce_txn_handle_batches;
/* Returns the number of jobs that it has started. */
unsigned int uroce_txn_run_jobs(struct uroce_txn_node *node);
void uroce_txn_drop_jobs(struct uroce_txn_node *node);
/* Executes one operation on the CPU. Returns the end of what it has stored at `result`. */
uint8_t *uroce_txn_execute(struct uroce_txn_node *node, const struct txn_wire_op *op,
			   const uint8_t *payload, uint8_t *result);
/*
 * Adds an operation for the loopback QP to a batch. `local` has the bytes to write, or gets the
 * result.
 */
int uroce_txn_add_loopback_op(struct uroce_txn_node *node, const struct txn_wire_op *op,
			      const uint64_t operands[2], struct ibv_sge local,
			      struct conn_batch *batch);

/* membership.c. The first two return 0, or an errno with a reason. */
int uroce_txn_start_membership_check(struct uroce_txn_node *node,
				     struct uroce_rpc_request *request);
int uroce_txn_serve_identify(struct uroce_txn_node *node, struct uroce_rpc_request *request);
void uroce_txn_continue_membership_check(struct uroce_txn_node *node);

/* recovery.c. Each returns 0 if it has replied, or else an errno with a reason. */
int uroce_txn_serve_fence(struct uroce_txn_node *node, struct uroce_rpc_request *request);
int uroce_txn_serve_replay(struct uroce_txn_node *node, struct uroce_rpc_request *request);
/* The body of the node's `recovery` fiber. It returns when no worker is left fenced. */
void uroce_txn_recover(void *arg);

static inline uint64_t *
node_word(const struct uroce_txn_node *node, enum txn_region region, uint64_t offset)
{
	return (uint64_t *)(void *)(node->regions[region].bytes + offset);
}

static inline uint64_t
node_load_word(const struct uroce_txn_node *node, enum txn_region region, uint64_t offset)
{
	return __atomic_load_n(node_word(node, region, offset), __ATOMIC_ACQUIRE);
}

static inline struct txn_log_tail *
node_log_tail(const struct uroce_txn_node *node, uint32_t worker_slot, uint32_t index)
{
	return (struct txn_log_tail *)node_word(node, TXN_LOG, txn_log_tail_at(worker_slot, index));
}

static inline bool
node_has_range(const struct uroce_txn_node *node, enum txn_region region, uint64_t offset,
	       uint64_t len)
{
	return region < TXN_REGIONS && len != 0 && (offset | len) % TXN_WORD == 0 &&
	       offset < node->regions[region].size && len <= node->regions[region].size - offset;
}

#endif
