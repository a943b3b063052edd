/* SPDX-License-Identifier: BSD-3-Clause */

/* TPC-C's consistency conditions, clause 3.3.2. The eleventh holds only until the first Delivery.
 */
#include "bench/txn/tpcc.h"

/* Past a district's last row, so far is searched for rows that should not be there. */
#define BEYOND 32

#define REQUIRE(books, number, holds) \
	audit_require((books)->audit, holds, "TPC-C's condition " #number " does not hold")

struct order_facts {
	struct order order;
	bool is_there, is_new;
	uint8_t lines;
};

struct customer_facts {
	int64_t delivered, paid;
};

struct books {
	struct audit *audit;
	struct customer_facts *customers; /* by key */
	/* Of the district in hand. */
	uint64_t at;
	struct district district;
	struct order_facts *orders;
	int64_t history_amount;
};

static struct order_facts *
facts_of(const struct books *books, uint64_t key)
{
	return &books->orders[key % rows_in_district(books->audit->tables, ORDER)];
}

static struct customer_facts *
customer_at(const struct books *books, uint64_t key)
{
	/* There is a spare one at the end. */
	return &books->customers[UROCE_MIN(key, books->audit->tables[CUSTOMER].rows)];
}

static void
take_district(void *books, uint64_t key, const void *value)
{
	((struct books *)books)->district = *(const struct district *)value;
}

static void
take_ytd(void *ytd, uint64_t key, const void *value)
{
	*(int64_t *)ytd = *(const int64_t *)value;
}

static void
take_order(void *books, uint64_t key, const void *value)
{
	*facts_of(books, key) = (struct order_facts){*(const struct order *)value, true};
}

static void
take_new_order(void *books, uint64_t key, const void *value)
{
	facts_of(books, key)->is_new = true;
}

static void
take_line(void *arg, uint64_t key, const void *value)
{
	const struct order_line *line = value;
	struct books *books = arg;
	struct order_facts *facts = facts_of(books, key / MOST_LINES);

	facts->lines++;
	REQUIRE(books, 4, facts->is_there);
	REQUIRE(books, 7, (line->delivery_date == 0) == (facts->order.carrier == 0));
	if (line->delivery_date != 0)
		customer_at(books, key_in(books->audit->tables, CUSTOMER, books->at,
					  facts->order.customer))
			->delivered += line->amount;
}

static void
take_history(void *arg, uint64_t key, const void *value)
{
	const struct history *history = value;
	struct books *books = arg;

	books->history_amount += history->amount;
	customer_at(books, history->customer)->paid += history->amount;
}

static void
take_customer(void *books, uint64_t key, const void *value)
{
	const struct customer_facts *facts = customer_at(books, key);
	const struct customer *customer = value;

	REQUIRE((struct books *)books, 10, customer->balance == facts->delivered - facts->paid);
	REQUIRE((struct books *)books, 12,
		customer->balance + customer->ytd_payment == facts->delivered);
}

static void
check_district(struct books *books)
{
	struct audit *audit = books->audit;
	uint64_t room = rows_in_district(audit->tables, ORDER), first = books->at * room, count;

	audit_rows(audit, DISTRICT, books->at, 1, take_district, books);
	count = UROCE_MIN((uint64_t)books->district.next_order + BEYOND, room);
	memset(books->orders, 0, count * sizeof(*books->orders));
	audit_rows(audit, ORDER, first, count, take_order, books);
	audit_rows(audit, NEW_ORDER, first, count, take_new_order, books);
	audit_rows(audit, ORDER_LINE, first * MOST_LINES, count * MOST_LINES, take_line, books);
	for (uint64_t i = 0; i < count; i++) {
		const struct order_facts *facts = &books->orders[i];

		REQUIRE(books, 2, facts->is_there == (i < books->district.next_order));
		REQUIRE(books, 3, i == 0 || !facts[-1].is_new || facts->is_new || !facts->is_there);
		REQUIRE(books, 5, facts->is_new == (facts->is_there && facts->order.carrier == 0));
		REQUIRE(books, 6, facts->lines == facts->order.lines);
	}
	books->history_amount = 0;
	audit_rows(audit, HISTORY, first,
		   UROCE_MIN((uint64_t)books->district.next_history + BEYOND, room), take_history,
		   books);
	REQUIRE(books, 9, books->district.ytd == books->history_amount);
}

/* The eighth condition follows from the first and the ninth. */
static void
check_warehouse(struct books *books, uint64_t warehouse)
{
	int64_t ytd = 0, of_districts = 0;

	audit_rows(books->audit, WAREHOUSE_YTD, warehouse, 1, take_ytd, &ytd);
	for (int i = 0; i < DISTRICTS; i++) {
		books->at = warehouse * DISTRICTS + i;
		check_district(books);
		of_districts += books->district.ytd;
	}
	REQUIRE(books, 1, ytd == of_districts);
	books->audit->sum += ytd;
}

void
tpcc_check(struct audit *audit)
{
	const struct uroce_txn_table *tables = audit->tables;
	struct books books = {
		audit, calloc(tables[CUSTOMER].rows + 1, sizeof(*books.customers)),
		.orders = calloc(rows_in_district(tables, ORDER), sizeof(*books.orders))};

	if (books.customers == NULL || books.orders == NULL) {
		uroce_failure_keep(&audit->failure, uroce_fail(ENOMEM, "no memory for the check"));
	} else {
		for (uint64_t i = 0; i < tables[WAREHOUSE].rows; i++)
			check_warehouse(&books, i);
		audit_rows(audit, CUSTOMER, 0, tables[CUSTOMER].rows, take_customer, &books);
	}
	free(books.customers);
	free(books.orders);
}
