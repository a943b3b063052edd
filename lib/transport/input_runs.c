/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The fast path for packets that are like the one before them: see wire/predict.h. Each loop takes
 * short messages or the middles of a long one, in their turn, on an RC QP with nothing amiss. It
 * stops before any packet that is not so, or that has an error, having done nothing about it: that
 * is the general path's.
 */
#include "transport/roles.h"
#include "wire/predict.h"

/* Packets are checked this much ahead of their use, and should still be in the nearest cache then.
 */
#define BYTES_AT_ONCE 16384

/* Frames that are like `pkt`. But for middles, they have a good ICRC. */
struct run {
	struct uroce_packet pkt;
	const struct uroce_frame *next, *end;
};

static uroce_always_inline bool
next_is(struct run *run, uint32_t psn, uint16_t extensions)
{
	if (run->next == run->end)
		return false;
	uroce_parse_predicted(&run->pkt, run->next, extensions);
	return run->pkt.hdr.psn == (psn & UROCE_PSN_MASK);
}

static void
count_executed(struct uroce_qp *qp, uint32_t count, bool ack_req)
{
	struct uroce_responder *resp = &qp->resp;

	if (count == 0)
		return;
	resp->expected_psn += count;
	resp->first_psn = resp->ack_psn = resp->expected_psn - 1;
	resp->msn += count;
	if (ack_req) {
		resp->due = UROCE_DUE_ACK;
		uroce_responder_wake(qp);
	}
}

static uroce_always_inline void
take_writes(struct uroce_qp *qp, struct run *run)
{
	struct uroce_key_cache keys = {uroce_qp_accessor(qp, qp->pd), IBV_ACCESS_REMOTE_WRITE};
	const struct uroce_headers *hdr = &run->pkt.hdr;
	uint32_t psn = qp->resp.expected_psn, len = hdr->payload_len;
	bool ack_req = false;

	for (; next_is(run, psn, UROCE_F_RETH); run->next++, psn++) {
		uint64_t addr = hdr->va;

		if (uroce_unlikely(hdr->dma_len != len ||
				   !uroce_cached_translate(&keys, hdr->rkey, &addr, len)))
			break;
		uroce_mem_write(&qp->resp.stream, psn, addr, run->pkt.payload, len, true);
		ack_req |= hdr->ack_req;
	}
	UROCE_COUNT_BY(qp, rx_write_requests, psn - qp->resp.expected_psn);
	count_executed(qp, psn - qp->resp.expected_psn, ack_req);
}

/* The memory is direct, so a completion need not wait for the flush; but earlier ones go first. */
static uroce_always_inline void
take_sends(struct uroce_qp *qp, struct run *run)
{
	struct uroce_key_cache keys = {uroce_qp_accessor(qp, qp->rq->pd),
				       UROCE_ACCESS_LOCAL | IBV_ACCESS_LOCAL_WRITE};
	uint32_t psn = qp->resp.expected_psn, len = run->pkt.hdr.payload_len;
	struct uroce_ring ring = qp->rq->ring;
	struct uroce_cq *cq = qp->recv_cq;
	struct ibv_wc wc = {
		.opcode = IBV_WC_RECV, .byte_len = len, .qp_num = qp->qpn, .src_qp = qp->dest_qpn};
	bool ack_req = false;

	for (;
	     next_is(run, psn, 0) && uroce_ring_has_entry(&ring) && uroce_ring_has_room(&cq->ring);
	     run->next++, psn++, ring.index++) {
		struct {
			struct uroce_recv_wqe wqe;
			struct ibv_sge sge;
		} entry;
		uint64_t addr;

		uroce_ring_copy_out(&entry, uroce_ring_entry(&ring, ring.index), sizeof(entry));
		addr = entry.sge.addr;
		if (uroce_unlikely(entry.wqe.count != 1 || entry.sge.length < len ||
				   !uroce_cached_translate(&keys, entry.sge.lkey, &addr,
							   entry.sge.length)))
			break;
		uroce_store_direct(addr, run->pkt.payload, len, true);
		uroce_cq_put(cq, &wc, uroce_receive_counts(qp))->wr_id = entry.wqe.wr_id;
		ack_req |= run->pkt.hdr.ack_req;
	}
	if (psn == qp->resp.expected_psn)
		return;
	qp->rq->ring = ring;
	uroce_ring_release(&ring);
	uroce_cq_mark_filled(cq, run->pkt.hdr.solicited);
	count_executed(qp, psn - qp->resp.expected_psn, ack_req);
}

static bool
may_take_sends(const struct uroce_qp *qp)
{
	return uroce_mem_is_direct(qp->resp.stream.mem) && qp->resp.recv_from == NULL &&
	       qp->rq->max_sge != 0 && qp->rq->limit == 0 && !qp->recv_cq->overrun;
}

