/* SPDX-License-Identifier: BSD-3-Clause */

/* Hashed and ordered tables, against a model. */
#include "txn_rig.h"

#define KEYS (1 << 16)

/* A value of 0 is an absent key. */
struct model {
	struct uroce_txn_worker *workers[2]; /* each one's caches go stale while the other works */
	enum table table;
	struct uroce_rng rng;
	uint32_t count;
	int64_t values[KEYS];
};

/* Spread out, and up to the greatest key that there can be. */
static uint64_t
key_of(uint32_t number)
{
	return number == KEYS - 1 ? UINT64_MAX - 1 : (uint64_t)number * number << 31;
}

static void
check_scan(struct model *model, struct uroce_txn *txn, uint32_t first)
{
	uint32_t span = uroce_rng_below(&model->rng, KEYS / 4),
		 last = UROCE_MIN(first + span, KEYS - 1);
	uint32_t limit = uroce_rng_below(&model->rng, 500), found, expected = 0;
	uint64_t keys[500];
	int64_t values[500];

	MUST(uroce_txn_scan(txn, TREE, key_of(first), key_of(last), limit, keys, values, &found) ==
	     0);
	for (uint32_t number = first; number <= last && expected < limit; number++) {
		if (model->values[number] == 0)
			continue;
		MUST(expected < found && keys[expected] == key_of(number) &&
		     values[expected] == model->values[number]);
		expected++;
	}
	MUST(found == expected);
}

static void
change(struct model *model, struct uroce_txn *txn, uint32_t number, bool is_wanted)
{
	int64_t value = 0, *modelled = &model->values[number];
	uint64_t key = key_of(number);

	MUST(uroce_txn_read(txn, model->table, key, &value) == (*modelled != 0 ? 0 : ENOENT) &&
	     value == *modelled);
	value = is_wanted ? (int64_t)(uroce_rng_next(&model->rng) | 1) : 0;
	if (!is_wanted)
		MUST(uroce_txn_delete(txn, model->table, key) == (*modelled != 0 ? 0 : ENOENT));
	else
		MUST((*modelled != 0 ? uroce_txn_write : uroce_txn_insert)(txn, model->table, key,
									   &value) == 0);
	model->count += is_wanted - (*modelled != 0);
	*modelled = value;
}

/* Inserts or deletes, `stride` apart or with 0 at random, until the table has so many keys. */
static void
move_to(struct model *model, uint32_t count, int stride)
{
	uint32_t number = uroce_rng_below(&model->rng, KEYS);

	while (model->count != count) {
		struct uroce_txn *txn = uroce_txn_begin(
			model->workers[uroce_rng_below(&model->rng, 2)], rig.protocol);

		for (uint64_t left = 1 + uroce_rng_below(&model->rng, 40);
		     left != 0 && model->count != count; left--) {
			number = (number +
				  (stride != 0 ? (uint64_t)stride : uroce_rng_next(&model->rng))) %
				 KEYS;
			while (model->count > count && model->values[number] == 0)
				number = (number + (stride < 0 ? -1 : 1)) % KEYS;
			change(model, txn, number, model->count < count);
		}
		if (model->table == TREE)
			check_scan(model, txn, number - UROCE_MIN(number, 100));
		MUST(uroce_txn_commit(txn) == 0);
	}
}

/* The table gets many times its `rows` of keys, so this ends only if deletes free their space. */
static void
churn(enum uroce_txn_protocol protocol, enum table table, uint32_t rows, int rounds)
{
	static const int strides[] = {0, 1, -1, 61, -3};
	static struct model model;

	rig_open((struct rig_conf){2, 2, .protocol = protocol, true});
	model = (struct model){{WORKER(0), WORKER(0)}, table, {protocol}};
	/* Each is polled only while it works, and an owner of aura's locks must answer at any time.
	 */
	if (protocol == UROCE_TXN_AURA)
		model.workers[1] = model.workers[0];
	for (int round = 0; round < rounds; round++) {
		move_to(&model, rows, strides[round % 5]);
		move_to(&model, round % 2 != 0 ? 0 : rows / 20, strides[(round + round / 5) % 5]);
	}
	MUST(uroce_txn_check_replicas(model.workers[0]) == 0);
	cluster_close();
}

Test(txn_index, a_tree_matches_its_model_as_it_grows_and_shrinks)
{
	churn(UROCE_TXN_FORD, TREE, TREE_COUNT, 12);
	for (int protocol = UROCE_TXN_FARM; protocol < ALL_PROTOCOLS; protocol++)
		churn(protocol, TREE, TREE_COUNT / 3, 2);
}

