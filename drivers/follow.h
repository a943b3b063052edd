/* SPDX-License-Identifier: BSD-3-Clause */

/* Keeping a port's addresses the same as the kernel's, while it is open. */

#ifndef UROCE_DRIVERS_FOLLOW_H
#define UROCE_DRIVERS_FOLLOW_H

#include "drivers/port.h"

/* Returns a descriptor that is readable when the kernel's addresses change; or -1. */
int uroce_follow_open(void);

/*
 * Empties that descriptor, and updates the addresses of a port whose driver `can_follow_kernel`.
 * Those that stay keep their indexes. Returns 0, or an errno with the reason why one is left out.
 */
int uroce_follow_update(struct uroce_port *port, int watch);

/* The kernel's interface on the port's wire, or the one with its first address, or 0. */
uint32_t uroce_port_interface(const struct uroce_port *port);

#endif
