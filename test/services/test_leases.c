/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Either end may be silent for as long as the lease or the timeout says, and then is given up. A
 * program that is stopped is not polled. If it has its own engine, its link is also cut.
 */
#include "txn_rig.h"

/* Longer than each fixed wait: a QP's usual retries, the least silence, and a call's timeout. */
#define LONG_MS 20000
/* For the pings that must get through before a lease ends. */
#define MARGIN_MS 300
#define RECOVERY_MS 300
#define PENDING (-1)

static void
cut(enum machine machine, bool is_cut)
{
	uroce_sim_link(cluster.hosts[machine])->cut = is_cut;
}

static void
cut_for(enum machine machine, uint64_t ms)
{
	cut(machine, true);
	cluster_run_ms(ms);
	cut(machine, false);
}

struct counter {
	struct uroce_txn_worker *worker;
	enum uroce_txn_protocol protocol;
	int commits, error;
	bool must_end, has_ended;
};

/* Each transaction adds 1 to an account on each of two nodes. */
static void
count_up(void *arg)
{
	struct counter *counter = arg;

	while (!counter->must_end && counter->error == 0) {
		struct uroce_txn *txn = uroce_txn_begin(counter->worker, counter->protocol);

		uroce_txn_want(txn, ACCOUNTS, 0, 2, UROCE_TXN_TO_UPDATE);
		for (uint64_t key = 0; key < 2; key++) {
			int64_t value = 0;

			uroce_txn_read(txn, ACCOUNTS, key, &value);
			uroce_txn_write(txn, ACCOUNTS, key, &(int64_t){value + 1});
		}
		counter->error = uroce_txn_commit(txn);
		counter->commits += counter->error == 0;
	}
	counter->has_ended = true;
}

static void
start_counter(struct counter *counter, enum uroce_txn_protocol protocol)
{
	*counter = (struct counter){WORKER(0), protocol};
	set(counter->worker, ACCOUNTS, 0, 0);
	set(counter->worker, ACCOUNTS, 1, 0);
	MUST(uroce_txn_spawn(counter->worker, count_up, counter) == 0);
	RUN_UNTIL(counter->commits == 2);
}

static void
expect_counter_to_go_on(struct counter *counter)
{
	int commits = counter->commits;

	RUN_UNTIL(counter->commits > commits + 1 || counter->has_ended);
	counter->must_end = true;
	RUN_UNTIL(counter->has_ended);
	cr_assert_eq(counter->error, 0, "protocol %d: %s", counter->protocol, uroce_last_error());
	MUST(get(counter->worker, ACCOUNTS, 0) == counter->commits &&
	     get(counter->worker, ACCOUNTS, 1) == counter->commits);
	MUST(uroce_txn_node_stats(cluster.nodes[0])->recoveries == 0 &&
	     uroce_txn_node_stats(cluster.nodes[1])->recoveries == 0);
}

/* Until the node has a request to answer, or the worker a one-sided operation in flight. */
static void
run_into_a_round_trip(const struct counter *counter)
{
	uint64_t requests = uroce_txn_node_stats(cluster.nodes[0])->requests;

	if (counter->protocol >= UROCE_TXN_FASST)
		RUN_UNTIL(uroce_txn_node_stats(cluster.nodes[0])->requests != requests);
}

Test(leases, a_worker_that_is_stopped_within_its_lease_goes_on)
{
	static const uint32_t leases_ms[] = {5000, LONG_MS, 86400000};

	for (size_t i = 0; i < UROCE_DIM(leases_ms) * 2 * PROTOCOLS; i++) {
		uint32_t lease_ms = leases_ms[i / PROTOCOLS / 2];
		bool has_own_engine = i / PROTOCOLS % 2;
		struct counter counter;

		rig_open((struct rig_conf){2, 2, !has_own_engine, .lease_ms = lease_ms});
		start_counter(&counter, i % PROTOCOLS);
		MUST(uroce_txn_worker_stats(counter.worker)->lease_ms == lease_ms);
		run_into_a_round_trip(&counter);
		pause_worker(counter.worker);
		cut(CLIENT, has_own_engine);
		cluster_run_ms(UROCE_MIN(lease_ms, LONG_MS) - 10);
		cut(CLIENT, false);
		resume_worker(counter.worker);
		expect_counter_to_go_on(&counter);
		cluster_close();
	}
}

Test(leases, a_worker_waits_for_a_node_that_is_stopped_or_cut_off_within_the_lease)
{
	for (int i = 0; i < 2 * PROTOCOLS; i++) {
		struct uroce_txn_node *node;
		struct counter counter;

		rig_open((struct rig_conf){2, 2, i % 2, .lease_ms = LONG_MS});
		start_counter(&counter, i % PROTOCOLS);
		node = cluster.nodes[1];
		if (i < PROTOCOLS) {
			cut_for(HOST, LONG_MS - MARGIN_MS);
		} else {
			/*
			 * Its engine goes on with one-sided operations. Long steps keep them few.
			 */
			cluster.nodes[1] = NULL;
			cluster.step_ns = 5 * UROCE_MS;
			cluster_run_ms(LONG_MS - MARGIN_MS);
			cluster.step_ns = 0;
			cluster.nodes[1] = node;
		}
		expect_counter_to_go_on(&counter);
		cluster_close();
	}
}

