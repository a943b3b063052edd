/* SPDX-License-Identifier: BSD-3-Clause */

/* From work requests to request packets. */
#include "transport/roles.h"

#define QKEY_USE_OWN UINT32_C(0x80000000)

/*
 * A request while its packets are built. The ring entry is copied and its keys are checked anew
 * on every turn, so a region that has gone is never read, and the ring need not be trusted.
 */
struct work {
	struct uroce_send_wqe wqe;
	struct uroce_spans spans;
};

static uroce_always_inline bool
fits_qp(const struct uroce_qp *qp, const struct uroce_send_wqe *wqe)
{
	uint8_t traits;

	if (!uroce_wr_allowed(wqe->opcode, qp->type))
		return false;
	traits = uroce_wr_kinds[wqe->opcode].traits;
	if (((traits & UROCE_WR_MASKED) && !qp->masked_atomics) ||
	    ((traits & UROCE_WR_RD_ATOMIC) && qp->max_rd_atomic == 0))
		return false;
	if (wqe->flags & IBV_SEND_INLINE)
		return (traits & UROCE_WR_GATHERS) && wqe->count <= qp->cap.max_inline_data;
	return wqe->count <= qp->cap.max_send_sge;
}

static uroce_always_inline enum ibv_wc_status
load(const struct uroce_qp *qp, struct work *work)
{
	const struct ibv_sge *sges = uroce_request_sges(&qp->req, qp->req.sending);
	struct uroce_accessor who = uroce_qp_accessor(qp, qp->pd);
	uint8_t traits;

	uroce_ring_copy_out(&work->wqe, uroce_ring_entry(&qp->req.sq, qp->req.sending),
			    sizeof(work->wqe));
	if (uroce_unlikely(!fits_qp(qp, &work->wqe)))
		return IBV_WC_LOC_QP_OP_ERR;
	traits = uroce_wr_kinds[work->wqe.opcode].traits;
	if (work->wqe.flags & IBV_SEND_INLINE) {
		uroce_spans_init_one(&work->spans, (uintptr_t)sges, work->wqe.count);
		work->spans.in_ring = true;
	} else if (!uroce_sges_translate(&who, sges, work->wqe.count,
					 traits & UROCE_WR_GATHERS ? 0 : IBV_ACCESS_LOCAL_WRITE,
					 &work->spans)) {
		return IBV_WC_LOC_PROT_ERR;
	}
	if (uroce_unlikely(work->spans.total > (qp->service == UROCE_UD ? uroce_qp_mtu(qp)
									: UROCE_MAX_MESSAGE) ||
			   ((traits & UROCE_WR_WORD) && work->spans.total != sizeof(uint64_t))))
		return IBV_WC_LOC_LEN_ERR;
	return IBV_WC_SUCCESS;
}

static enum ibv_wc_status
run_local(const struct uroce_qp *qp, const struct uroce_send_wqe *wqe)
{
	struct uroce_accessor who = uroce_qp_accessor(qp, qp->pd);
	bool done = wqe->opcode == IBV_WR_BIND_MW
			    ? uroce_mw_bind(&who, wqe)
			    : uroce_mw_invalidate(&(struct uroce_accessor){who.keys, who.pd, 0},
						  wqe->imm);

	return done ? IBV_WC_SUCCESS : IBV_WC_MW_BIND_ERR;
}

/* Whether a sound request must wait for responses before it starts. */
static bool
must_wait(const struct uroce_qp *qp, uint8_t flags, uint8_t traits, uint32_t psns)
{
	const struct uroce_requester *req = &qp->req;
	uint32_t outstanding = req->end_psn - req->unacked_psn;

	/* A fence waits for READs and atomics; before a window changes, for everything. */
	if ((flags & IBV_SEND_FENCE) &&
	    (traits & UROCE_WR_LOCAL ? outstanding : req->rd_atomic_pending) != 0)
		return uroce_qp_is_reliable(qp);
	if (traits & UROCE_WR_RD_ATOMIC)
		return req->rd_atomic_pending == qp->max_rd_atomic ||
		       outstanding + psns > UROCE_PSN_HALF;
	/* Without credit, a message goes alone: its ACK or RNR NAK brings the news. */
	return req->credit_limited && (traits & UROCE_WR_RECEIVED) && req->credits <= 0 &&
	       outstanding != 0;
}

