/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * librdmacm on the daemon. The exchanges run there; here are addresses, events, and the QP
 * transitions that go with each step.
 */

#ifndef UROCE_APPS_RDMACM_CMA_H
#define UROCE_APPS_RDMACM_CMA_H

#include <rdma/rdma_cma.h>
#include <sys/queue.h>

#include "verbs/objects.h"

struct cma_channel {
	struct rdma_event_channel cm;
	struct ibv_comp_channel *queue;
};

struct cma_group {
	LIST_ENTRY(cma_group) link;
	union ibv_gid gid;
	void *context;
	bool announced;
	bool receives;
};

struct cma_id {
	struct rdma_cm_id cm;
	uint32_t handle;
	struct ibv_context *device; /* even while it is bound to no address of it */
	unsigned int events_taken;  /* under the lock */
	bool synchronous;	    /* on a channel of its own, which the program does not see */
	bool bound;
	bool passive;
	bool has_peer;
	uint32_t binding; /* enum uroce_cm_binding */
	int status;	  /* of an event that was raised here */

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

/* The process's one context and its default PD. NULL, with errno set. */
struct ibv_context *cma_device(void);
struct ibv_pd *cma_default_pd(void);

/* `reply` may be NULL. Returns 0 or an errno. */
int cma_call(struct cma_id *id, enum uroce_cm_action action, uint32_t value,
	     struct uroce_reply *reply);

/* A new id for the request `handle` to `listener`, on the listener's channel. */
struct cma_id *cma_adopt(struct cma_id *listener, uint32_t handle);
/* The id of that handle, counted as having one more event out; or NULL. */
struct cma_id *cma_hold(uint32_t handle);
void cma_release(struct cma_id *id);

/* Has a synchronous id wait for its next event, and returns that event's failure as an errno. */
int cma_complete(struct cma_id *id);

/* Sets the id's public addresses and device from its route. */
void cma_publish_route(struct cma_id *id);
int cma_parse_address(const struct sockaddr *address, struct uroce_cm_end *end);
struct ibv_ah_attr cma_way_to(const struct cma_id *id, const union ibv_gid *gid);

/* Takes the id's QP, if it has one, on to that state. */
int cma_advance_qp(struct cma_id *id, enum ibv_qp_state state);
void cma_fail_qp(struct cma_id *id);

/* Fills in the event for the oldest join that has had none. */
void cma_announce_group(struct cma_id *id, struct rdma_cm_event *event);

#endif
