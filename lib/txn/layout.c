/* SPDX-License-Identifier: BSD-3-Clause */

#include "txn/layout.h"

#include <inttypes.h>

#define MAX_ROWS (UINT64_C(1) << 40)
#define BUCKETS_IN_BLOCK 16
#define MIN_LEAF_ITEMS 8 /* half as many in a table with versions */
#define HALF_FAN_OUT 14
#define MIN_TREE_NODES 256
/* Leaves are at least about a quarter full, and a new node is looked for at random. */
#define TREE_SPARE_FACTOR 6

static uint32_t
count_cells(const struct txn_catalog_table *table, uint32_t *bytes)
{
	uint32_t count = 0;

	for (*bytes = 0; count < UROCE_TXN_MAX_CELLS && table->cell_sizes[count] != 0; count++)
		*bytes += table->cell_sizes[count];
	return count;
}

static int
check_table(const struct txn_catalog_table *table, uint32_t i)
{
	uint32_t cell_bytes, cells = count_cells(table, &cell_bytes);

	if (table->rows < 1 || table->rows > MAX_ROWS || table->block < 1 ||
	    table->value_size > UROCE_TXN_MAX_VALUE)
		return uroce_fail(EINVAL,
				  "table %u has %" PRIu64 " rows of %u bytes: the limits are 1 "
				  "to 2^40 rows, of %d",
				  i, table->rows, table->value_size, UROCE_TXN_MAX_VALUE);
	if ((table->is_hashed || table->is_ordered) && table->block != 1)
		return uroce_fail(EINVAL, "table %u is hashed or ordered, and so has no blocks", i);
	if (table->is_ordered &&
	    (table->is_hashed || table->value_size > UROCE_TXN_MAX_ORDERED_VALUE))
		return uroce_fail(EINVAL,
				  "table %u is ordered, so it is not hashed, and has values of up "
				  "to %d bytes",
				  i, UROCE_TXN_MAX_ORDERED_VALUE);
	if (table->format > UROCE_TXN_OWNED)
		return uroce_fail(EINVAL, "table %u has the unknown format %u", i, table->format);
	if (table->format == UROCE_TXN_VERSIONED
		    ? table->versions < 2 || table->versions > UROCE_TXN_MAX_VERSIONS
		    : table->versions != 0)
		return uroce_fail(
			EINVAL,
			"table %u has %u versions: only a versioned table has any, and 2 to %d", i,
			table->versions, UROCE_TXN_MAX_VERSIONS);
	if (cells != 0 &&
	    (table->format != UROCE_TXN_CELLS || table->is_hashed || table->is_ordered))
		return uroce_fail(EINVAL,
				  "table %u has cells, so it must be an array in their format", i);
	if (cells != 0 && cell_bytes != table->value_size)
		return uroce_fail(EINVAL,
				  "the cells of table %u add up to %u bytes, and its value has %u",
				  i, cell_bytes, table->value_size);
	return 0;
}

static int
check(const struct txn_catalog *catalog)
{
	if (catalog->node_count < 1 || catalog->node_count > UROCE_TXN_MAX_NODES)
		return uroce_fail(EINVAL, "there are 1 to %d nodes, not %u", UROCE_TXN_MAX_NODES,
				  catalog->node_count);
	if (catalog->spare_count > UROCE_TXN_MAX_SPARES)
		return uroce_fail(EINVAL, "there are up to %d spares, not %u", UROCE_TXN_MAX_SPARES,
				  catalog->spare_count);
	if (catalog->replicas < 1 ||
	    catalog->replicas > UROCE_MIN(UROCE_TXN_MAX_REPLICAS, catalog->node_count))
		return uroce_fail(EINVAL,
				  "there are 1 to %d replicas, and a node for each; not %u on %u",
				  UROCE_TXN_MAX_REPLICAS, catalog->replicas, catalog->node_count);
	if (catalog->table_count < 1 || catalog->table_count > UROCE_TXN_MAX_TABLES)
		return uroce_fail(EINVAL, "there are 1 to %d tables, not %u", UROCE_TXN_MAX_TABLES,
				  catalog->table_count);
	for (uint32_t i = 0; i < catalog->table_count; i++)
		if (check_table(&catalog->tables[i], i) != 0)
			return EINVAL;
	return 0;
}