/* Checks the next posted request and gives it its PSNs. False if it must wait. */
static uroce_always_inline bool
admit(struct uroce_qp *qp, struct work *work)
{
	struct uroce_requester *req = &qp->req;
	enum ibv_wc_status status = load(qp, work);
	uint8_t opcode = work->wqe.opcode % UROCE_WR_OPCODES;
	uint8_t traits = uroce_wr_kinds[opcode].traits;
	uint32_t length = 0, psns = 0;

	if (uroce_likely(status == IBV_WC_SUCCESS)) {
		length = work->spans.total;
		psns = traits & UROCE_WR_LOCAL ? 0 : uroce_psn_count(length, qp->mtu_shift);
		if (must_wait(qp, work->wqe.flags, traits, psns))
			return false;
		if (uroce_unlikely(traits & UROCE_WR_LOCAL))
			status = run_local(qp, &work->wqe);
	}
	*uroce_request_at(req, req->admitted) = (struct uroce_request){
		.wr_id = work->wqe.wr_id,
		.first_psn = req->end_psn,
		.end_psn = req->end_psn + psns,
		.length = length,
		.opcode = opcode,
		.count = (uint8_t)work->wqe.count,
		.signaled = qp->signal_all || (work->wqe.flags & IBV_SEND_SIGNALED),
		.status = status,
	};
	if (psns != 0) {
		if ((traits & UROCE_WR_RD_ATOMIC) && req->rd_atomic_pending++ == 0)
			req->oldest_rd_atomic = req->admitted;
		if (req->credit_limited && (traits & UROCE_WR_RECEIVED))
			req->credits--;
		req->end_psn += psns;
		req->messages++;
	}
	req->admitted++;
	return true;
}

/* Checks an admitted request again, to go on with it or to resend it. */
static void
reload(const struct uroce_qp *qp, struct uroce_request *request, struct work *work)
{
	if (request->status != IBV_WC_SUCCESS || request->first_psn == request->end_psn)
		return;
	request->status = load(qp, work);
	if (request->status == IBV_WC_SUCCESS &&
	    (work->wqe.opcode != request->opcode || work->spans.total != request->length))
		request->status = IBV_WC_LOC_QP_OP_ERR;
}

static void
advance(struct uroce_qp *qp, uint32_t next_psn)
{
	struct uroce_requester *req = &qp->req;

	if (uroce_unlikely(uroce_psn_before(req->next_psn, req->high_psn)))
		UROCE_COUNT(qp, retransmits);
	else
		req->high_psn = next_psn;
	req->next_psn = next_psn;
}

static uroce_always_inline struct uroce_headers
headers_of(const struct uroce_qp *qp, const struct uroce_request *request,
	   const struct uroce_send_wqe *wqe)
{
	return (struct uroce_headers){
		.dest_qpn = qp->dest_qpn,
		.srqn = wqe->target,
		.va = wqe->remote_addr,
		.rkey = wqe->rkey,
		.dma_len = request->length,
		.imm = wqe->imm,
	};
}

/* Sends what fits of a SEND or WRITE. Returns whether it is all out. */
static uroce_always_inline bool
send_message(struct uroce_qp *qp, struct uroce_tx *tx, const struct uroce_request *request,
	     const struct work *work)
{
	const struct uroce_wr_kind *kind = &uroce_wr_kinds[request->opcode];
	struct uroce_headers hdr = headers_of(qp, request, &work->wqe);
	struct uroce_requester *req = &qp->req;
	bool reliable = uroce_qp_is_reliable(qp);
	uint32_t outstanding = req->next_psn - req->unacked_psn;
	uint32_t budget = UROCE_MIN(uroce_tx_room(tx),
				    outstanding < req->window ? req->window - outstanding : 0);

	while (budget-- > 0) {
		uint32_t offset = (req->next_psn - request->first_psn) << qp->mtu_shift, middles;
		bool last = req->next_psn + 1 == request->end_psn;

		hdr.opcode =
			qp->service |
			kind->opcodes[(offset == 0 ? UROCE_FIRST : 0) | (last ? UROCE_LAST : 0)];
		hdr.psn = req->next_psn;
		hdr.payload_len = last ? request->length - offset : uroce_qp_mtu(qp);
		hdr.solicited = last && (work->wqe.flags & IBV_SEND_SOLICITED) &&
				(kind->traits & UROCE_WR_RECEIVED);
		/* These are all the places at which the QP can fall silent. */
		hdr.ack_req = reliable && (last || budget == 0);
		if (offset != 0 &&
		    (middles = UROCE_MIN(request->end_psn - req->next_psn - 1, budget)) > 1 &&
		    req->next_psn == req->high_psn && uroce_qp_may_add_middles(qp, &work->spans)) {
			uroce_tx_add_middles(tx, qp,
					     &(struct uroce_headers){.opcode = hdr.opcode,
								     .dest_qpn = hdr.dest_qpn,
								     .psn = hdr.psn,
								     .payload_len = hdr.payload_len,
								     .srqn = hdr.srqn},
					     (const uint8_t *)(uintptr_t)work->spans.span[0].addr +
						     offset,
					     middles);
			advance(qp, req->next_psn + middles);
			budget -= middles - 1;
			continue;
		}
		uroce_tx_add(tx, &qp->path, &hdr, &req->stream, &work->spans, offset);
		advance(qp, req->next_psn + 1);
		if (last)
			return true;
	}
	return false;
}

