/* SPDX-License-Identifier: BSD-3-Clause */

#include "core/lane.h"

void
uroce_core_lane_init(struct uroce_core_lane *lane, uint32_t port_mtu)
{
	uroce_sched_init(&lane->sched);
	STAILQ_INIT(&lane->unpublished);
	lane->port_mtu = port_mtu;
}

void
uroce_core_context_init(struct uroce_core_context *context, struct uroce_core_lane *lane,
			struct uroce_mem *mem)
{
	*context = (struct uroce_core_context){.lane = lane, .mem = mem};
	TAILQ_INIT(&context->sched_group.requesters);
}

void
uroce_raise_event(struct uroce_core_context *context, struct uroce_event_handler *handler,
		  enum ibv_event_type type, uint32_t cookie)
{
	if (!handler->post(handler, &(struct uroce_event){type, cookie}))
		context->lane->counters.lost_events++;
}
