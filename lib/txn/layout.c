/* SPDX-License-Identifier: BSD-3-Clause */

#include "txn/layout.h"

#include <inttypes.h>

#define MAX_ROWS (UINT64_C(1) << 40)

static int
check(const struct txn_catalog *catalog)
{
	if (catalog->node_count < 1 || catalog->node_count > UROCE_TXN_MAX_NODES)
		return uroce_fail(EINVAL, "there are 1 to %d nodes, not %u", UROCE_TXN_MAX_NODES,
				  catalog->node_count);
	if (catalog->replicas < 1 ||
	    catalog->replicas > UROCE_MIN(UROCE_TXN_MAX_REPLICAS, catalog->node_count))
		return uroce_fail(EINVAL,
				  "there are 1 to %d replicas, and a node for each; not %u on %u",
				  UROCE_TXN_MAX_REPLICAS, catalog->replicas, catalog->node_count);
	if (catalog->table_count < 1 || catalog->table_count > UROCE_TXN_MAX_TABLES)
		return uroce_fail(EINVAL, "there are 1 to %d tables, not %u", UROCE_TXN_MAX_TABLES,
				  catalog->table_count);
	for (uint32_t i = 0; i < catalog->table_count; i++) {
		const struct txn_catalog_table *table = &catalog->tables[i];

		if (table->rows < 1 || table->rows > MAX_ROWS || table->block < 1 ||
		    table->value_size > UROCE_TXN_MAX_VALUE)
			return uroce_fail(EINVAL,
					  "table %u has %" PRIu64
					  " rows of %u bytes: the limits are 1 "
					  "to 2^40 rows, of %d",
					  i, table->rows, table->value_size, UROCE_TXN_MAX_VALUE);
		if (table->is_hashed && table->block != 1)
			return uroce_fail(EINVAL, "table %u is hashed, and so has no blocks", i);
	}
	return 0;
}

static uint64_t
divide_up(uint64_t a, uint64_t b)
{
	return (a + b - 1) / b;
}

int
uroce_txn_compute_layout(const struct txn_catalog *catalog, struct txn_layout *layout)
{
	if (check(catalog) != 0)
		return EINVAL;
	*layout = (struct txn_layout){.index_size = UROCE_CACHE_LINE};
	for (uint32_t i = 0; i < catalog->table_count; i++) {
		const struct txn_catalog_table *table = &catalog->tables[i];
		struct txn_array *array = &layout->arrays[i];

		array->size = uroce_align_up(
			sizeof(struct txn_record) + table->value_size + TXN_WORD, UROCE_CACHE_LINE);
		/*
		 * Half as many slots again keep probes short, and allow for shards of uneven size.
		 */
		array->slots = table->is_hashed
				       ? divide_up(table->rows, catalog->node_count) * 3 / 2 + 32
				       : divide_up(divide_up(table->rows, table->block),
						   catalog->node_count) *
						 table->block;
		array->data = layout->data_size;
		array->index = layout->index_size;
		layout->data_size += array->slots * array->size * catalog->replicas;
		layout->index_size += table->is_hashed ? array->slots * TXN_WORD : 0;
	}
	return 0;
}
