/* SPDX-License-Identifier: BSD-3-Clause */

/* SmallBank (Alomari and others, ICDE 2008), with H-Store's sixth transaction and its mix. */
#include "bench/txn/workload.h"

#define CUSTOMERS 100000
#define HOT_CUSTOMERS 32
#define HOT_SHARE 0.9
#define OPENING_BALANCE 10000

enum {
	SAVINGS,
	CHECKING,
	TABLES
};

struct account {
	int64_t balance;
	/*
	 * The net amount that has come from outside the bank. With it, any client can check the
	 * total.
	 */
	int64_t inflow;
};

static void
lay_out(const struct txn_sizes *sizes, struct txn_tables *made)
{
	made->options[SAVINGS].versions = made->options[CHECKING].versions = 3;
	made->tables[SAVINGS] = made->tables[CHECKING] =
		(struct uroce_txn_table){CUSTOMERS, sizeof(struct account), 1};
}

static bool
fill(const struct uroce_txn_table *tables, uint32_t table, uint64_t *key, void *value)
{
	*(struct account *)value = (struct account){OPENING_BALANCE};
	return true;
}

static int64_t
balance_of(struct attempt *attempt, uint32_t table, uint64_t customer)
{
	struct account account;

	attempt_read(attempt, table, customer, &account);
	return account.balance;
}

static void
add(struct attempt *attempt, uint32_t table, uint64_t customer, int64_t amount,
    bool is_from_outside)
{
	struct account account;

	attempt_want(attempt, table, customer, UROCE_TXN_TO_UPDATE);
	attempt_read(attempt, table, customer, &account);
	account.balance += amount;
	account.inflow += is_from_outside ? amount : 0;
	attempt->sum_delta += is_from_outside ? amount : 0;
	uroce_txn_write(attempt->txn, table, customer, &account);
}

static int64_t
total_of(struct attempt *attempt, uint64_t customer, enum uroce_txn_intent of_checking)
{
	attempt_want(attempt, CHECKING, customer, of_checking);
	return balance_of(attempt, SAVINGS, customer) + balance_of(attempt, CHECKING, customer);
}

static void
amalgamate(struct attempt *attempt, uint64_t from, uint64_t to)
{
	attempt_want(attempt, SAVINGS, from, UROCE_TXN_TO_UPDATE);
	attempt_want(attempt, CHECKING, to, UROCE_TXN_TO_UPDATE);
	add(attempt, CHECKING, to, total_of(attempt, from, UROCE_TXN_TO_UPDATE), false);
	for (uint32_t table = 0; table < TABLES; table++)
		add(attempt, table, from, -balance_of(attempt, table, from), false);
}

static void
send_payment(struct attempt *attempt, uint64_t from, uint64_t to, int64_t amount)
{
	attempt_want(attempt, CHECKING, from, UROCE_TXN_TO_UPDATE);
	attempt_want(attempt, CHECKING, to, UROCE_TXN_TO_UPDATE);
	if (balance_of(attempt, CHECKING, from) < amount)
		return;
	add(attempt, CHECKING, from, -amount, false);
	add(attempt, CHECKING, to, amount, false);
}

static void
write_check(struct attempt *attempt, uint64_t customer, int64_t amount)
{
	int64_t penalty = total_of(attempt, customer, UROCE_TXN_TO_UPDATE) < amount;

	add(attempt, CHECKING, customer, -amount - penalty, true);
}

static void
run(struct attempt *attempt)
{
	bool is_hot = attempt->is_contended && uroce_rng_chance(&attempt->rng, HOT_SHARE);
	uint32_t customers = is_hot ? HOT_CUSTOMERS : CUSTOMERS;
	uint32_t customer = draw_between(attempt, 0, customers - 1);
	uint32_t other = (customer + draw_between(attempt, 1, customers - 1)) % customers;
	uint32_t amount = draw_between(attempt, 1, 100), percentile = draw_between(attempt, 0, 99);

	if (percentile < 15)
		amalgamate(attempt, customer, other);
	else if (percentile < 30)
		total_of(attempt, customer, UROCE_TXN_TO_READ);
	else if (percentile < 45)
		add(attempt, CHECKING, customer, amount, true);
	else if (percentile < 60)
		add(attempt, SAVINGS, customer, amount, true);
	else if (percentile < 75)
		write_check(attempt, customer, amount);
	else
		send_payment(attempt, customer, other, amount);
}

static void
count_account(void *arg, uint64_t key, const void *value)
{
	const struct account *account = value;
	struct account *bank = arg;

	bank->balance += account->balance;
	bank->inflow += account->inflow;
}

static void
check(struct audit *audit)
{
	struct account bank = {0};

	for (uint32_t table = 0; table < TABLES; table++)
		audit_rows(audit, table, 0, CUSTOMERS, count_account, &bank);
	audit->sum = bank.balance;
	audit_require(audit,
		      bank.balance - bank.inflow == (int64_t)TABLES * CUSTOMERS * OPENING_BALANCE,
		      "the money does not add up");
}

const struct txn_workload smallbank_workload = {TABLES, lay_out, fill, run, check};
