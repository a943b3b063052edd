/* SPDX-License-Identifier: BSD-3-Clause */

#include "cluster.h"

#include "allocator.h"

#define IDLE_STEP_NS UROCE_MS

struct cluster cluster;
const char *cluster_tuning;
const enum uroce_rpc_transport transports[3] = {UROCE_RPC_UD, UROCE_RPC_RC, UROCE_RPC_WRITE};

static uint64_t
virtual_ns(struct uroce_fabric *fabric)
{
	return uroce_sim_now(cluster.sim);
}

uint64_t
cluster_ms(void)
{
	return uroce_sim_now(cluster.sim) / UROCE_MS;
}

static int
note(int result)
{
	if (result < 0)
		cluster.server_error = -result;
	return result > 0;
}

/* The caller polls what it waits for; time passes only when no other program has moved. */
static void
progress(struct uroce_fabric *fabric)
{
	unsigned int work = 0;

	fail_allocations(cluster.allocation_failure);
	for (int i = 0; i < 2; i++) {
		if (cluster.rpc_servers[i] != NULL)
			work += note(uroce_rpc_server_poll(cluster.rpc_servers[i]));
		if (cluster.kv_servers[i] != NULL)
			work += note(uroce_kv_server_poll(cluster.kv_servers[i]));
	}
	if (cluster.host != NULL && !cluster.host_sleeps)
		work += note(uroce_rpc_server_poll(uroce_kv_host_rpc(cluster.host)));
	for (int i = 0; i < MAX_NODES; i++)
		if (cluster.nodes[i] != NULL)
			work += note(uroce_txn_node_poll(cluster.nodes[i]));
	if (cluster.poll_more != NULL)
		work += note(cluster.poll_more());
	fail_allocations(0);
	if (cluster.step_ns != 0)
		uroce_sim_run(cluster.sim, cluster.step_ns);
	else if (work == 0)
		uroce_sim_step(cluster.sim, uroce_sim_now(cluster.sim) + IDLE_STEP_NS);
}

void
cluster_step(void)
{
	progress(NULL);
	for (unsigned int i = 0; i < cluster.client_count; i++) {
		if (cluster.rpc_clients[i] != NULL)
			uroce_rpc_client_poll(cluster.rpc_clients[i]);
		if (cluster.kv_clients[i] != NULL)
			uroce_kv_client_poll(cluster.kv_clients[i]);
		if (cluster.workers[i] != NULL)
			uroce_txn_worker_poll(cluster.workers[i]);
	}
}

bool
cluster_step_before(uint64_t give_up_ms, const char *awaited)
{
	cr_assert_fast(cluster_ms() < give_up_ms, "never: %s", awaited);
	cluster_step();
	return true;
}

void
cluster_run_ms(uint64_t ms)
{
	for (uint64_t until = cluster_ms() + ms; cluster_ms() < until;)
		cluster_step();
}

static struct uroce_fabric *
open_fabric(enum machine machine, uint32_t lane)
{
	struct uroce_fabric *fabric =
		uroce_fabric_open(uroce_sim_open(cluster.hosts[machine], lane, NULL));

	MUST(fabric != NULL);
	fabric->now_ns = virtual_ns;
	fabric->progress = progress;
	return fabric;
}

void
cluster_add_machine(enum machine machine)
{
	static const char *const addresses[] = {SERVER_ADDRESS, HOST_ADDRESS, "192.0.2.3",
						"192.0.2.4",	"192.0.2.5",  "192.0.2.6"};

	cluster.hosts[machine] = uroce_sim_add_host(
		cluster.sim, &(struct uroce_sim_host_conf){
				     addresses[machine], cluster_tuning, .mtu = cluster.mtu,
				     .lanes = 1 + (machine == SERVER),
				     .link = {25, 2 * UROCE_US, .reorder_ns = 3 * UROCE_MS}});
	cluster.fabrics[machine] = open_fabric(machine, 0);
}

void
cluster_open(uint64_t seed, uint32_t mtu)
{
	cluster = (struct cluster){uroce_sim_create(seed), .mtu = mtu};
	for (enum machine i = 0; i < MACHINES; i++)
		cluster_add_machine(i);
	cluster.second_lane = open_fabric(SERVER, 1);
}

