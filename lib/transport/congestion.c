/* SPDX-License-Identifier: BSD-3-Clause */

/* A QP's part in congestion control: CNPs for the marks that it receives, and a pace for what it
 * sends. */
#include "transport/roles.h"

#define CNP_LEN 16
#define BTH_BECN 0x40
#define ETHERNET_OVERHEAD 24 /* preamble, FCS and gap */

/* Our own queue marks as a switch's would: a rising share of packets between two depths. */
#define BACKLOG_LOW 0.125
#define BACKLOG_HIGH 0.5
#define BACKLOG_SHARE 0.1

enum role {
	NOBODY,
	REQUESTER,
	RESPONDER
};

void
uroce_transport_set_backlog(struct uroce_transport *transport, double filled)
{
	if (filled <= BACKLOG_LOW || transport->tuning.cc == NULL)
		transport->marking = 0;
	else if (filled >= BACKLOG_HIGH)
		transport->marking = UROCE_MARK_ALL;
	else
		transport->marking = UROCE_MARK_ALL * BACKLOG_SHARE * (filled - BACKLOG_LOW) /
				     (BACKLOG_HIGH - BACKLOG_LOW);
}

bool
uroce_congestion_applies(const struct uroce_qp *qp)
{
	return qp->transport->tuning.cc != NULL && qp->service != UROCE_UD &&
	       qp->path.framing != UROCE_FRAMING_GRH;
}

void
uroce_congestion_on_packet(struct uroce_qp *qp, const struct uroce_packet *pkt)
{
	struct uroce_transport *transport = qp->transport;

	/* Nothing would slow down for a mark on an ACK. */
	if (!uroce_congestion_applies(qp) || pkt->info->op == UROCE_OP_ACK)
		return;
	if (pkt->congested) {
		UROCE_COUNT(qp, np_ecn_marked_roce_packets);
		qp->marked = true;
	}
	transport->marks_owed += transport->marking;
	if (transport->marks_owed >= UROCE_MARK_ALL) {
		transport->marks_owed -= UROCE_MARK_ALL;
		UROCE_COUNT(qp, backlog_marks);
		qp->marked = true;
	}
	/* A mark that comes too soon after a CNP is answered at the first packet after the
	 * interval. */
	if (qp->marked && transport->now_ns >= qp->next_cnp_ns) {
		qp->next_cnp_ns =
			transport->now_ns + transport->tuning.min_time_between_cnps * UROCE_US;
		qp->marked = false;
		qp->cnp_due = true;
		uroce_responder_wake(qp);
	}
}

void
uroce_congestion_on_cnp(struct uroce_qp *qp)
{
	const struct uroce_tuning *tuning = &qp->transport->tuning;

	if (uroce_congestion_applies(qp)) {
		UROCE_COUNT(qp, rp_cnp_handled);
		tuning->cc->on_cnp(&qp->flow, tuning, qp->transport->now_ns);
	} else {
		UROCE_COUNT(qp, rp_cnp_ignored);
	}
}

void
uroce_congestion_send_cnp(struct uroce_qp *qp, struct uroce_tx *tx)
{
	const struct uroce_tuning *tuning = &qp->transport->tuning;
	struct uroce_headers hdr = {
		.opcode = UROCE_CNP, .dest_qpn = qp->dest_qpn, .payload_len = CNP_LEN};
	struct uroce_path path = qp->path;
	uint8_t *body, *bth;

	uroce_path_set_class(&path, tuning->cnp_dscp << 2 | UROCE_ECN_ECT0);
	uroce_path_set_priority(&path, tuning->cnp_802p_prio);
	body = uroce_tx_begin(tx, &path, &hdr, NULL);
	memset(body, 0, CNP_LEN);
	/* As adapters send it: no source port, no MigReq, and BECN. */
	bth = body - UROCE_BTH_LEN;
	uroce_put16(bth - UROCE_UDP_LEN, 0);
	bth[UROCE_BTH_FLAGS] = 0;
	bth[UROCE_BTH_QPN] = BTH_BECN;
	qp->cnp_due = false;
	UROCE_COUNT(qp, np_cnp_sent);
}

static bool
may_send(const struct uroce_qp *qp)
{
	return qp->state != IBV_QPS_ERR && qp->state != IBV_QPS_SQE;
}

bool
uroce_congestion_pace(struct uroce_qp *qp, struct uroce_tx *tx, uroce_output_fn *output)
{
	struct uroce_transport *transport = qp->transport;
	unsigned int first = tx->count, room = tx->room, bytes_before = tx->bytes;
	uint64_t wake_ns;
	uint32_t bytes =
		uroce_pacer_allowance(&qp->flow, &transport->tuning, transport->now_ns, &wake_ns);
	enum role role = output == uroce_requester_output ? REQUESTER : RESPONDER,
		  refused = qp->refused_role;
	bool more, yields;

	if (bytes == 0) {
		qp->refused_role = refused != NOBODY ? refused : role;
		/* The wheel does not follow the time while it is empty. */
		if (transport->pace_wheel.count == 0)
			uroce_wheel_expire(&transport->pace_wheel,
					   transport->now_ns << UROCE_PACE_SHIFT);
		uroce_timer_start(&transport->pace_wheel, &qp->pace_timer,
				  wake_ns << UROCE_PACE_SHIFT);
		return false;
	}
	/* The two roles share the rate, so the credit goes to the one that has waited for it. */
	yields = refused != NOBODY && refused != role && (refused == RESPONDER || may_send(qp));
	if (yields)
		qp->refused_role = role;
	else if (role == REQUESTER)
		qp->refused_role =
			qp->resp.sched_entry.queue != UROCE_SCHED_NONE ? RESPONDER : NOBODY;
	else
		qp->refused_role =
			qp->req.sched_entry.queue != UROCE_SCHED_NONE ? REQUESTER : NOBODY;
	if (yields)
		output = refused == REQUESTER ? uroce_requester_output : uroce_responder_output;
	tx->room = first +
		   UROCE_MIN(room - first, bytes / (uroce_qp_mtu(qp) + UROCE_LINK_OVERHEAD) + 1);
	more = output(qp, tx);
	tx->room = room;
	uroce_pacer_charge(&qp->flow, &transport->tuning,
			   tx->bytes - bytes_before + (tx->count - first) * ETHERNET_OVERHEAD);
	if (yields)
		uroce_congestion_expire(qp);
	return more || yields;
}

void
uroce_congestion_expire(struct uroce_qp *qp)
{
	if (may_send(qp))
		uroce_requester_wake(qp);
	if (uroce_resp_res_pending(&qp->resp) || qp->resp.due != UROCE_DUE_NOTHING ||
	    qp->resp.fatal_nak != 0)
		uroce_sched_add(qp, UROCE_SCHED_RESPONSE, &qp->resp.sched_entry);
}
