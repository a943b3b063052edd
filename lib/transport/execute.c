/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The checks on a request packet that has the expected PSN, and its effects. A packet that is
 * refused writes nothing. Each operation is one inline body. The general path passes it the
 * packet's own `op` and `flags`, and the loops of the fast path pass constants: see fast_path.h.
 */
#include "transport/roles.h"

#define GRH_LEN 40
#define ONLY (UROCE_F_FIRST | UROCE_F_LAST)

/*
 * The receive queue and the keys that a request uses: the QP's, or those of the XRC SRQ it names.
 */
struct target {
	struct uroce_rq *rq;
	struct uroce_accessor who;
};

/* The right that both the QP and the R_Key must grant. */
static uroce_always_inline uint32_t
remote_access_for(enum uroce_op op)
{
	if (op == UROCE_OP_WRITE || op == UROCE_OP_ATOMIC_WRITE)
		return IBV_ACCESS_REMOTE_WRITE;
	if (op == UROCE_OP_SEND)
		return 0;
	if (op == UROCE_OP_FLUSH)
		return UROCE_ACCESS_FLUSH_GLOBAL;
	return op == UROCE_OP_READ ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_ATOMIC;
}

/* The checks whose result is the same for all the packets of a run. Finds the target. */
static uroce_always_inline enum uroce_verdict
check_packet(const struct uroce_qp *qp, const struct uroce_packet *pkt, enum uroce_op op,
	     uint16_t flags, struct target *target)
{
	uint32_t len = pkt->hdr.payload_len, access = remote_access_for(op);
	struct uroce_srq *srq;

	if (uroce_unlikely(op == UROCE_OP_UNSUPPORTED ||
			   ((flags & UROCE_F_MASKS) && !qp->core.masked_atomics)))
		return UROCE_RESP_UNSUPPORTED_OPCODE;
	/* Messages never interleave, and every packet but a message's last fills the MTU. */
	if (uroce_unlikely(qp->resp.message != (flags & UROCE_F_FIRST ? UROCE_OP_NONE : op)))
		return UROCE_RESP_OPCODE_SEQUENCE;
	if (uroce_unlikely(flags & UROCE_F_LAST ? len > uroce_qp_mtu(qp) : len != uroce_qp_mtu(qp)))
		return UROCE_RESP_WRONG_MTU;
	if (uroce_unlikely(len == 0 && !(flags & UROCE_F_FIRST)))
		return UROCE_RESP_WRONG_LENGTH;
	if (uroce_unlikely(access & ~qp->access))
		return UROCE_RESP_QP_LACKS_ACCESS;

	*target = (struct target){qp->core.rq, uroce_qp_accessor(&qp->core, qp->core.pd, access)};
	if (uroce_likely(!(flags & UROCE_F_XRCETH)))
		return UROCE_RESP_OK;
	srq = uroce_table_find(&qp->core.context->srqs, pkt->hdr.srqn);
	if (srq == NULL || srq->xrcd != qp->core.xrcd ||
	    (!(flags & UROCE_F_FIRST) && pkt->hdr.srqn != qp->resp.srqn))
		return UROCE_RESP_WRONG_SRQ;
	target->rq = &srq->rq;
	target->who.pd = srq->rq.pd;
	return UROCE_RESP_OK;
}

/* Accounts for `count` SEND or WRITE packets of `len` bytes, which have been executed. */
static uroce_always_inline void
advance(struct uroce_qp *qp, enum uroce_op op, uint16_t flags, uint32_t count, uint32_t len)
{
	struct uroce_responder *resp = &qp->resp;

	resp->expected_psn += count;
	resp->ack_psn = resp->expected_psn - 1;
	if (!(flags & UROCE_F_LAST)) {
		resp->message = op;
		resp->offset += count * len;
		return;
	}
	resp->message = UROCE_OP_NONE;
	resp->msn += count;
	if (op == UROCE_OP_WRITE)
		UROCE_COUNT_BY(qp, rx_write_requests, count);
}

