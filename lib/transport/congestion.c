/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Connects a QP to lib/cc. As a notification point it sends CNPs for marked packets. As a reaction
 * point it keeps to its rate and its send windows.
 */
#include "transport/roles.h"

#define CNP_LEN 16
#define BTH_BECN 0x40
#define ETHERNET_OVERHEAD 24 /* preamble, FCS and gap */

/* Our receive queue marks as a switch's would: a share of packets that rises between two depths. */
#define RX_FILL_LOW 0.125
#define RX_FILL_HIGH 0.5
#define RX_FILL_SHARE 0.1

void
uroce_transport_set_rx_fill(struct uroce_transport *transport, double filled)
{
	if (filled <= RX_FILL_LOW || transport->tuning.cc == NULL)
		transport->marking = 0;
	else if (filled >= RX_FILL_HIGH)
		transport->marking = UROCE_MARK_ALL;
	else
		transport->marking = UROCE_MARK_ALL * RX_FILL_SHARE * (filled - RX_FILL_LOW) /
				     (RX_FILL_HIGH - RX_FILL_LOW);
}

bool
uroce_congestion_applies(const struct uroce_qp *qp)
{
	return uroce_qp_transport(qp)->tuning.cc != NULL && qp->service != UROCE_UD &&
	       qp->path.framing != UROCE_FRAMING_GRH;
}

void
uroce_congestion_on_packet(struct uroce_qp *qp, const struct uroce_packet *pkt)
{
	struct uroce_transport *transport = uroce_qp_transport(qp);

	/* ACKs are not paced, so a CNP for a marked one would slow nothing. */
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
	/*
	 * A mark that comes too soon after a CNP gets its own at the first packet after the
	 * interval.
	 */
	if (qp->marked && uroce_qp_now(qp) >= qp->next_cnp_ns) {
		qp->next_cnp_ns =
			uroce_qp_now(qp) + transport->tuning.min_time_between_cnps * UROCE_US;
		qp->marked = false;
		qp->cnp_due = true;
		uroce_responder_wake(qp);
	}
}

void
uroce_congestion_send_cnp(struct uroce_qp *qp, struct uroce_tx *tx)
{
	const struct uroce_tuning *tuning = &uroce_qp_transport(qp)->tuning;
	struct uroce_headers hdr = {
		.opcode = UROCE_CNP, .dest_qpn = qp->dest_qpn, .payload_len = CNP_LEN};
	struct uroce_path path = qp->path;
	uint8_t *body, *bth;

	uroce_path_set_class(&path, tuning->cnp_dscp << 2 | UROCE_ECN_ECT0);
	uroce_path_set_priority(&path, tuning->cnp_802p_prio);
	body = uroce_tx_begin(tx, &path, &hdr, NULL);
	memset(body, 0, CNP_LEN);
	/* An RNIC's CNP has UDP source port 0, MigReq clear, and BECN set. */
	bth = body - UROCE_BTH_LEN;
	uroce_put16(bth - UROCE_UDP_LEN, 0);
	bth[UROCE_BTH_FLAGS] = 0;
	bth[UROCE_BTH_QPN] = BTH_BECN;
	qp->cnp_due = false;
	UROCE_COUNT(qp, np_cnp_sent);
}

void
uroce_congestion_on_cnp(struct uroce_qp *qp)
{
	const struct uroce_tuning *tuning = &uroce_qp_transport(qp)->tuning;

	if (uroce_congestion_applies(qp)) {
		UROCE_COUNT(qp, rp_cnp_handled);
		tuning->cc->on_cnp(&qp->flow, tuning, uroce_qp_now(qp));
	} else {
		UROCE_COUNT(qp, rp_cnp_ignored);
	}
}

void
uroce_congestion_on_rtt(struct uroce_qp *qp, uint32_t rtt_ns)
{
	const struct uroce_tuning *tuning = &uroce_qp_transport(qp)->tuning;

	uroce_flow_add_rtt(&qp->flow, rtt_ns);
	if (uroce_congestion_applies(qp) && tuning->cc->on_round_trip != NULL)
		tuning->cc->on_round_trip(&qp->flow, tuning, uroce_qp_now(qp), rtt_ns);
	uroce_window_grow(&qp->flow, tuning, qp->mtu_shift);
}

void
uroce_congestion_shrink_window(struct uroce_qp *qp)
{
	if (uroce_qp_transport(qp)->tuning.selective_recovery && uroce_congestion_applies(qp))
		uroce_window_shrink(&qp->flow, qp->req.ack_timer.backoff > 1);
}

static bool
uses_shared_window(const struct uroce_qp *qp)
{
	return uroce_qp_is_reliable(qp) && qp->path.route == UROCE_ROUTE_WIRE;
}

