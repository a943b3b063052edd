/* SPDX-License-Identifier: BSD-3-Clause */

/* Send completions, in the order of posting: for success, for an error, and for a flush. */
#include "transport/roles.h"

/* Completes the oldest request. The caller releases its ring entry before the CQ is published. */
static void
retire(struct uroce_qp *qp, const struct uroce_request *request, enum ibv_wc_status status)
{
	qp->core.sq.index++;
	uroce_qp_complete(qp, qp->core.send_cq,
			  &(struct ibv_wc){
				  .wr_id = request->wr_id,
				  .status = status,
				  .opcode = uroce_wr_kinds[request->opcode].wc_opcode,
				  .byte_len = request->length,
				  .qp_num = qp->core.qpn,
			  },
			  (struct uroce_wr_counts){.sends = request->signaled});
}

static uroce_cold void
flush_send_queue(struct uroce_qp *qp)
{
	struct uroce_requester *req = &qp->req;
	struct uroce_ring *sq = &qp->core.sq;

	while (sq->index != req->admitted)
		retire(qp, uroce_request_at(qp, sq->index), IBV_WC_WR_FLUSH_ERR);
	while ((int32_t)(sq->limit - sq->index) > 0) {
		struct uroce_send_wqe wqe;

		uroce_ring_copy_out(&wqe, uroce_ring_entry(sq, sq->index), sizeof(wqe));
		retire(qp,
		       &(struct uroce_request){.wr_id = wqe.wr_id,
					       .opcode = wqe.opcode % UROCE_WR_OPCODES,
					       .signaled = qp->core.signal_all ||
							   (wqe.flags & IBV_SEND_SIGNALED)},
		       IBV_WC_WR_FLUSH_ERR);
	}
	req->sending = req->admitted = sq->limit = sq->index;
	req->unacked_psn = req->next_psn = req->end_psn = req->high_psn;
	req->rd_atomic_pending = 0;
	uroce_ring_release(sq);
}

/* A send error moves a reliable QP to ERR. An unreliable one goes to SQE, and still receives. */
static uroce_cold void
on_send_error(struct uroce_qp *qp, const struct uroce_request *failed)
{
	enum ibv_wc_status status = failed->status;

	UROCE_COUNT_FOR_LANE(qp, req_cqe_error, 1);
	UROCE_COUNT_FOR_LANE(qp, req_transport_retries_exceeded, status == IBV_WC_RETRY_EXC_ERR);
	UROCE_COUNT_FOR_LANE(qp, req_rnr_retries_exceeded, status == IBV_WC_RNR_RETRY_EXC_ERR);
	UROCE_COUNT_FOR_LANE(qp, req_remote_access_errors, status == IBV_WC_REM_ACCESS_ERR);
	UROCE_COUNT_FOR_LANE(qp, req_remote_invalid_request, status == IBV_WC_REM_INV_REQ_ERR);
	if (uroce_qp_is_reliable(qp) || qp->core.state == IBV_QPS_ERR) {
		uroce_qp_abort(qp,
			       &(struct uroce_qp_failure){UROCE_FAILED_AS_REQUESTER, failed->status,
							  failed->opcode, .psn = failed->first_psn,
							  failed->length});
	} else {
		qp->core.state = IBV_QPS_SQE;
		uroce_requester_halt(qp);
	}
}

void
uroce_retire_acked(struct uroce_qp *qp, uint32_t unacked_psn)
{
	struct uroce_ring *sq = &qp->core.sq;
	uint32_t oldest = sq->index, index = oldest;

	for (; index != qp->req.admitted; index++) {
		const struct uroce_request *request = uroce_request_at(qp, index);

		if (uroce_unlikely(request->status != IBV_WC_SUCCESS) ||
		    uroce_psn_before(unacked_psn, request->end_psn))
			break;
		if (request->signaled) {
			sq->index = index;
			retire(qp, request, IBV_WC_SUCCESS);
		}
	}
	sq->index = index;
	if (index != oldest)
		uroce_ring_release(sq);
}

void
uroce_retire_commit(struct uroce_qp *qp)
{
	struct uroce_requester *req = &qp->req;
	struct uroce_core_qp *core = &qp->core;
	const struct uroce_request *oldest;

	if (uroce_unlikely(req->stream.failed)) {
		req->stream.failed = false;
		UROCE_COUNT(qp, memory_faults);
		uroce_requester_fail(qp, req->stream.failed_seq, IBV_WC_LOC_PROT_ERR);
	}
	uroce_retire_acked(qp, req->unacked_psn);
	oldest = uroce_request_at(qp, core->sq.index);
	if (core->sq.index != req->admitted && uroce_unlikely(oldest->status != IBV_WC_SUCCESS)) {
		retire(qp, oldest, oldest->status);
		on_send_error(qp, oldest);
	}
	if (uroce_unlikely(core->state >= IBV_QPS_SQE))
		flush_send_queue(qp);

	if (uroce_unlikely(qp->draining) && core->sq.index == req->admitted) {
		qp->draining = false;
		if (qp->drain_event) {
			uroce_cq_publish_all(core->lane);
			uroce_qp_raise(core, IBV_EVENT_SQ_DRAINED);
		}
	}
}
