/* SPDX-License-Identifier: BSD-3-Clause */

#include "analyze/findings.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "analyze/analysis_pvt.h"
#include "wire/gid.h"

/* Every link carries this much. */
#define SMALL_PACKET 576
/*
 * How long a CNP may take to follow a mark; and for how long after one CNP a receiver may ignore
 * further marks.
 */
#define CNP_DELAY_NS (100 * UROCE_US)
#define CNP_INTERVAL_NS (10 * UROCE_MS)
#define ACK_DELAY_NS UROCE_SECOND
#define PLURAL(count) ((count) == 1 ? "" : "s")

static uroce_printf(2) void append(struct uroce_finding *finding, const char *format, ...)
{
	size_t len = strlen(finding->text);
	va_list args;

	va_start(args, format);
	vsnprintf(finding->text + len, sizeof(finding->text) - len, format, args);
	va_end(args);
}

static uint64_t
total(const struct uroce_analysis *analysis, enum uroce_capture_counter counter)
{
	return analysis->counters[counter].count;
}

/*
 * Names the flow in which a counter is highest. If the counter is of responses, names the partner,
 * which carries the data.
 */
static void
append_worst_flow(const struct uroce_analysis *analysis, struct uroce_finding *finding,
		  enum uroce_capture_counter counter, bool is_response)
{
	const struct uroce_flow *flow, *worst = NULL;
	unsigned int flow_count = 0;

	STAILQ_FOREACH(flow, &analysis->flows, link) {
		flow_count += flow->counters[counter] != 0;
		if (flow->counters[counter] > (worst != NULL ? worst->counters[counter] : 0))
			worst = flow;
	}
	if (worst == NULL)
		return;
	if (flow_count > 1)
		append(finding, " That is over %u flows, and most is", flow_count);
	else
		append(finding, " That is");
	if (is_response && worst->partner != NULL)
		append(finding, " for %s.", uroce_flow_text(worst->partner).text);
	else
		append(finding, " on %s.", uroce_flow_text(worst).text);
}

static void
append_priorities(struct uroce_finding *finding, unsigned int mask)
{
	for (const char *joint = ""; mask != 0; mask &= mask - 1, joint = " and ")
		append(finding, "%s%d", joint, __builtin_ctz(mask));
}

/* Whether the sender was still going back to one packet when the capture ended. */
static bool
is_stuck(const struct uroce_flow *flow)
{
	return flow->stuck.tries >= 2U + flow->stuck.is_read &&
	       !(flow->stuck.moved_on && (flow->partner == NULL || flow->stuck.is_read));
}

static bool
is_unanswered(const struct uroce_flow *flow)
{
	return is_stuck(flow) && (flow->partner == NULL ||
				  flow->partner->response_count == flow->stuck.response_count);
}

static bool
is_abandoned(const struct uroce_analysis *analysis, const struct uroce_flow *flow)
{
	return flow->partner != NULL && flow->ack_request.frame != 0 &&
	       !uroce_psn_before(flow->ack_request.psn, flow->acked_psn) &&
	       analysis->last_ns - UROCE_MAX(flow->last_ns, flow->partner->last_ns) > ACK_DELAY_NS;
}

static bool
has_only_last_packets(const struct uroce_flow *flow)
{
	return flow->lone_last_packets >= 2 && !flow->has_full_packets &&
	       flow->counters[UROCE_COUNT_MISSED] == 0;
}

/*
 * A capture before a link with a small MTU shows a large packet being resent in vain. A capture
 * after it shows only the short last packets of messages.
 */
static bool
loses_large_packets(const struct uroce_flow *flow)
{
	const struct uroce_host_pair *hosts =
		flow->stuck.is_read ? flow->hosts->reverse : flow->hosts;

	if (has_only_last_packets(flow))
		return true;
	return is_stuck(flow) && flow->hosts->reverse != NULL && flow->stuck.size > SMALL_PACKET &&
	       flow->stuck.size > hosts->largest_delivered + UROCE_RETH_LEN + UROCE_IMMDT_LEN;
}

/*
 * Adds to the evidence each flow that loses large packets (`for_size`), or else each that gets no
 * response. Returns the first of them, or NULL.
 */
