/* SPDX-License-Identifier: BSD-3-Clause */

/**
 * @file
 * The reason for a failure.
 *
 * Besides setting errno, a call that fails leaves one line of text that says why. Each thread has
 * one such line, which liburoce and liburoce-engine share.
 */

#ifndef UROCE_ERROR_H
#define UROCE_ERROR_H

#ifdef __cplusplus
extern "C" {
#endif

/**
 * Tells why this thread's latest failed call failed. Read it before the next call, which may
 * replace it.
 *
 * @return
 *   One line of text, which is empty if nothing has failed yet. It belongs to the library.
 * @par Threads
 *   Any thread. Each has a reason of its own.
 */
const char *uroce_last_error(void);

/**
 * Sets errno and the reason, for a layer on top of uroce that fails in the same way.
 *
 * @param error
 *   The errno.
 * @param format
 *   The reason, as a format for printf(). A reason of more than 383 bytes is cut short.
 * @param ...
 *   The format's arguments. The result of uroce_last_error() may be one of them.
 * @par Threads
 *   Any thread. It sets only that thread's reason.
 */
void uroce_set_error(int error, const char *format, ...)
	__attribute__((cold, format(printf, 2, 3)));

#ifdef __cplusplus
}
#endif

#endif
