/* SPDX-License-Identifier: BSD-3-Clause */

#include <inttypes.h>
#include <stdio.h>

#include "base/error.h"
#include "base/limits.h"
#include "bench/commands.h"
#include "bench/measure/measure.h"
#include "common/cli.h"
#include "common/fault_options.h"
#include "common/network_option.h"
#include "common/port_options.h"

static const char *const operations[] = {"send", "write", "read", "cas", "faa", NULL};
static const char *const wires[] = {"memif", "shm", NULL};
static const char *const transports[] = {"rc", "uc", "ud", NULL};

struct arguments {
	struct workload load;
	struct port_options port;
	const char *peer;
	bool listens;
	bool json;
};

static void
reject_device(struct cli_value value, void *target)
{
	cli_usage_error("it measures uroce's own engine, on a --port. For an RNIC, use perftest: "
			"ib_write_bw -d %s",
			value.text);
}

#define CLI_STRUCT struct arguments
/* clang-format off */
static const struct cli_option options[] = {
	{"lat", NULL, "measure latency: half a round trip for send and write, else a whole one",
	 CLI_FLAG(load.latency)},
	{"size", "N", "the message size, up to 2g (64k; 64 with --lat, the MTU for ud, 8 for "
	 "atomics)", CLI_SIZE(load.size, UROCE_MAX_MESSAGE)},
	{"transport", NULL, "the type of the QPs (rc)", CLI_CHOICE(load.transport, transports)},
	{"wire", NULL, "what joins the two processes (memif)", CLI_CHOICE(load.wire, wires)},
	{CLI_INCLUDE_ROWS(network_options)},
	{"mtu", "N", "the path MTU: 256, 512, 1024, 2048 or 4096 (4096)", CLI_PATH_MTU(load.mtu)},
	{"qps", "N", "how many QPs share the work (1)", CLI_NUMBER(load.qps, 1, UROCE_MAX_QP)},
	{"idle-qps", "N", "how many further QPs are connected and silent (0)",
	 CLI_NUMBER(load.idle_qps, 0, UROCE_MAX_QP - 1)},
	{"chain", "N", "the requests for each doorbell and completion (16, fewer above 4k)",
	 CLI_NUMBER(load.chain, 1, WORKLOAD_MAX_CHAIN)},
	{"seconds", "S", "how long to run (2)", CLI_SECONDS(load.seconds)},
	{"iters", "N", "or how many messages to send", CLI_NUMBER(load.iters, 1, INT64_MAX)},
	{CLI_INCLUDE(load.faults, fault_options)},
	{"seed", "N", "the seed of those faults, which apply each way (1)",
	 CLI_NUMBER(load.seed, 0, UINT32_MAX)},
	{"check-all", NULL, "compare every byte of every message, not a sample; slower",
	 CLI_FLAG(load.check_all)},
	{"pcap", "FILE", "record the client's packets, both ways", CLI_TEXT(load.pcap)},
	{"json", NULL, "print one JSON object", CLI_FLAG(json)},
	{"listen", NULL, "run only the server, and wait for a client", CLI_FLAG(listens)},
	{"connect", "ADDR", "run only the client, which chooses what is measured. Each side "
	 "applies its own faults", CLI_ADDRESS(peer)},
	{"device", "NAME", CLI_CALL(reject_device), .flags = CLI_HIDDEN},
	{.help = "With --listen or --connect, these and EAL's options say where it runs:\n",
	 CLI_INCLUDE(port, port_options)},
	{0},
};

static const struct cli_syntax syntax = {
	.usage = "uroce perf send|write|read|cas|faa [OPTION...] [-- EAL_OPTION...]\n",
	.description =
		"Starts a client and a server on two cores, joins them by shared memory, and measures one operation.\n",
	.options = options,
	.example = "uroce perf write --size 1m --loss 1% --check-all\n",
};
/* clang-format on */

static uint32_t
default_size(const struct workload *load)
{
	if (workload_is_atomic(load))
		return sizeof(uint64_t);
	if (load->latency)
		return 64;
	return load->transport == TRANSPORT_UD ? load->mtu : 64 * 1024;
}

static void
check_combination(const struct workload *load)
{
	const struct uroce_faults *faults = &load->faults;

	if (load->seconds != 0 && load->iters != 0)
		cli_usage_error("give --seconds or --iters, not both");
	if (load->transport != TRANSPORT_RC &&
	    load->op > (load->transport == TRANSPORT_UC ? OP_WRITE : OP_SEND))
		cli_usage_error("%s has no %s: use --transport rc", transports[load->transport],
				operations[load->op]);
	if (workload_is_atomic(load) && load->size != sizeof(uint64_t))
		cli_usage_error("an atomic is 8 bytes, not %u", load->size);
	if (load->transport == TRANSPORT_UD && load->size > load->mtu)
		cli_usage_error("a datagram is at most the MTU, %u bytes, not %u", load->mtu,
				load->size);
	if (load->qps + load->idle_qps > UROCE_MAX_QP)
		cli_usage_error("--qps and --idle-qps come to more than the limit of %d",
				UROCE_MAX_QP);
	if (!load->latency)
		return;
	if (load->op == OP_WRITE && load->size == 0)
		cli_usage_error(
			"write --lat polls the last byte, so it needs a --size of at least 1");
	if (load->chain > 1)
		cli_usage_error("--lat has one request in flight, so it takes no --chain");
	if (load->transport != TRANSPORT_RC &&
	    faults->loss + faults->reorder + faults->duplicate + faults->corrupt > 0)
		cli_usage_error("--lat with faults needs --transport rc: %s would wait for ever "
				"for a lost message",
				transports[load->transport]);
}

