/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The private state of a transaction. It is seen at three levels:
 *
 *   tables     turn a key into records, and change those (table.h).
 *   records    are the read and write set. Each is an address, and the lock word expected there.
 *   protocols  fetch and commit records, and know nothing of keys.
 *
 * A phase, such as locking or logging, adds operations to the transaction's list. A round trip
 * sends the list to the nodes, and waits for the results. A protocol decides which phases share a
 * round trip, and in which mode each round trip is sent.
 */

#ifndef UROCE_TXN_TXN_H
#define UROCE_TXN_TXN_H

#include "txn/worker.h"

#define TXN_BUCKETS 256
#define TXN_MAX_IMAGE_BYTES (3 * UROCE_TXN_MAX_READ_BYTES)

enum txn_send_mode {
	TXN_UNBATCHED, /* one-sided, with a doorbell for each operation */
	TXN_ONE_SIDED, /* one-sided, with a doorbell for each node */
	TXN_RPC,       /* an RPC to each node */
	/* An RPC to one node after another, each of which waits there for locks. */
	TXN_RPC_WAITING,
};

/* Of aura's locks. */
enum txn_lock_mode {
	TXN_SHARED = 1,
	TXN_EXCLUSIVE
};

/* An entry of the read and write set: one record that the transaction uses. */
struct txn_entry {
	uint64_t row;
	uint64_t key;  /* the row; or in a hashed table's slot, the key that is there */
	uint64_t slot; /* in its shard */
	/* The lock word as it was read, unlocked. Before that, the best guess at it. */
	uint64_t word;
	struct txn_record *image; /* a local copy, with the transaction's own writes */
	uint8_t *value;		  /* within `image`: the version that the transaction sees */
	struct txn_entry *next;	  /* in its hash bucket */
	uint8_t array, shard;
	uint8_t intent; /* this and the rest start as zeros */
	bool is_wanted, is_fetched, is_locked, is_present, is_written;
	bool is_signpost; /* an index has only passed through it, so it needs no validation */
	bool is_counted_as_written;
	uint8_t granted; /* in aura, an enum txn_lock_mode */

	/* In crest, its neighbours in the queue of this worker's transactions for the lock. */
	struct txn_entry *before, *after;
	uint8_t txn_index, handovers;
	bool is_queued, is_passed_on;
};

/* A key of a hashed or an ordered table that the transaction uses. */
struct txn_key {
	uint64_t key;
	uint64_t hinted_row; /* plus 1; or 0 */
	struct txn_key *next;
	uint8_t table, intent;
	bool is_pending, is_counted_as_written, has_no_slot;
};

struct txn_op;
typedef void txn_result_fn(struct uroce_txn *txn, const struct txn_op *op);

struct txn_op {
	struct txn_wire_op wire;
	uint8_t node;
	void *local; /* the bytes to read or write, or NULL for `word` */
	uint64_t word, compare, swap;
	/* Called after the round trip, unless a node was lost. May be NULL. */
	txn_result_fn *on_result;
	struct txn_entry *entry;
};

struct txn_protocol {
	enum txn_send_mode mode;
	enum uroce_txn_format format;
	/*
	 * If it is not NULL, this replaces `mode`, and chooses one for the operations in the list.
	 */
	enum txn_send_mode (*choose_mode)(const struct uroce_txn *txn);
	/* Records are locked when they are fetched for writing, and not at the commit. */
	bool locks_early;
	void (*fetch)(struct uroce_txn *txn);
	/* Commits a transaction that has written. If that aborts, the caller releases its locks. */
	void (*commit)(struct uroce_txn *txn);
	/* If they are NULL, these are uroce_txn_confirm_reads() and uroce_txn_unlock(). */
	void (*commit_reads)(struct uroce_txn *txn);
	void (*release)(struct uroce_txn *txn);
};

extern const struct txn_protocol uroce_txn_farm, uroce_txn_ford, uroce_txn_fasst, uroce_txn_hybrid,
	uroce_txn_motor, uroce_txn_snapshot, uroce_txn_crest, uroce_txn_aura;

