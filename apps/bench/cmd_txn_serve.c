/* SPDX-License-Identifier: BSD-3-Clause */

/* 'uroce txn serve'. */
#include "bench/commands.h"
#include "bench/txn/command.h"

/* clang-format off */
static const char help[] =
	"Usage: uroce txn serve [OPTION...] [-- EAL_OPTION...]\n"
	"\n"
	"Is a memory node for 'uroce txn', until SIGINT or SIGTERM; the data then goes.\n"
	"\n"
	"  --nodes N           be so many nodes, on port numbers in a row (1)\n"
	"  --service N         the first port number (11420)\n"
	"  --memory SIZE       the most that each one's tables may take (half of the machine's)\n"
	"  --workers N         the most client threads at once (64)\n"
	"  --lease S           shut out and recover a worker that is silent for so long (5)\n"
	"  --loopback          change lock words through a QP, even where the CPU could\n"
	"  --delay US          with --port: hold back each frame sent\n"
	"  --loss P            with --port: lose frames sent\n"
	"  --json              end with the counters\n"
	"\n"
	SITE_HELP
	"\n"
	"Example:\n"
	"  uroce txn serve --device mlx5_0\n";
/* clang-format on */

enum {
	OPT_NODES = 1,
	OPT_SERVICE,
	OPT_MEMORY,
	OPT_WORKERS,
	OPT_LEASE,
	OPT_LOOPBACK,
	OPT_DELAY,
	OPT_LOSS,
	OPT_JSON,
};

static const struct option options[] = {
	{"nodes", required_argument, NULL, OPT_NODES},
	{"service", required_argument, NULL, OPT_SERVICE},
	{"memory", required_argument, NULL, OPT_MEMORY},
	{"workers", required_argument, NULL, OPT_WORKERS},
	{"lease", required_argument, NULL, OPT_LEASE},
	{"loopback", no_argument, NULL, OPT_LOOPBACK},
	{"delay", required_argument, NULL, OPT_DELAY},
	{"loss", required_argument, NULL, OPT_LOSS},
	{"json", no_argument, NULL, OPT_JSON},
	{"help", no_argument, NULL, 'h'},
	SITE_OPTIONS,
	{0},
};

static void
take_option(void *arg, int option)
{
	struct txn_server *server = arg;

	switch (option) {
	case OPT_NODES:
		server->node_count = cli_number(1, UROCE_TXN_MAX_NODES);
		break;
	case OPT_SERVICE:
		server->conf.port = cli_number(1, UINT16_MAX - UROCE_TXN_MAX_NODES);
		break;
	case OPT_MEMORY:
		if ((server->conf.memory = cli_size(SIZE_MAX)) == 0)
			cli_usage_error("--memory must be above 0");
		break;
	case OPT_WORKERS:
		server->conf.workers = cli_number(1, UROCE_TXN_MAX_WORKERS);
		break;
	case OPT_LEASE:
		server->conf.lease_ms = (uint32_t)(cli_real(1, 86400) * 1000);
		break;
	case OPT_LOOPBACK:
		server->conf.loopback = true;
		break;
	case OPT_DELAY:
		server->backend.port.conf.delay_us = cli_number(0, TXN_MAX_DELAY_US);
		break;
	case OPT_LOSS:
		server->backend.port.conf.loss = cli_probability();
		break;
	case OPT_DEVICE:
		server->backend.device = optarg;
		break;
	default:
		server->json = true;
	}
}

static int
serve(const struct txn_server *server, struct uroce_fabric *fabric, struct uroce_txn_node **nodes)
{
	for (unsigned int idle = 0; !cli_stop;) {
		bool worked = false;

		for (uint32_t i = 0; i < server->node_count; i++) {
			int work = uroce_txn_node_poll(nodes[i]);

			if (work < 0)
				return -work;
			worked |= work != 0;
		}
		/* Only the first node can wake it, so it sleeps briefly if there are others. */
		if (backend_may_sleep(&server->backend, fabric, worked, &idle))
			uroce_txn_node_wait(nodes[0], server->node_count > 1 ? 1 : 500);
	}
	return 0;
}

static json_t *
counters_of(const struct uroce_txn_node *node)
{
	const struct uroce_txn_node_stats *stats = uroce_txn_node_stats(node);

	return json_pack("{sI sI sI sI sI sI sI}", "workers", stats->workers, "requests",
			 stats->requests, "waits", stats->waits, "loopback_ops",
			 stats->loopback_ops, "recoveries", stats->recoveries, "replayed_records",
			 stats->replayed_records, "freed_locks", stats->freed_locks);
}

int
txn_server_run(struct txn_server *server)
{
	struct uroce_txn_node *nodes[UROCE_TXN_MAX_NODES] = {0};
	struct uroce_txn_node_conf conf = server->conf;
	struct uroce_fabric *fabric;
	json_t *counters;

	backend_open(&server->backend, false);
	if ((fabric = backend_open_fabric(&server->backend, 0)) == NULL)
		return cli_failure("%s", uroce_last_error());
	for (uint32_t i = 0; i < server->node_count; i++, conf.port++)
		if ((nodes[i] = uroce_txn_node_create(fabric, &conf)) == NULL)
			return cli_failure("%s", uroce_last_error());
	cli_catch_stop();
	if (!server->is_quiet)
		fprintf(stderr, "uroce txn serve: %u node%s on port %u%s\n", server->node_count,
			server->node_count > 1 ? "s" : "", server->conf.port,
			server->node_count > 1 ? " and the next" : "");
	if (serve(server, fabric, nodes) != 0)
		return cli_failure("%s", uroce_last_error());
	counters = json_array();
	for (uint32_t i = 0; i < server->node_count; i++) {
		json_array_append_new(counters, counters_of(nodes[i]));
		uroce_txn_node_destroy(nodes[i]);
	}
	backend_close_fabric(&server->backend, fabric);
	backend_close(&server->backend);
	if (server->json)
		cli_print_json(json_pack("{sO}", "nodes", counters));
	json_decref(counters);
	return CLI_DONE;
}

int
cmd_txn_serve(int argc, char **argv)
{
	static struct txn_server server = {.conf.port = UROCE_TXN_PORT, .node_count = 1};

	cli_expect_end(port_options_read(&server.backend.port, argc, argv, options, help,
					 take_option, &server),
		       argv);
	return txn_server_run(&server);
}
