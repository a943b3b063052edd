/* SPDX-License-Identifier: BSD-3-Clause */

#include "txn_rig.h"

const struct uroce_txn_address node_addresses[MAX_NODES] = {
	{SERVER_ADDRESS}, {HOST_ADDRESS}, {SERVER_ADDRESS, UROCE_TXN_PORT + 1}};
struct rig_conf rig;

static void
start_node(uint32_t index)
{
	cluster.nodes[index] = uroce_txn_node_create(
		cluster.fabrics[index == 1 ? HOST : SERVER],
		&(struct uroce_txn_node_conf){node_addresses[index].port, 6, rig.lease_ms, 64 << 20,
					      rig.loopback});
	MUST(cluster.nodes[index] != NULL);
}

void
stop_node(uint32_t index)
{
	uroce_txn_node_destroy(cluster.nodes[index]);
	cluster.nodes[index] = NULL;
}

void
rig_open(struct rig_conf conf)
{
	static const struct uroce_txn_table tables[] = {
		[ACCOUNTS] = {ACCOUNT_COUNT, sizeof(int64_t)},
		[NAMES] = {NAME_COUNT, sizeof(int64_t), .is_hashed = true},
		[PAGES] = {PAGE_COUNT, UROCE_TXN_MAX_VALUE, .block = 7}};

	rig = conf;
	rig.lease_ms = conf.lease_ms != 0 ? conf.lease_ms : LEASE_MS;
	cluster_open(conf.seed, 1024);
	/*
	 * Atomics are global here, as there is one thread. `loopback` tests the other kind of node.
	 */
	for (enum machine i = 0; i < MACHINES; i++)
		cluster.fabrics[i]->atomics = IBV_ATOMIC_GLOB;
	for (uint32_t i = 0; i < conf.nodes; i++)
		start_node(i);
	MUST(uroce_txn_define(
		     cluster.fabrics[CLIENT], node_addresses, conf.nodes,
		     &(struct uroce_txn_schema){tables, UROCE_DIM(tables), conf.replicas}) == 0);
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
	struct uroce_txn *txn = uroce_txn_begin(worker, UROCE_TXN_FORD);
	int64_t value[UROCE_TXN_MAX_VALUE / sizeof(int64_t)] = {-1};

	uroce_txn_read(txn, table, key, value);
	MUST(uroce_txn_commit(txn) == 0);
	return value[0];
}

void
set(struct uroce_txn_worker *worker, enum table table, uint64_t key, int64_t value)
{
	struct uroce_txn *txn = uroce_txn_begin(worker, UROCE_TXN_FORD);
	int64_t page[UROCE_TXN_MAX_VALUE / sizeof(int64_t)] = {value};

	if (uroce_txn_insert(txn, table, key, page) == EEXIST)
		uroce_txn_write(txn, table, key, page);
	MUST(uroce_txn_commit(txn) == 0);
}
