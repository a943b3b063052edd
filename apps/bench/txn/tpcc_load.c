/* SPDX-License-Identifier: BSD-3-Clause */

/* TPC-C's first population: clause 4.3, with its counts of items and customers scaled. */
#include <math.h>

#include "bench/txn/tpcc.h"

#define UNCONTENDED_WAREHOUSES 16
#define FIRST_PAYMENT 1000

#define VERSIONS 3

static void
set_cells(struct uroce_txn_table_options *options, uint16_t second, uint16_t third, uint16_t size)
{
	options->cell_sizes[0] = second;
	options->cell_sizes[1] = third - second;
	options->cell_sizes[2] = size - third;
}

void
tpcc_lay_out(const struct txn_sizes *sizes, struct txn_tables *made)
{
	uint64_t warehouses = sizes->warehouses != 0 ? sizes->warehouses
			      : sizes->is_contended  ? 1
						     : UNCONTENDED_WAREHOUSES;
	uint32_t items = lround(100000 * sizes->scale), customers = lround(3000 * sizes->scale);
	/* Chance gives some districts more than their share. */
	uint32_t orders = customers +
			  sizes->orders / UROCE_MIN(warehouses, sizes->terminals) / DISTRICTS + 100;
	const struct {
		uint32_t in_warehouse, size;
	} shapes[] = {
		[WAREHOUSE] = {1, sizeof(struct warehouse)},
		[WAREHOUSE_YTD] = {1, sizeof(int64_t)},
		[DISTRICT] = {DISTRICTS, sizeof(struct district)},
		[CUSTOMER] = {DISTRICTS * customers, sizeof(struct customer)},
		[HISTORY] = {DISTRICTS * orders, sizeof(struct history)},
		[ORDER] = {DISTRICTS * orders, sizeof(struct order)},
		[NEW_ORDER] = {DISTRICTS * orders, 0},
		[ORDER_LINE] = {DISTRICTS * orders * MAX_LINES, sizeof(struct order_line)},
		[STOCK] = {items, sizeof(struct stock)},
		[CUSTOMERS_BY_NAME] = {DISTRICTS * customers, 0},
		[ORDERS_BY_CUSTOMER] = {DISTRICTS * orders, 0},
	};

	for (int i = 0; i < TPCC_TABLES; i++) {
		made->options[i] = (struct uroce_txn_table_options){
			.is_ordered = shapes[i].size == 0 && i != ITEM, VERSIONS};
		made->tables[i] = (struct uroce_txn_table){
			warehouses * shapes[i].in_warehouse, shapes[i].size,
			made->options[i].is_ordered ? 1 : shapes[i].in_warehouse};
	}
	made->tables[ITEM] = (struct uroce_txn_table){items, sizeof(struct item), 1};
	set_cells(&made->options[DISTRICT], offsetof(struct district, tax),
		  offsetof(struct district, next_order), sizeof(struct district));
	set_cells(&made->options[CUSTOMER], offsetof(struct customer, discount),
		  offsetof(struct customer, data), sizeof(struct customer));
}

/* A row's contents follow from its key alone, so that making one row can look at any other. */
static struct uroce_rng
rng_of(enum tpcc_table table, uint64_t key)
{
	struct uroce_rng seed = {key * TPCC_TABLES + table};

	return (struct uroce_rng){uroce_rng_next(&seed)};
}

static uint32_t
first_new_order(const struct uroce_txn_table *tables)
{
	return rows_in_district(tables, CUSTOMER) * 7 / 10;
}

/* Customers have their first orders in reverse, so this also gives a customer's order. */
static uint32_t
customer_of_order(const struct uroce_txn_table *tables, uint32_t order)
{
	return rows_in_district(tables, CUSTOMER) - 1 - order;
}

static struct order
order_at(const struct uroce_txn_table *tables, uint64_t key)
{
	struct uroce_rng rng = rng_of(ORDER, key);
	uint32_t number = key % rows_in_district(tables, ORDER);
	uint8_t carrier = number < first_new_order(tables) ? 1 + uroce_rng_below(&rng, 10) : 0;

	return (struct order){customer_of_order(tables, number), 1, carrier,
			      5 + uroce_rng_below(&rng, 11), true};
}

/* The first customers have every name once. */
static uint32_t
name_of(const struct uroce_txn_table *tables, uint32_t customer, struct uroce_rng *rng)
{
	return customer < names_in_district(tables)
		       ? customer
		       : non_uniform(rng, 255, names_in_district(tables));
}

static bool
fill_line(const struct uroce_txn_table *tables, uint64_t key, struct order_line *line)
{
	struct uroce_rng rng = rng_of(ORDER_LINE, key);
	struct order order = order_at(tables, key / MAX_LINES);

	*line = (struct order_line){uroce_rng_below(&rng, tables[ITEM].rows),
				    .delivery_date = order.carrier != 0,
				    key / tables[ORDER_LINE].block, 5};
	line->amount = order.carrier != 0 ? 0 : 1 + uroce_rng_below(&rng, 999999);
	return key % MAX_LINES < order.lines;
}

bool
tpcc_fill(const struct uroce_txn_table *tables, uint32_t table, uint64_t *ordered, void *value)
{
	uint64_t key = *ordered, rows = UROCE_MAX(rows_in_district(tables, table), 1),
		 row = key % rows;
	int64_t customers = rows_in_district(tables, CUSTOMER);
	struct uroce_rng rng = rng_of(table, key);
	uint32_t chance = uroce_rng_next(&rng);

	switch (table) {
	case WAREHOUSE:
		((struct warehouse *)value)->tax = chance % 2001;
		return true;
	case WAREHOUSE_YTD:
		*(int64_t *)value = DISTRICTS * customers * FIRST_PAYMENT;
		return true;
	case DISTRICT:
		*(struct district *)value =
			(struct district){customers * FIRST_PAYMENT, customers, chance % 2001,
					  .next_order = customers};
		return true;
	case CUSTOMER:
		*(struct customer *)value = (struct customer){-FIRST_PAYMENT, FIRST_PAYMENT,   1, 0,
							      chance % 5001,  chance % 10 == 0};
		return true;
	case HISTORY:
		*(struct history *)value = (struct history){
			key_in(tables, CUSTOMER, key / rows, row), FIRST_PAYMENT, 1};
		return row < (uint64_t)customers;
	case ORDER:
		*(struct order *)value = order_at(tables, key);
		return row < (uint64_t)customers;
	case NEW_ORDER:
		*ordered = ordered_key(key / rows, row);
		return row >= first_new_order(tables) && row < (uint64_t)customers;
	case ORDER_LINE:
		return row / MAX_LINES < (uint64_t)customers && fill_line(tables, key, value);
	case ITEM:
		((struct item *)value)->price = 100 + chance % 9901;
		return true;
	case STOCK:
		((struct stock *)value)->quantity = 10 + chance % 91;
		return true;
	case CUSTOMERS_BY_NAME:
		*ordered = key_by_name(tables, key / rows, name_of(tables, row, &rng), row);
		return true;
	default:
		*ordered = key_by_customer(key_in(tables, CUSTOMER, key / rows, row),
					   customer_of_order(tables, row));
		return row < (uint64_t)customers;
	}
}
