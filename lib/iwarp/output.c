/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * From send requests and the peer's READs to FPDUs. A payload is copied before its CRC is taken,
 * since a program may change memory that its peer is reading. The segments of two messages never
 * mix.
 */
#include "iwarp/qp_pvt.h"

/*
 * An adapter needs each FPDU to fit in one TCP segment, and a peer of ours does not. It gets
 * payloads of this size, which are still in the cache when their CRC is taken.
 */
#define OWN_PAYLOAD 32768

struct output {
	struct iwarp_qp *qp;
	uint8_t *at; /* the next FPDU */
};

static uint32_t
payload_room(const struct iwarp_qp *qp, enum uroce_rdmap_opcode opcode)
{
	return qp->was_greeted ? OWN_PAYLOAD
			       : qp->max_segment - uroce_rdmap_kinds[opcode].header_len;
}

/* Builds an FPDU, with the payload at `offset` in the spans. False if that cannot be read. */
static bool
put(struct output *out, struct uroce_segment *segment, const struct uroce_spans *spans,
    uint32_t offset)
{
	struct iwarp_qp *qp = out->qp;
	uint8_t queue = uroce_rdmap_kinds[segment->opcode].queue;
	uint8_t *bytes = out->at + UROCE_MPA_LENGTH_LEN;
	struct uroce_stream stream = iwarp_stream(qp);
	uint32_t len;

	if (queue != UROCE_DDP_TAGGED) {
		segment->msn = qp->req.msns[queue] + 1;
		qp->req.msns[queue] += segment->is_last;
	}
	len = uroce_rdmap_build(segment, bytes);
	uroce_mem_gather(&stream, 0, 0, spans, offset, bytes + len, segment->payload_len);
	if (uroce_unlikely(stream.failed)) {
		IWARP_COUNT(qp, memory_faults, 1);
		return false;
	}
	len = uroce_mpa_frame(&qp->tx, out->at, len + segment->payload_len);
	out->at += len;
	IWARP_COUNT(qp, tx_packets, 1);
	IWARP_COUNT(qp, tx_bytes, len);
	return true;
}

static void
put_headers(struct output *out, struct uroce_segment segment)
{
	segment.is_last = true;
	put(out, &segment, NULL, 0);
}

static void
put_response(struct output *out)
{
	struct iwarp_qp *qp = out->qp;
	struct iwarp_responder *resp = &qp->resp;
	const struct iwarp_response *response = &resp->responses[resp->head & (resp->capacity - 1)];
	uint32_t left = response->len - resp->offset;
	struct uroce_segment segment = {
		UROCE_RDMAP_READ_RESPONSE, .stag = response->sink_stag,
		.offset = response->sink_offset + resp->offset,
		.payload_len = UROCE_MIN(left, payload_room(qp, UROCE_RDMAP_READ_RESPONSE))};
	uint64_t addr = response->source_offset + resp->offset;
	enum uroce_terminate error;
	struct uroce_spans spans;

	if (response->opcode == UROCE_RDMAP_ATOMIC_RESPONSE) {
		put_headers(out, (struct uroce_segment){response->opcode,
							.request_id = response->sink_stag,
							.value = response->sink_offset});
		resp->head++;
		return;
	}
	/* The region may have gone since the request came. */
	error = uroce_iwarp_translate(qp, IBV_ACCESS_REMOTE_READ, response->source_stag, &addr,
				      segment.payload_len);
	segment.is_last = segment.payload_len == left;
	uroce_spans_init_one(&spans, addr, segment.payload_len);
	if (error == UROCE_TERM_NONE && !put(out, &segment, &spans, 0))
		error = UROCE_TERM_LOCAL;
	if (uroce_unlikely(error != UROCE_TERM_NONE))
		qp->pending_failure =
			(struct iwarp_failure){IWARP_REFUSED, UROCE_RDMAP_READ_REQUEST, error};
	resp->offset = segment.is_last ? 0 : resp->offset + segment.payload_len;
	resp->head += segment.is_last;
}