/* Takes a receive, unless the message has one already. UC keeps one from a broken message. */
static enum uroce_verdict
take_receive(struct uroce_qp *qp, struct uroce_rq *rq)
{
	struct uroce_recv *recv = &qp->core.recv;

	if (recv->rq == NULL && uroce_unlikely(!uroce_rq_take(qp->core.context, rq, recv))) {
		UROCE_COUNT(qp, out_of_buffer);
		return UROCE_RESP_RNR;
	}
	return recv->count <= recv->rq->max_sge ? UROCE_RESP_OK : UROCE_RESP_RECV_BAD_BUFFER;
}

static uroce_always_inline struct uroce_accessor
receive_accessor(const struct uroce_qp *qp, const struct uroce_rq *rq)
{
	return uroce_qp_accessor(&qp->core, rq->pd, UROCE_ACCESS_LOCAL_WRITE);
}

/* Checks the buffers of a receive, and that they hold `len` bytes. An empty message needs none. */
static uroce_always_inline enum uroce_verdict
check_receive(struct uroce_accessor *who, const struct uroce_recv *recv, uint64_t len,
	      struct uroce_spans *spans)
{
	if (uroce_unlikely(
		    !uroce_sges_translate(who, recv->sges, len != 0 ? recv->count : 0, spans)))
		return UROCE_RESP_RECV_BAD_BUFFER;
	return len <= spans->total && len <= UROCE_MAX_MESSAGE ? UROCE_RESP_OK
							       : UROCE_RESP_RECV_TOO_SMALL;
}

/* Adds what the last packet of a message says to its receive's completion. */
static uroce_always_inline void
describe_message(struct ibv_wc *wc, const struct uroce_packet *pkt, enum uroce_op op,
		 uint16_t flags, uint32_t byte_len)
{
	wc->byte_len = byte_len;
	if (op == UROCE_OP_WRITE)
		wc->opcode = IBV_WC_RECV_RDMA_WITH_IMM;
	if (flags & UROCE_F_IMMDT) {
		wc->wc_flags = IBV_WC_WITH_IMM;
		wc->imm_data = htobe32(pkt->hdr.imm);
	} else if (flags & UROCE_F_IETH) {
		wc->wc_flags = IBV_WC_WITH_INV;
		wc->invalidated_rkey = pkt->hdr.imm;
	}
}

static struct ibv_wc *
finish_receive(struct uroce_qp *qp, const struct uroce_packet *pkt, uint32_t byte_len)
{
	struct uroce_pending_wc *pending = uroce_receive_finish(qp, IBV_WC_SUCCESS);

	pending->solicited = pkt->hdr.solicited;
	describe_message(&pending->wc, pkt, pkt->info->op, pkt->info->flags, byte_len);
	return &pending->wc;
}

/* Places a SEND packet in `recv`. `who` checks the receive's keys. */
static uroce_always_inline enum uroce_verdict
place_send(struct uroce_qp *qp, const struct uroce_packet *pkt, uint32_t psn, uint16_t flags,
	   const struct target *target, struct uroce_accessor *who, const struct uroce_recv *recv)
{
	uint32_t offset = flags & UROCE_F_FIRST ? 0 : qp->resp.offset, len = pkt->hdr.payload_len;
	struct uroce_spans spans;
	enum uroce_verdict verdict = check_receive(who, recv, (uint64_t)offset + len, &spans);

	if (uroce_unlikely(verdict != UROCE_RESP_OK))
		return verdict;
	if ((flags & UROCE_F_IETH) && !uroce_mw_invalidate(target->who, pkt->hdr.imm))
		return UROCE_RESP_CANNOT_INVALIDATE;
	uroce_mem_scatter(&qp->resp.stream, psn, &spans, offset, pkt->payload, len,
			  flags & UROCE_F_LAST);
	return UROCE_RESP_OK;
}

