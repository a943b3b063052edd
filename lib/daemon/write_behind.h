/* SPDX-License-Identifier: BSD-3-Clause */

/* A capture's file, written by a thread of its own, so that an lcore never waits for a disk. */

#ifndef UROCE_DAEMON_WRITE_BEHIND_H
#define UROCE_DAEMON_WRITE_BEHIND_H

#include <stdio.h>

/*
 * Takes over `file`, and `errors` unless that is -1; a failure to write is told there as soon as it
 * happens. Writes to the stream go to a buffer. Only when that is full do they wait, and after a
 * second they fail for good. fclose() waits for the disk. NULL, with a reason.
 */
FILE *uroce_write_behind_open(int file, int errors);

#endif
