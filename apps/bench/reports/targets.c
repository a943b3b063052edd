/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Compares uroce with each baseline, which the output calls a yardstick, and with a target ratio.
 */
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "bench/measure/timing.h"
#include "bench/reports/reports.h"

struct comparison {
	const char *name;
	const char *against;
	enum metric metric;
	double target; /* the highest ratio for a latency, or the lowest for a rate */
	struct workload subject;
	struct workload baseline;
};

#define LARGE(operation) WORKLOAD(operation, 64 * 1024)
#define BULK LARGE(OP_WRITE)
#define FETCH LARGE(OP_READ)
#define BULK_1024 .op = OP_WRITE, .size = 64 * 1024, .mtu = 1024
#define SMALL WORKLOAD(OP_WRITE, 64)
#define PING WORKLOAD(OP_SEND, 64), .latency = true
#define BARE .stack = STACK_BARE
#define TCP .stack = STACK_TCP
#define MILLION 1000000
#define GETS(batch) KV_WORKLOAD(MILLION, batch)
#define MEMCACHED(count) \
	.stack = STACK_MEMCACHED, KV_GETS(MILLION, 1, KV_INFLIGHT), .kv.connections = (count)

/* clang-format off */
static const struct comparison comparisons[] = {
	{"64 KiB WRITE", "bare port", METRIC_GBPS, 1.15, {BULK}, {BULK, BARE}},
	{"64 KiB READ", "bare port", METRIC_GBPS, 1.15, {FETCH}, {BULK, BARE}},
	{"64 KiB SEND", "bare port", METRIC_GBPS, 1.15, {LARGE(OP_SEND)}, {BULK, BARE}},
	{"64 KiB WRITE", "kernel TCP", METRIC_GBPS, 2.5, {BULK}, {BULK, TCP}},
	{"64 KiB READ", "kernel TCP", METRIC_GBPS, 2.5, {FETCH}, {BULK, TCP}},
	{"64 KiB SEND", "kernel TCP", METRIC_GBPS, 2.5, {LARGE(OP_SEND)}, {BULK, TCP}},
	{"64 KiB WRITE, MTU 1024", "bare port", METRIC_GBPS, 1, {BULK_1024}, {BULK_1024, BARE}},
	{"64 KiB WRITE, sending", "memcpy, CRC", METRIC_REQUESTER_GBPS, 1.2,
	 {BULK, .stack = STACK_SINGLE_CORE}, {BULK, .stack = STACK_COPY}},
	{"64 KiB WRITE, receiving", "memcpy, CRC", METRIC_RESPONDER_GBPS, 1.2,
	 {BULK, .stack = STACK_SINGLE_CORE}, {BULK, .stack = STACK_COPY}},
	{"64 B WRITE rate", "bare port", METRIC_MOPS, 1, {SMALL}, {SMALL, BARE}},
	{"64 B SEND rate", "bare port", METRIC_MOPS, 1, {WORKLOAD(OP_SEND, 64)}, {SMALL, BARE}},
	{"64 B READ rate", "bare port", METRIC_MOPS, 0.6, {WORKLOAD(OP_READ, 64)}, {SMALL, BARE}},
	{"fetch-and-add rate", "bare port", METRIC_MOPS, 0.6, {WORKLOAD(OP_FAA, 8)}, {SMALL, BARE}},
	{"64 B SEND latency", "bare port", METRIC_P50, 1.3, {PING}, {PING, BARE}},
	{"64 B SEND latency, 99%", "its median", METRIC_P99, 3, {PING}, {PING}},
	{"64 B SEND latency", "kernel TCP", METRIC_P50, 0.125, {PING}, {PING, TCP}},
	{"64 B WRITE, 10,000 QPs", "one QP", METRIC_MOPS, 0.7, {SMALL, .qps = 10000}, {SMALL}},
	{"64 B WRITE, 100,000 idle", "none idle", METRIC_MOPS, 0.95,
	 {SMALL, .idle_qps = 100000}, {SMALL}},
	{"64 KiB WRITE, 0.1% loss", "no loss", METRIC_GBPS, 0.9,
	 {BULK, .faults.loss = 0.001}, {BULK}},
	{"64 KiB WRITE, 1% loss", "no loss", METRIC_GBPS, 0.7, {BULK, .faults.loss = 0.01}, {BULK}},
	{"64 KiB READ, 0.1% loss", "no loss", METRIC_GBPS, 0.8,
	 {FETCH, .faults.loss = 0.001}, {FETCH}},
	{"64 KiB READ, 1% loss", "no loss", METRIC_GBPS, 0.5,
	 {FETCH, .faults.loss = 0.01}, {FETCH}},
	{"64 KiB WRITE, DCQCN", "none", METRIC_GBPS, 0.97, {BULK}, {BULK, .tuning = "cc=none"}},
	{"64 B WRITE, DCQCN", "none", METRIC_MOPS, 0.97, {SMALL}, {SMALL, .tuning = "cc=none"}},
	/* Waiting for the whole of that WRITE would make it a hundred thousand times slower. */
	{"64 B SEND beside 1 GiB", "alone", METRIC_P50, 1000,
	 {PING, .background = 1 << 30}, {PING}},
	{"kv multi-GET of 10", "single GETs", METRIC_MOPS, 3, {GETS(10)}, {GETS(1)}},
	{"kv multi-GET of 10", "READs of 10", METRIC_MOPS, 2,
	 {GETS(10)}, {GETS(10), .kv.one_sided = true}},
	{"kv GET, pipelined", "memcached", METRIC_MOPS, 10, {GETS(1)}, {MEMCACHED(1)}},
	{"kv GET, a connection each", "memcached", METRIC_MOPS, 10,
	 {GETS(1)}, {MEMCACHED(KV_INFLIGHT)}},
	{"kv GET latency", "UD SEND trip", METRIC_P50, 1.5,
	 {.stack = STACK_KV, KV_GETS(MILLION, 1, 1), .latency = true},
	 {PING, .transport = TRANSPORT_UD, .full_round_trip = true}},
};
/* clang-format on */