void
uroce_congestion_on_loss(struct uroce_qp *qp)
{
	if (uses_shared_window(qp))
		uroce_shared_window_on_loss(&uroce_qp_transport(qp)->shared_window,
					    uroce_lane_waiting_qps(qp->core.lane),
					    uroce_qp_now(qp));
}

void
uroce_congestion_on_ack(struct uroce_qp *qp, uint32_t packets)
{
	if (!uses_shared_window(qp))
		return;
	uroce_shared_window_on_ack(&uroce_qp_transport(qp)->shared_window, packets,
				   uroce_qp_now(qp));
	uroce_congestion_pause_requesters(uroce_qp_transport(qp));
}

static bool
role_output(struct uroce_qp *qp, struct uroce_tx *tx, enum uroce_role role)
{
	struct uroce_shared_window *window = &uroce_qp_transport(qp)->shared_window;
	uint32_t from_psn = qp->req.next_psn, from_count = tx->count;
	bool more;

	if (role == UROCE_ROLE_RESPONDER)
		return uroce_responder_output(qp, tx);
	more = uroce_requester_output(qp, tx);
	if (window->in_force && uses_shared_window(qp)) {
		/*
		 * A READ is one frame and many PSNs. A selective retransmit is one frame and no
		 * PSN.
		 */
		uroce_shared_window_on_sent(window,
					    UROCE_MAX((int32_t)(qp->req.next_psn - from_psn),
						      (int32_t)(tx->count - from_count)),
					    uroce_qp_now(qp));
		uroce_congestion_pause_requesters(uroce_qp_transport(qp));
	}
	return more;
}

static bool
may_request(const struct uroce_qp *qp)
{
	return qp->core.state != IBV_QPS_ERR && qp->core.state != IBV_QPS_SQE;
}

static void
wait_for_pacer(struct uroce_qp *qp, enum uroce_role role, uint64_t wake_ns)
{
	struct uroce_wheel *wheel = &uroce_qp_transport(qp)->pace_wheel;

	if (qp->waiting_role == UROCE_ROLE_NONE)
		qp->waiting_role = role;
	/* The wheel is not advanced while it is empty, so it must first catch up with the time. */
	if (wheel->count == 0)
		uroce_wheel_expire(wheel, uroce_qp_now(qp) << UROCE_PACE_SHIFT);
	uroce_timer_start(wheel, &qp->pace_timer, wake_ns << UROCE_PACE_SHIFT);
}

/*
 * The two roles share one rate, so they alternate. Returns the one that sends in place of `role`.
 */
static enum uroce_role
choose_role(struct uroce_qp *qp, enum uroce_role role)
{
	bool is_requester = role == UROCE_ROLE_REQUESTER;
	enum uroce_role other = is_requester ? UROCE_ROLE_RESPONDER : UROCE_ROLE_REQUESTER;
	const struct uroce_sched_entry *others =
		is_requester ? &qp->resp.sched_entry : &qp->req.sched_entry;

	if (qp->waiting_role == other && (is_requester || may_request(qp))) {
		qp->waiting_role = role;
		return other;
	}
	qp->waiting_role = others->class != UROCE_SCHED_NONE ? other : UROCE_ROLE_NONE;
	return role;
}

bool
uroce_congestion_output(struct uroce_qp *qp, struct uroce_tx *tx, enum uroce_role role)
{
	const struct uroce_tuning *tuning = &uroce_qp_transport(qp)->tuning;
	unsigned int first = tx->count, room = tx->room, bytes_before = tx->bytes;
	enum uroce_role sender;
	uint64_t wake_ns;
	uint32_t bytes;
	bool more;

	if (qp->flow.rate == 0)
		return role_output(qp, tx, role);
	bytes = uroce_pacer_allowance(&qp->flow, tuning, uroce_qp_now(qp), &wake_ns);
	if (bytes == 0) {
		wait_for_pacer(qp, role, wake_ns);
		return false;
	}
	sender = choose_role(qp, role);
	tx->room = first +
		   UROCE_MIN(room - first, bytes / (uroce_qp_mtu(qp) + UROCE_LINK_OVERHEAD) + 1);
	more = role_output(qp, tx, sender);
	tx->room = room;
	uroce_pacer_charge(&qp->flow, tuning,
			   tx->bytes - bytes_before + (tx->count - first) * ETHERNET_OVERHEAD);
	if (sender == role)
		return more;
	uroce_congestion_wake(qp);
	return true;
}

void
uroce_congestion_wake(struct uroce_qp *qp)
{
	if (may_request(qp))
		uroce_requester_wake(qp);
	if (uroce_resp_res_pending(&qp->resp) || uroce_ack_is_due(&qp->resp))
		uroce_qp_schedule(&qp->core, &qp->resp.sched_entry, UROCE_SCHED_RESPONSE);
}