static const struct uroce_flow *
gather_stuck(const struct uroce_analysis *analysis, struct uroce_finding *finding, bool for_size)
{
	const struct uroce_flow *flow, *first = NULL;

	STAILQ_FOREACH(flow, &analysis->flows, link) {
		if (for_size ? !loses_large_packets(flow)
			     : !is_unanswered(flow) && !is_abandoned(analysis, flow))
			continue;
		uroce_evidence_add(&finding->evidence, 1,
				   for_size && has_only_last_packets(flow) ? flow->lone_last_frame
				   : flow->stuck.tries != 0		   ? flow->stuck.frames[0]
							    : flow->ack_request.frame);
		if (flow->stuck.tries != 0)
			uroce_evidence_add(&finding->evidence, 0, flow->stuck.frames[1]);
		first = first != NULL ? first : flow;
	}
	return first;
}

static void
append_others(struct uroce_finding *finding, const char *what)
{
	uint64_t others = finding->evidence.count - 1;

	if (others != 0)
		append(finding, " The same goes for %" PRIu64 " more %s%s.", others, what,
		       PLURAL(others));
}

static void
find_mtu(const struct uroce_analysis *analysis, struct uroce_finding *finding)
{
	const struct uroce_flow *flow = gather_stuck(analysis, finding, true);

	if (flow == NULL)
		return;
	append(finding, "%s. On %s, ",
	       has_only_last_packets(flow) || !is_unanswered(flow)
		       ? "Only large packets vanish, so the path's MTU is too small"
		       : "The first large packet vanishes, so the path's MTU is too small, unless "
			 "the "
			 "peer stopped answering just then",
	       uroce_flow_text(flow).text);
	if (has_only_last_packets(flow))
		append(finding,
		       "the short last packets of messages arrive, and the full ones before "
		       "them never do.");
	else
		append(finding,
		       "%s of %s%u bytes was tried %u times in vain, and none so large got "
		       "through.",
		       flow->stuck.is_read ? "a READ response" : "an IP packet",
		       flow->stuck.is_read ? "up to " : "", flow->stuck.size,
		       flow->stuck.tries + 1);
	append_others(finding, "flow");
	finding->remedy = "Check the MTU of every link on the way, with ping -M do -s SIZE. Raise "
			  "it to the QPs' path MTU plus 96, or lower the path MTU.";
}

static void
find_silence(const struct uroce_analysis *analysis, struct uroce_finding *finding)
{
	const struct uroce_flow *flow = gather_stuck(analysis, finding, false);

	if (flow == NULL)
		return;
	append(finding, "The peer does not answer. On %s, ", uroce_flow_text(flow).text);
	if (flow->stuck.tries == 0)
		append(finding, "PSN %u was neither acknowledged nor sent again.",
		       flow->ack_request.psn & UROCE_PSN_MASK);
	else
		append(finding, "PSN %u was sent %u times and never acknowledged%s.",
		       flow->stuck.psn & UROCE_PSN_MASK, flow->stuck.tries + 1,
		       flow->hosts->reverse == NULL
			       ? "; the capture has nothing at all from that address"
			       : "");
	append_others(finding, "flow");
	finding->remedy = "See whether the peer's program is alive, its QP has reached RTR, and "
			  "both ends have each other's QP number, PSN, address and VLAN right. "
			  "Then look for a firewall on UDP 4791.";
}

static unsigned int
paused_priorities(const struct uroce_analysis *analysis)
{
	unsigned int paused = 0;

	for (size_t priority = 0; priority < UROCE_DIM(analysis->pauses); priority++)
		paused |= (analysis->pauses[priority] != 0) << priority;
	return paused;
}

static unsigned int
used_priorities(const struct uroce_analysis *analysis)
{
	const struct uroce_flow *flow;
	unsigned int used = 0;

	STAILQ_FOREACH(flow, &analysis->flows, link)
		used |= flow->priorities;
	return used;
}

