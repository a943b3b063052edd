/* SPDX-License-Identifier: BSD-3-Clause */

/* The syndrome of the ACK extended transport header (AETH): three bits of kind, five of code. */

#ifndef UROCE_WIRE_AETH_H
#define UROCE_WIRE_AETH_H

#include <stdint.h>

#define UROCE_AETH_KIND 0xe0
#define UROCE_AETH_CODE 0x1f
#define UROCE_AETH_NO_CREDIT_INFO 0x1f
#define UROCE_PLAIN_ACK (UROCE_AETH_ACK | UROCE_AETH_NO_CREDIT_INFO)

enum uroce_syndrome {
	UROCE_AETH_ACK = 0x00, /* with a credit code */
	UROCE_AETH_RNR = 0x20, /* with a timer code */
	UROCE_AETH_NAK = 0x60,
	UROCE_NAK_SEQUENCE = 0x60,
	UROCE_NAK_INVALID = 0x61,
	UROCE_NAK_ACCESS = 0x62,
	UROCE_NAK_OPERATION = 0x63,
};

/*
 * Decodes a credit or RNR timer code. Both use one scale: 0, 1, 2, 3, 4, 6, 8, 12, 16, 24 and so
 * on.
 */
static inline uint32_t
uroce_aeth_scale(uint32_t code)
{
	return code < 2 ? code : (2 + (code & 1)) << (code / 2 - 1);
}

/* The wait that an RNR NAK asks for. The scale's unit is 10 us, and code 0 is the step after 31. */
static inline uint64_t
uroce_rnr_wait_ns(uint32_t code)
{
	return UINT64_C(10000) * uroce_aeth_scale(code == 0 ? 32 : code);
}

#endif
