/* SPDX-License-Identifier: BSD-3-Clause */

#include "queue/event.h"

#include <stdlib.h>

bool
uroce_event_list_reserve(struct uroce_event_list *list, uint32_t count)
{
	uint32_t capacity = uroce_round_up_pow2(count);
	struct uroce_event *events;

	if (count <= list->capacity)
		return true;
	events = malloc(capacity * sizeof(*events));
	if (events == NULL)
		return false;
	for (uint32_t i = 0; i < list->count; i++)
		events[i] = *uroce_event_at(list, i);
	free(list->events);
	*list = (struct uroce_event_list){events, 0, list->count, capacity};
	return true;
}

void
uroce_event_list_free(struct uroce_event_list *list)
{
	free(list->events);
	*list = (struct uroce_event_list){0};
}
