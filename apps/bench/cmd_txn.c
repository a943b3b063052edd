/* SPDX-License-Identifier: BSD-3-Clause */

/* 'uroce txn': its options, and the order of loads, runs and checks. */
#include <math.h>

#include "bench/commands.h"
#include "bench/measure/timing.h"
#include "bench/txn/command.h"
#include "bench/txn/store.h"
#include "common/network_option.h"

#define MAX_ROUNDS 99
/* Upper bounds on the new orders that a thread, and a terminal, can make in a second. */
#define ORDERS_OF_A_THREAD 100000
#define ORDERS_OF_A_TERMINAL 25000

/* The value of a choice that the user has not made. */
#define ANY (-1)

enum step {
	STEP_LOAD,
	STEP_RUN,
	STEP_CHECK
};

/* Indexed by enum uroce_txn_protocol, which TXN_MIXED follows. */
static const char *const txn_protocols[] = {"hybrid",	"farm",	 "ford", "fasst", "motor",
					    "snapshot", "crest", "aura", "mixed", NULL};
static const char *const workload_names[] = {"smallbank", "tpcc",    "scan", "tatp",
					     "analytics", "hotspot", NULL};
static const struct txn_workload *const workloads[TXN_WORKLOADS] = {
	&smallbank_workload, &tpcc_workload,	  &scan_workload,
	&tatp_workload,	     &analytics_workload, &hotspot_workload};
static const char *const contentions[] = {"low", "high", NULL};
static const char *const steps[] = {"load", "run", "check", NULL};
/* Those that share a format are together. */
static const int compared[TXN_COMPARED] = {UROCE_TXN_FARM,   UROCE_TXN_FORD,  UROCE_TXN_FASST,
					   UROCE_TXN_HYBRID, UROCE_TXN_MOTOR, UROCE_TXN_CREST,
					   UROCE_TXN_AURA};

struct command {
	struct txn_client client;
	const char *addresses[UROCE_TXN_MAX_NODES];
	unsigned int address_count;
	uint16_t service;
	uint32_t replicas, rounds;
	int protocol, workload, contention, only;
	struct txn_sizes sizes;
	struct txn_run run;
	const char *plot, *history;
	bool compare, json;

	struct txn_row rows[UROCE_DIM(workloads) * 2 * TXN_COMPARED];
	size_t row_count;
};

static void
take_nodes(struct cli_value value, void *target)
{
	struct command *command = target;

	command->address_count = cli_address_list(value, command->addresses, UROCE_TXN_MAX_NODES);
}

