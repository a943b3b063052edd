/* SPDX-License-Identifier: BSD-3-Clause */

/* What is particular to motor, crest and aura; and every protocol under loss. */
#include "txn_bank.h"

#define NUMBER(value) (&(int64_t){value})

Test(txn_protocols, coins_add_up_under_loss_with_a_worker_killed)
{
	for (uint64_t seed = 0; seed < 6 * (ALL_PROTOCOLS - 1); seed++) {
		struct uroce_txn_worker *workers[3];

		rig_open((struct rig_conf){3, seed % 3 + 1, seed % 2, seed,
					   .protocol = 1 + seed / 6, true});
		for (int i = 0; i < 3; i++)
			workers[i] = WORKER(.inflight = 4, .plain_atomics = i == 1);
		bank_open(workers[0]);
		cluster_set_faults((struct uroce_faults){0.01, 0.005, 0.005});
		for (int i = 0; i < 3; i++)
			bank_start(workers[i], i * 4, 4, 12);
		RUN_UNTIL(tellers[8].left <= 6);
		destroy_worker(workers[2]);
		bank_await(0, 8, false);
		RUN_UNTIL(joined_workers() == 2);
		bank_audit(workers[0]);
		cluster_close();
	}
}

Test(txn_protocols, a_table_of_the_wrong_kind_has_an_error_of_its_own)
{
	static const char *const users[] = {
		[UROCE_TXN_FARM] = "ford", "ford", "ford", "motor", "motor", "crest", "aura"};

	for (int owner = UROCE_TXN_FARM; owner < ALL_PROTOCOLS; owner++) {
		rig_open((struct rig_conf){1, .protocol = owner, true});
		struct uroce_txn_worker *worker = WORKER(0);
		struct uroce_txn *txn;

		for (int protocol = UROCE_TXN_FARM; protocol < ALL_PROTOCOLS; protocol++) {
			if (strcmp(users[protocol], users[owner]) == 0)
				continue;
			uroce_txn_insert(txn = uroce_txn_begin(worker, protocol), ACCOUNTS, 0,
					 NULL);
			ASSERT_FAILS(uroce_txn_commit(txn), EMEDIUMTYPE, users[owner]);
		}
		MUST(uroce_txn_insert(txn = uroce_txn_begin(worker, owner), ACCOUNTS, 0, NULL) ==
		     0);
		uroce_txn_scan(txn, NAMES, 0, 9, 9, NULL, NULL, &(uint32_t){0});
		ASSERT_FAILS(uroce_txn_commit(txn), EMEDIUMTYPE, "not ordered");
		MUST(get(worker, ACCOUNTS, 0) == -1);
		cluster_close();
	}
}

static int
define(struct uroce_txn_table table, struct uroce_txn_table_options options)
{
	return uroce_txn_define_with(cluster.fabrics[CLIENT], node_addresses, 1,
				     &(struct uroce_txn_schema){&table, 1},
				     &(struct uroce_txn_options){&options});
}

Test(txn_protocols, options_that_do_not_fit_are_refused)
{
	const struct uroce_txn_table plain = {9, 8};

	rig_open((struct rig_conf){1});
	ASSERT_FAILS(define(plain, (struct uroce_txn_table_options){9}), EINVAL, "unknown format");
	ASSERT_FAILS(define(plain, (struct uroce_txn_table_options){.versions = 2}), EINVAL,
		     "only a versioned");
	ASSERT_FAILS(
		define(plain, (struct uroce_txn_table_options){UROCE_TXN_VERSIONED, .versions = 9}),
		EINVAL, "2 to 8");
	ASSERT_FAILS(define(plain, (struct uroce_txn_table_options){UROCE_TXN_CELLS,
								    .cell_sizes = {4, 5}}),
		     EINVAL, "add up");
	ASSERT_FAILS(define((struct uroce_txn_table){9, 513},
			    (struct uroce_txn_table_options){.is_ordered = true}),
		     EINVAL, "512");
	ASSERT_FAILS(define((struct uroce_txn_table){20000, 512},
			    (struct uroce_txn_table_options){UROCE_TXN_VERSIONED, true, 8}),
		     EINVAL, "fewer versions");
	MUST(define((struct uroce_txn_table){3000, 512},
		    (struct uroce_txn_table_options){UROCE_TXN_VERSIONED, true}) == 0);
	rig.protocol = UROCE_TXN_MOTOR;
	for (struct uroce_txn_worker *worker = WORKER(0);
	     uroce_txn_worker_stats(worker)->commits < 3000;)
		set(worker, 0, uroce_txn_worker_stats(worker)->commits, 1);
	cluster_close();
}

