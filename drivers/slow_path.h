/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * All that a port on a real network does besides RoCE: it answers for the addresses that the kernel
 * does not have, joins the wire to a tap, and has a thread that watches the link.
 */

#ifndef UROCE_DRIVERS_SLOW_PATH_H
#define UROCE_DRIVERS_SLOW_PATH_H

#include "drivers/port.h"

#define UROCE_SLOW_RING 256

/* No lcore polls yet. Fails with EADDRINUSE if another host has one of the addresses. */
int uroce_slow_path_open(struct uroce_port *port, const char *gateways);
/* Also after a failure to open, or with no attempt. */
void uroce_slow_path_close(struct uroce_port *port);

/* Both lock, and any thread may call them. The first frees the frame. */
void uroce_slow_path_input(struct uroce_port *port, struct rte_mbuf *mbuf);
int uroce_slow_path_resolve(struct uroce_port *port, const struct uroce_address *source,
			    const union ibv_gid *dest, uint8_t mac[UROCE_MAC_LEN]);

#endif
