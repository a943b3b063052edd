/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * TATP, the telecom benchmark: seven short transactions, of which four in five only read. One that
 * does not find its row still commits, and is counted.
 */
#include <math.h>

#include "bench/txn/workload.h"

#define STANDARD_SUBSCRIBERS 100000
#define HOT_SUBSCRIBERS 32
#define HOT_SHARE 0.9
#define TYPES 4	 /* of access, and of facility */
#define STARTS 3 /* a forwarding starts at hour 0, 8 or 16 */

enum {
	SUBSCRIBER,
	BY_NUMBER, /* hashed: a subscriber's key */
	ACCESS,
	FACILITY,
	FORWARDING, /* hashed */
	TABLES
};

/* `changes` is not in the standard. It lets a check count the updates. */
struct subscriber {
	uint32_t location, changes;
	uint8_t bits, data[31];
};

struct facility {
	uint32_t changes;
	uint8_t is_active, data[3];
};

struct forwarding {
	uint8_t end_hour, number[15];
};

static void
lay_out(const struct txn_sizes *sizes, struct txn_tables *made)
{
	uint64_t count = lround(STANDARD_SUBSCRIBERS * sizes->scale);

	made->tables[SUBSCRIBER] = (struct uroce_txn_table){count, sizeof(struct subscriber)};
	made->tables[BY_NUMBER] =
		(struct uroce_txn_table){count, sizeof(uint64_t), .is_hashed = true};
	made->tables[ACCESS] = (struct uroce_txn_table){count * TYPES, 16, TYPES};
	made->tables[FACILITY] =
		(struct uroce_txn_table){count * TYPES, sizeof(struct facility), TYPES};
	made->tables[FORWARDING] = (struct uroce_txn_table){
		count * TYPES * STARTS, sizeof(struct forwarding), .is_hashed = true};
	for (int i = 0; i < TABLES; i++)
		made->options[i].versions = 2;
}

static uint64_t
number_of(uint64_t subscriber)
{
	return 358000000000 + subscriber * 7919;
}

/* A subscriber has one to four of the types. */
static bool
has_type(uint32_t table, uint64_t key)
{
	uint64_t chance = uroce_rng_next(&(struct uroce_rng){key / TYPES * TABLES + table});

	return (key + chance / TYPES) % TYPES <= chance % TYPES;
}

static bool
fill(const struct uroce_txn_table *tables, uint32_t table, uint64_t *key, void *value)
{
	uint64_t chance = uroce_rng_next(&(struct uroce_rng){~(*key * TABLES + table)});

	if (table == BY_NUMBER)
		*key = number_of(*(uint64_t *)value = *key);
	if (table == FACILITY)
		((struct facility *)value)->is_active = chance % 100 < 85;
	if (table != FORWARDING)
		return table < ACCESS || has_type(table, *key);
	((struct forwarding *)value)->end_hour = *key % STARTS * 8 + 1 + chance / 2 % 8;
	return has_type(FACILITY, *key / STARTS) && chance % 2 == 0;
}

static uint64_t
look_up(struct attempt *attempt, uint64_t subscriber)
{
	uint64_t found;

	attempt_read(attempt, BY_NUMBER, number_of(subscriber), &found);
	if (found != subscriber)
		attempt->violation = "a number has led to the wrong subscriber";
	return found;
}

/* Returns the number of forwardings that cover the hours. */
static uint32_t
get_destinations(struct attempt *attempt, uint64_t key)
{
	uint32_t starts = draw_between(attempt, 1, STARTS), end_hour = draw_between(attempt, 1, 24),
		 found, count = 0;
	struct forwarding forwardings[STARTS];
	struct facility facility;

	if (uroce_txn_read(attempt->txn, FACILITY, key, &facility) != 0 || !facility.is_active)
		return 0;
	uroce_txn_range(attempt->txn, FORWARDING, key * STARTS, starts, NULL, forwardings, &found);
	while (found != 0)
		count += forwardings[--found].end_hour > end_hour;
	return count;
}

