/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The private state of a worker and its transactions.
 *
 * A phase, such as locking or logging, adds operations to the transaction's list. A round trip
 * sends the list to the nodes, and waits for the results. A protocol decides which phases share a
 * round trip, and in which mode each round trip is sent.
 */

#ifndef UROCE_TXN_TXN_H
#define UROCE_TXN_TXN_H

#include "conn/conn.h"
#include "txn/fiber.h"
#include "txn/wire.h"

#define TXN_MAX_OPS ((UROCE_TXN_MAX_REPLICAS + 1) * UROCE_TXN_MAX_RECORDS + 2 * UROCE_TXN_MAX_NODES)
#define TXN_BUCKETS 256
#define TXN_HINTS 4096

enum txn_send_mode {
	TXN_UNBATCHED, /* one-sided, with a doorbell for each operation */
	TXN_ONE_SIDED, /* one-sided, with a doorbell for each node */
	TXN_RPC,       /* an RPC to each node */
	/* An RPC to one node after another, each of which waits there for locks. */
	TXN_RPC_WAITING,
};

/* An entry of the read and write set: one record that the transaction uses. */
struct txn_entry {
	uint64_t key;
	/* The record's slot in its shard. Until it has been located, the next slot to probe. */
	uint64_t slot;
	/* The lock word as it was read, unlocked. Before that, the best guess at it. */
	uint64_t word;
	struct txn_record *image; /* a local copy, with the transaction's own writes */
	struct txn_entry *next;	  /* in its hash bucket */
	uint32_t probes;
	uint8_t table, node;
	uint8_t intent;
	bool is_located;
	/*
	 * The key is absent from the index. The free index word at `slot` is validated as its
	 * version.
	 */
	bool has_no_slot;
	bool is_wanted, is_fetched, is_locked, is_present, is_written;
};

struct txn_op {
	struct txn_wire_op wire;
	uint8_t node;
	void *local; /* the bytes to read or write, or NULL for `word` */
	uint64_t word, compare, swap;
	/* Called after the round trip, unless a node was lost. May be NULL. */
	void (*on_result)(struct uroce_txn *txn, const struct txn_op *op);
	struct txn_entry *entry;
};

struct txn_protocol {
	enum txn_send_mode mode;
	/*
	 * If it is not NULL, this replaces `mode`, and chooses one for the operations in the list.
	 */
	enum txn_send_mode (*choose_mode)(const struct uroce_txn *txn);
	/* Records are locked when they are fetched for writing, and not at the commit. */
	bool locks_early;
	void (*fetch)(struct uroce_txn *txn);
	/* Commits a transaction that has written. If that aborts, the caller releases its locks. */
	void (*commit)(struct uroce_txn *txn);
};

extern const struct txn_protocol uroce_txn_farm, uroce_txn_ford, uroce_txn_fasst, uroce_txn_hybrid;

/* The whole structure is in registered memory, so any part of it can be an operation's buffer. */
struct uroce_txn {
	struct uroce_txn_worker *worker;
	/* NULL while the structure is free. */
	const struct txn_protocol *protocol;
	uint32_t index; /* of its log slot, among the worker's */
	uint64_t id, next_id, ids_left;
	struct uroce_failure failure; /* the first error, which has aborted it */
	bool has_waited;	      /* for a lock */
	bool holds_locks;

	/* What the current round trip waits for: one-sided operations, or this many RPCs. */
	struct conn_batch batch;
	unsigned int awaited;
	bool used_rpc; /* in the last round trip */
	/* `op_nodes` has a bit for each node in the list */
	uint32_t op_count, op_nodes;
	uint32_t entry_count, wanted_count, image_bytes, write_bytes;
	uint32_t logged_nodes; /* a bit for each node that gets log entries */
	struct txn_call {
		struct uroce_txn *txn;
		uint32_t node;
	} calls[UROCE_TXN_MAX_NODES];
	struct txn_entry *buckets[TXN_BUCKETS];
	struct txn_entry *wanted[UROCE_TXN_MAX_RECORDS];
	struct txn_entry entries[UROCE_TXN_MAX_RECORDS];
	struct txn_op ops[TXN_MAX_OPS];
	_Alignas(UROCE_CACHE_LINE) uint8_t images[UROCE_TXN_MAX_READ_BYTES];
	uint8_t log[UROCE_TXN_MAX_REPLICAS * TXN_LOG_SLOT];
};

