/* SPDX-License-Identifier: BSD-3-Clause */

/* 'uroce kv bench'. */
#include <math.h>

#include "bench/commands.h"
#include "bench/measure/dataset.h"
#include "common/kv_clients.h"
#include "common/network_option.h"
#include "common/plot.h"

#define LOAD_BYTES (64 << 20)
#define MAX_BUFFERS (UINT64_C(1) << 30)

static const char *const workloads[] = {"a", "b", "c", "put", NULL};
static const double update_shares[] = {0.5, 0.05, 0, 1};
static const char *const distributions[] = {"uniform", "zipf", NULL};
static const double sweep_batches[] = {1, 2, 4, 8, 16, 32, 64, 128};

#define POINTS UROCE_DIM(sweep_batches)

struct bench {
	struct kv_clients clients;
	struct workload load;
	int workload;
	bool sweep;
	const char *plot;
	struct result results[POINTS];
};

#define CLI_STRUCT struct bench
/* clang-format off */
static const struct cli_option options[] = {
	{"mode", NULL, "ask the server, or READ its memory (rpc)",
	 CLI_CHOICE(load.kv.one_sided, kv_modes)},
	{"batch", "N", "the keys in each get (1)",
	 CLI_NUMBER(load.kv.batch, 1, UROCE_KV_MAX_ITEMS)},
	{"inflight", "N", "the operations in flight (16); 1 shows the unloaded latency",
	 CLI_NUMBER(load.kv.inflight, 1, UROCE_RPC_MAX_CREDITS)},
	{"workload", NULL, "YCSB's workloads, with 50%, 5% or no updates; or only puts (c)",
	 CLI_CHOICE(workload, workloads)},
	{"distribution", NULL, "how keys are chosen (uniform)",
	 CLI_CHOICE(load.kv.zipf, distributions)},
	{"keys", "N", "how many keys, of 8 bytes each (1000000, or as many as make 64 MiB)",
	 CLI_NUMBER(load.kv.keys, 1, UROCE_KV_MAX_KEYS)},
	{"size", "N", "the size of a value (32)", CLI_SIZE(load.size, UROCE_KV_MAX_VALUE)},
	{"seconds", "S", "how long to run (2)", CLI_SECONDS(load.seconds)},
	{"sweep", NULL, "measure batches of 1 to 128", CLI_FLAG(sweep)},
	{"plot", "FILE.svg", "the same, and draw them", CLI_TEXT(plot)},
	{"receive-size", "N", "the longest request that its own server takes by SEND (4k)",
	 CLI_CUSTOM(load.kv.receive_size, kv_take_receive_size)},
	{"loss", "P", "the loss on the link to its own server", CLI_PROBABILITY(load.faults.loss)},
	{CLI_INCLUDE(clients, kv_client_options)},
	{0},
};

static const struct cli_syntax syntax = {
	.usage = "uroce kv bench [OPTION...]\n",
	.description =
		"Loads a store and measures it; every value that is got is checked. Without --connect it\n"
		"starts a server: two processes on two cores, over memif. With --connect it loads all\n"
		"keys into each server, and so overwrites their data.\n",
	.options = options,
	.example = "uroce kv bench --batch 10 --workload b --distribution zipf\n",
};
/* clang-format on */

static void
complete_load(struct bench *bench)
{
	const struct backend *backend = &bench->clients.backend;
	struct workload *load = &bench->load;
	struct kv_load *kv = &load->kv;
	uint64_t most_batch = bench->sweep ? UROCE_KV_MAX_ITEMS : kv->batch;

	if (bench->clients.count != 0 && (load->faults.loss != 0 || kv->receive_size != 0))
		cli_usage_error("--loss and --receive-size are for its own server, not --connect");
	if (bench->clients.count == 0 &&
	    (backend->device != NULL || backend->port.conf.port != NULL))
		cli_usage_error("--port and --device go with --connect");
	if (bench->clients.count == 0)
		network_refuse_own_server();
	if (most_batch * kv->inflight * load->size > MAX_BUFFERS)
		cli_usage_error(
			"over 1 GiB would be in flight: lower --size, --batch or --inflight");
	if (kv->keys == 0)
		kv->keys = UROCE_MIN(LOAD_BYTES / UROCE_MAX(load->size, 1), 1000000);
	kv->updates = update_shares[bench->workload];
	kv->transport = bench->clients.conf.transport;
	kv->timeout_ms = bench->clients.conf.timeout_ms;
	load->tuning = backend->port.tuning.text;
	bench->clients.conf.credits = kv->inflight;
}

static int
run(struct bench *bench, unsigned int points)
{
	struct kv_clients *clients = &bench->clients;
	struct kv_target target;

	if (clients->count != 0)
		kv_clients_open(clients);
	target = (struct kv_target){clients->fabric, clients->each, clients->count};
	for (unsigned int i = 0; i < points; i++) {
		if (bench->sweep)
			bench->load.kv.batch = (uint32_t)sweep_batches[i];
		if (clients->count != 0)
			kv_run_client(&bench->load, &target, &bench->results[i]);
		else if (measure(&bench->load, &bench->results[i]) != 0)
			return cli_failure("%s", uroce_last_error());
	}
	if (clients->count != 0)
		kv_clients_close(clients);
	return CLI_DONE;
}

