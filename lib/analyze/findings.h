/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Findings say in plain words what is wrong, and what to do about it. Each kind of finding appears
 * once, and covers all the flows that show it.
 */

#ifndef UROCE_ANALYZE_FINDINGS_H
#define UROCE_ANALYZE_FINDINGS_H

#include "analyze/analysis.h"

#define UROCE_MAX_FINDINGS 24

struct uroce_finding {
	const char *kind;
	bool is_problem; /* false for a note */
	struct uroce_evidence evidence;
	char text[640];
	const char *remedy;
};

/*
 * Fills in the findings of a finished analysis, and returns how many there are. Causes come before
 * their symptoms, and notes come last.
 */
unsigned int uroce_analysis_findings(const struct uroce_analysis *analysis,
				     struct uroce_finding findings[UROCE_MAX_FINDINGS]);

#endif
