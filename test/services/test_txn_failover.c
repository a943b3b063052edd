/* SPDX-License-Identifier: BSD-3-Clause */

/* Memory nodes that die, are cut off or are paused, in a cluster that has a store. */
#include "txn/node.h"
#include "txn_bank.h"

#define KEYS 3 /* one in each shard */
#define RESUMPTION_MS 200
#define VICTIM_ID 2 /* of its transaction, which is the cluster's second */

enum fate {
	KILLED,
	CUT_OFF
};

/* A node meets its fate after so many more frames, from any machine. */
static struct doom {
	int64_t frames;
	uint32_t node;
	enum fate fate;
	bool has_come;
} doom;

struct victim {
	struct uroce_txn_worker *worker;
	int error;
	bool has_ended;
};

static void
count_down(void *arg, const struct uroce_sim_host *from, const struct uroce_frame *frame)
{
	if (doom.frames-- == 0)
		link_of_node(doom.node)->cut = doom.has_come = true;
}

static void
arm(struct doom next)
{
	doom = next;
	uroce_sim_set_tap(cluster.sim, count_down, NULL);
}

static void
strike(void)
{
	uroce_sim_set_tap(cluster.sim, NULL, NULL);
	link_of_node(doom.node)->cut = true;
	if (doom.fate == KILLED)
		stop_node(doom.node);
}

static void
open_failover(enum uroce_txn_protocol protocol, uint32_t replicas, uint64_t seed)
{
	rig_open((struct rig_conf){3, replicas, seed % 2, seed, .protocol = protocol, true, true});
}

/* Adds 1 to a key of each shard, and to one that is hashed. It reads a key too, to be validated. */
static void
run_victim(void *arg)
{
	struct victim *victim = arg;
	struct uroce_txn *txn = uroce_txn_begin(victim->worker, rig.protocol);

	uroce_txn_want(txn, ACCOUNTS, KEYS, 1, UROCE_TXN_TO_READ);
	uroce_txn_want(txn, ACCOUNTS, 0, KEYS, UROCE_TXN_TO_INSERT);
	for (int key = 0; key < KEYS; key++)
		uroce_txn_insert(txn, ACCOUNTS, key, &(int64_t){1});
	uroce_txn_insert(txn, NAMES, 77, &(int64_t){1});
	victim->error = uroce_txn_commit(txn);
	victim->has_ended = true;
}

static bool
all_or_none(struct uroce_txn_worker *worker)
{
	int64_t value = get(worker, NAMES, 77);

	for (int key = 0; key < KEYS; key++)
		MUST(get(worker, ACCOUNTS, key) == value);
	set(worker, NAMES, 77, 2);
	for (int key = 0; key < KEYS; key++)
		set(worker, ACCOUNTS, key, 2);
	MUST(uroce_txn_check_replicas(worker) == 0);
	return value == 1;
}

static void
await_configuration(struct uroce_txn_worker *worker, uint64_t number)
{
	RUN_UNTIL(uroce_txn_worker_stats(worker)->configuration >= number);
}

static struct victim
new_victim(void)
{
	struct victim victim = {WORKER(0)};

	set(victim.worker, ACCOUNTS, KEYS, 1);
	cluster_run_ms(1);
	return victim;
}

/* Returns false once the commit has ended before the frame. */
static bool
lose_node_in_commit(enum uroce_txn_protocol protocol, uint32_t replicas, struct doom how,
		    int outcomes[2])
{
	open_failover(protocol, replicas, how.frames);
	struct victim victim = new_victim();
	uint64_t start_ms = cluster_ms();

	arm(how);
	uroce_txn_spawn(victim.worker, run_victim, &victim);
	RUN_UNTIL(doom.has_come || victim.has_ended);
	strike();
	await_configuration(victim.worker, 2);
	RUN_UNTIL(victim.has_ended);
	cr_assert_fast(cluster_ms() - start_ms < LEASE_MS + RESUMPTION_MS, "%d ms",
		       (int)(cluster_ms() - start_ms));
	cr_assert_fast(victim.error == (all_or_none(victim.worker) ? 0 : EAGAIN),
		       "node %u, frame %d: %s", how.node, (int)how.frames, strerror(victim.error));
	outcomes[victim.error == 0]++;
	cluster_close();
	return doom.has_come;
}

