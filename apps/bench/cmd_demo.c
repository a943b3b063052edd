/* SPDX-License-Identifier: BSD-3-Clause */

#include <math.h>
#include <stdio.h>

#include "base/error.h"
#include "bench/commands.h"
#include "bench/measure/slices.h"
#include "common/cli.h"
#include "common/options.h"

#define STORE_KEYS 100000
#define SLICE_SECONDS 0.1

struct arguments {
	double seconds;
	bool json;
};

#define CLI_STRUCT struct arguments
/* clang-format off */
static const struct cli_option options[] = {
	{"seconds", "S", "the length of each measurement (0.5)", CLI_SECONDS(seconds)},
	{"json", NULL, "print one JSON object", CLI_FLAG(json)},
	{0},
};

static const struct cli_syntax syntax = {
	.usage = "uroce demo [OPTION...]\n",
	.description =
		"Two processes move verified data as RoCEv2 packets in shared memory, by kernel TCP over\n"
		"loopback, and through a bare ring with no protocol. Then one gets records from the other,\n"
		"by request and by one-sided READs.\n",
	.options = options,
	.example = "uroce demo\n",
};
/* clang-format on */

static const struct {
	const char *title;
	enum metric metric;
	struct workload load;
} rows[] = {
	{"Bandwidth, 64 KiB WRITE", METRIC_GBPS, {WORKLOAD(OP_WRITE, 64 * 1024)}},
	{"Message rate, 64 B WRITE", METRIC_MOPS, {WORKLOAD(OP_WRITE, 64)}},
	{"Latency, 64 B SEND, one way", METRIC_P50, {WORKLOAD(OP_SEND, 64), .latency = true}},
};

/* The workloads of each row, in this order. */
static const struct {
	const char *key;
	enum stack stack;
} columns[] = {{"uroce", STACK_UROCE}, {"tcp", STACK_TCP}, {"ring", STACK_BARE_RING}};

static void
print_line(size_t row, const char *state, const double *values)
{
	const char *unit = metric_names[rows[row].metric].unit;

	printf("%-28s %-5s %8.2f %-4s %8.2f %-4s %9.1fx %8.2f %s\n", rows[row].title, state,
	       values[0], unit, values[1], unit,
	       rows[row].load.latency ? values[1] / values[0] : values[0] / values[1], values[2],
	       unit);
}

static void
show_slices(size_t row, const struct slices *slices, json_t *json)
{
	const char *key = metric_names[rows[row].metric].json_key;
	double all[UROCE_DIM(columns)];
	bool printed = false;

	for (size_t i = 0; i < UROCE_DIM(columns); i++) {
		all[i] = slices_median(slices, i);
		json_object_set_new(json_object_get(json, columns[i].key), key, json_real(all[i]));
	}
	for (const struct slices_state *state = slices->states;
	     state < slices->states + slices->state_count; state++) {
		json_t *object;

		if (isnan(state->medians[0] + state->medians[1] + state->medians[2]))
			continue;
		object = slices_state_json(state);
		json_object_set_new(object, "metric", json_string(key));
		for (size_t i = 0; i < UROCE_DIM(columns); i++)
			json_object_set_new(object, columns[i].key, json_real(state->medians[i]));
		/* If `json` is NULL, this call frees the object. */
		json_array_append_new(json_object_get(json, "states"), object);
		if (json == NULL)
			print_line(row, state->name, state->medians);
		printed = true;
	}
	if (json == NULL && !printed)
		print_line(row, "any", all);
}

/* These two return 0, or an errno with a reason. */
static int
show_row(size_t row, double seconds, json_t *json)
{
	static struct slices slices;
	int error;

	slices = (struct slices){
		UROCE_DIM(columns),
		(unsigned int)fmin(ceil(seconds / SLICE_SECONDS), SLICES_MAX_ROUNDS)};
	for (size_t i = 0; i < UROCE_DIM(columns); i++) {
		slices.loads[i] = rows[row].load;
		slices.loads[i].stack = columns[i].stack;
		slices.loads[i].wire = WIRE_SHM;
		slices.loads[i].seconds = seconds / slices.rounds;
		slices.metrics[i] = rows[row].metric;
	}
	error = slices_run(&slices);
	if (error == 0)
		show_slices(row, &slices, json);
	return error;
}

static int
show_store(double seconds, json_t *json)
{
	struct workload batched = {KV_WORKLOAD(STORE_KEYS, 10), .seconds = seconds},
			one_sided = batched;
	double ours, theirs;
	int error;

	one_sided.kv.one_sided = true;
	if ((error = measure_metric(&batched, METRIC_MOPS, &ours)) != 0 ||
	    (error = measure_metric(&one_sided, METRIC_MOPS, &theirs)) != 0)
		return error;
	if (json != NULL)
		json_object_set_new(json, "kv",
				    json_pack("{sf sf}", "records_per_s", ours * 1e6,
					      "read_records_per_s", theirs * 1e6));
	else
		printf("\n%-34s %13s %13s\n%-34s %8.2f M/s  %8.2f M/s  %9.1fx\n",
		       "The batch server", "one request", "ten READs", "Records, ten at a time",
		       ours, theirs, ours / theirs);
	return 0;
}

int
cmd_demo(int argc, char **argv)
{
	struct arguments args = {.seconds = 0.5};
	json_t *json = NULL;
	int error = 0;

	cli_expect_end(cli_parse(&syntax, argc, argv, &args));
	if (args.json)
		json = json_pack("{s{} s{} s{} s[] sb}", "uroce", "tcp", "ring", "states",
				 "verified", true);
	else
		printf("%-28s %-5s %13s %13s %10s %13s\n", "Two processes, one core each", "cores",
		       "uroce", "kernel TCP", "better by", "bare ring");
	for (size_t row = 0; error == 0 && row < UROCE_DIM(rows); row++)
		error = show_row(row, args.seconds, json);
	if (error != 0 || show_store(args.seconds, json) != 0) {
		json_decref(json);
		return cli_failure("%s", uroce_last_error());
	}
	if (json != NULL)
		cli_print_json(json);
	else
		puts("\nRoCEv2 packets in shared memory, with every ICRC made and checked; TCP "
		     "over "
		     "loopback.\n"
		     "The bare ring has the same copies and CRCs, and no protocol. Cores are near "
		     "if "
		     "they share a cache.\n"
		     "The data was verified. To see the packets: uroce perf write --iters 4 --pcap "
		     "FILE");
	return CLI_DONE;
}
