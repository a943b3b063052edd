/* SPDX-License-Identifier: BSD-3-Clause */

/* The clock by which a program's calls wait. */
#ifndef UROCE_VERBS_CLOCK_H
#define UROCE_VERBS_CLOCK_H

#include <time.h>

#include "base/compiler.h"

static inline uint64_t
uroce_monotonic_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * UROCE_SECOND + now.tv_nsec;
}

#endif
