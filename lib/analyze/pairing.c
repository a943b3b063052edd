/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Joins flows into connections. A packet names only the QP that it is for, so without the
 * connection manager's messages a response is matched to a request by its PSN, and by its source
 * port.
 */
#include <stdlib.h>

#include "analyze/analysis_pvt.h"
#include "base/limits.h"
#include "wire/path.h"

/* Bounds on the search, for captures in which nothing matches. */
#define MOST_CANDIDATES 16384
#define EAGER_RESPONSES 32
#define MOST_PARTNER_CHECKS 1024
/* How far outside the requests seen so far a response may lie. */
#define PSN_SLACK 1024

struct uroce_pairing *
uroce_pairing_of(struct uroce_analysis *analysis, const struct uroce_key *key)
{
	struct uroce_key own = {key->source, key->dest, UROCE_KEY_PAIRING};
	struct uroce_key back = uroce_key_reversed(key, UROCE_KEY_PAIRING, 0);
	struct uroce_pairing *hosts = uroce_keyed_find(analysis, &own);

	if (hosts != NULL || analysis->pairing_count == UROCE_MAX_FLOWS ||
	    (hosts = uroce_keyed_create(analysis, &own, sizeof(*hosts))) == NULL)
		return hosts;
	analysis->pairing_count++;
	STAILQ_INSERT_TAIL(&analysis->pairings, hosts, link);
	TAILQ_INIT(&hosts->unpaired);
	if ((hosts->back = uroce_keyed_find(analysis, &back)) != NULL)
		hosts->back->back = hosts;
	return hosts;
}

struct uroce_trace *
uroce_trace_create(struct uroce_analysis *analysis, const struct uroce_key *key)
{
	struct uroce_pairing *hosts =
		analysis->trace_count < UROCE_MAX_FLOWS ? uroce_pairing_of(analysis, key) : NULL;
	struct uroce_trace *trace =
		hosts != NULL ? uroce_keyed_create(analysis, key, sizeof(*trace)) : NULL;

	if (trace == NULL)
		return NULL;
	trace->index = analysis->trace_count++;
	trace->hosts = hosts;
	trace->service = UROCE_CNP;
	STAILQ_INSERT_TAIL(&analysis->traces, trace, link);
	TAILQ_INSERT_TAIL(&hosts->unpaired, trace, unpaired_link);
	return trace;
}

static void
give_partner(struct uroce_trace *trace, struct uroce_trace *partner)
{
	trace->partner = partner;
	trace->source_qpn = partner->keyed.key.number;
	TAILQ_REMOVE(&trace->hosts->unpaired, trace, unpaired_link);
}

void
uroce_traces_pair(struct uroce_trace *one, struct uroce_trace *other)
{
	give_partner(one, other);
	/* A QP can be connected to itself. */
	if (other != one)
		give_partner(other, one);
}

/* Linux gives both directions one port, which without a flow label comes from the two QPs. */
static int
port_likeness(const struct uroce_trace *one, const struct uroce_trace *other)
{
	if (one->source_port != other->source_port || one->source_port == 0)
		return 0;
	return one->source_port ==
			       uroce_source_port(0, one->keyed.key.number, other->keyed.key.number)
		       ? 2
		       : 1;
}

/* 2 if the PSN is among its requests, and 1 if it is near them. */
static int
psn_likeness(const struct uroce_trace *requester, uint32_t wire_psn)
{
	const struct uroce_sequence *requests = &requester->requests;
	uint32_t psn = uroce_psn_near(requests->high, wire_psn), high = requests->high;
	uint32_t low = high - UROCE_MIN(high - requests->first, UROCE_LONGEST_JUMP);

	if (!requests->started)
		return 0;
	if (!uroce_psn_before(psn, low) && uroce_psn_before(psn, high))
		return 2;
	return !uroce_psn_before(psn, low - PSN_SLACK) && uroce_psn_before(psn, high + PSN_SLACK);
}

/* The likeliest flow the other way; or NULL. Equals are given time to differ; then the oldest wins.
 */
static struct uroce_trace *
search(const struct uroce_trace *trace, const uint32_t *wire_psn)
{
	struct uroce_trace *other, *best = NULL;
	int candidates = 0, best_score = 0;
	bool is_tied = false;

	TAILQ_FOREACH(other, &trace->hosts->back->unpaired, unpaired_link) {
		int by_port = port_likeness(trace, other);
		int by_psn = wire_psn != NULL ? psn_likeness(other, *wire_psn) : 0;
		int score = by_port == 2 || by_psn != 0 ? 3 * by_port + by_psn : 0;

		/* Between one address and itself, the flow of the responses is a candidate too. */
		if (other->service == trace->service && score != 0 && score >= best_score &&
		    (other != trace || by_port == 2)) {
			is_tied = score == best_score;
			best = is_tied ? best : other;
			best_score = score;
		}
		if ((best == other && by_port == 2) || ++candidates == MOST_CANDIDATES)
			break;
	}
	return is_tied && wire_psn != NULL && trace->responses < EAGER_RESPONSES ? NULL : best;
}

void
uroce_trace_find_partner(struct uroce_trace *trace, uint32_t wire_psn)
{
	uint64_t responses = ++trace->responses;
	struct uroce_trace *partner;

	if (trace->partner != NULL || trace->hosts->back == NULL ||
	    (responses > EAGER_RESPONSES && (responses & (responses - 1)) != 0))
		return;
	if ((partner = search(trace, &wire_psn)) != NULL)
		uroce_traces_pair(trace, partner);
}

void
uroce_trace_guess_partner(struct uroce_trace *trace)
{
	struct uroce_trace *partner;

	if (trace->partner == NULL && trace->hosts->back != NULL && trace->service == UROCE_UC &&
	    (partner = search(trace, NULL)) != NULL)
		uroce_traces_pair(trace, partner);
}

/*
 * Flows with like PSNs may have been paired crosswise. And a QP that is connected again, to another
 * QP of the same host, answers a flow that stays unpaired.
 */
bool
uroce_trace_has_sure_partner(struct uroce_analysis *analysis, const struct uroce_trace *trace)
{
	bool is_guessed = !trace->is_paired_by_cm && port_likeness(trace, trace->partner) != 2;
	const struct uroce_trace *other;

	if (++analysis->partner_checks > MOST_PARTNER_CHECKS)
		return false;
	STAILQ_FOREACH(other, &analysis->traces, link) {
		if (other == trace || other->hosts != trace->hosts ||
		    other->service != trace->service || !other->requests.started)
			continue;
		if (other->partner == NULL ||
		    (is_guessed && (psn_likeness(other, trace->requests.first) != 0 ||
				    psn_likeness(trace, other->requests.first) != 0)))
			return false;
	}
	return true;
}
