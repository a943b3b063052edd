/* SPDX-License-Identifier: BSD-3-Clause */

#include "uroce/sim/report.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "common/cli.h"
#include "common/plot.h"

#define FLOWS_DRAWN 20
#define FLOWS_NAMED 6

static const char *const mode_keys[SWEEP_MODES] = {"selective", "go_back_n", "go_back_n_timeout"};
static const char *const mode_names[SWEEP_MODES] = {"selective (uroce)", "go-back-N, early retry",
						    "go-back-N, 67 ms timeout"};

/* Writes `x` as the first column, and then `columns`. Returns 0 or an errno. */
static int
write_csv(const char *path, const char *header, const double *x, size_t rows,
	  const double *const *columns, size_t column_count)
{
	FILE *out = fopen(path, "we");

	if (out == NULL)
		return errno;
	fprintf(out, "%s\n", header);
	for (size_t row = 0; row < rows; row++) {
		fprintf(out, "%g", x[row]);
		for (size_t column = 0; column < column_count; column++)
			fprintf(out, ",%.4f", columns[column][row]);
		fputc('\n', out);
	}
	return fclose(out) == 0 ? 0 : errno;
}

static int
conclude(const struct sim_output *output, int csv_error, int plot_error, bool verified)
{
	if (csv_error != 0 || plot_error != 0)
		return cli_failure("cannot write %s: %s",
				   csv_error != 0 ? output->csv : output->plot,
				   strerror(csv_error != 0 ? csv_error : plot_error));
	return verified ? CLI_DONE : cli_failure("the bytes that arrived differ from those sent");
}

static int
write_files(const struct sim_output *output, const struct uroce_experiment *experiment,
	    const struct uroce_experiment_results *results)
{
	static const char *const names[FLOWS_NAMED] = {"sender 1", "sender 2", "sender 3",
						       "sender 4", "sender 5", "sender 6"};
	static const double *columns[2 + UROCE_MAX_SENDERS];
	static char header[32 + UROCE_MAX_SENDERS * sizeof(",flow4096_gbps")];
	double ms[UROCE_SAMPLES], total[UROCE_SAMPLES] = {0};
	size_t drawn = UROCE_MIN(experiment->senders, FLOWS_DRAWN),
	       len = sprintf(header, "ms,queue_kb,total_gbps");
	struct plot_line rates[FLOWS_DRAWN + 1], queue = {NULL, results->queue_kb, true};
	const struct plot_panel panels[] = {{"goodput, Gb/s", rates, drawn + 1},
					    {"queue at the switch, KB", &queue, 1}};

	columns[0] = results->queue_kb;
	columns[1] = total;
	for (uint32_t i = 0; i < experiment->senders; i++) {
		const double *flow = columns[2 + i] = results->flow_gbps + i * UROCE_SAMPLES;

		len += sprintf(header + len, ",flow%u_gbps", i + 1);
		if (i < drawn)
			rates[i] = (struct plot_line){
				experiment->senders <= FLOWS_NAMED ? names[i] : NULL, flow, false};
		for (int at = 0; at < UROCE_SAMPLES; at++)
			total[at] += flow[at];
	}
	rates[drawn] = (struct plot_line){"all together", total, true};
	for (int at = 0; at < UROCE_SAMPLES; at++)
		ms[at] = (double)experiment->duration_ns * (at + 1) / UROCE_SAMPLES / UROCE_MS;
	return conclude(output,
			output->csv != NULL ? write_csv(output->csv, header, ms, UROCE_SAMPLES,
							columns, 2 + experiment->senders)
					    : 0,
			output->plot != NULL
				? plot_write(&(struct plot){output->title, "simulated time, ms", ms,
							    UROCE_SAMPLES, false, panels,
							    UROCE_DIM(panels)},
					     output->plot)
				: 0,
			results->verified);
}