static enum uroce_verdict
execute_send(struct uroce_qp *qp, const struct uroce_packet *pkt, const struct target *target)
{
	struct uroce_accessor who = receive_accessor(qp, target->rq);
	enum uroce_verdict verdict = take_receive(qp, target->rq);

	if (uroce_likely(verdict == UROCE_RESP_OK))
		verdict = place_send(qp, pkt, qp->resp.expected_psn, pkt->info->flags, target, &who,
				     &qp->core.recv);
	if (uroce_likely(verdict == UROCE_RESP_OK) && (pkt->info->flags & UROCE_F_LAST))
		finish_receive(qp, pkt, qp->resp.offset + pkt->hdr.payload_len);
	return verdict;
}

/*
 * Checks a WRITE packet. Gives its address in the program, and the bytes that the message has left.
 */
static uroce_always_inline enum uroce_verdict
check_write(struct uroce_qp *qp, const struct uroce_packet *pkt, uint16_t flags,
	    struct target *target, uint64_t *addr, uint32_t *left)
{
	const struct uroce_responder *resp = &qp->resp;
	uint32_t len = pkt->hdr.payload_len;
	bool first = flags & UROCE_F_FIRST;
	enum uroce_verdict verdict;

	*addr = first ? pkt->hdr.va : resp->va + resp->offset;
	*left = first ? pkt->hdr.dma_len : resp->length - resp->offset;
	if (uroce_unlikely(flags & UROCE_F_LAST ? len != *left
						: len >= *left || *left > UROCE_MAX_MESSAGE))
		return UROCE_RESP_WRONG_LENGTH;
	if ((flags & UROCE_F_IMMDT) && (verdict = take_receive(qp, target->rq)) != UROCE_RESP_OK)
		return verdict;
	if (uroce_unlikely(len == 0))
		return UROCE_RESP_OK;
	/*
	 * The whole rest of the message is checked, so a WRITE that would overrun writes nothing.
	 */
	return (enum uroce_verdict)uroce_key_translate(
		&target->who, first ? pkt->hdr.rkey : resp->rkey, addr, *left);
}

static uroce_always_inline enum uroce_verdict
execute_write(struct uroce_qp *qp, const struct uroce_packet *pkt, uint32_t psn, uint16_t flags,
	      struct target *target)
{
	struct uroce_responder *resp = &qp->resp;
	uint32_t len = pkt->hdr.payload_len, left;
	uint64_t addr;
	enum uroce_verdict verdict = check_write(qp, pkt, flags, target, &addr, &left);

	if (uroce_unlikely(verdict != UROCE_RESP_OK))
		return verdict;
	if ((flags & ONLY) == UROCE_F_FIRST) {
		resp->va = pkt->hdr.va;
		resp->rkey = pkt->hdr.rkey;
		resp->length = pkt->hdr.dma_len;
	}
	if (uroce_likely(len != 0))
		uroce_mem_write(&resp->stream, psn, addr, pkt->payload, len, flags & UROCE_F_LAST);
	if (flags & UROCE_F_IMMDT)
		finish_receive(qp, pkt, resp->offset + len);
	return UROCE_RESP_OK;
}

/* The memory is read when the responses are built, which is after earlier writes are flushed. */
static uroce_always_inline enum uroce_verdict
execute_read(struct uroce_qp *qp, const struct uroce_packet *pkt, struct target *target)
{
	uint32_t len = pkt->hdr.dma_len;
	uint64_t addr = pkt->hdr.va;
	enum uroce_key_verdict key;

	if (uroce_unlikely(!uroce_resp_res_available(&qp->resp)))
		return UROCE_RESP_TOO_MANY_RD_ATOMIC;
	if (uroce_unlikely(len > UROCE_MAX_MESSAGE))
		return UROCE_RESP_WRONG_LENGTH;
	if (len != 0 &&
	    (key = uroce_key_translate(&target->who, pkt->hdr.rkey, &addr, len)) != UROCE_KEY_OK)
		return (enum uroce_verdict)key;
	UROCE_COUNT(qp, rx_read_requests);
	uroce_resp_res_add(qp, UROCE_OP_READ, pkt->hdr.rkey, len, target->who.pd, pkt->hdr.va);
	return UROCE_RESP_OK;
}