struct uroce_txn_worker {
	struct uroce_fabric *fabric;
	struct uroce_txn_worker_conf conf;
	struct uroce_txn_worker_stats stats;
	struct txn_catalog catalog;
	struct txn_layout layout;
	struct uroce_txn_table tables[UROCE_TXN_MAX_TABLES];
	struct uroce_txn_schema schema;
	struct txn_worker_id id;
	uint64_t owner; /* the bits that this worker sets in a lock word */
	struct txn_node_client {
		struct uroce_rpc_client *rpc;
		struct conn *conn; /* that of `rpc` */
		struct uroce_service_route route;
		struct txn_remote_region regions[TXN_REGIONS];
		bool has_masks, has_joined;
	} clients[UROCE_TXN_MAX_NODES];
	struct uroce_failure lost; /* the first failure to reach a node */
	bool has_disconnected;
	double contention; /* the recent share of transactions that met a lock */

	struct uroce_pages memory; /* an array of `inflight` transactions */
	struct fiber fibers[UROCE_TXN_MAX_INFLIGHT];
	struct fiber *running;
	/*
	 * A cache of what was last seen of a key: its slot, and the lock word for a plain CAS to
	 * guess.
	 */
	struct txn_hint {
		uint64_t key, slot, word;
		uint32_t table; /* its number + 1, so that 0 is an empty hint */
	} hints[TXN_HINTS];
	struct uroce_txn_access accesses[UROCE_TXN_MAX_RECORDS];
	uint64_t request[(TXN_MAX_OPS * 4 * TXN_WORD + 2 * UROCE_TXN_MAX_REPLICAS * TXN_LOG_SLOT) /
			 TXN_WORD];
};

#define FOR_EACH_ENTRY(entry, txn) \
	for (struct txn_entry * (entry) = (txn)->entries; \
	     (entry) < (txn)->entries + (txn)->entry_count; (entry)++)

static inline const struct txn_array *
txn_array_of(const struct uroce_txn *txn, const struct txn_entry *entry)
{
	return &txn->worker->layout.arrays[entry->table];
}

static inline uint64_t
txn_hash(uint32_t table, uint64_t key)
{
	return (key + ((uint64_t)table << 40)) * UINT64_C(0x9e3779b97f4a7c15) >> 32;
}

static inline struct txn_hint *
txn_hint_for(const struct uroce_txn *txn, const struct txn_entry *entry)
{
	return &txn->worker->hints[txn_hash(entry->table, entry->key) % TXN_HINTS];
}

static inline bool
txn_is_active(const struct uroce_txn *txn)
{
	return txn->failure.error == 0;
}

/* Aborts the transaction with the thread's latest reason, unless it has aborted already. */
static inline void
txn_set_aborted(struct uroce_txn *txn, int error)
{
	if (txn_is_active(txn))
		uroce_failure_keep(&txn->failure, error);
}

static inline struct txn_op *
txn_add_op(struct uroce_txn *txn, uint32_t node, enum txn_op_kind kind, enum txn_region region,
	   uint64_t offset, uint32_t len)
{
	struct txn_op *op = &txn->ops[txn->op_count++];

	*op = (struct txn_op){{offset, len, kind, region}, node};
	txn->op_nodes |= 1 << node;
	return op;
}

/*
 * round_trip.c. Does nothing if the list is empty. Returns whether the transaction is still active.
 */
bool uroce_txn_round_trip(struct uroce_txn *txn);
/* Lets the other fibers run until `*awaited` is 0; with NULL, for one poll. */
void uroce_txn_await(struct uroce_txn_worker *worker, const unsigned int *awaited);

/* index.c. Finds the slots of the wanted entries, in as many round trips as that takes. */
bool uroce_txn_locate(struct uroce_txn *txn);
/* Sets a new entry's node, and its slot or the first slot to probe. */
void uroce_txn_map_key(struct uroce_txn *txn, struct txn_entry *entry);

/* phases.c */
void uroce_txn_add_read(struct uroce_txn *txn, struct txn_entry *entry);
/* Locks the record at the version that was read, or at any version if it has not been read. */
void uroce_txn_add_lock(struct uroce_txn *txn, struct txn_entry *entry);
void uroce_txn_add_validation(struct uroce_txn *txn);
/*
 * Gives the transaction an id. It may take a round trip for a block of them, so the list must be
 * empty.
 */
bool uroce_txn_take_id(struct uroce_txn *txn);
void uroce_txn_add_log(struct uroce_txn *txn);
void uroce_txn_add_commit_records(struct uroce_txn *txn);
void uroce_txn_add_backups(struct uroce_txn *txn);
void uroce_txn_add_primaries(struct uroce_txn *txn, bool unlocking);
/* Unlocks what is still locked. With `has_committed`, written records get their new version. */
void uroce_txn_add_unlocks(struct uroce_txn *txn, bool has_committed);

/* ford.c. The round trips of all the protocols that lock early. */
void uroce_txn_fetch_and_lock(struct uroce_txn *txn);
void uroce_txn_commit_locked(struct uroce_txn *txn);

#endif
