/* SPDX-License-Identifier: BSD-3-Clause */

/* The system's clocks, in nanoseconds. */

#ifndef UROCE_COMMON_CLOCK_H
#define UROCE_COMMON_CLOCK_H

#include <stdint.h>
#include <time.h>

#include "base/compiler.h"

static inline uint64_t
clock_ns_of(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return now.tv_sec * UROCE_SECOND + now.tv_nsec;
}

static inline uint64_t
clock_ns(void)
{
	return clock_ns_of(CLOCK_MONOTONIC);
}

#endif
