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

/* The parts of a READ are so long that `max_rd_atomic` of them have this many packets. */
#define PACKETS_IN_ALL_PARTS 256
#define SHORTEST_PART 16

static const struct uroce_cc *
cc_of(const struct uroce_qp *qp)
{
	return uroce_flow_cc(&qp->flow);
}

void
uroce_transport_set_rx_fill(struct uroce_transport *transport, double filled)
{
	if (filled <= RX_FILL_LOW || !transport->has_cc)
		transport->marking = 0;
	else if (filled >= RX_FILL_HIGH)
		transport->marking = UROCE_MARK_ALL;
	else
		transport->marking = UROCE_MARK_ALL * RX_FILL_SHARE * (filled - RX_FILL_LOW) /
				     (RX_FILL_HIGH - RX_FILL_LOW);
}

void
uroce_congestion_choose(struct uroce_qp *qp, struct uroce_path *path, uint8_t service_level)
{
	const struct uroce_tuning *tuning = &uroce_qp_transport(qp)->tuning;
	const struct uroce_qos *qos = &qp->core.lane->qos;
	uint8_t traffic_class = uroce_path_class(path);
	const struct uroce_cc *cc = uroce_tuning_cc_of(
		tuning, qos->conf.has_classes
				? uroce_qos_class_of(qos, traffic_class, service_level)
				: traffic_class >> 5);

	/* An unreliable QP has no ACKs, so it can only go by CNPs. */
	if (cc != NULL && cc->on_cnp == NULL && !uroce_qp_is_reliable(qp))
		cc = &uroce_cc_dcqcn;
	else if (qp->service == UROCE_UD && !tuning->ud_control)
		cc = NULL;
	if (!uroce_framing_is_ip(path->framing))
		cc = NULL;
	/* A UD QP has one rate for all its peers, whichever class their datagrams are of. */
	if (qp->service != UROCE_UD || cc != NULL)
		uroce_flow_set_cc(&qp->flow, cc);
	if (cc != NULL && cc->on_cnp != NULL)
		uroce_path_set_class(path, traffic_class | UROCE_ECN_ECT0);
}

void
uroce_congestion_on_modify(struct uroce_qp *qp)
{
	const struct uroce_tuning *tuning = &uroce_qp_transport(qp)->tuning;
	struct uroce_cc_flow *flow = &qp->flow;

	flow->frame_size = uroce_qp_mtu(qp) + UROCE_LINK_OVERHEAD + ETHERNET_OVERHEAD;
	flow->max_window = tuning->max_inflight_kb != 0
				   ? uroce_window_full_size(flow, tuning, qp->mtu_shift)
				   : UROCE_MAX_WINDOW;
	/* An unreliable QP never waits for an ACK, so its window must only be larger than a burst.
	 */
	flow->window = uroce_qp_is_reliable(qp)
			       ? uroce_window_full_size(flow, tuning, qp->mtu_shift)
			       : UROCE_MAX_WINDOW;
	qp->req.reports_all_acks = cc_of(qp) != NULL && cc_of(qp)->on_ack != NULL;
	/* A READ that has begun must keep its parts. Only the requester measures a READ's delay. */
	if (qp->req.rd_atomic_pending == 0)
		qp->req.read_part =
			tuning->read_window || (cc_of(qp) != NULL && cc_of(qp)->on_cnp == NULL)
				? UROCE_MAX(PACKETS_IN_ALL_PARTS / UROCE_MAX(qp->max_rd_atomic, 1),
					    SHORTEST_PART)
				: 0;
}

/* Whether the QP's own receive queue, or a switch, has marked the packet. */
static bool
take_mark(struct uroce_qp *qp, const struct uroce_packet *pkt)
{
	struct uroce_transport *transport = uroce_qp_transport(qp);
	bool is_marked = pkt->congested;

	if (pkt->congested)
		UROCE_COUNT(qp, np_ecn_marked_roce_packets);
	transport->marks_owed += transport->marking;
	if (transport->marks_owed >= UROCE_MARK_ALL) {
		transport->marks_owed -= UROCE_MARK_ALL;
		UROCE_COUNT(qp, backlog_marks);
		is_marked = true;
	}
	return is_marked;
}

/* A UD QP has many senders. Each gets its own CNPs, but only if it has said that it heeds them. */
static void
on_datagram(struct uroce_qp *qp, const struct uroce_packet *pkt)
{
	struct uroce_transport *transport = uroce_qp_transport(qp);
	bool is_ipv4 = pkt->framing == UROCE_FRAMING_IPV4,
	     is_multicast = pkt->hdr.dest_qpn == UROCE_24_BITS;
	uint32_t address = uroce_get32(
		pkt->network + (is_ipv4 ? UROCE_IPV4_SOURCE : UROCE_IPV6_DEST - sizeof(address)));
	uint64_t *next_ns =
		&transport->next_cnp_ns[(address * 31 + pkt->hdr.src_qpn) % UROCE_CNP_SENDERS];
	uint8_t route = qp->path.route;

	if (!transport->has_cc || !uroce_framing_is_ip(pkt->framing) || is_multicast ||
	    (uroce_traffic_class(pkt->network, is_ipv4) & UROCE_ECN_BITS) == 0 ||
	    !take_mark(qp, pkt) || qp->cnp_due || uroce_qp_now(qp) < *next_ns)
		return;
	*next_ns = uroce_qp_now(qp) + transport->tuning.min_time_between_cnps * UROCE_US;
	uroce_path_init_reply(&qp->path, pkt);
	qp->path.route = route;
	qp->cnp_qpn = pkt->hdr.src_qpn;
	qp->cnp_due = true;
	uroce_responder_wake(qp);
}

