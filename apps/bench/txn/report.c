/* SPDX-License-Identifier: BSD-3-Clause */

/* The results of 'uroce txn': a table, JSON and a chart. */
#include <math.h>

#include "bench/txn/command.h"
#include "common/plot.h"

#define BAR "################"

static const struct column {
	enum metric metric;
	const char *heading;
	int width, decimals;
	double scale;
} columns[] = {
	{METRIC_KTPS, "ktxn/s", 7, 1, 1},	{METRIC_ABORT_RATE, "aborts %", 8, 1, 100},
	{METRIC_P50, "p50 us", 7, 0, 1},	{METRIC_P99, "p99 us", 7, 0, 1},
	{METRIC_ROUND_TRIPS, "trips", 6, 1, 1}, {METRIC_DOORBELLS, "doorbells", 9, 2, 1},
};

static bool
has_verdict(const struct txn_row *row)
{
	return row->is_checked || row->result.violation != NULL;
}

void
txn_print_heading(void)
{
	printf("%-9s %-10s %-8s", "workload", "contention", "protocol");
	for (size_t i = 0; i < UROCE_DIM(columns); i++)
		printf(" %*s", columns[i].width, columns[i].heading);
	puts(" consistent");
}

void
txn_print_rows(const struct txn_row *rows, size_t count)
{
	double max = 0;

	for (size_t i = 0; i < count; i++)
		max = fmax(max, rows[i].result.metrics[METRIC_KTPS]);
	for (const struct txn_row *row = rows; row < rows + count; row++) {
		const double *metrics = row->result.metrics;

		printf("%-9s %-10s %-8s", row->workload, row->contention, row->protocol);
		for (size_t i = 0; i < UROCE_DIM(columns); i++) {
			if (isnan(metrics[columns[i].metric]))
				printf(" %*s", columns[i].width, "-");
			else
				printf(" %*.*f", columns[i].width, columns[i].decimals,
				       metrics[columns[i].metric] * columns[i].scale);
		}
		printf(" %-3s", !has_verdict(row)		? "-"
				: row->result.violation == NULL ? "yes"
								: "NO");
		if (count > 1 && max > 0)
			printf(" %.*s", (int)lround(metrics[METRIC_KTPS] / max * (sizeof(BAR) - 1)),
			       BAR);
		putchar('\n');
		if (!isnan(metrics[METRIC_FAILOVER_MS]))
			printf("A failover stopped the commits for %.0f ms.\n",
			       metrics[METRIC_FAILOVER_MS]);
		if (!isnan(metrics[METRIC_LOST_COMMITS]))
			printf("%.0f acknowledged commits were lost.\n",
			       metrics[METRIC_LOST_COMMITS]);
	}
	fflush(stdout);
}

json_t *
txn_json_of(const struct txn_row *row)
{
	double lost = row->result.metrics[METRIC_LOST_COMMITS];
	json_t *object =
		json_pack("{ss ss ss sI}", "workload", row->workload, "contention", row->contention,
			  "protocol", row->protocol, "commits", row->result.messages);

	for (size_t i = 0; i < UROCE_DIM(columns); i++)
		result_add_json(object, &row->result,
				(const enum metric[]){columns[i].metric, METRICS});
	result_add_json(object, &row->result,
			(const enum metric[]){METRIC_ATOMICS, METRIC_LOCK_REQUESTS,
					      METRIC_READER_ABORT_RATE, METRIC_SETTLE_MS,
					      METRIC_FAILOVER_MS, METRICS});
	json_object_set_new(object, "lost_commits",
			    isnan(lost) ? json_null() : json_integer(llround(lost)));
	json_object_set_new(object, "consistent",
			    has_verdict(row) ? json_boolean(row->result.violation == NULL)
					     : json_null());
	if (!isnan(row->over_farm))
		json_object_update_new(
			object, json_pack("{so so so}", "over_farm", cli_json_real(row->over_farm),
					  "over_ford", cli_json_real(row->over_ford), "over_fasst",
					  cli_json_real(row->over_fasst)));
	return object;
}

int
txn_plot(const struct txn_row *rows, size_t count, const char *path)
{
	enum {
		MAX_GROUPS = 2 * TXN_WORKLOADS
	};
	double rates[TXN_COMPARED][MAX_GROUPS], aborts[TXN_COMPARED][MAX_GROUPS];
	struct plot_line rate_bars[TXN_COMPARED], abort_bars[TXN_COMPARED];
	const struct plot_panel panels[] = {{"throughput, % of the best", rate_bars, TXN_COMPARED},
					    {"attempts that abort, %", abort_bars, TXN_COMPARED}};
	char names[MAX_GROUPS][32];
	const char *groups[MAX_GROUPS];
	int error;

	for (size_t group = 0; group < count / TXN_COMPARED; group++, rows += TXN_COMPARED) {
		double max = 1e-9;

		snprintf(names[group], sizeof(names[group]), "%s %s", rows->workload,
			 rows->contention);
		groups[group] = names[group];
		for (int i = 0; i < TXN_COMPARED; i++)
			max = fmax(max, rows[i].result.metrics[METRIC_KTPS]);
		for (int i = 0; i < TXN_COMPARED; i++) {
			rates[i][group] = 100 * rows[i].result.metrics[METRIC_KTPS] / max;
			aborts[i][group] = fmax(100 * rows[i].result.metrics[METRIC_ABORT_RATE], 0);
			rate_bars[i] = (struct plot_line){rows[i].protocol, rates[i]};
			abort_bars[i] = (struct plot_line){NULL, aborts[i]};
		}
	}
	error = plot_write(&(struct plot){"Protocols by workloads", "workload and contention",
					  .point_count = count / TXN_COMPARED, .panels = panels,
					  UROCE_DIM(panels), groups},
			   path);
	return error == 0 ? 0 : uroce_fail(error, "cannot write %s: %s", path, strerror(error));
}
