/* SPDX-License-Identifier: BSD-3-Clause */

/* A program's objects on a lane, and the commands that make and change them. */

#ifndef UROCE_DEVICE_CONTEXT_H
#define UROCE_DEVICE_CONTEXT_H

#include <errno.h>
#include <stdlib.h>

#include "device/event_queue.h"
#include "device/vf.h"

struct uroce_context {
	struct uroce_ring doorbells;
	LIST_ENTRY(uroce_context) link;
	struct uroce_core_context core;
	struct uroce_lane *lane;
	const struct uroce_vf *vf; /* or NULL */
	bool link_up;		   /* as its program has been told */
	struct uroce_table pds;
	struct uroce_table xrcds;
	struct uroce_table cqs;
	struct uroce_table channels;
	LIST_HEAD(, uroce_device_qp) qps;
	LIST_HEAD(, uroce_xrc_holder) xrc_holders;
	uint32_t qp_count;
	uint32_t shared_xrcd_count;
	bool has_moderated; /* one of its CQs */
	uint32_t postponed_count;
	struct uroce_postponed postponed; /* frames that came while it was suspended */
	struct uroce_event_queue async;
	struct uroce_cm_owner connections;
	struct uroce_block *doorbell_block;
	struct uroce_arenas arenas;
};

/* The device's part of a QP. It follows the transport's part, in one allocation. */
struct uroce_device_qp {
	struct uroce_core_qp *core;
	LIST_ENTRY(uroce_device_qp) link;
	struct uroce_block *sq_block, *rq_block;
	struct uroce_context *owner; /* whose list it is in */
	/* For a receiving XRC QP: see xrc.c. */
	LIST_HEAD(, uroce_xrc_holder) holders;
};

static inline const struct uroce_qp_ops *
uroce_ops_of(const struct uroce_core_qp *qp)
{
	return UROCE_CONTAINER_OF(qp->lane, struct uroce_lane, core)->qp_ops;
}

static inline struct uroce_device_qp *
uroce_device_qp_of(struct uroce_core_qp *qp)
{
	return (void *)((char *)qp + *uroce_ops_of(qp)->size);
}

struct uroce_device_srq {
	struct uroce_srq srq;
	struct uroce_block *block;
	uint32_t xrcd; /* the handle of its domain; or 0 */
};

struct uroce_device_cq {
	struct uroce_cq cq;
	struct uroce_block *block;
	struct uroce_device_channel *channel;
};

/* A completion channel, or an event channel of the connection manager. */
struct uroce_device_channel {
	struct uroce_object object;
	struct uroce_event_queue events;
	bool has_connections; /* now or earlier, so only the connection manager posts to it */
};

/* Returns 0, or an errno with its reason and nothing changed. */
typedef int uroce_command_fn(struct uroce_context *context, const struct uroce_command *command,
			     struct uroce_reply *reply);

uroce_command_fn uroce_cmd_destroy, uroce_cmd_create_pd, uroce_cmd_create_xrcd, uroce_cmd_open_qp;
uroce_command_fn uroce_cmd_register, uroce_cmd_reregister, uroce_cmd_create_mw;
uroce_command_fn uroce_cmd_translate, uroce_cmd_modify_cq;
uroce_command_fn uroce_cmd_query_port, uroce_cmd_create_ah;
uroce_command_fn uroce_cmd_create_channel, uroce_cmd_create_cq, uroce_cmd_resize_cq;
uroce_command_fn uroce_cmd_create_srq, uroce_cmd_modify_srq, uroce_cmd_query_srq;
uroce_command_fn uroce_cmd_create_qp, uroce_cmd_modify_qp, uroce_cmd_query_qp, uroce_cmd_explain_qp;
uroce_command_fn uroce_cmd_attach, uroce_cmd_detach, uroce_cmd_fetch_events;

/* Each releases what one kind of object holds. The caller then frees the object itself. */
typedef void uroce_release_fn(struct uroce_context *context, void *object);

uroce_release_fn uroce_release_qp, uroce_release_srq, uroce_release_cq, uroce_release_channel;
uroce_release_fn uroce_release_ah, uroce_release_key, uroce_release_xrcd;

/* The context's own object of that kind and handle. If it has none: NULL, with a reason. */
void *uroce_object_find(struct uroce_context *context, enum uroce_kind kind, uint32_t handle);

