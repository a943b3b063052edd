/* SPDX-License-Identifier: BSD-3-Clause */

/* What the two kinds of fabric (own.c and system.c) share with the services on top of them. */

#ifndef UROCE_FABRIC_FABRIC_H
#define UROCE_FABRIC_FABRIC_H

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "uroce_fabric.h"
#include "verbs/qp_setup.h"

/* The services send their structures as they are in memory. */
#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "the batch server needs a little-endian processor"
#endif

/* NULL, with a reason. If `ops` has close_device(), this takes the context over even then. */
struct uroce_fabric *uroce_fabric_create(const struct uroce_fabric_ops *ops,
					 struct ibv_context *context, uint8_t port);

/* Only a fabric on uroce's own verbs leaves its context open. */
static inline bool
fabric_is_own(const struct uroce_fabric *fabric)
{
	return fabric->ops->close_device == NULL;
}

/* There only RC exists, the connection manager connects it, and a WRITE completes unacknowledged.
 */
static inline bool
fabric_is_iwarp(const struct uroce_fabric *fabric)
{
	return fabric->context->device->transport_type == IBV_TRANSPORT_IWARP;
}

/* Gives the failure of a verb a reason, which libibverbs does not. Returns its errno. */
int uroce_fabric_fail(const struct uroce_fabric *fabric, int error, const char *doing);

/* Take a QP from RESET to INIT, and from there to RTS. They return 0, or an errno with a reason. */
int uroce_fabric_qp_to_init(const struct uroce_fabric *fabric, struct ibv_qp *qp);
int uroce_fabric_qp_to_rts(const struct uroce_fabric *fabric, struct ibv_qp *qp,
			   const struct uroce_qp_setup *setup);

struct rdma_cm_event;

/* The result of a look-up, from its last event: ESTABLISHED or UNREACHABLE. */
int uroce_fabric_lookup_result(const struct rdma_cm_event *event,
			       struct uroce_service_route *route);

/* Private zeroed pages, which are huge pages if the system has any. NULL, with a reason. */
void *uroce_map_anonymous(size_t size);

uint64_t uroce_random64(void);

#endif
