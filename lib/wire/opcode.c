/* SPDX-License-Identifier: BSD-3-Clause */

#include "wire/opcode.h"

#include "wire/headers.h"

/* clang-format off */
#define LEN_OF(header, flags) ((flags) & UROCE_F_##header ? UROCE_##header##_LEN : 0)
#define HEADER_LEN(f) \
	(UROCE_BTH_LEN + LEN_OF(DETH, f) + LEN_OF(XRCETH, f) + LEN_OF(RETH, f) + \
	 LEN_OF(ATOMICETH, f) + LEN_OF(MASKS, f) + LEN_OF(AETH, f) + LEN_OF(ATOMICACK, f) + \
	 LEN_OF(IMMDT, f) + LEN_OF(IETH, f) + LEN_OF(FETH, f))

#define INFO(service, name, op, flags) {name, flags, UROCE_OP_##op, service, HEADER_LEN(flags)}
#define ROW(service, opcode, op, flags) \
	[(service) | UROCE_##opcode] = INFO(service, #opcode, op, flags)
#define UNSUPPORTED_ROW(service, opcode) \
	[(service) | (opcode)] = INFO(service, "UNSUPPORTED", UNSUPPORTED, ONLY)

#define FIRST  (UROCE_F_PAYLOAD | UROCE_F_FIRST)
#define MIDDLE UROCE_F_PAYLOAD
#define LAST   (UROCE_F_PAYLOAD | UROCE_F_LAST)
#define ONLY   (FIRST | LAST)
#define EMPTY  (UROCE_F_FIRST | UROCE_F_LAST)

/* `each` is the header that every request of the service carries. */
#define CONNECTED(service, each) \
	ROW(service, SEND_FIRST,     SEND,  (each) | FIRST), \
	ROW(service, SEND_MIDDLE,    SEND,  (each) | MIDDLE), \
	ROW(service, SEND_LAST,      SEND,  (each) | LAST), \
	ROW(service, SEND_LAST_IMM,  SEND,  (each) | LAST | UROCE_F_IMMDT), \
	ROW(service, SEND_ONLY,      SEND,  (each) | ONLY), \
	ROW(service, SEND_ONLY_IMM,  SEND,  (each) | ONLY | UROCE_F_IMMDT), \
	ROW(service, WRITE_FIRST,    WRITE, (each) | FIRST | UROCE_F_RETH), \
	ROW(service, WRITE_MIDDLE,   WRITE, (each) | MIDDLE), \
	ROW(service, WRITE_LAST,     WRITE, (each) | LAST), \
	ROW(service, WRITE_LAST_IMM, WRITE, (each) | LAST | UROCE_F_IMMDT), \
	ROW(service, WRITE_ONLY,     WRITE, (each) | ONLY | UROCE_F_RETH), \
	ROW(service, WRITE_ONLY_IMM, WRITE, (each) | ONLY | UROCE_F_RETH | UROCE_F_IMMDT)

#define RELIABLE(service, each) \
	CONNECTED(service, each), \
	ROW(service, SEND_LAST_INV, SEND,          (each) | LAST | UROCE_F_IETH), \
	ROW(service, SEND_ONLY_INV, SEND,          (each) | ONLY | UROCE_F_IETH), \
	ROW(service, READ_REQUEST,  READ,          (each) | EMPTY | UROCE_F_RETH), \
	ROW(service, CMP_SWAP,      CMP_SWAP,      (each) | EMPTY | UROCE_F_ATOMICETH), \
	ROW(service, FETCH_ADD,     FETCH_ADD,     (each) | EMPTY | UROCE_F_ATOMICETH), \
	ROW(service, ATOMIC_WRITE,  ATOMIC_WRITE,  (each) | ONLY | UROCE_F_RETH), \
	ROW(service, READ_FIRST,    READ_RESPONSE, UROCE_F_RESPONSE | FIRST | UROCE_F_AETH), \
	ROW(service, READ_MIDDLE,   READ_RESPONSE, UROCE_F_RESPONSE | MIDDLE), \
	ROW(service, READ_LAST,     READ_RESPONSE, UROCE_F_RESPONSE | LAST | UROCE_F_AETH), \
	ROW(service, READ_ONLY,     READ_RESPONSE, UROCE_F_RESPONSE | ONLY | UROCE_F_AETH), \
	ROW(service, ACK,           ACK,           UROCE_F_RESPONSE | EMPTY | UROCE_F_AETH), \
	ROW(service, ATOMIC_ACK,    ATOMIC_ACK, \
	    UROCE_F_RESPONSE | EMPTY | UROCE_F_AETH | UROCE_F_ATOMICACK), \
	UNSUPPORTED_ROW(service, 0x15), UNSUPPORTED_ROW(service, 0x18), UNSUPPORTED_ROW(service, 0x19), \
	UNSUPPORTED_ROW(service, 0x1a), UNSUPPORTED_ROW(service, 0x1b), UNSUPPORTED_ROW(service, 0x1e), \
	UNSUPPORTED_ROW(service, 0x1f)

const struct uroce_opcode_info uroce_opcodes[256] = {
	RELIABLE(UROCE_RC, 0),
	RELIABLE(UROCE_XRC, UROCE_F_XRCETH),
	CONNECTED(UROCE_UC, 0),
	UNSUPPORTED_ROW(UROCE_XRC, UROCE_FLUSH),
	ROW(UROCE_RC, FLUSH,            FLUSH,     EMPTY | UROCE_F_FETH | UROCE_F_RETH),
	ROW(UROCE_UD, SEND_ONLY,        SEND,      ONLY | UROCE_F_DETH),
	ROW(UROCE_UD, SEND_ONLY_IMM,    SEND,      ONLY | UROCE_F_DETH | UROCE_F_IMMDT),
	ROW(UROCE_RC, MASKED_CMP_SWAP,  CMP_SWAP,  EMPTY | UROCE_F_ATOMICETH | UROCE_F_MASKS),
	ROW(UROCE_RC, MASKED_FETCH_ADD, FETCH_ADD, EMPTY | UROCE_F_ATOMICETH | UROCE_F_MASKS),
	ROW(UROCE_RC, CNP,              CNP,       ONLY),
};
/* clang-format on */
