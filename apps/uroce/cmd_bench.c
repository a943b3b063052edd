/* SPDX-License-Identifier: BSD-3-Clause */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "cli.h"
#include "measure/timing.h"

#define MAX_PAIRS 99

static const char help[] =
	"Usage: uroce bench [--pairs N] [--seconds S] [--only TEXT] [--json]\n"
	"\n"
	"Runs uroce and a yardstick in turn, N times (7) for S seconds (0.5) each, and gives the "
	"median\n"
	"of the pairs' ratios. The bare port is memif with a copy and a CRC on each side, and no\n"
	"protocol. A missed target is shown, and is not a failure.\n"
	"\n"
	"  --only TEXT   just the rows whose name or yardstick contains TEXT\n"
	"\n"
	"Example:\n"
	"  uroce bench --only latency\n";

struct comparison {
	const char *name;
	const char *against;
	enum metric metric;
	double target; /* for the ratio: a ceiling on latency, else a floor */
	struct workload subject;
	struct workload yardstick;
};

#define BULK WORKLOAD(OP_WRITE, 64 * 1024)
#define FETCH WORKLOAD(OP_READ, 64 * 1024)
#define SMALL WORKLOAD(OP_WRITE, 64)
#define PING WORKLOAD(OP_SEND, 64), .latency = true
#define MILLION 1000000
#define GETS(batch) KV_WORKLOAD(MILLION, batch)
#define MEMCACHED(count) \
	.stack = STACK_MEMCACHED, KV_GETS(MILLION, 1, KV_INFLIGHT), .kv.connections = (count)

static const struct comparison comparisons[] = {
	{"64 KiB WRITE", "bare port", METRIC_GBPS, 0.8, {BULK}, {BULK, .stack = STACK_BARE}},
	{"64 KiB WRITE", "kernel TCP", METRIC_GBPS, 1.5, {BULK}, {BULK, .stack = STACK_TCP}},
	{"64 B WRITE rate", "bare port", METRIC_MOPS, 0.5, {SMALL}, {SMALL, .stack = STACK_BARE}},
	{"64 B SEND latency", "bare port", METRIC_P50, 2, {PING}, {PING, .stack = STACK_BARE}},
	{"64 B SEND latency", "kernel TCP", METRIC_P50, 0.125, {PING}, {PING, .stack = STACK_TCP}},
	{"64 B WRITE, 10,000 QPs", "one QP", METRIC_MOPS, 0.5, {SMALL, .qps = 10000}, {SMALL}},
	{"64 B WRITE, 100,000 idle",
	 "none idle",
	 METRIC_MOPS,
	 0.95,
	 {SMALL, .idle_qps = 100000},
	 {SMALL}},
	{"64 KiB WRITE, 0.1% loss",
	 "no loss",
	 METRIC_GBPS,
	 0.9,
	 {BULK, .faults.loss = 0.001},
	 {BULK}},
	{"64 KiB WRITE, 1% loss", "no loss", METRIC_GBPS, 0.7, {BULK, .faults.loss = 0.01}, {BULK}},
	{"64 KiB READ, 0.1% loss",
	 "no loss",
	 METRIC_GBPS,
	 0.8,
	 {FETCH, .faults.loss = 0.001},
	 {FETCH}},
	{"64 KiB READ, 1% loss",
	 "no loss",
	 METRIC_GBPS,
	 0.5,
	 {FETCH, .faults.loss = 0.01},
	 {FETCH}},
	{"64 KiB WRITE, DCQCN", "none", METRIC_GBPS, 0.97, {BULK}, {BULK, .tuning = "cc=none"}},
	{"64 B WRITE, DCQCN", "none", METRIC_MOPS, 0.97, {SMALL}, {SMALL, .tuning = "cc=none"}},
	/* Waiting for the whole of that WRITE would make it a hundred thousand times slower. */
	{"64 B SEND beside 1 GiB",
	 "alone",
	 METRIC_P50,
	 1000,
	 {PING, .background = 1 << 30},
	 {PING}},
	{"kv multi-GET of 10", "single GETs", METRIC_MOPS, 3, {GETS(10)}, {GETS(1)}},
	{"kv multi-GET of 10",
	 "READs of 10",
	 METRIC_MOPS,
	 2,
	 {GETS(10)},
	 {GETS(10), .kv.one_sided = true}},
	{"kv GET, pipelined", "memcached", METRIC_MOPS, 10, {GETS(1)}, {MEMCACHED(1)}},
	{"kv GET, a connection each",
	 "memcached",
	 METRIC_MOPS,
	 10,
	 {GETS(1)},
	 {MEMCACHED(KV_INFLIGHT)}},
	{"kv GET latency",
	 "UD SEND trip",
	 METRIC_P50,
	 1.5,
	 {.stack = STACK_KV, KV_GETS(MILLION, 1, 1), .latency = true},
	 {PING, .transport = TRANSPORT_UD, .whole_trip = true}},
};