static bool
is_in_iwarp(const struct iwarp_qp *qp, uint8_t opcode)
{
	return uroce_wr_allowed(opcode, IBV_QPT_RC) && opcode != IBV_WR_SEND_WITH_IMM &&
	       !(uroce_wr_kinds[opcode].traits & UROCE_WR_EMPTY_RESPONSE) &&
	       (!(uroce_wr_kinds[opcode].traits & UROCE_WR_MASKED) || qp->core.masked_atomics);
}

enum ibv_wc_status
uroce_iwarp_load_request(const struct iwarp_qp *qp, uint32_t index, struct uroce_send_wqe *wqe,
			 struct uroce_spans *spans)
{
	const struct uroce_core_qp *core = &qp->core;
	const struct uroce_send_wqe *entry = uroce_ring_entry(&core->sq, index);
	struct uroce_accessor who = uroce_qp_accessor(core, core->pd, UROCE_ACCESS_LOCAL);
	uint8_t traits;

	uroce_ring_copy_out(wqe, entry, sizeof(*wqe));
	if (uroce_unlikely(!is_in_iwarp(qp, wqe->opcode)))
		return IBV_WC_LOC_QP_OP_ERR;
	traits = uroce_wr_kinds[wqe->opcode].traits;
	if (wqe->flags & IBV_SEND_INLINE) {
		uroce_spans_init_one(spans, (uintptr_t)(entry + 1), wqe->count);
		spans->in_ring = true;
		return (traits & UROCE_WR_GATHERS) && wqe->count <= core->cap.max_inline_data
			       ? IBV_WC_SUCCESS
			       : IBV_WC_LOC_LEN_ERR;
	}
	if (!(traits & UROCE_WR_GATHERS))
		who.access = UROCE_ACCESS_LOCAL_WRITE;
	if (uroce_unlikely(wqe->count > core->cap.max_send_sge))
		return IBV_WC_LOC_LEN_ERR;
	if (uroce_unlikely(!uroce_sges_translate(&who, (const struct ibv_sge *)(entry + 1),
						 wqe->count, spans)))
		return IBV_WC_LOC_PROT_ERR;
	return spans->total <= UROCE_MAX_MESSAGE &&
			       (!(traits & UROCE_WR_WORD) || spans->total == sizeof(uint64_t))
		       ? IBV_WC_SUCCESS
		       : IBV_WC_LOC_LEN_ERR;
}

static void
put_probe(struct output *out)
{
	struct iwarp_requester *req = &out->qp->req;

	put_headers(out,
		    (struct uroce_segment){UROCE_RDMAP_READ_REQUEST, .source.stag = IWARP_SINK_STAG,
					   .sink.stag = IWARP_SINK_STAG});
	req->rd_atomic_pending++;
	req->is_probing = true;
	/* The answer tells nothing if the peer has not yet had our greeting. */
	req->has_probed = !req->owes_greeting;
	req->owes_probe = false;
}

static void
put_atomic(struct output *out, const struct uroce_send_wqe *wqe)
{
	const struct iwarp_qp *qp = out->qp;
	const struct uroce_send_wqe *entry = uroce_ring_entry(&qp->core.sq, qp->req.sending);
	bool adds = uroce_wr_kinds[wqe->opcode].wc_opcode == IBV_WC_FETCH_ADD;
	struct uroce_wqe_masks masks = {adds ? 0 : UINT64_MAX, UINT64_MAX};

	if (uroce_wr_kinds[wqe->opcode].traits & UROCE_WR_MASKED)
		uroce_ring_copy_out(&masks, (const struct ibv_sge *)(entry + 1) + 1, sizeof(masks));
	put_headers(out, (struct uroce_segment){
				 UROCE_RDMAP_ATOMIC_REQUEST,
				 .source = {wqe->rkey, .offset = wqe->remote_addr},
				 .request_id = qp->req.sending,
				 .atomic = {adds ? UROCE_ATOMIC_FETCH_ADD : UROCE_ATOMIC_CMP_SWAP,
					    wqe->atomic.swap_add, wqe->atomic.compare, masks.swap,
					    adds ? UINT64_MAX : masks.compare}});
}

