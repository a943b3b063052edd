/* SPDX-License-Identifier: BSD-3-Clause */

/* Fibers on their own. */
#include "cluster.h"
#include "txn/fiber.h"

struct counter {
	struct fiber fiber;
	unsigned int awaited;
	double sum;
};

/* Its locals, in registers and on the stack, must survive each pause. */
static void
add_three_times(void *arg)
{
	struct counter *counter = arg;
	double step = counter->sum + 0.5;
	char text[64];

	for (int i = 0; i < 3; i++) {
		/* Formatting a double needs an aligned stack. */
		snprintf(text, sizeof(text), "%f", step);
		uroce_fiber_yield(&counter->fiber, &counter->awaited);
		counter->sum += strtod(text, NULL) + step;
	}
}

Test(fiber, fibers_take_turns_and_one_that_waits_is_skipped)
{
	struct counter counters[2] = {{.sum = 0}, {.awaited = 1, .sum = 10}};

	for (int i = 0; i < 2; i++)
		MUST(uroce_fiber_start(&counters[i].fiber, add_three_times, &counters[i]) == 0);
	for (int i = 0; i < 2 * 10; i++)
		uroce_fiber_resume(&counters[i % 2].fiber);
	cr_assert(counters[0].sum == 3 && counters[0].fiber.body == NULL && counters[1].sum == 10);
	counters[1].awaited = 0;
	uroce_fiber_resume(&counters[1].fiber);
	cr_assert(counters[1].sum == 31 && counters[1].fiber.body != NULL);
	for (int i = 0; i < 2; i++)
		uroce_fiber_free(&counters[i].fiber);
}

Test(fiber, one_stack_serves_many_bodies)
{
	struct counter counter = {0};

	for (int i = 0; i < 10000; i++) {
		counter.sum = 0;
		MUST(uroce_fiber_start(&counter.fiber, add_three_times, &counter) == 0);
		while (counter.fiber.body != NULL)
			uroce_fiber_resume(&counter.fiber);
		MUST(counter.sum == 3);
	}
	uroce_fiber_free(&counter.fiber);
}