/* False if the packet has the wrong length for its operation. */
static uroce_always_inline bool
read_operands(const struct uroce_packet *pkt, enum uroce_op op, uint16_t flags,
	      struct uroce_atomic *atomic)
{
	if (op == UROCE_OP_ATOMIC_WRITE) {
		*atomic = (struct uroce_atomic){UROCE_ATOMIC_STORE};
		if (pkt->hdr.payload_len != sizeof(uint64_t) ||
		    pkt->hdr.dma_len != sizeof(uint64_t))
			return false;
		memcpy(&atomic->swap_add, pkt->payload, sizeof(uint64_t));
		return true;
	}
	atomic->op = op == UROCE_OP_CMP_SWAP ? UROCE_ATOMIC_CMP_SWAP : UROCE_ATOMIC_FETCH_ADD;
	atomic->swap_add = pkt->hdr.swap_add;
	atomic->compare = pkt->hdr.compare;
	atomic->swap_mask = atomic->compare_mask = op == UROCE_OP_CMP_SWAP ? UINT64_MAX : 0;
	if (flags & UROCE_F_MASKS) {
		atomic->swap_mask = pkt->hdr.swap_mask;
		atomic->compare_mask = pkt->hdr.compare_mask;
	}
	return true;
}

static uroce_always_inline enum uroce_verdict
execute_atomic(struct uroce_qp *qp, const struct uroce_packet *pkt, enum uroce_op op,
	       uint16_t flags, struct target *target)
{
	uint64_t addr = pkt->hdr.va, original;
	struct uroce_atomic atomic;
	enum uroce_key_verdict key;

	if (uroce_unlikely(!uroce_resp_res_available(&qp->resp)))
		return UROCE_RESP_TOO_MANY_RD_ATOMIC;
	if (uroce_unlikely(addr % sizeof(uint64_t) != 0))
		return UROCE_RESP_MISALIGNED_ATOMIC;
	if (uroce_unlikely(!read_operands(pkt, op, flags, &atomic)))
		return UROCE_RESP_WRONG_LENGTH;
	key = uroce_key_translate(&target->who, pkt->hdr.rkey, &addr, sizeof(uint64_t));
	if (uroce_unlikely(key != UROCE_KEY_OK))
		return (enum uroce_verdict)key;
	/* A region's IOVA can be aligned where the program's address is not. */
	if (uroce_unlikely(addr % sizeof(uint64_t) != 0))
		return UROCE_RESP_MISALIGNED_ATOMIC;
	if (!uroce_mem_atomic(&qp->resp.stream, qp->resp.expected_psn, addr, &atomic, &original))
		return UROCE_RESP_MEMORY_FAULT;
	UROCE_COUNT(qp, rx_atomic_requests);
	uroce_resp_res_add(qp, op, pkt->hdr.rkey, 0, target->who.pd, original);
	return UROCE_RESP_OK;
}

/*
 * A response is built only after the batch's copies have been made, so all earlier WRITEs are then
 * visible. No region is persistent.
 */
static uroce_cold enum uroce_verdict
execute_flush(struct uroce_qp *qp, const struct uroce_packet *pkt, struct uroce_accessor who)
{
	const struct uroce_region *region = uroce_key_find(who.keys, pkt->hdr.rkey);
	bool is_whole = pkt->hdr.feth & UROCE_FETH_WHOLE_MR;
	uint64_t addr = is_whole && region != NULL ? region->iova : pkt->hdr.va;
	enum uroce_key_verdict key;

	if (!uroce_resp_res_available(&qp->resp))
		return UROCE_RESP_TOO_MANY_RD_ATOMIC;
	if (pkt->hdr.feth & UROCE_FETH_PERSISTENT)
		who.access |= UROCE_ACCESS_FLUSH_PERSISTENT;
	key = uroce_key_translate(&who, pkt->hdr.rkey, &addr, is_whole ? 0 : pkt->hdr.dma_len);
	if (key == UROCE_KEY_OK)
		uroce_resp_res_add(qp, UROCE_OP_FLUSH, pkt->hdr.rkey, 0, who.pd, 0);
	return (enum uroce_verdict)key;
}