#define CLI_STRUCT struct command
/* clang-format off */
static const struct cli_option options[] = {
	{"protocol", NULL, "with mixed, each transaction draws one of the first four (hybrid)",
	 CLI_CHOICE(protocol, txn_protocols)},
	{"workload", NULL, "what to load and run (smallbank)", CLI_CHOICE(workload, workload_names)},
	{"contention", NULL, "how often transactions meet (low)",
	 CLI_CHOICE(contention, contentions)},
	{"seconds", "S", "the length of a run (2; with --compare, 0.2)", CLI_SECONDS(run.seconds)},
	{"compare", NULL, "run every protocol, on every workload and contention not ruled out",
	 CLI_FLAG(compare)},
	{"rounds", "N", "give the medians of so many runs, in turn (1; with --compare, 3)",
	 CLI_NUMBER(rounds, 1, MAX_ROUNDS)},
	{"plot", "FILE.svg", "compare, and draw", CLI_TEXT(plot)},
	{"nodes", "N", "how many memory nodes (as many as the addresses, or the replicas)",
	 CLI_NUMBER(client.conf.node_count, 1, UROCE_TXN_MAX_NODES), .flags = CLI_FIRST_MATCH},
	{"replicas", "N", "the copies of each record that a load makes, 1 to 3 (1; with --kill-node-after, 2)",
	 CLI_NUMBER(replicas, 1, UROCE_TXN_MAX_REPLICAS)},
	{"spares", "N", "how many more nodes wait to replace a lost one; theirs are the last addresses (0)",
	 CLI_NUMBER(client.spare_count, 0, UROCE_TXN_MAX_SPARES)},
	{"kill-node-after", "S", "end the first of its own nodes so long into the run, and count lost commits",
	 CLI_SECONDS(client.kill_after_seconds)},
	{"lease", "S", "the lease of its own nodes (5; with --kill-node-after, 1)",
	 CLI_REAL(client.lease_seconds, 1, 86400)},
	{"store", "WHERE", "their store: etcd's URLs, an SQLite file, or none (one in memory)",
	 CLI_CUSTOM(client.store, txn_take_store)},
	{"threads", "N", "the client's threads (1)", CLI_NUMBER(client.threads, 1, UROCE_MAX_LANES)},
	{"inflight", "N", "the transactions in flight on each thread (16)",
	 CLI_NUMBER(client.conf.inflight, 1, UROCE_TXN_MAX_INFLIGHT)},
	{"seed", "N", "the seed of the inputs (1)", CLI_NUMBER(run.seed, 0, UINT32_MAX)},
	{"delay", "US", "delay each frame that its own engines send",
	 CLI_NUMBER(client.backend.port.conf.delay_us, 0, TXN_MAX_DELAY_US)},
	{"loss", "P", "lose that share of such frames",
	 CLI_PROBABILITY(client.backend.port.conf.loss)},
	{"plain-atomics", NULL, "use no masked CAS", CLI_FLAG(client.conf.plain_atomics)},
	{"warehouses", "N", "tpcc's warehouses (16; at high contention, 1)",
	 CLI_NUMBER(sizes.warehouses, 1, UINT16_MAX)},
	{"scale", "X", "scales the tables of tpcc and tatp; 1 is the standard's (0.1)",
	 CLI_REAL(sizes.scale, 0.01, 1)},
	{"orders", "N", "the new orders that tpcc has room for (enough for the run)",
	 CLI_NUMBER(sizes.orders, 1, TPCC_MAX_ORDERS)},
	{"connect", "ADDR,...", "use these 'uroce txn serve', in turn; a load replaces their data",
	 CLI_CALL(take_nodes)},
	{"service", "N", "their first port number (11420)",
	 CLI_NUMBER(service, 1, UINT16_MAX - UROCE_TXN_MAX_NODES)},
	{"only", NULL, "take just that step, so that several clients can share the nodes",
	 CLI_CHOICE(only, steps)},
	{"history", "FILE", "log what each commit has read and written", CLI_TEXT(history)},
	{"json", NULL, "print one JSON object", CLI_FLAG(json)},
	{CLI_INCLUDE(client.backend, backend_options)},
	{0},
};

static const struct cli_syntax syntax = {
	.usage =
		"uroce txn [OPTION...] [-- EAL_OPTION...]\n"
		"uroce txn serve [OPTION...]\n",
	.description =
		"Loads a workload, runs it and checks the data. Without --connect it starts its own memory\n"
		"nodes: a second process, on one core, over memif. --device and --port go with --connect.\n",
	.options = options,
	.example = "uroce txn --compare --nodes 3 --replicas 2 --delay 5\n",
};
/* clang-format on */

static void
complete_failover(struct command *command)
{
	struct txn_client *client = &command->client;

	if (command->address_count != 0 && (client->kill_after_seconds != 0 ||
					    client->lease_seconds != 0 || client->store != NULL))
		cli_usage_error("--kill-node-after, --lease and --store are for its own nodes, and "
				"not for --connect");
	if (client->kill_after_seconds == 0)
		return;
	if (command->compare || command->rounds > 1)
		cli_usage_error("--kill-node-after is for one run");
	if (command->replicas == 1 && cli_given("replicas"))
		cli_usage_error("--kill-node-after needs 2 or 3 --replicas");
	command->replicas = UROCE_MAX(command->replicas, 2);
	if (client->lease_seconds == 0)
		client->lease_seconds = 1;
	if (command->run.seconds == 0)
		command->run.seconds = client->kill_after_seconds + client->lease_seconds + 1;
	if (command->run.seconds <= client->kill_after_seconds)
		cli_usage_error("the run's --seconds end before --kill-node-after");
}

