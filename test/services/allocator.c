/* SPDX-License-Identifier: BSD-3-Clause */

#include "allocator.h"

#include <errno.h>

#include "sim/sim.h"

#define MILLION 1000000

static double failure_chance;
static struct uroce_rng rng = {1};

void
fail_allocations(double chance)
{
	failure_chance = chance;
}

static bool
must_fail(void)
{
	if (failure_chance == 0 ||
	    uroce_rng_below(&rng, MILLION) >= (uint32_t)(failure_chance * MILLION))
		return false;
	errno = ENOMEM;
	return true;
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names */
void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__wrap_malloc(size_t size);
void *__wrap_calloc(size_t count, size_t size);

void *
__wrap_malloc(size_t size)
{
	return must_fail() ? NULL : __real_malloc(size);
}

void *
__wrap_calloc(size_t count, size_t size)
{
	return must_fail() ? NULL : __real_calloc(count, size);
}
/* NOLINTEND(bugprone-reserved-identifier) */
