/* SPDX-License-Identifier: BSD-3-Clause */

#include "core/wheel.h"

#define SLOT_MASK (UROCE_WHEEL_SLOTS - 1)

void
uroce_wheel_remove(struct uroce_wheel *wheel, struct uroce_timer *timer)
{
	uint32_t slot = timer->tick & SLOT_MASK;

	if (timer->tick == 0)
		return;
	LIST_REMOVE(timer, link);
	if (LIST_EMPTY(&wheel->slots[slot]))
		wheel->occupied[slot / 64] &= ~(UINT64_C(1) << slot % 64);
	wheel->count--;
	timer->tick = 0;
}

void
uroce_wheel_insert(struct uroce_wheel *wheel, struct uroce_timer *timer)
{
	uint64_t tick = ((timer->deadline_ns - 1) >> UROCE_WHEEL_TICK_SHIFT) + 1;
	uint32_t slot;

	uroce_wheel_remove(wheel, timer);
	/* A deadline that is more than one revolution away waits in the farthest slot. */
	timer->tick = UROCE_MIN(UROCE_MAX(tick, wheel->tick + 1), wheel->tick + SLOT_MASK);
	wheel->first_tick = UROCE_MIN(wheel->first_tick, timer->tick);
	slot = timer->tick & SLOT_MASK;
	LIST_INSERT_HEAD(&wheel->slots[slot], timer, link);
	wheel->occupied[slot / 64] |= UINT64_C(1) << slot % 64;
	wheel->count++;
}

/* The first tick whose slot holds a timer. The wheel is not empty. */
static uint64_t
next_tick(const struct uroce_wheel *wheel)
{
	for (uint64_t tick = wheel->tick + 1;; tick = (tick | 63) + 1) {
		uint64_t ahead = wheel->occupied[(tick & SLOT_MASK) / 64] >> tick % 64;

		if (ahead != 0)
			return tick + __builtin_ctzll(ahead);
	}
}

struct uroce_timer *
uroce_wheel_expire(struct uroce_wheel *wheel, uint64_t now_ns)
{
	uint64_t now_tick = now_ns >> UROCE_WHEEL_TICK_SHIFT;

	while (wheel->tick < now_tick) {
		uint64_t tick = wheel->count != 0 ? next_tick(wheel) : UROCE_NEVER;
		struct uroce_timer *timer;

		if (tick > now_tick) {
			wheel->tick = now_tick;
			wheel->first_tick = tick;
			break;
		}
		wheel->tick = tick - 1;
		timer = LIST_FIRST(&wheel->slots[tick & SLOT_MASK]);
		if (timer->deadline_ns > now_ns) {
			uroce_wheel_insert(wheel, timer);
			continue;
		}
		uroce_wheel_remove(wheel, timer);
		if (uroce_timer_running(timer)) {
			uroce_timer_stop(timer);
			return timer;
		}
	}
	return NULL;
}

uint64_t
uroce_wheel_deadline(const struct uroce_wheel *wheel)
{
	return wheel->count != 0 ? next_tick(wheel) << UROCE_WHEEL_TICK_SHIFT : UROCE_NEVER;
}
