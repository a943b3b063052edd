/* SPDX-License-Identifier: BSD-3-Clause */

#include "host/random.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/random.h>

uint32_t
uroce_system_random(void *unused)
{
	uint32_t value;

	/* This waits only just after boot, and fails only if a signal interrupts that wait. */
	while (getrandom(&value, sizeof(value), 0) != sizeof(value))
		if (errno != EINTR)
			abort();
	return value;
}
