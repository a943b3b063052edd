/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * With DCB on, the kernel's drivers replace the priority in a frame's tag with that of its socket,
 * and choose the traffic class by it. So a socket takes the priority of each frame that it sends.
 */

#ifndef UROCE_DRIVERS_PRIORITY_H
#define UROCE_DRIVERS_PRIORITY_H

#include <sys/socket.h>

#include "drivers/port.h"
#include "wire/headers.h"

static inline uint8_t
uroce_frame_priority(const struct uroce_port *port, const struct rte_mbuf *mbuf)
{
	const uint8_t *type = rte_pktmbuf_mtod_offset(mbuf, uint8_t *, 2 * UROCE_MAC_LEN);

	return uroce_get16(type) == UROCE_ETHERTYPE_VLAN
		       ? uroce_get16(type + 2) >> UROCE_VLAN_PRIORITY_SHIFT
		       : port->priority;
}

/* Returns 0, or an errno with no reason. Older kernels keep priority 7 for CAP_NET_ADMIN. */
static inline int
uroce_socket_set_priority(int socket, uint8_t priority)
{
	return setsockopt(socket, SOL_SOCKET, SO_PRIORITY, &(int){priority}, sizeof(int)) == 0
		       ? 0
		       : errno;
}

#endif
