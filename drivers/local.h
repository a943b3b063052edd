/* SPDX-License-Identifier: BSD-3-Clause */

/* The daemon's local port, which also reaches the lanes that are in programs. */
#ifndef UROCE_DRIVERS_LOCAL_H
#define UROCE_DRIVERS_LOCAL_H

#include "drivers/port.h"
#include "shm/wire.h"

/* Gives a local port one queue, on `wire`. Call it before the first pass. */
void uroce_local_port_attach(struct uroce_port *port, struct uroce_shm_wire *wire);

#endif