/* Each frame gets the next of three nodes and two fates; or with UROCE_EVERY_CASE, all six. */
static struct doom
doom_number(int number)
{
	return (struct doom){getenv("UROCE_EVERY_CASE") != NULL ? number / 6 : number, number % 3,
			     number / 3 % 2};
}

static void
lose_node_after_each_frame(enum uroce_txn_protocol protocol, uint32_t replicas)
{
	int outcomes[2] = {0};

	for (int i = 0; lose_node_in_commit(protocol, replicas, doom_number(i), outcomes);)
		i++;
	cr_assert(outcomes[0] > 1 && outcomes[1] > 1);
}

#define EACH_FRAME(name, protocol) \
	Test(txn_failover, name##_loses_a_node_after_each_frame_with_two_replicas) \
	{ \
		lose_node_after_each_frame(protocol, 2); \
	} \
	Test(txn_failover, name##_loses_a_node_after_each_frame_with_three_replicas) \
	{ \
		lose_node_after_each_frame(protocol, 3); \
	}

EACH_FRAME(ford, UROCE_TXN_FORD)
EACH_FRAME(farm, UROCE_TXN_FARM)
EACH_FRAME(fasst, UROCE_TXN_FASST)
EACH_FRAME(motor, UROCE_TXN_MOTOR)
EACH_FRAME(crest, UROCE_TXN_CREST)
EACH_FRAME(aura, UROCE_TXN_AURA)

static bool
has_commit_record(uint32_t node)
{
	for (uint32_t slot = 0; slot < cluster.nodes[node]->conf.workers; slot++)
		if (node_log_tail(cluster.nodes[node], slot, 0)->commit_record == VICTIM_ID)
			return true;
	return false;
}

static uint32_t
count_commit_records(void)
{
	return has_commit_record(0) + has_commit_record(1) + has_commit_record(2);
}

static void
cut_after_commit_record(void *arg, const struct uroce_sim_host *from,
			const struct uroce_frame *frame)
{
	if (from == cluster.hosts[CLIENT] && doom.frames-- == 0)
		uroce_sim_link(cluster.hosts[CLIENT])->cut = true;
}

/* Leaves a commit whose record only one node has, and its worker cut off. */
static struct victim *
leave_commit_in_doubt(uint32_t replicas, uint64_t seed)
{
	static int64_t frames[UROCE_TXN_MAX_REPLICAS + 1][2];
	static struct victim victim;

	for (;; frames[replicas][seed % 2]++) {
		open_failover(UROCE_TXN_FORD, replicas, seed % 2);
		victim = new_victim();
		doom.frames = frames[replicas][seed % 2];
		uroce_sim_set_tap(cluster.sim, cut_after_commit_record, NULL);
		uroce_txn_spawn(victim.worker, run_victim, &victim);
		cluster_run_ms(1);
		MUST(!victim.has_ended);
		if (count_commit_records() != 0)
			break;
		cluster_close();
	}
	MUST(count_commit_records() == 1);
	return &victim;
}

static bool
is_any_fenced(void)
{
	for (uint32_t node = 0; node < 3; node++)
		for (uint32_t slot = 0;
		     cluster.nodes[node] != NULL && slot < cluster.nodes[node]->conf.workers;
		     slot++)
			if (cluster.nodes[node]->worker_slots[slot].state == WORKER_FENCED)
				return true;
	return false;
}

/* The worker then comes back, and must be told what the survivors have decided. */
static void
lose_node_after_each_frame_of_recovery(uint32_t replicas)
{
	int outcomes[2] = {0};
	bool has_come = true;

	for (int i = 0; has_come; i++) {
		struct victim *victim = leave_commit_in_doubt(replicas, doom_number(i).frames);

		RUN_UNTIL(is_any_fenced());
		arm(doom_number(i));
		RUN_UNTIL(doom.has_come || joined_workers() == 0);
		has_come = doom.has_come;
		strike();
		uroce_sim_link(cluster.hosts[CLIENT])->cut = false;
		await_configuration(victim->worker, 2);
		RUN_UNTIL(victim->has_ended);
		cr_assert_fast(victim->error == (all_or_none(victim->worker) ? 0 : EAGAIN),
			       "trial %d: %s", i, strerror(victim->error));
		outcomes[victim->error == 0]++;
		cluster_close();
	}
	cr_assert(outcomes[0] != 0 && outcomes[1] > 10, "%d, %d", outcomes[0], outcomes[1]);
}

Test(txn_failover, a_node_is_lost_after_each_frame_of_a_recovery_with_two_replicas)
{
	lose_node_after_each_frame_of_recovery(2);
}

Test(txn_failover, a_node_is_lost_after_each_frame_of_a_recovery_with_three_replicas)
{
	lose_node_after_each_frame_of_recovery(3);
}

/* A failover has a thousand frames, so without UROCE_EVERY_CASE this tries every eleventh. */
Test(txn_failover, a_second_node_is_lost_during_a_failover)
{
	bool has_come = true;

	for (int i = 0; has_come; i += getenv("UROCE_EVERY_CASE") != NULL ? 1 : 11) {
		struct victim *victim = leave_commit_in_doubt(3, 0);
		uint32_t first = i % 3, second = (first + 1 + i / 3 % 2) % 3;

		doom = (struct doom){.node = first};
		strike();
		uroce_sim_link(cluster.hosts[CLIENT])->cut = false;
		RUN_UNTIL(uroce_txn_node_stats(cluster.nodes[second])->configuration == 2);
		arm((struct doom){i, second, KILLED});
		RUN_UNTIL(doom.has_come || victim->has_ended);
		has_come = doom.has_come;
		strike();
		await_configuration(victim->worker, 3);
		RUN_UNTIL(victim->has_ended);
		cr_assert_fast(victim->error == (all_or_none(victim->worker) ? 0 : EAGAIN),
			       "trial %d: %s", i, strerror(victim->error));
		cluster_close();
	}
}

static void
kill_node(uint32_t node)
{
	doom = (struct doom){.node = node};
	strike();
}

static void
await_replicas(struct uroce_txn_worker *worker, uint64_t configuration)
{
	await_configuration(worker, configuration);
	RUN_UNTIL(uroce_txn_worker_stats(worker)->replicas == rig.replicas);
}

static int64_t
moves_made(void)
{
	int64_t sum = 0;

	for (int i = 0; i < MAX_TELLERS; i++)
		sum += tellers[i].acknowledged;
	return sum;
}

/* Every first node is replaced in turn, so in the end all the data has been copied under load. */
static void
replace_nodes_under_load(enum uroce_txn_protocol protocol)
{
	struct uroce_txn_worker *workers[2];

	rig_open((struct rig_conf){3, 2, protocol % 2, protocol, .protocol = protocol, true, true,
				   true});
	for (int i = 0; i < 2; i++)
		workers[i] = WORKER(.inflight = 3, .sibling = i != 0 ? workers[0] : NULL);
	bank_open(workers[0]);
	cluster_set_faults((struct uroce_faults){0.002});
	cluster.step_ns = 50 * UROCE_US;
	for (int i = 0; i < 2; i++)
		bank_start(workers[i], i * 3, 3, INT64_MAX);
	for (uint32_t node = 0; node < 3; node++) {
		int64_t before = moves_made();

		RUN_UNTIL(moves_made() > before + 20);
		kill_node(node);
		await_replicas(workers[0], 3 * node + 2);
		link_of_node(node)->cut = false;
		start_node(node);
	}
	bank_await(0, 6, true);
	bank_audit(WORKER(0));
	cluster_close();
}

Test(txn_failover, spare_and_restarted_nodes_are_filled_under_load)
{
	replace_nodes_under_load(UROCE_TXN_FORD);
	replace_nodes_under_load(UROCE_TXN_FASST);
	replace_nodes_under_load(UROCE_TXN_FARM);
}

Test(txn_failover, and_under_the_newer_protocols)
{
	for (int protocol = UROCE_TXN_MOTOR; protocol < ALL_PROTOCOLS; protocol++)
		replace_nodes_under_load(protocol);
}

Test(txn_failover, a_spare_that_has_been_used_is_a_spare_again_in_the_next_definition)
{
	rig_open((struct rig_conf){3, 2, .has_failover = true, .has_spare = true});
	for (uint32_t node = 0; node < 2; node++) {
		struct uroce_txn_worker *worker = WORKER(0);

		kill_node(node);
		await_replicas(worker, 2);
		destroy_worker(worker);
		link_of_node(node)->cut = false;
		start_node(node);
		MUST(rig_define() == 0);
	}
	stop_node(SPARE);
	ASSERT_FAILS(rig_define(), ECONNREFUSED, "spare 0");
	cluster_close();
}

/* A node's program is paused, and its NIC goes on answering READs. */
Test(txn_failover, a_paused_node_never_serves_stale_data)
{
	for (int protocol = UROCE_TXN_FORD; protocol <= UROCE_TXN_MOTOR; protocol += 2) {
		open_failover(protocol, 2, 0);
		struct uroce_txn_worker *writer = WORKER(0), *reader = WORKER(0);
		struct uroce_txn_node *paused = cluster.nodes[0];
		struct uroce_txn *txn;
		int64_t value;

		set(writer, ACCOUNTS, 0, 1);
		pause_worker(reader);
		cluster.nodes[0] = NULL;
		await_configuration(writer, 2);
		set(writer, ACCOUNTS, 0, 2);
		/* Nothing that the survivors send can warn the reader. */
		link_of_node(1)->cut = link_of_node(2)->cut = true;
		MUST(uroce_txn_read(txn = uroce_txn_begin(reader, protocol), ACCOUNTS, 0, &value) ==
			     0 &&
		     value == 1);
		link_of_node(1)->cut = link_of_node(2)->cut = false;
		resume_worker(reader);
		ASSERT_FAILS(uroce_txn_commit(txn), EAGAIN, "failover");
		cluster.nodes[0] = paused;
		await_replicas(reader, 4);
		MUST(get(reader, ACCOUNTS, 0) == 2 && uroce_txn_check_replicas(reader) == 0);
		cluster_close();
	}
}

static int
try_worker(void)
{
	return uroce_txn_worker_create(cluster.fabrics[CLIENT],
				       &(struct uroce_txn_worker_conf){node_addresses, 3}) == NULL
		       ? errno
		       : 0;
}

Test(txn_failover, a_shard_with_no_copy_and_a_store_that_is_down_are_named)
{
	for (int is_store_down = 0; is_store_down < 2; is_store_down++) {
		int wanted = is_store_down ? ENOLINK : ENOTRECOVERABLE;

		open_failover(UROCE_TXN_FORD, 2, 0);
		struct victim victim = new_victim();

		rig.is_store_down = is_store_down;
		kill_node(0);
		if (!is_store_down)
			kill_node(1);
		run_victim(&victim);
		ASSERT_FAILS(victim.error, wanted,
			     is_store_down ? "the store is down" : "shard 0 has no copy left");
		ASSERT_FAILS(uroce_txn_abort(uroce_txn_begin(victim.worker, UROCE_TXN_FORD)),
			     wanted, "");
		ASSERT_FAILS(try_worker(), wanted, "");
		rig.is_store_down = false;
		cluster_run_ms(200);
		MUST(!is_store_down || !all_or_none(WORKER(0)));
		cluster_close();
	}
}

Test(txn_failover, a_worker_that_was_paused_joins_again)
{
	open_failover(UROCE_TXN_FORD, 2, 0);
	struct uroce_txn_worker *witness = WORKER(0), *sleeper = WORKER(0);
	struct uroce_txn *txn = uroce_txn_begin(sleeper, UROCE_TXN_FORD);

	MUST(uroce_txn_insert(txn, ACCOUNTS, 0, NULL) == 0);
	pause_worker(sleeper);
	RUN_UNTIL(joined_workers() == 1);
	set(witness, ACCOUNTS, 0, 5);
	resume_worker(sleeper);
	ASSERT_FAILS(uroce_txn_commit(txn), EAGAIN, "failover");
	cr_assert(get(sleeper, ACCOUNTS, 0) == 5 &&
		  uroce_txn_worker_stats(sleeper)->configuration == 1);
	cluster_close();
}
