/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A node's memory, which all protocols share. There are two regions:
 *
 *   data   arrays of records. Each is split into one shard for each node, and each shard has
 *          `replicas` copies. Copy r on node n is of shard n - r. config.h says which is the
 * primary. log    a counter, and then a log slot for each transaction that each worker can have in
 * flight.
 *
 * Locks, logs, recovery and replication know only records. A table is one array or several: one for
 * each cell of its rows; one of slots and one of buckets, if it is hashed; or one of a tree's
 * nodes.
 */

#ifndef UROCE_TXN_LAYOUT_H
#define UROCE_TXN_LAYOUT_H

#define XXH_INLINE_ALL
#include <stdatomic.h>
#include <xxhash.h>

#include "fabric/fabric.h"
#include "uroce_txn.h"

#define TXN_MAX_ARRAYS (UROCE_TXN_MAX_TABLES * UROCE_TXN_MAX_CELLS)

enum txn_region {
	TXN_DATA,
	TXN_LOG,
	TXN_REGIONS
};

/*
 * A record fills whole cache lines: this header, the value, and at the very end the lock word. One
 * WRITE can then replace a record and unlock it, because the last byte of a message is placed last,
 * and TXN_LOCKED is in that byte.
 */
struct txn_record {
	uint64_t checksum; /* of the rest, with the lock word unlocked */
	uint64_t key;
	uint8_t value[];
};

/* In UROCE_TXN_VERSIONED a record's value is several of these, with the newest first. */
struct txn_version {
	uint64_t stamp; /* its commit time, shifted left; and in the low bit, whether it is present
			 */
	uint8_t value[];
};

/* The lock word, from the top bit down: locked, present, the owner, and the version. */
#define TXN_WORD sizeof(uint64_t)
#define TXN_LOCKED (UINT64_C(1) << 63)
#define TXN_PRESENT (UINT64_C(1) << 62)
#define TXN_WORKER_SLOT_SHIFT 52 /* 10 bits: the slot of the worker that has the lock */
#define TXN_EPOCH_SHIFT 44	 /* 8 bits: that worker's epoch */
#define TXN_VERSION ((UINT64_C(1) << TXN_EPOCH_SHIFT) - 1)
#define TXN_OWNER (~(TXN_PRESENT | TXN_VERSION)) /* all zeros in an unlocked word */

static inline uint64_t
txn_lock_owner(uint32_t worker_slot, uint64_t epoch)
{
	return TXN_LOCKED | (uint64_t)worker_slot << TXN_WORKER_SLOT_SHIFT |
	       (epoch & UINT8_MAX) << TXN_EPOCH_SHIFT;
}

static inline uint64_t *
txn_word_of(void *record, uint32_t size)
{
	return (uint64_t *)record + size / TXN_WORD - 1;
}

static inline uint64_t
txn_checksum(const struct txn_record *record, uint32_t size, uint64_t word)
{
	return XXH3_64bits_withSeed(&record->key, size - 2 * TXN_WORD, word);
}

/* Whether a copy of a record is of one moment. One that has never been written has no checksum. */
static inline bool
txn_is_whole(const struct txn_record *record, uint32_t size, uint64_t word)
{
	return (word & TXN_VERSION) == 0 ||
	       record->checksum == txn_checksum(record, size, word & ~TXN_OWNER);
}

/*
 * A log slot holds a transaction's entries for this node, and ends with this tail.
 *
 * The worker writes the commit record only once every node has its entries, and before it changes
 * any record. So a transaction has committed if and only if some node has its commit record. If
 * only one node is written to, a single WRITE can carry the entries, the tail and the commit
 * record.
 */
struct txn_log_tail {
	uint64_t len; /* of the entries, which end where the tail starts */
	/* Of the entries. The next transaction's may have overwritten only some of them. */
	uint64_t checksum;
	uint64_t id;
	uint64_t commit_record; /* equal to `id` once the transaction has committed */
};

