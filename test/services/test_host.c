/* SPDX-License-Identifier: BSD-3-Clause */

/* A store whose values are on a passive host. */
#include "cluster.h"

static struct uroce_kv_client *client;
static uint64_t key, value;
static struct uroce_kv_item item = {&key, 8, &value, 8, 8};

static void
open_all(void)
{
	cluster_open(1, 4096);
	start_host(1 << 20);
	start_store((struct uroce_kv_store_conf){1000, .host = HOST_ADDRESS}, 1);
	client = add_kv_client((struct uroce_rpc_client_conf){0});
	for (key = 0; key < 100; key++) {
		value = ~key;
		MUST(uroce_kv_run(client, UROCE_KV_PUT, &item, 1) == 0);
	}
	key = 7;
}

static void
count(void *arg, int error)
{
	MUST(error == 0);
	++*(int *)arg;
}

Test(host, a_batch_is_one_chain_and_the_host_sleeps_through_it)
{
	struct uroce_kv_item items[100];
	uint64_t keys[100], values[100];
	struct uroce_kv_server_stats before;
	int done = 0;

	open_all();
	cluster.host_sleeps = true;
	cluster_run_ms(60000);
	before = *uroce_kv_server_stats(cluster.kv_servers[0]);
	for (int i = 0; i < 100; i++) {
		keys[i] = values[i] = i;
		items[i] = (struct uroce_kv_item){&keys[i], 8, &values[i], 8, 8};
	}
	/* Nine gets of ten, and ten puts. */
	for (int i = 0; i < 100; i += i < 90 ? 10 : 1)
		uroce_kv_start(client,
			       &(struct uroce_kv_op){i < 90 ? UROCE_KV_GET : UROCE_KV_PUT,
						     &items[i], i < 90 ? 10 : 1, 0, count, &done});
	RUN_UNTIL(done == 19);
	for (uint64_t i = 0; i < 90; i++)
		MUST(values[i] == ~i);
	cr_assert_eq(uroce_kv_server_stats(cluster.kv_servers[0])->host_transfers,
		     before.host_transfers + 100);
	cr_assert_eq(uroce_kv_server_stats(cluster.kv_servers[0])->host_doorbells,
		     before.host_doorbells + 1);
	cr_assert_eq(uroce_rpc_server_poll(uroce_kv_host_rpc(cluster.host)), 0);
	ASSERT_FAILS(uroce_kv_run(client, UROCE_KV_READ, &item, 1), EOPNOTSUPP, "passive host");
	cluster_close();
}

Test(host, a_partition_fails_requests_and_loses_nothing)
{
	open_all();
	uroce_sim_link(cluster.hosts[HOST])->cut = true;
	value = 1;
	ASSERT_FAILS(uroce_kv_run(client, UROCE_KV_PUT, &item, 1), EIO, "host");
	ASSERT_FAILS(uroce_kv_run(client, UROCE_KV_GET, &item, 1), EIO, "host");
	uroce_sim_link(cluster.hosts[HOST])->cut = false;
	MUST(uroce_kv_run(client, UROCE_KV_GET, &item, 1) == 0 && value == ~key);
	cr_assert_eq(cluster.server_error, 0);
	cluster_close();
}

Test(host, a_client_that_comes_by_mistake_takes_no_place)
{
	open_all();
	ASSERT_FAILS(uroce_kv_run(add_kv_client((struct uroce_rpc_client_conf){HOST_ADDRESS,
									       UROCE_KV_HOST_PORT}),
				  UROCE_KV_GET, &item, 1),
		     EPROTONOSUPPORT, "passive host");
	cr_assert_eq(uroce_rpc_server_stats(uroce_kv_host_rpc(cluster.host))->clients, 1);
	cluster_close();
}

Test(host, a_restarted_host_ends_the_server)
{
	open_all();
	uroce_kv_host_destroy(cluster.host);
	start_host(1 << 20);
	for (int i = 0; i < 2; i++)
		cr_assert_neq(uroce_kv_run(client, UROCE_KV_GET, &item, 1), 0);
	cr_assert_eq(cluster.server_error, EIO);
	cluster_close();
}

Test(host, another_store_gets_the_memory_only_when_the_first_has_gone)
{
	struct uroce_rpc_server_conf conf = {SERVICE};
	struct uroce_kv_store *other;
	struct uroce_kv_server *server;

	open_all();
	other = uroce_kv_store_create(&(struct uroce_kv_store_conf){10, .host = HOST_ADDRESS});
	cr_assert_null(uroce_kv_server_create(cluster.fabrics[OTHER_CLIENT], other, &conf));
	ASSERT_FAILS(errno, EBUSY, "in use by another store");
	MUST(uroce_kv_run(client, UROCE_KV_GET, &item, 1) == 0 && value == ~key);

	uroce_sim_link(cluster.hosts[SERVER])->cut = true;
	MUST((server = uroce_kv_server_create(cluster.fabrics[OTHER_CLIENT], other, &conf)) !=
	     NULL);
	uroce_sim_link(cluster.hosts[SERVER])->cut = false;
	for (int i = 0; i < 3 && cluster.server_error == 0; i++)
		cr_assert_neq(uroce_kv_run(client, UROCE_KV_PUT, &item, 1), 0);
	cr_assert_eq(cluster.server_error, EIO);
	uroce_kv_server_destroy(server);
	uroce_kv_store_destroy(other);
	cluster_close();
}

Test(host, allocations_that_fail_cost_single_requests)
{
	unsigned int outcomes[2] = {0};

	open_all();
	cluster.allocation_failure = 0.2;
	for (key = 0; key < 100; key++) {
		/* Each new client has the server make a session, a QP and room for requests. */
		struct uroce_kv_client *fresh = add_kv_client(
			(struct uroce_rpc_client_conf){.transport = transports[key % 3]});
		int error;

		value = ~key;
		error = uroce_kv_run(fresh, UROCE_KV_PUT, &item, 1);
		MUST(error == 0 || error == ENOBUFS || error == ENOMEM);
		outcomes[error != 0]++;
	}
	cluster.allocation_failure = 0;
	for (key = 0; key < 100; key++)
		MUST(uroce_kv_run(client, UROCE_KV_GET, &item, 1) == 0 && value == ~key);
	cr_assert(outcomes[0] != 0 && outcomes[1] != 0 && cluster.server_error == 0);
	cluster_close();
}
