/* SPDX-License-Identifier: BSD-3-Clause */

/* A QP's states, and its completions. */
#include <errno.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/names.h"
#include "iwarp/qp_pvt.h"
#include "queue/doorbell.h"

/* TCP's smallest usual segment. A smaller MSS would leave no room beside the headers. */
#define MIN_MSS 536

const size_t uroce_iwarp_qp_size = sizeof(struct iwarp_qp);

void
uroce_iwarp_detach(struct iwarp_qp *qp, const uint8_t *last_bytes, uint32_t len)
{
	struct uroce_llp *llp = qp->llp;

	qp->llp = NULL;
	if (llp != NULL)
		llp->end(llp, last_bytes, len);
}

static void
reset(struct iwarp_qp *qp)
{
	uint32_t index;

	uroce_iwarp_detach(qp, NULL, 0);
	uroce_qp_discard_posted(&qp->core);
	free(qp->resp.responses);
	index = qp->core.sq.index;
	*qp = (struct iwarp_qp){
		.core = qp->core,
		.req = {qp->req.requests, index, index, .reading = index},
		.counters = qp->counters,
	};
	qp->core.state = IBV_QPS_RESET;
}

int
uroce_iwarp_qp_init(struct uroce_core_qp *core)
{
	struct iwarp_qp *qp = iwarp_qp_of(core);

	qp->req.requests = calloc(core->sq.capacity, sizeof(*qp->req.requests));
	core->recv.sges = calloc(core->rq->max_sge, sizeof(*core->recv.sges));
	if (qp->req.requests == NULL || core->recv.sges == NULL)
		return uroce_fail(ENOMEM, "no memory for a QP of %u requests", core->sq.capacity);
	reset(qp);
	return 0;
}

void
uroce_iwarp_qp_fini(struct uroce_core_qp *core)
{
	struct iwarp_qp *qp = iwarp_qp_of(core);

	uroce_iwarp_detach(qp, NULL, 0);
	free(qp->req.requests);
	free(qp->resp.responses);
	free(core->recv.sges);
}

int
uroce_iwarp_attach(struct uroce_core_qp *core, struct uroce_llp *llp,
		   const struct uroce_mpa_terms *terms)
{
	struct iwarp_qp *qp = iwarp_qp_of(core);

	if (core->state >= IBV_QPS_RTS)
		return uroce_fail(EINVAL, "the QP is in %s, and cannot be connected",
				  uroce_qp_state_name(core->state));
	/* There is always room for an empty READ, with which a peer starts or probes. */
	qp->resp.capacity = uroce_round_up_pow2(terms->ird + 1);
	qp->resp.responses = calloc(qp->resp.capacity, sizeof(*qp->resp.responses));
	if (qp->resp.responses == NULL)
		return uroce_fail(ENOMEM, "no memory for %u READs and atomics", terms->ird);
	qp->llp = llp;
	qp->terms = *terms;
	qp->peer = llp->peer;
	qp->peer_has_extensions = llp->peer_has_extensions;
	qp->tx.has_markers = terms->sends_markers;
	qp->rx.has_markers = terms->receives_markers;
	qp->max_segment =
		uroce_mpa_mulpdu(&qp->tx, UROCE_MIN(UROCE_MAX(llp->mss, MIN_MSS), UINT16_MAX));
	qp->awaits_initiator = !terms->is_initiator;
	qp->req.owes_probe = terms->is_initiator && terms->rtr == UROCE_MPA_RTR_READ;
	qp->has_greeted = qp->req.owes_greeting = terms->is_initiator;
	/* The state RESET takes no attributes, so such a QP gets the rights that librdmacm gives.
	 */
	if (core->state == IBV_QPS_RESET)
		qp->access = UROCE_ACCESS_REMOTE;
	core->state = IBV_QPS_RTS;
	llp->wake(llp);
	return 0;
}

bool
uroce_iwarp_awaits_initiator(const struct uroce_core_qp *core)
{
	return iwarp_qp_of(core)->awaits_initiator;
}

void
uroce_iwarp_stop_awaiting(struct uroce_core_qp *core)
{
	struct iwarp_qp *qp = iwarp_qp_of(core);

	qp->awaits_initiator = false;
	qp->llp->wake(qp->llp);
}

void
uroce_iwarp_repeat_ready(struct uroce_core_qp *core)
{
	struct iwarp_qp *qp = iwarp_qp_of(core);

	qp->req.owes_greeting = true;
	qp->llp->wake(qp->llp);
}

int
uroce_iwarp_qp_check_modify(const struct uroce_core_qp *core, const struct ibv_qp_attr *attr,
			    unsigned int mask)
{
	enum ibv_qp_state to = mask & IBV_QP_STATE ? attr->qp_state : core->state;

	if ((mask & (IBV_QP_AV | IBV_QP_DEST_QPN)) ||
	    (to == IBV_QPS_RTS && core->state < IBV_QPS_RTS))
		return uroce_fail(EINVAL, "on iWARP only the connection manager connects a QP: use "
					  "librdmacm, as perftest does with -R");
	if (to > IBV_QPS_ERR || to == IBV_QPS_SQE ||
	    (to == IBV_QPS_SQD && core->state < IBV_QPS_RTS) ||
	    (core->state == IBV_QPS_ERR && to != IBV_QPS_RESET && to < IBV_QPS_SQD))
		return uroce_fail(EINVAL, "a QP cannot go from %s to %s",
				  uroce_qp_state_name(core->state), uroce_qp_state_name(to));
	return 0;
}

/*
 * As on Linux, SQD closes the connection, InfiniBand's attributes are ignored, and so are the steps
 * towards RTS of a QP that is there already.
 */
