/* SPDX-License-Identifier: BSD-3-Clause */

/* 'uroce txn serve'. */
#include "bench/commands.h"
#include "bench/txn/command.h"
#include "bench/txn/store.h"

#define MAX_NODES (UROCE_TXN_MAX_NODES + UROCE_TXN_MAX_SPARES)

static void
take_memory(struct cli_value value, void *target)
{
	struct uroce_txn_node_conf *conf = target;

	if ((conf->memory = cli_size(value, SIZE_MAX)) == 0)
		cli_usage_error("--memory must be above 0");
}

static void
take_lease(struct cli_value value, void *target)
{
	struct uroce_txn_node_conf *conf = target;

	conf->lease_ms = (uint32_t)(cli_real(value, 1, 86400) * 1000);
}

#define CLI_STRUCT struct txn_server
/* clang-format off */
static const struct cli_option options[] = {
	{"nodes", "N", "be so many nodes, on consecutive port numbers (1)",
	 CLI_NUMBER(node_count, 1, UROCE_TXN_MAX_NODES)},
	{"service", "N", "the first port number (11420)",
	 CLI_NUMBER(conf.port, 1, UINT16_MAX - UROCE_TXN_MAX_NODES)},
	{"memory", "SIZE", "the most that each node's tables may take (half of the machine's)",
	 CLI_CUSTOM(conf, take_memory)},
	{"workers", "N", "the most client threads at once (64)",
	 CLI_NUMBER(conf.workers, 1, UROCE_TXN_MAX_WORKERS)},
	{"lease", "S", "shut out a worker or a node that is silent for so long (5)",
	 CLI_CUSTOM(conf, take_lease)},
	{"store", "WHERE", "for failover: etcd's URLs, an SQLite file, or none (this machine's own)",
	 CLI_CUSTOM(store, txn_take_store)},
	{"loopback", NULL, "change lock words through a QP, even where the CPU could",
	 CLI_FLAG(conf.loopback)},
	{"delay", "US", "with --port: delay each frame sent",
	 CLI_NUMBER(backend.port.conf.delay_us, 0, TXN_MAX_DELAY_US)},
	{"loss", "P", "with --port: lose that share of the frames sent",
	 CLI_PROBABILITY(backend.port.conf.loss)},
	{"json", NULL, "end with the counters", CLI_FLAG(json)},
	{CLI_INCLUDE(backend, backend_options)},
	{0},
};

static const struct cli_syntax syntax = {
	.usage = "uroce txn serve [OPTION...] [-- EAL_OPTION...]\n",
	.description =
		"Is a memory node for 'uroce txn', until SIGINT or SIGTERM; the data then goes.\n",
	.options = options,
	.example = "uroce txn serve --device mlx5_0\n",
};
/* clang-format on */

static void
log_change(const struct txn_server *server, uint32_t node, uint64_t *logged, uint64_t configuration)
{
	if (configuration > 1)
		fprintf(stderr,
			"uroce txn serve: port %u: the members have changed; this is configuration "
			"%" PRIu64 "\n",
			server->conf.port + node, configuration);
	else if (configuration == 0)
		fprintf(stderr,
			"uroce txn serve: port %u: it has left its cluster, and dropped those "
			"tables\n",
			server->conf.port + node);
	*logged = configuration;
}

static int
serve(const struct txn_server *server, struct uroce_fabric *fabric, struct uroce_txn_node **nodes)
{
	uint64_t logged[MAX_NODES] = {0};

	for (unsigned int idle = 0; !cli_stop;) {
		bool worked = false;

		if (server->must_kill != NULL && *server->must_kill && nodes[0] != NULL) {
			uroce_txn_node_destroy(nodes[0]);
			nodes[0] = NULL;
		}
		for (uint32_t i = nodes[0] == NULL; i < server->node_count; i++) {
			int work = uroce_txn_node_poll(nodes[i]);

			if (work < 0)
				return -work;
			worked |= work != 0;
			if (!server->is_child &&
			    uroce_txn_node_stats(nodes[i])->configuration != logged[i])
				log_change(server, i, &logged[i],
					   uroce_txn_node_stats(nodes[i])->configuration);
		}
		/*
		 * Only the first node can wake the process, so it sleeps briefly if there are
		 * others.
		 */
		if (backend_may_sleep(&server->backend, fabric, worked, &idle))
			uroce_txn_node_wait(nodes[nodes[0] == NULL],
					    server->node_count > 1 ? 1 : 500);
	}
	return 0;
}

static json_t *
counters_of(const struct uroce_txn_node *node)
{
	const struct uroce_txn_node_stats *stats = uroce_txn_node_stats(node);

	return json_pack("{sI sI sI sI sI sI sI sI}", "workers", stats->workers, "requests",
			 stats->requests, "waits", stats->waits, "loopback_ops",
			 stats->loopback_ops, "recoveries", stats->recoveries, "replayed_records",
			 stats->replayed_records, "freed_locks", stats->freed_locks,
			 "configuration", stats->configuration);
}

int
txn_server_run(struct txn_server *server)
{
	struct uroce_txn_node *nodes[MAX_NODES] = {0};
	struct txn_store *stores[MAX_NODES] = {0};
	struct uroce_txn_node_conf conf = server->conf;
	struct uroce_fabric *fabric;
	json_t *counters;

	backend_open(&server->backend, false);
	if ((fabric = backend_open_fabric(&server->backend, 0)) == NULL)
		return cli_failure("%s", uroce_last_error());
	for (uint32_t i = 0; i < server->node_count; i++, conf.port++) {
		if ((nodes[i] = uroce_txn_node_create(fabric, &conf)) == NULL)
			return cli_failure("%s", uroce_last_error());
		stores[i] = txn_store_open(nodes[i], server->store);
	}
	if (!server->is_child) {
		cli_catch_stop();
		fprintf(stderr, "uroce txn serve: %u node%s on port %u%s\n", server->node_count,
			server->node_count > 1 ? "s" : "", server->conf.port,
			server->node_count > 1 ? " and the next" : "");
	}
	if (serve(server, fabric, nodes) != 0)
		return cli_failure("%s", uroce_last_error());
	counters = json_array();
	for (uint32_t i = 0; i < server->node_count; i++) {
		json_array_append_new(counters, counters_of(nodes[i]));
		uroce_txn_node_destroy(nodes[i]);
		txn_store_close(stores[i]);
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

	cli_expect_end(cli_parse(&syntax, argc, argv, &server));
	return txn_server_run(&server);
}
