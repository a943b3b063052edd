/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The fast path. Packets mostly come in runs: consecutive packets of one QP that differ only in
 * PSN, extension headers and payload. A loop over a run does once what the packets share.
 *
 * The fast path has no rules of its own. Each operation is one inline body, which the general path
 * calls for a packet, and which a loop calls with constant arguments. A loop stops at the first
 * packet that the body refuses, and the general path then takes that packet and reports the error.
 * A loop starts only if the QP has none of the reasons below that matter to it.
 */

#ifndef UROCE_TRANSPORT_FAST_PATH_H
#define UROCE_TRANSPORT_FAST_PATH_H

#include "transport/qp_pvt.h"
#include "wire/icrc.h"
#include "wire/predict.h"
#include "wire/psn.h"

/* The reasons to go slow. */
enum uroce_slow {
	UROCE_SLOW_DISABLED = 1 << 0, /* by the setting fast_paths=0 */
	UROCE_SLOW_NOT_RC = 1 << 1,
	UROCE_SLOW_IN_ERROR = 1 << 2,
	UROCE_SLOW_DEFERRED = 1 << 3,	   /* copies are made, and may fail, only at the flush */
	UROCE_SLOW_CONGESTED = 1 << 4,	   /* each packet may be marked, or call for a CNP */
	UROCE_SLOW_RESPONDER_GAP = 1 << 5, /* a request is missing, or was refused by an RNR NAK */
	UROCE_SLOW_REQUESTER_GAP = 1 << 6, /* selective recovery is under way */
	UROCE_SLOW_CREDITS = 1 << 7,	   /* each message and each ACK changes the credit count */
	UROCE_SLOW_NOT_SENDING = 1 << 8, /* the QP is not in RTS, or is UD and so has no one path */
	UROCE_SLOW_RESENDING = 1 << 9,	 /* an admitted request has packets left to send */
	UROCE_SLOW_RECEIVES =
		1 << 10, /* a receive is taken, an SRQ limit is set, or the CQ is lost */
	UROCE_SLOW_FOREIGN = 1 << 11, /* none of the memory is mapped in this process */
};

/* Whether the QP has any of the reasons in `mask`, which is a constant. */
static uroce_always_inline bool
uroce_qp_is_slow(const struct uroce_qp *qp, const unsigned int mask)
{
	const struct uroce_core_qp *core = &qp->core;
	const struct uroce_requester *req = &qp->req;
	const struct uroce_responder *resp = &qp->resp;
	const struct uroce_mem *mem = req->stream.mem;

#define HAS(reason, condition) ((mask & UROCE_SLOW_##reason) && uroce_unlikely(condition))
	return HAS(DISABLED, !uroce_qp_transport(qp)->tuning.fast_paths) ||
	       HAS(NOT_RC, qp->service != UROCE_RC) || HAS(IN_ERROR, core->state == IBV_QPS_ERR) ||
	       HAS(DEFERRED, !uroce_mem_is_direct(mem) && !mem->ops->copies_at_once) ||
	       HAS(FOREIGN, !uroce_mem_is_direct(mem) && !mem->is_mapped) ||
	       HAS(CONGESTED, qp->marked | uroce_qp_transport(qp)->marking) ||
	       HAS(RESPONDER_GAP, resp->due > UROCE_DUE_ACK || resp->sent_psn_nak ||
					  resp->sent_rnr_nak || !TAILQ_EMPTY(&resp->ooo)) ||
	       HAS(REQUESTER_GAP,
		   uroce_recovery_is_selective(req->recovery.state) || !TAILQ_EMPTY(&req->ooo)) ||
	       HAS(CREDITS, req->credit_limited) ||
	       HAS(NOT_SENDING, core->state != IBV_QPS_RTS || qp->service == UROCE_UD) ||
	       HAS(RESENDING, req->sending != req->admitted) ||
	       HAS(RECEIVES,
		   core->recv.rq != NULL || core->rq->limit != 0 || core->recv_cq->overrun);
#undef HAS
}

/* Received frames whose headers are predicted from `pkt`. */
struct uroce_rx_run {
	struct uroce_packet pkt;
	const struct uroce_frame *next, *end;
};

/* Parses the next frame into `run->pkt`, if there is one, and returns whether it has `psn`. */
static uroce_always_inline bool
uroce_rx_run_next_is(struct uroce_rx_run *run, uint32_t psn, uint16_t flags)
{
	if (run->next == run->end)
		return false;
	uroce_parse_predicted(&run->pkt, run->next, flags);
	return run->pkt.hdr.psn == (psn & UROCE_PSN_MASK);
}

/*
 * Copies the payloads of up to `count` Middle packets, from `psn` on, to `addr`. Their ICRCs have
 * not been checked. Returns how many it has taken; one that asks for an ACK is left. It takes none
 * if the stream's memory cannot be written directly.
 */
uint32_t uroce_rx_copy_middles(const struct uroce_packet *pkt, const struct uroce_frame *frames,
			       uint32_t count, uint32_t psn, struct uroce_stream *stream,
			       uint64_t addr);

#endif