void
uroce_iwarp_qp_modify(struct uroce_core_qp *core, const struct ibv_qp_attr *attr, unsigned int mask)
{
	struct iwarp_qp *qp = iwarp_qp_of(core);

	if (mask & IBV_QP_ACCESS_FLAGS)
		qp->access = attr->qp_access_flags;
	if (!(mask & IBV_QP_STATE))
		return;
	if (attr->qp_state == IBV_QPS_RESET)
		reset(qp);
	else if (attr->qp_state >= IBV_QPS_SQD)
		uroce_iwarp_fail(qp, (struct iwarp_failure){IWARP_ON_PURPOSE}, NULL);
	else if (core->state < IBV_QPS_RTS)
		core->state = attr->qp_state;
}

void
uroce_iwarp_qp_query(const struct uroce_core_qp *core, struct ibv_qp_attr *attr)
{
	const struct iwarp_qp *qp = iwarp_qp_of(core);

	*attr = (struct ibv_qp_attr){
		.qp_state = core->state,
		.cur_qp_state = core->state,
		.path_mtu = IBV_MTU_256 + __builtin_ctz(core->lane->port_mtu / 256),
		.qp_access_flags = qp->access,
		.cap = core->cap,
		.ah_attr.grh.dgid = qp->peer,
		.max_rd_atomic = qp->terms.ord,
		.max_dest_rd_atomic = qp->terms.ird,
		.port_num = 1,
	};
}

const struct uroce_qp_counters *
uroce_iwarp_qp_counters(const struct uroce_core_qp *core)
{
	return &iwarp_qp_of(core)->counters;
}

void
uroce_iwarp_qp_doorbell(struct uroce_core_qp *core, bool receive_queue)
{
	struct iwarp_qp *qp = iwarp_qp_of(core);

	if (uroce_likely(!receive_queue))
		uroce_work_listen(&core->sq);
	if (uroce_likely(qp->llp != NULL))
		qp->llp->wake(qp->llp);
	else if (core->state == IBV_QPS_ERR)
		uroce_iwarp_flush(qp, IBV_WC_WR_FLUSH_ERR);
}

/* Completes the oldest request. False if the CQ is full. */
static bool
complete_request(struct iwarp_qp *qp, const struct iwarp_request *request,
		 enum ibv_wc_status status)
{
	struct uroce_core_qp *core = &qp->core;

	core->sq.index++;
	return (status == IBV_WC_SUCCESS && !request->is_signaled) ||
	       uroce_cq_add(core->send_cq,
			    &(struct ibv_wc){.wr_id = request->wr_id,
					     .status = status,
					     .opcode = uroce_wr_kinds[request->opcode].wc_opcode,
					     .byte_len = request->length,
					     .qp_num = core->qpn},
			    false, (struct uroce_wr_counts){.sends = request->is_signaled});
}

void
uroce_iwarp_retire(struct iwarp_qp *qp)
{
	struct uroce_ring *sq = &qp->core.sq;
	bool has_room = true;

	if (sq->index == qp->req.sent)
		return;
	while (has_room && sq->index != qp->req.sent &&
	       !iwarp_request_at(qp, sq->index)->awaits_response)
		has_room = complete_request(qp, iwarp_request_at(qp, sq->index), IBV_WC_SUCCESS);
	uroce_ring_release(sq);
	if (uroce_unlikely(!has_room))
		uroce_iwarp_fail(qp, (struct iwarp_failure){IWARP_CQ_FULL}, NULL);
}

bool
uroce_iwarp_complete_receive(struct iwarp_qp *qp, struct ibv_wc wc, bool is_solicited)
{
	struct uroce_core_qp *core = &qp->core;

	wc.wr_id = core->recv.wr_id;
	wc.qp_num = core->qpn;
	core->recv.rq = NULL;
	return uroce_cq_add(core->recv_cq, &wc, is_solicited, uroce_qp_receive_counts(core));
}

static void
flush_receives(struct iwarp_qp *qp)
{
	struct ibv_wc wc = {.status = IBV_WC_WR_FLUSH_ERR, .opcode = IBV_WC_RECV};
	struct uroce_core_qp *core = &qp->core;
	struct uroce_rq *rq = &core->own_rq;

	if (core->recv.rq != NULL) {
		struct ibv_wc taken = wc;

		if (qp->failure.receive_status != 0)
			taken.status = qp->failure.receive_status;
		uroce_iwarp_complete_receive(qp, taken, false);
	}
	if (!uroce_qp_has_own_rq(core))
		return;
	/* Receives that are posted from now on must be flushed too, so they need doorbells. */
	uroce_work_listen(&rq->ring);
	for (uint32_t left = uroce_ring_count(&rq->ring); left > 0; left--, rq->ring.index++) {
		uroce_rq_peek(rq, &core->recv, 1);
		uroce_iwarp_complete_receive(qp, wc, false);
	}
	uroce_ring_release(&rq->ring);
}

void
uroce_iwarp_flush(struct iwarp_qp *qp, enum ibv_wc_status status)
{
	struct uroce_ring *sq = &qp->core.sq;

	for (uint32_t left = uroce_ring_count(sq); left > 0; left--) {
		struct uroce_send_wqe wqe;

		uroce_ring_copy_out(&wqe, uroce_ring_entry(sq, sq->index), sizeof(wqe));
		complete_request(qp,
				 &(struct iwarp_request){
					 wqe.wr_id, 0, wqe.opcode % UROCE_WR_OPCODES,
					 qp->core.signal_all || (wqe.flags & IBV_SEND_SIGNALED)},
				 status);
		qp->core.lane->counters.req_cqe_error += status != IBV_WC_WR_FLUSH_ERR;
		status = IBV_WC_WR_FLUSH_ERR;
	}
	qp->req.sent = qp->req.sending = sq->index;
	uroce_ring_release(sq);
	flush_receives(qp);
}
