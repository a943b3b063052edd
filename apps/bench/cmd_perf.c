/* SPDX-License-Identifier: BSD-3-Clause */

#include <inttypes.h>
#include <stdio.h>

#include "base/error.h"
#include "base/limits.h"
#include "bench/commands.h"
#include "bench/measure/measure.h"
#include "common/cli.h"
#include "common/fault_options.h"
#include "common/port_options.h"
#include "wire/gid.h"

static const char help[] =
	"Usage: uroce perf send|write|read|cas|faa [OPTION...] [-- EAL_OPTION...]\n"
	"\n"
	"Starts two processes on two cores, joins them by memif, and measures one operation.\n"
	"\n"
	"  --lat              latency: half a round trip for send and write, else a whole one\n"
	"  --size N           message size, to 2g (64k; 64 with --lat, the MTU for ud, 8 for "
	"atomics)\n"
	"  --transport T      rc, uc or ud (rc)\n"
	"  --mtu N            path MTU: 256, 512, 1024, 2048 or 4096 (4096)\n"
	"  --qps N            QPs that share the work (1)\n"
	"  --idle-qps N       further QPs, connected and silent (0)\n"
	"  --chain N          requests for each doorbell and completion (16, fewer above 4k)\n"
	"  --seconds S        how long to run (2)\n"
	"  --iters N          or how many messages to send\n"
	"  --loss P, --reorder P, --duplicate P, --corrupt P\n"
	"                     the chance, as 0.01 or 1%, that a packet meets the fault, each way\n"
	"  --seed N           for the faults (1)\n"
	"  --check-all        compare every byte of every message, not a sample; slower\n"
	"  --pcap FILE        record the first process's packets, both ways\n"
	"  --json             print one JSON object\n"
	"  --listen, --connect ADDR\n"
	"                     run just one end. The one that connects chooses what is measured;\n"
	"                     faults are each end's own\n"
	"\n"
	"Such an end is placed by these, and by EAL's options:\n" PORT_HELP "\n"
	"Example:\n"
	"  uroce perf write --size 1m --loss 1% --check-all\n";

static const char *const operations[] = {"send", "write", "read", "cas", "faa", NULL};
static const char *const transports[] = {"rc", "uc", "ud", NULL};

enum {
	OPT_LAT = 1,
	OPT_SIZE,
	OPT_TRANSPORT,
	OPT_MTU,
	OPT_QPS,
	OPT_IDLE_QPS,
	OPT_CHAIN,
	OPT_SECONDS,
	OPT_ITERS,
	OPT_SEED,
	OPT_CHECK_ALL,
	OPT_PCAP,
	OPT_JSON,
	OPT_LISTEN,
	OPT_CONNECT,
	OPT_DEVICE,
};

static const struct option options[] = {
	{"lat", no_argument, NULL, OPT_LAT},
	{"size", required_argument, NULL, OPT_SIZE},
	{"transport", required_argument, NULL, OPT_TRANSPORT},
	{"mtu", required_argument, NULL, OPT_MTU},
	{"qps", required_argument, NULL, OPT_QPS},
	{"idle-qps", required_argument, NULL, OPT_IDLE_QPS},
	{"chain", required_argument, NULL, OPT_CHAIN},
	{"seconds", required_argument, NULL, OPT_SECONDS},
	{"iters", required_argument, NULL, OPT_ITERS},
	FAULT_OPTIONS,
	{"seed", required_argument, NULL, OPT_SEED},
	{"check-all", no_argument, NULL, OPT_CHECK_ALL},
	{"pcap", required_argument, NULL, OPT_PCAP},
	{"json", no_argument, NULL, OPT_JSON},
	{"listen", no_argument, NULL, OPT_LISTEN},
	{"connect", required_argument, NULL, OPT_CONNECT},
	{"device", required_argument, NULL, OPT_DEVICE},
	PORT_OPTIONS,
	{"help", no_argument, NULL, 'h'},
	{0},
};

struct arguments {
	struct workload load;
	struct port_options port;
	const char *peer;
	bool listens;
	bool has_size;
	bool has_mtu;
	bool json;
};

