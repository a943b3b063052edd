/* SPDX-License-Identifier: BSD-3-Clause */

/* The checks on a request whose turn has come, and its effects. A refused packet has none. */
#include "transport/roles.h"

#define GRH_LEN 40

/* Whose receives and keys a request uses: the QP's, or with XRC those of the SRQ that it names. */
struct target {
	struct uroce_rq *rq;
	struct uroce_accessor who;
};

static bool
find_target(const struct uroce_qp *qp, const struct uroce_packet *pkt, struct target *target)
{
	target->rq = qp->rq;
	target->who = uroce_qp_accessor(qp, qp->pd);
	if (uroce_likely(!(pkt->info->flags & UROCE_F_XRCETH)))
		return true;
	target->rq = uroce_table_find(&qp->context->srqs, pkt->hdr.srqn);
	if (target->rq == NULL || target->rq->xrcd != qp->xrcd)
		return false;
	target->who.pd = target->rq->pd;
	return (pkt->info->flags & UROCE_F_FIRST) || pkt->hdr.srqn == qp->resp.srqn;
}

/* Messages never interleave, and every packet but a message's last fills the MTU. */
static bool
fits_message(const struct uroce_qp *qp, const struct uroce_packet *pkt)
{
	bool first = pkt->info->flags & UROCE_F_FIRST;
	uint32_t len = pkt->hdr.payload_len;

	if (qp->resp.message != (first ? UROCE_OP_NONE : pkt->info->op))
		return false;
	if (!(pkt->info->flags & UROCE_F_LAST))
		return len == uroce_qp_mtu(qp);
	return len <= uroce_qp_mtu(qp) && (first || len != 0);
}

static struct ibv_wc *
finish_receive(struct uroce_qp *qp, const struct uroce_packet *pkt, enum ibv_wc_opcode opcode,
	       uint32_t byte_len)
{
	struct uroce_pending_wc *pending = uroce_receive_finish(qp, IBV_WC_SUCCESS);
	struct ibv_wc *wc = &pending->wc;

	pending->solicited = pkt->hdr.solicited;
	wc->opcode = opcode;
	wc->byte_len = byte_len;
	if (pkt->info->flags & UROCE_F_IMMDT) {
		wc->wc_flags = IBV_WC_WITH_IMM;
		wc->imm_data = htobe32(pkt->hdr.imm);
	} else if (pkt->info->flags & UROCE_F_IETH) {
		wc->wc_flags = IBV_WC_WITH_INV;
		wc->invalidated_rkey = pkt->hdr.imm;
	}
	return wc;
}

/* Takes a receive that can hold `len` bytes in all, and checks its buffers. */
static enum uroce_verdict
open_receive(struct uroce_qp *qp, struct uroce_rq *rq, uint64_t len, struct uroce_spans *spans)
{
	enum uroce_verdict verdict = uroce_receive_take(qp, rq);
	struct uroce_accessor who = uroce_qp_accessor(qp, rq->pd);

	if (uroce_unlikely(verdict != UROCE_EXECUTED))
		return verdict;
	if (uroce_unlikely(!uroce_sges_translate(&who, qp->resp.recv_sges,
						 len != 0 ? qp->resp.recv_count : 0,
						 IBV_ACCESS_LOCAL_WRITE, spans)))
		return UROCE_RECEIVE_BAD_BUFFER;
	return len <= spans->total && len <= UROCE_MAX_MESSAGE ? UROCE_EXECUTED
							       : UROCE_RECEIVE_TOO_SMALL;
}

static enum uroce_verdict
execute_send(struct uroce_qp *qp, const struct uroce_packet *pkt, const struct target *target)
{
	struct uroce_responder *resp = &qp->resp;
	bool last = pkt->info->flags & UROCE_F_LAST;
	uint64_t end = (uint64_t)resp->offset + pkt->hdr.payload_len;
	struct uroce_spans spans;
	enum uroce_verdict verdict = open_receive(qp, target->rq, end, &spans);

	if (uroce_unlikely(verdict != UROCE_EXECUTED))
		return verdict;
	if ((pkt->info->flags & UROCE_F_IETH) && !uroce_mw_invalidate(&target->who, pkt->hdr.imm))
		return UROCE_CANNOT_INVALIDATE;
	uroce_mem_scatter(&resp->stream, resp->expected_psn, &spans, resp->offset, pkt->payload,
			  pkt->hdr.payload_len, last);
	if (last)
		finish_receive(qp, pkt, IBV_WC_RECV, end);
	return UROCE_EXECUTED;
}