static void
complete(struct command *command)
{
	struct txn_client *client = &command->client;
	const struct port_options *port = &client->backend.port;
	uint32_t *nodes = &client->conf.node_count,
		 addresses = UROCE_MAX(command->address_count, 1);

	if (command->address_count == 0 &&
	    (client->backend.device != NULL || port->conf.port != NULL ||
	     port->conf.addresses != NULL || command->only != ANY))
		cli_usage_error("--port, --ip, --device and --only go with --connect");
	if (command->address_count == 0)
		network_refuse_own_server();
	if (command->compare && (command->protocol != ANY || command->only != ANY))
		cli_usage_error("--compare takes neither --protocol nor --only");
	if (command->history != NULL && (command->compare || command->rounds > 1))
		cli_usage_error("--history is of one run");
	complete_failover(command);
	if (*nodes == 0)
		*nodes = command->address_count != 0
				 ? addresses - UROCE_MIN(client->spare_count, addresses - 1)
				 : command->replicas;
	if (*nodes < command->replicas || *nodes + client->spare_count < addresses)
		cli_usage_error("%u --nodes are fewer than the --replicas, or the addresses",
				*nodes);
	for (uint32_t i = 0; i < *nodes + client->spare_count; i++)
		client->nodes[i] = (struct uroce_txn_address){command->addresses[i % addresses],
							      command->service + i / addresses};
	client->backend.port.conf.fault_seed = command->run.seed * 2;
	if (command->run.seconds == 0)
		command->run.seconds = command->compare ? 0.2 : 2;
	if (command->rounds == 0)
		command->rounds = command->compare ? 3 : 1;
	if (!command->compare) {
		command->protocol = command->protocol != ANY ? command->protocol : UROCE_TXN_HYBRID;
		command->workload = UROCE_MAX(command->workload, 0);
		command->contention = UROCE_MAX(command->contention, 0);
	}
}

static bool
takes(const struct command *command, enum step step)
{
	return command->only == ANY || command->only == (int)step;
}

/*
 * Loads the data, and then runs and checks each of the protocols, which share a format. Each round
 * starts with a different one.
 */
static int
run_round(struct command *command, uint32_t round, const int *chosen, uint32_t protocols,
	  struct result *results)
{
	struct txn_client *client = &command->client;
	struct txn_run run = command->run;
	struct txn_sizes sizes = command->sizes;
	struct audit before = {0}, after;
	int error = 0;

	sizes.terminals = client->threads * client->conf.inflight;
	if (sizes.orders == 0)
		sizes.orders = (uint64_t)fmin(UROCE_MIN(ORDERS_OF_A_THREAD * client->threads,
							ORDERS_OF_A_TERMINAL * sizes.terminals) *
						      run.seconds * protocols,
					      TPCC_MAX_ORDERS);
	if (takes(command, STEP_LOAD))
		error = txn_load(client, run.workload, &sizes, txn_format_for(*chosen),
				 command->replicas);
	if (error == ENOSPC && run.workload == &tpcc_workload)
		return uroce_fail(error, "%s: lower --warehouses, --scale, --seconds or --orders",
				  uroce_last_error());
	if (error == 0 && command->only == ANY)
		error = txn_check(client, run.workload, NULL, &before);
	for (uint32_t turn = round; error == 0 && turn < round + protocols; turn++) {
		struct result *result = &results[turn % protocols];
		struct txn_effect effect = {0};
		bool kills = client->kill_after_seconds != 0;

		*result = result_empty();
		run.protocol = chosen[turn % protocols];
		if (takes(command, STEP_RUN) &&
		    (error = txn_run(client, &run, result, &effect)) == ENOSPC)
			return uroce_fail(error, "%s; load it with more --orders",
					  uroce_last_error());
		if (error != 0 || !takes(command, STEP_CHECK) ||
		    (error = txn_check(client, run.workload, kills ? effect.acknowledged : NULL,
				       &after)) != 0)
			continue;
		result->metrics[METRIC_LOST_COMMITS] = kills ? (double)after.lost_commits : NAN;
		audit_require(&after,
			      command->only != ANY || after.sum == before.sum + effect.sum_delta,
			      "the data does not show what was committed");
		result->violation = result->violation != NULL ? result->violation : after.violation;
		before = after;
	}
	return error;
}

/*
 * The median, over the rounds, of one metric of a protocol. Unless `base` is ANY, it is the median
 * of the ratios to that protocol's metric.
 */
static double
median_over(const struct command *command, struct result results[][TXN_COMPARED], uint32_t protocol,
	    enum metric metric, int base)
{
	double values[MAX_ROUNDS];

	for (uint32_t i = 0; i < command->rounds; i++)
		values[i] = results[i][protocol].metrics[metric] /
			    (base != ANY ? results[i][base].metrics[metric] : 1);
	return median(values, command->rounds);
}

