/* SPDX-License-Identifier: BSD-3-Clause */

/* What is wrong, in plain words. Each kind is found once, for all the flows that show it. */

#ifndef UROCE_ANALYZE_FINDINGS_H
#define UROCE_ANALYZE_FINDINGS_H

#include "analyze/analysis.h"

#define UROCE_MAX_FINDINGS 24

struct uroce_finding {
	const char *kind;
	bool is_problem; /* else a note */
	struct uroce_evidence evidence;
	char text[640];
	const char *remedy;
};

/* For a finished analysis. Returns how many there are: causes before symptoms, and notes last. */
unsigned int uroce_analysis_findings(const struct uroce_analysis *analysis,
				     struct uroce_finding findings[UROCE_MAX_FINDINGS]);

#endif
