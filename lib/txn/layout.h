/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A node's memory, which all protocols share. Each table is split into one shard for each node.
 * There are three regions:
 *
 *   data   an array of records for each table and copy. Copy r on node n is of shard n - r,
 *          so copy 0 is the primary.
 *   index  for each hashed table, a word for each primary record: 0 if the record is free, and
 *          otherwise its key + 1. It is never cleared.
 *   log    the counter of transaction ids, and then a log slot for each transaction that each
 *          worker can have in flight.
 */

#ifndef UROCE_TXN_LAYOUT_H
#define UROCE_TXN_LAYOUT_H

#define XXH_INLINE_ALL
#include <stdatomic.h>
#include <xxhash.h>

#include "fabric/fabric.h"
#include "uroce_txn.h"

enum txn_region {
	TXN_DATA,
	TXN_INDEX,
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

#define TXN_LOG_START UROCE_CACHE_LINE
#define TXN_LOG_SLOT ((size_t)64 * 1024)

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

/* The definition of the tables and the nodes, as it crosses the wire. */
struct txn_catalog {
	uint64_t generation; /* random, and new for each definition */
	uint32_t node_count, replicas, table_count, zero;
	struct txn_catalog_table {
		uint64_t rows;
		uint32_t value_size, block, is_hashed, zero;
	} tables[UROCE_TXN_MAX_TABLES];
	struct {
		char address[62];
		uint16_t port;
	} nodes[UROCE_TXN_MAX_NODES];
};

/*
 * Where each table is in the regions. It follows from the catalog, so it is the same on every node.
 */
struct txn_layout {
	struct txn_array {
		uint64_t data, index; /* offsets in those regions */
		uint64_t slots;	      /* for records, in one shard */
		uint32_t size;	      /* of a record */
	} arrays[UROCE_TXN_MAX_TABLES];
	uint64_t data_size, index_size;
};

/* Returns 0, or EINVAL with a reason. */
int uroce_txn_compute_layout(const struct txn_catalog *catalog, struct txn_layout *layout);

#endif
