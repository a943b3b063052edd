/* SPDX-License-Identifier: BSD-3-Clause */

/* Transactions that race, on links that lose packets, while workers and nodes die. */
#include "txn_rig.h"

#define KEYS 6
/* How long after the end of a lease its worker must have been recovered. */
#define RECOVERY_MS 300

struct teller {
	struct uroce_txn_worker *worker;
	struct uroce_rng rng;
	int protocol, left, error;
	bool has_ended;
};

static bool
adds_up(struct uroce_txn *txn)
{
	int64_t values[KEYS], sum = 0;
	uint32_t found;

	uroce_txn_range(txn, ACCOUNTS, 0, KEYS, NULL, values, &found);
	while (found != 0)
		sum += values[--found];
	return sum == 100 * KEYS;
}

static void
add(struct uroce_txn *txn, uint64_t key, int64_t amount)
{
	int64_t value = 0;

	uroce_txn_read(txn, ACCOUNTS, key, &value);
	value += amount;
	uroce_txn_write(txn, ACCOUNTS, key, &value);
}

static void
run_teller(void *arg)
{
	struct teller *teller = arg;

	while (teller->left != 0 && (teller->error == 0 || teller->error == EAGAIN)) {
		struct uroce_txn *txn =
			uroce_txn_begin(teller->worker, uroce_rng_below(&teller->rng, PROTOCOLS));
		uint64_t from = uroce_rng_below(&teller->rng, KEYS),
			 to = uroce_rng_below(&teller->rng, KEYS);
		bool is_right = from != to || adds_up(txn);

		if (from != to) {
			uroce_txn_want(txn, ACCOUNTS, to, from % 2, UROCE_TXN_TO_UPDATE);
			add(txn, from, -3);
			add(txn, to, 3);
		}
		teller->error = uroce_txn_commit(txn);
		teller->left -= teller->error == 0;
		if (teller->error == 0 && !is_right)
			teller->error = EILSEQ;
		for (uint64_t i = uroce_rng_below(&teller->rng, 200);
		     teller->error == EAGAIN && i != 0; i--)
			uroce_txn_yield(teller->worker);
	}
	teller->has_ended = true;
}

static void
open_bank(struct uroce_txn_worker *worker)
{
	for (int key = 0; key < KEYS; key++)
		set(worker, ACCOUNTS, key, 100);
}

static void
audit(struct uroce_txn_worker *worker)
{
	struct uroce_txn *txn = uroce_txn_begin(worker, UROCE_TXN_FORD);

	MUST(adds_up(txn) && uroce_txn_commit(txn) == 0 && uroce_txn_check_replicas(worker) == 0);
}

Test(txn_faults, money_adds_up_under_loss_with_protocols_mixed_and_a_worker_killed)
{
	for (uint64_t seed = 0; seed < 24; seed++) {
		struct uroce_txn_worker *workers[3];
		struct teller tellers[9];

		rig_open((struct rig_conf){3, seed % 3 + 1, seed % 2, seed});
		for (int i = 0; i < 3; i++)
			workers[i] = WORKER(.inflight = 3, .plain_atomics = i == 1);
		open_bank(workers[0]);
		cluster_set_faults((struct uroce_faults){0.02, 0.01, 0.01});
		for (int i = 0; i < 9; i++) {
			tellers[i] = (struct teller){workers[i / 3], {seed * 9 + i}, .left = 15};
			MUST(uroce_txn_spawn(workers[i / 3], run_teller, &tellers[i]) == 0);
		}
		RUN_UNTIL(tellers[8].left <= 10);
		pause_worker(workers[2]);
		uroce_txn_worker_destroy(workers[2]);
		for (int i = 0; i < 6; i++) {
			RUN_UNTIL(tellers[i].has_ended);
			cr_assert_fast(tellers[i].error == 0, "seed %d: %s", (int)seed,
				       strerror(tellers[i].error));
		}
		RUN_UNTIL(joined_workers() == 2);
		audit(workers[0]);
		cluster_close();
	}
}

