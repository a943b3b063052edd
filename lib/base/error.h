/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A failed call returns a positive errno, as verbs do, and leaves a reason for its thread.
 * Bad packets are not errors: they are counted.
 */

#ifndef UROCE_BASE_ERROR_H
#define UROCE_BASE_ERROR_H

#include "base/compiler.h"
#include "uroce_error.h"

#define UROCE_REASON_SIZE 384

/* Sets errno and the reason. `error` is evaluated twice, and errno itself may be passed. */
#define uroce_fail(error, ...) (uroce_set_error(error, __VA_ARGS__), (error))
#define uroce_fail_null(error, ...) (uroce_set_error(error, __VA_ARGS__), NULL)

/* A failure put by, while calls are made that may fail in their turn. */
struct uroce_failure {
	int error;
	char reason[UROCE_REASON_SIZE];
};

/* Unless `error` is 0, takes this thread's latest reason. */
void uroce_failure_keep(struct uroce_failure *failure, int error);
/* Makes it the latest again, unless it is none. Returns its errno. */
int uroce_failure_raise(const struct uroce_failure *failure);

#endif
