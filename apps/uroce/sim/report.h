/* SPDX-License-Identifier: BSD-3-Clause */

/* What 'uroce sim' prints and writes. */

#ifndef UROCE_SIM_REPORT_H
#define UROCE_SIM_REPORT_H

#include "sim/experiment.h"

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

/* Both return the exit status. */
int sim_report(const struct sim_output *output, const struct uroce_experiment *experiment,
	       const struct uroce_experiment_results *results);
int sim_report_sweep(const struct sim_output *output, const struct sweep *sweep);

void sim_list_settings(bool json);

#endif