/*
 * Adds `left` to every account, and writes a page so that its log takes several packets. If there
 * are backups, it also reads a record, which the commit must validate.
 */
static void
run_victim(void *arg)
{
	struct teller *victim = arg;
	struct uroce_txn *txn = uroce_txn_begin(victim->worker, victim->protocol);

	uroce_txn_want(txn, ACCOUNTS, KEYS, rig.replicas > 1, UROCE_TXN_TO_READ);
	uroce_txn_want(txn, ACCOUNTS, 0, KEYS, UROCE_TXN_TO_UPDATE);
	for (int key = 0; key < KEYS; key++)
		add(txn, key, victim->left);
	if (uroce_txn_insert(txn, PAGES, 0, noise(victim->left, UROCE_TXN_MAX_VALUE)) == EEXIST)
		uroce_txn_write(txn, PAGES, 0, noise(victim->left, UROCE_TXN_MAX_VALUE));
	victim->error = uroce_txn_commit(txn);
	victim->has_ended = true;
}

/* Checks that all accounts have gained the same, 0 or 1, and are unlocked. Returns the gain. */
static int64_t
all_or_none(struct uroce_txn_worker *witness)
{
	int64_t gain = get(witness, ACCOUNTS, 0) - 100;

	for (int key = 0; key < KEYS; key++)
		MUST(get(witness, ACCOUNTS, key) == 100 + gain);
	MUST((gain == 0 || gain == 1) && uroce_txn_check_replicas(witness) == 0);
	open_bank(witness);
	return gain;
}

static void
count_down(void *frames_left, const struct uroce_sim_host *from, const struct uroce_frame *frame)
{
	if (from == cluster.hosts[OTHER_CLIENT] && (*(int64_t *)frames_left)-- == 0)
		uroce_sim_link(cluster.hosts[OTHER_CLIENT])->cut = true;
}

/*
 * The victim's link is cut after each of its frames in turn, which is finer than each step. Once it
 * has been recovered it is let go on, as if it had only been paused.
 */
static void
cut_after_each_frame(enum uroce_txn_protocol protocol, struct rig_conf conf)
{
	uint64_t outcomes[2] = {0}, replayed = 0, freed = 0;
	int64_t frames_left = -1;

	rig_open(conf);
	struct uroce_txn_worker *witness = WORKER(0);
	struct uroce_sim_link *link = uroce_sim_link(cluster.hosts[OTHER_CLIENT]);

	uroce_sim_set_tap(cluster.sim, count_down, &frames_left);

	open_bank(witness);
	for (bool has_finished = false; !has_finished;) {
		struct teller victim = {WORKER(0), .protocol = protocol};
		uint64_t cut_ms;
		int64_t gain;

		/* This leaves a log of the same shape, for the next to overwrite. */
		run_victim(&victim);
		victim = (struct teller){victim.worker, .protocol = protocol, .left = 1};
		cluster_run_ms(2);
		frames_left = outcomes[0] + outcomes[1];
		uroce_txn_spawn(victim.worker, run_victim, &victim);
		RUN_UNTIL(link->cut || victim.has_ended);
		has_finished = victim.has_ended;
		link->cut = true;
		frames_left = -1;
		pause_worker(victim.worker);
		cut_ms = cluster_ms();
		RUN_UNTIL(joined_workers() == 1);
		cr_assert_fast(cluster_ms() - cut_ms < LEASE_MS + RECOVERY_MS, "%d ms",
			       (int)(cluster_ms() - cut_ms));
		outcomes[gain = all_or_none(witness)]++;
		MUST(gain == 1 || !has_finished);

		link->cut = false;

		resume_worker(victim.worker);
		RUN_UNTIL(victim.has_ended);
		MUST(victim.error == EHOSTDOWN || (victim.error == 0 && gain == 1));
		MUST(all_or_none(witness) == 0);
		pause_worker(victim.worker);
		uroce_txn_worker_destroy(victim.worker);
		cluster.client_count = 1;
	}
	for (uint32_t i = 0; i < conf.nodes; i++) {
		replayed += uroce_txn_node_stats(cluster.nodes[i])->replayed_records;
		freed += uroce_txn_node_stats(cluster.nodes[i])->freed_locks;
	}
	cr_assert(outcomes[0] != 0 && outcomes[1] > 1 && freed != 0 &&
		  (replayed != 0 || conf.nodes == 1));
	cluster_close();
}

