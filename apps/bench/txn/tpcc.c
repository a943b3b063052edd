/* SPDX-License-Identifier: BSD-3-Clause */

/* TPC-C's five transactions, clauses 2.4 to 2.8, with no terminal's screens or waits. */
#include "bench/txn/tpcc.h"

#include <stdio.h>
#include <time.h>

#define RECENT_ORDERS 20
#define MAX_NAMESAKES 256

static uint32_t
home_of(const struct attempt *attempt)
{
	return attempt->terminal % attempt->tables[WAREHOUSE].rows;
}

static uint32_t
home_or_other(struct attempt *attempt, double chance_of_other)
{
	uint32_t count = attempt->tables[WAREHOUSE].rows;

	if (count == 1 || !uroce_rng_chance(&attempt->rng, chance_of_other))
		return home_of(attempt);
	return (home_of(attempt) + draw_between(attempt, 1, count - 1)) % count;
}

static uint64_t
draw_district(struct attempt *attempt, uint32_t warehouse)
{
	return (uint64_t)warehouse * DISTRICTS + draw_between(attempt, 0, DISTRICTS - 1);
}

/* Returns the customer's number within the district. */
static uint32_t
draw_customer(struct attempt *attempt, uint64_t district, double chance_by_name)
{
	const struct uroce_txn_table *tables = attempt->tables;
	uint64_t namesakes[MAX_NAMESAKES], first;
	uint32_t found;

	if (!uroce_rng_chance(&attempt->rng, chance_by_name))
		return non_uniform(&attempt->rng, 1023, rows_in_district(tables, CUSTOMER));
	first = key_by_name(tables, district,
			    non_uniform(&attempt->rng, 255, names_in_district(tables)), 0);
	uroce_txn_scan(attempt->txn, CUSTOMERS_BY_NAME, first, first | UINT32_MAX, MAX_NAMESAKES,
		       namesakes, NULL, &found);
	if (found != 0)
		return (uint32_t)namesakes[(found - 1) / 2];
	attempt->violation = "nobody has a name";
	return 0;
}

/* The table's next calls use the same cells. */
static void
want_cells(struct attempt *attempt, uint32_t table, uint64_t key, uint32_t cells,
	   enum uroce_txn_intent intent)
{
	uroce_txn_use_cells(attempt->txn, table, cells);
	attempt_want(attempt, table, key, intent);
}

static uint64_t
stock_key(const struct attempt *attempt, uint64_t warehouse, uint32_t item)
{
	return warehouse * attempt->tables[ITEM].rows + item;
}

/* Takes the line's quantity from the stock, and fills in the rest of the line. */
static void
take_stock(struct attempt *attempt, uint64_t district, struct order_line *line)
{
	uint64_t key = stock_key(attempt, line->supplier, line->item);
	struct stock stock;
	struct item item;
	int error = uroce_txn_read(attempt->txn, ITEM, line->item, &item);

	/* Any other error is for the commit to return, so that a conflict is run again. */
	attempt->rolls_back = error == ENOENT;
	if (error != 0)
		return;
	attempt_read(attempt, STOCK, key, &stock);
	stock.quantity += (stock.quantity >= line->quantity + 10U ? 0 : 91) - line->quantity;
	stock.ytd += line->quantity;
	stock.orders++;
	stock.remote_orders += line->supplier != home_of(attempt);
	uroce_txn_write(attempt->txn, STOCK, key, &stock);
	line->amount = line->quantity * item.price;
	memcpy(line->district_info, stock.district_info[district % DISTRICTS], DISTRICT_INFO);
}

static void
new_order(struct attempt *attempt)
{
	const struct uroce_txn_table *tables = attempt->tables;
	uint64_t at = draw_district(attempt, home_of(attempt)), customer, key;
	struct order order = {draw_customer(attempt, at, 0), time(NULL), .is_all_local = true};
	struct order_line lines[MAX_LINES] = {0};
	struct district district;

	order.lines = draw_between(attempt, 5, MAX_LINES);
	customer = key_in(tables, CUSTOMER, at, order.customer);
	attempt_want(attempt, WAREHOUSE, home_of(attempt), UROCE_TXN_TO_READ);
	want_cells(attempt, DISTRICT, at, CONSTANTS, UROCE_TXN_TO_READ);
	want_cells(attempt, DISTRICT, at, NEXT_ORDER, UROCE_TXN_TO_UPDATE);
	want_cells(attempt, CUSTOMER, customer, CONSTANTS, UROCE_TXN_TO_READ);
	for (struct order_line *line = lines; line < lines + order.lines; line++) {
		line->item = non_uniform(&attempt->rng, 8191, tables[ITEM].rows);
		line->supplier = home_or_other(attempt, 0.01);
		line->quantity = draw_between(attempt, 1, 10);
		order.is_all_local &= line->supplier == home_of(attempt);
		attempt_want(attempt, ITEM, line->item, UROCE_TXN_TO_READ);
		attempt_want(attempt, STOCK, stock_key(attempt, line->supplier, line->item),
			     UROCE_TXN_TO_UPDATE);
	}
	if (uroce_rng_chance(&attempt->rng, 0.01))
		lines[order.lines - 1].item = tables[ITEM].rows;

	attempt_read(attempt, DISTRICT, at, &district);
	key = key_in(tables, ORDER, at, district.next_order);
	attempt_want(attempt, ORDER, key, UROCE_TXN_TO_INSERT);
	attempt_want(attempt, NEW_ORDER, ordered_key(at, district.next_order), UROCE_TXN_TO_INSERT);
	attempt_want(attempt, ORDERS_BY_CUSTOMER, key_by_customer(customer, district.next_order),
		     UROCE_TXN_TO_INSERT);
	uroce_txn_want(attempt->txn, ORDER_LINE, key * MAX_LINES, order.lines, UROCE_TXN_TO_INSERT);
	attempt_insert(attempt, ORDER, key, &order);
	attempt_insert(attempt, NEW_ORDER, ordered_key(at, district.next_order), NULL);
	attempt_insert(attempt, ORDERS_BY_CUSTOMER, key_by_customer(customer, district.next_order),
		       NULL);
	district.next_order++;
	uroce_txn_write(attempt->txn, DISTRICT, at, &district);
	for (uint32_t i = 0; i < order.lines && !attempt->rolls_back; i++) {
		take_stock(attempt, at, &lines[i]);
		attempt_insert(attempt, ORDER_LINE, key * MAX_LINES + i, &lines[i]);
	}
}

