/* SPDX-License-Identifier: BSD-3-Clause */

/* What 'uroce sim' prints and writes. */

#ifndef UROCE_SIM_REPORT_H
#define UROCE_SIM_REPORT_H

#include <jansson.h>

#include "sim/experiment.h"

#define SIM_FIGURES 24

/* A list of them ends with one that has no key. */
struct sim_figure {
	const char *key, *label;
	double value;
	int decimals;
};

struct sim_trial {
	const char *scenario;
	char title[160];
	struct uroce_experiment experiment;
};

struct sim_output {
	bool json;
	const char *csv, *plot; /* paths, or NULL */
	char title[160];
};

#define SWEEP_LOSSES 6
#define SWEEP_MODES 3

/* For each mode of recovery, the goodput at each loss rate, as a share of that with no loss. */
struct sweep {
	double lossless_gbps;
	double losses[SWEEP_LOSSES];
	double shares[SWEEP_MODES][SWEEP_LOSSES];
	bool verified;
};

static inline int
sim_run(const struct uroce_experiment *experiment, struct uroce_experiment_results *results)
{
	return (experiment->hosts != 0 ? uroce_workload_run : uroce_experiment_run)(experiment,
										    results);
}

/* Gives those that the experiment has, in `figures`, which has room for SIM_FIGURES. */
void sim_list_figures(const struct uroce_experiment *experiment,
		      const struct uroce_experiment_results *results, struct sim_figure *figures);
void sim_add_figures(json_t *object, const struct sim_figure *figures);

/* These return the exit status. The first takes the errnos of writing the files. */
int sim_conclude(const struct sim_output *output, int csv_error, int plot_error, bool verified);
int sim_compare(const struct sim_output *output, const struct sim_trial *trials, size_t count);
int sim_report(const struct sim_output *output, const struct uroce_experiment *experiment,
	       const struct uroce_experiment_results *results);
int sim_report_sweep(const struct sim_output *output, const struct sweep *sweep);

void sim_list_settings(bool json);

#endif
