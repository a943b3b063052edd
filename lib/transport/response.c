/* SPDX-License-Identifier: BSD-3-Clause */

/* What a reliable responder sends: READ and atomic responses in PSN order, then an ACK or NAK. */
#include <stdlib.h>

#include "transport/roles.h"

static struct uroce_resp_res *
partial_replay_res(const struct uroce_responder *resp)
{
	return &resp->resources[resp->res_capacity];
}

void
uroce_resp_res_add(struct uroce_qp *qp, enum uroce_op op, uint32_t rkey, uint32_t length,
		   uint32_t pd, uint64_t value)
{
	struct uroce_responder *resp = &qp->resp;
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
		.rkey = rkey,
		.pd = pd,
		.msn = ++resp->msn,
		.op = op,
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

/* Whether the packet asks again for all or a part of the response that `res` describes. */
static bool
is_duplicate_of(const struct uroce_qp *qp, const struct uroce_resp_res *res,
		const struct uroce_packet *pkt, uint32_t psn)
{
	uint32_t psns = res->op == UROCE_OP_READ && pkt->info->op == UROCE_OP_READ
				? uroce_psn_count(pkt->hdr.dma_len, qp->mtu_shift)
				: 1;

	return res->op == pkt->info->op && !uroce_psn_before(psn, res->first_psn) &&
	       !uroce_psn_before(res->end_psn, psn + psns);
}

/* A duplicate READ reads the memory again, at its own address. An atomic gets its saved result. */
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

		if (!is_duplicate_of(qp, res, pkt, psn))
			continue;
		/*
		 * A request that stops short of the READ's end must not cut off the responses that
		 * are still to be sent. It gets the extra resource, which is sent before all
		 * others.
		 */
		if (res->op == UROCE_OP_READ &&
		    psn + uroce_psn_count(pkt->hdr.dma_len, qp->mtu_shift) != res->end_psn) {
			*partial_replay_res(resp) = *res;
			res = partial_replay_res(resp);
			res->high_psn = res->end_psn;
			resp->partial_replay = true;
		} else if (resp->res_tail - resp->res_head < age) {
			resp->res_head = resp->res_tail - age;
		}
		if (res->op == UROCE_OP_READ) {
			res->value = pkt->hdr.va;
			res->rkey = pkt->hdr.rkey;
			res->length = pkt->hdr.dma_len;
		}
		res->from_psn = res->next_psn = psn;
		res->pending = true;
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

/* The headers of an ACK or NAK. */
static struct uroce_headers
make_ack(struct uroce_qp *qp, uint8_t syndrome, uint32_t psn)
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
send_ack(struct uroce_qp *qp, struct uroce_tx *tx, struct uroce_headers hdr)
{
	uroce_tx_begin(tx, &qp->path, &hdr, &qp->resp.stream);
}

/* The key is checked each time that responses are sent, because the MR may have gone meanwhile. */
static uroce_always_inline bool
check_source(struct uroce_accessor *who, const struct uroce_resp_res *res, uint64_t *addr)
{
	*addr = res->value;
	return res->length == 0 ||
	       uroce_key_translate(who, res->rkey, addr, res->length) == UROCE_KEY_OK;
}

static void
on_revoked_key(struct uroce_qp *qp, struct uroce_tx *tx, struct uroce_resp_res *res)
{
	res->pending = false;
	/*
	 * This may be a stray duplicate of a READ that has completed, and whose memory was rightly
	 * deregistered since. The requester then ignores the NAK, and this QP must not fail either.
	 */
	if (uroce_resp_res_was_sent(res))
		send_ack(qp, tx, make_ack(qp, UROCE_NAK_ACCESS, res->next_psn));
	else
		uroce_responder_fail(qp, NULL, res->next_psn, UROCE_RESP_RKEY_REVOKED);
}

static uroce_always_inline uint32_t
next_offset(const struct uroce_qp *qp, const struct uroce_resp_res *res)
{
	return (res->next_psn - res->from_psn) << qp->mtu_shift;
}

/*
 * Gives the headers of the next response packet, and counts it as sent. With the constant
 * `is_only`, the caller knows that the response has one packet and was never sent.
 */
static uroce_always_inline struct uroce_headers
next_response(struct uroce_qp *qp, struct uroce_resp_res *res, const bool is_only)
{
	static const uint8_t read_opcodes[] = {
		[UROCE_FIRST] = UROCE_READ_FIRST,
		[UROCE_MIDDLE] = UROCE_READ_MIDDLE,
		[UROCE_LAST] = UROCE_READ_LAST,
		[UROCE_ONLY] = UROCE_READ_ONLY,
	};
	bool has_result = res->op == UROCE_OP_CMP_SWAP || res->op == UROCE_OP_FETCH_ADD;
	uint32_t left = res->length - (is_only ? 0 : next_offset(qp, res)), psn = res->next_psn++;
	bool first =
		is_only || psn == (uroce_qp_transport(qp)->restart_resumed_reads ? res->from_psn
										 : res->first_psn);
	bool last = is_only || left <= uroce_qp_mtu(qp);
	unsigned int position = (first ? UROCE_FIRST : 0) | (last ? UROCE_LAST : 0);

	res->pending = !last;
	if (!is_only && uroce_unlikely(uroce_psn_before(psn, res->high_psn)))
		UROCE_COUNT(qp, retransmits);
	else
		res->high_psn = res->next_psn;
	return (struct uroce_headers){
		.opcode = qp->service | (has_result ? UROCE_ATOMIC_ACK : read_opcodes[position]),
		.dest_qpn = qp->dest_qpn,
		.psn = psn,
		.payload_len = last ? left : uroce_qp_mtu(qp),
		.syndrome = UROCE_PLAIN_ACK,
		.msn = res->msn,
		.original = res->value,
	};
}

/* The fast path for the Middle packets of a READ that have not been sent before. */
static void
send_middles(struct uroce_qp *qp, struct uroce_tx *tx, struct uroce_resp_res *res, uint64_t addr)
{
	uint32_t offset = next_offset(qp, res), count;

	if (!res->pending || res->next_psn != res->high_psn ||
	    uroce_qp_is_slow(qp, UROCE_SLOW_DISABLED))
		return;
	count = UROCE_MIN((res->length - offset - 1) >> qp->mtu_shift, uroce_tx_room(tx));
	uroce_tx_add_middles(tx, &qp->path,
			     &(struct uroce_headers){.opcode = qp->service | UROCE_READ_MIDDLE,
						     .dest_qpn = qp->dest_qpn,
						     .psn = res->next_psn,
						     .payload_len = uroce_qp_mtu(qp)},
			     &qp->resp.stream, addr + offset, count);
	res->high_psn = res->next_psn += count;
}

static void
send_response(struct uroce_qp *qp, struct uroce_tx *tx, struct uroce_resp_res *res)
{
	struct uroce_accessor who = uroce_qp_accessor(&qp->core, res->pd, IBV_ACCESS_REMOTE_READ);
	struct uroce_spans source;
	uint64_t addr;

	if (uroce_unlikely(!check_source(&who, res, &addr))) {
		on_revoked_key(qp, tx, res);
		return;
	}
	uroce_spans_init_one(&source, addr, res->length);
	while (res->pending && uroce_tx_room(tx) != 0) {
		uint32_t offset = next_offset(qp, res);
		struct uroce_headers hdr = next_response(qp, res, false);

		uroce_tx_add(tx, &qp->path, &hdr, &qp->resp.stream, &source, offset);
		send_middles(qp, tx, res, addr);
	}
}

/* The fast path for responses of one packet that have not been sent before. */
static uroce_always_inline void
send_response_run(struct uroce_qp *qp, struct uroce_tx *tx, const enum uroce_tx_source source)
{
	struct uroce_accessor who =
		uroce_qp_accessor(&qp->core, qp->core.pd, IBV_ACCESS_REMOTE_READ);
	struct uroce_responder *resp = &qp->resp;
	struct uroce_tx_run run;

	uroce_tx_run_init(&run, tx, source);
	for (; resp->res_head != resp->res_tail && run.next != tx->frames + tx->room;
	     resp->res_head++) {
		struct uroce_resp_res *res = uroce_resp_res_at(resp, resp->res_head);
		uint64_t shape = uroce_tx_shape(res->op, res->length), addr;
		struct uroce_headers hdr;

		if (uroce_unlikely(!res->pending || res->high_psn != res->first_psn ||
				   res->end_psn != res->first_psn + 1 || res->pd != who.pd ||
				   !check_source(&who, res, &addr)))
			break;
		hdr = next_response(qp, res, true);
		if (shape != run.shape)
			uroce_tx_run_start(&run, tx, shape, &qp->path, &hdr);
		if (!uroce_tx_run_add(&run, tx, &hdr, &resp->stream, addr, source)) {
			res->next_psn = res->high_psn = res->first_psn;
			res->pending = true;
			break;
		}
	}
	uroce_tx_run_end(&run, tx);
}

static __attribute__((noinline)) void
send_indirect_response_runs(struct uroce_qp *qp, struct uroce_tx *tx)
{
	if (uroce_mem_is_worth_trying(&qp->resp.stream))
		send_response_run(qp, tx, UROCE_TX_MAY_FAULT);
	if (qp->resp.res_head != qp->resp.res_tail && uroce_qp_is_slow(qp, UROCE_SLOW_DEFERRED)) {
		uroce_qp_mark_dirty(&qp->core);
		send_response_run(qp, tx, UROCE_TX_DEFERRED);
	}
}

/* The headers of the ACK or NAK that is due, which then no longer is. */
static struct uroce_headers
take_due_ack(struct uroce_qp *qp)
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
	return make_ack(qp, syndrome, psn);
}

