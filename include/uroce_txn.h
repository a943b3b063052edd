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
/** The longest value of an ordered table, in bytes. */
#define UROCE_TXN_MAX_ORDERED_VALUE 512
/** The most versions that a record keeps. */
#define UROCE_TXN_MAX_VERSIONS 8
/** The most cells in a row. */
#define UROCE_TXN_MAX_CELLS 8
/** The most spare nodes. */
#define UROCE_TXN_MAX_SPARES 4
/** The most workers that run UROCE_TXN_AURA at once. */
#define UROCE_TXN_MAX_OWNERS 32
/** The most bytes of a procedure's data. */
#define UROCE_TXN_MAX_DATA 1024

/**
 * @name A memory node
 * @{
 */

/** A memory node, for one thread. With an embedded engine, it must be on the first lcore. */
struct uroce_txn_node;

/** A node's settings. In every member, 0 is the default. */
struct uroce_txn_node_conf {
	uint16_t port; /**< The port to listen on. The default is UROCE_TXN_PORT. */
	/** The most workers at once. The default is 64. Each takes up to 5 MiB of log. */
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
	uint64_t configuration;	   /**< The number of its configuration; 0 without failover. */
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
	/** Keys are found through a hash index. */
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
 *   - ENOLINK: a node cannot reach the store that it was given for its configuration.
 *   - ENOMEM, or any error of a call to a node or between two nodes.
 * @par Threads
 *   One thread at a time for each fabric.
 */
int uroce_txn_define(struct uroce_fabric *fabric, const struct uroce_txn_address *nodes,
		     uint32_t node_count, const struct uroce_txn_schema *schema);

/** How a table's records are kept, which decides the protocols that can use it. */
enum uroce_txn_format {
	UROCE_TXN_PLAIN,     /**< For UROCE_TXN_HYBRID, _FARM, _FORD and _FASST. */
	UROCE_TXN_VERSIONED, /**< For UROCE_TXN_MOTOR and UROCE_TXN_SNAPSHOT. */
	UROCE_TXN_CELLS,     /**< For UROCE_TXN_CREST. */
	UROCE_TXN_OWNED,     /**< For UROCE_TXN_AURA. */
};

/** More about a table. In every member, 0 is the default. */
struct uroce_txn_table_options {
	enum uroce_txn_format format; /**< The default is UROCE_TXN_PLAIN. */
	/** It is a B+tree of any `rows` keys below UINT64_MAX, which uroce_txn_scan() can read. */
	bool is_ordered;
	/** In UROCE_TXN_VERSIONED, the versions that a record keeps: 2 or more. The default is 4.
	 */
	uint32_t versions;
	/**
	 * In UROCE_TXN_CELLS, the bytes in each cell, which add up to the value. The default is one
	 * cell, as a hashed or ordered table needs.
	 */
	uint16_t cell_sizes[UROCE_TXN_MAX_CELLS];
};

/** More about a definition. In every member, 0 is the default. */
struct uroce_txn_options {
	const struct uroce_txn_table_options *tables; /**< One for each of the schema's tables. */
	const struct uroce_txn_address *spares; /**< Nodes with no tables, to replace lost ones. */
	uint32_t spare_count;			/**< Up to UROCE_TXN_MAX_SPARES. */
};

/**
 * Does what uroce_txn_define() does, with options.
 *
 * @param fabric
 *   The fabric through which to reach the nodes.
 * @param nodes
 *   Their addresses.
 * @param node_count
 *   From 1 to UROCE_TXN_MAX_NODES.
 * @param schema
 *   The tables.
 * @param options
 *   The options; or NULL for the defaults. Spares are checked and emptied like the nodes.
 * @return
 *   0, or an error of uroce_txn_define().
 * @par Threads
 *   One thread at a time for each fabric.
 */
int uroce_txn_define_with(struct uroce_fabric *fabric, const struct uroce_txn_address *nodes,
			  uint32_t node_count, const struct uroce_txn_schema *schema,
			  const struct uroce_txn_options *options);

/** @} */

/**
 * @name A worker
 * @{
 */

/** One thread's RC QPs to all the nodes, with its transactions and its fibers. */
struct uroce_txn_worker;

/**
 * A record that a committed transaction has used. In an ordered table it is a node of the tree, and
 * `key` is that node's number. In a table of several cells it is a cell, and `key` is the row's key
 * times UROCE_TXN_MAX_CELLS, plus the cell's number. In a hashed table the version is that of the
 * key's slot, so it starts afresh if a deleted key has lost its slot to another.
 */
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
	uint64_t atomics;	/**< Those of `transfers` that were atomics. */
	uint64_t configuration; /**< The number of the nodes' configuration; 0 without failover. */
	uint64_t replicas;	/**< The fewest whole copies that any shard has in it. */
	uint64_t handovers;	/**< In UROCE_TXN_CREST, locks passed between its transactions. */
	uint64_t routed;	/**< In UROCE_TXN_AURA, calls that another worker has run for it. */
	uint64_t lock_requests; /**< In UROCE_TXN_AURA, its RPCs to other workers for locks. */
	uint64_t plans;		/**< In UROCE_TXN_AURA, times that the locks have been dealt out. */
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
 *   - EINVAL: a setting is out of range, or the nodes are not listed as they were defined. With
 *     failover, their order does not matter.
 *   - EOPNOTSUPP: the device has no atomics.
 *   - ENODATA: a node has no tables.
 *   - EUSERS: the nodes have their limit of workers.
 *   - EBUSY: for 10 s, a node has still been recovering an earlier worker.
 *   - ENOTRECOVERABLE, ENOLINK or EHOSTDOWN: see struct uroce_txn.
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
 * A worker that has run aura first serves the others until they no longer need it. If one of them
 * is not being polled, that takes half a lease.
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
 * Gives a table's options, as the nodes have them.
 *
 * @param worker
 *   The worker.
 * @param table
 *   The table's number.
 * @return
 *   The options, which are valid as long as the worker; or NULL if there is no such table.
 * @par Threads
 *   Any thread.
 */
const struct uroce_txn_table_options *
uroce_txn_worker_table_options(const struct uroce_txn_worker *worker, uint32_t table);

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
 *   - EAGAIN: the configuration has changed meanwhile.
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
 * - EAGAIN: it has met a conflict, or a failover. Run it again.
 * - ESTALE: its snapshot is older than every version that a record keeps. Run it again.
 * - ENOSPC: an insert has found the table full, or its key is outside the table's range.
 * - E2BIG: it uses too many records or bytes.
 * - EINVAL: there is no such table or intent.
 * - EMEDIUMTYPE: the table is of the wrong kind for the protocol, or for the call.
 *
 * After any of the next three, the worker is of no more use:
 *
 * - EHOSTDOWN: a node is lost, or has fenced this worker, and no failover has followed.
 * - ENOTRECOVERABLE: a shard has no copy left within reach. Its nodes may only be cut off.
 * - ENOLINK: a node is lost, and the others cannot reach the store of their configuration.
 */
struct uroce_txn;

/** The protocols. Those that share a format can run on the same data at once. */
enum uroce_txn_protocol {
	UROCE_TXN_HYBRID, /**< Chooses between one-sided operations and RPC for each round trip. */
	UROCE_TXN_FARM,	  /**< One-sided, and locks records only at the commit. */
	UROCE_TXN_FORD,	  /**< One-sided, and locks a record as it fetches it for writing. */
	UROCE_TXN_FASST,  /**< The round trips of UROCE_TXN_FORD, by RPC. */
	UROCE_TXN_MOTOR,  /**< Reads a snapshot, with no lock or validation, unless it writes. */
	UROCE_TXN_SNAPSHOT, /**< The same under snapshot isolation, which is not serializable. */
	UROCE_TXN_CREST,    /**< Locks cells, and passes locks among a worker's transactions. */
	UROCE_TXN_AURA,	    /**< Takes its locks from the workers that own them. */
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
 * Reads the first records of an ordered table between two keys, in order. If it finds fewer than
 * `limit`, the commit checks that there are still no more. Absent keys cost nothing.
 *
 * @param txn
 *   The transaction.
 * @param table
 *   The table's number.
 * @param first
 *   The least key.
 * @param last
 *   The greatest key.
 * @param limit
 *   The most records to read.
 * @param keys
 *   Gets the keys found. It has room for `limit`, or is NULL.
 * @param values
 *   Gets their values. It has room for `limit`, or is NULL.
 * @param found
 *   Gets the number of records found.
 * @return
 *   0, or an error that aborts: see struct uroce_txn.
 * @par Threads
 *   One thread at a time for each fabric, in a fiber or outside one.
 */
int uroce_txn_scan(struct uroce_txn *txn, uint32_t table, uint64_t first, uint64_t last,
		   uint32_t limit, uint64_t *keys, void *values, uint32_t *found);

/**
 * Chooses the cells that the transaction's later calls on a table use. At first they use all. A
 * read gives zeros for the other cells, and a write leaves them alone. An insert or a delete always
 * uses all. On a table of one cell, or of another format, this does nothing.
 *
 * @param txn
 *   The transaction.
 * @param table
 *   The table's number.
 * @param cells
 *   A bit for each cell, from the lowest. At least one must be of a cell that the table has.
 * @return
 *   0, or an error that aborts: see struct uroce_txn.
 * @par Threads
 *   One thread at a time for each fabric, in a fiber or outside one.
 */
int uroce_txn_use_cells(struct uroce_txn *txn, uint32_t table, uint32_t cells);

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
 *   - EHOSTDOWN, ENOTRECOVERABLE or ENOLINK: all of the transaction takes effect or none, and the
 *     worker cannot tell which.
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
 *   0; or EHOSTDOWN, ENOTRECOVERABLE or ENOLINK if the worker is of no more use.
 * @par Threads
 *   One thread at a time for each fabric, in a fiber or outside one.
 */
int uroce_txn_abort(struct uroce_txn *txn);

/**
 * The body of a transaction that any worker can run. It may be started more than once for one call,
 * so it must change nothing but `txn` and `data`. It does not end the transaction.
 *
 * @param arg
 *   As given to uroce_txn_set_procedure(), on the worker that runs it.
 * @param txn
 *   The transaction.
 * @param data
 *   A copy of the call's data, aligned to 8: its input, and then its output.
 * @param len
 *   Its length.
 * @return
 *   Whether to commit.
 */
typedef bool uroce_txn_procedure(void *arg, struct uroce_txn *txn, void *data, uint32_t len);

/**
 * Gives a worker its procedure. All the workers of the same tables must have the same one.
 *
 * @param worker
 *   The worker.
 * @param procedure
 *   The function.
 * @param arg
 *   Passed to it.
 * @par Threads
 *   One thread at a time for each fabric, in a fiber or outside one.
 */
void uroce_txn_set_procedure(struct uroce_txn_worker *worker, uroce_txn_procedure *procedure,
			     void *arg);

/**
 * Runs the procedure as one transaction. In UROCE_TXN_AURA it runs on the worker that owns most of
 * the records that it first asks for. In the other protocols it runs here.
 *
 * @param worker
 *   The worker.
 * @param protocol
 *   The protocol to use.
 * @param data
 *   The procedure's input. After 0 or ECANCELED it has the output, and otherwise it is unchanged.
 * @param len
 *   Its length, at most UROCE_TXN_MAX_DATA.
 * @return
 *   0 if it has committed, or:
 *   - ECANCELED: the procedure has chosen not to commit.
 *   - ECONNRESET: the worker that ran it is lost, and it may or may not have committed.
 *   - EINVAL: the worker has no procedure, or the data is too long.
 *   - Any error of uroce_txn_begin() or uroce_txn_commit().
 * @par Threads
 *   One thread at a time for each fabric, in a fiber or outside one.
 */
int uroce_txn_call(struct uroce_txn_worker *worker, enum uroce_txn_protocol protocol, void *data,
		   uint32_t len);

/** @} */

#ifdef __cplusplus
}
#endif

#endif