enum uroce_verdict
uroce_execute(struct uroce_qp *qp, const struct uroce_packet *pkt)
{
	struct uroce_responder *resp = &qp->resp;
	enum uroce_op op = pkt->info->op;
	uint16_t flags = pkt->info->flags;
	struct target target;
	enum uroce_verdict verdict = check_packet(qp, pkt, op, flags, &target);

	if (uroce_unlikely(verdict != UROCE_RESP_OK))
		return verdict;
	if (flags & UROCE_F_FIRST) {
		resp->first_psn = resp->expected_psn;
		resp->offset = 0;
		resp->srqn = flags & UROCE_F_XRCETH ? pkt->hdr.srqn : 0;
	}

	if (op == UROCE_OP_WRITE)
		verdict = execute_write(qp, pkt, resp->expected_psn, flags, &target);
	else if (op == UROCE_OP_SEND)
		verdict = execute_send(qp, pkt, &target);
	else if (op == UROCE_OP_READ)
		return execute_read(qp, pkt, &target);
	else if (uroce_unlikely(op == UROCE_OP_FLUSH))
		return execute_flush(qp, pkt, target.who);
	else
		return execute_atomic(qp, pkt, op, flags, &target);
	if (uroce_likely(verdict == UROCE_RESP_OK))
		advance(qp, op, flags, 1, pkt->hdr.payload_len);
	return verdict;
}

/* A datagram's buffer starts with 40 bytes that end in its IP header or GRH, if it has one. */
enum uroce_verdict
uroce_execute_datagram(struct uroce_qp *qp, const struct uroce_packet *pkt)
{
	/* mlx5 reports these in the low bits of `sl`, and UCX depends on that. */
	static const uint8_t packet_types[UROCE_FRAMINGS] = {
		[UROCE_FRAMING_GRH] = 0,
		[UROCE_FRAMING_IPV6] = 1,
		[UROCE_FRAMING_IPV4] = 2,
	};
	static const uint8_t zeros[GRH_LEN - UROCE_IPV4_LEN];
	struct uroce_accessor who = receive_accessor(qp, qp->core.rq);
	struct uroce_responder *resp = &qp->resp;
	uint32_t header_at = pkt->framing == UROCE_FRAMING_IPV4 ? sizeof(zeros) : 0;
	uint32_t len = pkt->hdr.payload_len;
	/* A datagram's own PSN is not checked. This one only numbers the copies. */
	uint32_t psn = resp->first_psn = ++resp->expected_psn;
	enum uroce_verdict verdict;
	struct uroce_spans spans;
	struct ibv_wc *wc;

	if (uroce_unlikely(len > uroce_qp_mtu(qp)))
		return UROCE_RESP_WRONG_MTU;
	verdict = take_receive(qp, qp->core.rq);
	if (uroce_likely(verdict == UROCE_RESP_OK))
		verdict = check_receive(&who, &qp->core.recv, GRH_LEN + len, &spans);
	if (uroce_unlikely(verdict != UROCE_RESP_OK))
		return verdict;
	uroce_mem_scatter(&resp->stream, psn, &spans, 0, zeros, header_at, false);
	if (uroce_likely(pkt->framing != UROCE_FRAMING_LRH))
		uroce_mem_scatter(&resp->stream, psn, &spans, header_at, pkt->network,
				  GRH_LEN - header_at, len == 0);
	uroce_mem_scatter(&resp->stream, psn, &spans, GRH_LEN, pkt->payload, len, true);
	wc = finish_receive(qp, pkt, GRH_LEN + len);
	wc->src_qp = pkt->hdr.src_qpn;
	if (uroce_unlikely(uroce_is_behind_lrh(pkt->network_at))) {
		wc->wc_flags |= pkt->framing == UROCE_FRAMING_GRH ? IBV_WC_GRH : 0;
		wc->slid = uroce_lrh_slid(pkt->network - pkt->network_at);
		wc->dlid_path_bits = uroce_lrh_dlid(pkt->network - pkt->network_at) &
				     uroce_qp_transport(qp)->path_bits;
		wc->sl = pkt->priority;
		return UROCE_RESP_OK;
	}
	wc->wc_flags |= IBV_WC_GRH;
	/* RoCE has no LIDs, and a reply must know the VLAN. */
	wc->slid = pkt->vlan;
	wc->sl = packet_types[pkt->framing];
	return UROCE_RESP_OK;
}