void
uroce_congestion_on_packet(struct uroce_qp *qp, const struct uroce_packet *pkt)
{
	struct uroce_transport *transport = uroce_qp_transport(qp);

	if (qp->service == UROCE_UD) {
		on_datagram(qp, pkt);
		return;
	}
	/* ACKs are not paced, so a CNP for a marked one would slow nothing. */
	if (cc_of(qp) == NULL || pkt->info->op == UROCE_OP_ACK)
		return;
	qp->marked |= take_mark(qp, pkt);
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

	if (qp->service == UROCE_UD) {
		hdr.dest_qpn = qp->cnp_qpn;
		path.route = UROCE_ROUTE_WIRE;
	}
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

	if (cc_of(qp) != NULL && cc_of(qp)->on_cnp != NULL) {
		UROCE_COUNT(qp, rp_cnp_handled);
		cc_of(qp)->on_cnp(&qp->flow, tuning, uroce_qp_now(qp));
	} else {
		UROCE_COUNT(qp, rp_cnp_ignored);
	}
}

/*
 * Leaves out what this engine has added: the time that its burst took to leave the port. If the
 * lane has been descheduled meanwhile, the delay is not known.
 */
static uint32_t
network_delay(const struct uroce_qp *qp, uint32_t rtt_ns)
{
	const struct uroce_transport *transport = uroce_qp_transport(qp);
	uint32_t leaving_ns = (uint32_t)(qp->req.ack_timer.burst_words * sizeof(uint32_t) /
					 uroce_rate_of(transport->tuning.link_mbps));

	return rtt_ns == 0 || transport->resumed_ns + rtt_ns > uroce_qp_now(qp)
		       ? 0
		       : rtt_ns - UROCE_MIN(leaving_ns, rtt_ns - 1);
}

void
uroce_congestion_on_progress(struct uroce_qp *qp, uint32_t packets, uint32_t rtt_ns)
{
	const struct uroce_tuning *tuning = &uroce_qp_transport(qp)->tuning;
	struct uroce_cc_flow *flow = &qp->flow;

	if (rtt_ns != 0)
		uroce_flow_add_rtt(flow, rtt_ns);
	if (uroce_unlikely(qp->req.reports_all_acks)) {
		cc_of(qp)->on_ack(flow, tuning, uroce_qp_now(qp),
				  (struct uroce_cc_ack){packets, network_delay(qp, rtt_ns),
							qp->req.sending != qp->core.sq.limit});
		if (rtt_ns == 0 || cc_of(qp)->sets_window)
			return;
	}
	uroce_window_grow(flow, tuning, qp->mtu_shift);
}

void
uroce_congestion_report_loss(struct uroce_qp *qp, enum uroce_cc_loss loss)
{
	if (cc_of(qp) != NULL && cc_of(qp)->on_loss != NULL)
		cc_of(qp)->on_loss(&qp->flow, &uroce_qp_transport(qp)->tuning, uroce_qp_now(qp),
				   loss);
}

void
uroce_congestion_shrink_window(struct uroce_qp *qp)
{
	if (uroce_qp_transport(qp)->tuning.selective_recovery && cc_of(qp) != NULL &&
	    !cc_of(qp)->sets_window)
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

/*
 * Roughly the bytes of the responses to the READs that have been sent since `from_psn` and request
 * `from_index`, in `frames`. They count only where the peer has no CNPs to pace them by.
 */
static uint32_t
response_bytes(const struct uroce_qp *qp, uint32_t from_psn, uint32_t from_index, uint32_t frames)
{
	int32_t more_psns = (int32_t)(qp->req.next_psn - from_psn - frames);
	uint32_t bytes = UROCE_MAX(more_psns, 0) * qp->flow.frame_size;

	if (cc_of(qp)->on_cnp != NULL || qp->req.rd_atomic_pending == 0)
		return 0;
	for (uint32_t index = from_index; index != qp->req.admitted; index++)
		if (uroce_request_at(qp, index)->opcode == IBV_WR_RDMA_READ)
			bytes += UROCE_MIN(uroce_request_at(qp, index)->length, uroce_qp_mtu(qp));
	return bytes;
}

bool
uroce_congestion_output(struct uroce_qp *qp, struct uroce_tx *tx, enum uroce_role role)
{
	const struct uroce_tuning *tuning = &uroce_qp_transport(qp)->tuning;
	unsigned int first = tx->count, room = tx->room, bytes_before = tx->bytes;
	uint32_t from_psn = qp->req.next_psn, from_index = qp->req.admitted;
	enum uroce_role sender;
	uint64_t wake_ns;
	uint32_t bytes;
	bool more;

	/* Without CNPs, it is the peer that paces the responses, by asking for them. */
	if (qp->flow.rate == 0 || (role == UROCE_ROLE_RESPONDER && cc_of(qp)->on_cnp == NULL))
		return role_output(qp, tx, role);
	bytes = uroce_pacer_allowance(&qp->flow, tuning, uroce_qp_now(qp), &wake_ns);
	if (bytes == 0) {
		wait_for_pacer(qp, role, wake_ns);
		return false;
	}
	sender = cc_of(qp)->on_cnp != NULL ? choose_role(qp, role) : role;
	tx->room = first +
		   UROCE_MIN(room - first, bytes / (uroce_qp_mtu(qp) + UROCE_LINK_OVERHEAD) + 1);
	more = role_output(qp, tx, sender);
	tx->room = room;
	uroce_pacer_charge(&qp->flow, tuning,
			   tx->bytes - bytes_before + (tx->count - first) * ETHERNET_OVERHEAD +
				   response_bytes(qp, from_psn, from_index, tx->count - first));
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
