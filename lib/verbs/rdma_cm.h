/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * What rdma_cm(7) adds to the ids of cma.h: event channels that outlive their device, events that
 * any thread may take and must acknowledge, synchronous ids, and endpoints.
 *
 * Each uroce_rdma_NAME() is rdma_NAME(3), but returns 0, or an errno with a reason. A `pd` that
 * comes first is the process's default PD, and its context is the device to use.
 */

#ifndef UROCE_VERBS_RDMA_CM_H
#define UROCE_VERBS_RDMA_CM_H

#include "verbs/cma.h"

/* NULL, with a reason. */
struct rdma_event_channel *uroce_rdma_create_event_channel(struct ibv_context *context);
void uroce_rdma_destroy_event_channel(struct rdma_event_channel *channel);

int uroce_rdma_create_id(struct ibv_pd *pd, struct rdma_event_channel *channel,
			 struct rdma_cm_id **id, void *context, enum rdma_port_space port_space);
void uroce_rdma_destroy_id(struct rdma_cm_id *id);
int uroce_rdma_migrate_id(struct rdma_cm_id *id, struct rdma_event_channel *channel);

/*
 * The wait is a cancellation point. If the channel is destroyed meanwhile, only a signal ends it.
 */
int uroce_rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event);
void uroce_rdma_ack_cm_event(struct rdma_cm_event *event);

/*
 * Finishes a step of cma.h that has returned `error`, and that raises an event. If it succeeded and
 * the id is synchronous, this waits for the event, and returns its failure as an errno.
 */
int uroce_rdma_complete(struct rdma_cm_id *id, int error);
/* These two steps do not always raise an event. */
int uroce_rdma_accept(struct rdma_cm_id *id, const struct rdma_conn_param *param);
int uroce_rdma_disconnect(struct rdma_cm_id *id);

int uroce_rdma_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr *attr);
int uroce_rdma_create_qp_ex(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *attr);
void uroce_rdma_destroy_qp(struct rdma_cm_id *id);
int uroce_rdma_create_srq_ex(struct rdma_cm_id *id, struct ibv_srq_init_attr_ex *attr);
void uroce_rdma_destroy_srq(struct rdma_cm_id *id);

int uroce_rdma_create_ep(struct ibv_pd *pd, struct rdma_cm_id **id,
			 const struct rdma_addrinfo *info, struct ibv_pd *qp_pd,
			 struct ibv_qp_init_attr *attr);
void uroce_rdma_destroy_ep(struct rdma_cm_id *id);
int uroce_rdma_get_request(struct rdma_cm_id *listener, struct rdma_cm_id **id);

#endif