/* READs and atomics, whose checks are many. Their responses acknowledge them. */
static uroce_always_inline void
take_rd_atomic_requests(struct uroce_qp *qp, struct run *run, uint16_t extensions)
{
	/* A copy, so that the run's own can stay in registers. */
	struct run own = *run;

	while (next_is(&own, qp->resp.expected_psn, extensions) &&
	       uroce_execute(qp, &own.pkt) == UROCE_EXECUTED)
		own.next++;
	run->next = own.next;
}

/* Responses to READs of one packet, or to atomics, each into one buffer. */
static uroce_always_inline void
take_rd_atomic_responses(struct uroce_qp *qp, struct run *run, bool atomics)
{
	struct uroce_key_cache keys = {uroce_qp_accessor(qp, qp->pd),
				       UROCE_ACCESS_LOCAL | IBV_ACCESS_LOCAL_WRITE};
	uint32_t len = atomics ? sizeof(uint64_t) : run->pkt.hdr.payload_len;
	const struct uroce_headers *hdr = &run->pkt.hdr;
	struct uroce_requester *req = &qp->req;
	uint32_t psn = req->unacked_psn;

	for (; req->rd_atomic_pending != 0 && psn != req->next_psn &&
	       next_is(run, psn, UROCE_F_AETH | (atomics ? UROCE_F_ATOMICACK : 0));
	     run->next++, psn++) {
		struct uroce_request *request = uroce_request_at(req, req->oldest_rd_atomic);
		struct ibv_sge sge;
		uint64_t addr;

		uroce_ring_copy_out(&sge, uroce_request_sges(req, req->oldest_rd_atomic),
				    sizeof(sge));
		addr = sge.addr;
		if (uroce_unlikely(hdr->syndrome != UROCE_PLAIN_ACK || request->first_psn != psn ||
				   request->length != len ||
				   request->opcode == IBV_WR_ATOMIC_WRITE ||
				   (request->opcode != IBV_WR_RDMA_READ) != atomics ||
				   request->status != IBV_WC_SUCCESS || request->count != 1 ||
				   sge.length != len ||
				   !uroce_cached_translate(&keys, sge.lkey, &addr, len)))
			break;
		request->original = atomics ? hdr->original : 0;
		uroce_mem_write(&req->stream, psn, addr,
				atomics ? (void *)&request->original : run->pkt.payload, len, true);
		uroce_requester_rd_atomic_done(req);
	}
	uroce_completer_progress(qp, psn);
}

/*
 * Takes up to `most` full packets, and returns how many. Each is copied while the ICRC of the next
 * is computed, so after its own has been checked. One that asks for an ACK ends the run.
 */
static uint32_t
take_middles(struct run *run, uint32_t psn, uint64_t addr, uint64_t most)
{
	const struct uroce_frame *first = run->next;
	const struct uroce_packet *pkt = &run->pkt;
	uint32_t len = pkt->hdr.payload_len;
	uint8_t *to = (uint8_t *)(uintptr_t)addr;
	const uint8_t *checked;

	run->end = first + UROCE_MIN(most, (uint64_t)(run->end - first));
	if (!next_is(run, psn, 0) || pkt->hdr.ack_req || !uroce_icrc_ok(pkt))
		return 0;
	for (;; to += len) {
		checked = pkt->payload;
		run->next++;
		if (!next_is(run, ++psn, 0) || pkt->hdr.ack_req) {
			memcpy(to, checked, len);
			break;
		}
		if (uroce_icrc.compute_and_copy(pkt->network, pkt->covered_len, pkt->framing, to,
						checked, len) != uroce_icrc_of(pkt))
			break;
	}
	return run->next - first;
}

static void
take_request_middles(struct uroce_qp *qp, struct run *run)
{
	struct uroce_responder *resp = &qp->resp;
	uint64_t addr, room = uroce_execute_room(qp, &addr);
	uint32_t count = take_middles(run, resp->expected_psn, addr, room >> qp->mtu_shift);

	resp->offset += count << qp->mtu_shift;
	resp->expected_psn += count;
	resp->ack_psn = resp->expected_psn - 1;
}

static void
take_read_middles(struct uroce_qp *qp, struct run *run)
{
	struct uroce_requester *req = &qp->req;
	const struct uroce_request *request = uroce_request_at(req, req->oldest_rd_atomic);
	struct uroce_accessor who = uroce_qp_accessor(qp, qp->pd);
	uint32_t psn = req->unacked_psn;
	struct uroce_spans spans;

	if (req->rd_atomic_pending == 0 || request->opcode != IBV_WR_RDMA_READ ||
	    request->status != IBV_WC_SUCCESS || uroce_psn_before(psn, request->first_psn) ||
	    uroce_psn_before(req->next_psn, request->end_psn) ||
	    !uroce_sges_translate(&who, uroce_request_sges(req, req->oldest_rd_atomic),
				  request->count, IBV_ACCESS_LOCAL_WRITE, &spans) ||
	    spans.count != 1 || spans.total != request->length)
		return;
	psn += take_middles(run, psn,
			    spans.span[0].addr +
				    ((uint64_t)(psn - request->first_psn) << qp->mtu_shift),
			    request->end_psn - psn - 1);
	uroce_completer_progress(qp, psn);
}

