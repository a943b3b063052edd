/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * From FPDUs to a program's memory and its completions. A segment's CRC, sequence and key are all
 * checked before a byte of it is placed.
 */
#include "iwarp/qp_pvt.h"
#include "wire/headers.h"

/* A handler returns UROCE_TERM_NONE, the error that ends the connection, or this. */
#define NO_RECEIVE UROCE_TERM_NO_BUFFER

enum uroce_terminate
uroce_iwarp_translate(const struct iwarp_qp *qp, uint32_t access, uint32_t stag, uint64_t *addr,
		      uint32_t len)
{
	/* DDP checks the buffer of a Write, and RDMAP all else. */
	static const uint16_t errors[][2] = {
		[UROCE_KEY_OK] = {UROCE_TERM_NONE, UROCE_TERM_NONE},
		[UROCE_KEY_UNKNOWN] = {UROCE_TERM_BAD_STAG, UROCE_TERM_TAGGED_BAD_STAG},
		[UROCE_KEY_WRONG_PD] = {UROCE_TERM_OTHER_STREAM, UROCE_TERM_TAGGED_OTHER_STREAM},
		[UROCE_KEY_LACKS_ACCESS] = {UROCE_TERM_RIGHTS, UROCE_TERM_RIGHTS},
		[UROCE_KEY_WRONG_QP] = {UROCE_TERM_OTHER_STREAM, UROCE_TERM_TAGGED_OTHER_STREAM},
		[UROCE_KEY_OUT_OF_RANGE] = {UROCE_TERM_BOUNDS, UROCE_TERM_TAGGED_BOUNDS},
	};
	struct uroce_accessor who = uroce_qp_accessor(&qp->core, qp->core.pd, access);
	bool writes = access == IBV_ACCESS_REMOTE_WRITE;

	if (len == 0)
		return UROCE_TERM_NONE;
	if (uroce_unlikely(!(qp->access & access)))
		return UROCE_TERM_RIGHTS;
	if (uroce_unlikely(*addr + (len - 1) < *addr))
		return writes ? UROCE_TERM_TAGGED_WRAP : UROCE_TERM_WRAP;
	return errors[uroce_key_translate(&who, stag, addr, len)][writes];
}

static bool
place(struct iwarp_qp *qp, const struct uroce_spans *spans, uint32_t offset, const void *bytes,
      uint32_t len, bool ends_message)
{
	struct uroce_stream stream = iwarp_stream(qp);

	uroce_mem_scatter(&stream, 0, spans, offset, bytes, len, ends_message);
	if (uroce_unlikely(stream.failed))
		IWARP_COUNT(qp, memory_faults, 1);
	return !stream.failed;
}

static void
take_greeting(struct iwarp_qp *qp)
{
	qp->peer_has_extensions = qp->was_greeted = qp->llp->peer_is_uroce = true;
	qp->req.owes_greeting |= !qp->has_greeted;
	qp->has_greeted = true;
	qp->llp->wake(qp->llp);
}

static enum uroce_terminate
take_write(struct iwarp_qp *qp, const struct uroce_segment *segment)
{
	struct iwarp_responder *resp = &qp->resp;
	uint64_t addr = segment->offset;
	struct uroce_spans spans;
	enum uroce_terminate error = uroce_iwarp_translate(
		qp, IBV_ACCESS_REMOTE_WRITE, segment->stag, &addr, segment->payload_len);

	if (uroce_unlikely(error != UROCE_TERM_NONE))
		return error;
	if (uroce_unlikely(segment->stag == IWARP_GREETING_STAG && segment->payload_len == 0 &&
			   segment->offset == IWARP_GREETING_OFFSET)) {
		take_greeting(qp);
		return UROCE_TERM_NONE;
	}
	uroce_spans_init_one(&spans, addr, segment->payload_len);
	if (!place(qp, &spans, 0, segment->payload, segment->payload_len, segment->is_last))
		return UROCE_TERM_DDP_LOCAL;
	resp->write_len = (resp->is_in_write ? resp->write_len : 0) + segment->payload_len;
	resp->is_in_write = !segment->is_last;
	IWARP_COUNT(qp, rx_write_requests, segment->is_last);
	return UROCE_TERM_NONE;
}

static void
deliver(struct iwarp_qp *qp, const struct uroce_segment *segment, struct ibv_wc wc)
{
	if (uroce_unlikely(!uroce_iwarp_complete_receive(
		    qp, wc, uroce_rdmap_kinds[segment->opcode].is_solicited)))
		uroce_iwarp_fail(qp, (struct iwarp_failure){IWARP_CQ_FULL}, NULL);
}

static bool
take_receive(struct uroce_core_qp *core)
{
	return core->recv.rq != NULL || uroce_rq_take(core->context, core->rq, &core->recv);
}