Test(txn_protocols, motor_reads_its_snapshot_until_that_is_too_old)
{
	rig_open((struct rig_conf){2, 2, .protocol = UROCE_TXN_MOTOR, true});
	struct uroce_txn_worker *reader = WORKER(0), *writer = WORKER(0);
	const struct uroce_txn_worker_stats *stats = uroce_txn_worker_stats(reader);
	int64_t value;

	for (int changes = 0; changes <= 4; changes++) {
		struct uroce_txn *txn = uroce_txn_begin(reader, UROCE_TXN_MOTOR);
		uint64_t before;

		set(writer, ACCOUNTS, 1, 100);
		uroce_txn_read(txn, ACCOUNTS, 0, NULL);
		set(writer, ACCOUNTS, 0, 1);
		set(writer, NAMES, changes, 1);
		for (int i = 0; i < changes; i++)
			set(writer, ACCOUNTS, 1, i);
		MUST(uroce_txn_read(txn, NAMES, changes, NULL) == ENOENT);
		if (changes == 4) {
			uroce_txn_read(txn, ACCOUNTS, 1, &value);
			ASSERT_FAILS(uroce_txn_commit(txn), ESTALE, "too old");
			break;
		}
		MUST(uroce_txn_read(txn, ACCOUNTS, 1, &value) == 0 && value == 100);
		before = stats->round_trips;
		MUST(uroce_txn_commit(txn) == 0 && stats->round_trips == before);
	}
	cluster_close();
}

/* Both read both keys. Returns the number of commits. */
static int
race(struct uroce_txn_worker **workers, enum uroce_txn_protocol protocol, bool share_a_key)
{
	struct uroce_txn *txns[2];
	int commits = 0;

	for (int i = 0; i < 2; i++)
		set(workers[0], ACCOUNTS, i, 1);
	for (int i = 0; i < 2; i++)
		uroce_txn_range(txns[i] = uroce_txn_begin(workers[i], protocol), ACCOUNTS, 0, 2,
				NULL, NULL, &(uint32_t){0});
	for (int i = 0; i < 2; i++) {
		uroce_txn_write(txns[i], ACCOUNTS, share_a_key ? 0 : i, NUMBER(0));
		commits += uroce_txn_commit(txns[i]) == 0;
	}
	return commits;
}

Test(txn_protocols, only_snapshot_isolation_allows_write_skew_and_none_a_lost_update)
{
	for (int protocol = UROCE_TXN_MOTOR; protocol < ALL_PROTOCOLS; protocol++) {
		rig_open((struct rig_conf){2, .protocol = protocol});
		struct uroce_txn_worker *worker = WORKER(.inflight = 2),
					*workers[] = {worker, worker};

		cr_assert_eq(race(workers, protocol, false),
			     protocol == UROCE_TXN_SNAPSHOT ? 2 : 1);
		cr_assert_eq(race(workers, protocol, true), 1);
		cluster_close();
	}
}

Test(txn_protocols, crest_lets_two_transactions_write_the_cells_of_one_row)
{
	for (int plain = 0; plain < 2; plain++) {
		rig_open((struct rig_conf){2, 2, .protocol = UROCE_TXN_CREST, true});
		struct uroce_txn_worker *workers[] = {WORKER(.plain_atomics = plain),
						      WORKER(.plain_atomics = plain)};
		struct uroce_txn *txns[2];
		int64_t row[2];

		set(workers[0], ROWS, 5, 1);
		for (int i = 0; i < 2; i++) {
			MUST(uroce_txn_use_cells(
				     txns[i] = uroce_txn_begin(workers[i], UROCE_TXN_CREST), ROWS,
				     1 << i) == 0);
			MUST(uroce_txn_write(txns[i], ROWS, 5, (int64_t[]){10 + i, 20 + i}) == 0);
			MUST(uroce_txn_read(txns[i], ROWS, 5, row) == 0 && row[1 - i] == 0);
		}
		MUST(uroce_txn_commit(txns[0]) == 0 && uroce_txn_commit(txns[1]) == 0);
		MUST(uroce_txn_read(txns[0] = uroce_txn_begin(workers[0], UROCE_TXN_CREST), ROWS, 5,
				    row) == 0);
		cr_assert(row[0] == 10 && row[1] == 21);
		ASSERT_FAILS(uroce_txn_use_cells(txns[0], ROWS, 4), EINVAL, "none of the cells");
		uroce_txn_abort(txns[0]);
		cluster_close();
	}
}

