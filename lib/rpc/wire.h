/* SPDX-License-Identifier: BSD-3-Clause */

/* The packets between a client and a server: little-endian, with no hidden padding. */

#ifndef UROCE_RPC_WIRE_H
#define UROCE_RPC_WIRE_H

#include <assert.h>
#include <stdatomic.h>

#include "fabric/fabric.h"
#include "uroce_rpc.h"

#define RPC_VERSION 1
/* The longest packet, but for a lone request to a server with a larger `receive_size`. */
#define RPC_PACKET 4096
#define RPC_ALIGN 8
#define RPC_LEAST_DATAGRAM 256
#define RPC_REASON 200

/* A staging buffer is 64 chunks, which its client hands out. */
#define RPC_CHUNK (UINT32_C(64) * 1024)
#define RPC_STAGING (64 * RPC_CHUNK)

/* The immediate of a WRITE is the session above the cell, which is its first record's slot. */
#define RPC_CELL_BITS 8
static_assert(UROCE_RPC_MAX_CREDITS == 1 << RPC_CELL_BITS, "a cell for each slot");

enum rpc_kind {
	RPC_RECORDS = 1, /* requests or replies; on any way. The others are datagrams. */
	RPC_HELLO,	 /* opens a session, or adds to one; repeated until it is answered */
	RPC_WELCOME,
	RPC_PING, /* answered in kind */
	RPC_BYE,
	RPC_RESET, /* "I have no such session"; with the token that was refused */
};

/* In every version: this, and the first three fields of a welcome. */
struct rpc_header {
	uint8_t version;
	uint8_t kind;
	uint16_t window; /* from the server: the calls that may be in flight now */
	uint32_t session;
	/* Random for each session, and chosen by the recipient. A hello has its sender's. */
	uint64_t token;
	uint64_t settled; /* from the client: it wants nothing more of calls below this */
};

/* In place of a handler, once the caller has given up. Any answer then frees the slot. */
#define RPC_WITHDRAWN UINT16_MAX

/* The payload is a struct rpc_place, and the message is there. */
#define RPC_ELSEWHERE (UINT32_C(1) << 31)

/*
 * A call holds one of its session's slots. The server keeps each slot's last number and reply, so
 * that a request which comes again is answered again, and one that is older is dropped.
 */
struct rpc_record {
	uint64_t number;
	uint32_t len;
	uint16_t slot;
	uint16_t code; /* the handler; in a reply, 0 or Linux's errno, with a reason as the payload
			*/
};

struct rpc_place {
	uint64_t addr; /* of a request: the offset in the staging buffer */
	uint32_t rkey;
	uint32_t len;
};

enum rpc_part {
	RPC_HAS_LINK = 1, /* a pair of RC QPs */
	RPC_HAS_CELLS = 2,
	RPC_HAS_STAGING = 4,
};

/* What each end tells the other. */
struct rpc_offer {
	uint8_t parts;
	uint8_t mtu; /* enum ibv_mtu */
	uint8_t rd_atomic;
	uint8_t has_masked_atomics;
	uint8_t zero[4];
	uint32_t qp_num, psn;
	struct rpc_place cells;
};

struct rpc_hello {
	struct rpc_header header;
	struct rpc_offer offer;
	uint32_t credits;
	uint32_t timeout_ms; /* that the program has set for the client's calls; or 0 */
};

struct rpc_welcome {
	struct rpc_header header;
	uint32_t error;
	char reason[124];
	uint64_t token;
	uint64_t identity; /* random for each start of the server */
	uint32_t lease_ms;
	uint32_t receive_size;
	struct rpc_offer offer;
	struct rpc_place staging;
};

#define RPC_OVERHEAD (sizeof(struct rpc_header) + sizeof(struct rpc_record))

static_assert(RPC_OVERHEAD == 40 && sizeof(struct rpc_hello) == 64, "wire sizes");
static_assert(sizeof(struct rpc_welcome) == 224, "wire size, which the least MTU must carry");
static_assert(RPC_OVERHEAD + RPC_REASON <= RPC_LEAST_DATAGRAM, "a refusal needs no link");

static inline uint32_t
rpc_mtu_bytes(enum ibv_mtu mtu)
{
	return UINT32_C(128) << mtu;
}

struct rpc_reader {
	const uint8_t *at, *end;
};

/*
 * Copies out the next record, since its sender may still be able to write there. `*payload` is NULL
 * if the packet ends before that does.
 */
static inline bool
rpc_read_record(struct rpc_reader *reader, struct rpc_record *record, const uint8_t **payload)
{
	size_t left = reader->end - reader->at, len;

	if (left < sizeof(*record))
		return false;
	memcpy(record, reader->at, sizeof(*record));
	atomic_signal_fence(memory_order_seq_cst);
	left -= sizeof(*record);
	len = record->len == RPC_ELSEWHERE ? sizeof(struct rpc_place) : record->len;
	*payload = len <= left ? reader->at + sizeof(*record) : NULL;
	reader->at += sizeof(*record) + UROCE_MIN(uroce_align_up(len, RPC_ALIGN), left);
	return true;
}

#endif
