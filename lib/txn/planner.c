/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The leader's part in aura: it gathers the workers' samples, and tells them who owns which locks.
 *
 * Locks are never handed over. Before a new plan, every worker finishes the transactions that it
 * has, and every worker that has died is recovered. So each plan starts with no lock held.
 */
#include "txn/node.h"

#define WINDOW 1024
#define REPLAN_NS (50 * UROCE_MS)

struct txn_planner {
	struct txn_plan plan;
	uint32_t count;
	struct planner_member {
		struct txn_server_address owner;
		uint64_t drained; /* the plan under which it has no transaction left */
		uint32_t called;  /* as in its latest request */
		bool is_leaving;
	} members[UROCE_TXN_MAX_OWNERS];
	uint8_t next_owners[TXN_GROUPS]; /* for the plan's own owners */
	uint64_t sample_count, planned_count, replan_ns;
	struct txn_sample samples[WINDOW];
};

static struct planner_member *
find_member(struct txn_planner *planner, uint64_t worker_slot)
{
	for (uint32_t i = 0; planner != NULL && i < planner->count; i++)
		if (planner->members[i].owner.worker_slot == worker_slot)
			return &planner->members[i];
	return NULL;
}

bool
uroce_txn_planner_has(struct uroce_txn_node *node, uint32_t worker_slot)
{
	return find_member(node->planner, worker_slot) != NULL;
}

void
uroce_txn_planner_remove(struct uroce_txn_node *node, uint32_t worker_slot)
{
	struct planner_member *member = find_member(node->planner, worker_slot);

	if (member == NULL)
		return;
	*member = node->planner->members[--node->planner->count];
	node->planner->plan.is_draining = true;
}

static struct planner_member *
add_member(struct uroce_txn_node *node, const struct txn_plan_request *asked, uint64_t client)
{
	struct txn_planner *planner = node->planner;

	if (planner == NULL && (planner = node->planner = calloc(1, sizeof(*planner))) == NULL)
		return uroce_fail_null(ENOBUFS, "the node has no memory");
	if (planner->count == UROCE_TXN_MAX_OWNERS)
		return uroce_fail_null(EUSERS, "at most %d workers can run aura",
				       UROCE_TXN_MAX_OWNERS);
	planner->plan.number = UROCE_MAX(planner->plan.number, node->config.number << 32);
	planner->plan.is_draining = true;
	planner->members[planner->count] = (struct planner_member){
		{uroce_rpc_server_gid_of(node->rpc, client), asked->qp_num, asked->id.slot}};
	return &planner->members[planner->count++];
}

static void
take_samples(struct txn_planner *planner, const struct txn_plan_request *asked)
{
	for (uint32_t i = 0; i < UROCE_MIN(asked->sample_count, UROCE_DIM(asked->samples)); i++) {
		struct txn_sample *sample = &planner->samples[planner->sample_count++ % WINDOW];

		*sample = asked->samples[i];
		sample->count = UROCE_MAX(UROCE_MIN(sample->count, UROCE_DIM(sample->groups)), 1);
		for (uint32_t at = 0; at < sample->count; at++)
			sample->groups[at] %= TXN_GROUPS;
	}
}

static bool
improve(struct txn_planner *planner, uint8_t *owners)
{
	planner->planned_count = planner->sample_count;
	return planner->plan.owner_count > 1 && planner->sample_count >= WINDOW / 4 &&
	       uroce_txn_plan_cohorts(planner->samples, UROCE_MIN(planner->sample_count, WINDOW),
				      owners, planner->plan.owner_count);
}

/*
 * A member that is not in the plan has never had a transaction under it. A call may outlast a plan,
 * unless the owner that has it is leaving: that one goes as soon as the next plan starts.
 */
static bool
is_drained(const struct txn_planner *planner)
{
	uint32_t called = 0, leaving = 0;

	for (uint32_t i = 0; i < planner->count; i++) {
		const struct planner_member *member = &planner->members[i];
		int index = txn_find_owner(&planner->plan, &member->owner);

		if (index < 0)
			continue;
		if (member->drained != planner->plan.number)
			return false;
		called |= member->called;
		leaving |= (uint32_t)member->is_leaving << index;
	}
	return (called & leaving) == 0;
}

static void
start_plan(struct txn_planner *planner)
{
	struct txn_plan *plan = &planner->plan;
	uint32_t before = plan->owner_count;

	plan->owner_count = 0;
	for (uint32_t i = 0; i < planner->count; i++)
		if (!planner->members[i].is_leaving)
			plan->owners[plan->owner_count++] = planner->members[i].owner;
	if (plan->owner_count != before) {
		uroce_txn_spread_groups(planner->next_owners, plan->owner_count);
		improve(planner, planner->next_owners);
	}
	memcpy(plan->groups, planner->next_owners, sizeof(plan->groups));
	plan->number++;
	plan->is_draining = false;
}

int
uroce_txn_serve_plan(struct uroce_txn_node *node, struct uroce_rpc_request *request)
{
	const struct txn_plan_request asked = *(const struct txn_plan_request *)request->data;
	const struct worker_slot *slot = uroce_txn_find_worker_slot(node, &asked.id);
	struct planner_member *member = find_member(node->planner, asked.id.slot);
	uint64_t now_ns = node->fabric->now_ns(node->fabric);
	struct txn_planner *planner;

	if (slot == NULL || slot->state != WORKER_LIVE || slot->client != request->client)
		return uroce_fail(ECONNRESET, "the worker has been shut out");
	if (member == NULL && (member = add_member(node, &asked, request->client)) == NULL)
		return errno;
	planner = node->planner;
	take_samples(planner, &asked);
	member->called = asked.called;
	member->drained = asked.is_drained ? asked.number : 0;
	planner->plan.is_draining |= (asked.is_leaving && !member->is_leaving) ||
				     (asked.has_lost_locks && asked.number == planner->plan.number);
	member->is_leaving = asked.is_leaving;
	if (!planner->plan.is_draining && now_ns >= planner->replan_ns &&
	    planner->sample_count - planner->planned_count >= WINDOW / 4) {
		planner->replan_ns = now_ns + REPLAN_NS;
		planner->plan.is_draining = improve(planner, planner->next_owners);
	}
	if (planner->plan.is_draining && is_drained(planner))
		start_plan(planner);
	uroce_rpc_reply(request, &planner->plan,
			asked.number == planner->plan.number ? offsetof(struct txn_plan, owners)
							     : sizeof(planner->plan));
	return 0;
}
