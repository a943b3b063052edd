/* SPDX-License-Identifier: BSD-3-Clause */

#include <stdio.h>

#include "base/error.h"
#include "bench/commands.h"
#include "bench/measure/measure.h"
#include "common/cli.h"
#include "common/options.h"

#define STORE_KEYS 100000

struct arguments {
	double seconds;
	bool json;
};

#define CLI_STRUCT struct arguments
/* clang-format off */
static const struct cli_option options[] = {
	{"seconds", "S", "the length of each measurement (1)", CLI_SECONDS(seconds)},
	{"json", NULL, "print one JSON object", CLI_FLAG(json)},
	{0},
};

static const struct cli_syntax syntax = {
	.usage = "uroce demo [OPTION...]\n",
	.description =
		"Two processes move verified data as RoCEv2 packets over memif, then by kernel TCP over\n"
		"loopback; then one gets records from the other, by request and by one-sided READs.\n",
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

/* Returns 0, or an errno with a reason. */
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
		printf("\n%-28s %13s %13s\n%-28s %8.2f M/s  %8.2f M/s  %9.1fx\n",
		       "The batch server", "one request", "ten READs", "Records, ten at a time",
		       ours, theirs, ours / theirs);
	return 0;
}

int
cmd_demo(int argc, char **argv)
{
	struct arguments args = {.seconds = 1};
	json_t *json;

	cli_expect_end(cli_parse(&syntax, argc, argv, &args));
	json = args.json ? json_pack("{s{} s{} sb}", "uroce", "tcp", "verified", true) : NULL;
	if (json == NULL)
		printf("%-28s %13s %13s %10s\n", "Two processes, one core each", "uroce",
		       "kernel TCP", "better by");
	for (size_t i = 0; i < UROCE_DIM(rows); i++) {
		struct workload rdma = rows[i].load, tcp = rows[i].load;
		const char *key = metric_names[rows[i].metric].json_key;
		const char *unit = metric_names[rows[i].metric].unit;
		double ours, theirs;

		rdma.seconds = tcp.seconds = args.seconds;
		tcp.stack = STACK_TCP;
		if (measure_metric(&rdma, rows[i].metric, &ours) != 0 ||
		    measure_metric(&tcp, rows[i].metric, &theirs) != 0) {
			json_decref(json);
			return cli_failure("%s", uroce_last_error());
		}
		if (json != NULL) {
			json_object_set_new(json_object_get(json, "uroce"), key, json_real(ours));
			json_object_set_new(json_object_get(json, "tcp"), key, json_real(theirs));
		} else {
			printf("%-28s %8.2f %-4s %8.2f %-4s %9.1fx\n", rows[i].title, ours, unit,
			       theirs, unit, rdma.latency ? theirs / ours : ours / theirs);
		}
	}
	if (show_store(args.seconds, json) != 0) {
		json_decref(json);
		return cli_failure("%s", uroce_last_error());
	}
	if (json != NULL)
		cli_print_json(json);
	else
		puts("\nRoCEv2 packets over memif, with every ICRC made and checked; TCP over "
		     "loopback.\n"
		     "The data was verified. To see the packets: uroce perf write --iters 4 --pcap "
		     "FILE");
	return CLI_DONE;
}
