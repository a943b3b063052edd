/* SPDX-License-Identifier: BSD-3-Clause */

#include "txn/cohorts.h"

/* A new plan stops every worker for a moment, so it must cost this much less than the old. */
#define GAIN 0.85
#define TOLERATED_LOAD 1.1 /* of an even share */

struct group {
	uint16_t uses;
	uint16_t partner, votes; /* the hotter group that it is most often used with */
	uint16_t cohort;	 /* a group that it has joined; itself, for a cohort's first */
	uint16_t load;		 /* of a cohort: the samples whose hottest group is in it */
};

#define FOR_EACH_GROUP(group, sample) \
	for (const uint16_t *(group) = (sample)->groups; \
	     (group) < (sample)->groups + (sample)->count; (group)++)

void
uroce_txn_spread_groups(uint8_t *owners, uint32_t owner_count)
{
	for (uint32_t group = 0; group < TXN_GROUPS; group++)
		owners[group] = group % TXN_GROUPS_IN_TABLE * owner_count / TXN_GROUPS_IN_TABLE;
}

static uint16_t
hottest_of(const struct group *groups, const struct txn_sample *sample)
{
	uint16_t best = sample->groups[0];

	FOR_EACH_GROUP(group, sample)
	if (groups[*group].uses > groups[best].uses ||
	    (groups[*group].uses == groups[best].uses && *group < best))
		best = *group;
	return best;
}

/* A partner is hotter than its follower, so this ends. */
static uint16_t
cohort_of(const struct group *groups, uint16_t group)
{
	while (groups[group].cohort != group)
		group = groups[group].cohort;
	return group;
}

/*
 * A group joins the cohort of the hotter group that it is used with in most of its samples, which
 * Boyer and Moore's vote finds. One that all cohorts use, such as a catalogue, joins none.
 */
static void
form_cohorts(struct group *groups, const struct txn_sample *samples, uint32_t count)
{
	const struct txn_sample *sample, *end = samples + count;

	for (sample = samples; sample < end; sample++)
		FOR_EACH_GROUP(group, sample)
	groups[*group].uses++;
	for (sample = samples; sample < end; sample++) {
		uint16_t hottest = hottest_of(groups, sample);

		FOR_EACH_GROUP(group, sample)
		{
			struct group *voter = &groups[*group];

			voter->partner = voter->votes == 0 ? hottest : voter->partner;
			voter->votes += voter->partner == hottest ? 1 : -1;
		}
	}
	for (uint32_t group = 0; group < TXN_GROUPS; group++)
		groups[group].votes = 0;
	for (sample = samples; sample < end; sample++) {
		uint16_t hottest = hottest_of(groups, sample);

		FOR_EACH_GROUP(group, sample)
		groups[*group].votes += groups[*group].partner == hottest;
	}
	for (uint32_t group = 0; group < TXN_GROUPS; group++)
		groups[group].cohort = 2 * groups[group].votes > groups[group].uses
					       ? groups[group].partner
					       : group;
	for (sample = samples; sample < end; sample++)
		groups[cohort_of(groups, hottest_of(groups, sample))].load++;
}

/* The heaviest cohorts go first. Each stays where it is, unless that owner has its share. */
static void
assign(struct group *groups, uint32_t count, uint8_t *owners, uint32_t owner_count)
{
	uint32_t loads[UROCE_TXN_MAX_OWNERS] = {0};

	for (uint32_t heaviest = count; heaviest != 0;) {
		uint32_t next = 0;

		for (uint32_t cohort = 0; cohort < TXN_GROUPS; cohort++) {
			uint8_t *owner = &owners[cohort];

			if (groups[cohort].load < heaviest)
				next = UROCE_MAX(next, groups[cohort].load);
			if (groups[cohort].load != heaviest)
				continue;
			if (loads[*owner] + heaviest > TOLERATED_LOAD * count / owner_count)
				for (uint32_t other = 0; other < owner_count; other++)
					*owner = loads[other] < loads[*owner] ? other : *owner;
			loads[*owner] += heaviest;
		}
		heaviest = next;
	}
	for (uint32_t group = 0; group < TXN_GROUPS; group++)
		owners[group] = owners[cohort_of(groups, group)];
}

uint8_t
uroce_txn_home_of(const struct txn_sample *sample, const uint8_t *owners, uint32_t *involved)
{
	uint8_t shares[UROCE_TXN_MAX_OWNERS] = {0},
		home = owners[sample->groups[0]] % UROCE_TXN_MAX_OWNERS;

	FOR_EACH_GROUP(group, sample)
	{
		uint8_t owner = owners[*group] % UROCE_TXN_MAX_OWNERS;

		*involved += shares[owner]++ == 0;
		home = shares[owner] > shares[home] ? owner : home;
	}
	return home;
}

/* The busiest owner's work, where a transaction costs 1, and 1 more for each other owner. */
static uint32_t
cost_of(const struct txn_sample *samples, uint32_t count, const uint8_t *owners)
{
	uint32_t loads[UROCE_TXN_MAX_OWNERS] = {0}, most = 0;

	for (const struct txn_sample *sample = samples; sample < samples + count; sample++) {
		uint32_t involved = 0, home = uroce_txn_home_of(sample, owners, &involved);

		loads[home] += involved;
		most = UROCE_MAX(most, loads[home]);
	}
	return most;
}

bool
uroce_txn_plan_cohorts(const struct txn_sample *samples, uint32_t count, uint8_t *owners,
		       uint32_t owner_count)
{
	struct group groups[TXN_GROUPS] = {0};
	uint8_t planned[TXN_GROUPS];

	form_cohorts(groups, samples, count);
	assign(groups, count, memcpy(planned, owners, sizeof(planned)), owner_count);
	if (cost_of(samples, count, planned) >= GAIN * cost_of(samples, count, owners))
		return false;
	memcpy(owners, planned, sizeof(planned));
	return true;
}