/* The fast path. */

/*
 * A SEND Only packet, into a receive of one buffer. It is copied at once, so the completion need
 * not wait for a flush. The receive stays posted unless the packet is executed.
 */
static uroce_always_inline bool
execute_send_now(struct uroce_qp *qp, const struct uroce_packet *pkt, uint32_t psn,
		 struct target *target, struct uroce_wr_counts counts)
{
	struct uroce_cq *cq = qp->core.recv_cq;
	struct ibv_sge sge;
	struct uroce_recv recv = {.sges = &sge};
	struct ibv_wc *wc;

	if (!uroce_ring_has_room(&cq->ring) || !uroce_rq_peek(target->rq, &recv, 1) ||
	    recv.count != 1 ||
	    place_send(qp, pkt, psn, ONLY, target, &target->who, &recv) != UROCE_RESP_OK)
		return false;
	if (uroce_unlikely(qp->resp.stream.failed)) {
		/* The general path meets the same fault, and reports it. */
		qp->resp.stream.failed = false;
		return false;
	}
	target->rq->ring.index++;
	wc = uroce_cq_put(cq, counts);
	*wc = uroce_receive_wc(qp, recv.wr_id, IBV_WC_SUCCESS);
	describe_message(wc, pkt, UROCE_OP_SEND, ONLY, pkt->hdr.payload_len);
	return true;
}

/* Executes messages of one packet, up to the first that is refused, and returns how many. */
static uroce_always_inline uint32_t
execute_run(struct uroce_qp *qp, const struct uroce_packet *first, const struct uroce_frame *frames,
	    uint32_t count, const enum uroce_op op, const uint16_t flags)
{
	struct uroce_rx_run run = {*first, frames, frames + count};
	const struct uroce_packet *pkt = &run.pkt;
	const bool is_acked = op == UROCE_OP_SEND || op == UROCE_OP_WRITE;
	const struct uroce_wr_counts counts = uroce_qp_receive_counts(&qp->core);
	uint32_t psn = qp->resp.expected_psn;
	struct target target;
	bool ack_req = false;

	if (check_packet(qp, pkt, op, flags, &target) != UROCE_RESP_OK ||
	    (is_acked && pkt->hdr.payload_len == 0))
		return 0;
	if (op == UROCE_OP_SEND)
		target.who = receive_accessor(qp, target.rq);
	/* A READ may take many PSNs. */
	for (; uroce_rx_run_next_is(&run, is_acked ? psn : qp->resp.expected_psn, flags);
	     run.next++, psn++) {
		bool executed;

		if (op == UROCE_OP_SEND)
			executed = execute_send_now(qp, pkt, psn, &target, counts);
		else if (op == UROCE_OP_WRITE)
			executed = execute_write(qp, pkt, psn, flags, &target) == UROCE_RESP_OK;
		else if (op == UROCE_OP_READ)
			executed = execute_read(qp, pkt, &target) == UROCE_RESP_OK;
		else
			executed = execute_atomic(qp, pkt, op, flags, &target) == UROCE_RESP_OK;
		if (uroce_unlikely(!executed))
			break;
		ack_req |= pkt->hdr.ack_req;
	}
	count = run.next - frames;
	if (is_acked && count != 0)
		advance(qp, op, flags, count, pkt->hdr.payload_len);
	if (is_acked && ack_req)
		uroce_responder_make_due(qp, UROCE_DUE_ACK);
	return count;
}

