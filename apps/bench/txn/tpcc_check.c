/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * TPC-C's consistency conditions, clause 3.3.2. The eleventh holds only until the first Delivery.
 */
#include "bench/txn/tpcc.h"

/* How far past a district's last row to search for rows that should not exist. */
#define BEYOND 32

#define REQUIRE(checker, number, holds) \
	audit_require((checker)->audit, holds, "TPC-C's condition " #number " does not hold")

struct order_summary {
	struct order order;
	bool is_there, is_new;
	uint8_t lines;
};

struct customer_summary {
	int64_t delivered, paid;
};

struct checker {
	struct audit *audit;
	struct customer_summary *customers; /* by key */
	/* The rest is about the district that is being checked. */
	uint64_t at;
	struct district district;
	struct order_summary *orders;
	int64_t history_amount;
};

static struct order_summary *
summary_of(const struct checker *checker, uint64_t key)
{
	return &checker->orders[key % rows_in_district(checker->audit->tables, ORDER)];
}

static struct customer_summary *
customer_at(const struct checker *checker, uint64_t key)
{
	/* A key that is out of range gets the spare entry at the end. */
	return &checker->customers[UROCE_MIN(key, checker->audit->tables[CUSTOMER].rows)];
}

static void
take_district(void *checker, uint64_t key, const void *value)
{
	((struct checker *)checker)->district = *(const struct district *)value;
}

static void
take_ytd(void *ytd, uint64_t key, const void *value)
{
	*(int64_t *)ytd = *(const int64_t *)value;
}

static void
take_order(void *checker, uint64_t key, const void *value)
{
	*summary_of(checker, key) = (struct order_summary){*(const struct order *)value, true};
}

static void
take_new_order(void *checker, uint64_t key, const void *value)
{
	((struct checker *)checker)->orders[(uint32_t)key].is_new = true;
}

static void
take_line(void *arg, uint64_t key, const void *value)
{
	const struct order_line *line = value;
	struct checker *checker = arg;
	struct order_summary *summary = summary_of(checker, key / MAX_LINES);

	summary->lines++;
	REQUIRE(checker, 4, summary->is_there);
	REQUIRE(checker, 7, (line->delivery_date == 0) == (summary->order.carrier == 0));
	if (line->delivery_date != 0)
		customer_at(checker, key_in(checker->audit->tables, CUSTOMER, checker->at,
					    summary->order.customer))
			->delivered += line->amount;
}

static void
take_history(void *arg, uint64_t key, const void *value)
{
	const struct history *history = value;
	struct checker *checker = arg;

	checker->history_amount += history->amount;
	customer_at(checker, history->customer)->paid += history->amount;
}

static void
take_customer(void *checker, uint64_t key, const void *value)
{
	const struct customer_summary *summary = customer_at(checker, key);
	const struct customer *customer = value;

	REQUIRE((struct checker *)checker, 10,
		customer->balance == summary->delivered - summary->paid);
	REQUIRE((struct checker *)checker, 12,
		customer->balance + customer->ytd_payment == summary->delivered);
}

static void
check_district(struct checker *checker)
{
	struct audit *audit = checker->audit;
	uint64_t room = rows_in_district(audit->tables, ORDER), first = checker->at * room, count;

	audit_rows(audit, DISTRICT, checker->at, 1, take_district, checker);
	count = UROCE_MIN((uint64_t)checker->district.next_order + BEYOND, room);
	memset(checker->orders, 0, count * sizeof(*checker->orders));
	audit_rows(audit, ORDER, first, count, take_order, checker);
	audit_rows(audit, NEW_ORDER, ordered_key(checker->at, 0), count, take_new_order, checker);
	audit_rows(audit, ORDER_LINE, first * MAX_LINES, count * MAX_LINES, take_line, checker);
	for (uint64_t i = 0; i < count; i++) {
		const struct order_summary *summary = &checker->orders[i];

		REQUIRE(checker, 2, summary->is_there == (i < checker->district.next_order));
		REQUIRE(checker, 3,
			i == 0 || !summary[-1].is_new || summary->is_new || !summary->is_there);
		REQUIRE(checker, 5,
			summary->is_new == (summary->is_there && summary->order.carrier == 0));
		REQUIRE(checker, 6, summary->lines == summary->order.lines);
	}
	checker->history_amount = 0;
	audit_rows(audit, HISTORY, first,
		   UROCE_MIN((uint64_t)checker->district.next_history + BEYOND, room), take_history,
		   checker);
	REQUIRE(checker, 9, checker->district.ytd == checker->history_amount);
}

/* The eighth condition follows from the first and the ninth. */
static void
check_warehouse(struct checker *checker, uint64_t warehouse)
{
	int64_t ytd = 0, of_districts = 0;

	audit_rows(checker->audit, WAREHOUSE_YTD, warehouse, 1, take_ytd, &ytd);
	for (int i = 0; i < DISTRICTS; i++) {
		checker->at = warehouse * DISTRICTS + i;
		check_district(checker);
		of_districts += checker->district.ytd;
	}
	REQUIRE(checker, 1, ytd == of_districts);
	checker->audit->sum += ytd;
}

void
tpcc_check(struct audit *audit)
{
	const struct uroce_txn_table *tables = audit->tables;
	struct checker checker = {
		audit, calloc(tables[CUSTOMER].rows + 1, sizeof(*checker.customers)),
		.orders = calloc(rows_in_district(tables, ORDER), sizeof(*checker.orders))};

	if (checker.customers == NULL || checker.orders == NULL) {
		uroce_failure_keep(&audit->failure, uroce_fail(ENOMEM, "no memory for the check"));
	} else {
		for (uint64_t i = 0; i < tables[WAREHOUSE].rows; i++)
			check_warehouse(&checker, i);
		audit_rows(audit, CUSTOMER, 0, tables[CUSTOMER].rows, take_customer, &checker);
	}
	free(checker.customers);
	free(checker.orders);
}
