/* SPDX-License-Identifier: BSD-3-Clause */

/* What the files behind rdma_cm.h share. */

#ifndef UROCE_VERBS_RDMA_CM_PVT_H
#define UROCE_VERBS_RDMA_CM_PVT_H

#include "verbs/cancel.h"
#include "verbs/descriptor.h"
#include "verbs/rdma_cm.h"

/*
 * Guards the table of ids, their counts of events, and every channel. A thread that holds the lock
 * of an event queue may take this one, and never the other way round.
 */
extern pthread_mutex_t uroce_rdma_lock;
/* Signalled, under that lock, whenever an event is acknowledged. */
extern pthread_cond_t uroce_rdma_acknowledged;

LIST_HEAD(uroce_rdma_id_list, uroce_rdma_id);

/* An event channel. Its `queue` is the channel of one device, through which the events come. */
struct uroce_rdma_channel {
	struct rdma_event_channel cm;
	struct uroce_descriptor epoll;	     /* none for a synchronous id's channel */
	struct ibv_comp_channel *queue;	     /* NULL while there is no device */
	struct ibv_comp_channel *dead_queue; /* that of a device that has gone; or NULL */
	struct uroce_rdma_id_list ids;	     /* those on `queue` */
	struct uroce_rdma_id_list removed;   /* those that are owed a DEVICE_REMOVAL event */
	pid_t pid;
	_Atomic unsigned int refs; /* the program's, and one for each waiting thread */
	bool destroyed;
};

struct uroce_rdma_id {
	struct uroce_cma_id cma;
	LIST_ENTRY(uroce_rdma_id) link; /* in one of its channel's lists, if `listed` */
	bool listed;
	bool synchronous;     /* it has a channel of its own, which the program does not see */
	bool srq_has_recv_cq; /* the default one was made for an XRC SRQ, and not for the QP */
	unsigned int unacked_events;

	/* A listener from rdma_create_ep() gives each request a QP with these attributes. */
	bool has_qp_attr;
	struct ibv_qp_init_attr qp_attr;
};

static inline struct uroce_rdma_channel *
uroce_rdma_channel(struct rdma_event_channel *channel)
{
	return UROCE_CONTAINER_OF(channel, struct uroce_rdma_channel, cm);
}

static inline struct uroce_rdma_id *
uroce_rdma_id(struct rdma_cm_id *id)
{
	return UROCE_CONTAINER_OF(id, struct uroce_rdma_id, cma.cm);
}

/* Under the lock. */
static inline void
uroce_rdma_unlist_id(struct uroce_rdma_id *id)
{
	if (id->listed)
		LIST_REMOVE(id, link);
	id->listed = false;
}

/* NULL, with a reason, like the next. */
struct rdma_event_channel *uroce_rdma_create_channel(struct ibv_context *context, bool synchronous);
/* The channel's queue on that device. It is made now if the channel's last device was another. */
struct ibv_comp_channel *uroce_rdma_channel_queue(struct rdma_event_channel *channel,
						  struct ibv_context *context);

/*
 * What a thread has taken from a channel. It is the `arg` of uroce_rdma_channel_take()'s `accept`.
 */
struct uroce_rdma_event {
	struct uroce_cma_event cma;
	struct ibv_context *context; /* of the queue that it came from */
	/* The id that cannot be destroyed until it is acknowledged: for a request, the listener. */
	struct uroce_rdma_id *held;
};

/*
 * As uroce_events_take(). If the channel's device has gone, it makes `event` the DEVICE_REMOVAL of
 * one id, and fails with ENODEV once each has had its own.
 */
int uroce_rdma_channel_take(struct rdma_event_channel *channel, uroce_event_fn *accept,
			    struct uroce_rdma_event *event);

/* Finds an id, and counts one more unacknowledged event against it. NULL if it has gone. */
struct uroce_rdma_id *uroce_rdma_hold_id(struct ibv_context *context, uint32_t handle);
void uroce_rdma_release_id(struct uroce_rdma_id *id);
/* Makes the id of a connection request, and describes its event. False if it has been dropped. */
bool uroce_rdma_take_request(struct uroce_rdma_id *listener, const struct uroce_event *raw,
			     struct uroce_cma_event *event);

/* Acknowledges the event that a synchronous id has kept in `id->event`, if there is one. */
void uroce_rdma_ack_own_event(struct rdma_cm_id *id);

#endif
