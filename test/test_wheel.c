/* SPDX-License-Identifier: BSD-3-Clause */

#include <criterion/criterion.h>

#include "core/wheel.h"
#include "loop/faults.h"

#define TIMERS 64
#define TICK_NS (UINT64_C(1) << UROCE_WHEEL_TICK_SHIFT)

Test(wheel, random_timers_fire_once_never_early_and_at_most_a_tick_late, .timeout = 60)
{
	static struct uroce_wheel wheel;
	static struct uroce_timer timers[TIMERS];
	uint64_t deadlines[TIMERS] = {0}, now_ns = 1;
	struct uroce_rng rng = {1};
	unsigned int fired = 0, wrong = 0;

	for (int step = 0; step < 200000; step++) {
		size_t chosen = uroce_rng_below(&rng, TIMERS);
		struct uroce_timer *timer;

		deadlines[chosen] =
			step % 5 == 0
				? 0
				: now_ns + uroce_rng_below(
						   &rng, UINT64_C(1) << uroce_rng_below(&rng, 32));
		if (deadlines[chosen] != 0)
			uroce_timer_start(&wheel, &timers[chosen], deadlines[chosen]);
		else
			uroce_timer_stop(&timers[chosen]);

		now_ns += uroce_rng_below(&rng, UINT64_C(1) << uroce_rng_below(&rng, 28));
		for (; (timer = uroce_wheel_expire(&wheel, now_ns)) != NULL; fired++) {
			wrong += deadlines[timer - timers] == 0 ||
				 deadlines[timer - timers] > now_ns;
			deadlines[timer - timers] = 0;
		}
		for (size_t i = 0; i < TIMERS; i++)
			wrong += deadlines[i] != 0 &&
				 (deadlines[i] + TICK_NS < now_ns ||
				  deadlines[i] + TICK_NS < uroce_wheel_deadline(&wheel));
	}
	cr_assert_eq(wrong, 0);
	cr_assert_gt(fired, 100000);
}
