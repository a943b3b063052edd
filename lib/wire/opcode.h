/* SPDX-License-Identifier: BSD-3-Clause */

/* What each BTH opcode means and which headers follow it. Parser and builder share the table. */

#ifndef UROCE_WIRE_OPCODE_H
#define UROCE_WIRE_OPCODE_H

#include <stdint.h>

/* An opcode is a transport service in its top three bits, plus an operation. */
enum uroce_service {
	UROCE_RC = 0x00,
	UROCE_UC = 0x20,
	UROCE_UD = 0x60,
	UROCE_XRC = 0xa0,
};

enum uroce_opcode {
	UROCE_SEND_FIRST = 0x00,
	UROCE_SEND_MIDDLE = 0x01,
	UROCE_SEND_LAST = 0x02,
	UROCE_SEND_LAST_IMM = 0x03,
	UROCE_SEND_ONLY = 0x04,
	UROCE_SEND_ONLY_IMM = 0x05,
	UROCE_WRITE_FIRST = 0x06,
	UROCE_WRITE_MIDDLE = 0x07,
	UROCE_WRITE_LAST = 0x08,
	UROCE_WRITE_LAST_IMM = 0x09,
	UROCE_WRITE_ONLY = 0x0a,
	UROCE_WRITE_ONLY_IMM = 0x0b,
	UROCE_READ_REQUEST = 0x0c,
	UROCE_READ_FIRST = 0x0d,
	UROCE_READ_MIDDLE = 0x0e,
	UROCE_READ_LAST = 0x0f,
	UROCE_READ_ONLY = 0x10,
	UROCE_ACK = 0x11,
	UROCE_ATOMIC_ACK = 0x12,
	UROCE_CMP_SWAP = 0x13,
	UROCE_FETCH_ADD = 0x14,
	UROCE_SEND_LAST_INV = 0x16,
	UROCE_SEND_ONLY_INV = 0x17,
	UROCE_FLUSH = 0x1c,
	UROCE_ATOMIC_WRITE = 0x1d,
	/*
	 * These are complete opcodes, with no service added. The masked atomics are uroce's own, in
	 * the vendor range, and belong to RC.
	 */
	UROCE_CNP = 0x81,
	UROCE_MASKED_CMP_SWAP = 0xd3,
	UROCE_MASKED_FETCH_ADD = 0xd4,
};

enum uroce_op {
	UROCE_OP_NONE, /* the opcode is not defined */
	UROCE_OP_SEND,
	UROCE_OP_WRITE,
	UROCE_OP_READ,
	UROCE_OP_CMP_SWAP,
	UROCE_OP_FETCH_ADD,
	UROCE_OP_FLUSH,
	UROCE_OP_ATOMIC_WRITE,
	UROCE_OP_UNSUPPORTED, /* a request of RC or XRC that gets an invalid request NAK */
	UROCE_OP_READ_RESPONSE,
	UROCE_OP_ACK,
	UROCE_OP_ATOMIC_ACK,
	UROCE_OP_CNP,
};

enum uroce_opcode_flag {
	/* Extension headers, in the order in which they follow the BTH. */
	UROCE_F_DETH = 1 << 0,
	UROCE_F_XRCETH = 1 << 1,
	UROCE_F_RETH = 1 << 2,
	UROCE_F_ATOMICETH = 1 << 3,
	UROCE_F_MASKS = 1 << 4,
	UROCE_F_AETH = 1 << 5,
	UROCE_F_ATOMICACK = 1 << 6,
	UROCE_F_IMMDT = 1 << 7,
	UROCE_F_IETH = 1 << 8,

	UROCE_F_PAYLOAD = 1 << 9,
	UROCE_F_FIRST = 1 << 10,
	UROCE_F_LAST = 1 << 11,
	UROCE_F_RESPONSE = 1 << 12,
	UROCE_F_FETH = 1 << 13, /* it stands where an XRCETH would */
};

/* A FLUSH's FETH says where the data must have got to, and whether that is for the whole MR. */
enum uroce_feth {
	UROCE_FETH_GLOBAL = 1 << 0,
	UROCE_FETH_PERSISTENT = 1 << 1,
	UROCE_FETH_WHOLE_MR = 1 << 4,
};

struct uroce_opcode_info {
	const char *name; /* without the service */
	uint16_t flags;
	uint8_t op;
	uint8_t service;
	uint8_t header_len; /* the BTH and the extension headers */
};

extern const struct uroce_opcode_info uroce_opcodes[256];

#endif
