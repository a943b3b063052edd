/* SPDX-License-Identifier: BSD-3-Clause */

/* 'uroce txn': its options, and the order of loads, runs and checks. */
#include <math.h>

#include "bench/commands.h"
#include "bench/measure/timing.h"
#include "bench/txn/command.h"

#define MAX_ROUNDS 99
/* More than can be made in a second. */
#define ORDERS_OF_A_THREAD 100000
#define ORDERS_OF_A_TERMINAL 25000

/* clang-format off */
static const char help[] =
	"Usage: uroce txn [OPTION...] [-- EAL_OPTION...]\n"
	"       uroce txn serve [OPTION...]\n"
	"\n"
	"Loads a workload, runs it and checks the data. Unless it is given memory nodes, it starts\n"
	"them: a second process, on one core, over memif.\n"
	"\n"
	"  --protocol P        farm, ford, fasst or hybrid; or mixed (hybrid)\n"
	"  --workload W        smallbank, tpcc or scan (smallbank)\n"
	"  --contention C      low or high (low)\n"
	"  --seconds S         of a run (2; with --compare, 0.2)\n"
	"  --compare           every protocol, on every workload and contention not ruled out\n"
	"  --rounds N          give the medians of so many runs, in turn (1; with --compare, 3)\n"
	"  --plot FILE.svg     compare, and draw\n"
	"  --nodes N           memory nodes (as many as the addresses, or the replicas)\n"
	"  --replicas N        copies of each record that a load makes, 1 to 3 (1)\n"
	"  --threads N         of the client (1)\n"
	"  --inflight N        transactions on each thread (16)\n"
	"  --seed N            of the inputs (1)\n"
	"  --delay US          hold back each frame that its own engines send\n"
	"  --loss P            lose such frames\n"
	"  --plain-atomics     use no masked CAS\n"
	"  --warehouses N      of tpcc (16; at high contention, 1)\n"
	"  --scale X           of tpcc's items and customers; 1 is the standard's (0.1)\n"
	"  --orders N          new ones that tpcc has room for (enough for the run)\n"
	"  --connect ADDR,...  use these 'uroce txn serve', in turn; a load replaces their data\n"
	"  --service N         their first port number (11420)\n"
	"  --only STEP         load, run or check, so that several clients can share the nodes\n"
	"  --history FILE      record what each commit has read and written\n"
	"  --json              print one JSON object\n"
	"\n"
	"The rest is for a client that has --connect.\n"
	SITE_HELP
	"\n"
	"Example:\n"
	"  uroce txn --compare --nodes 3 --replicas 2 --delay 5\n";
/* clang-format on */

enum {
	OPT_PROTOCOL = 1,
	OPT_WORKLOAD,
	OPT_CONTENTION,
	OPT_SECONDS,
	OPT_COMPARE,
	OPT_ROUNDS,
	OPT_PLOT,
	OPT_SEED,
	OPT_WAREHOUSES,
	OPT_SCALE,
	OPT_ORDERS,
	OPT_ONLY,
	OPT_HISTORY,
	OPT_JSON,
	OPT_NODES,
	OPT_REPLICAS,
	OPT_THREADS,
	OPT_INFLIGHT,
	OPT_DELAY,
	OPT_LOSS,
	OPT_PLAIN_ATOMICS,
	OPT_CONNECT,
	OPT_SERVICE,
};

static const struct option options[] = {
	{"protocol", required_argument, NULL, OPT_PROTOCOL},
	{"workload", required_argument, NULL, OPT_WORKLOAD},
	{"contention", required_argument, NULL, OPT_CONTENTION},
	{"seconds", required_argument, NULL, OPT_SECONDS},
	{"compare", no_argument, NULL, OPT_COMPARE},
	{"rounds", required_argument, NULL, OPT_ROUNDS},
	{"plot", required_argument, NULL, OPT_PLOT},
	{"seed", required_argument, NULL, OPT_SEED},
	{"warehouses", required_argument, NULL, OPT_WAREHOUSES},
	{"scale", required_argument, NULL, OPT_SCALE},
	{"orders", required_argument, NULL, OPT_ORDERS},
	{"only", required_argument, NULL, OPT_ONLY},
	{"history", required_argument, NULL, OPT_HISTORY},
	{"json", no_argument, NULL, OPT_JSON},
	{"nodes", required_argument, NULL, OPT_NODES},
	{"replicas", required_argument, NULL, OPT_REPLICAS},
	{"threads", required_argument, NULL, OPT_THREADS},
	{"inflight", required_argument, NULL, OPT_INFLIGHT},
	{"delay", required_argument, NULL, OPT_DELAY},
	{"loss", required_argument, NULL, OPT_LOSS},
	{"plain-atomics", no_argument, NULL, OPT_PLAIN_ATOMICS},
	{"connect", required_argument, NULL, OPT_CONNECT},
	{"service", required_argument, NULL, OPT_SERVICE},
	{"help", no_argument, NULL, 'h'},
	SITE_OPTIONS,
	{0},
};

