/* SPDX-License-Identifier: BSD-3-Clause */

/**
 * @file
 * The reason for a failure. Every library of uroce keeps it in one place, for each thread.
 */

#ifndef UROCE_ERROR_H
#define UROCE_ERROR_H

#ifdef __cplusplus
extern "C" {
#endif

/** Why this thread's latest failed call failed, as one line. */
const char *uroce_last_error(void);

/** Sets errno and that line, for a layer on top of uroce that fails in the same way. */
void uroce_set_error(int error, const char *format, ...)
	__attribute__((cold, format(printf, 2, 3)));

#ifdef __cplusplus
}
#endif

#endif