static json_t *
json_of(const struct bench *bench, uint32_t batch, const struct result *result)
{
	json_t *object =
		json_pack("{sI sI sf sb}", "batch", (json_int_t)batch, "records", result->messages,
			  "records_per_s", result->metrics[METRIC_MOPS] * 1e6, "verified",
			  result->violation == NULL);

	result_add_json(object, result,
			(const enum metric[]){METRIC_GBPS, METRIC_P50, METRIC_P99,
					      METRIC_SERVER_BUSY, METRIC_BYTES_PER_KEY, METRICS});
	return object;
}

/* The top-level object has the last point's metrics, but its `verified` is of all points. */
static void
print_json(const struct bench *bench, unsigned int points, bool verified)
{
	const struct kv_load *kv = &bench->load.kv;
	json_t *object = json_of(bench, kv->batch, &bench->results[points - 1]), *rows;

	json_object_update_new(object, json_pack("{ss ss ss ss sI sI sI sb}", "mode",
						 kv_modes[kv->one_sided], "transport",
						 kv_transports[kv->transport], "workload",
						 workloads[bench->workload], "distribution",
						 distributions[kv->zipf], "keys", kv->keys, "size",
						 (json_int_t)bench->load.size, "inflight",
						 (json_int_t)kv->inflight, "verified", verified));
	if (bench->sweep) {
		json_object_set_new(object, "rows", rows = json_array());
		for (unsigned int i = 0; i < points; i++)
			json_array_append_new(rows, json_of(bench, (uint32_t)sweep_batches[i],
							    &bench->results[i]));
	}
	cli_print_json(object);
}

static void
print_table(const struct bench *bench, unsigned int points)
{
	const struct kv_load *kv = &bench->load.kv;

	printf("%" PRIu64 " keys of %s, %s; workload %s; %s over %s, %u in flight\n\n", kv->keys,
	       cli_size_text(bench->load.size).text, distributions[kv->zipf],
	       workloads[bench->workload], kv_modes[kv->one_sided], kv_transports[kv->transport],
	       kv->inflight);
	printf("%5s %12s %7s %9s %9s %12s %10s %9s\n", "batch", "records/s", "Gb/s", "p50 us",
	       "p99 us", "server busy", "bytes/key", "verified");
	for (unsigned int i = 0; i < points; i++) {
		const struct result *result = &bench->results[i];

		printf("%5u %12.0f %7.2f %9.2f %9.2f ",
		       bench->sweep ? (uint32_t)sweep_batches[i] : kv->batch,
		       result->metrics[METRIC_MOPS] * 1e6, result->metrics[METRIC_GBPS],
		       result->metrics[METRIC_P50], result->metrics[METRIC_P99]);
		if (isnan(result->metrics[METRIC_SERVER_BUSY]))
			printf("%12s", "-");
		else
			printf("%11.0f%%", 100 * result->metrics[METRIC_SERVER_BUSY]);
		if (isnan(result->metrics[METRIC_BYTES_PER_KEY]))
			printf(" %10s", "-");
		else
			printf(" %10.0f", result->metrics[METRIC_BYTES_PER_KEY]);
		printf(" %9s\n", result->violation == NULL ? "yes" : "NO");
	}
}

static int
draw(const struct bench *bench)
{
	double rates[POINTS], p50[POINTS], p99[POINTS];
	const struct plot_line rate_line = {NULL, rates, true};
	const struct plot_line latency_lines[] = {{"median", p50}, {"99th percentile", p99}};
	const struct plot_panel panels[] = {{"million records a second", &rate_line, 1},
					    {"latency of a get, us", latency_lines, 2}};

	for (unsigned int i = 0; i < POINTS; i++) {
		rates[i] = bench->results[i].metrics[METRIC_MOPS];
		p50[i] = bench->results[i].metrics[METRIC_P50];
		p99[i] = bench->results[i].metrics[METRIC_P99];
	}
	return plot_write(&(struct plot){"Batch size against throughput and latency",
					 "keys in each get", sweep_batches, POINTS, true, panels,
					 UROCE_DIM(panels)},
			  bench->plot);
}

int
cmd_kv_bench(int argc, char **argv)
{
	static struct bench bench = {.load = {KV_WORKLOAD(0, 1), .seconds = 2, .seed = 1},
				     .workload = 2};
	bool verified = true;
	unsigned int points;
	int error;

	cli_expect_end(cli_parse(&syntax, argc, argv, &bench));
	bench.sweep |= bench.plot != NULL;
	complete_load(&bench);
	points = bench.sweep ? POINTS : 1;
	if (run(&bench, points) != CLI_DONE)
		return CLI_FAILED;
	for (unsigned int i = 0; i < points; i++)
		verified = verified && bench.results[i].violation == NULL;
	if (bench.clients.json)
		print_json(&bench, points, verified);
	else
		print_table(&bench, points);
	if (bench.plot != NULL && (error = draw(&bench)) != 0)
		return cli_failure("cannot write %s: %s", bench.plot, strerror(error));
	return verified ? CLI_DONE : cli_failure("a value that was got is not one that was put");
}
