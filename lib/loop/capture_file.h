/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A capture that writes every frame to a pcap file. Several loops may share one. Writing takes a
 * lock and may block, so this is for debugging, and not for speed.
 */

#ifndef UROCE_LOOP_CAPTURE_FILE_H
#define UROCE_LOOP_CAPTURE_FILE_H

#include <stdio.h>

#include "loop/capture.h"

/* Takes ownership of `out`, even if it fails. Returns NULL with a reason if it does. */
struct uroce_capture *uroce_capture_file_open(FILE *out, bool is_infiniband);

/* No loop uses the capture any more. Returns 0, or the errno of a failed write, with a reason. */
int uroce_capture_file_close(struct uroce_capture *capture);

#endif