struct summary {
	double subject, baseline; /* medians */
	double ratio, lowest, highest;
	bool met;
};

/* A tail latency is compared with a median, and one side's rate with the baseline's whole rate. */
static enum metric
baseline_metric(enum metric metric)
{
	if (metric == METRIC_P99)
		return METRIC_P50;
	return metric == METRIC_REQUESTER_GBPS || metric == METRIC_RESPONDER_GBPS ? METRIC_GBPS
										  : metric;
}

static struct summary
compare(const struct bench *bench, const struct comparison *row)
{
	struct workload loads[] = {row->subject, row->baseline};
	const enum metric metrics[] = {row->metric, baseline_metric(row->metric)};
	double values[2][BENCH_MAX_PAIRS], ratios[BENCH_MAX_PAIRS];
	struct summary summary;

	loads[0].seconds = loads[1].seconds = bench->seconds;
	for (unsigned int pair = 0; pair < bench->pairs; pair++) {
		/* Each side goes first as often as the other. */
		for (unsigned int turn = pair; turn < pair + 2; turn++)
			if (measure_metric(&loads[turn % 2], metrics[turn % 2],
					   &values[turn % 2][pair]) != 0)
				exit(cli_failure("%s: %s", row->name, uroce_last_error()));
		ratios[pair] = values[0][pair] / values[1][pair];
	}
	summary.subject = median(values[0], bench->pairs);
	summary.baseline = median(values[1], bench->pairs);
	summary.ratio = median(ratios, bench->pairs);
	summary.lowest = ratios[0];
	summary.highest = ratios[bench->pairs - 1];
	summary.met =
		row->subject.latency ? summary.ratio <= row->target : summary.ratio >= row->target;
	return summary;
}

static void
report(const struct bench *bench, const struct comparison *row, struct summary summary)
{
	const char *unit = metric_names[row->metric].unit;

	if (bench->rows != NULL)
		json_array_append_new(
			bench->rows,
			json_pack("{ss ss ss sf sf sf sf sf sf sb}", "name", row->name, "against",
				  row->against, "unit", unit, "uroce", summary.subject, "yardstick",
				  summary.baseline, "ratio", summary.ratio, "ratio_min",
				  summary.lowest, "ratio_max", summary.highest, "target",
				  row->target, "met", summary.met));
	else
		printf("%-26s %-14s %7.2f %8.2f %-4s %6.3f (%.3f-%.3f)  %s %-5g %s\n", row->name,
		       row->against, summary.subject, summary.baseline, unit, summary.ratio,
		       summary.lowest, summary.highest,
		       row->subject.latency ? "<=" : ">=", row->target,
		       summary.met ? "met" : "MISSED");
}

unsigned int
bench_targets(const struct bench *bench)
{
	unsigned int count = 0;

	for (const struct comparison *row = comparisons; row < comparisons + UROCE_DIM(comparisons);
	     row++) {
		if (strcasestr(row->name, bench->only) == NULL &&
		    strcasestr(row->against, bench->only) == NULL)
			continue;
		if (count++ == 0 && bench->rows == NULL)
			printf("%-26s %-14s %7s %8s %-4s %6s %-14s %s\n", "", "against", "uroce",
			       "theirs", "", "ratio", "(range)", "target");
		if (row->baseline.stack == STACK_MEMCACHED && !memcached_is_installed())
			cli_note("skipped '%s': memcached is not on the PATH", row->name);
		else
			report(bench, row, compare(bench, row));
	}
	return count;
}
