/* SPDX-License-Identifier: BSD-3-Clause */

#include "txn_bank.h"

#define COUNTS 100 /* the first of the tellers' rows, in ROWS */
#define MAX_KEYS 400

static const struct purse {
	enum table table;
	uint32_t keys, coins;
} purses[] = {{ACCOUNTS, 6, 30}, {NAMES, MAX_KEYS, 20}, {TREE, MAX_KEYS, 100}};

struct move {
	uint64_t seed;
	uint32_t teller;
	bool is_wrong;
};

struct bank_teller tellers[MAX_TELLERS];

static void
add(struct uroce_txn *txn, enum table table, uint64_t key, int64_t amount)
{
	int64_t value[2] = {0};
	bool was_there = uroce_txn_read(txn, table, key, value) == 0;

	value[0] += amount;
	if (!was_there)
		uroce_txn_insert(txn, table, key, value);
	else if (value[0] != 0)
		uroce_txn_write(txn, table, key, value);
	else
		uroce_txn_delete(txn, table, key);
}

static bool
has_all_coins(struct uroce_txn *txn, const struct purse *purse, uint64_t *keys, uint32_t *found)
{
	int64_t values[MAX_KEYS], sum = 0;

	uroce_txn_range(txn, purse->table, 0, purse->keys, keys, values, found);
	for (uint32_t i = 0; i < *found; i++)
		sum += values[i];
	return sum == purse->coins;
}

/* One in four only reads. */
static bool
run_move(void *arg, struct uroce_txn *txn, void *data, uint32_t len)
{
	struct move *move = data;
	struct uroce_rng rng = {move->seed};
	const struct purse *purse = &purses[uroce_rng_below(&rng, UROCE_DIM(purses))];
	uint64_t keys[MAX_KEYS], from = uroce_rng_below(&rng, purse->keys),
				 to = uroce_rng_below(&rng, purse->keys);
	uint32_t found = 0;

	if (move->seed % 4 == 0) {
		move->is_wrong = !has_all_coins(txn, purse, keys, &found);
		return true;
	}
	if (purse->table == TREE)
		uroce_txn_scan(txn, TREE, from, UINT64_MAX, 1, keys, NULL, &found);
	else if (purse->table == NAMES)
		uroce_txn_range(txn, NAMES, from, 40, keys, NULL, &found);
	else
		uroce_txn_want(txn, ACCOUNTS, from, 1, UROCE_TXN_TO_UPDATE);
	from = found != 0 ? keys[0] : from;
	if (from != to && uroce_txn_read(txn, purse->table, from, NULL) == 0) {
		add(txn, purse->table, from, -1);
		add(txn, purse->table, to, 1);
	}
	add(txn, ROWS, COUNTS + move->teller, 1);
	return true;
}

static void
run_teller(void *arg)
{
	struct bank_teller *teller = arg;
	struct uroce_rng rng = {rig.seed * MAX_TELLERS + teller->number +
				teller->acknowledged * 977};
	struct move move = {uroce_rng_next(&rng), teller->number};

	for (uint32_t tries = 0; teller->left > 0 && teller->error == 0; tries++) {
		int error = uroce_txn_call(teller->worker, rig.protocol, &move, sizeof(move));

		if (error == EAGAIN || error == ESTALE) {
			for (uint64_t i = uroce_rng_below(&rng, 20 << UROCE_MIN(tries, 6)); i != 0;
			     i--)
				uroce_txn_yield(teller->worker);
			continue;
		}
		teller->error = error == ECONNRESET	      ? 0
				: error == 0 && move.is_wrong ? EILSEQ
							      : error;
		teller->uncertain += error != 0;
		teller->acknowledged += error == 0 && move.seed % 4 != 0;
		if (error == 0) {
			teller->longest_gap_ms = UROCE_MAX(teller->longest_gap_ms,
							   cluster_ms() - teller->last_commit_ms);
			teller->last_commit_ms = cluster_ms();
		}
		teller->left--;
		move.seed = uroce_rng_next(&rng);
		tries = 0;
	}
	teller->has_ended = true;
}

void
bank_open(struct uroce_txn_worker *worker)
{
	memset(tellers, 0, sizeof(tellers));
	for (const struct purse *purse = purses; purse < purses + UROCE_DIM(purses); purse++) {
		struct uroce_txn *txn = uroce_txn_begin(worker, rig.protocol);

		for (uint32_t coin = 0; coin < purse->coins; coin++)
			add(txn, purse->table, coin * 7 % purse->keys, 1);
		MUST(uroce_txn_commit(txn) == 0);
	}
}

void
bank_start(struct uroce_txn_worker *worker, uint32_t first, uint32_t count, int64_t moves)
{
	uroce_txn_set_procedure(worker, run_move, NULL);
	for (uint32_t i = first; i < first + count; i++) {
		tellers[i] = (struct bank_teller){
			worker,	     i, moves, tellers[i].acknowledged, tellers[i].uncertain,
			cluster_ms()};
		MUST(uroce_txn_spawn(worker, run_teller, &tellers[i]) == 0);
	}
}

void
bank_await(uint32_t first, uint32_t count, bool stops)
{
	for (uint32_t i = first; stops && i < first + count; i++)
		tellers[i].left = UROCE_MIN(tellers[i].left, 1);
	for (uint32_t i = first; i < first + count; i++) {
		RUN_UNTIL(tellers[i].has_ended);
		cr_assert_fast(tellers[i].error == 0, "protocol %d, seed %d: %s", rig.protocol,
			       (int)rig.seed, strerror(tellers[i].error));
	}
}

static void
audit(void *worker)
{
	int64_t counts[MAX_TELLERS][2];
	uint64_t keys[MAX_KEYS];
	bool is_right;
	int error;

	do {
		struct uroce_txn *txn = uroce_txn_begin(worker, rig.protocol);

		is_right = true;
		memset(counts, 0, sizeof(counts));
		for (size_t i = 0; i < UROCE_DIM(purses); i++)
			is_right &= has_all_coins(txn, &purses[i], keys, &(uint32_t){0});
		for (int i = 0; i < MAX_TELLERS; i++)
			uroce_txn_read(txn, ROWS, COUNTS + i, counts[i]);
		if ((error = uroce_txn_commit(txn)) == 0)
			error = uroce_txn_check_replicas(worker);
		uroce_txn_yield(worker);
	} while (error == EAGAIN);
	cr_assert_fast(error == 0 && is_right, "protocol %d, seed %d: %s", rig.protocol,
		       (int)rig.seed, error != 0 ? strerror(error) : "coins are missing");
	for (int i = 0; i < MAX_TELLERS; i++)
		cr_assert_fast(
			counts[i][0] >= tellers[i].acknowledged &&
				counts[i][0] <= tellers[i].acknowledged + tellers[i].uncertain +
							!tellers[i].has_ended,
			"protocol %d, seed %d: %d commits were acknowledged, and %d are there",
			rig.protocol, (int)rig.seed, (int)tellers[i].acknowledged,
			(int)counts[i][0]);
}

void
bank_audit(struct uroce_txn_worker *worker)
{
	run_in_fiber(worker, audit, worker);
}
