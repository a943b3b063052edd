/* SPDX-License-Identifier: BSD-3-Clause */

/* From send work requests to request packets. */
#include "transport/admit.h"
#include "transport/roles.h"

#define QKEY_USE_OWN UINT32_C(0x80000000)
#define WQES_PREFETCHED 6

/*
 * A request while its packets are built. Its WQE is copied, and its keys are checked, each time
 * that the requester is served. So a deregistered MR is never read, and the ring need not be
 * trusted.
 */
struct work {
	struct uroce_send_wqe wqe;
	struct uroce_spans spans;
};

/* The program may have written its WQEs on another core. It is still writing those not posted. */
static uroce_always_inline void
prefetch_wqe(const struct uroce_qp *qp, uint32_t current)
{
	if ((int32_t)(qp->core.sq.limit - current) > WQES_PREFETCHED)
		__builtin_prefetch(uroce_ring_entry(&qp->core.sq, current + WQES_PREFETCHED));
}

/* Copies and checks the WQE at `sending`. */
static uroce_always_inline enum ibv_wc_status
load(const struct uroce_qp *qp, struct work *work)
{
	const struct ibv_sge *sges = uroce_request_sges(qp, qp->req.sending);
	struct uroce_accessor who;
	uint8_t traits;

	prefetch_wqe(qp, qp->req.sending);
	uroce_ring_copy_out(&work->wqe, uroce_ring_entry(&qp->core.sq, qp->req.sending),
			    sizeof(work->wqe));
	if (uroce_unlikely(!uroce_wqe_is_valid(qp, &work->wqe)))
		return IBV_WC_LOC_QP_OP_ERR;
	traits = uroce_wr_kinds[work->wqe.opcode].traits;
	who = uroce_wqe_accessor(qp, traits);
	if (work->wqe.flags & IBV_SEND_INLINE) {
		uroce_spans_init_one(&work->spans, (uintptr_t)sges, work->wqe.count);
		work->spans.in_ring = true;
	} else if (!uroce_sges_translate(&who, sges, work->wqe.count, &work->spans)) {
		return IBV_WC_LOC_PROT_ERR;
	}
	if (uroce_unlikely(!uroce_wqe_length_is_valid(qp, traits, work->spans.total)))
		return IBV_WC_LOC_LEN_ERR;
	return IBV_WC_SUCCESS;
}

/* Binds or invalidates a memory window, which sends nothing. */
static enum ibv_wc_status
execute_local(const struct uroce_qp *qp, const struct uroce_send_wqe *wqe)
{
	struct uroce_accessor who = uroce_qp_accessor(&qp->core, qp->core.pd, 0);

	if (wqe->opcode == IBV_WR_BIND_MW)
		return uroce_mw_bind(who, wqe) ? IBV_WC_SUCCESS : IBV_WC_MW_BIND_ERR;
	who.qpn = 0;
	return uroce_mw_invalidate(who, wqe->imm) ? IBV_WC_SUCCESS : IBV_WC_MW_BIND_ERR;
}

/* Admits the next posted request, with an error status if it is invalid. False if it must wait. */
static uroce_always_inline bool
admit(struct uroce_qp *qp, struct work *work)
{
	struct uroce_requester *req = &qp->req;
	enum ibv_wc_status status = load(qp, work);
	uint8_t traits = uroce_wr_kinds[work->wqe.opcode % UROCE_WR_OPCODES].traits;
	uint32_t length = 0, psns = 0;

	if (uroce_likely(status == IBV_WC_SUCCESS)) {
		length = work->spans.total;
		psns = traits & UROCE_WR_LOCAL ? 0 : uroce_psn_count(length, qp->mtu_shift);
		if (uroce_wqe_must_wait(qp, work->wqe.flags, traits, psns, false))
			return false;
		if (uroce_unlikely(traits & UROCE_WR_LOCAL))
			status = execute_local(qp, &work->wqe);
	}
	uroce_wqe_admit(qp, req->admitted++, &work->wqe, traits, length, req->end_psn, psns,
			status);
	if (psns != 0) {
		if (req->credit_limited && (traits & UROCE_WR_RECEIVED))
			req->credits--;
		req->end_psn += psns;
		req->messages += uroce_request_parts(qp, uroce_request_at(qp, req->admitted - 1),
						     req->end_psn - 1);
	}
	return true;
}

