/* SPDX-License-Identifier: BSD-3-Clause */

/* A context whose device is in the daemon. */

#ifndef UROCE_VERBS_IPC_CLIENT_H
#define UROCE_VERBS_IPC_CLIENT_H

#include <infiniband/verbs.h>
#include <stdbool.h>

#include "verbs/ipc.h"

/* Returns the socket, or -1 with a reason: ENODEV if no daemon is up, and one may be started. */
int uroce_ipc_connect(struct uroce_handshake *handshake, const struct uroce_fds *given,
		      struct uroce_fds *received);

/*
 * Keeps the daemon up while the returned descriptor is open, with that loss on its port and, unless
 * `pcap_fd` is -1, a capture into that file. Returns -1, with a reason; ENODEV if none is up.
 */
int uroce_ipc_open_lease(double loss, int pcap_fd);

/* A connection to the daemon's monitor; or -1, as above. */
int uroce_ipc_open_monitor(void);

/* Why one of the context's QPs is in the error state; empty if it is not. */
void uroce_remote_explain_qp(struct ibv_context *context, uint32_t qpn,
			     char reason[UROCE_REASON_SIZE]);

/* As uroce_open_device(), for a context that will only be asked about the port. */
struct ibv_context *uroce_remote_open_to_query(void);

/* For a program that has found a CQ empty. False once the daemon has gone. */
bool uroce_remote_idle(struct ibv_context *context);

#endif
