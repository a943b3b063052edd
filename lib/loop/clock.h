/* SPDX-License-Identifier: BSD-3-Clause */

/* The system's clocks, for code that is off the data path. A pass is given its time. */

#ifndef UROCE_LOOP_CLOCK_H
#define UROCE_LOOP_CLOCK_H

#include <time.h>

#include "base/compiler.h"

static inline uint64_t
uroce_system_ns(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return now.tv_sec * UROCE_SECOND + now.tv_nsec;
}

#endif
