/* SPDX-License-Identifier: BSD-3-Clause */

/* What a port counts by itself: frames that no lane ever saw, and frames that it did not send. */

#ifndef UROCE_LOOP_PORT_COUNTERS_H
#define UROCE_LOOP_PORT_COUNTERS_H

#include <stdint.h>

#define UROCE_PORT_COUNTERS(X) \
	X(rx_out_of_buffer, "frames dropped because the receive queue was full") \
	X(rx_errors, "frames that the NIC or the kernel found damaged") \
	X(rx_discards, "frames too long for a buffer, or that found none") \
	X(tx_errors, "frames that the link refused")

#define UROCE_PORT_COUNTER_FIELD(name, help) uint64_t name;

struct uroce_port_counters {
	UROCE_PORT_COUNTERS(UROCE_PORT_COUNTER_FIELD)
};

#endif