Test(leases, the_lease_of_a_worker_counts_from_its_pause_and_not_from_an_earlier_ping)
{
	rig_open((struct rig_conf){1, .lease_ms = 4000});
	struct uroce_txn_worker *worker = WORKER(0);

	for (int idle_ms = 10; idle_ms < 1200; idle_ms += 95) {
		cluster_run_ms(idle_ms);
		pause_worker(worker);
		cluster_run_ms(3995);
		resume_worker(worker);
		set(worker, ACCOUNTS, 0, idle_ms);
	}
	cr_assert_eq(uroce_txn_node_stats(cluster.nodes[0])->recoveries, 0);
	cluster_close();
}

Test(leases, a_dead_worker_is_recovered_when_its_lease_ends)
{
	for (int protocol = 0; protocol < PROTOCOLS; protocol++) {
		struct uroce_txn_worker *witness;
		struct counter counter;
		uint64_t start_ms;

		rig_open((struct rig_conf){2, 2, .lease_ms = LONG_MS});
		start_counter(&counter, protocol);
		witness = WORKER(0);
		run_into_a_round_trip(&counter);
		pause_worker(counter.worker);
		cut(CLIENT, true);
		start_ms = cluster_ms();
		RUN_UNTIL(joined_workers() == 1);
		cr_assert(cluster_ms() - start_ms - LONG_MS < RECOVERY_MS, "%d ms",
			  (int)(cluster_ms() - start_ms));
		MUST(get(witness, ACCOUNTS, 0) == get(witness, ACCOUNTS, 1));
		set(witness, ACCOUNTS, 0, 1);
		set(witness, ACCOUNTS, 1, 1);
		resume_worker(counter.worker);
		cluster_close();
	}
}

Test(leases, a_worker_gives_a_dead_node_up_when_the_lease_ends)
{
	for (int protocol = 0; protocol < PROTOCOLS; protocol++) {
		struct counter counter;
		uint64_t start_ms;

		rig_open((struct rig_conf){2, 2, .lease_ms = LONG_MS});
		start_counter(&counter, protocol);
		stop_node(1);
		start_ms = cluster_ms();
		RUN_UNTIL(counter.has_ended);
		cr_assert(counter.error == EHOSTDOWN &&
				  cluster_ms() - start_ms - LONG_MS < LONG_MS / 20,
			  "%d ms", (int)(cluster_ms() - start_ms));
		/* The other node does not wait a second lease for the dead one. */
		RUN_UNTIL(joined_workers() == 0);
		cr_assert_lt(cluster_ms() - start_ms, LONG_MS + 6000);
		cluster_close();
	}
}

static char value[9000];
static struct uroce_kv_item item = {"k", 1, value, sizeof(value), sizeof(value)};
static int outcome;

static void
keep_outcome(void *arg, int error)
{
	outcome = error;
}

static void
open_store(uint32_t lease_ms, const char *host)
{
	cluster_open(1, 4096);
	if (host != NULL)
		start_host(1 << 20);
	cluster.store = uroce_kv_store_create(&(struct uroce_kv_store_conf){100, .host = host});
	cluster.kv_servers[0] = uroce_kv_server_create(
		cluster.fabrics[SERVER], cluster.store,
		&(struct uroce_rpc_server_conf){SERVICE, .lease_ms = lease_ms});
	MUST(cluster.kv_servers[0] != NULL);
}

static struct uroce_kv_client *
add_busy_client(enum uroce_rpc_transport transport, uint32_t timeout_ms)
{
	struct uroce_kv_client *client = add_kv_client(
		(struct uroce_rpc_client_conf){.transport = transport, .timeout_ms = timeout_ms});

	MUST(uroce_kv_run(client, UROCE_KV_PUT, &item, 1) == 0);
	return client;
}

static void
start(struct uroce_kv_client *client, enum uroce_kv_kind kind, uint32_t timeout_ms)
{
	outcome = PENDING;
	MUST(uroce_kv_start(client,
			    &(struct uroce_kv_op){kind, &item, 1, timeout_ms, keep_outcome}) == 0);
}

static void
expect_success(void)
{
	RUN_UNTIL(outcome != PENDING);
	cr_assert_eq(outcome, 0, "%s", uroce_last_error());
}