static void
note_bad_credit(struct customer *customer, const struct history *history, uint64_t district)
{
	char note[64];
	int len = snprintf(note, sizeof(note), "%" PRIu64 " %" PRIu64 " %u|", history->customer,
			   district, history->amount);

	memmove(customer->data + len, customer->data, sizeof(customer->data) - len);
	memcpy(customer->data, note, len);
}

static void
payment(struct attempt *attempt)
{
	uint32_t home = home_of(attempt), other = home_or_other(attempt, 0.15);
	uint64_t at = draw_district(attempt, home);
	uint64_t customer_at = other == home ? at : draw_district(attempt, other);
	struct history history = {.amount = draw_between(attempt, 100, 500000), time(NULL)};
	struct district district;
	struct customer customer;
	bool has_bad_credit;
	int64_t ytd;

	attempt_want(attempt, WAREHOUSE, home, UROCE_TXN_TO_READ);
	history.customer = key_in(attempt->tables, CUSTOMER, customer_at,
				  draw_customer(attempt, customer_at, 0.6));
	attempt_want(attempt, WAREHOUSE_YTD, home, UROCE_TXN_TO_UPDATE);
	want_cells(attempt, DISTRICT, at, CONSTANTS, UROCE_TXN_TO_READ);
	want_cells(attempt, DISTRICT, at, PAYMENTS, UROCE_TXN_TO_UPDATE);
	want_cells(attempt, CUSTOMER, history.customer, PAYMENTS, UROCE_TXN_TO_UPDATE);
	want_cells(attempt, CUSTOMER, history.customer, PAYMENTS | CONSTANTS, UROCE_TXN_TO_READ);
	attempt_read(attempt, WAREHOUSE_YTD, home, &ytd);
	attempt_read(attempt, DISTRICT, at, &district);
	attempt_read(attempt, CUSTOMER, history.customer, &customer);
	want_cells(attempt, CUSTOMER, history.customer,
		   PAYMENTS | (customer.has_bad_credit ? CREDIT_NOTES : 0), UROCE_TXN_TO_UPDATE);

	attempt_insert(attempt, HISTORY,
		       key_in(attempt->tables, HISTORY, at, district.next_history++), &history);
	ytd += history.amount;
	district.ytd += history.amount;
	has_bad_credit = customer.has_bad_credit;
	attempt_read(attempt, CUSTOMER, history.customer, &customer);
	customer.balance -= history.amount;
	customer.ytd_payment += history.amount;
	customer.payments++;
	if (has_bad_credit)
		note_bad_credit(&customer, &history, at);
	uroce_txn_write(attempt->txn, WAREHOUSE_YTD, home, &ytd);
	uroce_txn_write(attempt->txn, DISTRICT, at, &district);
	uroce_txn_write(attempt->txn, CUSTOMER, history.customer, &customer);
	attempt->sum_delta = history.amount;
}

static void
order_status(struct attempt *attempt)
{
	uint64_t at = draw_district(attempt, home_of(attempt)), key;
	uint32_t customer = draw_customer(attempt, at, 0.6), found;
	uint64_t last = 0;
	struct order_line lines[MAX_LINES];
	struct order order;

	key = key_in(attempt->tables, CUSTOMER, at, customer);
	want_cells(attempt, CUSTOMER, key, PAYMENTS | CONSTANTS, UROCE_TXN_TO_READ);
	uroce_txn_scan(attempt->txn, ORDERS_BY_CUSTOMER, ordered_key(key, 0),
		       ordered_key(key, UINT32_MAX), 1, &last, NULL, &found);
	key = key_in(attempt->tables, ORDER, at, (uint32_t)~last);
	attempt_want(attempt, ORDER, key, UROCE_TXN_TO_READ);
	uroce_txn_range(attempt->txn, ORDER_LINE, key * MAX_LINES, MAX_LINES, NULL, lines, &found);
	attempt_read(attempt, ORDER, key, &order);
	if (order.customer != customer || order.lines != found)
		attempt->violation = "Order-Status has read an order that is not whole";
}

