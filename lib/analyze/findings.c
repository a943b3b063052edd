/* SPDX-License-Identifier: BSD-3-Clause */

#include "analyze/findings.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "analyze/analysis_pvt.h"
#include "wire/gid.h"

/* Every link carries this much. */
#define SMALL_PACKET 576
/* A CNP may still be on its way; and after one, marks are rightly ignored for a while. */
#define CNP_DELAY_NS (100 * UROCE_US)
#define CNP_INTERVAL_NS (10 * UROCE_MS)
#define ACK_DELAY_NS UROCE_SECOND
#define PLURAL(count) ((count) == 1 ? "" : "s")

static uroce_printf(2) void say(struct uroce_finding *finding, const char *format, ...)
{
	size_t len = strlen(finding->text);
	va_list args;

	va_start(args, format);
	vsnprintf(finding->text + len, sizeof(finding->text) - len, format, args);
	va_end(args);
}

static uint64_t
total(const struct uroce_analysis *analysis, enum uroce_tally tally)
{
	return analysis->tallies[tally].count;
}

/* Names the flow that has most of a tally; with `against`, the one that those packets answer. */
static void
say_where(const struct uroce_analysis *analysis, struct uroce_finding *finding,
	  enum uroce_tally tally, bool against)
{
	const struct uroce_trace *trace, *worst = NULL;
	unsigned int flows = 0;

	STAILQ_FOREACH(trace, &analysis->traces, link) {
		flows += trace->tallies[tally] != 0;
		if (trace->tallies[tally] > (worst != NULL ? worst->tallies[tally] : 0))
			worst = trace;
	}
	if (worst == NULL)
		return;
	if (flows > 1)
		say(finding, " That is over %u flows, and most is", flows);
	else
		say(finding, " That is");
	if (against && worst->partner != NULL)
		say(finding, " for %s.", uroce_trace_text(worst->partner).text);
	else
		say(finding, " on %s.", uroce_trace_text(worst).text);
}

static void
say_priorities(struct uroce_finding *finding, unsigned int mask)
{
	for (const char *joint = ""; mask != 0; mask &= mask - 1, joint = " and ")
		say(finding, "%s%d", joint, __builtin_ctz(mask));
}

/* Whether the sender was still going back to one packet when the capture ended. */
static bool
is_stuck(const struct uroce_trace *trace)
{
	return trace->stuck.tries >= 2U + trace->stuck.is_read &&
	       !(trace->stuck.moved_on && (trace->partner == NULL || trace->stuck.is_read));
}

static bool
is_unanswered(const struct uroce_trace *trace)
{
	return is_stuck(trace) &&
	       (trace->partner == NULL || trace->partner->responses == trace->stuck.responses);
}

static bool
is_abandoned(const struct uroce_analysis *analysis, const struct uroce_trace *trace)
{
	return trace->partner != NULL && trace->asking.frame != 0 &&
	       !uroce_psn_before(trace->asking.psn, trace->acked_psn) &&
	       analysis->last_ns - UROCE_MAX(trace->last_ns, trace->partner->last_ns) >
		       ACK_DELAY_NS;
}

static bool
has_only_last_packets(const struct uroce_trace *trace)
{
	return trace->orphans >= 2 && !trace->has_full_packets &&
	       trace->tallies[UROCE_TALLY_MISSED] == 0;
}

/* Before the narrow link, a large packet is sent in vain; after it, only last packets come. */
static bool
loses_large_packets(const struct uroce_trace *trace)
{
	const struct uroce_pairing *way = trace->stuck.is_read ? trace->hosts->back : trace->hosts;

	if (has_only_last_packets(trace))
		return true;
	return is_stuck(trace) && trace->hosts->back != NULL && trace->stuck.size > SMALL_PACKET &&
	       trace->stuck.size > way->largest_delivered + UROCE_RETH_LEN + UROCE_IMMDT_LEN;
}

/* The first flow of which `holds` is true, with all of them in the evidence; or NULL. */
static const struct uroce_trace *
gather_stuck(const struct uroce_analysis *analysis, struct uroce_finding *finding, bool for_size)
{
	const struct uroce_trace *trace, *first = NULL;

	STAILQ_FOREACH(trace, &analysis->traces, link) {
		if (for_size ? !loses_large_packets(trace)
			     : !is_unanswered(trace) && !is_abandoned(analysis, trace))
			continue;
		uroce_evidence_add(&finding->evidence, 1,
				   for_size && has_only_last_packets(trace) ? trace->orphan_frame
				   : trace->stuck.tries != 0		    ? trace->stuck.frames[0]
									    : trace->asking.frame);
		if (trace->stuck.tries != 0)
			uroce_evidence_add(&finding->evidence, 0, trace->stuck.frames[1]);
		first = first != NULL ? first : trace;
	}
	return first;
}

