/* SPDX-License-Identifier: BSD-3-Clause */

/* What a reliable responder sends: READ and atomic responses in PSN order, then an ACK or NAK. */
#include <stdlib.h>

#include "transport/roles.h"

static struct uroce_resp_res *
partial_replay_res(const struct uroce_responder *resp)
{
	return &resp->resources[resp->res_capacity];
}

/* Whether it has been sent to its end at least once. */
static bool
is_finished(const struct uroce_resp_res *res)
{
	return res->high_psn == res->end_psn;
}

/* A requester within its depth has had all of the answer that this one would displace. */
bool
uroce_resp_res_available(const struct uroce_qp *qp)
{
	const struct uroce_responder *resp = &qp->resp;
	uint32_t depth = resp->res_depth;

	if (resp->res_count < depth)
		return true;
	return depth != 0 && is_finished(uroce_resp_res_at(resp, resp->res_tail - depth));
}

void
uroce_resp_res_add(struct uroce_qp *qp, const struct uroce_packet *pkt, uint32_t pd, uint64_t value)
{
	struct uroce_responder *resp = &qp->resp;
	bool read = pkt->info->op == UROCE_OP_READ;
	uint32_t length = read ? pkt->hdr.dma_len : 0;
	uint32_t psn = resp->expected_psn;

	resp->expected_psn += uroce_psn_count(length, qp->mtu_shift);
	*uroce_resp_res_at(resp, resp->res_tail++) = (struct uroce_resp_res){
		.value = value,
		.first_psn = psn,
		.end_psn = resp->expected_psn,
		.from_psn = psn,
		.next_psn = psn,
		.high_psn = psn,
		.length = length,
		.rkey = pkt->hdr.rkey,
		.pd = pd,
		.msn = ++resp->msn,
		.op = pkt->info->op,
		.pending = true,
	};
	resp->res_count = UROCE_MIN(resp->res_count + 1, resp->res_depth);
	if (resp->res_tail - resp->res_head > resp->res_count)
		resp->res_head = resp->res_tail - resp->res_count;
	/* The response acknowledges whatever came before it. */
	if (resp->due == UROCE_DUE_ACK)
		resp->due = UROCE_DUE_NOTHING;
	uroce_responder_wake(qp);
}

static bool
repeats(const struct uroce_qp *qp, const struct uroce_resp_res *res, const struct uroce_packet *pkt,
	uint32_t psn)
{
	uint32_t psns = res->op == UROCE_OP_READ && pkt->info->op == UROCE_OP_READ
				? uroce_psn_count(pkt->hdr.dma_len, qp->mtu_shift)
				: 1;

	return res->op == pkt->info->op && !uroce_psn_before(psn, res->first_psn) &&
	       !uroce_psn_before(res->end_psn, psn + psns);
}

/* A duplicate READ reads again, from where it says. A duplicate atomic gets the saved result. */
void
uroce_resp_res_replay(struct uroce_qp *qp, const struct uroce_packet *pkt, uint32_t psn)
{
	struct uroce_responder *resp = &qp->resp;

	if (pkt->info->op == UROCE_OP_READ && !(qp->access & IBV_ACCESS_REMOTE_READ)) {
		UROCE_COUNT(qp, refused_requests);
		return;
	}
	for (uint32_t age = 1; age <= resp->res_count; age++) {
		struct uroce_resp_res *res = uroce_resp_res_at(resp, resp->res_tail - age);

		if (!repeats(qp, res, pkt, psn))
			continue;
		/* Asked for only a part, which must not cut short the rest. It goes first. */
		if (res->op == UROCE_OP_READ &&
		    psn + uroce_psn_count(pkt->hdr.dma_len, qp->mtu_shift) != res->end_psn) {
			*partial_replay_res(resp) = *res;
			res = partial_replay_res(resp);
			res->high_psn = res->end_psn;
			resp->partial_replay = true;
			age = 0;
		}
		if (res->op == UROCE_OP_READ) {
			res->value = pkt->hdr.va;
			res->rkey = pkt->hdr.rkey;
			res->length = pkt->hdr.dma_len;
		}
		res->from_psn = res->next_psn = psn;
		res->pending = true;
		if (resp->res_tail - resp->res_head < age)
			resp->res_head = resp->res_tail - age;
		uroce_responder_wake(qp);
		return;
	}
	UROCE_COUNT(qp, drop_stale_request);
}

