/* SPDX-License-Identifier: BSD-3-Clause */

/* The entries of the send, receive and completion rings. */

#ifndef UROCE_QUEUE_ENTRY_H
#define UROCE_QUEUE_ENTRY_H

#include <assert.h>
#include <infiniband/verbs.h>
#include <stdbool.h>

#include "base/compiler.h"

/* Work request opcodes of our own, in numbers that enum ibv_wr_opcode leaves free. */
enum {
	UROCE_WR_MASKED_CMP_SWAP = 12,
	UROCE_WR_MASKED_FETCH_ADD = 13,
	UROCE_WR_OPCODES = 16,
};

/* rdma-core 44 lacks these: IBV_WR_FLUSH, IBV_WC_FLUSH and IBV_ACCESS_FLUSH_*. */
#define UROCE_WR_FLUSH 14
#define UROCE_WC_FLUSH 8
#define UROCE_ACCESS_FLUSH_GLOBAL (1 << 8)
#define UROCE_ACCESS_FLUSH_PERSISTENT (1 << 9)

#define UROCE_ACCESS_REMOTE \
	(IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)

/* Beside enum ibv_send_flags: the bind came through ibv_bind_mw(), for a window of type 1. */
#define UROCE_SEND_BIND_TYPE_1 0x80

/* Followed by `count` SGEs, or with IBV_SEND_INLINE by `count` bytes. */
struct uroce_send_wqe {
	uint64_t wr_id;
	uint8_t opcode;
	uint8_t flags;
	uint16_t count;
	uint32_t target; /* UD: the QP; XRC: the SRQ; a FLUSH: its FETH */
	uint32_t imm;	 /* in host order; or the key to invalidate; or a window's new key */
	uint32_t rkey;
	uint64_t remote_addr;
	union {
		struct {
			uint64_t swap_add;
			uint64_t compare;
		} atomic;
		struct {
			uint32_t ah;
			uint32_t qkey;
		} ud;
		struct {
			uint64_t length;
			uint32_t lkey;
			uint32_t access;
		} bind; /* `rkey` names the window, and `remote_addr` its start */
		uint32_t flush_length;
	};
};

/* A masked atomic has one SGE, and these after it. */
struct uroce_wqe_masks {
	uint64_t swap;
	uint64_t compare;
};

/* Followed by `count` SGEs. */
struct uroce_recv_wqe {
	uint64_t wr_id;
	uint32_t count;
	uint32_t reserved;
};

/* Requests whose completions the program's side keeps room for: see verbs/cq_space.h. */
struct uroce_wr_counts {
	uint32_t sends;	   /* signalled ones */
	uint32_t receives; /* but for an SRQ's */
};

struct uroce_cqe {
	struct ibv_wc wc;
	uint64_t time_ns;
	struct uroce_wr_counts counts; /* of this one request */
};

static_assert(sizeof(struct uroce_send_wqe) + sizeof(struct ibv_sge) == UROCE_CACHE_LINE,
	      "a request with one SGE is one cache line");
static_assert(sizeof(struct uroce_cqe) == UROCE_CACHE_LINE, "a completion is one cache line");

/* Where a packet stands in its message; the bits are "first" and "last". */
enum uroce_position {
	UROCE_MIDDLE,
	UROCE_FIRST,
	UROCE_LAST,
	UROCE_ONLY,
};

enum uroce_wr_trait {
	UROCE_WR_GATHERS = 1 << 0,   /* its buffers are the payload, and may be inline */
	UROCE_WR_RD_ATOMIC = 1 << 1, /* it completes only by its own response */
	UROCE_WR_WORD = 1 << 2,	     /* it works on 8 aligned bytes */
	UROCE_WR_RECEIVED = 1 << 3,  /* it uses one of the peer's receives */
	UROCE_WR_LOCAL = 1 << 4,     /* it sends nothing */
	UROCE_WR_MASKED = 1 << 5,
	UROCE_WR_EMPTY_RESPONSE = 1 << 6, /* its response is a READ's, with no payload */
};

/* What a work request opcode does. Posting and the requester check by the same table. */
struct uroce_wr_kind {
	const char *name;
	uint16_t qp_types; /* a bit for each enum ibv_qp_type that has it */
	uint8_t traits;
	uint8_t wc_opcode;
	uint8_t opcodes[4]; /* on the wire, by enum uroce_position */
};

extern const struct uroce_wr_kind uroce_wr_kinds[UROCE_WR_OPCODES];

static inline bool
uroce_wr_allowed(unsigned int opcode, enum ibv_qp_type type)
{
	return opcode < UROCE_WR_OPCODES && (uroce_wr_kinds[opcode].qp_types >> type & 1);
}

#endif
