/* SPDX-License-Identifier: BSD-3-Clause */

/* Keeping a daemon up for a command, and starting a private one if there is none. */

#ifndef UROCE_LEASE_H
#define UROCE_LEASE_H

/* As uroce_ipc_open_lease(): a descriptor, or -1 with a reason. */
int lease_take(double loss, int pcap_fd);

#endif
