/* SPDX-License-Identifier: BSD-3-Clause */

/* The numbers of the pcapng format, for its reader and its writer. */

#ifndef UROCE_WIRE_PCAPNG_H
#define UROCE_WIRE_PCAPNG_H

#define PCAPNG_SECTION 0x0a0d0d0a
#define PCAPNG_BYTE_ORDER 0x1a2b3c4d

enum pcapng_block {
	PCAPNG_INTERFACE = 1,
	PCAPNG_OLD_PACKET = 2,
	PCAPNG_SIMPLE_PACKET = 3,
	PCAPNG_STATISTICS = 5,
	PCAPNG_PACKET = 6,
};

/* An option's code has a meaning only within its kind of block, so codes repeat. */
enum pcapng_option {
	PCAPNG_END = 0,
	PCAPNG_SECTION_PROGRAM = 4,
	PCAPNG_INTERFACE_NAME = 2,
	PCAPNG_INTERFACE_RESOLUTION = 9,
	PCAPNG_PACKET_FLAGS = 2,
	PCAPNG_STATISTICS_INTERFACE_DROPS = 5,
	PCAPNG_STATISTICS_SYSTEM_DROPS = 7,
};

enum pcapng_direction {
	PCAPNG_INBOUND = 1,
	PCAPNG_OUTBOUND = 2,
};

enum pcapng_link_type {
	PCAPNG_LINK_NULL = 0,
	PCAPNG_LINK_ETHERNET = 1,
	PCAPNG_LINK_RAW = 101,
	PCAPNG_LINK_LOOP = 108,
	PCAPNG_LINK_COOKED = 113,
	PCAPNG_LINK_ERF = 197,
	PCAPNG_LINK_IPV4 = 228,
	PCAPNG_LINK_IPV6 = 229,
	PCAPNG_LINK_INFINIBAND = 247, /* which Wireshark 4.0 does not read */
	PCAPNG_LINK_COOKED2 = 276,
};

/* A record of the extensible record format starts with its time, as little-endian 32.32 seconds. */
enum erf_header {
	ERF_TYPE = 8,
	ERF_FLAGS = 9,
	ERF_RECORD_LENGTH = 10,
	ERF_WIRE_LENGTH = 14,
	ERF_HEADER_LEN = 16,
	ERF_EXTENSION_LEN = 8,
};

#define ERF_TYPE_INFINIBAND 21
#define ERF_HAS_EXTENSION 0x80 /* in the type, and in each extension's first byte */
#define ERF_VARYING_LENGTH 0x04

#endif