static void
say_others(struct uroce_finding *finding, const char *what)
{
	uint64_t others = finding->evidence.count - 1;

	if (others != 0)
		say(finding, " The same goes for %" PRIu64 " more %s%s.", others, what,
		    PLURAL(others));
}

static void
find_mtu(const struct uroce_analysis *analysis, struct uroce_finding *finding)
{
	const struct uroce_trace *trace = gather_stuck(analysis, finding, true);

	if (trace == NULL)
		return;
	say(finding, "%s. On %s, ",
	    has_only_last_packets(trace) || !is_unanswered(trace)
		    ? "Only large packets vanish, so the path's MTU is too small"
		    : "The first large packet vanishes, so the path's MTU is too small, unless the "
		      "peer stopped answering just then",
	    uroce_trace_text(trace).text);
	if (has_only_last_packets(trace))
		say(finding, "the short last packets of messages arrive, and the full ones before "
			     "them never do.");
	else
		say(finding,
		    "%s of %s%u bytes was tried %u times in vain, and none so large got through.",
		    trace->stuck.is_read ? "a READ response" : "an IP packet",
		    trace->stuck.is_read ? "up to " : "", trace->stuck.size,
		    trace->stuck.tries + 1);
	say_others(finding, "flow");
	finding->remedy = "Check the MTU of every link on the way, with ping -M do -s SIZE. Raise "
			  "it to the QPs' path MTU plus 96, or lower the path MTU.";
}

static void
find_silence(const struct uroce_analysis *analysis, struct uroce_finding *finding)
{
	const struct uroce_trace *trace = gather_stuck(analysis, finding, false);

	if (trace == NULL)
		return;
	say(finding, "The peer does not answer. On %s, ", uroce_trace_text(trace).text);
	if (trace->stuck.tries == 0)
		say(finding, "PSN %u was neither acknowledged nor sent again.",
		    trace->asking.psn & UROCE_PSN_MASK);
	else
		say(finding, "PSN %u was sent %u times and never acknowledged%s.",
		    trace->stuck.psn & UROCE_PSN_MASK, trace->stuck.tries + 1,
		    trace->hosts->back == NULL
			    ? "; the capture has nothing at all from that address"
			    : "");
	say_others(finding, "flow");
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
	const struct uroce_trace *trace;
	unsigned int used = 0;

	STAILQ_FOREACH(trace, &analysis->traces, link)
		used |= trace->priorities;
	return used;
}

static void
find_misplaced(const struct uroce_analysis *analysis, struct uroce_finding *finding)
{
	unsigned int paused = paused_priorities(analysis);
	bool protects_some = used_priorities(analysis) & paused;
	const struct uroce_trace *trace;

	/* Where pauses protect some RoCE, the rest is at fault only if it suffers. */
	STAILQ_FOREACH(trace, &analysis->traces, link)
		if (trace->priorities != 0 && !(trace->priorities & paused) &&
		    (!protects_some || trace->tallies[UROCE_TALLY_LOST] != 0))
			break;
	if (paused == 0 || trace == NULL)
		return;
	finding->is_problem =
		total(analysis, UROCE_TALLY_LOST) + total(analysis, UROCE_TALLY_TIMEOUT) != 0;
	finding->evidence = analysis->tallies[UROCE_TALLY_PAUSE];
	say(finding, "Pauses are on another priority than the traffic's. PFC pauses priority ");
	say_priorities(finding, paused);
	say(finding, ", but %s, with DSCP %u, is on priority ", uroce_trace_text(trace).text,
	    trace->dscp);
	say_priorities(finding, trace->priorities);
	say(finding,
	    " (frame %" PRIu64 "), where a full buffer drops it. That is if the switches take DSCP "
	    "/ 8, or the VLAN tag's priority.",
	    trace->first_frame);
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
	finding->evidence = analysis->tallies[UROCE_TALLY_PAUSE];
	say(finding, "PFC pauses the traffic's own priority, ");
	say_priorities(finding, paused);
	say(finding, ": a buffer has filled, and every flow of that priority on the link waits.%s",
	    total(analysis, UROCE_TALLY_MARK) + total(analysis, UROCE_TALLY_CNP) == 0
		    ? " No ECN mark or CNP came first."
		    : "");
	finding->remedy = "Set the switches' ECN thresholds below their pause thresholds, so that "
			  "senders slow down first. If a host sends the pauses, it cannot keep up.";
}

