/* SPDX-License-Identifier: BSD-3-Clause */

/* A token bucket that may go one packet into debt. */
#include "cc/cc.h"

/*
 * The bucket holds the credit of SLACK_NS, or SLACK_BYTES if that is more. This makes up for a pass
 * that comes late, and is the longest burst that a QP sends after a pause.
 */
#define SLACK_NS (4 * UROCE_US)
#define SLACK_BYTES 8192

uint32_t
uroce_pacer_allowance(struct uroce_cc_flow *flow, const struct uroce_tuning *tuning,
		      uint64_t now_ns, uint64_t *wake_ns)
{
	float credit = flow->credit + flow->rate * (float)(now_ns - flow->credited_ns);
	uint64_t change_ns;

	flow->credit = UROCE_MIN(credit, UROCE_MAX(flow->rate * SLACK_NS, SLACK_BYTES));
	flow->credited_ns = now_ns;
	change_ns = uroce_flow_cc(flow)->on_time != NULL
			    ? uroce_flow_cc(flow)->on_time(flow, tuning, now_ns)
			    : UINT64_MAX;
	if (flow->rate == 0)
		return UINT32_MAX;
	if (flow->credit >= 0)
		return (uint32_t)flow->credit + 1;
	*wake_ns = UROCE_MIN(change_ns, now_ns + 1 + (uint64_t)(-flow->credit / flow->rate));
	return 0;
}

void
uroce_pacer_charge(struct uroce_cc_flow *flow, const struct uroce_tuning *tuning, uint32_t bytes)
{
	if (flow->rate == 0)
		return;
	flow->credit -= (float)bytes;
	if (uroce_flow_cc(flow)->on_sent != NULL)
		uroce_flow_cc(flow)->on_sent(flow, tuning, bytes);
}