static void
choose_iwarp(struct workload *load)
{
	static const char *const for_frames[] = {"wire",    "mtu",	 "port",    "ip",  "loss",
						 "reorder", "duplicate", "corrupt", "pcap"};

	for (size_t i = 0; i < UROCE_DIM(for_frames); i++)
		if (cli_given(for_frames[i]))
			cli_usage_error("iWARP runs on the kernel's TCP, so it takes no --%s",
					for_frames[i]);
	if (load->transport != TRANSPORT_RC)
		cli_usage_error("iWARP has only --transport rc");
	load->wire = WIRE_TCP;
}

static void
print_json(const struct workload *load, const struct result *result)
{
	json_t *object = json_pack(
		"{ss ss sI sI sI sI sf s{sf sf sf sf} sI sI sb}", "operation", operations[load->op],
		"transport", transports[load->transport], "size", (json_int_t)load->size, "mtu",
		(json_int_t)load->mtu, "qps", (json_int_t)load->qps, "messages",
		(json_int_t)result->messages, "seconds", result->seconds, "faults", "loss",
		load->faults.loss, "reorder", load->faults.reorder, "duplicate",
		load->faults.duplicate, "corrupt", load->faults.corrupt, "retransmits",
		(json_int_t)result->retransmits, "naks", (json_int_t)result->naks, "verified",
		result->violation == NULL);

	result_add_json(
		object, result,
		(const enum metric[]){METRIC_GBPS, METRIC_MOPS, METRIC_P50, METRIC_P99, METRICS});
	cli_print_json(object);
}

static void
print_table(const struct workload *load, const struct result *result)
{
	printf("%-10s %10s %6s %11s %9s %9s %12s %9s\n", "operation", "size", "QPs", "messages",
	       load->latency ? "p50 us" : "Gb/s", load->latency ? "p99 us" : "M/s", "retransmits",
	       "verified");
	printf("%s %-7s %10s %6u %11" PRIu64 " %9.2f %9.3f %12" PRIu64 " %9s\n",
	       transports[load->transport], operations[load->op], cli_size_text(load->size).text,
	       load->qps, result->messages,
	       result->metrics[load->latency ? METRIC_P50 : METRIC_GBPS],
	       result->metrics[load->latency ? METRIC_P99 : METRIC_MOPS], result->retransmits,
	       result->violation == NULL ? "yes" : "NO");
}

int
cmd_perf(int argc, char **argv)
{
	struct arguments args = {.load = {.mtu = UROCE_MAX_MTU, .qps = 1, .seed = 1}};
	struct workload *load = &args.load;
	char **operands = cli_parse(&syntax, argc, argv, &args);
	struct result result;
	bool is_remote;

	if (!args.listens || *operands != NULL)
		load->op = cli_choice("the operation", *operands++, operations);
	is_remote = args.listens || args.peer != NULL;
	if (args.listens && args.peer != NULL)
		cli_usage_error("give --listen or --connect, not both");
	if (network_chosen() == UROCE_NETWORK_INFINIBAND)
		cli_usage_error("this embeds its engine, which has no InfiniBand: use perftest "
				"under 'uroce run'");
	if (network_chosen() == UROCE_NETWORK_IWARP)
		choose_iwarp(load);
	else if (is_remote && args.port.conf.port == NULL)
		cli_usage_error(
			"one end alone needs a --port, such as af_packet:eth0 or memif:NAME");
	if (!is_remote && (args.port.conf.port != NULL || args.port.conf.addresses != NULL))
		cli_usage_error("--port and --ip go together with --listen or --connect");
	if (is_remote && cli_given("wire"))
		cli_usage_error(
			"--wire joins two processes that it starts: with --listen or --connect, "
			"use --port");
	if (is_remote && load->wire != WIRE_TCP)
		port_options_default_addresses(&args.port);
	cli_expect_end(operands);
	load->tuning = args.port.tuning.text;
	if (!cli_given("size"))
		load->size = default_size(load);
	check_combination(load);
	if (load->seconds == 0 && load->iters == 0)
		load->seconds = 2;

	if (is_remote)
		measure_remote(load, &(struct placement){&args.port, args.peer, !cli_given("mtu")},
			       &result);
	else if (measure(load, &result) != 0)
		return cli_failure("%s", uroce_last_error());
	if (args.json)
		print_json(load, &result);
	else
		print_table(load, &result);
	return result.violation == NULL ? CLI_DONE : cli_failure("%s", result.violation);
}