static bool
ignores_marks(const struct uroce_analysis *analysis, const struct uroce_pairing *hosts)
{
	if (hosts->marks.count == 0)
		return false;
	if (hosts->back != NULL && hosts->back->has_cnps)
		return hosts->marks.last_ns - hosts->marks.first_ns > CNP_INTERVAL_NS;
	return hosts->marks.count > 1 || analysis->last_ns - hosts->marks.first_ns > CNP_DELAY_NS;
}

static void
find_unanswered_marks(const struct uroce_analysis *analysis, struct uroce_finding *finding)
{
	const struct uroce_pairing *hosts, *first = NULL;

	STAILQ_FOREACH(hosts, &analysis->pairings, link) {
		if (!ignores_marks(analysis, hosts))
			continue;
		uroce_evidence_add(&finding->evidence, 1, hosts->marks.first_frame);
		first = first != NULL ? first : hosts;
	}
	if (first == NULL)
		return;
	say(finding,
	    "ECN marks get no CNP, so the sender never slows down. %s got %" PRIu64
	    " marked packet%s from %s, and sent no CNP back%s.",
	    uroce_gid_text(&first->keyed.key.dest).text, first->marks.count,
	    PLURAL(first->marks.count), uroce_gid_text(&first->keyed.key.source).text,
	    first->back == NULL ? ", nor anything else: the capture may be of one direction" : "");
	say_others(finding, "sender");
	finding->remedy = "Turn congestion control on at the receiver (uroce serve --cc dcqcn; on "
			  "mlx5, ecn/roce_np/enable/PRIORITY in the interface's sysfs), and let "
			  "the CNPs' DSCP, 48, through the switches.";
}

static void
find_exchanges(const struct uroce_analysis *analysis, struct uroce_finding *finding,
	       enum uroce_outcome outcome)
{
	const struct uroce_exchange *exchange, *first = NULL;

	STAILQ_FOREACH(exchange, &analysis->exchanges, link) {
		if (exchange->outcome != outcome ||
		    (outcome == UROCE_UNANSWERED && exchange->requests < 2))
			continue;
		uroce_evidence_add(&finding->evidence, 1, exchange->first_frame);
		uroce_evidence_add(&finding->evidence, 0, exchange->last_frame);
		first = first != NULL ? first : exchange;
	}
	if (first == NULL)
		return;
	say(finding, "A connection from %s to %s, port %u, ",
	    uroce_gid_text(&first->keyed.key.source).text,
	    uroce_gid_text(&first->keyed.key.dest).text, first->port);
	if (outcome == UROCE_REJECTED)
		say(finding, "was rejected: %s (reason %u).", uroce_rejection_text(first->reason),
		    first->reason);
	else
		say(finding, "was asked for %u times, and got no answer.", first->requests);
	if (finding->evidence.count > 1)
		say(finding, " In all, %" PRIu64 " were.", finding->evidence.count);
}

static void
find_rejections(const struct uroce_analysis *analysis, struct uroce_finding *finding)
{
	find_exchanges(analysis, finding, UROCE_REJECTED);
	finding->remedy = "Start the server first, and check its address and port. For an MTU, "
			  "give both hosts' links the same one.";
}

static void
find_unanswered_requests(const struct uroce_analysis *analysis, struct uroce_finding *finding)
{
	find_exchanges(analysis, finding, UROCE_UNANSWERED);
	finding->remedy = "Check that the server has an RDMA device on that address and VLAN, with "
			  "the same RoCE version, and that no firewall drops UDP 4791.";
}

static void
say_wait(const struct uroce_analysis *analysis, struct uroce_finding *finding,
	 enum uroce_tally tally)
{
	const struct uroce_trace *trace;
	uint64_t longest_ns = 0;

	STAILQ_FOREACH(trace, &analysis->traces, link)
		if (trace->tallies[tally] != 0)
			longest_ns = UROCE_MAX(longest_ns, trace->waited_ns);
	say(finding, " One flow stood still for %.2f ms in all.", (double)longest_ns / UROCE_MS);
}

static void
add_to_rnr(const struct uroce_analysis *analysis, struct uroce_finding *finding)
{
	say(finding, " Each costs the sender a wait of up to %g ms.",
	    (double)analysis->longest_rnr_wait_ns / UROCE_MS);
}

static uint64_t
protocol_errors(const struct uroce_analysis *analysis)
{
	return total(analysis, UROCE_TALLY_REUSED) + total(analysis, UROCE_TALLY_UNEXPECTED);
}