void
uroce_resp_res_cancel_from(struct uroce_responder *resp, uint32_t psn)
{
	if (resp->partial_replay && uroce_psn_before(psn, partial_replay_res(resp)->end_psn))
		resp->partial_replay = false;
	for (uint32_t index = resp->res_head; index != resp->res_tail; index++)
		if (uroce_psn_before(psn, uroce_resp_res_at(resp, index)->end_psn))
			uroce_resp_res_at(resp, index)->pending = false;
}

static struct uroce_headers
acknowledgement(struct uroce_qp *qp, uint8_t syndrome, uint32_t psn)
{
	if ((syndrome & UROCE_AETH_KIND) == UROCE_AETH_NAK)
		UROCE_COUNT(qp, tx_naks);
	return (struct uroce_headers){
		.opcode = qp->service | UROCE_ACK,
		.dest_qpn = qp->dest_qpn,
		.psn = psn,
		.syndrome = syndrome,
		.msn = qp->resp.msn,
	};
}

static void
send_empty(struct uroce_qp *qp, struct uroce_tx *tx, struct uroce_headers hdr)
{
	uroce_tx_begin(tx, &qp->path, &hdr, &qp->resp.stream);
}

/* The key is checked on every turn, since the region may have gone meanwhile. */
static bool
open_source(const struct uroce_qp *qp, const struct uroce_resp_res *res, struct uroce_spans *source)
{
	struct uroce_accessor who = uroce_qp_accessor(qp, res->pd);
	uint64_t addr = res->value;

	if (res->length != 0 &&
	    !uroce_key_translate(&who, res->rkey, IBV_ACCESS_REMOTE_READ, &addr, res->length))
		return false;
	uroce_spans_init_one(source, addr, res->length);
	return true;
}

static void
deny(struct uroce_qp *qp, struct uroce_tx *tx, struct uroce_resp_res *res)
{
	res->pending = false;
	/*
	 * A duplicate can be a stray, of a READ whose memory was rightly taken back after it had
	 * completed. The requester then ignores the NAK, and this QP must live on too.
	 */
	if (is_finished(res))
		send_empty(qp, tx, acknowledgement(qp, UROCE_NAK_ACCESS, res->next_psn));
	else
		uroce_responder_fail(qp, NULL, res->next_psn, UROCE_ACCESS_DENIED);
}

/* After a packet of the answer, those up to its last that have not been sent before. */
static void
send_middles(struct uroce_qp *qp, struct uroce_tx *tx, struct uroce_resp_res *res,
	     const struct uroce_spans *source)
{
	uint32_t offset = (res->next_psn - res->from_psn) << qp->mtu_shift, count;

	if (!res->pending || res->next_psn != res->high_psn ||
	    !uroce_qp_may_add_middles(qp, source))
		return;
	count = UROCE_MIN((res->length - offset - 1) >> qp->mtu_shift, uroce_tx_room(tx));
	uroce_tx_add_middles(tx, qp,
			     &(struct uroce_headers){.opcode = qp->service | UROCE_READ_MIDDLE,
						     .dest_qpn = qp->dest_qpn,
						     .psn = res->next_psn,
						     .payload_len = uroce_qp_mtu(qp)},
			     (const uint8_t *)(uintptr_t)source->span[0].addr + offset, count);
	res->high_psn = res->next_psn += count;
}

