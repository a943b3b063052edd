/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A stream whose file is written by a thread of its own, so that an lcore does not wait for a disk.
 */

#ifndef UROCE_DAEMON_WRITE_BEHIND_H
#define UROCE_DAEMON_WRITE_BEHIND_H

#include <stdio.h>

/*
 * Takes ownership of `file`, and of `errors` unless that is -1. A failure to write the file is
 * reported on `errors` as soon as it happens. Returns NULL, with a reason, if it fails.
 *
 * Writes to the stream go to a buffer, and wait only when that is full. If one has waited for a
 * second, the stream fails for good. fclose() waits for the disk.
 */
FILE *uroce_write_behind_open(int file, int errors);

#endif
