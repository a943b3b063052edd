/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A tenant's addresses on a port. On a real network, the port must take frames for the tenant's MAC
 * address, and answer ARP, neighbour discovery and ping for it. Other ports need nothing.
 */

#ifndef UROCE_DRIVERS_VF_H
#define UROCE_DRIVERS_VF_H

#include "drivers/port.h"
#include "ip/ip.h"

struct uroce_vf_addresses {
	uint8_t mac[UROCE_MAC_LEN];
	uint32_t count, gateway_count;
	struct uroce_address addresses[UROCE_MAX_GIDS];
	union ibv_gid gateways[UROCE_MAX_GATEWAYS];
};

struct uroce_port_vf {
	struct uroce_port *port;
	struct uroce_vf_addresses own;
	struct uroce_slow_host *host; /* NULL unless the port is on a real network */
};

/*
 * The caller has filled in `port` and `own`. One thread at a time adds and removes a port's VFs,
 * while its lcores run. Returns 0, or an errno with a reason and nothing changed.
 */
int uroce_port_add_vf(struct uroce_port_vf *vf);
void uroce_port_remove_vf(struct uroce_port_vf *vf);

/* The `resolve` of struct uroce_device_conf, whose `arg` is a struct uroce_port_vf. */
int uroce_port_vf_resolve(void *arg, const struct uroce_address *source, const union ibv_gid *dest,
			  uint8_t mac[UROCE_MAC_LEN]);

#endif