static enum uroce_verdict
execute_write(struct uroce_qp *qp, const struct uroce_packet *pkt, const struct target *target)
{
	struct uroce_responder *resp = &qp->resp;
	bool last = pkt->info->flags & UROCE_F_LAST;
	bool with_imm = pkt->info->flags & UROCE_F_IMMDT;
	uint32_t len = pkt->hdr.payload_len;
	uint64_t addr;
	uint32_t left;

	if (pkt->info->flags & UROCE_F_FIRST) {
		resp->va = pkt->hdr.va;
		resp->rkey = pkt->hdr.rkey;
		resp->length = pkt->hdr.dma_len;
	}
	addr = resp->va + resp->offset;
	left = resp->length - resp->offset;
	if (uroce_unlikely(!(qp->access & IBV_ACCESS_REMOTE_WRITE) || left > UROCE_MAX_MESSAGE ||
			   (last ? len != left : len >= left)))
		return UROCE_INVALID_REQUEST;
	if (with_imm) {
		enum uroce_verdict verdict = uroce_receive_take(qp, target->rq);

		if (verdict != UROCE_EXECUTED)
			return verdict;
	}
	if (uroce_likely(len != 0)) {
		/* All the rest is checked, so a WRITE that would overrun touches nothing. */
		if (uroce_unlikely(!uroce_key_translate(&target->who, resp->rkey,
							IBV_ACCESS_REMOTE_WRITE, &addr, left)))
			return with_imm ? UROCE_ACCESS_DENIED_IMM : UROCE_ACCESS_DENIED;
		uroce_mem_write(&resp->stream, resp->expected_psn, addr, pkt->payload, len, last);
	}
	if (last)
		UROCE_COUNT(qp, rx_write_requests);
	if (with_imm)
		finish_receive(qp, pkt, IBV_WC_RECV_RDMA_WITH_IMM, resp->length);
	return UROCE_EXECUTED;
}

/* Memory is read as the responses are built, which is after the flush of earlier writes. */
static enum uroce_verdict
execute_read(struct uroce_qp *qp, const struct uroce_packet *pkt, const struct target *target)
{
	uint64_t addr = pkt->hdr.va;

	if (!(qp->access & IBV_ACCESS_REMOTE_READ) || !uroce_resp_res_available(qp) ||
	    pkt->hdr.dma_len > UROCE_MAX_MESSAGE)
		return UROCE_INVALID_REQUEST;
	if (pkt->hdr.dma_len != 0 &&
	    !uroce_key_translate(&target->who, pkt->hdr.rkey, IBV_ACCESS_REMOTE_READ, &addr,
				 pkt->hdr.dma_len))
		return UROCE_ACCESS_DENIED;
	UROCE_COUNT(qp, rx_read_requests);
	uroce_resp_res_add(qp, pkt, target->who.pd, pkt->hdr.va);
	return UROCE_EXECUTED;
}

/* False if the packet is not a whole atomic of a kind that the QP takes. */
static bool
read_operands(const struct uroce_qp *qp, const struct uroce_packet *pkt,
	      struct uroce_atomic *atomic)
{
	uint64_t all = pkt->info->op == UROCE_OP_CMP_SWAP ? UINT64_MAX : 0;

	*atomic = (struct uroce_atomic){.op = pkt->info->op, .swap_mask = all, .compare_mask = all};
	if (atomic->op == UROCE_OP_ATOMIC_WRITE) {
		if (pkt->hdr.payload_len != sizeof(uint64_t) ||
		    pkt->hdr.dma_len != sizeof(uint64_t))
			return false;
		memcpy(&atomic->swap_add, pkt->payload, sizeof(uint64_t));
		return true;
	}
	atomic->swap_add = pkt->hdr.swap_add;
	atomic->compare = pkt->hdr.compare;
	if (!(pkt->info->flags & UROCE_F_MASKS))
		return true;
	atomic->swap_mask = pkt->hdr.swap_mask;
	atomic->compare_mask = pkt->hdr.compare_mask;
	return qp->masked_atomics;
}

static enum uroce_verdict
execute_atomic(struct uroce_qp *qp, const struct uroce_packet *pkt, const struct target *target)
{
	uint32_t right = pkt->info->op == UROCE_OP_ATOMIC_WRITE ? IBV_ACCESS_REMOTE_WRITE
								: IBV_ACCESS_REMOTE_ATOMIC;
	uint64_t addr = pkt->hdr.va;
	struct uroce_atomic atomic;
	uint64_t original;

	if (!(qp->access & right) || !uroce_resp_res_available(qp) ||
	    !read_operands(qp, pkt, &atomic) || addr % sizeof(uint64_t) != 0)
		return UROCE_INVALID_REQUEST;
	if (!uroce_key_translate(&target->who, pkt->hdr.rkey, right, &addr, sizeof(uint64_t)))
		return UROCE_ACCESS_DENIED;
	/* A region's chosen address can be aligned where its memory is not. */
	if (addr % sizeof(uint64_t) != 0)
		return UROCE_INVALID_REQUEST;
	if (!uroce_mem_atomic(&qp->resp.stream, qp->resp.expected_psn, addr, &atomic, &original))
		return UROCE_MEMORY_FAULT;
	UROCE_COUNT(qp, rx_atomic_requests);
	uroce_resp_res_add(qp, pkt, target->who.pd, original);
	return UROCE_EXECUTED;
}

