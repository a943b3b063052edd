/* SPDX-License-Identifier: BSD-3-Clause */

/* The clock that commands time things by, in nanoseconds. */

#ifndef UROCE_COMMON_CLOCK_H
#define UROCE_COMMON_CLOCK_H

#include "loop/clock.h"

static inline uint64_t
clock_ns(void)
{
	return uroce_system_ns(CLOCK_MONOTONIC);
}

#endif
