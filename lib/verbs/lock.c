/* SPDX-License-Identifier: BSD-3-Clause */

#include "verbs/lock.h"

#include <sched.h>

#include "verbs/cancel.h"

/* A yield never lets a thread of lower priority run, so in the end the waiter sleeps. */
#define YIELDS 32
#define SLEEP_US 50

void
uroce_lock_slowly(pthread_spinlock_t *lock)
{
	UROCE_NO_CANCEL;

	for (uint64_t tries = 0; pthread_spin_trylock(lock) != 0; tries++) {
		if (tries < YIELDS)
			sched_yield();
		else
			usleep(SLEEP_US);
	}
}
