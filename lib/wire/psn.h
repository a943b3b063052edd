/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * PSN arithmetic. A PSN has 24 bits on the wire, and the transport extends it to 32. The longest
 * READ spans exactly half of the 24-bit space, so with 24 bits its two ends could not be ordered.
 */

#ifndef UROCE_WIRE_PSN_H
#define UROCE_WIRE_PSN_H

#include <stdbool.h>
#include <stdint.h>

#define UROCE_PSN_MASK UINT32_C(0xffffff)
#define UROCE_PSN_HALF UINT32_C(0x800000)

static inline bool
uroce_psn_before(uint32_t a, uint32_t b)
{
	return (int32_t)(a - b) < 0;
}

/* Extends the 24-bit PSN `wire` to the first matching PSN at or after `floor`. */
static inline uint32_t
uroce_psn_from(uint32_t floor, uint32_t wire)
{
	return floor + ((wire - floor) & UROCE_PSN_MASK);
}

/* Extends `wire` to the matching PSN nearest to `centre`. In a tie it takes the earlier one. */
static inline uint32_t
uroce_psn_near(uint32_t centre, uint32_t wire)
{
	return uroce_psn_from(centre - UROCE_PSN_HALF, wire);
}

/* How many PSNs a message of `length` bytes takes, at an MTU of 1 << mtu_shift. */
static inline uint32_t
uroce_psn_count(uint32_t length, unsigned int mtu_shift)
{
	return length == 0 ? 1 : ((length - 1) >> mtu_shift) + 1;
}

#endif
