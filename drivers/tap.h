/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A tap interface, in place of the kernel interface that a NIC loses when it is bound to vfio-pci.
 */

#ifndef UROCE_DRIVERS_TAP_H
#define UROCE_DRIVERS_TAP_H

#include "drivers/port.h"

/*
 * Sets the port's `tap`, and gives that the port's MAC and IP addresses. Each gateway becomes a
 * default route of last resort. The kernel removes all of it when the descriptor is closed.
 */
int uroce_tap_open(struct uroce_port *port, const char *name, uint32_t mtu, const char *gateways);

#endif
