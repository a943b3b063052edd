/* SPDX-License-Identifier: BSD-3-Clause */

/* What the files of the connection manager's client share. */

#ifndef UROCE_VERBS_CMA_PVT_H
#define UROCE_VERBS_CMA_PVT_H

#include "verbs/cma.h"

/* Clears `id`, and gives it the defaults and a starting PSN. The device knows nothing of this. */
int uroce_cma_init(struct uroce_cma_id *id, struct ibv_context *context,
		   enum rdma_port_space port_space);

/*
 * Has the device take a step, with the id's route and parameters. `info`, unless it is NULL, gets
 * the device's view of the id. Another thread may take the step's event at once and destroy the
 * id, so this does not touch the id once it has sent the command.
 */
int uroce_cma_call(const struct uroce_cma_id *id, enum uroce_cm_action action, uint32_t value,
		   struct uroce_cm_info *info);

/* Whether the id may be on any of several devices. */
static inline bool
uroce_cma_has_choice(const struct uroce_cma_id *id)
{
	return id->default_pd != NULL && uroce_user_context(id->context)->cm_pd_count > 1;
}

/* Sets `route.device` to the one that has that address, or else has the best route to it. */
void uroce_cma_choose_device(struct uroce_cma_id *id, const union ibv_gid *gid);
/* The source address of the kernel's route; zero if it has none. No packet is sent. */
union ibv_gid uroce_cma_kernels_source(const union ibv_gid *dest);

/* Brings the addresses, the device and the path that a program sees up to date with `route`. */
void uroce_cma_publish_route(struct uroce_cma_id *id);
/* Acts on the outcome of uroce_cma_resolve_addr(): 0, or a negative errno. */
void uroce_cma_finish_resolving(struct uroce_cma_id *id, int status);
bool uroce_cma_is_resolved(struct uroce_cma_id *id);
/* The address vector from the id's local address to `dest`. */
struct ibv_ah_attr uroce_cma_ah_attr(const struct uroce_cma_id *id, const union ibv_gid *dest);

/* Moves `cm.qp`, if there is one, to the error state. */
void uroce_cma_flush_qp(struct uroce_cma_id *id);

/* For MULTICAST_JOIN: attaches the QP for the oldest unreported join, and fills in the event. */
void uroce_cma_finish_join(struct uroce_cma_id *id, struct rdma_cm_event *event);
void uroce_cma_free_groups(struct uroce_cma_id *id);

#endif
