/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The rules for admitting a send work request (WQE): whether it is valid, whether it may start now,
 * and its PSNs. The requester's general path and its fast path both use these.
 */

#ifndef UROCE_TRANSPORT_ADMIT_H
#define UROCE_TRANSPORT_ADMIT_H

#include "transport/qp_pvt.h"
#include "wire/psn.h"

/* Whether the QP has the WQE's operation, and room for its SGEs or its inline bytes. */
static uroce_always_inline bool
uroce_wqe_is_valid(const struct uroce_qp *qp, const struct uroce_send_wqe *wqe)
{
	uint8_t traits;

	if (!uroce_wr_allowed(wqe->opcode, qp->core.type))
		return false;
	traits = uroce_wr_kinds[wqe->opcode].traits;
	if (((traits & UROCE_WR_MASKED) && !qp->core.masked_atomics) ||
	    ((traits & UROCE_WR_RD_ATOMIC) && qp->max_rd_atomic == 0))
		return false;
	if (wqe->flags & IBV_SEND_INLINE)
		return (traits & UROCE_WR_GATHERS) && wqe->count <= qp->core.cap.max_inline_data;
	return wqe->count <= qp->core.cap.max_send_sge;
}

static uroce_always_inline bool
uroce_wqe_length_is_valid(const struct uroce_qp *qp, uint8_t traits, uint64_t length)
{
	if (traits & UROCE_WR_WORD)
		return length == sizeof(uint64_t);
	if (uroce_unlikely(traits & UROCE_WR_EMPTY_RESPONSE))
		return length == 0;
	return length <= (qp->service == UROCE_UD ? uroce_qp_mtu(qp) : UROCE_MAX_MESSAGE);
}

/* For checking the keys of the WQE's buffers, which are either read or written. */
static uroce_always_inline struct uroce_accessor
uroce_wqe_accessor(const struct uroce_qp *qp, uint8_t traits)
{
	return uroce_qp_accessor(&qp->core, qp->core.pd,
				 traits & UROCE_WR_GATHERS ? UROCE_ACCESS_LOCAL
							   : UROCE_ACCESS_LOCAL_WRITE);
}

/*
 * Whether a valid WQE must wait for responses before it starts. With the constant `fast`, the
 * caller knows that it has no fence, that it fits in the send window, and that there are no credits
 * to heed.
 */
static uroce_always_inline bool
uroce_wqe_must_wait(const struct uroce_qp *qp, uint8_t flags, uint8_t traits, uint32_t psns,
		    const bool fast)
{
	const struct uroce_requester *req = &qp->req;
	uint32_t outstanding = req->end_psn - req->unacked_psn;

	/*
	 * A fence waits for READs and atomics. On a bind or an invalidate it waits for everything.
	 */
	if (!fast && (flags & IBV_SEND_FENCE) &&
	    (traits & UROCE_WR_LOCAL ? outstanding : req->rd_atomic_pending) != 0)
		return uroce_qp_is_reliable(qp);
	if (traits & UROCE_WR_RD_ATOMIC)
		return req->rd_atomic_pending == qp->max_rd_atomic ||
		       (!fast && outstanding + psns > UROCE_PSN_HALF);
	/*
	 * With no credit left, one message at a time is sent. Its ACK or RNR NAK brings new credit.
	 */
	return !fast && req->credit_limited && (traits & UROCE_WR_RECEIVED) && req->credits <= 0 &&
	       outstanding != 0;
}

/* Notes the WQE at `index` of the send ring as admitted, with `psns` PSNs from `psn` on. */
static uroce_always_inline void
uroce_wqe_admit(struct uroce_qp *qp, uint32_t index, const struct uroce_send_wqe *wqe,
		uint8_t traits, uint32_t length, uint32_t psn, uint32_t psns,
		enum ibv_wc_status status)
{
	*uroce_request_at(qp, index) = (struct uroce_request){
		.wr_id = wqe->wr_id,
		.first_psn = psn,
		.end_psn = psn + psns,
		.length = length,
		.opcode = wqe->opcode % UROCE_WR_OPCODES,
		.count = (uint8_t)wqe->count,
		.signaled = qp->core.signal_all | ((wqe->flags & IBV_SEND_SIGNALED) != 0),
		.status = status,
	};
	if (psns != 0 && (traits & UROCE_WR_RD_ATOMIC) && qp->req.rd_atomic_pending++ == 0)
		qp->req.oldest_rd_atomic = index;
}

#endif
