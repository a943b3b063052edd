/* SPDX-License-Identifier: BSD-3-Clause */

/* The private state of a memory node. */

#ifndef UROCE_TXN_NODE_H
#define UROCE_TXN_NODE_H

#include "conn/loopback.h"
#include "conn/pool.h"
#include "rpc/server_peers.h"
#include "txn/fiber.h"
#include "txn/store.h"
#include "txn/wait.h"
#include "txn/wire.h"

#define NODE_RESERVATIONS 4096
#define NODE_LOOPBACK_OPS 8192 /* outstanding at once */

#define NODE_DEFAULT_LEASE_MS 5000
#define NODE_HEARTBEAT_NS (20 * UROCE_MS)
/*
 * After this long, the session with a silent node ends, whatever its lease. Opening a new session
 * shows whether the node itself has ended.
 */
#define NODE_CALL_TIMEOUT_MS 5000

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
	uint64_t lease_end_ns; /* until when the worker may believe that it is joined */
	/* Gathered from all nodes while the worker is fenced, and kept until the next one joins. */
	struct txn_commit_records commit_records;
	/* The outcome of the slot's latest recovery, which its worker may come back to ask for. */
	uint64_t recovered_epoch;
	struct txn_commit_records recovered;
};

/* See failover.c. All zeros is the state of a cluster that has just been defined. */
struct node_failover {
	struct txn_config newest; /* that it has heard of */
	struct node_watch {
		struct uroce_txn_node *node;
		uint64_t silence_ns;
		uint64_t settled; /* the latest configuration in which that node has */
		bool is_calling, has_ended;
	} watches[UROCE_TXN_MAX_NODES];
	uint64_t solitude_ns; /* since it has heard from any node or worker */
	uint64_t stepped_ns, heartbeat_ns, retry_ns;
	bool has_settled, is_proposing, is_removed;
	struct txn_config proposal;
	struct uroce_failure obstacle;
	struct fiber repair;
	struct uroce_rpc_client *candidate; /* that `repair` is calling */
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
	uint64_t incarnation;
	struct txn_config config;
	bool is_active;		  /* workers may join in this configuration */
	uint32_t lockable_copies; /* a bit for each that has been a primary since it was last active
				   */
	uint64_t leases_end_ns;	  /* of the workers whose slots have been used again */
	struct txn_store *store;
	struct node_failover failover;
	struct txn_planner *planner; /* NULL until a worker runs aura */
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

/* Each uroce_txn_serve_*() returns 0 if it has replied or will, or else an errno with a reason. */
typedef int txn_serve_fn(struct uroce_txn_node *node, struct uroce_rpc_request *request);

/* node.c. The first two return 0, or an errno with a reason. */
int uroce_txn_check_room(const struct uroce_txn_node *node, const struct txn_catalog *catalog,
			 uint64_t self);
int uroce_txn_make_tables(struct uroce_txn_node *node, const struct txn_catalog *catalog,
			  uint32_t self);
void uroce_txn_drop_tables(struct uroce_txn_node *node);

/* peers.c. The first two return NULL on failure, with a reason. */
struct uroce_rpc_client *uroce_txn_client_of(struct uroce_txn_node *node,
					     const struct txn_address *at);
struct uroce_rpc_client *uroce_txn_peer(struct uroce_txn_node *node, uint32_t index);
void uroce_txn_forget_peer(struct uroce_txn_node *node, uint32_t index);
/* These two are called in `fiber`, and yield. `client` may be NULL, which fails. */
void uroce_txn_pause(struct uroce_txn_node *node, struct fiber *fiber, uint64_t ns);
int uroce_txn_call_from(struct uroce_txn_node *node, struct fiber *fiber,
			struct uroce_rpc_client *client, struct uroce_rpc_call call, void *reply,
			uint32_t len);

/* admission.c */
txn_serve_fn uroce_txn_serve_join, uroce_txn_serve_renew, uroce_txn_serve_leave,
	uroce_txn_serve_status;
void uroce_txn_on_closed(void *arg, uint64_t client);
/* Returns NULL if the id is of another definition, or its slot is out of range. */
struct worker_slot *uroce_txn_find_worker_slot(struct uroce_txn_node *node,
					       const struct txn_worker_id *id);

/* failover.c */
txn_serve_fn uroce_txn_serve_heartbeat;
void uroce_txn_poll_failover(struct uroce_txn_node *node);
bool uroce_txn_is_member(const struct uroce_txn_node *node);
void uroce_txn_hear_of(struct uroce_txn_node *node, const struct txn_config *config);
void uroce_txn_activate(struct uroce_txn_node *node);
/* Asks the store for the next configuration, with that one change; unless it is asking already. */
void uroce_txn_propose(struct uroce_txn_node *node, uint32_t index, struct txn_member member);

/* repair.c */
txn_serve_fn uroce_txn_serve_recruit, uroce_txn_serve_copy;
/* Starts the `repair` fiber, if this node has that to do. */
void uroce_txn_start_repair(struct uroce_txn_node *node);

/* planner.c */
txn_serve_fn uroce_txn_serve_plan;
bool uroce_txn_planner_has(struct uroce_txn_node *node, uint32_t worker_slot);
void uroce_txn_planner_remove(struct uroce_txn_node *node, uint32_t worker_slot);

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

/* membership.c */
txn_serve_fn uroce_txn_start_membership_check, uroce_txn_serve_identify, uroce_txn_serve_enable;
void uroce_txn_continue_membership_check(struct uroce_txn_node *node);
/* Returns 0, or an errno with a reason. */
int uroce_txn_create_loopback(struct uroce_txn_node *node);

/* recovery.c */
txn_serve_fn uroce_txn_serve_fence, uroce_txn_serve_replay, uroce_txn_serve_await_recovery;
/* The body of the node's `recovery` fiber. It returns when no worker is left fenced. */
void uroce_txn_recover(void *arg);

static inline uint64_t
node_lease_ns(const struct uroce_txn_node *node)
{
	return node->conf.lease_ms * UROCE_MS;
}

static inline bool
node_lacks_loopback(const struct uroce_txn_node *node)
{
	return node->conf.loopback && node->loopback == NULL;
}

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
