/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The fast paths for sending, from memory that is reached directly: new messages of one packet and
 * one buffer, and the middles of long ones. Packets that are alike are stamped from one stencil.
 * Each loop stops before anything else, and before any error, which it leaves to the general path.
 */
#include "transport/roles.h"

#define NO_SHAPE UINT64_MAX

struct entry {
	struct uroce_send_wqe wqe;
	struct ibv_sge sge;
};

struct run {
	uint64_t shape; /* what its packets have in common: an opcode and a length */
	bool is_answered;
	struct uroce_key_cache keys;
	struct uroce_stencil stencil;
};

static uroce_always_inline bool
start_requests(const struct uroce_qp *qp, struct run *run, const struct entry *entry)
{
	uint8_t opcode = entry->wqe.opcode, traits;
	uint32_t len = entry->sge.length;

	if (opcode > IBV_WR_ATOMIC_FETCH_AND_ADD || !uroce_wr_allowed(opcode, qp->type))
		return false;
	traits = uroce_wr_kinds[opcode].traits;
	if (len == 0 || len > uroce_qp_mtu(qp) ||
	    ((traits & UROCE_WR_WORD) && len != sizeof(uint64_t)))
		return false;
	run->is_answered = traits & UROCE_WR_ANSWERED;
	run->keys = (struct uroce_key_cache){
		uroce_qp_accessor(qp, qp->pd),
		UROCE_ACCESS_LOCAL | (run->is_answered ? IBV_ACCESS_LOCAL_WRITE : 0)};
	uroce_stencil_cut(
		&run->stencil, &qp->path,
		&(struct uroce_headers){.opcode = qp->service |
						  uroce_wr_kinds[opcode].opcodes[UROCE_ONLY],
					.dest_qpn = qp->dest_qpn,
					.payload_len = run->is_answered ? 0 : len});
	return true;
}

static uroce_always_inline struct uroce_headers
headers_of(const struct entry *entry, uint32_t psn, bool ack_req)
{
	return (struct uroce_headers){.ack_req = ack_req,
				      .psn = psn,
				      .srqn = entry->wqe.target,
				      .va = entry->wqe.remote_addr,
				      .rkey = entry->wqe.rkey,
				      .dma_len = entry->sge.length,
				      .imm = entry->wqe.imm,
				      .swap_add = entry->wqe.atomic.swap_add,
				      .compare = entry->wqe.atomic.compare};
}

void
uroce_requester_output_run(struct uroce_qp *qp, struct uroce_tx *tx)
{
	struct uroce_requester *req = &qp->req;
	const struct uroce_ring sq = req->sq;
	const bool reliable = uroce_qp_is_reliable(qp), signal_all = qp->signal_all;
	uint32_t psn = req->next_psn, index = req->admitted;
	int32_t budget = UROCE_MIN((int32_t)(sq.limit - index),
				   req->window - (int32_t)(psn - req->unacked_psn));
	struct run run;

	run.shape = NO_SHAPE;

	for (budget = UROCE_MIN(budget, (int32_t)uroce_tx_room(tx)); budget > 0;
	     budget--, psn++, index++) {
		struct uroce_headers hdr;
		struct entry entry;
		uint64_t shape, addr;

		uroce_ring_copy_out(&entry, uroce_ring_entry(&sq, index), sizeof(entry));
		shape = (uint64_t)entry.sge.length << 8 | entry.wqe.opcode;
		addr = entry.sge.addr;
		if (uroce_unlikely((entry.wqe.flags & ~IBV_SEND_SIGNALED) || entry.wqe.count != 1 ||
				   (shape != run.shape && !start_requests(qp, &run, &entry)) ||
				   !uroce_cached_translate(&run.keys, entry.sge.lkey, &addr,
							   entry.sge.length)))
			break;
		run.shape = shape;
		if (run.is_answered) {
			if (req->answers_owed == qp->max_rd_atomic)
				break;
			if (req->answers_owed++ == 0)
				req->oldest_answered = index;
		}
		*uroce_request_at(req, index) =
			(struct uroce_request){.wr_id = entry.wqe.wr_id,
					       .first_psn = psn,
					       .end_psn = psn + 1,
					       .length = entry.sge.length,
					       .opcode = entry.wqe.opcode,
					       .count = 1,
					       .signaled = signal_all | (entry.wqe.flags != 0)};
		hdr = headers_of(&entry, psn, reliable);
		uroce_tx_stamp(tx, &run.stencil, &hdr, &req->stream,
			       (const uint8_t *)(uintptr_t)addr);
	}
	req->messages += index - req->admitted;
	req->sending = req->admitted = index;
	req->next_psn = req->high_psn = req->end_psn = psn;
}

