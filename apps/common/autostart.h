/* SPDX-License-Identifier: BSD-3-Clause */

/* Keeping a daemon up for a command, and starting a private one if there is none. */

#ifndef UROCE_COMMON_AUTOSTART_H
#define UROCE_COMMON_AUTOSTART_H

/* As uroce_ipc_open_lease(): a descriptor, or -1 with a reason. */
int autostart_attach(double loss, int pcap_fd);

#endif
