/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The tables of TPC-C, revision 5.11. Numbers start at 0, and money is in cents. A key counts
 * through the warehouses, then their districts, then a district's rows; so a warehouse is one
 * block, on one node. Text that no transaction looks at is there as padding.
 */

#ifndef UROCE_BENCH_TXN_TPCC_H
#define UROCE_BENCH_TXN_TPCC_H

#include "bench/txn/workload.h"

#define DISTRICTS 10
#define MAX_LINES 15
#define DISTRICT_INFO 24

enum tpcc_table {
	WAREHOUSE,
	WAREHOUSE_YTD, /* split off: Payment writes it, and New-Order reads only the rest */
	DISTRICT,
	CUSTOMER,
	HISTORY,
	ORDER,
	NEW_ORDER,
	ORDER_LINE,
	ITEM,
	STOCK,
	/* The indexes, each of a uint32_t. */
	BY_NAME,    /* the middle one of the customers with that last name */
	LAST_ORDER, /* of a customer */
	OLDEST_NEW, /* of a district */
	TPCC_TABLES
};

struct warehouse {
	uint32_t tax; /* in hundredths of a per cent, like a discount */
	char address[81];
};

struct district {
	int64_t ytd;
	uint32_t tax, next_order, next_history;
	char address[81];
};

struct customer {
	int64_t balance, ytd_payment;
	uint32_t discount, payments, deliveries;
	bool has_bad_credit;
	char address[134], data[500];
};

struct history {
	uint64_t customer; /* its key */
	uint32_t amount, date;
	char data[24];
};

struct order {
	uint32_t customer, date;
	uint8_t carrier; /* 0 until it is delivered */
	uint8_t lines;
	bool is_all_local;
};

struct order_line {
	uint32_t item, amount, delivery_date;
	uint16_t supplier, quantity;
	char district_info[DISTRICT_INFO];
};

struct item {
	uint32_t price;
	char data[78];
};

struct stock {
	uint32_t quantity, ytd, orders, remote_orders;
	char district_info[DISTRICTS][DISTRICT_INFO], data[50];
};

static inline uint64_t
rows_in_district(const struct uroce_txn_table *tables, enum tpcc_table table)
{
	return tables[table].rows / tables[DISTRICT].rows;
}

/*
 * The key of a district's row; `district` is the district's own key. If the district has no room
 * for that row, the result is a key outside the table.
 */
static inline uint64_t
key_in(const struct uroce_txn_table *tables, enum tpcc_table table, uint64_t district, uint64_t row)
{
	uint64_t rows = rows_in_district(tables, table);

	return row < rows ? district * rows + row : tables[table].rows;
}

/* NURand of clause 2.1.6, from 0 to `count` - 1. `mask` is the clause's A. */
static inline uint32_t
non_uniform(struct uroce_rng *rng, uint32_t mask, uint32_t count)
{
	uint64_t some = uroce_rng_below(rng, mask + 1);

	return ((some | uroce_rng_below(rng, count)) + mask / 3) % count;
}

void tpcc_lay_out(const struct txn_sizes *sizes, struct uroce_txn_table *tables);
bool tpcc_fill(const struct uroce_txn_table *tables, uint32_t table, uint64_t key, void *value);
void tpcc_check(struct audit *audit);

#endif