struct counter {
	struct uroce_txn_worker *worker;
	int left, commits, aborts;
};

/* Adds 1 to key 0, having read key 1. */
static void
count(void *arg)
{
	struct counter *counter = arg;

	while (counter->left-- > 0) {
		struct uroce_txn *txn = uroce_txn_begin(counter->worker, UROCE_TXN_CREST);
		int64_t value = 0;

		uroce_txn_want(txn, ACCOUNTS, 1, 1, UROCE_TXN_TO_READ);
		uroce_txn_want(txn, ACCOUNTS, 0, 1, UROCE_TXN_TO_UPDATE);
		uroce_txn_read(txn, ACCOUNTS, 0, &value);
		uroce_txn_write(txn, ACCOUNTS, 0, NUMBER(value + 1));
		++*(uroce_txn_commit(txn) == 0 ? &counter->commits : &counter->aborts);
	}
}

Test(txn_protocols, crest_hands_a_hot_lock_on_and_aborts_with_its_giver)
{
	for (uint32_t i = 0; i < 4; i++) {
		rig_open((struct rig_conf){2, i % 2 + 1, .protocol = UROCE_TXN_CREST});
		struct counter counter = {WORKER(.inflight = 8), 400};
		struct uroce_txn_worker *spoiler = WORKER(0);
		bool spoils = i / 2;

		set(spoiler, ACCOUNTS, 0, 0);
		for (int fiber = 0; fiber < 8; fiber++)
			uroce_txn_spawn(counter.worker, count, &counter);
		for (int step = 0; uroce_txn_worker_poll(counter.worker) != 0; step++) {
			cluster_step();
			if (spoils && step % 200 == 0) {
				struct uroce_txn *txn = uroce_txn_begin(spoiler, UROCE_TXN_CREST);

				if (uroce_txn_insert(txn, ACCOUNTS, 1, NULL) == EEXIST)
					uroce_txn_write(txn, ACCOUNTS, 1, NULL);
				uroce_txn_commit(txn);
			}
		}
		cr_assert(get(spoiler, ACCOUNTS, 0) == counter.commits &&
				  (counter.aborts != 0) == spoils,
			  "%d commits, %d aborts", counter.commits, counter.aborts);
		cr_assert(uroce_txn_worker_stats(counter.worker)->handovers > 200 &&
			  uroce_txn_check_replicas(spoiler) == 0);
		cluster_close();
	}
}

/* A call uses three far-apart rows. Which rows go together changes with `era`. */
static struct {
	struct uroce_txn_worker *workers[3];
	struct uroce_rng rng;
	uint64_t era, commits, lost_calls;
	bool has_ended;
} club;

static bool
visit_club(void *arg, struct uroce_txn *txn, void *data, uint32_t len)
{
	const uint64_t *keys = data;

	for (int i = 0; i < 3; i++)
		uroce_txn_want(txn, ACCOUNTS, keys[i], 1, UROCE_TXN_TO_INSERT);
	for (int i = 0; i < 3; i++)
		if (uroce_txn_insert(txn, ACCOUNTS, keys[i], NULL) == EEXIST)
			uroce_txn_write(txn, ACCOUNTS, keys[i], NULL);
	return true;
}

static void
call_clubs(void *worker)
{
	while (!club.has_ended) {
		uint64_t number = uroce_rng_below(&club.rng, 6), keys[3];
		int error;

		/* A group is 7 or 8 rows, and these start 125 rows, or 16 groups, apart. */
		for (uint64_t i = 0; i < 3; i++)
			keys[i] = (i * 5 + (number + club.era * i) % 6) * 125 +
				  (i + 3 * club.era) * 16 + uroce_rng_below(&club.rng, 7);
		error = uroce_txn_call(worker, UROCE_TXN_AURA, keys, sizeof(keys));
		club.commits += error == 0;
		club.lost_calls += error == ECONNRESET;
		uroce_txn_yield(worker);
	}
}

