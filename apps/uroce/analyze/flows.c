/* SPDX-License-Identifier: BSD-3-Clause */

#include <math.h>

#include "uroce/analyze/analyze.h"
#include "wire/opcode.h"

double
analyze_goodput_gbps(const struct uroce_trace *trace)
{
	return trace->last_ns > trace->first_ns
		       ? (double)trace->bytes * 8 / (double)(trace->last_ns - trace->first_ns)
		       : NAN;
}

const char *
analyze_service_name(const struct uroce_trace *trace)
{
	switch (trace->service) {
	case UROCE_RC:
		return "RC";
	case UROCE_UC:
		return "UC";
	case UROCE_UD:
		return "UD";
	case UROCE_XRC:
		return "XRC";
	default:
		return "CNP";
	}
}

const char *
analyze_outcome_name(enum uroce_outcome outcome)
{
	static const char *const names[] = {"unanswered", "accepted", "established", "rejected",
					    "disconnected"};

	return names[outcome];
}

static uint64_t
trouble_of(const struct uroce_trace *trace)
{
	const uint64_t *tallies = trace->tallies;
	uint64_t own = tallies[UROCE_TALLY_LOST] + tallies[UROCE_TALLY_RETRANSMIT] +
		       tallies[UROCE_TALLY_REORDERED] + tallies[UROCE_TALLY_BAD_ICRC];

	return trace->partner == NULL ? own
				      : own + trace->partner->tallies[UROCE_TALLY_NAK] +
						trace->partner->tallies[UROCE_TALLY_RNR];
}

static int
by_interest(const void *left, const void *right)
{
	const struct uroce_trace *a = *(const struct uroce_trace *const *)left,
				 *b = *(const struct uroce_trace *const *)right;

	if (trouble_of(a) != trouble_of(b))
		return trouble_of(a) < trouble_of(b) ? 1 : -1;
	if (a->bytes != b->bytes)
		return a->bytes < b->bytes ? 1 : -1;
	return a->index < b->index ? -1 : 1;
}

const struct uroce_trace **
analyze_rank(const struct uroce_analysis *analysis)
{
	const struct uroce_trace **ranked = calloc(analysis->trace_count + 1,
						   sizeof(const struct uroce_trace *)),
				 *trace;

	if (ranked == NULL)
		exit(cli_failure("out of memory"));
	STAILQ_FOREACH(trace, &analysis->traces, link)
		ranked[trace->index] = trace;
	qsort(ranked, analysis->trace_count, sizeof(const struct uroce_trace *), by_interest);
	return ranked;
}