/* An atomic, or a READ from its first missing response; in a repair, only up to those held. */
static void
send_rd_atomic(struct uroce_qp *qp, struct uroce_tx *tx, const struct uroce_request *request,
	       const struct work *work)
{
	const struct uroce_wr_kind *kind = &uroce_wr_kinds[request->opcode];
	struct uroce_headers hdr = headers_of(qp, request, &work->wqe);
	struct uroce_requester *req = &qp->req;
	const struct uroce_ooo_packet *ooo = TAILQ_FIRST(&req->ooo);
	uint32_t offset = (req->next_psn - request->first_psn) << qp->mtu_shift;

	hdr.opcode = qp->service | kind->opcodes[UROCE_ONLY];
	hdr.psn = req->next_psn;
	hdr.ack_req = true;
	hdr.va += offset;
	hdr.dma_len -= offset;
	/* An empty READ needs no key, and Soft-RoCE ignores its duplicate unless it has none. */
	if (request->length == 0)
		hdr.rkey = 0;
	if (uroce_unlikely(req->repair_due) && ooo != NULL &&
	    uroce_psn_before(ooo->psn, request->end_psn) && uroce_psn_before(hdr.psn, ooo->psn))
		hdr.dma_len = (ooo->psn - hdr.psn) << qp->mtu_shift;
	hdr.swap_add = work->wqe.atomic.swap_add;
	hdr.compare = work->wqe.atomic.compare;
	hdr.payload_len = kind->traits & UROCE_WR_GATHERS ? request->length : 0;
	if (kind->traits & UROCE_WR_MASKED) {
		struct uroce_wqe_masks masks;

		uroce_ring_copy_out(&masks, uroce_request_sges(req, req->sending) + 1,
				    sizeof(masks));
		hdr.swap_mask = masks.swap;
		hdr.compare_mask = masks.compare;
	}
	uroce_tx_add(tx, &qp->path, &hdr, &req->stream, &work->spans, 0);
	advance(qp, request->end_psn);
}

static bool
send_datagram(struct uroce_qp *qp, struct uroce_tx *tx, struct uroce_request *request,
	      const struct work *work)
{
	const struct uroce_ah *ah = uroce_table_find(&qp->context->ahs, work->wqe.ud.ah);
	struct uroce_headers hdr = headers_of(qp, request, &work->wqe);
	struct uroce_path path;

	if (uroce_unlikely(ah == NULL || ah->pd != qp->pd)) {
		request->status = IBV_WC_LOC_QP_OP_ERR;
		return false;
	}
	hdr.opcode = UROCE_UD | uroce_wr_kinds[request->opcode].opcodes[UROCE_ONLY];
	hdr.dest_qpn = work->wqe.target & UROCE_24_BITS;
	hdr.psn = request->first_psn;
	hdr.payload_len = request->length;
	hdr.solicited = work->wqe.flags & IBV_SEND_SOLICITED;
	hdr.qkey = work->wqe.ud.qkey & QKEY_USE_OWN ? qp->qkey : work->wqe.ud.qkey;
	hdr.src_qpn = qp->qpn;
	path = ah->path;
	/* A UD QP has no path, so its latest route says whether a stalled wire holds it up. */
	qp->path.route = path.route;
	uroce_path_set_flow(&path, ah->flow_label, qp->qpn, hdr.dest_qpn);
	uroce_tx_add(tx, &path, &hdr, &qp->req.stream, &work->spans, 0);
	advance(qp, request->end_psn);
	return true;
}

