/* SPDX-License-Identifier: BSD-3-Clause */

/* Changing the DSCP and ECN of a frame on its way. The ICRC leaves both out, and so stays right. */

#ifndef UROCE_WIRE_MARK_H
#define UROCE_WIRE_MARK_H

#include <stdbool.h>

#include "wire/headers.h"

/* The checksum is updated incrementally (RFC 1624), so that a corrupt header stays corrupt. */
static inline void
uroce_remark(uint8_t *ip, bool is_ipv4, uint8_t traffic_class)
{
	uint8_t before = uroce_traffic_class(ip, is_ipv4);
	uint32_t sum;

	uroce_set_traffic_class(ip, is_ipv4, traffic_class);
	if (!is_ipv4)
		return;
	sum = (uint16_t)~uroce_get16(ip + UROCE_IPV4_CHECKSUM) + (uint16_t)~before + traffic_class;
	sum = (sum & UINT16_MAX) + (sum >> 16);
	uroce_put16(ip + UROCE_IPV4_CHECKSUM, ~(sum + (sum >> 16)));
}

#endif
