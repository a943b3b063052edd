/* SPDX-License-Identifier: BSD-3-Clause */

/* Frames into a pcap file. Writing locks and blocks: this is for looking, not for speed. */

#ifndef UROCE_ENGINE_CAPTURE_H
#define UROCE_ENGINE_CAPTURE_H

#include <rte_mbuf.h>

struct uroce_capture;

/* Takes over `file`, even on failure. NULL, with a reason. */
struct uroce_capture *uroce_capture_open(FILE *file);
void uroce_capture_write(struct uroce_capture *capture, struct rte_mbuf *const *mbufs,
			 unsigned int count);
/* Returns 0, or the errno of a write that failed. */
int uroce_capture_close(struct uroce_capture *capture);

#endif