/* Builds the next segment of a SEND or a WRITE. */
static enum ibv_wc_status
put_data(struct output *out, const struct uroce_send_wqe *wqe, const struct uroce_spans *spans)
{
	static const uint8_t sends[2][2] = {{UROCE_RDMAP_SEND, UROCE_RDMAP_SEND_SE},
					    {UROCE_RDMAP_SEND_INV, UROCE_RDMAP_SEND_SE_INV}};
	struct iwarp_requester *req = &out->qp->req;
	bool invalidates = wqe->opcode == IBV_WR_SEND_WITH_INV;
	bool solicits = wqe->flags & IBV_SEND_SOLICITED;
	struct uroce_segment segment = {sends[invalidates][solicits],
					.stag = invalidates ? wqe->imm : 0, .offset = req->offset};

	if (req->owes_immediate) {
		put_headers(out, (struct uroce_segment){UROCE_RDMAP_IMMEDIATE + solicits,
							.value = wqe->imm});
		req->owes_immediate = false;
		return IBV_WC_SUCCESS;
	}
	if (uroce_wr_kinds[wqe->opcode].wc_opcode == IBV_WC_RDMA_WRITE)
		segment = (struct uroce_segment){UROCE_RDMAP_WRITE, .stag = wqe->rkey,
						 .offset = wqe->remote_addr + req->offset};
	if (uroce_unlikely(spans->total < req->offset))
		return IBV_WC_LOC_LEN_ERR;
	segment.payload_len =
		UROCE_MIN(spans->total - req->offset, payload_room(out->qp, segment.opcode));
	segment.is_last = req->offset + segment.payload_len == spans->total;
	if (!put(out, &segment, spans, req->offset))
		return IBV_WC_LOC_PROT_ERR;
	req->offset = segment.is_last ? 0 : req->offset + segment.payload_len;
	req->owes_immediate = segment.is_last && wqe->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
	return IBV_WC_SUCCESS;
}

static enum ibv_wc_status
execute(struct output *out, const struct uroce_send_wqe *wqe, const struct uroce_spans *spans)
{
	const struct uroce_core_qp *core = &out->qp->core;
	struct uroce_accessor who = uroce_qp_accessor(core, core->pd, 0);

	if (uroce_likely(uroce_wr_kinds[wqe->opcode].traits & UROCE_WR_GATHERS))
		return put_data(out, wqe, spans);
	if (wqe->opcode == IBV_WR_BIND_MW)
		return uroce_mw_bind(who, wqe) ? IBV_WC_SUCCESS : IBV_WC_MW_BIND_ERR;
	if (wqe->opcode == IBV_WR_LOCAL_INV) {
		who.qpn = 0;
		return uroce_mw_invalidate(who, wqe->imm) ? IBV_WC_SUCCESS : IBV_WC_MW_BIND_ERR;
	}
	if (wqe->opcode == IBV_WR_RDMA_READ)
		put_headers(out, (struct uroce_segment){
					 UROCE_RDMAP_READ_REQUEST,
					 .source = {wqe->rkey, spans->total, wqe->remote_addr},
					 .sink.stag = IWARP_SINK_STAG});
	else
		put_atomic(out, wqe);
	out->qp->req.rd_atomic_pending++;
	return IBV_WC_SUCCESS;
}

static bool
is_in_request(const struct iwarp_requester *req)
{
	return req->offset != 0 || req->owes_immediate;
}

/*
 * For a request of RFC 7306, while no greeting has come. A peer of ours would send that before it
 * answers an empty READ, so the answer to one settles the question.
 */
static bool
ask_for_extensions(struct output *out, const struct uroce_send_wqe *wqe)
{
	struct iwarp_qp *qp = out->qp;

	if (qp->req.rd_atomic_pending != 0)
		return false;
	if (qp->req.has_probed)
		qp->pending_failure = (struct iwarp_failure){IWARP_PEER_LACKS_OPCODE, wqe->opcode,
							     IBV_WC_LOC_QP_OP_ERR};
	else
		put_probe(out);
	return false;
}