/* Of a choice that was not made. */
#define ANY (-1)

enum step {
	STEP_LOAD,
	STEP_RUN,
	STEP_CHECK
};

/* By enum uroce_txn_protocol, and then TXN_MIXED. */
static const char *const txn_protocols[] = {"hybrid", "farm", "ford", "fasst", "mixed", NULL};
static const char *const workload_names[] = {"smallbank", "tpcc", "scan", NULL};
static const struct txn_workload *const workloads[] = {&smallbank_workload, &tpcc_workload,
						       &scan_workload};
static const char *const contentions[] = {"low", "high", NULL};
static const char *const steps[] = {"load", "run", "check", NULL};
static const int compared[] = {UROCE_TXN_FARM, UROCE_TXN_FORD, UROCE_TXN_FASST, UROCE_TXN_HYBRID};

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

	struct txn_row rows[UROCE_DIM(workloads) * 2 * TXN_PROTOCOLS];
	size_t row_count;
};

static void
take_cluster_option(struct command *command, int option)
{
	struct txn_client *client = &command->client;

	if (option == OPT_NODES)
		client->conf.node_count = cli_number(1, UROCE_TXN_MAX_NODES);
	else if (option == OPT_REPLICAS)
		command->replicas = cli_number(1, UROCE_TXN_MAX_REPLICAS);
	else if (option == OPT_THREADS)
		client->threads = cli_number(1, UROCE_MAX_LANES);
	else if (option == OPT_INFLIGHT)
		client->conf.inflight = cli_number(1, UROCE_TXN_MAX_INFLIGHT);
	else if (option == OPT_DELAY)
		client->backend.port.conf.delay_us = cli_number(0, TXN_MAX_DELAY_US);
	else if (option == OPT_LOSS)
		client->backend.port.conf.loss = cli_probability();
	else if (option == OPT_PLAIN_ATOMICS)
		client->conf.plain_atomics = true;
	else if (option == OPT_CONNECT)
		command->address_count = site_addresses(command->addresses, UROCE_TXN_MAX_NODES);
	else if (option == OPT_SERVICE)
		command->service = cli_number(1, UINT16_MAX - UROCE_TXN_MAX_NODES);
	else
		client->backend.device = optarg;
}

static void
take_option(void *arg, int option)
{
	struct command *command = arg;

	command->compare |= option == OPT_COMPARE || option == OPT_PLOT;
	if (option == OPT_PROTOCOL)
		command->protocol = cli_choice("--protocol", optarg, txn_protocols);
	else if (option == OPT_WORKLOAD)
		command->workload = cli_choice("--workload", optarg, workload_names);
	else if (option == OPT_CONTENTION)
		command->contention = cli_choice("--contention", optarg, contentions);
	else if (option == OPT_SECONDS)
		command->run.seconds = cli_seconds();
	else if (option == OPT_ROUNDS)
		command->rounds = cli_number(1, MAX_ROUNDS);
	else if (option == OPT_PLOT)
		command->plot = optarg;
	else if (option == OPT_SEED)
		command->run.seed = cli_number(0, UINT32_MAX);
	else if (option == OPT_WAREHOUSES)
		command->sizes.warehouses = cli_number(1, UINT16_MAX);
	else if (option == OPT_SCALE)
		command->sizes.scale = cli_real(0.01, 1);
	else if (option == OPT_ORDERS)
		command->sizes.orders = cli_number(1, TPCC_MAX_ORDERS);
	else if (option == OPT_ONLY)
		command->only = cli_choice("--only", optarg, steps);
	else if (option == OPT_HISTORY)
		command->history = optarg;
	else if (option == OPT_JSON)
		command->json = true;
	else if (option != OPT_COMPARE)
		take_cluster_option(command, option);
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
	if (command->compare && (command->protocol != ANY || command->only != ANY))
		cli_usage_error("--compare takes neither --protocol nor --only");
	if (command->history != NULL && (command->compare || command->rounds > 1))
		cli_usage_error("--history is of one run");
	if (*nodes == 0)
		*nodes = command->address_count != 0 ? addresses : command->replicas;
	if (*nodes < command->replicas || *nodes < addresses)
		cli_usage_error("%u --nodes are fewer than the --replicas, or the addresses",
				*nodes);
	for (uint32_t i = 0; i < *nodes; i++)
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

/* A load, and then a run and a check for each protocol. Another goes first in each round. */
static int
run_round(struct command *command, uint32_t round, uint32_t protocols, struct txn_result *results)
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
		error = txn_load(client, run.workload, &sizes, command->replicas);
	if (error == ENOSPC && run.workload == &tpcc_workload)
		return uroce_fail(error, "%s: lower --warehouses, --scale, --seconds or --orders",
				  uroce_last_error());
	if (error == 0 && command->only == ANY)
		error = txn_check(client, run.workload, &before);
	for (uint32_t turn = round; error == 0 && turn < round + protocols; turn++) {
		struct txn_result *result = &results[turn % protocols];

		*result = (struct txn_result){{NAN, NAN, NAN, NAN, NAN, NAN}};
		run.protocol = command->compare ? compared[turn % protocols] : command->protocol;
		if (takes(command, STEP_RUN) && (error = txn_run(client, &run, result)) == ENOSPC)
			return uroce_fail(error, "%s; load it with more --orders",
					  uroce_last_error());
		if (error != 0 || !takes(command, STEP_CHECK) ||
		    (error = txn_check(client, run.workload, &after)) != 0)
			continue;
		audit_require(&after,
			      command->only != ANY || after.sum == before.sum + result->sum_delta,
			      "the data does not show what was committed");
		result->violation = result->violation != NULL ? result->violation : after.violation;
		before = after;
	}
	return error;
}

