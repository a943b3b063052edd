/* SPDX-License-Identifier: BSD-3-Clause */

/* Comparing the backups with their primaries. */
#include "txn/txn.h"

/* Each copy is read into `images` in pieces of this size. */
#define PIECE ((size_t)64 * 1024)

static void
compare_piece(struct uroce_txn *txn, const struct txn_array *array, struct txn_shard shard,
	      uint64_t at)
{
	uint32_t len = UROCE_MIN(array->slots * array->size - at, PIECE), count = 0;

	for (; count < shard.count &&
	       txn->worker->config.members[shard.nodes[count]].state == TXN_LIVE;
	     count++)
		txn_add_op(txn, shard.nodes[count], TXN_READ, TXN_DATA,
			   txn_offset_of(array, shard.copies[count], 0) + at, len)
			->local = txn->images + count * PIECE;
	for (uint32_t copy = 1; uroce_txn_round_trip(txn) && copy < count; copy++)
		if (memcmp(txn->images, txn->images + copy * PIECE, len) != 0)
			txn_set_aborted(
				txn,
				uroce_fail(EIO, "backup %u of table %u on node %u differs from it",
					   copy, array->table, shard.nodes[0]));
}

int
uroce_txn_check_replicas(struct uroce_txn_worker *worker)
{
	struct uroce_txn *txn = uroce_txn_begin(worker, UROCE_TXN_FORD);
	const struct txn_layout *layout = &worker->layout;

	if (txn == NULL)
		return errno;
	uroce_txn_enter_session(txn);
	for (const struct txn_array *array = layout->arrays;
	     worker->catalog.replicas > 1 && array < layout->arrays + layout->array_count; array++)
		for (uint32_t shard = 0; shard < worker->catalog.node_count; shard++)
			for (uint64_t at = 0; at < array->slots * array->size && txn_is_active(txn);
			     at += PIECE)
				compare_piece(txn, array, worker->shards[shard], at);
	uroce_txn_abort(txn);
	return uroce_failure_raise(&txn->failure);
}
