/* SPDX-License-Identifier: BSD-3-Clause */

#include "core/lane.h"

void
uroce_core_lane_init(struct uroce_core_lane *lane, uint32_t port_mtu)
{
	uroce_qos_add_share(&lane->qos, 0, &lane->own_share);
	STAILQ_INIT(&lane->unpublished);
	lane->port_mtu = port_mtu;
}

void
uroce_core_context_init(struct uroce_core_context *context, struct uroce_core_lane *lane,
			struct uroce_share *share, struct uroce_mem *mem)
{
	*context = (struct uroce_core_context){.lane = lane, .mem = mem, .share = share};
	for (unsigned int tc = 0; tc < UROCE_CLASSES; tc++) {
		context->sched_groups[tc].sched = &share->scheds[tc];
		TAILQ_INIT(&context->sched_groups[tc].requesters);
	}
}

void
uroce_raise_event(struct uroce_core_context *context, struct uroce_event_handler *handler,
		  enum ibv_event_type type, uint32_t cookie)
{
	if (!handler->post(handler, &(struct uroce_event){type, cookie}))
		context->lane->counters.lost_events++;
}