/* Makes a zeroed object, and adds it to its table. On failure: NULL, with a reason. */
void *uroce_object_create(struct uroce_context *context, enum uroce_kind kind, size_t size);

/* Also undoes a creation that failed half way. */
void uroce_object_destroy(struct uroce_context *context, enum uroce_kind kind, void *object);
/* The context's QPs must have been destroyed already. */
void uroce_objects_destroy_all(struct uroce_context *context);

/* Counts one user more or less of the object that `handle` names; 0 names none. */
void uroce_object_use(struct uroce_context *context, enum uroce_kind kind, uint32_t handle,
		      int change);

/* Makes the ring of `rq`, and raises the two sizes to what it holds. NULL on failure. */
struct uroce_block *uroce_rq_alloc_ring(struct uroce_context *context, struct uroce_rq *rq,
					uint32_t *max_wr, uint32_t *max_sge,
					struct uroce_ring_place *place);

/* In network order. */
uint64_t uroce_device_guid(const struct uroce_device_conf *conf);
/* Raises an event if the context's link has come up or gone down. */
void uroce_context_follow_link(struct uroce_context *context);
/*
 * The index of the table's first GID with the framing and VLAN of `address`, or -1. With `exactly`,
 * the GID must be equal too.
 */
int uroce_route_find_address(const struct uroce_address *table, uint32_t count,
			     const struct uroce_address *address, bool exactly);
/* On InfiniBand: whether the packet's P_Key matches the QP's entry in the port's table. */
bool uroce_qp_is_in_partition(const struct uroce_core_qp *qp, const struct uroce_packet *pkt);
/* Whether the port answers for that IP address. */
bool uroce_route_is_own(const struct uroce_device_conf *conf, const union ibv_gid *gid);
/* uroce_route_resolve() for InfiniBand. `path_conf` has what the two networks share. */
int uroce_route_by_lid(const struct uroce_device_conf *conf, const struct ibv_ah_attr *attr,
		       struct uroce_path_conf *path_conf, struct uroce_path *path);
/* The path for an address vector of one of the context's commands. */
int uroce_route_of_command(struct uroce_context *context, const struct ibv_ah_attr *attr,
			   struct uroce_path *path);
/*
 * Whether a datagram is for one of the VF's addresses, or for a group on one of its networks. With
 * no VF, the port's own addresses count.
 */
bool uroce_route_accepts(const struct uroce_lane *lane, const struct uroce_vf *vf,
			 const struct uroce_packet *pkt);

void uroce_gsi_input(struct uroce_lane *lane, const struct uroce_packet *pkt);

void uroce_groups_input(struct uroce_lane *lane, const struct uroce_packet *pkt);
void uroce_groups_leave_all(struct uroce_lane *lane, struct uroce_core_qp *qp);

/* Takes doorbells, up to the budget of one pass, and returns how many. */
unsigned int uroce_context_poll_doorbells(struct uroce_context *context);

/* As uroce_lane_receive(), for frames that are already counted and need wait for no others. */
void uroce_lane_input(struct uroce_lane *lane, const struct uroce_frame *frames,
		      unsigned int count);
/* Adds copies of the frames to the list. */
void uroce_lane_postpone(struct uroce_lane *lane, struct uroce_postponed *list,
			 const struct uroce_frame *frames, unsigned int count);
void uroce_context_postpone(struct uroce_context *context, const struct uroce_frame *frame);
/* Receives some of the lane's postponed frames, and returns the work done. */
unsigned int uroce_lane_receive_postponed(struct uroce_lane *lane);
void uroce_lane_drop_postponed(struct uroce_lane *lane);

static inline struct uroce_core_qp *
uroce_lane_find_qp(const struct uroce_lane *lane, uint32_t qpn)
{
	struct uroce_core_qp *qp = uroce_table_find(&lane->qps, qpn >> lane->lane_bits);

	return qp != NULL && qp->qpn == qpn ? qp : NULL;
}

static inline struct uroce_context *
uroce_context_of_qp(const struct uroce_core_qp *qp)
{
	return UROCE_CONTAINER_OF(qp->context, struct uroce_context, core);
}

static inline int
uroce_check_limit(const char *name, uint32_t value, uint32_t limit)
{
	return value <= limit
		       ? 0
		       : uroce_fail(EINVAL, "%s is %u, above the limit of %u", name, value, limit);
}

#endif
