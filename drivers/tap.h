/* SPDX-License-Identifier: BSD-3-Clause */

/* A kernel interface in place of the one that a NIC loses to vfio-pci. */

#ifndef UROCE_DRIVERS_TAP_H
#define UROCE_DRIVERS_TAP_H

#include "drivers/port.h"

/*
 * Sets the port's `tap`, with its MAC address and addresses. Each gateway becomes a default route
 * of last resort. All of it goes when the descriptor is closed.
 */
int uroce_tap_open(struct uroce_port *port, const char *name, uint32_t mtu, const char *gateways);

#endif
