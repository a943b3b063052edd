/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The headers of Direct Data Placement (DDP, RFC 5041) and of the RDMA Protocol on top of it
 * (RDMAP, RFC 5040 and RFC 7306). A tagged segment names its buffer by an STag, which is an rkey.
 * An untagged one goes to the next buffer of a numbered queue.
 */

#ifndef UROCE_IWARP_RDMAP_H
#define UROCE_IWARP_RDMAP_H

#include "core/memory.h"

#define UROCE_DDP_TAGGED_LEN 14
#define UROCE_DDP_UNTAGGED_LEN 18
#define UROCE_RDMAP_READ_LEN 28
#define UROCE_RDMAP_ATOMIC_LEN 52
/* The longest headers, which are an Atomic Request's. */
#define UROCE_RDMAP_MAX_HEADERS (UROCE_DDP_UNTAGGED_LEN + UROCE_RDMAP_ATOMIC_LEN)

enum uroce_rdmap_opcode {
	UROCE_RDMAP_WRITE,
	UROCE_RDMAP_READ_REQUEST,
	UROCE_RDMAP_READ_RESPONSE,
	UROCE_RDMAP_SEND,
	UROCE_RDMAP_SEND_INV,
	UROCE_RDMAP_SEND_SE,
	UROCE_RDMAP_SEND_SE_INV,
	UROCE_RDMAP_TERMINATE,
	UROCE_RDMAP_IMMEDIATE,
	UROCE_RDMAP_IMMEDIATE_SE,
	UROCE_RDMAP_ATOMIC_REQUEST,
	UROCE_RDMAP_ATOMIC_RESPONSE,
	UROCE_RDMAP_OPCODES
};

enum uroce_ddp_queue {
	UROCE_DDP_SENDS,
	UROCE_DDP_REQUESTS,
	UROCE_DDP_TERMINATES,
	UROCE_DDP_ATOMIC_RESPONSES,
	UROCE_DDP_QUEUES,
	UROCE_DDP_TAGGED = UROCE_DDP_QUEUES,
};

struct uroce_rdmap_kind {
	const char *name;
	uint8_t queue;	    /* enum uroce_ddp_queue */
	uint8_t header_len; /* with DDP's */
	bool has_payload;   /* if not, it is one segment */
	bool is_solicited;
	bool invalidates;
};

extern const struct uroce_rdmap_kind uroce_rdmap_kinds[UROCE_RDMAP_OPCODES];

/* The first half of a Terminate's control word: a layer, a type of error, and a code. */
enum uroce_terminate {
	UROCE_TERM_LOCAL = 0x0000,
	UROCE_TERM_BAD_STAG = 0x0100,
	UROCE_TERM_BOUNDS,
	UROCE_TERM_RIGHTS,
	UROCE_TERM_OTHER_STREAM,
	UROCE_TERM_WRAP,
	UROCE_TERM_CANNOT_INVALIDATE = 0x0109,
	UROCE_TERM_RDMAP_VERSION = 0x0205,
	UROCE_TERM_OPCODE,
	UROCE_TERM_STREAM_FAILURE,
	UROCE_TERM_UNSPECIFIED = 0x02ff,
	UROCE_TERM_DDP_LOCAL = 0x1000,
	UROCE_TERM_TAGGED_BAD_STAG = 0x1100,
	UROCE_TERM_TAGGED_BOUNDS,
	UROCE_TERM_TAGGED_OTHER_STREAM,
	UROCE_TERM_TAGGED_WRAP,
	UROCE_TERM_TAGGED_VERSION,
	UROCE_TERM_BAD_QUEUE = 0x1201,
	UROCE_TERM_NO_BUFFER,
	UROCE_TERM_BAD_MSN,
	UROCE_TERM_BAD_OFFSET,
	UROCE_TERM_TOO_LONG,
	UROCE_TERM_UNTAGGED_VERSION,
	UROCE_TERM_MPA = 0x2000, /* with an enum uroce_mpa_result */
	UROCE_TERM_BAD_LENGTH = 0x2003,
	UROCE_TERM_NONE = 0xffff,
};

/* A segment. Each kind has only some of these members. */
struct uroce_segment {
	uint8_t opcode;
	bool is_last;
	uint32_t stag;	 /* of the tagged buffer; or the one to invalidate */
	uint64_t offset; /* in the tagged buffer, or in the untagged message */
	uint32_t msn;
	uint32_t payload_len;
	const uint8_t *payload;

	/* What a Read Request or an Atomic Request works on. */
	struct {
		uint32_t stag, len;
		uint64_t offset;
	} source;
	union {
		struct {
			uint32_t stag;
			uint64_t offset;
		} sink;
		struct {
			uint32_t request_id;
			struct uroce_atomic atomic;
		};
	};
	uint64_t value; /* an immediate, the word before an atomic, or a Terminate's control word */
};

/* Writes the headers, and returns their length. */
uint32_t uroce_rdmap_build(const struct uroce_segment *segment, uint8_t *bytes);

/* Returns UROCE_TERM_NONE, or what is wrong with the `len` bytes. */
enum uroce_terminate uroce_rdmap_parse(const uint8_t *bytes, uint32_t len,
				       struct uroce_segment *segment);

/*
 * Writes a whole Terminate, and returns its length. Unless `fpdu` is NULL, it quotes the length
 * field and the headers there. It takes at most UROCE_RDMAP_MAX_HEADERS bytes.
 */
uint32_t uroce_rdmap_build_terminate(enum uroce_terminate error, const uint8_t *fpdu,
				     uint8_t *bytes);

#endif
