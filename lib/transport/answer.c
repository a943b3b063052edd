/* SPDX-License-Identifier: BSD-3-Clause */

/* What a reliable responder sends: READ and atomic responses in PSN order, then an ACK or NAK. */
#include <stdlib.h>

#include "transport/roles.h"

static struct uroce_answer *
patch_of(const struct uroce_responder *resp)
{
	return &resp->answers[resp->answer_capacity];
}

/* Whether it has been sent to its end at least once. */
static bool
is_finished(const struct uroce_answer *answer)
{
	return answer->high_psn == answer->end_psn;
}

/* A requester within its depth has had all of the answer that this one would displace. */
bool
uroce_answer_has_room(const struct uroce_qp *qp)
{
	const struct uroce_responder *resp = &qp->resp;
	uint32_t depth = resp->answer_depth;

	if (resp->answers_kept < depth)
		return true;
	return depth != 0 && is_finished(uroce_answer_at(resp, resp->answer_end - depth));
}

void
uroce_answer_add(struct uroce_qp *qp, const struct uroce_packet *pkt, uint32_t pd, uint64_t value)
{
	struct uroce_responder *resp = &qp->resp;
	bool read = pkt->info->op == UROCE_OP_READ;
	uint32_t length = read ? pkt->hdr.dma_len : 0;
	uint32_t psn = resp->expected_psn;

	resp->expected_psn += uroce_psn_count(length, qp->mtu_shift);
	*uroce_answer_at(resp, resp->answer_end++) = (struct uroce_answer){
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
	resp->answers_kept = UROCE_MIN(resp->answers_kept + 1, resp->answer_depth);
	if (resp->answer_end - resp->answering > resp->answers_kept)
		resp->answering = resp->answer_end - resp->answers_kept;
	/* The response acknowledges whatever came before it. */
	if (resp->due == UROCE_DUE_ACK)
		resp->due = UROCE_DUE_NOTHING;
	uroce_responder_wake(qp);
}

static bool
repeats(const struct uroce_qp *qp, const struct uroce_answer *answer,
	const struct uroce_packet *pkt, uint32_t psn)
{
	uint32_t psns = answer->op == UROCE_OP_READ && pkt->info->op == UROCE_OP_READ
				? uroce_psn_count(pkt->hdr.dma_len, qp->mtu_shift)
				: 1;

	return answer->op == pkt->info->op && !uroce_psn_before(psn, answer->first_psn) &&
	       !uroce_psn_before(answer->end_psn, psn + psns);
}

/* A duplicate READ reads again, from where it says. A duplicate atomic gets the saved result. */
void
uroce_answer_again(struct uroce_qp *qp, const struct uroce_packet *pkt, uint32_t psn)
{
	struct uroce_responder *resp = &qp->resp;

	if (pkt->info->op == UROCE_OP_READ && !(qp->access & IBV_ACCESS_REMOTE_READ)) {
		UROCE_COUNT(qp, refused_requests);
		return;
	}
	for (uint32_t age = 1; age <= resp->answers_kept; age++) {
		struct uroce_answer *answer = uroce_answer_at(resp, resp->answer_end - age);

		if (!repeats(qp, answer, pkt, psn))
			continue;
		/* Asked for only a part, which must not cut short the rest. It goes first. */
		if (answer->op == UROCE_OP_READ &&
		    psn + uroce_psn_count(pkt->hdr.dma_len, qp->mtu_shift) != answer->end_psn) {
			*patch_of(resp) = *answer;
			answer = patch_of(resp);
			answer->high_psn = answer->end_psn;
			resp->patching = true;
			age = 0;
		}
		if (answer->op == UROCE_OP_READ) {
			answer->value = pkt->hdr.va;
			answer->rkey = pkt->hdr.rkey;
			answer->length = pkt->hdr.dma_len;
		}
		answer->from_psn = answer->next_psn = psn;
		answer->pending = true;
		if (resp->answer_end - resp->answering < age)
			resp->answering = resp->answer_end - age;
		uroce_responder_wake(qp);
		return;
	}
	UROCE_COUNT(qp, drop_stale_request);
}

void
uroce_answer_cancel_from(struct uroce_responder *resp, uint32_t psn)
{
	if (resp->patching && uroce_psn_before(psn, patch_of(resp)->end_psn))
		resp->patching = false;
	for (uint32_t index = resp->answering; index != resp->answer_end; index++)
		if (uroce_psn_before(psn, uroce_answer_at(resp, index)->end_psn))
			uroce_answer_at(resp, index)->pending = false;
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
open_source(const struct uroce_qp *qp, const struct uroce_answer *answer,
	    struct uroce_spans *source)
{
	struct uroce_accessor who = uroce_qp_accessor(qp, answer->pd);
	uint64_t addr = answer->value;

	if (answer->length != 0 &&
	    !uroce_key_translate(&who, answer->rkey, IBV_ACCESS_REMOTE_READ, &addr, answer->length))
		return false;
	uroce_spans_init_one(source, addr, answer->length);
	return true;
}

static void
deny(struct uroce_qp *qp, struct uroce_tx *tx, struct uroce_answer *answer)
{
	answer->pending = false;
	/*
	 * A duplicate can be a stray, of a READ whose memory was rightly taken back after it had
	 * completed. The requester then ignores the NAK, and this QP must live on too.
	 */
	if (is_finished(answer))
		send_empty(qp, tx, acknowledgement(qp, UROCE_NAK_ACCESS, answer->next_psn));
	else
		uroce_responder_refuse(qp, NULL, answer->next_psn, UROCE_ACCESS_DENIED);
}

/* After a packet of the answer, those up to its last that have not been sent before. */
static void
send_middles(struct uroce_qp *qp, struct uroce_tx *tx, struct uroce_answer *answer,
	     const struct uroce_spans *source)
{
	uint32_t offset = (answer->next_psn - answer->from_psn) << qp->mtu_shift, count;

	if (!answer->pending || answer->next_psn != answer->high_psn ||
	    !uroce_qp_may_add_middles(qp, source))
		return;
	count = UROCE_MIN((answer->length - offset - 1) >> qp->mtu_shift, uroce_tx_room(tx));
	uroce_tx_add_middles(tx, qp,
			     &(struct uroce_headers){.opcode = qp->service | UROCE_READ_MIDDLE,
						     .dest_qpn = qp->dest_qpn,
						     .psn = answer->next_psn,
						     .payload_len = uroce_qp_mtu(qp)},
			     (const uint8_t *)(uintptr_t)source->span[0].addr + offset, count);
	answer->high_psn = answer->next_psn += count;
}

static void
send_answer(struct uroce_qp *qp, struct uroce_tx *tx, struct uroce_answer *answer)
{
	static const uint8_t read_opcodes[] = {
		[UROCE_FIRST] = UROCE_READ_FIRST,
		[UROCE_MIDDLE] = UROCE_READ_MIDDLE,
		[UROCE_LAST] = UROCE_READ_LAST,
		[UROCE_ONLY] = UROCE_READ_ONLY,
	};
	uint32_t first_psn =
		qp->transport->restart_resumed_reads ? answer->from_psn : answer->first_psn;
	bool has_result = answer->op == UROCE_OP_CMP_SWAP || answer->op == UROCE_OP_FETCH_ADD;
	struct uroce_headers hdr = {
		.dest_qpn = qp->dest_qpn,
		.syndrome = UROCE_PLAIN_ACK,
		.msn = answer->msn,
		.original = answer->value,
	};
	struct uroce_spans source;

	if (uroce_unlikely(!open_source(qp, answer, &source))) {
		deny(qp, tx, answer);
		return;
	}
	for (; answer->pending && uroce_tx_room(tx) != 0; send_middles(qp, tx, answer, &source)) {
		uint32_t offset = (answer->next_psn - answer->from_psn) << qp->mtu_shift;
		uint32_t left = answer->length - offset;
		unsigned int position;

		answer->pending = left > uroce_qp_mtu(qp);
		hdr.psn = answer->next_psn++;
		hdr.payload_len = UROCE_MIN(left, uroce_qp_mtu(qp));
		position = (hdr.psn == first_psn ? UROCE_FIRST : 0) |
			   (answer->pending ? 0 : UROCE_LAST);
		hdr.opcode = qp->service | (has_result ? UROCE_ATOMIC_ACK : read_opcodes[position]);
		uroce_tx_add(tx, &qp->path, &hdr, &qp->resp.stream, &source, offset);
		if (uroce_unlikely(uroce_psn_before(hdr.psn, answer->high_psn)))
			UROCE_COUNT(qp, retransmits);
		else
			answer->high_psn = answer->next_psn;
	}
}

static bool
has_due(const struct uroce_responder *resp)
{
	return resp->due != UROCE_DUE_NOTHING || resp->refusal != 0;
}

static struct uroce_headers
take_due(struct uroce_qp *qp)
{
	struct uroce_responder *resp = &qp->resp;
	uint8_t syndrome = resp->refusal;
	uint32_t psn = resp->refusal_psn;

	if (syndrome == 0 && resp->due == UROCE_DUE_ACK) {
		syndrome = UROCE_PLAIN_ACK;
		psn = resp->plain_psn;
	} else if (syndrome == 0) {
		syndrome = resp->due == UROCE_DUE_RNR_NAK ? UROCE_AETH_RNR | qp->min_rnr_timer
							  : UROCE_NAK_SEQUENCE;
		psn = resp->expected_psn;
		resp->gap_reported = true;
	}
	resp->refusal = 0;
	resp->due = UROCE_DUE_NOTHING;
	return acknowledgement(qp, syndrome, psn);
}

/* A program may destroy its QP on seeing its last receive, and the sender must still hear. */
void
uroce_responder_leave(struct uroce_qp *qp)
{
	if (has_due(&qp->resp)) {
		struct uroce_headers hdr = take_due(qp);

		uroce_transport_queue_letter(qp->transport,
					     uroce_letter_create(&qp->path, &hdr, ""));
	}
	uroce_turn_cancel(qp, &qp->resp.turn);
	free(qp->resp.answers);
}

bool
uroce_responder_output(struct uroce_qp *qp, struct uroce_tx *tx)
{
	struct uroce_responder *resp = &qp->resp;

	if (uroce_unlikely(resp->patching)) {
		uroce_qp_touch(qp);
		send_answer(qp, tx, patch_of(resp));
		resp->patching = patch_of(resp)->pending;
		if (resp->patching)
			return true;
	}
	if (resp->answering != resp->answer_end && uroce_mem_is_direct(resp->stream.mem) &&
	    qp->transport->tuning.fast_paths)
		uroce_responder_output_run(qp, tx);
	while (resp->answering != resp->answer_end) {
		struct uroce_answer *answer = uroce_answer_at(resp, resp->answering);

		if (!answer->pending) {
			resp->answering++;
			continue;
		}
		if (uroce_tx_room(tx) == 0)
			return true;
		uroce_qp_touch(qp);
		send_answer(qp, tx, answer);
	}
	if (!has_due(resp))
		return false;
	if (uroce_tx_room(tx) == 0)
		return true;
	send_empty(qp, tx, take_due(qp));
	return false;
}