/* Checks an admitted request again, before more of it is sent or it is sent again. */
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

/* How many SEND or WRITE packets both the send window and the burst have room for. */
static uroce_always_inline uint32_t
packet_budget(const struct uroce_qp *qp, const struct uroce_tx *tx)
{
	uint32_t in_flight = qp->req.next_psn - qp->req.unacked_psn;

	return UROCE_MIN(uroce_tx_room(tx),
			 in_flight < qp->flow.window ? qp->flow.window - in_flight : 0);
}

/* The headers of a request of `length` bytes, as if it were one packet. */
static uroce_always_inline struct uroce_headers
headers_of(const struct uroce_qp *qp, const struct uroce_send_wqe *wqe, uint32_t length,
	   uint32_t psn)
{
	const struct uroce_wr_kind *kind = &uroce_wr_kinds[wqe->opcode];

	return (struct uroce_headers){
		.opcode = qp->service | kind->opcodes[UROCE_ONLY],
		.ack_req = uroce_qp_is_reliable(qp),
		.dest_qpn = qp->dest_qpn,
		.psn = psn,
		.payload_len = kind->traits & UROCE_WR_GATHERS ? length : 0,
		.srqn = wqe->target,
		.va = wqe->remote_addr,
		.rkey = wqe->rkey,
		.dma_len = length,
		.imm = wqe->imm,
		.swap_add = wqe->atomic.swap_add,
		.compare = wqe->atomic.compare,
	};
}

