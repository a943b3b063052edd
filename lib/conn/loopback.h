/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A connection to the fabric's own memory, over an RC QP that is connected to itself. A program
 * needs one to change a word on which peers do atomics, unless the device has IBV_ATOMIC_GLOB.
 *
 * The QP is made when an operation first needs it, and made again after it has failed.
 */

#ifndef UROCE_CONN_LOOPBACK_H
#define UROCE_CONN_LOOPBACK_H

#include "conn/conn.h"

struct conn_loopback {
	struct conn conn;
	struct conn_group group;
	struct conn_qp *qp; /* NULL while there is none */
	struct ibv_ah_attr ah_attr;
	uint32_t silence_ms;
	uint64_t tick_ns;
};

/*
 * `ah_attr` leads to one of the device's own addresses. The QP goes on retrying for `silence_ms`.
 * Returns NULL on failure, with errno and a reason.
 */
struct conn_loopback *uroce_conn_loopback_create(struct uroce_fabric *fabric,
						 const struct ibv_ah_attr *ah_attr,
						 uint32_t max_ops, uint32_t silence_ms);
/* Outstanding operations complete with ECANCELED. This blocks until the QP has flushed them. */
void uroce_conn_loopback_destroy(struct conn_loopback *loopback);
/* Completes operations, and posts those that have been started. Returns 0 if it was idle. */
unsigned int uroce_conn_loopback_poll(struct conn_loopback *loopback);

#endif
