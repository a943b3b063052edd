/* SPDX-License-Identifier: BSD-3-Clause */

/* A scripted fault: loses the third packet that answers a READ, once. */
#include <uroce_pipeline.h>

/* The opcodes of RC's READ responses, from First to Only. */
#define READ_RESPONSE_FIRST 0x0d
#define READ_RESPONSE_ONLY 0x10

UROCE_COUNTER_NAMES("read_responses");

static UROCE_PIPELINE int
drop_third_read_response(struct uroce_pipeline_frame *frame)
{
	if (!frame->is_egress || frame->opcode < READ_RESPONSE_FIRST ||
	    frame->opcode > READ_RESPONSE_ONLY)
		return UROCE_PIPELINE_PASS;
	return ++frame->counters[0] == 3 ? UROCE_PIPELINE_DROP : UROCE_PIPELINE_PASS;
}
