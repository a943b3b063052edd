/* SPDX-License-Identifier: BSD-3-Clause */

#include "txn_rig.h"

#include "txn/store.h"

static const struct uroce_txn_address shared_machines[MAX_NODES] = {
	{SERVER_ADDRESS}, {HOST_ADDRESS}, {SERVER_ADDRESS, UROCE_TXN_PORT + 1}};
static const struct uroce_txn_address own_machines[MAX_NODES] = {
	{SERVER_ADDRESS}, {HOST_ADDRESS}, {"192.0.2.5"}, {"192.0.2.6"}};
const struct uroce_txn_address *node_addresses = shared_machines;
struct rig_conf rig;

static struct txn_store stores[MAX_NODES];
static struct txn_config stored;

static enum machine
machine_of(uint32_t index)
{
	return index == 1 ? HOST : index == 0 || !rig.has_failover ? SERVER : THIRD + index - 2;
}

struct uroce_sim_link *
link_of_node(uint32_t index)
{
	return uroce_sim_link(cluster.hosts[machine_of(index)]);
}

/* A node whose link is cut can still reach this store, which is the harder case. */
static int
swap(struct txn_store *store, uint64_t generation, struct txn_config *config)
{
	if (rig.is_store_down)
		return uroce_fail(ECONNREFUSED, "the store is down");
	if (config->number == stored.number + 1)
		stored = *config;
	*config = stored;
	return 0;
}

void
start_node(uint32_t index)
{
	cluster.nodes[index] = uroce_txn_node_create(
		cluster.fabrics[machine_of(index)],
		&(struct uroce_txn_node_conf){node_addresses[index].port, 6, rig.lease_ms, 64 << 20,
					      rig.loopback});
	MUST(cluster.nodes[index] != NULL);
	stores[index].swap = swap;
	if (rig.has_failover)
		uroce_txn_node_use_store(cluster.nodes[index], &stores[index]);
}

void
stop_node(uint32_t index)
{
	uroce_txn_node_destroy(cluster.nodes[index]);
	cluster.nodes[index] = NULL;
}

int
rig_define(void)
{
	static const struct uroce_txn_table tables[] = {
		[ACCOUNTS] = {ACCOUNT_COUNT, sizeof(int64_t)},
		[NAMES] = {NAME_COUNT, sizeof(int64_t), .is_hashed = true},
		[PAGES] = {PAGE_COUNT, UROCE_TXN_MAX_VALUE, .block = 7},
		[TREE] = {TREE_COUNT, sizeof(int64_t)},
		[ROWS] = {ACCOUNT_COUNT, 2 * sizeof(int64_t)}};
	static const enum uroce_txn_format formats[ALL_PROTOCOLS] = {[UROCE_TXN_MOTOR] =
									     UROCE_TXN_VERSIONED,
								     UROCE_TXN_VERSIONED,
								     UROCE_TXN_CELLS,
								     UROCE_TXN_OWNED};
	struct uroce_txn_table_options options[UROCE_DIM(tables)];

	for (enum table i = 0; i < UROCE_DIM(tables); i++)
		options[i] = (struct uroce_txn_table_options){formats[rig.protocol], i == TREE};
	options[ROWS].cell_sizes[0] = options[ROWS].cell_sizes[1] =
		rig.protocol == UROCE_TXN_CREST ? sizeof(int64_t) : 0;
	stored.number = 0;
	return uroce_txn_define_with(
		cluster.fabrics[CLIENT], node_addresses, rig.nodes,
		&(struct uroce_txn_schema){tables, rig.has_all_tables ? UROCE_DIM(tables) : TREE,
					   rig.replicas},
		&(struct uroce_txn_options){options, &node_addresses[SPARE], rig.has_spare});
}

void
rig_open(struct rig_conf conf)
{
	conf.protocol = conf.protocol != 0 ? conf.protocol : UROCE_TXN_FORD;
	node_addresses = conf.has_failover ? own_machines : shared_machines;
	rig = conf;
	rig.lease_ms = conf.lease_ms != 0 ? conf.lease_ms : LEASE_MS;
	cluster_open(conf.seed, 1024);
	for (enum machine i = THIRD; conf.has_failover && i < MAX_MACHINES; i++)
		cluster_add_machine(i);
	/*
	 * Atomics are global here, as there is one thread. `loopback` tests the other kind of node.
	 */
	for (enum machine i = 0; i < MAX_MACHINES && cluster.hosts[i] != NULL; i++)
		cluster.fabrics[i]->atomics = IBV_ATOMIC_GLOB;
	for (uint32_t i = 0; i < conf.nodes; i++)
		start_node(i);
	if (conf.has_spare)
		start_node(SPARE);
	MUST(rig_define() == 0);
}

struct uroce_txn_worker *
add_worker(struct uroce_txn_worker_conf conf)
{
	struct uroce_txn_worker *worker;

	conf.nodes = node_addresses;
	conf.node_count = rig.nodes;
	conf.inflight = conf.inflight != 0 ? conf.inflight : 1;
	worker = uroce_txn_worker_create(cluster.fabrics[CLIENT + cluster.client_count % 2], &conf);
	MUST(worker != NULL);
	return cluster.workers[cluster.client_count++] = worker;
}

static void
replace(struct uroce_txn_worker *old, struct uroce_txn_worker *new)
{
	unsigned int at = 0;

	while (cluster.workers[at] != old)
		at++;
	cluster.workers[at] = new;
}

void
pause_worker(struct uroce_txn_worker *worker)
{
	replace(worker, NULL);
}

void
resume_worker(struct uroce_txn_worker *worker)
{
	replace(NULL, worker);
}

void
destroy_worker(struct uroce_txn_worker *worker)
{
	pause_worker(worker);
	uroce_txn_worker_destroy(worker);
}

void
run_in_fiber(struct uroce_txn_worker *worker, void (*body)(void *arg), void *arg)
{
	MUST(uroce_txn_spawn(worker, body, arg) == 0);
	RUN_UNTIL(uroce_txn_worker_poll(worker) == 0);
}

uint64_t
joined_workers(void)
{
	uint64_t most = 0;

	for (uint32_t i = 0; i < MAX_NODES; i++)
		if (cluster.nodes[i] != NULL)
			most = UROCE_MAX(most, uroce_txn_node_stats(cluster.nodes[i])->workers);
	return most;
}

int64_t
get(struct uroce_txn_worker *worker, enum table table, uint64_t key)
{
	struct uroce_txn *txn = uroce_txn_begin(worker, rig.protocol);
	int64_t value[UROCE_TXN_MAX_VALUE / sizeof(int64_t)] = {-1};

	uroce_txn_read(txn, table, key, value);
	MUST(uroce_txn_commit(txn) == 0);
	return value[0];
}

void
set(struct uroce_txn_worker *worker, enum table table, uint64_t key, int64_t value)
{
	struct uroce_txn *txn = uroce_txn_begin(worker, rig.protocol);
	int64_t page[UROCE_TXN_MAX_VALUE / sizeof(int64_t)] = {value};

	if (uroce_txn_insert(txn, table, key, page) == EEXIST)
		uroce_txn_write(txn, table, key, page);
	MUST(uroce_txn_commit(txn) == 0);
}