/* Sends what fits of a SEND or WRITE. Returns whether its last packet has been sent. */
static uroce_always_inline bool
send_message(struct uroce_qp *qp, struct uroce_tx *tx, const struct uroce_request *request,
	     const struct work *work)
{
	const struct uroce_wr_kind *kind = &uroce_wr_kinds[request->opcode];
	struct uroce_headers hdr = headers_of(qp, &work->wqe, request->length, 0);
	struct uroce_requester *req = &qp->req;
	bool reliable = hdr.ack_req;

	for (uint32_t budget = packet_budget(qp, tx); budget-- > 0;) {
		uint32_t offset = (req->next_psn - request->first_psn) << qp->mtu_shift, middles;
		bool last = req->next_psn + 1 == request->end_psn;

		hdr.opcode =
			qp->service |
			kind->opcodes[(offset == 0 ? UROCE_FIRST : 0) | (last ? UROCE_LAST : 0)];
		hdr.psn = req->next_psn;
		hdr.payload_len = last ? request->length - offset : uroce_qp_mtu(qp);
		hdr.solicited = last && (work->wqe.flags & IBV_SEND_SOLICITED) &&
				(kind->traits & UROCE_WR_RECEIVED);
		/* AckReq is set on every packet after which the QP may stop sending. */
		hdr.ack_req = reliable && (last || budget == 0);
		if (offset != 0 &&
		    (middles = UROCE_MIN(request->end_psn - req->next_psn - 1, budget)) > 1 &&
		    req->next_psn == req->high_psn && work->spans.count == 1 &&
		    !uroce_qp_is_slow(qp, UROCE_SLOW_DISABLED)) {
			uroce_tx_add_middles(tx, &qp->path,
					     &(struct uroce_headers){.opcode = hdr.opcode,
								     .dest_qpn = hdr.dest_qpn,
								     .psn = hdr.psn,
								     .payload_len = hdr.payload_len,
								     .srqn = hdr.srqn},
					     &req->stream, work->spans.span[0].addr + offset,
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

/* Sends an atomic request, or a READ request for the responses from `next_psn` to before `end_psn`.
 */
static void
send_rd_atomic(struct uroce_qp *qp, struct uroce_tx *tx, const struct uroce_request *request,
	       const struct work *work, uint32_t end_psn)
{
	struct uroce_requester *req = &qp->req;
	struct uroce_headers hdr = headers_of(qp, &work->wqe, request->length, req->next_psn);
	const struct uroce_ooo_packet *ooo = TAILQ_FIRST(&req->ooo);
	uint32_t offset = (req->next_psn - request->first_psn) << qp->mtu_shift;

	hdr.va += offset;
	hdr.dma_len = end_psn == request->end_psn ? hdr.dma_len - offset
						  : (end_psn - hdr.psn) << qp->mtu_shift;
	/* An empty READ needs no key, and Soft-RoCE ignores its duplicate unless the key is 0. */
	if (request->opcode == UROCE_WR_FLUSH)
		hdr.dma_len = work->wqe.flush_length;
	else if (request->length == 0)
		hdr.rkey = 0;
	/* A selective retransmit asks only for the responses before the first buffered one. */
	if (uroce_unlikely(req->recovery.retransmit_due) && ooo != NULL &&
	    uroce_psn_before(ooo->psn, end_psn) && uroce_psn_before(hdr.psn, ooo->psn))
		hdr.dma_len = (ooo->psn - hdr.psn) << qp->mtu_shift;
	if (uroce_request_traits(request) & UROCE_WR_MASKED) {
		struct uroce_wqe_masks masks;

		uroce_ring_copy_out(&masks, uroce_request_sges(qp, req->sending) + 1,
				    sizeof(masks));
		hdr.swap_mask = masks.swap;
		hdr.compare_mask = masks.compare;
	}
	uroce_tx_add(tx, &qp->path, &hdr, &req->stream, &work->spans, 0);
	advance(qp, end_psn);
}

/* The atomics and the parts of READs that have been asked for, and not wholly answered. */
static uint32_t
count_rd_atomic_messages(const struct uroce_qp *qp)
{
	const struct uroce_requester *req = &qp->req;
	uint32_t count = 0;

	for (uint32_t index = req->oldest_rd_atomic; (int32_t)(req->sending - index) >= 0;
	     index++) {
		const struct uroce_request *request = uroce_request_at(qp, index);
		uint32_t from = uroce_psn_before(request->first_psn, req->unacked_psn)
					? req->unacked_psn
					: request->first_psn;
		uint32_t end = index == req->sending ? req->next_psn : request->end_psn;

		if ((uroce_request_traits(request) & UROCE_WR_RD_ATOMIC) &&
		    uroce_psn_before(from, end))
			count += uroce_request_parts(qp, request, end - 1) -
				 uroce_request_parts(qp, request, from) + 1;
	}
	return count;
}

/*
 * A responder sends a whole response at once, so to keep to its window a requester asks for a READ
 * in parts. To the peer each is a READ of its own. Returns whether the last has been asked for.
 */
static bool
send_in_parts(struct uroce_qp *qp, struct uroce_tx *tx, const struct uroce_request *request,
	      const struct work *work)
{
	struct uroce_requester *req = &qp->req;

	for (uint32_t count = count_rd_atomic_messages(qp);
	     count < qp->max_rd_atomic && packet_budget(qp, tx) != 0; count++) {
		uint32_t end_psn = request->first_psn +
				   uroce_request_parts(qp, request, req->next_psn) * req->read_part;

		if (!uroce_psn_before(end_psn, request->end_psn)) {
			send_rd_atomic(qp, tx, request, work, request->end_psn);
			return true;
		}
		req->has_parts = true;
		send_rd_atomic(qp, tx, request, work, end_psn);
	}
	return false;
}

static bool
send_datagram(struct uroce_qp *qp, struct uroce_tx *tx, struct uroce_request *request,
	      const struct work *work)
{
	const struct uroce_ah *ah = uroce_table_find(&qp->core.context->ahs, work->wqe.ud.ah);
	struct uroce_headers hdr = headers_of(qp, &work->wqe, request->length, request->first_psn);
	struct uroce_path path;

	if (uroce_unlikely(ah == NULL || ah->pd != qp->core.pd)) {
		request->status = IBV_WC_LOC_QP_OP_ERR;
		return false;
	}
	hdr.dest_qpn = work->wqe.target & UROCE_24_BITS;
	hdr.solicited = work->wqe.flags & IBV_SEND_SOLICITED;
	hdr.qkey = work->wqe.ud.qkey & QKEY_USE_OWN ? qp->qkey : work->wqe.ud.qkey;
	hdr.src_qpn = qp->core.qpn;
	path = ah->path;
	/* A UD QP has no peer of its own. Its next datagram's says whether it is blocked. */
	qp->dest_qpn = hdr.dest_qpn;
	qp->path.route = path.route = uroce_qp_route(qp, &path);
	/* Likewise, that datagram's traffic class is the one in which the QP waits. */
	if ((uroce_unlikely(qp->core.lane->has_qos) &&
	     uroce_qp_classify(qp, &path, ah->service_level)) ||
	    (uroce_unlikely(uroce_qp_transport(qp)->holds_peers) && uroce_qp_is_blocked(qp))) {
		uroce_requester_wake(qp);
		return false;
	}
	if (uroce_unlikely(uroce_is_behind_lrh(path.network_at)))
		path.bth_word = qp->path.bth_word;
	else
		uroce_path_set_flow(&path, ah->flow_label, qp->core.qpn, hdr.dest_qpn);
	if (uroce_unlikely(uroce_qp_transport(qp)->controls_datagrams) &&
	    path.route == UROCE_ROUTE_WIRE)
		uroce_congestion_choose(qp, &path, ah->service_level);
	uroce_tx_add(tx, &path, &hdr, &qp->req.stream, &work->spans, 0);
	advance(qp, request->end_psn);
	return true;
}

/* Sends what it can of the request at `sending`. Returns whether to go on to the next request. */
static uroce_always_inline bool
send_next(struct uroce_qp *qp, struct uroce_tx *tx)
{
	struct uroce_requester *req = &qp->req;
	struct uroce_request *request = uroce_request_at(qp, req->sending);
	struct work work;

	if (req->sending != req->admitted)
		reload(qp, request, &work);
	else if (qp->core.state != IBV_QPS_RTS ||
		 (int32_t)(qp->core.sq.limit - req->admitted) <= 0 || !admit(qp, &work))
		return false;

	if (uroce_unlikely(request->status != IBV_WC_SUCCESS))
		return false;
	if (uroce_unlikely(request->first_psn == request->end_psn))
		return true;
	if (qp->service == UROCE_UD)
		return send_datagram(qp, tx, request, &work);
	if (!(uroce_request_traits(request) & UROCE_WR_RD_ATOMIC))
		return send_message(qp, tx, request, &work);
	if (uroce_unlikely(req->read_part != 0))
		return send_in_parts(qp, tx, request, &work);
	send_rd_atomic(qp, tx, request, &work, request->end_psn);
	return true;
}

/*
 * Whether WQEs with this one's operation and length are valid, and need only a plain packet each.
 */
static uroce_always_inline bool
may_start_run(const struct uroce_qp *qp, const struct uroce_send_wqe *wqe, uint32_t length)
{
	uint8_t traits = uroce_wr_kinds[wqe->opcode % UROCE_WR_OPCODES].traits;

	return uroce_wqe_is_valid(qp, wqe) && uroce_wqe_length_is_valid(qp, traits, length) &&
	       length != 0 && length <= uroce_qp_mtu(qp) &&
	       !(traits & (UROCE_WR_LOCAL | UROCE_WR_MASKED));
}

/* The fast path, for new requests of one packet and one buffer, with no flag but SIGNALED. */
static uroce_always_inline void
send_run(struct uroce_qp *qp, struct uroce_tx *tx, const enum uroce_tx_source source)
{
	struct uroce_requester *req = &qp->req;
	const struct uroce_ring sq = qp->core.sq;
	const bool reliable = uroce_qp_is_reliable(qp);
	uint32_t psn = req->next_psn, index = req->admitted;
	int32_t budget = UROCE_MIN((int32_t)(sq.limit - index), (int32_t)packet_budget(qp, tx));
	struct uroce_accessor who = {0};
	struct uroce_tx_run run;
	uint8_t traits = 0;

	uroce_tx_run_init(&run, tx, source);
	for (; budget > 0; budget--, psn++, index++) {
		struct {
			struct uroce_send_wqe wqe;
			struct ibv_sge sge;
		} entry;
		struct uroce_headers hdr;
		uint64_t shape, addr;

		uroce_ring_copy_out(&entry, uroce_ring_entry(&sq, index), sizeof(entry));
		if (uroce_unlikely((entry.wqe.flags & ~IBV_SEND_SIGNALED) || entry.wqe.count != 1))
			break;
		shape = uroce_tx_shape(entry.wqe.opcode, entry.sge.length);
		if (uroce_unlikely(shape != run.shape)) {
			if (!may_start_run(qp, &entry.wqe, entry.sge.length))
				break;
			traits = uroce_wr_kinds[entry.wqe.opcode].traits;
			/* Each part of an earlier READ takes one of the peer's resources. */
			if ((traits & UROCE_WR_RD_ATOMIC) && uroce_unlikely(req->has_parts) &&
			    (req->has_parts = req->rd_atomic_pending != 0))
				break;
			who = uroce_wqe_accessor(qp, traits);
			hdr = headers_of(qp, &entry.wqe, entry.sge.length, psn);
			uroce_tx_run_start(&run, tx, shape, &qp->path, &hdr);
		}
		addr = entry.sge.addr;
		if (uroce_key_translate(&who, entry.sge.lkey, &addr, entry.sge.length) !=
			    UROCE_KEY_OK ||
		    uroce_wqe_must_wait(qp, entry.wqe.flags, traits, 1, true))
			break;
		if (source != UROCE_TX_DIRECT)
			prefetch_wqe(qp, index);
		hdr = headers_of(qp, &entry.wqe, entry.sge.length, psn);
		hdr.ack_req = reliable;
		if (!uroce_tx_run_add(&run, tx, &hdr, &req->stream, addr, source))
			break;
		uroce_wqe_admit(qp, index, &entry.wqe, traits, entry.sge.length, psn, 1,
				IBV_WC_SUCCESS);
	}
	uroce_tx_run_end(&run, tx);
	req->messages += index - req->admitted;
	req->sending = req->admitted = index;
	req->next_psn = req->high_psn = req->end_psn = psn;
}

static __attribute__((noinline)) void
send_direct_run(struct uroce_qp *qp, struct uroce_tx *tx)
{
	send_run(qp, tx, UROCE_TX_DIRECT);
}

static __attribute__((noinline)) void
send_indirect_runs(struct uroce_qp *qp, struct uroce_tx *tx)
{
	if (uroce_mem_is_worth_trying(&qp->req.stream))
		send_run(qp, tx, UROCE_TX_MAY_FAULT);
	if (qp->req.sending != qp->core.sq.limit && uroce_qp_is_slow(qp, UROCE_SLOW_DEFERRED)) {
		uroce_qp_mark_dirty(&qp->core);
		send_run(qp, tx, UROCE_TX_DEFERRED);
	}
}

/*
 * The general path. Unlike the fast one, it may defer a copy or fail a request, so the QP must be
 * committed. Returns whether it has stopped only because the burst is over.
 */
static __attribute__((noinline)) bool
send_each(struct uroce_qp *qp, struct uroce_tx *tx)
{
	/* Binds and invalidations take no room in the burst, so they need a bound of their own. */
	unsigned int requests_left = 2 * UROCE_BURST;

	uroce_qp_mark_dirty(&qp->core);
	for (; qp->req.sending != qp->core.sq.limit; qp->req.sending++) {
		if (uroce_tx_room(tx) == 0 || requests_left-- == 0)
			return true;
		if (!send_next(qp, tx))
			return uroce_tx_room(tx) == 0;
	}
	return false;
}

/* Sends only the packet at `unacked_psn` again, and then goes on from where the requester was. */
static uroce_cold void
retransmit_one(struct uroce_qp *qp, struct uroce_tx *tx)
{
	struct uroce_requester *req = &qp->req;
	uint32_t sending = req->sending, next_psn = req->next_psn;
	unsigned int room = tx->room;

	uroce_qp_mark_dirty(&qp->core);
	uroce_requester_seek(qp, req->unacked_psn);
	tx->room = tx->count + 1;
	if (next_psn != req->unacked_psn)
		send_next(qp, tx);
	/* If the request could not be sent, it has failed, and the send queue stops at it. */
	if (uroce_tx_room(tx) == 0) {
		req->sending = sending;
		req->next_psn = next_psn;
		uroce_ack_timer_on_send(qp, req->unacked_psn, tx->bytes);
	}
	tx->room = room;
	req->recovery.retransmit_due = false;
}

bool
uroce_requester_output(struct uroce_qp *qp, struct uroce_tx *tx)
{
	struct uroce_requester *req = &qp->req;
	bool has_more = false;
	uint32_t first_psn;

	if (uroce_unlikely(req->recovery.state == UROCE_RECOVERY_RNR_WAIT))
		return false;
	if (uroce_unlikely(req->recovery.retransmit_due))
		retransmit_one(qp, tx);
	first_psn = req->next_psn;
	if (req->sending != qp->core.sq.limit &&
	    !uroce_qp_is_slow(qp, UROCE_SLOW_DISABLED | UROCE_SLOW_NOT_SENDING |
					  UROCE_SLOW_RESENDING | UROCE_SLOW_CREDITS)) {
		if (uroce_mem_is_direct(req->stream.mem))
			send_direct_run(qp, tx);
		else
			send_indirect_runs(qp, tx);
	}
	if (req->sending != qp->core.sq.limit)
		has_more = send_each(qp, tx);

	if (!uroce_qp_is_reliable(qp)) {
		req->unacked_psn = req->next_psn;
		uroce_qp_mark_dirty(&qp->core);
	} else if (req->next_psn != first_psn) {
		uroce_ack_timer_on_send(qp, first_psn, tx->bytes);
	}
	return has_more;
}

/* The index of the request that holds `psn`, or of an earlier request that has failed. */
static uint32_t
find_request(const struct uroce_qp *qp, uint32_t psn)
{
	uint32_t index = qp->core.sq.index;

	for (; index != qp->req.admitted; index++) {
		const struct uroce_request *request = uroce_request_at(qp, index);

		if (request->status != IBV_WC_SUCCESS || uroce_psn_before(psn, request->end_psn))
			break;
	}
	return index;
}

void
uroce_requester_seek(struct uroce_qp *qp, uint32_t psn)
{
	qp->req.sending = find_request(qp, psn);
	qp->req.next_psn = psn;
}

void
uroce_requester_fail(struct uroce_qp *qp, uint32_t psn, enum ibv_wc_status status)
{
	uint32_t index = find_request(qp, psn);

	if (index != qp->req.admitted && uroce_request_at(qp, index)->status == IBV_WC_SUCCESS)
		uroce_request_at(qp, index)->status = status;
	if (uroce_psn_before(psn, qp->req.next_psn))
		uroce_requester_seek(qp, psn);
	uroce_qp_mark_dirty(&qp->core);
}

void
uroce_requester_halt(struct uroce_qp *qp)
{
	uroce_qp_unschedule(&qp->core, &qp->req.sched_entry);
	uroce_timer_stop(&qp->req.ack_timer.timer);
	qp->draining = false;
	qp->req.recovery.retransmit_due = false;
}
