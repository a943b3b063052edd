/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A node's memory, which all protocols share. It is three regions:
 *
 *   data   for each table and replica, an array of records. Copy r on node n is of shard n - r.
 *   index  for each hashed table, a word for each primary record: its key + 1, set once; or 0.
 *   log    the counter of transaction ids; then a slot for each transaction of each worker.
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
 * A record is whole lines: this, the value, and at the very end the lock word. One WRITE can then
 * replace it and unlock it, since a message's last byte is placed last, and TXN_LOCKED is there.
 */
struct txn_record {
	uint64_t checksum; /* of the rest, with the word unlocked */
	uint64_t key;
	uint8_t value[];
};

#define TXN_WORD sizeof(uint64_t)
#define TXN_LOCKED (UINT64_C(1) << 63)
#define TXN_PRESENT (UINT64_C(1) << 62)
#define TXN_WORKER_SLOT_SHIFT 52 /* 10 bits: the owner of the lock */
#define TXN_EPOCH_SHIFT 44	 /* 8 bits: which of that seat's occupants */
#define TXN_VERSION ((UINT64_C(1) << TXN_EPOCH_SHIFT) - 1)
#define TXN_OWNER (~(TXN_PRESENT | TXN_VERSION)) /* all zeros unless it is locked */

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
 * A log slot holds the writes for this node, and ends with this. The mark is set to the id only
 * once every node has its writes, and before any record is written. So a transaction has committed
 * exactly if some node has its mark. On a lone node, one WRITE can carry all three.
 */
struct txn_log_tail {
	uint64_t len;	   /* of the writes just before it */
	uint64_t checksum; /* of those: the next transaction's may have replaced only some */
	uint64_t id;
	uint64_t commit_record;
};

#define TXN_LOG_START UROCE_CACHE_LINE
#define TXN_LOG_SLOT ((size_t)64 * 1024)

/* The new record follows. */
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

/* The tables and the nodes, as they cross the wire. */
struct txn_catalog {
	uint64_t generation; /* random for each definition */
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

/* What follows from a plan; the same on every node. */
struct txn_layout {
	struct txn_array {
		uint64_t data, index; /* offsets */
		uint64_t slots;	      /* of one shard */
		uint32_t size;	      /* of a record */
	} arrays[UROCE_TXN_MAX_TABLES];
	uint64_t data_size, index_size;
};

/* Returns 0, or EINVAL with a reason. */
int uroce_txn_compute_layout(const struct txn_catalog *catalog, struct txn_layout *layout);

#endif
