/* SPDX-License-Identifier: BSD-3-Clause */

/* The parts of 'uroce txn'. */

#ifndef UROCE_BENCH_TXN_COMMAND_H
#define UROCE_BENCH_TXN_COMMAND_H

#include <stdio.h>

#include "bench/launcher.h"
#include "bench/txn/workload.h"
#include "common/backend.h"
#include "common/cli.h"

#define TXN_PROTOCOLS 4
#define TXN_MIXED TXN_PROTOCOLS /* each transaction draws one */
#define TXN_MAX_DELAY_US 10000

/* A process that holds memory nodes. */
struct txn_server {
	struct backend backend;
	struct uroce_txn_node_conf conf;
	uint32_t node_count;
	/*
	 * Set in a client's child, which the client kills. It prints nothing, and catches no
	 * signal.
	 */
	bool is_child;
	bool json;
};

/* Serves until SIGINT or SIGTERM. Returns an exit status. */
int txn_server_run(struct txn_server *server);

/* A process that runs transactions. `fabric` belongs to its first thread. */
struct txn_client {
	struct backend backend;
	struct uroce_txn_address nodes[UROCE_TXN_MAX_NODES];
	struct uroce_txn_worker_conf conf;
	uint32_t threads;
	struct uroce_fabric *fabric;
	struct launcher launcher; /* its server, if it has one, runs the nodes */
	bool has_own_nodes;
	FILE *history;
};

/* If the client has no addresses, this starts its own nodes. Exits on a failure. */
void txn_client_open(struct txn_client *client);
void txn_client_close(struct txn_client *client);

/* The rest return 0, or an errno with a reason. */

/* Defines the workload's tables on the nodes, and fills them. */
int txn_load(struct txn_client *client, const struct txn_workload *workload,
	     const struct txn_sizes *sizes, uint32_t replicas);
/*
 * Returns NULL, with a reason, on a failure. It fails if the nodes hold another workload's tables.
 */
struct uroce_txn_worker *txn_create_worker(struct uroce_fabric *fabric,
					   const struct uroce_txn_worker_conf *conf,
					   const struct txn_workload *workload);
int txn_check(struct txn_client *client, const struct txn_workload *workload, struct audit *audit);

/* The settings of one run of one protocol. */
struct txn_run {
	const struct txn_workload *workload;
	int protocol;
	bool is_contended;
	double seconds;
	uint64_t seed;
};

/* `*sum_delta` is how much the committed transactions have added to the sum that a check finds. */
int txn_run(struct txn_client *client, const struct txn_run *run, struct result *result,
	    int64_t *sum_delta);

/* One line of the output. */
struct txn_row {
	const char *workload, *contention, *protocol;
	struct result result;
	double over_farm, over_ford, over_fasst; /* medians of the rounds' ratios, or NaN */
	bool is_checked;
};

void txn_print_heading(void);
/* The rows are all of one workload, and their bars are drawn to one scale. */
void txn_print_rows(const struct txn_row *rows, size_t count);
json_t *txn_json_of(const struct txn_row *row);
int txn_plot(const struct txn_row *rows, size_t count, const char *path);

#endif