static void
change_subscriber(struct attempt *attempt, uint64_t key, bool moves)
{
	struct subscriber subscriber;

	attempt_want(attempt, SUBSCRIBER, key, UROCE_TXN_TO_UPDATE);
	attempt_read(attempt, SUBSCRIBER, key, &subscriber);
	subscriber.location = moves ? draw_between(attempt, 1, INT32_MAX) : subscriber.location;
	subscriber.bits ^= !moves;
	subscriber.changes++;
	uroce_txn_write(attempt->txn, SUBSCRIBER, key, &subscriber);
	attempt->sum_delta++;
}

static void
update_data(struct attempt *attempt, uint64_t key)
{
	struct facility facility;

	attempt_want(attempt, SUBSCRIBER, key / TYPES, UROCE_TXN_TO_UPDATE);
	attempt_want(attempt, FACILITY, key, UROCE_TXN_TO_UPDATE);
	if (uroce_txn_read(attempt->txn, FACILITY, key, &facility) != 0)
		return;
	facility.data[0] = draw_between(attempt, 0, UINT8_MAX);
	facility.changes++;
	uroce_txn_write(attempt->txn, FACILITY, key, &facility);
	attempt->sum_delta++;
	change_subscriber(attempt, key / TYPES, false);
}

static void
change_forwarding(struct attempt *attempt, uint64_t facility, bool inserts)
{
	uint64_t key = facility * STARTS + draw_between(attempt, 0, STARTS - 1);
	struct forwarding forwarding = {draw_between(attempt, 1, 24)};

	if (!inserts)
		attempt->sum_delta = -(uroce_txn_delete(attempt->txn, FORWARDING, key) == 0);
	else if (uroce_txn_read(attempt->txn, FACILITY, facility, NULL) == 0)
		attempt->sum_delta =
			uroce_txn_insert(attempt->txn, FORWARDING, key, &forwarding) == 0;
}

static void
run(struct attempt *attempt)
{
	uint32_t count = attempt->tables[SUBSCRIBER].rows,
		 some = draw_between(attempt, 0, UINT16_MAX);
	bool is_hot = attempt->is_contended && uroce_rng_chance(&attempt->rng, HOT_SHARE);
	uint64_t subscriber = is_hot ? some % HOT_SUBSCRIBERS
				     : (some | draw_between(attempt, 0, count - 1)) % count;
	uint32_t type = draw_between(attempt, 0, TYPES - 1),
		 percentile = draw_between(attempt, 0, 99);

	if (percentile < 35)
		attempt_read(attempt, SUBSCRIBER, subscriber, &(struct subscriber){0});
	else if (percentile < 70)
		uroce_txn_read(attempt->txn, ACCESS, subscriber * TYPES + type, NULL);
	else if (percentile < 80)
		get_destinations(attempt, subscriber * TYPES + type);
	else if (percentile < 82)
		update_data(attempt, subscriber * TYPES + type);
	else if (percentile < 96)
		change_subscriber(attempt, look_up(attempt, subscriber), true);
	else
		change_forwarding(attempt, look_up(attempt, subscriber) * TYPES + type,
				  percentile < 98);
}

static void
count_subscriber(void *audit, uint64_t key, const void *value)
{
	((struct audit *)audit)->sum += ((const struct subscriber *)value)->changes;
}

static void
count_facility(void *audit, uint64_t key, const void *value)
{
	((struct audit *)audit)->sum += ((const struct facility *)value)->changes;
}

static void
count_forwarding(void *audit, uint64_t key, const void *value)
{
	((struct audit *)audit)->sum++;
	audit_require(audit, has_type(FACILITY, key / STARTS), "a forwarding has no facility");
}

static void
check(struct audit *audit)
{
	audit_rows(audit, SUBSCRIBER, 0, audit->tables[SUBSCRIBER].rows, count_subscriber, audit);
	audit_rows(audit, FACILITY, 0, audit->tables[FACILITY].rows, count_facility, audit);
	audit_rows(audit, FORWARDING, 0, audit->tables[FORWARDING].rows, count_forwarding, audit);
}

const struct txn_workload tatp_workload = {TABLES, lay_out, fill, run, check};
