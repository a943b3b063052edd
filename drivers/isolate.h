/* SPDX-License-Identifier: BSD-3-Clause */

/* For a NIC that keeps its kernel driver: flow rules that take the port's RoCE and nothing else. */

#ifndef UROCE_DRIVERS_ISOLATE_H
#define UROCE_DRIVERS_ISOLATE_H

#include "drivers/port.h"

/* Leaves all traffic to the kernel. It must come before the ethdev is configured. */
int uroce_isolate(struct uroce_port *port);

/* Adds the rules, once the ethdev has started. They go when it stops, or when the process ends. */
int uroce_isolate_take_roce(struct uroce_port *port, uint64_t rss_types);

#endif
