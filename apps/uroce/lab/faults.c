/* SPDX-License-Identifier: BSD-3-Clause */

/* Cuts and impairments: what the user has asked for, and telling the daemon and the kernel. */
#include "uroce/lab/lab.h"

static bool
is_killed(const struct lab_state *state, unsigned int host)
{
	return host != UROCE_LAB_ANY && !lab_has(state->running, host);
}

/* The link as it behaves. Only a host's own links follow its power. */
static struct uroce_lab_link
link_of(const struct lab_state *state, unsigned int rail, unsigned int from, unsigned int to)
{
	struct uroce_lab_link link = state->links[rail][from][to];

	if (from == UROCE_LAB_ANY || to == UROCE_LAB_ANY)
		link.is_cut |= is_killed(state, from) || is_killed(state, to);
	return link;
}

bool
lab_is_cut(const struct lab_state *state, unsigned int rail, unsigned int from, unsigned int to)
{
	return link_of(state, rail, from, UROCE_LAB_ANY).is_cut ||
	       link_of(state, rail, from, to).is_cut ||
	       link_of(state, rail, UROCE_LAB_ANY, to).is_cut;
}

bool
lab_is_unplugged(const struct lab_state *state, unsigned int rail, unsigned int host)
{
	return link_of(state, rail, host, UROCE_LAB_ANY).is_cut &&
	       link_of(state, rail, UROCE_LAB_ANY, host).is_cut;
}

static int
tell_daemon(const struct lab *lab, unsigned int rail, unsigned int from, unsigned int to)
{
	return uroce_admin_call(lab->admin,
				&(struct uroce_admin_request){
					UROCE_ADMIN_SET_LINK, rail,
					.link = {from, to, link_of(lab->state, rail, from, to)}});
}

int
lab_follow_host(struct lab *lab, unsigned int host)
{
	int error = 0;

	for (unsigned int rail = 0; error == 0 && rail < lab->state->rail_count; rail++)
		if ((error = tell_daemon(lab, rail, host, UROCE_LAB_ANY)) == 0)
			error = tell_daemon(lab, rail, UROCE_LAB_ANY, host);
	return error != 0 ? error : lab_network_update(lab);
}

/* Whether the link leads from the request's first set of hosts. */
static bool
leads_from(const struct lab_request *request, unsigned int from, unsigned int to)
{
	if (from == UROCE_LAB_ANY || !lab_has(request->hosts, from))
		return false;
	if (request->others != 0)
		return to != UROCE_LAB_ANY && lab_has(request->others, to);
	/* Healing a host heals its pairs too. */
	return to == UROCE_LAB_ANY || request->op == LAB_HEAL;
}

static bool
is_meant(const struct lab_request *request, unsigned int from, unsigned int to)
{
	return from != to && (request->hosts == 0 || leads_from(request, from, to) ||
			      (!request->is_one_way && leads_from(request, to, from)));
}

/* Returns whether that is a change. */
static bool
change(struct uroce_lab_link *link, const struct lab_request *request)
{
	if (request->op == LAB_HEAL) {
		if (uroce_lab_link_is_perfect(link))
			return false;
		*link = (struct uroce_lab_link){0};
	}
	link->is_cut |= request->op == LAB_CUT;
	if (request->impaired & LAB_LOSS)
		link->loss = request->link.loss;
	if (request->impaired & LAB_DELAY)
		link->delay_us = request->link.delay_us;
	if (request->impaired & LAB_RATE)
		link->gbps = request->link.gbps;
	return true;
}

static int
change_trunks(struct lab *lab, unsigned int rail, const struct lab_request *request)
{
	unsigned int switches = lab->state->switch_count;
	bool means_all = request->hosts == 0 && request->trunks == 0;
	int error = 0;

	for (unsigned int index = 0; index < switches; index++) {
		for (unsigned int port = 1;
		     error == 0 && port <= UROCE_TRUNKS_PER_PAIR * (switches - 1); port++) {
			struct uroce_lab_link *link = &lab->state->trunks[rail][index][port];

			if ((means_all || (request->trunks & lab_trunk_bit(index, port))) &&
			    change(link, request))
				error = uroce_admin_call(
					lab->admin, &(struct uroce_admin_request){
							    UROCE_ADMIN_SET_LINK, rail,
							    .link = {UROCE_LAB_FIRST_SWITCH + index,
								     port, *link}});
		}
	}
	return error;
}

int
lab_change_links(struct lab *lab, const struct lab_request *request)
{
	struct lab_state *state = lab->state;
	int error = 0;

	for (unsigned int rail = 0; rail < state->rail_count; rail++) {
		if (request->device != UROCE_ALL_DEVICES && request->device != rail)
			continue;
		if (error == 0)
			error = change_trunks(lab, rail, request);
		for (unsigned int from = 0; request->trunks == 0 && from <= UROCE_LAB_ANY; from++)
			for (unsigned int to = 0; error == 0 && to <= UROCE_LAB_ANY; to++)
				if (is_meant(request, from, to) &&
				    change(&state->links[rail][from][to], request))
					error = tell_daemon(lab, rail, from, to);
	}
	return error != 0 ? error : lab_network_update(lab);
}
