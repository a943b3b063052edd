/* SPDX-License-Identifier: BSD-3-Clause */

/* The parts of 'uroce txn'. */

#ifndef UROCE_BENCH_TXN_COMMAND_H
#define UROCE_BENCH_TXN_COMMAND_H

#include <stdio.h>

#include "bench/launcher.h"
#include "bench/txn/workload.h"
#include "common/backend.h"
#include "common/cli.h"

#define TXN_COMPARED 7		       /* all protocols but snapshot isolation */
#define TXN_MIXED (UROCE_TXN_AURA + 1) /* each transaction draws one of those for plain tables */
#define TXN_WORKLOADS 6
#define TXN_MAX_TERMINALS (UROCE_MAX_LANES * UROCE_TXN_MAX_INFLIGHT)
#define TXN_MAX_DELAY_US 10000

/* A process that holds memory nodes. */
struct txn_server {
	struct backend backend;
	struct uroce_txn_node_conf conf;
	uint32_t node_count;
	const char *store; /* see txn_store_open() */
	/* If it is not NULL, the first node ends without a word when this becomes true. */
	const _Atomic bool *must_kill;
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
	struct uroce_txn_address
		nodes[UROCE_TXN_MAX_NODES + UROCE_TXN_MAX_SPARES]; /* and then the spares */
	uint32_t spare_count;
	struct uroce_txn_worker_conf conf;
	uint32_t threads;
	struct uroce_fabric *fabric;
	struct launcher launcher; /* its server, if it has one, runs the nodes */
	bool has_own_nodes;
	/* For its own nodes. */
	const char *store;
	double lease_seconds, kill_after_seconds;
	_Atomic bool *must_kill; /* in memory that their process shares */
	FILE *history;
};

/* If the client has no addresses, this starts its own nodes. Exits on a failure. */
void txn_client_open(struct txn_client *client);
void txn_client_close(struct txn_client *client);

/* The rest return 0, or an errno with a reason. */

enum uroce_txn_format txn_format_for(int protocol);
/* Defines the workload's tables on the nodes, and fills them. */
int txn_load(struct txn_client *client, const struct txn_workload *workload,
	     const struct txn_sizes *sizes, enum uroce_txn_format format, uint32_t replicas);
/*
 * Returns NULL, with a reason, on a failure. It fails if the nodes hold another workload's tables.
 */
struct uroce_txn_worker *txn_create_worker(struct uroce_fabric *fabric,
					   const struct uroce_txn_worker_conf *conf,
					   const struct txn_workload *workload);
/* `acknowledged` has each terminal's commits, for the ledger; or is NULL. */
int txn_check(struct txn_client *client, const struct txn_workload *workload,
	      const uint64_t *acknowledged, struct audit *audit);

/* ledger.c. The second returns the number of lost commits. */
void ledger_count(struct attempt *attempt, uint32_t table);
uint64_t ledger_audit(struct audit *audit, uint32_t table, const uint64_t *acknowledged);

/* The settings of one run of one protocol. */
struct txn_run {
	const struct txn_workload *workload;
	int protocol;
	bool is_contended;
	double seconds;
	uint64_t seed;
};

/* What a check must find after a run. */
struct txn_effect {
	int64_t sum_delta;
	uint64_t acknowledged[TXN_MAX_TERMINALS];
};

int txn_run(struct txn_client *client, const struct txn_run *run, struct result *result,
	    struct txn_effect *effect);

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
