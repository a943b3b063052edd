/* SPDX-License-Identifier: BSD-3-Clause */

/* The three forms that 'uroce analyze' gives its results in. */

#ifndef UROCE_ANALYZE_H
#define UROCE_ANALYZE_H

#include "analyze/findings.h"
#include "common/cli.h"

#define ANALYZE_MAX_WARNINGS 6

struct analyze_report {
	struct cli_line name; /* of the file */
	const struct uroce_analysis *analysis;
	bool all_flows;
	unsigned int finding_count, warning_count;
	struct uroce_finding findings[UROCE_MAX_FINDINGS];
	struct cli_line warnings[ANALYZE_MAX_WARNINGS];
};

/*
 * The rate of payload, without retransmissions, from the flow's first packet to its last. NaN if no
 * time passed between them.
 */
double analyze_goodput_gbps(const struct uroce_flow *flow);
const char *analyze_service_name(const struct uroce_flow *flow);
const char *analyze_outcome_name(enum uroce_outcome outcome);
/*
 * Sorts the flows: those in the worst trouble first, then the busiest. The array ends with NULL,
 * and the caller frees it.
 */
const struct uroce_flow **analyze_rank(const struct uroce_analysis *analysis);

void analyze_print_table(const struct analyze_report *report);
void analyze_print_json(const struct analyze_report *report);

/*
 * The first makes the analysis keep a bounded sample of packets. The second draws it, and returns 0
 * or an errno.
 */
void analyze_chart_begin(struct uroce_analysis *analysis);
int analyze_chart_write(const struct analyze_report *report, const char *path);

#endif /* UROCE_ANALYZE_H */
