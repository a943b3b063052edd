/* SPDX-License-Identifier: BSD-3-Clause */

#include "transport/failure.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/names.h"
#include "transport/roles.h"

#define ACCESS_ERROR(status) UROCE_NAK_ACCESS, IBV_WC_##status, IBV_EVENT_QP_ACCESS_ERR
#define INVALID_REQUEST(status) UROCE_NAK_INVALID, IBV_WC_##status, IBV_EVENT_QP_REQ_ERR
#define OPERATION_ERROR(status) UROCE_NAK_OPERATION, IBV_WC_##status, IBV_EVENT_QP_FATAL

/* clang-format off */
const struct uroce_verdict_report uroce_verdict_reports[UROCE_VERDICTS] = {
	[UROCE_RESP_RKEY_UNKNOWN] = {ACCESS_ERROR(WR_FLUSH_ERR),
		"no region or window has that key"},
	[UROCE_RESP_RKEY_WRONG_PD] = {ACCESS_ERROR(WR_FLUSH_ERR),
		"the key is of another protection domain"},
	[UROCE_RESP_RKEY_LACKS_ACCESS] = {ACCESS_ERROR(WR_FLUSH_ERR),
		"the key lacks that remote right"},
	[UROCE_RESP_RKEY_WRONG_QP] = {ACCESS_ERROR(WR_FLUSH_ERR),
		"the window is bound to another QP"},
	[UROCE_RESP_RKEY_OUT_OF_RANGE] = {ACCESS_ERROR(WR_FLUSH_ERR),
		"the range is not inside the key's region"},
	[UROCE_RESP_RKEY_REVOKED] = {ACCESS_ERROR(WR_FLUSH_ERR),
		"its key was taken back while it was being answered"},
	[UROCE_RESP_CANNOT_INVALIDATE] = {ACCESS_ERROR(MW_BIND_ERR),
		"it names no window that it may invalidate"},
	[UROCE_RESP_UNSUPPORTED_OPCODE] = {INVALID_REQUEST(REM_INV_REQ_ERR),
		"the operation is not supported"},
	[UROCE_RESP_OPCODE_SEQUENCE] = {INVALID_REQUEST(REM_INV_REQ_ERR),
		"it does not follow from the packet before it"},
	[UROCE_RESP_WRONG_MTU] = {INVALID_REQUEST(REM_INV_REQ_ERR),
		"the two QPs have different path MTUs"},
	[UROCE_RESP_QP_LACKS_ACCESS] = {INVALID_REQUEST(REM_INV_REQ_ERR),
		"qp_access_flags lacks that remote right"},
	[UROCE_RESP_TOO_MANY_RD_ATOMIC] = {INVALID_REQUEST(REM_INV_REQ_ERR),
		"more READs and atomics are in flight than max_dest_rd_atomic"},
	[UROCE_RESP_MISALIGNED_ATOMIC] = {INVALID_REQUEST(REM_INV_REQ_ERR),
		"the address is not aligned to 8"},
	[UROCE_RESP_WRONG_SRQ] = {INVALID_REQUEST(REM_INV_REQ_ERR),
		"its SRQ is wrong"},
	[UROCE_RESP_WRONG_LENGTH] = {INVALID_REQUEST(REM_INV_REQ_ERR),
		"its length is wrong"},
	[UROCE_RESP_RECV_TOO_SMALL] = {INVALID_REQUEST(LOC_LEN_ERR),
		"the message is longer than the receive that it took"},
	[UROCE_RESP_RECV_BAD_BUFFER] = {OPERATION_ERROR(LOC_PROT_ERR),
		"the receive's buffer is outside its region, or lacks the right to write"},
	[UROCE_RESP_MEMORY_FAULT] = {OPERATION_ERROR(WR_FLUSH_ERR),
		"the program's registered memory is no longer mapped"},
	[UROCE_RESP_CQ_FULL] = {OPERATION_ERROR(WR_FLUSH_ERR),
		"the CQ for its receive is full"},
};
/* clang-format on */

struct uroce_qp_failure
uroce_responder_failure(const struct uroce_qp *qp, const struct uroce_packet *pkt, uint32_t psn,
			enum uroce_verdict verdict)
{
	struct uroce_qp_failure failure = {UROCE_FAILED_AS_RESPONDER, verdict, .psn = psn};

