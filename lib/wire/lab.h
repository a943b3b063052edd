/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The addresses in a lab. Host N has 198.18.R.N on rail R, in the range that RFC 2544 sets aside
 * for tests. Host 0 is the head, from which the lab is run, and has 198.18.R.254.
 */

#ifndef UROCE_WIRE_LAB_H
#define UROCE_WIRE_LAB_H

#include "base/limits.h"
#include "wire/gid.h"

#define UROCE_LAB_HEAD 0
#define UROCE_LAB_HEAD_BYTE 254
#define UROCE_LAB_PREFIX 24
/* In every host's network namespace, the interface of rail R has this index plus R. */
#define UROCE_LAB_INTERFACE 100

static inline struct uroce_address
uroce_lab_address(unsigned int rail, unsigned int host)
{
	const uint8_t ip[] = {198, 18, rail, host != UROCE_LAB_HEAD ? host : UROCE_LAB_HEAD_BYTE};

	return (struct uroce_address){uroce_gid_from_ipv4(ip), .framing = UROCE_FRAMING_IPV4,
				      .prefix = UROCE_LAB_PREFIX};
}

static inline void
uroce_lab_mac(unsigned int rail, unsigned int host, uint8_t mac[UROCE_MAC_LEN])
{
	struct uroce_address address = uroce_lab_address(rail, host);

	uroce_gid_derive_mac(&address.gid, mac);
}

/* The host whose IPv4 or MAC address ends in that byte. It may be one that the lab lacks. */
static inline unsigned int
uroce_lab_host(uint8_t last_byte)
{
	return last_byte != UROCE_LAB_HEAD_BYTE ? last_byte : UROCE_LAB_HEAD;
}

#endif
