/* SPDX-License-Identifier: BSD-3-Clause */

/* 'uroce kv serve' and 'uroce kv host'. */
#include <rte_launch.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/time.h>
#include <unistd.h>

#include "common/kv_clients.h"
#include "uroce/commands.h"

#define SLEEP_MS 500

struct lane {
	struct uroce_fabric *fabric;
	struct uroce_kv_server *server;
	struct uroce_kv_server_stats stats;
	struct uroce_rpc_server_stats rpc_stats;
};

/* It is static so that the signal handlers can reach it. */
static struct server {
	struct backend backend;
	struct uroce_kv_store_conf store_conf;
	struct uroce_rpc_server_conf conf;
	double rotate_seconds;
	bool json;

	struct uroce_kv_store *store;
	struct lane lanes[UROCE_MAX_LANES];
	_Atomic unsigned int ready, ended;
	_Atomic bool is_stopping, has_failed;
} self;

static void
take_memory(struct cli_value value, void *target)
{
	struct uroce_kv_store_conf *conf = target;

	if ((conf->memory = cli_size(value, UROCE_KV_MAX_MEMORY)) < UROCE_CACHE_LINE)
		cli_usage_error("--memory is at least %d bytes", UROCE_CACHE_LINE);
}

static void
take_lease(struct cli_value value, void *target)
{
	struct uroce_rpc_server_conf *conf = target;

	conf->lease_ms = (uint32_t)(cli_real(value, 1, 86400) * 1000);
}

#define CLI_STRUCT struct server
/* clang-format off */
static const struct cli_option serve_options[] = {
	{"keys", "N", "the most keys that it holds (1048576); each takes 103 bytes",
	 CLI_NUMBER(store_conf.keys, 1, UROCE_KV_MAX_KEYS)},
	{"memory", "SIZE", "the room for records of more than 40 bytes (256m); each needs a free "
	 "block of the next power of two", CLI_CUSTOM(store_conf, take_memory)},
	{"host", "ADDR", "keep the values on that 'uroce kv host'", CLI_ADDRESS(store_conf.host)},
	{"host-service", "N", "its port number (11412)",
	 CLI_NUMBER(store_conf.host_port, 1, UINT16_MAX)},
	{"service", "N", "the port number to serve (11411)", CLI_NUMBER(conf.port, 1, UINT16_MAX)},
	{"clients", "N", "the most clients on each lcore (4096)",
	 CLI_NUMBER(conf.max_clients, 1, UROCE_RPC_MAX_CLIENTS)},
	{"lease", "S", "forget a client that is silent for so long (5)",
	 CLI_CUSTOM(conf, take_lease)},
	{"receive-size", "N", "the longest request to take by SEND (4k)",
	 CLI_CUSTOM(conf.receive_size, kv_take_receive_size)},
	{"rotate", "S", "replace the memory key that often; 4 or more",
	 CLI_REAL(rotate_seconds, 4, 86400)},
	{"json", NULL, "end with the counters", CLI_FLAG(json)},
	{CLI_INCLUDE(backend, backend_options)},
	{0},
};

static const struct cli_syntax serve_syntax = {
	.usage = "uroce kv serve [OPTION...] [-- EAL_OPTION...]\n",
	.description =
		"Serves a store, on every lcore given, until SIGINT or SIGTERM; the data then goes.\n"
		"SIGHUP replaces the memory key that one-sided readers have.\n",
	.options = serve_options,
	.example = "uroce kv serve --port af_xdp:eth0 --lcores 1-4 --keys 10000000\n",
};

static const struct cli_option host_options[] = {
	{"memory", "SIZE", "how much to lend (256m)", CLI_CUSTOM(store_conf, take_memory)},
	{"service", "N", "its port number (11412)", CLI_NUMBER(conf.port, 1, UINT16_MAX)},
	{CLI_INCLUDE(backend, backend_options)},
	{0},
};

static const struct cli_syntax host_syntax = {
	.usage = "uroce kv host [OPTION...] [-- EAL_OPTION...]\n",
	.description =
		"Registers memory for one 'uroce kv serve --host', and sleeps until SIGINT or SIGTERM.\n"
		"With --port it is its own NIC, and so cannot sleep.\n",
	.options = host_options,
	.example = "uroce kv host --device mlx5_0 --memory 64g\n",
};
/* clang-format on */

static void
on_signal(int signal)
{
	if (signal == SIGINT || signal == SIGTERM)
		self.is_stopping = true;
	else
		uroce_kv_rotate_keys(self.store);
}

static void
catch_signal(int signal)
{
	sigaction(signal, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_RESTART},
		  NULL);
}

static void
fail(void)
{
	if (!atomic_exchange(&self.has_failed, true))
		cli_failure("%s", uroce_last_error());
	self.is_stopping = true;
}

static bool
open_lane(struct lane *lane)
{
	struct uroce_rpc_server_conf conf = self.conf;

	if (lane != self.lanes) {
		conf.port = 0;
		conf.sibling = uroce_kv_server_rpc(self.lanes[0].server);
	}
	if ((lane->fabric = backend_open_fabric(&self.backend, lane - self.lanes)) == NULL ||
	    (lane->server = uroce_kv_server_create(lane->fabric, self.store, &conf)) == NULL) {
		fail();
		return false;
	}
	if (++self.ready == self.backend.lane_count)
		fprintf(stderr, "uroce kv serve: serving on port %u, with %u lcore%s%s%s\n",
			self.conf.port, self.backend.lane_count,
			self.backend.lane_count > 1 ? "s" : "",
			self.store_conf.host != NULL ? "; the values are on " : "",
			self.store_conf.host != NULL ? self.store_conf.host : "");
	return true;
}