enum uroce_verdict
uroce_execute(struct uroce_qp *qp, const struct uroce_packet *pkt)
{
	struct uroce_responder *resp = &qp->resp;
	bool last = pkt->info->flags & UROCE_F_LAST;
	enum uroce_verdict verdict;
	struct target target;

	if (uroce_unlikely(!fits_message(qp, pkt) || !find_target(qp, pkt, &target)))
		return UROCE_INVALID_REQUEST;
	if (pkt->info->flags & UROCE_F_FIRST) {
		resp->first_psn = resp->expected_psn;
		resp->offset = 0;
		resp->srqn = pkt->info->flags & UROCE_F_XRCETH ? pkt->hdr.srqn : 0;
	}

	switch (pkt->info->op) {
	case UROCE_OP_WRITE:
		verdict = execute_write(qp, pkt, &target);
		break;
	case UROCE_OP_SEND:
		verdict = execute_send(qp, pkt, &target);
		break;
	case UROCE_OP_READ:
		return execute_read(qp, pkt, &target);
	case UROCE_OP_UNSUPPORTED:
		return UROCE_INVALID_REQUEST;
	default:
		return execute_atomic(qp, pkt, &target);
	}
	if (uroce_likely(verdict == UROCE_EXECUTED)) {
		resp->message = last ? UROCE_OP_NONE : pkt->info->op;
		resp->offset += pkt->hdr.payload_len;
		resp->ack_psn = resp->expected_psn++;
		resp->msn += last;
	}
	return verdict;
}

uint64_t
uroce_execute_room(const struct uroce_qp *qp, uint64_t *addr)
{
	const struct uroce_responder *resp = &qp->resp;
	struct uroce_accessor who = uroce_qp_accessor(qp, qp->pd);
	const struct ibv_sge *sge = resp->recv_sges;

	if (resp->message == UROCE_OP_WRITE) {
		*addr = resp->va + resp->offset;
		/* A byte is left for the last packet. */
		return (qp->access & IBV_ACCESS_REMOTE_WRITE) &&
				       uroce_key_translate(&who, resp->rkey,
							   IBV_ACCESS_REMOTE_WRITE, addr,
							   resp->length - resp->offset)
			       ? resp->length - resp->offset - 1
			       : 0;
	}
	who.pd = qp->rq->pd;
	*addr = sge->addr;
	if (resp->recv_count != 1 || sge->length > UROCE_MAX_MESSAGE ||
	    !uroce_key_translate(&who, sge->lkey, UROCE_ACCESS_LOCAL | IBV_ACCESS_LOCAL_WRITE, addr,
				 sge->length))
		return 0;
	*addr += resp->offset;
	return sge->length - resp->offset;
}

/* A datagram's buffer starts with 40 bytes that end in its network header. */
enum uroce_verdict
uroce_execute_datagram(struct uroce_qp *qp, const struct uroce_packet *pkt)
{
	/* What mlx5 reports in the low bits of `sl`, and UCX depends on. */
	static const uint8_t packet_types[UROCE_FRAMINGS] = {
		[UROCE_FRAMING_GRH] = 0,
		[UROCE_FRAMING_IPV6] = 1,
		[UROCE_FRAMING_IPV4] = 2,
	};
	static const uint8_t zeros[GRH_LEN - UROCE_IPV4_LEN];
	struct uroce_responder *resp = &qp->resp;
	uint32_t header_at = pkt->framing == UROCE_FRAMING_IPV4 ? sizeof(zeros) : 0;
	uint32_t len = pkt->hdr.payload_len;
	/* A datagram's PSN is not checked, so this one only numbers the copies. */
	uint32_t psn = resp->first_psn = ++resp->expected_psn;
	enum uroce_verdict verdict;
	struct uroce_spans spans;
	struct ibv_wc *wc;

	if (uroce_unlikely(len > uroce_qp_mtu(qp)))
		return UROCE_INVALID_REQUEST;
	verdict = open_receive(qp, qp->rq, GRH_LEN + len, &spans);
	if (uroce_unlikely(verdict != UROCE_EXECUTED))
		return verdict;
	uroce_mem_scatter(&resp->stream, psn, &spans, 0, zeros, header_at, false);
	uroce_mem_scatter(&resp->stream, psn, &spans, header_at, pkt->network, GRH_LEN - header_at,
			  len == 0);
	uroce_mem_scatter(&resp->stream, psn, &spans, GRH_LEN, pkt->payload, len, true);
	wc = finish_receive(qp, pkt, IBV_WC_RECV, GRH_LEN + len);
	wc->wc_flags |= IBV_WC_GRH;
	wc->src_qp = pkt->hdr.src_qpn;
	/* RoCE has no LIDs, and a reply must know the VLAN. */
	wc->slid = pkt->vlan;
	wc->sl = packet_types[pkt->framing];
	return UROCE_EXECUTED;
}
