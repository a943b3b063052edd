/* SPDX-License-Identifier: BSD-3-Clause */

/* The steps with the system's librdmacm that look-ups and connections share. See system_cm.c. */

#ifndef UROCE_FABRIC_SYSTEM_H
#define UROCE_FABRIC_SYSTEM_H

#include "fabric/fabric.h"

struct rdma_cm_id;
struct rdma_conn_param;

bool uroce_system_is_on_port(const struct uroce_fabric *fabric, const struct rdma_cm_id *id);

/* These return 0, or an errno with a reason. */
int uroce_system_listen(const struct uroce_fabric *fabric, struct rdma_cm_id *id, uint16_t port);
int uroce_system_resolve(const struct uroce_fabric *fabric, struct rdma_cm_id *id,
			 const char *address, uint16_t port);

/*
 * Takes the step that follows ADDR_RESOLVED or ROUTE_RESOLVED, and returns EAGAIN; the second
 * connects with `param`. Any other event is a failure, which it returns as an errno with a reason.
 */
int uroce_system_advance(const struct uroce_fabric *fabric, const struct rdma_cm_event *event,
			 struct rdma_conn_param *param);

#endif