int
sim_report(const struct sim_output *output, const struct uroce_experiment *experiment,
	   const struct uroce_experiment_results *results)
{
	const struct {
		const char *key, *label;
		double value;
		int decimals;
	} rows[] = {
		{"gbps", "Gb/s on the bottleneck's wire", results->gbps, 2},
		{"goodput_gbps", "Gb/s of payload", results->goodput_gbps, 2},
		{"min_flow_gbps", "Gb/s for the slowest sender", results->min_flow_gbps, 3},
		{"fairness", "Jain's fairness", results->fairness, 4},
		{"queue_p95_kb", "KB queued, 95th percentile", results->queue_p95_kb, 1},
		{"drops", "packets dropped by a full buffer", (double)results->drops, 0},
		{"lost", "lost to --loss, on the way to the receiver", (double)results->lost, 0},
		{"lost_back", "and on the way back", (double)results->lost_back, 0},
		{"marks", "packets marked", (double)results->marks, 0},
		{"cnps", "CNPs", (double)results->cnps, 0},
		{"pauses", "PFC pauses", (double)results->pauses, 0},
		{"retransmits", "packets sent again", (double)results->retransmits, 0},
		{"naks", "NAKs heard", (double)results->naks, 0},
		{"timeouts", "times that a timer resent", (double)results->timeouts, 0},
		{"failed_qps", "QPs that failed", (double)results->failed_qps, 0},
	};
	json_t *object = output->json ? json_pack("{si sb sb}", "senders", experiment->senders,
						  "simulated", true, "verified", results->verified)
				      : NULL;

	if (object == NULL)
		puts(output->title);
	for (size_t i = 0; i < UROCE_DIM(rows); i++) {
		if (object == NULL)
			printf("%12.*f  %s\n", rows[i].decimals, rows[i].value, rows[i].label);
		else
			json_object_set_new(object, rows[i].key,
					    rows[i].decimals != 0
						    ? json_real(rows[i].value)
						    : json_integer((json_int_t)rows[i].value));
	}
	if (object != NULL)
		cli_print_json(object);
	return write_files(output, experiment, results);
}

static void
print_sweep(const struct sim_output *output, const struct sweep *sweep)
{
	json_t *rows = json_array();

	if (!output->json)
		printf("%s\nShare of the %.2f Gb/s with no loss:\n%6s %26s %26s %26s\n",
		       output->title, sweep->lossless_gbps, "loss", mode_names[0], mode_names[1],
		       mode_names[2]);
	for (int i = 0; i < SWEEP_LOSSES; i++) {
		json_t *row = json_pack("{sf}", "loss", sweep->losses[i]);

		for (int mode = 0; mode < SWEEP_MODES; mode++)
			json_object_set_new(row, mode_keys[mode],
					    json_real(sweep->shares[mode][i]));
		json_array_append_new(rows, row);
		if (!output->json)
			printf("%5g%% %25.1f%% %25.1f%% %25.1f%%\n", 100 * sweep->losses[i],
			       100 * sweep->shares[0][i], 100 * sweep->shares[1][i],
			       100 * sweep->shares[2][i]);
	}
	if (output->json)
		cli_print_json(json_pack("{sb sb sf sO}", "simulated", true, "verified",
					 sweep->verified, "goodput_gbps", sweep->lossless_gbps,
					 "rows", rows));
	json_decref(rows);
}

int
sim_report_sweep(const struct sim_output *output, const struct sweep *sweep)
{
	const double *const columns[] = {sweep->shares[0], sweep->shares[1], sweep->shares[2]};
	struct plot_line lines[SWEEP_MODES];
	const struct plot_panel panel = {"share of loss-free goodput", lines, SWEEP_MODES};
	double percents[SWEEP_LOSSES];

	print_sweep(output, sweep);
	for (int mode = 0; mode < SWEEP_MODES; mode++)
		lines[mode] = (struct plot_line){mode_names[mode], columns[mode], false};
	for (int i = 0; i < SWEEP_LOSSES; i++)
		percents[i] = 100 * sweep->losses[i];
	return conclude(
		output,
		output->csv != NULL
			? write_csv(output->csv, "loss,selective,go_back_n,go_back_n_timeout",
				    sweep->losses, SWEEP_LOSSES, columns, SWEEP_MODES)
			: 0,
		output->plot != NULL
			? plot_write(&(struct plot){output->title, "packets lost each way, %",
						    percents, SWEEP_LOSSES, true, &panel, 1},
				     output->plot)
			: 0,
		sweep->verified);
}

void
sim_list_settings(bool json)
{
	static const struct {
		const char *name;
		int min, max, dcqcn, connectx;
		const char *help;
	} rows[] = {
#define DESCRIBE(name, ...) {#name, __VA_ARGS__},
		UROCE_SETTINGS(DESCRIBE)
#undef DESCRIBE
	};
	json_t *object = json ? json_object() : NULL;

	if (!json)
		printf("%-30s %6s %8s %-13s\n", "setting", "dcqcn", "connectx", " range");
	for (size_t i = 0; i < UROCE_DIM(rows); i++) {
		if (json)
			json_object_set_new(object, rows[i].name,
					    json_pack("{si si si si ss}", "dcqcn", rows[i].dcqcn,
						      "connectx", rows[i].connectx, "min",
						      rows[i].min, "max", rows[i].max, "meaning",
						      rows[i].help));
		else
			printf("%-30s %6d %8d %2d-%-9d %s\n", rows[i].name, rows[i].dcqcn,
			       rows[i].connectx, rows[i].min, rows[i].max, rows[i].help);
	}
	if (json)
		cli_print_json(object);
}