static uint32_t
execute_sends(struct uroce_qp *qp, const struct uroce_packet *pkt, const struct uroce_frame *frames,
	      uint32_t count)
{
	if (uroce_qp_is_slow(qp, UROCE_SLOW_DEFERRED) || uroce_unlikely(qp->resp.stream.failed))
		return 0;
	/* These completions are added at once, so all earlier ones must be added first. */
	uroce_transport_deliver(uroce_qp_transport(qp));
	uroce_receive_retire_requests(qp, qp->core.recv_cq, qp->req.unacked_psn);
	if (uroce_qp_is_slow(qp, UROCE_SLOW_IN_ERROR | UROCE_SLOW_RECEIVES))
		return 0;
	count = execute_run(qp, pkt, frames, count, UROCE_OP_SEND, ONLY);
	if (count != 0) {
		uroce_ring_release(&qp->core.rq->ring);
		uroce_cq_mark_unpublished(qp->core.recv_cq, pkt->hdr.solicited);
	}
	return count;
}

uint32_t
uroce_execute_messages(struct uroce_qp *qp, const struct uroce_packet *pkt,
		       const struct uroce_frame *frames, uint32_t count)
{
	switch (pkt->hdr.opcode) {
	case UROCE_RC | UROCE_SEND_ONLY:
		return execute_sends(qp, pkt, frames, count);
	case UROCE_RC | UROCE_WRITE_ONLY:
		return execute_run(qp, pkt, frames, count, UROCE_OP_WRITE, ONLY | UROCE_F_RETH);
	case UROCE_RC | UROCE_READ_REQUEST:
		return execute_run(qp, pkt, frames, count, UROCE_OP_READ, ONLY | UROCE_F_RETH);
	case UROCE_RC | UROCE_CMP_SWAP:
		return execute_run(qp, pkt, frames, count, UROCE_OP_CMP_SWAP,
				   ONLY | UROCE_F_ATOMICETH);
	case UROCE_RC | UROCE_FETCH_ADD:
		return execute_run(qp, pkt, frames, count, UROCE_OP_FETCH_ADD,
				   ONLY | UROCE_F_ATOMICETH);
	default:
		return 0;
	}
}

/* The checks of the first Middle packet hold for all that fit in the same buffer. */
uint32_t
uroce_execute_middles(struct uroce_qp *qp, const struct uroce_packet *pkt,
		      const struct uroce_frame *frames, uint32_t count)
{
	uint32_t len = pkt->hdr.payload_len, offset = qp->resp.offset, room;
	enum uroce_op op = pkt->info->op;
	struct uroce_spans spans;
	struct target target;
	uint64_t addr;

	if (check_packet(qp, pkt, op, 0, &target) != UROCE_RESP_OK)
		return 0;
	if (op == UROCE_OP_WRITE) {
		if (check_write(qp, pkt, 0, &target, &addr, &room) != UROCE_RESP_OK)
			return 0;
		room--; /* the Last packet has at least one byte */
	} else {
		target.who = receive_accessor(qp, target.rq);
		if (check_receive(&target.who, &qp->core.recv, (uint64_t)offset + len, &spans) !=
			    UROCE_RESP_OK ||
		    spans.count != 1)
			return 0;
		addr = spans.span[0].addr + offset;
		room = UROCE_MIN(spans.total, UROCE_MAX_MESSAGE) - offset;
	}
	count = uroce_rx_copy_middles(pkt, frames, UROCE_MIN(count, room >> qp->mtu_shift),
				      qp->resp.expected_psn, &qp->resp.stream, addr);
	advance(qp, op, 0, count, len);
	return count;
}
