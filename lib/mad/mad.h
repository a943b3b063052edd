/* SPDX-License-Identifier: BSD-3-Clause */

/* A management datagram (MAD), and where it goes or has come from. */

#ifndef UROCE_MAD_MAD_H
#define UROCE_MAD_MAD_H

#include "cm/message.h"
#include "wire/ib_port.h"

#define UROCE_SMI_QPN 0

/* Offsets. */
enum {
	UROCE_MAD_BASE_VERSION = 0,
	UROCE_MAD_CLASS = 1,
	UROCE_MAD_CLASS_VERSION = 2,
	UROCE_MAD_METHOD = 3,
	UROCE_MAD_STATUS = 4,
	UROCE_MAD_TRANSACTION = 8,
	UROCE_MAD_ATTRIBUTE = 16,
	UROCE_MAD_MODIFIER = 20,
	UROCE_MAD_HEADER_LEN = 24,
	UROCE_MAD_OUI = 37,  /* in the second range of vendors' classes */
	UROCE_MAD_DATA = 64, /* for subnet and performance management */
};

enum uroce_mad_class {
	UROCE_CLASS_SUBNET = 0x01,
	UROCE_CLASS_ADMINISTRATION = 0x03,
	UROCE_CLASS_PERFORMANCE = 0x04,
	UROCE_CLASS_DEVICE = 0x06,
	UROCE_CLASS_CONNECTION = 0x07,
	UROCE_CLASS_FIRST_WITH_OUI = 0x30,
	UROCE_CLASS_LAST_WITH_OUI = 0x4f,
	UROCE_CLASS_DIRECTED = 0x81,
};

enum uroce_mad_method {
	UROCE_METHOD_GET = 0x01,
	UROCE_METHOD_SET = 0x02,
	UROCE_METHOD_TRAP = 0x05,
	UROCE_METHOD_TRAP_REPRESS = 0x07,
	UROCE_METHOD_RESPONSE = 0x80, /* a flag */
};

enum uroce_mad_status {
	UROCE_MAD_BAD_VERSION = 0x04,
	UROCE_MAD_BAD_METHOD = 0x08,
	UROCE_MAD_BAD_ATTRIBUTE = 0x0c, /* for that method */
	UROCE_MAD_BAD_VALUE = 0x1c,
	UROCE_MAD_RETURNING = 0x8000, /* on a directed route */
};

/* Of the other end. */
struct uroce_mad_address {
	uint32_t qpn, qkey;
	uint16_t lid;
	uint16_t pkey_index; /* in our own table */
	uint8_t sl;
};

struct uroce_mad {
	struct uroce_mad_address address;
	uint8_t bytes[UROCE_MAD_LEN];
};

static inline bool
uroce_class_is_subnet(uint8_t class)
{
	return class == UROCE_CLASS_SUBNET || class == UROCE_CLASS_DIRECTED;
}

static inline bool
uroce_class_has_oui(uint8_t class)
{
	return class >= UROCE_CLASS_FIRST_WITH_OUI && class <= UROCE_CLASS_LAST_WITH_OUI;
}

static inline bool
uroce_mad_is_response(const uint8_t *mad)
{
	return (mad[UROCE_MAD_METHOD] & UROCE_METHOD_RESPONSE) ||
	       mad[UROCE_MAD_METHOD] == UROCE_METHOD_TRAP_REPRESS;
}

static inline bool
uroce_mad_wants_response(const uint8_t *mad)
{
	return mad[UROCE_MAD_METHOD] == UROCE_METHOD_GET ||
	       mad[UROCE_MAD_METHOD] == UROCE_METHOD_SET;
}

/* Turns a Get or a Set into its response. */
static inline void
uroce_mad_respond(uint8_t *mad, uint16_t status)
{
	mad[UROCE_MAD_METHOD] = UROCE_METHOD_GET | UROCE_METHOD_RESPONSE;
	uroce_put16(
		mad + UROCE_MAD_STATUS,
		status | (mad[UROCE_MAD_CLASS] == UROCE_CLASS_DIRECTED ? UROCE_MAD_RETURNING : 0));
}

#endif
