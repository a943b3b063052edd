/* SPDX-License-Identifier: BSD-3-Clause */

/* Memory nodes and workers in the simulated cluster. */

#ifndef UROCE_TEST_SERVICES_TXN_RIG_H
#define UROCE_TEST_SERVICES_TXN_RIG_H

#include "cluster.h"

enum table {
	ACCOUNTS,
	NAMES, /* hashed */
	PAGES, /* of several packets */
};

#define ACCOUNT_COUNT 2000
#define NAME_COUNT 60
#define PAGE_COUNT 100
#define PROTOCOLS 4
#define LEASE_MS 1000

struct rig_conf {
	uint32_t nodes, replicas;
	bool loopback;
	uint64_t seed;
	uint32_t lease_ms; /* 0: LEASE_MS */
};

extern const struct uroce_txn_address node_addresses[MAX_NODES];
extern struct rig_conf rig;

void rig_open(struct rig_conf conf);
void stop_node(uint32_t index);
/* The nodes may be left out. Workers take turns on the two client machines. */
struct uroce_txn_worker *add_worker(struct uroce_txn_worker_conf conf);
#define WORKER(...) add_worker((struct uroce_txn_worker_conf){__VA_ARGS__})
/* It is no longer polled, until it is put back. */
void pause_worker(struct uroce_txn_worker *worker);
void resume_worker(struct uroce_txn_worker *worker);
uint64_t joined_workers(void);

/* Each is a transaction. The first gives -1 for an absent key. */
int64_t get(struct uroce_txn_worker *worker, enum table table, uint64_t key);
void set(struct uroce_txn_worker *worker, enum table table, uint64_t key, int64_t value);

#endif
