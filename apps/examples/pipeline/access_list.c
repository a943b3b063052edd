/* SPDX-License-Identifier: BSD-3-Clause */

/* Lets in only the frames from a few networks. The first rule that matches decides. */
#include <uroce_pipeline.h>

enum {
	ALLOWED,
	DENIED,
};

UROCE_COUNTER_NAMES("allowed", "denied");

static inline int
is_in(uint32_t address, uint32_t network, int prefix)
{
	return (address ^ network) >> (32 - prefix) == 0;
}

static inline int
is_allowed(uint32_t source)
{
	if (is_in(source, UROCE_IPV4(198, 18, 0, 3), 32))
		return 0;
	return is_in(source, UROCE_IPV4(198, 18, 0, 0), 15) ||
	       is_in(source, UROCE_IPV4(192, 0, 2, 0), 24);
}

static UROCE_PIPELINE int
access_list(struct uroce_pipeline_frame *frame)
{
	if (frame->is_egress)
		return UROCE_PIPELINE_PASS;
	if (!is_allowed(frame->source_ipv4)) {
		frame->counters[DENIED]++;
		return UROCE_PIPELINE_DROP;
	}
	frame->counters[ALLOWED]++;
	return UROCE_PIPELINE_PASS;
}