Test(leases, a_client_that_is_stopped_with_a_reply_on_its_way_keeps_its_session)
{
	/* A server with no lease takes no clients over UD, and goes by the client's timeout. */
	for (int i = 0; i < 5; i++) {
		const struct uroce_rpc_server_stats *stats;
		struct uroce_kv_client *client;
		uint64_t requests;

		open_store(i < 3 ? LONG_MS : UROCE_RPC_FOR_EVER, NULL);
		stats = uroce_rpc_server_stats(uroce_kv_server_rpc(cluster.kv_servers[0]));
		client = add_busy_client(transports[i < 3 ? i : i - 2], 2 * LONG_MS);
		requests = stats->requests;
		start(client, UROCE_KV_PUT, 0);
		RUN_UNTIL(stats->requests != requests);
		cluster.client_count = 0;
		cut_for(CLIENT, LONG_MS - 10);
		cluster.client_count = 1;
		expect_success();
		cr_assert_eq(stats->expired, 0);
		cluster_close();
	}
}

Test(leases, a_request_waits_for_a_silent_server_as_long_as_its_timeout_says)
{
	static const enum uroce_kv_kind kinds[] = {UROCE_KV_PUT, UROCE_KV_GET, UROCE_KV_READ};

	for (int i = 0; i < 18; i++) {
		struct uroce_kv_server *server;
		struct uroce_kv_client *client;
		bool is_clients = i < 9;

		open_store(0, NULL);
		client = add_busy_client(transports[i % 3], is_clients ? LONG_MS : 0);
		MUST(uroce_kv_run(client, UROCE_KV_READ, &item, 1) == 0);
		start(client, kinds[i / 3 % 3], is_clients ? 0 : LONG_MS);
		server = cluster.kv_servers[0];
		cluster.kv_servers[0] = NULL;
		cut_for(SERVER, LONG_MS * 3 / 4);
		cluster.kv_servers[0] = server;
		expect_success();
		cluster_close();
	}
}

Test(leases, a_first_request_waits_for_the_server_as_long_as_its_timeout_says)
{
	struct uroce_kv_client *client;
	uint64_t start_ms;

	open_store(0, NULL);
	client = add_kv_client((struct uroce_rpc_client_conf){.timeout_ms = LONG_MS});
	start(client, UROCE_KV_PUT, 0);
	cut_for(SERVER, LONG_MS - 1000);
	expect_success();

	client = add_kv_client((struct uroce_rpc_client_conf){.timeout_ms = LONG_MS});
	cut(SERVER, true);
	start_ms = cluster_ms();
	ASSERT_FAILS(uroce_kv_run(client, UROCE_KV_PUT, &item, 1), EHOSTUNREACH, "nothing answers");
	cr_assert_lt(cluster_ms() - start_ms - LONG_MS, MARGIN_MS);
	cluster_close();
}

Test(leases, a_long_lease_does_not_hide_a_restart_beyond_one_timeout)
{
	for (int i = 0; i < 6; i++) {
		struct uroce_kv_client *client;

		open_store(3600000, NULL);
		client = add_busy_client(transports[i % 3], i < 3 ? 0 : LONG_MS);
		/* The session must end with this call, so that the next one opens another. */
		cut(SERVER, true);
		ASSERT_FAILS(uroce_kv_run(client, UROCE_KV_PUT, &item, 1), ETIMEDOUT,
			     "not answered");
		stop_store();
		start_store((struct uroce_kv_store_conf){100}, 1);
		cut(SERVER, false);
		ASSERT_FAILS(uroce_kv_run(client, UROCE_KV_PUT, &item, 1), ESTALE, "restarted");
		cluster_close();
	}
}

static void
lose_one_frame(void *frames_left, const struct uroce_sim_host *from,
	       const struct uroce_frame *frame)
{
	cluster_set_faults((struct uroce_faults){.loss = (*(int *)frames_left)-- == 0});
}

Test(leases, a_long_lease_does_not_make_a_lost_last_packet_cost_a_long_timeout)
{
	/* As on an RNIC, a packet is then sent again only after a NAK or the QP's timeout. */
	cluster_tuning = "early_retry=0";
	for (int i = 0; i < 2 * 24; i++) {
		struct uroce_kv_client *client;
		int frames_left = i / 2;
		uint64_t start_ms;

		open_store(3600000, NULL);
		client = add_busy_client(transports[1 + i % 2], 0);
		uroce_sim_set_tap(cluster.sim, lose_one_frame, &frames_left);
		start_ms = cluster_ms();
		while (frames_left >= -1)
			MUST(uroce_kv_run(client, UROCE_KV_PUT, &item, 1) == 0 &&
			     uroce_kv_run(client, UROCE_KV_GET, &item, 1) == 0);
		cr_assert_lt(cluster_ms() - start_ms, 268, "frame %d", i / 2);
		cluster_close();
	}
}

Test(leases, a_store_waits_for_its_host_as_long_as_its_lease_says)
{
	open_store(LONG_MS, HOST_ADDRESS);
	start(add_busy_client(UROCE_RPC_RC, 2 * LONG_MS), UROCE_KV_GET, 0);
	cut_for(HOST, LONG_MS - MARGIN_MS);
	expect_success();
	cluster_close();
}
