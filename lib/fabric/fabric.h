/* SPDX-License-Identifier: BSD-3-Clause */

/* What the two kinds of fabric, and the libraries on them, share. */

#ifndef UROCE_FABRIC_FABRIC_H
#define UROCE_FABRIC_FABRIC_H

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "uroce_fabric.h"
#include "verbs/qp_setup.h"

/* The formats on the wire are these processors' own structures. */
#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "the batch server needs a little-endian processor"
#endif

/* Takes over the context if `ops` can close it, even on failure. */
struct uroce_fabric *uroce_fabric_create(const struct uroce_fabric_ops *ops,
					 struct ibv_context *context, uint8_t port);

/* After a verb has failed with `error`: gives it a reason, which libibverbs does not. */
int uroce_fabric_fail(const struct uroce_fabric *fabric, int error, const char *doing);

/* The attributes that take a QP into INIT, RTR or RTS. */
int uroce_fabric_step_mask(const struct ibv_qp *qp, enum ibv_qp_state state);

struct rdma_cm_event;

/* The result of a look-up, from its last event: ESTABLISHED or UNREACHABLE. */
int uroce_fabric_lookup_result(const struct rdma_cm_event *event,
			       struct uroce_service_route *route);

/* Ordinary zeroed pages, large ones if the system has them. NULL, with a reason. */
void *uroce_map_anonymous(size_t size);

uint64_t uroce_random64(void);

#endif
