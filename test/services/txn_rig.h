/* SPDX-License-Identifier: BSD-3-Clause */

/* Memory nodes and workers in the simulated cluster. */

#ifndef UROCE_TEST_SERVICES_TXN_RIG_H
#define UROCE_TEST_SERVICES_TXN_RIG_H

#include "cluster.h"

enum table {
	ACCOUNTS,
	NAMES, /* hashed */
	PAGES, /* of several packets */
	/* These two exist only with `has_all_tables`. */
	TREE, /* ordered */
	ROWS, /* of two int64_t, which are two cells in that format */
};

#define ACCOUNT_COUNT 2000
#define NAME_COUNT 60
#define PAGE_COUNT 100
#define TREE_COUNT 4000
#define PROTOCOLS 4 /* of plain tables */
#define ALL_PROTOCOLS (UROCE_TXN_AURA + 1)
#define SPARE 3 /* a node */
#define LEASE_MS 1000

struct rig_conf {
	uint32_t nodes, replicas;
	bool loopback;
	uint64_t seed;
	uint32_t lease_ms; /* 0: LEASE_MS */
	/* The tables get its format, and get() and set() use it. 0 stands for UROCE_TXN_FORD. */
	enum uroce_txn_protocol protocol;
	bool has_all_tables;
	/* Each node has a machine to itself, and they share a store. */
	bool has_failover;
	bool has_spare;
	bool is_store_down; /* a test may change this */
};

extern const struct uroce_txn_address *node_addresses;
extern struct rig_conf rig;

void rig_open(struct rig_conf conf);
int rig_define(void);
void start_node(uint32_t index);
void stop_node(uint32_t index);
struct uroce_sim_link *link_of_node(uint32_t index);
/* The nodes may be left out. Workers take turns on the two client machines. */
struct uroce_txn_worker *add_worker(struct uroce_txn_worker_conf conf);
#define WORKER(...) add_worker((struct uroce_txn_worker_conf){__VA_ARGS__})
/* It is no longer polled, until it is put back. */
void pause_worker(struct uroce_txn_worker *worker);
void resume_worker(struct uroce_txn_worker *worker);
uint64_t joined_workers(void);

void destroy_worker(struct uroce_txn_worker *worker);
/* Runs a function in one of the worker's fibers, while all workers are polled. */
void run_in_fiber(struct uroce_txn_worker *worker, void (*body)(void *arg), void *arg);

/* Each is a transaction. The first gives -1 for an absent key. */
int64_t get(struct uroce_txn_worker *worker, enum table table, uint64_t key);
void set(struct uroce_txn_worker *worker, enum table table, uint64_t key, int64_t value);

#endif
