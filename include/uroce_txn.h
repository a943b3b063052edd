/* SPDX-License-Identifier: BSD-3-Clause */

/**
 * @file
 * Serializable transactions on the memory of other machines. That memory is volatile.
 * doc/txn.md tells how they work. Threads and errors are as in uroce_rpc.h.
 */

#ifndef UROCE_TXN_H
#define UROCE_TXN_H

#include <uroce_rpc.h>

#ifdef __cplusplus
extern "C" {
#endif

#define UROCE_TXN_PORT 11420
#define UROCE_TXN_MAX_NODES 16
#define UROCE_TXN_MAX_REPLICAS 3
#define UROCE_TXN_MAX_TABLES 16
#define UROCE_TXN_MAX_WORKERS 1024
#define UROCE_TXN_MAX_INFLIGHT 32
#define UROCE_TXN_MAX_VALUE 4072
/** Of one transaction. A record takes its value and 24 bytes, rounded up to 64; a write 16 more. */
#define UROCE_TXN_MAX_RECORDS 1024
#define UROCE_TXN_MAX_READ_BYTES (256 * 1024)
#define UROCE_TXN_MAX_WRITE_BYTES (63 * 1024)

/** @name A memory node. With an embedded engine, it runs on the first lcore. @{ */

struct uroce_txn_node;

/** Zero is a good value for every field. */
struct uroce_txn_node_conf {
	uint16_t port;	   /**< UROCE_TXN_PORT */
	uint32_t workers;  /**< the most at once, 64; each takes 2 MiB of log */
	uint32_t lease_ms; /**< for which a worker or this node may be silent: 5000 */
	size_t memory;	   /**< the most that its tables may take: half of the machine's */
	/** Change lock words through a loopback QP, even if the device has IBV_ATOMIC_GLOB. */
	bool loopback;
};

struct uroce_txn_node_stats {
	uint64_t workers; /**< now, with those being recovered */
	uint64_t requests, waits;
	uint64_t loopback_ops;
	uint64_t recoveries, replayed_records, freed_locks;
};

struct uroce_txn_node *uroce_txn_node_create(struct uroce_fabric *fabric,
					     const struct uroce_txn_node_conf *conf);
void uroce_txn_node_destroy(struct uroce_txn_node *node);
/** As uroce_rpc_server_poll() and uroce_rpc_server_wait(). */
int uroce_txn_node_poll(struct uroce_txn_node *node);
void uroce_txn_node_wait(struct uroce_txn_node *node, int timeout_ms);
const struct uroce_txn_node_stats *uroce_txn_node_stats(const struct uroce_txn_node *node);

/** @} @name Tables. @{ */

/** As every worker and every node can reach it. A `port` of 0 is UROCE_TXN_PORT. */
struct uroce_txn_address {
	const char *address;
	uint16_t port;
};

struct uroce_txn_table {
	/** Its keys are 0 to `rows` - 1; or if it is hashed, any `rows` keys below UINT64_MAX. */
	uint64_t rows;
	uint32_t value_size;
	uint32_t block; /**< so many keys in a row stay on one node, unless it is hashed: 1 */
	/** A key is found through an index, and keeps its place there even when it is deleted. */
	bool is_hashed;
};

struct uroce_txn_schema {
	const struct uroce_txn_table *tables; /**< a table's number is its index */
	uint32_t table_count;
	uint32_t replicas; /**< copies of each record, on different nodes: 1 */
};

/**
 * Makes empty tables in place of all that the nodes held. EBUSY while they have workers. It also
 * fails, having emptied them, if they cannot all reach one another at these addresses.
 */
int uroce_txn_define(struct uroce_fabric *fabric, const struct uroce_txn_address *nodes,
		     uint32_t node_count, const struct uroce_txn_schema *schema);

/** @} @name A worker: one thread's QPs to the nodes, and its transactions. @{ */

struct uroce_txn_worker;

/** A record that a commit has used: the version that it read, and whether it wrote the next. */
struct uroce_txn_access {
	uint64_t key, version;
	uint32_t table;
	bool is_written;
};

struct uroce_txn_worker_conf {
	const struct uroce_txn_address *nodes; /**< in the order of uroce_txn_define() */
	uint32_t node_count;
	uint32_t inflight; /**< the most transactions, and fibers, at once: 8 */
	/** On an embedded engine's later lcores: a worker of the first, which has the routes. */
	const struct uroce_txn_worker *sibling;
	bool plain_atomics; /**< even where both ends have masked ones */
	/** UROCE_TXN_HYBRID makes a larger round a request: 1 between uroce engines, else 8. */
	uint32_t few_ops;
	void (*on_commit)(void *arg, const struct uroce_txn_access *accesses, uint32_t count);
	void *arg;
};

struct uroce_txn_worker_stats {
	uint64_t commits, conflicts;
	uint64_t round_trips, doorbells;
	uint64_t requests, transfers;
	uint64_t lease_ms; /**< the longest of its nodes': a dead worker's locks last that long */
};

/** Blocks until every node has let it in. */
struct uroce_txn_worker *uroce_txn_worker_create(struct uroce_fabric *fabric,
						 const struct uroce_txn_worker_conf *conf);
/** Not from a fiber. Fibers that have not ended are dropped, and recovered as if it had died. */
void uroce_txn_worker_destroy(struct uroce_txn_worker *worker);

/**
 * Runs `body` on a stack of its own, of 256 KiB, from the polls that follow. Whenever a transaction
 * waits there, the other fibers run. Outside a fiber, a call that waits polls the worker itself.
 */
int uroce_txn_spawn(struct uroce_txn_worker *worker, void (*body)(void *arg), void *arg);
/** Lets the other fibers run until the next poll. */
void uroce_txn_yield(struct uroce_txn_worker *worker);
/** Returns how many fibers have not ended. A worker left unpolled for its lease is shut out. */
unsigned int uroce_txn_worker_poll(struct uroce_txn_worker *worker);

const struct uroce_txn_schema *uroce_txn_worker_schema(const struct uroce_txn_worker *worker);
const struct uroce_txn_worker_stats *uroce_txn_worker_stats(struct uroce_txn_worker *worker);
/** While nothing is being committed: EIO unless every backup is the same as its primary. */
int uroce_txn_check_replicas(struct uroce_txn_worker *worker);

/**
 * @} @name Transactions.
 *
 * ENOENT and EEXIST are answers, and the transaction goes on. After any other error, all its calls
 * return that error, and uroce_txn_commit() aborts it:
 *
 *   EAGAIN     a conflict: run it again
 *   ENOSPC     the table is full, or has no such key
 *   E2BIG      it has too many records or bytes
 *   EHOSTDOWN  a node is lost, or has shut this worker out. From uroce_txn_commit(), all of the
 *              transaction takes effect or none. The worker is then of no more use.
 *
 * What a transaction has read is known to be consistent only once it has committed.
 * @{
 */

struct uroce_txn;

enum uroce_txn_protocol {
	UROCE_TXN_HYBRID,
	UROCE_TXN_FARM,
	UROCE_TXN_FORD,
	UROCE_TXN_FASST,
};

enum uroce_txn_intent {
	UROCE_TXN_TO_READ,
	UROCE_TXN_TO_UPDATE, /**< or delete; most protocols then lock it as they read it */
	UROCE_TXN_TO_INSERT,
};

/** NULL, with EBUSY, if the worker has `inflight` already. */
struct uroce_txn *uroce_txn_begin(struct uroce_txn_worker *worker,
				  enum uroce_txn_protocol protocol);

/** Never waits: keys `first` to `first + count - 1` are fetched along with the next that must be.
 */
int uroce_txn_want(struct uroce_txn *txn, uint32_t table, uint64_t first, uint32_t count,
		   enum uroce_txn_intent intent);

/** Values have their table's `value_size`. The absence of a key is read like a value. */
int uroce_txn_read(struct uroce_txn *txn, uint32_t table, uint64_t key, void *value);
/** The keys of that range which are there, in order. Each array has room for `count`, or is NULL.
 */
int uroce_txn_range(struct uroce_txn *txn, uint32_t table, uint64_t first, uint32_t count,
		    uint64_t *keys, void *values, uint32_t *found);
/** With NULL, the value is zeros. */
int uroce_txn_write(struct uroce_txn *txn, uint32_t table, uint64_t key, const void *value);
int uroce_txn_insert(struct uroce_txn *txn, uint32_t table, uint64_t key, const void *value);
int uroce_txn_delete(struct uroce_txn *txn, uint32_t table, uint64_t key);

/** Both end the transaction, whatever they return. */
int uroce_txn_commit(struct uroce_txn *txn);
int uroce_txn_abort(struct uroce_txn *txn);

/** @} */

#ifdef __cplusplus
}
#endif

#endif
