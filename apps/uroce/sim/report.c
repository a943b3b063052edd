/* SPDX-License-Identifier: BSD-3-Clause */

#include "uroce/sim/report.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "cc/cc.h"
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

int
sim_conclude(const struct sim_output *output, int csv_error, int plot_error, bool verified)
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
	return sim_conclude(output,
			    output->csv != NULL ? write_csv(output->csv, header, ms, UROCE_SAMPLES,
							    columns, 2 + experiment->senders)
						: 0,
			    output->plot != NULL
				    ? plot_write(&(struct plot){output->title, "simulated time, ms",
								ms, UROCE_SAMPLES, false, panels,
								UROCE_DIM(panels)},
						 output->plot)
				    : 0,
			    results->verified);
}

void
sim_list_figures(const struct uroce_experiment *experiment,
		 const struct uroce_experiment_results *results, struct sim_figure *figures)
{
	bool streams = experiment->hosts == 0, is_allreduce = experiment->allreduce_bytes != 0,
	     is_mix = !streams && !is_allreduce;
	const struct {
		bool applies;
		struct sim_figure figure;
	} rows[] = {
		{experiment->has_victim,
		 {"victim_gbps", "Gb/s for the victim", results->victim_gbps, 2}},
		{is_allreduce, {"allreduce_ms", "ms for the allreduce", results->allreduce_ms, 3}},
		{is_mix, {"flows", "flows", (double)results->flows, 0}},
		{is_mix,
		 {"small_p50_us", "us for a flow of up to 10 KB, median", results->small_p50_us,
		  1}},
		{is_mix,
		 {"small_p99_us", "us for such a flow, 99th percentile", results->small_p99_us, 1}},
		{is_mix,
		 {"large_p50_gbps", "Gb/s for a flow of 1 MB or more, median",
		  results->large_p50_gbps, 2}},
		{streams, {"gbps", "Gb/s on the bottleneck's wire", results->gbps, 2}},
		{streams, {"goodput_gbps", "Gb/s of payload", results->goodput_gbps, 2}},
		{streams,
		 {"min_flow_gbps", "Gb/s for the slowest sender", results->min_flow_gbps, 3}},
		{streams, {"fairness", "Jain's fairness", results->fairness, 4}},
		{streams, {"queue_p95_kb", "KB queued, 95th percentile", results->queue_p95_kb, 1}},
		{true, {"drops", "packets dropped by a full buffer", (double)results->drops, 0}},
		{streams,
		 {"lost", "lost to --loss, on the way to the receiver", (double)results->lost, 0}},
		{streams, {"lost_back", "and on the way back", (double)results->lost_back, 0}},
		{true, {"marks", "packets marked", (double)results->marks, 0}},
		{true, {"cnps", "CNPs", (double)results->cnps, 0}},
		{true, {"pauses", "PFC pauses", (double)results->pauses, 0}},
		{true, {"retransmits", "packets sent again", (double)results->retransmits, 0}},
		{true, {"naks", "NAKs heard", (double)results->naks, 0}},
		{true, {"timeouts", "times that a timer resent", (double)results->timeouts, 0}},
		{true, {"failed_qps", "QPs that failed", (double)results->failed_qps, 0}},
	};

	static_assert(UROCE_DIM(rows) < SIM_FIGURES, "all have room");
	for (size_t i = 0; i < UROCE_DIM(rows); i++)
		if (rows[i].applies)
			*figures++ = rows[i].figure;
	figures->key = NULL;
}

void
sim_add_figures(json_t *object, const struct sim_figure *figures)
{
	for (; figures->key != NULL; figures++)
		json_object_set_new(object, figures->key,
				    figures->decimals != 0
					    ? cli_json_real(figures->value)
					    : json_integer((json_int_t)figures->value));
}

int
sim_report(const struct sim_output *output, const struct uroce_experiment *experiment,
	   const struct uroce_experiment_results *results)
{
	struct sim_figure figures[SIM_FIGURES];
	bool streams = experiment->hosts == 0;

	if (!streams && results->failed_qps != 0)
		return cli_failure("%" PRIu64 " QPs failed, so their flows have no times",
				   results->failed_qps);
	sim_list_figures(experiment, results, figures);
	if (output->json) {
		json_t *object = json_pack("{si sb sb}", streams ? "senders" : "hosts",
					   streams ? experiment->senders : experiment->hosts,
					   "simulated", true, "verified", results->verified);

		sim_add_figures(object, figures);
		cli_print_json(object);
	} else {
		puts(output->title);
		for (const struct sim_figure *figure = figures; figure->key != NULL; figure++)
			printf("%12.*f  %s\n", figure->decimals, figure->value, figure->label);
	}
	return streams ? write_files(output, experiment, results)
		       : sim_conclude(output, 0, 0, results->verified);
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
	return sim_conclude(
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

struct setting_row {
	const char *name;
	int min, max, dcqcn, connectx;
	const char *help;
};

static void
list_setting(json_t *object, const struct setting_row *row)
{
	if (object != NULL)
		json_object_set_new(object, row->name,
				    json_pack("{si si si si ss}", "dcqcn", row->dcqcn, "connectx",
					      row->connectx, "min", row->min, "max", row->max,
					      "meaning", row->help));
	else
		printf("%-30s %6d %8d %2d-%-9d %s\n", row->name, row->dcqcn, row->connectx,
		       row->min, row->max, row->help);
}

void
sim_list_settings(bool json)
{
	static const struct setting_row rows[] = {
#define DESCRIBE(name, ...) {#name, __VA_ARGS__},
		UROCE_SETTINGS(DESCRIBE)
#undef DESCRIBE
	};
	json_t *object = json ? json_object() : NULL;

	if (!json)
		printf("%-30s %6s %8s %-13s\n", "setting", "dcqcn", "connectx", " range");
	for (size_t i = 0; i < UROCE_DIM(rows); i++)
		list_setting(object, &rows[i]);
	for (int i = 0; i < UROCE_CC_COUNT; i++) {
		const struct uroce_cc_setting *own = uroce_cc_algorithms[i]->settings;

		for (int at = 0; at < UROCE_CC_SETTINGS && own[at].name != NULL; at++)
			list_setting(object,
				     &(struct setting_row){own[at].name, (int)own[at].least,
							   (int)own[at].most, (int)own[at].usual,
							   (int)own[at].usual, own[at].help});
	}
	if (json)
		cli_print_json(object);
}
