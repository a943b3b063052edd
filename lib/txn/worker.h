/* SPDX-License-Identifier: BSD-3-Clause */

/* The private state of a worker. */

#ifndef UROCE_TXN_WORKER_H
#define UROCE_TXN_WORKER_H

#include "conn/conn.h"
#include "txn/fiber.h"
#include "txn/wait.h"
#include "txn/wire.h"

/* A transaction's own records, and those that its indexes add. */
#define TXN_MAX_ENTRIES (3 * UROCE_TXN_MAX_RECORDS)
#define TXN_MAX_OPS (UROCE_TXN_MAX_REPLICAS * TXN_MAX_ENTRIES + 2 * UROCE_TXN_MAX_NODES)
#define TXN_HINTS 4096
#define TXN_CACHED_NODES 4096
#define TXN_LOCAL_LOCKS 16384

/* A worker's connection to one node. */
struct txn_node_client {
	struct uroce_txn_worker *worker;
	struct uroce_rpc_client *rpc;	  /* NULL while that node is not a member */
	struct conn *conn;		  /* that of `rpc` */
	struct uroce_service_route route; /* its `qp_num` is 0 until it is known */
	struct txn_remote_region regions[TXN_REGIONS];
	bool has_masks, has_joined, is_renewing;
	uint64_t asked_ns, lease_end_ns;
};

/* What a node has last said to TXN_STATUS, while the worker looks for a configuration to join. */
struct txn_probe {
	struct uroce_rpc_client *rpc;
	struct txn_wait wait;
	struct txn_status status;
};

struct uroce_txn_worker {
	struct uroce_fabric *fabric;
	struct uroce_txn_worker_conf conf; /* without its `nodes` and `sibling` */
	struct uroce_txn_worker_stats stats;
	struct txn_catalog catalog;
	struct txn_layout layout;
	struct uroce_txn_table tables[UROCE_TXN_MAX_TABLES];
	struct uroce_txn_table_options table_options[UROCE_TXN_MAX_TABLES];
	struct uroce_txn_schema schema;

	/* A session lasts from joining all the members until losing any of them. */
	uint64_t session; /* counts them */
	struct txn_worker_id id;
	uint64_t owner; /* the bits that this worker sets in a lock word */
	struct txn_config config;
	struct txn_shard shards[UROCE_TXN_MAX_NODES];
	uint32_t leader;
	bool has_filling_node;
	struct txn_node_client clients[UROCE_TXN_MAX_NODES];
	unsigned int is_in_session; /* a counter, for the keeper to wait on */
	struct uroce_failure lost;  /* what has ended the session, until the next one starts */
	bool has_given_up;	    /* there will be no next one */
	struct fiber keeper;	    /* joins, renews the leases, and joins again */
	struct txn_probe probes[UROCE_TXN_MAX_NODES];
	bool is_probing;
	/* It has a sibling, and so cannot look up a node's address. */
	bool needs_routes;
	/* These never change, so that a sibling on another thread can copy them. */
	struct uroce_service_route first_routes[UROCE_TXN_MAX_NODES];
	struct uroce_txn_worker_stats of_closed_clients;

	double contention; /* the recent share of transactions that met a lock */
	/* The program's `inflight` transactions, and then those that run other workers' calls. */
	struct uroce_pages memory;
	uint32_t txn_count;
	struct fiber fibers[UROCE_TXN_MAX_INFLIGHT];
	struct fiber *running;
	uroce_txn_procedure *procedure;
	void *procedure_arg;
	struct txn_owners *owners; /* NULL until it runs aura */

	/* What was last seen of a record, for a plain CAS to guess. */
	struct txn_word_hint {
		uint64_t record, word;
	} word_hints[TXN_HINTS];
	/* Where a hashed table's key was last seen. */
	struct txn_slot_hint {
		uint64_t key, row;
		uint32_t table; /* its number + 1, so that 0 is an empty hint */
	} slot_hints[TXN_HINTS];
	/* Inner nodes of trees, which may be out of date. */
	struct txn_cached_node {
		uint64_t record; /* plus 1, so that 0 is an empty place */
		_Alignas(uint64_t) uint8_t value[TXN_TREE_NODE_SIZE];
	} cached_nodes[TXN_CACHED_NODES];
	/* In crest, the last of this worker's transactions to have asked for a record's lock. */
	struct txn_entry *local_locks[TXN_LOCAL_LOCKS];
	/* For each array, the count of commits until which a failed validation there is remembered.
	 */
	uint64_t unstable_until[TXN_MAX_ARRAYS];
	struct uroce_txn_access accesses[TXN_MAX_ENTRIES + UROCE_TXN_MAX_RECORDS];
	uint64_t request[(TXN_MAX_OPS * 4 * TXN_WORD + 2 * UROCE_TXN_MAX_REPLICAS * TXN_LOG_SLOT) /
			 TXN_WORD];
};

static inline uint64_t
worker_now_ns(const struct uroce_txn_worker *worker)
{
	return worker->fabric->now_ns(worker->fabric);
}

static inline void
txn_resume(struct uroce_txn_worker *worker, struct fiber *fiber)
{
	uroce_fiber_resume(worker->running = fiber);
	worker->running = NULL;
}

/* A route to that server, like `model` in all else. */
static inline struct uroce_service_route
txn_route_to(const struct txn_server_address *server, struct uroce_service_route model)
{
	model.path.grh.dgid = server->gid;
	model.qp_num = server->qp_num;
	return model;
}

/* define.c. Returns 0, or EINVAL with a reason. */
int uroce_txn_take_addresses(const struct uroce_txn_address *nodes, uint32_t count,
			     struct txn_address *taken);

/* worker.c. Lets the other fibers run until `*awaited` is 0; with NULL, for one poll. */
void uroce_txn_await(struct uroce_txn_worker *worker, const unsigned int *awaited);
/* Starts a call that ends `wait`, whose `reply` and `len` are set. If it cannot, it ends `wait`
 * now. */
void uroce_txn_start_call(struct uroce_rpc_client *client, struct uroce_rpc_call call,
			  struct txn_wait *wait);

/* session.c. The body of the `keeper` fiber. It returns when the worker has given up. */
void uroce_txn_keep_session(void *arg);
/* Ends the session, with the thread's latest reason. */
void uroce_txn_lose_session(struct uroce_txn_worker *worker);
void uroce_txn_close_clients(struct uroce_txn_worker *worker);
void uroce_txn_count_traffic(const struct txn_node_client *client,
			     struct uroce_txn_worker_stats *stats);
void uroce_txn_renew_leases(struct uroce_txn_worker *worker);
/* Whether no later configuration can have taken effect, so that what has been read is current. */
bool uroce_txn_has_leases(const struct uroce_txn_worker *worker);

/* probe.c. Both are for the keeper. The first returns 0, or an errno with a reason. */
int uroce_txn_find_configuration(struct uroce_txn_worker *worker);
void uroce_txn_close_probes(struct uroce_txn_worker *worker);
/* Returns NULL on failure, with a reason. `conf` gets the node's address, or its route. */
struct uroce_rpc_client *uroce_txn_connect(struct uroce_txn_worker *worker, uint32_t node,
					   struct uroce_rpc_client_conf conf);

#endif
