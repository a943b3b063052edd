/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A timer wheel for deadlines that mostly move later, as a retransmission timer's does with every
 * ACK. Moving a deadline later costs one store: the timer stays in its slot, and is inserted again
 * when that slot comes up.
 * A timer never fires early, and at most one tick late. A zeroed wheel and timer are idle.
 */

#ifndef UROCE_CORE_WHEEL_H
#define UROCE_CORE_WHEEL_H

#include <stdbool.h>
#include <sys/queue.h>

#include "base/compiler.h"

#define UROCE_WHEEL_TICK_SHIFT 13 /* 8 us */
#define UROCE_WHEEL_SLOTS 4096

struct uroce_timer {
	uint64_t deadline_ns; /* 0 when stopped */
	uint64_t tick;	      /* when its slot comes up; 0 when it is in none */
	LIST_ENTRY(uroce_timer) link;
};

struct uroce_wheel {
	uint64_t tick;	     /* every slot up to this one has been emptied */
	uint64_t first_tick; /* no timer's slot comes up before this */
	uint32_t count;
	uint64_t occupied[UROCE_WHEEL_SLOTS / 64]; /* a bit for each slot that holds a timer */
	LIST_HEAD(, uroce_timer) slots[UROCE_WHEEL_SLOTS];
};

void uroce_wheel_insert(struct uroce_wheel *wheel, struct uroce_timer *timer);

/* Takes the timer off the wheel, as is needed before its memory is reused. */
void uroce_wheel_remove(struct uroce_wheel *wheel, struct uroce_timer *timer);

/* Returns a timer that is due, now stopped; NULL when there are no more. */
struct uroce_timer *uroce_wheel_expire(struct uroce_wheel *wheel, uint64_t now_ns);

/* Advances the wheel if no timer can be due. If it returns false, call uroce_wheel_expire(). */
static inline bool
uroce_wheel_skip(struct uroce_wheel *wheel, uint64_t now_ns)
{
	uint64_t now_tick = now_ns >> UROCE_WHEEL_TICK_SHIFT;

	if (now_tick >= wheel->first_tick)
		return false;
	wheel->tick = UROCE_MAX(wheel->tick, now_tick);
	return true;
}

/* No timer fires before this. UROCE_NEVER when the wheel is empty. */
uint64_t uroce_wheel_deadline(const struct uroce_wheel *wheel);

static inline void
uroce_timer_start(struct uroce_wheel *wheel, struct uroce_timer *timer, uint64_t deadline_ns)
{
	timer->deadline_ns = deadline_ns;
	if (uroce_unlikely(timer->tick == 0 || deadline_ns < timer->tick << UROCE_WHEEL_TICK_SHIFT))
		uroce_wheel_insert(wheel, timer);
}

static inline void
uroce_timer_stop(struct uroce_timer *timer)
{
	timer->deadline_ns = 0;
}

static inline bool
uroce_timer_running(const struct uroce_timer *timer)
{
	return timer->deadline_ns != 0;
}

#endif
