/* SPDX-License-Identifier: BSD-3-Clause */

/* 'uroce sim compare': the same experiments under each algorithm, side by side. */
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "cc/cc.h"
#include "common/cli.h"
#include "common/plot.h"
#include "common/tuning_options.h"
#include "uroce/sim/report.h"

#define ALGORITHMS (UROCE_CC_COUNT + 1) /* the last is none */

/* The figures that tell the algorithms apart. Those marked are drawn. */
static const struct shown {
	const char *scenario, *key;
	bool is_drawn;
} shown[] = {
	{"incast", "gbps"},
	{"incast", "queue_p95_kb", true},
	{"incast", "fairness", true},
	{"incast", "drops"},
	{"incast", "pauses"},
	{"victim", "victim_gbps", true},
	{"victim", "goodput_gbps"},
	{"victim", "pauses"},
	{"mix", "small_p50_us"},
	{"mix", "small_p99_us", true},
	{"mix", "large_p50_gbps", true},
	{"mix", "drops"},
	{"mix", "pauses"},
	{"allreduce", "allreduce_ms", true},
	{"allreduce", "pauses"},
};

struct comparison {
	json_t *rows;
	bool verified;
	size_t panel_count;
	struct plot_panel panels[UROCE_DIM(shown)];
	struct plot_line bars[UROCE_DIM(shown)][ALGORITHMS];
	double values[UROCE_DIM(shown)][ALGORITHMS];
};

static const char *
name_of(int algorithm)
{
	return algorithm < UROCE_CC_COUNT ? uroce_cc_algorithms[algorithm]->name : "none";
}

static void
run_one(struct comparison *comparison, const struct sim_trial *trial, int algorithm,
	struct sim_figure *figures)
{
	struct uroce_experiment experiment = trial->experiment;
	char tuning[sizeof(struct tuning_text) + 64];
	struct uroce_experiment_results results;
	json_t *row;

	/* The choice for a class overrides the device's, so this overrides both. */
	snprintf(tuning, sizeof(tuning), "%s cc=%s cc_class%u=%s", experiment.tuning,
		 name_of(algorithm), experiment.dscp / 8, name_of(algorithm));
	experiment.tuning = tuning;
	if (sim_run(&experiment, &results) != 0)
		exit(cli_failure("%s with %s: %s", trial->scenario, name_of(algorithm),
				 uroce_last_error()));
	free(results.flow_gbps);
	sim_list_figures(&experiment, &results, figures);
	row = json_pack("{ss ss}", "scenario", trial->scenario, "cc", name_of(algorithm));
	sim_add_figures(row, figures);
	json_array_append_new(comparison->rows, row);
	comparison->verified &= results.verified;
}

static void
show(struct comparison *comparison, const struct shown *wanted,
     struct sim_figure figures[][SIM_FIGURES], bool prints)
{
	size_t at = 0, panel = comparison->panel_count;

	while (strcmp(figures[0][at].key, wanted->key) != 0)
		at++;
	for (int i = 0; i < ALGORITHMS; i++) {
		comparison->values[panel][i] = fmax(figures[i][at].value, 0);
		comparison->bars[panel][i] = (struct plot_line){panel == 0 ? name_of(i) : NULL,
								&comparison->values[panel][i]};
		if (prints)
			printf("%9.*f ", figures[i][at].decimals, figures[i][at].value);
	}
	if (prints)
		printf(" %s\n", figures[0][at].label);
	comparison->panels[panel] = (struct plot_panel){wanted->key, comparison->bars[panel],
							ALGORITHMS, wanted->scenario};
	comparison->panel_count += wanted->is_drawn;
}

int
sim_compare(const struct sim_output *output, const struct sim_trial *trials, size_t count)
{
	static struct comparison comparison = {.verified = true};
	struct sim_figure figures[ALGORITHMS][SIM_FIGURES];
	int error = 0;

	comparison.rows = json_array();
	for (const struct sim_trial *trial = trials; trial < trials + count; trial++) {
		for (int i = 0; i < ALGORITHMS; i++)
			run_one(&comparison, trial, i, figures[i]);
		if (!output->json) {
			printf("%s%s\n", trial != trials ? "\n" : "", trial->title);
			for (int i = 0; i < ALGORITHMS; i++)
				printf("%9s%c", name_of(i), i + 1 < ALGORITHMS ? ' ' : '\n');
		}
		for (size_t i = 0; i < UROCE_DIM(shown); i++)
			if (strcmp(shown[i].scenario, trial->scenario) == 0)
				show(&comparison, &shown[i], figures, !output->json);
		fflush(stdout);
	}
	if (output->json)
		cli_print_json(json_pack("{sb sb sO}", "simulated", true, "verified",
					 comparison.verified, "rows", comparison.rows));
	json_decref(comparison.rows);
	if (output->plot != NULL)
		error = plot_write(&(struct plot){"Congestion control, simulated", "",
						  .point_count = 1, .panels = comparison.panels,
						  comparison.panel_count,
						  (const char *const[]){""}},
				   output->plot);
	return sim_conclude(output, 0, error, comparison.verified);
}