static uint64_t
divide_up(uint64_t a, uint64_t b)
{
	return (a + b - 1) / b;
}

/* `array` has its rows, block, value and flags. */
static void
add_array(const struct txn_catalog *catalog, uint32_t table, struct txn_array array,
	  struct txn_layout *layout)
{
	uint32_t versions = catalog->tables[table].versions;

	array.table = table;
	array.versions = UROCE_MAX(versions, 1);
	array.size = uroce_align_up(
		sizeof(struct txn_record) + TXN_WORD +
			(versions != 0 ? versions * txn_version_size(&array) : array.value_size),
		UROCE_CACHE_LINE);
	array.slots =
		divide_up(divide_up(array.rows, array.block), catalog->node_count) * array.block;
	array.data = layout->data_size;
	layout->data_size += array.slots * array.size * catalog->replicas;
	layout->arrays[layout->array_count++] = array;
}

static void
add_table(const struct txn_catalog *catalog, uint32_t number, struct txn_layout *layout)
{
	const struct txn_catalog_table *table = &catalog->tables[number];
	struct txn_array array = {
		.rows = table->rows, .block = table->block, .value_size = table->value_size};
	uint32_t cells = count_cells(table, &(uint32_t){0});

	if (table->is_ordered) {
		uint32_t item = TXN_WORD + uroce_align_up(table->value_size, TXN_WORD);

		array.value_size =
			UROCE_MAX(TXN_TREE_NODE_SIZE,
				  sizeof(struct txn_tree_node) +
					  MIN_LEAF_ITEMS / (table->versions != 0 ? 2 : 1) * item);
		array.rows = MIN_TREE_NODES +
			     TREE_SPARE_FACTOR * table->rows /
				     ((array.value_size - sizeof(struct txn_tree_node)) / item);
		array.is_index = true;
	} else if (table->is_hashed) {
		/* Twice as many slots as keys keep the probes short. */
		array.block = BUCKETS_IN_BLOCK * TXN_BUCKET_SLOTS;
		array.rows = uroce_align_up(2 * table->rows, array.block);
		array.keeps_key = true;
		add_array(catalog, number, array, layout);
		array = (struct txn_array){.rows = array.rows / TXN_BUCKET_SLOTS,
					   .block = BUCKETS_IN_BLOCK,
					   .value_size = sizeof(struct txn_bucket),
					   .is_index = true};
	}
	for (uint32_t cell = 0; cell < UROCE_MAX(cells, 1); cell++) {
		array.value_size = cells != 0 ? table->cell_sizes[cell] : array.value_size;
		add_array(catalog, number, array, layout);
		array.value_at += array.value_size;
	}
}

/* One insert may split a node on every level, and add a root. That has to fit in a transaction. */
static int
check_tree(const struct txn_array *array)
{
	size_t written = 3;

	for (uint64_t nodes = array->rows; nodes > 1; nodes /= HALF_FAN_OUT)
		written += 2;
	if (written * (array->size + sizeof(struct txn_log_entry)) <=
	    UROCE_TXN_MAX_WRITE_BYTES + TXN_MAX_INDEX_BYTES)
		return 0;
	return uroce_fail(EINVAL,
			  "table %u would have tree nodes of %u bytes, too large to split in one "
			  "transaction: give it fewer versions, or shorter values",
			  array->table, array->size);
}

int
uroce_txn_compute_layout(const struct txn_catalog *catalog, struct txn_layout *layout)
{
	if (check(catalog) != 0)
		return EINVAL;
	*layout = (struct txn_layout){0};
	for (uint32_t i = 0; i < catalog->table_count; i++) {
		add_table(catalog, i, layout);
		layout->first_arrays[i + 1] = layout->array_count;
		if (catalog->tables[i].is_ordered &&
		    check_tree(&layout->arrays[layout->array_count - 1]) != 0)
			return EINVAL;
	}
	return 0;
}