	if (pkt == NULL)
		return failure;
	failure.opcode = pkt->hdr.opcode;
	failure.names_packet = uroce_verdict_reports[verdict].status == IBV_WC_REM_INV_REQ_ERR;
	if (!uroce_verdict_is_bad_rkey(verdict))
		return failure;
	/* Only the first packet of a WRITE says where it goes. */
	if (pkt->info->flags & UROCE_F_FIRST) {
		failure.rkey = pkt->hdr.rkey;
		failure.va = pkt->hdr.va;
		failure.length =
			pkt->info->flags & UROCE_F_RETH ? pkt->hdr.dma_len : sizeof(uint64_t);
	} else {
		failure.rkey = qp->resp.rkey;
		failure.va = qp->resp.va;
		failure.length = qp->resp.length;
	}
	return failure;
}

void
uroce_qp_note_failure(struct uroce_qp *qp, const struct uroce_qp_failure *failure)
{
	struct uroce_transport *transport = uroce_qp_transport(qp);

	qp->stats->failure = *failure;
	UROCE_COUNT_FOR_LANE(qp, qp_errors, failure->cause != UROCE_FAILED_ON_PURPOSE);
	if (failure->cause == UROCE_FAILED_AS_RESPONDER) {
		UROCE_COUNT_FOR_LANE(qp, resp_local_length_error,
				     failure->code == UROCE_RESP_RECV_TOO_SMALL);
		UROCE_COUNT_FOR_LANE(qp, resp_remote_access_errors,
				     uroce_verdict_reports[failure->code].syndrome ==
					     UROCE_NAK_ACCESS);
	}
	if (transport->core.on_failure != NULL)
		transport->core.on_failure(transport->core.owner, &qp->core);
}

bool
uroce_qp_failed_on_purpose(const struct uroce_core_qp *core)
{
	return uroce_qp_of(core)->stats->failure.cause == UROCE_FAILED_ON_PURPOSE;
}

static void
explain_responder(const struct uroce_qp_failure *failure, char text[UROCE_FAILURE_TEXT])
{
	const char *name = uroce_opcodes[failure->opcode].name;
	const char *reason = uroce_verdict_reports[failure->code].reason;
	uint32_t psn = failure->psn & UROCE_PSN_MASK;

	if (uroce_verdict_is_bad_rkey(failure->code))
		snprintf(text, UROCE_FAILURE_TEXT,
			 "it refused the peer's %s at PSN %u, for %u bytes at %#" PRIx64
			 " with rkey %#x: %s",
			 name, psn, failure->length, failure->va, failure->rkey, reason);
	else
		snprintf(text, UROCE_FAILURE_TEXT, "it refused the peer's %s at PSN %u: %s",
			 failure->names_packet ? name : "request", psn, reason);
}

void
uroce_qp_explain(const struct uroce_core_qp *core, char text[UROCE_FAILURE_TEXT])
{
	static const char *const plain[] = {
		[UROCE_NOT_FAILED] = "",
		[UROCE_FAILED_ON_PURPOSE] = "its program moved it there",
		[UROCE_FAILED_CQ_FULL] = "its CQ is full: make that larger, or poll it sooner",
		[UROCE_FAILED_SRQ_GONE] = "the SRQ of a message under way was destroyed",
	};
	const struct uroce_qp_failure *failure = &uroce_qp_of(core)->stats->failure;
	const char *name = uroce_wr_kinds[failure->opcode % UROCE_WR_OPCODES].name;

	if (failure->cause == UROCE_FAILED_AS_RESPONDER)
		explain_responder(failure, text);
	else if (failure->cause == UROCE_FAILED_AS_REQUESTER)
		snprintf(text, UROCE_FAILURE_TEXT, "its %s of %u bytes at PSN %u failed: %s",
			 name != NULL ? name : "request", failure->length,
			 failure->psn & UROCE_PSN_MASK, uroce_wc_status_name(failure->code));
	else
		snprintf(text, UROCE_FAILURE_TEXT, "%s", plain[failure->cause]);
}