static void
find_misplaced(const struct uroce_analysis *analysis, struct uroce_finding *finding)
{
	unsigned int paused = paused_priorities(analysis);
	bool protects_some = used_priorities(analysis) & paused;
	const struct uroce_flow *flow;

	/* If PFC protects some RoCE traffic, another flow is reported only if it loses packets. */
	STAILQ_FOREACH(flow, &analysis->flows, link)
		if (flow->priorities != 0 && !(flow->priorities & paused) &&
		    (!protects_some || flow->counters[UROCE_COUNT_LOST] != 0))
			break;
	if (paused == 0 || flow == NULL)
		return;
	finding->is_problem =
		total(analysis, UROCE_COUNT_LOST) + total(analysis, UROCE_COUNT_TIMEOUT) != 0;
	finding->evidence = analysis->counters[UROCE_COUNT_PAUSE];
	append(finding, "Pauses are on another priority than the traffic's. PFC pauses priority ");
	append_priorities(finding, paused);
	append(finding, ", but %s, with DSCP %u, is on priority ", uroce_flow_text(flow).text,
	       flow->dscp);
	append_priorities(finding, flow->priorities);
	append(finding,
	       " (frame %" PRIu64
	       "), where a full buffer drops it. That is if the switches take DSCP "
	       "/ 8, or the VLAN tag's priority.",
	       flow->first_frame);
	finding->remedy = "Mark the traffic for the lossless priority (uroce serve --dscp 26 "
			  "--priority 3; elsewhere the traffic class, 106, and the service level), "
			  "or turn PFC on for the priority that it uses.";
}

static void
find_pauses(const struct uroce_analysis *analysis, struct uroce_finding *finding)
{
	unsigned int paused = paused_priorities(analysis) & used_priorities(analysis);

	if (paused == 0)
		return;
	finding->evidence = analysis->counters[UROCE_COUNT_PAUSE];
	append(finding, "PFC pauses the traffic's own priority, ");
	append_priorities(finding, paused);
	append(finding,
	       ": a buffer has filled, and every flow of that priority on the link waits.%s",
	       total(analysis, UROCE_COUNT_MARK) + total(analysis, UROCE_COUNT_CNP) == 0
		       ? " No ECN mark or CNP came first."
		       : "");
	finding->remedy = "Set the switches' ECN thresholds below their pause thresholds, so that "
			  "senders slow down first. If a host sends the pauses, it cannot keep up.";
}

static bool
ignores_marks(const struct uroce_analysis *analysis, const struct uroce_host_pair *hosts)
{
	if (hosts->marks.count == 0)
		return false;
	if (hosts->reverse != NULL && hosts->reverse->has_cnps)
		return hosts->marks.last_ns - hosts->marks.first_ns > CNP_INTERVAL_NS;
	return hosts->marks.count > 1 || analysis->last_ns - hosts->marks.first_ns > CNP_DELAY_NS;
}

static void
find_unanswered_marks(const struct uroce_analysis *analysis, struct uroce_finding *finding)
{
	const struct uroce_host_pair *hosts, *first = NULL;

	STAILQ_FOREACH(hosts, &analysis->host_pairs, link) {
		if (!ignores_marks(analysis, hosts))
			continue;
		uroce_evidence_add(&finding->evidence, 1, hosts->marks.first_frame);
		first = first != NULL ? first : hosts;
	}
	if (first == NULL)
		return;
	append(finding,
	       "ECN marks get no CNP, so the sender never slows down. %s got %" PRIu64
	       " marked packet%s from %s, and sent no CNP back%s.",
	       uroce_gid_text(&first->entry.key.dest).text, first->marks.count,
	       PLURAL(first->marks.count), uroce_gid_text(&first->entry.key.source).text,
	       first->reverse == NULL ? ", nor anything else: the capture may be of one direction"
				      : "");
	append_others(finding, "sender");
	finding->remedy = "Turn congestion control on at the receiver (uroce serve --cc dcqcn; on "
			  "mlx5, ecn/roce_np/enable/PRIORITY in the interface's sysfs), and let "
			  "the CNPs' DSCP, 48, through the switches.";
}

static void
find_connections(const struct uroce_analysis *analysis, struct uroce_finding *finding,
		 enum uroce_outcome outcome)
{
	const struct uroce_cm_connection *connection, *first = NULL;

