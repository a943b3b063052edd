/* SPDX-License-Identifier: BSD-3-Clause */

/**
 * @file
 * Serializable transactions on the memory of other machines. doc/txn.md explains them.
 *
 * Memory nodes hold the tables, in volatile memory. A worker is one thread's connection to all the
 * nodes, and runs the transactions. Errors are returned as in uroce_rpc.h.
 */

#ifndef UROCE_TXN_H
#define UROCE_TXN_H

#include <uroce_rpc.h>

#ifdef __cplusplus
extern "C" {
#endif

/** The default port of a memory node. */
#define UROCE_TXN_PORT 11420
/** The most memory nodes. */
#define UROCE_TXN_MAX_NODES 16
/** The most copies of a record, counting its primary. */
#define UROCE_TXN_MAX_REPLICAS 3
/** The most tables. */
#define UROCE_TXN_MAX_TABLES 16
/** The most workers at once. */
#define UROCE_TXN_MAX_WORKERS 1024
/** The most transactions, and the most fibers, that a worker has at once. */
#define UROCE_TXN_MAX_INFLIGHT 32
/** The longest value, in bytes. */
#define UROCE_TXN_MAX_VALUE 4072
/** The most records that one transaction uses. */
#define UROCE_TXN_MAX_RECORDS 1024
/** The most bytes of records that it uses. A record is its value and 24 bytes, rounded up to 64. */
#define UROCE_TXN_MAX_READ_BYTES (256 * 1024)
/** The most bytes that it writes. Each write counts as its record and 16 bytes. */
#define UROCE_TXN_MAX_WRITE_BYTES (63 * 1024)

/**
 * @name A memory node
 * @{
 */

/** A memory node, for one thread. With an embedded engine, it must be on the first lcore. */
struct uroce_txn_node;

/** A node's settings. In every member, 0 is the default. */
struct uroce_txn_node_conf {
	uint16_t port; /**< The port to listen on. The default is UROCE_TXN_PORT. */
	/** The most workers at once. The default is 64. Each takes 2 MiB of log. */
	uint32_t workers;
	/** How long a worker or this node may be silent. The default is 5000, the minimum 1000. */
	uint32_t lease_ms;
	/** The most bytes that its tables may take. The default is half of the machine's memory. */
	size_t memory;
	/** Change lock words through a loopback QP, even if the device has IBV_ATOMIC_GLOB. */
	bool loopback;
};

/** A node's counters. */
struct uroce_txn_node_stats {
	uint64_t workers;	   /**< Workers now, counting those that are being recovered. */
	uint64_t requests;	   /**< Batches of operations that came by RPC. */
	uint64_t waits;		   /**< Batches that waited for a lock. */
	uint64_t loopback_ops;	   /**< Operations that went through the loopback QP. */
	uint64_t recoveries;	   /**< Workers recovered. */
	uint64_t replayed_records; /**< Records that recoveries have written from the log. */
	uint64_t freed_locks;	   /**< Locks that recoveries have found by scanning, and freed. */
};

/**
 * Creates a memory node. It accepts no worker until uroce_txn_define() has given it tables.
 *
 * @param fabric
 *   It must outlast the node.
 * @param conf
 *   The settings, which are copied.
 * @return
 *   The node; or NULL, with errno:
 *   - EINVAL: `workers` or `lease_ms` is out of range.
 *   - EOPNOTSUPP: the device has no atomics.
 *   - Any error of uroce_rpc_server_create().
 * @par Threads
 *   One thread at a time for each fabric.
 */
struct uroce_txn_node *uroce_txn_node_create(struct uroce_fabric *fabric,
					     const struct uroce_txn_node_conf *conf);

/**
 * Destroys a node, and the records on it.
 *
 * @param node
 *   The node.
 * @par Threads
 *   One thread at a time for each fabric.
 */
void uroce_txn_node_destroy(struct uroce_txn_node *node);

/**
 * Serves requests, and takes the next steps of any recovery.
 *
 * @param node
 *   The node.
 * @return
 *   0 if the node is idle, and more if it is not; or a negative errno if the device has failed.
 * @par Threads
 *   One thread at a time for each fabric.
 */
int uroce_txn_node_poll(struct uroce_txn_node *node);

/**
 * Sleeps as uroce_rpc_server_wait() does. While a request or a recovery is unfinished, it returns
 * at once.
 *
 * @param node
 *   The node.
 * @param timeout_ms
 *   The longest sleep; -1 for no limit.
 * @par Threads
 *   One thread at a time for each fabric. Not on a thread that has to poll an embedded engine.
 */
void uroce_txn_node_wait(struct uroce_txn_node *node, int timeout_ms);

/**
 * Gives a node's counters.
 *
 * @param node
 *   The node.
 * @return
 *   The counters. They stay up to date, and are valid as long as the node.
 * @par Threads
 *   One thread at a time for each fabric.
 */
const struct uroce_txn_node_stats *uroce_txn_node_stats(const struct uroce_txn_node *node);

/** @} */

/**
 * @name Tables
 * @{
 */

/** Where a node listens. Every worker and every node must be able to reach it there. */
struct uroce_txn_address {
	const char *address; /**< Its IP address. */
	uint16_t port;	     /**< Its port; 0 for UROCE_TXN_PORT. */
};

/** A table. Its records are spread over all the nodes. */
struct uroce_txn_table {
	/** Its keys are 0 to `rows` - 1. If it is hashed, any `rows` keys below UINT64_MAX. */
	uint64_t rows;
	uint32_t value_size; /**< The bytes in each value, at most UROCE_TXN_MAX_VALUE. */
	/** So many consecutive keys are on one node. The default is 1, as a hashed table needs. */
	uint32_t block;
	/** Keys are found through an index. A key keeps its entry there even when it is deleted. */
	bool is_hashed;
};

/** All the tables. */
struct uroce_txn_schema {
	const struct uroce_txn_table *tables; /**< A table's number is its index here. */
	uint32_t table_count;		      /**< From 1 to UROCE_TXN_MAX_TABLES. */
	/** Copies of each record, each on a different node. The default is 1. */
	uint32_t replicas;
};

/**
 * Replaces everything that the nodes hold by empty tables. It blocks until that is done.
 *
 * No node is emptied until all have accepted the definition. After that, each checks that it can
 * reach every node at its address. If one cannot, this fails, and the old data is gone.
 *
 * @param fabric
 *   The fabric through which to reach the nodes.
 * @param nodes
 *   Their addresses. Workers must list them in the same order.
 * @param node_count
 *   From 1 to UROCE_TXN_MAX_NODES.
 * @param schema
 *   The tables.
 * @return
 *   0, or:
 *   - EINVAL: the nodes or the schema are not valid.
 *   - EBUSY: a node has workers, or is being defined.
 *   - ENOSPC: the tables need more than a node's `memory`.
 *   - ENXIO: an address leads to another node than it should.
 *   - ENOMEM, or any error of a call to a node or between two nodes.
 * @par Threads
 *   One thread at a time for each fabric.
 */
int uroce_txn_define(struct uroce_fabric *fabric, const struct uroce_txn_address *nodes,
		     uint32_t node_count, const struct uroce_txn_schema *schema);

/** @} */

/**
 * @name A worker
 * @{
 */

/** One thread's RC QPs to all the nodes, with its transactions and its fibers. */
struct uroce_txn_worker;

/** A record that a committed transaction has used. */
struct uroce_txn_access {
	uint64_t key;	  /**< The record's key. */
	uint64_t version; /**< The version that the transaction read. */
	uint32_t table;	  /**< The number of its table. */
	bool is_written;  /**< Whether the transaction wrote the next version. */
};

/** A worker's settings. Give `nodes` and `node_count`. In the other members, 0 is the default. */
struct uroce_txn_worker_conf {
	const struct uroce_txn_address *nodes; /**< In the order given to uroce_txn_define(). */
	uint32_t node_count;		       /**< The number of nodes. */
	/** The most transactions, and the most fibers, at once. The default is 8. */
	uint32_t inflight;
	/**
	 * Another worker on the same device, whose routes to the nodes are copied. A worker on an
	 * embedded engine needs one, unless it is on the first lcore.
	 */
	const struct uroce_txn_worker *sibling;
	bool plain_atomics; /**< Do not use masked atomics, even where both ends have them. */
	/**
	 * UROCE_TXN_HYBRID sends a round trip of more operations than this by RPC. The default is 1
	 * between uroce engines, and otherwise 8.
	 */
	uint32_t few_ops;
	/** Called by each commit that succeeds, with the records that it used. May be NULL. */
	void (*on_commit)(void *arg, const struct uroce_txn_access *accesses, uint32_t count);
	void *arg; /**< Passed to `on_commit`. */
};

/** A worker's counters. */
struct uroce_txn_worker_stats {
	uint64_t commits;     /**< Transactions that have committed. */
	uint64_t conflicts;   /**< Transactions that have aborted with EAGAIN. */
	uint64_t round_trips; /**< Times that a transaction has waited for nodes. */
	uint64_t doorbells;   /**< Chains of work requests posted. */
	uint64_t requests;    /**< RPCs to nodes. */
	uint64_t transfers;   /**< One-sided operations. */
	/** The longest of the nodes' leases. A dead worker's locks last that long. */
	uint64_t lease_ms;
};

/**
 * Creates a worker. It blocks until the worker has joined every node.
 *
 * @param fabric
 *   It must outlast the worker.
 * @param conf
 *   The settings, which are copied.
 * @return
 *   The worker; or NULL, with errno:
 *   - EINVAL: a setting is out of range, or the nodes are not listed as they were defined.
 *   - EOPNOTSUPP: the device has no atomics.
 *   - ENODATA: a node has no tables.
 *   - EUSERS: the nodes have their limit of workers.
 *   - EBUSY: for 10 s, a node has still been recovering an earlier worker.
 *   - ENOMEM, or any error of a call to a node.
 * @par Threads
 *   One thread at a time for each fabric. Another thread may be using the sibling.
 */
struct uroce_txn_worker *uroce_txn_worker_create(struct uroce_fabric *fabric,
						 const struct uroce_txn_worker_conf *conf);

/**
 * Leaves the nodes, and destroys the worker. Fibers that have not ended are dropped. If a
 * transaction is unfinished, the nodes recover the worker as if it had died.
 *
 * @param worker
 *   The worker.
 * @par Threads
 *   One thread at a time for each fabric. Not from a fiber.
 */
void uroce_txn_worker_destroy(struct uroce_txn_worker *worker);

/**
 * Starts a fiber: a function that runs on a stack of its own, of 256 KiB, during the worker's
 * polls.
 *
 * Whenever a transaction in a fiber waits for the nodes, the other fibers run. Outside a fiber, a
 * function that waits polls the worker itself.
 *
 * @param worker
 *   The worker.
 * @param body
 *   The function. The fiber ends when it returns.
 * @param arg
 *   Passed to `body`.
 * @return
 *   0, or:
 *   - EBUSY: the worker has `inflight` fibers already.
 *   - ENOMEM: there is no memory for a stack.
 * @par Threads
 *   One thread at a time for each fabric, in a fiber or outside one.
 */
int uroce_txn_spawn(struct uroce_txn_worker *worker, void (*body)(void *arg), void *arg);

/**
 * In a fiber, pauses until the next poll. Outside one, polls the worker.
 *
 * @param worker
 *   The worker.
 * @par Threads
 *   One thread at a time for each fabric, in a fiber or outside one.
 */
void uroce_txn_yield(struct uroce_txn_worker *worker);

/**
 * Polls the connections to the nodes, and runs each fiber that is ready. The nodes fence a worker
 * that is not polled for their lease.
 *
 * @param worker
 *   The worker.
 * @return
 *   The number of fibers that have not ended.
 * @par Threads
 *   One thread at a time for each fabric. In a fiber, it only counts the fibers.
 */
unsigned int uroce_txn_worker_poll(struct uroce_txn_worker *worker);

/**
 * Gives the tables, as the nodes have them.
 *
 * @param worker
 *   The worker.
 * @return
 *   The schema, which is valid as long as the worker.
 * @par Threads
 *   Any thread.
 */
const struct uroce_txn_schema *uroce_txn_worker_schema(const struct uroce_txn_worker *worker);

/**
 * Gives a worker's counters. Only this call updates `doorbells`, `requests` and `transfers`.
 *
 * @param worker
 *   The worker.
 * @return
 *   The counters, which are valid as long as the worker.
 * @par Threads
 *   One thread at a time for each fabric, in a fiber or outside one.
 */
const struct uroce_txn_worker_stats *uroce_txn_worker_stats(struct uroce_txn_worker *worker);

/**
 * Reads every copy of every record, and compares the backups with their primaries. No worker may be
 * committing meanwhile.
 *
 * @param worker
 *   The worker.
 * @return
 *   0, or:
 *   - EIO: a backup differs.
 *   - EBUSY: the worker has `inflight` transactions already.
 *   - EHOSTDOWN: a node is lost, or has fenced this worker.
 * @par Threads
 *   One thread at a time for each fabric, in a fiber or outside one.
 */
int uroce_txn_check_replicas(struct uroce_txn_worker *worker);

/** @} */

/**
 * @name Transactions
 * @{
 */

/**
 * A transaction. What it has read is known to be consistent only once it has committed.
 *
 * After ENOENT or EEXIST, the call has changed nothing, and the transaction goes on. Any other
 * error aborts it: every later call returns that error, and so does uroce_txn_commit(). The errors
 * that abort are:
 *
 * - EAGAIN: it has met a conflict. Run it again.
 * - ENOSPC: an insert has found the table full, or its key is outside the table's range.
 * - E2BIG: it uses too many records or bytes.
 * - EINVAL: there is no such table or intent.
 * - EHOSTDOWN: a node is lost, or has fenced this worker. The worker is of no more use.
 */
struct uroce_txn;

/** The protocols. Transactions of different protocols can run on the same data at once. */
enum uroce_txn_protocol {
	UROCE_TXN_HYBRID, /**< Chooses between one-sided operations and RPC for each round trip. */
	UROCE_TXN_FARM,	  /**< One-sided, and locks records only at the commit. */
	UROCE_TXN_FORD,	  /**< One-sided, and locks a record as it fetches it for writing. */
	UROCE_TXN_FASST,  /**< The round trips of UROCE_TXN_FORD, by RPC. */
};

/** What a transaction is going to do with a record. */
enum uroce_txn_intent {
	UROCE_TXN_TO_READ,   /**< Only read it. */
	UROCE_TXN_TO_UPDATE, /**< Write or delete it. Most protocols lock it as they fetch it. */
	UROCE_TXN_TO_INSERT, /**< Insert it. */
};

/**
 * Begins a transaction. End it with uroce_txn_commit() or uroce_txn_abort().
 *
 * @param worker
 *   The worker.
 * @param protocol
 *   The protocol to use.
 * @return
 *   The transaction; or NULL, with errno:
 *   - EBUSY: the worker has `inflight` transactions already.
 *   - EINVAL: the protocol is unknown.
 * @par Threads
 *   One thread at a time for each fabric, in a fiber or outside one.
 */
struct uroce_txn *uroce_txn_begin(struct uroce_txn_worker *worker,
				  enum uroce_txn_protocol protocol);

/**
 * Names records that the transaction is going to use. It never waits. The next call that has to
 * fetch a record fetches these too, in the same round trip.
 *
 * @param txn
 *   The transaction.
 * @param table
 *   The table's number.
 * @param first
 *   The first key.
 * @param count
 *   The number of consecutive keys.
 * @param intent
 *   What the transaction is going to do with them.
 * @return
 *   0, or an error that aborts: see struct uroce_txn.
 * @par Threads
 *   One thread at a time for each fabric, in a fiber or outside one.
 */
int uroce_txn_want(struct uroce_txn *txn, uint32_t table, uint64_t first, uint32_t count,
		   enum uroce_txn_intent intent);

/**
 * Reads a record. If the key is absent, the commit checks that it still is.
 *
 * @param txn
 *   The transaction.
 * @param table
 *   The table's number.
 * @param key
 *   The key.
 * @param value
 *   Gets the table's `value_size` bytes. May be NULL.
 * @return
 *   0; ENOENT if the key is absent; or an error that aborts: see struct uroce_txn.
 * @par Threads
 *   One thread at a time for each fabric, in a fiber or outside one.
 */
int uroce_txn_read(struct uroce_txn *txn, uint32_t table, uint64_t key, void *value);

/**
 * Reads the records that are present in a range of keys, in order. Absent keys count as records of
 * the transaction too.
 *
 * @param txn
 *   The transaction.
 * @param table
 *   The table's number.
 * @param first
 *   The first key of the range.
 * @param count
 *   The number of keys in the range.
 * @param keys
 *   Gets the keys found. It has room for `count`, or is NULL.
 * @param values
 *   Gets their values. It has room for `count`, or is NULL.
 * @param found
 *   Gets the number of records found.
 * @return
 *   0, or an error that aborts: see struct uroce_txn.
 * @par Threads
 *   One thread at a time for each fabric, in a fiber or outside one.
 */
int uroce_txn_range(struct uroce_txn *txn, uint32_t table, uint64_t first, uint32_t count,
		    uint64_t *keys, void *values, uint32_t *found);

/**
 * Replaces a record's value. Other transactions see that after the commit.
 *
 * @param txn
 *   The transaction.
 * @param table
 *   The table's number.
 * @param key
 *   The key.
 * @param value
 *   The table's `value_size` bytes, which are copied; or NULL for zeros.
 * @return
 *   0; ENOENT if the key is absent; or an error that aborts: see struct uroce_txn.
 * @par Threads
 *   One thread at a time for each fabric, in a fiber or outside one.
 */
int uroce_txn_write(struct uroce_txn *txn, uint32_t table, uint64_t key, const void *value);

/**
 * Inserts a record. Other transactions see it after the commit.
 *
 * @param txn
 *   The transaction.
 * @param table
 *   The table's number.
 * @param key
 *   The key.
 * @param value
 *   The table's `value_size` bytes, which are copied; or NULL for zeros.
 * @return
 *   0; EEXIST if the key is present; or an error that aborts: see struct uroce_txn.
 * @par Threads
 *   One thread at a time for each fabric, in a fiber or outside one.
 */
int uroce_txn_insert(struct uroce_txn *txn, uint32_t table, uint64_t key, const void *value);

/**
 * Deletes a record. Other transactions see that after the commit.
 *
 * @param txn
 *   The transaction.
 * @param table
 *   The table's number.
 * @param key
 *   The key.
 * @return
 *   0; ENOENT if the key is absent; or an error that aborts: see struct uroce_txn.
 * @par Threads
 *   One thread at a time for each fabric, in a fiber or outside one.
 */
int uroce_txn_delete(struct uroce_txn *txn, uint32_t table, uint64_t key);

/**
 * Commits a transaction. It ends the transaction, whatever it returns.
 *
 * @param txn
 *   The transaction.
 * @return
 *   0 if it has committed, or:
 *   - EHOSTDOWN: a node is lost, or has fenced this worker. All of the transaction takes effect or
 *     none, and the worker cannot tell which.
 *   - EAGAIN for a conflict, or the error that had aborted it. None of it takes effect.
 * @par Threads
 *   One thread at a time for each fabric, in a fiber or outside one.
 */
int uroce_txn_commit(struct uroce_txn *txn);

/**
 * Ends a transaction with no effect, and releases its locks.
 *
 * @param txn
 *   The transaction.
 * @return
 *   0; or EHOSTDOWN if a node is lost, or has fenced this worker.
 * @par Threads
 *   One thread at a time for each fabric, in a fiber or outside one.
 */
int uroce_txn_abort(struct uroce_txn *txn);

/** @} */

#ifdef __cplusplus
}
#endif

#endif