/* `*status` is for the receive, if this fails. */
static enum uroce_terminate
take_send(struct iwarp_qp *qp, const struct uroce_segment *segment, uint8_t *status)
{
	struct uroce_core_qp *core = &qp->core;
	uint64_t end = segment->offset + segment->payload_len;
	struct ibv_wc wc = {.opcode = IBV_WC_RECV, .byte_len = end};
	struct uroce_accessor who = uroce_qp_accessor(core, core->rq->pd, UROCE_ACCESS_LOCAL_WRITE);
	struct uroce_spans spans;

	if (uroce_unlikely(qp->awaits_initiator) && qp->terms.rtr == UROCE_MPA_RTR_SEND &&
	    segment->is_last && end == 0)
		return UROCE_TERM_NONE;
	if (uroce_unlikely(!take_receive(core)))
		return NO_RECEIVE;
	*status = IBV_WC_LOC_PROT_ERR;
	if (uroce_unlikely(core->recv.count > core->rq->max_sge ||
			   !uroce_sges_translate(&who, core->recv.sges, core->recv.count, &spans)))
		return UROCE_TERM_DDP_LOCAL;
	if (uroce_unlikely(end > spans.total || end > UROCE_MAX_MESSAGE)) {
		*status = IBV_WC_LOC_LEN_ERR;
		return UROCE_TERM_TOO_LONG;
	}
	if (segment->is_last && uroce_rdmap_kinds[segment->opcode].invalidates) {
		if (!uroce_mw_invalidate(uroce_qp_accessor(core, core->pd, 0), segment->stag)) {
			*status = IBV_WC_REM_INV_REQ_ERR;
			return UROCE_TERM_CANNOT_INVALIDATE;
		}
		wc.wc_flags = IBV_WC_WITH_INV;
		wc.invalidated_rkey = segment->stag;
	}
	if (!place(qp, &spans, segment->offset, segment->payload, segment->payload_len,
		   segment->is_last))
		return UROCE_TERM_DDP_LOCAL;
	qp->resp.send_offset = segment->is_last ? 0 : end;
	if (segment->is_last)
		deliver(qp, segment, wc);
	return UROCE_TERM_NONE;
}

/* With the Write before it, this is a WRITE with immediate. The verbs have room for half of it. */
static enum uroce_terminate
take_immediate(struct iwarp_qp *qp, const struct uroce_segment *segment)
{
	if (!take_receive(&qp->core))
		return NO_RECEIVE;
	deliver(qp, segment,
		(struct ibv_wc){.opcode = IBV_WC_RECV_RDMA_WITH_IMM,
				.byte_len = qp->resp.write_len,
				.imm_data = htobe32(segment->value),
				.wc_flags = IBV_WC_WITH_IMM});
	qp->resp.write_len = 0;
	return UROCE_TERM_NONE;
}

/* An atomic is executed now, so that no later message overtakes it. */
static enum uroce_terminate
take_request(struct iwarp_qp *qp, const struct uroce_segment *segment)
{
	struct iwarp_responder *resp = &qp->resp;
	struct iwarp_response *response = &resp->responses[resp->tail & (resp->capacity - 1)];
	bool reads = segment->opcode == UROCE_RDMAP_READ_REQUEST;
	struct uroce_stream stream = iwarp_stream(qp);
	uint64_t addr = segment->source.offset;
	enum uroce_terminate error;

	if (uroce_unlikely(resp->tail - resp->head >=
			   qp->terms.ird + (segment->source.len == 0 ? 1U : 0)))
		return UROCE_TERM_NO_BUFFER;
	error = uroce_iwarp_translate(qp, reads ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_ATOMIC,
				      segment->source.stag, &addr, segment->source.len);
	if (uroce_unlikely(error != UROCE_TERM_NONE))
		return error;
	if (reads) {
		*response = (struct iwarp_response){
			UROCE_RDMAP_READ_RESPONSE, segment->sink.stag,	 segment->source.stag,
			segment->source.len,	   segment->sink.offset, segment->source.offset};
		IWARP_COUNT(qp, rx_read_requests, 1);
	} else {
		*response =
			(struct iwarp_response){UROCE_RDMAP_ATOMIC_RESPONSE, segment->request_id};
		if ((addr | segment->source.offset) % sizeof(uint64_t) != 0)
			return UROCE_TERM_STREAM_FAILURE;
		if (!uroce_mem_atomic(&stream, 0, addr, &segment->atomic, &response->sink_offset))
			return UROCE_TERM_LOCAL;
		IWARP_COUNT(qp, rx_atomic_requests, 1);
	}
	resp->tail++;
	qp->llp->wake(qp->llp);
	return UROCE_TERM_NONE;
}

