/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The one client of the connection manager, named after Linux's CMA. The device exchanges the
 * messages (lib/cm). The client chooses addresses and connection parameters, interprets events,
 * and moves the QP at each step; on iWARP the device moves it. uroce_connect() and uroce_accept(),
 * the look-ups of lib/fabric and the drop-in librdmacm (rdma_cm.h) are all built on it.
 *
 * An id is its caller's memory, and is for one thread at a time. Its events arrive on a channel of
 * its context, and no call here waits for one. Each call is the rdma_NAME(3) of the same name, but
 * returns 0, or an errno with a reason.
 */

#ifndef UROCE_VERBS_CMA_H
#define UROCE_VERBS_CMA_H

#include <rdma/rdma_cma.h>
#include <sys/queue.h>

#include "verbs/objects.h"
#include "verbs/qp_setup.h"

struct uroce_cma_id {
	/*
	 * What a program sees. If `cm.qp` is set, accepting, rejection and the REP move that QP.
	 * Otherwise the caller moves its own, with uroce_cma_qp_setup().
	 */
	struct rdma_cm_id cm;
	/* Carries its commands. `cm.verbs` is set once it has an address, and may be another. */
	struct ibv_context *context;
	struct ibv_pd *default_pd; /* that of `context`, for librdmacm; or NULL */
	uint32_t handle;
	uint32_t bind_flags; /* enum uroce_cm_bind_flags */
	bool bound;
	/*
	 * Linux lets an id bind to a loopback address, and gives it no device. libfabric takes that
	 * as its cue to use the devices' addresses. Only a RoCE port that has the address differs.
	 */
	bool bound_to_no_device;
	bool passive;  /* it was made by a connection request */
	bool has_peer; /* `peer` is known */

	struct uroce_cm_address resolving; /* the destination, while it is being resolved */
	struct uroce_cm_info route;	   /* both addresses, and our own parameters */
	struct uroce_cm_params peer;	   /* the parameters of the REQ or REP that came */
	struct ibv_sa_path_rec path_rec;   /* for `cm.route` */
	LIST_HEAD(, uroce_cma_group) groups;
};

static inline struct uroce_cma_id *
uroce_cma_id(struct rdma_cm_id *id)
{
	return UROCE_CONTAINER_OF(id, struct uroce_cma_id, cm);
}

static inline bool
uroce_is_xrc(enum ibv_qp_type type)
{
	return type == IBV_QPT_XRC_SEND || type == IBV_QPT_XRC_RECV;
}

struct uroce_cma_event {
	struct rdma_cm_event cm;
	uint8_t private_data[UROCE_CM_MAX_PRIVATE]; /* `cm.param` points here */
};

/* cma.c: an id's life, and the steps of a connection. */

int uroce_cma_create_id(struct uroce_cma_id *id, struct ibv_comp_channel *channel,
			enum rdma_port_space port_space);
/*
 * Ends whatever the id was doing, tells its peer, and removes its unread events from `events`
 * unless that is NULL. Destroying a channel does the same for all of its ids.
 */
void uroce_cma_destroy_id(struct uroce_cma_id *id, struct uroce_user_events *events);
/* The same, for an id that has joined no group and of which only the handle was kept. */
void uroce_cma_destroy_handle(struct ibv_context *context, uint32_t handle,
			      struct uroce_user_events *events);
/* The id's unread events move with it. */
int uroce_cma_migrate_id(struct uroce_cma_id *id, struct ibv_comp_channel *from,
			 struct ibv_comp_channel *to);
int uroce_cma_set_option(struct uroce_cma_id *id, int level, int name, const void *value,
			 size_t len);

int uroce_cma_listen(struct uroce_cma_id *id, int backlog);
int uroce_cma_connect(struct uroce_cma_id *id, const struct rdma_conn_param *param);
int uroce_cma_accept(struct uroce_cma_id *id, const struct rdma_conn_param *param);
int uroce_cma_reject(struct uroce_cma_id *id, const void *private_data, uint8_t len);
int uroce_cma_reject_ece(struct uroce_cma_id *id, const void *private_data, uint8_t len);
int uroce_cma_set_local_ece(struct uroce_cma_id *id, const struct ibv_ece *ece);
int uroce_cma_get_remote_ece(const struct uroce_cma_id *id, struct ibv_ece *ece);
int uroce_cma_establish(struct uroce_cma_id *id);
int uroce_cma_notify(struct uroce_cma_id *id, enum ibv_event_type event);
int uroce_cma_disconnect(struct uroce_cma_id *id);

/* cma_route.c: addresses. */

int uroce_cma_parse_sockaddr(const struct sockaddr *sockaddr, struct uroce_cm_address *address);
void uroce_cma_write_sockaddr(struct sockaddr_storage *storage,
			      const struct uroce_cm_address *address);
int uroce_cma_bind_addr(struct uroce_cma_id *id, const struct sockaddr *local);
/* Binds to every address of both families. Port 0 asks for a free one. */
int uroce_cma_bind_port(struct uroce_cma_id *id, uint16_t port);
/* Fails if the id is bound to an address from which the device can neither listen nor connect. */
int uroce_cma_check_source(const struct uroce_cma_id *id);
int uroce_cma_resolve_addr(struct uroce_cma_id *id, const struct sockaddr *local,
			   const struct sockaddr *remote, int timeout_ms);
int uroce_cma_resolve_route(struct uroce_cma_id *id);
/*
 * In place of the three steps before uroce_cma_connect(), and with no event: takes a free port,
 * and a route to ADDRESS[,vlan=ID][,v1]. The connect then waits for the next hop itself.
 */
int uroce_cma_set_destination(struct uroce_cma_id *id, const char *address, uint16_t port);

/* cma_qp.c: the QP's attributes. */

/* What the connection has settled so far. EINVAL if that is not enough to reach `state`. */
int uroce_cma_qp_setup(const struct uroce_cma_id *id, enum ibv_qp_state state,
		       struct uroce_qp_setup *setup);
int uroce_cma_init_qp_attr(const struct uroce_cma_id *id, struct ibv_qp_attr *attr, int *mask);
/* Takes `cm.qp`, if there is one, on to that state. */
int uroce_cma_advance_qp(struct uroce_cma_id *id, enum ibv_qp_state state);

/* cma_event.c: what an event of the channel means. */

/*
 * For CONNECT_REQUEST: makes `id` the new id that the event's cookie names, on the listener's
 * channel. If that fails, the request has been rejected.
 */
int uroce_cma_take_request(struct uroce_cma_id *id, struct uroce_cma_id *listener,
			   const struct uroce_event *raw, struct uroce_cma_event *event);
/*
 * For any other event of `id`: acts on it, and describes it. If the device cannot be asked for the
 * details, this fails, and `event` has only its type and id.
 */
int uroce_cma_process_event(struct uroce_cma_id *id, const struct uroce_event *raw,
			    struct uroce_cma_event *event);

/* cma_multicast.c. */

int uroce_cma_join_multicast(struct uroce_cma_id *id, const struct rdma_cm_join_mc_attr_ex *attr,
			     void *context);
int uroce_cma_leave_multicast(struct uroce_cma_id *id, const struct sockaddr *address);

#endif