/* All the headers first: the ICRC would have to wait for ones that had only just been stored. */
void
uroce_tx_add_middles(struct uroce_tx *tx, const struct uroce_qp *qp,
		     const struct uroce_stream *stream, const struct uroce_headers *first,
		     const uint8_t *from, uint32_t count)
{
	struct uroce_frame *frames = &tx->frames[tx->count];
	struct uroce_stencil stencil;

	uroce_stencil_cut(&stencil, &qp->path, first);
	for (uint32_t i = 0; i < count; i++) {
		tx->notes[tx->count + i] =
			(struct uroce_tx_note){stream, first->psn + i, .sealed = true};
		uroce_stencil_stamp(
			&stencil, &frames[i],
			&(struct uroce_headers){.psn = first->psn + i, .srqn = first->srqn});
	}
	tx->count += count;
	tx->bytes += count * stencil.frame_len;
	for (uint32_t i = 0; i < count; i++, from += stencil.payload_len)
		uroce_icrc_store(frames[i].data + stencil.payload_at + stencil.payload_len,
				 uroce_icrc.append(frames[i].data + stencil.network_at,
						   stencil.payload_at - stencil.network_at,
						   stencil.framing, from, stencil.payload_len));
}

void
uroce_responder_output_run(struct uroce_qp *qp, struct uroce_tx *tx)
{
	struct uroce_responder *resp = &qp->resp;
	struct run run;

	run.shape = NO_SHAPE;
	run.keys = (struct uroce_key_cache){uroce_qp_accessor(qp, qp->pd), IBV_ACCESS_REMOTE_READ};

	for (; resp->answering != resp->answer_end && uroce_tx_room(tx) != 0; resp->answering++) {
		struct uroce_answer *answer = uroce_answer_at(resp, resp->answering);
		uint64_t shape = (uint64_t)answer->length << 8 | answer->op, addr = answer->value;
		bool is_read = answer->op == UROCE_OP_READ;

		if (uroce_unlikely(!answer->pending || answer->high_psn != answer->first_psn ||
				   answer->end_psn != answer->first_psn + 1 ||
				   answer->length > uroce_qp_mtu(qp) ||
				   answer->op == UROCE_OP_ATOMIC_WRITE || answer->pd != qp->pd ||
				   (is_read && !uroce_cached_translate(&run.keys, answer->rkey,
								       &addr, answer->length))))
			break;
		if (shape != run.shape)
			uroce_stencil_cut(
				&run.stencil, &qp->path,
				&(struct uroce_headers){
					.opcode = qp->service |
						  (is_read ? UROCE_READ_ONLY : UROCE_ATOMIC_ACK),
					.dest_qpn = qp->dest_qpn,
					.payload_len = answer->length});
		run.shape = shape;
		answer->pending = false;
		answer->next_psn = answer->high_psn = answer->end_psn;
		uroce_tx_stamp(tx, &run.stencil,
			       &(struct uroce_headers){.psn = answer->first_psn,
						       .syndrome = UROCE_PLAIN_ACK,
						       .msn = answer->msn,
						       .original = answer->value},
			       &resp->stream, (const uint8_t *)(uintptr_t)addr);
	}
}
