/* SPDX-License-Identifier: BSD-3-Clause */

/* A context whose device is in the daemon. */

#ifndef UROCE_VERBS_REMOTE_H
#define UROCE_VERBS_REMOTE_H

#include <infiniband/verbs.h>
#include <stdbool.h>

/*
 * Keeps the daemon up while the returned descriptor is open, with that loss on its port and, unless
 * `pcap_fd` is -1, a capture into that file. Returns -1, with a reason; ENODEV if none is up.
 */
int uroce_remote_lease(double loss, int pcap_fd);

/* Whether a parent opened the context, whose rings a child must then leave alone. */
bool uroce_remote_is_inherited(struct ibv_context *context);

/* For a program that has found a CQ empty. False once the daemon has gone. */
bool uroce_remote_idle(struct ibv_context *context);

#endif