static void
serve(struct lane *lane)
{
	for (unsigned int idle = 0;
	     !atomic_load_explicit(&self.is_stopping, memory_order_relaxed);) {
		int work = uroce_kv_server_poll(lane->server);

		if (work < 0)
			fail();
		else if (backend_may_sleep(&self.backend, lane->fabric, work != 0, &idle))
			uroce_kv_server_wait(lane->server, SLEEP_MS);
	}
}

static void
close_lane(struct lane *lane)
{
	if (lane->server != NULL) {
		lane->stats = *uroce_kv_server_stats(lane->server);
		lane->rpc_stats = *uroce_rpc_server_stats(uroce_kv_server_rpc(lane->server));
		uroce_kv_server_destroy(lane->server);
	}
	if (lane->fabric != NULL)
		backend_close_fabric(&self.backend, lane->fabric);
}

static int
run_sibling(void *lane)
{
	if (open_lane(lane))
		serve(lane);
	close_lane(lane);
	self.ended++;
	return 0;
}

static void
print_counters(void)
{
	json_t *lanes = json_array();

	for (const struct lane *lane = self.lanes; lane < self.lanes + self.backend.lane_count;
	     lane++)
		json_array_append_new(
			lanes,
			json_pack("{sI sI sI sI sI sI sI sI sI sI sI sI}", "clients",
				  lane->rpc_stats.clients, "requests", lane->rpc_stats.requests,
				  "batches", lane->rpc_stats.batches, "duplicates",
				  lane->rpc_stats.duplicates, "refused", lane->rpc_stats.refused,
				  "dropped", lane->rpc_stats.dropped, "expired",
				  lane->rpc_stats.expired, "gets", lane->stats.gets, "writes",
				  lane->stats.writes, "rotations", lane->stats.rotations,
				  "host_transfers", lane->stats.host_transfers, "host_doorbells",
				  lane->stats.host_doorbells));
	cli_print_json(json_pack("{sI so}", "keys", self.lanes[0].stats.keys, "lcores", lanes));
}

static void
run_lanes(void)
{
	unsigned int launched = 0;

	if (open_lane(self.lanes)) {
		catch_signal(SIGINT);
		catch_signal(SIGTERM);
		for (unsigned int i = 1; i < self.backend.lane_count; i++)
			launched += rte_eal_remote_launch(run_sibling, &self.lanes[i],
							  self.backend.lcores[i]) == 0;
		serve(self.lanes);
	}
	/*
	 * Keep polling: the other lcores' disconnect messages may leave through this lcore's queue.
	 */
	while (self.ended != launched)
		uroce_engine_poll(self.backend.engine);
	if (launched != 0)
		rte_eal_mp_wait_lcore();
	close_lane(self.lanes);
}

int
cmd_kv_serve(int argc, char **argv)
{
	struct timeval period;

	self.conf.port = UROCE_KV_PORT;
	cli_expect_end(cli_parse(&serve_syntax, argc, argv, &self));
	backend_open(&self.backend, true);
	if ((self.store = uroce_kv_store_create(&self.store_conf)) == NULL)
		return cli_failure("%s", uroce_last_error());
	catch_signal(SIGHUP);
	catch_signal(SIGALRM);
	period = (struct timeval){(time_t)self.rotate_seconds,
				  (suseconds_t)(self.rotate_seconds * 1e6) % 1000000};
	setitimer(ITIMER_REAL, &(struct itimerval){period, period}, NULL);
	run_lanes();
	signal(SIGHUP, SIG_IGN);
	signal(SIGALRM, SIG_IGN);
	uroce_kv_store_destroy(self.store);
	backend_close(&self.backend);
	if (self.json && !self.has_failed)
		print_counters();
	return self.has_failed ? CLI_FAILED : CLI_DONE;
}

/* The host has no data to save and no peer to notify, so it may exit at once. */
static void
exit_on_signal(int signal)
{
	_exit(CLI_DONE);
}

int
cmd_kv_host(int argc, char **argv)
{
	struct uroce_fabric *fabric;
	struct uroce_kv_host *host;
	int work;

	self.conf.port = UROCE_KV_HOST_PORT;
	self.store_conf.memory = 256 << 20;
	cli_expect_end(cli_parse(&host_syntax, argc, argv, &self));
	backend_open(&self.backend, false);
	if ((fabric = backend_open_fabric(&self.backend, 0)) == NULL ||
	    (host = uroce_kv_host_create(fabric, self.conf.port, self.store_conf.memory)) == NULL)
		return cli_failure("%s", uroce_last_error());
	signal(SIGINT, exit_on_signal);
	signal(SIGTERM, exit_on_signal);
	fprintf(stderr, "uroce kv host: lending %s on port %u\n",
		cli_size_text(self.store_conf.memory).text, self.conf.port);
	while ((work = uroce_rpc_server_poll(uroce_kv_host_rpc(host))) >= 0) {
		if (self.backend.engine != NULL)
			uroce_engine_poll(self.backend.engine);
		else if (work == 0)
			uroce_rpc_server_wait(uroce_kv_host_rpc(host), -1);
	}
	return cli_failure("%s", uroce_last_error());
}