/* The whole structure is in registered memory, so any part of it can be an operation's buffer. */
struct uroce_txn {
	struct uroce_txn_worker *worker;
	/* NULL while the structure is free. */
	const struct txn_protocol *protocol;
	uint32_t index; /* of its log slot, among the worker's */
	uint64_t id, next_id, ids_left;
	struct uroce_failure failure; /* the first error, which has aborted it */
	/* What starts as zeros in each transaction. */
	struct txn_progress {
		uint64_t session; /* 0 until it first needs the nodes */
		uint32_t entries, wanted, keys, pending_keys, image_bytes, log_bytes;
		uint32_t records, read_bytes, write_bytes; /* as the program's limits count them */
		bool has_waited;			   /* for a lock */
		bool holds_locks;
		bool is_in_doubt; /* a commit record has been sent */
		bool was_recovered_as_committed;
		bool has_snapshot, has_left_snapshot; /* motor */
		bool is_committing, has_committed;    /* crest */
		bool can_be_routed;		      /* aura */
		uint8_t route;			      /* the owner to run it, plus 1 */
	} now;
	/* So does this. It is apart because zeroing both at once takes a slow string instruction.
	 */
	struct txn_extras {
		uint8_t skipped_cells[UROCE_TXN_MAX_TABLES];
		/* motor */
		uint64_t time; /* of its snapshot */
		/* crest. The masks have a bit for each of the worker's transactions. */
		uint32_t follows, givers, queued;
		/* aura */
		uint64_t plan;	 /* 0 until it is under one */
		uint32_t owners; /* a bit for each that it has asked for locks */
	} more;

	/* What the current round trip waits for: one-sided operations, or this many RPCs. */
	struct conn_batch batch;
	unsigned int awaited;
	bool used_rpc; /* in the last round trip */
	/* `op_nodes` has a bit for each node in the list */
	uint32_t op_count, op_nodes;
	uint32_t logged_nodes; /* a bit for each node that gets log entries */
	struct txn_call {
		struct uroce_txn *txn;
		uint32_t node;
	} calls[UROCE_TXN_MAX_NODES];
	struct txn_entry *buckets[TXN_BUCKETS];
	struct txn_key *key_buckets[TXN_BUCKETS];
	struct txn_entry *wanted[TXN_MAX_ENTRIES];
	struct txn_key *pending_keys[UROCE_TXN_MAX_RECORDS];
	struct txn_entry entries[TXN_MAX_ENTRIES];
	struct txn_key keys[UROCE_TXN_MAX_RECORDS];
	struct txn_op ops[TXN_MAX_OPS];
	_Alignas(UROCE_CACHE_LINE) uint8_t images[TXN_MAX_IMAGE_BYTES];
	uint8_t log[UROCE_TXN_MAX_REPLICAS * TXN_LOG_SLOT];
};

#define FOR_EACH_ENTRY(entry, txn) \
	for (struct txn_entry * (entry) = (txn)->entries; \
	     (entry) < (txn)->entries + (txn)->now.entries; (entry)++)

#define FOR_EACH_WANTED(entry, txn) \
	for (struct txn_entry **at_ = (txn)->wanted, *(entry); \
	     at_ < (txn)->wanted + (txn)->now.wanted && ((entry) = *at_, true); at_++)

static inline struct uroce_txn *
txn_at(const struct uroce_txn_worker *worker, uint32_t index)
{
	return (struct uroce_txn *)(void *)worker->memory.bytes + index;
}

static inline const struct txn_array *
txn_array_of(const struct uroce_txn *txn, const struct txn_entry *entry)
{
	return &txn->worker->layout.arrays[entry->array];
}

/* One number for a record. */
static inline uint64_t
txn_record_id(uint32_t array, uint64_t row)
{
	return row + ((uint64_t)array << 48);
}

static inline uint64_t
txn_hash(uint64_t id)
{
	return id * UINT64_C(0x9e3779b97f4a7c15) >> 48;
}

