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
#define RPC_MAX_PACKET 4096
#define RPC_ALIGN 8
#define RPC_MIN_DATAGRAM 256
#define RPC_MAX_REASON 200

/* A staging buffer is 64 chunks, which its client hands out. */
#define RPC_CHUNK_SIZE (UINT32_C(64) * 1024)
#define RPC_STAGING_SIZE (64 * RPC_CHUNK_SIZE)

/* The immediate of a WRITE is the session above the cell, which is its first record's slot. */
#define RPC_RING_SLOT_BITS 8
static_assert(UROCE_RPC_MAX_CREDITS == 1 << RPC_RING_SLOT_BITS, "a cell for each slot");

enum rpc_kind {
	RPC_MESSAGES = 1, /* requests or replies; on any way. The others are datagrams. */
	RPC_HELLO,	  /* opens a session, or adds to one; repeated until it is answered */
	RPC_HELLO_REPLY,
	RPC_PING, /* answered in kind */
	RPC_CLOSE,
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
	uint64_t done_below; /* from the client: it wants nothing more of calls below this */
};

/* In place of a handler, once the caller has given up. Any answer then frees the slot. */
#define RPC_CANCELLED UINT16_MAX

/* The payload is a struct rpc_remote_buffer, and the message is there. */
#define RPC_INDIRECT (UINT32_C(1) << 31)

/*
 * A call holds one of its session's slots. The server keeps each slot's last number and reply, so
 * that a request which comes again is answered again, and one that is older is dropped.
 */
struct rpc_msg_header {
	uint64_t number;
	uint32_t len;
	uint16_t slot;
	uint16_t code; /* the handler; in a reply, 0 or Linux's errno, with a reason as the payload
			*/
};

struct rpc_remote_buffer {
	uint64_t addr; /* of a request: the offset in the staging buffer */
	uint32_t rkey;
	uint32_t len;
};

enum rpc_resource {
	RPC_HAS_RC_QP = 1, /* a pair of RC QPs */
	RPC_HAS_RING = 2,
	RPC_HAS_STAGING = 4,
};

/* What each end tells the other. */
struct rpc_conn_params {
	uint8_t resources;
	uint8_t mtu; /* enum ibv_mtu */
	uint8_t rd_atomic;
	uint8_t has_masked_atomics;
	uint8_t zero[4];
	uint32_t qp_num, psn;
	struct rpc_remote_buffer ring;
};

struct rpc_hello {
	struct rpc_header header;
	struct rpc_conn_params params;
	uint32_t credits;
	uint32_t timeout_ms; /* that the program has set for the client's calls; or 0 */
};

struct rpc_hello_reply {
	struct rpc_header header;
	uint32_t error;
	char reason[124];
	uint64_t token;
	uint64_t identity; /* random for each start of the server */
	uint32_t lease_ms;
	uint32_t receive_size;
	struct rpc_conn_params params;
	struct rpc_remote_buffer staging;
};

#define RPC_OVERHEAD (sizeof(struct rpc_header) + sizeof(struct rpc_msg_header))

static_assert(RPC_OVERHEAD == 40 && sizeof(struct rpc_hello) == 64, "wire sizes");
static_assert(sizeof(struct rpc_hello_reply) == 224, "wire size, which the least MTU must carry");
static_assert(RPC_OVERHEAD + RPC_MAX_REASON <= RPC_MIN_DATAGRAM, "a refusal needs no link");

static inline uint32_t
rpc_mtu_bytes(enum ibv_mtu mtu)
{
	return UINT32_C(128) << mtu;
}

struct rpc_parser {
	const uint8_t *at, *end;
};

/*
 * Copies out the next record, since its sender may still be able to write there. `*payload` is NULL
 * if the packet ends before that does.
 */
static inline bool
rpc_parse_message(struct rpc_parser *parser, struct rpc_msg_header *msg, const uint8_t **payload)
{
	size_t left = parser->end - parser->at, len;

	if (left < sizeof(*msg))
		return false;
	memcpy(msg, parser->at, sizeof(*msg));
	atomic_signal_fence(memory_order_seq_cst);
	left -= sizeof(*msg);
	len = msg->len == RPC_INDIRECT ? sizeof(struct rpc_remote_buffer) : msg->len;
	*payload = len <= left ? parser->at + sizeof(*msg) : NULL;
	parser->at += sizeof(*msg) + UROCE_MIN(uroce_align_up(len, RPC_ALIGN), left);
	return true;
}

#endif