static int
run_workload(struct command *command, int workload, int contention)
{
	uint32_t protocols = command->compare ? TXN_COMPARED : 1;
	struct result results[MAX_ROUNDS][TXN_COMPARED];
	const int *chosen = command->compare ? compared : &command->protocol;
	struct txn_row *rows = &command->rows[command->row_count];
	int error;

	command->run.workload = workloads[workload];
	command->run.is_contended = command->sizes.is_contended = contention;
	for (uint32_t round = 0; round < command->rounds; round++) {
		for (uint32_t first = 0, end = 0; first < protocols; first = end) {
			while (end < protocols &&
			       txn_format_for(chosen[end]) == txn_format_for(chosen[first]))
				end++;
			if ((error = run_round(command, round, chosen + first, end - first,
					       results[round] + first)) != 0)
				return error;
		}
	}
	for (uint32_t i = 0; i < protocols; i++) {
		struct txn_row *row = &rows[i];

		*row = (struct txn_row){workload_names[workload], contentions[contention],
					txn_protocols[chosen[i]],
					.is_checked = takes(command, STEP_CHECK)};
		for (int metric = 0; metric < METRICS; metric++)
			row->result.metrics[metric] = median_over(command, results, i, metric, ANY);
		for (uint32_t round = 0; round < command->rounds; round++)
			result_merge(&row->result, &results[round][i]);
		row->over_farm =
			command->compare ? median_over(command, results, i, METRIC_KTPS, 0) : NAN;
		row->over_ford =
			command->compare ? median_over(command, results, i, METRIC_KTPS, 1) : NAN;
		row->over_fasst =
			command->compare ? median_over(command, results, i, METRIC_KTPS, 2) : NAN;
	}
	if (!command->json && command->only != STEP_LOAD) {
		if (command->row_count == 0)
			txn_print_heading();
		txn_print_rows(rows, protocols);
	}
	command->row_count += protocols;
	return 0;
}

static int
conclude(const struct command *command)
{
	const struct txn_row *failed = NULL;
	json_t *rows = json_array();

	for (const struct txn_row *row = command->rows; row < command->rows + command->row_count;
	     row++) {
		json_array_append_new(rows, txn_json_of(row));
		failed = failed == NULL && row->result.violation != NULL ? row : failed;
	}
	if (command->json)
		cli_print_json(command->compare ? json_pack("{sb sO}", "consistent", failed == NULL,
							    "rows", rows)
						: json_incref(json_array_get(rows, 0)));
	json_decref(rows);
	if (command->plot != NULL &&
	    txn_plot(command->rows, command->row_count, command->plot) != 0)
		return cli_failure("%s", uroce_last_error());
	if (failed != NULL && command->only == STEP_CHECK)
		return cli_failure("%s; or a client is still running", failed->result.violation);
	return failed == NULL ? CLI_DONE
			      : cli_failure("%s on %s: %s", failed->protocol, failed->workload,
					    failed->result.violation);
}

int
cmd_txn(int argc, char **argv)
{
	static struct command command = {.client = {.conf.inflight = 16, .threads = 1},
					 .service = UROCE_TXN_PORT,
					 .replicas = 1,
					 .protocol = ANY,
					 .workload = ANY,
					 .contention = ANY,
					 .only = ANY,
					 .sizes.scale = 0.1,
					 .run.seed = 1};
	struct txn_client *client = &command.client;

	if (argc > 1 && strcmp(argv[1], "serve") == 0) {
		cli_command = "txn serve";
		return cmd_txn_serve(argc - 1, argv + 1);
	}
	cli_expect_end(cli_parse(&syntax, argc, argv, &command));
	command.compare |= command.plot != NULL;
	complete(&command);
	if (command.history != NULL && (client->history = fopen(command.history, "we")) == NULL)
		return cli_failure("cannot write %s: %s", command.history, strerror(errno));
	txn_client_open(client);
	for (int i = 0; i < 2 * (int)UROCE_DIM(workloads); i++)
		if ((command.workload == ANY || command.workload == i / 2) &&
		    (command.contention == ANY || command.contention == i % 2) &&
		    run_workload(&command, i / 2, i % 2) != 0)
			return cli_failure("%s", uroce_last_error());
	txn_client_close(client);
	if (client->history != NULL && (ferror(client->history) | fclose(client->history)) != 0)
		return cli_failure("%s could not be written whole", command.history);
	return conclude(&command);
}