static bool
responder_is_steady(const struct uroce_responder *resp)
{
	return resp->due <= UROCE_DUE_ACK && !resp->sent_psn_nak && !resp->sent_rnr_nak &&
	       TAILQ_EMPTY(&resp->ooo);
}

static bool
requester_is_steady(const struct uroce_requester *req)
{
	return req->repair == UROCE_GO_BACK && !req->credit_limited && TAILQ_EMPTY(&req->ooo);
}

static uroce_always_inline void
take_messages(struct uroce_qp *qp, struct run *run)
{
	const struct uroce_packet *pkt = &run->pkt;
	uint32_t len = pkt->hdr.payload_len;
	uint8_t opcode = pkt->hdr.opcode;

	if (opcode == (UROCE_RC | UROCE_ATOMIC_ACK) && requester_is_steady(&qp->req))
		take_rd_atomic_responses(qp, run, true);
	else if (opcode == (UROCE_RC | UROCE_READ_ONLY) && len != 0 &&
		 requester_is_steady(&qp->req))
		take_rd_atomic_responses(qp, run, false);
	else if (qp->resp.message != UROCE_OP_NONE || !responder_is_steady(&qp->resp))
		return;
	else if (opcode == (UROCE_RC | UROCE_READ_REQUEST))
		take_rd_atomic_requests(qp, run, UROCE_F_RETH);
	else if (opcode == (UROCE_RC | UROCE_FETCH_ADD) || opcode == (UROCE_RC | UROCE_CMP_SWAP))
		take_rd_atomic_requests(qp, run, UROCE_F_ATOMICETH);
	else if (opcode == (UROCE_RC | UROCE_WRITE_ONLY) && len != 0 &&
		 (qp->access & IBV_ACCESS_REMOTE_WRITE))
		take_writes(qp, run);
	else if (opcode == (UROCE_RC | UROCE_SEND_ONLY) && len != 0 && may_take_sends(qp))
		take_sends(qp, run);
}

static bool
is_calm(const struct uroce_qp *qp, const struct uroce_packet *pkt)
{
	return qp->state != IBV_QPS_ERR && qp->service == UROCE_RC &&
	       !(pkt->congested | qp->marked | qp->transport->marking) &&
	       pkt->hdr.payload_len <= uroce_qp_mtu(qp);
}

static unsigned int
count_taken(struct uroce_qp *qp, const struct uroce_packet *pkt, unsigned int taken)
{
	qp->stats->rx_packets += taken;
	qp->stats->rx_bytes += (uint64_t)taken * uroce_packet_frame_len(pkt);
	return taken;
}

static unsigned int
input_middles(struct uroce_qp *qp, const struct uroce_packet *pkt, const struct uroce_frame *frames,
	      unsigned int count)
{
	struct run run = {*pkt, frames, frames + count};

	if (pkt->info->op == UROCE_OP_READ_RESPONSE && requester_is_steady(&qp->req))
		take_read_middles(qp, &run);
	else if (pkt->info->op == qp->resp.message && responder_is_steady(&qp->resp))
		take_request_middles(qp, &run);
	return count_taken(qp, pkt, run.next - frames);
}

/* Those that no loop here takes are spared only their parsing. */
static void
input_intact(struct uroce_qp *qp, struct uroce_packet *pkt, const struct uroce_frame *frames,
	     unsigned int count)
{
	struct run run = {*pkt, frames, frames + count};

	if (pkt->hdr.opcode == (UROCE_RC | UROCE_SEND_ONLY) &&
	    uroce_mem_is_direct(qp->resp.stream.mem)) {
		uroce_transport_deliver(qp->transport);
		/* The packet before the run may have been a duplicate, which leaves no receipt. */
		uroce_receive_retire_requests(qp, qp->recv_cq, qp->req.unacked_psn);
	}
	if (is_calm(qp, pkt))
		take_messages(qp, &run);
	for (unsigned int i = count_taken(qp, pkt, run.next - frames); i < count; i++) {
		uroce_parse_predicted(pkt, &frames[i], pkt->info->flags);
		uroce_qp_input(qp, pkt);
	}
}

unsigned int
uroce_qp_input_run(struct uroce_qp *qp, struct uroce_packet *pkt, const struct uroce_frame *frames,
		   unsigned int count)
{
	unsigned int most = UROCE_MAX(BYTES_AT_ONCE / pkt->covered_len, 1), taken = 0, intact;

	if (!(pkt->info->flags & (UROCE_F_FIRST | UROCE_F_LAST)) && is_calm(qp, pkt) &&
	    pkt->hdr.payload_len == uroce_qp_mtu(qp) && uroce_mem_is_direct(qp->resp.stream.mem))
		taken = input_middles(qp, pkt, frames, count);
	for (intact = most; taken < count && intact == most; taken += intact) {
		intact = uroce_icrc.check_many(frames + taken, UROCE_MIN(count - taken, most),
					       pkt->network_at, pkt->covered_len, pkt->framing);
		input_intact(qp, pkt, frames + taken, intact);
	}
	return taken;
}
