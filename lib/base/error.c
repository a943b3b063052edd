/* SPDX-License-Identifier: BSD-3-Clause */

#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char reason[UROCE_REASON_SIZE];

void
uroce_set_error(int error, const char *format, ...)
{
	/* The old reason may be one of the arguments. */
	char text[UROCE_REASON_SIZE] = "";
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	memcpy(reason, text, sizeof(reason));
	errno = error;
}

const char *
uroce_reason(void)
{
	return reason;
}

void
uroce_failure_keep(struct uroce_failure *failure, int error)
{
	failure->error = error;
	if (error != 0)
		memcpy(failure->reason, reason, sizeof(reason));
}

int
uroce_failure_raise(const struct uroce_failure *failure)
{
	if (failure->error != 0) {
		memcpy(reason, failure->reason, sizeof(reason));
		errno = failure->error;
	}
	return failure->error;
}