/* Sends what it can of the request at `sending`. Returns whether to go on to the next. */
static uroce_always_inline bool
send_next(struct uroce_qp *qp, struct uroce_tx *tx)
{
	struct uroce_requester *req = &qp->req;
	struct uroce_request *request = uroce_request_at(req, req->sending);
	bool fresh = req->sending == req->admitted;
	struct work work;

	if (fresh && (qp->state != IBV_QPS_RTS || (int32_t)(req->sq.limit - req->admitted) <= 0))
		return false;
	if (!fresh)
		reload(qp, request, &work);
	else if (!admit(qp, &work))
		return false;

	if (uroce_unlikely(request->status != IBV_WC_SUCCESS))
		return false;
	if (uroce_unlikely(request->first_psn == request->end_psn))
		return true;
	if (qp->service == UROCE_UD)
		return send_datagram(qp, tx, request, &work);
	if (!(uroce_request_traits(request) & UROCE_WR_RD_ATOMIC))
		return send_message(qp, tx, request, &work);
	send_rd_atomic(qp, tx, request, &work);
	return true;
}

static bool
may_run(const struct uroce_qp *qp)
{
	return qp->transport->tuning.fast_paths && qp->req.sending != qp->req.sq.limit &&
	       qp->state == IBV_QPS_RTS && qp->service != UROCE_UD &&
	       qp->req.sending == qp->req.admitted && !qp->req.credit_limited &&
	       qp->cap.max_send_sge != 0 && uroce_mem_is_direct(qp->req.stream.mem);
}

/* Sends the oldest packet again, and goes on from where it was. */
static uroce_cold void
repair(struct uroce_qp *qp, struct uroce_tx *tx)
{
	struct uroce_requester *req = &qp->req;
	uint32_t sending = req->sending, next_psn = req->next_psn;
	unsigned int room = tx->room;

	uroce_requester_seek(req, req->unacked_psn);
	tx->room = tx->count + 1;
	if (next_psn != req->unacked_psn)
		send_next(qp, tx);
	/* A request that can no longer be sent stops the queue where it is. */
	if (uroce_tx_room(tx) == 0) {
		req->sending = sending;
		req->next_psn = next_psn;
		uroce_retry_on_send(qp, req->unacked_psn);
	}
	tx->room = room;
	req->repair_due = false;
}

bool
uroce_requester_output(struct uroce_qp *qp, struct uroce_tx *tx)
{
	struct uroce_requester *req = &qp->req;
	unsigned int left = 2 * UROCE_BURST;
	uint32_t first_psn;

	if (uroce_unlikely(req->rnr_waiting))
		return false;
	uroce_qp_mark_dirty(qp);
	if (uroce_unlikely(req->repair_due))
		repair(qp, tx);
	first_psn = req->next_psn;
	if (may_run(qp))
		uroce_requester_output_run(qp, tx);
	/* Binds and invalidations take no room in the burst, and must not make a turn long. */
	for (; uroce_tx_room(tx) != 0 && left != 0 && send_next(qp, tx); left--)
		req->sending++;

	if (!uroce_qp_is_reliable(qp))
		req->unacked_psn = req->next_psn;
	else if (req->next_psn != first_psn)
		uroce_retry_on_send(qp, first_psn);
	return (uroce_tx_room(tx) == 0 || left == 0) && req->sending != req->sq.limit;
}

/* The index of the request that holds `psn`, or of an earlier one that has failed. */
static uint32_t
find(const struct uroce_requester *req, uint32_t psn)
{
	uint32_t index = req->sq.index;

	for (; index != req->admitted; index++) {
		const struct uroce_request *request = uroce_request_at(req, index);

		if (request->status != IBV_WC_SUCCESS || uroce_psn_before(psn, request->end_psn))
			break;
	}
	return index;
}

void
uroce_requester_seek(struct uroce_requester *req, uint32_t psn)
{
	req->sending = find(req, psn);
	req->next_psn = psn;
}

void
uroce_requester_fail(struct uroce_qp *qp, uint32_t psn, enum ibv_wc_status status)
{
	struct uroce_requester *req = &qp->req;
	uint32_t index = find(req, psn);

	if (index != req->admitted && uroce_request_at(req, index)->status == IBV_WC_SUCCESS)
		uroce_request_at(req, index)->status = status;
	if (uroce_psn_before(psn, req->next_psn))
		uroce_requester_seek(req, psn);
	uroce_qp_mark_dirty(qp);
}

void
uroce_requester_halt(struct uroce_qp *qp)
{
	uroce_sched_remove(qp, &qp->req.sched_entry);
	uroce_timer_stop(&qp->req.timer);
	qp->req.draining = false;
	qp->req.repair_due = false;
}
