/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The slow path is all that a port on a real network does besides RoCE. It answers ARP, neighbour
 * discovery and ping for the addresses that the kernel does not have, and passes other traffic to
 * and from a tap. Its thread also watches the link.
 */

#ifndef UROCE_DRIVERS_SLOW_PATH_H
#define UROCE_DRIVERS_SLOW_PATH_H

#include "drivers/port.h"

#define UROCE_SLOW_RING 256

/*
 * Call it before any lcore polls. Fails with EADDRINUSE if another host has one of the addresses.
 */
int uroce_slow_path_open(struct uroce_port *port, const char *gateways);
/* It may be called even if opening failed, or was never tried. */
void uroce_slow_path_close(struct uroce_port *port);

/* These two take a lock, and any thread may call them. The first frees the mbuf. */
void uroce_slow_path_input(struct uroce_port *port, struct rte_mbuf *mbuf);
int uroce_slow_path_resolve(struct uroce_port *port, const struct uroce_address *source,
			    const union ibv_gid *dest, uint8_t mac[UROCE_MAC_LEN]);

/* Answers for a tenant too, as a host of its own. On failure: NULL, with a reason. */
struct uroce_slow_host *uroce_slow_path_add_host(struct uroce_port *port,
						 const struct uroce_vf_addresses *own);
void uroce_slow_path_remove_host(struct uroce_slow_host *host);
int uroce_slow_host_resolve(struct uroce_slow_host *host, const struct uroce_address *source,
			    const union ibv_gid *dest, uint8_t mac[UROCE_MAC_LEN]);

#endif