Test(txn_faults, farm_is_cut_off_after_each_frame)
{
	cut_after_each_frame(UROCE_TXN_FARM, (struct rig_conf){3, 2});
}

Test(txn_faults, ford_is_cut_off_after_each_frame)
{
	cut_after_each_frame(UROCE_TXN_FORD, (struct rig_conf){1});
	cut_after_each_frame(UROCE_TXN_FORD, (struct rig_conf){2, 1, true});
	cut_after_each_frame(UROCE_TXN_FORD, (struct rig_conf){3, 3});
}

Test(txn_faults, fasst_and_hybrid_are_cut_off_after_each_frame)
{
	cut_after_each_frame(UROCE_TXN_FASST, (struct rig_conf){3, 1});
	cut_after_each_frame(UROCE_TXN_FASST, (struct rig_conf){3, 2, true});
	cut_after_each_frame(UROCE_TXN_HYBRID, (struct rig_conf){2, 2});
}

/* A victim is cut off after so many frames, and the two nodes from each other. */
static void
partition_after(int64_t frames)
{
	rig_open((struct rig_conf){2});
	struct uroce_txn_worker *opener = WORKER(0);
	struct teller victim = {WORKER(0), .protocol = UROCE_TXN_FORD, .left = 1};

	open_bank(victim.worker);
	pause_worker(opener);
	uroce_txn_worker_destroy(opener);
	uroce_sim_set_tap(cluster.sim, count_down, &frames);
	uroce_txn_spawn(victim.worker, run_victim, &victim);
	RUN_UNTIL(frames < 0 || victim.has_ended);
	cluster_run_ms(1);
	uroce_sim_set_tap(cluster.sim, NULL, NULL);
	uroce_sim_link(cluster.hosts[OTHER_CLIENT])->cut =
		uroce_sim_link(cluster.hosts[HOST])->cut = true;
	pause_worker(victim.worker);
	uroce_txn_worker_destroy(victim.worker);
	cluster_run_ms(15000);
	cluster.client_count = 0;
	MUST(joined_workers() == 1);
}

Test(txn_faults, recovery_waits_out_a_partition_between_nodes)
{
	uint64_t outcomes[2] = {0};

	for (int frames = 0; frames < 36; frames++) {
		partition_after(frames);
		uroce_sim_link(cluster.hosts[HOST])->cut = false;
		RUN_UNTIL(joined_workers() == 0);
		outcomes[all_or_none(WORKER(0))]++;
		cluster_close();
	}
	cr_assert(outcomes[0] != 0 && outcomes[1] != 0);
}

Test(txn_faults, a_node_whose_peer_stays_down_can_be_defined_again)
{
	partition_after(5);
	rig.nodes = 1;
	MUST(uroce_txn_define(cluster.fabrics[CLIENT], node_addresses, 1,
			      &(struct uroce_txn_schema){&(struct uroce_txn_table){KEYS, 8}, 1}) ==
	     0);
	MUST(get(WORKER(0), ACCOUNTS, 0) == -1 && joined_workers() == 1);
	cluster_close();
}

Test(txn_faults, a_paused_worker_cannot_write_once_its_locks_are_anothers)
{
	for (int protocol = 0; protocol < PROTOCOLS; protocol++) {
		rig_open((struct rig_conf){2, 2});
		struct uroce_txn_worker *witness = WORKER(0), *sleeper = WORKER(0);
		struct uroce_txn *txn;

		open_bank(sleeper);
		txn = uroce_txn_begin(sleeper, protocol);
		add(txn, 0, 1);
		add(txn, 1, 1);
		pause_worker(sleeper);
		cluster_run_ms(LEASE_MS + RECOVERY_MS);
		set(witness, ACCOUNTS, 0, 5);
		resume_worker(sleeper);
		ASSERT_FAILS(uroce_txn_commit(txn), EHOSTDOWN, "shut this worker out");
		MUST(uroce_txn_commit(uroce_txn_begin(sleeper, protocol)) == EHOSTDOWN);
		MUST(get(witness, ACCOUNTS, 0) == 5 && get(witness, ACCOUNTS, 1) == 100);
		cluster_close();
	}
}

