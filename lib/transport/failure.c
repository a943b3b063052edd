/* SPDX-License-Identifier: BSD-3-Clause */

#include "transport/failure.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/names.h"
#include "transport/roles.h"

static uint32_t
right_for(enum uroce_op op)
{
	if (op == UROCE_OP_WRITE || op == UROCE_OP_ATOMIC_WRITE)
		return IBV_ACCESS_REMOTE_WRITE;
	if (op == UROCE_OP_CMP_SWAP || op == UROCE_OP_FETCH_ADD)
		return IBV_ACCESS_REMOTE_ATOMIC;
	return op == UROCE_OP_READ ? IBV_ACCESS_REMOTE_READ : 0;
}

static const char *
why_denied(const struct uroce_qp *qp, const struct uroce_packet *pkt, uint32_t rkey)
{
	const struct uroce_region *region = uroce_key_find(&qp->context->keys, rkey);

	if (region == NULL)
		return "no region or window has that key";
	if (qp->service != UROCE_XRC && region->pd != qp->pd)
		return "the key is of another protection domain";
	if (!(region->access & right_for(pkt->info->op)))
		return "the key lacks that remote right";
	if (region->qpn != 0 && region->qpn != qp->qpn)
		return "the window is bound to another QP";
	return "the range is not inside the key's region";
}

static const char *
why_invalid(const struct uroce_qp *qp, const struct uroce_packet *pkt)
{
	enum uroce_op op = pkt->info->op;

	if (op == UROCE_OP_UNSUPPORTED ||
	    ((pkt->info->flags & UROCE_F_MASKS) && !qp->masked_atomics))
		return "the operation is not supported";
	if (qp->resp.message != (pkt->info->flags & UROCE_F_FIRST ? UROCE_OP_NONE : op))
		return "it does not follow from the packet before it";
	if (pkt->hdr.payload_len > uroce_qp_mtu(qp) ||
	    (!(pkt->info->flags & UROCE_F_LAST) && pkt->hdr.payload_len != uroce_qp_mtu(qp)))
		return "the two QPs have different path MTUs";
	if (right_for(op) & ~qp->access)
		return "qp_access_flags lacks that remote right";
	if (op != UROCE_OP_SEND && op != UROCE_OP_WRITE && !uroce_resp_res_available(qp))
		return "more READs and atomics are in flight than max_dest_rd_atomic";
	if ((pkt->info->flags & UROCE_F_ATOMICETH) && pkt->hdr.va % sizeof(uint64_t) != 0)
		return "the address is not aligned to 8";
	return qp->service == UROCE_XRC ? "its SRQ or its length is wrong" : "its length is wrong";
}

struct uroce_qp_failure
uroce_qp_refusal(const struct uroce_qp *qp, const struct uroce_packet *pkt, uint32_t psn,
		 enum uroce_verdict verdict)
{
	struct uroce_qp_failure failure = {UROCE_FAILED_TO_SERVE, verdict, .psn = psn};

	if (pkt == NULL)
		return failure;
	failure.opcode = pkt->hdr.opcode;
	if (verdict == UROCE_INVALID_REQUEST) {
		failure.detail = why_invalid(qp, pkt);
	} else if (verdict == UROCE_ACCESS_DENIED || verdict == UROCE_ACCESS_DENIED_IMM) {
		/* Only a WRITE's first packet says where it goes. */
		bool is_write = pkt->info->op == UROCE_OP_WRITE;

		failure.rkey = is_write ? qp->resp.rkey : pkt->hdr.rkey;
		failure.va = is_write ? qp->resp.va : pkt->hdr.va;
		failure.length = is_write			  ? qp->resp.length
				 : pkt->info->op == UROCE_OP_READ ? pkt->hdr.dma_len
								  : sizeof(uint64_t);
		failure.detail = why_denied(qp, pkt, failure.rkey);
	}
	return failure;
}

void
uroce_qp_note_failure(struct uroce_qp *qp, const struct uroce_qp_failure *failure)
{
	struct uroce_transport *transport = qp->transport;
	bool served = failure->cause == UROCE_FAILED_TO_SERVE;

	if (qp->state == IBV_QPS_ERR)
		return;
	qp->stats->failure = *failure;
	transport->counters.qp_errors += failure->cause != UROCE_FAILED_ON_PURPOSE;
	transport->counters.resp_local_length_error +=
		served && failure->code == UROCE_RECEIVE_TOO_SMALL;
	transport->counters.resp_remote_access_errors += served &&
							 failure->code >= UROCE_ACCESS_DENIED &&
							 failure->code <= UROCE_CANNOT_INVALIDATE;
	if (transport->on_failure != NULL)
		transport->on_failure(transport->owner, qp);
}

static void
explain_refusal(const struct uroce_qp_failure *failure, char text[UROCE_FAILURE_TEXT])
{
	static const char *const reasons[] = {
		[UROCE_INVALID_REQUEST] = "it is invalid",
		[UROCE_RECEIVE_TOO_SMALL] = "the message is longer than the receive that it took",
		[UROCE_RECEIVE_BAD_BUFFER] =
			"the receive's buffer is outside its region, or lacks the right to write",
		[UROCE_ACCESS_DENIED] = "its key was taken back while it was being answered",
		[UROCE_ACCESS_DENIED_IMM] = "its key was refused",
		[UROCE_CANNOT_INVALIDATE] = "it names no window that it may invalidate",
		[UROCE_MEMORY_FAULT] = "the program's registered memory is no longer mapped",
		[UROCE_CQ_FULL] = "the CQ for its receive is full",
	};
	const char *name = uroce_opcodes[failure->opcode].name;
	uint32_t psn = failure->psn & UROCE_PSN_MASK;

	if (failure->detail == NULL)
		snprintf(text, UROCE_FAILURE_TEXT, "it refused the peer's request at PSN %u: %s",
			 psn, reasons[failure->code]);
	else if (failure->code == UROCE_INVALID_REQUEST)
		snprintf(text, UROCE_FAILURE_TEXT, "it refused the peer's %s at PSN %u: %s", name,
			 psn, failure->detail);
	else
		snprintf(text, UROCE_FAILURE_TEXT,
			 "it refused the peer's %s at PSN %u, for %u bytes at %#" PRIx64
			 " with rkey %#x: %s",
			 name, psn, failure->length, failure->va, failure->rkey, failure->detail);
}

void
uroce_qp_explain(const struct uroce_qp *qp, char text[UROCE_FAILURE_TEXT])
{
	static const char *const plain[] = {
		[UROCE_NOT_FAILED] = "",
		[UROCE_FAILED_ON_PURPOSE] = "its program moved it there",
		[UROCE_FAILED_CQ_FULL] = "its CQ is full: make that larger, or poll it sooner",
		[UROCE_FAILED_SRQ_GONE] = "the SRQ of a message under way was destroyed",
	};
	const struct uroce_qp_failure *failure = &qp->stats->failure;
	const char *name = uroce_wr_kinds[failure->opcode % UROCE_WR_OPCODES].name;

	if (failure->cause == UROCE_FAILED_TO_SERVE)
		explain_refusal(failure, text);
	else if (failure->cause == UROCE_FAILED_TO_SEND)
		snprintf(text, UROCE_FAILURE_TEXT, "its %s of %u bytes at PSN %u failed: %s",
			 name != NULL ? name : "request", failure->length,
			 failure->psn & UROCE_PSN_MASK, uroce_wc_status_name(failure->code));
	else
		snprintf(text, UROCE_FAILURE_TEXT, "%s", plain[failure->cause]);
}