Test(txn_index, a_hashed_table_reuses_the_slots_of_deleted_keys)
{
	for (int protocol = UROCE_TXN_FARM; protocol < ALL_PROTOCOLS; protocol++)
		churn(protocol, NAMES, NAME_COUNT, 25);
}

Test(txn_index, a_scan_keeps_phantoms_out_and_ignores_distant_keys)
{
	rig_open((struct rig_conf){2, .has_all_tables = true});
	struct uroce_txn_worker *reader = WORKER(0), *writer = WORKER(0);

	for (uint64_t key = 0; key < 300; key++)
		set(writer, TREE, key * 1000, 1);
	for (int i = 0; i < 2 * PROTOCOLS; i++) {
		struct uroce_txn *txn = uroce_txn_begin(reader, i / 2);
		uint32_t found;

		MUST(uroce_txn_scan(txn, TREE, 100000, 200000, 1000, NULL, NULL, &found) == 0 &&
		     found == 101U + i / 2);
		MUST(uroce_txn_insert(txn, ACCOUNTS, i, NULL) == 0);
		set(writer, TREE, (i % 2 != 0 ? 150001 : 290001) + i, 1);
		MUST(uroce_txn_commit(txn) == (i % 2 != 0 ? EAGAIN : 0));
	}
	cluster_close();
}

Test(txn_index, the_head_of_a_queue_keeps_out_of_the_leaf_of_the_queue_before)
{
	rig_open((struct rig_conf){1, .has_all_tables = true});
	struct uroce_txn_worker *worker = WORKER(0), *other = WORKER(0);
	uint64_t tails[] = {0, UINT64_C(1) << 32}, head = tails[1];

	while (tails[0] < 100)
		for (int queue = 0; queue < 2; queue++)
			set(worker, TREE, tails[queue]++, 1);
	/* The first queue grows slowly, so that its last leaf is met at every fullness. */
	for (int i = 0; i < 1000; i++) {
		struct uroce_txn *txn = uroce_txn_begin(worker, UROCE_TXN_FORD);

		MUST(uroce_txn_delete(txn, TREE, head++) == 0 && uroce_txn_commit(txn) == 0);
		set(worker, TREE, tails[1]++, 1);
		if (i % 20 == 0)
			set(worker, TREE, tails[0]++, 1);
		txn = uroce_txn_begin(worker, UROCE_TXN_FORD);
		MUST(uroce_txn_write(txn, TREE, head, NULL) == 0);
		cr_assert(get(other, TREE, tails[0] - 1) == 1);
		MUST(uroce_txn_abort(txn) == 0);
	}
	cluster_close();
}

Test(txn_index, a_cached_path_costs_one_round_trip_and_a_long_scan_few)
{
	rig_open((struct rig_conf){2, .has_all_tables = true});
	struct uroce_txn_worker *worker = WORKER(0);
	const struct uroce_txn_worker_stats *stats = uroce_txn_worker_stats(worker);
	struct uroce_txn *txn;
	uint64_t before;
	uint32_t found;

	for (uint64_t key = 0; key < 2000; key++)
		set(worker, TREE, key, 1);
	before = stats->round_trips;
	cr_assert(get(worker, TREE, 777) == 1 && stats->round_trips == before + 1);
	MUST(uroce_txn_scan(txn = uroce_txn_begin(worker, UROCE_TXN_FORD), TREE, 0, UINT64_MAX,
			    3000, NULL, NULL, &found) == 0);
	cr_assert(found == 2000 && uroce_txn_commit(txn) == 0 && stats->round_trips < before + 30);
	cluster_close();
}

Test(txn_index, an_overfull_tree_refuses_and_keeps_what_it_has)
{
	rig_open((struct rig_conf){1, .has_all_tables = true});
	struct uroce_txn_worker *worker = WORKER(0);
	uint64_t key = 0;
	int error;

	do {
		struct uroce_txn *txn = uroce_txn_begin(worker, UROCE_TXN_FASST);

		for (int i = 0; i < 100; i++)
			uroce_txn_insert(txn, TREE, key++, NULL);
		error = uroce_txn_commit(txn);
	} while (error == 0);
	ASSERT_FAILS(error, ENOSPC, "made for 4000 keys");
	cr_assert(key > 2 * TREE_COUNT && get(worker, TREE, key - 101) == 0 &&
		  get(worker, TREE, key - 100) == -1);
	cluster_close();
}