/* Runs so many commits, and returns the RPCs for locks that each took. */
static double
lock_requests_over(uint64_t commits, uint32_t workers)
{
	double requests = 0;

	for (int sign = -1; sign <= 1; sign += 2) {
		for (uint32_t i = 0; i < workers; i++)
			requests += sign *
				    (double)uroce_txn_worker_stats(club.workers[i])->lock_requests;
		club.commits = 0;
		RUN_UNTIL(sign > 0 || club.commits >= commits);
	}
	return requests / (double)commits;
}

Test(txn_protocols, aura_learns_cohorts_and_again_when_they_change_or_an_owner_dies)
{
	rig_open((struct rig_conf){2, 2, .protocol = UROCE_TXN_AURA});
	cluster.step_ns = 10 * UROCE_US;
	for (int i = 0; i < 3; i++) {
		uroce_txn_set_procedure(club.workers[i] = WORKER(.inflight = 2), visit_club, NULL);
		for (int fiber = 0; fiber < 2; fiber++)
			uroce_txn_spawn(club.workers[i], call_clubs, club.workers[i]);
	}
	for (club.era = 0; club.era < 2; club.era++) {
		double at_first = lock_requests_over(200, 3), settled;

		lock_requests_over(8000, 3);
		settled = lock_requests_over(1000, 3);
		cr_assert(at_first > 0.5 && settled < 0.05, "%.2f, and then %.2f", at_first,
			  settled);
	}
	for (int i = 0; i < 3; i++) {
		const struct uroce_txn_worker_stats *stats =
			uroce_txn_worker_stats(club.workers[i]);

		cr_assert(stats->routed > 1000 && stats->commits > 1000 &&
			  stats->atomics * 100 < stats->commits);
	}
	club.era = 1;
	pause_worker(club.workers[2]);
	cluster.step_ns = 100 * UROCE_US;
	RUN_UNTIL(joined_workers() == 2);
	lock_requests_over(3000, 2);
	cr_assert(lock_requests_over(500, 2) < 0.05);
	resume_worker(club.workers[2]);
	cluster_close();
}

static int
poll_those_that_stay(void)
{
	uroce_txn_worker_poll(club.workers[0]);
	uroce_txn_worker_poll(club.workers[1]);
	return 0;
}

/* An owner is destroyed in the middle of the others' calls, none of which may be lost. */
static void
leave_club(int seed, double loss, uint64_t step_ns)
{
	rig_open((struct rig_conf){2, 2, .seed = seed, .lease_ms = 20000,
				   .protocol = UROCE_TXN_AURA});
	cluster.step_ns = 100 * UROCE_US;
	club.rng.state = seed;
	club.has_ended = false;
	for (int i = 0; i < 3; i++)
		uroce_txn_set_procedure(club.workers[i] = WORKER(.inflight = 2), visit_club, NULL);
	uroce_txn_call(club.workers[2], UROCE_TXN_AURA, (uint64_t[3]){1, 2, 3},
		       sizeof(uint64_t[3]));
	for (int i = 0; i < 4; i++)
		uroce_txn_spawn(club.workers[i % 2], call_clubs, club.workers[i % 2]);
	RUN_UNTIL(uroce_txn_worker_stats(club.workers[2])->commits > 20);

	cluster_set_faults((struct uroce_faults){.loss = loss});
	cluster.step_ns = step_ns;
	cluster_run_ms(20);
	cluster.poll_more = poll_those_that_stay;
	destroy_worker(club.workers[2]);
	cluster.poll_more = NULL;
	club.has_ended = true;
	for (int i = 0; i < 2; i++)
		RUN_UNTIL(uroce_txn_worker_poll(club.workers[i]) == 0);
	cr_assert_eq(club.lost_calls, 0, "seed %d", seed);

	cluster_set_faults((struct uroce_faults){0});
	cluster.step_ns = 10 * UROCE_MS;
	destroy_worker(club.workers[0]);
	cluster_close();
}

Test(txn_protocols, an_owner_that_leaves_waits_for_slow_transactions)
{
	for (int seed = 1; seed <= 5; seed++)
		leave_club(seed, 0, 200 * UROCE_MS);
}

Test(txn_protocols, an_owner_that_leaves_waits_for_calls_and_replies_that_are_resent)
{
	for (int seed = 1; seed <= 40; seed++)
		leave_club(seed, 0.25, 100 * UROCE_US);
}
