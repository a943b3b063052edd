/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The reports that are curves: rate and latency against message size, and rate against chain
 * length.
 */
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "bench/measure/timing.h"
#include "bench/reports/reports.h"
#include "common/plot.h"

#define MAX_POINTS 8
#define MAX_CURVES 5

struct curve {
	const char *name; /* NULL after the last */
	struct workload load;
};

struct sweep {
	const char *title, *x_key, *x_label, *y_label;
	enum metric metric;
	bool varies_chain; /* x is the chain's length instead of the size */
	double x[MAX_POINTS];
	struct curve curves[MAX_CURVES + 1];
};

/* The curves take turns, so that a slow spell of the machine falls on them alike. */
static void
run_point(const struct bench *bench, const struct sweep *sweep, size_t point,
	  double y[][MAX_POINTS])
{
	double runs[MAX_CURVES][BENCH_MAX_PAIRS];
	json_t *row = json_pack("{ss si}", "unit", metric_names[sweep->metric].unit, sweep->x_key,
				(int)sweep->x[point]);

	for (unsigned int run = 0; run < bench->pairs; run++) {
		for (size_t i = 0; sweep->curves[i].name != NULL; i++) {
			struct workload load = sweep->curves[i].load;

			load.seconds = bench->seconds;
			*(sweep->varies_chain ? &load.chain : &load.size) =
				(uint32_t)sweep->x[point];
			if (measure_metric(&load, sweep->metric, &runs[i][run]) != 0)
				exit(cli_failure("%s: %s", sweep->curves[i].name,
						 uroce_last_error()));
		}
	}
	if (bench->rows == NULL)
		printf("%8.0f", sweep->x[point]);
	for (size_t i = 0; sweep->curves[i].name != NULL; i++) {
		y[i][point] = median(runs[i], bench->pairs);
		json_object_set_new(row, sweep->curves[i].name, json_real(y[i][point]));
		if (bench->rows == NULL)
			printf(" %13.2f%s", y[i][point],
			       sweep->curves[i + 1].name == NULL ? "\n" : "");
	}
	/* If `rows` is NULL, this call frees the row. */
	json_array_append_new(bench->rows, row);
}

static unsigned int
run_sweep(const struct bench *bench, const struct sweep *sweep)
{
	struct plot_line lines[MAX_CURVES];
	struct plot_panel panel = {sweep->y_label, lines};
	double y[MAX_CURVES][MAX_POINTS];
	size_t points = 0;
	int error;

	if (bench->rows == NULL)
		printf("%s, %s\n%8s", sweep->title, sweep->y_label, sweep->x_key);
	for (const struct curve *curve = sweep->curves; curve->name != NULL;
	     curve++, panel.line_count++) {
		lines[panel.line_count] = (struct plot_line){curve->name, y[panel.line_count]};
		if (bench->rows == NULL)
			printf(" %13s%s", curve->name, curve[1].name == NULL ? "\n" : "");
	}
	while (points < MAX_POINTS && sweep->x[points] != 0)
		run_point(bench, sweep, points++, y);
	if (bench->plot != NULL &&
	    (error = plot_write(&(struct plot){sweep->title, sweep->x_label, sweep->x, points, true,
					       &panel, 1},
				bench->plot)) != 0)
		exit(cli_failure("cannot write %s: %s", bench->plot, strerror(error)));
	return points;
}

unsigned int
bench_chains(const struct bench *bench)
{
	static const struct sweep sweep = {"64 B requests by the length of their chain",
					   "chain",
					   "requests for each doorbell and completion",
					   "M requests/s",
					   METRIC_MOPS,
					   true,
					   {1, 2, 4, 8, 16, 32, 64},
					   {{"WRITE", {WORKLOAD(OP_WRITE, 64)}},
					    {"SEND", {WORKLOAD(OP_SEND, 64)}},
					    {"READ", {WORKLOAD(OP_READ, 64)}}}};

	return run_sweep(bench, &sweep);
}

unsigned int
bench_sizes(const struct bench *bench)
{
	static const struct sweep sweep = {
		"Goodput by message size",
		"size",
		"bytes",
		"Gb/s",
		METRIC_GBPS,
		false,
		{64, 256, 1024, 4096, 16384, 65536, 262144},
		{{"WRITE", {WORKLOAD(OP_WRITE, 0)}},
		 {"SEND", {WORKLOAD(OP_SEND, 0)}},
		 {"READ", {WORKLOAD(OP_READ, 0)}},
		 {"bare port", {WORKLOAD(OP_WRITE, 0), .stack = STACK_BARE_PORT}},
		 {"kernel TCP", {WORKLOAD(OP_WRITE, 0), .stack = STACK_TCP}}}};

	return run_sweep(bench, &sweep);
}

unsigned int
bench_latencies(const struct bench *bench)
{
	static const struct sweep sweep = {
		"One-way latency by message size",
		"size",
		"bytes",
		"median, microseconds",
		METRIC_P50,
		false,
		{16, 64, 256, 1024, 4096},
		{{"SEND", {WORKLOAD(OP_SEND, 0), .latency = true}},
		 {"WRITE", {WORKLOAD(OP_WRITE, 0), .latency = true}},
		 {"bare port", {WORKLOAD(OP_SEND, 0), .latency = true, .stack = STACK_BARE_PORT}}}};

	return run_sweep(bench, &sweep);
}