/* Of one figure of a protocol; with a `base`, of its ratios to that protocol's. */
static double
median_over(const struct command *command, struct txn_result results[][TXN_PROTOCOLS],
	    uint32_t protocol, enum txn_figure figure, int base)
{
	double values[MAX_ROUNDS];

	for (uint32_t i = 0; i < command->rounds; i++)
		values[i] = results[i][protocol].figures[figure] /
			    (base != ANY ? results[i][base].figures[figure] : 1);
	return median(values, command->rounds);
}

static int
run_workload(struct command *command, int workload, int contention)
{
	uint32_t protocols = command->compare ? TXN_PROTOCOLS : 1;
	struct txn_result results[MAX_ROUNDS][TXN_PROTOCOLS];
	struct txn_row *rows = &command->rows[command->row_count];
	int error;

	command->run.workload = workloads[workload];
	command->run.is_contended = command->sizes.is_contended = contention;
	for (uint32_t round = 0; round < command->rounds; round++)
		if ((error = run_round(command, round, protocols, results[round])) != 0)
			return error;
	for (uint32_t i = 0; i < protocols; i++) {
		struct txn_row *row = &rows[i];

		*row = (struct txn_row){
			workload_names[workload], contentions[contention],
			txn_protocols[command->compare ? compared[i] : command->protocol],
			.is_checked = takes(command, STEP_CHECK)};
		for (int figure = 0; figure < FIGURES; figure++)
			row->result.figures[figure] = median_over(command, results, i, figure, ANY);
		for (uint32_t round = 0; round < command->rounds; round++) {
			row->result.commits += results[round][i].commits;
			if (results[round][i].violation != NULL)
				row->result.violation = results[round][i].violation;
		}
		row->over_farm =
			command->compare ? median_over(command, results, i, FIGURE_KTPS, 0) : NAN;
		row->over_ford =
			command->compare ? median_over(command, results, i, FIGURE_KTPS, 1) : NAN;
		row->over_fasst =
			command->compare ? median_over(command, results, i, FIGURE_KTPS, 2) : NAN;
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
	const struct txn_row *violation = NULL;
	json_t *rows = json_array();

	for (const struct txn_row *row = command->rows; row < command->rows + command->row_count;
	     row++) {
		json_array_append_new(rows, txn_json_of(row));
		violation = violation == NULL && row->result.violation != NULL ? row : violation;
	}
	if (command->json)
		cli_print_json(command->compare ? json_pack("{sb sO}", "consistent",
							    violation == NULL, "rows", rows)
						: json_incref(json_array_get(rows, 0)));
	json_decref(rows);
	if (command->plot != NULL &&
	    txn_plot(command->rows, command->row_count, command->plot) != 0)
		return cli_failure("%s", uroce_last_error());
	if (violation != NULL && command->only == STEP_CHECK)
		return cli_failure("%s; or a client is still running", violation->result.violation);
	return violation == NULL ? CLI_DONE
				 : cli_failure("%s on %s: %s", violation->protocol,
					       violation->workload, violation->result.violation);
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
	cli_expect_end(port_options_read(&client->backend.port, argc, argv, options, help,
					 take_option, &command),
		       argv);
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
