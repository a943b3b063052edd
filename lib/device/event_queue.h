/* SPDX-License-Identifier: BSD-3-Clause */

/* The device's side of a queue of events: see queue/event.h. One thread at a time may use it. */

#ifndef UROCE_DEVICE_EVENT_QUEUE_H
#define UROCE_DEVICE_EVENT_QUEUE_H

#include "device/arena.h"

struct uroce_event_queue {
	struct uroce_event_handler handler;
	struct uroce_ring ring;
	struct uroce_event_list overflow;
	struct uroce_process *process;
	struct uroce_block *block; /* NULL while the queue is not open */
	int socket;
};

/* Gives the program's descriptor in `reply->fd`. Returns 0, or an errno with a reason. */
int uroce_event_queue_open(struct uroce_event_queue *queue, struct uroce_arenas *arenas,
			   struct uroce_ring_place *place, struct uroce_reply *reply);
/* The queue may also be zeroed and never opened. */
void uroce_event_queue_close(struct uroce_event_queue *queue, struct uroce_arenas *arenas);

/* Moves waiting events into the ring, as far as it has room. */
void uroce_event_queue_refill(struct uroce_event_queue *queue);

#endif
