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
	NEW_ORDER, /* ordered */
	ORDER_LINE,
	ITEM,
	STOCK,
	/* Two more ordered tables, which have keys and no values. */
	CUSTOMERS_BY_NAME,
	ORDERS_BY_CUSTOMER,
	TPCC_TABLES
};

struct warehouse {
	uint32_t tax; /* in hundredths of a per cent, like a discount */
	char address[81];
};

/* The cells of a district, and of a customer. Each is the members that are used together. */
enum {
	PAYMENTS = 1 << 0,
	CONSTANTS = 1 << 1,
	NEXT_ORDER = 1 << 2,   /* of a district */
	CREDIT_NOTES = 1 << 2, /* of a customer */
};

struct district {
	int64_t ytd;
	uint32_t next_history;
	uint32_t tax;
	char address[81];
	uint32_t next_order;
};

struct customer {
	int64_t balance, ytd_payment;
	uint32_t payments, deliveries;
	uint32_t discount;
	bool has_bad_credit;
	char address[134];
	char data[500];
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

/* A key of an ordered table. Those with the same `prefix` are together. */
static inline uint64_t
ordered_key(uint64_t prefix, uint32_t suffix)
{
	return prefix << 32 | suffix;
}

/* The last names in a district. */
static inline uint32_t
names_in_district(const struct uroce_txn_table *tables)
{
	return UROCE_MAX(rows_in_district(tables, CUSTOMER) / 3, 1u);
}

static inline uint64_t
key_by_name(const struct uroce_txn_table *tables, uint64_t district, uint32_t name,
	    uint32_t customer)
{
	return ordered_key(district * names_in_district(tables) + name, customer);
}

/* A customer's latest order comes first. */
static inline uint64_t
key_by_customer(uint64_t customer_key, uint32_t order)
{
	return ordered_key(customer_key, ~order);
}

/* NURand of clause 2.1.6, from 0 to `count` - 1. `mask` is the clause's A. */
static inline uint32_t
non_uniform(struct uroce_rng *rng, uint32_t mask, uint32_t count)
{
	uint64_t some = uroce_rng_below(rng, mask + 1);

	return ((some | uroce_rng_below(rng, count)) + mask / 3) % count;
}

void tpcc_lay_out(const struct txn_sizes *sizes, struct txn_tables *made);
bool tpcc_fill(const struct uroce_txn_table *tables, uint32_t table, uint64_t *key, void *value);
void tpcc_check(struct audit *audit);

#endif