static void
close_fabric(struct uroce_fabric *fabric)
{
	struct ibv_context *context = fabric->context;

	/* This fails if any object has been left behind. */
	MUST(uroce_dealloc_pd(fabric->pd) == 0);
	fabric->pd = uroce_alloc_pd(context);
	uroce_fabric_close(fabric);
	MUST(uroce_close_device(context) == 0);
}

void
stop_store(void)
{
	for (int i = 1; i >= 0; i--) {
		struct uroce_kv_server *server = cluster.kv_servers[i];

		cluster.kv_servers[i] = NULL;
		if (server != NULL)
			uroce_kv_server_destroy(server);
	}
	if (cluster.store != NULL)
		uroce_kv_store_destroy(cluster.store);
	cluster.store = NULL;
}

void
cluster_close(void)
{
	cluster.step_ns = 0;
	for (unsigned int i = 0; i < cluster.client_count; i++) {
		if (cluster.rpc_clients[i] != NULL)
			uroce_rpc_client_destroy(cluster.rpc_clients[i]);
		if (cluster.kv_clients[i] != NULL)
			uroce_kv_client_destroy(cluster.kv_clients[i]);
		if (cluster.workers[i] != NULL)
			uroce_txn_worker_destroy(cluster.workers[i]);
	}
	for (int i = 0; i < MAX_NODES; i++) {
		struct uroce_txn_node *node = cluster.nodes[i];

		cluster.nodes[i] = NULL;
		if (node != NULL)
			uroce_txn_node_destroy(node);
	}
	stop_store();
	for (int i = 1; i >= 0; i--)
		if (cluster.rpc_servers[i] != NULL)
			uroce_rpc_server_destroy(cluster.rpc_servers[i]);
	if (cluster.host != NULL)
		uroce_kv_host_destroy(cluster.host);
	for (enum machine i = 0; i < MAX_MACHINES && cluster.hosts[i] != NULL; i++)
		close_fabric(cluster.fabrics[i]);
	close_fabric(cluster.second_lane);
	uroce_sim_destroy(cluster.sim);
}

void
cluster_set_faults(struct uroce_faults faults)
{
	for (enum machine i = 0; i < MAX_MACHINES && cluster.hosts[i] != NULL; i++)
		uroce_sim_link(cluster.hosts[i])->faults = faults;
}

static struct uroce_fabric *
place_client(struct uroce_rpc_client_conf *conf)
{
	if (conf->address == NULL)
		conf->address = SERVER_ADDRESS;
	if (conf->port == 0)
		conf->port = SERVICE;
	return cluster.fabrics[CLIENT + cluster.client_count % 2];
}

struct uroce_rpc_client *
add_rpc_client(struct uroce_rpc_client_conf conf)
{
	struct uroce_rpc_client *client = uroce_rpc_client_create(place_client(&conf), &conf);

	MUST(client != NULL);
	return cluster.rpc_clients[cluster.client_count++] = client;
}

struct uroce_kv_client *
add_kv_client(struct uroce_rpc_client_conf conf)
{
	struct uroce_kv_client *client = uroce_kv_client_create(place_client(&conf), &conf);

	MUST(client != NULL);
	return cluster.kv_clients[cluster.client_count++] = client;
}

void
start_store(struct uroce_kv_store_conf conf, unsigned int lanes)
{
	struct uroce_rpc_server_conf second = {0};

	MUST((cluster.store = uroce_kv_store_create(&conf)) != NULL);
	cluster.kv_servers[0] = uroce_kv_server_create(cluster.fabrics[SERVER], cluster.store,
						       &(struct uroce_rpc_server_conf){SERVICE});
	MUST(cluster.kv_servers[0] != NULL);
	if (lanes == 1)
		return;
	second.sibling = uroce_kv_server_rpc(cluster.kv_servers[0]);
	cluster.kv_servers[1] = uroce_kv_server_create(cluster.second_lane, cluster.store, &second);
	MUST(cluster.kv_servers[1] != NULL);
}

void
start_host(size_t size)
{
	MUST((cluster.host = uroce_kv_host_create(cluster.fabrics[HOST], 0, size)) != NULL);
}

uint8_t *
noise(uint64_t seed, size_t len)
{
	static uint64_t words[UROCE_RPC_MAX_MESSAGE / sizeof(uint64_t) + 2];
	struct uroce_rng rng = {seed};

	for (size_t i = 0; i <= len / sizeof(*words); i++)
		words[i] = uroce_rng_next(&rng);
	return (uint8_t *)words;
}