static inline uint64_t
txn_id_of(const struct txn_entry *entry)
{
	return txn_record_id(entry->array, entry->row);
}

static inline bool
txn_is_active(const struct uroce_txn *txn)
{
	return txn->failure.error == 0;
}

/* Whether its session has ended. The nodes then recover it, and it must send nothing more. */
static inline bool
txn_is_cut_off(const struct uroce_txn *txn)
{
	return txn->worker->lost.error != 0 || txn->now.session != txn->worker->session;
}

/* Aborts the transaction with the thread's latest reason, unless it has aborted already. */
static inline void
txn_set_aborted(struct uroce_txn *txn, int error)
{
	if (txn_is_active(txn))
		uroce_failure_keep(&txn->failure, error);
}

/* Conflicts are common, so their reasons are copied and not formatted. */
static inline void
txn_conflict(struct uroce_txn *txn, const char *reason)
{
	if (txn_is_active(txn)) {
		txn->failure.error = EAGAIN;
		memcpy(txn->failure.reason, reason, strlen(reason) + 1);
	}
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

/* txn.c. Takes a free one of the worker's transactions from `first` to before `end`, or fails. */
struct uroce_txn *uroce_txn_begin_among(struct uroce_txn_worker *worker,
					enum uroce_txn_protocol protocol, uint32_t first,
					uint32_t end);
/* Runs the worker's procedure, ends the transaction, and returns as uroce_txn_call() does. */
int uroce_txn_run_procedure(struct uroce_txn *txn, void *data, uint32_t len);

/* round_trip.c. These three return whether the transaction is still active. */
/* Does nothing if the list is empty. */
bool uroce_txn_round_trip(struct uroce_txn *txn);
/* Before any operation is added. It waits while the worker is between two sessions. */
bool uroce_txn_enter_session(struct uroce_txn *txn);
/* If the transaction is cut off, waits until its fate is known, and aborts it. */
bool uroce_txn_check_session(struct uroce_txn *txn);

/* Returns NULL if the transaction has not used that record. */
static inline struct txn_entry *
txn_find_record(const struct uroce_txn *txn, uint32_t array, uint64_t row)
{
	struct txn_entry *entry = txn->buckets[txn_hash(txn_record_id(array, row)) % TXN_BUCKETS];

	while (entry != NULL && (entry->row != row || entry->array != array))
		entry = entry->next;
	return entry;
}

/* records.c */
/* Adds a record to the set and, unless it is ready for that intent, to the wanted ones. NULL:
 * aborted. */
struct txn_entry *uroce_txn_want_record(struct uroce_txn *txn, uint32_t array, uint64_t row,
					enum uroce_txn_intent intent);
/* Before a ready record's `value` is changed. Returns false if that has aborted the transaction. */
bool uroce_txn_change_record(struct uroce_txn *txn, struct txn_entry *entry, bool is_present);

/* phases.c */
struct txn_op *uroce_txn_add_word_op(struct uroce_txn *txn, struct txn_entry *entry,
				     enum txn_op_kind kind);
/* The READs of adjacent records become one, and `on_result` gets the first entry of those. */
void uroce_txn_add_read_with(struct uroce_txn *txn, struct txn_entry *entry,
			     txn_result_fn *on_result);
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

/* The lock word that the record will have after the commit. */
static inline uint64_t
txn_next_word(const struct txn_entry *entry)
{
	return !entry->is_written
		       ? entry->word
		       : ((entry->word + 1) & TXN_VERSION) | (entry->is_present ? TXN_PRESENT : 0);
}

/* ford.c. The round trips that several protocols share. */
void uroce_txn_fetch_and_lock(struct uroce_txn *txn);
void uroce_txn_commit_locked(struct uroce_txn *txn);
/* Its second half: logs, together with whatever is in the list, and then commits. */
void uroce_txn_log_and_install(struct uroce_txn *txn);
void uroce_txn_confirm_reads(struct uroce_txn *txn);
void uroce_txn_unlock(struct uroce_txn *txn);

#endif
