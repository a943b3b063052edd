/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Compares uroce with each baseline, which the output calls a yardstick, and with a target ratio.
 */
#include <math.h>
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
#define BARE .stack = STACK_BARE_PORT
#define RING .stack = STACK_BARE_RING
#define SHM .wire = WIRE_SHM
#define TCP .stack = STACK_TCP
#define IWARP .wire = WIRE_TCP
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
	{"shm, 64 KiB WRITE", "bare ring", METRIC_GBPS, 1.1, {BULK, SHM}, {BULK, RING}},
	{"shm, 64 KiB READ", "bare ring", METRIC_GBPS, 1.1, {FETCH, SHM}, {BULK, RING}},
	{"shm, 64 KiB SEND", "bare ring", METRIC_GBPS, 1.1, {LARGE(OP_SEND), SHM}, {BULK, RING}},
	{"shm, 64 B WRITEs", "bare ring", METRIC_MOPS, 1, {SMALL, SHM}, {SMALL, RING}},
	{"shm, 64 B SENDs", "bare ring", METRIC_MOPS, 1, {WORKLOAD(OP_SEND, 64), SHM}, {SMALL, RING}},
	{"shm, 64 B READs", "bare ring", METRIC_MOPS, 0.6, {WORKLOAD(OP_READ, 64), SHM}, {SMALL, RING}},
	{"shm, fetch-and-adds", "bare ring", METRIC_MOPS, 0.6, {WORKLOAD(OP_FAA, 8), SHM}, {SMALL, RING}},
	{"shm, 64 B SEND latency", "bare ring", METRIC_P50, 2, {PING, SHM}, {PING, RING}},
	{"iwarp, 64 KiB WRITE", "kernel TCP", METRIC_GBPS, 0.8, {BULK, IWARP}, {BULK, TCP}},
	{"iwarp, 64 B SEND latency", "polled TCP", METRIC_P50, 1.2,
	 {PING, IWARP}, {PING, .stack = STACK_POLLED_TCP}},
	{"64 KiB WRITE, sending", "memcpy, CRC", METRIC_REQUESTER_GBPS, 1.2,
	 {BULK, .stack = STACK_SINGLE_CORE}, {BULK, .stack = STACK_COPY}},
	{"64 KiB WRITE, receiving", "memcpy, CRC", METRIC_RESPONDER_GBPS, 1.2,
	 {BULK, .stack = STACK_SINGLE_CORE}, {BULK, .stack = STACK_COPY}},
	{"64 B WRITE rate", "bare port", METRIC_MOPS, 1, {SMALL}, {SMALL, BARE}},
	{"64 B SEND rate", "bare port", METRIC_MOPS, 1, {WORKLOAD(OP_SEND, 64)}, {SMALL, BARE}},
	{"64 B READ rate", "bare port", METRIC_MOPS, 0.6, {WORKLOAD(OP_READ, 64)}, {SMALL, BARE}},
	{"fetch-and-add rate", "bare port", METRIC_MOPS, 0.6, {WORKLOAD(OP_FAA, 8)}, {SMALL, BARE}},
	{"64 B SEND latency", "bare port", METRIC_P50, 1.5, {PING}, {PING, BARE}},
	{"64 B SEND latency, 99%", "its median", METRIC_P99, 3, {PING}, {PING}},
	{"64 B SEND latency", "kernel TCP", METRIC_P50, 0.125, {PING}, {PING, TCP}},
	{"64 B WRITE, 10,000 QPs", "one QP", METRIC_MOPS, 0.7, {SMALL, .qps = 10000}, {SMALL}},
	{"64 B WRITE, 100,000 idle", "none idle", METRIC_MOPS, 0.95,
	 {SMALL, .idle_qps = 100000}, {SMALL}},
	{"64 KiB WRITE, 0.1% loss", "no loss", METRIC_GBPS, 0.97,
	 {BULK, .faults.loss = 0.001}, {BULK}},
	{"64 KiB WRITE, 1% loss", "no loss", METRIC_GBPS, 0.85, {BULK, .faults.loss = 0.01}, {BULK}},
	{"64 KiB READ, 0.1% loss", "no loss", METRIC_GBPS, 0.97,
	 {FETCH, .faults.loss = 0.001}, {FETCH}},
	{"64 KiB READ, 1% loss", "no loss", METRIC_GBPS, 0.85,
	 {FETCH, .faults.loss = 0.01}, {FETCH}},
	{"64 KiB WRITE, DCQCN", "none", METRIC_GBPS, 0.97, {BULK}, {BULK, .tuning = "cc=none"}},
	{"64 B WRITE, DCQCN", "none", METRIC_MOPS, 0.97, {SMALL}, {SMALL, .tuning = "cc=none"}},
	{"64 KiB WRITE, timely", "DCQCN", METRIC_GBPS, 0.97, {BULK, .tuning = "cc=timely"}, {BULK}},
	{"64 KiB WRITE, swift", "DCQCN", METRIC_GBPS, 0.97, {BULK, .tuning = "cc=swift"}, {BULK}},
	{"64 KiB READ, swift", "DCQCN", METRIC_GBPS, 0.97, {FETCH, .tuning = "cc=swift"}, {FETCH}},
	{"64 B WRITE, timely", "DCQCN", METRIC_MOPS, 0.97, {SMALL, .tuning = "cc=timely"}, {SMALL}},
	{"64 B WRITE, swift", "DCQCN", METRIC_MOPS, 0.97, {SMALL, .tuning = "cc=swift"}, {SMALL}},
	/* Waiting for the whole of that WRITE would make it a hundred thousand times slower. */
	{"64 B SEND beside 1 GiB", "alone", METRIC_P50, 1000,
	 {PING, .background = 1 << 30}, {PING}},
	{"nvme 4 KiB reads", "4 KiB WRITEs", METRIC_MOPS, 0.6,
	 {NVME_READS(4096, 32, NVME_SPAN)}, {WORKLOAD(OP_WRITE, 4096)}},
	{"nvme 128 KiB reads", "WRITEs", METRIC_GBPS, 0.8,
	 {NVME_READS(128 * 1024, 8, NVME_SPAN)}, {WORKLOAD(OP_WRITE, 128 * 1024)}},
	{"nvme 4 KiB read latency", "SEND trip", METRIC_P50, 2,
	 {NVME_READS(4096, 1, NVME_SPAN), .latency = true},
	 {WORKLOAD(OP_SEND, 4096), .latency = true, .full_round_trip = true}},
	{"nvme, shm, 4 KiB reads", "4 KiB WRITEs", METRIC_MOPS, 0.6,
	 {NVME_READS(4096, 32, NVME_SPAN), SHM}, {WORKLOAD(OP_WRITE, 4096), SHM}},
	{"nvme, shm, 128 KiB reads", "WRITEs", METRIC_GBPS, 0.8,
	 {NVME_READS(128 * 1024, 8, NVME_SPAN), SHM}, {WORKLOAD(OP_WRITE, 128 * 1024), SHM}},
	/* The yardstick's buffer is of 1 MiB too, and so stays in the cache. */
	{"nvme, shm, 4 KiB, cached", "4 KiB WRITEs", METRIC_MOPS, 0.6,
	 {NVME_READS(4096, 32, 1 << 20), SHM}, {WORKLOAD(OP_WRITE, 4096), SHM}},
	{"nvme, shm, 128 KiB, cached", "WRITEs", METRIC_GBPS, 0.8,
	 {NVME_READS(128 * 1024, 8, 1 << 20), SHM},
	 {WORKLOAD(OP_WRITE, 128 * 1024), SHM}},
	{"nvme, shm, read latency", "SEND trip", METRIC_P50, 2,
	 {NVME_READS(4096, 1, NVME_SPAN), .latency = true, SHM},
	 {WORKLOAD(OP_SEND, 4096), .latency = true, .full_round_trip = true, SHM}},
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

