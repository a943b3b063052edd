/* SPDX-License-Identifier: BSD-3-Clause */

#include "queue/entry.h"

#include "wire/opcode.h"

#define RC (1 << IBV_QPT_RC)
#define RELIABLE (RC | 1 << IBV_QPT_XRC_SEND)
#define CONNECTED (RELIABLE | 1 << IBV_QPT_UC)
#define ANY (CONNECTED | 1 << IBV_QPT_UD)

#define SEND (UROCE_WR_GATHERS | UROCE_WR_RECEIVED)
#define ATOMIC (UROCE_WR_RD_ATOMIC | UROCE_WR_WORD)

/* clang-format off */
#define PACKETS(op, ending) \
	{UROCE_##op##_MIDDLE, UROCE_##op##_FIRST, UROCE_##op##_LAST##ending, UROCE_##op##_ONLY##ending}
#define ONE(opcode) {[UROCE_ONLY] = UROCE_##opcode}

const struct uroce_wr_kind uroce_wr_kinds[UROCE_WR_OPCODES] = {
	[IBV_WR_SEND] =
		{"SEND", ANY, SEND, IBV_WC_SEND, PACKETS(SEND, )},
	[IBV_WR_SEND_WITH_IMM] =
		{"SEND with immediate", ANY, SEND, IBV_WC_SEND, PACKETS(SEND, _IMM)},
	[IBV_WR_SEND_WITH_INV] =
		{"SEND with invalidate", RELIABLE, SEND, IBV_WC_SEND, PACKETS(SEND, _INV)},
	[IBV_WR_RDMA_WRITE] =
		{"WRITE", CONNECTED, UROCE_WR_GATHERS, IBV_WC_RDMA_WRITE, PACKETS(WRITE, )},
	[IBV_WR_RDMA_WRITE_WITH_IMM] =
		{"WRITE with immediate", CONNECTED, SEND, IBV_WC_RDMA_WRITE, PACKETS(WRITE, _IMM)},
	[IBV_WR_RDMA_READ] =
		{"READ", RELIABLE, UROCE_WR_RD_ATOMIC, IBV_WC_RDMA_READ, ONE(READ_REQUEST)},
	[IBV_WR_ATOMIC_CMP_AND_SWP] =
		{"compare-and-swap", RELIABLE, ATOMIC, IBV_WC_COMP_SWAP, ONE(CMP_SWAP)},
	[IBV_WR_ATOMIC_FETCH_AND_ADD] =
		{"fetch-and-add", RELIABLE, ATOMIC, IBV_WC_FETCH_ADD, ONE(FETCH_ADD)},
	[UROCE_WR_MASKED_CMP_SWAP] =
		{"masked compare-and-swap", RC, ATOMIC | UROCE_WR_MASKED, IBV_WC_COMP_SWAP,
		 ONE(MASKED_CMP_SWAP)},
	[UROCE_WR_MASKED_FETCH_ADD] =
		{"masked fetch-and-add", RC, ATOMIC | UROCE_WR_MASKED, IBV_WC_FETCH_ADD,
		 ONE(MASKED_FETCH_ADD)},
	[IBV_WR_ATOMIC_WRITE] =
		{"atomic write", RELIABLE, ATOMIC | UROCE_WR_GATHERS, IBV_WC_ATOMIC_WRITE,
		 ONE(ATOMIC_WRITE)},
	[IBV_WR_BIND_MW] =
		{"window bind", CONNECTED, UROCE_WR_LOCAL, IBV_WC_BIND_MW, {0}},
	[IBV_WR_LOCAL_INV] =
		{"local invalidate", CONNECTED, UROCE_WR_LOCAL, IBV_WC_LOCAL_INV, {0}},
};
/* clang-format on */
