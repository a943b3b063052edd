/* SPDX-License-Identifier: BSD-3-Clause */

/* The reports that measure no part of uroce: the bare ring, and the distance between the cores. */
#include <stdlib.h>
#include <string.h>

#include "bench/launcher.h"
#include "bench/measure/distance.h"
#include "bench/measure/side.h"
#include "bench/measure/slices.h"
#include "bench/reports/reports.h"

static const struct {
	const char *name;
	enum metric metric;
	struct workload load;
} rows[] = {
	{"64 KiB", METRIC_GBPS, {WORKLOAD(OP_WRITE, 64 * 1024)}},
	{"64 B rate", METRIC_MOPS, {WORKLOAD(OP_WRITE, 64)}},
	{"64 B latency", METRIC_P50, {WORKLOAD(OP_SEND, 64), .latency = true}},
};

unsigned int
bench_ring(const struct bench *bench)
{
	static struct slices slices;
	unsigned int count = 0;

	for (size_t i = 0; i < UROCE_DIM(rows); i++) {
		const char *unit = metric_names[rows[i].metric].unit;
		json_t *states;

		if (strcasestr(rows[i].name, bench->only) == NULL)
			continue;
		slices = (struct slices){1, bench->pairs, {rows[i].load}, {rows[i].metric}};
		slices.loads[0].stack = STACK_BARE_RING;
		slices.loads[0].seconds = bench->seconds;
		if (slices_run(&slices) != 0)
			exit(cli_failure("%s: %s", rows[i].name, uroce_last_error()));
		states = json_array();
		for (const struct slices_state *state = slices.states;
		     state < slices.states + slices.state_count; state++) {
			json_t *object = slices_state_json(state);

			json_object_set_new(object, "yardstick", json_real(state->medians[0]));
			json_array_append_new(states, object);
			if (bench->rows == NULL)
				printf("%-14s %-4s %4.0f ns %8.2f %s\n", rows[i].name, state->name,
				       state->line_ns, state->medians[0], unit);
		}
		if (bench->rows == NULL && slices.state_count == 0)
			printf("%-27s %8.2f %s\n", rows[i].name, slices_median(&slices, 0), unit);
		/* If `rows` is NULL, this call frees the row. */
		json_array_append_new(bench->rows,
				      json_pack("{ss ss sf so}", "name", rows[i].name, "unit", unit,
						"yardstick", slices_median(&slices, 0), "states",
						states));
		count++;
	}
	return count;
}

static void
take_distance(void *arg)
{
	struct launcher *launcher = arg;

	launcher->results[ROLE_CLIENT].metrics[METRIC_DISTANCE_BEFORE] =
		distance_to(launcher->cpus[ROLE_SERVER]);
}

unsigned int
bench_distance(const struct bench *bench)
{
	struct launcher launcher;

	if (launcher_open(&launcher) != 0)
		exit(cli_failure("%s", uroce_last_error()));
	for (unsigned int i = 0; i < bench->pairs; i++) {
		double line_ns;

		if (launcher_start(&launcher, ROLE_CLIENT, take_distance, &launcher) != 0 ||
		    launcher_wait(&launcher) != 0)
			exit(cli_failure("%s", uroce_last_error()));
		line_ns = launcher.results[ROLE_CLIENT].metrics[METRIC_DISTANCE_BEFORE];
		if (bench->rows == NULL)
			printf("CPU %d to CPU %d: %.0f ns\n", launcher.cpus[ROLE_CLIENT],
			       launcher.cpus[ROLE_SERVER], line_ns);
		json_array_append_new(bench->rows,
				      json_pack("{s[ii] so}", "cpus", launcher.cpus[ROLE_CLIENT],
						launcher.cpus[ROLE_SERVER], "line_ns",
						cli_json_real(line_ns)));
	}
	launcher_close(&launcher);
	return bench->pairs;
}
