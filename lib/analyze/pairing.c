/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Pairs the two flows of each connection. A packet names only its destination QP. So unless the
 * connection manager's messages were captured, a response is matched to a request by its PSN and
 * its UDP source port.
 */
#include <stdlib.h>

#include "analyze/analysis_pvt.h"
#include "base/limits.h"
#include "wire/path.h"

/* Bounds on the search, for captures in which nothing matches. */
#define MAX_CANDIDATES 16384
#define EAGER_RESPONSES 32
#define MAX_PARTNER_CHECKS 1024
/* How far outside the requests seen so far a response may lie. */
#define PSN_SLACK 1024

struct uroce_host_pair *
uroce_host_pair_of(struct uroce_analysis *analysis, const struct uroce_hash_key *key)
{
	struct uroce_hash_key own = {key->source, key->dest, UROCE_KEY_HOST_PAIR};
	struct uroce_hash_key reverse = uroce_hash_key_reversed(key, UROCE_KEY_HOST_PAIR, 0);
	struct uroce_host_pair *hosts = uroce_hash_find(analysis, &own);

	if (hosts != NULL || analysis->host_pair_count == UROCE_MAX_FLOWS ||
	    (hosts = uroce_hash_create(analysis, &own, sizeof(*hosts))) == NULL)
		return hosts;
	analysis->host_pair_count++;
	STAILQ_INSERT_TAIL(&analysis->host_pairs, hosts, link);
	TAILQ_INIT(&hosts->unpaired);
	if ((hosts->reverse = uroce_hash_find(analysis, &reverse)) != NULL)
		hosts->reverse->reverse = hosts;
	return hosts;
}

struct uroce_flow *
uroce_flow_create(struct uroce_analysis *analysis, const struct uroce_hash_key *key)
{
	struct uroce_host_pair *hosts =
		analysis->flow_count < UROCE_MAX_FLOWS ? uroce_host_pair_of(analysis, key) : NULL;
	struct uroce_flow *flow =
		hosts != NULL ? uroce_hash_create(analysis, key, sizeof(*flow)) : NULL;

	if (flow == NULL)
		return NULL;
	flow->index = analysis->flow_count++;
	flow->hosts = hosts;
	flow->service = UROCE_CNP;
	STAILQ_INSERT_TAIL(&analysis->flows, flow, link);
	TAILQ_INSERT_TAIL(&hosts->unpaired, flow, unpaired_link);
	return flow;
}

static void
set_partner(struct uroce_flow *flow, struct uroce_flow *partner)
{
	flow->partner = partner;
	flow->source_qpn = partner->entry.key.number;
	TAILQ_REMOVE(&flow->hosts->unpaired, flow, unpaired_link);
}

void
uroce_flow_pair(struct uroce_flow *one, struct uroce_flow *other)
{
	set_partner(one, other);
	/* A QP can be connected to itself. */
	if (other != one)
		set_partner(other, one);
}

/*
 * Scores two flows' UDP source ports: 1 if they are equal, as Linux makes them for the two
 * directions of a connection, and 2 if they are also what Linux derives from these QP numbers.
 */
static int
port_score(const struct uroce_flow *one, const struct uroce_flow *other)
{
	if (one->source_port != other->source_port || one->source_port == 0)
		return 0;
	return one->source_port ==
			       uroce_source_port(0, one->entry.key.number, other->entry.key.number)
		       ? 2
		       : 1;
}

/* Scores a response's PSN: 2 if it is among the flow's requests, and 1 if it is near them. */
static int
psn_score(const struct uroce_flow *requester, uint32_t wire_psn)
{
	const struct uroce_sequence *requests = &requester->requests;
	uint32_t psn = uroce_psn_near(requests->high, wire_psn), high = requests->high;
	uint32_t low = high - UROCE_MIN(high - requests->first, UROCE_MAX_PSN_JUMP);

	if (!requests->started)
		return 0;
	if (!uroce_psn_before(psn, low) && uroce_psn_before(psn, high))
		return 2;
	return !uroce_psn_before(psn, low - PSN_SLACK) && uroce_psn_before(psn, high + PSN_SLACK);
}

/*
 * Returns the unpaired flow in the other direction that scores best, or NULL. A tie is left open
 * for the first EAGER_RESPONSES responses, which may break it. After that the oldest flow wins.
 */
static struct uroce_flow *
search(const struct uroce_flow *flow, const uint32_t *wire_psn)
{
	struct uroce_flow *other, *best = NULL;
	int candidates = 0, best_score = 0;
	bool is_tied = false;

	TAILQ_FOREACH(other, &flow->hosts->reverse->unpaired, unpaired_link) {
		int by_port = port_score(flow, other);
		int by_psn = wire_psn != NULL ? psn_score(other, *wire_psn) : 0;
		int score = by_port == 2 || by_psn != 0 ? 3 * by_port + by_psn : 0;

		/* When a host talks to itself, `flow` is among its own candidates. */
		if (other->service == flow->service && score != 0 && score >= best_score &&
		    (other != flow || by_port == 2)) {
			is_tied = score == best_score;
			best = is_tied ? best : other;
			best_score = score;
		}
		if ((best == other && by_port == 2) || ++candidates == MAX_CANDIDATES)
			break;
	}
	return is_tied && wire_psn != NULL && flow->response_count < EAGER_RESPONSES ? NULL : best;
}

void
uroce_flow_find_partner(struct uroce_flow *flow, uint32_t wire_psn)
{
	uint64_t response_count = ++flow->response_count;
	struct uroce_flow *partner;

	if (flow->partner != NULL || flow->hosts->reverse == NULL ||
	    (response_count > EAGER_RESPONSES && (response_count & (response_count - 1)) != 0))
		return;
	if ((partner = search(flow, &wire_psn)) != NULL)
		uroce_flow_pair(flow, partner);
}

void
uroce_flow_guess_partner(struct uroce_flow *flow)
{
	struct uroce_flow *partner;

	if (flow->partner == NULL && flow->hosts->reverse != NULL && flow->service == UROCE_UC &&
	    (partner = search(flow, NULL)) != NULL)
		uroce_flow_pair(flow, partner);
}

/*
 * There are two reasons for doubt. Flows with similar PSNs may have been paired crosswise. And if a
 * QP is connected again, to another QP of the same host, its responses then belong to a flow that
 * stays unpaired.
 */
bool
uroce_flow_partner_is_certain(struct uroce_analysis *analysis, const struct uroce_flow *flow)
{
	bool is_guessed = !flow->is_paired_by_cm && port_score(flow, flow->partner) != 2;
	const struct uroce_flow *other;

	if (++analysis->partner_checks > MAX_PARTNER_CHECKS)
		return false;
	STAILQ_FOREACH(other, &analysis->flows, link) {
		if (other == flow || other->hosts != flow->hosts ||
		    other->service != flow->service || !other->requests.started)
			continue;
		if (other->partner == NULL ||
		    (is_guessed && (psn_score(other, flow->requests.first) != 0 ||
				    psn_score(flow, other->requests.first) != 0)))
			return false;
	}
	return true;
}