	STAILQ_FOREACH(connection, &analysis->connections, link) {
		if (connection->outcome != outcome ||
		    (outcome == UROCE_UNANSWERED && connection->requests < 2))
			continue;
		uroce_evidence_add(&finding->evidence, 1, connection->first_frame);
		uroce_evidence_add(&finding->evidence, 0, connection->last_frame);
		first = first != NULL ? first : connection;
	}
	if (first == NULL)
		return;
	append(finding, "A connection from %s to %s, port %u, ",
	       uroce_gid_text(&first->entry.key.source).text,
	       uroce_gid_text(&first->entry.key.dest).text, first->port);
	if (outcome == UROCE_REJECTED)
		append(finding, "was rejected: %s (reason %u).",
		       uroce_rejection_text(first->reason), first->reason);
	else
		append(finding, "was asked for %u times, and got no answer.", first->requests);
	if (finding->evidence.count > 1)
		append(finding, " In all, %" PRIu64 " were.", finding->evidence.count);
}

static void
find_rejections(const struct uroce_analysis *analysis, struct uroce_finding *finding)
{
	find_connections(analysis, finding, UROCE_REJECTED);
	finding->remedy = "Start the server first, and check its address and port. For an MTU, "
			  "give both hosts' links the same one.";
}

static void
find_unanswered_requests(const struct uroce_analysis *analysis, struct uroce_finding *finding)
{
	find_connections(analysis, finding, UROCE_UNANSWERED);
	finding->remedy = "Check that the server has an RDMA device on that address and VLAN, with "
			  "the same RoCE version, and that no firewall drops UDP 4791.";
}

static void
append_wait(const struct uroce_analysis *analysis, struct uroce_finding *finding,
	    enum uroce_capture_counter counter)
{
	const struct uroce_flow *flow;
	uint64_t longest_ns = 0;

	STAILQ_FOREACH(flow, &analysis->flows, link)
		if (flow->counters[counter] != 0)
			longest_ns = UROCE_MAX(longest_ns, flow->waited_ns);
	append(finding, " One flow stood still for %.2f ms in all.", (double)longest_ns / UROCE_MS);
}

static void
add_to_rnr(const struct uroce_analysis *analysis, struct uroce_finding *finding)
{
	append(finding, " Each costs the sender a wait of up to %g ms.",
	       (double)analysis->longest_rnr_wait_ns / UROCE_MS);
}

static uint64_t
protocol_errors(const struct uroce_analysis *analysis)
{
	return total(analysis, UROCE_COUNT_REUSED) + total(analysis, UROCE_COUNT_UNEXPECTED);
}

static void
add_to_timeouts(const struct uroce_analysis *analysis, struct uroce_finding *finding)
{
	append_wait(analysis, finding, UROCE_COUNT_TIMEOUT);
	if (protocol_errors(analysis) != 0 && total(analysis, UROCE_COUNT_LOST) == 0)
		finding->remedy = "Mend the protocol error first. It can leave a request "
				  "unacknowledged, and the capture shows no loss.";
}

static void
add_to_loss(const struct uroce_analysis *analysis, struct uroce_finding *finding)
{
	uint64_t resent = total(analysis, UROCE_COUNT_RETRANSMIT);

	append(finding, " In the whole capture, %" PRIu64 " packet%s sent again.", resent,
	       resent == 1 ? " was" : "s were");
	if (total(analysis, UROCE_COUNT_PAUSE) + total(analysis, UROCE_COUNT_MARK) +
		    total(analysis, UROCE_COUNT_CNP) ==
	    0)
		append(finding, " It has no sign of PFC or ECN.");
}

static void
add_to_icrc(const struct uroce_analysis *analysis, struct uroce_finding *finding)
{
	if (2 * total(analysis, UROCE_COUNT_BAD_ICRC) > total(analysis, UROCE_COUNT_ROCE))
		finding->remedy = "So many are not chance. Something rewrites addresses, ports or "
				  "the IP ID (NAT, a tunnel, an offload, an anonymiser), or the "
				  "capture was taken before the NIC filled the ICRC in.";
}

