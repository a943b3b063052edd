/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Reports the engine's own cost for a packet, and the cores that a fast link would therefore take.
 */
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "bench/measure/timing.h"
#include "bench/reports/reports.h"

static const struct row {
	const char *name;
	struct workload load;
} rows[] = {
	{"64 KiB WRITE", {WORKLOAD(OP_WRITE, 64 * 1024)}},
	{"64 KiB SEND", {WORKLOAD(OP_SEND, 64 * 1024)}},
	{"64 KiB READ", {WORKLOAD(OP_READ, 64 * 1024)}},
	{"long WRITE, MTU 1024", {.op = OP_WRITE, .size = 64 * 1024, .mtu = 1024}},
	{"64 B WRITE", {WORKLOAD(OP_WRITE, 64)}},
	{"64 B SEND", {WORKLOAD(OP_SEND, 64)}},
	{"64 B READ", {WORKLOAD(OP_READ, 64)}},
	{"fetch-and-add", {WORKLOAD(OP_FAA, 8)}},
	{"one small SEND alone", {WORKLOAD(OP_SEND, 64), .chain = 1}},
};

static void
report(const struct bench *bench, const struct row *row, const double cycles[2], double hz)
{
	double bits = 8.0 * UROCE_MIN(row->load.size, row->load.mtu);
	double gbps = bits * hz / UROCE_MAX(cycles[0], cycles[1]) / 1e9;

	if (bench->rows != NULL)
		json_array_append_new(bench->rows,
				      json_pack("{ss sf sf sf sf s{sf sf sf}}", "name", row->name,
						"requester_cycles", cycles[0], "responder_cycles",
						cycles[1], "tsc_ghz", hz / 1e9, "core_gbps", gbps,
						"projected_cores", "100", 100 / gbps, "200",
						200 / gbps, "400", 400 / gbps));
	else
		printf("%-24s %9.0f %9.0f %7.2f %9.1f %7.1f %5.1f %5.1f\n", row->name, cycles[0],
		       cycles[1], hz / 1e9, gbps, 100 / gbps, 200 / gbps, 400 / gbps);
}

static void
run_row(const struct bench *bench, const struct row *row)
{
	uint32_t packets = (row->load.size + row->load.mtu - 1) / row->load.mtu;
	struct workload load = row->load;
	double cycles[2][BENCH_MAX_PAIRS];
	struct result result = {0};

	load.stack = STACK_SINGLE_CORE;
	load.seconds = bench->seconds;
	load.iters = bench->iters;
	for (unsigned int run = 0; run < bench->pairs; run++) {
		if (measure_verified(&load, &result) != 0)
			exit(cli_failure("%s: %s", row->name, uroce_last_error()));
		for (int side = 0; side < 2; side++)
			cycles[side][run] =
				result.metrics[METRIC_REQUESTER_CYCLES + side] / packets;
	}
	report(bench, row,
	       (double[]){median(cycles[0], bench->pairs), median(cycles[1], bench->pairs)},
	       result.metrics[METRIC_TSC_HZ]);
}

unsigned int
bench_cycles(const struct bench *bench)
{
	unsigned int count = 0;

	for (const struct row *row = rows; row < rows + UROCE_DIM(rows); row++) {
		if (strcasestr(row->name, bench->only) == NULL)
			continue;
		if (count++ == 0 && bench->rows == NULL)
			printf("%24s %19s %7s %9s %19s\n%24s %9s %9s %7s %9s %7s %5s %5s\n", "",
			       "cycles a packet", "TSC", "Gb/s on", "projected cores for", "",
			       "requester", "responder", "GHz", "one core", "100", "200", "400");
		run_row(bench, row);
	}
	return count;
}
