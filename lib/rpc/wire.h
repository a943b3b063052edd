/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The packets between a client and a server. They are little-endian, and have no implicit padding.
 *
 * A packet is what one SEND or WRITE carries. It starts with a struct rpc_header. A packet of kind
 * RPC_MESSAGES goes on with one or more messages, each a request or a reply: a struct
 * rpc_msg_header, and a payload padded to RPC_ALIGN. Packets of the other kinds control the
 * session, and go by UD.
 */

#ifndef UROCE_RPC_WIRE_H
#define UROCE_RPC_WIRE_H

#include <assert.h>
#include <stdatomic.h>

#include "fabric/fabric.h"
#include "uroce_rpc.h"

#define RPC_VERSION 1
/* The longest packet. A single request may be longer, if the server's `receive_size` allows it. */
#define RPC_MAX_PACKET 4096
#define RPC_ALIGN 8
#define RPC_MIN_DATAGRAM 256
#define RPC_MAX_REASON 200

/*
 * A client WRITEs long requests to its staging buffer on the server, and allocates the 64 chunks.
 */
#define RPC_CHUNK_SIZE (UINT32_C(64) * 1024)
#define RPC_STAGING_SIZE (64 * RPC_CHUNK_SIZE)

/*
 * With the WRITE transport each end has a ring, with one packet's room for each call slot. A
 * WRITE's immediate has the session's index, and in these low bits the ring slot.
 */
#define RPC_RING_SLOT_BITS 8
static_assert(UROCE_RPC_MAX_CREDITS == 1 << RPC_RING_SLOT_BITS, "a ring slot for each call");

enum rpc_kind {
	RPC_MESSAGES = 1, /* requests or replies */
	RPC_HELLO,	  /* opens a session or adds resources; repeated until its reply */
	RPC_HELLO_REPLY,
	RPC_PING, /* the server sends one back */
	RPC_CLOSE,
	RPC_RESET, /* the session is unknown; it echoes the refused token */
};

/* This header, and the first three fields of a hello's reply, are the same in every version. */
struct rpc_header {
	uint8_t version;
	uint8_t kind;
	uint16_t window; /* from the server: how many calls may be in flight */
	uint32_t session;
	/* A random number that the recipient chose for the session. A hello has the sender's. */
	uint64_t token;
	/* From the client: it has finished with every call whose number is lower. */
	uint64_t done_below;
};

/*
 * Replaces the handler in the retries of a call that has timed out. Any reply then frees the slot.
 */
#define RPC_CANCELLED UINT16_MAX

/*
 * As a message's `len`: the payload is a struct rpc_remote_buffer, which says where the bytes are.
 */
#define RPC_INDIRECT (UINT32_C(1) << 31)

/*
 * A call holds one of its session's slots, and has a higher number than any call before it. The
 * server keeps each slot's latest number and reply. It sends that reply again for a duplicate
 * request, and drops an older request.
 */
struct rpc_msg_header {
	uint64_t number;
	uint32_t len;
	uint16_t slot;
	/*
	 * In a request, the handler. In a reply, 0 or a Linux errno, whose reason is the payload.
	 */
	uint16_t code;
};

struct rpc_remote_buffer {
	uint64_t addr; /* in a request, an offset in the staging buffer */
	uint32_t rkey;
	uint32_t len;
};

/* What a session may have besides the UD path. The client asks for each when it first needs it. */
enum rpc_resource {
	RPC_HAS_RC_QP = 1,
	RPC_HAS_RING = 2,
	RPC_HAS_STAGING = 4,
};

/* What each end tells the other in a hello or its reply. */
struct rpc_conn_params {
	uint8_t resources; /* enum rpc_resource: those asked for, or those granted */
	uint8_t mtu;	   /* enum ibv_mtu */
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
	uint32_t timeout_ms; /* the client's, if the program has set one; or 0 */
};

struct rpc_hello_reply {
	struct rpc_header header;
	uint32_t error;
	char reason[124];
	uint64_t token;
	uint64_t identity; /* random, and new at each start of the server */
	uint32_t lease_ms;
	uint32_t receive_size;
	struct rpc_conn_params params;
	struct rpc_remote_buffer staging;
};

/*
 * iWARP has no UD. A client first connects the session's RC QP, and that carries all packets. The
 * `qp_num` of a route is then the TCP port of its server. This is the private data of the client's
 * request, and of a rejection, by which the listening server passes a client on to a sibling.
 */
struct rpc_connect {
	uint8_t version;
	uint8_t is_direct; /* the client wants this very server */
	uint16_t port;	   /* in a rejection: the sibling's, or 0 if the server has no room */
};

#define RPC_OVERHEAD (sizeof(struct rpc_header) + sizeof(struct rpc_msg_header))

static_assert(RPC_OVERHEAD == 40 && sizeof(struct rpc_hello) == 64, "wire sizes");
static_assert(sizeof(struct rpc_hello_reply) == 224, "wire size, which the least MTU must carry");
static_assert(RPC_OVERHEAD + RPC_MAX_REASON <= RPC_MIN_DATAGRAM, "an error fits a datagram");

static inline uint32_t
rpc_mtu_bytes(enum ibv_mtu mtu)
{
	return UINT32_C(128) << mtu;
}

struct rpc_parser {
	const uint8_t *at, *end;
};

/*
 * Parses the next message. Its header is copied, because the sender may still be able to write to
 * the packet. `*payload` is NULL if the packet ends before the payload does.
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
