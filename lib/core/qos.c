/* SPDX-License-Identifier: BSD-3-Clause */

#include "core/qos.h"

#include <stddef.h>

#include "core/wheel.h"

#define LIMIT_SHIFT 4
/*
 * A lane that is served late may make up for this much time. Without that, a busy machine would
 * keep a tenant well below its limit.
 */
#define CATCH_UP_NS (8 * UROCE_MS)
/* Under a limit, a burst is no longer than this, unless it is a single frame. */
#define LIMITED_BURST_US 200
#define WEIGHT_SCALE 1024

void
uroce_qos_add_share(struct uroce_qos *qos, unsigned int index, struct uroce_share *share)
{
	for (unsigned int tc = 0; tc < UROCE_CLASSES; tc++)
		uroce_sched_init(&share->scheds[tc], &qos->classes[tc].backlogged,
				 UINT64_C(1) << index);
	qos->shares[index] = share;
}

void
uroce_qos_remove_share(struct uroce_qos *qos, unsigned int index)
{
	for (unsigned int tc = 0; tc < UROCE_CLASSES; tc++)
		qos->classes[tc].backlogged &= ~(UINT64_C(1) << index);
	qos->shares[index] = NULL;
}

static bool
is_limited(const struct uroce_rate_limit *limit)
{
	return limit != NULL && limit->mbps != 0;
}

static uint64_t
free_ns(const struct uroce_rate_limit *limit)
{
	return is_limited(limit) ? limit->free_at >> LIMIT_SHIFT : 0;
}

static uint64_t
class_free_ns(const struct uroce_qos_class *state)
{
	uint64_t limit_ns = free_ns(state->limit);

	return UROCE_MAX(state->paused_until_ns, limit_ns);
}

/* The window that all QPs share is kept in the first scheduler. */
static bool
is_runnable(const struct uroce_qos *qos, const struct uroce_sched *sched)
{
	return (qos->shares[0]->scheds[0].requesters_paused ? sched->responders : sched->queued) !=
	       0;
}

static struct uroce_share *
choose_share(const struct uroce_qos *qos, unsigned int tc, uint64_t now_ns)
{
	struct uroce_share *best = NULL;

	for (uint64_t bits = qos->classes[tc].backlogged; bits != 0; bits &= bits - 1) {
		struct uroce_share *share = qos->shares[__builtin_ctzll(bits)];

		if (is_runnable(qos, &share->scheds[tc]) && free_ns(share->limit) <= now_ns &&
		    (best == NULL || share->finish[tc] < best->finish[tc]))
			best = share;
	}
	return best;
}

static unsigned int
room_under(const struct uroce_rate_limit *limit, unsigned int room)
{
	if (!is_limited(limit))
		return room;
	return UROCE_MIN(room, (uint64_t)limit->mbps * LIMITED_BURST_US / 8 / UROCE_MAX_MTU + 1);
}

bool
uroce_qos_choose(const struct uroce_qos *qos, uint64_t now_ns, struct uroce_qos_turn *turn)
{
	turn->share = NULL;
	for (unsigned int tc = UROCE_CLASSES; tc-- > 0;) {
		const struct uroce_qos_class *state = &qos->classes[tc];
		bool is_strict = qos->conf.classes[tc].is_strict;
		struct uroce_share *share;

		if (state->backlogged == 0 || class_free_ns(state) > now_ns ||
		    (share = choose_share(qos, tc, now_ns)) == NULL)
			continue;
		if (is_strict || turn->share == NULL ||
		    state->finish < qos->classes[turn->tc].finish)
			*turn = (struct uroce_qos_turn){
				share, tc,
				room_under(state->limit, room_under(share->limit, UROCE_BURST))};
		if (is_strict)
			break;
	}
	return turn->share != NULL;
}

static void
charge_limit(struct uroce_rate_limit *limit, uint64_t now_ns, uint32_t bytes)
{
	uint64_t earliest = (now_ns - UROCE_MIN(now_ns, CATCH_UP_NS)) << LIMIT_SHIFT;
	uint64_t before, cost;

	if (!is_limited(limit))
		return;
	cost = ((uint64_t)bytes * 8 * UROCE_US << LIMIT_SHIFT) / limit->mbps;
	before = limit->free_at;
	while (!atomic_compare_exchange_weak(&limit->free_at, &before,
					     UROCE_MAX(before, earliest) + cost))
		;
}

/*
 * One that has been idle starts at the present virtual time, and so has saved nothing up. The clock
 * would wrap only after 2^54 bytes.
 */
static void
charge_weight(uint64_t *start, uint64_t *finish, uint32_t weight, uint32_t bytes)
{
	*start = UROCE_MAX(*start, *finish);
	*finish = *start + (uint64_t)bytes * WEIGHT_SCALE / UROCE_MAX(weight, 1);
}

void
uroce_qos_charge(struct uroce_qos *qos, uint64_t now_ns, const struct uroce_qos_turn *turn,
		 uint32_t frames, uint32_t bytes)
{
	const struct uroce_class_conf *conf = &qos->conf.classes[turn->tc];
	struct uroce_qos_class *state = &qos->classes[turn->tc];
	struct uroce_share *share = turn->share;
	const struct uroce_sched *sched = &share->scheds[turn->tc];
	/* A turn that sends nothing has still taken time, as for binding memory windows. */
	uint32_t weighed = frames != 0 ? bytes : UROCE_MAX_MTU;

	if (sched->queued == 0)
		state->backlogged &= ~sched->bit;
	if (!conf->is_strict)
		charge_weight(&qos->start, &state->finish, conf->weight, weighed);
	charge_weight(&state->start, &share->finish[turn->tc], share->weight, weighed);
	charge_limit(state->limit, now_ns, bytes);
	charge_limit(share->limit, now_ns, bytes);
	state->sent.tx_packets += frames;
	state->sent.tx_bytes += bytes;
	share->sent[turn->tc].tx_packets += frames;
	share->sent[turn->tc].tx_bytes += bytes;
	share->counters.tx_packets += frames;
	share->counters.tx_bytes += bytes;
}

uint64_t
uroce_qos_deadline(const struct uroce_qos *qos, uint64_t now_ns)
{
	uint64_t earliest_ns = UROCE_NEVER;

	for (unsigned int tc = 0; tc < UROCE_CLASSES; tc++) {
		uint64_t class_ns = class_free_ns(&qos->classes[tc]);

		for (uint64_t bits = qos->classes[tc].backlogged; bits != 0; bits &= bits - 1) {
			const struct uroce_share *share = qos->shares[__builtin_ctzll(bits)];
			uint64_t due_ns = free_ns(share->limit);

			due_ns = UROCE_MAX(due_ns, class_ns);
			if (due_ns > now_ns && is_runnable(qos, &share->scheds[tc]))
				earliest_ns = UROCE_MIN(earliest_ns, due_ns);
		}
	}
	return earliest_ns;
}