struct settings {
	unsigned int pairs;
	double seconds;
	const char *only;
	json_t *rows; /* NULL for a table */
};

struct summary {
	double subject, yardstick; /* medians */
	double ratio, lowest, highest;
	bool met;
};

static int
compare(const struct comparison *row, const struct settings *settings, struct summary *summary)
{
	struct workload loads[] = {row->subject, row->yardstick};
	double values[2][MAX_PAIRS], ratios[MAX_PAIRS];

	loads[0].seconds = loads[1].seconds = settings->seconds;
	for (unsigned int pair = 0; pair < settings->pairs; pair++) {
		/* Each side goes first as often as the other. */
		for (unsigned int turn = pair; turn < pair + 2; turn++)
			if (measure_metric(&loads[turn % 2], row->metric,
					   &values[turn % 2][pair]) != 0)
				return -1;
		ratios[pair] = values[0][pair] / values[1][pair];
	}
	summary->subject = median(values[0], settings->pairs);
	summary->yardstick = median(values[1], settings->pairs);
	summary->ratio = median(ratios, settings->pairs);
	summary->lowest = ratios[0];
	summary->highest = ratios[settings->pairs - 1];
	summary->met = row->subject.latency ? summary->ratio <= row->target
					    : summary->ratio >= row->target;
	return 0;
}

static void
report(const struct comparison *row, const struct settings *settings, const struct summary *summary)
{
	const char *unit = metric_units[row->metric];

	if (settings->rows != NULL) {
		json_array_append_new(
			settings->rows,
			json_pack("{ss ss ss sf sf sf sf sf sf sb}", "name", row->name, "against",
				  row->against, "unit", unit, "uroce", summary->subject,
				  "yardstick", summary->yardstick, "ratio", summary->ratio,
				  "ratio_min", summary->lowest, "ratio_max", summary->highest,
				  "target", row->target, "met", summary->met));
		return;
	}
	printf("%-26s %-14s %7.2f %8.2f %-4s %6.3f (%.3f-%.3f)  %s %-5g %s\n", row->name,
	       row->against, summary->subject, summary->yardstick, unit, summary->ratio,
	       summary->lowest, summary->highest, row->subject.latency ? "<=" : ">=", row->target,
	       summary->met ? "met" : "MISSED");
	fflush(stdout);
}

static bool
is_chosen(const struct comparison *row, const char *only)
{
	return strcasestr(row->name, only) != NULL || strcasestr(row->against, only) != NULL;
}

static void
parse(int argc, char **argv, struct settings *settings)
{
	enum {
		OPT_PAIRS = 1,
		OPT_SECONDS,
		OPT_ONLY,
		OPT_JSON
	};
	static const struct option options[] = {
		{"pairs", required_argument, NULL, OPT_PAIRS},
		{"seconds", required_argument, NULL, OPT_SECONDS},
		{"only", required_argument, NULL, OPT_ONLY},
		{"json", no_argument, NULL, OPT_JSON},
		{"help", no_argument, NULL, 'h'},
		{0},
	};
	int option;

	while ((option = cli_next_option(argc, argv, options, help)) != -1) {
		if (option == OPT_PAIRS)
			settings->pairs = cli_number(1, MAX_PAIRS);
		else if (option == OPT_SECONDS)
			settings->seconds = cli_seconds();
		else if (option == OPT_ONLY)
			settings->only = optarg;
		else if (settings->rows == NULL)
			settings->rows = json_array();
	}
	cli_expect_end(argc, argv);
	for (size_t i = 0; i < UROCE_DIM(comparisons); i++)
		if (is_chosen(&comparisons[i], settings->only))
			return;
	cli_usage_error("no row matches '%s': try WRITE, latency or TCP", settings->only);
}

int
cmd_bench(int argc, char **argv)
{
	struct settings settings = {.pairs = 7, .seconds = 0.5, .only = ""};

	parse(argc, argv, &settings);
	if (settings.rows == NULL)
		printf("%-26s %-14s %7s %8s %-4s %6s %-14s %s\n", "", "against", "uroce", "theirs",
		       "", "ratio", "(range)", "target");
	for (size_t i = 0; i < UROCE_DIM(comparisons); i++) {
		struct summary summary;

		if (!is_chosen(&comparisons[i], settings.only))
			continue;
		if (comparisons[i].yardstick.stack == STACK_MEMCACHED && !memcached_is_there()) {
			fprintf(stderr, "uroce bench: skipped '%s': memcached is not on the PATH\n",
				comparisons[i].name);
			continue;
		}
		if (compare(&comparisons[i], &settings, &summary) != 0) {
			json_decref(settings.rows);
			return cli_failure("%s: %s", comparisons[i].name, uroce_reason());
		}
		report(&comparisons[i], &settings, &summary);
	}
	if (settings.rows != NULL)
		cli_print_json(json_pack("{si sf so}", "pairs", settings.pairs, "seconds",
					 settings.seconds, "rows", settings.rows));
	return CLI_DONE;
}