static bool
may_start(struct output *out, const struct uroce_send_wqe *wqe)
{
	const struct iwarp_qp *qp = out->qp;
	uint8_t traits = uroce_wr_kinds[wqe->opcode].traits;

	if (uroce_unlikely(!qp->peer_has_extensions &&
			   ((traits & UROCE_WR_WORD) || wqe->opcode == IBV_WR_RDMA_WRITE_WITH_IMM)))
		return ask_for_extensions(out, wqe);
	/* The program's side refuses a READ if the depth is 0. */
	return qp->req.rd_atomic_pending == 0 ||
	       (!(wqe->flags & IBV_SEND_FENCE) &&
		(!(traits & UROCE_WR_RD_ATOMIC) || qp->req.rd_atomic_pending < qp->terms.ord));
}

/* Builds at most one FPDU. False if there is no request, or if it must wait. */
static bool
put_request(struct output *out)
{
	struct iwarp_qp *qp = out->qp;
	struct iwarp_requester *req = &qp->req;
	struct uroce_send_wqe wqe;
	struct uroce_spans spans;
	enum ibv_wc_status status;

	if (req->sending == qp->core.sq.limit || qp->pending_failure.cause != IWARP_NOT_FAILED)
		return false;
	status = uroce_iwarp_load_request(qp, req->sending, &wqe, &spans);
	if (status == IBV_WC_SUCCESS && !is_in_request(req) && !may_start(out, &wqe))
		return false;
	if (uroce_unlikely(status != IBV_WC_SUCCESS ||
			   (status = execute(out, &wqe, &spans)) != IBV_WC_SUCCESS)) {
		qp->pending_failure =
			(struct iwarp_failure){IWARP_REQUEST_FAILED, wqe.opcode, status};
		return false;
	}
	if (!is_in_request(req))
		*iwarp_request_at(qp, req->sending++) = (struct iwarp_request){
			wqe.wr_id, spans.total, wqe.opcode,
			qp->core.signal_all || (wqe.flags & IBV_SEND_SIGNALED),
			uroce_wr_kinds[wqe.opcode].traits & UROCE_WR_RD_ATOMIC};
	return true;
}

/* Requests and responses take turns, message by message. False if nothing can be built. */
static bool
put_next(struct output *out)
{
	struct iwarp_qp *qp = out->qp;
	struct iwarp_requester *req = &qp->req;
	bool has_response = qp->resp.head != qp->resp.tail;

	if (uroce_unlikely(qp->pending_failure.cause == IWARP_REFUSED))
		return false;
	if (is_in_request(req))
		return put_request(out);
	if (uroce_unlikely(req->owes_probe)) {
		put_probe(out);
	} else if (uroce_unlikely(req->owes_greeting) && qp->resp.offset == 0) {
		put_headers(out,
			    (struct uroce_segment){UROCE_RDMAP_WRITE, .stag = IWARP_GREETING_STAG,
						   .offset = IWARP_GREETING_OFFSET});
		req->owes_greeting = false;
	} else if (qp->resp.offset == 0 && (!has_response || qp->responded_last) &&
		   put_request(out)) {
		qp->responded_last = false;
	} else if (has_response) {
		put_response(out);
		qp->responded_last = true;
	} else {
		return false;
	}
	return true;
}

size_t
uroce_iwarp_output(struct uroce_core_qp *core, uint8_t *bytes, size_t room)
{
	struct output out = {iwarp_qp_of(core), bytes};

	if (uroce_unlikely(out.qp->awaits_initiator))
		return 0;
	while (bytes + room - out.at >= UROCE_MPA_MAX_FPDU && put_next(&out))
		;
	return out.at - bytes;
}

void
uroce_iwarp_sent(struct uroce_core_qp *core)
{
	struct iwarp_qp *qp = iwarp_qp_of(core);

	qp->req.sent = qp->req.sending;
	uroce_iwarp_retire(qp);
	/* A failed request waits until those before it have completed. */
	if (uroce_unlikely(qp->pending_failure.cause != IWARP_NOT_FAILED) &&
	    (qp->pending_failure.cause == IWARP_REFUSED || core->sq.index == qp->req.sending))
		uroce_iwarp_fail(qp, qp->pending_failure, NULL);
}
