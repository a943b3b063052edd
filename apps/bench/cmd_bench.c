/* SPDX-License-Identifier: BSD-3-Clause */

#include "bench/commands.h"
#include "bench/reports/reports.h"

/* clang-format off */
static const char help[] =
	"Usage: uroce bench [REPORT] [OPTION...]\n"
	"\n"
	"  targets    uroce and a yardstick in turn, and the median of the pairs' ratios (the\n"
	"             default). The bare port is memif with a copy and a CRC on each side, and no\n"
	"             protocol. A missed target is shown, and is not a failure\n"
	"  cycles     the engine's own cost for a packet, and the cores that a link would take\n"
	"  chains     the rate against the requests for each doorbell\n"
	"  sizes      goodput against message size\n"
	"  latencies  latency against message size\n"
	"\n"
	"  --pairs N        runs of each (7)\n"
	"  --seconds S      of each run (0.5)\n"
	"  --only TEXT      of the first two: just the rows whose name or yardstick has TEXT\n"
	"  --iters N        of cycles: that many messages, instead of a time\n"
	"  --plot FILE.svg  of the last three\n"
	"  --json           print one JSON object\n"
	"\n"
	"Example:\n"
	"  uroce bench --only latency\n";
/* clang-format on */

enum {
	OPT_PAIRS = 1,
	OPT_SECONDS,
	OPT_ONLY,
	OPT_ITERS,
	OPT_PLOT,
	OPT_JSON
};

static const struct option options[] = {
	{"pairs", required_argument, NULL, OPT_PAIRS},
	{"seconds", required_argument, NULL, OPT_SECONDS},
	{"only", required_argument, NULL, OPT_ONLY},
	{"iters", required_argument, NULL, OPT_ITERS},
	{"plot", required_argument, NULL, OPT_PLOT},
	{"json", no_argument, NULL, OPT_JSON},
	{"help", no_argument, NULL, 'h'},
	{0},
};

static void
take_option(struct bench *bench, int option)
{
	if (option == OPT_PAIRS)
		bench->pairs = cli_number(1, BENCH_MAX_PAIRS);
	else if (option == OPT_SECONDS)
		bench->seconds = cli_seconds();
	else if (option == OPT_ONLY)
		bench->only = optarg;
	else if (option == OPT_ITERS)
		bench->iters = cli_number(1, INT64_MAX);
	else if (option == OPT_PLOT)
		bench->plot = optarg;
	else if (bench->rows == NULL)
		bench->rows = json_array();
}

int
cmd_bench(int argc, char **argv)
{
	static const char *const names[] = {"targets", "cycles",    "chains",
					    "sizes",   "latencies", NULL};
	static bench_fn *const reports[] = {bench_targets, bench_cycles, bench_chains, bench_sizes,
					    bench_latencies};
	struct bench bench = {.pairs = 7, .seconds = 0.5, .only = ""};
	bench_fn *report = bench_targets;
	bool is_sweep;
	int option;

	while ((option = cli_next_option(argc, argv, options, help)) != -1)
		take_option(&bench, option);
	if (optind < argc)
		report = reports[cli_choice("the report", argv[optind++], names)];
	cli_expect_end(argc, argv);
	is_sweep = report != bench_targets && report != bench_cycles;
	if (is_sweep ? *bench.only != '\0' : bench.plot != NULL)
		cli_usage_error(
			"--only goes with targets and cycles, and --plot with the other reports");
	if (bench.iters != 0 && report != bench_cycles)
		cli_usage_error("--iters goes with cycles");
	setlinebuf(stdout);
	if (report(&bench) == 0)
		cli_usage_error("no row matches '%s': try WRITE, or READ", bench.only);
	if (bench.rows != NULL)
		cli_print_json(json_pack("{si sf so}", "pairs", bench.pairs, "seconds",
					 bench.seconds, "rows", bench.rows));
	return CLI_DONE;
}