static void
send_response(struct uroce_qp *qp, struct uroce_tx *tx, struct uroce_resp_res *res)
{
	static const uint8_t read_opcodes[] = {
		[UROCE_FIRST] = UROCE_READ_FIRST,
		[UROCE_MIDDLE] = UROCE_READ_MIDDLE,
		[UROCE_LAST] = UROCE_READ_LAST,
		[UROCE_ONLY] = UROCE_READ_ONLY,
	};
	uint32_t first_psn = qp->transport->restart_resumed_reads ? res->from_psn : res->first_psn;
	bool has_result = res->op == UROCE_OP_CMP_SWAP || res->op == UROCE_OP_FETCH_ADD;
	struct uroce_headers hdr = {
		.dest_qpn = qp->dest_qpn,
		.syndrome = UROCE_PLAIN_ACK,
		.msn = res->msn,
		.original = res->value,
	};
	struct uroce_spans source;

	if (uroce_unlikely(!open_source(qp, res, &source))) {
		deny(qp, tx, res);
		return;
	}
	for (; res->pending && uroce_tx_room(tx) != 0; send_middles(qp, tx, res, &source)) {
		uint32_t offset = (res->next_psn - res->from_psn) << qp->mtu_shift;
		uint32_t left = res->length - offset;
		unsigned int position;

		res->pending = left > uroce_qp_mtu(qp);
		hdr.psn = res->next_psn++;
		hdr.payload_len = UROCE_MIN(left, uroce_qp_mtu(qp));
		position =
			(hdr.psn == first_psn ? UROCE_FIRST : 0) | (res->pending ? 0 : UROCE_LAST);
		hdr.opcode = qp->service | (has_result ? UROCE_ATOMIC_ACK : read_opcodes[position]);
		uroce_tx_add(tx, &qp->path, &hdr, &qp->resp.stream, &source, offset);
		if (uroce_unlikely(uroce_psn_before(hdr.psn, res->high_psn)))
			UROCE_COUNT(qp, retransmits);
		else
			res->high_psn = res->next_psn;
	}
}

static bool
has_due(const struct uroce_responder *resp)
{
	return resp->due != UROCE_DUE_NOTHING || resp->fatal_nak != 0;
}

static struct uroce_headers
take_due(struct uroce_qp *qp)
{
	struct uroce_responder *resp = &qp->resp;
	uint8_t syndrome = resp->fatal_nak;
	uint32_t psn = resp->fatal_nak_psn;

	if (syndrome == 0 && resp->due == UROCE_DUE_ACK) {
		syndrome = UROCE_PLAIN_ACK;
		psn = resp->ack_psn;
	} else if (syndrome == 0) {
		syndrome = resp->due == UROCE_DUE_RNR_NAK ? UROCE_AETH_RNR | qp->min_rnr_timer
							  : UROCE_NAK_SEQUENCE;
		psn = resp->expected_psn;
		resp->sent_psn_nak = true;
	}
	resp->fatal_nak = 0;
	resp->due = UROCE_DUE_NOTHING;
	return acknowledgement(qp, syndrome, psn);
}

/* A program may destroy its QP on seeing its last receive, and the sender must still hear. */
void
uroce_responder_leave(struct uroce_qp *qp)
{
	if (has_due(&qp->resp)) {
		struct uroce_headers hdr = take_due(qp);

		uroce_transport_queue_control(qp->transport,
					      uroce_control_packet_create(&qp->path, &hdr, ""));
	}
	uroce_sched_remove(qp, &qp->resp.sched_entry);
	free(qp->resp.resources);
}

bool
uroce_responder_output(struct uroce_qp *qp, struct uroce_tx *tx)
{
	struct uroce_responder *resp = &qp->resp;

	if (uroce_unlikely(resp->partial_replay)) {
		uroce_qp_mark_dirty(qp);
		send_response(qp, tx, partial_replay_res(resp));
		resp->partial_replay = partial_replay_res(resp)->pending;
		if (resp->partial_replay)
			return true;
	}
	if (resp->res_head != resp->res_tail && uroce_mem_is_direct(resp->stream.mem) &&
	    qp->transport->tuning.fast_paths)
		uroce_responder_output_run(qp, tx);
	while (resp->res_head != resp->res_tail) {
		struct uroce_resp_res *res = uroce_resp_res_at(resp, resp->res_head);

		if (!res->pending) {
			resp->res_head++;
			continue;
		}
		if (uroce_tx_room(tx) == 0)
			return true;
		uroce_qp_mark_dirty(qp);
		send_response(qp, tx, res);
	}
	if (!has_due(resp))
		return false;
	if (uroce_tx_room(tx) == 0)
		return true;
	send_empty(qp, tx, take_due(qp));
	return false;
}
