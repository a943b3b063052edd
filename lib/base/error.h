/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * How calls fail. A failed call returns a positive errno, as verbs do. It also stores a reason, one
 * line of text that the same thread can read with uroce_last_error(). A bad packet is not an error
 * of any call, and is only counted.
 */

#ifndef UROCE_BASE_ERROR_H
#define UROCE_BASE_ERROR_H

#include "base/compiler.h"
#include "uroce_error.h"

#define UROCE_REASON_SIZE 384

/*
 * Sets errno and the reason, and evaluates to `error` or to NULL. `error` may be errno itself.
 * uroce_fail() evaluates it twice.
 */
#define uroce_fail(error, ...) (uroce_set_error(error, __VA_ARGS__), (error))
#define uroce_fail_null(error, ...) (uroce_set_error(error, __VA_ARGS__), NULL)

/* A saved failure. It survives later calls, such as those that clean up, which may fail too. */
struct uroce_failure {
	int error;
	char reason[UROCE_REASON_SIZE];
};

/* Saves `error` and, unless that is 0, this thread's latest reason. */
void uroce_failure_keep(struct uroce_failure *failure, int error);
/* Restores the saved errno and reason, if there was a failure. Returns the errno, or 0. */
int uroce_failure_raise(const struct uroce_failure *failure);

#endif
