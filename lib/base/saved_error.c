/* SPDX-License-Identifier: BSD-3-Clause */

/* These are private, and so cannot be in error.c: see there. */
#include <stdio.h>

#include "base/error.h"

void
uroce_failure_keep(struct uroce_failure *failure, int error)
{
	failure->error = error;
	if (error != 0)
		snprintf(failure->reason, sizeof(failure->reason), "%s", uroce_last_error());
}

int
uroce_failure_raise(const struct uroce_failure *failure)
{
	if (failure->error != 0)
		uroce_set_error(failure->error, "%s", failure->reason);
	return failure->error;
}