static void
add_to_timeouts(const struct uroce_analysis *analysis, struct uroce_finding *finding)
{
	say_wait(analysis, finding, UROCE_TALLY_TIMEOUT);
	if (protocol_errors(analysis) != 0 && total(analysis, UROCE_TALLY_LOST) == 0)
		finding->remedy = "Mend the protocol error first. It can leave a request "
				  "unacknowledged, and the capture shows no loss.";
}

static void
add_to_loss(const struct uroce_analysis *analysis, struct uroce_finding *finding)
{
	uint64_t resent = total(analysis, UROCE_TALLY_RETRANSMIT);

	say(finding, " In the whole capture, %" PRIu64 " packet%s sent again.", resent,
	    resent == 1 ? " was" : "s were");
	if (total(analysis, UROCE_TALLY_PAUSE) + total(analysis, UROCE_TALLY_MARK) +
		    total(analysis, UROCE_TALLY_CNP) ==
	    0)
		say(finding, " It has no sign of PFC or ECN.");
}

static void
add_to_icrc(const struct uroce_analysis *analysis, struct uroce_finding *finding)
{
	if (2 * total(analysis, UROCE_TALLY_BAD_ICRC) > total(analysis, UROCE_TALLY_ROCE))
		finding->remedy = "So many are not chance. Something rewrites addresses, ports or "
				  "the IP ID (NAT, a tunnel, an offload, an anonymiser), or the "
				  "capture was taken before the NIC filled the ICRC in.";
}

static void
find_resends(const struct uroce_analysis *analysis, struct uroce_finding *finding)
{
	uint64_t count = total(analysis, UROCE_TALLY_RETRANSMIT);

	if (count == 0 || total(analysis, UROCE_TALLY_LOST) + total(analysis, UROCE_TALLY_TIMEOUT) +
					  total(analysis, UROCE_TALLY_RNR) +
					  total(analysis, UROCE_TALLY_REORDERED) +
					  protocol_errors(analysis) !=
				  0)
		return;
	finding->evidence = analysis->tallies[UROCE_TALLY_RETRANSMIT];
	say(finding,
	    "Packets come more than once, and the capture does not show why: %" PRIu64
	    " retransmission%s or duplicate%s.",
	    count, PLURAL(count), PLURAL(count));
	say_where(analysis, finding, UROCE_TALLY_RETRANSMIT, false);
	finding->remedy = "Capture both directions, at one place. If they still come unasked, look "
			  "for a loop or a flooding switch.";
}