/* A request may have been waiting for this response, and so may a failure. */
static void
end_response(struct iwarp_qp *qp)
{
	qp->req.rd_atomic_pending--;
	qp->req.read_offset = 0;
	if (qp->req.sending != qp->core.sq.limit)
		qp->llp->wake(qp->llp);
	uroce_iwarp_retire(qp);
}

/* The request that the next response is for; or NULL if that is the probe. */
static struct iwarp_request *
oldest_pending(struct iwarp_qp *qp)
{
	struct iwarp_requester *req = &qp->req;

	if (req->is_probing)
		return NULL;
	if (req->reading - qp->core.sq.index > req->sending - qp->core.sq.index)
		req->reading = qp->core.sq.index;
	while (!iwarp_request_at(qp, req->reading)->awaits_response)
		req->reading++;
	return iwarp_request_at(qp, req->reading);
}

static enum uroce_terminate
check_response(const struct iwarp_qp *qp, const struct uroce_segment *segment,
	       const struct iwarp_request *request)
{
	uint32_t left = request != NULL ? request->length - qp->req.read_offset : 0;

	if ((request == NULL || request->opcode == IBV_WR_RDMA_READ) !=
	    (segment->opcode == UROCE_RDMAP_READ_RESPONSE))
		return UROCE_TERM_OPCODE;
	if (segment->opcode == UROCE_RDMAP_ATOMIC_RESPONSE)
		return segment->request_id == qp->req.reading ? UROCE_TERM_NONE
							      : UROCE_TERM_STREAM_FAILURE;
	if (segment->payload_len != 0 && segment->stag != IWARP_SINK_STAG)
		return UROCE_TERM_TAGGED_BAD_STAG;
	if ((segment->payload_len != 0 && segment->offset != qp->req.read_offset) ||
	    segment->payload_len > left || (segment->is_last && segment->payload_len != left))
		return UROCE_TERM_TAGGED_BOUNDS;
	return UROCE_TERM_NONE;
}

static enum ibv_wc_status
place_response(struct iwarp_qp *qp, const struct uroce_segment *segment,
	       const struct iwarp_request *request)
{
	bool reads = request->opcode == IBV_WR_RDMA_READ;
	struct uroce_send_wqe wqe;
	struct uroce_spans spans;
	enum ibv_wc_status status = uroce_iwarp_load_request(qp, qp->req.reading, &wqe, &spans);

	if (uroce_unlikely(status != IBV_WC_SUCCESS))
		return status;
	return wqe.opcode == request->opcode && spans.total == request->length &&
			       place(qp, &spans, qp->req.read_offset,
				     reads ? (const void *)segment->payload : &segment->value,
				     reads ? segment->payload_len : sizeof(segment->value),
				     segment->is_last)
		       ? IBV_WC_SUCCESS
		       : IBV_WC_LOC_PROT_ERR;
}

static enum uroce_terminate
take_response(struct iwarp_qp *qp, const struct uroce_segment *segment)
{
	struct iwarp_requester *req = &qp->req;
	struct iwarp_request *request;
	enum uroce_terminate error;
	enum ibv_wc_status status;

	if (uroce_unlikely(req->rd_atomic_pending == 0))
		return UROCE_TERM_OPCODE;
	request = oldest_pending(qp);
	if (uroce_unlikely((error = check_response(qp, segment, request)) != UROCE_TERM_NONE))
		return error;
	/* The peer has had this request, and so all before it, whatever the LLP still holds. */
	if (request != NULL && (int32_t)(req->reading - req->sent) >= 0) {
		req->sent = req->reading + 1;
		uroce_iwarp_retire(qp);
	}
	if (qp->llp == NULL)
		return UROCE_TERM_NONE;
	if (request != NULL && (status = place_response(qp, segment, request)) != IBV_WC_SUCCESS) {
		uroce_iwarp_fail(
			qp, (struct iwarp_failure){IWARP_REQUEST_FAILED, request->opcode, status},
			NULL);
		return UROCE_TERM_NONE;
	}
	req->read_offset += segment->payload_len;
	if (!segment->is_last)
		return UROCE_TERM_NONE;
	if (request != NULL)
		request->awaits_response = false;
	req->is_probing = false;
	end_response(qp);
	return UROCE_TERM_NONE;
}

static enum uroce_terminate
check_sequence(const struct iwarp_responder *resp, const struct uroce_segment *segment)
{
	uint8_t queue = uroce_rdmap_kinds[segment->opcode].queue;

	if (queue == UROCE_DDP_TAGGED || queue == UROCE_DDP_TERMINATES)
		return UROCE_TERM_NONE;
	if (uroce_unlikely(segment->msn != resp->msns[queue] + 1))
		return UROCE_TERM_BAD_MSN;
	if (uroce_unlikely(segment->offset != (queue == UROCE_DDP_SENDS ? resp->send_offset : 0)))
		return UROCE_TERM_BAD_OFFSET;
	/* An immediate cannot be the end of a Send. */
	return segment->offset == 0 || uroce_rdmap_kinds[segment->opcode].has_payload
		       ? UROCE_TERM_NONE
		       : UROCE_TERM_OPCODE;
}

