/* SPDX-License-Identifier: BSD-3-Clause */

#include "bench/commands.h"
#include "bench/reports/reports.h"
#include "common/options.h"

#define CLI_STRUCT struct bench
/* clang-format off */
static const struct cli_option options[] = {
	{"pairs", "N", "how many runs of each (15)", CLI_NUMBER(pairs, 1, BENCH_MAX_PAIRS)},
	{"seconds", "S", "the length of each run (0.1)", CLI_SECONDS(seconds)},
	{"only", "TEXT", "for targets, cycles and ring: just the rows whose name or yardstick has TEXT",
	 CLI_TEXT(only)},
	{"iters", "N", "for cycles: send that many messages, instead of running for a time",
	 CLI_NUMBER(iters, 1, INT64_MAX)},
	{"plot", "FILE.svg", "for chains, sizes and latencies: draw the curves", CLI_TEXT(plot)},
	{"json", NULL, "print one JSON object", CLI_FLAG(json)},
	{0},
};

static const struct cli_syntax syntax = {
	.usage = "uroce bench [REPORT] [OPTION...]\n",
	.description =
		"Runs uroce and a yardstick in turn, and reports medians. Two yardsticks have a copy and a\n"
		"CRC on each side, and no protocol: the bare port on memif, and the bare ring in shared\n"
		"memory. Runs in which the two cores were near are reported apart from those in which they\n"
		"were far.\n"
		"\n"
		"  targets    the median ratio to each yardstick (the default). A ratio that misses its\n"
		"             target is shown, and is not a failure\n"
		"  cycles     the engine's own cost for a packet, and the cores that a link would take\n"
		"  chains     the rate against the requests for each doorbell\n"
		"  sizes      goodput against message size\n"
		"  latencies  latency against message size\n"
		"  ring       the bare ring alone\n"
		"  distance   the time that a cache line takes between the two cores\n",
	.options = options,
	.example = "uroce bench --only latency\n",
};
/* clang-format on */

int
cmd_bench(int argc, char **argv)
{
	static const char *const names[] = {"targets",	 "cycles", "chains",   "sizes",
					    "latencies", "ring",   "distance", NULL};
	static bench_fn *const reports[] = {bench_targets, bench_cycles,    bench_chains,
					    bench_sizes,   bench_latencies, bench_ring,
					    bench_distance};
	struct bench bench = {.pairs = 15, .seconds = 0.1, .only = ""};
	bench_fn *report = bench_targets;
	char **operands = cli_parse(&syntax, argc, argv, &bench);
	bool is_sweep;

	if (*operands != NULL)
		report = reports[cli_choice("the report", *operands++, names)];
	cli_expect_end(operands);
	bench.rows = bench.json ? json_array() : NULL;
	is_sweep = report == bench_chains || report == bench_sizes || report == bench_latencies;
	if (((is_sweep || report == bench_distance) && *bench.only != '\0') ||
	    (!is_sweep && bench.plot != NULL))
		cli_usage_error(
			"--only goes with targets, cycles and ring, and --plot with chains, "
			"sizes and latencies");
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