/* A tail latency is compared with a median, and one side's rate with the baseline's whole rate. */
static enum metric
baseline_metric(enum metric metric)
{
	if (metric == METRIC_P99)
		return METRIC_P50;
	return metric == METRIC_REQUESTER_GBPS || metric == METRIC_RESPONDER_GBPS ? METRIC_GBPS
										  : metric;
}

static bool
meets_target(const struct comparison *row, double ratio)
{
	return row->subject.latency ? ratio <= row->target : ratio >= row->target;
}

static void
print_line(const struct comparison *row, const struct slices_state *state)
{
	double ratio = state->medians[0] / state->medians[1];

	printf("%-26s %-12s %-4s %4.0f %6u %7.2f %7.2f %-4s %6.3f  %s %-5g %s\n", row->name,
	       row->against, state->name, state->line_ns, state->count, state->medians[0],
	       state->medians[1], metric_names[row->metric].unit, ratio,
	       row->subject.latency ? "<=" : ">=", row->target,
	       meets_target(row, ratio) ? "met" : "MISSED");
}

/* A target must hold in each state that both workloads have run in. */
static void
report(const struct bench *bench, const struct comparison *row, const struct slices *slices)
{
	struct slices_state all = {"any",
				   NAN,
				   2 * slices->rounds,
				   {slices_median(slices, 0), slices_median(slices, 1)}};
	double ratios[BENCH_MAX_PAIRS], ratio;
	json_t *states = json_array();
	bool met = true;

	for (unsigned int pair = 0; pair < slices->rounds; pair++)
		ratios[pair] = slices->values[0][pair] / slices->values[1][pair];
	for (const struct slices_state *state = slices->states;
	     state < slices->states + slices->state_count; state++) {
		json_t *object;

		ratio = state->medians[0] / state->medians[1];
		if (isnan(ratio))
			continue;
		met &= meets_target(row, ratio);
		object = slices_state_json(state);
		json_object_set_new(object, "uroce", json_real(state->medians[0]));
		json_object_set_new(object, "yardstick", json_real(state->medians[1]));
		json_object_set_new(object, "ratio", json_real(ratio));
		json_array_append_new(states, object);
		if (bench->rows == NULL)
			print_line(row, state);
	}
	ratio = median(ratios, slices->rounds);
	if (json_array_size(states) == 0) {
		met = meets_target(row, ratio);
		if (bench->rows == NULL)
			print_line(row, &all);
	}
	/* If `rows` is NULL, this call frees the row. */
	json_array_append_new(bench->rows,
			      json_pack("{ss ss ss sf sf sf sf sf sf sb so}", "name", row->name,
					"against", row->against, "unit",
					metric_names[row->metric].unit, "uroce", all.medians[0],
					"yardstick", all.medians[1], "ratio", ratio, "ratio_min",
					ratios[0], "ratio_max", ratios[slices->rounds - 1],
					"target", row->target, "met", met, "states", states));
}

static void
compare(const struct bench *bench, const struct comparison *row)
{
	static struct slices slices;

	slices = (struct slices){2,
				 bench->pairs,
				 {row->subject, row->baseline},
				 {row->metric, baseline_metric(row->metric)}};
	slices.loads[0].seconds = slices.loads[1].seconds = bench->seconds;
	if (slices_run(&slices) != 0)
		exit(cli_failure("%s: %s", row->name, uroce_last_error()));
	report(bench, row, &slices);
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
			printf("%-26s %-12s %9s %6s %7s %7s %-4s %6s  %s\n", "", "against",
			       "cores, ns", "slices", "uroce", "theirs", "", "ratio", "target");
		if (row->baseline.stack == STACK_MEMCACHED && !memcached_is_installed())
			cli_note("skipped '%s': memcached is not on the PATH", row->name);
		else
			compare(bench, row);
	}
	return count;
}
