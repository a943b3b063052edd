/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The fast paths for sending, from memory that is reached directly: new messages of one packet and
 * one buffer, and the middles of long ones. Packets that are alike are stamped from one stencil.
 * Each loop stops before anything else, and before any error, which it leaves to the general path.
 */
#include "transport/roles.h"
#include "wire/template.h"

#define NO_SHAPE UINT64_MAX

struct entry {
	struct uroce_send_wqe wqe;
	struct ibv_sge sge;
};

struct run {
	uint64_t shape; /* what its packets have in common: an opcode and a length */
	bool is_rd_atomic;
	struct uroce_key_cache keys;
	struct uroce_header_template tmpl;
	struct uroce_frame *next; /* in the burst, which does not count them until the run ends */
};

/* Never NO_SHAPE, so the first packet always starts a run. */
static uroce_always_inline uint64_t
shape_of(uint8_t opcode, uint32_t len)
{
	uint64_t shape = (uint64_t)len << 8 | opcode;

	if (shape == NO_SHAPE)
		__builtin_unreachable();
	return shape;
}

static uroce_always_inline bool
is_sealed_as_copied(const struct uroce_header_template *tmpl)
{
	return tmpl->payload_len % UROCE_ICRC_STRIDE == 0 && tmpl->payload_len != 0;
}

static uroce_always_inline void
append(const struct uroce_header_template *tmpl, uint8_t *frame, const uint8_t *from)
{
	uroce_icrc_store(frame + tmpl->payload_at + tmpl->payload_len,
			 uroce_icrc.append(frame + tmpl->network_at,
					   tmpl->payload_at - tmpl->network_at, tmpl->framing, from,
					   tmpl->payload_len));
}

static uroce_always_inline void
stamp(struct run *run, const struct uroce_headers *hdr, uint64_t from)
{
	struct uroce_frame *frame = run->next++;
	uint8_t *payload = uroce_template_apply(&run->tmpl, frame, hdr);

	if (is_sealed_as_copied(&run->tmpl))
		append(&run->tmpl, frame->data, (const uint8_t *)(uintptr_t)from);
	else if (run->tmpl.payload_len != 0)
		memcpy(payload, (const uint8_t *)(uintptr_t)from, run->tmpl.payload_len);
}

static uroce_always_inline void
end_run(const struct run *run, struct uroce_tx *tx)
{
	const struct uroce_header_template *tmpl = &run->tmpl;
	unsigned int count = run->next - (tx->frames + tx->count);

	if (count == 0)
		return;
	if (!is_sealed_as_copied(tmpl))
		uroce_icrc.generate_many(tx->frames + tx->count, count, tmpl->network_at,
					 tmpl->frame_len - tmpl->network_at - UROCE_ICRC_LEN,
					 tmpl->framing);
	tx->count += count;
	tx->bytes += count * tmpl->frame_len;
}

static uroce_always_inline void
begin_runs(struct run *run, const struct uroce_tx *tx)
{
	run->shape = NO_SHAPE;
	run->next = tx->frames + tx->count;
}

