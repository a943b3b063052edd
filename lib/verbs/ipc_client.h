/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The client's end of the daemon's socket. The calls that return a descriptor fail with -1 and a
 * reason. ENODEV then means that no daemon is up, and that the caller may start one.
 */

#ifndef UROCE_VERBS_IPC_CLIENT_H
#define UROCE_VERBS_IPC_CLIENT_H

#include "verbs/ipc.h"

/* Finds the daemon and makes the handshake, with descriptors in both directions. */
int uroce_ipc_connect(struct uroce_handshake *handshake, const struct uroce_fds *given,
		      struct uroce_fds *received);

/*
 * Takes a hold. While its descriptor is open the daemon stays up, loses that share of its frames
 * and, unless `pcap_fd` is -1, captures them into that file.
 */
int uroce_ipc_open_hold(double loss, int pcap_fd);

/* Connects to the daemon's monitor. */
int uroce_ipc_open_monitor(void);

/* Learns the GUID of the daemon's device, and keeps nothing open. Returns 0 or an errno. */
int uroce_ipc_query_guid(__be64 *guid);

#endif
