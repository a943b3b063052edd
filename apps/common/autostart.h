/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Attaches a command to the daemon, and first starts a private daemon if none is up. The new daemon
 * reports on a readiness pipe whether it has started.
 */

#ifndef UROCE_COMMON_AUTOSTART_H
#define UROCE_COMMON_AUTOSTART_H

/*
 * Returns a connection that keeps the daemon up for as long as it is open, or -1 with a reason.
 * While it is open, the daemon loses a share `loss` of its packets, and captures them to `pcap_fd`
 * unless that is -1.
 */
int autostart_attach(double loss, int pcap_fd);

/* The daemon calls this before it opens any descriptor, to take over the readiness pipe. */
void autostart_claim_pipe(void);

/*
 * Reports 0 once programs can attach, or else the errno that the start has failed with. It does
 * nothing the second time, or in a daemon that autostart_attach() has not started.
 */
void autostart_report(int error);

#endif
