/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The state of a lane and of a context that does not depend on the transport. A lane is the part of
 * the device that one thread runs.
 *
 * A lane works in batches, such as one burst of received frames. During a batch, QPs only queue
 * their copies and mark themselves dirty. The transport then commits the batch: it flushes the
 * copies, and only afterwards shows completions to programs.
 */

#ifndef UROCE_CORE_LANE_H
#define UROCE_CORE_LANE_H

#include <infiniband/verbs.h>
#include <sys/queue.h>

#include "base/counters.h"
#include "base/table.h"
#include "core/memory.h"
#include "core/qos.h"
#include "core/wheel.h"
#include "queue/event.h"

/* The QPs that the running batch has worked on. */
SLIST_HEAD(uroce_dirty_list, uroce_core_qp);

struct uroce_core_lane {
	uint64_t now_ns; /* set before each batch */
	struct uroce_dirty_list dirty;
	/* CQs with new entries, in the order to publish them. */
	STAILQ_HEAD(, uroce_cq) unpublished;
	LIST_HEAD(, uroce_cq) moderated; /* CQs that are holding an event back */
	void (*tell_holders)(struct uroce_core_qp *qp, enum ibv_event_type type);
	uint32_t port_mtu;
	/* A batch holds the QPs of only one context, so that the context can be suspended. */
	bool isolates_contexts;
	bool has_qos; /* it has classes or tenants */
	struct uroce_counters counters;
	union {
		struct uroce_share own_share; /* that of the contexts that are no tenant's */
		struct uroce_sched sched;     /* its first, and the only one without QoS */
	};
	/* Called for each QP that is about to enter the error state. May be NULL. */
	void (*on_failure)(void *owner, const struct uroce_core_qp *qp);
	void *owner;
	struct uroce_qos qos;
	struct uroce_wheel wheel; /* one timer for each QP that waits for its peer */
};

/* How many QPs are waiting for their peers. */
static inline uint32_t
uroce_lane_waiting_qps(const struct uroce_core_lane *lane)
{
	return lane->wheel.count;
}

/* Delivers events to a program. `post` returns false if it has no room for the event. */
struct uroce_event_handler {
	bool (*post)(struct uroce_event_handler *handler, const struct uroce_event *event);
};

struct uroce_core_context {
	struct uroce_core_lane *lane;
	struct uroce_mem *mem;
	struct uroce_event_handler *async;
	struct uroce_share *share;
	bool suspended;		 /* a copy is waiting for the program's memory */
	struct uroce_table keys; /* of struct uroce_region */
	struct uroce_table ahs;	 /* of the transport's address handles */
	struct uroce_table srqs; /* of struct uroce_srq */
	struct uroce_sched_group sched_groups[UROCE_CLASSES];
};

/* `lane` must be zeroed. */
void uroce_core_lane_init(struct uroce_core_lane *lane, uint32_t port_mtu);

void uroce_core_context_init(struct uroce_core_context *context, struct uroce_core_lane *lane,
			     struct uroce_share *share, struct uroce_mem *mem);

/* `cookie` is the program's number for the object. An event that finds no room is counted. */
void uroce_raise_event(struct uroce_core_context *context, struct uroce_event_handler *handler,
		       enum ibv_event_type type, uint32_t cookie);

#endif