/* A rule either has a function that looks, or reports a tally: its words, the count, a noun. */
static const struct rule {
	const char *kind;
	bool is_problem;
	void (*look)(const struct uroce_analysis *analysis, struct uroce_finding *finding);
	enum uroce_tally tally;
	bool against;
	const char *words, *noun, *remedy;
} rules[] = {
	{"mtu", true, find_mtu},
	{"fragments", true, NULL, UROCE_TALLY_FRAGMENT, false,
	 "RoCE packets are being fragmented, and no adapter puts them together again", "packet",
	 "Raise the MTU of the narrowest link, or lower the QPs' path MTU."},
	{"pfc_priority", true, find_misplaced},
	{"no_cnp", true, find_unanswered_marks},
	{"cm_rejected", true, find_rejections},
	{"cm_unanswered", true, find_unanswered_requests},
	{"reused_psn", true, NULL, UROCE_TALLY_REUSED, false,
	 "A requester sent a different request with a PSN that it had used, and a responder takes "
	 "that for a duplicate and does not execute it",
	 "packet",
	 "This is the requester's error, and no loss. Check that it gives a READ one PSN for each "
	 "packet of the response, that both QPs have one path MTU, and that both were reset if one "
	 "was. If only the payload differs, a program may have changed a buffer before its "
	 "completion."},
	{"unexpected_response", true, NULL, UROCE_TALLY_UNEXPECTED, true,
	 "A responder acknowledged, refused or answered a request that was never sent", "packet",
	 "This is no loss. Check that each QP's rq_psn is the other's sq_psn, that both have one "
	 "path MTU, and that no third QP sends to either. Otherwise the responder has miscounted."},
	{"remote_access", true, NULL, UROCE_TALLY_NAK_ACCESS, true,
	 "The responder refused a key, a range or a right, which ends the connection", "access NAK",
	 "Check the rkey, the address and the length against the region, and its "
	 "IBV_ACCESS_REMOTE_* flags. On uroce, 'uroce stat' at the responder says which it was."},
	{"invalid_request", true, NULL, UROCE_TALLY_NAK_INVALID, true,
	 "The responder found a request invalid, which ends the connection", "NAK",
	 "Check that its receives are long enough, that both QPs have one path MTU, and its "
	 "qp_access_flags and max_dest_rd_atomic."},
	{"remote_operation", true, NULL, UROCE_TALLY_NAK_OPERATION, true,
	 "The responder could not carry a request out, which ends the connection", "NAK",
	 "Look at the responder: a receive with a bad lkey, a full CQ, or memory that is gone."},
	{"rnr", true, add_to_rnr, UROCE_TALLY_RNR, true, "The receiver posts too few buffers",
	 "RNR NAK",
	 "Post more receives, and sooner, or share a larger SRQ. A lower min_rnr_timer at the "
	 "receiver shortens each wait."},
	{"bad_icrc", true, add_to_icrc, UROCE_TALLY_BAD_ICRC, false,
	 "Packets have a bad ICRC, and receivers drop those in silence", "packet",
	 "Look for a bad cable, optic or switch port: see the error counters of each hop."},
	{"no_answer", true, find_silence},
	{"loss", true, add_to_loss, UROCE_TALLY_LOST, false,
	 "The network lost packets, or delayed them until they were asked for again", "packet",
	 "See the drop counters of the switches, and of the receiver ('uroce stat'; "
	 "rx_discards_phy on mlx5). Against congestion, turn on ECN, and PFC for the traffic's "
	 "priority."},
	{"timeout", true, add_to_timeouts, UROCE_TALLY_TIMEOUT, false,
	 "Senders resent by their timers, since a last packet, an ACK or a NAK was lost, or the "
	 "peer stalled",
	 "timeout",
	 "Mend the loss. Meanwhile a lower timeout attribute on the QP shortens each wait; if "
	 "nothing is lost, raise it."},
	{"reordering", true, NULL, UROCE_TALLY_REORDERED, false,
	 "Packets arrive out of order, which an adapter treats as loss", "late packet",
	 "Keep each flow on one path: hash on addresses and ports in ECMP and bonds, with no "
	 "spraying. A capture from several queues can also reorder by itself."},
	{"duplicates", true, find_resends},
	{"malformed", true, NULL, UROCE_TALLY_MALFORMED, false,
	 "Packets for RoCE's port are not RoCE, or are shorter than their headers say", "packet",
	 "Find their sender, or the hop that cuts them short."},
	{"pfc", false, find_pauses},
	{"link_pause", false, NULL, UROCE_TALLY_LINK_PAUSE, false,
	 "The whole link is paused, and not one priority", "802.3x pause",
	 "Use PFC instead, so that other traffic and CNPs go on."},
	{"congestion", false, NULL, UROCE_TALLY_CNP, true,
	 "There is congestion, and senders are told to slow down", "CNP",
	 "That is how it should work. If the flow is too slow, the bottleneck is shared: see the "
	 "switch that marks."},
	{"undecided", false, NULL, UROCE_TALLY_UNDECIDED, false,
	 "Packets are missing, and nothing shows whether the network lost them or the capture did",
	 "packet",
	 "Capture both directions, and for longer. On UC, which has no ACKs, see the receiver's "
	 "counters."},
	{"capture_missed", false, NULL, UROCE_TALLY_MISSED, false,
	 "The capture missed packets that the network delivered: they were acknowledged, or never "
	 "asked for again",
	 "packet",
	 "Nothing is wrong with the flow. For a whole capture, use a larger buffer and a short "
	 "snap length (tcpdump -B 262144 -s 128)."},
};

_Static_assert(UROCE_DIM(rules) <= UROCE_MAX_FINDINGS, "room for one of each");

unsigned int
uroce_analysis_findings(const struct uroce_analysis *analysis,
			struct uroce_finding findings[UROCE_MAX_FINDINGS])
{
	struct uroce_finding *finding = findings;

	for (const struct rule *rule = rules; rule < rules + UROCE_DIM(rules); rule++) {
		*finding = (struct uroce_finding){rule->kind, rule->is_problem,
						  .remedy = rule->remedy};
		if (rule->words != NULL) {
			finding->evidence = analysis->tallies[rule->tally];
			say(finding, "%s: %" PRIu64 " %s%s.", rule->words, finding->evidence.count,
			    rule->noun, PLURAL(finding->evidence.count));
			if (rule->tally < UROCE_TALLIES_OF_FLOW)
				say_where(analysis, finding, rule->tally, rule->against);
		}
		if (rule->look != NULL)
			rule->look(analysis, finding);
		finding += finding->evidence.count != 0;
	}
	return finding - findings;
}