static void
take_option(void *arg, int option)
{
	struct arguments *args = arg;
	struct workload *load = &args->load;

	switch (option) {
	case OPT_LAT:
		load->latency = true;
		break;
	case OPT_SIZE:
		load->size = cli_size(UROCE_MAX_MESSAGE);
		args->has_size = true;
		break;
	case OPT_TRANSPORT:
		load->transport = cli_choice("--transport", optarg, transports);
		break;
	case OPT_MTU:
		load->mtu = cli_path_mtu();
		args->has_mtu = true;
		break;
	case OPT_QPS:
		load->qps = cli_number(1, UROCE_MAX_QP);
		break;
	case OPT_IDLE_QPS:
		load->idle_qps = cli_number(0, UROCE_MAX_QP - 1);
		break;
	case OPT_CHAIN:
		load->chain = cli_number(1, WORKLOAD_MAX_CHAIN);
		break;
	case OPT_SECONDS:
		load->seconds = cli_seconds();
		break;
	case OPT_ITERS:
		load->iters = cli_number(1, INT64_MAX);
		break;
	case OPT_FAULT:
		fault_take(&load->faults);
		break;
	case OPT_SEED:
		load->seed = cli_number(0, UINT32_MAX);
		break;
	case OPT_CHECK_ALL:
		load->check_all = true;
		break;
	case OPT_PCAP:
		load->pcap = optarg;
		break;
	case OPT_DEVICE:
		cli_usage_error(
			"it measures uroce's own engine, on a --port. For an RNIC, use perftest: "
			"ib_write_bw -d %s",
			optarg);
	case OPT_LISTEN:
		args->listens = true;
		break;
	case OPT_CONNECT:
		if (uroce_address_parse(args->peer = optarg, &(struct uroce_address){0}) != 0)
			cli_usage_error("--connect: %s", uroce_last_error());
		break;
	default:
		args->json = true;
	}
}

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
print_json(const struct workload *load, const struct result *result)
{
	cli_print_json(json_pack(
		"{ss ss sI sI sI sI sf s{sf sf sf sf} so so so so sI sI sb}", "operation",
		operations[load->op], "transport", transports[load->transport], "size",
		(json_int_t)load->size, "mtu", (json_int_t)load->mtu, "qps", (json_int_t)load->qps,
		"messages", (json_int_t)result->messages, "seconds", result->seconds, "faults",
		"loss", load->faults.loss, "reorder", load->faults.reorder, "duplicate",
		load->faults.duplicate, "corrupt", load->faults.corrupt, "gbps",
		cli_json_real(result->gbps), "mops", cli_json_real(result->mops), "p50_us",
		cli_json_real(result->p50_us), "p99_us", cli_json_real(result->p99_us),
		"retransmits", (json_int_t)result->retransmits, "naks", (json_int_t)result->naks,
		"verified", result->verified));
}

static void
print_table(const struct workload *load, const struct result *result)
{
	printf("%-10s %10s %6s %11s %9s %9s %12s %9s\n", "operation", "size", "QPs", "messages",
	       load->latency ? "p50 us" : "Gb/s", load->latency ? "p99 us" : "M/s", "retransmits",
	       "verified");
	printf("%s %-7s %10s %6u %11" PRIu64 " %9.2f %9.3f %12" PRIu64 " %9s\n",
	       transports[load->transport], operations[load->op], cli_size_text(load->size).text,
	       load->qps, result->messages, load->latency ? result->p50_us : result->gbps,
	       load->latency ? result->p99_us : result->mops, result->retransmits,
	       result->verified ? "yes" : "NO");
}

int
cmd_perf(int argc, char **argv)
{
	struct arguments args = {.load = {.mtu = UROCE_MAX_MTU, .qps = 1, .seed = 1}};
	struct workload *load = &args.load;
	struct result result;
	bool is_remote;

	argc = port_options_read(&args.port, argc, argv, options, help, take_option, &args);
	if (!args.listens || optind < argc)
		load->op = cli_choice("the operation", argv[optind++], operations);
	is_remote = args.listens || args.peer != NULL;
	if (args.listens && args.peer != NULL)
		cli_usage_error("give --listen or --connect, not both");
	if (is_remote && args.port.conf.port == NULL)
		cli_usage_error(
			"one end alone needs a --port, such as af_packet:eth0 or memif:NAME");
	if (!is_remote && (args.port.conf.port != NULL || args.port.conf.addresses != NULL))
		cli_usage_error("--port and --ip go together with --listen or --connect");
	if (is_remote)
		port_options_default_addresses(&args.port);
	cli_expect_end(argc, argv);
	load->tuning = args.port.conf.tuning;
	if (!args.has_size)
		load->size = default_size(load);
	check_combination(load);
	if (load->seconds == 0 && load->iters == 0)
		load->seconds = 2;

	if (is_remote)
		measure_remote(load, &(struct placement){&args.port, args.peer, !args.has_mtu},
			       &result);
	else if (measure(load, &result) != 0)
		return cli_failure("%s", uroce_last_error());
	if (args.json)
		print_json(load, &result);
	else
		print_table(load, &result);
	if (result.messages == 0)
		return cli_failure("no message arrived");
	return result.verified ? CLI_DONE
			       : cli_failure("the bytes that arrived differ from those sent");
}
