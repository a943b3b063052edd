/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Only public functions belong in this file. liburoce-engine then links no copy of it, and shares
 * liburoce's one reason for each thread.
 */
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
uroce_last_error(void)
{
	return reason;
}