static uroce_always_inline bool
start_requests(const struct uroce_qp *qp, struct uroce_tx *tx, struct run *run,
	       const struct entry *entry)
{
	uint8_t opcode = entry->wqe.opcode, traits;
	uint32_t len = entry->sge.length;

	if (opcode > IBV_WR_ATOMIC_FETCH_AND_ADD || !uroce_wr_allowed(opcode, qp->type))
		return false;
	traits = uroce_wr_kinds[opcode].traits;
	if (len == 0 || len > uroce_qp_mtu(qp) ||
	    ((traits & UROCE_WR_WORD) && len != sizeof(uint64_t)))
		return false;
	end_run(run, tx);
	run->is_rd_atomic = traits & UROCE_WR_RD_ATOMIC;
	run->keys = (struct uroce_key_cache){
		uroce_qp_accessor(qp, qp->pd),
		UROCE_ACCESS_LOCAL | (run->is_rd_atomic ? IBV_ACCESS_LOCAL_WRITE : 0)};
	uroce_template_init(
		&run->tmpl, &qp->path,
		&(struct uroce_headers){.opcode = qp->service |
						  uroce_wr_kinds[opcode].opcodes[UROCE_ONLY],
					.dest_qpn = qp->dest_qpn,
					.payload_len = run->is_rd_atomic ? 0 : len});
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

	begin_runs(&run, tx);
	for (budget = UROCE_MIN(budget, (int32_t)uroce_tx_room(tx)); budget > 0;
	     budget--, psn++, index++) {
		struct uroce_headers hdr;
		struct entry entry;
		uint64_t shape, addr;

		uroce_ring_copy_out(&entry, uroce_ring_entry(&sq, index), sizeof(entry));
		shape = shape_of(entry.wqe.opcode, entry.sge.length);
		addr = entry.sge.addr;
		if (uroce_unlikely((entry.wqe.flags & ~IBV_SEND_SIGNALED) || entry.wqe.count != 1 ||
				   (shape != run.shape && !start_requests(qp, tx, &run, &entry)) ||
				   !uroce_cached_translate(&run.keys, entry.sge.lkey, &addr,
							   entry.sge.length)))
			break;
		run.shape = shape;
		if (run.is_rd_atomic) {
			if (req->rd_atomic_pending == qp->max_rd_atomic)
				break;
			if (req->rd_atomic_pending++ == 0)
				req->oldest_rd_atomic = index;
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
		stamp(&run, &hdr, addr);
	}
	end_run(&run, tx);
	req->messages += index - req->admitted;
	req->sending = req->admitted = index;
	req->next_psn = req->high_psn = req->end_psn = psn;
}

/* All the headers first: the ICRC would have to wait for ones that had only just been stored. */
void
uroce_tx_add_middles(struct uroce_tx *tx, const struct uroce_qp *qp,
		     const struct uroce_headers *first, const uint8_t *from, uint32_t count)
{
	struct uroce_frame *frames = &tx->frames[tx->count];
	struct uroce_header_template tmpl;

	uroce_template_init(&tmpl, &qp->path, first);
	for (uint32_t i = 0; i < count; i++)
		uroce_template_apply(
			&tmpl, &frames[i],
			&(struct uroce_headers){.psn = first->psn + i, .srqn = first->srqn});
	tx->count += count;
	tx->bytes += count * tmpl.frame_len;
	for (uint32_t i = 0; i < count; i++, from += tmpl.payload_len)
		append(&tmpl, frames[i].data, from);
}

void
uroce_responder_output_run(struct uroce_qp *qp, struct uroce_tx *tx)
{
	struct uroce_responder *resp = &qp->resp;
	struct run run;

	begin_runs(&run, tx);
	run.keys = (struct uroce_key_cache){uroce_qp_accessor(qp, qp->pd), IBV_ACCESS_REMOTE_READ};

	for (; resp->res_head != resp->res_tail && run.next != tx->frames + tx->room;
	     resp->res_head++) {
		struct uroce_resp_res *res = uroce_resp_res_at(resp, resp->res_head);
		uint64_t shape = shape_of(res->op, res->length), addr = res->value;
		bool is_read = res->op == UROCE_OP_READ;

		if (uroce_unlikely(!res->pending || res->high_psn != res->first_psn ||
				   res->end_psn != res->first_psn + 1 ||
				   res->length > uroce_qp_mtu(qp) ||
				   res->op == UROCE_OP_ATOMIC_WRITE || res->pd != qp->pd ||
				   (is_read && !uroce_cached_translate(&run.keys, res->rkey, &addr,
								       res->length))))
			break;
		if (shape != run.shape) {
			end_run(&run, tx);
			uroce_template_init(
				&run.tmpl, &qp->path,
				&(struct uroce_headers){
					.opcode = qp->service |
						  (is_read ? UROCE_READ_ONLY : UROCE_ATOMIC_ACK),
					.dest_qpn = qp->dest_qpn,
					.payload_len = res->length});
		}
		run.shape = shape;
		res->pending = false;
		res->next_psn = res->high_psn = res->end_psn;
		stamp(&run,
		      &(struct uroce_headers){.psn = res->first_psn,
					      .syndrome = UROCE_PLAIN_ACK,
					      .msn = res->msn,
					      .original = res->value},
		      addr);
	}
	end_run(&run, tx);
}
