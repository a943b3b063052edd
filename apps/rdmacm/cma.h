/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * librdmacm on the daemon. The exchanges run there; here are addresses, events, and the QP
 * transitions that go with each step.
 */

#ifndef UROCE_APPS_RDMACM_CMA_H
#define UROCE_APPS_RDMACM_CMA_H

#include <rdma/rdma_cma.h>
#include <sys/queue.h>

#include "verbs/cancel.h"
#include "verbs/descriptor.h"
#include "verbs/objects.h"

/* Guards the device, the table of ids, and what each channel has. It is taken after any queue's. */
extern pthread_mutex_t cma_lock;

LIST_HEAD(cma_id_list, cma_id);

struct cma_channel {
	struct rdma_event_channel cm;
	struct uroce_descriptor set;	/* the epoll set; none for a synchronous id */
	struct ibv_comp_channel *queue; /* NULL while there is no daemon */
	struct ibv_comp_channel *lost;	/* that of a daemon that has gone; or NULL */
	struct cma_id_list ids;
	struct cma_id_list untold; /* of their device's removal */
	pid_t pid;
	_Atomic unsigned int holders;
	bool destroyed;
};

#define CMA_CHANNEL(channel) ((struct cma_channel *)(channel))

struct cma_group {
	LIST_ENTRY(cma_group) link;
	union ibv_gid gid;
	void *context;
	bool announced;
	bool receives;
};

struct cma_id {
	struct rdma_cm_id cm;
	LIST_ENTRY(cma_id) link; /* in its channel, if `listed` */
	bool listed;
	uint32_t handle;
	struct ibv_context *device; /* even while it is bound to no address of it */
	unsigned int events_taken;  /* under the lock */
	bool synchronous;	    /* on a channel of its own, which the program does not see */
	bool bound;
	bool passive;
	bool has_peer;
	uint32_t bind_flags;		   /* enum uroce_cm_bind_flags */
	struct uroce_cm_address resolving; /* the destination, until it is resolved */

	struct uroce_cm_info route; /* with our own offer */
	struct uroce_cm_params peer;
	struct ibv_sa_path_rec path;
	LIST_HEAD(, cma_group) groups;

	/* A listener from rdma_create_ep() gives each request a QP like this. */
	struct ibv_qp_init_attr qp_attr;
	bool has_qp_attr;
};

#define CMA_ID(id) ((struct cma_id *)(id))

/* librdmacm's convention: 0, or -1 with errno set. */
int cma_result(int error);

/* The process's context on the present daemon, and its default PD. NULL, with errno set. */
struct ibv_context *cma_device(void);
struct ibv_pd *cma_default_pd(void);

struct rdma_event_channel *cma_channel_create(bool synchronous);
/* The channel's queue on that device, which is made if need be. NULL, with a reason. */
struct ibv_comp_channel *cma_channel_queue(struct rdma_event_channel *channel,
					   struct ibv_context *device);

/* The `arg` that cma_channel_take() gives to its `accept`. */
struct cma_taking {
	struct ibv_context *device;
	void *arg;
};

/*
 * As uroce_events_take(), but in place of an event it may give an id whose device has gone. A wait
 * on a channel that is destroyed ends only by a signal.
 */
int cma_channel_take(struct rdma_event_channel *channel, uroce_event_fn *accept, void *arg,
		     struct cma_id **removed);

/* These three are called under the lock. */
void cma_unlist_id(struct cma_id *id);
void cma_orphan_ids(struct cma_id_list *list);
void cma_forget_waiters(void); /* in a child of fork() */

/* `reply` may be NULL. Returns 0 or an errno. */
int cma_call(struct cma_id *id, enum uroce_cm_action action, uint32_t value,
	     struct uroce_reply *reply);

/* A new id for the request `handle` to `listener`, on the listener's channel. */
struct cma_id *cma_adopt(struct cma_id *listener, uint32_t handle);
/* The id of that handle, counted as having one more event out; or NULL. */
struct cma_id *cma_hold(struct ibv_context *device, uint32_t handle);
void cma_release(struct cma_id *id);

/* Has a synchronous id wait for its next event, and returns that event's failure as an errno. */
int cma_complete(struct cma_id *id);

/* Sets the id's public addresses and device from its route. */
void cma_publish_route(struct cma_id *id);
/* Acts on the outcome of rdma_resolve_addr(): 0, or a negative errno. */
void cma_finish_resolving(struct cma_id *id, int status);
bool cma_is_resolved(struct cma_id *id);
int cma_parse_address(const struct sockaddr *address, struct uroce_cm_address *end);
struct ibv_ah_attr cma_way_to(const struct cma_id *id, const union ibv_gid *gid);

/* Takes the id's QP, if it has one, on to that state. */
int cma_advance_qp(struct cma_id *id, enum ibv_qp_state state);
void cma_fail_qp(struct cma_id *id);

/* Fills in the event for the oldest join that has had none. */
void cma_announce_group(struct cma_id *id, struct rdma_cm_event *event);

#endif