static enum uroce_terminate
take_segment(struct iwarp_qp *qp, const struct uroce_segment *segment, uint8_t *receive_status)
{
	switch (segment->opcode) {
	case UROCE_RDMAP_WRITE:
		return take_write(qp, segment);
	case UROCE_RDMAP_READ_REQUEST:
	case UROCE_RDMAP_ATOMIC_REQUEST:
		return take_request(qp, segment);
	case UROCE_RDMAP_READ_RESPONSE:
	case UROCE_RDMAP_ATOMIC_RESPONSE:
		return take_response(qp, segment);
	case UROCE_RDMAP_IMMEDIATE:
	case UROCE_RDMAP_IMMEDIATE_SE:
		return take_immediate(qp, segment);
	case UROCE_RDMAP_TERMINATE:
		uroce_iwarp_fail(
			qp, (struct iwarp_failure){IWARP_TERMINATED, .code = segment->value}, NULL);
		return UROCE_TERM_NONE;
	default:
		return take_send(qp, segment, receive_status);
	}
}

/* Returns false if the FPDU must wait for a receive. */
static bool
take_fpdu(struct iwarp_qp *qp, const uint8_t *fpdu)
{
	struct iwarp_failure failure = {IWARP_REFUSED};
	struct uroce_segment segment;
	uint8_t queue;

	failure.code = uroce_rdmap_parse(fpdu + UROCE_MPA_LENGTH_LEN, uroce_get16(fpdu), &segment);
	failure.opcode = segment.opcode;
	if (uroce_unlikely(failure.code != UROCE_TERM_NONE ||
			   (failure.code = check_sequence(&qp->resp, &segment)) !=
				   UROCE_TERM_NONE)) {
		uroce_iwarp_fail(qp, failure, fpdu);
		return true;
	}
	queue = uroce_rdmap_kinds[segment.opcode].queue;
	failure.code = take_segment(qp, &segment, &failure.receive_status);
	if (uroce_unlikely(failure.code == NO_RECEIVE) && queue == UROCE_DDP_SENDS)
		return false;
	if (uroce_unlikely(failure.code != UROCE_TERM_NONE))
		uroce_iwarp_fail(qp, failure, fpdu);
	else if (queue != UROCE_DDP_TAGGED)
		qp->resp.msns[queue] += segment.is_last;
	return true;
}

size_t
uroce_iwarp_input(struct uroce_core_qp *core, uint8_t *bytes, size_t len)
{
	struct iwarp_qp *qp = iwarp_qp_of(core);
	size_t taken = 0;

	while (qp->llp != NULL) {
		uint32_t fpdu_len = qp->resp.held_len;
		enum uroce_mpa_result result =
			fpdu_len != 0
				? UROCE_MPA_OK
				: uroce_mpa_deframe(&qp->rx, bytes + taken, len - taken, &fpdu_len);
		bool is_taken;

		if (result == UROCE_MPA_INCOMPLETE)
			break;
		if (uroce_unlikely(result != UROCE_MPA_OK)) {
			uroce_iwarp_fail(qp,
					 (struct iwarp_failure){IWARP_REFUSED, UROCE_RDMAP_OPCODES,
								UROCE_TERM_MPA | result},
					 NULL);
			break;
		}
		is_taken = take_fpdu(qp, bytes + taken);
		if (uroce_unlikely(qp->awaits_initiator) && qp->llp != NULL)
			uroce_iwarp_stop_awaiting(core);
		if (uroce_unlikely(!is_taken)) {
			IWARP_COUNT(qp, out_of_buffer, qp->resp.held_len == 0);
			qp->resp.held_len = fpdu_len;
			break;
		}
		qp->resp.held_len = 0;
		taken += fpdu_len;
		IWARP_COUNT(qp, rx_packets, 1);
		IWARP_COUNT(qp, rx_bytes, fpdu_len);
	}
	return taken;
}

bool
uroce_iwarp_awaits_receive(const struct uroce_core_qp *core)
{
	return iwarp_qp_of(core)->resp.held_len != 0;
}

void
uroce_iwarp_give_up_receive(struct uroce_core_qp *core, const uint8_t *bytes)
{
	struct uroce_segment segment;

	uroce_rdmap_parse(bytes + UROCE_MPA_LENGTH_LEN, uroce_get16(bytes), &segment);
	uroce_iwarp_fail(
		iwarp_qp_of(core),
		(struct iwarp_failure){IWARP_REFUSED, segment.opcode, UROCE_TERM_NO_BUFFER}, bytes);
}
