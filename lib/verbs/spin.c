/* SPDX-License-Identifier: BSD-3-Clause */

#include "verbs/spin.h"

#include <sched.h>

#include "verbs/clock.h"

#define SPIN_NS (50 * UROCE_US)
/*
 * On a busy machine a yield gives up a whole time slice, while a thread that wakes from sleep takes
 * the CPU at once. So a slow yield bans spinning, for this many times as long as it took.
 */
#define SLOW_YIELD_NS UROCE_MS
#define BAN_TIMES 32
#define LONGEST_BAN_NS UROCE_SECOND

void
uroce_spin_start(struct uroce_spin *spin)
{
	spin->until_ns = uroce_monotonic_ns() + SPIN_NS;
}

bool
uroce_spin_again(struct uroce_spin *spin)
{
	uint64_t before_ns = uroce_monotonic_ns(), took_ns;

	if (before_ns >= spin->until_ns || before_ns < spin->banned_until_ns)
		return false;
	sched_yield();
	took_ns = uroce_monotonic_ns() - before_ns;
	if (took_ns > SLOW_YIELD_NS)
		spin->banned_until_ns = before_ns + UROCE_MIN(BAN_TIMES * took_ns, LONGEST_BAN_NS);
	return true;
}
