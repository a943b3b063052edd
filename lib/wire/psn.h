/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A PSN has 24 bits on the wire and 32 in the transport. The longest READ spans exactly half of
 * the 24-bit circle, where "before" has no meaning; on the wider one it always has.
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

/* The first PSN at or after `floor` that reads `wire` on the wire. */
static inline uint32_t
uroce_psn_from(uint32_t floor, uint32_t wire)
{
	return floor + ((wire - floor) & UROCE_PSN_MASK);
}

/* The PSN nearest `centre` that reads `wire`; the one behind, when two are as near. */
static inline uint32_t
uroce_psn_near(uint32_t centre, uint32_t wire)
{
	return uroce_psn_from(centre - UROCE_PSN_HALF, wire);
}

/* The PSNs that a message of `length` bytes takes. */
static inline uint32_t
uroce_psn_count(uint32_t length, unsigned int mtu_shift)
{
	return length == 0 ? 1 : ((length - 1) >> mtu_shift) + 1;
}

#endif