static void
find_resends(const struct uroce_analysis *analysis, struct uroce_finding *finding)
{
	uint64_t count = total(analysis, UROCE_COUNT_RETRANSMIT);

	if (count == 0 || total(analysis, UROCE_COUNT_LOST) + total(analysis, UROCE_COUNT_TIMEOUT) +
					  total(analysis, UROCE_COUNT_RNR) +
					  total(analysis, UROCE_COUNT_REORDERED) +
					  protocol_errors(analysis) !=
				  0)
		return;
	finding->evidence = analysis->counters[UROCE_COUNT_RETRANSMIT];
	append(finding,
	       "Packets come more than once, and the capture does not show why: %" PRIu64
	       " retransmission%s or duplicate%s.",
	       count, PLURAL(count), PLURAL(count));
	append_worst_flow(analysis, finding, UROCE_COUNT_RETRANSMIT, false);
	finding->remedy = "Capture both directions, at one place. If they still come unasked, look "
			  "for a loop or a flooding switch.";
}

/*
 * A rule with `words` reports a counter, as "words: COUNT nouns." Its `detect` function, if it has
 * one, then adds to that. A rule without `words` leaves everything to `detect`.
 */
static const struct rule {
	const char *kind;
	bool is_problem;
	void (*detect)(const struct uroce_analysis *analysis, struct uroce_finding *finding);
	enum uroce_capture_counter counter;
	bool is_response;
	const char *words, *noun, *remedy;
} rules[] = {
	{"mtu", true, find_mtu},
	{"fragments", true, NULL, UROCE_COUNT_FRAGMENT, false,
	 "RoCE packets are being fragmented, and no adapter puts them together again", "packet",
	 "Raise the MTU of the narrowest link, or lower the QPs' path MTU."},
	{"pfc_priority", true, find_misplaced},
	{"no_cnp", true, find_unanswered_marks},
	{"cm_rejected", true, find_rejections},
	{"cm_unanswered", true, find_unanswered_requests},
	{"reused_psn", true, NULL, UROCE_COUNT_REUSED, false,
	 "A requester sent a different request with a PSN that it had used, and a responder takes "
	 "that for a duplicate and does not execute it",
	 "packet",
	 "This is the requester's error, and no loss. Check that it gives a READ one PSN for each "
	 "packet of the response, that both QPs have one path MTU, and that both were reset if one "
	 "was. If only the payload differs, a program may have changed a buffer before its "
	 "completion."},
	{"unexpected_response", true, NULL, UROCE_COUNT_UNEXPECTED, true,
	 "A responder acknowledged, refused or answered a request that was never sent", "packet",
	 "This is no loss. Check that each QP's rq_psn is the other's sq_psn, that both have one "
	 "path MTU, and that no third QP sends to either. Otherwise the responder has miscounted."},
	{"remote_access", true, NULL, UROCE_COUNT_NAK_ACCESS, true,
	 "The responder refused a key, a range or a right, which ends the connection", "access NAK",
	 "Check the rkey, the address and the length against the region, and its "
	 "IBV_ACCESS_REMOTE_* flags. On uroce, 'uroce stat' at the responder says which it was."},
	{"invalid_request", true, NULL, UROCE_COUNT_NAK_INVALID, true,
	 "The responder found a request invalid, which ends the connection", "NAK",
	 "Check that its receives are long enough, that both QPs have one path MTU, and its "
	 "qp_access_flags and max_dest_rd_atomic."},
	{"remote_operation", true, NULL, UROCE_COUNT_NAK_OPERATION, true,
	 "The responder could not carry a request out, which ends the connection", "NAK",
	 "Look at the responder: a receive with a bad lkey, a full CQ, or memory that is gone."},
	{"rnr", true, add_to_rnr, UROCE_COUNT_RNR, true, "The receiver posts too few buffers",
	 "RNR NAK",
	 "Post more receives, and sooner, or share a larger SRQ. A lower min_rnr_timer at the "
	 "receiver shortens each wait."},
	{"bad_icrc", true, add_to_icrc, UROCE_COUNT_BAD_ICRC, false,
	 "Packets have a bad ICRC, and receivers drop those in silence", "packet",
	 "Look for a bad cable, optic or switch port: see the error counters of each hop."},
	{"no_answer", true, find_silence},
	{"loss", true, add_to_loss, UROCE_COUNT_LOST, false,
	 "The network lost packets, or delayed them until they were asked for again", "packet",
	 "See the drop counters of the switches, and of the receiver ('uroce stat'; "
	 "rx_discards_phy on mlx5). Against congestion, turn on ECN, and PFC for the traffic's "
	 "priority."},
	{"timeout", true, add_to_timeouts, UROCE_COUNT_TIMEOUT, false,
	 "Senders resent by their timers, since a last packet, an ACK or a NAK was lost, or the "
	 "peer stalled",
	 "timeout",
	 "Mend the loss. Meanwhile a lower timeout attribute on the QP shortens each wait; if "
	 "nothing is lost, raise it."},
	{"reordering", true, NULL, UROCE_COUNT_REORDERED, false,
	 "Packets arrive out of order, which an adapter treats as loss", "late packet",
	 "Keep each flow on one path: hash on addresses and ports in ECMP and bonds, with no "
	 "spraying. A capture from several queues can also reorder by itself."},
	{"duplicates", true, find_resends},
	{"malformed", true, NULL, UROCE_COUNT_MALFORMED, false,
	 "Packets for RoCE's port are not RoCE, or are shorter than their headers say", "packet",
	 "Find their sender, or the hop that cuts them short."},
	{"pfc", false, find_pauses},
	{"link_pause", false, NULL, UROCE_COUNT_LINK_PAUSE, false,
	 "The whole link is paused, and not one priority", "802.3x pause",
	 "Use PFC instead, so that other traffic and CNPs go on."},
	{"congestion", false, NULL, UROCE_COUNT_CNP, true,
	 "There is congestion, and senders are told to slow down", "CNP",
	 "That is how it should work. If the flow is too slow, the bottleneck is shared: see the "
	 "switch that marks."},
	{"undecided", false, NULL, UROCE_COUNT_UNDECIDED, false,
	 "Packets are missing, and nothing shows whether the network lost them or the capture did",
	 "packet",
	 "Capture both directions, and for longer. On UC, which has no ACKs, see the receiver's "
	 "counters."},
	{"capture_missed", false, NULL, UROCE_COUNT_MISSED, false,
	 "The capture missed packets that the network delivered: they were acknowledged, or never "
	 "asked for again",
	 "packet",
	 "Nothing is wrong with the flow. For a whole capture, use a larger buffer and a short "
	 "snap length (tcpdump -B 262144 -s 128)."},
};