void
uroce_responder_detach(struct uroce_qp *qp)
{
	/*
	 * A program may destroy its QP on seeing its last receive. The sender still needs the ACK.
	 */
	if (uroce_ack_is_due(&qp->resp)) {
		struct uroce_headers hdr = take_due_ack(qp);

		uroce_transport_queue_control(uroce_qp_transport(qp),
					      uroce_control_packet_create(&qp->path, &hdr, ""));
	}
	uroce_qp_unschedule(&qp->core, &qp->resp.sched_entry);
	free(qp->resp.resources);
}

bool
uroce_responder_output(struct uroce_qp *qp, struct uroce_tx *tx)
{
	struct uroce_responder *resp = &qp->resp;

	if (uroce_unlikely(resp->partial_replay)) {
		uroce_qp_mark_dirty(&qp->core);
		send_response(qp, tx, partial_replay_res(resp));
		resp->partial_replay = partial_replay_res(resp)->pending;
		if (resp->partial_replay)
			return true;
	}
	if (resp->res_head != resp->res_tail && !uroce_qp_is_slow(qp, UROCE_SLOW_DISABLED)) {
		if (uroce_mem_is_direct(resp->stream.mem))
			send_response_run(qp, tx, UROCE_TX_DIRECT);
		else
			send_indirect_response_runs(qp, tx);
	}
	while (resp->res_head != resp->res_tail) {
		struct uroce_resp_res *res = uroce_resp_res_at(resp, resp->res_head);

		if (!res->pending) {
			resp->res_head++;
			continue;
		}
		if (uroce_tx_room(tx) == 0)
			return true;
		uroce_qp_mark_dirty(&qp->core);
		send_response(qp, tx, res);
	}
	if (!uroce_ack_is_due(resp))
		return false;
	if (uroce_tx_room(tx) == 0)
		return true;
	send_ack(qp, tx, take_due_ack(qp));
	return false;
}