static void
deliver(struct attempt *attempt, uint64_t at, uint64_t key, struct order *order)
{
	uint64_t customer_key = key_in(attempt->tables, CUSTOMER, at, order->customer);
	struct customer customer;
	struct order_line line;

	attempt_read(attempt, CUSTOMER, customer_key, &customer);
	for (uint32_t i = 0; i < order->lines; i++) {
		attempt_read(attempt, ORDER_LINE, key * MAX_LINES + i, &line);
		line.delivery_date = time(NULL);
		customer.balance += line.amount;
		uroce_txn_write(attempt->txn, ORDER_LINE, key * MAX_LINES + i, &line);
	}
	customer.deliveries++;
	uroce_txn_write(attempt->txn, CUSTOMER, customer_key, &customer);
	uroce_txn_write(attempt->txn, ORDER, key, order);
}

/* Each step is taken for all ten districts, so that they share its round trip. */
static void
delivery(struct attempt *attempt)
{
	uint64_t first = (uint64_t)home_of(attempt) * DISTRICTS, keys[DISTRICTS];
	uint32_t carrier = draw_between(attempt, 1, 10), found[DISTRICTS];
	struct order orders[DISTRICTS] = {0};
	uint64_t oldest[DISTRICTS];

	uroce_txn_use_cells(attempt->txn, CUSTOMER, PAYMENTS);
	for (int i = 0; i < DISTRICTS; i++)
		attempt_want(attempt, NEW_ORDER, ordered_key(first + i, 0), UROCE_TXN_TO_UPDATE);
	for (int i = 0; i < DISTRICTS; i++) {
		uroce_txn_scan(attempt->txn, NEW_ORDER, ordered_key(first + i, 0),
			       ordered_key(first + i, UINT32_MAX), 1, &oldest[i], NULL, &found[i]);
		if (found[i] != 0)
			attempt_want(attempt, ORDER,
				     keys[i] = key_in(attempt->tables, ORDER, first + i,
						      (uint32_t)oldest[i]),
				     UROCE_TXN_TO_UPDATE);
	}
	for (int i = 0; i < DISTRICTS; i++) {
		if (found[i] == 0 || uroce_txn_delete(attempt->txn, NEW_ORDER, oldest[i]) != 0)
			continue;
		attempt_read(attempt, ORDER, keys[i], &orders[i]);
		orders[i].carrier = carrier;
		attempt_want(attempt, CUSTOMER,
			     key_in(attempt->tables, CUSTOMER, first + i, orders[i].customer),
			     UROCE_TXN_TO_UPDATE);
		uroce_txn_want(attempt->txn, ORDER_LINE, keys[i] * MAX_LINES, orders[i].lines,
			       UROCE_TXN_TO_UPDATE);
	}
	for (int i = 0; i < DISTRICTS; i++)
		if (orders[i].carrier != 0)
			deliver(attempt, first + i, keys[i], &orders[i]);
}

/* Returns how many of the recently sold items are below the stock threshold. */
static uint32_t
stock_level(struct attempt *attempt)
{
	uint64_t at = draw_district(attempt, home_of(attempt));
	uint32_t threshold = draw_between(attempt, 10, 20), found,
		 short_items[RECENT_ORDERS * MAX_LINES], count = 0;
	struct order_line lines[RECENT_ORDERS * MAX_LINES];
	struct district district;
	struct stock stock;

	uroce_txn_use_cells(attempt->txn, DISTRICT, NEXT_ORDER);
	attempt_read(attempt, DISTRICT, at, &district);
	uroce_txn_range(attempt->txn, ORDER_LINE,
			key_in(attempt->tables, ORDER, at, district.next_order - RECENT_ORDERS) *
				MAX_LINES,
			UROCE_DIM(lines), NULL, lines, &found);
	for (uint32_t i = 0; i < found; i++)
		attempt_want(attempt, STOCK, stock_key(attempt, home_of(attempt), lines[i].item),
			     UROCE_TXN_TO_READ);
	for (uint32_t i = 0; i < found; i++) {
		uint32_t seen = 0;

		attempt_read(attempt, STOCK, stock_key(attempt, home_of(attempt), lines[i].item),
			     &stock);
		if (stock.quantity >= threshold)
			continue;
		for (short_items[count] = lines[i].item; short_items[seen] != lines[i].item;)
			seen++;
		count += seen == count;
	}
	return count;
}

static void
run(struct attempt *attempt)
{
	uint32_t percentile = draw_between(attempt, 0, 99);

	if (percentile < 45)
		new_order(attempt);
	else if (percentile < 88)
		payment(attempt);
	else if (percentile < 92)
		order_status(attempt);
	else if (percentile < 96)
		delivery(attempt);
	else
		stock_level(attempt);
}

const struct txn_workload tpcc_workload = {TPCC_TABLES, tpcc_lay_out, tpcc_fill, run, tpcc_check};
