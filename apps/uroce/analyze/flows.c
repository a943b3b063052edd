/* SPDX-License-Identifier: BSD-3-Clause */

#include <math.h>

#include "uroce/analyze/analyze.h"
#include "wire/opcode.h"

double
analyze_goodput_gbps(const struct uroce_flow *flow)
{
	return flow->last_ns > flow->first_ns
		       ? (double)flow->bytes * 8 / (double)(flow->last_ns - flow->first_ns)
		       : NAN;
}

const char *
analyze_service_name(const struct uroce_flow *flow)
{
	switch (flow->service) {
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
trouble_of(const struct uroce_flow *flow)
{
	const uint64_t *counters = flow->counters;
	uint64_t own = counters[UROCE_COUNT_LOST] + counters[UROCE_COUNT_RETRANSMIT] +
		       counters[UROCE_COUNT_REORDERED] + counters[UROCE_COUNT_BAD_ICRC];

	return flow->partner == NULL ? own
				     : own + flow->partner->counters[UROCE_COUNT_NAK] +
					       flow->partner->counters[UROCE_COUNT_RNR];
}

static int
by_interest(const void *left, const void *right)
{
	const struct uroce_flow *a = *(const struct uroce_flow *const *)left,
				*b = *(const struct uroce_flow *const *)right;

	if (trouble_of(a) != trouble_of(b))
		return trouble_of(a) < trouble_of(b) ? 1 : -1;
	if (a->bytes != b->bytes)
		return a->bytes < b->bytes ? 1 : -1;
	return a->index < b->index ? -1 : 1;
}

const struct uroce_flow **
analyze_rank(const struct uroce_analysis *analysis)
{
	const struct uroce_flow **ranked = calloc(analysis->flow_count + 1,
						  sizeof(const struct uroce_flow *)),
				*flow;

	if (ranked == NULL)
		exit(cli_failure("out of memory"));
	STAILQ_FOREACH(flow, &analysis->flows, link)
		ranked[flow->index] = flow;
	qsort(ranked, analysis->flow_count, sizeof(const struct uroce_flow *), by_interest);
	return ranked;
}