/*
 * The leader's counter gives transaction ids and commit times. Each configuration starts it at its
 * own number shifted by this much, so it never goes back, whichever node is lost.
 */
#define TXN_COUNTER_SHIFT 44
#define TXN_LOG_START UROCE_CACHE_LINE
/* Indexes and old versions may take this much of the log, besides UROCE_TXN_MAX_WRITE_BYTES. */
#define TXN_MAX_INDEX_BYTES (96 * 1024)
#define TXN_LOG_SLOT ((size_t)160 * 1024)

/* The record's new contents follow this header. */
struct txn_log_entry {
	uint64_t offset;
	uint32_t size;
	uint32_t is_backup;
};

static inline uint64_t
txn_log_tail_at(uint32_t worker_slot, uint32_t index)
{
	return TXN_LOG_START +
	       ((uint64_t)worker_slot * UROCE_TXN_MAX_INFLIGHT + index + 1) * TXN_LOG_SLOT -
	       sizeof(struct txn_log_tail);
}

struct txn_address {
	char address[62];
	uint16_t port;
};

/* The definition of the tables and the nodes, as it crosses the wire. */
struct txn_catalog {
	uint64_t generation; /* random, and new for each definition */
	uint32_t node_count, replicas, table_count, spare_count;
	struct txn_catalog_table {
		uint64_t rows;
		uint32_t value_size, block, is_hashed, is_ordered, format, versions;
		uint16_t cell_sizes[UROCE_TXN_MAX_CELLS];
	} tables[UROCE_TXN_MAX_TABLES];
	struct txn_address nodes[UROCE_TXN_MAX_NODES], spares[UROCE_TXN_MAX_SPARES];
};

/* The value of a hashed table's bucket. Slot i of bucket b is row 4 b + i of the other array. */
#define TXN_BUCKET_SLOTS 4
struct txn_bucket {
	uint64_t keys[TXN_BUCKET_SLOTS]; /* each plus 1; or 0 if the slot has never been used */
	uint64_t reach; /* no key that hashes here has been put further on than so many buckets */
};

/* The size of a tree's inner nodes, and the least for its leaves. */
#define TXN_TREE_NODE_SIZE (512 - sizeof(struct txn_record) - TXN_WORD)

/* The value of a tree's node. An item is a key, and then a value or the row of a child. */
struct txn_tree_node {
	uint32_t level; /* 0 for a leaf */
	uint32_t count;
	uint64_t low, high; /* the fence keys: the least and the greatest that belong below it */
	uint8_t items[];
};

/* Where each array is. It follows from the catalog, so it is the same on every node. */
struct txn_layout {
	struct txn_array {
		uint64_t data; /* its offset in that region */
		uint64_t rows;
		uint64_t slots;	     /* for records, in one shard */
		uint32_t block;	     /* so many consecutive rows are in one shard */
		uint32_t size;	     /* of a record */
		uint32_t value_size; /* of one version */
		uint32_t value_at;   /* of a cell, within the table's value */
		uint32_t versions;
		uint8_t table;
		bool is_index;	/* its records count towards no limit that a program is told of */
		bool keeps_key; /* a record's `key` is that of a hashed table, and not its row */
	} arrays[TXN_MAX_ARRAYS];
	uint32_t array_count;
	uint8_t first_arrays[UROCE_TXN_MAX_TABLES + 1];
	uint64_t data_size;
};

static inline uint64_t
txn_offset_of(const struct txn_array *array, uint32_t copy, uint64_t slot)
{
	return array->data + (copy * array->slots + slot) * array->size;
}

static inline uint32_t
txn_version_size(const struct txn_array *array)
{
	return sizeof(struct txn_version) + uroce_align_up(array->value_size, TXN_WORD);
}

/* Returns 0, or EINVAL with a reason. */
int uroce_txn_compute_layout(const struct txn_catalog *catalog, struct txn_layout *layout);

#endif