_Static_assert(UROCE_DIM(rules) <= UROCE_MAX_FINDINGS, "room for one of each");

/* For the findings whose usual remedy is Ethernet's. */
static const char *
remedy_on_infiniband(const struct uroce_finding *finding)
{
	static const char *const kinds[] = {"loss", "no_answer", "cm_unanswered", "mtu",
					    "reordering"};

	for (size_t i = 0; i < UROCE_DIM(kinds); i++)
		if (strcmp(finding->kind, kinds[i]) == 0)
			return "Check the LIDs, the P_Keys and the MTU at both ends, the route "
			       "between them (ibtracert), and the error counters on it "
			       "(perfquery).";
	return finding->remedy;
}

unsigned int
uroce_analysis_findings(const struct uroce_analysis *analysis,
			struct uroce_finding findings[UROCE_MAX_FINDINGS])
{
	struct uroce_finding *finding = findings;

	for (const struct rule *rule = rules; rule < rules + UROCE_DIM(rules); rule++) {
		*finding = (struct uroce_finding){rule->kind, rule->is_problem,
						  .remedy = rule->remedy};
		if (rule->words != NULL) {
			finding->evidence = analysis->counters[rule->counter];
			append(finding, "%s: %" PRIu64 " %s%s.", rule->words,
			       finding->evidence.count, rule->noun,
			       PLURAL(finding->evidence.count));
			if (rule->counter < UROCE_FLOW_COUNT_KINDS)
				append_worst_flow(analysis, finding, rule->counter,
						  rule->is_response);
		}
		if (rule->detect != NULL)
			rule->detect(analysis, finding);
		if (analysis->is_infiniband)
			finding->remedy = remedy_on_infiniband(finding);
		finding += finding->evidence.count != 0;
	}
	return finding - findings;
}
