/* SPDX-License-Identifier: BSD-3-Clause */

#include "base/error.h"
#include "bench/commands.h"
#include "bench/measure/nvme.h"
#include "common/backend.h"
#include "common/network_option.h"
#include "common/nvme_options.h"

#define MAX_IO (8 << 20)
#define MAX_SPAN (UINT64_C(1) << 40)
#define KEEP_ALIVE_MS 30000

static const char *const wires[] = {"memif", "shm", NULL};
static const char *const patterns[] = {"random", "sequential", NULL};

struct bench {
	struct workload load;
	struct nvme_initiator_conf host;
	struct backend backend;
	bool json;
};

#define CLI_STRUCT struct bench
/* clang-format off */
static const struct cli_option options[] = {
	{"size", "N", "the bytes in each I/O (4k)", CLI_SIZE(load.size, MAX_IO)},
	{"depth", "N", "the I/Os in flight (32)", CLI_NUMBER(load.nvme.depth, 1, NVME_INITIATOR_DEPTH)},
	{"writes", "P", "the share of I/Os that are writes (0)", CLI_PROBABILITY(load.nvme.writes)},
	{"pattern", NULL, "how blocks are chosen (random)", CLI_CHOICE(load.nvme.is_sequential, patterns)},
	{"span", "SIZE", "how much of the namespace to use (16m, or what is in flight)",
	 CLI_SIZE(load.nvme.span, MAX_SPAN)},
	{"seconds", "S", "how long to run (2)", CLI_SECONDS(load.seconds)},
	{"overwrite", NULL, "destroy the data in the span; --writes needs this, except in memory",
	 CLI_FLAG(load.nvme.overwrites)},
	{"file", "PATH", "what its own target serves, instead of memory", CLI_TEXT(load.nvme.file)},
	{"wire", NULL, "the link to its own target (memif)", CLI_CHOICE(load.wire, wires)},
	{"loss", "P", "the loss on that link", CLI_PROBABILITY(load.faults.loss)},
	{"connect", "ADDR", "a target that is running", CLI_ADDRESS(host.address)},
	{"service", "N", "its port number (4420)", CLI_NUMBER(host.port, 1, UINT16_MAX)},
	{"nqn", "NAME", "its subsystem (the first that it lists)", CLI_CUSTOM(host.nqn, nvme_take_nqn)},
	{"nsid", "N", "the namespace (1)", CLI_NUMBER(load.nvme.nsid, 1, NVME_ALL_NAMESPACES - 1)},
	{"host-nqn", "NAME", "our own name (a random one)", CLI_CUSTOM(host.host_nqn, nvme_take_nqn)},
	{"json", NULL, "print one JSON object", CLI_FLAG(json)},
	{CLI_INCLUDE(backend, backend_options)},
	{0},
};

static const struct cli_syntax syntax = {
	.usage = "uroce nvme bench [OPTION...]\n",
	.description =
		"Measures an NVMe-oF target, and checks every block that it reads: against what it has\n"
		"written, or without --overwrite against a first reading. Without --connect it starts a\n"
		"target: two processes on two cores.\n",
	.options = options,
	.example = "uroce nvme bench --size 128k --depth 8 --writes 30%\n",
};
/* clang-format on */

static void
complete_load(struct bench *bench)
{
	struct workload *load = &bench->load;
	struct nvme_load *nvme = &load->nvme;
	bool is_own = bench->host.address == NULL;

	if (!is_own && (nvme->file != NULL || cli_given("wire") || load->faults.loss != 0))
		cli_usage_error("--file, --wire and --loss are for its own target, not --connect");
	if (is_own)
		network_refuse_own_server();
	if (is_own && (bench->backend.device != NULL || bench->backend.port.conf.port != NULL ||
		       bench->host.nqn != NULL))
		cli_usage_error("--port, --device and --nqn go with --connect");
	if (load->size == 0 || load->size % 512 != 0)
		cli_usage_error("--size is a multiple of 512");
	nvme->overwrites |= is_own && nvme->file == NULL;
	if (nvme->writes != 0 && !nvme->overwrites)
		cli_usage_error(
			"--writes destroys the namespace's data: to allow that, add --overwrite");
	if (!cli_given("span"))
		nvme->span = UROCE_MAX(nvme->span, (uint64_t)nvme->depth * load->size);
	nvme->span -= nvme->span % load->size;
	nvme->polls_engine = is_own || bench->backend.port.conf.port != NULL;
	load->tuning = bench->backend.port.tuning.text;
}

static void
print(const struct bench *bench, const struct result *result)
{
	const struct workload *load = &bench->load;
	double iops = result->metrics[METRIC_MOPS] * 1e6;
	json_t *object;

	if (!bench->json) {
		printf("%s I/Os of %s, %g%% of them writes, %u in flight\n\n",
		       patterns[load->nvme.is_sequential], cli_size_text(load->size).text,
		       100 * load->nvme.writes, load->nvme.depth);
		printf("%10s %7s %9s %9s %9s\n", "IOPS", "Gb/s", "p50 us", "p99 us", "verified");
		printf("%10.0f %7.2f %9.2f %9.2f %9s\n", iops, result->metrics[METRIC_GBPS],
		       result->metrics[METRIC_P50], result->metrics[METRIC_P99],
		       result->violation == NULL ? "yes" : "NO");
		return;
	}
	object = json_pack("{sf sI sb si si sf}", "iops", iops, "ios", (json_int_t)result->messages,
			   "verified", result->violation == NULL, "size", load->size, "depth",
			   load->nvme.depth, "writes", load->nvme.writes);
	result_add_json(object, result,
			(const enum metric[]){METRIC_GBPS, METRIC_P50, METRIC_P99, METRICS});
	cli_print_json(object);
}

int
cmd_nvme_bench(int argc, char **argv)
{
	static struct bench bench = {{NVME_WORKLOAD(4096, 32, NVME_SPAN), .seconds = 2, .seed = 1},
				     {.port = NVME_PORT, .keep_alive_ms = KEEP_ALIVE_MS}};
	struct result result = result_empty();
	struct uroce_fabric *fabric;

	cli_expect_end(cli_parse(&syntax, argc, argv, &bench));
	complete_load(&bench);
	if (bench.host.address != NULL) {
		backend_open(&bench.backend, false);
		if ((fabric = backend_open_fabric(&bench.backend, 0)) == NULL)
			return cli_failure("%s", uroce_last_error());
		nvme_run_client(&bench.load, fabric, &bench.host, &result);
		backend_close_fabric(&bench.backend, fabric);
		backend_close(&bench.backend);
	} else if (measure(&bench.load, &result) != 0) {
		return cli_failure("%s", uroce_last_error());
	}
	print(&bench, &result);
	return result.violation == NULL
		       ? CLI_DONE
		       : cli_failure("a block that was read is not the one expected");
}