Test(txn_faults, a_node_that_is_lost_in_a_commit_leaves_all_or_none_on_the_others)
{
	uint64_t outcomes[2] = {0};

	for (int i = 0; i < 8 * PROTOCOLS; i++) {
		rig_open((struct rig_conf){3, 2});
		struct teller victim = {WORKER(0), .protocol = i % PROTOCOLS, .left = 1};
		struct uroce_txn_worker *witness;
		uint64_t round_trips;
		int64_t gain;

		open_bank(victim.worker);
		round_trips = uroce_txn_worker_stats(victim.worker)->round_trips + i / PROTOCOLS;
		uroce_txn_spawn(victim.worker, run_victim, &victim);
		RUN_UNTIL(victim.has_ended ||
			  uroce_txn_worker_stats(victim.worker)->round_trips > round_trips);
		/* The witness connects to all nodes now, and never uses the one that stops. */
		pause_worker(victim.worker);
		uroce_sim_link(cluster.hosts[CLIENT])->cut = true;
		witness = WORKER(0);
		get(witness, ACCOUNTS, 0 + 3 * KEYS);
		stop_node(1);
		uroce_sim_link(cluster.hosts[CLIENT])->cut = false;
		resume_worker(victim.worker);
		RUN_UNTIL(victim.has_ended);
		MUST(victim.error == EHOSTDOWN || victim.error == 0);
		RUN_UNTIL(victim.error == 0 || joined_workers() == 1);
		outcomes[gain = get(witness, ACCOUNTS, 0) - 100]++;
		for (int key = 0; key < KEYS; key++)
			MUST(key % 3 == 1 || get(witness, ACCOUNTS, key) == 100 + gain);
		cluster_close();
	}
	cr_assert(outcomes[0] != 0 && outcomes[1] != 0);
}

static void
run_counter(void *arg)
{
	struct teller *teller = arg;

	while (!teller->has_ended) {
		struct uroce_txn *txn = uroce_txn_begin(teller->worker, UROCE_TXN_HYBRID);

		uroce_txn_want(txn, ACCOUNTS, 0, 1, UROCE_TXN_TO_UPDATE);
		add(txn, 0, 1);
		teller->left -= uroce_txn_commit(txn) == 0;
	}
}

Test(txn_faults, a_hot_lock_is_queued_fairly_and_the_wait_has_an_end)
{
	for (int loopback = 0; loopback < 2; loopback++) {
		rig_open((struct rig_conf){1, 1, loopback});
		struct uroce_txn_worker *workers[] = {WORKER(.inflight = 4), WORKER(.inflight = 4)};
		struct teller tellers[8];
		struct uroce_txn *holder, *waiter;
		uint64_t start_ms;

		open_bank(workers[0]);
		for (int i = 0; i < 8; i++) {
			tellers[i] = (struct teller){workers[i % 2], .left = 200};
			uroce_txn_spawn(workers[i % 2], run_counter, &tellers[i]);
		}
		RUN_UNTIL(tellers[0].left == 0);
		for (int i = 0; i < 8; i++) {
			cr_assert(abs(tellers[i].left) < 20, "teller %d has %d left", i,
				  tellers[i].left);
			tellers[i].has_ended = true;
		}
		cluster_run_ms(10);
		add(holder = uroce_txn_begin(workers[0], UROCE_TXN_FORD), 0, 1);
		start_ms = cluster_ms();
		add(waiter = uroce_txn_begin(workers[1], UROCE_TXN_HYBRID), 0, 1);
		cr_assert(uroce_txn_commit(waiter) == EAGAIN && cluster_ms() - start_ms - 2 < 3);
		MUST(uroce_txn_commit(holder) == 0);
		cluster_close();
	}
}
