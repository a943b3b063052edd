/* SPDX-License-Identifier: BSD-3-Clause */

#include "base/names.h"

#include "base/compiler.h"

#define NAME_OF(names, value) \
	((unsigned int)(value) < UROCE_DIM(names) && (names)[value] != NULL ? (names)[value] \
									    : "unknown")

const char *
uroce_qp_type_name(enum ibv_qp_type type)
{
	static const char *const names[] = {
		[IBV_QPT_RC] = "RC",
		[IBV_QPT_UC] = "UC",
		[IBV_QPT_UD] = "UD",
		[IBV_QPT_RAW_PACKET] = "raw packet",
		[IBV_QPT_XRC_SEND] = "XRC send",
		[IBV_QPT_XRC_RECV] = "XRC receive",
	};

	return NAME_OF(names, type);
}

const char *
uroce_qp_state_name(enum ibv_qp_state state)
{
	static const char *const names[] = {
		[IBV_QPS_RESET] = "RESET", [IBV_QPS_INIT] = "INIT", [IBV_QPS_RTR] = "RTR",
		[IBV_QPS_RTS] = "RTS",	   [IBV_QPS_SQD] = "SQD",   [IBV_QPS_SQE] = "SQE",
		[IBV_QPS_ERR] = "ERR",
	};

	return NAME_OF(names, state);
}

const char *
uroce_wc_status_name(enum ibv_wc_status status)
{
	static const char *const names[] = {
		[IBV_WC_SUCCESS] = "success",
		[IBV_WC_LOC_LEN_ERR] = "the message is too long for its buffer or its service",
		[IBV_WC_LOC_QP_OP_ERR] = "the work request does not suit its QP",
		[IBV_WC_LOC_PROT_ERR] =
			"a local buffer is outside its region, lacks a right, or is unmapped",
		[IBV_WC_WR_FLUSH_ERR] = "flushed, because the QP is in the error state",
		[IBV_WC_MW_BIND_ERR] = "the window cannot be bound or invalidated so",
		[IBV_WC_BAD_RESP_ERR] = "the peer's response does not fit the request",
		[IBV_WC_LOC_ACCESS_ERR] =
			"the peer's WRITE with immediate named a bad key or range",
		[IBV_WC_REM_INV_REQ_ERR] = "the request is invalid for the responding QP",
		[IBV_WC_REM_ACCESS_ERR] = "the peer refused the key, the range or the right",
		[IBV_WC_REM_OP_ERR] = "the peer could not carry out the request",
		[IBV_WC_RETRY_EXC_ERR] = "the peer did not answer, and the retries ran out",
		[IBV_WC_RNR_RETRY_EXC_ERR] = "the peer posted no receive, and the retries ran out",
	};

	return NAME_OF(names, status);
}
