/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The inside of a worker. A phase adds operations to the transaction's list, and a round sends the
 * list and waits for it. A protocol is which phases share a round, and how each round travels.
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
	TXN_UNBATCHED,	 /* one-sided, with a doorbell for each operation */
	TXN_ONE_SIDED,	 /* one-sided, with a doorbell for each node */
	TXN_RPC,	 /* a request to each node */
	TXN_RPC_WAITING, /* the same, but to one node after another, and waiting there for locks */
};

/* A record that the transaction uses. */
struct txn_entry {
	uint64_t key;
	uint64_t slot;		  /* in its shard; until it has been located, the next to probe */
	uint64_t word;		  /* as it was read, unlocked; or the best guess at that */
	struct txn_record *image; /* with the transaction's own writes */
	struct txn_entry *next;	  /* in its bucket */
	uint32_t probes;
	uint8_t table, node;
	uint8_t intent;
	bool is_located;
	/* An absent key with no slot. The index's free word at `slot` stands for its version. */
	bool has_no_slot;
	bool is_wanted, is_fetched, is_locked, is_present, is_written;
};

struct txn_op {
	struct txn_wire_op wire;
	uint8_t node;
	void *local; /* the bytes to read or write, or NULL for `word` */
	uint64_t word, compare, swap;
	/* Called after the round, unless a node was lost. */
	void (*on_result)(struct uroce_txn *txn, const struct txn_op *op);
	struct txn_entry *entry;
};

struct txn_protocol {
	enum txn_send_mode mode;
	/* In place of `mode`, for the operations in the list. */
	enum txn_send_mode (*choose_mode)(const struct uroce_txn *txn);
	bool locks_early; /* a record is locked before it is written, and not at the commit */
	void (*fetch)(struct uroce_txn *txn);
	/* Of a transaction that has written. If that is doomed, it may leave locks behind. */
	void (*commit)(struct uroce_txn *txn);
};

extern const struct txn_protocol uroce_txn_farm, uroce_txn_ford, uroce_txn_fasst, uroce_txn_hybrid;

/* It is all in registered memory. */
struct uroce_txn {
	struct uroce_txn_worker *worker;
	const struct txn_protocol *protocol; /* NULL while it is free */
	uint32_t index;			     /* of its log slots */
	uint64_t id, next_id, ids_left;
	struct uroce_failure failure; /* the first */
	bool has_waited;	      /* for a lock */
	bool holds_locks;

	/* What the current round waits for: one-sided operations, or requests. */
	struct conn_batch batch;
	unsigned int awaited;
	bool used_rpc; /* the last round */
	uint32_t op_count, op_nodes;
	uint32_t entry_count, wanted_count, image_bytes, write_bytes;
	uint32_t logged_nodes;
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
	uint64_t owner;
	struct txn_node_client {
		struct uroce_rpc_client *rpc;
		struct conn *conn; /* the client's */
		struct uroce_service_route route;
		struct txn_remote_region regions[TXN_REGIONS];
		bool has_masks, has_joined;
	} clients[UROCE_TXN_MAX_NODES];
	struct uroce_failure lost; /* the first failure to reach a node */
	bool has_disconnected;
	double contention; /* the recent share of transactions that met a lock */

	struct uroce_pages memory; /* the transactions */
	struct fiber fibers[UROCE_TXN_MAX_INFLIGHT];
	struct fiber *running;
	/* As last seen: where a hashed key is, and the word that a plain CAS should guess. */
	struct txn_hint {
		uint64_t key, slot, word;
		uint32_t table; /* + 1 */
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

/* Dooms it with the thread's latest reason, unless it is doomed already. */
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

/* rounds.c. This does nothing if the list is empty. It returns whether the transaction is alive. */
bool uroce_txn_round_trip(struct uroce_txn *txn);
/* Lets others run until `*awaited` is 0; with NULL, for one poll. */
void uroce_txn_await(struct uroce_txn_worker *worker, const unsigned int *awaited);

/* index.c: finds the slots of the wanted entries, in as many rounds as that takes. */
bool uroce_txn_locate(struct uroce_txn *txn);
/* A new entry's node, and its slot or where to look for that. */
void uroce_txn_map_key(struct uroce_txn *txn, struct txn_entry *entry);

/* phases.c */
void uroce_txn_add_read(struct uroce_txn *txn, struct txn_entry *entry);
/* At the version that was read; or if none has been, at any. */
void uroce_txn_add_lock(struct uroce_txn *txn, struct txn_entry *entry);
void uroce_txn_add_validation(struct uroce_txn *txn);
/* This one may make a round of its own, for a block of ids. The list must be empty. */
bool uroce_txn_take_id(struct uroce_txn *txn);
void uroce_txn_add_log(struct uroce_txn *txn);
void uroce_txn_add_commit_records(struct uroce_txn *txn);
void uroce_txn_add_backups(struct uroce_txn *txn);
void uroce_txn_add_primaries(struct uroce_txn *txn, bool unlocking);
/* Of all that is still locked: at the new version if `has_committed`, and it has been written. */
void uroce_txn_add_unlocks(struct uroce_txn *txn, bool has_committed);

/* ford.c: the rounds of all protocols that lock early. */
void uroce_txn_fetch_and_lock(struct uroce_txn *txn);
void uroce_txn_commit_locked(struct uroce_txn *txn);

#endif
